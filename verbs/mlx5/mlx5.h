/* The mlx5 provider's state. libmlx5 makes the queues and then never posts to them or polls them. */
#pragma once

#include <endian.h>
#include <infiniband/mlx5dv.h>

#include "ring/base/copy.h"
#include "verbs/nic/queue_pair.h"

enum {
    BLOCK_BYTES = MLX5_SEND_WQE_BB, /* a send queue is a ring of these */
    UNIT_BYTES = 16,                /* a work request is made of segments of this size */
    UNITS_PER_BLOCK = BLOCK_BYTES / UNIT_BYTES,
    INLINE_HEADER_BYTES = 4,
    SRQ_ENTRY_BYTES = 2 * UNIT_BYTES, /* a link and a pointer */
    BIND_BYTES = 3 * BLOCK_BYTES,     /* the request that binds a window */
    /* A completion queue's doorbell records. */
    CONSUMER_RECORD = 0,
    ARM_RECORD = 1,
    CONSUMER_MASK = 0xffffff,
};

/* A poller's thread domain, which gives it a doorbell register that nobody else writes. */
struct mlx5_register {
    struct ibv_td *thread_domain; /* NULL if the device had none to give */
    struct ibv_pd *parent;
    uint32_t half; /* the offset to write next; it belongs to the register, not to a queue pair */
};

/*
 * A shared receive queue is a list of entries, which the NIC follows. It reads an entry's link when it takes
 * that entry, so the last one is never posted.
 */
struct mlx5_shared {
    uint8_t *entries;
    _Atomic uint32_t *record;
    uint32_t entry_count;
    uint16_t first_free;
    uint16_t last_free;
    uint16_t posts;
    uint32_t buffers[]; /* by entry */
};

INLINE struct mlx5_wqe_srq_next_seg *mlx5_shared_entry(const struct mlx5_shared *shared, uint32_t index)
{
    return (void *)(shared->entries + (size_t)index * SRQ_ENTRY_BYTES);
}

/* The buffer that was last posted at an entry. */
INLINE uint8_t *mlx5_shared_buffer(const struct mlx5_shared *shared, uint32_t index)
{
    const struct mlx5_wqe_data_seg *segment = (const void *)(mlx5_shared_entry(shared, index) + 1);

    return (uint8_t *)(uintptr_t)be64toh(segment->addr);
}

/* The entry that a message took goes to the end of the list. Returns the buffer that it had. */
INLINE uint32_t mlx5_free_shared_entry(struct mlx5_shared *shared, uint16_t index)
{
    mlx5_shared_entry(shared, shared->last_free)->next_wqe_index = htobe16(index);
    shared->last_free = index;
    return shared->buffers[index];
}

struct mlx5_qp {
    struct nic_qp nic;
    uint8_t *send_ring;
    uintptr_t send_ring_end;
    uint32_t send_mask; /* in bytes */
    uint32_t block_mask;
    uint32_t next_block;   /* counted from the start, as the NIC does */
    uint8_t *last_request; /* that was written */
    uint64_t
        short_inline; /* the longest inline copy whose length fits in a byte; 0 with `follows_umr`, or UD */
    uint32_t number;
    struct mlx5_wqe_ctrl_seg control; /* what every control segment starts from */
    uint8_t blueflame_units;          /* the longest request to copy to the register; 0 for none */
    bool follows_umr; /* the next request needs a fence, which only mlx5_put_request() gives */
    uint32_t half_bytes;
    uint8_t *doorbell;
    struct mlx5_register *shared;
    _Atomic uint32_t *records; /* the two doorbell records */
    struct connection *connection;

    struct mlx5_shared *srq; /* or else its own: */
    uint8_t *receive_ring;
    uint32_t receive_mask; /* in entries */
    uint32_t receive_stride;

    uint16_t counters[]; /* by the block at which a request starts, which is all that a CQE says */
};

struct mlx5_cq {
    struct nic_cq nic;
    const uint8_t *cqes; /* the first one: in a 128-byte entry it is the second half */
    const uint8_t *cqes_end;
    const uint8_t *next_cqe;
    size_t cqe_stride;
    uint32_t owner; /* the bit that the NIC writes on this lap */
    uint32_t consumer;
    uint32_t last_number; /* of `last_qp`, as a CQE has it; 0 while that is NULL */
    const struct mlx5_qp *last_qp;
    _Atomic uint32_t *records; /* the consumer index, and the arm record */
    uint8_t *arm_register;
    uint32_t cq_number;

    struct mlx5_register *shared; /* its own, or its sibling's */
    struct mlx5_register own;
    struct directory directory;
};

/* `count` is a power of two, and `consumer` is set. */
static inline void mlx5_cq_lay_out(struct mlx5_cq *cq, const void *entries, size_t stride, uint32_t count)
{
    cq->cqes = (const uint8_t *)entries + stride - sizeof(struct mlx5_cqe64);
    cq->cqes_end = cq->cqes + count * stride;
    cq->next_cqe = cq->cqes + (cq->consumer & (count - 1)) * stride;
    cq->cqe_stride = stride;
    cq->owner = cq->consumer & count ? MLX5_CQE_OWNER_MASK : 0;
}

INLINE struct mlx5_cq *mlx5_cq_of(struct completion_source *source)
{
    return container_of(source, struct mlx5_cq, nic.source);
}

INLINE uint32_t mlx5_send_counter(const struct mlx5_qp *mlx5, const struct mlx5_cqe64 *cqe)
{
    return mlx5->counters[be16toh(cqe->wqe_counter) & mlx5->block_mask];
}

INLINE bool mlx5_is_scattered(const struct mlx5_cqe64 *cqe)
{
    return cqe->op_own & (MLX5_INLINE_SCATTER_32 | MLX5_INLINE_SCATTER_64);
}

/* Copies a message out of the start of its CQE, or the half before that. The buffer takes 64 bytes. */
INLINE void mlx5_copy_scattered(void *buffer, const struct mlx5_cqe64 *cqe, uint32_t length)
{
    const bool is_in_first_half = cqe->op_own & MLX5_INLINE_SCATTER_64;

    copy_short(buffer, cqe - is_in_first_half, MIN(length, sizeof *cqe));
}

/* The most that follows the remote address in a WQE. */
static inline size_t mlx5_largest_data(const struct domain *domain, uint32_t sges, uint32_t max_inline)
{
    const size_t atomic =
        UNIT_BYTES + (domain->can.masked_atomic_sizes ? sizeof(struct masked_operands) : UNIT_BYTES);

    return MAX(MAX(sges * UNIT_BYTES, max_inline + sizeof(uint32_t)), atomic);
}

/* For QPs that are to ring the poller's own register. */
static inline struct ibv_pd *mlx5_pd_of(const struct mlx5_cq *cq)
{
    return cq->shared->parent ? cq->shared->parent : cq->nic.source.domain->pd;
}

/* In setup.c, off the poller. Opens a zeroed CQ. Either way, mlx5_cq_close() may follow. */
int mlx5_cq_open(struct mlx5_cq *cq, const struct source_setup *setup);
void mlx5_cq_close(struct mlx5_cq *cq);
/* Fills in all that a QP's own layout decides. */
void mlx5_qp_lay_out(struct mlx5_qp *mlx5, const struct mlx5_cq *cq, struct ibv_qp *made,
                     const struct mlx5dv_qp *layout);

/* In post.c. Writes any stored operation at `next_block`, wrapping at the ring's end. Returns its units. */
uint32_t mlx5_put_request(struct mlx5_qp *mlx5, const struct op *op);
/* The same, with an address vector after the control segment, for any operation but a window's. */
uint32_t mlx5_put_addressed(const struct mlx5_qp *mlx5, const struct op *op,
                            const struct mlx5_wqe_av *vector);
bool mlx5_post_receives(struct connection *connection);
bool mlx5_srq_post(struct srq *queue, uint32_t buffer);

/* In poll.c. Describes any CQE, and returns its QP, or NULL if that is gone. */
struct connection *mlx5_event_of(const struct mlx5_cq *cq, const struct mlx5_cqe64 *cqe, struct event *event);
/* Parts of that: for a CQE that reports a failure, and for one whose message took an entry of an SRQ. */
RARE void mlx5_take_error(const struct mlx5_cqe64 *cqe, struct event *event);
void mlx5_take_shared_entry(struct mlx5_shared *shared, uint16_t index, struct event *event);
void mlx5_arm(struct completion_source *source);
