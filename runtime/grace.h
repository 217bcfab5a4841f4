/*
 * Finds out, without waiting, when no poller can still be reading a replaced queue table. Runs on the control
 * thread.
 *
 * A poller that answers a note has left its table. One whose thread is busy elsewhere takes a grace period
 * of liburcu's. That lasts as long as any read section of the host's, so a thread of its own waits for it.
 */
#ifndef PEAL_RUNTIME_GRACE_H
#define PEAL_RUNTIME_GRACE_H

#include "pollers/poller/poller.h"

struct grace {
    uint64_t sync; /* the number of the note */
    int64_t began_ns;
    struct errand *errand; /* shared with the waiting thread, if there is one */
};

/* These two are under the runtime's lock. */
void grace_begin(struct grace *grace, struct poller_set *set);
bool grace_is_over(const struct grace *grace, const struct poller_set *set);
/* For one that is not over. It does nothing until the pollers have had time, so call it again. */
void grace_hasten(struct grace *grace);
/* It need not be over. */
void grace_end(struct grace *grace);

#endif
