/*
 * The control thread's half of ending a channel. The poller's half, and the order of the steps, are in
 * pollers/channel/end.c.
 */
#include "runtime/connect/cm/cm.h"
#include "runtime/connect/handshake/handshake.h"
#include "runtime/connect/socket/control_socket.h"
#include "verbs/base/error.h"

void connection_order(struct connection *connection, uint32_t orders)
{
    if (!connection->destroyed)
        channel_order(connection->channel, orders);
}

void connection_refuse_operations(struct connection *connection)
{
    store_relaxed(&connection->channel->slot.open, 0);
    remotes_disown(connection);
}

void connection_fail(struct connection *connection, int cause)
{
    connection_refuse_operations(connection);
    if (load_relaxed(&connection->channel->ordered_cause) == 0)
        store_relaxed(&connection->channel->ordered_cause, cause);
    connection_order(connection, ORDER_FAIL);
}

bool connection_end(struct connection *connection, int64_t drain_ns)
{
    if (!slot_is_open(&connection->channel->slot, connection->handle.id))
        return false;
    connection_refuse_operations(connection);
    connection->drain_ns = drain_ns;
    connection_order(connection, drain_ns == 0 ? ORDER_STOP : ORDER_DRAIN);
    return true;
}

void connection_cut_short(struct connection *connection, int64_t drain_ns)
{
    if (connection_end(connection, drain_ns) || drain_ns < 0 ||
        (connection->drain_ns >= 0 && connection->drain_ns <= drain_ns))
        return;
    connection->drain_ns = drain_ns;
    connection_order(connection, ORDER_DRAIN);
}

int peal_disconnect(struct peal_runtime *runtime, struct peal_channel handle, int64_t drain_ns)
{
    const int result = runtime_check(runtime);

    if (result < 0)
        return result;
    runtime_lock(runtime);
    struct connection *connection = connection_find(runtime, handle);
    if (connection)
        connection_end(connection, drain_ns);
    runtime_unlock(runtime);
    return connection ? 0 : -ENOTCONN;
}

void connection_lose_peer(struct connection *connection, int cause)
{
    connection->heard_goodbye |= cause == -ESHUTDOWN;
    runtime_lock(connection->runtime);
    connection_fail(connection, cause);
    runtime_unlock(connection->runtime);
}

static void order_at_deadline(struct connection *connection, uint32_t orders)
{
    runtime_lock(connection->runtime);
    connection_order(connection, orders);
    runtime_unlock(connection->runtime);
}

static void settled(struct timer *timer)
{
    order_at_deadline(container_of(timer, struct connection, settle_timer), ORDER_SETTLED);
}

static void drain_expired(struct timer *timer)
{
    order_at_deadline(container_of(timer, struct connection, timer), ORDER_STOP);
}

static void flush_expired(struct timer *timer)
{
    order_at_deadline(container_of(timer, struct connection, timer), ORDER_GIVE_UP);
}

/* A request can time out on the peer's closed queue pair before we have heard that it closed. */
static void look_for_goodbye(struct connection *connection)
{
    if (connection->trunk)
        trunk_hear(connection->trunk);
    if (connection->call)
        cm_catch_up(connection->call);
    if (connection->heard_goodbye)
        store_relaxed(&connection->channel->cause, -ESHUTDOWN);
}

static void hang_up(struct connection *connection)
{
    struct qp *qp = &connection->channel->qp;

    connection->has_halted = true;
    if (connection->trunk)
        trunk_leave(connection);
    if (connection->call)
        cm_hang_up(connection->call);
    if (qp->provider->qp_halt)
        qp->provider->qp_halt(qp);
}

void connection_abandon(struct connection *connection)
{
    int32_t none = 0;

    /* The poller would set the cause, from which the peer's farewell is made. */
    atomic_compare_exchange_strong(&connection->channel->cause, &none, -EHOSTDOWN);
    connection_lose_peer(connection, -EHOSTDOWN);
    hang_up(connection);
}

static void halt(struct connection *connection)
{
    struct peal_runtime *runtime = connection->runtime;

    meeting_cut_short(connection);
    if (load_relaxed(&connection->channel->cause) == -ETIMEDOUT)
        look_for_goodbye(connection);
    hang_up(connection);
    timer_start(&runtime->control, &connection->timer, runtime->config.close_timeout_ns, flush_expired);
}

static void destroy(struct connection *connection)
{
    struct qp *qp = &connection->channel->qp;

    timer_cancel(&connection->timer);
    timer_cancel(&connection->settle_timer);
    if (qp->provider->qp_destroy)
        qp->provider->qp_destroy(qp);
    runtime_lock(connection->runtime);
    remotes_disown(connection);
    connection_order(connection, ORDER_FINISH);
    connection->destroyed = true;
    connection->runtime->standing--;
    connection->runtime->lossy_ends += connection->channel->drops_operations;
    runtime_unlock(connection->runtime);
}

void connection_take_reports(struct note *note)
{
    struct channel *channel = container_of(note, struct channel, reports.note);
    uint32_t reports = bulletin_read(&channel->reports);

    struct connection *connection = channel->owner;
    struct peal_runtime *runtime = connection->runtime;
    runtime_lock(runtime);
    reports |= connection->postponed;
    connection->postponed = connection->pins > 0 ? reports : 0;
    const bool postponed = connection->postponed != 0;
    const int64_t drain_ns = connection->drain_ns;
    runtime_unlock(runtime);
    if (postponed)
        return;

    if (reports & REPORT_UNIMPORTED)
        mailbox_run(&channel->unimported);
    if (reports & REPORT_SETTLING)
        timer_start(&runtime->control, &connection->settle_timer, connection->settle_ns, settled);
    if (reports & REPORT_DRAINING)
        timer_start(&runtime->control, &connection->timer, drain_ns, drain_expired);
    if (reports & REPORT_STOPPED)
        halt(connection);
    if (reports & REPORT_DRAINED)
        destroy(connection);
    if (reports & REPORT_RELEASED)
        connection_free_soon(connection);
}

void connections_free_all(struct peal_runtime *runtime)
{
    jobs_finish_all(runtime);
    list_for_each (node, &runtime->connections)
        connection_free(container_of(node, struct connection, node));
}
