/* Decides, for a loop that finds nothing to do, when to look at the clock and when to stop spinning. */
#ifndef PEAL_POLLERS_PATIENCE_H
#define PEAL_POLLERS_PATIENCE_H

#include "pollers/clock.h"

enum {
    /* The clock takes as long as several turns, and work that arrived meanwhile would wait for it. */
    TURNS_PER_LOOK = 128,
};

/* All zeroes is a loop that has just had work. */
struct patience {
    uint32_t turns;
    int64_t idle_since_ns;
};

/* Takes an idle turn, and says whether it is time for a look at the clock. */
INLINE bool patience_turn(struct patience *patience)
{
    cpu_relax();
    if (++patience->turns < TURNS_PER_LOOK)
        return false;
    patience->turns = 0;
    return true;
}

INLINE bool patience_is_over(struct patience *patience, int64_t now_ns, int64_t spin_ns)
{
    if (patience->idle_since_ns == 0)
        patience->idle_since_ns = now_ns;
    return now_ns - patience->idle_since_ns >= spin_ns;
}

#endif
