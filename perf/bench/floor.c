/* Bounces a counter between two pinned threads through two cache lines, one written by each. */
#include "perf/bench/floor.h"

#include "perf/bench/trial/trial.h"
#include "perf/common/harness/clock.h"
#include "perf/common/harness/spread.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    LINE_BYTES = 64,
    PAGE_BYTES = 4096, /* no prefetcher crosses a page, so neither line drags the other along */
    WARMUP_BOUNCES = 1000,
    PROBE_STRETCHES = 63,
    STRETCH_BOUNCES = 64,
};

static const uint64_t game_over = UINT64_MAX;

struct court;

/* What the lower core does once both are warm. */
struct game {
    void (*driver)(struct court *court, uint64_t ball, void *result);
    void *result;
    double duration_s;
    bool relaxed; /* wait with the processor's hint for spinning */
    size_t place; /* where in their pages the lines lie, in bytes */
};

struct court {
    _Atomic uint64_t served;
    char gap[PAGE_BYTES];
    _Atomic uint64_t returned;
    char other_gap[PAGE_BYTES];
    struct game game;
};

static inline uint64_t await_change(const _Atomic uint64_t *line, uint64_t last, bool relaxed)
{
    uint64_t ball;

    while ((ball = atomic_load_explicit(line, memory_order_acquire)) == last) {
        if (!relaxed)
            continue;
#if defined(__x86_64__)
        __builtin_ia32_pause();
#elif defined(__aarch64__)
        __asm__ volatile("isb");
#endif
    }
    return ball;
}

static inline uint64_t bounce(struct court *court, uint64_t last)
{
    const bool relaxed = court->game.relaxed;

    atomic_store_explicit(&court->served, last + 1, memory_order_release);
    return await_change(&court->returned, last, relaxed);
}

static void *return_balls(void *argument)
{
    struct court *court = argument;
    const bool relaxed = court->game.relaxed;

    for (uint64_t ball = 0; ball != game_over;) {
        ball = await_change(&court->served, ball, relaxed);
        atomic_store_explicit(&court->returned, ball, memory_order_release);
    }
    return NULL;
}

static void *serve_balls(void *argument)
{
    struct court *court = argument;
    uint64_t ball = 0;

    while (ball < WARMUP_BOUNCES)
        ball = bounce(court, ball);
    court->game.driver(court, ball, court->game.result);
    return NULL;
}

static int start_pinned(pthread_t *thread, cpu_set_t core, void *(*body)(void *), struct court *court)
{
    pthread_attr_t attributes;

    pthread_attr_init(&attributes);
    pthread_attr_setaffinity_np(&attributes, sizeof core, &core);
    const int error = pthread_create(thread, &attributes, body, court);

    pthread_attr_destroy(&attributes);
    return error;
}

static enum status hold_game(const struct setup *setup, struct game game)
{
    char *memory = allocate(1, PAGE_BYTES + sizeof(struct court));
    struct court *court = (struct court *)(memory + game.place);
    pthread_t returner, server;

    court->game = game;
    int error = start_pinned(&returner, cores_highest(&setup->cores, 1), return_balls, court);

    if (!error) {
        error = start_pinned(&server, cores_lowest(&setup->cores, 1), serve_balls, court);
        if (!error)
            pthread_join(server, NULL);
        court->served = game_over;
        pthread_join(returner, NULL);
    }
    free(memory);
    return error ? fail("cannot start a pinned thread: %s", strerror(error)) : STATUS_OK;
}

static void time_each(struct court *court, uint64_t ball, void *result)
{
    struct measurement *measurement = result;
    const uint64_t deadline_ticks = clock_ticks_after(clock_ticks(), court->game.duration_s * 1e9);

    for (uint64_t end_ticks = 0; end_ticks < deadline_ticks;) {
        const uint64_t start_ticks = clock_ticks();

        ball = bounce(court, ball);
        end_ticks = clock_ticks();
        histogram_record(&measurement->round_trip, clock_ns_between(start_ticks, end_ticks));
    }
}

/* The hint spares a pipeline flush when the line changes, but takes time. Which wins depends on the core. */
static void time_both_ways(struct trial *trial)
{
    /* A line's address picks the cache slice that tracks it, so no one address should stand for all. */
    const size_t place = (size_t)getpid() * LINE_BYTES % PAGE_BYTES;
    const double half_s = trial->setup->trial_s / 2;
    struct measurement *eager = allocate(1, sizeof *eager), *relaxed = allocate(1, sizeof *relaxed);

    if (hold_game(trial->setup, (struct game){time_each, eager, half_s, false, place}) ||
        hold_game(trial->setup, (struct game){time_each, relaxed, half_s, true, place}))
        trial_fail(trial, "%s", reason());
    const bool hint_wins =
        histogram_mean(&relaxed->round_trip, 25, 75) < histogram_mean(&eager->round_trip, 25, 75);

    trial->shared->measurement = hint_wins ? *relaxed : *eager;
    free(eager);
    free(relaxed);
}

const struct driver floor_bounce = {time_both_ways, NULL};

/* The median leaves out the stretches that were interrupted. */
static void time_stretches(struct court *court, uint64_t ball, void *result)
{
    double one_way_ns[PROBE_STRETCHES];

    for (size_t stretch = 0; stretch < PROBE_STRETCHES; stretch++) {
        const uint64_t start_ticks = clock_ticks();

        for (int i = 0; i < STRETCH_BOUNCES; i++)
            ball = bounce(court, ball);
        one_way_ns[stretch] = (double)clock_ns_between(start_ticks, clock_ticks()) / (2 * STRETCH_BOUNCES);
    }
    *(double *)result = spread_of(one_way_ns, PROBE_STRETCHES).median;
}

enum status floor_probe(const struct setup *setup, double *one_way_ns)
{
    return hold_game(setup, (struct game){.driver = time_stretches, .result = one_way_ns});
}

/* The other core spins meanwhile, as it does under every contender. */
static void watch_clock(struct court *court, uint64_t ball, void *result)
{
    struct jitter *jitter = result;
    const uint64_t start_ticks = clock_ticks();
    const uint64_t deadline_ticks = clock_ticks_after(start_ticks, court->game.duration_s * 1e9);
    uint64_t then_ticks = start_ticks;

    (void)ball;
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
}

enum status floor_watch_jitter(const struct setup *setup, struct jitter *jitter)
{
    return hold_game(setup, (struct game){watch_clock, jitter, .duration_s = setup->trial_s});
}
