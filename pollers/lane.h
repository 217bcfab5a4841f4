/* The channel's side of the shm lane, on the poller. See verbs/shm/lane.h. */
#ifndef PEAL_POLLERS_LANE_H
#define PEAL_POLLERS_LANE_H

#include "pollers/finish.h"
#include "verbs/shm/lane.h"

/* Posts a plain copied send, if it is short and nothing is ahead of it. It is then as good as finished. */
INLINE bool lane_send(struct poller *poller, struct channel *channel, const void *bytes, uint64_t length)
{
    struct pair *pair = &channel->pair;

    if (!pair->lane || length > SHM_SHORT_BYTES)
        return false;
    if (unlikely(channel->backlog.first || pair->sends.queued != pair->sends.retired ||
                 channel->send_room == 0 || length > channel->send_limit || !channel_has_credit(channel) ||
                 !lane_write(pair, bytes, (uint32_t)length)))
        return false;
    channel->credits_used++;
    channel->lane_sends++;
    poller_count_operation(poller, length);
    if (unlikely(poller->in_lane) && poller->in_lane != channel)
        channel_activate(poller, poller->in_lane);
    poller->in_lane = channel;
    return true;
}

/* Rings the doorbell of `in_lane`, ahead of all the bookkeeping of a flush. Other channels wait their turn.
 */
INLINE void lane_ring(struct poller *poller)
{
    struct channel *channel = poller->in_lane;

    poller->in_lane = NULL;
    /* One that has ended has published what it had, and one with more to post will ring once for it all. */
    if (unlikely(!channel->pair.lane || channel->pair.sends.queued != channel->pair.sends.posted ||
                 channel->lane_sends == 0))
        return;
    shm_link_publish(channel->pair.lane);
    channel_count_doorbell(poller, channel, channel->lane_sends);
    channel_count_cqe(poller, channel);
    channel->lane_sends = 0;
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

/* Delivers the short messages at the head of a link. Returns false if it has left a record of another kind.
 */
INLINE bool lane_receive(struct poller *poller, const struct shm_engine *engine, struct shm_link *link,
                         const struct shm_record *record)
{
    uint32_t left = SHM_RECORDS_PER_POLL;
    struct pair *pair;
    uint32_t length;

    while ((pair = lane_read(engine, link, record, &length))) {
        struct channel *channel = container_of(pair, struct channel, pair);
        ring_skip(&link->in);
        poller->last_heard = channel;
        poller_count_message(poller, length);
        request_deliver(poller, request_of(work_at(&pair->receives, pair->receives.retired++)),
                        (struct outcome){.value = length});
        if (unlikely(channel_runs_short(channel)))
            channel_activate(poller, channel);
        if (!ring_expects_more(&link->in) || --left == 0 || !(record = ring_peek(&link->in)))
            break;
    }
    shm_link_return_room(link);
    return pair != NULL;
}

#endif
