/* One end of a peal channel on shm or tcp, set up through the public API in a trial's process. */
#pragma once

#include "perf/bench/trial/connect.h"
#include "perf/bench/trial/drivers.h"
#include "perf/bench/trial/loops.h"

enum {
    WINDOW = 256, /* operations outstanding: a channel's default share of a queue */
    REAP_CAPACITY = 64,
};

struct end {
    struct peal_runtime *runtime;
    struct peal_queue *queue;
    struct peal_channel channel;
    struct peal_remote remote;
    struct buffers buffers;
    struct peal_region region; /* of the buffers, if sends take slices */
    bool sends_slices;
    uint32_t send_flags;
    int64_t timeout_ns; /* for reaping */
    uint64_t sent;
    uint64_t completed; /* of the slices in a stream */
    _Alignas(128) struct sequence sequence;
};

/*
 * Opens a direct poller and a channel to the trial's other process, with the contender's idle channels and
 * peers beside it. Events go to `handler`, whose context is the end; or if that is NULL, to the queue.
 */
void end_open_direct(struct end *end, peal_handler *handler);

/* Opens a ring poller on the upper core, which serves both ends of a channel. `handler` gets the far end. */
void end_open_ring_mode(struct end *end, peal_handler *handler);

/* Waits a little for messages to go to the end's handler. */
static ALWAYS_INLINE void end_serve(const struct end *end)
{
    struct peal_completion unused;

    must(peal_reap(end->queue, &unused, 1, end->timeout_ns));
}
