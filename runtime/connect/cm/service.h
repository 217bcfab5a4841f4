/*
 * A service is where a runtime exchanges messages with its cm:// peers: one for each domain, whatever the
 * number of channels. It reaches a peer by an RC control QP, or one of release 0.1 by UD. The control
 * thread's.
 */
#pragma once

#include "runtime/connect/cm/control_qp.h"
#include "runtime/connect/cm/message.h"
#include "runtime/control/channel_control.h"

struct cm_service;
/* A peer's service, as one of ours reaches it. */
struct cm_peer;

/* `from` is NULL if the message came by UD. */
typedef void cm_receiver(struct channel_control *control, const struct cm_message *message,
                         struct cm_peer *from);

/* Finds or opens the service of a channel's domain. */
int cm_service_take(struct list *services, const struct channel_control *control, cm_receiver *receiver,
                    struct cm_service **taken);
void cm_service_catch_up(struct cm_service *service);
/* Counts the channels of other domains whose heartbeats go through this domain's service. */
uint32_t cm_services_count_channels(const struct list *services, const struct domain *domain);
/* Closes a domain's service, or with NULL all. Waits a moment for messages to leave. */
void cm_services_close(struct list *services, const struct domain *domain);

/* Makes a peer with an RC QP of its own, and names that in the channel's endpoint. cm_peer_drop() follows. */
int cm_peer_open(struct cm_service *service, struct channel_control *control, struct cm_peer **opened);
int cm_peer_connect(struct cm_peer *peer, const struct control_target *target);
/* Frees it soon, unless a channel has joined it: then it lasts as long as it has any. */
void cm_peer_drop(struct cm_peer *peer);
/* The newest that reaches this runtime in the same partition as `fresh`, and works; or else `fresh`. */
struct cm_peer *cm_peer_prefer_known(struct cm_peer *fresh, const struct runtime_id *id);
/* Whether a channel has joined it in this runtime's name. */
bool cm_peer_is(const struct cm_peer *peer, const struct runtime_id *id);

/* For release 0.1. Finds or opens the UD QP for a path, and names it in the channel's endpoint. */
int cm_service_use_ud(struct cm_service *service, struct channel_control *control,
                      const struct nic_path *path);
/* After that, finds or makes the peer of an endpoint. A channel must join it at once. */
int cm_peer_by_ud(struct cm_service *service, const struct nic_path *path, const struct endpoint *endpoint,
                  struct cm_peer **found);

/* From here until cm_peer_leave(), the channel fails if the peer falls silent. */
void cm_peer_join(struct cm_peer *peer, struct channel_control *control, const struct runtime_id *id);
void cm_peer_leave(struct channel_control *control);
void cm_peer_tell(struct cm_peer *peer, const struct channel_control *control, enum cm_message_kind kind);

/* Something to do once a peer has all that it was told, or never will. Removing `node` calls it off. */
struct cm_sequel {
    struct list node;
    void (*run)(struct cm_sequel *sequel); /* removes the node */
};

/* Returns false, and leaves the sequel alone, if there is nothing to wait for. */
bool cm_peer_await(struct cm_peer *peer, struct cm_sequel *sequel);
