/*
 * The operations of a checked flow. Their kinds, lengths and bytes follow from their numbers, so both ends
 * know what to expect, and the target's memory shows afterwards how far each one got.
 */
#pragma once

#include "tests/support/concurrent.h"

/* One round, in order. The target answers each round when it has checked it. */
enum act {
    SHORT_SEND,
    LONG_WRITE,
    LONG_READ,
    FETCH_ADD,
    LONG_SEND,
    SHORT_WRITE,
    COMPARE_SWAP,
    NOTIFYING_WRITE,
    ROUND
};

enum {
    WINDOW = 4 * ROUND,    /* operations that may be unfinished or unanswered; each has a slot at both ends */
    SLOT_BYTES = 40 << 10, /* more than one of shm's chunks */
    MESSAGE_BYTES = 8192,  /* two of RoCE's largest packets */
    GUARD_BYTES = 64,      /* after a write, and checked with it */
};

enum outcome_kind {
    SUCCEEDED,
    MAY_ARRIVE,
    NEVER_SENT
};

/* What the initiator was told of its last WINDOW operations. */
struct account {
    uint64_t submitted;
    uint8_t outcomes[WINDOW];
    uint64_t unknown_atomics; /* in all: they got -ENOLINK, and so may have been applied or not */
};

/* The target's region. In shared memory, it outlives a target that is killed. */
struct ledger {
    uint64_t added;
    uint64_t swapped;
    _Atomic uint64_t heard; /* operations up to the last message, all checked */
    _Atomic bool closed;
    bool may_lack_atomics; /* its channel can resume */
    uint32_t longest;
    uint8_t slots[WINDOW][SLOT_BYTES];
};

/* How the failed operations of an account turned out. */
struct verdict {
    uint32_t never_sent;
    uint32_t lost;
    uint32_t partial;
    uint32_t arrived;
};

static inline enum act act_of(uint64_t number)
{
    return (enum act)(number % ROUND);
}

static inline bool act_writes(enum act act)
{
    return act == LONG_WRITE || act == SHORT_WRITE || act == NOTIFYING_WRITE;
}

static inline bool act_notifies(enum act act)
{
    return act == SHORT_SEND || act == LONG_SEND || act == NOTIFYING_WRITE;
}

/* `longest` is at most SLOT_BYTES - GUARD_BYTES. */
size_t script_length(uint64_t number, uint32_t longest);

void ledger_reset(struct ledger *ledger, uint32_t longest);
/* Checks the next message, and the writes before it. */
void ledger_hear(struct ledger *ledger, const struct peal_completion *message);
/* Fails if the target holds a byte that nobody sent. */
void ledger_check(const struct ledger *ledger);
/*
 * Fails unless the target has all that succeeded, and nothing that was never sent. A message that succeeded
 * is only with the target's transport, so it must have been heard only if the target `listened` to the end.
 */
struct verdict ledger_judge(const struct ledger *ledger, const struct account *account, bool listened);
