/* The client's side of a meeting over rdma_cm. Runs on the control thread. */
#include <stdlib.h>

#include "runtime/cm/call.h"
#include "runtime/greeting.h"
#include "verbs/error.h"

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

/* Tries the next of the host's addresses. `result` is why the last one failed. */
static void try_choices(struct cm_call *call, int result)
{
    while (call->choice < call->address->choice_count) {
        struct sockaddr *choice = (struct sockaddr *)&call->address->choices[call->choice++].storage;

        cm_party_close(&call->party);
        if ((result = cm_party_open(&call->party, call->connection->runtime)) < 0)
            break;
        if (rdma_resolve_addr(call->party.id, NULL, choice, RESOLVE_MS) == 0)
            return;
        result = refuse_route(errno);
    }
    meeting_end(&call->meeting, result);
}

static int resolve_route(struct cm_call *call)
{
    const struct qp *qp = &call->connection->channel->qp;
    uint8_t service = (uint8_t)setting_or(nic_transport(qp)->traffic_class, 0);
    const int result = cm_check_device(call->party.id, qp->source->domain);

    if (result < 0)
        return result;
    /* The request carries it, so that the listener follows. */
    if (service != 0 && rdma_set_option(call->party.id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &service, 1) != 0)
        return refuse_errno("rdma_cm refuses traffic_class %u", service);
    return rdma_resolve_route(call->party.id, RESOLVE_MS) == 0 ? 0 : refuse_route(errno);
}

static int request(struct cm_call *call)
{
    struct rdma_conn_param parameters = call_parameters(call->connection);
    struct wire wire;

    wire_start_encoding(&wire, WIRE_CM_HELLO);
    call_hello_fields(&wire, &call->connection->local.nic.mtu, &call->private_data);
    parameters.private_data = call->is_plain ? call->private_data.bytes : wire.bytes;
    parameters.private_data_len =
        (uint8_t)(call->is_plain ? call->private_data.length : wire_finish_encoding(&wire));
    return rdma_connect(call->party.id, &parameters) == 0 ? 0
                                                          : refuse_errno("rdma_cm cannot send the request");
}

/* Reads a reply or a rejection, and keeps its private data. */
static int read_welcome(const struct cm_call *call, const struct cm_event *event, struct endpoint *peer)
{
    struct private_data data = {0};
    struct wire wire;
    int result = 0;

    if (call->is_plain)
        data = call_plain_data(event);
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

    if (event->status != REJECTED_BY_APPLICATION)
        try_choices(
            call, refuse(ECONNREFUSED, "nobody is listening there (rdma_cm's reason is %d)", event->status));
    else if (read_welcome(call, event, &unused) == -ECONNREFUSED)
        meeting_end(&call->meeting, -ECONNREFUSED);
    else
        meeting_end(&call->meeting, refuse(ECONNREFUSED, "the listener refused"));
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
        take_reply(call, event);
        break;
    case RDMA_CM_EVENT_REJECTED:
        take_rejection(call, event);
        break;
    default:
        call_hear_end(call, event);
    }
    if (result < 0)
        try_choices(call, result);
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
    try_choices(call, refuse(EHOSTUNREACH, "the host has no address"));
    return 0;
}
