/* Takes a QP through its states, from describing it to destroying it. Runs off the pollers. */
#include <stdlib.h>
#include <string.h>

#include "verbs/base/error.h"
#include "verbs/device/gid.h"
#include "verbs/nic/nic.h"
#include "verbs/os/random.h"

enum {
    RNR_RETRIES = 6,
    RNR_RETRY_FOREVER = 7,
    READ_DEPTH = 16, /* deeper costs the responder memory, and seldom gains anything */
    HOP_LIMIT = 64,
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

static uint32_t qp_rights(const struct domain *domain, uint32_t rights)
{
    return verbs_rights(domain->can.atomics ? rights : rights & ~(uint32_t)PEAL_REMOTE_ATOMIC);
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

int nic_qp_describe(struct connection *connection, struct endpoint *local)
{
    const struct domain *domain = connection->source->domain;
    const struct nic_qp *nic = connection->state;
    const struct peal_transport *transport = &nic->transport;
    struct ibv_port_attr port;
    int result = domain_query_port(domain, &port);

    if (result < 0 || (result = nic_qp_take_route(connection, NULL, local)) < 0)
        return result;

    local->fabric = port.link_layer == IBV_LINK_LAYER_ETHERNET ? FABRIC_ROCE : FABRIC_INFINIBAND;
    local->features |= FEATURE_SPLIT_LENGTHS;
    local->nic.credit_key = nic->inbound_mr->rkey;
    local->nic.credit_address = nic->inbound_iova;
    local->nic.qp_number = nic->qp->qp_num;
    local->nic.psn = setting_or(transport->send_psn, random_u64() & 0xffffff);
    local->nic.mtu = setting_or(transport->path_mtu, port_mtu_bytes(&port));
    local->nic.read_depth = read_depth_within(transport->responder_depth, domain->device.max_qp_rd_atom);
    local->max_message = MIN(port.max_msg_sz - 1, (UINT32_C(1) << 30) - 1) + 1; /* MANA leaves it 0 */
    local->nic.lid = port.lid;
    local->nic.chosen_send_psn = transport->send_psn;
    local->nic.chosen_receive_psn = transport->receive_psn;
    local->nic.chosen_service_level = transport->service_level;
    local->nic.chosen_traffic_class = transport->traffic_class;

    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_INIT,
        .port_num = domain->port,
        .pkey_index = (uint16_t)setting_or(transport->pkey_index, 0),
        .qp_access_flags = qp_rights(domain, local->access),
    };
    return modify(connection, &attr, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS, "take receives");
}

/* The first packet from one end to the other. Both work it out alike. */
static uint32_t first_psn(const struct nic_endpoint *from, const struct nic_endpoint *to)
{
    return setting_or(to->chosen_receive_psn, from->psn);
}

/* Refuses a peer that this end cannot talk to. */
static int check_peer(const struct endpoint *local, const struct nic_endpoint *peer)
{
    const struct nic_endpoint *own = &local->nic;

    if (own->chosen_send_psn && first_psn(own, peer) != own->psn)
        return refuse(EINVAL, "send_psn is %u, and the peer's receive_psn is %u", own->psn,
                      first_psn(own, peer));
    if (peer->chosen_send_psn && first_psn(peer, own) != peer->psn)
        return refuse(EINVAL, "receive_psn is %u, and the peer's send_psn is %u", first_psn(peer, own),
                      peer->psn);
    if (local->fabric == FABRIC_ROCE && gid_is_ipv4(own->gid) != gid_is_ipv4(peer->gid))
        return refuse(EINVAL, "one end has an IPv4 GID and the other an IPv6 one; set gid_index, or give "
                              "both ports an address of one kind");
    return 0;
}

static struct ibv_ah_attr path_to(const struct connection *connection, const struct endpoint *local,
                                  const struct nic_endpoint *peer)
{
    static const uint8_t no_prefix[8];
    const uint32_t traffic_class =
        setting_or(local->nic.chosen_traffic_class, setting_or(peer->chosen_traffic_class, 0));
    struct ibv_ah_attr path = {
        .dlid = (uint16_t)peer->lid,
        .sl = (uint8_t)setting_or(local->nic.chosen_service_level, setting_or(peer->chosen_service_level, 0)),
        .port_num = connection->source->domain->port};

    /* Within an InfiniBand subnet the LID is enough, but only a global header has a traffic class. */
    const bool other_subnet =
        memcmp(peer->gid, local->nic.gid, 8) != 0 && memcmp(peer->gid, no_prefix, 8) != 0;
    if (local->fabric == FABRIC_ROCE || other_subnet || traffic_class != 0) {
        path.is_global = 1;
        path.grh.sgid_index = (uint8_t)load_relaxed(&connection->gid_index);
        path.grh.hop_limit = HOP_LIMIT;
        path.grh.traffic_class = (uint8_t)traffic_class;
        memcpy(path.grh.dgid.raw, peer->gid, sizeof peer->gid);
    }
    return path;
}

static struct nic_path path_between(const struct connection *connection, const struct endpoint *local,
                                    const struct nic_endpoint *peer)
{
    return (struct nic_path){.address = path_to(connection, local, peer),
                             .pkey_index = setting_or(nic_transport(connection)->pkey_index, 0),
                             .send_psn = first_psn(&local->nic, peer),
                             .receive_psn = first_psn(peer, &local->nic)};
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

/* RTR, then RTS. */
static int make_ready(struct connection *connection, const struct endpoint *local,
                      const struct nic_endpoint *peer, const struct nic_path *path, bool has_credits,
                      struct connection_limits *limits)
{
    const struct domain *domain = connection->source->domain;
    const struct peal_transport *transport = nic_transport(connection);

    limits->mtu = MIN(local->nic.mtu, peer->mtu);
    limits->read_depth = MIN(nic_initiator_depth(connection), peer->read_depth);

    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_RTR,
        .ah_attr = path->address,
        .pkey_index = (uint16_t)path->pkey_index,
        .path_mtu = (enum ibv_mtu)(__builtin_ctz(limits->mtu) - 7),
        .dest_qp_num = peer->qp_number,
        .rq_psn = path->receive_psn,
        .max_dest_rd_atomic = (uint8_t)local->nic.read_depth,
        .min_rnr_timer = rnr_timer_code(transport->min_rnr_timer_ns),
        .qp_access_flags = qp_rights(domain, local->access | (has_credits ? PEAL_REMOTE_WRITE : 0U)),

        .sq_psn = path->send_psn,
        .max_rd_atomic = (uint8_t)limits->read_depth,
        .timeout = ack_timeout_code(transport->ack_timeout_ns),
        .retry_cnt = (uint8_t)setting_or(transport->retry_count, 0),
        /* Without credits, retrying is the only way for an early message to wait. */
        .rnr_retry =
            (uint8_t)setting_or(transport->rnr_retry_count, has_credits ? RNR_RETRIES : RNR_RETRY_FOREVER),
    };
    const int result =
        modify(connection, &attr,
               IBV_QP_AV | IBV_QP_PKEY_INDEX | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                   IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER | IBV_QP_ACCESS_FLAGS,
               "reach the peer's address (is there a route between the two GIDs?)");
    if (result < 0)
        return result;
    attr.qp_state = IBV_QPS_RTS;
    return modify(connection, &attr,
                  IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                      IBV_QP_RNR_RETRY,
                  "ready to send");
}

int nic_qp_connect(struct connection *connection, const struct connection_ends *ends,
                   struct connection_limits *limits)
{
    struct nic_qp *nic = connection->state;
    int result = nic->has_path ? 0 : check_peer(ends->local, &ends->peer->nic);

    if (result < 0)
        return result;
    if (!nic->has_path)
        nic->path = path_between(connection, ends->local, &ends->peer->nic);
    result = make_ready(connection, ends->local, &ends->peer->nic, &nic->path, ends->is_peal, limits);
    /* The QP may be half-way between two states. */
    limits->is_spoilt = result < 0;
    return result;
}

void nic_qp_agree(struct connection *connection, const struct endpoint *peer)
{
    struct nic_qp *nic = connection->state;

    nic->peer_words =
        (struct remote_extent){.address = peer->nic.credit_address, .key = peer->nic.credit_key};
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
}

void nic_qp_destroy(struct connection *connection)
{
    struct nic_qp *nic = connection->state;

    if (nic->qp)
        ibv_destroy_qp(nic->qp);
    nic->qp = NULL;
}

void nic_qp_close(struct connection *connection)
{
    struct nic_qp *nic = connection->state;

    connection->is_stuck = !mr_close(connection->source->domain, nic->outbound_mr);
    connection->is_stuck |= !mr_close(connection->source->domain, nic->inbound_mr);
    free(nic);
}
