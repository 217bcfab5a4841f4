/* The mlx5 provider's part in every operation: the WQE, the doorbell and the CQE. Runs on the poller. */
#ifndef PEAL_VERBS_MLX5_DATA_PATH_H
#define PEAL_VERBS_MLX5_DATA_PATH_H

#include "verbs/data_path.h"
#include "verbs/mlx5/barrier.h"
#include "verbs/mlx5/wqe.h"

/* The ring has room for a full send queue of the largest requests, so only its end is in the way. */
INLINE enum posted provider_post(struct qp *qp, const struct op *op)
{
    struct mlx5_qp *mlx5 = qp->state;
    const size_t block = mlx5->next_block & mlx5->block_mask;
    const uint32_t length = (uint32_t)op->length;
    const uint32_t headers = op->kind == OP_SEND ? 1 : 2;
    uint32_t units = headers + inline_units(length);
    uint32_t blocks = (units * UNIT_BYTES + BLOCK_BYTES - 1) / BLOCK_BYTES;
    uint8_t *request = mlx5->send_ring + block * BLOCK_BYTES;

    if ((op->flags & (OP_COPIED | OP_IMMEDIATE)) == OP_COPIED && likely(length - 1 < mlx5->max_inline) &&
        likely(block + blocks - 1 <= mlx5->block_mask)) {
        put_control(mlx5, request, op, op->kind == OP_SEND ? MLX5_OPCODE_SEND : MLX5_OPCODE_RDMA_WRITE,
                    units);
        if (op->kind != OP_SEND)
            put_remote_address(request + UNIT_BYTES, op);
        put_inline_header(request + headers * UNIT_BYTES, length);
        copy_short(request + headers * UNIT_BYTES + INLINE_HEADER_BYTES, op->local.address, length);
    } else if (op->flags & OP_STORED) {
        units = mlx5_put_request(mlx5, op);
        blocks = (units * UNIT_BYTES + BLOCK_BYTES - 1) / BLOCK_BYTES;
    } else {
        return POST_LATER;
    }
    if (unlikely(op->flags & OP_WARM))
        return POST_LATER;
    mlx5->counters[block] = (uint16_t)qp->sends.queued;
    mlx5->last_request = request;
    mlx5->last_blocks = blocks;
    mlx5->next_block += blocks;
    return POST_NUMBERED;
}

/* Volatile, lest the compiler turn a block into a call of memmove(), which may store out of order. */
INLINE void store_words(volatile uint64_t *to, const uint8_t *from, size_t count)
{
#pragma GCC unroll 8
    for (size_t i = 0; i < count; i++) {
        uint64_t word;
        memcpy(&word, from + i * sizeof word, sizeof word);
        to[i] = word;
    }
}

/*
 * Only the last request asks for a CQE. BlueFlame hands the NIC a lone request whole, which saves it a fetch
 * over the bus. Otherwise the doorbell is the start of the last request, and the NIC fetches up to the
 * record.
 */
INLINE struct doorbell provider_ring(struct qp *qp)
{
    struct mlx5_qp *mlx5 = qp->state;
    const uint32_t requests = qp->sends.queued - qp->sends.posted;

    if (requests == 0)
        return (struct doorbell){0};

    volatile uint64_t *target = (volatile uint64_t *)(void *)(mlx5->doorbell + mlx5->shared->half);
    uint8_t *from = mlx5->last_request;
    qp->sends.posted = qp->sends.queued;
    mlx5->shared->half ^= mlx5->half_bytes;
    from[offsetof(struct mlx5_wqe_ctrl_seg, fm_ce_se)] |= MLX5_WQE_CTRL_CQ_UPDATE;
    barrier_before_record();
    store_release(&mlx5->records[MLX5_SND_DBR], htobe32(mlx5->next_block & 0xffff));
    barrier_around_register();
    if (requests == 1 && mlx5->last_blocks <= mlx5->blueflame_blocks) {
        for (uint32_t left = mlx5->last_blocks;; target += BLOCK_BYTES / sizeof *target) {
            store_words(target, from, BLOCK_BYTES / sizeof *target);
            if (--left == 0)
                break;
            from = mlx5->send_ring + ((size_t)(from + BLOCK_BYTES - mlx5->send_ring) & mlx5->send_mask);
        }
    } else {
        store_words(target, from, 1);
    }
    barrier_around_register();
    return (struct doorbell){.requests = requests};
}

INLINE uint32_t provider_take_credits(struct qp *qp, uint32_t known)
{
    (void)qp;
    return known;
}

/* Returns the next CQE and its opcode, if the NIC has written it on this lap. */
INLINE const struct mlx5_cqe64 *mlx5_next_cqe(const struct mlx5_cq *cq, uint32_t *opcode)
{
    const struct mlx5_cqe64 *cqe =
        (const void *)(cq->cqes + (size_t)(cq->consumer & (cq->cqe_count - 1)) * cq->cqe_stride);
    const uint8_t op_own = load_acquire((const _Atomic uint8_t *)&cqe->op_own);

    *opcode = op_own >> 4;
    if ((op_own & MLX5_CQE_OWNER_MASK) != !!(cq->consumer & cq->cqe_count) || *opcode == MLX5_CQE_INVALID)
        return NULL;
    barrier_after_owner();
    return cqe;
}

INLINE bool provider_is_ready(struct completion_source *source)
{
    uint32_t opcode;

    return mlx5_next_cqe(mlx5_cq_of(source), &opcode) != NULL;
}

/* Before its event is taken, since a handler may then post work that needs the entry. */
INLINE void mlx5_consume(struct mlx5_cq *cq)
{
    const uint32_t consumer = ++cq->consumer;

    barrier_before_consumer();
    store_release(&cq->records[CONSUMER_RECORD], htobe32(consumer & CONSUMER_MASK));
}

INLINE bool mlx5_take_cqe(struct mlx5_cq *cq, const struct mlx5_cqe64 *cqe, uint32_t opcode)
{
    const struct mlx5_qp *mlx5 = directory_find(&cq->directory, be32toh(cqe->sop_drop_qpn) & QP_NUMBER_MASK);
    struct completion_source *source = &cq->nic.source;

    if (likely(mlx5 && !cq->nic.extended) && opcode == MLX5_CQE_REQ) {
        const uint32_t counter = mlx5_send_counter(mlx5, cqe);
        mlx5_consume(cq);
        return take_event(source, mlx5->qp, &(struct event){EVENT_SENT, .counter = counter});
    }
    if (likely(mlx5 && !cq->nic.extended) && likely(opcode == MLX5_CQE_RESP_SEND) && !mlx5->srq) {
        const uint32_t length = be32toh(cqe->byte_cnt);
        mlx5_consume(cq);
        return take_event(source, mlx5->qp, &(struct event){EVENT_RECEIVED, .length = length});
    }

    const struct event event = mlx5_event_of(cq, mlx5, cqe);
    mlx5_consume(cq);
    source->report(source, mlx5 ? mlx5->qp : NULL, &event);
    return true;
}

INLINE bool provider_poll(struct completion_source *source, enum poll_reach reach)
{
    struct mlx5_cq *cq = mlx5_cq_of(source);
    uint32_t opcode;
    const struct mlx5_cqe64 *cqe = mlx5_next_cqe(cq, &opcode);

    (void)reach;
    if (!cqe)
        return false;
    for (uint32_t left = CQES_PER_POLL; mlx5_take_cqe(cq, cqe, opcode) && --left > 0;)
        if (!(cqe = mlx5_next_cqe(cq, &opcode)))
            break;
    return true;
}

#endif
