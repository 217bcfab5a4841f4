/* The stamps of traced operations, and the durations that they become. */
#include "pollers/channel/trace.h"

void trace_taken(struct channel *channel, struct request *request)
{
    request->taken_ticks = ticks_now();
    request->posted_ticks = 0;
    request->duties |= DUTY_TRACE;
    channel->traced++;
}

void trace_posted(struct channel *channel, uint32_t first)
{
    const uint64_t now = ticks_now();

    for (uint32_t counter = first; counter != channel->qp.sends.posted; counter++) {
        struct request *request = request_of(work_at(&channel->qp.sends, counter));
        /* A split operation counts as posted with its first piece. */
        if (request->route == ROUTE_PIECE)
            request = channel->splitting;
        if (request->duties & DUTY_TRACE && request->posted_ticks == 0)
            request->posted_ticks = now;
    }
}

uint16_t trace_finished(struct channel *channel, struct request *request, int16_t status)
{
    request->finished_ticks = ticks_now();
    channel->traced--;
    return status == 0 ? PEAL_HAS_TRACE : 0;
}

/* Two cores' counters may differ by a hair. */
static uint32_t ns_between(uint64_t from_ticks, uint64_t to_ticks, double ns_per_tick)
{
    return to_ticks > from_ticks ? (uint32_t)MIN((double)(to_ticks - from_ticks) * ns_per_tick, UINT32_MAX)
                                 : 0;
}

void trace_delivered(const struct poller_set *set, struct record *record)
{
    const uint64_t now = ticks_now();
    const struct request *request = record->request;
    const double ns_per_tick = ns_per_tick_since(set->pollers->epoch);

    record->completion.trace = (struct peal_trace){
        .ring_ns = ns_between(record->submitted_ticks, request->taken_ticks, ns_per_tick),
        .post_ns = ns_between(request->taken_ticks, request->posted_ticks, ns_per_tick),
        .device_ns = ns_between(request->posted_ticks, request->finished_ticks, ns_per_tick),
        .delivery_ns = ns_between(request->finished_ticks, now, ns_per_tick),
    };
}
