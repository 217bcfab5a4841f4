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
                 bool has_key, struct checked *checked)
{
    if (unlikely(op->flags & ~allowed_flags))
        return refuse(EINVAL, "the flags %#x are not for this operation", op->flags & ~allowed_flags);

    const int result = check_op(queue, op, has_key, checked);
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
    if (op->kind != PEAL_SEND && op->kind != PEAL_RECEIVE) {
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
        if (op->data != record->payload) /* a claim is written there already */
            copy_short(record->payload, op->data, op->length);
    } else if (op_is_masked(op->kind)) {
        copy_operands(record, op);
    } else if (op_is_atomic(op->kind)) {
        to->operand = op->operand;
        to->expected = op->expected;
    } else if (op->slice_count == 1 && !has_header(op)) {
        to->slice = *op->slices;
    } else {
        for (uint32_t i = 0; i < op->slice_count; i++)
            record->extras->list[has_header(op) + i].slice = op->slices[i];
    }
    describe(to, op, record);
    if (!is_copy(op) && has_header(op)) {
        copy_short(record->payload, op->data, op->length);
        record->extras->list->slice = (struct peal_slice){.length = op->length};
        to->sge_count++;
    }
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
        record->extras->region_slots[i] = id_index(op->slices[i].region.id);
    store_relaxed(&handles->target, is_one_sided(op->kind)     ? op->remote.id
                                    : op->kind != PEAL_RECEIVE ? op->channel.id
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

    if (submission_has_bytes(form)) {
        ring_fill(entry, submission_header_bytes(form), op->data, op->length);
        describe(&entry->op, op, record);
    } else {
        describe_whole(queue, form == SUBMISSION_OP ? &entry->op : &request_with(record)->op, op, record);
    }
    submission_address(entry, form, record);
    note_handles(pair, op, record);
}

INLINE enum submission_form form_of(const struct peal_op *op, bool has_immediate, bool has_key)
{
    return !is_copy(op) || has_immediate ? SUBMISSION_OP
           : op->kind == PEAL_SEND       ? SUBMISSION_SEND
           : has_key                     ? SUBMISSION_KEYED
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

INLINE int64_t submit_as(struct peal_queue *queue, const struct peal_op *op, bool has_key)
{
    const enum submission_form form = form_of(op, false, has_key);
    struct checked checked = {0};
    const int result = admit(queue, op, flags_for(op->kind), has_key, &checked);

    if (unlikely(result < 0))
        return result;

    struct ring_pair *pair = checked.pair;
    /* The next operation is likely to be for the same provider. */
    if (checked.poller_index == queue->local_index && (is_copy(op) || op->kind == PEAL_SEND)) {
        queue->calls = checked.channel->path->calls;
        queue->place = load_relaxed(&checked.channel->place);
    }
    if (unlikely(is_long_copy(op) || result == 0 ||
                 (pair ? !ring_pair_is_roomy(pair, submission_bytes(form, op->length)) : is_copy(op)))) {
        /* A copy, so that the operation itself can live in registers. */
        const struct peal_op again = *op;
        return peal_submit(queue, &again, 1, NULL);
    }
    return dispatch(queue, op, take_record(queue, op, &checked), pair, form);
}

/* The first test is one that check_op() makes anyway, so an imported remote pays nothing for keys. */
INLINE int64_t submit_one(struct peal_queue *queue, const struct peal_op *op)
{
    if (is_one_sided(op->kind) && id_index(op->remote.id) >= queue->remote_slots)
        return submit_as(queue, op, true);
    return submit_as(queue, op, false);
}

struct peal_remote peal_remote_of(struct peal_channel channel, uint32_t key)
{
    return (struct peal_remote){(uint64_t)key << 32 | keyed_remote_bits(channel.id)};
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

/* The bytes are zeroed, since a shm peer can see those of a rehearsal. */
static int64_t warm_long(struct peal_queue *queue, struct peal_channel channel, size_t length)
{
    void *data = NULL;
    const int64_t claim = peal_claim(queue, channel, length, &data);

    if (data)
        memset(data, 0, length);
    return peal_commit(queue, claim, length, 0, PEAL_WARM | PEAL_QUIET);
}

int peal_warm(struct peal_queue *queue, struct peal_channel channel, size_t length)
{
    static const uint8_t nothing[PEAL_COPY_MAX];
    const int64_t result = length > PEAL_COPY_MAX
                               ? warm_long(queue, channel, length)
                               : peal_send_copy(queue, channel, nothing, length, 0, PEAL_WARM | PEAL_QUIET);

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
    if (lacks_space && copy_space_sweep(&queue->copy_space))
        return refuse(E2BIG, "these sends can never fit together in the queue's copy space of %zu bytes",
                      2 * copy_space_longest(&queue->copy_space));
    return lacks_space ? -EAGAIN : result;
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
    return unlikely(is_long_copy(op)) && result == 0 && !queue_stage(queue, *taken) ? -ENOBUFS : result;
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

/* Dispatches a send whose bytes are in the copy space, which lies behind the payloads in their MR. */
static int64_t dispatch_staged(struct peal_queue *queue, const struct peal_op *op, struct record **in_order)
{
    const struct record *record = *in_order;
    const uint8_t *staged = record->extras->staged;
    const struct peal_slice slice = {.offset = (uint64_t)(staged - record->payload), .length = op->length};
    const struct peal_op send = {PEAL_SEND,        op->flags,        .channel = op->channel,
                                 .slices = &slice, .slice_count = 1, .immediate = op->immediate};

    return copy_span_at(&queue->copy_space, staged)->ticket = dispatch_next(queue, &send, in_order);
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
    for (size_t i = 0; i < count; i++) {
        const int result = accept_op(queue, &ops[i], &taken);
        if (unlikely(result < 0))
            return give_back(queue, &ops[i], taken, result);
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
    return ticket;
}

int64_t peal_claim(struct peal_queue *queue, struct peal_channel channel, size_t length, void **data)
{
    if (unlikely(!data))
        return refuse(EINVAL, "the place for the claim's address is NULL");

    /* The checks only ask of `data` that it is not NULL. */
    const struct peal_op op = {PEAL_SEND, .channel = channel, .data = data, .length = length};
    struct checked checked = {0};
    struct record *record = NULL;
    int result = admit(queue, &op, 0, false, &checked);

    *data = NULL;
    if (unlikely(result < 0) ||
        unlikely((result = give_record(queue, &op, &checked, result > 0, &record)) < 0))
        return result;
    if (!is_long_copy(&op))
        record->extras->staged = record->payload;
    else if (unlikely(!queue_stage(queue, record)))
        return give_back(queue, &(struct peal_op){PEAL_SEND, .channel = channel}, record, -ENOBUFS);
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
    return check_two_sided(channel, op, op->length);
}

int64_t peal_commit(struct peal_queue *queue, int64_t claim, size_t length, uint64_t tag, uint32_t flags)
{
    if (unlikely(!queue->set))
        return refuse_in_child();
    if (unlikely(claim < 0 && claim >= -ERRNO_MAX))
        return claim;

    struct record *record = queue_find_claim(queue, claim);
    if (unlikely(!record))
        return refuse(ENOENT, "this queue has no such claim: it is committed, abandoned, or another queue's");

    const struct peal_op op = {PEAL_SEND, flags, .channel = {record->channel}, .data = record->extras->staged,
                               .length = length};
    const int result = check_commit(queue, record, &op);
    if (unlikely(result < 0)) {
        record_free(queue, record);
        return result;
    }
    record->tag = tag;
    record->length = length;
    record->state = flags & (PEAL_QUIET | PEAL_WARM) ? RECORD_QUIET : RECORD_PENDING;
    return op.data == record->payload ? dispatch_next(queue, &op, &record)
                                      : dispatch_staged(queue, &op, &record);
}

/* The window's key is in `immediate`, where an opening leaves the next one. */
static int64_t submit_window(struct peal_queue *queue, struct peal_op *op)
{
    struct checked checked = {0};
    struct record *record = NULL;
    const int admitted = admit(queue, op, PEAL_QUIET | PEAL_FENCE, false, &checked);
    int result = admitted < 0 ? admitted : check_window(queue->set, checked.channel, op);

    if (result < 0 || (result = give_record(queue, op, &checked, admitted > 0, &record)) < 0)
        return result;
    if (op->kind == PEAL_OPEN_WINDOW)
        op->immediate = window_next_key(op->immediate, load_relaxed(&checked.channel->window_turn_mask));
    return dispatch_next(queue, op, &record);
}

int64_t peal_window_open(struct peal_queue *queue, struct peal_window *window, struct peal_slice slice,
                         uint32_t rights, uint64_t tag, uint32_t flags)
{
    if (unlikely(!window))
        return refuse(EINVAL, "the window is NULL");

    struct peal_op op = {PEAL_OPEN_WINDOW,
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
    return submit_window(queue, &(struct peal_op){PEAL_CLOSE_WINDOW, flags, tag, window->channel,
                                                  .immediate = window->token.key});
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
