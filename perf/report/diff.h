/* Compares saved runs, and says whether a change is more than their spread. */
#ifndef PERF_REPORT_DIFF_H
#define PERF_REPORT_DIFF_H

#include "perf/report/result.h"

/* Takes two arrays of results. Refuses them if they have no test in common. */
enum status diff_print(json_object *before, json_object *after, FILE *out);

#endif
