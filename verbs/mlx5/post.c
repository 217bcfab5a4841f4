/* Writes the mlx5 work requests that are not plain inline copies, and receives. Runs on the poller. */
#include "verbs/mlx5/barrier.h"
#include "verbs/mlx5/wqe.h"

static uint8_t opcode_of(const struct op *op)
{
    const bool immediate = op->flags & OP_IMMEDIATE;

    switch (op->kind) {
    case OP_SEND:
        return immediate                   ? MLX5_OPCODE_SEND_IMM
               : op->flags & OP_INVALIDATE ? MLX5_OPCODE_SEND_INVAL
                                           : MLX5_OPCODE_SEND;
    case OP_WRITE:
        return immediate ? MLX5_OPCODE_RDMA_WRITE_IMM : MLX5_OPCODE_RDMA_WRITE;
    case OP_READ:
        return MLX5_OPCODE_RDMA_READ;
    case OP_NOP:
        return MLX5_OPCODE_NOP;
    case OP_FETCH_ADD:
        return MLX5_OPCODE_ATOMIC_FA;
    case OP_COMPARE_SWAP:
        return MLX5_OPCODE_ATOMIC_CS;
    case OP_MASKED_FETCH_ADD:
        return MLX5_OPCODE_ATOMIC_MASKED_FA;
    default:
        return MLX5_OPCODE_ATOMIC_MASKED_CS;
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

static void *cleared_block(const struct mlx5_qp *mlx5, uint32_t offset)
{
    return memset(mlx5->send_ring + (offset & mlx5->send_mask), 0, BLOCK_BYTES);
}

/*
 * Binds or invalidates a window with a UMR. Its blocks are the two control segments, the key's new context,
 * and for a bind the one entry that the key translates to. The context's start is 0.
 */
static OUT_OF_LINE uint32_t put_umr(const struct mlx5_qp *mlx5, const struct op *op, uint32_t start)
{
    const struct window *window = op->window;
    const bool binds = op->kind == OP_WINDOW_OPEN;
    const uint32_t units = (binds ? BIND_BYTES : 2 * BLOCK_BYTES) / UNIT_BYTES;
    struct mlx5_wqe_ctrl_seg *control = put_control(mlx5, cleared_block(mlx5, start), MLX5_OPCODE_UMR, units);
    struct mlx5_wqe_umr_ctrl_seg *umr = (void *)(control + 1);
    struct mlx5_wqe_mkey_context_seg *context = cleared_block(mlx5, start + BLOCK_BYTES);
    uint64_t changes =
        MLX5_WQE_UMR_CTRL_MKEY_MASK_FREE | MLX5_WQE_UMR_CTRL_MKEY_MASK_MKEY | MLX5_WQE_UMR_CTRL_MKEY_MASK_QPN;

    control->imm = htobe32(binds ? window->previous_key : window->key);
    umr->flags = MLX5_WQE_UMR_CTRL_FLAG_INLINE | MLX5_WQE_UMR_CTRL_FLAG_TRNSLATION_OFFSET |
                 (binds ? MLX5_WQE_UMR_CTRL_FLAG_CHECK_FREE : MLX5_WQE_UMR_CTRL_FLAG_CHECK_QPN);
    if (binds) {
        changes |=
            MLX5_WQE_UMR_CTRL_MKEY_MASK_LEN | MLX5_WQE_UMR_CTRL_MKEY_MASK_START_ADDR |
            MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_LOCAL_WRITE | MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_REMOTE_READ |
            MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_REMOTE_WRITE | MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_ATOMIC;
        umr->klm_octowords = htobe16(UNITS_PER_BLOCK);
        context->access_flags =
            (window->rights & PEAL_REMOTE_READ ? MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_REMOTE_READ : 0) |
            (window->rights & PEAL_REMOTE_WRITE ? MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_REMOTE_WRITE : 0);
        context->qpn_mkey = htobe32(mlx5->number << 8 | (window->key & UINT8_MAX));
        context->len = htobe64(window->bytes.length);
        put_pointer(cleared_block(mlx5, start + 2 * BLOCK_BYTES), &window->bytes,
                    sge_iova(&mlx5->nic, &window->bytes));
    } else {
        context->free = MLX5_WQE_MKEY_CONTEXT_FREE;
        context->qpn_mkey = htobe32((uint32_t)QP_NUMBER_MASK << 8);
    }
    umr->mkey_mask = htobe64(changes);
    return units;
}

/* Follows `units` from `start`, and returns the new total. If the data is inline, those end inside the ring.
 */
INLINE uint32_t put_data(const struct mlx5_qp *mlx5, const struct op *op, uint32_t start, uint32_t units)
{
    if (op->flags & OP_COPIED && op->length - 1 < mlx5->connection->max_inline) {
        const uint32_t length = (uint32_t)op->length;
        const uint32_t data = start + UNIT_BYTES * units + INLINE_HEADER_BYTES;
        const uint32_t before_end = MIN(length, mlx5->send_mask + 1 - data);
        put_inline_header(mlx5->send_ring + start + UNIT_BYTES * units, length);
        copy_bytes(mlx5->send_ring + data, op->local.address, before_end);
        if (unlikely(before_end < length))
            copy_long(mlx5->send_ring, op->local.address + before_end, length - before_end);
        units += inline_units(length);
    } else {
        /* A request of no bytes has no segment: to the NIC, a length of 0 means 2 GiB. */
        for (uint32_t i = 0; i < op->sge_count; i++)
            put_pointer(mlx5->send_ring + ((start + UNIT_BYTES * units++) & mlx5->send_mask), &op_sges(op)[i],
                        sge_iova(&mlx5->nic, &op_sges(op)[i]));
    }
    return units;
}

/* The control segment and the address vector fill the first block, so the ring may wrap before the data. */
static OUT_OF_LINE uint32_t put_datagram(const struct mlx5_qp *mlx5, const struct op *op, uint32_t start)
{
    const uint32_t units = UNITS_PER_BLOCK + put_data(mlx5, op, (start + BLOCK_BYTES) & mlx5->send_mask, 0);
    const bool immediate = op->flags & OP_IMMEDIATE;
    struct mlx5_wqe_ctrl_seg *control = put_control(
        mlx5, mlx5->send_ring + start, immediate ? MLX5_OPCODE_SEND_IMM : MLX5_OPCODE_SEND, units);
    struct mlx5_wqe_av *vector = memcpy(control + 1, op->destination->vector, sizeof *vector);

    control->imm = immediate ? htobe32(op->immediate) : 0;
    vector->key.qkey.qkey = htobe32(op->datagram.qkey);
    vector->dqp_dct = htobe32(op->datagram.qp_number | MLX5_EXTENDED_UD_AV);
    return units;
}

/* An address vector fills the first block, and the rest of the request then starts on the next. */
INLINE uint32_t put_transfer(const struct mlx5_qp *mlx5, const struct op *op, uint32_t start, bool has_vector)
{
    uint8_t *request = mlx5->send_ring + start;
    uint32_t units = !has_vector;

    if (has_vector)
        start = (start + BLOCK_BYTES) & mlx5->send_mask;
    /* The first three units lie in one block. */
    if (op->kind != OP_SEND && op->kind != OP_NOP)
        put_remote_address(mlx5->send_ring + start + UNIT_BYTES * units++, op);
    if (op_is_masked(op->kind))
        units += put_masked_operands(mlx5, op, start + UNIT_BYTES * units);
    else if (op_is_atomic(op->kind))
        put_unit(mlx5->send_ring + start + UNIT_BYTES * units++, op->operand,
                 op->kind == OP_COMPARE_SWAP ? op->expected : 0);

    units = put_data(mlx5, op, start, units) + (has_vector ? UNITS_PER_BLOCK : 0);

    struct mlx5_wqe_ctrl_seg *control = put_control(mlx5, request, opcode_of(op), units);
    if (op_is_masked(op->kind))
        request[0] = (uint8_t)(8 | (__builtin_ctzll(op->length) - 2)); /* the modifier has its size */
    if (op->flags & OP_FENCE)
        control->fm_ce_se |= fence_is_too_weak(mlx5->connection, op) ? STRONG_ORDERING : MLX5_WQE_CTRL_FENCE;
    if (op->flags & (OP_IMMEDIATE | OP_INVALIDATE))
        control->imm = htobe32(op->immediate);
    return units;
}

/* The NIC goes on while a UMR is at work, unless the next request has a fence. Any kind of fence will do. */
static OUT_OF_LINE void fence_after_umr(struct mlx5_qp *mlx5, const struct op *op, uint8_t *request)
{
    if (mlx5->follows_umr && !(op->flags & OP_FENCE))
        request[offsetof(struct mlx5_wqe_ctrl_seg, fm_ce_se)] |= MLX5_WQE_CTRL_INITIATOR_SMALL_FENCE;
    if (!(op->flags & OP_WARM)) {
        mlx5->follows_umr = op_is_window(op->kind);
        mlx5->short_inline = mlx5->follows_umr ? 0 : MIN(mlx5->connection->max_inline, UINT8_MAX);
    }
}

uint32_t mlx5_put_request(struct mlx5_qp *mlx5, const struct op *op)
{
    const uint32_t start = mlx5->next_block * BLOCK_BYTES & mlx5->send_mask;
    const bool is_rare = op_is_window_or_datagram(op->kind);

    if (unlikely(is_rare) && op->kind == OP_DATAGRAM)
        return put_datagram(mlx5, op, start);

    const uint32_t units =
        unlikely(is_rare) ? put_umr(mlx5, op, start) : put_transfer(mlx5, op, start, false);

    if (unlikely(is_rare || mlx5->follows_umr))
        fence_after_umr(mlx5, op, mlx5->send_ring + start);
    return units;
}

uint32_t mlx5_put_addressed(const struct mlx5_qp *mlx5, const struct op *op, const struct mlx5_wqe_av *vector)
{
    const uint32_t start = mlx5->next_block * BLOCK_BYTES & mlx5->send_mask;

    memcpy(mlx5->send_ring + start + UNIT_BYTES, vector, sizeof *vector);
    return put_transfer(mlx5, op, start, true);
}

/* A receive queue has only a record, which the NIC reads when a message comes. */
INLINE void put_receive(const struct mlx5_qp *mlx5, uint8_t *unit, const struct op *op, uint32_t stride)
{
    for (uint32_t i = 0; i < op->sge_count; i++)
        put_pointer(unit + (size_t)i * UNIT_BYTES, &op_sges(op)[i], sge_iova(&mlx5->nic, &op_sges(op)[i]));
    if (op->sge_count * UNIT_BYTES < stride)
        put_unit(unit + (size_t)op->sge_count * UNIT_BYTES, MLX5_INVALID_LKEY, 0);
}

bool mlx5_post_receives(struct connection *connection)
{
    const struct mlx5_qp *mlx5 = connection->state;
    /* Copies, since any store to the ring might change the originals, for all that the compiler knows. */
    const struct receive_queue queue = connection->receives;
    uint8_t *ring = mlx5->receive_ring;
    const uint32_t mask = mlx5->receive_mask;
    const uint32_t stride = mlx5->receive_stride;

    if (mlx5->srq)
        return count_receives(connection);
    if (likely(connection->has_buffers && stride == UNIT_BYTES && queue.posted != queue.queued)) {
        /* The runtime's buffers differ only in their addresses. */
        const struct sge first = (*receive_at(&queue, queue.posted))->local;
        for (uint32_t counter = queue.posted; counter != queue.queued; counter++)
            put_pointer(ring + (size_t)((counter - COUNTER_ORIGIN) & mask) * UNIT_BYTES, &first,
                        (uintptr_t)(*receive_at(&queue, counter))->local.address);
    } else {
        for (uint32_t counter = queue.posted; counter != queue.queued; counter++)
            put_receive(mlx5, ring + (size_t)((counter - COUNTER_ORIGIN) & mask) * stride,
                        *receive_at(&queue, counter), stride);
    }
    connection->receives.posted = queue.queued;
    barrier_before_record();
    store_release(&mlx5->records[MLX5_RCV_DBR], htobe32((queue.queued - COUNTER_ORIGIN) & 0xffff));
    return true;
}

bool mlx5_srq_post(struct srq *queue, uint32_t buffer)
{
    struct mlx5_shared *shared = queue->state;
    struct mlx5_wqe_srq_next_seg *entry = mlx5_shared_entry(shared, shared->first_free);

    if (unlikely(shared->first_free == shared->last_free))
        return false;
    shared->buffers[shared->first_free] = buffer;
    shared->first_free = be16toh(entry->next_wqe_index);
    ((struct mlx5_wqe_data_seg *)(void *)(entry + 1))->addr =
        htobe64((uintptr_t)(queue->bytes + srq_index(buffer) * queue->stride));
    barrier_before_record();
    store_release(shared->record, htobe32(++shared->posts));
    return true;
}
