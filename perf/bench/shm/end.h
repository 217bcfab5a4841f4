/* Sets peal up for a play, through the public API. Any failure ends the turn. */
#ifndef PERF_BENCH_SHM_END_H
#define PERF_BENCH_SHM_END_H

#include "perf/bench/trial/loops.h"

enum {
    WINDOW = 256, /* operations outstanding: a channel's default share of a queue */
    REAP_CAPACITY = 64,
    FILLING = 0x5a, /* of what is written */
};

struct end {
    const struct trial *trial;
    struct peal_runtime *runtime;
    struct peal_queue *queue;
    struct peal_channel channel;
    struct peal_remote remote;
    struct buffers buffers;
    struct peal_region region; /* of the mail, if sends take slices */
    bool sends_slices;
    uint32_t send_flags;
    int64_t timeout_ns; /* for reaping */
    uint64_t sent;
    uint64_t completed; /* of the slices in a stream */
    _Alignas(128) struct sequence sequence;
};

static ALWAYS_INLINE int64_t end_check(const struct end *end, int64_t result)
{
    if (__builtin_expect(result < 0, 0))
        trial_fail(end->trial, "%s", peal_error());
    return result;
}

/*
 * A direct poller, and a channel to the turn's other process, with the contender's idle channels and peers
 * beside it. Its events go to `handler`, whose context is the end; or if that is NULL, to the queue.
 */
void end_open_direct(struct end *end, const struct trial *trial, peal_handler *handler);

/* A poller on the upper core that serves both ends of a channel. `far` has only its handler's state. */
void end_open_ring_mode(struct end *end, struct end *far, const struct trial *trial, peal_handler *handler);

/* Allocates a region that a peer may write to, and encodes its descriptor. Returns that one's length. */
size_t end_expose(const struct end *end, size_t bytes, uint32_t flags, void **landing,
                  char descriptor[static PEAL_DESCRIPTOR_MAX]);
void end_check_landing(const struct end *end, const void *landing, size_t bytes);

/* Waits a little for messages to go to the end's handler. */
static ALWAYS_INLINE void end_serve(void *state)
{
    const struct end *end = state;
    struct peal_completion unused;

    end_check(end, peal_reap(end->queue, &unused, 1, end->timeout_ns));
}

#endif
