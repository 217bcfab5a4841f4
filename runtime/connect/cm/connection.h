/* A call is one rdma_cm connection, from its request until its channel stops. The control thread's. */
#ifndef PEAL_RUNTIME_CONNECT_CM_CONNECTION_H
#define PEAL_RUNTIME_CONNECT_CM_CONNECTION_H

#include "runtime/connect/cm/cm.h"
#include "runtime/connect/cm/context.h"
#include "runtime/connect/cm/proof.h"
#include "runtime/connect/cm/ud_service.h"
#include "verbs/net/wire.h"

struct cm_call {
    struct cm_party party;
    struct connection *connection; /* NULL until a request is accepted */
    struct meeting meeting;
    bool is_plain;
    bool is_client;
    struct private_data private_data; /* a client's */
    struct address *address;          /* likewise, while it meets */
    uint32_t choice;
    struct caller caller; /* a listener's */
    struct cm_proof proof;

    struct nic_endpoint peer; /* what rdma_cm and the request tell */
    uint32_t peer_asks;
    struct nic_path path;
    struct station *station; /* NULL with a plain peer */
    struct contact *contact; /* NULL until the peer's endpoint is known */
    struct timer repeat;     /* of a client's READY */
    struct timer grace;      /* for a goodbye that the disconnection overtook */
};

/* Gives it to a connection, which frees it by cm_hang_up(). */
void call_begin(struct cm_call *call, struct connection *connection, int64_t timeout_ns);
void call_free(struct cm_call *call);

/* Connects the queue pair along rdma_cm's path. `peer` has a peal peer's MTU, and the read depth. */
int call_wire(struct cm_call *call, struct connection *connection);
/* Takes the peer's endpoint; NULL for a plain peer. */
int call_agree(struct cm_call *call, struct connection *connection, const struct endpoint *peer);

/* The parameters of a request or a reply, without their private data. */
struct rdma_conn_param call_parameters(const struct connection *connection);
/* What a plain peer sent, with rdma_cm's padding. */
struct private_data call_plain_data(const struct cm_event *event);
/* Describes a WIRE_CM_HELLO in both directions. */
void call_hello_fields(struct wire *wire, uint32_t *mtu, struct private_data *data);

/* Takes an event that has no part in setting up: each ends the channel, or means nothing. */
void call_hear_end(struct cm_call *call, const struct cm_event *event);

#endif
