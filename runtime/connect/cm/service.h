/*
 * A UD service is where a runtime exchanges datagrams with its cm:// peers: one for each domain and
 * partition, whatever the number of channels. The control thread's.
 */
#ifndef PEAL_RUNTIME_CONNECT_CM_SERVICE_H
#define PEAL_RUNTIME_CONNECT_CM_SERVICE_H

#include "runtime/connect/cm/message.h"
#include "runtime/control/channel_control.h"
#include "verbs/nic/nic.h"

struct cm_service;
/* A peer's UD service, as one of ours reaches it. */
struct cm_peer;

typedef void cm_receiver(struct channel_control *control, const struct cm_message *message);

/* Finds or opens the UD service for a connection's path, and names it in the connection's endpoint. */
int cm_service_take(struct list *services, struct channel_control *control, const struct nic_path *path,
                    cm_receiver *receiver, struct cm_service **taken);
void cm_service_catch_up(struct cm_service *service);
void cm_services_close_all(struct list *services);

/* From here until cm_peer_leave(), the connection fails if the peer falls silent. */
int cm_peer_join(struct cm_service *service, struct channel_control *control, const struct nic_path *path,
                 const struct endpoint *peer, struct cm_peer **joined);
void cm_peer_leave(struct channel_control *control);
void cm_peer_tell(struct cm_peer *cm_peer, const struct channel_control *control, enum cm_message_kind kind);

#endif
