/*
 * Submitting, on the queue's thread: check the operation, take a record for it, and post it if this thread is
 * its channel's poller, or else write it to that poller's submit ring. Every public call is the same steps
 * with constants folded in.
 */
#include "pollers/queue/checks.h"
#include "ring/base/clock.h"
#include "verbs/base/error.h"

/* Checks an operation. Returns 1 if the queue can take it now, 0 if it lacks room or rings, or an errno. */
INLINE int admit(const struct peal_queue *queue, const struct peal_op *op, uint32_t allowed_flags,
                 struct checked *checked)
{
    if (unlikely(op->flags & ~allowed_flags))
        return refuse(EINVAL, "the flags %#x are not for this operation", op->flags & ~allowed_flags);

    const int result = check_op(queue, op, checked);
    if (unlikely(result < 0))
        return result;
    checked->pair = queue_ring_pair(queue, checked->poller_index);
    return likely(queue->free) &&
           likely(queue->shares[id_index(checked->channel_id)].used[op->kind == PEAL_RECEIVE] <
                  queue->channel_cap) &&
           (checked->pair || likely(checked->poller_index == queue->local_index));
}

/* The queue has room. dispatch() or record_free() must follow. */
INLINE struct record *take_record(struct peal_queue *queue, const struct peal_op *op,
                                  const struct checked *checked)
{
    struct record *record = queue->free;

    record->tag = op->tag;
    record_describe(record, op->kind, checked->channel_id, checked->length);
    record_take(queue, record, &queue->shares[id_index(checked->channel_id)].used[op->kind == PEAL_RECEIVE],
                op->flags);
    return record;
}

/* Whether a NIC carries from one 64-bit word to the next is undocumented, so every word ends a field. */
INLINE void copy_operands(const struct record *record, const struct peal_op *op)
{
    struct masked_operands *operands = (void *)(record->payload + MASKED_OPERANDS_OFFSET);

    memcpy(operands, op->masked, sizeof *operands);
    for (size_t i = 0; i < MASKED_WORDS_MAX && op->kind == PEAL_MASKED_FETCH_ADD; i++)
        operands->mask[i] |= UINT64_C(1) << 63;
}

/* Fills in as much of `to` as the operation's kind uses, but for its local bytes. */
INLINE void describe(struct op *to, const struct peal_op *op, const struct record *record)
{
    if (is_one_sided(op->kind)) {
        to->remote = op->remote.id;
        to->offset = op->offset;
    }
    to->kind = (uint8_t)op->kind;
    to->sge_count = (uint8_t)op->slice_count;
    to->flags = (uint16_t)(op->flags | (is_copy(op) ? OP_COPIED : 0));
    to->immediate = op->immediate;
    to->length = record->length;
}

/* Like describe(), and adds the local bytes. What does not fit in `to` goes in the request's extras. */
INLINE void describe_whole(const struct peal_queue *queue, struct op *to, const struct peal_op *op,
                           const struct record *record)
{
    if (is_copy(op)) {
        copy_short(record->payload, op->data, op->length);
    } else if (op_is_masked(op->kind)) {
        copy_operands(record, op);
    } else if (op_is_atomic(op->kind)) {
        to->operand = op->operand;
        to->expected = op->expected;
    } else if (op->slice_count == 1) {
        to->slice = *op->slices;
    } else {
        for (uint32_t i = 0; i < op->slice_count; i++)
            record->extras->list[i].slice = op->slices[i];
    }
    describe(to, op, record);
    /* A receive tells its poller how many of the earlier ones have been reaped, with no gap among them. */
    if (op->kind == PEAL_RECEIVE) {
        struct receipt *receipt = queue_receipt(queue, record->channel);
        const uint16_t reaped = receipt->reaped == receipt->reaped_end ? receipt->reaped : receipt->reported;
        record->extras->receive_number = ++receipt->submitted;
        to->immediate = (uint16_t)(reaped - receipt->reported);
        receipt->reported = reaped;
    }
}

/* Keeps the operation's channel, remote and regions from ending until the poller has taken it in. */
INLINE void note_handles(struct ring_pair *pair, const struct peal_op *op, const struct record *record)
{
    struct entry_handles *handles = &pair->handles[record->index];
    uint32_t shape = op->slice_count | (is_one_sided(op->kind) ? SHAPE_ONE_SIDED : 0);

    if (op->slice_count > 0)
        shape |= id_index(op->slices->region.id) << SHAPE_REGION_SHIFT;
    for (uint32_t i = 1; i < op->slice_count; i++)
        ((uint32_t *)(void *)record->payload)[i] = id_index(op->slices[i].region.id);
    store_relaxed(&handles->target, is_one_sided(op->kind)  ? op->remote.id
                                    : op->kind == PEAL_SEND ? op->channel.id
                                                            : 0);
    store_relaxed(&handles->shape, shape);
    /* HANDLES: whoever sees the new `end` sees the new handles too. Pairs with untaken.c. */
    store_release(&handles->end, pair->submit_writer.next);
}

/* The ring has room. */
INLINE void write_submission(struct peal_queue *queue, struct ring_pair *pair, const struct peal_op *op,
                             struct record *record, enum submission_form form)
{
    struct submission *entry = claim_submission(queue, pair, submission_bytes(form, op->length));

    if (form == SUBMISSION_SEND || form == SUBMISSION_WRITE) {
        ring_fill(entry, submission_header_bytes(form), op->data, op->length);
        describe(&entry->op, op, record);
    } else {
        describe_whole(queue, form == SUBMISSION_OP ? &entry->op : &request_with(record)->op, op, record);
    }
    submission_address(entry, form, record);
    note_handles(pair, op, record);
}

INLINE enum submission_form form_of(const struct peal_op *op, bool has_immediate)
{
    return !is_copy(op) || has_immediate ? SUBMISSION_OP
           : op->kind == PEAL_SEND       ? SUBMISSION_SEND
                                         : SUBMISSION_WRITE;
}

/* Returns the ticket. `pair` is NULL for this thread's own poller, and `form` is then ignored. */
INLINE int64_t dispatch(struct peal_queue *queue, const struct peal_op *op, struct record *record,
                        struct ring_pair *pair, enum submission_form form)
{
    struct request *request = request_with(record);
    const int64_t ticket = record_renew_ticket(record);

    if (unlikely(op->flags & PEAL_TRACE))
        record->extras->submitted_ticks = ticks_now();
    if (pair) {
        write_submission(queue, pair, op, record, form);
        return ticket;
    }

    const struct channel *channel = &queue->channels[id_index(record->channel)];
    request_route(request, queue->handler_mask && slot_is_live(&channel->slot, record->channel)
                               ? channel->handlers_route
                               : ROUTE_LOCAL);
    describe_whole(queue, &request->op, op, record);
    channel_take(queue->local, record->channel, request);
    return ticket;
}

INLINE int64_t submit_one(struct peal_queue *queue, const struct peal_op *op)
{
    const enum submission_form form = form_of(op, false);
    struct checked checked = {0};
    const int result = admit(queue, op, flags_for(op->kind), &checked);

    if (unlikely(result < 0))
        return result;

    struct ring_pair *pair = checked.pair;
    /* The next operation is likely to be for the same provider. */
    if (checked.poller_index == queue->local_index && (is_copy(op) || op->kind == PEAL_SEND)) {
        queue->calls = checked.channel->path->calls;
        queue->place = load_relaxed(&checked.channel->place);
    }
    if (unlikely(result == 0 ||
                 (pair ? !ring_pair_is_roomy(pair, submission_bytes(form, op->length)) : is_copy(op)))) {
        /* A copy, so that the operation itself can live in registers. */
        const struct peal_op again = *op;
        return peal_submit(queue, &again, 1, NULL);
    }
    return dispatch(queue, op, take_record(queue, op, &checked), pair, form);
}

OUT_OF_LINE int64_t submit_send_copy(struct peal_queue *queue, struct peal_channel channel, const void *data,
                                     size_t length, uint64_t tag, uint32_t flags)
{
    return submit_one(
        queue, &(struct peal_op){PEAL_SEND, flags, tag, .channel = channel, .data = data, .length = length});
}

/* A forked child's queue is all zeroes. */
int64_t peal_send_copy(struct peal_queue *queue, struct peal_channel channel, const void *data, size_t length,
                       uint64_t tag, uint32_t flags)
{
    if (unlikely(!queue->calls.send_copy))
        return submit_send_copy(queue, channel, data, length, tag, flags);
    return queue->calls.send_copy(queue, channel, data, length, tag, flags);
}

int peal_warm(struct peal_queue *queue, struct peal_channel channel, size_t length)
{
    static const uint8_t nothing[PEAL_COPY_MAX];
    const int64_t result = peal_send_copy(queue, channel, nothing, length, 0, PEAL_WARM | PEAL_QUIET);

    if (result < 0)
        return (int)result;
    peal_flush(queue);
    return 0;
}

OUT_OF_LINE int64_t submit_send(struct peal_queue *queue, struct peal_channel channel,
                                const struct peal_slice *source, uint64_t tag, uint32_t flags)
{
    return submit_one(queue, &(struct peal_op){PEAL_SEND, flags, tag, .channel = channel, .slices = source,
                                               .slice_count = 1});
}

int64_t peal_send(struct peal_queue *queue, struct peal_channel channel, struct peal_slice source,
                  uint64_t tag, uint32_t flags)
{
    return (queue->calls.send ? queue->calls.send : submit_send)(queue, channel, &source, tag, flags);
}

int64_t peal_receive(struct peal_queue *queue, struct peal_channel channel, struct peal_slice destination,
                     uint64_t tag, uint32_t flags)
{
    return submit_one(queue, &(struct peal_op){PEAL_RECEIVE, flags, tag, .channel = channel,
                                               .slices = &destination, .slice_count = 1});
}

OUT_OF_LINE int64_t submit_write_copy(struct peal_queue *queue, struct peal_remote remote, uint64_t offset,
                                      const void *data, size_t length, uint64_t tag, uint32_t flags)
{
    return submit_one(queue, &(struct peal_op){PEAL_WRITE, flags, tag, .remote = remote, .offset = offset,
                                               .data = data, .length = length});
}

int64_t peal_write_copy(struct peal_queue *queue, struct peal_remote remote, uint64_t offset,
                        const void *data, size_t length, uint64_t tag, uint32_t flags)
{
    return (queue->calls.write_copy ? queue->calls.write_copy : submit_write_copy)(queue, remote, offset,
                                                                                   data, length, tag, flags);
    return queue->calls.write_copy(queue, remote, offset, data, length, tag, flags);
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

/*
 * Whether a refused operation would be refused even if the queue held only `taken`, the earlier operations of
 * the same call. Otherwise adds those to the refusal, since a handler that postpones needs room for them too.
 */
static bool never_fits(const struct peal_queue *queue, const struct peal_op *op, const struct record *taken)
{
    struct refusal *refusal = queue_refusal(queue);
    const uint64_t id = is_one_sided(op->kind) ? load_relaxed(&remote_at(queue->set, op->remote.id)->channel)
                                               : op->channel.id;
    uint32_t all = 0;
    uint32_t alike = 0;

    for (; taken; taken = record_below(taken), all++)
        alike += taken->channel == id && (taken->kind == PEAL_RECEIVE) == (op->kind == PEAL_RECEIVE);
    if (refusal && all < queue->depth && alike < queue->channel_cap) {
        refusal->alike += alike;
        refusal->all += all;
    }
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
    queue->wants_room = false; /* freeing these records must not raise PEAL_ROOM */
    for (struct record *below; taken; taken = below) {
        below = record_below(taken);
        record_free(queue, taken);
    }
    queue->wants_room = wants_room;
    queue->is_tight |= wants_room;
    return result;
}

/* Gives an operation a record, first making room or a ring pair if the queue lacks one. */
INLINE int accept_op(struct peal_queue *queue, const struct peal_op *op, struct record **accepted)
{
    const uint32_t immediate = op->kind == PEAL_SEND || op->kind == PEAL_WRITE ? PEAL_IMMEDIATE : 0;
    struct checked checked = {0};
    int result = check_shape(op);

    if (unlikely(result < 0) ||
        unlikely((result = admit(queue, op, flags_for(op->kind) | immediate, &checked)) < 0))
        return result;
    if (unlikely(result == 0)) {
        if (checked.poller_index != queue->local_index && !queue_ring_pair(queue, checked.poller_index) &&
            (result = queue->set->join(queue, &queue->set->pollers[checked.poller_index])) < 0)
            return result;
        if (!queue_make_room(queue, checked.channel_id, op->kind))
            return -EAGAIN;
    }
    *accepted = take_record(queue, op, &checked);
    (*accepted)->poller_index = (uint16_t)checked.poller_index;
    return 0;
}

int64_t peal_submit(struct peal_queue *queue, const struct peal_op *ops, size_t count, int64_t *tickets)
{
    struct record *taken = NULL;
    struct record *in_order = NULL;
    int64_t ticket = 0;

    if (unlikely(count == 0 || !ops))
        return refuse(EINVAL, "there are no operations to submit");
    for (size_t i = 0; i < count; i++) {
        struct record *record = NULL;
        const int result = accept_op(queue, &ops[i], &record);
        if (unlikely(result < 0))
            return give_back(queue, &ops[i], taken, result);
        record_push(&taken, record);
    }
    for (struct record *below; taken; taken = below) {
        below = record_below(taken);
        record_push(&in_order, taken);
    }
    for (size_t i = 0; in_order; i++) {
        struct record *record = in_order;
        in_order = record_below(record);
        struct ring_pair *pair = queue_ring_pair(queue, record->poller_index);
        const enum submission_form form = form_of(&ops[i], ops[i].flags & PEAL_IMMEDIATE);
        const bool is_crowded = pair && !ring_pair_is_roomy(pair, submission_bytes(form, ops[i].length));
        ticket = dispatch(queue, &ops[i], record, pair, is_crowded ? SUBMISSION_REQUEST : form);
        if (tickets)
            tickets[i] = ticket;
    }
    return ticket;
}

static OUT_OF_LINE void flush_all(struct peal_queue *queue)
{
    queue_publish(queue);
    if (queue->local)
        poller_flush(queue->local);
}

void peal_flush(struct peal_queue *queue)
{
    struct poller *poller = queue->local;

    /* Where one doorbell is all that there is to do, this ends in a tail call. */
    if (!poller ||
        (uintptr_t)queue->unflushed.first | (uintptr_t)load_relaxed(&poller->mailbox.newest) |
            (uintptr_t)load_relaxed(&poller->queue_table) ||
        !poller->active.first || poller->active.first->next) {
        flush_all(queue);
        return;
    }

    struct channel *channel = container_of(fifo_take_all(&poller->active), struct channel, active_node);
    channel->path->flush(channel);
}
