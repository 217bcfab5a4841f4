/* What the benchmark compares. To add a peer, give it a contender, and name that in a row of rows.c. */
#ifndef PERF_BENCH_CONTENDER_H
#define PERF_BENCH_CONTENDER_H

#include "perf/base/cores.h"
#include "perf/measure/histogram.h"

/* What every contender is given alike. */
struct arena {
    cpu_set_t cores; /* two: the initiator takes the lower */
    double turn_s;
    const char *server_address;
};

struct reading {
    double ops_per_s;
    struct histogram round_trip; /* empty for a rate */
};

struct contender {
    const char *name;
    /* Sets up, warms up, measures for one turn into a zeroed reading, and leaves no thread running. */
    enum status (*measure)(const struct contender *contender, const struct arena *arena,
                           struct reading *reading);
    const char *arguments;
};

struct row {
    const char *name;
    const char *title;
    const struct contender *contender;
    const struct contender *baseline; /* NULL to show the contender's own figures only */
    double most_at_p50;               /* the ratio to be met on near cores, or 0 */
};

/* Ends with a NULL name. */
extern const struct row rows[];

#endif
