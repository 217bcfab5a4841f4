/*
 * One contender's turn, in processes of its own. So nothing that it loads, starts or leaves behind can touch
 * another, and it needs no tidying up: any failure just ends the turn.
 */
#ifndef PERF_BENCH_TRIAL_TURN_H
#define PERF_BENCH_TRIAL_TURN_H

#include "perf/bench/trial/contender.h"

#include <stdatomic.h>

enum {
    STAGE_BYTES = 1 << 20,
    RING_ENTRIES = 1024, /* of every ring that is compared */
};

/* Mapped at the same address in both processes, and zeroed. */
struct stage {
    _Alignas(4096) char memory[STAGE_BYTES]; /* for the play */
    _Alignas(128) _Atomic uint64_t sent;     /* UINT64_MAX until the initiator has finished */
    _Atomic bool all_taken;
    _Alignas(128) atomic_flag has_failed;
    char failure[REASON_BYTES];
    struct reading reading;
};

struct turn {
    const struct arena *arena;
    const struct contender *contender;
    struct stage *stage;
    bool responds;
    int socket; /* to the other part; -1 without one */
};

/* On the main thread. A contender that cannot run here succeeds, and gives only its `absence`. */
enum status turn_play(const struct contender *contender, const struct arena *arena, struct reading *reading);

/* The rest are for plays. */
PRINTF_LIKE(2) _Noreturn void turn_fail(const struct turn *turn, const char *format, ...);
PRINTF_LIKE(2) _Noreturn void turn_absent(const struct turn *turn, const char *format, ...);
PRINTF_LIKE(2) void turn_label(const struct turn *turn, const char *format, ...);

/* Gives the other part some bytes, and sleeps until it has done the same. Returns the length of its. */
size_t turn_exchange(const struct turn *turn, const void *ours, size_t length, void *theirs, size_t capacity);
void turn_meet(const struct turn *turn);
/* After setting up, since threads inherit it: pins this thread to its core, and meets the other part. */
void turn_begin(const struct turn *turn);

#endif
