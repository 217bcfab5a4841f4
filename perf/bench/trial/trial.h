/*
 * A trial measures one contender once, for as long as --turn says, in two new processes. So nothing that it
 * loads, starts or leaves behind can touch another contender, and a driver needs no cleaning up: it calls
 * die() on any failure, which ends the trial with that reason.
 */
#pragma once

#include "perf/bench/trial/contender.h"
#include "perf/common/harness/meter.h"

#include <stdatomic.h>

enum {
    SHARED_BYTES = 1 << 20,
    RING_ENTRIES = 1024, /* of every ring that is compared */
};

/* Mapped at the same address in both processes, and zeroed. */
struct shared {
    _Alignas(4096) char memory[SHARED_BYTES]; /* for the driver */
    _Alignas(128) _Atomic uint64_t sent;      /* UINT64_MAX until the initiator has finished */
    _Atomic bool all_received;
    _Alignas(128) atomic_flag has_ended;
    char failure[REASON_BYTES];
    struct measurement measurement;
};

/* The trial that this process belongs to. */
extern struct trial {
    const struct setup *setup;
    const struct contender *contender;
    struct shared *shared;
    bool responds;
    int socket; /* to the other process; -1 without one */
    struct meter meter;
} trial;

/* On the benchmark's main thread. A contender that cannot run here succeeds, and gives only its `absence`. */
enum status trial_run(const struct contender *contender, const struct setup *setup,
                      struct measurement *measurement);

/* The rest are for drivers. This one ends the trial because the contender cannot run on this host. */
_Noreturn void trial_absent(const char *why);
void trial_label(struct text label);

/* Gives the other process some bytes, and sleeps until it has done the same. Returns how many it gave. */
size_t trial_exchange(const void *ours, size_t length, void *theirs, size_t capacity);
/* Pins this thread and waits for the other process. Set up first, since new threads inherit the pin. */
void trial_begin(void);
/* Moves the meter to the warm-up, then to the measured phase. Then it keeps the result, and returns false. */
bool trial_next_phase(bool times_trips);
