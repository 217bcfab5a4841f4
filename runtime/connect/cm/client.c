/* The client's side of a meeting over rdma_cm. Runs on the control thread. */
#include <stdlib.h>
#include <string.h>

#include "runtime/connect/cm/connection.h"
#include "runtime/connect/handshake/greeting.h"
#include "verbs/base/error.h"

enum {
    RESOLVE_MS = 5000, /* for each of a host's addresses; the meeting's deadline may come first */
    REPEAT_NS = 50000000,
    REJECTED_BY_APPLICATION = 28, /* InfiniBand's "consumer reject" */
};

static int refuse_route(int cause)
{
    errno = cause;
    if (error_is_shortage(cause))
        return refuse_errno("rdma_cm cannot look for a route");
    (void)refuse_errno("rdma_cm finds no route there through an RDMA device (loopback has none)");
    return -EHOSTUNREACH;
}

static int resolve_address(struct cm_call *call)
{
    struct sockaddr *choice = (struct sockaddr *)&call->address->choices[call->choice].storage;

    cm_party_close(&call->party);

    const int result = cm_party_open(&call->party, call->connection->runtime);
    if (result < 0)
        return result;
    return rdma_resolve_addr(call->party.id, NULL, choice, RESOLVE_MS) == 0 ? 0 : refuse_route(errno);
}

/* Goes on to the host's other addresses, if `result` says that this one has failed. */
static void try_next(struct cm_call *call, int result)
{
    while (result < 0 && ++call->choice < call->address->choice_count) {
        proof_forget(&call->proof);
        result = resolve_address(call);
    }
    if (result < 0)
        meeting_end(&call->meeting, result);
}

static int resolve_route(struct cm_call *call)
{
    const struct qp *qp = &call->connection->channel->qp;
    uint8_t service = (uint8_t)setting_or(nic_transport(qp)->traffic_class, 0);
    const int result = route_check(cm_route_of(call->party.id), qp->source->domain);

    if (result < 0)
        return result;
    /* The request carries it, so that the listener follows. */
    if (service != 0 && rdma_set_option(call->party.id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &service, 1) != 0)
        return refuse_errno("rdma_cm refuses traffic_class %u", service);
    return rdma_resolve_route(call->party.id, RESOLVE_MS) == 0 ? 0 : refuse_route(errno);
}

static bool awaits_proof(const struct cm_call *call)
{
    return call->connection->runtime->secret && !call->proof.session.is_open;
}

static int request(struct cm_call *call)
{
    struct connection *connection = call->connection;
    struct rdma_conn_param parameters = call_parameters(connection);
    size_t length = PEAL_PLAIN_REQUEST_MAX;
    struct wire wire;
    int result = 0;

    if (call->is_plain) {
        length = call->private_data.length;
        memcpy(wire.bytes, call->private_data.bytes, length);
    } else if (awaits_proof(call)) {
        if ((result = proof_challenge(&call->proof, connection->channel->qp.source->domain, &wire,
                                      &parameters.qp_num)) == 0)
            length = wire_finish_encoding(&wire);
    } else if (call->proof.session.is_open) {
        result = proof_box_request(&call->proof, connection->local.nic.mtu, &call->private_data, wire.bytes);
    } else {
        wire_start_encoding(&wire, WIRE_CM_HELLO);
        call_hello_fields(&wire, &connection->local.nic.mtu, &call->private_data);
        length = wire_finish_encoding(&wire);
    }
    parameters.private_data = wire.bytes;
    parameters.private_data_len = (uint8_t)length;
    if (result == 0 && rdma_connect(call->party.id, &parameters) != 0)
        return refuse_errno("rdma_cm cannot send the request");
    return result;
}

static void take_proof(struct cm_call *call, const struct cm_event *event)
{
    const int result = proof_check_answer(&call->proof, call->connection->runtime->secret, event);

    if (result < 0)
        meeting_end(&call->meeting, result);
    else
        try_next(call, resolve_address(call));
}

/* Reads a reply or a rejection, and keeps its private data. */
static int read_welcome(const struct cm_call *call, const struct cm_event *event, struct endpoint *peer)
{
    struct private_data data = {0};
    struct wire wire;
    int result = 0;

    if (call->is_plain)
        data = call_plain_data(event);
    else if (call->proof.session.is_open)
        result = proof_read_welcome(&call->proof, event, peer, &data);
    else if ((result = wire_start_decoding(&wire, WIRE_WELCOME, event->data, event->length)) == 0)
        result = greeting_decode(&wire, peer, &data);
    private_data_keep(call->connection, &data);
    if (result == -EBADMSG)
        return refuse(EBADMSG, "%s; for a plain rdma_cm peer, set PEAL_PLAIN_PEER", peal_error());
    return result;
}

static void say_ready(struct timer *timer)
{
    struct cm_call *call = container_of(timer, struct cm_call, repeat);

    contact_tell(call->contact, call->connection, NOTICE_READY);
    timer_start(&call->connection->runtime->control, timer, REPEAT_NS, say_ready);
}

static void take_reply(struct cm_call *call, const struct cm_event *event)
{
    struct endpoint peer = {0};
    int result = read_welcome(call, event, &peer);

    if (result == 0 && !call->is_plain)
        result = nic_endpoint_check(&peer.nic);
    call->peer = (struct nic_endpoint){.mtu = peer.nic.mtu, .read_depth = event->peer_serves};
    if (result == 0)
        result = call_wire(call, call->connection);
    if (result == 0)
        result = call_agree(call, call->connection, call->is_plain ? NULL : &peer);
    if (result == 0 && rdma_establish(call->party.id) != 0)
        result = error_is_shortage(errno) ? refuse_errno("rdma_cm cannot confirm the connection")
                                          : refuse(ECONNRESET, "the listener hung up during the handshake");
    if (result < 0 || call->is_plain)
        meeting_end(&call->meeting, result);
    else
        say_ready(&call->repeat);
}

static void take_rejection(struct cm_call *call, const struct cm_event *event)
{
    struct endpoint unused;
    const int result = read_welcome(call, event, &unused);

    meeting_end(&call->meeting, result == -ECONNREFUSED || result == -EACCES
                                    ? result
                                    : refuse(ECONNREFUSED, "the listener refused"));
}

static void take_answer(struct cm_call *call, const struct cm_event *event)
{
    if (event->type == RDMA_CM_EVENT_REJECTED && event->status != REJECTED_BY_APPLICATION)
        try_next(call,
                 refuse(ECONNREFUSED, "nobody is listening there (rdma_cm's reason is %d)", event->status));
    else if (awaits_proof(call))
        take_proof(call, event);
    else if (event->type == RDMA_CM_EVENT_REJECTED)
        take_rejection(call, event);
    else
        take_reply(call, event);
}

static void hear_before_reply(struct cm_call *call, const struct cm_event *event)
{
    int result = 0;

    switch (event->type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
        result = resolve_route(call);
        break;
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
        result = request(call);
        break;
    case RDMA_CM_EVENT_ADDR_ERROR:
    case RDMA_CM_EVENT_ROUTE_ERROR:
    case RDMA_CM_EVENT_UNREACHABLE:
        result = refuse_route(event->status < 0 ? -event->status : EHOSTUNREACH);
        break;
    case RDMA_CM_EVENT_CONNECT_RESPONSE:
    case RDMA_CM_EVENT_REJECTED:
        take_answer(call, event);
        break;
    case RDMA_CM_EVENT_CONNECT_ERROR:
        errno = event->status < 0 ? -event->status : ECONNRESET;
        result = refuse_errno("rdma_cm cannot make the connection");
        break;
    default:
        call_hear_end(call, event);
    }
    if (result < 0)
        try_next(call, result);
}

static void hear(struct cm_party *party, const struct cm_event *event)
{
    struct cm_call *call = container_of(party, struct cm_call, party);

    if (call->connection->joined)
        call_hear_end(call, event);
    else
        hear_before_reply(call, event);
}

int dial_cm(const struct plan *plan, struct connection *connection, struct verdict *verdict)
{
    struct cm_call *call = malloc(sizeof *call);
    struct address *address = malloc(sizeof *address);

    if (!call || !address) {
        free(call);
        free(address);
        return refuse(ENOMEM, "no memory for a handshake");
    }
    *address = plan->address;
    *call = (struct cm_call){.party.hear = hear,
                             .meeting.verdict = verdict,
                             .is_plain = plan->options.flags & PEAL_PLAIN_PEER,
                             .is_client = true,
                             .private_data = plan->private_data,
                             .address = address};
    call_begin(call, connection, plan->options.timeout_ns);
    try_next(call, resolve_address(call));
    return 0;
}
