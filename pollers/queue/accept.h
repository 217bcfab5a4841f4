/*
 * The steps of accepting an operation, on the queue's thread: check it, take a record for it, and post it if
 * this thread is its channel's poller, or else write it to that poller's submit ring.
 */
#pragma once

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
