/* Sets queue pairs up and takes them down, off the pollers. Only the alarm runs on one. */
#include "verbs/nic.h"

#include <fcntl.h>
#include <string.h>

#include "verbs/error.h"
#include "verbs/gid.h"
#include "verbs/random.h"

enum {
    ACK_TIMEOUT_CODE = 14, /* 67 ms */
    RETRIES = 6,           /* on some devices 7 never gives up */
    RNR_TIMER_CODE = 12,   /* 0.64 ms */
    RNR_RETRY_FOREVER = 7,
    READ_DEPTH_MAX = 16, /* deeper costs the responder memory, and gains nothing */
    HOP_LIMIT = 64,
};

static void take_cq_events(struct alarm *alarm)
{
    struct nic_engine *nic = container_of(alarm, struct nic_engine, alarm);
    struct ibv_cq *cq;
    void *context;

    while (ibv_get_cq_event(nic->events, &cq, &context) == 0) {
        ibv_ack_cq_events(cq, 1);
        nic->events_taken++;
        nic->armed = false;
    }
}

int nic_engine_open(struct nic_engine *nic, const struct engine_setup *setup)
{
    nic->engine.provider = setup->domain->provider;
    nic->engine.domain = setup->domain;
    nic->engine.capacity = setup->capacity;
    nic->engine.drain_polls = setup->capacity / EVENTS_MAX + 1;
    if (setup->epoll_fd < 0)
        return 0;

    nic->events = ibv_create_comp_channel(setup->domain->context);
    if (!nic->events || fcntl(nic->events->fd, F_SETFL, O_NONBLOCK) != 0)
        return domain_refuse(setup->domain, "a completion channel");
    nic->alarm = (struct alarm){nic->events->fd, take_cq_events};
    return alarm_watch(setup->epoll_fd, &nic->alarm);
}

void nic_engine_close(struct nic_engine *nic)
{
    if (nic->cq)
        ibv_destroy_cq(nic->cq);
    if (nic->events)
        ibv_destroy_comp_channel(nic->events);
}

struct ibv_qp_cap nic_capacities(const struct domain *domain, const struct pair_setup *setup)
{
    return (struct ibv_qp_cap){
        .max_send_wr = setup->send_depth,
        .max_recv_wr = setup->receive_depth,
        .max_send_sge = domain->max_segments,
        .max_recv_sge = setup->receive_segments,
        .max_inline_data = domain->max_inline,
    };
}

static int modify(const struct pair *pair, struct ibv_qp_attr *attr, int mask, const char *purpose)
{
    const struct nic_pair *nic = pair->state;

    errno = ibv_modify_qp(nic->qp, attr, IBV_QP_STATE | mask);
    return errno ? refuse_errno("%s cannot make a queue pair %s", domain_name(pair->engine->domain), purpose)
                 : 0;
}

static uint32_t read_depth_within(int limit)
{
    return (uint32_t)MIN(limit, READ_DEPTH_MAX);
}

int nic_pair_prepare(struct pair *pair, const struct in6_addr *route, struct endpoint *local)
{
    const struct domain *domain = pair->engine->domain;
    struct nic_pair *nic = pair->state;
    struct ibv_port_attr port;
    struct ibv_gid_entry gid;

    errno = ibv_query_port(domain->context, domain->port, &port);
    if (errno)
        return refuse_errno("cannot query port %u of %s", domain->port, domain_name(domain));
    if (port.state != IBV_PORT_ACTIVE)
        return refuse(ENETDOWN, "port %u of %s is down", domain->port, domain_name(domain));
    const int result = gid_choose(domain, route, &gid);
    if (result < 0)
        return result;

    nic->gid_index = gid.gid_index;
    local->fabric = port.link_layer == IBV_LINK_LAYER_ETHERNET ? FABRIC_ROCE : FABRIC_INFINIBAND;
    local->nic.qp_number = nic->qp->qp_num;
    local->nic.psn = random_u64() & 0xffffff;
    local->nic.mtu = UINT32_C(128) << port.active_mtu;
    local->nic.read_depth = read_depth_within(domain->device.max_qp_rd_atom);
    local->nic.max_message = MIN(port.max_msg_sz, UINT32_C(1) << 30);
    local->nic.lid = port.lid;
    memcpy(local->nic.gid, gid.gid.raw, sizeof local->nic.gid);

    /* The queue pair allows everything, and each region says what peers may do with it. */
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_INIT,
        .port_num = domain->port,
        .qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE |
                           (domain->has_atomics ? IBV_ACCESS_REMOTE_ATOMIC : 0U),
    };
    return modify(pair, &attr, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS, "take receives");
}

static struct ibv_ah_attr path_to(const struct pair *pair, const struct endpoint *local,
                                  const struct nic_endpoint *peer)
{
    static const uint8_t no_prefix[8];
    const struct nic_pair *nic = pair->state;
    struct ibv_ah_attr path = {.dlid = (uint16_t)peer->lid, .port_num = pair->engine->domain->port};

    /* Within an InfiniBand subnet the LID is enough. */
    const bool other_subnet =
        memcmp(peer->gid, local->nic.gid, 8) != 0 && memcmp(peer->gid, no_prefix, 8) != 0;
    if (local->fabric == FABRIC_ROCE || other_subnet) {
        path.is_global = 1;
        path.grh.sgid_index = (uint8_t)nic->gid_index;
        path.grh.hop_limit = HOP_LIMIT;
        memcpy(path.grh.dgid.raw, peer->gid, sizeof peer->gid);
    }
    return path;
}

int nic_pair_connect(struct pair *pair, const struct endpoint *local, const struct nic_endpoint *peer,
                     bool has_credits, struct nic_terms *terms)
{
    const struct domain *domain = pair->engine->domain;

    terms->mtu = MIN(local->nic.mtu, peer->mtu);
    terms->read_depth = MIN(read_depth_within(domain->device.max_qp_init_rd_atom), peer->read_depth);
    terms->max_message = MIN(local->nic.max_message, peer->max_message);

    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_RTR,
        .ah_attr = path_to(pair, local, peer),
        .path_mtu = (enum ibv_mtu)(__builtin_ctz(terms->mtu) - 7),
        .dest_qp_num = peer->qp_number,
        .rq_psn = peer->psn,
        .max_dest_rd_atomic = (uint8_t)local->nic.read_depth,
        .min_rnr_timer = RNR_TIMER_CODE,

        .sq_psn = local->nic.psn,
        .max_rd_atomic = (uint8_t)terms->read_depth,
        .timeout = ACK_TIMEOUT_CODE,
        .retry_cnt = RETRIES,
        /* Without credits, retrying is the only way for an early message to wait. */
        .rnr_retry = has_credits ? RETRIES : RNR_RETRY_FOREVER,
    };
    const int result = modify(pair, &attr,
                              IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                  IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
                              "reach the peer's address (is there a route between the two GIDs?)");
    if (result < 0)
        return result;
    attr.qp_state = IBV_QPS_RTS;
    return modify(pair, &attr,
                  IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                      IBV_QP_RNR_RETRY,
                  "ready to send");
}

void nic_pair_halt(struct pair *pair)
{
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_ERR};

    /* If the device refuses, no flush comes, and the channel ends by its deadline. */
    (void)modify(pair, &attr, 0, "stop");
}

void nic_pair_destroy(struct pair *pair)
{
    struct nic_pair *nic = pair->state;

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
