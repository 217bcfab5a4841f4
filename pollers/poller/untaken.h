/*
 * Finds accepted operations that are still in a submit ring, flushed or not. The poller knows nothing of them
 * yet, so whoever ends a channel, a remote or a region looks here first.
 */
#ifndef PEAL_POLLERS_POLLER_UNTAKEN_H
#define PEAL_POLLERS_POLLER_UNTAKEN_H

#include "pollers/state/poller.h"

enum handle_kind {
    HANDLE_CHANNEL, /* its receives do not count */
    HANDLE_REMOTE,
    HANDLE_REGION,
};

/*
 * Under the runtime's lock. Returns a ring pair of the poller's that holds an operation on this handle, or
 * NULL. It can miss only a submit that is running meanwhile.
 */
const struct ring_pair *untaken_find(const struct poller *poller, enum handle_kind kind, uint64_t id);
/* The same for a channel, on its poller and without the lock. */
bool untaken_on_channel(struct poller *poller, uint64_t channel_id);

#endif
