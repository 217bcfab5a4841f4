/* Draws steady or Poisson arrivals. The seeds are fixed, so that two runs offer the very same load. */
#include "perf/common/harness/schedule.h"

#include "perf/common/harness/scramble.h"

#include <math.h>

struct schedule schedule_make(enum arrivals arrivals, double per_second, uint64_t burst, uint64_t thread,
                              uint64_t threads)
{
    const double interval_ns = 1e9 * (double)burst / per_second;

    return (struct schedule){
        .arrivals = arrivals,
        .burst = burst,
        .gap_ns = interval_ns * (double)threads,
        .random = scramble(thread),
        .due_ns = arrivals == ARRIVALS_STEADY ? -interval_ns * (double)(threads - 1 - thread) : 0,
    };
}

static double draw_exponential(struct schedule *schedule)
{
    const double uniform = (double)((scramble(schedule->random++) >> 11) + 1) * 0x1p-53;

    return -log(uniform);
}

double schedule_next_ns(struct schedule *schedule)
{
    if (schedule->left_in_burst == 0) {
        schedule->left_in_burst = schedule->burst;
        schedule->due_ns +=
            schedule->gap_ns * (schedule->arrivals == ARRIVALS_POISSON ? draw_exponential(schedule) : 1);
    }
    schedule->left_in_burst--;
    return schedule->due_ns;
}
