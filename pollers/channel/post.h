/*
 * Posting, on the poller: inside the submitting call for its own queue, and for each entry of a submit ring.
 * An operation is written to the provider at once, and only one that cannot go yet waits in the backlog.
 * Flushing rings the doorbell. This is compiled once for each provider.
 */
#ifndef PEAL_POLLERS_CHANNEL_POST_H
#define PEAL_POLLERS_CHANNEL_POST_H

#include "pollers/channel/finish.h"
#include "pollers/channel/trace.h"
#include "verbs/data_path.h"

enum {
    TURN_BYTES = 256 << 10, /* that a channel may have the poller copy before the next has its turn */
};

/* The provider has written the operation. It gets its number, unless it is over already. */
INLINE void note_posted(struct channel *channel, struct request *request, const struct op *op,
                        enum posted posted)
{
    if (op_uses_receive(op))
        store_relaxed(&channel->credits_used, load_relaxed(&channel->credits_used) + channel->credit_cost);
    if (posted == POST_OVER) {
        request_finish_quietly(channel, request);
        return;
    }
    if (posted == POST_AWAITS_PEER) {
        request->duties |= DUTY_AWAITS_PEER;
        request_count_waiting(channel->poller, request, 1);
    }
    work_queue_push(&channel->qp.sends, request);
}

/* Returns false, having changed nothing, if the operation cannot go yet. */
INLINE bool try_post(struct channel *channel, struct request *request, const struct op *op)
{
    if (unlikely(!channel_has_room(channel, load_relaxed(&channel->send_room))) ||
        (op_uses_receive(op) && unlikely(!channel_has_credit(channel))))
        return false;

    const enum posted posted = provider_post(&channel->qp, op);
    if (unlikely(posted > POST_OVER))
        return false;

    struct poller *poller = channel->poller;
    poller_count_operation(poller, op->length);
    if (channel->activity == ACTIVE_NOT) {
        channel->activity = ACTIVE_FOR_DOORBELL;
        fifo_push(&poller->active, &channel->active_node);
    }
    if (unlikely(op->flags & OP_TRACE))
        trace_taken(channel, request);
    note_posted(channel, request, op, posted);
    return true;
}

INLINE struct op copy_op(enum op_kind kind, const void *bytes, uint32_t length, uint32_t flags)
{
    const uint32_t known = OP_QUIET | OP_FENCE | OP_TRACE | OP_WARM | OP_FLUSHED;

    if (length > PEAL_COPY_MAX)
        __builtin_unreachable();
    return (struct op){(uint8_t)kind, .flags = (uint16_t)((flags & known) | OP_COPIED), .length = length,
                       .local.address = (uint8_t *)bytes};
}

static void post_send_copy(struct channel *channel, struct request *request, const void *bytes,
                           uint32_t length, uint32_t flags)
{
    const struct op op = copy_op(OP_SEND, bytes, length, flags);

    if (unlikely(length > channel->send_limit || !try_post(channel, request, &op)))
        channel_store_send(channel, request, bytes, length, flags);
}

static void post_write_copy(const struct remote *remote, struct request *request, const void *bytes,
                            uint32_t length, uint32_t flags, uint64_t offset)
{
    struct op op = copy_op(OP_WRITE, bytes, length, flags);

    op.extent = &remote->only;
    op.offset = offset;
    if (unlikely(length >= remote->split_from_bytes || !try_post(remote->home, request, &op)))
        channel_store_write(remote, request, bytes, length, flags, offset);
}

static void post(struct channel *channel, struct request *request)
{
    if (unlikely(op_is_irregular(channel, &request->op) || !try_post(channel, request, &request->op)))
        channel_defer(channel, request);
}

/* The request at `posted` was refused, if there is one. */
static RARE void fail_work_queue(struct channel *channel, const struct work_queue *queue)
{
    if (queue->posted != queue->queued)
        request_doom(request_of(*work_queue_at(queue, queue->posted)), -EIO);
    channel_fail(channel, -EIO);
}

/* Returns whether there was anything to ring for. */
INLINE bool ring_doorbell(struct channel *channel)
{
    const struct doorbell doorbell = provider_ring(&channel->qp);
    struct poller_counters *counters = &channel->poller->counters;

    if (likely(doorbell.requests > 0)) {
        counter_add(&channel->counters.work_requests, doorbell.requests);
        counter_add(&channel->counters.doorbells, 1);
        counter_add(&counters->work_requests, doorbell.requests);
        counter_add(&counters->batches[MIN(31 - __builtin_clz(doorbell.requests), BATCH_BUCKETS - 1)], 1);
    }
    if (unlikely(channel->traced))
        trace_posted(channel);
    if (unlikely(doorbell.has_failed))
        fail_work_queue(channel, &channel->qp.sends);
    if (doorbell.has_finished)
        channel_retire(channel, doorbell.finished);
    return doorbell.requests > 0 || doorbell.has_failed;
}

/* It goes ahead of the backlog, which may be waiting for the very traffic that this credit allows. */
INLINE void post_credit(struct channel *channel)
{
    struct qp *qp = &channel->qp;

    channel->credit_is_due = true;
    if (channel->credit_in_flight || !channel_has_room(channel, channel->send_depth))
        return;
    channel->words.outbound = credit_word_of(qp->receives.queued);

    const enum posted posted = provider_post(qp, &channel->credit.op);
    if (posted == POST_LATER)
        channel_activate(channel->poller, channel);
    if (posted > POST_OVER)
        return;
    channel->credit_is_due = false;
    channel->credit_in_flight = true;
    qp->advertised = qp->receives.queued;
    note_posted(channel, &channel->credit, &channel->credit.op, posted);
}

/* Posts from the backlog until it is empty, or the result says why not. */
INLINE enum posted post_backlog(struct channel *channel)
{
    struct qp *qp = &channel->qp;

    while (channel->backlog.first) {
        struct request *request = request_in(channel->backlog.first);
        struct op *op = &request->op;
        if (unlikely(request->route == ROUTE_MARKER || op_is_irregular(channel, op))) {
            if (!channel_prepare_head(channel, request))
                return POST_BLOCKED;
            continue;
        }
        if (op_uses_receive(op) && !channel_has_credit(channel))
            store_relaxed(&channel->credit_limit, provider_take_credits(qp, channel_credit_limit(channel)));
        if (!channel_has_room(channel, channel->send_depth) ||
            (op_uses_receive(op) && !channel_has_credit(channel)))
            return POST_BLOCKED;

        op->flags |= OP_FLUSHED | OP_RINGING;
        const enum posted posted = provider_post(qp, op);
        if (unlikely(posted > POST_OVER))
            return posted;
        note_posted(channel, channel_pop_backlog(channel), op, posted);
    }
    return POST_OVER;
}

/* Receives first: a credit or a request may bring a message at once. */
static OUT_OF_LINE bool flush_anything(struct channel *channel)
{
    struct qp *qp = &channel->qp;
    enum posted posted = POST_OVER;
    bool moved = false;

    if (unlikely(channel->phase >= PHASE_STOPPED)) {
        channel_advance(channel);
        return false;
    }
    if (channel->pool)
        pool_lend(channel);
    if (qp->provider->post_receives && qp->receives.posted != qp->receives.queued &&
        unlikely(!qp->provider->post_receives(qp))) {
        fail_work_queue(channel, &qp->receives);
        return true;
    }
    if (channel->may_post && unlikely(channel->credit_is_due || channel_owes_credit(channel)))
        post_credit(channel);
    qp->budget_bytes = TURN_BYTES;
    for (bool has_rung = true; has_rung && channel->may_post; has_rung &= posted == POST_LATER) {
        posted = post_backlog(channel);
        moved |= has_rung = channel->may_post && ring_doorbell(channel);
    }
    if (unlikely(channel->backlog.first || channel->pool || channel->phase > PHASE_RUNNING))
        channel_after_turn(channel, posted);
    return moved || qp->budget_bytes != TURN_BYTES;
}

static bool flush(struct channel *channel)
{
    const bool only_rings = channel->activity == ACTIVE_FOR_DOORBELL;

    channel->activity = ACTIVE_NOT;
    return likely(only_rings) ? ring_doorbell(channel) : flush_anything(channel);
}

#endif
