/* The initiator's threads: what they share, and what each has to itself. */
#ifndef PERF_TOOL_CLIENT_WORKER_H
#define PERF_TOOL_CLIENT_WORKER_H

#include "perf/tool/client/outcome.h"
#include "perf/tool/server/acceptor.h"
#include "perf/tool/setup/error_log.h"

#include <pthread.h>

struct connection {
    struct peal_channel channel;
    struct peal_remote remote;
};

struct run {
    /* Read in the measured loops, so nothing near them is written there. */
    atomic_bool stopping; /* start no more operations */
    atomic_bool aborted;  /* and wait for none */

    struct outcome *outcome;
    struct peal_runtime *runtime;
    struct pattern pattern;
    uint8_t descriptor[PEAL_DESCRIPTOR_MAX];
    size_t descriptor_length;
    struct connection *connections;
    struct invitation invitation;
    atomic_bool connected;
    atomic_bool refused; /* the server knows why */

    struct error_log error_log;
    _Atomic uint64_t arrivals; /* at all meetings so far */
    _Atomic uint64_t barriers_passed;
    _Atomic uint64_t finished_workers;
    _Atomic uint64_t start_ticks; /* 0 until the warm-up is over */
    struct counters counters_at_start;
    bool counted;
};

/* When an operation of an open loop should have been sent, and when it was. */
struct stamp {
    uint64_t due_ticks;
    uint64_t sent_ticks;
};

struct flow {
    struct peal_channel channel;
    struct peal_remote remote;
    uint64_t submitted;
    uint64_t completed;
    uint64_t unreported; /* quiet sends since the last that will complete */
    uint64_t untraced;   /* sends whose echo may have come, but not their own completion */
    uint64_t tag;        /* for one operation */
    uint64_t remote_offset;
    uint64_t local_offset;
    uint64_t number;      /* among the lanes of all threads */
    uint64_t least_value; /* that its next fetch-add may return */
    struct stamp *stamps;
};

/* A tag names the lane, and how many of its operations the completion stands for. */
static inline uint64_t tag_make(uint32_t flow_index, uint64_t ops)
{
    return ops << 32 | flow_index;
}

static inline uint32_t tag_flow_index(uint64_t tag)
{
    return (uint32_t)tag;
}

static inline uint64_t tag_ops(uint64_t tag)
{
    return tag >> 32;
}

struct idle_work {
    volatile uint8_t *evict_buffer; /* NULL without --evict */
    uint64_t evict_bytes;
    uint64_t position;
    double warm_ns;      /* 0 without --warm */
    uint64_t warm_ticks; /* when it next rehearses */
};

struct worker {
    _Alignas(2 * WORKLOAD_LINE_BYTES) struct run *run;
    struct peal_queue *queue;
    bool spins;
    struct flow *flows;
    struct flow *flows_end;
    struct pattern pattern;
    struct workload workload;
    uint8_t *landing; /* for reads, and for its own receives */
    struct peal_region landing_region;
    uint64_t stamp_mask;
    struct idle_work idle_work;

    struct samples *samples;
    uint64_t origin_ticks; /* of the time series */
    uint64_t end_ticks;
    uint64_t warmup_ops;
    uint64_t value_digest; /* the sum of what its fetch-adds returned, each scrambled */
    /* For the main thread, which seldom looks. */
    _Atomic uint64_t progress_ops;
    _Atomic uint64_t worst_ns;

    uint64_t index;
    pthread_t thread;
};

/* A thread's whole life: it connects, warms up and measures, in step with the others. */
void *worker_main(void *argument);
uint64_t worker_completed(const struct worker *worker);
void worker_free(struct worker *worker);

/* Ends the run for all, for the reason that this thread last set. Returns false, for a loop to return. */
__attribute__((cold)) bool run_abort(struct run *run);
/* Notes the counters' growth since the warm-up, if that has not been done. */
void run_count_totals(struct run *run);

static inline bool run_is_aborted(const struct run *run)
{
    return atomic_load_explicit(&run->aborted, memory_order_relaxed);
}

static inline bool run_is_stopping(const struct run *run)
{
    return atomic_load_explicit(&run->stopping, memory_order_relaxed);
}

#endif
