/* peal-info --watch and --list: the counters of running programs, for people and for Prometheus. */
#pragma once

#include "perf/info/exposed.h"

enum view {
    VIEW_LIVE,
    VIEW_ONCE,
    VIEW_JSON,
    VIEW_PROMETHEUS,
    VIEW_LIST,
};

struct watch_options {
    const char *name; /* NULL for all */
    enum view view;
    double interval_s;
    uint64_t frames; /* 0 for no end */
};

enum status watch_run(const struct watch_options *options);

/* Prints rates since `earlier`, a snapshot of the same runtime; or totals if that is NULL. */
void counters_print(json_object *snapshot, json_object *earlier);
/* The runtime's name, and its program and provider or why it cannot be read. */
struct text counters_identify(json_object *snapshot);
void prometheus_print(json_object *snapshots);
