/*
 * What all drivers have in common, in a trial's processes: the numbered messages, and the loops around the
 * meter. Every contender's step is compiled into the same loop, so each pays for the same clock readings.
 */
#pragma once

#include "perf/bench/trial/trial.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    BATCH = 16,                  /* of every contender that batches */
    STEPS_PER_CLOCK_CHECK = 256, /* unless a step copies LARGE_BYTES or more */
    LARGE_BYTES = 4096,
    LINE_BYTES = 64,
    INBOX_BYTES = 8192, /* the longest message, and room to copy it in whole lines */
    OUTBOX_SLOTS = 2 * BATCH,
    BUFFERS_BYTES = INBOX_BYTES + OUTBOX_SLOTS * LARGE_BYTES,
};

/* What the compared rings carry: a cache line, of which 56 bytes are written and read. */
struct entry {
    uint64_t header; /* left to the ring */
    uint64_t words[7];
};

/* Messages carry their numbers, and every receiver checks each of them. */
struct sequence {
    uint64_t count;
    uint64_t wrong; /* not 0 once a number has been out of order */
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

/* One side's private memory, which messages are sent from and copied out to. Each ends in its number. */
struct buffers {
    size_t bytes; /* of each message */
    char *inbox;  /* the start of all BUFFERS_BYTES */
    char *outbox; /* OUTBOX_SLOTS messages */
};

static inline struct buffers buffers_open(void)
{
    const size_t bytes = trial.contender->bytes;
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

static inline void sequence_check(const struct sequence *sequence)
{
    if (sequence->wrong)
        die("of %" PRIu64 " messages, some arrived wrong or out of order", sequence->count);
}

/* The first round trip comes before the warm-up, since it may have to wait for the responder to wake. */
#define TIME_ROUND_TRIPS(trip)                           \
    for (trial_begin(), (trip); trial_next_phase(true);) \
    METER_ROUND_TRIPS(&trial.meter, trip)

/*
 * `step` does what it can without waiting for long. A sender's rate stands for its receiver's, since no more
 * than a few thousand messages lie between them, at the start as at the end.
 */
#define TIME_STREAM(step)                         \
    for (trial_begin(); trial_next_phase(false);) \
    METER_STREAM(&trial.meter, trial.contender->bytes >= LARGE_BYTES ? 1 : STEPS_PER_CLOCK_CHECK, step)

/* All that a responder does. `progress` adds to the sequence whatever has come. */
#define RECEIVE_ALL(sequence, progress)                                                       \
    do {                                                                                      \
        struct shared *shared = trial.shared;                                                 \
        trial_begin();                                                                        \
        while ((sequence)->count < atomic_load_explicit(&shared->sent, memory_order_relaxed)) \
            (progress);                                                                       \
        sequence_check(sequence);                                                             \
        shared->all_received = true;                                                          \
    } while (0)

/* Tells the responder how many messages to expect, and says whether it has them all. */
static inline bool all_received(uint64_t sent)
{
    if (trial.shared->sent != sent)
        trial.shared->sent = sent;
    return trial.shared->all_received;
}

/* For an initiator that need not make progress while it waits. */
static inline void finish_sending(uint64_t sent)
{
    while (!all_received(sent))
        continue;
}
