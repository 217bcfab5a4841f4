/* A group's state. All of it belongs to the thread that is making a call on the group. */
#pragma once

#include <peal.h>

#include "runtime/control/attachment.h"
#include "verbs/net/wire.h"

enum {
    NO_RANK = UINT16_MAX,
    /* The send and receive depth of each control channel. */
    SIGNAL_WINDOW = 16,
};

/* What one rank gives to one all-gather. */
struct contribution {
    uint64_t epoch;
    uint8_t *bytes;
    uint32_t length;
    uint32_t filled;
};

/* What this process knows of a rank. Its own rank has an entry too, without channels. */
struct member {
    struct peal_channel channel; /* the application's */
    struct peal_channel control; /* the group's own; its tag is the rank */
    bool connected;              /* `control` has connected, though it may have ended since */
    int status;                  /* why `control` has ended, or 0 */
    int64_t lost_ns;             /* and when that was noticed */
    /* By the parity of their epoch: a rank cannot finish an all-gather alone, so is at most one ahead. */
    struct contribution contributions[2];
    uint32_t pieces_sent; /* to this rank, in the current all-gather */
};

struct peal_group {
    struct attachment attachment;
    struct peal_runtime *runtime;
    struct peal_queue *queue;
    uint32_t rank;
    uint32_t ranks;
    uint32_t lost;    /* members with a status */
    uint32_t culprit; /* the rank that the last collective failed on, or NO_RANK */
    struct member *members;
    uint32_t *everyone; /* 0, 1, 2 and so on */
    uint32_t *subset;   /* room to sort a barrier's members */
    struct list series; /* the most recently used last */
    struct wire wire;   /* scratch space for formats.h */
};
