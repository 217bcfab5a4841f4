/* The fixture: a process for each rank, with memory that they and the test share. */
#pragma once

#include "tests/support/pair.h"

#include <stdatomic.h>
#include <sys/types.h>

enum {
    WORLD_MAX = 64,
    CARD_MAX = 512,
    TAG_BASE = 1000,
};

/* What the processes tell each other behind peal's back. */
struct board {
    atomic_uint marks[WORLD_MAX];
    atomic_uint count;
    atomic_uint step;
    atomic_uint cards_in;
    uint8_t cards[WORLD_MAX * CARD_MAX];
};

struct rank {
    uint32_t number;
    uint32_t ranks;
    struct board *board;
    struct peal_runtime *runtime;
    struct peal_queue *queue;
    struct peal_channel_options channel;
    struct peal_group_options options;
    struct peal_group *group;
};

typedef void rank_step(struct rank *rank);

enum mode {
    MODE_MIXED, /* odd ranks are direct */
    MODE_RING,
    MODE_DIRECT,
};

struct world {
    uint32_t ranks;
    uint32_t extras; /* further processes, numbered on from the ranks */
    enum mode mode;
    bool by_callback;
    bool automatic; /* the provider is auto, whatever is under test */
    int64_t peer_timeout_ns;
    uint32_t victims;   /* a bit for each rank that kills or stops itself */
    rank_step *before;  /* may change the options */
    rank_step *body;    /* has an open group */
    rank_step *instead; /* in place of opening the group, and of the body */
};

/* Runs the ranks, which must all succeed. */
void world_run(struct world world);

void rank_join(struct rank *rank);
/* Reaps the application's next completion that is not the opening of a channel. */
struct peal_completion rank_next(struct rank *rank);
/* Waits, without calling peal, until a word of the board has reached a value. */
void board_await(atomic_uint *word, uint32_t value);
