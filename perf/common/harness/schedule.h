/* When each operation of an open loop is due. Nothing that happens during the run moves these times. */
#pragma once

#include <stdint.h>

enum arrivals {
    ARRIVALS_STEADY,
    ARRIVALS_POISSON,
};

struct schedule {
    enum arrivals arrivals;
    uint64_t burst;  /* operations that fall due together */
    double gap_ns;   /* between bursts, on average */
    uint64_t random; /* the generator's state */
    uint64_t left_in_burst;
    double due_ns;
};

/* One thread's share. The threads are staggered, so that together they keep the pattern at the whole rate. */
struct schedule schedule_make(enum arrivals arrivals, double per_second, uint64_t burst, uint64_t thread,
                              uint64_t threads);

/* When the next operation is due, counted from the start. */
double schedule_next_ns(struct schedule *schedule);
