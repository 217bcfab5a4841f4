/* What both ends of an rdma_cm connection do, on the control thread: connect the QP, take messages, hang up.
 */
#include "runtime/connect/cm/connection.h"

#include <stdlib.h>

#include "verbs/base/error.h"

enum {
    GRACE_NS = 200000000,
    RNR_RETRY_FOREVER = 7,
    CONTROL_TRIES = 8,
    CONTROL_ACK_TIMEOUT_MIN_NS = 67000000,
};

static void drop_fresh_peer(struct cm_connection *cm)
{
    if (cm->fresh_peer)
        cm_peer_drop(cm->fresh_peer);
    cm->fresh_peer = NULL;
}

void cm_connection_free(struct cm_connection *cm)
{
    drop_fresh_peer(cm);
    timer_cancel(&cm->grace);
    cm_id_close(&cm->cm_id);
    proof_forget(&cm->proof);
    free(cm);
}

static void catch_up(struct channel_control *control)
{
    const struct cm_connection *cm = control->carrier_state;

    if (cm->service)
        cm_service_catch_up(cm->service);
}

/* The client's confirmation may be lost. This fails if it has come after all. */
static void establish(struct channel_control *control)
{
    const struct cm_connection *cm = control->carrier_state;

    (void)rdma_notify(cm->cm_id.id, IBV_EVENT_COMM_EST);
}

static void part(struct cm_sequel *sequel)
{
    struct cm_connection *cm = container_of(sequel, struct cm_connection, parting);

    list_remove(&sequel->node);
    (void)rdma_disconnect(cm->cm_id.id);
    cm_connection_free(cm);
}

static void hear_while_parting(struct cm_id *cm_id, const struct cm_event *event)
{
    if (event->type != RDMA_CM_EVENT_ESTABLISHED)
        part(&container_of(cm_id, struct cm_connection, cm_id)->parting);
}

/* A disconnection without a goodbye stands for a failure, so it waits until the peer's device has that. */
static void hang_up(struct channel_control *control)
{
    struct cm_connection *cm = control->carrier_state;
    const bool says_goodbye =
        cm->cm_peer && control->connected && load_relaxed(&control->channel->cause) == 0;

    control->carrier = control->carrier_state = NULL;
    if (says_goodbye)
        cm_peer_tell(cm->cm_peer, control, CM_GOODBYE);
    if (cm->cm_peer)
        cm_peer_leave(control);
    if (says_goodbye && cm_peer_await(cm->cm_peer, &cm->parting)) {
        timer_cancel(&cm->grace);
        cm->control = NULL;
        cm->parting.run = part;
        cm->cm_id.hear = hear_while_parting;
        return;
    }
    if (control->connected)
        (void)rdma_disconnect(cm->cm_id.id);
    cm_connection_free(cm);
}

static const struct carrier carrier = {catch_up, hang_up, .establish = establish};

static void catch_up_on_handshake(struct handshake *handshake)
{
    catch_up(handshake->control);
}

static void leave(struct handshake *handshake, int result)
{
    struct cm_connection *cm = container_of(handshake, struct cm_connection, handshake);

    timer_cancel(&cm->repeat);
    drop_fresh_peer(cm);
    free(cm->address);
    cm->address = NULL;
    /* Its direct poller may not stop the channel for a while, and no later event may revive the handshake. */
    if (result < 0)
        hang_up(cm->control);
}

void cm_connection_begin(struct cm_connection *cm, struct channel_control *control, int64_t timeout_ns)
{
    cm->control = control;
    cm->handshake.catch_up = catch_up_on_handshake;
    cm->handshake.leave = leave;
    control->carrier = &carrier;
    control->carrier_state = cm;
    handshake_begin(&cm->handshake, control, timeout_ns);
}

static void hear_ready(struct cm_connection *cm, const struct endpoint *peer, struct cm_peer *from)
{
    struct channel_control *control = cm->control;

    if (cm->is_client || cm->handshake.slow_connect || peer->nic.qp_number != cm->peer.qp_number)
        return;
    if (control->handshake) {
        if (from != cm->fresh_peer && !(from && cm->fresh_peer && cm_peer_is(from, &peer->runtime)))
            return;
        cm->cm_peer = from;
        const int result = cm_connection_agree(cm, control, peer);
        handshake_end(control->handshake, result);
        if (result < 0)
            return;
    }
    cm_peer_tell(cm->cm_peer, control, CM_STARTED);
}

static void hear_message(struct channel_control *control, const struct cm_message *message,
                         struct cm_peer *from)
{
    struct cm_connection *cm = control->carrier_state;

    if (control->carrier != &carrier)
        return;
    if (message->kind == CM_READY && cm->service)
        hear_ready(cm, &message->endpoint, from);
    if ((message->kind != CM_STARTED && message->kind != CM_GOODBYE) || !cm->cm_peer ||
        !runtime_id_equal(&message->from, &control->peer) || message->from_address != control->peer_address)
        return;
    /* The listener no longer had the control QP that this end tried first. */
    if (from && from == cm->fresh_peer && from != cm->cm_peer) {
        cm_peer_leave(control);
        cm_peer_join(cm->cm_peer = from, control, &control->peer);
    }
    /* Only a channel that has started says goodbye. */
    if (control->handshake)
        handshake_end(control->handshake, 0);
    if (message->kind == CM_GOODBYE)
        channel_control_lose_peer(control, -ESHUTDOWN);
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

static int find_path(struct cm_connection *cm, const struct peal_transport *transport, uint32_t *mtu)
{
    struct ibv_qp_attr initial;
    struct ibv_qp_attr receiving;
    struct ibv_qp_attr sending;
    int result = ask_attributes(cm->cm_id.id, IBV_QPS_INIT, &initial);

    if (result < 0 || (result = ask_attributes(cm->cm_id.id, IBV_QPS_RTR, &receiving)) < 0 ||
        (result = ask_attributes(cm->cm_id.id, IBV_QPS_RTS, &sending)) < 0)
        return result;
    if (receiving.path_mtu < IBV_MTU_256 || receiving.path_mtu > IBV_MTU_4096)
        return refuse(EPROTO, "rdma_cm gave no path MTU; cm:// needs InfiniBand or RoCE");

    struct ibv_ah_attr *address = &receiving.ah_attr;
    address->sl = (uint8_t)setting_or(transport->service_level, address->sl);
    address->grh.traffic_class = (uint8_t)setting_or(transport->traffic_class, address->grh.traffic_class);
    cm->path = (struct nic_path){*address, initial.pkey_index, sending.sq_psn, receiving.rq_psn};
    cm->peer.qp_number = receiving.dest_qp_num;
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
static int take_gid(struct channel_control *control, uint32_t index)
{
    struct connection *connection = &control->channel->connection;
    const struct domain *domain = connection->source->domain;
    struct ibv_gid_entry gid;
    const int result = check_choice("gid_index", nic_transport(connection)->gid_index, index);

    if (result < 0)
        return result;
    if ((errno = ibv_query_gid_ex(domain->context, domain->port, index, &gid, 0)) != 0)
        return error_is_shortage(errno)
                   ? refuse_errno("cannot read GID %u of %s", index, domain_name(domain))
                   : refuse(EADDRNOTAVAIL, "%s has lost GID %u", domain_name(domain), index);
    nic_qp_take_gid(connection, &gid, &control->local);
    return 0;
}

void cm_connection_tell_ece(const struct cm_connection *cm, const struct channel_control *control)
{
    const struct nic_qp *nic = control->channel->connection.state;
    struct ibv_ece ece = cm->is_client ? nic->offered_ece : nic->agreed_ece;

    /* It refuses only a vendor of 0, which stands for no ECE. */
    (void)rdma_set_local_ece(cm->cm_id.id, &ece);
}

int cm_connection_wire(struct cm_connection *cm, struct channel_control *control,
                       void (*then)(struct handshake *handshake, int result))
{
    const struct connection *connection = &control->channel->connection;
    const struct peal_transport *transport = nic_transport(connection);
    const struct ibv_ah_attr *address = &cm->path.address;
    uint32_t mtu = 0;
    int result = route_check(cm_route_of(cm->cm_id.id), connection->source->domain);

    if (result < 0 || (result = find_path(cm, transport, &mtu)) < 0 ||
        (result = check_choice("pkey_index", transport->pkey_index, cm->path.pkey_index)) < 0 ||
        (address->is_global && (result = take_gid(control, address->grh.sgid_index)) < 0))
        return result;
    if (cm->is_plain && control->local.nic.mtu < mtu)
        return refuse(EINVAL, "a plain peer uses the path's MTU of %u, and this end's path_mtu is %u", mtu,
                      control->local.nic.mtu);
    cm->peer.mtu = cm->is_plain ? mtu : MIN(cm->peer.mtu, mtu);
    cm->path_mtu = mtu;
    nic_qp_take_path(&control->channel->connection, &cm->path);

    struct ibv_ece ece = {0};
    (void)rdma_get_remote_ece(cm->cm_id.id, &ece);
    cm->peer.offers = (struct nic_offers){.ece_vendor = ece.vendor_id, .ece_options = ece.options};
    control->local.nic.offers = (struct nic_offers){0};
    return handshake_connect(&cm->handshake, control, &(struct endpoint){.nic = cm->peer}, !cm->is_plain,
                             then);
}

static int take_service(struct cm_connection *cm, const struct channel_control *control)
{
    return cm_service_take(&control->runtime->cm->services, control, hear_message, &cm->service);
}

int cm_connection_offer_control(struct cm_connection *cm, struct channel_control *control)
{
    const int result = take_service(cm, control);

    return result < 0 || cm->fresh_peer ? result : cm_peer_open(cm->service, control, &cm->fresh_peer);
}

int cm_connection_reach_control(struct cm_connection *cm, struct channel_control *control)
{
    /* Its retries outlast peer_timeout, so that it survives whatever its channels do. */
    const int64_t ack_timeout_ns =
        MAX(control->runtime->config.peer_timeout_ns / CONTROL_TRIES, CONTROL_ACK_TIMEOUT_MIN_NS);
    const struct control_target target = {&cm->path, cm->path_mtu, cm->peer_control_qp,
                                          ack_timeout_code(ack_timeout_ns)};
    int result = 0;

    if (cm->is_plain)
        return 0;
    if (cm->peer_control_qp >> 24)
        return refuse(EINVAL, "the peer's control queue pair %#x is out of range", cm->peer_control_qp);
    if (cm->peer_control_qp)
        return (result = cm_connection_offer_control(cm, control)) < 0
                   ? result
                   : cm_peer_connect(cm->fresh_peer, &target);
    /* The peer is of release 0.1, and so has no features. */
    drop_fresh_peer(cm);
    if ((result = credit_qps_check_peer(&control->local, &(struct endpoint){0})) < 0 ||
        (result = take_service(cm, control)) < 0)
        return result;
    return cm_service_use_ud(cm->service, control, &cm->path);
}

/* A client chooses the control QP, and a listener follows the one that its READY came by. */
int cm_connection_agree(struct cm_connection *cm, struct channel_control *control,
                        const struct endpoint *peer)
{
    const struct endpoint plain = channel_plain_peer(control);
    const int result =
        peer && !cm->fresh_peer ? cm_peer_by_ud(cm->service, &cm->path, peer, &cm->cm_peer) : 0;

    if (result < 0)
        return result;
    if (peer && !cm->cm_peer)
        cm->cm_peer = cm_peer_prefer_known(cm->fresh_peer, &peer->runtime);
    if (peer)
        cm_peer_join(cm->cm_peer, control, &peer->runtime);
    channel_agree(control, peer ? peer : &plain, peer != NULL);
    return 0;
}

struct rdma_conn_param cm_connection_parameters(const struct channel_control *control)
{
    const struct connection *connection = &control->channel->connection;

    /* The retry counts are for a plain peer's queue pair. */
    return (struct rdma_conn_param){.responder_resources = (uint8_t)control->local.nic.read_depth,
                                    .initiator_depth = (uint8_t)nic_initiator_depth(connection),
                                    .retry_count =
                                        (uint8_t)setting_or(nic_transport(connection)->retry_count, 0),
                                    .rnr_retry_count = RNR_RETRY_FOREVER,
                                    .qp_num = control->local.nic.qp_number};
}

struct private_data cm_connection_plain_data(const struct cm_event *event)
{
    struct private_data data = {0};

    (void)private_data_read(&data, event->data, MIN(event->length, sizeof data.bytes), sizeof data.bytes);
    return data;
}

void cm_connection_hello_fields(struct wire *wire, uint32_t *mtu, struct private_data *data,
                                uint32_t *control_qp)
{
    _Static_assert(WIRE_HEADER_BYTES + 4 * sizeof(uint32_t) + PEAL_PRIVATE_MAX <= PEAL_PLAIN_REQUEST_MAX,
                   "it fits");
    wire_u32(wire, mtu);
    wire_blob(wire, data->bytes, &data->length, PEAL_PRIVATE_MAX);
    if (wire->decoding ? wire->position != wire->end : *control_qp != 0)
        wire_u32(wire, control_qp);
}

static void had_no_goodbye(struct timer *timer)
{
    channel_control_lose_peer(container_of(timer, struct cm_connection, grace)->control, -ECONNRESET);
}

void cm_connection_hear_end(struct cm_connection *cm, const struct cm_event *event)
{
    struct channel_control *control = cm->control;

    switch (event->type) {
    case RDMA_CM_EVENT_DISCONNECTED:
        /* The kernel says the same for a process that has died. */
        if (cm->is_plain)
            channel_control_lose_peer(control, -ESHUTDOWN);
        else
            timer_start(&control->runtime->loop, &cm->grace, GRACE_NS, had_no_goodbye);
        break;
    case RDMA_CM_EVENT_REJECTED:
    case RDMA_CM_EVENT_CONNECT_ERROR:
        timer_start(&control->runtime->loop, &cm->grace, cm->is_plain ? 0 : GRACE_NS, had_no_goodbye);
        break;
    case RDMA_CM_EVENT_UNREACHABLE:
        channel_control_lose_peer(control, -ETIMEDOUT);
        break;
    case RDMA_CM_EVENT_DEVICE_REMOVAL:
        channel_control_lose_peer(control, -ENODEV);
        break;
    default:
        break;
    }
}
