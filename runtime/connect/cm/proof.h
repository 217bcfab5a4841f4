/*
 * The exchange of verbs/net/secret.h over rdma_cm, on the control thread. A request names a queue pair, and
 * leaves room for no challenge before it, so a client makes two:
 *
 *     client    request    CHALLENGE, in the name of a queue pair that is never used
 *     listener  rejection  CHALLENGE, and a ticket by which it finds the session again
 *     client    request    the ticket, and a box with its MTU, private data and control QP
 *     listener  reply      a box with its WELCOME; or with a refusal, in a rejection
 *
 * The place is the listener's address and port, so a proof that is relayed from elsewhere fails.
 */
#pragma once

#include "runtime/connect/cm/context.h"
#include "runtime/control/channel_control.h"
#include "verbs/net/secret.h"

/* One end's. All zeroes has not begun. */
struct cm_proof {
    struct session session;
    uint32_t ticket;
    struct ibv_cq *decoy_cq; /* a client's, until it has the answer */
    struct ibv_qp *decoy;
};

/* A client's steps. The first encodes its request, and gives the number to name in it. */
int proof_challenge(struct cm_proof *proof, const struct domain *domain, struct wire *wire,
                    uint32_t *qp_number);
int proof_check_answer(struct cm_proof *proof, const struct secret *secret, const struct cm_event *event);
int proof_box_request(const struct cm_proof *proof, uint32_t mtu, const struct private_data *data,
                      uint32_t control_qp, uint8_t request[PEAL_PLAIN_REQUEST_MAX]);
/* Reads a reply or a rejection, as greeting_decode() does. */
int proof_read_welcome(const struct cm_proof *proof, const struct cm_event *event, struct endpoint *peer,
                       struct private_data *data);
void proof_forget(struct cm_proof *proof);

/* The sessions that a listener has begun. free() frees them. */
struct cm_tickets;
struct cm_tickets *tickets_make(int64_t timeout_ns);

/* A listener's steps. The first is session_answer() with a ticket; the second uses that up. */
int proof_answer(struct cm_tickets *tickets, const struct secret *secret, struct rdma_cm_id *id,
                 struct wire *wire);
int proof_unbox_request(struct cm_proof *proof, struct cm_tickets *tickets, const struct cm_event *event,
                        uint32_t *mtu, struct private_data *data, uint32_t *control_qp);
/* Boxes an encoded WELCOME for a reply or a rejection, which `box_bytes` tells apart. */
int proof_box_welcome(const struct cm_proof *proof, const struct wire *wire, uint8_t *box, size_t box_bytes);
