/*
 * Shares a poller's initiators among the connections that wait for one. Runs on the poller.
 *
 * A request to a dead peer holds its initiator until its retries end, and cannot be taken back: it may have
 * arrived. So a few initiators are kept in reserve, for when half of the others make no progress. On those a
 * connection first sends a probe, which can be taken back. If the peer is slow to answer, the initiator is
 * reset for the next in line, and the connection becomes a *suspect*. No connection is ended for that.
 */
#include <errno.h>

#include "ring/base/clock.h"
#include "verbs/dc/dc.h"

enum {
    LOOK_NS = 4000000,
    NAP_NS = 250000,        /* the end of a reset wakes no poller */
    LOOKS_PER_SUSPECT = 16, /* a probe is given so long, if only suspects are waiting */
    FOR_SUSPECTS = (DC_ORDINARY + DC_INITIATORS) / 2, /* they get no initiator from this index on */
};

static void report(struct dc_source *source, const struct dc_connection *dc, enum event_kind kind)
{
    struct completion_source *base = &source->cq.nic.source;
    const struct send_queue *sends = &dc->connection->sends;

    base->report(base, dc->connection,
                 &(struct event){(uint8_t)kind, .counter = sends->queued - sends->posted});
}

static void leave_line(struct dc_connection *dc)
{
    struct dc_source *source = dc->source;

    list_remove(&dc->node);
    list_init(&dc->node);
    if (list_is_empty(&source->waiting) && list_is_empty(&source->suspects))
        source->cq.nic.source.due_ns = 0;
}

static struct dc_connection *first_in(const struct list *line, const struct list *other)
{
    if (list_is_empty(line))
        line = other;
    return list_is_empty(line) ? NULL : container_of(line->next, struct dc_connection, node);
}

/* Suspects come first for an ordinary initiator, on which a dead peer's connection can time out. */
static struct dc_connection *next_for(const struct dc_source *source, uint32_t index)
{
    if (index < DC_ORDINARY)
        return first_in(&source->suspects, &source->waiting);
    if (!source->is_jammed)
        return NULL;
    return first_in(&source->waiting, index < FOR_SUSPECTS ? &source->suspects : &source->waiting);
}

void dc_send_away(struct dc_source *source, struct dc_initiator *initiator, bool needs_reset)
{
    initiator->state = DC_AWAY;
    source->away |= 1U << initiator->index;
    /* EVICTED: the poller has finished with the QP. Pairs with dc_tend(). */
    if (needs_reset)
        store_release(&initiator->needs_reset, true);
}

void dc_pass_on(struct dc_source *source, struct dc_initiator *initiator)
{
    struct dc_connection *dc = next_for(source, initiator->index);

    if (!dc) {
        if (initiator->index < DC_ORDINARY)
            dc_make_free(source, initiator);
        else
            dc_send_away(source, initiator, false);
        return;
    }
    leave_line(dc);
    initiator->seen_block = initiator->qp.next_block - 1;
    if (initiator->index < DC_ORDINARY) {
        dc_grant(dc, initiator);
        report(source, dc, EVENT_ROOM);
        return;
    }
    dc_hold(dc, dc->connection, initiator);
    initiator->state = DC_PROBING;
    dc->turn_end = dc->connection->sends.queued;
    dc_put_probe(dc);
    dc_ring(initiator);
}

static bool has_cqe(const struct dc_source *source, const struct dc_initiator *initiator)
{
    const struct mlx5_cq *cq = &source->cq;
    uint32_t lap = 0;

    for (const uint8_t *cqe = cq->next_cqe; mlx5_is_written(mlx5_cqe_state(cq, (const void *)cqe) ^ lap);) {
        barrier_after_owner();
        if (dc_initiator_of(source, (const void *)cqe) == initiator)
            return true;
        if ((cqe += cq->cqe_stride) == cq->cqes_end) {
            cqe = cq->cqes;
            lap ^= MLX5_CQE_OWNER_MASK;
        }
    }
    return false;
}

/* Whether one that was away can be used. A CQE from before its reset must be taken first. */
static bool bring_back(struct dc_source *source, struct dc_initiator *initiator)
{
    /* Pairs with RESET in queue_pairs.c. */
    if (load_acquire(&initiator->needs_reset) || has_cqe(source, initiator))
        return false;
    source->away &= ~(1U << initiator->index);
    initiator->qp.next_block = dc_rung_block(&initiator->qp);
    return true;
}

static uint32_t away_bits(const struct dc_source *source)
{
    /* Pairs with INITIATOR in queue_pairs.c. */
    return source->away & (uint32_t)((UINT64_C(1) << load_acquire(&source->initiator_count)) - 1);
}

/* Puts the initiators that are new, or have been reset, to work. */
static bool collect(struct dc_source *source)
{
    bool any = false;

    for (uint32_t bits = away_bits(source) & (source->is_jammed ? UINT32_MAX : DC_ORDINARY_BITS); bits;
         bits &= bits - 1) {
        struct dc_initiator *initiator = source->initiators[__builtin_ctz(bits)];
        if ((initiator->index >= DC_ORDINARY && !next_for(source, initiator->index)) ||
            !bring_back(source, initiator))
            continue;
        dc_pass_on(source, initiator);
        any = true;
    }
    return any;
}

struct dc_initiator *dc_take_spare(struct dc_source *source, struct dc_initiator *own)
{
    if (own && bring_back(source, own))
        return own;
    for (uint32_t bits = source->is_jammed ? 0 : away_bits(source) & ~(uint32_t)DC_ORDINARY_BITS; bits;
         bits &= bits - 1)
        if (bring_back(source, source->initiators[__builtin_ctz(bits)]))
            return source->initiators[__builtin_ctz(bits)];
    (void)collect(source);
    return dc_pop_free(source);
}

bool dc_await_turn(struct connection *connection)
{
    struct dc_connection *dc = connection->state;

    if (dc->initiator || !list_is_empty(&dc->node))
        return false;
    if (!dc->source->free)
        (void)collect(dc->source);

    struct dc_initiator *initiator = dc_pop_free(dc->source);
    if (initiator)
        dc_grant(dc, initiator);
    else
        dc_join_line(dc, &dc->source->waiting);
    return initiator;
}

static void abandon_probe(struct dc_source *source, struct dc_initiator *initiator)
{
    struct dc_connection *dc = initiator->qp.connection->state;

    dc->initiator = NULL;
    dc_join_line(dc, &source->suspects);
    dc_send_away(source, initiator, true);
}

bool dc_look(struct dc_source *source)
{
    const int64_t now_ns = clock_now_ns();

    source->cq.nic.source.due_ns = now_ns + NAP_NS;
    if (now_ns < source->next_look_ns)
        return collect(source);
    source->next_look_ns = now_ns + LOOK_NS;

    const bool is_pressed = ++source->looks % LOOKS_PER_SUSPECT == 0 || !list_is_empty(&source->waiting);
    const uint32_t count = load_acquire(&source->initiator_count);
    uint32_t stuck = 0;
    bool needs_reset = false;
    bool any = false;

    for (uint32_t i = 0; i < count; i++) {
        struct dc_initiator *initiator = source->initiators[i];
        struct connection *holder = initiator->qp.connection;
        const bool stands_still = initiator->seen_block == initiator->qp.next_block;

        initiator->seen_block = initiator->qp.next_block;
        if (stands_still && dc_is_held(initiator) && holder->sends.retired == holder->sends.queued) {
            /* The holder had nothing to post after all. */
            dc_let_go(source, holder, initiator, false);
            any = true;
        } else if (stands_still && initiator->state == DC_PROBING && is_pressed &&
                   !has_cqe(source, initiator)) {
            abandon_probe(source, initiator);
        } else if (stands_still && initiator->state == DC_PARTING && (!holder || source->is_jammed) &&
                   !has_cqe(source, initiator)) {
            dc_end_parting(source, initiator, -ECANCELED);
        } else {
            stuck += stands_still && i < DC_ORDINARY && initiator->state != DC_FREE;
        }
        needs_reset |= load_relaxed(&initiator->needs_reset);
    }
    source->is_jammed = stuck >= DC_ORDINARY / 2;
    if (needs_reset && dc_has_waiters(source))
        report(source, first_in(&source->waiting, &source->suspects), EVENT_UNTENDED);
    return collect(source) || any;
}

/* What was written and not rung is dropped. Requests in flight can be stopped only with their initiator. */
void dc_stop(struct connection *connection, int cause)
{
    struct dc_connection *dc = connection->state;
    struct dc_initiator *initiator = dc->initiator;

    (void)cause;
    leave_line(dc);
    dc->staged = NULL;
    dc->bracket_end = 0;
    if (!initiator)
        return;
    initiator->qp.next_block = dc_rung_block(&initiator->qp);
    if (dc_is_held(initiator) && connection->sends.retired == connection->sends.posted) {
        dc_let_go(dc->source, connection, initiator, false);
    } else {
        initiator->state = DC_DOOMED;
        store_release(&dc->doomed, initiator);
    }
}
