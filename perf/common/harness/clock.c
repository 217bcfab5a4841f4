/* Chooses the clock, and measures its rate, resolution and cost. On the main thread, before any other. */
#include "perf/common/harness/clock.h"

#include <math.h>
#include <stddef.h>
#include <time.h>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

enum {
    CALIBRATION_NS = 20 * 1000 * 1000,
    TRIES = 32,
    READINGS = 256,
};

struct clock_facts clock_facts;

uint64_t clock_monotonic_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

/* NULL if the processor has no counter that keeps its rate through frequency changes and sleep states. */
static const char *steady_counter_name(void)
{
#if defined(__x86_64__)
    const unsigned power_leaf = 0x80000007, invariant_tsc = 1U << 8;
    unsigned eax, ebx, ecx, edx;

    return __get_cpuid(power_leaf, &eax, &ebx, &ecx, &edx) && (edx & invariant_tsc) ? "tsc" : NULL;
#elif defined(__aarch64__)
    return "cntvct";
#else
    return NULL;
#endif
}

struct instant {
    uint64_t ticks;
    uint64_t ns;
};

/*
 * Catches the counter as it changes, so that a slow one is placed as exactly as a fast one. Of several
 * tries the most tightly bracketed is kept, which leaves out those that were interrupted.
 */
static struct instant catch_tick(uint64_t (*read_counter)(void))
{
    struct instant best = {0};
    uint64_t best_width_ns = UINT64_MAX;

    for (int try = 0; try < TRIES; try++) {
        uint64_t before_ns, ticks, reading_ns = clock_monotonic_ns();
        const uint64_t first = read_counter();

        do {
            before_ns = reading_ns;
            reading_ns = clock_monotonic_ns();
            ticks = read_counter();
        } while (ticks == first);
        const uint64_t width_ns = clock_monotonic_ns() - before_ns;

        if (width_ns < best_width_ns) {
            best_width_ns = width_ns;
            best = (struct instant){ticks, before_ns + width_ns / 2};
        }
    }
    return best;
}

double clock_measure_ticks_per_ns(uint64_t (*read_counter)(void))
{
    const struct instant first = catch_tick(read_counter);
    struct timespec pause = {.tv_nsec = CALIBRATION_NS};

    while (nanosleep(&pause, &pause) != 0)
        continue;
    const struct instant last = catch_tick(read_counter);

    return (double)(last.ticks - first.ticks) / (double)(last.ns - first.ns);
}

static double measure_cost_ticks(void)
{
    uint64_t least = UINT64_MAX;

    for (int try = 0; try < TRIES; try++) {
        const uint64_t start = clock_ticks();
        uint64_t end = start;

        for (int i = 0; i < READINGS; i++)
            end = clock_ticks();
        least = end - start < least ? end - start : least;
    }
    return (double)least / READINGS;
}

/*
 * Many counters advance in steps of tens of ticks. Timing delays of every length then gives clusters with
 * empty gaps between them, and the step is the distance from one cluster to the next.
 */
static double measure_step_ticks(void)
{
    enum {
        SPAN = 1024,
        DELAYS = 128,
    };
    bool seen[SPAN] = {false};
    uint64_t least = UINT64_MAX;

    for (int i = 0; i < TRIES * DELAYS || least == UINT64_MAX; i++) {
        const uint64_t start = clock_ticks();

        for (int delay = 0; delay < i % DELAYS; delay++)
            __asm__ volatile("");
        const uint64_t ticks = clock_ticks() - start;

        if (ticks < SPAN)
            seen[ticks] = true;
        if (ticks > 0 && ticks < least)
            least = ticks;
    }

    /* A step that is no whole number of ticks shows as two neighbouring values. Three mean no steps. */
    size_t previous = 0, step = least;

    for (size_t ticks = 2; ticks < SPAN; ticks++) {
        if (seen[ticks] && seen[ticks - 1] && seen[ticks - 2] && step <= 4)
            return 1;
        if (!seen[ticks] || seen[ticks - 1])
            continue;
        step = ticks - previous < step ? ticks - previous : step;
        previous = ticks;
    }
    return (double)step;
}

void clock_calibrate(bool allow_counter)
{
    const char *counter = allow_counter ? steady_counter_name() : NULL;

    clock_facts.uses_counter = counter != NULL;
    clock_facts.source = counter ? counter : "monotonic";
    clock_facts.ticks_per_ns = counter ? clock_measure_ticks_per_ns(clock_read_counter) : 1;
    clock_facts.ns_per_tick_q32 = (uint64_t)llround(0x1p32 / clock_facts.ticks_per_ns);
    clock_facts.cost_ns = measure_cost_ticks() / clock_facts.ticks_per_ns;
    clock_facts.resolution_ns = measure_step_ticks() / clock_facts.ticks_per_ns;
}
