/* What surrounds a handler's call. That comes only between events, when no channel is amid a change. */
#ifndef PEAL_POLLERS_CHANNEL_HANDLER_H
#define PEAL_POLLERS_CHANNEL_HANDLER_H

#include "pollers/queue/queue.h"

INLINE void begin_handling(struct poller *poller)
{
    if (poller->pass_ticks == 0)
        poller->pass_ticks = ticks_now();
    poller->local->handler_mask = UINT16_MAX;
}

INLINE void end_handling(struct poller *poller)
{
    poller->local->handler_mask = 0;
    poller->handling = NULL;
}

#endif
