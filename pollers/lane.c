/* Delivers short shm messages without events, on the poller. */
#include "pollers/lane.h"

enum {
    BURST_MESSAGES = 64, /* their credits wait for the last of them */
};

/* As if `count` messages had each taken a buffer and given it back. One buffer is as good as another. */
INLINE void cycle_receives(struct pair *pair, uint32_t count)
{
    struct work_queue *receives = &pair->receives;

    if (receives->queued - receives->retired <= receives->mask)
        for (uint32_t i = 0; i < count; i++)
            receives->works[(receives->queued + i) & receives->mask] =
                work_at(receives, receives->retired + i);
    receives->queued += count;
    lane_retire(pair, count);
}

/*
 * Hands a channel's messages to its handler for as long as they come, all in one buffer, which stays in the
 * cache. A handler cannot receive, so nothing else takes from the link meanwhile but lane_take_credits().
 */
static OUT_OF_LINE void handle_burst(struct poller *poller, struct channel *channel, struct shm_link *link,
                                     struct request *request, const struct shm_record *shared,
                                     uint32_t length)
{
    struct pair *pair = &channel->pair;
    struct record *record = request->record;
    const uint32_t capacity = lane_capacity(&request->work);
    uint32_t count = 0;

    completion_fill(&record->completion, (struct outcome){0});
    lane_retire(pair, 1);
    poller->in_handler = true;
    poller->handling = record;
    do {
        lane_read(pair, link, shared, request->single.address, length);
        record->completion.length = length;
        counter_add(&poller->counters.message_bytes, length);
        channel->handler(poller->local, &record->completion, channel->context);
        if (++count == 1 && !ring_in_batch(&link->in)) {
            /* Its answer goes before the next line is looked at. */
            if (poller->in_lane)
                lane_ring(poller);
            if (!ring_expects_more(&link->in))
                break;
        }
    } while (likely(poller->handling && pair->lane) && count < BURST_MESSAGES && !channel->pool &&
             (shared = ring_peek(&link->in)) && lane_is_message(shared, pair->address, capacity, &length));
    poller->in_handler = false;
    poller->has_called = true;

    counter_add(&poller->counters.messages, count);
    if (likely(poller->handling))
        channel_take_back(poller, channel, request);
    poller->handling = NULL;
    if (count > 1)
        cycle_receives(pair, count - 1);
}

/* A few bytes travel in the notice. In their buffer they would cost the queue's thread a second cache miss.
 */
INLINE void deliver(struct poller *poller, struct pair *pair, struct shm_link *link, struct request *request,
                    const struct shm_record *shared, uint32_t length)
{
    lane_retire(pair, 1);
    poller_count_message(poller, length);
    if (request->route == ROUTE_PORT && length <= NOTICE_BYTES && port_has_room(request->port)) {
        struct notice *notice = port_notify(poller, request->port, request->record,
                                            (struct outcome){.value = length, .flags = OUTCOME_CARRIED});
        lane_read(pair, link, shared, notice->bytes, length);
    } else {
        lane_read(pair, link, shared, request->single.address, length);
        request_deliver(poller, request, (struct outcome){.value = length});
    }
}

bool lane_receive(struct poller *poller, const struct shm_engine *engine, struct shm_link *link,
                  const struct shm_record *shared)
{
    const uint32_t first = link->in.next;

    bool is_short;

    do {
        struct pair *pair = lane_addressee(engine, link, shared);
        struct work *receive = pair ? work_at(&pair->receives, pair->receives.retired) : NULL;
        uint32_t length = 0;
        is_short = pair && lane_is_message(shared, pair->address, lane_capacity(receive), &length);
        if (unlikely(!is_short))
            break;

        struct channel *channel = poller->last_heard = container_of(pair, struct channel, pair);
        if (request_of(receive)->route == ROUTE_HANDLER && !poller->calls.first)
            handle_burst(poller, channel, link, request_of(receive), shared, length);
        else
            deliver(poller, pair, link, request_of(receive), shared, length);
        if (unlikely(channel_runs_short(channel)))
            channel_activate(poller, channel);
    } while (!poller->active.first && link->in.next - first < SHM_RECORDS_PER_POLL &&
             ring_expects_more(&link->in) && (shared = ring_peek(&link->in)));
    shm_link_return_room(link);
    return is_short;
}
