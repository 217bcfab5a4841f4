/* Takes a QP through its states, from describing it to destroying it. Runs off the pollers. */
#include <stdlib.h>
#include <string.h>

#include "verbs/base/error.h"
#include "verbs/device/gid.h"
#include "verbs/nic/nic.h"
#include "verbs/os/random.h"

enum {
    READ_DEPTH = 16, /* deeper costs the responder memory, and seldom gains anything */
    HOP_LIMIT = 64,
    ECE_VERSION_SHIFT = 28, /* the other bits of the options each stand for a feature */
};

static int modify(const struct connection *connection, struct ibv_qp_attr *attr, int mask,
                  const char *purpose)
{
    const struct nic_qp *nic = connection->state;

    errno = ibv_modify_qp(nic->qp, attr, IBV_QP_STATE | mask);
    return errno ? refuse_errno("%s cannot make a queue pair %s", domain_name(connection->source->domain),
                                purpose)
                 : 0;
}

static uint32_t read_depth_within(uint32_t setting, int limit)
{
    return setting_or(setting, (uint32_t)MIN(limit, READ_DEPTH));
}

uint32_t nic_rights(const struct connection *connection, uint32_t rights)
{
    if (connection->type == CONNECTION_UC)
        rights &= PEAL_REMOTE_WRITE;
    return verbs_rights(connection->source->domain->can.atomics ? rights
                                                                : rights & ~(uint32_t)PEAL_REMOTE_ATOMIC);
}

static int choose_gid(const struct connection *connection, const struct in6_addr *route,
                      struct ibv_gid_entry *gid)
{
    const struct domain *domain = connection->source->domain;
    const uint32_t asked = nic_transport(connection)->gid_index;
    struct gid_choice choice = {0};
    const int result = gid_select(domain->context, domain->port,
                                  asked ? (int32_t)setting_or(asked, 0) : GID_INDEX_ANY, route, &choice);

    *gid = choice.entry;
    return result;
}

void nic_qp_take_gid(struct connection *connection, const struct ibv_gid_entry *gid, struct endpoint *local)
{
    struct nic_qp *nic = connection->state;

    store_relaxed(&connection->gid_index, gid->gid_index);
    nic->gid = gid->gid;
    memcpy(local->nic.gid, gid->gid.raw, sizeof local->nic.gid);
}

int nic_qp_take_route(struct connection *connection, const struct in6_addr *route, struct endpoint *local)
{
    struct ibv_gid_entry gid;
    const int result = choose_gid(connection, route, &gid);

    if (result == 0)
        nic_qp_take_gid(connection, &gid, local);
    return result;
}

/* A UD QP has no peer to wait for, so it goes through all its states at once. */
static int make_ready_for_datagrams(const struct connection *connection, struct ibv_qp_attr attr,
                                    uint32_t psn)
{
    attr.qkey = connection->destinations->qkey;
    attr.sq_psn = psn;

    int result = modify(connection, &attr, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY, "take receives");
    attr.qp_state = IBV_QPS_RTR;
    if (result < 0 || (result = modify(connection, &attr, 0, "ready to receive")) < 0)
        return result;
    attr.qp_state = IBV_QPS_RTS;
    return modify(connection, &attr, IBV_QP_SQ_PSN, "ready to send");
}

int nic_describe(struct connection *connection, struct endpoint *local)
{
    const struct domain *domain = connection->source->domain;
    struct nic_qp *nic = connection->state;
    const struct peal_transport *transport = &nic->transport;
    struct ibv_port_attr port;
    int result = domain_query_port(domain, &port);

    if (result < 0 || (result = nic_qp_take_route(connection, NULL, local)) < 0)
        return result;

    nic->is_roce = port.link_layer == IBV_LINK_LAYER_ETHERNET;
    local->fabric = nic->is_roce ? FABRIC_ROCE : FABRIC_INFINIBAND;
    local->features |= FEATURE_SPLIT_LENGTHS | (port.flags & IBV_QPF_GRH_REQUIRED ? FEATURE_NEEDS_GRH : 0U);
    local->nic.credit_key = nic->inbound_mr->rkey;
    local->nic.credit_address = nic->inbound_iova;
    local->nic.psn = setting_or(transport->send_psn, random_u64() & 0xffffff);
    local->nic.mtu = setting_or(transport->path_mtu, port_mtu_bytes(&port));
    if (connection->type == CONNECTION_RC)
        local->nic.read_depth = read_depth_within(transport->responder_depth, domain->device.max_qp_rd_atom);
    local->max_message = MIN(port.max_msg_sz - 1, (UINT32_C(1) << 30) - 1) + 1; /* MANA leaves it 0 */
    if (connection->type == CONNECTION_UD)
        local->max_message = local->nic.mtu;
    local->nic.lid = port.lid;
    local->nic.chosen_send_psn = transport->send_psn;
    local->nic.chosen_receive_psn = transport->receive_psn;
    local->nic.chosen_service_level = transport->service_level;
    local->nic.chosen_traffic_class = transport->traffic_class;
    nic->pkey_indexes[0] = nic->pkey_indexes[1] = (uint16_t)setting_or(transport->pkey_index, 0);
    return nic->is_roce ? 0 : find_pkeys(transport, domain, nic->pkey_indexes, local->nic.offers.pkeys);
}

int nic_qp_describe(struct connection *connection, struct endpoint *local)
{
    const struct domain *domain = connection->source->domain;
    struct nic_qp *nic = connection->state;
    int result = nic_describe(connection, local);

    if (result < 0 || (result = credit_qps_describe(connection, local)) < 0)
        return result;
    if (ibv_query_ece(nic->qp, &nic->offered_ece) != 0 || nic->offered_ece.options == 0)
        nic->offered_ece = (struct ibv_ece){0};
    local->nic.offers.ece_vendor = nic->offered_ece.vendor_id;
    local->nic.offers.ece_options = nic->offered_ece.options;
    local->nic.qp_number = nic->qp->qp_num;

    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_INIT,
        .port_num = domain->port,
        .pkey_index = nic->pkey_indexes[0],
        .qp_access_flags = nic_rights(connection, local->access),
    };
    if (connection->type == CONNECTION_UD)
        return make_ready_for_datagrams(connection, attr, local->nic.psn);
    return modify(connection, &attr, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS, "take receives");
}

/* The first packet from one end to the other. Both work it out alike. */
static uint32_t first_psn(const struct nic_endpoint *from, const struct nic_endpoint *to)
{
    return setting_or(to->chosen_receive_psn, from->psn);
}

/*
 * Which of this end's two P_Keys to use, or -1 if none reaches the peer. Two limited members of a partition
 * cannot talk. Both ends take the pair that needs the fewest second choices, and then the lower partition.
 */
static int choose_pkey(const uint16_t own[2], const uint16_t peers[2])
{
    int chosen = own[0] && peers[0] ? -1 : 0;
    int least = INT32_MAX;

    for (int i = 0; i < 2; i++) {
        for (int j = 0; j < 2; j++) {
            const int partition = own[i] & PKEY_PARTITION;
            const int cost = (i + j) << 16 | partition;

            if (partition == (peers[j] & PKEY_PARTITION) && ((own[i] | peers[j]) & PKEY_FULL_MEMBER) &&
                cost < least) {
                chosen = i;
                least = cost;
            }
        }
    }
    return chosen;
}

/* Within an InfiniBand subnet the LID is enough, but only a GRH has a traffic class. Both ends must agree. */
static bool needs_grh(const struct endpoint *local, const struct endpoint *peer)
{
    static const uint8_t no_prefix[8];

    return local->fabric == FABRIC_ROCE || ((local->features | peer->features) & FEATURE_NEEDS_GRH) ||
           setting_or(local->nic.chosen_traffic_class, 0) || setting_or(peer->nic.chosen_traffic_class, 0) ||
           (memcmp(peer->nic.gid, local->nic.gid, 8) != 0 && memcmp(peer->nic.gid, no_prefix, 8) != 0);
}

int nic_check_peer(const struct endpoint *local, const struct endpoint *peer_end)
{
    static const uint8_t no_gid[16];
    const struct nic_endpoint *own = &local->nic;
    const struct nic_endpoint *peer = &peer_end->nic;

    if (local->is_dc != peer_end->is_dc)
        return refuse(EINVAL, "one end's qp_type is dc and the other's is rc; set the same at both");
    if (own->chosen_send_psn && first_psn(own, peer) != own->psn)
        return refuse(EINVAL, "send_psn is %u, and the peer's receive_psn is %u", own->psn,
                      first_psn(own, peer));
    if (peer->chosen_send_psn && first_psn(peer, own) != peer->psn)
        return refuse(EINVAL, "receive_psn is %u, and the peer's send_psn is %u", first_psn(peer, own),
                      peer->psn);
    if (needs_grh(local, peer_end) && memcmp(peer->gid, no_gid, sizeof no_gid) == 0)
        return refuse(EINVAL, "the peer gave no GID, and this port or traffic_class needs a global route");
    if (local->fabric == FABRIC_ROCE && gid_is_ipv4(own->gid) != gid_is_ipv4(peer->gid))
        return refuse(EINVAL, "one end has an IPv4 GID and the other an IPv6 one; set gid_index, or give "
                              "both ports an address of one kind");
    if (choose_pkey(own->offers.pkeys, peer->offers.pkeys) < 0)
        return refuse(EINVAL,
                      "the two ends have the P_Keys %#x and %#x, and need a partition of which one is a full "
                      "member; set pkey_index at both",
                      own->offers.pkeys[1], peer->offers.pkeys[1]);
    return 0;
}

int nic_qp_check_peer(const struct endpoint *local, const struct endpoint *peer)
{
    const int result = nic_check_peer(local, peer);

    return result < 0 ? result : credit_qps_check_peer(local, peer);
}

struct nic_path nic_path_between(const struct connection *connection, const struct endpoint *local,
                                 const struct endpoint *peer_end)
{
    const struct domain *domain = connection->source->domain;
    const struct nic_qp *nic = connection->state;
    const struct nic_endpoint *own = &local->nic;
    const struct nic_endpoint *peer = &peer_end->nic;
    struct ibv_ah_attr address = {
        .dlid = (uint16_t)peer->lid,
        .sl = (uint8_t)setting_or(own->chosen_service_level, setting_or(peer->chosen_service_level, 0)),
        .port_num = domain->port};

    if (needs_grh(local, peer_end)) {
        address.is_global = 1;
        address.grh.sgid_index = (uint8_t)load_relaxed(&connection->gid_index);
        address.grh.hop_limit = HOP_LIMIT;
        address.grh.traffic_class = (uint8_t)setting_or(
            own->chosen_traffic_class, setting_or(peer->chosen_traffic_class, domain->traffic_class));
        memcpy(address.grh.dgid.raw, peer->gid, sizeof peer->gid);
    }
    return (struct nic_path){.address = address,
                             .pkey_index =
                                 nic->pkey_indexes[choose_pkey(own->offers.pkeys, peer->offers.pkeys) > 0],
                             .send_psn = first_psn(own, peer),
                             .receive_psn = first_psn(peer, own)};
}

void nic_qp_take_path(struct connection *connection, const struct nic_path *path)
{
    struct nic_qp *nic = connection->state;

    nic->path = *path;
    nic->has_path = true;
}

uint32_t nic_initiator_depth(const struct connection *connection)
{
    return read_depth_within(nic_transport(connection)->read_depth,
                             connection->source->domain->device.max_qp_init_rd_atom);
}

/* mlx5 rounds the depth up to a power of two, which a responder of another make may have no room for. */
static uint8_t depth_for_device(uint32_t depth, uint32_t served)
{
    const uint32_t rounded = depth > 0 ? power_of_two_from(depth) : 0;

    return (uint8_t)(rounded > served ? rounded / 2 : depth);
}

/* Asks for the ECE options that both ends offer. The next change of state takes them. */
static int agree_on_ece(const struct connection *connection, const struct nic_offers *peer)
{
    struct nic_qp *nic = connection->state;
    const uint32_t features = (UINT32_C(1) << ECE_VERSION_SHIFT) - 1;
    const uint32_t own = nic->offered_ece.options;

    nic->agreed_ece = (struct ibv_ece){0};
    if (own == 0 || peer->ece_options == 0 || nic->offered_ece.vendor_id != peer->ece_vendor)
        return 0;
    nic->agreed_ece.vendor_id = peer->ece_vendor;
    nic->agreed_ece.options =
        (MIN(own, peer->ece_options) & ~features) | (own & peer->ece_options & features);

    struct ibv_ece ece = nic->agreed_ece;
    errno = ibv_set_ece(nic->qp, &ece);
    return errno ? refuse_errno("%s refuses the ECE options %#x", domain_name(connection->source->domain),
                                ece.options)
                 : 0;
}

struct ibv_qp_attr nic_attributes(const struct connection *connection, const struct nic_path *path,
                                  uint32_t mtu)
{
    const struct peal_transport *transport = nic_transport(connection);
    const int64_t peer_timeout_ns = connection->source->domain->services->peer_timeout_ns;

    return (struct ibv_qp_attr){
        .ah_attr = path->address,
        .pkey_index = (uint16_t)path->pkey_index,
        .path_mtu = (enum ibv_mtu)(__builtin_ctz(mtu) - 7),
        .rq_psn = path->receive_psn,
        .sq_psn = path->send_psn,
        .min_rnr_timer = rnr_timer_code(transport->min_rnr_timer_ns),
        .timeout = transport->ack_timeout_ns ? ack_timeout_code(transport->ack_timeout_ns)
                                             : default_ack_timeout_code(peer_timeout_ns),
        .retry_cnt = (uint8_t)setting_or(transport->retry_count, 0),
        .rnr_retry = (uint8_t)setting_or(transport->rnr_retry_count, 0),
    };
}

/* RTR, then RTS. */
static int make_ready(struct connection *connection, const struct endpoint *local,
                      const struct nic_endpoint *peer, const struct nic_path *path,
                      struct connection_limits *limits)
{
    const bool is_reliable = connection->type == CONNECTION_RC;

    limits->mtu = MIN(local->nic.mtu, peer->mtu);
    limits->read_depth = is_reliable ? MIN(nic_initiator_depth(connection), peer->read_depth) : 0;

    struct ibv_qp_attr attr = nic_attributes(connection, path, limits->mtu);
    attr.qp_state = IBV_QPS_RTR;
    attr.dest_qp_num = peer->qp_number;
    attr.max_dest_rd_atomic = (uint8_t)local->nic.read_depth;
    attr.max_rd_atomic = depth_for_device(limits->read_depth, peer->read_depth);
    attr.qp_access_flags = nic_rights(connection, local->access);

    const int result =
        modify(connection, &attr,
               IBV_QP_AV | IBV_QP_PKEY_INDEX | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                   IBV_QP_ACCESS_FLAGS | (is_reliable ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0),
               "reach the peer's address (is there a route between the two GIDs?)");
    /* The kernel gives up on the peer's MAC address before the driver hears of the change. */
    if (result == -ETIMEDOUT && local->fabric == FABRIC_ROCE)
        return -EAGAIN;
    if (result < 0)
        return result;
    attr.qp_state = IBV_QPS_RTS;
    return modify(connection, &attr,
                  IBV_QP_SQ_PSN | (is_reliable ? IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                                                     IBV_QP_RNR_RETRY
                                               : 0),
                  "ready to send");
}

int nic_qp_connect(struct connection *connection, const struct connection_ends *ends,
                   struct connection_limits *limits)
{
    struct nic_qp *nic = connection->state;
    int result = nic->has_path ? 0 : nic_check_peer(ends->local, ends->peer);

    if (result < 0 || (result = agree_on_ece(connection, &ends->peer->nic.offers)) < 0)
        return result;
    if (!nic->has_path)
        nic->path = nic_path_between(connection, ends->local, ends->peer);
    result = make_ready(connection, ends->local, &ends->peer->nic, &nic->path, limits);
    if (result == 0 && !ends->is_peal)
        credit_qps_close(connection);
    /* The QP may be half-way between two states. */
    limits->is_spoilt = result < 0 && result != -EAGAIN;
    return result;
}

void nic_qp_agree(struct connection *connection, const struct endpoint *peer)
{
    struct nic_qp *nic = connection->state;

    nic->peer_words =
        (struct remote_extent){.address = peer->nic.credit_address, .key = peer->nic.credit_key};
    credit_qps_agree(connection, peer);
}

int nic_import(const struct domain *domain, const struct descriptor *descriptor, struct import *import)
{
    (void)domain;
    for (uint32_t i = 0; i < import->extent_count; i++) {
        import->extents[i].address = descriptor->extents[i].address;
        import->extents[i].key = descriptor->extents[i].keys[import->peer_domain];
    }
    return 0;
}

void nic_qp_halt(struct connection *connection)
{
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_ERR};

    /* If the device refuses, no flush comes, and the channel ends by its deadline. */
    (void)modify(connection, &attr, 0, "stop");
    credit_qps_halt(connection);
}

void nic_qp_destroy(struct connection *connection)
{
    struct nic_qp *nic = connection->state;

    /* A bound window holds on to its QP. */
    nic_windows_close(connection_windows(connection));
    if (nic->qp)
        ibv_destroy_qp(nic->qp);
    nic->qp = NULL;
    credit_qps_close(connection);
}

void nic_qp_close(struct connection *connection)
{
    struct nic_qp *nic = connection->state;

    connection->is_stuck |= !mr_close(connection->source->domain, nic->outbound_mr);
    connection->is_stuck |= !mr_close(connection->source->domain, nic->inbound_mr);
    nic_destinations_close(connection->destinations);
    free(nic);
}
