/* Writes DC's work requests that are not plain inline copies, and reads its rarer CQEs. Runs on the poller.
 */
#include <errno.h>

#include "verbs/dc/dc.h"

enum {
    LONG_BYTES = 1 << 20, /* a longer request begins a bracket, so that none takes long to close */
};

/* The WQE is written at `next_block`, which moves on unless it only warms. */
static void put(const struct dc_connection *dc, const struct op *op)
{
    struct mlx5_qp *qp = &dc->initiator->qp;
    const size_t block = qp->next_block & qp->block_mask;
    uint8_t *request = qp->send_ring + block * BLOCK_BYTES;
    const size_t units = mlx5_put_addressed(qp, op, &dc->vector);

    if (!(op->flags & OP_WARM)) {
        qp->counters[block] = (uint16_t)dc->connection->sends.queued;
        mlx5_commit(qp, request, units * UNIT_BYTES);
    }
}

static void put_send(const struct dc_connection *dc, const struct op *op)
{
    struct sge sges[SGES_MAX + 1];
    uint8_t bytes[COPY_SHORT_MAX];
    struct op named = *op;

    named.length += DC_NAME_BYTES;
    if ((op->flags & OP_COPIED || op->length == 0) &&
        named.length <= MIN(dc->connection->max_inline, sizeof bytes)) {
        copy_short(bytes, op->local.address, op->length);
        memcpy(bytes + op->length, &dc->peer_name, DC_NAME_BYTES);
        named.flags |= OP_COPIED;
        named.local.address = bytes;
    } else {
        for (uint32_t i = 0; i < op->sge_count; i++)
            sges[i] = op_sges(op)[i];
        sges[named.sge_count++] =
            (struct sge){(uint8_t *)&dc->words->peer_name, DC_NAME_BYTES, local_key(dc->nic.outbound_mr), 0};
        named.flags = (uint16_t)((op->flags & ~OP_COPIED) | OP_LISTED);
        named.list = sges;
    }
    put(dc, &named);
}

/* A write's own immediate data has no room for a name, so a send follows it, under the same number. */
static void put_announced_write(const struct dc_connection *dc, const struct op *op)
{
    const uint32_t length = htole32((uint32_t)op->length);
    const uint64_t name = dc->peer_name | htole64(DC_WRITTEN);
    struct mlx5_qp *qp = &dc->initiator->qp;
    struct op write = *op;

    write.flags &= (uint16_t)~OP_IMMEDIATE;
    put(dc, &write);

    uint8_t *request = dc_block_at(qp, qp->next_block);
    uint8_t *unit = dc_block_after(qp, request);
    qp->counters[qp->next_block & qp->block_mask] = (uint16_t)dc->connection->sends.queued;
    dc_put_head(request, &qp->control, qp->next_block, &dc->vector);
    dc_put_opcode(request, MLX5_OPCODE_SEND_IMM, UNITS_PER_BLOCK + 1);
    ((struct mlx5_wqe_ctrl_seg *)(void *)request)->imm = htobe32(op->immediate);
    put_inline_header(unit, sizeof length + sizeof name);
    memcpy(unit + INLINE_HEADER_BYTES, &length, sizeof length);
    memcpy(unit + INLINE_HEADER_BYTES + sizeof length, &name, sizeof name);
    mlx5_commit(qp, request, BLOCK_BYTES + UNIT_BYTES);
}

/* Returns the place of the request `counter`, which must follow, and then be given to order_first(). */
static uint8_t *open_bracket(struct dc_connection *dc, uint32_t counter)
{
    const struct mlx5_qp *qp = &dc->initiator->qp;

    dc_put_mark(dc, dc->initiator, counter, true);
    dc->bracket_end = qp->send_ring_end;
    return dc_block_at(qp, qp->next_block);
}

/* The fence mode is a number and not flags, so strong ordering replaces the weaker fence. */
static void order_first(const struct dc_connection *dc, uint8_t *request)
{
    const uint8_t mode = dc->initiator->first.fm_ce_se;

    if (mode)
        request[FLAGS_BYTE] = (uint8_t)((request[FLAGS_BYTE] & ~MLX5_WQE_CTRL_FENCE) | mode);
}

enum posted dc_post(struct connection *connection, const struct op *op)
{
    struct dc_connection *dc = connection->state;
    const uint32_t counter = connection->sends.queued;
    const bool warms = op->flags & OP_WARM;

    if (counter == dc->turn_end && !dc_await_turn(connection))
        return POST_BLOCKED;
    /* The last request of a doorbell gets its CQE when that rings. */
    if (dc->signals_all && counter != connection->sends.posted && !warms)
        dc->initiator->qp.last_request[FLAGS_BYTE] |= MLX5_WQE_CTRL_CQ_UPDATE;
    if (dc->bracket_end && op->length > LONG_BYTES && !warms)
        dc_close_bracket(dc, dc->initiator, counter)[FLAGS_BYTE] &= (uint8_t)~MLX5_WQE_CTRL_CQ_UPDATE;

    const bool is_bracketed = dc_needs_bracket(dc, op, true) || (op->kind == OP_SEND && dc->brackets_sends);
    uint8_t *first = is_bracketed && !dc->bracket_end && !warms ? open_bracket(dc, counter) : NULL;
    if (op->kind == OP_SEND)
        put_send(dc, op);
    else if (op->flags & OP_IMMEDIATE && !warms)
        put_announced_write(dc, op);
    else
        put(dc, op);
    if (first)
        order_first(dc, first);
    return warms ? POST_LATER : POST_NUMBERED;
}

/* A write of no bytes needs no key, and may be repeated or abandoned. */
void dc_put_probe(const struct dc_connection *dc)
{
    put(dc, &(struct op){OP_WRITE, .extent = &(struct remote_extent){0}});
}

/* Adds the staged requests from `counter` on to the ring, but with `only_sends` none from the first write on.
 */
INLINE const struct dc_staged *put_staged(const struct dc_connection *dc, const struct dc_staged *staged,
                                          uint32_t *counter, bool only_sends)
{
    struct mlx5_qp *qp = &dc->initiator->qp;
    /* Copies, since any store to the ring might change the originals, for all that the compiler knows. */
    const struct mlx5_wqe_av vector = dc->vector;
    const struct mlx5_wqe_ctrl_seg control = qp->control;
    const uint32_t mask = qp->block_mask;
    uint16_t *counters = qp->counters;
    uint8_t *ring = qp->send_ring;
    uint8_t *request = qp->last_request;
    uint32_t block = qp->next_block;
    uint32_t next = *counter;

    for (; staged && (!only_sends || staged->opcode == MLX5_OPCODE_SEND); staged = staged->next) {
        const uint32_t units = staged->units;
        const size_t place = block & mask;
        request = ring + place * BLOCK_BYTES;
        counters[place] = (uint16_t)next++;
        dc_put_head(request, &control, block++, &vector);
        dc_put_opcode(request, staged->opcode, units);

        uint8_t *body = ring + (size_t)(block++ & mask) * BLOCK_BYTES;
        memcpy(body, staged->body, BLOCK_BYTES / 2);
        if (likely(units <= UNITS_PER_BLOCK + UNITS_PER_BLOCK / 2))
            continue;
        memcpy(body, staged->body, BLOCK_BYTES);
        for (size_t done = BLOCK_BYTES; done < (size_t)(units - UNITS_PER_BLOCK) * UNIT_BYTES;
             done += BLOCK_BYTES)
            memcpy(ring + (size_t)(block++ & mask) * BLOCK_BYTES, staged->body + done, BLOCK_BYTES);
    }
    qp->last_request = request;
    qp->next_block = block;
    *counter = next;
    return staged;
}

void dc_grant(struct dc_connection *dc, struct dc_initiator *initiator)
{
    uint32_t counter = dc->connection->sends.posted;

    dc_hold(dc, dc->connection, initiator);
    if (initiator->index >= DC_ORDINARY)
        initiator->state = DC_LENT;
    if (!dc->staged)
        return;
    *dc->staged_end = NULL;

    const struct dc_staged *write = dc->staged;
    if (write->opcode == MLX5_OPCODE_SEND)
        write = put_staged(dc, write, &counter, true);
    if (write) {
        uint8_t *first = open_bracket(dc, counter);
        put_staged(dc, write, &counter, false);
        order_first(dc, first);
    }
    dc->staged = NULL;
    dc->staged_end = &dc->staged;
    dc->staged_room = 0;
}

static void report(struct dc_source *source, const struct mlx5_cqe64 *cqe, struct connection *connection,
                   struct event *event)
{
    struct completion_source *base = &source->cq.nic.source;

    if (unlikely(base->domain->ns_per_tick) && event->status == 0)
        event_stamp(event, base->domain, be64toh(cqe->timestamp));
    mlx5_consume(&source->cq);
    base->report(base, connection, event);
}

/* A message that has failed, or that names no connection, is reported only for its buffer to be posted again.
 */
void dc_take_message(struct dc_source *source, const struct mlx5_cqe64 *cqe)
{
    /* Pairs with TARGET in queue_pairs.c. */
    struct mlx5_shared *srq = load_acquire(&source->srq);
    const uint32_t opcode = cqe->op_own >> 4;
    const uint16_t entry = be16toh(cqe->wqe_counter);
    const bool has_immediate = opcode == MLX5_CQE_RESP_SEND_IMM;
    const uint64_t name = (has_immediate || opcode == MLX5_CQE_RESP_SEND) && entry < srq->entry_count
                              ? dc_name_in(source, cqe)
                              : 0;
    struct dc_connection *dc = dc_find(source, has_immediate ? name & htole64(~DC_WRITTEN) : name);
    struct event event = {.flags = has_immediate ? EVENT_IMMEDIATE : 0,
                          .length = be32toh(cqe->byte_cnt) - DC_NAME_BYTES,
                          .immediate = has_immediate ? be32toh(cqe->imm_inval_pkey) : 0};

    if (dc && name != dc->name) {
        uint32_t length;
        memcpy(&length, mlx5_shared_buffer(srq, entry), sizeof length);
        event.flags |= EVENT_WRITTEN;
        event.length = le32toh(length);
    }
    mlx5_take_shared_entry(srq, entry, &event);
    report(source, cqe, dc ? dc->connection : NULL, &event);
}

/* Whether the failed WQE wrote to the peer's credit words, as marks do. Their keys end with its connection.
 */
static bool finds_peer_closed(const struct dc_initiator *initiator, const struct mlx5_cqe64 *cqe)
{
    const struct mlx5_qp *qp = &initiator->qp;
    const struct dc_connection *dc = qp->connection->state;
    const uint32_t start = (be16toh(cqe->wqe_counter) & qp->block_mask) * BLOCK_BYTES;
    const struct mlx5_wqe_ctrl_seg *control = (const void *)(qp->send_ring + start);
    const struct mlx5_wqe_raddr_seg *remote =
        (const void *)(qp->send_ring + ((start + BLOCK_BYTES) & qp->send_mask));
    const uint64_t address = be64toh(remote->raddr);

    return (uint8_t)be32toh(control->opmod_idx_opcode) == MLX5_OPCODE_RDMA_WRITE &&
           address - dc->nic.peer_words.address < offsetof(struct credit_words, outbound);
}

void dc_take_request(struct dc_source *source, const struct mlx5_cqe64 *cqe)
{
    struct dc_initiator *initiator = dc_initiator_of(source, cqe);
    struct event event = {.kind = EVENT_SENT};

    if (!initiator || initiator->state < DC_HELD) {
        report(source, cqe, NULL, &event);
        return;
    }
    if (cqe->op_own >> 4 == MLX5_CQE_REQ_ERR)
        mlx5_take_error(cqe, &event);
    if (initiator->state == DC_PARTING) {
        mlx5_consume(&source->cq);
        dc_end_parting(source, initiator, event.status);
        return;
    }

    struct connection *connection = initiator->qp.connection;
    const bool was_probing = initiator->state == DC_PROBING;
    event.counter = mlx5_send_counter(&initiator->qp, cqe);
    /* Each WQE of a request is flushed, and the first has told all. */
    if (initiator->state == DC_DOOMED && (uint16_t)(event.counter - connection->sends.retired) >=
                                             connection->sends.posted - connection->sends.retired) {
        mlx5_consume(&source->cq);
        return;
    }
    if (event.status < 0) {
        /* As on RC, where a closed channel's QP is silent. */
        if (event.status == -EACCES && finds_peer_closed(initiator, cqe))
            event.status = -ETIMEDOUT;
        event.kind = was_probing ? EVENT_ENDED : EVENT_SENT;
        initiator->state = DC_DOOMED;
    } else if (was_probing) {
        event = (struct event){.kind = EVENT_ROOM};
        dc_grant(connection->state, initiator);
    } else if (dc_is_held(initiator)) {
        dc_note_sent(source, initiator, event.counter, false);
    }
    report(source, cqe, connection, &event);
}
