/* The listener's side of a handshake over rdma_cm. Runs on the control thread. */
#include <stdlib.h>
#include <string.h>

#include "runtime/connect/cm/connection.h"
#include "runtime/connect/handshake/greeting.h"
#include "verbs/base/error.h"

enum {
    BACKLOG = 1024,
};

struct cm_backend {
    struct listener_backend backend;
    struct cm_id cm_id;
    struct peal_listener *listener;
    struct cm_tickets *tickets; /* NULL without a secret */
};

/* What goes with a reply or a rejection. */
struct cm_answer {
    uint8_t bytes[PEAL_PLAIN_ACCEPT_MAX];
    uint8_t length;
};

/* Takes `data` alone for a plain peer, and else the WELCOME in `wire`. */
static int fill_answer(struct cm_answer *answer, const struct cm_connection *cm, struct wire *wire,
                       const struct private_data *data, size_t capacity)
{
    if (cm->is_plain) {
        answer->length = data ? (uint8_t)data->length : 0;
        if (data)
            memcpy(answer->bytes, data->bytes, data->length);
        return 0;
    }

    const bool is_boxed = cm->proof.session.is_open;
    const int result = is_boxed ? proof_box_welcome(&cm->proof, wire, answer->bytes, capacity)
                                : wire_finish_into(wire, answer->bytes, capacity);
    answer->length = (uint8_t)(result < 0 ? 0 : is_boxed ? capacity : (size_t)result);
    return MIN(result, 0);
}

static void send_rejection(const struct cm_connection *cm, int cause, const struct private_data *data)
{
    struct cm_answer answer;
    struct wire wire;

    greeting_encode_refusal(&wire, cause, data,
                            PEAL_PLAIN_REJECT_MAX - (cm->proof.session.is_open ? SECRET_TAG_BYTES : 0));
    (void)fill_answer(&answer, cm, &wire, data, PEAL_PLAIN_REJECT_MAX);
    (void)rdma_reject(cm->cm_id.id, answer.bytes, answer.length);
}

static void reject(struct connect_request *caller, int cause, const struct private_data *data)
{
    struct cm_connection *cm = container_of(caller, struct cm_connection, caller);

    send_rejection(cm, cause, data);
    cm_connection_free(cm);
}

/* Once the QP is connected. */
static int reply(struct cm_connection *cm, struct channel_control *control)
{
    const struct private_data *data = &cm->private_data;
    struct rdma_conn_param parameters = cm_connection_parameters(control);
    struct cm_answer answer;
    struct wire wire;
    const int reached = cm_connection_reach_control(cm, control);

    if (reached < 0)
        return reached;
    /* A plain client sets its queue pair by these, so they may not exceed what it offered. */
    parameters.responder_resources = (uint8_t)MIN(parameters.responder_resources, cm->peer_asks);
    parameters.initiator_depth = (uint8_t)MIN(parameters.initiator_depth, cm->peer.read_depth);
    greeting_encode(&wire, WIRE_WELCOME, &control->local, data);

    int result = fill_answer(&answer, cm, &wire, data, PEAL_PLAIN_ACCEPT_MAX);
    if (result < 0 || (cm->is_plain && (result = cm_connection_agree(cm, control, NULL)) < 0))
        return result;
    cm_connection_tell_ece(cm, control);
    parameters.private_data = answer.bytes;
    parameters.private_data_len = answer.length;
    if (rdma_accept(cm->cm_id.id, &parameters) != 0)
        return error_is_shortage(errno)
                   ? refuse_errno("rdma_cm cannot send the reply")
                   : refuse(ECONNABORTED, "rdma_cm cannot send the reply: the client has given up");
    return 0;
}

static void connected(struct handshake *handshake, int result)
{
    struct cm_connection *cm = container_of(handshake, struct cm_connection, handshake);

    if (result < 0 || (result = reply(cm, cm->control)) < 0) {
        send_rejection(cm, result, NULL);
        handshake_end(handshake, result);
    }
}

static int welcome(struct connect_request *caller, struct channel_control *control,
                   const struct connect_params *params)
{
    struct cm_connection *cm = container_of(caller, struct cm_connection, caller);
    int result = cm_connection_wire(cm, control, connected);

    cm->private_data = params->private_data;
    if (result == 0)
        result = reply(cm, control);
    else if (result == -EINPROGRESS)
        result = 0;
    if (result < 0)
        reject(caller, result, NULL);
    else
        cm_connection_begin(cm, control, params->options.timeout_ns);
    return result;
}

static void hear_client(struct cm_id *cm_id, const struct cm_event *event)
{
    struct cm_connection *cm = container_of(cm_id, struct cm_connection, cm_id);

    if (!cm->control)
        connect_request_dismiss(&cm->caller, refuse(ECONNABORTED, "the request has ended"));
    else if (event->type != RDMA_CM_EVENT_ESTABLISHED)
        cm_connection_hear_end(cm, event);
    else if (cm->is_plain && cm->control->handshake)
        handshake_end(&cm->handshake, 0);
}

/* The kernel takes a loopback address for a wildcard, and would let every interface in. */
static int check_destination(struct rdma_cm_id *listening, struct rdma_cm_id *id)
{
    struct in6_addr bound;
    struct in6_addr asked;

    if (!socket_address_as_gid(rdma_get_local_addr(listening), &bound) ||
        !socket_address_as_gid(rdma_get_local_addr(id), &asked) ||
        socket_address_is_wildcard(rdma_get_local_addr(listening)) ||
        memcmp(&bound, &asked, sizeof bound) == 0)
        return 0;
    return refuse(ECONNREFUSED, "it is bound to another address");
}

/* Returns -EAGAIN if it was a challenge, whose answer is then in `wire`. */
static int read_hello(struct cm_backend *backend, struct cm_connection *cm, const struct cm_event *event,
                      struct wire *wire)
{
    const struct secret *secret = backend->listener->params.runtime->secret;
    struct private_data *data = &cm->caller.private_data;
    int result = wire_start_decoding(wire, WIRE_ANY, event->data, event->length);

    *data = (struct private_data){0};
    if (secret && result == 0) {
        result = proof_answer(backend->tickets, secret, event->id, wire);
        return result < 0 ? result : -EAGAIN;
    }
    if (secret) {
        result = proof_unbox_request(&cm->proof, backend->tickets, event, &cm->peer.mtu, data,
                                     &cm->peer_control_qp);
    } else if (result == 0 && wire->type == WIRE_CHALLENGE) {
        result = refuse_challenge();
    } else if (result == 0 && (result = wire_check_type(wire, WIRE_CM_HELLO)) == 0) {
        cm_connection_hello_fields(wire, &cm->peer.mtu, data, &cm->peer_control_qp);
        result = wire_finish_decoding(wire);
    }
    return result < 0 ? result
                      : nic_endpoint_check(&(struct endpoint){.nic.mtu = cm->peer.mtu, .max_message = 1});
}

static void hear_request(struct cm_id *cm_id, const struct cm_event *event)
{
    struct cm_backend *backend = container_of(cm_id, struct cm_backend, cm_id);
    struct peal_listener *listener = backend->listener;
    struct wire wire;

    /* The kernel waits for the ID to be destroyed. */
    if (event->type == RDMA_CM_EVENT_DEVICE_REMOVAL)
        listener_stop(listener, -ENODEV);
    if (event->type != RDMA_CM_EVENT_CONNECT_REQUEST)
        return;

    struct cm_connection *cm = malloc(sizeof *cm);
    if (!cm) {
        rdma_destroy_id(event->id);
        return;
    }
    *cm = (struct cm_connection){.cm_id = {event->id, hear_client},
                                 .is_plain = listener->params.options.flags & PEAL_PLAIN_PEER,
                                 .caller = {welcome, reject, listener,
                                            .private_data = cm_connection_plain_data(event),
                                            .route = cm_route_of(event->id)},
                                 .peer.read_depth = event->peer_serves,
                                 .peer_asks = event->peer_asks};
    event->id->context = &cm->cm_id;
    address_describe_peer(SCHEME_CM, rdma_get_peer_addr(event->id), cm->caller.peer);

    int result = check_destination(cm_id->id, event->id);
    if (result == 0 && !cm->is_plain)
        result = read_hello(backend, cm, event, &wire);
    if (result == 0 && listener->ready_fd < 0)
        result = connect_params_follow_route(&listener->params, cm->caller.route);
    if (result == -EAGAIN) {
        (void)rdma_reject(event->id, wire.bytes, (uint8_t)wire_finish_encoding(&wire));
        cm_connection_free(cm);
    } else if (result < 0) {
        reject(&cm->caller, result, NULL);
    } else {
        connect_request_arrive(&cm->caller);
    }
}

static void close_backend(struct listener_backend *base)
{
    struct cm_backend *backend = container_of(base, struct cm_backend, backend);

    cm_id_close(&backend->cm_id);
    free(backend->tickets);
    free(backend);
}

static int listen_on(struct cm_backend *backend, struct socket_address *choice)
{
    struct cm_id *cm_id = &backend->cm_id;
    int on = 1;

    cm_id_close(cm_id);

    const int result = cm_id_open(cm_id, backend->listener->params.runtime);
    if (result < 0)
        return result;
    if (rdma_set_option(cm_id->id, RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, &on, sizeof on) != 0 ||
        rdma_bind_addr(cm_id->id, &choice->any) != 0 || rdma_listen(cm_id->id, BACKLOG) != 0)
        return refuse_errno("rdma_cm cannot bind%s",
                            errno == ENODEV ? " to an address that no RDMA device has" : "");
    /* One that holds requests may yet accept them in another domain. */
    return backend->listener->ready_fd < 0
               ? connect_params_follow_route(&backend->listener->params, cm_route_of(cm_id->id))
               : 0;
}

int listen_on_cm(struct peal_listener *listener)
{
    struct address *address = &listener->params.address;
    struct cm_backend *backend = malloc(sizeof *backend);
    int result = -EADDRNOTAVAIL;

    if (!backend)
        return refuse(ENOMEM, "no memory for a listener");
    *backend =
        (struct cm_backend){.backend.close = close_backend, .cm_id.hear = hear_request, .listener = listener};
    listener->backend = &backend->backend;
    if (listener->params.runtime->secret &&
        !(backend->tickets = tickets_make(listener->params.options.timeout_ns)))
        return refuse(ENOMEM, "no memory for a listener");
    for (uint32_t i = 0; result < 0 && result != -EADDRINUSE && i < address->choice_count; i++)
        result = listen_on(backend, &address->choices[i]);
    if (result == 0)
        address_describe(address, rdma_get_local_addr(backend->cm_id.id), listener->address);
    return result;
}
