/* The channel's side of the shm lane, on the poller. See verbs/shm/lane.h. */
#ifndef PEAL_POLLERS_LANE_H
#define PEAL_POLLERS_LANE_H

#include "pollers/channel/finish.h"
#include "verbs/shm/lane.h"

INLINE bool lane_is_clear(const struct channel *channel)
{
    return likely(!channel->backlog.first) && likely(channel->qp.sends.queued == channel->qp.sends.retired) &&
           likely(channel->qp.lane);
}

INLINE void lane_count(struct poller *poller, struct channel *channel, uint64_t length)
{
    channel->lane_sends++;
    poller_count_operation(poller, length);
}

INLINE void lane_await_doorbell(struct poller *poller, struct channel *channel)
{
    if (poller->in_lane == channel)
        return;
    if (unlikely(poller->in_lane))
        channel_activate(poller, poller->in_lane);
    poller->in_lane = channel;
}

/* Whether a plain copied send may go now, with nothing ahead of it. */
INLINE bool lane_may_send(const struct channel *channel, uint64_t length)
{
    return likely(length < channel->lane_limit) && lane_is_clear(channel) &&
           likely(channel_has_credit(channel)) && likely(ring_has_room(&channel->qp.lane->out));
}

/* It is then as good as finished. */
INLINE void lane_send(struct poller *poller, struct channel *channel, const void *bytes, uint64_t length,
                      bool is_lone)
{
    channel->credits_used++;
    lane_count(poller, channel, length);
    lane_await_doorbell(poller, channel);
    lane_write(&channel->qp, bytes, (uint32_t)length, is_lone);
}

/* The same two, for the record of the send before it, whose doorbell is awaited already. */
INLINE bool lane_may_bundle(const struct channel *channel, uint64_t length)
{
    return lane_is_clear(channel) && lane_may_append(&channel->qp, length) &&
           likely(channel_has_credit(channel));
}

INLINE void lane_bundle(struct poller *poller, struct channel *channel, const void *bytes, uint64_t length)
{
    channel->credits_used++;
    lane_count(poller, channel, length);
    lane_append(&channel->qp, bytes, length);
}

/*
 * Makes a short write to a mapped region, if nothing is ahead of it. The caller has flushed it, since it
 * takes effect at once.
 */
INLINE bool lane_write_mapped(struct poller *poller, struct channel *channel, const struct remote *remote,
                              uint64_t offset, const void *bytes, uint64_t length)
{
    if (!lane_is_clear(channel) || channel->send_room == 0 || remote->windows != &remote->only ||
        !lane_may_put(&channel->qp, &remote->only))
        return false;
    lane_put(&remote->only, offset, bytes, length);
    lane_count(poller, channel, length);
    lane_await_doorbell(poller, channel);
    return true;
}

INLINE void lane_count_doorbell(struct poller *poller, struct channel *channel, uint32_t sends)
{
    poller->in_lane = NULL;
    channel->lane_sends = 0;
    channel_count_doorbell(poller, channel, sends);
    channel_count_cqe(poller, channel);
}

/* One that has ended has published what it had, and one with more to post will ring once for it all. */
INLINE bool lane_may_ring(const struct channel *channel)
{
    return likely(channel->qp.lane) && likely(channel->qp.sends.queued == channel->qp.sends.posted);
}

/* lane_ring() with no call in it, if one operation follows another like it to a peer that spins. */
INLINE bool lane_ring_lone(struct poller *poller)
{
    struct channel *channel = poller->in_lane;
    struct shm_link *link = channel->qp.lane;

    if (channel->lane_sends != 1 || !lane_may_ring(channel) || link->lane_batches || link->peer_may_sleep ||
        link->out.is_staging)
        return false;
    shm_link_show(link);
    lane_count_doorbell(poller, channel, 1);
    return true;
}

/* In lane.c. */
void lane_ring_any(struct poller *poller);

/* Rings the doorbell of `in_lane`, ahead of the bookkeeping of a flush. Other channels wait their turn. */
INLINE void lane_ring(struct poller *poller)
{
    if (!lane_ring_lone(poller))
        lane_ring_any(poller);
}

/* Calls a handler with an event. Its answer goes before anything else is done, if no more calls are due. */
INLINE void hand_event_over(struct poller *poller, struct channel *channel, struct request *request,
                            bool is_last)
{
    struct record *record = request->record;

    poller->handling = record;
    channel->handler(poller->local, &record->completion, channel->context);
    if (is_last && poller->in_lane)
        lane_ring(poller);
    if (likely(poller->handling))
        channel_take_back(poller, channel, request);
    poller->handling = NULL;
}

/*
 * In lane.c. Delivers the short messages at the head of a link, of which `record` is the first, and may call
 * their handlers. Returns false if it has left a record of another kind.
 */
bool lane_receive(struct poller *poller, const struct shm_source *source, struct shm_link *link,
                  const struct shm_record *record);

#endif
