/*
 * One contender's turn, in processes of its own. So nothing that it loads, starts or leaves behind can touch
 * another, and it needs no tidying up: any failure just ends the turn.
 */
#ifndef PERF_BENCH_TRIAL_TRIAL_H
#define PERF_BENCH_TRIAL_TRIAL_H

#include "perf/bench/trial/contender.h"

#include <stdatomic.h>

enum {
    SHARED_BYTES = 1 << 20,
    RING_ENTRIES = 1024, /* of every ring that is compared */
};

/* Mapped at the same address in both processes, and zeroed. */
struct shared {
    _Alignas(4096) char memory[SHARED_BYTES]; /* for the play */
    _Alignas(128) _Atomic uint64_t sent;      /* UINT64_MAX until the initiator has finished */
    _Atomic bool all_taken;
    _Alignas(128) atomic_flag has_failed;
    char failure[REASON_BYTES];
    struct measurement measurement;
};

struct trial {
    const struct setup *setup;
    const struct contender *contender;
    struct shared *shared;
    bool responds;
    int socket; /* to the other part; -1 without one */
};

/* On the main thread. A contender that cannot run here succeeds, and gives only its `absence`. */
enum status trial_run(const struct contender *contender, const struct setup *setup,
                      struct measurement *measurement);

/* The rest are for plays. */
PRINTF_LIKE(2) _Noreturn void trial_fail(const struct trial *trial, const char *format, ...);
PRINTF_LIKE(2) _Noreturn void trial_absent(const struct trial *trial, const char *format, ...);
PRINTF_LIKE(2) void trial_label(const struct trial *trial, const char *format, ...);

/* Gives the other part some bytes, and sleeps until it has done the same. Returns the length of its. */
size_t trial_exchange(const struct trial *trial, const void *ours, size_t length, void *theirs,
                      size_t capacity);
void trial_barrier(const struct trial *trial);
/* After setting up, since threads inherit it: pins this thread to its core, and meets the other part. */
void trial_begin(const struct trial *trial);

#endif
