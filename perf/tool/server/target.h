/* The server's end of one test: the memory that it exposes, its channels, and the threads that serve them. */
#pragma once

#include "perf/common/host.h"
#include "perf/tool/setup/error_log.h"
#include "perf/tool/setup/layout.h"

#include <semaphore.h>

/* Or a subscription, whose `consumed` includes what it lost. */
struct target_channel {
    _Alignas(2 * WORKLOAD_LINE_BYTES) struct target *target;
    uint64_t index;
    _Atomic uint64_t consumed; /* messages; written only by the channel's poller */
};

struct target {
    /* Set by the caller of target_start(), who zeroes the rest. */
    struct peal_runtime *runtime;
    struct workload workload;
    struct placement placement;
    bool direct; /* the runtime has a direct poller for each of the placement's cores */

    struct pattern pattern;
    uint8_t *landing; /* where writes and atomics go */
    struct target_channel *channels;
    uint64_t *sequences; /* for each flow, the number of the next operation to check */
    struct error_log error_log;

    /* With --op publish. */
    struct target_channel *subscribers;
    struct peal_feed *replies;
    _Atomic uint64_t lost;   /* since the last fence */
    _Atomic uint64_t fences; /* that the subscribers have had, between them */

    uint64_t test_id;
    struct peal_listener *listener;
    pthread_t *threads; /* one for each direct poller, then one that accepts the channels */
    uint32_t thread_count;
    sem_t poller_ready;
    atomic_bool stopping;
};

/* Adds to `reply` what the client needs to connect. `first_port` is 0 for any. */
enum status target_start(struct target *target, const char *server_address, uint64_t first_port,
                         json_object *reply);
/* Ends the threads. Call it before closing the runtime, even if target_start() failed. */
void target_stop(struct target *target);
/* Call it after closing the runtime, whose pollers run the handlers. */
void target_free(struct target *target);

/* Operations whose effect the target has seen: messages consumed, writes checked or atomics applied. */
uint64_t target_count_operations(const struct target *target);

/* In handlers.c. The handler's context is a target_channel. */
peal_handler *target_handler_for(const struct workload *workload);
peal_handler target_follow_feed;
