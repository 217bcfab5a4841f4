/*
 * A control socket is the one TCP connection that a runtime keeps for all the rdma:// channels that it has
 * dialed to another. It carries heartbeats and goodbyes, and its end says that the peer has gone. The control
 * thread's.
 *
 * The socket of the first handshake becomes the control socket, and the listener's first beat confirms that.
 * A later handshake ends with a JOIN on the control socket, so that its goodbye cannot overtake it. The
 * dialing side closes a control socket that has no channels.
 */
#pragma once

#include "runtime/control/channel_control.h"

enum control_socket_side {
    SIDE_DIALED,
    SIDE_ACCEPTED,
};

/* The newest to a joined channel's peer, or NULL. One from before an interruption may be stalled, so it is
 * not. */
struct control_socket *control_socket_find(const struct channel_control *control,
                                           enum control_socket_side side);
bool control_socket_is_confirmed(const struct control_socket *socket);

/* Each makes it a joined channel's carrier. If the first succeeds, it takes `fd` and leaves -1. */
int control_socket_open(struct channel_control *control, int *fd, enum control_socket_side side);
void control_socket_join(struct control_socket *socket, struct channel_control *control);
/* Tells the peer how a stopped channel has ended, on a handshake's socket that will never be a control
 * socket. */
void control_socket_decline(const struct channel_control *control, int fd);

/* Takes what has come so far. The control socket may be gone afterwards. */
void control_socket_hear(struct control_socket *socket);

void control_sockets_close_all(struct peal_runtime *runtime);
