/* One rdma_cm connection, from its request until its channel stops. The control thread's. */
#pragma once

#include "runtime/connect/cm/cm.h"
#include "runtime/connect/cm/context.h"
#include "runtime/connect/cm/proof.h"
#include "runtime/connect/cm/service.h"
#include "verbs/net/wire.h"

struct cm_connection {
    struct cm_id cm_id;
    struct channel_control *control; /* NULL until a request is accepted */
    struct handshake handshake;
    bool is_plain;
    bool is_client;
    struct private_data private_data; /* for the peer */
    struct address *address;          /* a client's, until the handshake is over */
    uint32_t choice;
    struct connect_request caller; /* a listener's */
    struct cm_proof proof;

    struct nic_endpoint peer; /* what rdma_cm and the request tell */
    struct endpoint welcome;  /* a client's: the endpoint in a peal listener's reply */
    uint32_t peer_asks;
    struct nic_path path;
    uint32_t path_mtu;
    struct cm_service *service; /* NULL with a plain peer */
    uint32_t peer_control_qp;   /* the peer's RC one; 0 from release 0.1 */
    struct cm_peer *fresh_peer; /* has this end's RC one, until the handshake is over */
    struct cm_peer
        *cm_peer; /* the one that the channel has joined; NULL until the peer's endpoint is known */
    struct cm_sequel parting; /* after a goodbye */
    struct timer repeat;      /* of a client's READY */
    struct timer grace;       /* for a goodbye that the disconnection overtook */
};

/* Makes it the channel's carrier, which frees it as it hangs up. */
void cm_connection_begin(struct cm_connection *cm, struct channel_control *control, int64_t timeout_ns);
void cm_connection_free(struct cm_connection *cm);

/*
 * Connects the queue pair along rdma_cm's path, as handshake_connect() does. `peer` has a peal peer's MTU,
 * and the read depth.
 */
int cm_connection_wire(struct cm_connection *cm, struct channel_control *control,
                       void (*then)(struct handshake *handshake, int result));
/* Has rdma_cm carry the QP's ECE: in a request the options that it offers, and in a reply those agreed. */
void cm_connection_tell_ece(const struct cm_connection *cm, const struct channel_control *control);
/* Makes the control QP that this end offers a peal peer, unless it has one. */
int cm_connection_offer_control(struct cm_connection *cm, struct channel_control *control);
/* Once the channel's QP is connected: connects that one too, or turns to UD if the peer has offered none. */
int cm_connection_reach_control(struct cm_connection *cm, struct channel_control *control);
/* Takes the peer's endpoint; NULL for a plain peer. */
int cm_connection_agree(struct cm_connection *cm, struct channel_control *control,
                        const struct endpoint *peer);

/* The parameters of a request or a reply, without their private data. */
struct rdma_conn_param cm_connection_parameters(const struct channel_control *control);
/* What a plain peer sent, with rdma_cm's padding. */
struct private_data cm_connection_plain_data(const struct cm_event *event);
/* Describes a WIRE_CM_HELLO in both directions. That of release 0.1 ends before `control_qp`, which is then
 * 0. */
void cm_connection_hello_fields(struct wire *wire, uint32_t *mtu, struct private_data *data,
                                uint32_t *control_qp);

/* Takes an event that has no part in setting up: each ends the channel, or means nothing. */
void cm_connection_hear_end(struct cm_connection *cm, const struct cm_event *event);
