/* Timestamps operations with PEAL_TRACE, and turns the stamps into durations. trace.h has the threads. */
#include "pollers/channel/trace.h"

/* Requests that earlier doorbells rang for have their stamps already. */
void trace_posted(struct channel *channel)
{
    const struct send_queue *sends = &channel->connection.sends;
    const uint64_t now = ticks_now();
    struct fifo_node *node = channel->oldest_send;

    for (uint32_t counter = sends->retired; counter != sends->posted; counter++, node = node->next) {
        const struct request *request = request_in(node);
        /* A split operation counts as posted with its first piece. */
        if (request->route == ROUTE_PIECE)
            request = request->whole;
        if (request->duties & DUTY_TRACE && request->extras->posted_ticks == 0)
            request->extras->posted_ticks = now;
    }
}

uint16_t trace_finished(struct channel *channel, struct request *request, int16_t status)
{
    request->extras->finished_ticks = ticks_now();
    channel->traced--;
    return status == 0 ? PEAL_HAS_TRACE : 0;
}

/* Two cores' counters may differ by a hair. */
static uint32_t ns_between(uint64_t from_ticks, uint64_t to_ticks, double ns_per_tick)
{
    return to_ticks > from_ticks ? (uint32_t)MIN((double)(to_ticks - from_ticks) * ns_per_tick, UINT32_MAX)
                                 : 0;
}

struct peal_trace trace_of(const struct poller_set *set, const struct record *record)
{
    const uint64_t delivered_ticks =
        record->state == RECORD_CACHED ? record->extras->cached_ticks : ticks_now();
    const struct extras *extras = record->extras;
    const double ns_per_tick = ns_per_tick_since(set->pollers->epoch);

    return (struct peal_trace){
        .ring_ns = ns_between(extras->submitted_ticks, extras->taken_ticks, ns_per_tick),
        .post_ns = ns_between(extras->taken_ticks, extras->posted_ticks, ns_per_tick),
        .device_ns = ns_between(extras->posted_ticks, extras->finished_ticks, ns_per_tick),
        .delivery_ns = ns_between(extras->finished_ticks, delivered_ticks, ns_per_tick),
    };
}
