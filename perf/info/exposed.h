/* Finds the runtimes that this user has exposed, and reads their counters. */
#pragma once

#include "perf/common/host.h"

/* Appends the names of the exposed runtimes to the array, sorted. */
enum status exposed_find(json_object *names);

/*
 * Returns a snapshot, which the caller owns; or NULL if nothing has that name. A runtime that is there but
 * cannot be read gives an object with only "name" and "error".
 */
json_object *exposed_read(const char *name);
