/* Brackets a handler's call, on the poller. Handlers run only between events, when no channel is changing. */
#pragma once

#include "pollers/state/queue.h"

/* The control thread reads the mask too. The poller's reads stay plain, to fold into other instructions. */
INLINE _Atomic uint16_t *shared_handler_mask(const struct poller *poller)
{
    return (_Atomic uint16_t *)&poller->local->handler_mask;
}

INLINE void begin_handling(struct poller *poller)
{
    if (poller->pass_ticks == 0)
        poller->pass_ticks = ticks_now();
    store_relaxed(shared_handler_mask(poller), UINT16_MAX);
}

INLINE void end_handling(struct poller *poller)
{
    store_relaxed(shared_handler_mask(poller), 0);
    poller->handling = NULL;
}
