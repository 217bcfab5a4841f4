/* The part of DC in every operation: an initiator, the WQE, the doorbell and the CQE. Runs on the poller. */
#pragma once

#include "verbs/dc/dc.h"
#include "verbs/mlx5/shared_path.h"

/* Of what follows the address vector in the WQE of a plain copy. A send has a name, and a write an address.
 */
INLINE size_t dc_body_bytes(const struct op *op)
{
    return op->length + INLINE_HEADER_BYTES + (op->kind == OP_SEND ? (size_t)DC_NAME_BYTES : UNIT_BYTES);
}

INLINE uint8_t dc_opcode(const struct op *op)
{
    return op->kind == OP_SEND ? MLX5_OPCODE_SEND : MLX5_OPCODE_RDMA_WRITE;
}

INLINE void dc_put_body(const struct dc_connection *dc, uint8_t *body, const struct op *op)
{
    if (op->kind == OP_SEND) {
        memcpy(body + INLINE_HEADER_BYTES + op->length, &dc->peer_name, DC_NAME_BYTES);
        put_short_copy(body, op, DC_NAME_BYTES);
    } else {
        put_remote_address(body, op);
        put_short_copy(body + UNIT_BYTES, op, 0);
    }
}

/*
 * With more busy connections than initiators most copies wait, and the backlog would double their cost. An
 * initiator that is away may be ready, which only dc_await_turn() finds out.
 */
INLINE enum posted dc_stage(struct dc_connection *dc, const struct connection *connection,
                            const struct op *op)
{
    struct dc_staged *staged = (void *)op->payload;

    if (unlikely(dc_body_bytes(op) > DC_STAGED_BYTES) || mlx5_drops(op, false))
        return POST_LATER;
    if (unlikely(--dc->staged_room < 0)) {
        dc->staged_room = 0;
        if (dc->staged || dc->source->away & DC_ORDINARY_BITS)
            return POST_LATER;
        if (list_is_empty(&dc->node))
            dc_join_line(dc, &dc->source->waiting);
        dc->staged_room = (int32_t)dc->source->depth - 1;
    }
    dc->turn_end = connection->sends.queued + 1;
    *dc->staged_end = staged;
    dc->staged_end = &staged->next;
    staged->opcode = dc_opcode(op);
    staged->units = (uint8_t)units_in(BLOCK_BYTES + dc_body_bytes(op));
    dc_put_body(dc, staged->body, op);
    return POST_NUMBERED;
}

/* A copy that would wrap is left to dc_post(). So is a write that warms, which must open no bracket. */
INLINE enum posted provider_post(struct connection *connection, const struct op *op, bool is_stored)
{
    struct dc_connection *dc = connection->state;
    struct dc_initiator *initiator = dc->initiator;
    const uint32_t counter = connection->sends.queued;
    const bool sends = op->kind == OP_SEND;

    if (!mlx5_is_plain_copy(op, is_stored) || unlikely(op->length - 1 >= dc->short_inline) ||
        (!sends && mlx5_drops(op, is_stored)))
        return is_stored ? dc_post(connection, op) : POST_LATER;
    if (counter == dc->turn_end) {
        if (unlikely(initiator))
            return is_stored ? POST_BLOCKED : POST_LATER;
        if (unlikely(!(initiator = dc_pop_free(dc->source))))
            return is_stored ? dc_post(connection, op) : dc_stage(dc, connection, op);
        dc_hold(dc, connection, initiator);
    }

    struct mlx5_qp *qp = &initiator->qp;
    const size_t bytes = BLOCK_BYTES + dc_body_bytes(op);
    const uint32_t block = qp->next_block;
    const size_t place = block & qp->block_mask;
    const bool is_bracketed = dc_needs_bracket(dc, op, is_stored);
    uint8_t *request = qp->send_ring + place * BLOCK_BYTES;

    qp->counters[place] = (uint16_t)counter;
    if (likely((uintptr_t)request + bytes <= (is_bracketed ? dc->bracket_end : qp->send_ring_end))) {
        dc_put_head(request, sends ? &qp->control : &initiator->write, block, &dc->vector);
    } else if (is_bracketed && (uintptr_t)request + DC_MARK_BYTES + bytes <= qp->send_ring_end) {
        qp->counters[place + DC_MARK_BLOCKS] = (uint16_t)counter;
        qp->next_block = block + DC_MARK_BLOCKS;
        dc->bracket_end = qp->send_ring_end;
        dc_put_head(request, &initiator->opening, block, &dc->vector);
        memcpy(request + BLOCK_BYTES, &dc->opening, sizeof dc->opening);
        request += DC_MARK_BYTES;
        dc_put_head(request, &initiator->first, block + DC_MARK_BLOCKS, &dc->vector);
    } else {
        return is_stored ? dc_post(connection, op) : POST_LATER;
    }
    if (sends)
        request[OPCODE_BYTE] = MLX5_OPCODE_SEND;
    request[UNITS_BYTE] = (uint8_t)units_in(bytes);
    dc_put_body(dc, request + BLOCK_BYTES, op);
    if (sends && mlx5_drops(op, is_stored))
        return POST_LATER;
    if (!is_bracketed)
        return mlx5_commit(qp, request, bytes);
    /* The last request will be the closing mark. */
    qp->next_block += blocks_in(bytes);
    return POST_NUMBERED;
}

/* A doorbell's last CQE frees the initiator, so that is the closing mark's if there is one. */
INLINE struct doorbell provider_ring(struct connection *connection, bool signals, bool lacks_credit)
{
    struct dc_connection *dc = connection->state;
    struct dc_initiator *initiator = dc->initiator;
    const uint32_t queued = connection->sends.queued;
    const uint32_t requests = queued - connection->sends.posted;

    (void)signals;
    (void)lacks_credit;
    if (dc->bracket_end) {
        connection->sends.posted = queued;
        mlx5_ring_for(&initiator->qp, dc_close_bracket(dc, initiator, queued - 1), false, false);
    } else if (likely(!dc->staged)) {
        connection->sends.posted = queued;
        dc_ring(initiator);
    } else {
        return (struct doorbell){.flags = DOORBELL_PUT_OFF};
    }
    return (struct doorbell){.requests = requests};
}

/* Every doorbell asks for a CQE, since only that frees the initiator. */
INLINE bool provider_has_nop(void)
{
    return false;
}

/* The name in a message that needs no dc_take_message(); or 0. */
INLINE uint64_t dc_plain_name(const struct dc_source *source, const struct mlx5_cqe64 *cqe)
{
    return likely(be16toh(cqe->wqe_counter) < source->plain_entries) ? dc_name_in(source, cqe) : 0;
}

INLINE bool provider_next_message(struct connection *connection, struct message *message)
{
    const struct dc_connection *dc = connection->state;
    struct dc_source *source = dc->source;
    const struct mlx5_cqe64 *cqe = mlx5_next_cqe(&source->cq);

    if (mlx5_cqe_state(&source->cq, cqe) != MLX5_CQE_RESP_SEND << 4)
        return false;
    barrier_after_owner();
    if (dc_plain_name(source, cqe) != dc->name)
        return false;
    message->length = be32toh(cqe->byte_cnt) - DC_NAME_BYTES;
    message->buffer = mlx5_free_shared_entry(load_relaxed(&source->srq), be16toh(cqe->wqe_counter));
    mlx5_consume(&source->cq);
    return true;
}

INLINE struct connection *provider_last_heard(struct completion_source *source)
{
    (void)source;
    return NULL;
}

INLINE bool provider_poll(struct completion_source *base, enum poll_reach reach, struct sink *sink)
{
    struct dc_source *source = dc_source_of(base);
    struct mlx5_cq *cq = &source->cq;
    /* A turn that dc_look() gives counts as an event. */
    uint32_t left = unlikely(dc_has_waiters(source)) && dc_look(source) ? CQES_PER_POLL - 1 : CQES_PER_POLL;
    bool goes_on = true;

    (void)reach;
    do {
        const struct mlx5_cqe64 *cqe = mlx5_next_cqe(cq);
        const uint32_t state = mlx5_cqe_state(cq, cqe);
        const struct mlx5_qp *qp;
        const struct dc_connection *dc;
        barrier_after_owner();
        if (state == MLX5_CQE_REQ << 4 && likely(qp = mlx5_plain_qp(cq, cqe)) &&
            likely(dc_initiator_with(qp)->state == DC_HELD)) {
            struct connection *connection = qp->connection;
            const uint32_t counter = mlx5_send_counter(qp, cqe);
            mlx5_consume(cq);
            dc_note_sent(source, dc_initiator_with(qp), counter, true);
            goes_on = take_sends(connection, counter, sink);
        } else if (state == MLX5_CQE_RESP_SEND << 4 &&
                   likely(dc = dc_find(source, dc_plain_name(source, cqe)))) {
            goes_on = take_pooled(dc->connection, sink);
        } else if (mlx5_is_written(state)) {
            if (state == MLX5_CQE_REQ << 4 || state == MLX5_CQE_REQ_ERR << 4)
                dc_take_request(source, cqe);
            else
                dc_take_message(source, cqe);
            after_reports(base, sink);
        } else {
            return left != CQES_PER_POLL;
        }
    } while (goes_on && --left > 0);
    return true;
}
