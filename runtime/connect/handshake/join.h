/* Joins a channel to its peer's endpoint: on the control thread, or on any other while it is pinned. */
#pragma once

#include "runtime/control/channel_control.h"

/* Before it joins. `route` is this host's address on the way to the peer. */
int channel_take_route(struct channel_control *control, const struct in6_addr *route);
/*
 * For a prepared channel, on the application's thread. Afterwards the channel can receive. It never waits for
 * the peer's process, but on RoCE waits up to the channel's timeout for the peer's MAC address.
 */
int channel_join(struct channel_control *control, const struct endpoint *peer, bool is_peal);
int refuse_unanswered_neighbour(void);
/* The steps of that. The second connects the QP, and gives -EAGAIN as a provider's connect() does. */
int channel_check_peer(const struct channel_control *control, const struct endpoint *peer);
int channel_connect(struct channel_control *control, const struct endpoint *peer, bool is_peal);
void channel_agree(struct channel_control *control, const struct endpoint *peer, bool is_peal);
/* What is assumed of a peer that is not peal. */
struct endpoint channel_plain_peer(const struct channel_control *control);
/* Lets a joined channel post. */
void channel_start(struct channel_control *control);
