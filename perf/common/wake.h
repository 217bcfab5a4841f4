/*
 * The main thread's sleep, which a signal, another thread or a descriptor ends. That thread must not poll on
 * a timer, because each wake-up could preempt a thread that is being timed.
 */
#pragma once

#include "perf/common/status.h"

#include <stdbool.h>

/* Call once in each process. SIGINT and SIGTERM then request a stop; repeated after a second, they kill. */
enum status wake_open(void);
void wake_stop_on(int signal_number);
bool wake_stop_requested(void);

void wake_main_thread(void);
/* `descriptor` may be -1, and a negative timeout means none. The sleep may end early. */
void wake_sleep(int descriptor, int timeout_ms);
