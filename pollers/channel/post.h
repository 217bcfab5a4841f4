/*
 * Posting, on the poller: inside the submitting call for its own queue, and for each entry of a submit ring.
 * An operation is written to the provider at once, and only one that cannot go yet waits in the backlog.
 * Flushing rings the doorbell. This is compiled once for each provider.
 */
#pragma once

#include "pollers/channel/finish.h"
#include "pollers/channel/trace.h"
#include "verbs/data_path.h"

/* Whether each request keeps its operation, to be posted again. Other channels have code that does not. */
#ifndef KEEPS_OPERATIONS
#define KEEPS_OPERATIONS false
#endif

enum {
    TURN_BYTES = 256 << 10, /* that a channel may have the poller copy before the next has its turn */
};

/* The provider has written the operation. It gets its number, unless it is over already. */
INLINE void number(struct channel *channel, struct request *request, bool uses_receive, enum posted posted)
{
    if (uses_receive)
        store_relaxed(&channel->credits_used, load_relaxed(&channel->credits_used) + channel->credit_cost);
    if (posted == POST_AWAITS_PEER) {
        request->duties |= DUTY_AWAITS_PEER;
        request_count_waiting(channel->poller, request, 1);
    }
    if (posted != POST_OVER)
        channel_push_send(channel, request);
}

/* The same, for one that has not been in the backlog. Its channel now waits for a doorbell. */
INLINE void note_posted(struct poller *poller, struct channel *channel, struct request *request,
                        bool uses_receive, uint64_t length, uint32_t flags, enum posted posted)
{
    number(channel, request, uses_receive, posted);
    poller_count_operation(poller, length);
    if (provider_has_nop() && !KEEPS_OPERATIONS)
        channel->unrung_flags &= flags;
    if (channel->activity == ACTIVE_NOT) {
        channel->activity = ACTIVE_FOR_DOORBELL;
        fifo_push(&poller->active, &channel->active_node);
    }
    if (unlikely(flags & OP_TRACE))
        trace_taken(channel, request);
}

/* A quiet copy keeps its record until a later CQE, which a small queue cannot wait long for. */
INLINE void heed_ring_queue(struct channel *channel, const struct request *request, uint32_t flags)
{
    if (provider_has_nop() && !KEEPS_OPERATIONS && flags & OP_QUIET)
        channel->unsignalled_limit =
            MIN(channel->unsignalled_limit, load_relaxed(request->ring_pair->unsignalled_limit));
}

/* Credits that have come are looked for only when those that are known have been used. */
INLINE bool find_credit(struct channel *channel)
{
    if (!channel_has_credit(channel))
        store_relaxed(&channel->credit_limit,
                      provider_take_credits(&channel->connection, channel_credit_limit(channel)));
    return channel_has_credit(channel);
}

/* A device's own fence does not outlast its connection: a repeated read must not see a later write. */
INLINE bool awaits_fence(const struct channel *channel, uint32_t flags)
{
    return KEEPS_OPERATIONS && unlikely(flags & OP_FENCE) && channel_has_in_flight(channel);
}

/*
 * No tally shows that a NIC has applied an atomic, so a write before it could be repeated after the peer has
 * acted on the atomic. Behind a message there is no such write, nor behind an atomic that has waited here.
 */
INLINE bool awaits_writes(const struct channel *channel, const struct op *op)
{
    if (!KEEPS_OPERATIONS || !op_is_atomic(op->kind) || channel->connection.provider->cpu_moves_bytes ||
        !channel_has_in_flight(channel))
        return false;

    const struct op *last = &request_in(container_of(channel->send_link, struct fifo_node, next))->op;
    return !op_is_atomic(last->kind) && !op_uses_receive(last);
}

/* An atomic whose region takes them only through another rail. */
INLINE bool needs_lane(const struct op *op)
{
    return KEEPS_OPERATIONS && op_is_atomic(op->kind) &&
           unlikely(op->extent->takes_no_atomics || op->flags & OP_UNREADY);
}

/* For a stored operation that has just been written. */
INLINE void count_atomic(struct channel *channel, const struct op *op)
{
    if (KEEPS_OPERATIONS && op_is_atomic(op->kind))
        channel->outage->atomics_sent += channel->connection.provider->cpu_moves_bytes;
}

/* Keeps a copy that is written from the submitter's bytes. replay_gather() gives it its SGE. */
INLINE void keep_copy(struct request *request, const struct op *op)
{
    request->op.kind = op->kind;
    request->op.flags = op->flags | OP_COPIED;
    request->op.length = op->length;
    if (op->kind == OP_WRITE) {
        request->op.extent = op->extent;
        request->op.offset = op->offset;
    }
    copy_short(request->extras->payload, op->local.address, op->length);
}

/* Has the provider write a copy from the submitter's bytes, if it can go now. A send has no `extent`. */
INLINE enum posted try_write_copy(struct channel *channel, struct request *request,
                                  const struct remote_extent *extent, uint64_t offset, const void *bytes,
                                  uint64_t length, uint32_t flags, enum op_kind kind)
{
    struct op op;

    if (unlikely(!channel_may_post_now(channel)) ||
        (kind == OP_SEND && unlikely(!channel_has_credit(channel))) ||
        (KEEPS_OPERATIONS &&
         (provider_leaves_copy() || unlikely(flags & OP_FENCE || length > PEAL_COPY_MAX))))
        return POST_LATER;
    op.kind = (uint8_t)kind;
    op.flags = (uint16_t)flags;
    op.length = length;
    op.extent = extent;
    op.offset = offset;
    op.local.address = (uint8_t *)bytes;
    if (!provider_leaves_copy()) {
        op.payload = request->extras->payload;
        op.local.key = request->extras->keys[channel->domain];
    }
    if (KEEPS_OPERATIONS)
        keep_copy(request, &op);
    return provider_post(&channel->connection, &op, false);
}

/* An operation that cannot be posted now waits. */
INLINE void defer(struct channel *channel, struct request *request, uint32_t flags)
{
    if (unlikely(flags & OP_WARM)) {
        channel_finish_warming(channel, request);
        return;
    }
    poller_count_operation(channel->poller, request->op.length);
    if (unlikely(flags & OP_TRACE))
        trace_taken(channel, request);
    channel_push_backlog(channel, request);
}

INLINE void post_stored(struct channel *channel, struct request *request)
{
    const struct op *op = &request->op;
    const bool may_go = channel_may_post_now(channel) && likely(!op_is_irregular(channel, op)) &&
                        !awaits_fence(channel, op->flags) && !awaits_writes(channel, op) && !needs_lane(op) &&
                        (!op_uses_receive(op) || likely(find_credit(channel)));
    const enum posted posted = may_go ? provider_post(&channel->connection, op, true) : POST_LATER;

    if (unlikely(posted > POST_OVER)) {
        defer(channel, request, op->flags);
        return;
    }
    note_posted(channel->poller, channel, request, op_uses_receive(op), op->length, op->flags, posted);
    count_atomic(channel, op);
    if (!(op->flags & OP_COPIED))
        channel_signal_next(channel);
    else if (request->route == ROUTE_RING)
        heed_ring_queue(channel, request, op->flags);
    if (posted == POST_OVER)
        request_finish_quietly(channel, request);
}

static void post(struct channel *channel, struct request *request)
{
    post_stored(channel, request);
}

/* For a copy that could not be posted as it was: stores it and its bytes, and posts that. */
INLINE void store_copy(struct channel *channel, struct request *request, const struct remote_extent *extent,
                       uint64_t offset, const void *bytes, size_t length, uint32_t flags, enum op_kind kind)
{
    struct op *op = &request->op;

    op->kind = (uint8_t)kind;
    op->flags = (uint16_t)(flags | OP_COPIED);
    op->length = length;
    if (kind == OP_WRITE) {
        op->extent = extent;
        op->offset = offset;
    }
    point_at_payload(channel, request);
    copy_short(op->local.address, bytes, length);
    if (channel_may_post_now(channel))
        post(channel, request);
    else
        defer(channel, request, flags);
}

/* As try_write_copy(), for an entry of a submit ring. Returns false if it cannot go now. */
INLINE bool take_copy(struct channel *channel, struct request *request, const struct remote_extent *extent,
                      uint64_t offset, const void *bytes, uint32_t length, uint32_t flags, enum op_kind kind)
{
    const enum posted posted = try_write_copy(channel, request, extent, offset, bytes, length, flags, kind);

    if (unlikely(posted > POST_OVER))
        return false;
    note_posted(channel->poller, channel, request, kind == OP_SEND, length, flags, posted);
    heed_ring_queue(channel, request, flags);
    if (provider_has_nop() && !KEEPS_OPERATIONS)
        request->op.flags = (uint16_t)flags; /* should the channel fail, it asks whether this was quiet */
    if (posted == POST_OVER)
        deliver_by_ring(channel->poller, request, (struct outcome){0}, !(flags & OP_QUIET));
    return true;
}

static void take_send_copy(struct channel *channel, struct request *request, const void *bytes,
                           uint32_t length, uint32_t flags)
{
    if (unlikely(length > channel->send_limit ||
                 !take_copy(channel, request, NULL, 0, bytes, length, flags, OP_SEND)))
        store_copy(channel, request, NULL, 0, bytes, length, flags, OP_SEND);
}

static void take_write_copy(const struct remote *remote, struct request *request, const void *bytes,
                            uint32_t length, uint32_t flags, uint64_t offset)
{
    if (unlikely(!take_copy(remote->home, request, &remote->only, offset, bytes, length, flags, OP_WRITE)))
        store_copy(remote->home, request, &remote->only, offset, bytes, length, flags, OP_WRITE);
}

/* The request has taken the key. */
static void take_keyed_copy(struct channel *channel, struct request *request, const void *bytes,
                            uint32_t length, uint32_t flags, uint64_t offset)
{
    const struct remote_extent *extent = &request->extras->keyed;

    if (unlikely(!take_copy(channel, request, extent, offset, bytes, length, flags, OP_WRITE)))
        store_copy(channel, request, extent, offset, bytes, length, flags, OP_WRITE);
}

static OUT_OF_LINE bool after_doorbell(struct channel *channel, uint32_t finished, uint32_t flags)
{
    if (flags & DOORBELL_WAKES_PEER)
        channel->connection.provider->wake_peer(&channel->connection);
    if (channel->traced)
        trace_posted(channel);
    if (flags & DOORBELL_FAILED)
        channel_post_failed(channel, false);
    if (flags & DOORBELL_FINISHES)
        channel_retire_any(channel, finished);
    return true;
}

INLINE bool needs_cqe(struct channel *channel)
{
    if (!provider_has_nop() || KEEPS_OPERATIONS)
        return true;

    const bool needs =
        !(channel->unrung_flags | load_relaxed(&channel->unsignalled)) || !channel_spares_cqe(channel);
    channel->unrung_flags = OP_QUIET;
    return needs;
}

/* Returns whether it has rung, for its caller to return that something moved. */
INLINE bool ring_doorbell(struct channel *channel)
{
    sanitizer_order();

    const struct doorbell doorbell = provider_ring(&channel->connection, needs_cqe(channel),
                                                   provider_leaves_copy() && !channel_has_credit(channel));
    struct poller_counters *counters = &channel->poller->counters;

    if (unlikely(doorbell.flags & DOORBELL_PUT_OFF))
        return false;
    if (likely(!(doorbell.flags & DOORBELL_FAILED)) || doorbell.requests > 0) {
        counter_add(&channel->counters.work_requests, doorbell.requests);
        counter_add(&channel->counters.doorbells, 1);
        counter_add(&counters->work_requests, doorbell.requests);
        counter_add(&counters->batches[batch_bucket(doorbell.requests)], 1);
    }
    if (doorbell.flags & DOORBELL_FINISHES)
        channel_count_cqe(channel);
    if (unlikely(channel->traced | (doorbell.flags & ~(uint32_t)DOORBELL_FINISHES)) ||
        (doorbell.flags & DOORBELL_FINISHES && doorbell.finished != channel->connection.sends.retired))
        return after_doorbell(channel, doorbell.finished, doorbell.flags);
    return true;
}

/* Gets a CQE for the unsignalled requests, if one is wanted and no other request is about to bring it. */
INLINE void post_nop(struct channel *channel)
{
    if (load_relaxed(&channel->unsignalled) == 0 || channel->unrung_flags ||
        provider_has_unrung(&channel->connection))
        return;
    channel->credit_in_flight = channel->credit_is_nop = true;
    channel->poller->nops++;
    number(channel, &channel->credit, false,
           provider_post(&channel->connection, &(const struct op){.kind = OP_NOP}, true));
}

static OUT_OF_LINE bool ring_lone_request(struct channel *channel)
{
    return ring_doorbell(channel);
}

static RARE void ring_nop(struct channel *channel)
{
    if (provider_has_nop()) {
        post_nop(channel);
        ring_doorbell(channel);
    }
}

/*
 * A routine update needs no CQE, and is settled as a quiet copy is. It borrows a piece, and leaves one for a
 * split operation, whose CQE then frees the rest. A drain asks for a CQE only once, and waits for every
 * request.
 */
INLINE bool may_credit_quietly(const struct channel *channel)
{
    return provider_has_nop() && !KEEPS_OPERATIONS && channel->phase == PHASE_RUNNING &&
           !channel->credit_is_due && channel->unsignalled_max > 0 && !channel->backlog.first &&
           channel->pieces_made - channel->pieces_over < PIECES_MAX - 1;
}

/* It goes ahead of the backlog, which may be waiting for the very traffic that this credit allows. */
INLINE void post_credit(struct channel *channel)
{
    struct connection *connection = &channel->connection;
    const bool is_quiet = may_credit_quietly(channel);

    channel->credit_is_due = true;
    if (channel->credit_in_flight || channel_is_full(channel) ||
        (unlikely(channel->uses_credit_qp) && !channel_claim_credit_qp(channel)))
        return;

    const uint64_t position = htole64(load_relaxed(&channel->handed.count));
    store_relaxed(&channel->words.outbound.credits, credit_word_of(connection->receives.queued));
    store_relaxed(&channel->words.outbound.position, position);
    store_relaxed(&channel->words.outbound.not_position, ~position);
    if (unlikely(channel->forfeit_is_due))
        channel_forfeit(channel);

    const enum posted posted = unlikely(channel->uses_credit_qp)
                                   ? channel_post_on_credit_qp(channel)
                                   : provider_post(connection, &channel->credit.op, true);
    if (posted == POST_LATER)
        channel_after_turn(channel, posted);
    if (posted > POST_OVER)
        return;
    channel->credit_is_due = false;
    channel->credit.op.immediate = 0;
    connection->advertised = connection->receives.queued;
    if (is_quiet && posted != POST_OVER) {
        struct request *request = &channel->pieces[channel->pieces_made++ % PIECES_MAX];
        request_route(request, ROUTE_CREDIT);
        channel->quiet_credits++;
        channel_push_send(channel, request);
        return;
    }
    channel->credit_in_flight = posted != POST_OVER;
    channel_signal_next(channel);
    number(channel, &channel->credit, false, posted);
}

/* Posts from the backlog until it is empty, or the result says why not. */
INLINE enum posted post_backlog(struct channel *channel)
{
    struct connection *connection = &channel->connection;

    while (channel->backlog.first) {
        struct request *request = request_in(channel->backlog.first);
        struct op *op = &request->op;
        if (unlikely(request->route == ROUTE_MARKER || op_is_irregular(channel, op) || needs_lane(op))) {
            if (!channel_prepare_head(channel, request))
                return POST_BLOCKED;
            continue;
        }
        if (channel_is_full(channel) || awaits_fence(channel, op->flags) || awaits_writes(channel, op) ||
            (op_uses_receive(op) && !find_credit(channel)))
            return POST_BLOCKED;

        op->flags |= OP_FLUSHED | OP_RINGING;
        const enum posted posted = provider_post(connection, op, true);
        if (unlikely(posted > POST_OVER))
            return posted;
        channel_signal_next(channel);
        count_atomic(channel, op);
        number(channel, channel_pop_backlog(channel), op_uses_receive(op), posted);
        if (posted == POST_OVER)
            request_finish_quietly(channel, request);
    }
    return POST_OVER;
}

/* Receives first: a credit or a request may bring a message at once. */
static OUT_OF_LINE bool flush_anything(struct channel *channel)
{
    struct connection *connection = &channel->connection;
    enum posted posted = POST_OVER;
    bool moved = false;

    if (unlikely(channel->phase >= PHASE_INTERRUPTED)) {
        channel_advance(channel);
        return false;
    }
    if (channel->pool)
        pool_lend(channel);
    if (connection->provider->post_receives && connection->receives.posted != connection->receives.queued &&
        unlikely(!connection->provider->post_receives(connection))) {
        channel_post_failed(channel, true);
        return true;
    }
    if (provider_has_nop())
        post_nop(channel);
    if (channel->may_post && unlikely(channel->credit_is_due || channel_owes_credit(channel))) {
        /* Two doorbells with BlueFlame cross the bus less than one that has the NIC fetch both requests. */
        if (provider_has_nop() && unlikely(connection->sends.queued - connection->sends.posted == 1) &&
            load_relaxed(&connection->blueflame) && may_credit_quietly(channel))
            moved = ring_lone_request(channel);
        post_credit(channel);
    }
    connection->budget_bytes = TURN_BYTES;
    for (bool has_rung = true; has_rung && channel->may_post; has_rung &= posted == POST_LATER) {
        posted = post_backlog(channel);
        moved |= has_rung = channel->may_post && provider_has_unrung(connection) && ring_doorbell(channel);
    }
    if (unlikely(channel->backlog.first || channel->pool || channel->phase > PHASE_RUNNING))
        channel_after_turn(channel, posted);
    return moved || connection->budget_bytes != TURN_BYTES;
}

/* Whether no later channel of this flush has the same source. */
INLINE bool is_last_of_its_source(const struct channel *channel)
{
    for (const struct fifo_node *node = channel->active_node.next; node; node = node->next)
        if (container_of(node, struct channel, active_node)->connection.source == channel->connection.source)
            return false;
    return true;
}

INLINE bool flush(struct channel *channel)
{
    const bool only_rings = channel->activity == ACTIVE_FOR_DOORBELL;
    struct completion_source *gatherer =
        provider_gathers_doorbells() && is_last_of_its_source(channel) ? channel->connection.source : NULL;

    channel->activity = ACTIVE_NOT;

    const bool moved = likely(only_rings) ? ring_doorbell(channel) : flush_anything(channel);
    if (gatherer)
        gatherer->provider->transmit(gatherer);
    return moved;
}
