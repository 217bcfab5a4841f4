/* Sets queue pairs up and takes them down, off the pollers. Only the alarm runs on one. */
#include "verbs/nic/nic.h"

#include <fcntl.h>
#include <string.h>

#include "verbs/base/error.h"
#include "verbs/base/random.h"
#include "verbs/device/gid.h"

enum {
    RNR_RETRIES = 6,
    RNR_RETRY_FOREVER = 7,
    READ_DEPTH = 16, /* deeper costs the responder memory, and seldom gains anything */
    HOP_LIMIT = 64,
};

static void take_cq_events(struct alarm *alarm)
{
    struct nic_cq *nic = container_of(alarm, struct nic_cq, alarm);
    struct ibv_cq *cq;
    void *context;

    while (ibv_get_cq_event(nic->events, &cq, &context) == 0) {
        ibv_ack_cq_events(cq, 1);
        nic->events_taken++;
        nic->armed = false;
    }
}

static int open_events(struct nic_cq *nic, const struct source_setup *setup)
{
    nic->events = ibv_create_comp_channel(setup->domain->context);
    if (!nic->events || fcntl(nic->events->fd, F_SETFL, O_NONBLOCK) != 0)
        return domain_refuse(setup->domain, "a completion channel");
    return 0;
}

int nic_cq_open(struct nic_cq *nic, const struct source_setup *setup)
{
    const struct domain *domain = setup->domain;
    const int result = setup->epoll_fd < 0 ? 0 : open_events(nic, setup);

    if (result < 0)
        return result;
    nic->source.provider = domain->provider;
    nic->source.domain = domain;
    nic->source.capacity = setup->capacity;
    nic->source.drain_polls = setup->capacity / CQES_PER_POLL + 1;
    if (domain->extended_cq) {
        struct ibv_cq_init_attr_ex attr = {
            .cqe = setup->capacity,
            .channel = nic->events,
            .wc_flags = IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_IMM | IBV_WC_EX_WITH_QP_NUM |
                        (domain->ns_per_tick ? IBV_WC_EX_WITH_COMPLETION_TIMESTAMP : 0U),
        };
        nic->extended = ibv_create_cq_ex(domain->context, &attr);
        nic->cq = ibv_cq_ex_to_cq(nic->extended);
    } else {
        nic->cq = ibv_create_cq(domain->context, (int)setup->capacity, NULL, nic->events, 0);
    }
    return nic->cq ? 0 : domain_refuse(domain, "a completion queue");
}

int nic_cq_watch(struct nic_cq *nic, const struct source_setup *setup)
{
    if (!nic->events)
        return 0;
    nic->alarm = (struct alarm){nic->events->fd, take_cq_events};
    return alarm_watch(setup->epoll_fd, &nic->alarm);
}

void nic_cq_close(struct nic_cq *nic)
{
    if (nic->cq)
        ibv_destroy_cq(nic->cq);
    if (nic->events)
        ibv_destroy_comp_channel(nic->events);
}

struct ibv_qp_cap nic_capacities(const struct connection *connection, const struct connection_setup *setup)
{
    return (struct ibv_qp_cap){
        .max_send_wr = setup->send_depth,
        .max_recv_wr = setup->receive_depth,
        .max_send_sge = setup->send_sges,
        .max_recv_sge = setup->receive_sges,
        .max_inline_data = connection->max_inline,
    };
}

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

int nic_qp_choose_gid(const struct connection *connection, const struct in6_addr *route,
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
    connection->gid_index = gid->gid_index;
    memcpy(local->nic.gid, gid->gid.raw, sizeof local->nic.gid);
}

int nic_qp_prepare(struct connection *connection, const struct peal_transport *transport,
                   struct endpoint *local)
{
    const struct domain *domain = connection->source->domain;
    struct nic_qp *nic = connection->state;
    struct ibv_port_attr port;
    struct ibv_gid_entry gid;
    int result = domain_query_port(domain, &port);

    nic->transport = *transport;
    if (result < 0 || (result = nic_qp_choose_gid(connection, NULL, &gid)) < 0)
        return result;

    nic_qp_take_gid(connection, &gid, local);
    local->fabric = port.link_layer == IBV_LINK_LAYER_ETHERNET ? FABRIC_ROCE : FABRIC_INFINIBAND;
    local->nic.address = connection->address;
    local->nic.qp_number = nic->qp->qp_num;
    local->nic.psn = setting_or(transport->send_psn, random_u64() & 0xffffff);
    local->nic.mtu = setting_or(transport->path_mtu, port_mtu_bytes(&port));
    local->nic.read_depth = read_depth_within(transport->responder_depth, domain->device.max_qp_rd_atom);
    local->nic.max_message = MIN(port.max_msg_sz, UINT32_C(1) << 30);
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

int nic_check_peer(const struct endpoint *local, const struct nic_endpoint *peer)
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
        path.grh.sgid_index = (uint8_t)connection->gid_index;
        path.grh.hop_limit = HOP_LIMIT;
        path.grh.traffic_class = (uint8_t)traffic_class;
        memcpy(path.grh.dgid.raw, peer->gid, sizeof peer->gid);
    }
    return path;
}

struct nic_path nic_path_between(const struct connection *connection, const struct endpoint *local,
                                 const struct nic_endpoint *peer)
{
    return (struct nic_path){.address = path_to(connection, local, peer),
                             .pkey_index = setting_or(nic_transport(connection)->pkey_index, 0),
                             .send_psn = first_psn(&local->nic, peer),
                             .receive_psn = first_psn(peer, &local->nic)};
}

uint32_t nic_initiator_depth(const struct connection *connection)
{
    return read_depth_within(nic_transport(connection)->read_depth,
                             connection->source->domain->device.max_qp_init_rd_atom);
}

int nic_qp_connect(struct connection *connection, const struct endpoint *local,
                   const struct nic_endpoint *peer, const struct nic_path *path, bool has_credits,
                   struct nic_terms *terms)
{
    const struct domain *domain = connection->source->domain;
    const struct peal_transport *transport = nic_transport(connection);

    terms->mtu = MIN(local->nic.mtu, peer->mtu);
    terms->read_depth = MIN(nic_initiator_depth(connection), peer->read_depth);

    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_RTR,
        .ah_attr = path->address,
        .pkey_index = (uint16_t)path->pkey_index,
        .path_mtu = (enum ibv_mtu)(__builtin_ctz(terms->mtu) - 7),
        .dest_qp_num = peer->qp_number,
        .rq_psn = path->receive_psn,
        .max_dest_rd_atomic = (uint8_t)local->nic.read_depth,
        .min_rnr_timer = rnr_timer_code(transport->min_rnr_timer_ns),
        .qp_access_flags = qp_rights(domain, local->access | (has_credits ? PEAL_REMOTE_WRITE : 0U)),

        .sq_psn = path->send_psn,
        .max_rd_atomic = (uint8_t)terms->read_depth,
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

int16_t nic_status(enum ibv_wc_status status)
{
    switch (status) {
    case IBV_WC_SUCCESS:
        return 0;
    case IBV_WC_WR_FLUSH_ERR:
        return -ECANCELED;
    case IBV_WC_LOC_LEN_ERR:
        return -EMSGSIZE;
    case IBV_WC_LOC_PROT_ERR:
        return -EFAULT;
    case IBV_WC_LOC_ACCESS_ERR:
    case IBV_WC_REM_ACCESS_ERR:
        return -EACCES;
    case IBV_WC_REM_INV_REQ_ERR:
    case IBV_WC_REM_OP_ERR:
    case IBV_WC_REM_ABORT_ERR:
        return -EREMOTEIO;
    case IBV_WC_RETRY_EXC_ERR:
        return -ETIMEDOUT;
    case IBV_WC_RNR_RETRY_EXC_ERR:
        return -ENOBUFS;
    case IBV_WC_BAD_RESP_ERR:
        return -EPROTO;
    default:
        return -EIO;
    }
}
