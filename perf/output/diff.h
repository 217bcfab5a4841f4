/* Compares saved runs, and says whether a change is more than their spread. */
#ifndef PERF_OUTPUT_DIFF_H
#define PERF_OUTPUT_DIFF_H

#include "perf/output/result.h"

/* Takes two arrays of results. Refuses them if they have no test in common. */
enum status diff_print(json_object *before, json_object *after, FILE *out);

#endif
