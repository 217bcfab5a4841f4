/*
 * Submitting, on the queue's thread: check the operation, take a record for it, and write it to a submit
 * ring, or straight to its channel if this thread is the poller. Every public call is the same two steps
 * with constants folded in.
 */
#include "pollers/intake.h"
#include "pollers/queue/checks.h"
#include "pollers/short.h"
#include "ring/copy.h"
#include "verbs/error.h"

/* Taking a record. */

/* Quiet operations may have finished unseen. This calls no handler, since the caller may hold a lock. */
static RARE bool make_room(struct peal_queue *queue, struct share *share, const uint32_t *used)
{
    peal_flush(queue);
    queue_collect(queue);
    if (queue_has_room(queue, used))
        return true;

    const struct channel *channel = channel_at(queue->set, (uint64_t)(share - queue->shares));
    counter_add(&queue->ports[load_relaxed(&channel->poller_index)].refusals, 1);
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
    const struct poller_set *set = queue->set;

    if (unlikely(!set))
        return refuse_in_child();
    if (unlikely(op->flags & ~allowed_flags))
        return refuse(EINVAL, "the flags %#x are not for this operation", op->flags & ~allowed_flags);

    uint64_t id = 0;
    const int64_t length = check_op(set, op, &id);
    if (unlikely(length < 0))
        return (int)length;

    struct share *share = &queue->shares[id_index(id)];
    uint32_t *used = &share->used[op->kind == PEAL_RECEIVE];
    if (unlikely(!queue_has_room(queue, used)) && !make_room(queue, share, used))
        return -EAGAIN;

    *accepted = record_take(queue, used, !!(op->flags & (PEAL_QUIET | PEAL_WARM)), op->tag, id,
                            (uint64_t)length, op->kind);
    if (op->kind == PEAL_RECEIVE)
        (*accepted)->completion.value = 0;
    return 0;
}

/* Handing it over. */

INLINE void describe(struct peal_queue *queue, const struct peal_op *op, const struct record *record,
                     uint64_t id, uint64_t length, struct submission *entry)
{
    entry->kind = (uint8_t)op->kind;
    entry->flags = (uint8_t)((op->flags & ~(uint32_t)PEAL_QUIET) | (is_copy(op) ? WORK_COPIED : 0));
    entry->slice_count = (uint8_t)op->slice_count;
    entry->is_quiet = op->flags & PEAL_QUIET;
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

/* Nobody knows whether a NIC carries from word to word, so none is given the chance. */
INLINE void copy_operands(const struct record *record, const struct peal_op *op)
{
    struct masked_operands *operands = (void *)(record->payload + MASKED_OPERANDS_OFFSET);

    memcpy(operands, op->masked, sizeof *operands);
    for (size_t i = 0; i < MASKED_WORDS_MAX && op->kind == PEAL_MASKED_FETCH_ADD; i++)
        operands->mask[i] |= UINT64_C(1) << 63;
}

INLINE int64_t dispatch(struct peal_queue *queue, const struct peal_op *op, struct record *record)
{
    const uint64_t id = record->completion.channel.id;
    const uint64_t length = record->completion.length;
    struct channel *channel = channel_at(queue->set, id);
    const uint32_t poller_index = load_relaxed(&channel->poller_index);
    const int64_t ticket = record_renew_ticket(record);

    if (unlikely(op->flags & PEAL_TRACE))
        record->submitted_ticks = ticks_now();
    if (work_is_masked(op->kind))
        copy_operands(record, op);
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
        record->request->route =
            poller->in_handler && slot_is_live(&channel->slot, id) ? channel->handlers_route : ROUTE_LOCAL;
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

int64_t submit_send_copy(struct peal_queue *queue, struct peal_channel channel, const void *data,
                         size_t length, uint64_t tag, uint32_t flags)
{
    return submit_one(
        queue, &(struct peal_op){PEAL_SEND, flags, tag, .channel = channel, .data = data, .length = length});
}

int peal_warm(struct peal_queue *queue, struct peal_channel channel, size_t length)
{
    static const uint8_t nothing[PEAL_COPY_MAX];
    const int64_t result = peal_send_copy(queue, channel, nothing, length, 0, PEAL_WARM);

    if (result < 0)
        return (int)result;
    peal_flush(queue);
    return 0;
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

int64_t submit_write_copy(struct peal_queue *queue, struct peal_remote remote, uint64_t offset,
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

int64_t peal_masked_fetch_add(struct peal_queue *queue, struct peal_remote remote, uint64_t offset,
                              const struct peal_masked *operands, size_t length, uint64_t tag, uint32_t flags)
{
    return peal_submit(queue,
                       &(struct peal_op){PEAL_MASKED_FETCH_ADD, flags, tag, .remote = remote,
                                         .offset = offset, .length = length, .masked = operands},
                       1, NULL);
}

int64_t peal_masked_compare_swap(struct peal_queue *queue, struct peal_remote remote, uint64_t offset,
                                 const struct peal_masked *operands, size_t length, uint64_t tag,
                                 uint32_t flags)
{
    return peal_submit(queue,
                       &(struct peal_op){PEAL_MASKED_COMPARE_SWAP, flags, tag, .remote = remote,
                                         .offset = offset, .length = length, .masked = operands},
                       1, NULL);
}

/* Whether an operation that found no room would find none with only those before it in the queue. */
static bool never_fits(const struct peal_queue *queue, const struct peal_op *op, const struct record *taken)
{
    const uint64_t id = is_one_sided(op->kind) ? load_relaxed(&remote_at(queue->set, op->remote.id)->channel)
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
        if (likely(result >= 0))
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
