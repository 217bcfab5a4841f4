/* Starts peal's threads, and reads lists of CPUs. Calls that fail set the message. */
#ifndef PEAL_POLLERS_POLLER_THREAD_H
#define PEAL_POLLERS_POLLER_THREAD_H

#include <pthread.h>
#include <sched.h>

#include "ring/compiler.h"

/* The thread is named and blocks every signal. With `cpus`, it runs on exactly those or is not started. */
int thread_start(pthread_t *thread, const char *name, const cpu_set_t *cpus, void *(*run)(void *),
                 void *argument);

/* Reads a list such as "2-3,8" in its own order, and returns how many CPUs it names. */
int cpus_parse(const char *list, int32_t *cpus, uint32_t capacity);

/* Those of this thread and of the main one, since a caller may have pinned itself already. */
void cpus_allowed(cpu_set_t *allowed);
/* Picks CPUs for pollers among those: on that node, and as little used by peal as can be. */
int cpus_pick(int32_t numa_node, int32_t *cpus, uint32_t count);
/* Counts the pollers on each CPU, across the runtimes of the process. */
void cpus_count_poller(int32_t cpu, int change);

#endif
