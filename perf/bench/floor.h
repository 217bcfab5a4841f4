/* The machine's own limits: the least that a message between two cores can cost, and how often it stalls. */
#ifndef PERF_BENCH_FLOOR_H
#define PERF_BENCH_FLOOR_H

#include "perf/bench/trial/contender.h"

/* Times each round trip with the same clock readings around it as every contender has. */
extern const struct driver floor_bounce;

/* Finds in a millisecond how far apart the cores are just now, free of the clock's cost. */
enum status floor_probe(const struct setup *setup, double *one_way_ns);

/* Gaps that a thread sees when it does nothing but read the clock. */
struct jitter {
    double elapsed_s;
    uint64_t over_1_us;
    uint64_t over_10_us;
    uint64_t stalled_ns; /* in all the gaps over 1 microsecond */
    uint64_t longest_ns;
};

/* Adds one turn's worth. */
enum status floor_watch_jitter(const struct setup *setup, struct jitter *jitter);

#endif
