/* Keeps a channel's send list, backlog, credits and receives. On its poller, but where marked. */
#pragma once

#include "pollers/state/steps.h"

INLINE void channel_activate(struct poller *poller, struct channel *channel)
{
    if (channel->activity == ACTIVE_NOT)
        fifo_push(&poller->active, &channel->active_node);
    channel->activity = ACTIVE_FOR_ANYTHING;
}

INLINE void channel_add_stalls(struct channel *channel, uint8_t stalls)
{
    if (stalls && !channel->stalls)
        fifo_push(&channel->poller->stalled, &channel->stalled_node);
    channel->stalls |= stalls;
}

/* Call after a change to `may_post` or the phase, or to whether the backlog is empty. */
INLINE void channel_update_room(struct channel *channel)
{
    const uint32_t room = channel->may_post && channel->phase == PHASE_RUNNING && !channel->backlog.first
                              ? channel->send_depth
                              : 0;

    store_relaxed(&channel->send_room, room);
    channel->send_end = channel->connection.sends.retired + room;
}

/* One comparison stands for closed, backlogged and full. */
INLINE bool channel_may_post_now(const struct channel *channel)
{
    return (int32_t)(channel->connection.sends.queued - channel->send_end) < 0;
}

INLINE bool channel_is_full(const struct channel *channel)
{
    return channel->connection.sends.queued - channel->connection.sends.retired == channel->send_depth;
}

/* Credit updates, and any NOP, that are in the send queue. */
INLINE uint32_t channel_own_in_flight(const struct channel *channel)
{
    return (uint32_t)channel->credit_in_flight + channel->quiet_credits;
}

/* Whether any of the application's operations is in the send queue. */
INLINE bool channel_has_in_flight(const struct channel *channel)
{
    return channel->connection.sends.queued - channel->connection.sends.retired >
           channel_own_in_flight(channel);
}

/* The channel's next doorbell will ask for a CQE. */
INLINE void channel_signal_next(struct channel *channel)
{
    channel->unrung_flags = 0;
}

INLINE void channel_count_cqe(struct channel *channel)
{
    counter_add(&channel->counters.cqes, 1);
    counter_add(&channel->poller->counters.cqes, 1);
}

/* Appends a request to the send queue, which gives it its work-request number. */
INLINE void channel_push_send(struct channel *channel, struct request *request)
{
    *channel->send_link = &request->node;
    channel->send_link = &request->node.next;
    channel->connection.sends.queued++;
}

/* The sends before `counter` have left the list, and `next` was behind them. */
INLINE void channel_drop_sends(struct channel *channel, uint32_t counter, struct fifo_node *next)
{
    channel->connection.sends.retired = counter;
    channel->oldest_send = next;
    if (counter == channel->connection.sends.queued)
        channel->send_link = &channel->oldest_send;
}

INLINE struct request *channel_pop_send(struct channel *channel)
{
    struct fifo_node *node = channel->oldest_send;

    channel_drop_sends(channel, channel->connection.sends.retired + 1, node->next);
    return request_in(node);
}

INLINE bool channel_has_credit(const struct channel *channel)
{
    return (int32_t)(load_relaxed(&channel->credit_limit) - load_relaxed(&channel->credits_used)) > 0;
}

/* A newer count may be known already. */
INLINE void channel_learn_credits(struct channel *channel, uint32_t limit)
{
    if ((int32_t)(limit - load_relaxed(&channel->credit_limit)) > 0)
        store_relaxed(&channel->credit_limit, limit);
}

/* For any thread: the newer of the count that the poller knows, and the count that the peer has written. */
INLINE uint32_t channel_credit_limit(const struct channel *channel)
{
    return newer_count(load_relaxed(&channel->words.inbound.credits), load_relaxed(&channel->credit_limit));
}

/* For any thread: about how many sends the channel could post without waiting for its peer. */
INLINE uint32_t channel_credits(const struct channel *channel)
{
    const int32_t credits = (int32_t)(channel_credit_limit(channel) - load_relaxed(&channel->credits_used));

    return credits > 0 && load_relaxed(&channel->send_room) > 0 ? (uint32_t)credits : 0;
}

INLINE struct request *channel_pop_receive(struct channel *channel)
{
    struct request *request = request_of(receive_next(&channel->connection.receives));

    channel->connection.receives.retired++;
    return request;
}

INLINE void point_at_payload(const struct channel *channel, struct request *request)
{
    const struct extras *extras = request->extras;
    struct op *op = &request->op;

    op->sge_count = op->length > 0;
    op->local = (struct sge){extras->payload, op->length, extras->keys[channel->domain], 0};
}

/* Whether a stored operation must be split, is a datagram or too long a send, or has a window to see to. */
INLINE bool op_is_irregular(const struct channel *channel, const struct op *op)
{
    if (op->kind == OP_SEND)
        return (int64_t)op->length > channel->send_limit;
    return !op_is_atomic(op->kind) &&
           (op->flags & (OP_SPREAD | OP_UNREADY) || op->length > channel->max_message ||
            op->sge_count > channel->max_sges);
}

/* Whether unadvertised receives number at least a third of the credits that the peer still has. */
INLINE bool channel_runs_short(const struct channel *channel)
{
    const struct connection *connection = &channel->connection;

    return (int32_t)(3 * connection->receives.queued + connection->receives.retired -
                     4 * connection->advertised) >= 0;
}

INLINE bool channel_owes_credit(const struct channel *channel)
{
    return channel_runs_short(channel) &&
           channel->connection.receives.queued != channel->connection.advertised && channel->gives_credits;
}

/* Adds `change`, 1 or -1, to the count of waiting operations of the request's queue. False if it has none. */
INLINE bool request_count_waiting(struct poller *poller, const struct request *request, int change)
{
    _Atomic uint32_t *waiting;

    if (likely(request->route < ROUTE_RING)) {
        waiting = &poller->waiting;
    } else if (likely(request->route == ROUTE_RING)) {
        waiting = &request->ring_pair->waiting;
    } else {
        if (likely(request->route != ROUTE_INHERITED))
            return false;
        atomic_fetch_add_explicit(&request->origin->waiting_elsewhere, (uint32_t)change,
                                  memory_order_relaxed);
        return true;
    }
    store_relaxed(waiting, load_relaxed(waiting) + (uint32_t)change);
    return true;
}

INLINE void channel_count_backlog(struct channel *channel, const struct request *request, int change)
{
    if (request_count_waiting(channel->poller, request, change))
        store_relaxed(&channel->backlog_count, load_relaxed(&channel->backlog_count) + (uint32_t)change);
}

/* A backlog that waits for room is woken by the completion that makes it. */
INLINE void channel_push_backlog(struct channel *channel, struct request *request)
{
    const bool is_first = !channel->backlog.first;

    channel_count_backlog(channel, request, 1);
    if (is_first || !channel_is_full(channel))
        channel_activate(channel->poller, channel);
    fifo_push(&channel->backlog, &request->node);
    if (is_first)
        channel_update_room(channel);
}

INLINE struct request *channel_pop_backlog(struct channel *channel)
{
    struct request *request = request_in(fifo_pop(&channel->backlog));

    channel_count_backlog(channel, request, -1);
    if (!channel->backlog.first)
        channel_update_room(channel);
    return request;
}

/* For a channel that has started. */
static inline void channel_choose_straight_route(struct channel *channel)
{
    channel->straight_route = channel->has_events && !channel->is_muted && !channel->postponed.first
                                  ? channel->requests->route
                                  : ROUTE_RING;
}
