/*
 * A trunk is the one TCP connection that a runtime keeps for all the rdma:// channels that it has dialed to
 * another. It carries heartbeats and goodbyes, and its end says that the peer has gone. The control thread's.
 *
 * The socket of the first handshake becomes the trunk, and the listener's first beat confirms that. A later
 * handshake ends with a JOIN on the trunk, so that its goodbye cannot overtake it. The dialing side closes a
 * trunk that has no channels.
 */
#ifndef PEAL_RUNTIME_CONNECT_SOCKET_CONTROL_SOCKET_H
#define PEAL_RUNTIME_CONNECT_SOCKET_CONTROL_SOCKET_H

#include "runtime/control/channel_control.h"

enum trunk_side {
    TRUNK_DIALED,
    TRUNK_ACCEPTED,
};

/* The newest to a joined connection's peer, or NULL. */
struct trunk *trunk_find(const struct connection *connection, enum trunk_side side);
bool trunk_is_confirmed(const struct trunk *trunk);

/* Each puts a joined connection on a trunk. If the first succeeds, it takes the socket and leaves -1. */
int trunk_open(struct connection *connection, int *fd, enum trunk_side side);
void trunk_join(struct trunk *trunk, struct connection *connection);
/* Tells the peer how a stopped channel has ended. */
void trunk_leave(struct connection *connection);
/* The same, on a handshake's socket that will never be a trunk. */
void trunk_decline(const struct connection *connection, int fd);

/* Takes what has come so far. The trunk may be gone afterwards. */
void trunk_hear(struct trunk *trunk);

void trunks_close_all(struct peal_runtime *runtime);

#endif
