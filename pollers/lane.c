/* The lane's longer steps, on the poller: above all, delivering short shm messages without events. */
#include "pollers/lane.h"

enum {
    BURST_MESSAGES = 64, /* their credits wait for the last of them */
};

void lane_ring_any(struct poller *poller)
{
    struct channel *channel = poller->in_lane;

    poller->in_lane = NULL;
    if (lane_may_ring(channel) && channel->lane_sends > 0) {
        channel->qp.lane->lane_batches = channel->lane_sends > 1;
        shm_link_publish(channel->qp.lane);
        lane_count_doorbell(poller, channel, channel->lane_sends);
    }
}

/* As if `count` messages had each taken a buffer and given it back. One buffer is as good as another. */
INLINE void cycle_receives(struct qp *qp, uint32_t count)
{
    struct work_queue *receives = &qp->receives;

    if (receives->queued - receives->retired <= receives->mask)
        for (uint32_t i = 0; i < count; i++)
            receives->works[(receives->queued + i) & receives->mask] =
                work_at(receives, receives->retired + i);
    receives->queued += count;
    lane_retire(qp, count);
}

/* A few bytes travel in the notice. In their buffer they would cost the queue's thread a second miss. */
INLINE void deliver(struct poller *poller, struct qp *qp, const uint8_t *bytes, uint32_t length)
{
    struct request *request = request_of(work_at(&qp->receives, qp->receives.retired));

    lane_retire(qp, 1);
    poller_count_message(poller, length);
    if (request->route == ROUTE_PORT && length <= NOTICE_BYTES && port_has_room(request->port)) {
        struct notice *notice = port_notify(poller, request->port, request->record,
                                            (struct outcome){.value = length, .flags = OUTCOME_CARRIED});
        copy_short(notice->bytes, bytes, length);
    } else {
        copy_short(request->single.address, bytes, length);
        request_deliver(poller, request, (struct outcome){.value = length});
    }
}

static OUT_OF_LINE void deliver_several(struct poller *poller, struct qp *qp, const uint8_t *bytes,
                                        struct bundle bundle)
{
    for (; bundle.messages > 0; bundle.messages--, bytes += bundle.length)
        deliver(poller, qp, bytes, bundle.length);
}

/*
 * Hands a channel's messages to its handler for as long as they come, all in one buffer, which stays in the
 * cache. A handler cannot receive, so nothing else takes from the link meanwhile but lane_take_credits().
 * Returns whether the link may have more.
 */
static OUT_OF_LINE bool handle_burst(struct poller *poller, struct channel *channel, struct shm_link *link,
                                     const struct shm_record *shared, struct bundle bundle)
{
    struct qp *qp = &channel->qp;
    struct request *request = request_of(work_at(&qp->receives, qp->receives.retired));
    struct record *record = request->record;
    const struct lane_room room = lane_room_of(qp);
    uint8_t bytes[SHM_SHORT_BYTES];
    const uint8_t *next;
    uint32_t count = 0;
    bool has_more = true;

    completion_fill(&record->completion, (struct outcome){0});
    lane_retire(qp, 1);
    poller->in_handler = true;
    poller->handling = record;
    do {
        next = memcpy(bytes, shared->bytes, sizeof bytes);
        lane_take(qp, link, shared);
        record->completion.length = bundle.length;
        do {
            copy_short(request->single.address, next, bundle.length);
            next += bundle.length;
            count++;
            counter_add(&poller->counters.message_bytes, bundle.length);
            channel->handler(poller->local, &record->completion, channel->context);
        } while (--bundle.messages > 0 && likely(poller->handling));
        if (count == 1 && !ring_in_batch(&link->in)) {
            /* Its answer goes before the next line is looked at. */
            if (poller->in_lane)
                lane_ring(poller);
            if (!(has_more = ring_expects_more(&link->in)))
                break;
        }
    } while (likely(poller->handling && qp->lane) && count < BURST_MESSAGES && !channel->pool &&
             (shared = ring_peek(&link->in)) && (bundle = lane_bundle_in(shared, room)).messages > 0);
    poller->in_handler = false;
    poller->has_called = true;
    poller->slip.fresh += count;
    poller->slip.has_caught_up = !shared && count > 1 && !poller->in_lane;
    counter_add(&poller->counters.messages, count);
    if (likely(poller->handling))
        channel_take_back(poller, channel, request);
    poller->handling = NULL;
    if (count > 1)
        cycle_receives(qp, count - 1);
    /* The handler has kept the buffer. */
    if (unlikely(bundle.messages > 0))
        deliver_several(poller, qp, next, bundle);
    return has_more && shared;
}

bool lane_receive(struct poller *poller, const struct shm_source *source, struct shm_link *link,
                  const struct shm_record *shared)
{
    const uint32_t first = link->in.next;
    struct bundle bundle;
    bool has_more;

    do {
        struct qp *qp = lane_addressee(source, link, shared);
        bundle = qp ? lane_bundle_in(shared, lane_room_of(qp)) : (struct bundle){0};
        if (unlikely(bundle.messages == 0))
            break;

        struct channel *channel = poller->last_heard = container_of(qp, struct channel, qp);
        if (channel->handlers_route == ROUTE_HANDLER && !poller->calls.first &&
            (bundle.messages == 1 || !channel->pool)) {
            has_more = handle_burst(poller, channel, link, shared, bundle);
        } else {
            if (bundle.messages == 1)
                deliver(poller, qp, shared->bytes, bundle.length);
            else
                deliver_several(poller, qp, shared->bytes, bundle);
            lane_take(qp, link, shared);
            has_more = ring_expects_more(&link->in);
        }
        if (unlikely(channel_runs_short(channel)))
            channel_activate(poller, channel);
    } while (has_more && !poller->active.first && link->in.next - first < SHM_RECORDS_PER_POLL &&
             (shared = ring_peek(&link->in)));
    shm_link_return_room(link);
    return bundle.messages > 0;
}
