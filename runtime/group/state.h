/* A group's state. All of it belongs to the thread that is making a call on the group. */
#ifndef PEAL_RUNTIME_GROUP_STATE_H
#define PEAL_RUNTIME_GROUP_STATE_H

#include <peal.h>

#include "runtime/control/attachment.h"

enum {
    NO_RANK = UINT16_MAX,
    /* Signals to one rank that may be unfinished, and buffers for those from it. */
    SIGNAL_WINDOW = 16,
};

/* What one rank gives to one all-gather. */
struct contribution {
    uint64_t epoch;
    uint8_t *bytes;
    uint32_t length;
    uint32_t filled;
};

/* A rank, as this one knows it. This one has an entry too, without channels. */
struct member {
    struct peal_channel channel; /* the application's */
    struct peal_channel control; /* the group's own; its tag is the rank */
    bool connected;              /* `control` is, or was */
    int status;                  /* why it has ended */
    int64_t lost_ns;             /* and when that was noticed */
    /* By the parity of their epoch: it cannot finish an all-gather without us, so is at most one ahead. */
    struct contribution contributions[2];
    uint32_t pieces_sent; /* to it, in the current all-gather */
};

struct peal_group {
    struct attachment attachment;
    struct peal_runtime *runtime;
    struct peal_queue *queue;
    uint32_t rank;
    uint32_t ranks;
    uint32_t lost; /* members with a status */
    uint32_t culprit;
    struct member *members;
    uint32_t *everyone; /* 0, 1, 2 and so on */
    uint32_t *subset;   /* room to sort a barrier's members */
    struct list series; /* the most recently used last */
};

#endif
