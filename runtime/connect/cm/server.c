/* The listener's side of a meeting over rdma_cm. Runs on the control thread. */
#include <stdlib.h>
#include <string.h>

#include "runtime/connect/cm/connection.h"
#include "runtime/connect/handshake/greeting.h"
#include "verbs/base/error.h"

enum {
    BACKLOG = 1024,
};

struct cm_entrance {
    struct entrance entrance;
    struct cm_party party;
    struct peal_listener *listener;
    struct cm_tickets *tickets; /* NULL without a secret */
};

/* What goes with a reply or a rejection. */
struct cm_answer {
    uint8_t bytes[PEAL_PLAIN_ACCEPT_MAX];
    uint8_t length;
};

/* Takes `data` alone for a plain peer, and else the WELCOME in `wire`. */
static int fill_answer(struct cm_answer *answer, const struct cm_call *call, struct wire *wire,
                       const struct private_data *data, size_t capacity)
{
    if (call->is_plain) {
        answer->length = data ? (uint8_t)data->length : 0;
        if (data)
            memcpy(answer->bytes, data->bytes, data->length);
        return 0;
    }

    const bool is_boxed = call->proof.session.is_open;
    const int result = is_boxed ? proof_box_welcome(&call->proof, wire, answer->bytes, capacity)
                                : wire_finish_into(wire, answer->bytes, capacity);
    answer->length = (uint8_t)(result < 0 ? 0 : is_boxed ? capacity : (size_t)result);
    return MIN(result, 0);
}

static void turn_away(struct caller *caller, int cause, const struct private_data *data)
{
    struct cm_call *call = container_of(caller, struct cm_call, caller);
    struct cm_answer answer;
    struct wire wire;

    greeting_encode_refusal(&wire, cause, data,
                            PEAL_PLAIN_REJECT_MAX - (call->proof.session.is_open ? SECRET_TAG_BYTES : 0));
    (void)fill_answer(&answer, call, &wire, data, PEAL_PLAIN_REJECT_MAX);
    (void)rdma_reject(call->party.id, answer.bytes, answer.length);
    call_free(call);
}

static int reply(const struct cm_call *call, const struct connection *connection,
                 const struct private_data *data)
{
    struct rdma_conn_param parameters = call_parameters(connection);
    struct cm_answer answer;
    struct wire wire;

    /* A plain client sets its queue pair by these, so they may not exceed what it offered. */
    parameters.responder_resources = (uint8_t)MIN(parameters.responder_resources, call->peer_asks);
    parameters.initiator_depth = (uint8_t)MIN(parameters.initiator_depth, call->peer.read_depth);
    greeting_encode(&wire, WIRE_WELCOME, &connection->local, data);

    const int result = fill_answer(&answer, call, &wire, data, PEAL_PLAIN_ACCEPT_MAX);
    if (result < 0)
        return result;
    parameters.private_data = answer.bytes;
    parameters.private_data_len = answer.length;
    if (rdma_accept(call->party.id, &parameters) != 0)
        return error_is_shortage(errno)
                   ? refuse_errno("rdma_cm cannot send the reply")
                   : refuse(ECONNABORTED, "rdma_cm cannot send the reply: the client has given up");
    return 0;
}

static int welcome(struct caller *caller, struct connection *connection, const struct plan *plan)
{
    struct cm_call *call = container_of(caller, struct cm_call, caller);
    int result = call_wire(call, connection);

    if (result == 0 && call->is_plain)
        result = call_agree(call, connection, NULL);
    if (result == 0)
        result = reply(call, connection, &plan->private_data);
    if (result < 0)
        turn_away(caller, result, NULL);
    else
        call_begin(call, connection, plan->options.timeout_ns);
    return result;
}

static void hear_client(struct cm_party *party, const struct cm_event *event)
{
    struct cm_call *call = container_of(party, struct cm_call, party);

    if (!call->connection)
        caller_dismiss(&call->caller, refuse(ECONNABORTED, "the request has ended"));
    else if (event->type != RDMA_CM_EVENT_ESTABLISHED)
        call_hear_end(call, event);
    else if (call->is_plain && call->connection->meeting)
        meeting_end(&call->meeting, 0);
}

/* The kernel takes a loopback address for a wildcard, and would let every interface in. */
static int check_destination(struct rdma_cm_id *listening, struct rdma_cm_id *id)
{
    struct in6_addr bound;
    struct in6_addr asked;
    static const struct in6_addr any_ipv4 = {.s6_addr = {[10] = 0xff, [11] = 0xff}};

    if (!socket_address_as_gid(rdma_get_local_addr(listening), &bound) ||
        !socket_address_as_gid(rdma_get_local_addr(id), &asked) || IN6_IS_ADDR_UNSPECIFIED(&bound) ||
        memcmp(&bound, &any_ipv4, sizeof bound) == 0 || memcmp(&bound, &asked, sizeof bound) == 0)
        return 0;
    return refuse(ECONNREFUSED, "it is bound to another address");
}

/* Returns -EAGAIN if it was a challenge, whose answer is then in `wire`. */
static int read_hello(struct cm_entrance *entrance, struct cm_call *call, const struct cm_event *event,
                      struct wire *wire)
{
    const struct secret *secret = entrance->listener->plan.runtime->secret;
    struct private_data *data = &call->caller.private_data;
    int result = wire_start_decoding(wire, WIRE_ANY, event->data, event->length);

    *data = (struct private_data){0};
    if (secret && result == 0) {
        result = proof_answer(entrance->tickets, secret, event->id, wire);
        return result < 0 ? result : -EAGAIN;
    }
    if (secret) {
        result = proof_unbox_request(&call->proof, entrance->tickets, event, &call->peer.mtu, data);
    } else if (result == 0 && wire->type == WIRE_CHALLENGE) {
        result = refuse_challenge();
    } else if (result == 0 && (result = wire_check_type(wire, WIRE_CM_HELLO)) == 0) {
        call_hello_fields(wire, &call->peer.mtu, data);
        result = wire_finish_decoding(wire);
    }
    return result < 0 ? result
                      : nic_endpoint_check(&(struct nic_endpoint){.mtu = call->peer.mtu, .max_message = 1});
}

static void hear_request(struct cm_party *party, const struct cm_event *event)
{
    struct cm_entrance *entrance = container_of(party, struct cm_entrance, party);
    struct peal_listener *listener = entrance->listener;
    struct wire wire;

    /* The kernel waits for the ID to be destroyed. */
    if (event->type == RDMA_CM_EVENT_DEVICE_REMOVAL)
        listener_stop(listener, -ENODEV);
    if (event->type != RDMA_CM_EVENT_CONNECT_REQUEST)
        return;

    struct cm_call *call = malloc(sizeof *call);
    if (!call) {
        rdma_destroy_id(event->id);
        return;
    }
    *call = (struct cm_call){.party = {event->id, hear_client},
                             .is_plain = listener->plan.options.flags & PEAL_PLAIN_PEER,
                             .caller = {welcome, turn_away, listener, .private_data = call_plain_data(event),
                                        .route = cm_route_of(event->id)},
                             .peer.read_depth = event->peer_serves,
                             .peer_asks = event->peer_asks};
    event->id->context = &call->party;
    address_describe_peer(SCHEME_CM, rdma_get_peer_addr(event->id), call->caller.peer);

    int result = check_destination(party->id, event->id);
    if (result == 0 && !call->is_plain)
        result = read_hello(entrance, call, event, &wire);
    if (result == 0 && listener->ready_fd < 0)
        result = plan_follow_route(&listener->plan, call->caller.route);
    if (result == -EAGAIN) {
        (void)rdma_reject(event->id, wire.bytes, (uint8_t)wire_finish_encoding(&wire));
        call_free(call);
    } else if (result < 0) {
        turn_away(&call->caller, result, NULL);
    } else {
        caller_arrive(&call->caller);
    }
}

static void close_entrance(struct entrance *base)
{
    struct cm_entrance *entrance = container_of(base, struct cm_entrance, entrance);

    cm_party_close(&entrance->party);
    free(entrance->tickets);
    free(entrance);
}

static int listen_on(struct cm_entrance *entrance, struct socket_address *choice)
{
    struct cm_party *party = &entrance->party;
    int on = 1;

    cm_party_close(party);

    const int result = cm_party_open(party, entrance->listener->plan.runtime);
    if (result < 0)
        return result;
    if (rdma_set_option(party->id, RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, &on, sizeof on) != 0 ||
        rdma_bind_addr(party->id, (struct sockaddr *)&choice->storage) != 0 ||
        rdma_listen(party->id, BACKLOG) != 0)
        return refuse_errno("rdma_cm cannot bind%s",
                            errno == ENODEV ? " to an address that no RDMA device has" : "");
    /* One that holds requests may yet accept them in another domain. */
    return entrance->listener->ready_fd < 0
               ? plan_follow_route(&entrance->listener->plan, cm_route_of(party->id))
               : 0;
}

int entrance_open_cm(struct peal_listener *listener)
{
    struct address *address = &listener->plan.address;
    struct cm_entrance *entrance = malloc(sizeof *entrance);
    int result = -EADDRNOTAVAIL;

    if (!entrance)
        return refuse(ENOMEM, "no memory for a listener");
    *entrance = (struct cm_entrance){
        .entrance.close = close_entrance, .party.hear = hear_request, .listener = listener};
    listener->entrance = &entrance->entrance;
    if (listener->plan.runtime->secret &&
        !(entrance->tickets = tickets_make(listener->plan.options.timeout_ns)))
        return refuse(ENOMEM, "no memory for a listener");
    for (uint32_t i = 0; result < 0 && result != -EADDRINUSE && i < address->choice_count; i++)
        result = listen_on(entrance, &address->choices[i]);
    if (result == 0)
        address_describe(address, rdma_get_local_addr(entrance->party.id), listener->address);
    return result;
}
