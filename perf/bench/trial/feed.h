/*
 * The loops of every contender that publishes, in a trial's processes. Each process publishes on one feed and
 * subscribes to the other's. Before including this, define `struct ends` and these:
 *
 *   ends_open(ends)        returns once this process has subscribed
 *   ends_publish(ends, m)  publishes the message at `m`
 *   ends_take(ends)        copies the next message to the inbox, or returns false
 *
 * A message is given back in the next ends_take(), so after its answer has left, as in the rows with sends.
 */
#pragma once

#include "perf/bench/trial/loops.h"

static ALWAYS_INLINE void feed_call(struct ends *ends, struct sequence *sequence)
{
    ends_publish(ends, buffers_write(&ends->buffers, 0, sequence->count));
    while (!ends_take(ends))
        continue;
    sequence_take_inbox(sequence, &ends->buffers);
}

static ALWAYS_INLINE void feed_answer(struct ends *ends, struct sequence *sequence)
{
    if (ends_take(ends)) {
        ends_publish(ends, ends->buffers.inbox);
        sequence_take_inbox(sequence, &ends->buffers);
    }
}

/* A subscriber that falls behind misses messages, so the numbers need only rise. */
static ALWAYS_INLINE uint64_t feed_follow(struct ends *ends, struct sequence *sequence)
{
    uint64_t number;

    if (!ends_take(ends))
        return 0;
    memcpy(&number, ends->buffers.inbox + ends->buffers.bytes - sizeof number, sizeof number);
    sequence->wrong |= number < sequence->count;
    sequence->count = number + 1;
    return 1;
}

/* With a batch, the figure is the messages that a subscriber gets from a publisher that never pauses. */
static void feed_initiate(void)
{
    struct ends ends = {.buffers = buffers_open()};
    struct sequence sequence = {0};

    ends_open(&ends);
    if (trial.contender->batch) {
        TIME_STREAM(feed_follow(&ends, &sequence));
    } else {
        TIME_ROUND_TRIPS(feed_call(&ends, &sequence));
    }
    sequence_check(&sequence);
    finish_sending(sequence.count);
}

static void feed_respond(void)
{
    struct ends ends = {.buffers = buffers_open()};
    struct sequence sequence = {0};

    ends_open(&ends);
    if (trial.contender->batch)
        RECEIVE_ALL(&sequence, ends_publish(&ends, buffers_write(&ends.buffers, 0, sequence.count++)));
    else
        RECEIVE_ALL(&sequence, feed_answer(&ends, &sequence));
}
