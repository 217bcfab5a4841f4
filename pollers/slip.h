/*
 * A reader at the heels of a stream takes each cache line from the writer while that is still writing it, and
 * both run at a fraction of their speed. So a poller that keeps catching up with a long, dense stream, and
 * has nothing to say in reply, lets it get a little ahead. Runs on the poller, between passes.
 */
#ifndef PEAL_POLLERS_SLIP_H
#define PEAL_POLLERS_SLIP_H

#include "pollers/clock.h"

enum {
    SLIP_NS = 1000,
    STREAM_MESSAGES = 256, /* before the first slip */
    STREAM_GAP_NS = 100,   /* the most between its messages, on average */
};

struct slip {
    uint32_t fresh;    /* messages since it last caught up */
    uint32_t streamed; /* and before that, in this stream */
    int64_t since_ns;
    uint64_t operations; /* of its own, by then */
    bool has_caught_up;
};

static inline void slip_if_streaming(struct slip *slip, uint64_t operations)
{
    const int64_t now_ns = clock_now_ns();
    const bool is_dense =
        now_ns - slip->since_ns <= (int64_t)slip->fresh * STREAM_GAP_NS && operations == slip->operations;

    *slip = (struct slip){.streamed = is_dense ? MIN(slip->streamed + slip->fresh, STREAM_MESSAGES) : 0,
                          .since_ns = now_ns,
                          .operations = operations};
    while (slip->streamed == STREAM_MESSAGES && clock_now_ns() - now_ns < SLIP_NS)
        cpu_relax();
}

#endif
