/* Bounces a counter between two pinned threads through two cache lines, one written by each. */
#include "perf/bench/floor.h"

#include "perf/bench/trial/drivers.h"
#include "perf/bench/trial/loops.h"
#include "perf/common/harness/spread.h"
#include "perf/common/host.h"

#include <unistd.h>

enum {
    PAGE_BYTES = 4096, /* no prefetcher crosses a page, so neither line drags the other along */
    WARMUP_BOUNCES = 1000,
    PROBE_STRETCHES = 63,
    STRETCH_BOUNCES = 64,
};

static const uint64_t stop_echoing = UINT64_MAX;

struct lines {
    _Atomic uint64_t ping;
    char gap[PAGE_BYTES];
    _Atomic uint64_t pong;
    char other_gap[PAGE_BYTES];
    bool relaxed; /* wait with the processor's hint for spinning */
    const cpu_set_t *cores;
    pthread_t echoer;
    void *memory;
};

static inline uint64_t await_change(const _Atomic uint64_t *line, uint64_t last, bool relaxed)
{
    uint64_t count;

    while ((count = atomic_load_explicit(line, memory_order_acquire)) == last) {
        if (!relaxed)
            continue;
#if defined(__x86_64__)
        __builtin_ia32_pause();
#elif defined(__aarch64__)
        __asm__ volatile("isb");
#endif
    }
    return count;
}

static inline uint64_t bounce(struct lines *lines, uint64_t last)
{
    const bool relaxed = lines->relaxed;

    atomic_store_explicit(&lines->ping, last + 1, memory_order_release);
    return await_change(&lines->pong, last, relaxed);
}

static void *echo(void *argument)
{
    struct lines *lines = argument;
    const bool relaxed = lines->relaxed;

    for (uint64_t count = 0; count != stop_echoing;) {
        count = await_change(&lines->ping, count, relaxed);
        atomic_store_explicit(&lines->pong, count, memory_order_release);
    }
    return NULL;
}

/*
 * Starts an echoing thread on the upper core, moves this thread to the lower, and bounces until the counter
 * is at WARMUP_BOUNCES. `offset` is where in their pages the lines lie.
 */
static struct lines *start_echo(const struct setup *setup, bool relaxed, size_t offset)
{
    char *memory = allocate(1, PAGE_BYTES + sizeof(struct lines));
    struct lines *lines = (struct lines *)(memory + offset);

    *lines = (struct lines){.relaxed = relaxed, .cores = &setup->cores, .memory = memory};
    if (cores_pin(lines->cores, 1) || spawn_thread(&lines->echoer, echo, lines) || cores_pin(lines->cores, 0))
        exit_failed();
    for (uint64_t count = 0; count < WARMUP_BOUNCES;)
        count = bounce(lines, count);
    return lines;
}

/* Gives this thread both cores again, for the next trial's processes to inherit. */
static void stop_echo(struct lines *lines)
{
    lines->ping = stop_echoing;
    pthread_join(lines->echoer, NULL);
    if (cores_confine(cores_list(lines->cores).text))
        exit_failed();
    free(lines->memory);
}

static struct histogram *time_bounces(bool relaxed)
{
    struct histogram *histogram = allocate(1, sizeof *histogram);
    /* A line's address picks the cache slice that tracks it, so no one address should stand for all. */
    struct lines *lines = start_echo(trial.setup, relaxed, (size_t)getpid() * LINE_BYTES % PAGE_BYTES);
    struct meter meter = {.limits[PHASE_MEASURED] = {UINT64_MAX, trial.setup->trial_s * 1e9 / 2},
                          .histograms[PHASE_MEASURED] = histogram};

    for (uint64_t count = WARMUP_BOUNCES; meter_next_phase(&meter, clock_ticks());)
        METER_ROUND_TRIPS(&meter, count = bounce(lines, count));
    stop_echo(lines);
    return histogram;
}

/* The hint spares a pipeline flush when the line changes, but takes time. Which wins depends on the core. */
static void time_both_ways(void)
{
    struct histogram *eager = time_bounces(false), *relaxed = time_bounces(true);

    trial.shared->measurement.round_trip =
        histogram_mean(relaxed, 25, 75) < histogram_mean(eager, 25, 75) ? *relaxed : *eager;
    free(eager);
    free(relaxed);
}

const struct driver floor_bounce = {time_both_ways, NULL};

/* The median leaves out the stretches that were interrupted. */
double floor_probe_ns(const struct setup *setup)
{
    struct lines *lines = start_echo(setup, false, 0);
    double one_way_ns[PROBE_STRETCHES];
    uint64_t count = WARMUP_BOUNCES;

    for (size_t stretch = 0; stretch < PROBE_STRETCHES; stretch++) {
        const uint64_t start_ticks = clock_ticks();

        for (int i = 0; i < STRETCH_BOUNCES; i++)
            count = bounce(lines, count);
        one_way_ns[stretch] = (double)clock_ns_between(start_ticks, clock_ticks()) / (2 * STRETCH_BOUNCES);
    }
    stop_echo(lines);
    return spread_of(one_way_ns, PROBE_STRETCHES).median;
}

/* The other core spins meanwhile, as it does under every contender. */
void floor_watch_jitter(const struct setup *setup, struct jitter *jitter)
{
    struct lines *lines = start_echo(setup, false, 0);
    const uint64_t start_ticks = clock_ticks();
    const uint64_t deadline_ticks = clock_ticks_after(start_ticks, setup->trial_s * 1e9);
    uint64_t then_ticks = start_ticks;

    while (then_ticks < deadline_ticks) {
        const uint64_t now_ticks = clock_ticks(), gap_ns = clock_ns_between(then_ticks, now_ticks);

        jitter->over_1_us += gap_ns > 1000;
        jitter->over_10_us += gap_ns > 10000;
        jitter->stalled_ns += gap_ns > 1000 ? gap_ns : 0;
        if (gap_ns > jitter->longest_ns)
            jitter->longest_ns = gap_ns;
        then_ticks = now_ticks;
    }
    jitter->elapsed_s += (double)clock_ns_between(start_ticks, then_ticks) / 1e9;
    stop_echo(lines);
}
