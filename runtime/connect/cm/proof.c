/* Fits the proof of a secret into rdma_cm's private data. Runs on the control thread. */
#include "runtime/connect/cm/proof.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>

#include "ring/base/clock.h"
#include "runtime/connect/handshake/greeting.h"
#include "verbs/base/error.h"

/* So that no ticket reads as the start of a frame. */
#define TICKET_BIT UINT32_C(0x80000000)

enum {
    TICKETS_MAX = 1024, /* then the oldest is forgotten */
    REQUEST_BOX_BYTES = PEAL_PLAIN_REQUEST_MAX - sizeof(uint32_t),
};

struct cm_tickets {
    int64_t timeout_ns;
    uint32_t issued;
    struct ticket {
        uint32_t number;
        int64_t deadline_ns;
        struct session session;
    } all[TICKETS_MAX];
};

struct cm_place {
    struct in6_addr host;
    in_port_t port;
};

static struct binding binding_of(const struct sockaddr *listener, struct cm_place *bytes)
{
    (void)socket_address_as_gid(listener, &bytes->host);
    bytes->port = htons(socket_address_port(listener));
    return (struct binding){bytes, sizeof bytes->host + sizeof bytes->port};
}

static void destroy_decoy(struct cm_proof *proof)
{
    if (proof->decoy)
        ibv_destroy_qp(proof->decoy);
    if (proof->decoy_cq)
        ibv_destroy_cq(proof->decoy_cq);
    proof->decoy = NULL;
    proof->decoy_cq = NULL;
}

void proof_forget(struct cm_proof *proof)
{
    destroy_decoy(proof);
    *proof = (struct cm_proof){0};
}

/* The number must be a real one: the listener's kernel ends any connection that has it already, as stale. */
int proof_challenge(struct cm_proof *proof, const struct domain *domain, struct wire *wire,
                    uint32_t *qp_number)
{
    proof_forget(proof);
    if ((proof->decoy_cq = ibv_create_cq(domain->context, 1, NULL, NULL, 0)))
        proof->decoy = ibv_create_qp(domain->pd, &(struct ibv_qp_init_attr){.send_cq = proof->decoy_cq,
                                                                            .recv_cq = proof->decoy_cq,
                                                                            .cap = {1, 1, 1, 1, 0},
                                                                            .qp_type = IBV_QPT_RC});
    if (!proof->decoy)
        return domain_refuse(domain, "a queue pair for the proof of the secret");
    *qp_number = proof->decoy->qp_num;
    return session_challenge(&proof->session, wire);
}

int proof_check_answer(struct cm_proof *proof, const struct secret *secret, const struct cm_event *event)
{
    struct cm_place bytes;
    struct wire wire;

    destroy_decoy(proof);
    if (event->type != RDMA_CM_EVENT_REJECTED ||
        wire_start_decoding(&wire, WIRE_ANY, event->data, event->length) < 0)
        return refuse(EACCES, "this runtime has a secret_file, and the listener is a plain rdma_cm program, "
                              "which can prove no secret");

    const int result = greeting_check_answer(&proof->session, secret,
                                             binding_of(rdma_get_peer_addr(event->id), &bytes), &wire);
    wire_u32(&wire, &proof->ticket);
    return result;
}

/* The box has one word beside the private data. The MTU and the data's length share its last byte. */
static void request_fields(struct wire *wire, uint32_t *mtu, struct private_data *data, uint32_t *control_qp)
{
    const uint32_t lengths = PEAL_PRIVATE_MAX + 1;
    uint32_t packed =
        *control_qp << 8 | (((uint32_t)__builtin_ctz(MAX(*mtu, 256U)) - 8) * lengths + data->length);

    wire_u32(wire, &packed);
    wire_bytes(wire, data->bytes, PEAL_PRIVATE_MAX);
    *control_qp = packed >> 8;
    *mtu = 256U << (packed & UINT8_MAX) / lengths;
    data->length = (packed & UINT8_MAX) % lengths;
}

int proof_box_request(const struct cm_proof *proof, uint32_t mtu, const struct private_data *data,
                      uint32_t control_qp, uint8_t request[PEAL_PLAIN_REQUEST_MAX])
{
    const uint32_t ticket = htobe32(proof->ticket);
    struct private_data fields = *data;
    struct wire wire;

    wire_start_encoding(&wire, WIRE_CM_HELLO);
    request_fields(&wire, &mtu, &fields, &control_qp);
    memcpy(request, &ticket, sizeof ticket);
    return session_box(&proof->session, 0, &wire, request + sizeof ticket, REQUEST_BOX_BYTES);
}

/* A listener may box a reply, fail to send it, and box a rejection. Their sizes serve as their numbers. */
int proof_box_welcome(const struct cm_proof *proof, const struct wire *wire, uint8_t *box, size_t box_bytes)
{
    return session_box(&proof->session, (uint32_t)box_bytes, wire, box, box_bytes);
}

int proof_read_welcome(const struct cm_proof *proof, const struct cm_event *event, struct endpoint *peer,
                       struct private_data *data)
{
    const uint32_t box_bytes =
        event->type == RDMA_CM_EVENT_REJECTED ? PEAL_PLAIN_REJECT_MAX : PEAL_PLAIN_ACCEPT_MAX;
    struct wire wire;

    if (wire_start_decoding(&wire, WIRE_WELCOME, event->data, event->length) == 0)
        return greeting_take_open_refusal(&wire);

    const int result = session_unbox(&proof->session, box_bytes, WIRE_WELCOME, event->data, box_bytes, &wire);
    return result < 0 ? result : greeting_decode(&wire, peer, data);
}

struct cm_tickets *tickets_make(int64_t timeout_ns)
{
    struct cm_tickets *tickets = calloc(1, sizeof *tickets);

    if (tickets)
        tickets->timeout_ns = timeout_ns;
    return tickets;
}

int proof_answer(struct cm_tickets *tickets, const struct secret *secret, struct rdma_cm_id *id,
                 struct wire *wire)
{
    struct cm_place bytes;
    struct ticket ticket;
    const int result =
        session_answer(&ticket.session, secret, binding_of(rdma_get_local_addr(id), &bytes), wire);

    if (result < 0)
        return result;
    ticket.number = tickets->issued++ | TICKET_BIT;
    ticket.deadline_ns = deadline_after(tickets->timeout_ns);
    tickets->all[ticket.number % TICKETS_MAX] = ticket;
    wire_u32(wire, &ticket.number);
    return 0;
}

int proof_unbox_request(struct cm_proof *proof, struct cm_tickets *tickets, const struct cm_event *event,
                        uint32_t *mtu, struct private_data *data, uint32_t *control_qp)
{
    uint32_t number;
    struct wire wire;

    memcpy(&number, event->data, sizeof number);
    number = be32toh(number);

    struct ticket *ticket = &tickets->all[number % TICKETS_MAX];
    if (ticket->number != number || clock_now_ns() >= ticket->deadline_ns)
        return refuse(EACCES,
                      "it has a secret_file, and the request answers no challenge that is still open");

    const int result = session_unbox(&ticket->session, 0, WIRE_CM_HELLO, event->data + sizeof number,
                                     REQUEST_BOX_BYTES, &wire);
    if (result < 0)
        return result;
    proof->session = ticket->session;
    *ticket = (struct ticket){0};
    request_fields(&wire, mtu, data, control_qp);
    return 0;
}
