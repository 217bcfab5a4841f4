/* Rings an mlx5 send queue's doorbell, and steps through a CQ. Runs on the poller. */
#pragma once

#include "verbs/mlx5/barrier.h"
#include "verbs/mlx5/blueflame.h"
#include "verbs/mlx5/wqe.h"

/*
 * At most the last request asks for a CQE. BlueFlame hands the NIC a lone request whole, which saves it a
 * fetch over the bus. Otherwise the doorbell is the start of the last request, and the NIC fetches up to the
 * record.
 */
INLINE void mlx5_ring_for(struct mlx5_qp *mlx5, uint8_t *last, bool signals, bool is_lone)
{
    uint8_t *target = mlx5->doorbell + mlx5->shared->half;

    mlx5->shared->half ^= mlx5->half_bytes;
    if (signals)
        last[offsetof(struct mlx5_wqe_ctrl_seg, fm_ce_se)] |= MLX5_WQE_CTRL_CQ_UPDATE;
    barrier_before_record();
    store_release(&mlx5->records[MLX5_SND_DBR], htobe32(mlx5->next_block & 0xffff));
    barrier_around_register();

    const uint8_t units = last[UNITS_BYTE];
    if (likely(is_lone && units <= mlx5->blueflame_units)) {
        blueflame_store_block(target, last);
        for (size_t done = BLOCK_BYTES; done / UNIT_BYTES < units; done += BLOCK_BYTES)
            blueflame_store_block(target + done,
                                  mlx5->send_ring +
                                      (((size_t)(last - mlx5->send_ring) + done) & mlx5->send_mask));
    } else {
        uint64_t word;
        memcpy(&word, last, sizeof word);
        *(volatile uint64_t *)(void *)target = word;
    }
    barrier_around_register();
}

INLINE void mlx5_ring(struct mlx5_qp *mlx5, bool signals, bool is_lone)
{
    mlx5_ring_for(mlx5, mlx5->last_request, signals, is_lone);
}

INLINE const struct mlx5_cqe64 *mlx5_next_cqe(const struct mlx5_cq *cq)
{
    return (const void *)cq->next_cqe;
}

/* The CQE's opcode, as in `op_own`, with a low bit set unless the NIC wrote it on this lap. */
INLINE uint32_t mlx5_cqe_state(const struct mlx5_cq *cq, const struct mlx5_cqe64 *cqe)
{
    const uint8_t op_own = load_acquire((const _Atomic uint8_t *)&cqe->op_own);

    return (op_own ^ cq->owner) & (0xf0 | MLX5_CQE_OWNER_MASK);
}

INLINE bool mlx5_is_written(uint32_t state)
{
    return !(state & MLX5_CQE_OWNER_MASK) && state != MLX5_CQE_INVALID << 4;
}

/* Before its event is taken, since a handler may then post work that needs the entry. */
INLINE void mlx5_consume(struct mlx5_cq *cq)
{
    const uint32_t consumer = ++cq->consumer;

    if (unlikely((cq->next_cqe += cq->cqe_stride) == cq->cqes_end)) {
        cq->next_cqe = cq->cqes;
        cq->owner ^= MLX5_CQE_OWNER_MASK;
    }
    barrier_before_consumer();
    store_release(&cq->records[CONSUMER_RECORD], htobe32(consumer & CONSUMER_MASK));
}
