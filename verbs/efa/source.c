/* Makes and frees a poller's SRD QP, with its CQ and its receives, off the poller. The alarm runs on it. */
#include <fcntl.h>
#include <infiniband/efadv.h>
#include <stdlib.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "ring/base/lines.h"
#include "verbs/base/error.h"
#include "verbs/efa/efa.h"
#include "verbs/os/pages.h"
#include "verbs/os/random.h"

enum {
    /* Not endless, so that a stalled peer gives the send queue back to the others. A link then tries again.
     */
    RNR_RETRIES = 3,
    NAP_NS = 250000,
};

static void take_cq_events(struct alarm *alarm)
{
    const struct efa_source *source = container_of(alarm, struct efa_source, alarm);
    struct ibv_cq *cq;
    void *context;

    while (ibv_get_cq_event(source->events, &cq, &context) == 0)
        ibv_ack_cq_events(cq, 1);
}

static void end_nap(struct alarm *alarm)
{
    uint64_t count;

    if (read(alarm->fd, &count, sizeof count) < 0)
        return;
}

void efa_arm(struct completion_source *base)
{
    struct efa_source *source = efa_source_of(base);

    if (source->is_broken)
        return;
    if (!source->events)
        timerfd_settime(source->alarm.fd, 0, &(struct itimerspec){.it_value.tv_nsec = NAP_NS}, NULL);
    else if (ibv_req_notify_cq(ibv_cq_ex_to_cq(source->cq), 0) != 0)
        efa_source_fail(source);
}

/* The first EFAs have no interrupts for CQs. There a poller that would sleep takes naps. */
static int open_cq(struct efa_source *source, const struct source_setup *setup, uint32_t entries)
{
    const struct domain *domain = setup->domain;
    const uint64_t first_vector = (uint32_t)domain->services->id.words[0];
    struct ibv_cq_init_attr_ex attr = {
        .cqe = entries,
        .comp_vector = (uint32_t)((first_vector + setup->poller_index) %
                                  (uint32_t)MAX(domain->context->num_comp_vectors, 1)),
        .wc_flags = IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_SRC_QP | IBV_WC_EX_WITH_SLID};

    if (setup->epoll_fd >= 0) {
        attr.channel = source->events = ibv_create_comp_channel(domain->context);
        if (!source->events || fcntl(source->events->fd, F_SETFL, O_NONBLOCK) != 0)
            return domain_refuse(domain, "a completion channel");
        source->alarm = (struct alarm){source->events->fd, take_cq_events};
    }
    source->cq = ibv_create_cq_ex(domain->context, &attr);
    if (!source->cq && source->events && errno == EOPNOTSUPP) {
        ibv_destroy_comp_channel(source->events);
        attr.channel = source->events = NULL;
        source->alarm = (struct alarm){timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK), end_nap};
        if (source->alarm.fd < 0)
            return refuse_errno("cannot make a timer for %s", domain_name(domain));
        source->cq = ibv_create_cq_ex(domain->context, &attr);
    }
    return source->cq ? 0 : domain_refuse(domain, "a completion queue");
}

static int open_qp(struct efa_source *source, const struct domain *domain, uint32_t send_depth)
{
    const uint32_t rights = domain->can.srd.rights;
    struct efadv_qp_init_attr srd = {.driver_qp_type = EFADV_QP_DRIVER_TYPE_SRD};
    struct ibv_qp_init_attr_ex init = {
        .qp_type = IBV_QPT_DRIVER,
        .send_cq = ibv_cq_ex_to_cq(source->cq),
        .recv_cq = ibv_cq_ex_to_cq(source->cq),
        .cap = {send_depth, EFA_RECEIVES, .max_send_sge = 2, .max_recv_sge = 1,
                .max_inline_data = sizeof(struct efa_header)},
        .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
        .pd = domain->pd,
        .send_ops_flags = IBV_QP_EX_WITH_SEND | (rights & PEAL_REMOTE_READ ? IBV_QP_EX_WITH_RDMA_READ : 0U) |
                          (rights & PEAL_REMOTE_WRITE ? IBV_QP_EX_WITH_RDMA_WRITE : 0U),
    };
    struct ibv_qp *qp = efadv_create_qp_ex(domain->context, &init, &srd, sizeof srd);

    if (!qp)
        return domain_refuse(domain, "an SRD queue pair");
    source->qp = ibv_qp_to_qp_ex(qp);
    /* QP numbers are soon reused, so it is the Q_Key that stops what was meant for an earlier QP. */
    source->qkey = (uint32_t)random_u64() >> 1;

    struct ibv_qp_attr attr = {.port_num = domain->port, .qkey = source->qkey, .rnr_retry = RNR_RETRIES};
    const int masks[] = {[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY,
                         [IBV_QPS_RTS] = IBV_QP_SQ_PSN | (domain->can.srd.limits_rnr ? IBV_QP_RNR_RETRY : 0)};
    for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
        if ((errno = ibv_modify_qp(qp, &attr, IBV_QP_STATE | masks[attr.qp_state])) != 0)
            return domain_refuse(domain, "an SRD queue pair ready");
    return 0;
}

static int open_receives(struct efa_source *source, const struct domain *domain)
{
    struct ibv_port_attr port;
    union ibv_gid gid;

    if ((errno = ibv_query_port(domain->context, domain->port, &port)) != 0 ||
        ibv_query_gid(domain->context, domain->port, 0, &gid) != 0)
        return refuse_errno("cannot query port %u of %s", domain->port, domain_name(domain));
    memcpy(source->gid, gid.raw, sizeof source->gid);
    source->mtu = MIN(port.max_msg_sz, EFA_MTU_MAX);
    if (source->mtu < EFA_MTU_MIN)
        return refuse(EOPNOTSUPP, "%s has an MTU of only %u bytes", domain_name(domain), source->mtu);
    source->receives = pages_alloc((size_t)EFA_RECEIVES * source->mtu, "a poller's packets");
    if (!source->receives)
        return -ENOMEM;

    const struct range range = range_of(source->receives, (size_t)EFA_RECEIVES * source->mtu);
    const int result = range_register(&range, domain, 0, &source->receives_mr);
    for (uint32_t index = 0; result == 0 && index < EFA_RECEIVES; index++)
        if ((errno = efa_post_receives(source, &index, 1)) != 0)
            return refuse_errno("cannot post receives on %s", domain_name(domain));
    return result;
}

int efa_source_open(const struct source_setup *setup, struct completion_source **opened)
{
    const struct domain *domain = setup->domain;
    const uint32_t send_depth = (uint32_t)MIN(domain->device.max_qp_wr, EFA_SEND_DEPTH);
    struct efa_source *source = lines_alloc(sizeof *source);

    if (!source)
        return refuse(ENOMEM, "no memory for a poller's state on %s", domain_name(domain));
    *source = (struct efa_source){.alarm.fd = -1, .room = send_depth - EFA_LOOSE_DEPTH};
    list_init(&source->posters);
    list_init(&source->failing);

    int result = streams_open(&source->streams, setup);
    source->streams.source.drain_polls = (send_depth + EFA_RECEIVES) / CQES_PER_POLL + setup->max_channels;
    if (result == 0 && send_depth <= EFA_LOOSE_DEPTH)
        result =
            refuse(EOPNOTSUPP, "%s has send queues of only %u requests", domain_name(domain), send_depth);
    if (result == 0 && (result = open_cq(source, setup, send_depth + EFA_RECEIVES)) == 0 &&
        (result = open_qp(source, domain, send_depth)) == 0)
        result = open_receives(source, domain);
    if (result == 0 && source->alarm.fd >= 0) {
        source->streams.source.alarm = &source->alarm;
        result = alarm_watch(setup->epoll_fd, &source->alarm);
    }
    if (result < 0)
        efa_source_close(&source->streams.source);
    else
        *opened = &source->streams.source;
    return result;
}

void efa_source_close(struct completion_source *base)
{
    struct efa_source *source = efa_source_of(base);

    if (source->qp)
        ibv_destroy_qp(&source->qp->qp_base);
    if (source->cq)
        ibv_destroy_cq(ibv_cq_ex_to_cq(source->cq));
    if (source->events)
        ibv_destroy_comp_channel(source->events);
    else if (source->alarm.fd >= 0)
        close(source->alarm.fd);
    for (struct efa_host *host = load_relaxed(&source->hosts), *next; host; host = next) {
        next = host->next;
        ibv_destroy_ah(host->ah);
        free(host);
    }
    if (mr_close(base->domain, source->receives_mr))
        pages_free(source->receives, (size_t)EFA_RECEIVES * source->mtu);
    streams_close(&source->streams);
    free(source);
}

/* Two threads may each add the same host, which does no harm. */
int efa_find_host(struct efa_source *source, const uint8_t gid[16], const struct efa_host **found)
{
    const struct domain *domain = source->streams.source.domain;
    struct ibv_ah_attr attr = {.is_global = 1, .port_num = domain->port};
    struct efadv_ah_attr handle = {0};

    for (*found = load_acquire(&source->hosts); *found; *found = (*found)->next)
        if (memcmp((*found)->gid, gid, sizeof(*found)->gid) == 0)
            return 0;

    struct efa_host *host = malloc(sizeof *host);
    if (!host)
        return refuse(ENOMEM, "no memory for an address handle");
    memcpy(attr.grh.dgid.raw, gid, sizeof attr.grh.dgid.raw);
    if (!(host->ah = ibv_create_ah(domain->pd, &attr))) {
        const int result = errno == EINVAL ? refuse(EHOSTUNREACH,
                                                    "%s knows no way to the peer's EFA; both must be in one "
                                                    "availability zone",
                                                    domain_name(domain))
                                           : domain_refuse(domain, "an address handle");
        free(host);
        return result;
    }
    (void)efadv_query_ah(host->ah, &handle, sizeof handle);
    host->number = handle.ahn;
    memcpy(host->gid, gid, sizeof host->gid);
    host->next = load_relaxed(&source->hosts);
    /* HOST: it is built before it can be found. Pairs with each load of `hosts`. */
    while (!atomic_compare_exchange_weak(&source->hosts, &host->next, host))
        continue;
    *found = host;
    return 0;
}
