/* Calls a channel's handler, on its poller. That happens only between events, so no channel is half-way
 * through a change. */
#ifndef PEAL_POLLERS_CHANNEL_HANDLER_H
#define PEAL_POLLERS_CHANNEL_HANDLER_H

#include "pollers/queue/queue.h"

INLINE void call_handler(struct poller *poller, const struct channel *channel,
                         const struct peal_completion *completion)
{
    if (poller->pass_ticks == 0)
        poller->pass_ticks = ticks_now();
    poller->has_called = true;
    poller->local->handler_mask = UINT16_MAX;
    channel->handler(poller->local, completion, channel->context);
    poller->local->handler_mask = 0;
}

/* A message, or another event. It goes back to its channel unless the handler keeps it. */
INLINE void handle_event(struct poller *poller, struct channel *channel, struct request *request,
                         const struct peal_completion *completion)
{
    poller->handling = request;
    call_handler(poller, channel, completion);
    if (likely(poller->handling))
        channel_take_back(poller, channel, request);
    poller->handling = NULL;
}

#endif
