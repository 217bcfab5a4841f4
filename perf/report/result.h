/*
 * A result is one run as a JSON object. Every kind of output is made from that object, so a saved run and
 * a fresh one cannot disagree.
 */
#ifndef PERF_REPORT_RESULT_H
#define PERF_REPORT_RESULT_H

#include "perf/tool/client/outcome.h"

#define RESULT_FORMAT "peal-perf"

enum {
    RESULT_VERSION = 1,
    PERCENTILE_COUNT = 8,
    /* A percentile is marked as sparse unless at least this many samples lie beyond it. */
    SAMPLES_BEYOND_PERCENTILE = 10,
};

struct percentile {
    const char *name;
    double percent;
};

/* From "min" to "max". */
extern const struct percentile percentiles[PERCENTILE_COUNT];

struct stage_name {
    const char *key;
    const char *label;
};

extern const struct stage_name stage_names[STAGE_COUNT];

bool percentile_is_sparse(const struct percentile *percentile, uint64_t samples);

/* `failure` is NULL if the run succeeded. */
json_object *result_make(const struct outcome *outcome, const char *failure);
/* What --json prints: the result itself, or if there may be several, an object that holds them as "runs". */
json_object *result_document(json_object *results, bool several);

bool result_is_latency(json_object *result);
bool result_is_open_loop(json_object *result);
bool result_has_breakdown(json_object *result);
bool result_missed_rate(json_object *result);
bool result_is_sparse(json_object *result, const char *percentile);
double result_round_trip_ns(json_object *result, const char *percentile);

/* A row of percentiles. */
struct timing {
    const char *label;
    json_object *percentiles;
};

enum {
    TIMINGS_MAX = 2 + STAGE_COUNT,
};

/* The round trip, then whatever else was timed. Returns how many. */
size_t result_timings(json_object *result, struct timing timings[TIMINGS_MAX]);

struct phrase {
    char text[256];
};

/* What was measured: "latency: send, 8 B, ring mode, batch 16". Results with equal titles are comparable. */
struct phrase result_title(json_object *result, bool with_rate);
/* The same, leaving one swept option out. */
struct phrase result_title_without(json_object *result, const char *option);
/* What carried it, and whether its timings are hardware's. */
struct phrase result_transport(json_object *result);
struct phrase result_host(json_object *result);
struct phrase result_clock(json_object *result);
/* What the kernel did to the client meanwhile. */
struct phrase result_interference(json_object *result);
/* The gravest reason not to take it at face value, or "". */
const char *result_caveat(json_object *result);

#endif
