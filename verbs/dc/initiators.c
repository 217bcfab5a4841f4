/*
 * Shares a poller's initiators among the connections that wait for one. Runs on the poller.
 *
 * A request to a dead peer holds its initiator until its retries end, and cannot be taken back: it may have
 * arrived. So a few initiators are kept in reserve, for when half of the others make no progress. On those a
 * connection first sends a probe, which can be taken back. If the peer is slow to answer, the initiator is
 * reset for the next in line, and the connection becomes a *suspect*. No connection is ended for that.
 */
#include "ring/base/clock.h"
#include "verbs/dc/dc.h"

enum {
    LOOK_NS = 4000000,
    NAP_NS = 250000,        /* the end of a reset wakes no poller */
    LOOKS_PER_SUSPECT = 16, /* a probe is given so long, if only suspects are waiting */
    ORDINARY_BITS = (1 << DC_ORDINARY) - 1,
    FOR_SUSPECTS = (DC_ORDINARY + DC_INITIATORS) / 2, /* they get no initiator from this index on */
};

static void report(struct dc_source *source, const struct dc_connection *dc, enum event_kind kind)
{
    struct completion_source *base = &source->cq.nic.source;

    base->report(base, dc->connection, &(struct event){.kind = (uint8_t)kind});
}

static void join_line(struct dc_connection *dc, struct list *line)
{
    list_append(line, &dc->node);
    if (!dc_has_waiters(dc->source))
        dc->source->cq.nic.source.due_ns = 1;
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

static void send_away(struct dc_source *source, struct dc_initiator *initiator)
{
    initiator->state = DC_AWAY;
    source->away |= 1U << initiator->index;
}

void dc_pass_on(struct dc_source *source, struct dc_initiator *initiator)
{
    struct dc_connection *dc = next_for(source, initiator->index);

    if (!dc) {
        (initiator->index < DC_ORDINARY ? dc_make_free : send_away)(source, initiator);
        return;
    }
    leave_line(dc);
    dc_hold(dc, dc->connection, initiator);
    initiator->seen_block = initiator->qp.next_block - 1;
    if (initiator->index < DC_ORDINARY) {
        report(source, dc, EVENT_ROOM);
        return;
    }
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

/* Puts the initiators that are new, or have been reset, to work. A CQE from before a reset must be taken
 * first. */
static bool collect(struct dc_source *source)
{
    /* Pairs with INITIATOR in queue_pairs.c. */
    const uint64_t made = (UINT64_C(1) << load_acquire(&source->initiator_count)) - 1;
    bool any = false;

    for (uint32_t bits = source->away & (uint32_t)made & (source->is_jammed ? UINT32_MAX : ORDINARY_BITS);
         bits; bits &= bits - 1) {
        struct dc_initiator *initiator = source->initiators[__builtin_ctz(bits)];
        /* Pairs with RESET in queue_pairs.c. */
        if ((initiator->index >= DC_ORDINARY && !next_for(source, initiator->index)) ||
            load_acquire(&initiator->needs_reset) || has_cqe(source, initiator))
            continue;
        source->away &= ~(1U << initiator->index);
        initiator->rung_block = initiator->qp.next_block =
            be32toh(load_relaxed(&initiator->qp.records[MLX5_SND_DBR]));
        dc_pass_on(source, initiator);
        any = true;
    }
    return any;
}

bool dc_await_turn(struct connection *connection)
{
    struct dc_connection *dc = connection->state;

    if (dc->initiator || !list_is_empty(&dc->node))
        return false;
    (void)collect(dc->source);
    if (dc_take_free(dc, connection))
        return true;
    join_line(dc, &dc->source->waiting);
    return false;
}

static void abandon_probe(struct dc_source *source, struct dc_initiator *initiator)
{
    struct dc_connection *dc = initiator->qp.connection->state;

    dc->initiator = NULL;
    join_line(dc, &source->suspects);
    send_away(source, initiator);
    /* EVICTED: the poller has finished with the QP. Pairs with tend() in connection.c. */
    store_release(&initiator->needs_reset, true);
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
        if (stands_still && initiator->state == DC_HELD && holder->sends.retired == holder->sends.queued) {
            /* The holder had nothing to post after all. */
            dc_let_go(source, holder, initiator);
            any = true;
        } else if (stands_still && initiator->state == DC_PROBING && is_pressed &&
                   !has_cqe(source, initiator)) {
            abandon_probe(source, initiator);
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
    if (!initiator)
        return;
    initiator->qp.next_block = initiator->rung_block;
    if (initiator->state == DC_HELD && connection->sends.retired == connection->sends.posted) {
        dc_let_go(dc->source, connection, initiator);
    } else {
        initiator->state = DC_DOOMED;
        store_release(&dc->doomed, initiator);
    }
}

void dc_drained(struct connection *connection)
{
    struct dc_connection *dc = connection->state;

    if (dc->initiator)
        send_away(dc->source, dc->initiator);
    dc->initiator = NULL;
}
