/*
 * A UD service is where a runtime exchanges datagrams with its cm:// peers: one for each domain and
 * partition, whatever the number of channels. The control thread's.
 */
#ifndef PEAL_RUNTIME_CONNECT_CM_UD_SERVICE_H
#define PEAL_RUNTIME_CONNECT_CM_UD_SERVICE_H

#include "runtime/connect/cm/ud_message.h"
#include "runtime/control/channel_control.h"
#include "verbs/nic/nic.h"

struct ud_service;
/* A peer's UD service, as one of ours reaches it. */
struct ud_peer;

typedef void ud_receiver(struct channel_control *control, const struct ud_message *message);

/* Finds or opens the UD service for a connection's path, and names it in the connection's endpoint. */
int ud_service_take(struct list *services, struct channel_control *control, const struct nic_path *path,
                    ud_receiver *receiver, struct ud_service **taken);
void ud_service_catch_up(struct ud_service *service);
void ud_services_close_all(struct list *services);

/* From here until ud_peer_leave(), the connection fails if the peer falls silent. */
int ud_peer_join(struct ud_service *service, struct channel_control *control, const struct nic_path *path,
                 const struct endpoint *peer, struct ud_peer **joined);
void ud_peer_leave(struct channel_control *control);
void ud_peer_tell(struct ud_peer *ud_peer, const struct channel_control *control, enum ud_message_kind kind);

#endif
