/* The calls of the API that are made to fail. */
#pragma once

#include "tests/faults/resources/stage.h"

struct scene {
    const char *name;  /* NULL ends a list */
    void (*set)(void); /* nothing fails in here */
    /*
     * Makes the calls, and uses what they made. Returns 0, or the first negative errno; it can then be played
     * again on the same stage.
     */
    int (*play)(void);
    /* A call that must have been made to fail, on each fabric. With NULL, the scene is not for there. */
    const char *on_shm, *on_nic, *on_tcp, *on_efa;
    void (*strike)(void); /* before the stage is closed; may be NULL */
    /* Its peer offers us a shm link before we have one, so that we have nowhere to keep why we dropped it. */
    bool is_called_first;
    bool needs_rdma_cm; /* which only a guest has, so it is played only when it is named */
    /* Heap blocks that a failed attempt may leave with a slot of a table, for that slot's next user. */
    int64_t spare_blocks;
};

extern const struct scene opening_scenes[], connecting_scenes[], memory_scenes[], group_scenes[],
    ring_pair_scenes[], task_scenes[], feed_scenes[];
