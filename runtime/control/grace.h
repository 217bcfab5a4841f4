/*
 * Finds out, without waiting, when no poller can still be reading a replaced queue table. Runs on the control
 * thread.
 *
 * A poller that answers a message has left its table. So has one whose thread is busy elsewhere, and is seen
 * to be outside a read section. Where membarrier() is refused that cannot be seen, and only its answer
 * counts.
 */
#ifndef PEAL_RUNTIME_CONTROL_GRACE_H
#define PEAL_RUNTIME_CONTROL_GRACE_H

#include "pollers/state/poller.h"

struct grace {
    uint64_t sync; /* the number of the message */
    int64_t began_ns;
};

/* Under the runtime's lock. */
void grace_begin(struct grace *grace, struct poller_set *set);
bool grace_is_over(const struct grace *grace, const struct poller_set *set);

#endif
