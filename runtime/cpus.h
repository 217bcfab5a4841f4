/* Chooses the CPUs of a runtime's pollers, on the thread that opens it. Failures set the error text. */
#pragma once

#include <sched.h>

#include "ring/base/compiler.h"

/* The CPUs of this thread and of the main thread, since the caller may have pinned itself already. */
void cpus_allowed(cpu_set_t *allowed);

/*
 * These make CPUs known as taken to every runtime of the host, until cpus_release() or the end of the
 * process. `eventfd` is any eventfd of the runtime's. cpus_pick() also chooses the CPUs, among those allowed.
 */
int cpus_pick(int eventfd, bool spins, int32_t numa_node, int32_t *cpus, uint32_t count);
void cpus_claim(int eventfd, bool spins, const int32_t *cpus, uint32_t count);
void cpus_release(int eventfd);
