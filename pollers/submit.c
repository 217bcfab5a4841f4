/*
 * Submitting, on the queue's thread: check the operation, take a record for it, and write it to a submit
 * ring, or straight to its channel if this thread is the poller. Every public call is the same two steps
 * with constants folded in.
 */
#include <inttypes.h>

#include "pollers/intake.h"
#include "ring/copy.h"
#include "verbs/error.h"

/* Refusals. They take no pointer to the operation, which can then live in registers. */

static RARE int refuse_channel(const struct channel *channel, uint64_t id)
{
    if (load_relaxed(&channel->slot.id) != id)
        return refuse(ENOTCONN, "channel %#" PRIx64 " has ended, or is not of this queue's runtime", id);
    return refuse(ENOTCONN, "channel %#" PRIx64 " has ended; peal_channel_info() has the cause", id);
}

static RARE int refuse_remote(uint64_t id)
{
    return refuse(ESTALE,
                  "remote %#" PRIx64
                  " is unimported, has ended with its channel, or is not of this queue's runtime",
                  id);
}

static RARE int refuse_right(uint32_t rights, uint32_t needed)
{
    if (needed == PEAL_REMOTE_ATOMIC && rights & WITHHELD_ATOMICS)
        return refuse(EOPNOTSUPP,
                      "this channel cannot do atomics on that region: a device has none, or the region takes "
                      "them from the other kind of agent (see PEAL_CPU_ATOMICS)");
    return refuse(EACCES, "the peer's region lacks %s",
                  needed == PEAL_REMOTE_READ    ? "PEAL_REMOTE_READ"
                  : needed == PEAL_REMOTE_WRITE ? "PEAL_REMOTE_WRITE"
                                                : "PEAL_REMOTE_ATOMIC");
}

static RARE int refuse_range(const char *what, uint64_t offset, uint64_t length, uint64_t size)
{
    return refuse(ERANGE, "%" PRIu64 " bytes at offset %" PRIu64 " do not fit %s, which has %" PRIu64, length,
                  offset, what, size);
}

/* Checks. */

INLINE bool is_one_sided(uint32_t kind)
{
    return kind != PEAL_SEND && kind != PEAL_RECEIVE;
}

INLINE bool is_copy(const struct peal_op *op)
{
    return (op->kind == PEAL_SEND || op->kind == PEAL_WRITE) && op->slice_count == 0;
}

INLINE int check_slice(const struct crew *crew, struct peal_slice slice, bool is_written)
{
    const struct region *region = region_at(&crew->regions, slice.region.id);

    if (slice.length == 0)
        return 0;
    if (unlikely(!slot_is_open(&region->slot, slice.region.id)))
        return refuse(ESTALE, "region %#" PRIx64 " is deregistered, or is not of this queue's runtime",
                      slice.region.id);
    if (unlikely(!range_fits(slice.offset, slice.length, load_relaxed(&region->length))))
        return refuse_range("the region", slice.offset, slice.length, load_relaxed(&region->length));
    if (unlikely(is_written && load_relaxed(&region->flags) & PEAL_READ_ONLY))
        return refuse(EACCES, "a PEAL_READ_ONLY region cannot take a receive or a read");
    return 0;
}

/* Returns the operation's length. */
INLINE int64_t check_bytes(const struct crew *crew, const struct peal_op *op)
{
    uint64_t length = 0;

    if (work_is_atomic(op->kind))
        return sizeof(uint64_t);
    if (is_copy(op)) {
        if (unlikely(op->length > PEAL_COPY_MAX))
            return refuse(EMSGSIZE, "%zu bytes are too many to copy: the most is %d; use a slice of a region",
                          op->length, PEAL_COPY_MAX);
        if (unlikely(!op->data && op->length > 0))
            return refuse(EINVAL, "the data to copy is NULL");
        return (int64_t)op->length;
    }
    for (uint32_t i = 0; i < op->slice_count; i++) {
        const int result =
            check_slice(crew, op->slices[i], op->kind == PEAL_READ || op->kind == PEAL_RECEIVE);
        if (unlikely(result < 0))
            return result;
        length += op->slices[i].length;
    }
    return (int64_t)length;
}

INLINE int check_remote(const struct remote *remote, const struct peal_op *op, uint64_t length)
{
    const uint32_t needed = op->kind == PEAL_WRITE  ? PEAL_REMOTE_WRITE
                            : op->kind == PEAL_READ ? PEAL_REMOTE_READ
                                                    : PEAL_REMOTE_ATOMIC;

    if (unlikely(!slot_is_open(&remote->slot, op->remote.id)))
        return refuse_remote(op->remote.id);
    if (unlikely(!(load_relaxed(&remote->rights) & needed)))
        return refuse_right(load_relaxed(&remote->rights), needed);
    if (unlikely(!range_fits(op->offset, length, load_relaxed(&remote->length))))
        return refuse_range("the peer's region", op->offset, length, load_relaxed(&remote->length));
    if (unlikely(work_is_atomic(op->kind) &&
                 (op->offset + load_relaxed(&remote->misalignment)) % length != 0))
        return refuse(EINVAL, "an atomic's target must be aligned to 8 bytes, and offset %" PRIu64 " is not",
                      op->offset);
    return 0;
}

INLINE int check_two_sided(const struct channel *channel, const struct peal_op *op, uint64_t length)
{
    if (unlikely(op->slice_count > 1 && op->slice_count > load_relaxed(&channel->max_slices)))
        return refuse(EINVAL, "%u slices are too many: this channel's sends and receives take %u",
                      op->slice_count, load_relaxed(&channel->max_slices));
    if (op->kind == PEAL_SEND && unlikely(length > load_relaxed(&channel->max_send)))
        return refuse(EMSGSIZE,
                      "a send of %" PRIu64
                      " bytes is too large: the peer's receive_size and the port allow %" PRIu64,
                      length, load_relaxed(&channel->max_send));
    if (op->kind == PEAL_RECEIVE && unlikely(load_relaxed(&channel->buffer_count) > 0))
        return refuse(EINVAL, "the runtime posts this channel's receives; connect with PEAL_OWN_RECEIVES to "
                              "post them yourself");
    if (op->kind == PEAL_RECEIVE && unlikely(length > INT32_MAX))
        return refuse(EMSGSIZE, "a receive of %" PRIu64 " bytes is too large: it must be under 2 GiB",
                      length);
    return 0;
}

INLINE uint32_t flags_for(uint32_t kind)
{
    return kind == PEAL_RECEIVE ? 0 : PEAL_QUIET | PEAL_FENCE;
}

/* Taking a record. */

INLINE bool has_room(const struct peal_queue *queue, const uint32_t *used)
{
    return queue->free && *used < queue->channel_cap;
}

/* Quiet operations may have finished unseen. This calls no handler, since the caller may hold a lock. */
static RARE bool make_room(struct peal_queue *queue, struct share *share, const uint32_t *used)
{
    peal_flush(queue);
    queue_collect(queue);
    if (has_room(queue, used))
        return true;

    queue->wants_room = queue->notifies_room;
    if (*used >= queue->channel_cap)
        share->refused = true;
    else
        queue->table_refused = true;
    error_set(*used >= queue->channel_cap
                  ? "the channel has its whole share of the queue: reap, or raise channel_cap"
                  : "the queue is full: reap, or raise its depth");
    return false;
}

/* Checks an operation and gives it a record, which dispatch() or record_free() must follow. */
INLINE int accept_op(struct peal_queue *queue, const struct peal_op *op, uint32_t allowed_flags,
                     struct record **accepted)
{
    const struct crew *crew = queue->crew;

    if (unlikely(!crew))
        return refuse_in_child();
    if (unlikely(op->flags & ~allowed_flags))
        return refuse(EINVAL, "the flags %#x are not for this operation", op->flags & ~allowed_flags);

    const int64_t length = check_bytes(crew, op);
    if (unlikely(length < 0))
        return (int)length;

    const struct remote *remote = is_one_sided(op->kind) ? remote_at(crew, op->remote.id) : NULL;
    int result = is_one_sided(op->kind) ? check_remote(remote, op, (uint64_t)length) : 0;
    if (unlikely(result < 0))
        return result;

    const uint64_t id = is_one_sided(op->kind) ? load_relaxed(&remote->channel) : op->channel.id;
    const struct channel *channel = channel_at(crew, id);
    if (unlikely(!slot_is_open(&channel->slot, id)))
        return is_one_sided(op->kind) ? refuse_remote(op->remote.id) : refuse_channel(channel, id);
    result = is_one_sided(op->kind) ? 0 : check_two_sided(channel, op, (uint64_t)length);
    if (unlikely(result < 0))
        return result;

    struct share *share = &queue->shares[id_index(id)];
    uint32_t *used = &share->used[op->kind == PEAL_RECEIVE];
    if (unlikely(!has_room(queue, used)) && !make_room(queue, share, used))
        return -EAGAIN;

    struct record *record = *accepted = queue->free;
    queue->free = record_below(record);
    ++*used;
    record->state = op->flags & PEAL_QUIET ? RECORD_QUIET : RECORD_PENDING;
    record->completion.tag = op->tag;
    record->completion.channel.id = id;
    record->completion.length = (uint64_t)length;
    record->completion.kind = (uint16_t)op->kind;
    if (op->kind == PEAL_RECEIVE)
        record->completion.value = 0;
    return 0;
}

/* Handing it over. */

INLINE void describe(struct peal_queue *queue, const struct peal_op *op, const struct record *record,
                     uint64_t id, uint64_t length, struct submission *entry)
{
    entry->kind = (uint8_t)op->kind;
    entry->flags = (uint8_t)((op->flags & (PEAL_FENCE | PEAL_IMMEDIATE)) | (is_copy(op) ? WORK_COPIED : 0));
    entry->slice_count = (uint16_t)op->slice_count;
    entry->index = record->index;
    entry->immediate = op->immediate;
    entry->channel = id;
    entry->length = length;
    if (is_one_sided(op->kind)) {
        entry->remote = op->remote.id;
        entry->offset = op->offset;
    }
    if (work_is_atomic(op->kind)) {
        entry->operand = op->operand;
        entry->expected = op->expected;
    } else if (op->slice_count == 1) {
        entry->region = op->slices->region.id;
        entry->region_offset = op->slices->offset;
    } else {
        for (uint32_t i = 0; i < op->slice_count; i++)
            queue->table.lists[record->index][i].slice = op->slices[i];
    }
}

INLINE int64_t dispatch(struct peal_queue *queue, const struct peal_op *op, struct record *record)
{
    const uint64_t id = record->completion.channel.id;
    const uint64_t length = record->completion.length;
    struct channel *channel = channel_at(queue->crew, id);
    const uint32_t poller_index = load_relaxed(&channel->poller_index);
    const int64_t ticket =
        (int64_t)(((uint64_t)record->completion.ticket + (1 << TICKET_INDEX_BITS)) & INT64_MAX);

    record->completion.ticket = ticket;
    if (port_has_rings(queue, poller_index)) {
        if (is_copy(op) && !fits_in_submission(op->kind, length))
            copy_bytes(record->payload, op->data, length);

        struct submission *entry = port_claim(queue, &queue->ports[poller_index]);
        describe(queue, op, record, id, length, entry);
        if (is_copy(op) && fits_in_submission(op->kind, length))
            copy_short(op->kind == PEAL_SEND ? entry->send_bytes : entry->write_bytes, op->data, length);
    } else {
        struct poller *poller = queue->local;
        struct submission entry = {0};
        describe(queue, op, record, id, length, &entry);
        record->request->route = ROUTE_LOCAL;
        if (poller->in_handler && slot_is_live(&channel->slot, id) && channel->handler)
            record->request->route = ROUTE_HANDLER;
        if (is_copy(op))
            copy_bytes(record->payload, op->data, length);
        intake(poller, channel, record->request, &queue->table, &entry);
    }
    return ticket;
}

INLINE int64_t submit_one(struct peal_queue *queue, const struct peal_op *op)
{
    struct record *record = NULL;
    const int result = accept_op(queue, op, flags_for(op->kind), &record);

    return unlikely(result < 0) ? result : dispatch(queue, op, record);
}

int64_t peal_send_copy(struct peal_queue *queue, struct peal_channel channel, const void *data, size_t length,
                       uint64_t tag, uint32_t flags)
{
    return submit_one(
        queue, &(struct peal_op){PEAL_SEND, flags, tag, .channel = channel, .data = data, .length = length});
}

int64_t peal_send(struct peal_queue *queue, struct peal_channel channel, struct peal_slice source,
                  uint64_t tag, uint32_t flags)
{
    return submit_one(queue, &(struct peal_op){PEAL_SEND, flags, tag, .channel = channel, .slices = &source,
                                               .slice_count = 1});
}

int64_t peal_receive(struct peal_queue *queue, struct peal_channel channel, struct peal_slice destination,
                     uint64_t tag, uint32_t flags)
{
    return submit_one(queue, &(struct peal_op){PEAL_RECEIVE, flags, tag, .channel = channel,
                                               .slices = &destination, .slice_count = 1});
}

int64_t peal_write_copy(struct peal_queue *queue, struct peal_remote remote, uint64_t offset,
                        const void *data, size_t length, uint64_t tag, uint32_t flags)
{
    return submit_one(queue, &(struct peal_op){PEAL_WRITE, flags, tag, .remote = remote, .offset = offset,
                                               .data = data, .length = length});
}

int64_t peal_write(struct peal_queue *queue, struct peal_remote remote, uint64_t offset,
                   struct peal_slice source, uint64_t tag, uint32_t flags)
{
    return submit_one(queue, &(struct peal_op){PEAL_WRITE, flags, tag, .remote = remote, .offset = offset,
                                               .slices = &source, .slice_count = 1});
}

int64_t peal_read(struct peal_queue *queue, struct peal_remote remote, uint64_t offset,
                  struct peal_slice destination, uint64_t tag, uint32_t flags)
{
    return submit_one(queue, &(struct peal_op){PEAL_READ, flags, tag, .remote = remote, .offset = offset,
                                               .slices = &destination, .slice_count = 1});
}

int64_t peal_fetch_add(struct peal_queue *queue, struct peal_remote remote, uint64_t offset, uint64_t addend,
                       uint64_t tag, uint32_t flags)
{
    return submit_one(queue, &(struct peal_op){PEAL_FETCH_ADD, flags, tag, .remote = remote, .offset = offset,
                                               .operand = addend});
}

int64_t peal_compare_swap(struct peal_queue *queue, struct peal_remote remote, uint64_t offset,
                          uint64_t expected, uint64_t desired, uint64_t tag, uint32_t flags)
{
    return submit_one(queue, &(struct peal_op){PEAL_COMPARE_SWAP, flags, tag, .remote = remote,
                                               .offset = offset, .operand = desired, .expected = expected});
}

/* The shapes that the calls above cannot get wrong. */
static int check_shape(const struct peal_op *op)
{
    uint64_t reserved = 0;

    for (size_t i = 0; i < ARRAY_LENGTH(op->reserved); i++)
        reserved |= op->reserved[i];
    if (op->kind < PEAL_SEND || (op->kind > PEAL_COMPARE_SWAP && op->kind != PEAL_RECEIVE) || reserved != 0)
        return refuse(EINVAL, "the operation's kind (%u) is unknown, or its reserved fields are not zero",
                      op->kind);
    if (op->slice_count > PEAL_SLICES_MAX || (op->slice_count > 0 && !op->slices))
        return refuse(EINVAL, "slice_count is %u: the most is %d, and slices may not be NULL",
                      op->slice_count, PEAL_SLICES_MAX);
    if ((!is_copy(op) && (op->data || op->length > 0)) || (work_is_atomic(op->kind) && op->slice_count > 0))
        return refuse(EINVAL, "a send or a write takes data or slices, a read or a receive takes slices, and "
                              "an atomic neither");
    return 0;
}

/* Whether an operation that found no room would find none either if those before it were alone in the queue.
 */
static bool never_fits(const struct peal_queue *queue, const struct peal_op *op, const struct record *taken)
{
    const uint64_t id = is_one_sided(op->kind) ? load_relaxed(&remote_at(queue->crew, op->remote.id)->channel)
                                               : op->channel.id;
    uint32_t all = 0;
    uint32_t alike = 0;

    for (; taken; taken = record_below(taken), all++)
        alike += taken->completion.channel.id == id &&
                 (taken->completion.kind == PEAL_RECEIVE) == (op->kind == PEAL_RECEIVE);
    return all >= queue->depth || alike >= queue->channel_cap;
}

static RARE int give_back(struct peal_queue *queue, const struct peal_op *op, struct record *taken,
                          int result)
{
    const bool wants_room = queue->wants_room;

    if (result == -EAGAIN && never_fits(queue, op, taken))
        result = refuse(
            E2BIG, "these operations can never fit together: the queue's depth is %u, and its channel_cap %u",
            queue->depth, queue->channel_cap);
    queue->wants_room = false; /* this is not the room that anyone is waiting for */
    for (struct record *below; taken; taken = below) {
        below = record_below(taken);
        record_free(queue, taken);
    }
    queue->wants_room = wants_room;
    return result;
}

int64_t peal_submit(struct peal_queue *queue, const struct peal_op *ops, size_t count, int64_t *tickets)
{
    struct record *taken = NULL;
    struct record *in_order = NULL;
    int64_t ticket = 0;

    if (unlikely(count == 0 || !ops))
        return refuse(EINVAL, "there are no operations to submit");
    for (size_t i = 0; i < count; i++) {
        const struct peal_op *op = &ops[i];
        const uint32_t immediate = op->kind == PEAL_SEND || op->kind == PEAL_WRITE ? PEAL_IMMEDIATE : 0;
        struct record *record = NULL;
        int result = check_shape(op);
        if (likely(result == 0))
            result = accept_op(queue, op, flags_for(op->kind) | immediate, &record);
        if (unlikely(result < 0))
            return give_back(queue, op, taken, result);
        record_push(&taken, record);
    }
    for (struct record *below; taken; taken = below) {
        below = record_below(taken);
        record_push(&in_order, taken);
    }
    for (size_t i = 0; in_order; i++) {
        struct record *record = in_order;
        in_order = record_below(record);
        ticket = dispatch(queue, &ops[i], record);
        if (tickets)
            tickets[i] = ticket;
    }
    return ticket;
}
