/* Passes a device's asynchronous events on to the channels that they affect. Runs on the control thread. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/epoll.h>

#include "runtime/connect/cm/cm.h"
#include "verbs/base/error.h"
#include "verbs/device/gid.h"
#include "verbs/nic/nic.h"

/* An event, with what the port looks like after it. */
struct news {
    struct ibv_async_event event;
    const struct domain *domain;
    struct gid_table gids; /* without entries if they were not read */
};

static bool has_lost_gid(const struct news *news, const struct channel_control *control)
{
    for (size_t i = 0; i < news->gids.count; i++)
        if (news->gids.entries[i].gid_index == control->channel->connection.gid_index)
            return memcmp(news->gids.entries[i].gid.raw, control->local.nic.gid,
                          sizeof control->local.nic.gid) != 0;
    return news->gids.entries != NULL;
}

/* The status with which an event ends a channel of its domain, or 0. */
static int cause_for(const struct news *news, const struct channel_control *control)
{
    const struct ibv_async_event *event = &news->event;
    const struct connection *connection = &control->channel->connection;
    const struct pool *pool = control->channel->pool;

    switch (event->event_type) {
    case IBV_EVENT_DEVICE_FATAL:
        return -ENODEV;
    case IBV_EVENT_PORT_ERR:
        return event->element.port_num == news->domain->port ? -ENETDOWN : 0;
    case IBV_EVENT_GID_CHANGE:
        return has_lost_gid(news, control) ? -EADDRNOTAVAIL : 0;
    case IBV_EVENT_SRQ_ERR:
        return pool && event->element.srq == pool->queue.srq ? -EIO : 0;
    case IBV_EVENT_CQ_ERR:
        return event->element.cq == container_of(connection->source, struct nic_cq, source)->cq ? -EIO : 0;
    default:
        return 0;
    }
}

/* Under the lock. A queue pair cannot be destroyed before its event is acknowledged. */
static void tell_its_channel(const struct ibv_async_event *event)
{
    struct channel_control *control =
        container_of(event->element.qp->qp_context, struct channel, connection)->owner;

    if (control && event->event_type == IBV_EVENT_QP_LAST_WQE_REACHED)
        channel_control_command(control, COMMAND_LAST_WQE);
    else if (control && event->event_type == IBV_EVENT_COMM_EST)
        cm_notify_established(control->call);
    else if (control)
        channel_control_fail(control, -ECONNABORTED);
}

static void tell_all_channels(struct peal_runtime *runtime, const struct news *news)
{
    list_for_each (node, &runtime->channels) {
        struct channel_control *control = container_of(node, struct channel_control, node);
        const int cause = control->channel->domain == news->domain->index ? cause_for(news, control) : 0;
        if (cause < 0)
            channel_control_fail(control, cause);
    }
}

static bool concerns_one_channel(const struct ibv_async_event *event)
{
    return (event->event_type == IBV_EVENT_QP_FATAL || event->event_type == IBV_EVENT_QP_REQ_ERR ||
            event->event_type == IBV_EVENT_QP_ACCESS_ERR || event->event_type == IBV_EVENT_COMM_EST ||
            event->event_type == IBV_EVENT_QP_LAST_WQE_REACHED) &&
           event->element.qp->qp_context;
}

static void hear(struct watch *watch)
{
    const struct device_watch *device = container_of(watch, struct device_watch, watch);
    struct peal_runtime *runtime = device->runtime;
    struct news news = {.domain = device->domain};

    if (ibv_get_async_event(news.domain->context, &news.event) != 0) {
        /* The descriptor of a device that has gone would stay readable. */
        if (errno != EAGAIN && errno != EINTR)
            loop_unwatch(&runtime->loop, watch);
        return;
    }
    if (news.event.event_type == IBV_EVENT_GID_CHANGE && news.event.element.port_num == news.domain->port)
        (void)gid_read_table(news.domain->context, news.domain->port, &news.gids);

    runtime_lock(runtime);
    if (concerns_one_channel(&news.event))
        tell_its_channel(&news.event);
    else
        tell_all_channels(runtime, &news);
    runtime_unlock(runtime);
    ibv_ack_async_event(&news.event);
    free(news.gids.entries);
}

int device_watch_open(struct peal_runtime *runtime, const struct domain *domain)
{
    struct device_watch *device = &runtime->device_watches[domain->index];

    *device = (struct device_watch){{-1, hear}, runtime, domain};
    /* The events of the application's own context are the application's to take. */
    if (domain->is_borrowed)
        return 0;
    device->watch.fd = domain->context->async_fd;
    if (fcntl(device->watch.fd, F_SETFL, O_NONBLOCK) != 0)
        return refuse_errno("cannot watch the events of %s", domain_name(domain));
    return loop_watch(&runtime->loop, &device->watch, EPOLLIN);
}
