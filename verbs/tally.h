/*
 * What one end of a channel has taken from its peer, over all the channel's connections. The two ends
 * exchange tallies when they resume. The poller owns a tally, but for while its channel has no connection.
 */
#pragma once

#include "verbs/op.h"

enum {
    RESULTS_KEPT = 16, /* no fewer than the atomics that a peer can have unanswered */
};

/* The counts are modulo 2^32. */
struct tally {
    uint32_t messages; /* sends, and writes with immediate data */
    uint32_t atomics;  /* that peal itself has applied; those of a NIC cannot be counted */
    uint64_t results[RESULTS_KEPT][MASKED_WORDS_MAX]; /* of the last atomics, by their count */
};
