/*
 * Finds peers that have frozen. A stopped process's NIC still acknowledges and its sockets stay open, so the
 * sign of life must come from its control thread: a count in each shm link, a record on an rdma:// peer's
 * control socket, and a message to a cm:// peer, however many channels that peer has.
 *
 * The control thread does not vouch for a poller that is stuck in a handler. It withholds the beats that
 * speak only for such pollers, and ends their other channels itself.
 */
#pragma once

#include "runtime/control/state.h"

void heartbeat_init(struct heartbeat *heartbeat);

/* Any thread. Makes the beats frequent enough for a peer with this peer_timeout. */
void heartbeat_keep_up_with(struct peal_runtime *runtime, uint64_t peer_timeout_ns);

/*
 * On the control thread. The peer's functions, `id` and `poller` are set. Removing its node ends the watch.
 */
void heartbeat_watch(struct peal_runtime *runtime, struct peer *peer);
