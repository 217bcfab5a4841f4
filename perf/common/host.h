/* Facts about this machine, without which a figure means nothing. */
#ifndef PERF_COMMON_HOST_H
#define PERF_COMMON_HOST_H

#include "perf/common/json.h"

/* Adds the name, kernel, architecture, processor and number of cores. */
void host_describe(json_object *into);

/* The same text for all processes under one running kernel, and so on the same cores. */
const char *host_boot_id(void);

#endif
