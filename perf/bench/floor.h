/* The machine's own limits: the least that a message between two cores can cost, and how often it stalls. */
#pragma once

#include "perf/bench/trial/contender.h"

/* The time that a cache line takes between the cores just now, without the clock's cost. Takes 1 ms. */
double floor_probe_ns(const struct setup *setup);

/* Gaps that a thread sees when it does nothing but read the clock. */
struct jitter {
    double elapsed_s;
    uint64_t over_1_us;
    uint64_t over_10_us;
    uint64_t stalled_ns; /* in all the gaps over 1 microsecond */
    uint64_t longest_ns;
};

/* Watches for as long as a trial takes, and adds to `jitter`. */
void floor_watch_jitter(const struct setup *setup, struct jitter *jitter);
