/* The part of the data path that is the same for RC and DC on mlx5. Runs on the poller. */
#pragma once

#include "verbs/mlx5/queues.h"
#include "verbs/nic/data_path.h"

INLINE bool provider_is_ready(struct completion_source *source)
{
    const struct mlx5_cq *cq = mlx5_cq_of(source);

    return mlx5_is_written(mlx5_cqe_state(cq, mlx5_next_cqe(cq)));
}

/* Whether provider_post() was given a copy that needs nothing of the control segment. */
INLINE bool mlx5_is_plain_copy(const struct op *op, bool is_stored)
{
    return !is_stored || (op->flags & (OP_COPIED | OP_IMMEDIATE | OP_INVALIDATE | OP_FENCE)) == OP_COPIED;
}

/* Whether its WQE is then dropped: it only warms, or its fence is left until it is stored. */
INLINE bool mlx5_drops(const struct op *op, bool is_stored)
{
    return unlikely(op->flags & (is_stored ? OP_WARM : OP_WARM | OP_FENCE));
}

/* The QP of a CQE that has no timestamp to be read, or NULL. It is most often that of the last CQE. */
INLINE const struct mlx5_qp *mlx5_plain_qp(struct mlx5_cq *cq, const struct mlx5_cqe64 *cqe)
{
    barrier_after_owner();

    const uint32_t number = cqe->sop_drop_qpn & htobe32(QP_NUMBER_MASK);
    if (likely(number == cq->last_number))
        return cq->last_qp;

    const struct mlx5_qp *mlx5 = cq->nic.extended ? NULL : directory_find(&cq->directory, be32toh(number));
    if (mlx5) {
        cq->last_number = number;
        cq->last_qp = mlx5;
    }
    return mlx5;
}
