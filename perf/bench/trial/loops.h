/*
 * The timed loops, which run in a turn's processes. Every contender's step is compiled into the same loop,
 * so each pays for the same clock readings and for nothing else.
 */
#ifndef PERF_BENCH_TRIAL_LOOPS_H
#define PERF_BENCH_TRIAL_LOOPS_H

#include "perf/bench/trial/trial.h"
#include "perf/common/harness/clock.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define ALWAYS_INLINE inline __attribute__((always_inline))

enum {
    BATCH = 16,                  /* of every contender that batches */
    STEPS_PER_CLOCK_CHECK = 256, /* at the clock, unless a step is a large copy */
    LARGE_BYTES = 4096,
    LINE_BYTES = 64,
    INBOX_BYTES = 8192, /* the longest message, and room to copy it in whole lines */
    OUTBOX_SLOTS = 2 * BATCH,
    BUFFERS_BYTES = INBOX_BYTES + OUTBOX_SLOTS * LARGE_BYTES,
};

static const double warmup_share = 0.25;

/* What the compared rings carry: a cache line, of which 56 bytes are written and read. */
struct entry {
    uint64_t header; /* left to the ring */
    uint64_t words[7];
};

/* Messages carry their numbers, and every receiver checks each of them. */
struct sequence {
    uint64_t count;
    uint64_t wrong;
};

static ALWAYS_INLINE void sequence_take(struct sequence *sequence, uint64_t number)
{
    sequence->wrong |= number ^ sequence->count++;
}

static ALWAYS_INLINE void sequence_take_bytes(struct sequence *sequence, const void *bytes)
{
    uint64_t number;

    memcpy(&number, bytes, sizeof number);
    sequence_take(sequence, number);
}

/* One side's private memory. A message is sent from here, and copied out to here. It ends in its number. */
struct buffers {
    size_t bytes; /* of each message */
    char *inbox;  /* the start of all MAIL_BYTES */
    char *outbox; /* OUTBOX_SLOTS messages */
};

static inline struct buffers buffers_open(const struct trial *trial)
{
    const size_t bytes = trial->contender->bytes;
    char *memory = allocate(1, BUFFERS_BYTES);

    return (struct buffers){bytes ? bytes : sizeof(uint64_t), memory, memory + INBOX_BYTES};
}

/* Returns the message, which is in that slot of the outbox. */
static ALWAYS_INLINE char *buffers_write(const struct buffers *buffers, size_t slot, uint64_t number)
{
    char *message = buffers->outbox + slot * buffers->bytes;

    memcpy(message + buffers->bytes - sizeof number, &number, sizeof number);
    return message;
}

/* A lone number is spared the call, which would be a tenth of a message's time in the fastest streams. */
static ALWAYS_INLINE void buffers_copy_out(const struct buffers *buffers, const void *message, size_t length)
{
    if (length == sizeof(uint64_t))
        memcpy(buffers->inbox, message, sizeof(uint64_t));
    else
        memcpy(buffers->inbox, message, length);
}

static ALWAYS_INLINE void sequence_take_inbox(struct sequence *sequence, const struct buffers *buffers)
{
    sequence_take_bytes(sequence, buffers->inbox + buffers->bytes - sizeof(uint64_t));
}

static ALWAYS_INLINE void entry_fill(struct entry *entry, uint64_t number)
{
    uint64_t *words = entry->words;

    words[0] = words[1] = words[2] = words[3] = words[4] = words[5] = words[6] = number;
}

static ALWAYS_INLINE uint64_t entry_number(const struct entry *entry)
{
    const uint64_t *words = entry->words;

    return words[0] ^ words[1] ^ words[2] ^ words[3] ^ words[4] ^ words[5] ^ words[6];
}

static inline void sequence_check(const struct trial *trial, const struct sequence *sequence)
{
    if (sequence->wrong)
        trial_fail(trial, "of %" PRIu64 " messages, some arrived wrong or out of order", sequence->count);
}

/* Does what it can without waiting for long, and returns how many operations that finished. */
typedef uint64_t step_function(void *state);

/* `trip` makes one whole round trip. */
static ALWAYS_INLINE void time_round_trips(const struct trial *trial, void (*trip)(void *state), void *state)
{
    struct histogram *histogram = allocate(1, sizeof *histogram);
    const double trial_ns = trial->setup->trial_s * 1e9;

    trial_begin(trial);
    trip(state); /* it may have to wait for the responder to wake */
    for (int is_warm = 0; is_warm <= 1; is_warm++) {
        memset(histogram, 0, sizeof *histogram);
        const uint64_t deadline_ticks =
            clock_ticks_after(clock_ticks(), trial_ns * (is_warm ? 1 : warmup_share));

        for (uint64_t end_ticks = 0; end_ticks < deadline_ticks;) {
            const uint64_t start_ticks = clock_ticks();

            trip(state);
            end_ticks = clock_ticks();
            histogram_record(histogram, clock_ns_between(start_ticks, end_ticks));
        }
    }
    trial->shared->measurement.round_trip = *histogram;
    free(histogram);
}

/*
 * Between a sender and its receiver lie a few thousand messages at most, before the turn as after it. So what
 * one sent in the turn, the other took.
 */
static ALWAYS_INLINE void time_stream(const struct trial *trial, step_function *step, void *state)
{
    const unsigned steps = trial->contender->bytes >= LARGE_BYTES ? 1 : STEPS_PER_CLOCK_CHECK;
    const double trial_ns = trial->setup->trial_s * 1e9;

    trial_begin(trial);
    for (int is_warm = 0; is_warm <= 1; is_warm++) {
        const uint64_t start_ticks = clock_ticks();
        const uint64_t deadline_ticks =
            clock_ticks_after(start_ticks, trial_ns * (is_warm ? 1 : warmup_share));
        uint64_t ops = 0, end_ticks;

        do {
            for (unsigned i = 0; i < steps; i++)
                ops += step(state);
        } while ((end_ticks = clock_ticks()) < deadline_ticks || ops == 0);
        trial->shared->measurement.ops_per_s =
            (double)ops * 1e9 / (double)clock_ns_between(start_ticks, end_ticks);
    }
}

/* Ends the initiator's part, once the responder has all that was sent. `progress` may be NULL. */
static ALWAYS_INLINE void finish_sending(const struct trial *trial, uint64_t sent,
                                         void (*progress)(void *state), void *state)
{
    trial->shared->sent = sent;
    while (!trial->shared->all_taken) {
        if (progress)
            progress(state);
    }
}

/* The responder's whole part. `progress` adds to the tally whatever has come. */
static ALWAYS_INLINE void receive_all(const struct trial *trial, const struct sequence *sequence,
                                      void (*progress)(void *state), void *state)
{
    struct shared *shared = trial->shared;

    trial_begin(trial);
    while (sequence->count < atomic_load_explicit(&shared->sent, memory_order_relaxed))
        progress(state);
    sequence_check(trial, sequence);
    shared->all_taken = true;
}

#endif
