/* Writes the mlx5 work requests that are not plain inline copies, and receives. Runs on the poller. */
#include "verbs/mlx5/barrier.h"
#include "verbs/mlx5/wqe.h"

/* A masked atomic's size is in the modifier, at the top of the same word. */
static uint32_t opcode_of(const struct op *op)
{
    const bool immediate = op->flags & OP_IMMEDIATE;
    const uint32_t modifier =
        op_is_masked(op->kind) ? (8U | (uint32_t)(__builtin_ctzll(op->length) - 2)) << 24 : 0;

    switch (op->kind) {
    case OP_SEND:
        return immediate ? MLX5_OPCODE_SEND_IMM : MLX5_OPCODE_SEND;
    case OP_WRITE:
        return immediate ? MLX5_OPCODE_RDMA_WRITE_IMM : MLX5_OPCODE_RDMA_WRITE;
    case OP_READ:
        return MLX5_OPCODE_RDMA_READ;
    case OP_FETCH_ADD:
        return MLX5_OPCODE_ATOMIC_FA;
    case OP_COMPARE_SWAP:
        return MLX5_OPCODE_ATOMIC_CS;
    case OP_MASKED_FETCH_ADD:
        return modifier | MLX5_OPCODE_ATOMIC_MASKED_FA;
    default:
        return modifier | MLX5_OPCODE_ATOMIC_MASKED_CS;
    }
}

/* Each operand is whole before the next starts, a big-endian word at a time. Returns their size in units. */
static uint32_t put_masked_operands(const struct mlx5_qp *mlx5, const struct op *op, uint32_t start)
{
    const struct masked_operands *operands = op_operands(op);
    const bool add = op->kind == OP_MASKED_FETCH_ADD;
    const uint64_t *const in_order[] = {operands->operand, add ? operands->mask : operands->expected,
                                        operands->mask, operands->compare_mask};
    uint32_t bytes = 0;

    for (uint32_t i = 0; i < (add ? 2 : 4); i++) {
        for (uint32_t word = 0; word < op->length / sizeof(uint64_t); word++) {
            const uint64_t encoded = htobe64(in_order[i][word]);
            memcpy(mlx5->send_ring + ((start + bytes) & mlx5->send_mask), &encoded, sizeof encoded);
            bytes += sizeof encoded;
        }
    }
    return bytes / UNIT_BYTES;
}

uint32_t mlx5_put_request(const struct mlx5_qp *mlx5, const struct op *op)
{
    const uint32_t start = mlx5->next_block * BLOCK_BYTES & mlx5->send_mask;
    uint8_t *request = mlx5->send_ring + start;
    uint32_t units = 1;

    /* The first three units lie in the first block. */
    if (op->kind != OP_SEND)
        put_remote_address(request + UNIT_BYTES * units++, op);
    if (op_is_masked(op->kind))
        units += put_masked_operands(mlx5, op, start + UNIT_BYTES * units);
    else if (op_is_atomic(op->kind))
        put_unit(request + UNIT_BYTES * units++, op->operand, op->kind == OP_COMPARE_SWAP ? op->expected : 0);

    if (op->flags & OP_COPIED && op->length - 1 < mlx5->max_inline) {
        const uint32_t length = (uint32_t)op->length;
        const uint32_t data = start + UNIT_BYTES * units + INLINE_HEADER_BYTES;
        const uint32_t before_end = MIN(length, mlx5->send_mask + 1 - data);
        put_inline_header(request + UNIT_BYTES * units, length);
        copy_bytes(mlx5->send_ring + data, op->local.address, before_end);
        if (unlikely(before_end < length))
            memcpy(mlx5->send_ring, op->local.address + before_end, length - before_end);
        units += inline_units(length);
    } else {
        /* A request of no bytes has no segment: to the NIC, a length of 0 means 2 GiB. */
        for (uint32_t i = 0; i < op->sge_count; i++)
            put_pointer(mlx5->send_ring + ((start + UNIT_BYTES * units++) & mlx5->send_mask),
                        &op_sges(op)[i]);
    }

    put_control(mlx5, request, op, opcode_of(op), units);
    return units;
}

/* A receive queue has only a record, which the NIC reads when a message comes. */
bool mlx5_post_receives(struct qp *qp)
{
    const struct mlx5_qp *mlx5 = qp->state;
    struct work_queue *receives = &qp->receives;

    if (mlx5->srq)
        return count_receives(qp);
    for (; receives->posted != receives->queued; receives->posted++) {
        const struct op *op = *work_queue_at(receives, receives->posted);
        const size_t index = (receives->posted - COUNTER_ORIGIN) & mlx5->receive_mask;
        uint8_t *unit = mlx5->receive_ring + index * mlx5->receive_stride;
        for (uint32_t i = 0; i < op->sge_count; i++, unit += UNIT_BYTES)
            put_pointer(unit, &op_sges(op)[i]);
        if ((uint32_t)op->sge_count * UNIT_BYTES < mlx5->receive_stride)
            put_unit(unit, MLX5_INVALID_LKEY, 0);
    }
    barrier_before_record();
    store_release(&mlx5->records[MLX5_RCV_DBR], htobe32((receives->posted - COUNTER_ORIGIN) & 0xffff));
    return true;
}

bool mlx5_shared_post(struct srq *queue, uint32_t buffer)
{
    struct mlx5_shared *shared = queue->state;
    struct mlx5_wqe_srq_next_seg *entry = mlx5_shared_entry(shared, shared->first_free);

    if (unlikely(shared->first_free == shared->last_free))
        return false;
    shared->buffers[shared->first_free] = (uint16_t)buffer;
    shared->first_free = be16toh(entry->next_wqe_index);
    put_pointer((uint8_t *)(entry + 1),
                &(struct sge){queue->bytes + buffer * queue->stride, queue->size, queue->key, 0});
    barrier_before_record();
    store_release(shared->record, htobe32(++shared->posts));
    return true;
}
