/* Sets of cores, and lists of them such as "2-3,8". */
#pragma once

#include "perf/common/text.h"

#include <sched.h>

bool cores_parse(const char *list, cpu_set_t *cores);
struct text cores_list(const cpu_set_t *cores);
size_t cores_count(const cpu_set_t *cores);

/* The cores that this thread may run on. */
cpu_set_t cores_allowed(void);
cpu_set_t cores_without(const cpu_set_t *cores, const cpu_set_t *unwanted);
/* The lowest or highest `count` cores of the set, or all if there are fewer. */
cpu_set_t cores_lowest(const cpu_set_t *cores, size_t count);
cpu_set_t cores_highest(const cpu_set_t *cores, size_t count);

/* Keeps this thread, and all that it starts, on the listed cores. They may be isolated ones. */
enum status cores_confine(const char *list);
/* Pins this thread to the set's core at `index`, counted from its lowest. */
enum status cores_pin(const cpu_set_t *cores, size_t index);
