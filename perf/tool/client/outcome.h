/* What one run measured, and under which conditions. */
#pragma once

#include "perf/common/harness/histogram.h"
#include "perf/common/harness/series.h"
#include "perf/report/report.h"
#include "perf/tool/setup/layout.h"

#include <time.h>

struct samples {
    struct histogram round_trip; /* in an open loop, from when the operation was due */
    struct histogram from_send;  /* open loop only */
    struct histogram stages[STAGE_COUNT];
    struct series series;
    uint64_t rehearsals;
    uint64_t late_ops;
    uint64_t unsent_ops;
    uint64_t max_lag_ns;
};

/* The first three are of the client's channels, and the others of its whole process. */
enum counter {
    COUNTER_WORK_REQUESTS,
    COUNTER_DOORBELLS,
    COUNTER_CQES,
    COUNTER_PREEMPTIONS,
    COUNTER_PAGE_FAULTS,
    COUNTERS,
};

struct outcome {
    struct settings settings;
    struct workload workload;
    struct layout layout;
    struct peal_runtime_info runtime;       /* of the client: the provider, the device and the port */
    struct peal_channel_info first_channel; /* its GID and MTU, which are 0 on shm */
    bool hardware;                          /* both ends' devices are */
    bool local_copy;     /* one-sided operations were this process's own copies or atomics */
    json_object *server; /* its reply to "hello", with its mode and configuration */
    json_object *config; /* of the client's runtime */
    time_t started;

    bool measured; /* the warm-up was passed, so that there is something to show even after a failure */
    bool interrupted;
    uint64_t ops;
    uint64_t warmup_ops;
    uint64_t lost; /* of a feed's measured messages, added up over its subscribers */
    uint64_t errors;
    uint64_t elapsed_ns;
    uint64_t counters[COUNTERS];
    struct samples samples;
};

static inline double outcome_ops_per_s(const struct outcome *outcome)
{
    return outcome->elapsed_ns ? (double)outcome->ops * 1e9 / (double)outcome->elapsed_ns : 0;
}
