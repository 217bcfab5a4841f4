/* What barriers and all-gathers share: waiting, the deadline, and failing together. */
#pragma once

#include "runtime/group/signals.h"

/* One call's view of a series. */
struct collective {
    const char *name;
    struct peal_group *group;
    struct series *series;
    const uint32_t *members; /* ascending */
    uint32_t count;
    /* Sends what can be sent. Returns a rank to wait for, or NO_RANK if the collective is done. */
    uint32_t (*advance)(const struct collective *collective);
};

/* Begins each public call that runs a collective. */
int group_enter(struct peal_group *group);
/* Enters the next epoch, unless this rank is still inside the last, and runs it. Failure sets the message. */
int collective_run(const struct collective *collective, int64_t timeout_ns);
