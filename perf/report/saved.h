/* Reads back what --json printed. */
#ifndef PERF_REPORT_SAVED_H
#define PERF_REPORT_SAVED_H

#include "perf/report/result.h"

/* Appends the file's results to an array, each with its "file". Refuses one that is damaged or foreign. */
enum status saved_load(const char *path, json_object *results);

#endif
