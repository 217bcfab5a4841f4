/* What the checker's own files share. */
#pragma once

#include "tests/stress/ordering/model/atomics.h"
#include "tests/stress/ordering/model/model.h"

enum {
    NO_THREAD = -1,
    FINISHER = THREADS_MAX, /* runs `finish` */
    THREAD_SLOTS,
};

/*
 * The parts of a memory order. A seq_cst access counts as no more than acq_rel: only fences are sequential.
 */
enum strength {
    STRENGTH_ACQUIRE = 1 << 0,
    STRENGTH_RELEASE = 1 << 1,
    STRENGTH_SEQUENTIAL = 1 << 2,
};

/* How far each thread had come, counted in its atomic operations from 1. */
struct clock {
    uint32_t of[THREAD_SLOTS];
};

static inline size_t hash_address(uintptr_t address)
{
    return address * UINT64_C(0x9e3779b97f4a7c15) >> 40;
}

/* In explore.c. */

extern _Thread_local int running; /* NO_THREAD outside an execution, where everything is passed through */

struct verdict {
    uint64_t executions; /* that ran to their end */
    uint64_t outcomes;
    char failure[1400]; /* empty if there was none */
};

/* Stops at the first failure. */
struct verdict explore(const struct scenario *scenario);
/* Returns a number below `count`; over all executions, each of them. */
uint32_t choose(uint32_t count);
/* Lets other threads run until the count has changed. If it never does, the execution is dropped. */
void await_change(const uint32_t *count);
_Noreturn void drop_execution(void);
/* A bit for each other thread that has not ended. */
uint32_t others_alive(void);
/* The choices so far left out a possibility, so the search must begin again. */
void search_again(void);
bool is_on_a_stack(const void *address);
_Noreturn void out_of(const char *what);

/* In weak.c. */

uint8_t site_strength(const struct site *site);
void weak_begin_execution(void);
void weak_join_all(void);
const struct clock *weak_happened(void);

/* In trace.c. */

void trace_clear(void);
void trace_add(const struct site *site, uint64_t bits, bool is_stale);
void trace_print(void);

/* In plain.c. */

enum access {
    ACCESS_READ,
    ACCESS_WRITE,
    ACCESS_ATOMIC_READ,
    ACCESS_ATOMIC_WRITE,
    ACCESS_KINDS,
};

void plain_find_aliases(void);
/* The same for every mapping of one piece of shared memory. */
uintptr_t plain_canonical(const volatile void *address);
/* Fails if it races. Before a write, saves the bytes. */
void plain_access(const volatile void *address, size_t length, enum access kind, const void *code);
void plain_undo(void);
