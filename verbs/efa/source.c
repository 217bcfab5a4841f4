/* Makes and frees a poller's SRD QP, with its CQ and its receives, off the poller. The alarm runs on it. */
#include <fcntl.h>
#include <infiniband/efadv.h>
#include <stdlib.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "ring/base/lines.h"
#include "verbs/base/error.h"
#include "verbs/efa/efa.h"
#include "verbs/os/random.h"

enum {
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

static bool arm(const struct efa_qp *qp)
{
    return ibv_req_notify_cq(ibv_cq_ex_to_cq(qp->cq), 0) == 0;
}

/* A bulk QP that is idle is armed too, since the owner of a direct poller may submit and then sleep. */
void efa_arm(struct completion_source *base)
{
    struct efa_source *source = efa_source_of(base);

    if (source->is_broken)
        return;
    if (!source->events) {
        timerfd_settime(source->alarm.fd, 0, &(struct itimerspec){.it_value.tv_nsec = NAP_NS}, NULL);
        return;
    }

    bool is_armed = arm(&source->srd);
    list_for_each (node, &source->holders)
        is_armed &= arm(&container_of(node, struct efa_bulk, holder)->srd);
    if (!is_armed)
        efa_source_fail(source);
}

/* The first EFAs have no interrupts for CQs. There a poller that would sleep takes naps. */
static int open_qp(struct efa_source *source, const struct source_setup *setup, struct efa_qp_plan plan)
{
    const struct domain *domain = setup->domain;
    const uint64_t first_vector = (uint32_t)domain->services->id.words[0];

    plan.vector = source->vector = (uint32_t)((first_vector + setup->poller_index) %
                                              (uint32_t)MAX(domain->context->num_comp_vectors, 1));
    if (setup->epoll_fd >= 0) {
        plan.events = source->events = ibv_create_comp_channel(domain->context);
        if (!source->events || fcntl(source->events->fd, F_SETFL, O_NONBLOCK) != 0)
            return domain_refuse(domain, "a completion channel");
        source->alarm = (struct alarm){source->events->fd, take_cq_events};
    }

    const int result = efa_qp_open(&source->srd, domain, &plan);
    if (result != -EOPNOTSUPP || !source->events || source->srd.cq)
        return result;
    efa_qp_close(&source->srd, domain);
    ibv_destroy_comp_channel(source->events);
    plan.events = source->events = NULL;
    source->alarm = (struct alarm){timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK), end_nap};
    if (source->alarm.fd < 0)
        return refuse_errno("cannot make a timer for %s", domain_name(domain));
    return efa_qp_open(&source->srd, domain, &plan);
}

static int open_port(struct efa_source *source, const struct source_setup *setup)
{
    const struct domain *domain = setup->domain;
    const uint32_t send_depth = (uint32_t)MIN(domain->device.max_qp_wr, EFA_SEND_DEPTH);
    struct ibv_port_attr port;
    union ibv_gid gid;

    if ((errno = ibv_query_port(domain->context, domain->port, &port)) != 0 ||
        ibv_query_gid(domain->context, domain->port, 0, &gid) != 0)
        return refuse_errno("cannot query port %u of %s", domain->port, domain_name(domain));
    if (port.max_msg_sz < EFA_MTU_MIN)
        return refuse(EOPNOTSUPP, "%s has an MTU of only %u bytes", domain_name(domain), port.max_msg_sz);
    if (send_depth <= EFA_LOOSE_DEPTH)
        return refuse(EOPNOTSUPP, "%s has send queues of only %u requests", domain_name(domain), send_depth);
    memcpy(source->gid, gid.raw, sizeof source->gid);
    for (; source->room < send_depth - EFA_LOOSE_DEPTH; source->room++)
        source->free_requests[source->room] = (uint16_t)source->room;
    source->streams.source.drain_polls = (send_depth + EFA_RECEIVES) / CQES_PER_POLL + setup->max_channels;
    return open_qp(source, setup,
                   (struct efa_qp_plan){efa_qkey_from(random_u64()), send_depth, EFA_RECEIVES,
                                        .receive_bytes = MIN(port.max_msg_sz, EFA_MTU_MAX)});
}

int efa_source_open(const struct source_setup *setup, struct completion_source **opened)
{
    struct efa_source *source = lines_alloc(sizeof *source);

    if (!source)
        return refuse(ENOMEM, "no memory for a poller's state on %s", domain_name(setup->domain));
    memset(source, 0, sizeof *source);
    source->alarm.fd = -1;
    list_init(&source->posters);
    list_init(&source->failing);
    list_init(&source->holders);
    list_init(&source->movers);

    int result = streams_open(&source->streams, setup);
    if (result == 0)
        result = open_port(source, setup);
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

    for (struct efa_host *host = load_relaxed(&source->hosts), *next; host; host = next) {
        next = host->next;
        ibv_destroy_ah(host->ah);
        free(host);
    }
    efa_qp_close(&source->srd, base->domain);
    if (source->events)
        ibv_destroy_comp_channel(source->events);
    else if (source->alarm.fd >= 0)
        close(source->alarm.fd);
    streams_close(&source->streams);
    free(source);
}

/* Two threads may each add the same host, which does no harm. */
int efa_find_host(struct efa_source *source, const uint8_t gid[16], struct efa_host **found)
{
    const struct domain *domain = source->streams.source.domain;
    struct efadv_ah_attr handle = {0};

    for (*found = load_acquire(&source->hosts); *found; *found = (*found)->next)
        if (memcmp((*found)->gid, gid, sizeof(*found)->gid) == 0)
            return 0;

    struct efa_host *host = calloc(1, sizeof *host);
    if (!host)
        return refuse(ENOMEM, "no memory for an address handle");

    const int result = efa_qp_reach(&source->srd, domain, gid, &host->ah);
    if (result < 0) {
        free(host);
        return result;
    }
    (void)efadv_query_ah(host->ah, &handle, sizeof handle);
    list_init(&host->posters);
    host->number = handle.ahn;
    memcpy(host->gid, gid, sizeof host->gid);
    host->next = load_relaxed(&source->hosts);
    /* HOST: it is built before it can be found. Pairs with each load of `hosts`. */
    while (!atomic_compare_exchange_weak(&source->hosts, &host->next, host))
        continue;
    *found = host;
    return 0;
}
