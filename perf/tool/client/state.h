/* The state of the client's measuring threads, or workers: what they share, and what each has to itself. */
#pragma once

#include "perf/common/harness/meter.h"
#include "perf/tool/client/client.h"
#include "perf/tool/client/outcome.h"

struct connection {
    struct peal_channel channel;
    struct peal_remote remote;
};

struct run {
    /* Read in the measured loops, so nothing near them is written there. */
    atomic_bool stopping; /* start no more operations */
    atomic_bool aborted;  /* and wait for none */

    /* Set by the main thread before the workers start. */
    struct outcome *outcome;
    struct peal_runtime *runtime;
    struct pattern pattern;
    uint8_t descriptor[PEAL_DESCRIPTOR_MAX]; /* of the target's region */
    size_t descriptor_length;
    uint64_t test_id;
    struct text test_address;

    /* Written by the workers, outside the measured loops. */
    struct connection *connections; /* one for each channel */
    atomic_bool refused;            /* the server refused a channel, and knows why */
    struct error_log error_log;
    _Atomic uint64_t arrivals;        /* at all barriers so far */
    _Atomic uint64_t barriers_passed; /* the first comes after connecting */
    _Atomic uint64_t finished_workers;
    _Atomic uint64_t start_ticks; /* 0 until the warm-up is over */
    uint64_t counters_at_start[COUNTERS];
    bool counted;

    /* The main thread's own. */
    struct client client;
    struct worker *workers;
    uint64_t worker_count;
};

/* When an operation of an open loop should have been sent, and when it was. */
struct stamp {
    uint64_t due_ticks;
    uint64_t sent_ticks;
};

/* One worker's use of one channel. */
struct flow {
    struct peal_channel channel;
    struct peal_remote remote;
    uint64_t submitted;
    uint64_t completed;
    uint64_t unreported; /* quiet sends since the last send that will have a completion */
    uint64_t untraced;   /* traced sends whose own completion has not come, though the echo may have */
    uint64_t tag;        /* for a completion that stands for one operation */
    uint64_t remote_offset;
    uint64_t local_offset;
    uint64_t number;      /* among the flows of all workers */
    uint64_t least_value; /* that the flow's next fetch-add may return */
    struct stamp *stamps; /* a ring, indexed by an operation's number & stamp_mask */
};

/* A tag names the worker's flow, and how many operations the completion stands for. */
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

struct worker {
    _Alignas(2 * WORKLOAD_LINE_BYTES) struct run *run;
    struct peal_queue *queue;
    struct peal_feed *feed; /* with --op publish */
    bool spins;
    bool may_resume; /* its channels have a resume_timeout, or rails */
    struct flow *flows;
    struct flow *flows_end;
    struct pattern pattern;
    struct workload workload;
    uint8_t *landing; /* for reads, and for the receives that the worker posts */
    struct peal_region landing_region;
    uint64_t stamp_mask;

    /* For an open loop's pauses. */
    volatile uint8_t *evict_buffer; /* NULL without --evict */
    uint64_t evict_position;
    uint64_t next_warm_ticks;

    struct meter meter;
    struct samples *phase_samples; /* one for each phase */
    struct samples *samples;       /* of the present phase */
    uint64_t end_ticks;
    uint64_t warmup_ops;
    uint64_t value_digest; /* the sum of what the worker's fetch-adds returned, each scrambled */
    /* For the main thread, which seldom looks. */
    _Atomic uint64_t progress_ops;
    _Atomic uint64_t worst_ns;

    uint64_t index;
    pthread_t thread;
};

/* Ends the run for all, for the reason that this thread last set. Returns false, for a loop to return. */
__attribute__((cold)) static inline bool run_abort(struct run *run)
{
    if (!atomic_exchange(&run->aborted, true))
        error_log_add(&run->error_log, 1);
    run->stopping = true;
    return false;
}

static inline bool run_is_aborted(const struct run *run)
{
    return atomic_load_explicit(&run->aborted, memory_order_relaxed);
}

static inline bool run_is_stopping(const struct run *run)
{
    return atomic_load_explicit(&run->stopping, memory_order_relaxed);
}
