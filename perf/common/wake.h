/*
 * The main thread's sleep, and what ends it: a signal to stop, another thread, or a descriptor. It must not
 * poll, because each time that it woke it could preempt a thread that is being timed.
 */
#ifndef PERF_COMMON_WAKE_H
#define PERF_COMMON_WAKE_H

#include "perf/common/status.h"

#include <stdbool.h>
#include <stdint.h>

/*
 * Call once in each process. SIGINT and SIGTERM then ask it to stop; if repeated a second later, they kill.
 */
enum status wake_open(void);
void wake_stop_on(int signal_number);
bool wake_stop_requested(void);

void wake_main_thread(void);
/* `descriptor` may be -1, and a negative timeout has no end. It may return early. */
void wake_sleep(int descriptor, int timeout_ms);

#endif
