/*
 * The timed loops, which run in a turn's processes. Every contender's step is compiled into the same loop,
 * so each pays for the same clock readings and for nothing else.
 */
#ifndef PERF_BENCH_TRIAL_LOOPS_H
#define PERF_BENCH_TRIAL_LOOPS_H

#include "perf/bench/trial/turn.h"
#include "perf/common/harness/clock.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define TIGHT static inline __attribute__((always_inline))

enum {
    BATCH = 16,             /* of every contender that batches */
    STEPS_PER_GLANCE = 256, /* at the clock, unless a step is a large copy */
    LARGE_BYTES = 4096,
    LINE_BYTES = 64,
    INBOX_BYTES = 8192, /* the longest message, and room to copy it in whole lines */
    OUTBOX_SLOTS = 2 * BATCH,
    MAIL_BYTES = INBOX_BYTES + OUTBOX_SLOTS * LARGE_BYTES,
};

static const double warmup_share = 0.25;

/* What the compared rings carry: a cache line, of which 56 bytes are written and read. */
struct entry {
    uint64_t header; /* left to the ring */
    uint64_t words[7];
};

/* Messages carry their numbers, and every receiver checks each of them. */
struct tally {
    uint64_t count;
    uint64_t wrong;
};

TIGHT void tally_take(struct tally *tally, uint64_t number)
{
    tally->wrong |= number ^ tally->count++;
}

TIGHT void tally_take_bytes(struct tally *tally, const void *bytes)
{
    uint64_t number;

    memcpy(&number, bytes, sizeof number);
    tally_take(tally, number);
}

/* One side's private memory. A message is sent from here, and copied out to here. It ends in its number. */
struct mail {
    size_t bytes; /* of each message */
    char *inbox;  /* the start of all MAIL_BYTES */
    char *outbox; /* OUTBOX_SLOTS messages */
};

static inline struct mail mail_open(const struct turn *turn)
{
    const size_t bytes = turn->contender->bytes;
    char *memory = allocate(1, MAIL_BYTES);

    return (struct mail){bytes ? bytes : sizeof(uint64_t), memory, memory + INBOX_BYTES};
}

/* Returns the message, which is in that slot of the outbox. */
TIGHT char *mail_write(const struct mail *mail, size_t slot, uint64_t number)
{
    char *message = mail->outbox + slot * mail->bytes;

    memcpy(message + mail->bytes - sizeof number, &number, sizeof number);
    return message;
}

/* A lone number is spared the call, which would be a tenth of a message's time in the fastest streams. */
TIGHT void mail_copy_out(const struct mail *mail, const void *message, size_t length)
{
    if (length == sizeof(uint64_t))
        memcpy(mail->inbox, message, sizeof(uint64_t));
    else
        memcpy(mail->inbox, message, length);
}

TIGHT void tally_take_inbox(struct tally *tally, const struct mail *mail)
{
    tally_take_bytes(tally, mail->inbox + mail->bytes - sizeof(uint64_t));
}

TIGHT void entry_fill(struct entry *entry, uint64_t number)
{
    uint64_t *words = entry->words;

    words[0] = words[1] = words[2] = words[3] = words[4] = words[5] = words[6] = number;
}

TIGHT uint64_t entry_number(const struct entry *entry)
{
    const uint64_t *words = entry->words;

    return words[0] ^ words[1] ^ words[2] ^ words[3] ^ words[4] ^ words[5] ^ words[6];
}

static inline void tally_check(const struct turn *turn, const struct tally *tally)
{
    if (tally->wrong)
        turn_fail(turn, "of %" PRIu64 " messages, some arrived wrong or out of order", tally->count);
}

/* Does what it can without waiting for long, and returns how many operations that finished. */
typedef uint64_t step_function(void *state);

/* `trip` makes one whole round trip. */
TIGHT void time_round_trips(const struct turn *turn, void (*trip)(void *state), void *state)
{
    struct histogram *histogram = allocate(1, sizeof *histogram);
    const double turn_ns = turn->arena->turn_s * 1e9;

    turn_begin(turn);
    trip(state); /* it may have to wait for the responder to wake */
    for (int is_warm = 0; is_warm <= 1; is_warm++) {
        memset(histogram, 0, sizeof *histogram);
        const uint64_t deadline_ticks =
            clock_ticks_after(clock_ticks(), turn_ns * (is_warm ? 1 : warmup_share));

        for (uint64_t end_ticks = 0; end_ticks < deadline_ticks;) {
            const uint64_t start_ticks = clock_ticks();

            trip(state);
            end_ticks = clock_ticks();
            histogram_record(histogram, clock_ns_between(start_ticks, end_ticks));
        }
    }
    turn->stage->reading.round_trip = *histogram;
    free(histogram);
}

/*
 * Between a sender and its receiver lie a few thousand messages at most, before the turn as after it. So what
 * one sent in the turn, the other took.
 */
TIGHT void time_stream(const struct turn *turn, step_function *step, void *state)
{
    const unsigned steps = turn->contender->bytes >= LARGE_BYTES ? 1 : STEPS_PER_GLANCE;
    const double turn_ns = turn->arena->turn_s * 1e9;

    turn_begin(turn);
    for (int is_warm = 0; is_warm <= 1; is_warm++) {
        const uint64_t start_ticks = clock_ticks();
        const uint64_t deadline_ticks =
            clock_ticks_after(start_ticks, turn_ns * (is_warm ? 1 : warmup_share));
        uint64_t ops = 0, end_ticks;

        do {
            for (unsigned i = 0; i < steps; i++)
                ops += step(state);
        } while ((end_ticks = clock_ticks()) < deadline_ticks || ops == 0);
        turn->stage->reading.ops_per_s = (double)ops * 1e9 / (double)clock_ns_between(start_ticks, end_ticks);
    }
}

/* Ends the initiator's part, once the responder has all that was sent. `progress` may be NULL. */
TIGHT void finish_sending(const struct turn *turn, uint64_t sent, void (*progress)(void *state), void *state)
{
    turn->stage->sent = sent;
    while (!turn->stage->all_taken) {
        if (progress)
            progress(state);
    }
}

/* The responder's whole part. `progress` adds to the tally whatever has come. */
TIGHT void take_all(const struct turn *turn, const struct tally *tally, void (*progress)(void *state),
                    void *state)
{
    struct stage *stage = turn->stage;

    turn_begin(turn);
    while (tally->count < atomic_load_explicit(&stage->sent, memory_order_relaxed))
        progress(state);
    tally_check(turn, tally);
    stage->all_taken = true;
}

#endif
