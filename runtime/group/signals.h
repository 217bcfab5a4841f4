/* What the ranks tell each other on their control channels, and the state that it adds up to. */
#pragma once

#include "runtime/group/formats.h"
#include "runtime/group/state.h"

enum {
    ROUNDS_MAX = 10,
    GATHER_KEY = 0,
};

_Static_assert(1 << ROUNDS_MAX >= PEAL_RANKS_MAX, "a round doubles the distance");

/* All barriers of one set of ranks, or all of a group's all-gathers. Each is numbered from 1: its epoch. */
struct series {
    struct list node;
    uint64_t key;
    uint64_t epoch; /* the latest that this rank has entered */
    bool inside;    /* this rank has not finished that epoch */
    uint32_t unfinished_sends;
    uint32_t rounds_sent;
    uint64_t heard[ROUNDS_MAX]; /* the latest epoch in which each round's signal came */
    /* A lost member ends the series, from the first epoch that the member did not finish. */
    uint64_t broken_epoch;
    uint32_t culprit;
    int cause;
    bool has_told; /* SIGNAL_BROKEN has been sent to the other members */
};

/* Finds or creates a series. Without memory, sets the message and returns NULL. */
struct series *series_find(struct peal_group *group, uint64_t key);
/* Records that a lost rank has ended the series, unless one did so in an earlier epoch. */
void series_break(struct series *series, uint64_t epoch, uint32_t culprit, int cause);

static inline bool series_is_broken(const struct series *series)
{
    return series->cause != 0 && series->epoch >= series->broken_epoch;
}

/* Returns 0, or -ENOMEM with the message set. */
int contribution_start(struct contribution *contribution, uint64_t epoch, uint32_t length);
void contribution_free(struct contribution *contribution);

/* Sends in the series' current epoch. False means no room yet. A signal to a lost rank is dropped. */
bool signal_send(struct peal_group *group, struct series *series, uint32_t rank, struct signal signal,
                 const void *piece, size_t length);
/* Takes in one completion of the group's queue. */
void signals_take(struct peal_group *group, const struct peal_completion *completion);
/* Flushes, waits for a first completion, and takes in all that have come. */
void signals_take_all(struct peal_group *group, int64_t timeout_ns);
