/* What raw.h does, through peal: 8-byte inline writes between channels of one poller, on one thread. */
#pragma once

#include "perf/bench/trial/connect.h"
#include "perf/bench/trial/loops.h"

struct loopback_shape {
    uint32_t busy_channels;
    uint32_t idle_channels;
    uint32_t outstanding; /* on all of them together */
    uint32_t poller;      /* 0 for the only one */
};

struct loopback {
    struct peal_runtime *runtime;
    struct peal_queue *queue;
    struct peal_remote *remotes; /* one for each busy channel */
    uint64_t word;
    uint64_t *landing;
};

/* In a new runtime with one direct poller, on the provider and device of `config`. Both die on failure. */
struct loopback loopback_open(struct peal_config config, struct loopback_shape shape);
/* In a runtime that is already open. */
struct loopback loopback_join(struct peal_runtime *runtime, bool is_direct, struct loopback_shape shape);

/* `flags` are for all but the last. Returns false, with peal's message set, if one is refused. */
static ALWAYS_INLINE bool loopback_post(struct loopback *loopback, struct peal_remote remote, unsigned batch,
                                        uint32_t flags)
{
    struct peal_queue *queue = loopback->queue;

    for (unsigned left = batch; left > 0; left--) {
        if (peal_write_copy(queue, remote, 0, &loopback->word, sizeof loopback->word, 0,
                            left > 1 ? flags : 0) < 0)
            return false;
    }
    peal_flush(queue);
    return true;
}

/*
 * Takes up to `batch` completions without waiting. Returns how many, or -1 for a failure. A failed write
 * fails all later ones on its channel, so only the last status is checked, as with the one CQE of a raw
 * batch.
 */
static ALWAYS_INLINE int loopback_poll(struct loopback *loopback, unsigned batch)
{
    struct peal_completion completions[BATCH];
    const int count = peal_reap(loopback->queue, completions, batch, 0);

    return count < 0 || (count > 0 && completions[count - 1].status != 0) ? -1 : count;
}
