/*
 * An exhaustive checker for small concurrent tests of peal's own code, under C11's release/acquire model.
 *
 * A scenario's threads are coroutines. The checker runs them once for each combination of what their atomic
 * loads may read, and undoes their writes in between. A failed check or a data race fails the scenario.
 */
#pragma once

#include "tests/support/check.h"

enum {
    THREADS_MAX = 4,
};

/*
 * A thread must end by itself, and need not retry: a load that finds nothing stands for every later one that
 * would, and the checker also tries the load as late as it can be. What a thread leaves undone is for
 * `finish`.
 */
struct scenario {
    const char *name;
    void (*set_up)(void); /* once, in a process of its own; no other thread may be left running */
    void (*threads[THREADS_MAX])(void);
    void (*finish)(void); /* after the threads of each execution, and seeing all that they did */
    void (*tidy)(void);   /* after each execution, even half of one: undoes what the kernel holds */
    uint64_t outcomes;    /* a bit for each number that model_outcome() must be given, and may be */
    bool races;           /* it must fail, with a data race */
};

#define SCENARIO(title, ...)                                                                        \
    static const struct scenario *const title##_entry __attribute__((used, section("scenarios"))) = \
        &(const struct scenario)                                                                    \
    {                                                                                               \
        .name = #title, __VA_ARGS__                                                                 \
    }

#define OUTCOME(number) (UINT64_C(1) << (number))
#define OUTCOMES(first, last) (2 * OUTCOME(last) - OUTCOME(first))

void model_outcome(unsigned number);

/* For `set_up`. An application watches this word, so a memcpy() of it is a relaxed atomic access. */
void model_watch(const void *word);
/* Stands for code that the checker does not see, which has written these bytes. */
void model_wrote(const void *address, size_t length);
