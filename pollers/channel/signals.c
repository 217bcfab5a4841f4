/*
 * Quiet copies that were rung without asking for a CQE. Their records come back only with a later CQE, so
 * whoever needs those has a NOP posted behind them: a full or closed queue, a close, or a heartbeat.
 * Runs on the poller.
 */
#include "pollers/state/queue.h"

bool channel_spares_cqe(struct channel *channel)
{
    struct poller *poller = channel->poller;
    const struct send_queue *sends = &channel->connection.sends;
    const uint32_t requests = sends->queued - sends->posted;
    const uint32_t unsignalled = load_relaxed(&channel->unsignalled);
    const uint32_t limit = MIN(channel->unsignalled_limit, load_relaxed(&poller->local->unsignalled_limit));

    /* The NOP will need a place in the send queue, and the request that credit updates use. */
    if (!channel->unrung_flags || poller->unsignalled + requests >= limit || channel->credit_in_flight ||
        channel_is_full(channel)) {
        if (unsignalled > 0)
            list_remove(&channel->unsignalled_node);
        poller->unsignalled -= unsignalled;
        store_relaxed(&channel->unsignalled, 0);
        channel->unsignalled_limit = channel->unsignalled_max;
        return false;
    }
    if (unsignalled == 0)
        list_append(&poller->unsignalled_channels, &channel->unsignalled_node);
    store_relaxed(&channel->unsignalled, unsignalled + requests);
    poller->unsignalled += requests;
    return true;
}

/* Requests that are written and not rung go back to the head of the backlog. The provider has dropped them.
 */
static void take_back_unrung(struct channel *channel)
{
    struct send_queue *sends = &channel->connection.sends;
    struct fifo_node **link = &channel->oldest_send;
    struct fifo rest = channel->backlog;

    for (uint32_t counter = sends->retired; counter != sends->posted; counter++)
        link = &(*link)->next;
    channel->send_link = link;
    fifo_take_all(&channel->backlog);
    for (struct fifo_node *node = *link, *next; sends->queued != sends->posted;
         sends->queued--, node = next) {
        next = node->next;
        request_count_waiting(channel->poller, request_in(node), 1);
        fifo_push(&channel->backlog, node);
    }
    for (struct fifo_node *node; (node = fifo_pop(&rest));)
        fifo_push(&channel->backlog, node);
}

void channel_signal_last(struct channel *channel)
{
    take_back_unrung(channel);
    channel_signal_next(channel);
    channel->path->ring_nop(channel);
}

void channel_ask_for_cqe(struct channel *channel)
{
    channel_signal_next(channel);
    if (load_relaxed(&channel->unsignalled) > 0)
        channel_activate(channel->poller, channel);
}

void poller_ask_for_cqes(struct poller *poller)
{
    for (struct fifo_node *node = poller->active.first; node; node = node->next)
        channel_signal_next(container_of(node, struct channel, active_node));
    list_for_each (node, &poller->unsignalled_channels)
        channel_ask_for_cqe(container_of(node, struct channel, unsignalled_node));
}
