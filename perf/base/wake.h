/*
 * The main thread's sleep, and what ends it: a signal to stop, another thread, or a descriptor. It must not
 * poll, because each time that it woke it could preempt a thread that is being timed.
 */
#ifndef PERF_BASE_WAKE_H
#define PERF_BASE_WAKE_H

#include "perf/base/status.h"

#include <stdbool.h>
#include <stdint.h>

/* Call once in each process. The first SIGINT or SIGTERM is then a request to stop, and the second kills. */
enum status wake_open(void);
bool wake_stop_requested(void);

void wake_main_thread(void);
/* `descriptor` may be -1, and a negative timeout has no end. It may return early. */
void wake_sleep(int descriptor, int timeout_ms);

#endif
