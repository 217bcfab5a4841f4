/* Saved runs as one HTML page, which has no script and fetches nothing. */
#ifndef PERF_OUTPUT_REPORT_H
#define PERF_OUTPUT_REPORT_H

#include "perf/output/result.h"

/* Takes an array of results that saved_load() has checked. */
enum status report_write(json_object *results, FILE *out);

#endif
