/*
 * The calls that reserve all their records before dispatching any, on the queue's thread: peal_submit(),
 * which takes all of its operations or none, claims, and windows. They make room or rings where those are
 * lacking.
 */
#include "pollers/queue/accept.h"

/*
 * Whether a refused operation would be refused even if the queue held only `taken`, the earlier operations of
 * the same call. Otherwise adds those to the refusal, since a handler that postpones needs room for them too.
 */
static bool never_fits(const struct peal_queue *queue, const struct peal_op *op, const struct record *taken)
{
    struct refusal *refusal = queue_refusal(queue);
    const uint64_t id =
        is_keyed(op) ? load_relaxed(&channel_at(queue->set, keyed_remote_slot(op->remote.id))->slot.id)
        : is_one_sided(op->kind) ? load_relaxed(&remote_at(queue->set, op->remote.id)->channel)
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

/* Frees the records that a refused call has taken. A `result` of -ENOBUFS stands for lack of copy space. */
static RARE int give_back(struct peal_queue *queue, const struct peal_op *op, struct record *taken,
                          int result)
{
    const bool wants_room = queue->wants_room;
    const bool lacks_space = result == -ENOBUFS;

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
    if (!lacks_space)
        return result;
    if (!copy_space_holds(&queue->copy_space, op->length))
        return bounce_count_held(queue, op->channel.id) > 0
                   ? -EAGAIN
                   : refuse(E2BIG, "these sends can never fit together: a channel has %d bounce buffers",
                            BOUNCE_BUFFERS_PER_CHANNEL);
    return !copy_space_sweep(&queue->copy_space)
               ? -EAGAIN
               : refuse(E2BIG, "these sends can never fit together in the queue's copy space of %zu bytes",
                        (size_t)queue->copy_space.blocks * COPY_BLOCK_BYTES);
}

/* Pushes a record for a checked operation, first making room or a ring pair unless admit() found both. */
INLINE int give_record(struct peal_queue *queue, const struct peal_op *op, const struct checked *checked,
                       bool is_admitted, struct record **taken)
{
    if (unlikely(!is_admitted)) {
        int result;
        if (checked->poller_index != queue->local_index && !queue_ring_pair(queue, checked->poller_index) &&
            (result = queue->set->join(queue, &queue->set->pollers[checked->poller_index])) < 0)
            return result;
        if (!queue_make_room(queue, checked->channel_id, op->kind))
            return -EAGAIN;
    }
    record_push(taken, take_record(queue, op, checked));
    (*taken)->poller_index = (uint16_t)checked->poller_index;
    (void)record_renew_ticket(*taken); /* which ends any span of the copy space that the record had */
    return 0;
}

/* An operation takes a record for each PEAL_SLICES_MAX of its slices. */
INLINE int accept_op(struct peal_queue *queue, const struct peal_op *op, struct record **taken)
{
    const uint32_t more_flags = op->kind == PEAL_SEND    ? PEAL_IMMEDIATE | PEAL_INVALIDATE
                                : op->kind == PEAL_WRITE ? PEAL_IMMEDIATE
                                                         : 0;
    struct checked checked = {0};
    int result = check_shape(op);

    if (unlikely(result < 0) ||
        unlikely((result = admit(queue, op, flags_for(op->kind) | more_flags, is_keyed(op), &checked)) < 0))
        return result;

    const bool is_admitted = result > 0;
    if (unlikely((uintptr_t)op->to | (op->flags & PEAL_INVALIDATE)) &&
        (result = check_against_type(checked.channel, op)) < 0)
        return result;
    result = give_record(queue, op, &checked, is_admitted, taken);
    if (unlikely(op->to) && result == 0)
        (*taken)->extras->to = *op->to;
    for (uint32_t left = op->slice_count; unlikely(left > PEAL_SLICES_MAX) && result == 0;
         left -= PEAL_SLICES_MAX)
        result = give_record(queue, op, &checked, false, taken);
    return unlikely(is_long_copy(op)) && result == 0 ? queue_stage(queue, *taken) : result;
}

/* Dispatches an operation with the first of the records that give_record() has taken. */
static int64_t dispatch_next(struct peal_queue *queue, const struct peal_op *op, struct record **in_order)
{
    struct record *record = *in_order;
    struct ring_pair *pair = queue_ring_pair(queue, record->poller_index);
    const enum submission_form form =
        form_of(op, op->flags & (PEAL_IMMEDIATE | PEAL_INVALIDATE), is_keyed(op));
    const bool is_crowded = pair && !ring_pair_is_roomy(pair, submission_bytes(form, op->length));

    *in_order = record_below(record);
    return dispatch(queue, op, record, pair, is_crowded ? SUBMISSION_REQUEST : form);
}

/* Dispatches a send whose bytes are in the copy space, or in a bounce buffer. */
static int64_t dispatch_staged(struct peal_queue *queue, const struct peal_op *op, struct record **in_order)
{
    struct copy_span *span = (*in_order)->extras->span;
    const struct peal_slice slice = {.length = op->length};
    const struct peal_op send = {PEAL_SEND,        op->flags,        .channel = op->channel,
                                 .slices = &slice, .slice_count = 1, .immediate = op->immediate};

    return span->ticket = dispatch_next(queue, &send, in_order);
}

static OUT_OF_LINE int64_t dispatch_long_copy(struct peal_queue *queue, const struct peal_op *op,
                                              struct record **in_order)
{
    memcpy((*in_order)->extras->staged, op->data, op->length);
    return dispatch_staged(queue, op, in_order);
}

/*
 * A write or a read with more slices than one request holds goes as several parts. The last has the ticket
 * and any immediate data. It is then marked for splitting, which tells the peer the whole length.
 */
static OUT_OF_LINE int64_t dispatch_parts(struct peal_queue *queue, const struct peal_op *op,
                                          struct record **in_order)
{
    struct peal_op part = *op;
    struct record *last = *in_order;

    for (uint32_t left = op->slice_count; left > PEAL_SLICES_MAX; left -= PEAL_SLICES_MAX)
        last = record_below(last);
    last->extras->earlier_parts = (struct outcome){.status = -ECANCELED};
    part.flags = OP_PART | PEAL_QUIET | (op->flags & (PEAL_FENCE | PEAL_WARM));
    part.slice_count = PEAL_SLICES_MAX;
    while (*in_order != last) {
        struct record *record = *in_order;
        uint64_t length = 0;
        for (uint32_t i = 0; i < PEAL_SLICES_MAX; i++)
            length += part.slices[i].length;
        record->state = RECORD_QUIET;
        record->length = length;
        record->extras->last_part = last->extras;
        (void)dispatch_next(queue, &part, in_order);
        part.flags &= ~(uint32_t)PEAL_FENCE;
        part.slices += PEAL_SLICES_MAX;
        part.offset += length;
    }

    const uint64_t bytes_before = last->extras->bytes_before = part.offset - op->offset;
    part.flags = OP_PART | OP_LAST | (op->flags & ~(uint32_t)PEAL_FENCE) |
                 (op->flags & PEAL_IMMEDIATE ? OP_SPREAD : 0U);
    part.slice_count = op->slice_count - (uint32_t)(part.slices - op->slices);
    last->extras->last_part = last->extras;
    last->length -= bytes_before;

    const int64_t ticket = dispatch_next(queue, &part, in_order);
    last->length += bytes_before;
    return ticket;
}

int64_t peal_submit(struct peal_queue *queue, const struct peal_op *ops, size_t count, int64_t *tickets)
{
    struct record *taken = NULL;
    struct record *in_order = NULL;
    int64_t ticket = 0;

    if (unlikely(count == 0 || !ops))
        return refuse(EINVAL, "there are no operations to submit");
    submit_enter(queue);
    for (size_t i = 0; i < count; i++) {
        const int result = accept_op(queue, &ops[i], &taken);
        if (unlikely(result < 0))
            return submit_leave(queue, give_back(queue, &ops[i], taken, result));
    }
    for (struct record *below; taken; taken = below) {
        below = record_below(taken);
        record_push(&in_order, taken);
    }
    for (size_t i = 0; in_order; i++) {
        ticket = unlikely(is_long_copy(&ops[i])) ? dispatch_long_copy(queue, &ops[i], &in_order)
                 : likely(ops[i].slice_count <= PEAL_SLICES_MAX) ? dispatch_next(queue, &ops[i], &in_order)
                                                                 : dispatch_parts(queue, &ops[i], &in_order);
        if (tickets)
            tickets[i] = ticket;
    }
    return submit_leave(queue, ticket);
}

int64_t peal_claim(struct peal_queue *queue, struct peal_channel channel, size_t length, void **data)
{
    if (unlikely(!data))
        return refuse(EINVAL, "the place for the claim's address is NULL");

    /* The checks only ask of `data` and `to` that they are not NULL. A datagram's address comes later. */
    static const struct peal_datagram_address anywhere;
    const struct peal_op op = {PEAL_SEND, .channel = channel, .data = data, .length = length,
                               .to = &anywhere};
    struct checked checked = {0};
    struct record *record = NULL;
    int result = admit(queue, &op, 0, false, &checked);

    *data = NULL;
    if (unlikely(result < 0) ||
        unlikely((result = give_record(queue, &op, &checked, result > 0, &record)) < 0))
        return result;
    if (!is_long_copy(&op))
        record->extras->staged = record->payload;
    else if (unlikely((result = queue_stage(queue, record)) < 0))
        return give_back(queue, &(struct peal_op){PEAL_SEND, .channel = channel, .length = length}, record,
                         result);
    record->state = RECORD_CLAIMED;
    *data = record->extras->staged;
    return record->ticket;
}

INLINE int check_commit(const struct peal_queue *queue, const struct record *record, const struct peal_op *op)
{
    const struct channel *channel = &queue->channels[id_index(record->channel)];

    if (unlikely(op->flags & ~flags_for(PEAL_SEND)))
        return refuse(EINVAL, "the flags %#x are not for a commit", op->flags & ~flags_for(PEAL_SEND));
    if (unlikely(op->length > record->length))
        return refuse(EMSGSIZE, "%zu bytes are too many to commit: the claim was for %" PRIu64, op->length,
                      record->length);
    if (unlikely(!slot_is_open(&channel->slot, record->channel)))
        return refuse_channel(channel, record->channel);

    const int result = check_two_sided(channel, op, op->length);
    return op->to && result == 0 ? check_against_type(channel, op) : result;
}

/* The channel has moved since the claim. */
static RARE int follow_channel(struct peal_queue *queue, struct record *record, uint32_t poller_index)
{
    record->poller_index = (uint16_t)poller_index;
    return queue->set->join(queue, &queue->set->pollers[poller_index]);
}

INLINE int64_t commit(struct peal_queue *queue, int64_t claim, const struct peal_datagram_address *to,
                      size_t length, uint64_t tag, uint32_t flags)
{
    if (unlikely(!queue->set))
        return refuse_in_child();
    if (unlikely(claim < 0 && claim >= -ERRNO_MAX))
        return claim;

    struct record *record = queue_find_claim(queue, claim);
    if (unlikely(!record))
        return refuse(ENOENT, "this queue has no such claim: it is committed, abandoned, or another queue's");

    const struct peal_op op = {
        PEAL_SEND,        flags,   .channel = {record->channel}, .data = record->extras->staged,
        .length = length, .to = to};
    submit_enter(queue);

    /* Read before the handle is checked, as in check_op(). */
    const uint32_t poller_index = load_acquire(&queue->channels[id_index(record->channel)].poller_index);
    int result = check_commit(queue, record, &op);
    if (unlikely(result < 0) || (unlikely(poller_index != record->poller_index) &&
                                 (result = follow_channel(queue, record, poller_index)) < 0)) {
        record_free(queue, record);
        return submit_leave(queue, result);
    }
    if (to)
        record->extras->to = *to;
    record->tag = tag;
    record->length = length;
    record->state = flags & (PEAL_QUIET | PEAL_WARM) ? RECORD_QUIET : RECORD_PENDING;
    return submit_leave(queue, op.data == record->payload ? dispatch_next(queue, &op, &record)
                                                          : dispatch_staged(queue, &op, &record));
}

int64_t peal_commit(struct peal_queue *queue, int64_t claim, size_t length, uint64_t tag, uint32_t flags)
{
    return commit(queue, claim, NULL, length, tag, flags);
}

int64_t peal_commit_to(struct peal_queue *queue, int64_t claim, const struct peal_datagram_address *to,
                       size_t length, uint64_t tag, uint32_t flags)
{
    return commit(queue, claim, to, length, tag, flags);
}

/* The window's key is in `immediate`, where an opening leaves the next one. */
static int64_t submit_window(struct peal_queue *queue, struct peal_op *op)
{
    struct checked checked = {0};
    struct record *record = NULL;

    submit_enter(queue);

    const int admitted = admit(queue, op, PEAL_QUIET | PEAL_FENCE, false, &checked);
    int result = admitted < 0 ? admitted : check_window(queue->set, checked.channel, op);

    if (result < 0 || (result = give_record(queue, op, &checked, admitted > 0, &record)) < 0)
        return submit_leave(queue, result);
    if (op->kind == PEAL_WINDOW_OPEN)
        op->immediate = window_next_key(op->immediate, load_relaxed(&checked.channel->window_turn_mask));
    return submit_leave(queue, dispatch_next(queue, op, &record));
}

int64_t peal_window_open(struct peal_queue *queue, struct peal_window *window, struct peal_slice slice,
                         uint32_t rights, uint64_t tag, uint32_t flags)
{
    if (unlikely(!window))
        return refuse(EINVAL, "the window is NULL");

    struct peal_op op = {PEAL_WINDOW_OPEN,
                         flags,
                         tag,
                         window->channel,
                         .offset = rights,
                         .slices = &slice,
                         .slice_count = 1,
                         .immediate = window->token.key};
    const int64_t ticket = submit_window(queue, &op);
    window->token.key = op.immediate;
    return ticket;
}

int64_t peal_window_close(struct peal_queue *queue, const struct peal_window *window, uint64_t tag,
                          uint32_t flags)
{
    if (unlikely(!window))
        return refuse(EINVAL, "the window is NULL");
    return submit_window(queue, &(struct peal_op){PEAL_WINDOW_CLOSE, flags, tag, window->channel,
                                                  .immediate = window->token.key});
}
