/* Parses the rarer mlx5 CQEs, reading only what libmlx5 does, and arms the CQ. Runs on the poller. */
#include <endian.h>
#include <errno.h>

#include "verbs/mlx5/barrier.h"
#include "verbs/mlx5/mlx5.h"

enum {
    CQE_HAS_GRH = 3 << 28, /* of `flags_rqpn` */
};

void mlx5_take_error(const struct mlx5_cqe64 *cqe, struct event *event)
{
    static const uint8_t statuses[] = {
        [MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR] = IBV_WC_LOC_LEN_ERR,
        [MLX5_CQE_SYNDROME_LOCAL_PROT_ERR] = IBV_WC_LOC_PROT_ERR,
        [MLX5_CQE_SYNDROME_WR_FLUSH_ERR] = IBV_WC_WR_FLUSH_ERR,
        [MLX5_CQE_SYNDROME_BAD_RESP_ERR] = IBV_WC_BAD_RESP_ERR,
        [MLX5_CQE_SYNDROME_LOCAL_ACCESS_ERR] = IBV_WC_LOC_ACCESS_ERR,
        [MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR] = IBV_WC_REM_INV_REQ_ERR,
        [MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR] = IBV_WC_REM_ACCESS_ERR,
        [MLX5_CQE_SYNDROME_REMOTE_OP_ERR] = IBV_WC_REM_OP_ERR,
        [MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR] = IBV_WC_RETRY_EXC_ERR,
        [MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR] = IBV_WC_RNR_RETRY_EXC_ERR,
        [MLX5_CQE_SYNDROME_REMOTE_ABORTED_ERR] = IBV_WC_REM_ABORT_ERR,
    };
    const uint8_t syndrome = ((const uint8_t *)cqe)[offsetof(struct mlx5_err_cqe, syndrome)];
    const bool known = syndrome < ARRAY_LENGTH(statuses) && statuses[syndrome] != IBV_WC_SUCCESS;

    event->status = nic_status(known ? (enum ibv_wc_status)statuses[syndrome] : IBV_WC_GENERAL_ERR);
    event->vendor_syndrome = ((const uint8_t *)cqe)[offsetof(struct mlx5_err_cqe, vendor_err_synd)];
}

void mlx5_take_shared_entry(struct mlx5_shared *shared, uint16_t index, struct event *event)
{
    if (unlikely(index >= shared->entry_count)) {
        *event = (struct event){.kind = EVENT_ENDED, .status = -EPROTO};
        return;
    }
    event->kind = EVENT_TOOK;
    event->counter = mlx5_free_shared_entry(shared, index);
}

/* Where a message would have landed, had it not come in its CQE. NULL if no such receive is posted. */
static void *buffer_of(const struct mlx5_qp *mlx5, const struct mlx5_cqe64 *cqe)
{
    const struct receive_queue *receives = &mlx5->connection->receives;
    const uint16_t index = be16toh(cqe->wqe_counter);

    if (!mlx5->srq)
        return receive_is_posted(receives) ? receive_next(receives)->local.address : NULL;
    return index < mlx5->srq->entry_count ? mlx5_shared_buffer(mlx5->srq, index) : NULL;
}

static void take_message(const struct mlx5_qp *mlx5, const struct mlx5_cqe64 *cqe, struct event *event)
{
    void *buffer = mlx5_is_scattered(cqe) ? buffer_of(mlx5, cqe) : NULL;

    event->length = be32toh(cqe->byte_cnt);
    if (buffer)
        mlx5_copy_scattered(buffer, cqe, (uint32_t)event->length);
    if (unlikely(mlx5->connection->type == CONNECTION_UD))
        nic_take_datagram(mlx5->connection, event, be32toh(cqe->flags_rqpn) & QP_NUMBER_MASK,
                          be16toh(cqe->slid), be32toh(cqe->flags_rqpn) & CQE_HAS_GRH);
}

static struct event event_of(const struct mlx5_qp *mlx5, const struct mlx5_cqe64 *cqe)
{
    const uint32_t opcode = cqe->op_own >> 4;
    struct event event = {.kind = EVENT_RECEIVED};

    if (opcode == MLX5_CQE_REQ || opcode == MLX5_CQE_REQ_ERR) {
        event.kind = EVENT_SENT;
        event.counter = mlx5_send_counter(mlx5, cqe);
    } else if (likely(opcode == MLX5_CQE_RESP_SEND)) {
        take_message(mlx5, cqe, &event);
    } else if (opcode == MLX5_CQE_RESP_SEND_IMM || opcode == MLX5_CQE_RESP_WR_IMM) {
        take_message(mlx5, cqe, &event);
        event.immediate = be32toh(cqe->imm_inval_pkey);
        event.flags |= EVENT_IMMEDIATE | (opcode == MLX5_CQE_RESP_WR_IMM ? EVENT_WRITTEN : 0);
    } else if (opcode == MLX5_CQE_RESP_SEND_INV) {
        take_message(mlx5, cqe, &event);
        event.immediate = be32toh(cqe->imm_inval_pkey);
        event.flags = EVENT_INVALIDATED;
    } else if (opcode != MLX5_CQE_RESP_ERR) {
        event.kind = EVENT_ENDED;
        event.status = -EPROTO;
    }
    if (unlikely(opcode == MLX5_CQE_REQ_ERR || opcode == MLX5_CQE_RESP_ERR))
        mlx5_take_error(cqe, &event);
    if (event.kind == EVENT_RECEIVED && mlx5->srq)
        mlx5_take_shared_entry(mlx5->srq, be16toh(cqe->wqe_counter), &event);
    return event;
}

struct connection *mlx5_event_of(const struct mlx5_cq *cq, const struct mlx5_cqe64 *cqe, struct event *event)
{
    const struct mlx5_qp *mlx5 = directory_find(&cq->directory, be32toh(cqe->sop_drop_qpn) & QP_NUMBER_MASK);
    const struct domain *domain = cq->nic.source.domain;

    *event = mlx5 ? event_of(mlx5, cqe) : (struct event){0};
    if (domain->ns_per_tick && cq->nic.extended && event->status == 0)
        event_stamp(event, domain, be64toh(cqe->timestamp));
    return mlx5 ? mlx5->connection : NULL;
}

/* ibv_req_notify_cq() would send libmlx5's consumer index, which never moves, and so wake us at once. */
void mlx5_arm(struct completion_source *source)
{
    struct mlx5_cq *cq = mlx5_cq_of(source);
    const uint32_t command =
        (cq->nic.events_taken & 3) << 28 | MLX5_CQ_DB_REQ_NOT | (cq->consumer & CONSUMER_MASK);

    if (cq->nic.armed)
        return;
    cq->nic.armed = true;
    store_release(&cq->records[ARM_RECORD], htobe32(command));
    barrier_around_register();
    /* Every poller on the device shares this register, so the store must be one. */
    store_relaxed((volatile _Atomic uint64_t *)(void *)cq->arm_register,
                  htobe64((uint64_t)command << 32 | cq->cq_number));
    barrier_around_register();
}
