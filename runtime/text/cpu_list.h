/* Lists of CPUs such as "2-3,8". The tools in perf/ link this too. */
#pragma once

#include <stdint.h>

/*
 * Stores up to `capacity` of the CPUs in the list's own order, and returns how many it names. Returns -EINVAL
 * if it is no such list or names a CPU that a cpu_set_t cannot hold, or -ENOMEM.
 */
int cpu_list_read(const char *list, int32_t *cpus, uint32_t capacity);
