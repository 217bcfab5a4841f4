/*
 * Keeps a peer's one-sided requests out once its connection has ended. The target cannot be stopped for that,
 * since other connections share it.
 *
 * So each doorbell's one-sided requests lie in a *bracket*: between two *marks*, which are writes of 1 and 0
 * to the peer's `is_bracketed`, under a key each. A connection that ends deregisters the first key. No later
 * bracket then opens, since a request that is refused flushes all behind it. A bracket that is open already
 * is waited for. The peer's NIC closes it, with no help from the peer's threads, unless:
 *
 * - the peer's initiator has failed, or was stopped. After its reset the peer *parts*: it sends the closing
 *   mark again;
 * - the peer has died, or is cut off. This end parts too, again and again, and so learns when the peer has
 *   been silent for as long as the peer's NIC would retry;
 * - neither end could part. Then the wait lasts until those retries must be over.
 */
#include <errno.h>

#include "ring/base/clock.h"
#include "verbs/dc/dc.h"

enum {
    TIMER_SLACK = 4, /* a device's timer may run so many times as long as asked */
    SHORTEST_WAIT_NS = 100000,
    LONGEST_WAIT_NS = 100000000,
};

int dc_fence_open(struct dc_connection *dc)
{
    struct range flag = range_of(&dc->words->is_bracketed, sizeof dc->words->is_bracketed);

    store_relaxed(&dc->words->is_bracketed, 0);
    flag.iova_offset = dc->nic.inbound_iova - (uintptr_t)dc->words;
    return range_register(&flag, dc->connection->source->domain, PEAL_REMOTE_WRITE, &dc->closing_mr);
}

static void write_mark(struct dc_mark *mark, const struct nic_endpoint *peer, uint64_t key, uint8_t value)
{
    put_unit(mark->body, peer->credit_address + offsetof(struct credit_words, is_bracketed), key << 32);
    put_inline_header(mark->body + UNIT_BYTES, sizeof value);
    mark->body[UNIT_BYTES + INLINE_HEADER_BYTES] = value;
}

void dc_fence_aim(struct dc_connection *dc, const struct nic_endpoint *peer)
{
    write_mark(&dc->opening, peer, peer->credit_key, 1);
    write_mark(&dc->closing, peer, peer->dc.closing_key, 0);
    dc->peer_retry_ns = MIN(MAX(peer->dc.retry_ns, 1), INT64_MAX / TIMER_SLACK / 2);
}

/* The same key takes the peer's credits, so its next update fails too. */
void dc_bar(struct connection *connection)
{
    struct dc_connection *dc = connection->state;

    connection->is_stuck |= !mr_close(connection->source->domain, dc->nic.inbound_mr);
    dc->nic.inbound_mr = NULL;
    if (dc->barred_ns == 0)
        dc->barred_ns = clock_now_ns();
}

int64_t dc_fence(struct connection *connection)
{
    const struct dc_connection *dc = connection->state;
    /* The peer may have had this end's endpoint, though this end never had the peer's. */
    const uint64_t retry_ns = dc->peer_retry_ns ? dc->peer_retry_ns : dc->source->retry_ns;
    const int64_t waited_ns = clock_now_ns() - dc->barred_ns;

    if (!load_acquire(&dc->words->is_bracketed) || load_relaxed(&dc->silent_ns) >= retry_ns ||
        waited_ns - TIMER_SLACK * (int64_t)retry_ns > connection->source->domain->services->close_timeout_ns)
        return 0;
    dc_tend(connection);
    return MIN(SHORTEST_WAIT_NS + waited_ns / 2, LONGEST_WAIT_NS);
}

/* The control thread has reset the connection's initiator, if it had one. */
void dc_drained(struct connection *connection)
{
    struct dc_connection *dc = connection->state;
    struct dc_initiator *own = dc->initiator;
    const bool awaits_peer = load_relaxed(&dc->words->is_bracketed) && dc->peer_retry_ns;

    dc->initiator = NULL;
    if (own)
        dc_send_away(dc->source, own, false);
    if (dc->parting || !(own || awaits_peer) || !(dc->parting = dc_take_spare(dc->source, own)))
        return;

    struct mlx5_qp *qp = &dc->parting->qp;
    dc->parting->state = DC_PARTING;
    dc->parting->seen_block = qp->next_block;
    qp->connection = connection;
    qp->last_request = dc_put_mark(dc, dc->parting, 0, false);
    dc_ring(dc->parting);
}

void dc_end_parting(struct dc_source *source, struct dc_initiator *initiator, int status)
{
    if (initiator->qp.connection) {
        struct dc_connection *dc = initiator->qp.connection->state;
        const uint64_t silent_ns = status == -ETIMEDOUT ? load_relaxed(&dc->silent_ns) + source->retry_ns : 0;

        /* The peer's closing key ends only after its own initiator has been reset. */
        store_relaxed(&dc->silent_ns, status == -EACCES ? dc->peer_retry_ns : silent_ns);
        dc->parting = NULL;
    }
    if (status == 0)
        dc_pass_on(source, initiator);
    else
        dc_send_away(source, initiator, true);
}
