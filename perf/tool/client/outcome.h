/* All that one run found, and the conditions that it ran under. */
#ifndef PERF_TOOL_CLIENT_OUTCOME_H
#define PERF_TOOL_CLIENT_OUTCOME_H

#include "perf/common/harness/histogram.h"
#include "perf/common/harness/series.h"
#include "perf/tool/setup/control.h"
#include "perf/tool/setup/layout.h"

#include <time.h>

/* The parts of a traced operation, in order. */
enum stage {
    STAGE_RING,
    STAGE_POST,
    STAGE_DEVICE,
    STAGE_DELIVERY,
    STAGE_COUNT,
};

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

struct counters {
    uint64_t work_requests;
    uint64_t doorbells;
    uint64_t cqes;
    /* Of the client's whole process. */
    uint64_t preemptions;
    uint64_t page_faults;
};

/* What the client's first channel settled on. All zero on shm. */
struct path {
    uint32_t port;
    uint32_t gid_index;
    uint32_t mtu_bytes;
};

struct outcome {
    struct settings settings;
    struct workload workload;
    struct layout layout;
    struct transport transport; /* hardware only if both ends' devices are */
    bool local_copy;            /* one-sided operations were this process's own copies or atomics */
    json_object *server;        /* what it said of itself */
    json_object *config;        /* of the client's runtime */
    struct path path;
    time_t started;

    bool measured; /* the warm-up was passed, so that there is something to show even after a failure */
    bool interrupted;
    uint64_t ops;
    uint64_t warmup_ops;
    uint64_t errors;
    uint64_t elapsed_ns;
    struct counters counters;
    struct samples samples;
};

static inline double outcome_ops_per_s(const struct outcome *outcome)
{
    return outcome->elapsed_ns ? (double)outcome->ops * 1e9 / (double)outcome->elapsed_ns : 0;
}

#endif
