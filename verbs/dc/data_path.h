/* The part of DC in every operation: an initiator, the WQE, the doorbell and the CQE. Runs on the poller. */
#pragma once

#include "verbs/dc/dc.h"
#include "verbs/nic/data_path.h"

/* The control segment and the address vector fill the first block. The rest is as on RC. */
INLINE enum posted provider_post(struct connection *connection, const struct op *op, bool is_stored)
{
    struct dc_connection *dc = connection->state;

    if (connection->sends.queued == dc->turn_end && unlikely(!dc_take_free(dc, connection)) &&
        !(is_stored && dc_await_turn(connection)))
        return is_stored ? POST_BLOCKED : POST_LATER;

    struct mlx5_qp *qp = &dc->initiator->qp;
    const bool sends = op->kind == OP_SEND;
    const size_t header_bytes = BLOCK_BYTES + (sends ? 0 : UNIT_BYTES) + INLINE_HEADER_BYTES;
    const size_t block = qp->next_block & qp->block_mask;
    uint8_t *request = qp->send_ring + block * BLOCK_BYTES;
    const size_t bytes = header_bytes + op->length;

    if ((is_stored && (op->flags & (OP_COPIED | OP_IMMEDIATE | OP_FENCE)) != OP_COPIED) ||
        unlikely(op->length - 1 >= dc->short_inline) ||
        unlikely((uintptr_t)request + bytes > qp->send_ring_end))
        return is_stored ? dc_post(connection, op) : POST_LATER;

    qp->counters[block] = (uint16_t)connection->sends.queued;
    struct mlx5_wqe_ctrl_seg *control =
        put_control(qp, request, sends ? MLX5_OPCODE_SEND_IMM : MLX5_OPCODE_RDMA_WRITE,
                    (uint32_t)((bytes + UNIT_BYTES - 1) / UNIT_BYTES));
    memcpy(control + 1, &dc->vector, sizeof dc->vector);
    if (sends)
        control->imm = dc->peer_name;
    else
        put_remote_address(request + BLOCK_BYTES, op);
    put_inline_header(request + header_bytes - INLINE_HEADER_BYTES, 0);
    request[header_bytes - 1] = (uint8_t)op->length;
    copy_short(request + header_bytes, op->local.address, op->length);
    if (unlikely(op->flags & (is_stored ? OP_WARM : OP_WARM | OP_FENCE)))
        return POST_LATER;
    qp->last_request = request;
    qp->next_block += (uint32_t)((bytes + BLOCK_BYTES - 1) / BLOCK_BYTES);
    return POST_NUMBERED;
}

INLINE struct doorbell provider_ring(struct connection *connection, bool signals, bool lacks_credit)
{
    const struct dc_connection *dc = connection->state;
    const uint32_t requests = connection->sends.queued - connection->sends.posted;

    (void)signals;
    (void)lacks_credit;
    connection->sends.posted = connection->sends.queued;
    dc_ring(dc->initiator);
    return (struct doorbell){.requests = requests};
}

/* Every doorbell asks for a CQE, since only that frees the initiator. */
INLINE bool provider_has_nop(void)
{
    return false;
}

INLINE bool provider_is_ready(struct completion_source *source)
{
    const struct mlx5_cq *cq = mlx5_cq_of(source);

    return mlx5_is_written(mlx5_cqe_state(cq, mlx5_next_cqe(cq)));
}

/* For a message whose connection has been found. */
INLINE bool dc_is_plain(const struct dc_source *source, const struct mlx5_cqe64 *cqe)
{
    return be16toh(cqe->wqe_counter) < source->plain_entries;
}

INLINE bool provider_next_message(struct connection *connection, struct message *message)
{
    const struct dc_connection *dc = connection->state;
    struct dc_source *source = dc->source;
    const struct mlx5_cqe64 *cqe = mlx5_next_cqe(&source->cq);

    if (mlx5_cqe_state(&source->cq, cqe) != MLX5_CQE_RESP_SEND_IMM << 4)
        return false;
    barrier_after_owner();
    if (be32toh(cqe->imm_inval_pkey) != dc->name || unlikely(!dc_is_plain(source, cqe)))
        return false;
    message->length = be32toh(cqe->byte_cnt);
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
    const bool has_granted = unlikely(dc_has_waiters(source)) && dc_look(source);
    uint32_t left = CQES_PER_POLL;
    bool goes_on = true;

    (void)reach;
    do {
        const struct mlx5_cqe64 *cqe = mlx5_next_cqe(cq);
        const uint32_t state = mlx5_cqe_state(cq, cqe);
        struct dc_initiator *initiator;
        const struct dc_connection *dc;
        barrier_after_owner();
        if (state == MLX5_CQE_REQ << 4 && likely(initiator = dc_initiator_of(source, cqe)) &&
            likely(initiator->state == DC_HELD && !cq->nic.extended)) {
            struct connection *connection = initiator->qp.connection;
            const uint32_t counter = mlx5_send_counter(&initiator->qp, cqe);
            mlx5_consume(cq);
            dc_note_sent(source, initiator, counter);
            goes_on = take_sends(connection, counter, sink);
        } else if (state == MLX5_CQE_RESP_SEND_IMM << 4 &&
                   likely(dc = dc_find(source, be32toh(cqe->imm_inval_pkey))) &&
                   likely(dc_is_plain(source, cqe))) {
            goes_on = take_pooled(dc->connection, sink);
        } else if (mlx5_is_written(state)) {
            if (state == MLX5_CQE_REQ << 4 || state == MLX5_CQE_REQ_ERR << 4)
                dc_take_request(source, cqe);
            else
                dc_take_message(source, cqe);
            after_reports(base, sink);
        } else {
            return left != CQES_PER_POLL || has_granted;
        }
    } while (goes_on && --left > 0);
    return true;
}
