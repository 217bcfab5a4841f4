/* Rings one doorbell for each channel that has work. Runs on the poller. */
#include "pollers/channel/finish.h"
#include "pollers/channel/trace.h"
#include "pollers/stages.h"

static RARE bool post_failed(struct channel *channel, const struct work_queue *queue)
{
    if (queue->posted != queue->queued)
        request_doom(request_of(work_at(queue, queue->posted)), (int16_t)channel->qp.fault);
    channel_fail(channel, channel->qp.fault);
    return true;
}

INLINE uint32_t ring_doorbell(struct poller *poller, struct channel *channel)
{
    struct qp *qp = &channel->qp;
    const uint32_t first = qp->sends.posted;
    const uint32_t posted = qp->provider->post_sends(qp);
    const uint32_t count = qp->sends.posted - first + channel->lane_sends;

    if (unlikely(channel->traced))
        trace_posted(channel, first);
    if (likely(count > 0))
        channel_count_doorbell(poller, channel, count);
    if (posted & POSTED_DONE || channel->lane_sends > 0)
        channel_count_cqe(poller, channel);
    channel->lane_sends = 0;
    if (posted & POSTED_DONE)
        retire_sends(poller, channel, qp->finished_early);
    return posted;
}

/* Only the peer can help a channel that has room and still cannot post. A full one waits for a CQE. */
static OUT_OF_LINE void note_leftovers(struct poller *poller, struct channel *channel)
{
    const bool stuck = channel->qp.sends.posted != channel->qp.sends.queued ||
                       (channel->backlog.first && channel_has_room(channel) && !channel->piece_in_flight);

    if (stuck)
        channel_stall(poller, channel);
    if (channel->phase == PHASE_DRAINING)
        channel_advance(channel);
}

INLINE bool post_sends(struct poller *poller, struct channel *channel)
{
    struct qp *qp = &channel->qp;
    const uint32_t posted = ring_doorbell(poller, channel);

    if (unlikely(posted & POSTED_FAULT))
        return post_failed(channel, &qp->sends);
    if (unlikely(qp->sends.posted != qp->sends.queued || channel->backlog.first ||
                 channel->phase > PHASE_RUNNING))
        note_leftovers(poller, channel);
    return posted != 0;
}

static OUT_OF_LINE bool post_anything(struct poller *poller, struct channel *channel)
{
    struct qp *qp = &channel->qp;

    if (unlikely(channel->phase >= PHASE_STOPPED)) {
        channel_advance(channel);
        return false;
    }
    if (channel->pool)
        pool_lend(channel);
    /* Receives first: a credit or a request may bring a message at once. */
    if (qp->provider->post_receives && qp->receives.posted != qp->receives.queued &&
        unlikely(qp->provider->post_receives(qp) & POSTED_FAULT))
        return post_failed(channel, &qp->receives);
    if (unlikely(channel_owes_credit(channel)))
        channel_queue_credit(channel);
    if (unlikely(channel->backlog.first))
        channel_refill(channel);
    if (channel->lane_sends > 0 || qp->sends.posted != qp->sends.queued)
        return post_sends(poller, channel);
    if (unlikely(channel->backlog.first || channel->phase > PHASE_RUNNING))
        note_leftovers(poller, channel);
    return false;
}

static OUT_OF_LINE bool post_all(struct poller *poller)
{
    bool moved = false;

    for (struct fifo_node *node = fifo_take_all(&poller->active), *next; node; node = next) {
        struct channel *channel = container_of(node, struct channel, active_node);
        next = node->next;
        const bool only_sends = channel->activity == ACTIVE_FOR_SENDS;
        channel->activity = ACTIVE_NOT;
        moved |= only_sends ? post_sends(poller, channel) : post_anything(poller, channel);
    }
    return moved;
}

uint32_t poller_post(struct poller *poller)
{
    struct channel *channel = container_of(poller->active.first, struct channel, active_node);
    struct qp *qp = &channel->qp;

    if (channel->active_node.next || channel->activity != ACTIVE_FOR_SENDS || !qp->posts_all)
        return post_all(poller);
    poller->active.first = NULL;
    channel->activity = ACTIVE_NOT;
    channel_count_doorbell(poller, channel, qp->sends.queued - qp->sends.posted);
    return qp->provider->post_sends(qp);
}

void poller_retry_stalled(struct poller *poller, uint32_t limit)
{
    for (; limit > 0 && poller->stalled.first; limit--) {
        struct channel *channel = container_of(fifo_pop(&poller->stalled), struct channel, stalled_node);
        channel->is_stalled = false;
        channel_activate(poller, channel);
    }
}
