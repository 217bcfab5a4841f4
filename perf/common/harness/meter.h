/*
 * The measuring loop of peal-perf and the benchmark: a warm-up, then a measured phase, each of which times
 * round trips or counts operations until its limit. One thread owns a meter. All of it is inline, so the work
 * that is timed is compiled into the loop and pays for two clock readings and nothing else.
 *
 *     while (meter_next_phase(&meter, clock_ticks()))
 *         METER_ROUND_TRIPS(&meter, make_one_round_trip());
 */
#pragma once

#include "perf/common/harness/clock.h"
#include "perf/common/harness/histogram.h"
#include "perf/common/status.h"

enum phase {
    PHASE_WARMUP,
    PHASE_MEASURED,
    PHASES,
};

/* A phase ends at whichever comes first. */
struct limit {
    uint64_t ops; /* UINT64_MAX for any number */
    double ns;    /* 0 for any time */
};

struct meter {
    /*
     * Set by the caller, who zeroes the rest. A rate needs no histograms. The warm-up has one of its own,
     * because wiping it afterwards would empty the cache that has just been warmed.
     */
    struct limit limits[PHASES];
    struct histogram *histograms[PHASES];
    unsigned phases_begun;

    /* Of the present phase, or of the measured one once that is over. */
    struct histogram *histogram;
    uint64_t ops;
    uint64_t most_ops;
    uint64_t origin_ticks;
    uint64_t deadline_ticks;
    uint64_t trip_ticks; /* when the present round trip began */
    uint64_t now_ticks;  /* the last reading that ended a round trip or counted operations */
};

/* Threads that measure together pass the same origin. Returns false after the measured phase. */
static ALWAYS_INLINE bool meter_next_phase(struct meter *meter, uint64_t origin_ticks)
{
    if (meter->phases_begun == PHASES)
        return false;
    const struct limit limit = meter->limits[meter->phases_begun];

    meter->histogram = meter->histograms[meter->phases_begun++];
    meter->ops = 0;
    meter->most_ops = limit.ops;
    meter->origin_ticks = meter->now_ticks = origin_ticks;
    meter->deadline_ticks = limit.ns > 0 ? clock_ticks_after(origin_ticks, limit.ns) : UINT64_MAX;
    return true;
}

/* Time alone does not end a phase in which nothing has completed. */
static ALWAYS_INLINE bool meter_continues(const struct meter *meter)
{
    return meter->ops < meter->most_ops && (meter->now_ticks < meter->deadline_ticks || meter->ops == 0);
}

/* Returns false once the phase is over. */
static ALWAYS_INLINE bool meter_begin_trip(struct meter *meter)
{
    if (!meter_continues(meter))
        return false;
    meter->trip_ticks = clock_ticks();
    return true;
}

/* Records and returns the latency of one operation. */
static ALWAYS_INLINE uint64_t meter_record(struct meter *meter, uint64_t start_ticks, uint64_t end_ticks)
{
    const uint64_t latency_ns = clock_ns_between(start_ticks, end_ticks);

    histogram_record(meter->histogram, latency_ns);
    meter->now_ticks = end_ticks;
    meter->ops++;
    return latency_ns;
}

/* Adds operations to a rate. It reads the clock, so call it only once for many short operations. */
static ALWAYS_INLINE void meter_count(struct meter *meter, uint64_t ops)
{
    meter->ops += ops;
    meter->now_ticks = clock_ticks();
}

/* One phase of round trips. `trip` is an expression that makes one. */
#define METER_ROUND_TRIPS(meter, trip)                                                       \
    for (; meter_begin_trip(meter); meter_record(meter, (meter)->trip_ticks, clock_ticks())) \
    trip

/* One phase of a rate. `step` gives how many operations it finished, and the clock is read every `steps`. */
#define METER_STREAM(meter, steps, step)                                  \
    for (uint64_t finished_ops = 0; meter_continues(meter);               \
         meter_count(meter, finished_ops), finished_ops = 0)              \
        for (unsigned steps_left = (steps); steps_left > 0; steps_left--) \
    finished_ops += (step)

static ALWAYS_INLINE uint64_t meter_elapsed_ns(const struct meter *meter)
{
    return clock_ns_between(meter->origin_ticks, meter->now_ticks);
}

static ALWAYS_INLINE double meter_ops_per_s(const struct meter *meter)
{
    return (double)meter->ops * 1e9 / (double)meter_elapsed_ns(meter);
}
