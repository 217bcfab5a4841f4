/*
 * A station is where a runtime exchanges datagrams with its cm:// peers: one for each domain and partition,
 * whatever the number of channels. The control thread's.
 */
#ifndef PEAL_RUNTIME_CONNECT_CM_UD_SERVICE_H
#define PEAL_RUNTIME_CONNECT_CM_UD_SERVICE_H

#include "runtime/connect/cm/ud_message.h"
#include "runtime/control/channel_control.h"
#include "verbs/nic/nic.h"

struct station;
/* A peer's station, as one of ours reaches it. */
struct contact;

typedef void notice_hearer(struct connection *connection, const struct cm_notice *notice);

/* Finds or opens the station for a connection's path, and names it in the connection's endpoint. */
int station_take(struct list *stations, struct connection *connection, const struct nic_path *path,
                 notice_hearer *hearer, struct station **taken);
void station_catch_up(struct station *station);
void stations_close_all(struct list *stations);

/* From here until contact_leave(), the connection fails if the peer falls silent. */
int contact_join(struct station *station, struct connection *connection, const struct nic_path *path,
                 const struct endpoint *peer, struct contact **joined);
void contact_leave(struct connection *connection);
void contact_tell(struct contact *contact, const struct connection *connection, enum notice_kind kind);

#endif
