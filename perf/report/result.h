/*
 * A result is one run as a JSON object, which tool/result.c makes. Every kind of output is made from that
 * object, so a saved run and a fresh one cannot disagree.
 */
#pragma once

#include "perf/common/json.h"
#include "perf/common/text.h"

#define RESULT_FORMAT "peal-perf"

enum {
    RESULT_VERSION = 1,
    PERCENTILE_COUNT = 8,
    /* A percentile is marked as sparse unless at least this many samples lie beyond it. */
    SAMPLES_BEYOND_PERCENTILE = 10,
    STAGE_COUNT = 4,
    TIMINGS_MAX = 2 + STAGE_COUNT,
    SWEPT_SETTINGS = 8,
};

/* From "min" to "max". */
extern const struct percentile {
    const char *name;
    double percent;
} percentiles[PERCENTILE_COUNT];

/* The parts of a traced operation, in order. */
extern const struct stage_name {
    const char *key;
    const char *label;
} stage_names[STAGE_COUNT];

/* The settings that a sweep may vary by whole numbers. The first is "size". */
extern const char *const swept_settings[SWEPT_SETTINGS];

bool result_is_latency(json_object *result);
bool result_is_open_loop(json_object *result);
bool result_has_breakdown(json_object *result);
bool result_missed_rate(json_object *result);
bool result_is_sparse(json_object *result, const char *percentile);
double result_round_trip_ns(json_object *result, const char *percentile);

/* Rows of percentiles: the round trip, then whatever else was timed. A rate has none. */
struct timings {
    size_t count;
    struct timing {
        const char *label;
        json_object *percentiles;
    } rows[TIMINGS_MAX];
};

struct timings result_timings(json_object *result);

/* What was measured: "latency: send, 8 B, ring mode, batch 16". Results with equal titles are comparable. */
struct text result_title(json_object *result);
/* The same, leaving out "rate" or one of swept_settings. */
struct text result_title_without(json_object *result, const char *setting);
/* The provider and the device, and whether the timings are hardware's. */
struct text result_transport(json_object *result);
struct text result_host(json_object *result);
struct text result_clock(json_object *result);
/* The client's preemptions and page faults. */
struct text result_interference(json_object *result);
/* The gravest reason not to take the result at face value, or "". */
const char *result_caveat(json_object *result);
