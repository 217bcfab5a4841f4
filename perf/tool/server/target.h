/* The passive end of one test: the memory that it exposes, and the handlers that echo, count and check. */
#ifndef PERF_TOOL_SERVER_TARGET_H
#define PERF_TOOL_SERVER_TARGET_H

#include "perf/tool/setup/error_log.h"
#include "perf/tool/setup/workload.h"

struct target_channel {
    _Alignas(2 * WORKLOAD_LINE_BYTES) struct target *target;
    uint64_t index;
    _Atomic uint64_t consumed; /* written only by its poller */
};

struct target {
    struct peal_runtime *runtime;
    struct workload workload;
    struct pattern pattern;
    uint8_t *landing; /* where writes and atomics go */
    struct peal_region exposed;
    struct target_channel *channels;
    uint64_t *sequences; /* for each lane, the next operation to check */
    struct error_log error_log;
};

enum status target_open(struct target *target, struct peal_runtime *runtime, const struct workload *workload);

/* Channels come in any order, since each initiator thread connects its own. */
enum status target_accept(struct target *target, struct peal_listener *listener,
                          const struct peal_request *request, uint64_t index, uint32_t poller);

/* Operations whose effect the target has seen: messages consumed, writes checked or atomics applied. */
uint64_t target_tally(const struct target *target);

/* Close the runtime first, since its pollers run the handlers. */
void target_close(struct target *target);

#endif
