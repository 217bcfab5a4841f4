/*
 * Grace periods: finds out, without waiting, when every poller has seen a change that was made under the
 * runtime's lock. Any thread but a poller's.
 *
 * A poller that answers a message has seen the change. One whose thread is busy elsewhere is interrupted with
 * membarrier() instead. Where that call is refused, only answers count. Each answer is announced on the
 * poller set's `progress`.
 */
#pragma once

#include "pollers/state/poller.h"

enum {
    /* For the pollers to answer, before every core of the process is interrupted. */
    GRACE_ANSWER_NS = 1000000,
};

enum grace_goal {
    GRACE_SEEN,       /* each poller's later loads see the change, and its earlier stores are visible */
    GRACE_TABLE_LEFT, /* and no poller is still reading a queue table that the change replaced */
};

struct grace {
    uint64_t sync; /* the number of the message */
    int64_t began_ns;
};

/* Under the runtime's lock. */
struct grace grace_begin(struct poller_set *set);
/* `lock` is the runtime's. This takes it, but never holds it while it interrupts the pollers. */
bool grace_is_over(const struct poller_set *set, pthread_mutex_t *lock, struct grace grace,
                   enum grace_goal goal);
