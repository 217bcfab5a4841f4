/* Joins a channel to its peer's endpoint: on the control thread, or on any other while it is pinned. */
#ifndef PEAL_RUNTIME_CONNECT_HANDSHAKE_JOIN_H
#define PEAL_RUNTIME_CONNECT_HANDSHAKE_JOIN_H

#include "runtime/control/channel_control.h"

/* Before it joins. `route` is this host's address on the way to the peer. */
int channel_take_route(struct channel_control *control, const struct in6_addr *route);
/* Never waits for the peer. Afterwards the channel can receive. */
int channel_join(struct channel_control *control, const struct endpoint *peer);
/* The two halves of that, for rdma_cm and plain verbs peers. The first connects the QP. */
int channel_connect(struct channel_control *control, const struct endpoint *peer, bool is_peal);
void channel_agree(struct channel_control *control, const struct endpoint *peer, bool is_peal);
/* What is assumed of a peer that is not peal. */
struct endpoint channel_plain_peer(const struct channel_control *control);
/* Lets a joined channel post. */
void channel_start(struct channel_control *control);

#endif
