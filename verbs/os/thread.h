/* Starts peal's threads, and orders the memory accesses of all threads. */
#pragma once

#include <pthread.h>
#include <sched.h>

#include "ring/base/compiler.h"

/*
 * The new thread blocks every signal but those of its own faults. With `cpus`, it runs on exactly those CPUs
 * or is not started.
 */
int thread_start(pthread_t *thread, const char *name, const cpu_set_t *cpus, void *(*run)(void *),
                 void *argument);

/* Runs a full memory barrier on every running thread of the process. False if the kernel refuses. */
bool membarrier_all_threads(void);
