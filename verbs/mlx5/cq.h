/* The steps of reading an mlx5 completion queue that the poller compiles into its own code. */
#ifndef PEAL_VERBS_MLX5_CQ_H
#define PEAL_VERBS_MLX5_CQ_H

#include <endian.h>

#include "verbs/mlx5/barrier.h"
#include "verbs/mlx5/mlx5.h"

enum {
    CONSUMER_RECORD = 0,
    ARM_RECORD = 1,
    CONSUMER_MASK = 0xffffff,
};

INLINE struct mlx5_cq *mlx5_cq_of(struct completion_source *source)
{
    return container_of(source, struct mlx5_cq, nic.source);
}

/* Returns the CQE at `consumer` and its opcode, if the NIC has written it on this lap. */
INLINE const struct mlx5_cqe64 *mlx5_cqe_at(const struct mlx5_cq *source, uint32_t consumer, uint32_t *opcode)
{
    const struct mlx5_cqe64 *cqe =
        (const void *)(source->cqes + (size_t)(consumer & (source->cqe_count - 1)) * source->cqe_stride);
    const uint8_t op_own = load_acquire((const _Atomic uint8_t *)&cqe->op_own);

    *opcode = op_own >> 4;
    if ((op_own & MLX5_CQE_OWNER_MASK) != !!(consumer & source->cqe_count) || *opcode == MLX5_CQE_INVALID)
        return NULL;
    barrier_after_owner();
    return cqe;
}

INLINE bool mlx5_has_cqe(struct completion_source *base)
{
    uint32_t opcode;

    return mlx5_cqe_at(mlx5_cq_of(base), mlx5_cq_of(base)->consumer, &opcode) != NULL;
}

INLINE const struct mlx5_qp *mlx5_qp_of(const struct mlx5_cq *source, const struct mlx5_cqe64 *cqe)
{
    return directory_find(&source->directory, be32toh(cqe->sop_drop_qpn) & QP_NUMBER_MASK);
}

INLINE uint32_t mlx5_send_counter(const struct mlx5_qp *mlx5, const struct mlx5_cqe64 *cqe)
{
    return mlx5->counters[be16toh(cqe->wqe_counter) & mlx5->block_mask];
}

INLINE void mlx5_consume(struct mlx5_cq *source, uint32_t consumer)
{
    source->consumer = consumer;
    barrier_before_consumer();
    store_release(&source->records[CONSUMER_RECORD], htobe32(consumer & CONSUMER_MASK));
}

/* Takes the next CQE if it tells of sends that succeeded, in a queue that is not extended. */
INLINE bool mlx5_take_sent(struct completion_source *base, struct event *event)
{
    struct mlx5_cq *source = mlx5_cq_of(base);
    const uint32_t consumer = source->consumer;
    uint32_t opcode;
    const struct mlx5_cqe64 *cqe = mlx5_cqe_at(source, consumer, &opcode);
    const struct mlx5_qp *mlx5 = cqe && opcode == MLX5_CQE_REQ ? mlx5_qp_of(source, cqe) : NULL;

    if (!mlx5)
        return false;
    *event = (struct event){mlx5->address, mlx5_send_counter(mlx5, cqe), .kind = EVENT_SENT};
    mlx5_consume(source, consumer + 1);
    return true;
}

#endif
