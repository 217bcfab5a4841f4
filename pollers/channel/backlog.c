/*
 * Operations that have to wait: for room, for a credit, to be split, for their turn at a window, or for a
 * datagram's address handle. A channel is not tried again until that has come. Runs on the poller.
 */
#include "pollers/channel/split.h"
#include "ring/base/clock.h"

enum {
    RESOLVE_AGAIN_NS = 1000000000, /* after a failure */
    LASTING_STALLS =
        STALL_WATCHED | STALL_ROOM | STALL_PAUSE | STALL_CREDIT_QP, /* which a flush does not find again */
};

/*
 * The provider has written the warming operation, if it could, and dropped it. A credit update, which no
 * application sees, warms the rest of the path. A plain verbs peer would not understand one, and gets none.
 */
void channel_finish_warming(struct channel *channel, struct request *request)
{
    channel->credit_is_due |= channel->gives_credits && channel->phase == PHASE_RUNNING;
    channel_activate(channel->poller, channel);
    request->duties &= (uint8_t)~DUTY_RESULT;
    request_finish_quietly(channel, request);
}

void channel_drop_window(struct channel *channel, struct window *window)
{
    if (window && window->rights) {
        window->rights = 0;
        region_drop(&channel->poller->holds, window->bytes.region);
    }
}

void channel_drop_windows(struct channel *channel)
{
    struct windows *windows = connection_windows(&channel->connection);

    for (uint32_t i = 0; windows && i < windows->count; i++)
        channel_drop_window(channel, &windows->all[i]);
    for (uint32_t i = 0; windows && i < windows->unclosed_count; i++)
        region_drop(&channel->poller->holds, windows->unclosed[i]);
}

/* The request takes over the window's hold, since a NIC can reach the bytes until the request is over. */
static void close_window(struct window *window, struct request *request)
{
    request->op = (struct op){OP_WINDOW_CLOSE, 1, request->op.flags & OP_QUIET, .window = window,
                              .local = window->bytes};
    request->duties |= DUTY_REGIONS | DUTY_CLOSES;
    window->rights = 0;
}

static void open_window(struct channel *channel, struct window *window, struct op *op)
{
    window->previous_key = window->key;
    window->key = op->immediate;
    window->rights = (uint32_t)op->offset;
    window->bytes = *op_sges(op);
    region_hold_again(&channel->poller->holds, window->bytes.region);
    op->flags &= (uint16_t) ~(OP_UNREADY | OP_FENCE);
}

/* The peer can close a window at any time, so what to post is decided only at the head of the backlog. */
static bool prepare_window(struct channel *channel, struct request *request)
{
    struct op *op = &request->op;
    struct window *window = op->window;
    const bool is_done = op->kind == OP_WINDOW_CLOSE && !window->rights;

    if ((is_done || op->flags & OP_FENCE) && channel_has_in_flight(channel)) {
        channel_ask_for_cqe(channel);
        return false;
    }
    if (is_done) {
        request_finish(channel, channel_pop_backlog(channel), (struct outcome){0});
    } else if (op->kind == OP_WINDOW_CLOSE) {
        close_window(window, request);
    } else if (!window->rights) {
        open_window(channel, window, op);
    } else if (split_has_piece(channel)) {
        close_window(window, split_push_piece(channel, request, &(struct op){0}));
        op->flags &= (uint16_t)~OP_FENCE;
    } else {
        return false;
    }
    return true;
}

/* Has a handle made for `place`. No request in flight may be using the one that it has. */
static void seek(struct channel *channel, struct destination *place, const struct peal_datagram_address *to)
{
    struct destinations *cache = channel->connection.destinations;

    cache->place = place;
    cache->sought = (struct destination){.lid = to->lid, .is_used = true, .ah = place->ah};
    memcpy(cache->sought.gid, to->gid, sizeof to->gid);
    if (place->ah)
        *place = (struct destination){0};
    channel_tell_control(channel, CONTROL_RESOLVE);
}

void channel_take_resolved(struct channel *channel)
{
    struct destinations *cache = channel->connection.destinations;

    cache->sought.retry_ns = clock_now_ns() + RESOLVE_AGAIN_NS;
    *cache->place = cache->sought;
    cache->place = NULL;
    cache->sought.ah = NULL;
    channel_activate(channel->poller, channel);
}

/* Only the first send to a port waits for its handle. If there is none, later ones fail while it is retried.
 */
static bool prepare_datagram(struct channel *channel, struct request *request)
{
    struct destinations *cache = channel->connection.destinations;
    const struct peal_datagram_address *to = &request->extras->to;
    struct destination *known = destination_find(cache, to);
    struct op *op = &request->op;

    if (likely(known && known->ah)) {
        op->kind = OP_DATAGRAM;
        op->flags &= (uint16_t)~OP_FENCE;
        op->destination = known;
        op->datagram = (struct datagram_target){to->qp_number, to->qkey ? to->qkey : cache->qkey};
        return true;
    }
    if (channel->connection.sends.retired != channel->connection.sends.queued)
        return false;
    if (!cache->place && (!known || clock_now_ns() >= known->retry_ns))
        seek(channel, known ? known : destination_victim(cache, to), to);
    if (known)
        request_fail(channel, channel_pop_backlog(channel), outcome_of_failure(-EHOSTUNREACH, false));
    return known;
}

bool channel_prepare_head(struct channel *channel, struct request *request)
{
    if (request->route == ROUTE_MARKER || request->op.kind == OP_NOP) {
        /* An operation that may be posted again still needs its remote, and completes before a skipped one.
         */
        if (channel->outage && channel_has_in_flight(channel))
            return false;
        if (request->route == ROUTE_MARKER)
            channel_marker_passed(channel, channel_pop_backlog(channel));
        else
            replay_finish_skipped(channel);
        return true;
    }
    if (op_is_window(request->op.kind))
        return prepare_window(channel, request);
    if (channel->rails && request->op.kind != OP_SEND &&
        (op_is_atomic(request->op.kind) || request->op.length > channel->max_message))
        return rails_take_head(channel, request);
    if (request->op.kind != OP_SEND)
        return split_next_piece(channel, request);
    if (channel->connection.type == CONNECTION_UD)
        return prepare_datagram(channel, request);
    /*
     * This send is too long, but came before the handshake gave the peer's limit. Earlier ones finish first.
     */
    if (channel->connection.sends.retired == channel->connection.sends.queued) {
        request_doom(request, -EMSGSIZE);
        channel_fail(channel, -EMSGSIZE);
    } else {
        channel_ask_for_cqe(channel);
    }
    return false;
}

static uint8_t stalls_of(const struct channel *channel)
{
    const struct op *next = channel->backlog.first ? &request_in(channel->backlog.first)->op : NULL;
    const bool lacks_credit = channel->connection.provider->writes_credits && channel->may_post && next &&
                              op_uses_receive(next) &&
                              (!channel_has_credit(channel) || split_awaits_peer(channel, next));
    const bool lacks_buffer = channel->pool && channel->phase < PHASE_STOPPED && pool_starves(channel);

    return (lacks_credit ? STALL_CREDIT : 0) | (lacks_buffer ? STALL_BUFFER : 0) |
           (channel->stalls & LASTING_STALLS);
}

/* Whether the channel has nothing more to wait for on its QP for credits. It may have failed. */
static RARE bool poll_credit_qp(struct channel *channel)
{
    struct connection *connection = &channel->connection;
    const int result = channel->may_post ? connection->provider->poll_credit_qp(connection) : 0;

    if (result == -EAGAIN)
        return false;
    if (result < 0)
        channel_lose_connection(channel, result);
    else if (channel->credit_qp_is_busy)
        channel_take_proof(channel);
    channel->credit_qp_is_busy = false;
    return true;
}

bool channel_claim_credit_qp(struct channel *channel)
{
    if (poll_credit_qp(channel))
        return channel->may_post;
    channel_add_stalls(channel, STALL_CREDIT_QP);
    return false;
}

enum posted channel_post_on_credit_qp(struct channel *channel)
{
    if (!channel->connection.provider->post_credit_qp(&channel->connection)) {
        channel_lose_connection(channel, -ECONNABORTED);
        return POST_BLOCKED;
    }
    channel->credit_qp_is_busy = true;
    channel_add_stalls(channel, STALL_CREDIT_QP);
    return POST_OVER;
}

void channel_watch(struct poller *poller, uint64_t id)
{
    struct channel *channel = channel_at(poller->set, id);

    /* The channel may have moved away. Pairs with LEFT in pollers/move/hand_over.c. */
    if (load_acquire(&channel->poller_index) == poller->index && slot_is_live(&channel->slot, id))
        channel_add_stalls(channel, STALL_WATCHED);
    else
        (void)poller_tell_of_credit(poller);
}

void channel_after_turn(struct channel *channel, enum posted posted)
{
    struct poller *poller = channel->poller;

    if (posted == POST_FAULT && channel->may_post) {
        request_doom(request_in(channel->backlog.first), channel->connection.fault);
        channel_lose_connection(channel, channel->connection.fault);
        return;
    }
    poller->lacked_wrs |= posted == POST_LATER;
    if (posted == POST_LATER || posted == POST_NEXT_TURN)
        channel_activate(poller, channel);
    channel_add_stalls(channel, stalls_of(channel));
    if (channel->phase == PHASE_DRAINING)
        channel_advance(channel);
}

bool poller_look_at_stalled(struct poller *poller, uint32_t limit)
{
    const struct fifo_node *last = poller->stalled.last;
    bool any = false;

    for (struct fifo_node *node = NULL; limit > 0 && node != last && poller->stalled.first; limit--) {
        struct channel *channel =
            container_of(node = fifo_pop(&poller->stalled), struct channel, stalled_node);
        store_relaxed(&channel->credit_limit, channel_credit_limit(channel));
        channel->length_taken = load_relaxed(&channel->words.inbound.length_taken);

        const bool has_told = channel->stalls & STALL_WATCHED &&
                              (channel_credits(channel) > 0 || channel->phase >= PHASE_STOPPED) &&
                              poller_tell_of_credit(poller);
        const uint8_t over =
            (has_told ? STALL_WATCHED : 0) |
            (channel->stalls & STALL_ROOM && channel_end_postponing(channel) ? STALL_ROOM : 0) |
            (unlikely(channel->stalls & STALL_PAUSE) && pause_advance(channel) ? STALL_PAUSE : 0) |
            (channel->stalls & STALL_CREDIT_QP && poll_credit_qp(channel) ? STALL_CREDIT_QP : 0);
        if (!over && stalls_of(channel) == channel->stalls) {
            fifo_push(&poller->stalled, node);
            continue;
        }
        channel->stalls &= LASTING_STALLS ^ over;
        if (channel->stalls)
            fifo_push(&poller->stalled, node);
        channel_activate(poller, channel);
        any = true;
    }
    return any;
}
