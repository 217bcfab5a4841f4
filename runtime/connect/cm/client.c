/* The client's side of a handshake over rdma_cm. Runs on the control thread. */
#include <stdlib.h>
#include <string.h>

#include "runtime/connect/cm/connection.h"
#include "runtime/connect/handshake/greeting.h"
#include "verbs/base/error.h"

enum {
    RESOLVE_MS = 5000, /* for each of a host's addresses; the handshake's deadline may come first */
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

static int resolve_address(struct cm_connection *cm)
{
    struct sockaddr *choice = &cm->address->choices[cm->choice].any;

    cm_id_close(&cm->cm_id);

    const int result = cm_id_open(&cm->cm_id, cm->control->runtime);
    if (result < 0)
        return result;
    return rdma_resolve_addr(cm->cm_id.id, NULL, choice, RESOLVE_MS) == 0 ? 0 : refuse_route(errno);
}

/* Goes on to the host's other addresses, if `result` says that this one has failed. */
static void try_next(struct cm_connection *cm, int result)
{
    while (result < 0 && ++cm->choice < cm->address->choice_count) {
        proof_forget(&cm->proof);
        result = resolve_address(cm);
    }
    if (result < 0)
        handshake_end(&cm->handshake, result);
}

static int resolve_route(struct cm_connection *cm)
{
    const struct connection *connection = &cm->control->channel->connection;
    const uint32_t chosen = nic_transport(connection)->traffic_class;
    uint8_t service = (uint8_t)setting_or(chosen, connection->source->domain->traffic_class);
    const int result = route_check(cm_route_of(cm->cm_id.id), connection->source->domain);

    if (result < 0)
        return result;
    /* The request carries it, so that the listener follows. If none is set, rdma_cm takes its default. */
    if ((chosen || service) &&
        rdma_set_option(cm->cm_id.id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &service, 1) != 0)
        return refuse_errno("rdma_cm refuses traffic_class %u", service);
    return rdma_resolve_route(cm->cm_id.id, RESOLVE_MS) == 0 ? 0 : refuse_route(errno);
}

static bool awaits_proof(const struct cm_connection *cm)
{
    return cm->control->runtime->secret && !cm->proof.session.is_open;
}

static int request(struct cm_connection *cm)
{
    struct channel_control *control = cm->control;
    struct rdma_conn_param parameters = cm_connection_parameters(control);
    size_t length = PEAL_PLAIN_REQUEST_MAX;
    struct wire wire;
    int result = cm->is_plain || awaits_proof(cm) ? 0 : cm_connection_offer_control(cm, control);

    if (result < 0)
        return result;
    if (cm->is_plain) {
        length = cm->private_data.length;
        memcpy(wire.bytes, cm->private_data.bytes, length);
    } else if (awaits_proof(cm)) {
        if ((result = proof_challenge(&cm->proof, control->channel->connection.source->domain, &wire,
                                      &parameters.qp_num)) == 0)
            length = wire_finish_encoding(&wire);
    } else if (cm->proof.session.is_open) {
        result = proof_box_request(&cm->proof, control->local.nic.mtu, &cm->private_data,
                                   control->local.nic.datagram_qp, wire.bytes);
    } else {
        wire_start_encoding(&wire, WIRE_CM_HELLO);
        cm_connection_hello_fields(&wire, &control->local.nic.mtu, &cm->private_data,
                                   &control->local.nic.datagram_qp);
        length = wire_finish_encoding(&wire);
    }
    cm_connection_tell_ece(cm, control);
    parameters.private_data = wire.bytes;
    parameters.private_data_len = (uint8_t)length;
    if (result == 0 && rdma_connect(cm->cm_id.id, &parameters) != 0)
        return refuse_errno("rdma_cm cannot send the request");
    return result;
}

static void take_proof(struct cm_connection *cm, const struct cm_event *event)
{
    const int result = proof_check_answer(&cm->proof, cm->control->runtime->secret, event);

    if (result < 0)
        handshake_end(&cm->handshake, result);
    else
        try_next(cm, resolve_address(cm));
}

/* Reads a reply or a rejection, and keeps its private data. */
static int read_welcome(const struct cm_connection *cm, const struct cm_event *event, struct endpoint *peer)
{
    struct private_data data = {0};
    struct wire wire;
    int result = 0;

    if (cm->is_plain)
        data = cm_connection_plain_data(event);
    else if (cm->proof.session.is_open)
        result = proof_read_welcome(&cm->proof, event, peer, &data);
    else if ((result = wire_start_decoding(&wire, WIRE_WELCOME, event->data, event->length)) == 0)
        result = greeting_decode(&wire, peer, &data);
    private_data_keep(cm->control, &data);
    if (result == -EBADMSG)
        return refuse(EBADMSG, "%s; for a plain rdma_cm peer, set PEAL_PLAIN_PEER", peal_error());
    return result;
}

/* The listener may have given up a control QP that this end still has, so repeats go by the fresh one. */
static void repeat_ready(struct timer *timer)
{
    struct cm_connection *cm = container_of(timer, struct cm_connection, repeat);

    cm_peer_tell(cm->fresh_peer ? cm->fresh_peer : cm->cm_peer, cm->control, CM_READY);
    timer_start(&cm->control->runtime->loop, timer, REPEAT_NS, repeat_ready);
}

static void say_ready(struct cm_connection *cm)
{
    cm_peer_tell(cm->cm_peer, cm->control, CM_READY);
    timer_start(&cm->control->runtime->loop, &cm->repeat, REPEAT_NS, repeat_ready);
}

static void confirm(struct handshake *handshake, int result)
{
    struct cm_connection *cm = container_of(handshake, struct cm_connection, handshake);

    if (result == 0)
        result = cm_connection_reach_control(cm, cm->control);
    if (result == 0)
        result = cm_connection_agree(cm, cm->control, cm->is_plain ? NULL : &cm->welcome);
    if (result == 0 && rdma_establish(cm->cm_id.id) != 0)
        result = error_is_shortage(errno) ? refuse_errno("rdma_cm cannot confirm the connection")
                                          : refuse(ECONNRESET, "the listener hung up during the handshake");
    if (result < 0 || cm->is_plain)
        handshake_end(&cm->handshake, result);
    else
        say_ready(cm);
}

static void take_reply(struct cm_connection *cm, const struct cm_event *event)
{
    int result = read_welcome(cm, event, &cm->welcome);

    if (result == 0 && !cm->is_plain)
        result = nic_endpoint_check(&cm->welcome);
    cm->peer_control_qp = cm->welcome.features & FEATURE_RC_CONTROL ? cm->welcome.nic.datagram_qp : 0;
    cm->peer = (struct nic_endpoint){.mtu = cm->welcome.nic.mtu, .read_depth = event->peer_serves};
    if (result == 0)
        result = cm_connection_wire(cm, cm->control, confirm);
    if (result != -EINPROGRESS)
        confirm(&cm->handshake, result);
}

static void take_rejection(struct cm_connection *cm, const struct cm_event *event)
{
    struct endpoint unused;
    const int result = read_welcome(cm, event, &unused);

    handshake_end(&cm->handshake, result == -ECONNREFUSED || result == -EACCES
                                      ? result
                                      : refuse(ECONNREFUSED, "the listener refused"));
}

static void take_answer(struct cm_connection *cm, const struct cm_event *event)
{
    if (event->type == RDMA_CM_EVENT_REJECTED && event->status != REJECTED_BY_APPLICATION)
        try_next(cm,
                 refuse(ECONNREFUSED, "nobody is listening there (rdma_cm's reason is %d)", event->status));
    else if (awaits_proof(cm))
        take_proof(cm, event);
    else if (event->type == RDMA_CM_EVENT_REJECTED)
        take_rejection(cm, event);
    else
        take_reply(cm, event);
}

static void hear_before_reply(struct cm_connection *cm, const struct cm_event *event)
{
    int result = 0;

    switch (event->type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
        result = resolve_route(cm);
        break;
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
        result = request(cm);
        break;
    case RDMA_CM_EVENT_ADDR_ERROR:
    case RDMA_CM_EVENT_ROUTE_ERROR:
    case RDMA_CM_EVENT_UNREACHABLE:
        result = refuse_route(event->status < 0 ? -event->status : EHOSTUNREACH);
        break;
    case RDMA_CM_EVENT_CONNECT_RESPONSE:
    case RDMA_CM_EVENT_REJECTED:
        take_answer(cm, event);
        break;
    case RDMA_CM_EVENT_CONNECT_ERROR:
        errno = event->status < 0 ? -event->status : ECONNRESET;
        result = refuse_errno("rdma_cm cannot make the connection");
        break;
    default:
        cm_connection_hear_end(cm, event);
    }
    if (result < 0)
        try_next(cm, result);
}

static void hear(struct cm_id *cm_id, const struct cm_event *event)
{
    struct cm_connection *cm = container_of(cm_id, struct cm_connection, cm_id);

    if (cm->handshake.slow_connect || cm->control->joined)
        cm_connection_hear_end(cm, event);
    else
        hear_before_reply(cm, event);
}

int dial_cm(const struct connect_params *params, struct channel_control *control,
            struct async_result *outcome)
{
    struct cm_connection *cm = malloc(sizeof *cm);
    struct address *address = malloc(sizeof *address);

    if (!cm || !address) {
        free(cm);
        free(address);
        return refuse(ENOMEM, "no memory for a handshake");
    }
    *address = params->address;
    *cm = (struct cm_connection){.cm_id.hear = hear,
                                 .handshake.outcome = outcome,
                                 .is_plain = params->options.flags & PEAL_PLAIN_PEER,
                                 .is_client = true,
                                 .private_data = params->private_data,
                                 .address = address};
    cm_connection_begin(cm, control, params->options.timeout_ns);
    try_next(cm, resolve_address(cm));
    return 0;
}
