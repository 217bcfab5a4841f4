/*
 * Two runtimes joined by shm, each with a direct poller, for scenarios that use the public API. A party is
 * one queue. It numbers its messages, and checks that each that it gets is the next, and whole.
 */
#pragma once

#include "tests/stress/ordering/model/model.h"
#include "tests/support/pair.h"

struct party {
    struct end end;
    uint32_t submitted;
    uint32_t completed;
    uint32_t received;
    bool sleeps;
    uint64_t value; /* of its last completion */
};

/* `ringed` has rings to a's poller, if it is asked for. */
extern struct party a, b, ringed;

void parties_open(bool may_sleep, const struct pair_options *options);
/* A second channel from a to b, whose events go to `ringed`. It may use all of that queue's depth. */
void parties_add_ringed(uint32_t depth);
/* A second channel from a to b, on their own queues. Returns a's handle. */
struct peal_channel parties_add_channel(const struct pair_options *options);
/* Leaves nothing in flight, and no other thread. */
void parties_hold_still(void);

/* Each flushes. */
void party_send(struct party *party, size_t length);
void party_send_slice(struct party *party, struct memory source);
void party_submitted(struct party *party, int64_t ticket);
/* Takes what has come, and releases it. */
void party_reap(struct party *party, int64_t timeout_ns);
/* Reaps until it may sleep. */
void party_sleep(struct party *party);
/* For `finish`: steps every party, but one that sleeps only if it has been woken, until all is complete. */
void parties_finish(void);
/* For `tidy`. */
void parties_clear_signals(void);

#define PARTY_SCENARIO(name, set_up_function, finish_function, ...)                                    \
    SCENARIO(name, .set_up = (set_up_function), .threads = {__VA_ARGS__}, .finish = (finish_function), \
             .tidy = parties_clear_signals, .outcomes = OUTCOMES(0, 1))
