/* The clock that times everything: the processor's counter where it is steady, else CLOCK_MONOTONIC. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct clock_facts {
    bool uses_counter;
    uint64_t ns_per_tick_q32; /* fixed point, so that converting is one multiplication */
    double ticks_per_ns;
    const char *source;
    double resolution_ns; /* the step in which the clock advances, which may be many ticks */
    double cost_ns;       /* of one reading; every sample includes about one */
};

/* Written only by clock_calibrate(), before there are threads. */
extern struct clock_facts clock_facts;

void clock_calibrate(bool allow_counter);
/* Measures a counter against CLOCK_MONOTONIC. The counter may be far slower than the processor. */
double clock_measure_ticks_per_ns(uint64_t (*read_counter)(void));
uint64_t clock_monotonic_ns(void);

/* The barriers keep the reading from overtaking the load that saw a message arrive. */
static inline uint64_t clock_read_counter(void)
{
#if defined(__x86_64__)
    uint64_t low, high;

    __asm__ volatile("lfence; rdtsc" : "=a"(low), "=d"(high) : : "memory");
    return high << 32 | low;
#elif defined(__aarch64__)
    uint64_t ticks;

    __asm__ volatile("isb; mrs %0, cntvct_el0" : "=r"(ticks) : : "memory");
    return ticks;
#else
    return clock_monotonic_ns();
#endif
}

static inline uint64_t clock_ticks(void)
{
    return __builtin_expect(clock_facts.uses_counter, 1) ? clock_read_counter() : clock_monotonic_ns();
}

/* Gives 0 if `to` is the earlier, as it can be, slightly, when a thread has changed cores. */
static inline uint64_t clock_ns_between(uint64_t from_ticks, uint64_t to_ticks)
{
    const uint64_t ticks = to_ticks > from_ticks ? to_ticks - from_ticks : 0;

    return (uint64_t)((__uint128_t)ticks * clock_facts.ns_per_tick_q32 >> 32);
}

static inline uint64_t clock_ticks_after(uint64_t from_ticks, double ns)
{
    return from_ticks + (uint64_t)(ns * clock_facts.ticks_per_ns);
}
