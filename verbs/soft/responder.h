/*
 * Does for a peer what a NIC would: checks its one-sided requests, carries them out, and keeps the replies
 * until the provider has room to send them. Runs on the poller. A region is looked up again for every chunk,
 * so a slow peer can never hold one.
 *
 * A request names memory in one of three ways:
 *
 *     a descriptor   the region's `shm_key`, which has more than 32 bits, and an offset
 *     a token        the region's slot, and an offset from an address that only `shm_key` tells
 *     a window       a key with WINDOW_KEY_BIT, and an offset into the window
 */
#pragma once

#include "verbs/provider.h"
#include "verbs/soft/request.h"

#define WINDOW_KEY_BIT (UINT32_C(1) << 31)

enum {
    RESPONDER_DEPTH = 16, /* reads and atomics that a peer may have unanswered; peers must agree on it */
};

_Static_assert((int)RESPONDER_DEPTH <= RESULTS_KEPT, "a tally has the result of every unanswered atomic");

/* What the peer is still owed for a read or an atomic. */
struct reply {
    uint32_t sequence;
    bool is_value; /* an atomic's, and so in `values` */
    uint64_t values[MASKED_WORDS_MAX];
    uint64_t key;
    uint64_t offset;
    uint64_t left;
};

/* One connection's, owned by its poller. Set the first four fields, and zero the rest. */
struct responder {
    const struct region_holds *holds;
    const struct connection *connection;
    uint32_t access;     /* the rights that the peer may use */
    struct tally *tally; /* keeps the results of atomics, if the channel can resume; or NULL */
    uint32_t nics;       /* the bit of the connection's domain, if it is a NIC's: a region must be in that */
    uint32_t held;       /* the slot of the region that is in use */
    uint32_t first_reply;
    uint32_t reply_count;
    struct reply replies[RESPONDER_DEPTH];
};

/* These return 0, or the status with which the connection must end: -EACCES if the peer may not do that. */
int responder_write(struct responder *responder, uint64_t key, uint64_t offset, const uint8_t *bytes,
                    uint32_t length, uint64_t rest /* of the write, from `offset` on */);
/* For a read or an atomic. `sequence` goes into its reply, and a masked atomic has a struct masked_operands.
 */
int responder_read(struct responder *responder, enum op_kind kind, uint32_t sequence,
                   const struct request_details *request, const void *operands);

/* For a write whose bytes the caller places. Returns NULL, or the target with the region `held`. */
uint8_t *responder_hold_target(struct responder *responder, uint64_t key, uint64_t offset, uint64_t length);

/* Whether the peer may write the `length` bytes before the offset `end`, as it says that it has. */
bool responder_may_have_written(struct responder *responder, uint64_t key, uint64_t end, uint64_t length);

/* `reply_count` must not be 0. */
INLINE struct reply *responder_oldest(struct responder *responder)
{
    return &responder->replies[responder->first_reply % RESPONDER_DEPTH];
}

/* Returns the next bytes of the oldest reply with their region held, or NULL if the region has gone. */
const uint8_t *responder_hold_chunk(struct responder *responder, uint32_t length);
/* Drops that hold. Returns whether the reply is now wholly sent, and so removed. */
bool responder_drop_chunk(struct responder *responder, uint32_t length, bool is_sent);

/* The token of a byte of a region that has a `shm_key`. Any thread, while the region cannot end. */
struct peal_token responder_token(const struct region *region, uint64_t offset);
/* The `windows_open` of a provider that has a responder. */
int responder_windows_open(const struct domain *domain, struct windows *windows);

/* For the peer's side: addresses a region as a responder expects. */
void responder_import(const struct descriptor *descriptor, struct import *import);
