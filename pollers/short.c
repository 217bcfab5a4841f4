/*
 * Submitting a short, plain, copied send or write, on the queue's thread. It does what submit.c and intake.h
 * would, in half the instructions: it calls nothing, and leaves anything unusual, and every refusal, to them.
 */
#include "pollers/short.h"

#include "pollers/lane.h"

/* The channel that an id names, if that is open. */
INLINE struct channel *open_channel(const struct peal_queue *queue, uint64_t id, uint32_t *poller_index)
{
    struct channel *channel = &queue->channels[id_index(id)];

    /* Read first: only its own poller can end a channel, so if that is us, an open handle stays good. */
    *poller_index = load_acquire(&channel->poller_index);
    if (unlikely(!slot_is_open(&channel->slot, id)))
        return NULL;
    if (!channel)
        __builtin_unreachable();
    return channel;
}

INLINE uint32_t *sends_used(const struct peal_queue *queue, uint64_t id)
{
    return &queue->shares[id_index(id)].used[0];
}

INLINE struct submission *describe_short(struct peal_queue *queue, uint32_t poller_index,
                                         const struct record *record, uint32_t kind, uint64_t id,
                                         uint64_t length, uint32_t flags)
{
    struct submission *entry = port_claim(queue, &queue->ports[poller_index]);

    entry->kind = (uint8_t)kind;
    entry->flags = WORK_COPIED;
    entry->slice_count = 0;
    entry->is_quiet = flags;
    entry->index = record->index;
    entry->channel = id;
    entry->length = length;
    return entry;
}

/* The channel's `short_bytes` has allowed it, so it goes inline, whole, and needs no key. */
INLINE void append_short(struct poller *poller, struct channel *channel, struct request *request,
                         uint32_t kind, const void *data, uint64_t length)
{
    request->work.kind = (uint8_t)kind;
    request->work.flags = WORK_COPIED;
    request->work.sge_count = 1;
    request->work.length = request->single.length = length;
    request->work.sges = &request->single;
    request->single.address = request->payload;
    request->route = poller->in_handler ? channel->handlers_route : ROUTE_LOCAL;
    request->duties = 0;
    copy_short(request->single.address, data, length);
    poller_count_operation(poller, length);
    if (unlikely(channel->backlog.first || !channel_has_room(channel) ||
                 (kind == WORK_SEND && !channel_has_credit(channel)))) {
        fifo_push(&channel->backlog, &request->node);
        channel_activate(poller, channel);
        return;
    }
    if (kind == WORK_SEND)
        channel->credits_used += channel->credit_cost;
    work_queue_push(&channel->qp.sends, request);
    channel_activate_for_sends(poller, channel);
}

static OUT_OF_LINE int64_t send_by_ring(struct peal_queue *queue, struct peal_channel handle,
                                        const void *data, size_t length, uint64_t tag, uint32_t flags)
{
    uint32_t poller_index;
    const struct channel *channel = open_channel(queue, handle.id, &poller_index);
    uint32_t *used = sends_used(queue, handle.id);

    if (unlikely(!channel || length > SUBMISSION_SEND_BYTES || length > load_relaxed(&channel->max_send) ||
                 !queue_has_room(queue, used)))
        return submit_send_copy(queue, handle, data, length, tag, flags);

    struct record *record = record_take(queue, used, flags, tag, handle.id, length, PEAL_SEND);
    copy_short(describe_short(queue, poller_index, record, WORK_SEND, handle.id, length, flags)->send_bytes,
               data, length);
    return record_renew_ticket(record);
}

/* The channel is open, and this thread is its poller. */
static OUT_OF_LINE int64_t send_locally(struct peal_queue *queue, struct peal_channel handle,
                                        const void *data, size_t length, uint64_t tag, uint32_t flags)
{
    struct channel *channel = &queue->channels[id_index(handle.id)];
    uint32_t *used = sends_used(queue, handle.id);

    if (unlikely(length - 1 >= channel->short_bytes || !queue_has_room(queue, used)))
        return submit_send_copy(queue, handle, data, length, tag, flags);

    struct record *record = record_take(queue, used, flags, tag, handle.id, length, PEAL_SEND);
    append_short(queue->local, channel, record->request, WORK_SEND, data, length);
    return record_renew_ticket(record);
}

/*
 * A quiet send that takes the shm lane cannot fail, so it needs no record. Each of these has little enough to
 * do that it saves no register.
 */
static OUT_OF_LINE int64_t send_alone(struct poller *poller, struct channel *channel, const void *data,
                                      size_t length)
{
    lane_send(poller, channel, data, length, true);
    return TICKET_OF_NOTHING;
}

static OUT_OF_LINE int64_t send_in_batch(struct poller *poller, struct channel *channel, const void *data,
                                         size_t length)
{
    lane_send(poller, channel, data, length, false);
    return TICKET_OF_NOTHING;
}

static OUT_OF_LINE int64_t send_in_bundle(struct poller *poller, struct channel *channel, const void *data,
                                          size_t length)
{
    lane_bundle(poller, channel, data, length);
    return TICKET_OF_NOTHING;
}

/* A sender that never reaps would not see its credits come, and would fall into the backlog. */
static OUT_OF_LINE int64_t send_after_credits(struct peal_queue *queue, struct peal_channel handle,
                                              const void *data, size_t length, uint64_t tag)
{
    struct channel *channel = &queue->channels[id_index(handle.id)];

    if (!channel_has_credit(channel) && lane_take_credits(&channel->qp) && lane_may_send(channel, length))
        return send_in_batch(queue->local, channel, data, length);
    return send_locally(queue, handle, data, length, tag, PEAL_QUIET);
}

int64_t peal_send_copy(struct peal_queue *queue, struct peal_channel handle, const void *data, size_t length,
                       uint64_t tag, uint32_t flags)
{
    uint32_t poller_index;

    if (unlikely(id_index(handle.id) >= queue->channel_slots || flags > PEAL_QUIET || !data))
        return submit_send_copy(queue, handle, data, length, tag, flags);
    if (!queue->local)
        return send_by_ring(queue, handle, data, length, tag, flags);

    struct channel *channel = open_channel(queue, handle.id, &poller_index);
    if (unlikely(!channel || poller_index != queue->local_index))
        return submit_send_copy(queue, handle, data, length, tag, flags);
    if (flags != PEAL_QUIET || !channel->qp.lane)
        return send_locally(queue, handle, data, length, tag, flags);
    if (lane_may_bundle(channel, length))
        return send_in_bundle(queue->local, channel, data, length);
    if (unlikely(!lane_may_send(channel, length)))
        return send_after_credits(queue, handle, data, length, tag);
    return lane_is_lone(channel->qp.lane) ? send_alone(queue->local, channel, data, length)
                                          : send_in_batch(queue->local, channel, data, length);
}

/* Gives the id of a remote's channel, if the remote is open and of one piece, and allows the write. */
INLINE bool may_write(const struct remote *remote, uint64_t remote_id, uint64_t offset, uint64_t length,
                      uint64_t *id)
{
    uint64_t end;

    /* Read first, as in check_op(). */
    *id = load_acquire(&remote->channel);
    return likely(slot_is_open(&remote->slot, remote_id)) &&
           likely(!__builtin_add_overflow(offset, length, &end)) &&
           likely(end <= load_relaxed(&remote->plainly_writable));
}

static OUT_OF_LINE int64_t write_by_ring(struct peal_queue *queue, struct peal_remote handle, uint64_t offset,
                                         const void *data, size_t length, uint64_t tag, uint32_t flags)
{
    uint32_t poller_index;
    uint64_t id;

    if (unlikely(length - 1 >= SUBMISSION_WRITE_BYTES ||
                 !may_write(&queue->remotes[id_index(handle.id)], handle.id, offset, length, &id) ||
                 !open_channel(queue, id, &poller_index) || !queue_has_room(queue, sends_used(queue, id))))
        return submit_write_copy(queue, handle, offset, data, length, tag, flags);

    struct record *record = record_take(queue, sends_used(queue, id), flags, tag, id, length, PEAL_WRITE);
    struct submission *entry = describe_short(queue, poller_index, record, WORK_WRITE, id, length, flags);
    entry->remote = handle.id;
    entry->offset = offset;
    copy_short(entry->write_bytes, data, length);
    return record_renew_ticket(record);
}

INLINE int64_t write_locally(struct peal_queue *queue, struct peal_remote handle, uint64_t offset,
                             const void *data, size_t length, uint64_t tag, uint32_t flags)
{
    const struct remote *remote = &queue->remotes[id_index(handle.id)];
    struct channel *channel = NULL;
    uint32_t poller_index;
    uint64_t id;

    if (unlikely(!may_write(remote, handle.id, offset, length, &id) ||
                 !(channel = open_channel(queue, id, &poller_index)) || poller_index != queue->local_index ||
                 length - 1 >= channel->short_bytes || !queue_has_room(queue, sends_used(queue, id))))
        return submit_write_copy(queue, handle, offset, data, length, tag, flags);

    struct record *record = record_take(queue, sends_used(queue, id), flags, tag, id, length, PEAL_WRITE);
    struct request *request = record->request;
    request->work.window = &remote->only;
    request->work.offset = offset;
    append_short(queue->local, channel, request, WORK_WRITE, data, length);
    return record_renew_ticket(record);
}

int64_t peal_write_copy(struct peal_queue *queue, struct peal_remote handle, uint64_t offset,
                        const void *data, size_t length, uint64_t tag, uint32_t flags)
{
    if (unlikely(id_index(handle.id) >= queue->remote_slots || flags > PEAL_QUIET || !data))
        return submit_write_copy(queue, handle, offset, data, length, tag, flags);
    return queue->local ? write_locally(queue, handle, offset, data, length, tag, flags)
                        : write_by_ring(queue, handle, offset, data, length, tag, flags);
}
