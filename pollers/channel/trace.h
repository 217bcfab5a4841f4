/* Notes when an operation with PEAL_TRACE passes each stage. All but the last call run on the poller. */
#pragma once

#include "pollers/state/work.h"

/* A poller's own queue has no ring to wait in. */
INLINE void trace_taken(struct channel *channel, struct request *request)
{
    struct extras *extras = request->extras;

    extras->taken_ticks = ticks_now();
    if (request->route != ROUTE_RING)
        extras->submitted_ticks = extras->taken_ticks;
    extras->posted_ticks = 0;
    request->duties |= DUTY_TRACE;
    channel->traced++;
}

/* After a doorbell. */
void trace_posted(struct channel *channel);
/* Returns PEAL_HAS_TRACE if the operation has succeeded, or else 0. */
uint16_t trace_finished(struct channel *channel, struct request *request, int16_t status);
struct peal_trace trace_of(const struct poller_set *set, const struct record *record);
