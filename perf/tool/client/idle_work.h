/* What a worker does between the operations of an open loop: --evict and --warm. */
#ifndef PERF_TOOL_CLIENT_IDLE_WORK_H
#define PERF_TOOL_CLIENT_IDLE_WORK_H

#include "perf/tool/client/worker.h"

/* Does a short spell of each. Returns how long the worker may then sleep, or INT64_MAX. */
int64_t idle_work_step(struct worker *worker, const struct flow *next, uint64_t now_ticks,
                       uint64_t due_ticks);

#endif
