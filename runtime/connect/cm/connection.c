/* What both ends of a call do, on the control thread: connect the queue pair, take datagrams, hang up. */
#include "runtime/connect/cm/connection.h"

#include <stdlib.h>

#include "verbs/base/error.h"

enum {
    GRACE_NS = 200000000,
    RNR_RETRY_FOREVER = 7,
};

static void catch_up(struct meeting *meeting)
{
    cm_catch_up(container_of(meeting, struct cm_call, meeting));
}

static void leave(struct meeting *meeting, int result)
{
    struct cm_call *call = container_of(meeting, struct cm_call, meeting);

    timer_cancel(&call->repeat);
    free(call->address);
    call->address = NULL;
    /* Its direct poller may not stop the channel for a while, and no later event may revive the meeting. */
    if (result < 0)
        cm_hang_up(call);
}

void call_begin(struct cm_call *call, struct connection *connection, int64_t timeout_ns)
{
    call->connection = connection;
    call->meeting.catch_up = catch_up;
    call->meeting.leave = leave;
    connection->call = call;
    meeting_begin(&call->meeting, connection, timeout_ns);
}

void call_free(struct cm_call *call)
{
    timer_cancel(&call->grace);
    cm_party_close(&call->party);
    proof_forget(&call->proof);
    free(call);
}

void cm_catch_up(struct cm_call *call)
{
    if (call->station)
        station_catch_up(call->station);
}

void cm_notify_established(const struct cm_call *call)
{
    /* It fails if the confirmation has come after all. */
    if (call)
        (void)rdma_notify(call->party.id, IBV_EVENT_COMM_EST);
}

void cm_hang_up(struct cm_call *call)
{
    struct connection *connection = call->connection;

    if (call->contact) {
        if (connection->connected && load_relaxed(&connection->channel->cause) == 0)
            contact_tell(call->contact, connection, NOTICE_GOODBYE);
        contact_leave(connection);
    }
    if (connection->connected)
        (void)rdma_disconnect(call->party.id);
    connection->call = NULL;
    call_free(call);
}

static void hear_ready(struct cm_call *call, const struct endpoint *peer)
{
    struct connection *connection = call->connection;

    if (call->is_client || peer->nic.qp_number != call->peer.qp_number)
        return;
    if (connection->meeting) {
        const int result = call_agree(call, connection, peer);
        meeting_end(connection->meeting, result);
        if (result < 0)
            return;
    }
    contact_tell(call->contact, connection, NOTICE_STARTED);
}

static void hear_notice(struct connection *connection, const struct cm_notice *notice)
{
    struct cm_call *call = connection->call;

    if (notice->kind == NOTICE_READY && call->station)
        hear_ready(call, &notice->endpoint);
    if ((notice->kind != NOTICE_STARTED && notice->kind != NOTICE_GOODBYE) || !call->contact ||
        !runtime_id_equal(&notice->from, &connection->peer) ||
        notice->from_address != connection->peer_address)
        return;
    /* Only a channel that has started says goodbye. */
    if (connection->meeting)
        meeting_end(connection->meeting, 0);
    if (notice->kind == NOTICE_GOODBYE)
        connection_lose_peer(connection, -ESHUTDOWN);
}

static int ask_attributes(struct rdma_cm_id *id, enum ibv_qp_state state, struct ibv_qp_attr *attr)
{
    int mask;

    *attr = (struct ibv_qp_attr){.qp_state = state};
    if (rdma_init_qp_attr(id, attr, &mask) != 0)
        return error_is_shortage(errno)
                   ? refuse_errno("rdma_cm cannot describe the connection")
                   : refuse(ECONNABORTED, "rdma_cm no longer has the connection: its peer has given up");
    return 0;
}

static int find_path(struct cm_call *call, const struct peal_transport *transport, uint32_t *mtu)
{
    struct ibv_qp_attr initial;
    struct ibv_qp_attr receiving;
    struct ibv_qp_attr sending;
    int result = ask_attributes(call->party.id, IBV_QPS_INIT, &initial);

    if (result < 0 || (result = ask_attributes(call->party.id, IBV_QPS_RTR, &receiving)) < 0 ||
        (result = ask_attributes(call->party.id, IBV_QPS_RTS, &sending)) < 0)
        return result;
    if (receiving.path_mtu < IBV_MTU_256 || receiving.path_mtu > IBV_MTU_4096)
        return refuse(EPROTO, "rdma_cm gave no path MTU; cm:// needs InfiniBand or RoCE");

    struct ibv_ah_attr *address = &receiving.ah_attr;
    address->sl = (uint8_t)setting_or(transport->service_level, address->sl);
    address->grh.traffic_class = (uint8_t)setting_or(transport->traffic_class, address->grh.traffic_class);
    call->path = (struct nic_path){*address, initial.pkey_index, sending.sq_psn, receiving.rq_psn};
    call->peer.qp_number = receiving.dest_qp_num;
    *mtu = UINT32_C(128) << receiving.path_mtu;
    return 0;
}

static int check_choice(const char *key, uint32_t setting, uint32_t chosen)
{
    if (setting_or(setting, chosen) != chosen)
        return refuse(EINVAL, "%s is %u, and rdma_cm's path has %u: leave it unset, or use rdma://", key,
                      setting_or(setting, chosen), chosen);
    return 0;
}

/* The channel must end if the port loses this GID, and not the one that it was prepared with. */
static int take_gid(struct connection *connection, uint32_t index)
{
    struct qp *qp = &connection->channel->qp;
    const struct domain *domain = qp->source->domain;
    struct ibv_gid_entry gid;
    const int result = check_choice("gid_index", nic_transport(qp)->gid_index, index);

    if (result < 0)
        return result;
    if ((errno = ibv_query_gid_ex(domain->context, domain->port, index, &gid, 0)) != 0)
        return error_is_shortage(errno)
                   ? refuse_errno("cannot read GID %u of %s", index, domain_name(domain))
                   : refuse(EADDRNOTAVAIL, "%s has lost GID %u", domain_name(domain), index);
    connection_take_gid(connection, &gid);
    return 0;
}

int call_wire(struct cm_call *call, struct connection *connection)
{
    const struct qp *qp = &connection->channel->qp;
    const struct peal_transport *transport = nic_transport(qp);
    const struct ibv_ah_attr *address = &call->path.address;
    uint32_t mtu = 0;
    int result = route_check(cm_route_of(call->party.id), qp->source->domain);

    if (result < 0 || (result = find_path(call, transport, &mtu)) < 0 ||
        (result = check_choice("pkey_index", transport->pkey_index, call->path.pkey_index)) < 0 ||
        (address->is_global && (result = take_gid(connection, address->grh.sgid_index)) < 0))
        return result;
    if (call->is_plain && connection->local.nic.mtu < mtu)
        return refuse(EINVAL, "a plain peer uses the path's MTU of %u, and this end's path_mtu is %u", mtu,
                      connection->local.nic.mtu);
    call->peer.mtu = call->is_plain ? mtu : MIN(call->peer.mtu, mtu);
    if (!call->is_plain)
        result = station_take(&connection->runtime->cm->stations, connection, &call->path, hear_notice,
                              &call->station);
    return result < 0 ? result : connection_wire(connection, &call->peer, &call->path, !call->is_plain);
}

int call_agree(struct cm_call *call, struct connection *connection, const struct endpoint *peer)
{
    const struct endpoint plain = connection_plain_peer(connection);
    const int result = peer ? contact_join(call->station, connection, &call->path, peer, &call->contact) : 0;
    if (result == 0)
        connection_agree(connection, peer ? peer : &plain, peer != NULL);
    return result;
}

struct rdma_conn_param call_parameters(const struct connection *connection)
{
    const struct qp *qp = &connection->channel->qp;

    /* The retry counts are for a plain peer's queue pair. */
    return (struct rdma_conn_param){.responder_resources = (uint8_t)connection->local.nic.read_depth,
                                    .initiator_depth = (uint8_t)nic_initiator_depth(qp),
                                    .retry_count = (uint8_t)setting_or(nic_transport(qp)->retry_count, 0),
                                    .rnr_retry_count = RNR_RETRY_FOREVER,
                                    .qp_num = connection->local.nic.qp_number};
}

struct private_data call_plain_data(const struct cm_event *event)
{
    struct private_data data = {0};

    (void)private_data_read(&data, event->data, MIN(event->length, sizeof data.bytes), sizeof data.bytes);
    return data;
}

void call_hello_fields(struct wire *wire, uint32_t *mtu, struct private_data *data)
{
    _Static_assert(WIRE_HEADER_BYTES + 3 * sizeof(uint32_t) + PEAL_PRIVATE_MAX <= PEAL_PLAIN_REQUEST_MAX,
                   "it fits");
    wire_u32(wire, mtu);
    wire_blob(wire, data->bytes, &data->length, PEAL_PRIVATE_MAX);
}

static void had_no_goodbye(struct timer *timer)
{
    connection_lose_peer(container_of(timer, struct cm_call, grace)->connection, -ECONNRESET);
}

void call_hear_end(struct cm_call *call, const struct cm_event *event)
{
    struct connection *connection = call->connection;

    switch (event->type) {
    case RDMA_CM_EVENT_DISCONNECTED:
        /* The kernel says the same for a process that has died. */
        if (call->is_plain)
            connection_lose_peer(connection, -ESHUTDOWN);
        else
            timer_start(&connection->runtime->control, &call->grace, GRACE_NS, had_no_goodbye);
        break;
    case RDMA_CM_EVENT_REJECTED:
    case RDMA_CM_EVENT_CONNECT_ERROR:
        timer_start(&connection->runtime->control, &call->grace, call->is_plain ? 0 : GRACE_NS,
                    had_no_goodbye);
        break;
    case RDMA_CM_EVENT_UNREACHABLE:
        connection_lose_peer(connection, -ETIMEDOUT);
        break;
    case RDMA_CM_EVENT_DEVICE_REMOVAL:
        connection_lose_peer(connection, -ENODEV);
        break;
    default:
        break;
    }
}
