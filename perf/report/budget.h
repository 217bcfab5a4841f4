/* Limits that a run must meet, so that a user's CI can fail on them. */
#ifndef PERF_REPORT_BUDGET_H
#define PERF_REPORT_BUDGET_H

#include "perf/report/result.h"

/* Zero sets no limit. */
struct budget {
    double most_ns[PERCENTILE_COUNT];
    double least_ops_per_s;
};

/* `text` is a list such as "p99.9=20us,ops_per_s=1M", or NULL. Percentiles need a run that is `timed`. */
enum status budget_parse(const char *text, bool timed, struct budget *budget);

/* Fails, naming the first limit that was missed. */
enum status budget_check(const struct budget *budget, json_object *result);

#endif
