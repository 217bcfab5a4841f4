/*
 * Submitting a copy on its channel's own poller: from the caller's bytes into the provider's work request,
 * with no call between. This is compiled once for each provider, and a queue calls the one that it last
 * needed. Any other channel, a refusal and a full queue are for submit.c.
 */
#ifndef PEAL_POLLERS_QUEUE_SUBMIT_H
#define PEAL_POLLERS_QUEUE_SUBMIT_H

#include "pollers/channel/post.h"
#include "pollers/queue/checks.h"

INLINE bool may_accept_copy(const struct peal_queue *local, const struct channel *channel, const void *data,
                            uint32_t flags)
{
    if (unlikely(!data) || unlikely(*channel->local_sends >= local->channel_cap))
        return false;
    return likely(!(flags & ~flags_for(PEAL_SEND))) && likely(local->free);
}

/* Describes it in the queue's first free record, which is not yet taken. */
INLINE void describe_copy(struct peal_queue *local, const struct channel *channel, enum op_kind kind,
                          uint64_t id, size_t length, uint64_t tag)
{
    struct record *record = local->free;

    request_route(request_with(record), local->handler_mask & channel->handlers_route);
    record_describe(record, kind, id, length, tag);
}

/*
 * For a copy that is described in the queue's first free record, and could not be posted. Whether it is too
 * long, or its channel has just ended, was not asked: neither could have been posted.
 */
static OUT_OF_LINE int64_t store_copy(struct channel *channel, uint32_t flags, uint64_t offset,
                                      const void *data, const struct remote *remote)
{
    struct peal_queue *local = channel->poller->local;
    struct record *record = local->free;
    const size_t length = record->length;

    if (unlikely(length > PEAL_COPY_MAX || !slot_is_open(&channel->slot, record->channel)))
        return remote ? submit_write_copy(local, (struct peal_remote){load_relaxed(&remote->slot.id)}, offset,
                                          data, length, record->tag, flags)
                      : submit_send_copy(local, (struct peal_channel){record->channel}, data, length,
                                         record->tag, flags);
    record_take(local, record, channel->local_sends, flags);
    if (remote)
        channel_store_write(remote, request_with(record), data, (uint32_t)length, flags, offset);
    else
        channel_store_send(channel, request_with(record), data, (uint32_t)length, flags);
    return record_renew_ticket(record);
}

/* A quiet operation that is over once it is written leaves its record free. */
INLINE int64_t accept_copy(struct peal_queue *local, struct channel *channel, const struct remote *remote,
                           uint64_t offset, const void *data, size_t length, uint32_t flags,
                           enum op_kind kind)
{
    const enum posted posted = try_write_copy(channel, remote, offset, data, length, flags, kind);
    if (unlikely(posted > POST_OVER))
        return store_copy(channel, flags, offset, data, remote);

    struct record *record = local->free;
    note_posted(local->local, channel, request_with(record), kind == OP_SEND, length, flags, posted);
    if (posted != POST_OVER)
        record_take(local, record, channel->local_sends, flags & PEAL_QUIET);
    return record_renew_ticket(record);
}

/* A place is read before the handle is checked. Only its own poller can end a channel, so here that stays
 * good. */
static int64_t send_copy(struct peal_queue *local, struct peal_channel handle, const void *data,
                         size_t length, uint64_t tag, uint32_t flags)
{
    if (likely(id_index(handle.id) < local->channel_slots)) {
        struct channel *channel = &local->channels[id_index(handle.id)];
        if (likely(load_acquire(&channel->place) == local->place) &&
            likely(slot_is_open(&channel->slot, handle.id)) && may_accept_copy(local, channel, data, flags) &&
            likely(length <= load_relaxed(&channel->max_send))) {
            describe_copy(local, channel, OP_SEND, handle.id, length, tag);
            return accept_copy(local, channel, NULL, 0, data, length, flags, OP_SEND);
        }
    }
    return submit_send_copy(local, handle, data, length, tag, flags);
}

static int64_t write_copy(struct peal_queue *local, struct peal_remote handle, uint64_t offset,
                          const void *data, size_t length, uint64_t tag, uint32_t flags)
{
    if (likely(id_index(handle.id) < local->remote_slots)) {
        const struct remote *remote = &local->remotes[id_index(handle.id)];
        uint64_t end;
        if (likely(load_acquire(&remote->place) == local->place) &&
            likely(slot_is_open(&remote->slot, handle.id)) &&
            likely(!__builtin_add_overflow(offset, length, &end)) && likely(end < remote->copy_limit) &&
            may_accept_copy(local, remote->home, data, flags)) {
            struct channel *channel = remote->home;
            describe_copy(local, channel, OP_WRITE, load_relaxed(&remote->channel), length, tag);
            return accept_copy(local, channel, remote, offset, data, length, flags, OP_WRITE);
        }
    }
    return submit_write_copy(local, handle, offset, data, length, tag, flags);
}

#endif
