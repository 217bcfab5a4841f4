/* A worker's life, and the measured loops that it runs. */
#pragma once

#include "perf/tool/client/state.h"

/* The thread's body: it connects, warms up and measures, in step with the other workers. */
void *worker_main(void *argument);
uint64_t worker_completed(const struct worker *worker);
void worker_free(struct worker *worker);
/* Puts the counters' growth since the warm-up into the outcome, unless that has been done. */
void run_count_totals(struct run *run);

/*
 * In loops.c. Each runs the present phase of the worker's meter, and returns with nothing outstanding, or
 * with false if the run was aborted. The closed loop starts a batch when the last has completed, the open
 * loop sends on a schedule, and the rate loop keeps the window full and times no single operation.
 */
bool loop_closed(struct worker *worker);
bool loop_open(struct worker *worker);
bool loop_rate(struct worker *worker);
