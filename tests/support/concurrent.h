/* Second threads and second processes. A failed check in either fails the test. */
#pragma once

#include "tests/support/end.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/types.h>

struct worker {
    pthread_t thread;
    void (*run)(void *argument);
    void *argument;
    atomic_bool finished;
};

void worker_start(struct worker *worker, void (*run)(void *argument), void *argument);
/* Steps `end` meanwhile, unless it is NULL, since the worker may depend on its direct poller. */
void worker_join(struct worker *worker, struct end *end);

/* Forks. The child exits with 0 when `run` returns, and is killed if its parent ends first. */
pid_t child_start(void (*run)(void *argument), void *argument);
/* Waits for a child, and gives its exit status, or minus the signal that ended it. */
int child_join(pid_t child);
