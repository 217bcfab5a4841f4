/* The mlx5 provider's part in every operation: the WQE, the doorbell and the CQE. Runs on the poller. */
#pragma once

#include "verbs/mlx5/shared_path.h"

/* Whether the operation is a plain send, write or read of one slice. */
INLINE bool mlx5_has_one_pointer(const struct mlx5_qp *mlx5, const struct op *op)
{
    return !(op->flags & (OP_COPIED | OP_IMMEDIATE | OP_INVALIDATE | OP_FENCE | OP_LISTED)) &&
           op->kind <= OP_READ && op->sge_count == 1 && !mlx5->follows_umr;
}

/* Returns the WQE's length, which is less than a block. */
INLINE size_t mlx5_put_one_pointer(const struct mlx5_qp *mlx5, uint8_t *request, const struct op *op)
{
    const uint8_t kind = op->kind;
    const uint32_t units = kind == OP_SEND ? 2 : 3;

    if (kind != OP_SEND)
        put_remote_address(request + UNIT_BYTES, op);
    put_pointer(request + (size_t)(units - 1) * UNIT_BYTES, &op->local, sge_iova(&mlx5->nic, &op->local));
    put_control(mlx5, request,
                kind == OP_SEND    ? MLX5_OPCODE_SEND
                : kind == OP_WRITE ? MLX5_OPCODE_RDMA_WRITE
                                   : MLX5_OPCODE_RDMA_READ,
                units);
    return (size_t)units * UNIT_BYTES;
}

/* The ring has room for a full send queue of the largest requests, so only its end is in the way. */
INLINE enum posted provider_post(struct connection *connection, const struct op *op, bool is_stored)
{
    struct mlx5_qp *mlx5 = connection->state;
    const size_t block = mlx5->next_block & mlx5->block_mask;
    const size_t header_bytes = (op->kind == OP_SEND ? 1 : 2) * UNIT_BYTES + INLINE_HEADER_BYTES;
    uint8_t *request = mlx5->send_ring + block * BLOCK_BYTES;
    size_t bytes = header_bytes + op->length;

    mlx5->counters[block] = (uint16_t)connection->sends.queued;
    if (mlx5_is_plain_copy(op, is_stored) && likely(op->length - 1 < mlx5->short_inline) &&
        likely((uintptr_t)request + header_bytes + op->length <= mlx5->send_ring_end)) {
        put_control(mlx5, request, op->kind == OP_SEND ? MLX5_OPCODE_SEND : MLX5_OPCODE_RDMA_WRITE,
                    units_in(bytes));
        if (op->kind != OP_SEND)
            put_remote_address(request + UNIT_BYTES, op);
        put_short_copy(request + header_bytes - INLINE_HEADER_BYTES, op, 0);
    } else if (is_stored && likely(mlx5_has_one_pointer(mlx5, op))) {
        bytes = mlx5_put_one_pointer(mlx5, request, op);
    } else if (is_stored) {
        bytes = (size_t)mlx5_put_request(mlx5, op) * UNIT_BYTES;
    } else {
        return POST_LATER;
    }
    if (mlx5_drops(op, is_stored))
        return POST_LATER;
    return mlx5_commit(mlx5, request, bytes);
}

INLINE struct doorbell provider_ring(struct connection *connection, bool signals, bool lacks_credit)
{
    const uint32_t requests = connection->sends.queued - connection->sends.posted;

    (void)lacks_credit;
    connection->sends.posted = connection->sends.queued;
    mlx5_ring(connection->state, signals, requests == 1);
    return (struct doorbell){.requests = requests};
}

INLINE bool provider_has_nop(void)
{
    return true;
}

INLINE bool provider_next_message(struct connection *connection, struct message *message)
{
    struct mlx5_cq *cq = mlx5_cq_of(connection->source);
    const struct mlx5_cqe64 *cqe = mlx5_next_cqe(cq);

    if (mlx5_cqe_state(cq, cqe) != MLX5_CQE_RESP_SEND << 4)
        return false;
    barrier_after_owner();
    if ((cqe->sop_drop_qpn & htobe32(QP_NUMBER_MASK)) != cq->last_number)
        return false;
    message->length = be32toh(cqe->byte_cnt);
    if (mlx5_is_scattered(cqe))
        mlx5_copy_scattered((*receive_at(&connection->receives, connection->receives.retired))->local.address,
                            cqe, message->length);
    mlx5_consume(cq);
    return true;
}

INLINE struct connection *provider_last_heard(struct completion_source *source)
{
    const struct mlx5_qp *mlx5 = mlx5_cq_of(source)->last_qp;

    return mlx5 && mlx5->connection->has_buffers ? mlx5->connection : NULL;
}

INLINE bool provider_poll(struct completion_source *source, enum poll_reach reach, struct sink *sink)
{
    struct mlx5_cq *cq = mlx5_cq_of(source);
    uint32_t left = CQES_PER_POLL;
    bool goes_on = true;

    (void)reach;
    do {
        const struct mlx5_cqe64 *cqe = mlx5_next_cqe(cq);
        const uint32_t state = mlx5_cqe_state(cq, cqe);
        const struct mlx5_qp *mlx5;
        if (state == MLX5_CQE_REQ << 4 && likely(mlx5 = mlx5_plain_qp(cq, cqe))) {
            const uint32_t counter = mlx5_send_counter(mlx5, cqe);
            mlx5_consume(cq);
            goes_on = take_sends(mlx5->connection, counter, sink);
        } else if (state == MLX5_CQE_RESP_SEND << 4 && likely(mlx5 = mlx5_plain_qp(cq, cqe)) &&
                   mlx5->connection->has_buffers && likely(receive_is_posted(&mlx5->connection->receives))) {
            goes_on = take_messages(mlx5->connection, sink);
        } else if (mlx5_is_written(state)) {
            struct event event;
            barrier_after_owner();
            struct connection *connection = mlx5_event_of(cq, cqe, &event);
            mlx5_consume(cq);
            source->report(source, connection, &event);
            after_reports(source, sink);
        } else {
            return left != CQES_PER_POLL;
        }
    } while (goes_on && --left > 0);
    return true;
}
