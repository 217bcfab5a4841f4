/* A stand-in for the files in which the kernel tells of the host's memory and the process's cgroups. */
#pragma once

#include <stddef.h>

#define MIB ((size_t)1 << 20)

/* From the first call on, the only files in /sys/fs/cgroup are those given here. */
void host_file(const char *path, const char *format, ...) __attribute__((format(printf, 2, 3)));
void host_memory(size_t available, size_t free_swap);

/* If set, it is called whenever the library is about to read the host's memory. */
extern void (*host_on_look)(void);
