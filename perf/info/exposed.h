/* Finds the runtimes that this user has exposed, and reads their counters. */
#ifndef PERF_INFO_EXPOSED_H
#define PERF_INFO_EXPOSED_H

#include <peal.h>

#include "perf/common/json.h"
#include "perf/common/status.h"

/* Appends their names to the array, in order. */
enum status exposed_find(json_object *names);

/*
 * Returns a snapshot, which the caller owns; or NULL if nothing has that name. A runtime that is there but
 * cannot be read gives an object with only "name" and "error".
 */
json_object *exposed_read(const char *name);

#endif
