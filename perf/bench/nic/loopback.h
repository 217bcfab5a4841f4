/* peal's side of the same work: 8-byte inline writes between channels of one poller, on one thread. */
#ifndef PERF_BENCH_NIC_LOOPBACK_H
#define PERF_BENCH_NIC_LOOPBACK_H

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

/* In a new runtime with one direct poller. `config` gives the provider and the device. */
enum status loopback_open(struct loopback *loopback, struct peal_config config, struct loopback_shape shape);

/* In a runtime that is open. The runtime's end tidies up what leaving does not. */
enum status loopback_join(struct loopback *loopback, struct peal_runtime *runtime, bool is_direct,
                          struct loopback_shape shape);
void loopback_leave(struct loopback *loopback);

/* Connects two new channels to each other. Returns false, with peal's message set, if it cannot. */
bool loopback_connect(struct peal_runtime *runtime, const struct peal_channel_options *options,
                      struct peal_channel pair[static 2]);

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
 * Takes up to `batch` completions without waiting. Returns how many, or -1 for a failure. That would fail all
 * after it on its channel, so only the last is looked at, as with a batch's one CQE.
 */
static ALWAYS_INLINE int loopback_poll(struct loopback *loopback, unsigned batch)
{
    struct peal_completion completions[BATCH];
    const int count = peal_reap(loopback->queue, completions, batch, 0);

    return count < 0 || (count > 0 && completions[count - 1].status != 0) ? -1 : count;
}

#endif
