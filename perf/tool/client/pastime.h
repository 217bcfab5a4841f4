/* What a worker does between the operations of an open loop: --evict and --warm. */
#ifndef PERF_TOOL_CLIENT_PASTIME_H
#define PERF_TOOL_CLIENT_PASTIME_H

#include "perf/tool/client/worker.h"

/* Does a short spell of each. Returns how long the worker may then sleep, or INT64_MAX. */
int64_t pastime_step(struct worker *worker, const struct lane *next, uint64_t now_ticks, uint64_t due_ticks);

#endif
