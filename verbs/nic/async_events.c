/* Passes a device's asynchronous events on to the connections that they affect. Runs on the control thread.
 */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/epoll.h>

#include "verbs/base/error.h"
#include "verbs/device/gid.h"
#include "verbs/nic/nic.h"

struct nic_domain {
    struct watch watch;
    const struct domain *domain;
    struct timer outage; /* from when the port last went down */
};

/* An event, with what the port looks like after it. */
struct device_event {
    struct ibv_async_event event;
    struct gid_table gids; /* without entries if they were not read */
};

static bool has_lost_gid(const struct gid_table *gids, const struct connection *connection)
{
    const struct nic_qp *nic = connection->state;

    for (size_t i = 0; i < gids->count; i++)
        if (gids->entries[i].gid_index == load_relaxed(&connection->gid_index))
            return memcmp(&gids->entries[i].gid, &nic->gid, sizeof nic->gid) != 0;
    return gids->entries != NULL;
}

/* The status with which an event ends a connection of its domain, or 0. */
static int cause_for(const struct device_event *heard, const struct connection *connection)
{
    const struct ibv_async_event *event = &heard->event;
    const struct ibv_qp *qp = ((const struct nic_qp *)connection->state)->qp;

    switch (event->event_type) {
    case IBV_EVENT_DEVICE_FATAL:
        return -ENODEV;
    case IBV_EVENT_GID_CHANGE:
        return has_lost_gid(&heard->gids, connection) ? -EADDRNOTAVAIL : 0;
    case IBV_EVENT_SRQ_ERR:
        return qp && event->element.srq == qp->srq ? -EIO : 0;
    case IBV_EVENT_CQ_ERR:
        return qp && event->element.cq == qp->send_cq ? -EIO : 0;
    default:
        return 0;
    }
}

static struct async_event event_for_any(const struct connection *connection, void *heard)
{
    const struct ibv_async_event *event = &((const struct device_event *)heard)->event;
    const int cause = cause_for(heard, connection);

    if (event->event_type == IBV_EVENT_PORT_ERR &&
        event->element.port_num == connection->source->domain->port)
        return (struct async_event){ASYNC_PORT_DOWN, -ENETDOWN};
    return (struct async_event){cause < 0 ? ASYNC_FAILED : ASYNC_NONE, cause};
}

/* ASYNC_NONE unless the event is about one QP. */
static struct async_event event_for_its_qp(enum ibv_event_type type)
{
    switch (type) {
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
        return (struct async_event){ASYNC_FAILED, -ECONNABORTED};
    case IBV_EVENT_QP_LAST_WQE_REACHED:
        return (struct async_event){ASYNC_LAST_WQE, 0};
    case IBV_EVENT_COMM_EST:
        return (struct async_event){ASYNC_ESTABLISHED, 0};
    default:
        return (struct async_event){ASYNC_NONE, 0};
    }
}

static struct async_event port_has_stayed_down(const struct connection *connection, void *unused)
{
    (void)connection;
    (void)unused;
    return (struct async_event){ASYNC_FAILED, -ENETDOWN};
}

static void give_up_on_port(struct timer *timer)
{
    const struct domain *domain = container_of(timer, struct nic_domain, outage)->domain;

    if (domain_port_is_down(domain))
        domain->services->tell_each(domain, port_has_stayed_down, NULL);
}

static void hear(struct watch *watch)
{
    struct nic_domain *nic = container_of(watch, struct nic_domain, watch);
    const struct domain *domain = nic->domain;
    struct device_event heard = {0};

    if (ibv_get_async_event(domain->context, &heard.event) != 0) {
        /* The descriptor of a device that has gone would stay readable. */
        if (errno != EAGAIN && errno != EINTR)
            loop_unwatch(domain->services->loop, watch);
        return;
    }
    /* A QP outlives a link that flaps, and its device sends again what was lost. */
    if (heard.event.event_type == IBV_EVENT_PORT_ERR && heard.event.element.port_num == domain->port)
        timer_start(domain->services->loop, &nic->outage, domain->services->peer_timeout_ns, give_up_on_port);
    if (heard.event.event_type == IBV_EVENT_GID_CHANGE && heard.event.element.port_num == domain->port)
        (void)gid_read_table(domain->context, domain->port, &heard.gids);

    /* A QP cannot be destroyed before its event is acknowledged. */
    const struct async_event own = event_for_its_qp(heard.event.event_type);
    if (own.kind == ASYNC_NONE)
        domain->services->tell_each(domain, event_for_any, &heard);
    else if (heard.event.element.qp->qp_context)
        domain->services->tell(heard.event.element.qp->qp_context, own);
    ibv_ack_async_event(&heard.event);
    free(heard.gids.entries);
}

int nic_domain_start(struct domain *domain)
{
    struct peal_port_attributes port;
    const int result = device_query_port(domain->context, domain->port, &port);

    if (result < 0)
        return result;
    domain->traffic_class = (uint8_t)port.traffic_class;
    /* The events of the application's own context are the application's to take. */
    if (domain->is_borrowed)
        return 0;

    struct nic_domain *nic = malloc(sizeof *nic);
    if (!nic)
        return refuse(ENOMEM, "no memory to watch the events of %s", domain_name(domain));
    *nic = (struct nic_domain){{domain->context->async_fd, hear}, .domain = domain};
    domain->state = nic;
    if (fcntl(nic->watch.fd, F_SETFL, O_NONBLOCK) != 0)
        return refuse_errno("cannot watch the events of %s", domain_name(domain));
    return loop_watch(domain->services->loop, &nic->watch, EPOLLIN);
}

void nic_domain_stop(struct domain *domain)
{
    struct nic_domain *nic = domain->state;

    loop_unwatch(domain->services->loop, &nic->watch);
    timer_cancel(&nic->outage);
    free(nic);
}
