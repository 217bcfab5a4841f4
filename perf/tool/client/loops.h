/* The measured loops. Each returns with nothing outstanding, or with false if the run was abandoned. */
#ifndef PERF_TOOL_CLIENT_LOOPS_H
#define PERF_TOOL_CLIENT_LOOPS_H

#include "perf/tool/client/worker.h"

/* Whichever comes first. */
struct limit {
    uint64_t ops;
    uint64_t deadline_ticks;
};

/* Times each batch's operations, and starts the next when all have completed. */
bool loop_closed(struct worker *worker, struct limit limit);
/* Sends on a schedule, whether or not earlier operations have completed. */
bool loop_open(struct worker *worker, struct limit limit);
/* Keeps the window full, and times nothing. */
bool loop_rate(struct worker *worker, struct limit limit);

#endif
