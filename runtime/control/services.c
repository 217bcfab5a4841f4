/* What the runtime does for its providers. verbs/services.h says on which thread each of these runs. */
#include <poll.h>

#include "runtime/control/channel_control.h"
#include "runtime/control/heartbeat.h"

static struct peal_runtime *runtime_of(const struct domain *domain)
{
    return container_of(domain->services, struct peal_runtime, services);
}

static int find_source(const struct domain *domain, uint32_t index, struct completion_source **source)
{
    struct poller *poller = NULL;
    const int result = runtime_poller(runtime_of(domain), index + 1, &poller);

    return result < 0
               ? result
               : runtime_reserve_source(runtime_of(domain), poller, domain, (struct cq_demand){0}, source);
}

static int await(const struct domain *domain, int fd, int64_t deadline_ns)
{
    return runtime_await(runtime_of(domain), fd, POLLIN, deadline_ns);
}

/*
 * A failed device flushes nothing, so the other rails do not wait for that. The CQ's cause also reaches a
 * connection that is still in its handshake, when the poller starts it.
 */
static void leave_device(struct channel_control *control)
{
    store_relaxed(&control->channel->connection.source->cause, -ENODEV);
    channel_control_command(control, COMMAND_GIVE_UP);
}

/* Under the lock. */
static void take(struct channel_control *control, struct async_event event)
{
    if (event.kind == ASYNC_PORT_DOWN && control->rail_keeper)
        event.kind = ASYNC_FAILED;
    if (event.kind == ASYNC_FAILED && !channel_control_interrupt(control, event.cause))
        channel_control_fail(control, event.cause);
    if (event.kind == ASYNC_FAILED && event.cause == -ENODEV && control->rail_keeper)
        leave_device(control);
    if (event.kind == ASYNC_DOOMED && !control->resumer)
        channel_control_refuse_operations(control);
    if (event.kind == ASYNC_LAST_WQE)
        channel_control_command(control, COMMAND_LAST_WQE);
}

static void tell(const struct connection *connection, struct async_event event)
{
    struct peal_runtime *runtime = runtime_of(connection->source->domain);

    runtime_lock(runtime);
    struct channel_control *control = container_of(connection, struct channel, connection)->owner;
    if (control)
        take(control, event);
    runtime_unlock(runtime);
    /* Only the control thread frees a channel that has an owner. */
    if (control && event.kind == ASYNC_ESTABLISHED && control->carrier && control->carrier->establish)
        control->carrier->establish(control);
}

static void tell_each(const struct domain *domain, connection_visitor *visit, void *argument)
{
    struct peal_runtime *runtime = runtime_of(domain);

    runtime_lock(runtime);
    list_for_each_of (struct channel_control, control, &runtime->channels, node)
        if (control->channel->connection.source->domain == domain && control->channel->connection.state)
            take(control, visit(&control->channel->connection, argument));
    runtime_unlock(runtime);
}

static void watch_peer(const struct domain *domain, struct peer *peer)
{
    heartbeat_watch(runtime_of(domain), peer);
}

static void keep_up_with(const struct domain *domain, uint64_t peer_timeout_ns)
{
    heartbeat_keep_up_with(runtime_of(domain), peer_timeout_ns);
}

void services_init(struct peal_runtime *runtime)
{
    runtime->services = (struct runtime_services){.id = runtime->id,
                                                  .loop = &runtime->loop,
                                                  .secret = runtime->secret,
                                                  .regions = &runtime->set.regions,
                                                  .regions_lock = &runtime->lock,
                                                  .connect_timeout_ns = runtime->config.connect_timeout_ns,
                                                  .peer_timeout_ns = runtime->config.peer_timeout_ns,
                                                  .close_timeout_ns = runtime->config.close_timeout_ns,
                                                  .max_channels = runtime->config.max_channels,
                                                  .may_sleep = runtime->config.idle == PEAL_IDLE_ADAPTIVE,
                                                  .find_source = find_source,
                                                  .await = await,
                                                  .tell = tell,
                                                  .tell_each = tell_each,
                                                  .watch_peer = watch_peer,
                                                  .keep_up_with = keep_up_with};
}
