/* Saved runs as one HTML page, which has no script and fetches nothing. */
#ifndef PERF_REPORT_PAGE_H
#define PERF_REPORT_PAGE_H

#include "perf/report/result.h"

/* Takes an array of results that saved_load() has checked. */
enum status report_write(json_object *results, FILE *out);

#endif
