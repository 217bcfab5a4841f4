/* Time, for deadlines and for deciding when to stop spinning. Any thread. */
#pragma once

#include <time.h>

#include "ring/base/compiler.h"

#define NEVER INT64_MAX

static inline int64_t clock_now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

/* The CPU's cycle counter. Far cheaper than the clock, and not ordered with the instructions around it. */
INLINE uint64_t ticks_now(void)
{
#if defined(__x86_64__)
    return __builtin_ia32_rdtsc();
#else
    uint64_t ticks;

    __asm__ volatile("mrs %0, cntvct_el0" : "=r"(ticks));
    return ticks;
#endif
}

/*
 * One moment, by the clock and by the cycle counter. The time since an epoch gives the counter's rate, so
 * nothing waits for a calibration.
 */
struct epoch {
    int64_t ns;
    uint64_t ticks;
};

static inline struct epoch epoch_now(void)
{
    struct epoch epoch;

    /* A thread that was interrupted between the two readings tries again. */
    for (uint32_t tries = 0;; tries++) {
        epoch.ns = clock_now_ns();
        epoch.ticks = ticks_now();
        if (clock_now_ns() - epoch.ns < 1000 || tries == 3)
            return epoch;
    }
}

static inline double ns_per_tick_since(struct epoch start)
{
    const struct epoch now = epoch_now();

    return now.ticks > start.ticks ? (double)(now.ns - start.ns) / (double)(now.ticks - start.ticks) : 0;
}

/* A negative timeout gives NEVER. */
static inline int64_t deadline_from(int64_t now_ns, int64_t timeout_ns)
{
    return timeout_ns < 0 || timeout_ns > NEVER - now_ns ? NEVER : now_ns + timeout_ns;
}

static inline int64_t deadline_after(int64_t timeout_ns)
{
    return deadline_from(clock_now_ns(), timeout_ns);
}

/* Rounds up, so that epoll_wait() never returns early. */
static inline int timeout_ms(int64_t timeout_ns)
{
    return timeout_ns < 0 ? -1 : (int)MIN(timeout_ns / 1000000 + (timeout_ns % 1000000 != 0), INT32_MAX);
}
