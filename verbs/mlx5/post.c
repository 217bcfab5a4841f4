/* Writes mlx5 work requests and rings the doorbell, on the poller. */
#include <endian.h>

#include "ring/copy.h"
#include "verbs/mlx5/barrier.h"
#include "verbs/mlx5/mlx5.h"

enum {

    FLAGS_BYTE = offsetof(struct mlx5_wqe_ctrl_seg, fm_ce_se),
};

/* Every segment is two big-endian words. */
INLINE void put_unit(uint8_t *unit, uint64_t first, uint64_t second)
{
    const uint64_t words[2] = {htobe64(first), htobe64(second)};

    memcpy(unit, &words[0], sizeof words[0]);
    memcpy(unit + sizeof words[0], &words[1], sizeof words[1]);
}

INLINE void put_pointer(uint8_t *unit, const struct sge *sge)
{
    put_unit(unit, sge->length << 32 | sge->key, (uintptr_t)sge->address);
}

INLINE void put_remote_address(uint8_t *unit, const struct work *work)
{
    put_unit(unit, work->window->address + work->offset, work->window->key << 32);
}

INLINE void put_inline_header(uint8_t *unit, uint32_t length)
{
    const uint32_t header = htobe32(MLX5_INLINE_SEG | length);

    memcpy(unit, &header, sizeof header);
}

INLINE uint32_t inline_units(uint32_t length)
{
    return (INLINE_HEADER_BYTES + length + UNIT_BYTES - 1) / UNIT_BYTES;
}

INLINE void put_control(const struct mlx5_qp *mlx5, uint8_t *unit, uint32_t block, uint32_t opcode,
                        uint32_t units, uint64_t flags_and_immediate)
{
    const uint32_t words[2] = {htobe32((block & 0xffff) << 8 | opcode), htobe32(mlx5->qp_word | units)};
    const uint64_t last = mlx5->encoded_flags | htobe64(flags_and_immediate);

    memcpy(unit, &words[0], sizeof words[0]);
    memcpy(unit + sizeof words[0], &words[1], sizeof words[1]);
    memcpy(unit + sizeof words, &last, sizeof last);
}

/* A masked atomic's size is in the modifier, at the top of the same word. */
static uint32_t opcode_of(const struct work *work)
{
    const bool immediate = work->flags & WORK_IMMEDIATE;
    const uint32_t modifier =
        work_is_masked(work->kind) ? (8U | (uint32_t)(__builtin_ctzll(work->length) - 2)) << 24 : 0;

    switch (work->kind) {
    case WORK_SEND:
        return immediate ? MLX5_OPCODE_SEND_IMM : MLX5_OPCODE_SEND;
    case WORK_WRITE:
        return immediate ? MLX5_OPCODE_RDMA_WRITE_IMM : MLX5_OPCODE_RDMA_WRITE;
    case WORK_READ:
        return MLX5_OPCODE_RDMA_READ;
    case WORK_FETCH_ADD:
        return MLX5_OPCODE_ATOMIC_FA;
    case WORK_COMPARE_SWAP:
        return MLX5_OPCODE_ATOMIC_CS;
    case WORK_MASKED_FETCH_ADD:
        return modifier | MLX5_OPCODE_ATOMIC_MASKED_FA;
    default:
        return modifier | MLX5_OPCODE_ATOMIC_MASKED_CS;
    }
}

/* Each operand is whole before the next starts, a big-endian word at a time. Returns their size in units. */
static uint32_t put_masked_operands(const struct mlx5_qp *mlx5, const struct work *work, uint32_t start)
{
    const struct masked_operands *operands = work_operands(work);
    const bool add = work->kind == WORK_MASKED_FETCH_ADD;
    const uint64_t *const in_order[] = {operands->operand, add ? operands->mask : operands->expected,
                                        operands->mask, operands->compare_mask};
    uint32_t bytes = 0;

    for (uint32_t i = 0; i < (add ? 2 : 4); i++) {
        for (uint32_t word = 0; word < work->length / sizeof(uint64_t); word++) {
            const uint64_t encoded = htobe64(in_order[i][word]);
            memcpy(mlx5->send_ring + ((start + bytes) & mlx5->send_mask), &encoded, sizeof encoded);
            bytes += sizeof encoded;
        }
    }
    return bytes / UNIT_BYTES;
}

/* Writes any request, wrapping at the ring's end. Returns its size in units. */
static OUT_OF_LINE uint32_t put_request(const struct mlx5_qp *mlx5, const struct work *work, uint32_t block)
{
    const uint32_t start = block * BLOCK_BYTES & mlx5->send_mask;
    uint8_t *request = mlx5->send_ring + start;
    uint32_t units = 1;

    /* The first three units lie in the first block. */
    if (work->kind != WORK_SEND)
        put_remote_address(request + UNIT_BYTES * units++, work);
    if (work_is_masked(work->kind))
        units += put_masked_operands(mlx5, work, start + UNIT_BYTES * units);
    else if (work_is_atomic(work->kind))
        put_unit(request + UNIT_BYTES * units++, work->operand,
                 work->kind == WORK_COMPARE_SWAP ? work->expected : 0);

    if (work->flags & WORK_COPIED && work->length - 1 < mlx5->max_inline) {
        const uint32_t length = (uint32_t)work->length;
        const uint32_t data = start + UNIT_BYTES * units + INLINE_HEADER_BYTES;
        const uint32_t before_end = MIN(length, mlx5->send_mask + 1 - data);
        put_inline_header(request + UNIT_BYTES * units, length);
        copy_bytes(mlx5->send_ring + data, work->sges->address, before_end);
        if (unlikely(before_end < length))
            memcpy(mlx5->send_ring, work->sges->address + before_end, length - before_end);
        units += inline_units(length);
    } else {
        /* A request of no bytes has no segment: to the NIC, a length of 0 means 2 GiB. */
        for (uint32_t i = 0; i < work->sge_count; i++)
            put_pointer(mlx5->send_ring + ((start + UNIT_BYTES * units++) & mlx5->send_mask), &work->sges[i]);
    }

    const uint64_t fence = work->flags & WORK_FENCE ? MLX5_WQE_CTRL_FENCE : 0;
    put_control(mlx5, request, block, opcode_of(work), units,
                fence << 32 | (work->flags & WORK_IMMEDIATE ? work->immediate : 0));
    return units;
}

/* The usual request: a plain copied send or write that fits one block. Returns false for any other. */
INLINE bool put_short_request(const struct mlx5_qp *mlx5, const struct work *work, uint32_t block,
                              uint8_t *request, uint32_t opcode, uint32_t headers)
{
    const uint32_t length = (uint32_t)work->length;
    uint8_t *data = request + headers * UNIT_BYTES;

    if (unlikely(length - 1 >= mlx5->short_bytes[headers - 1]))
        return false;
    put_control(mlx5, request, block, opcode, headers + inline_units(length), 0);
    if (headers == 2)
        put_remote_address(request + UNIT_BYTES, work);
    put_inline_header(data, length);
    copy_short(data + INLINE_HEADER_BYTES, work->sges->address, length);
    return true;
}

INLINE bool put_if_short(const struct mlx5_qp *mlx5, const struct work *work, uint32_t block,
                         uint8_t *request)
{
    if (unlikely(work->flags != WORK_COPIED))
        return false;
    return work->kind == WORK_SEND ? put_short_request(mlx5, work, block, request, MLX5_OPCODE_SEND, 1)
                                   : put_short_request(mlx5, work, block, request, MLX5_OPCODE_RDMA_WRITE, 2);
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
 * BlueFlame hands the NIC a lone request whole, which saves it a fetch over the bus. Otherwise the doorbell
 * is the start of the last request, and the NIC fetches up to the record.
 */
INLINE void ring_doorbell(struct mlx5_qp *mlx5, const uint8_t *last, uint32_t lone_blocks)
{
    volatile uint64_t *target = (volatile uint64_t *)(void *)(mlx5->doorbell + mlx5->shared->half);

    barrier_before_record();
    store_release(&mlx5->records[MLX5_SND_DBR], htobe32(mlx5->next_block & 0xffff));
    barrier_around_register();
    if (lone_blocks * BLOCK_BYTES - 1 < mlx5->blueflame_bytes) {
        for (const uint8_t *from = last; lone_blocks > 0; lone_blocks--) {
            store_words(target, from, BLOCK_BYTES / sizeof *target);
            target += BLOCK_BYTES / sizeof *target;
            from = mlx5->send_ring + ((size_t)(from + BLOCK_BYTES - mlx5->send_ring) & mlx5->send_mask);
        }
    } else {
        store_words(target, last, 1);
    }
    barrier_around_register();
    mlx5->shared->half ^= mlx5->half_bytes;
}

/* Returns where the request that starts at a block goes, having noted its number. */
INLINE uint8_t *claim_block(struct mlx5_qp *mlx5, uint32_t block, uint32_t counter)
{
    const size_t index = block & mlx5->block_mask;

    mlx5->counters[index] = (uint16_t)counter;
    return mlx5->send_ring + index * BLOCK_BYTES;
}

/* Goes on from request `counter` at `block`. */
static OUT_OF_LINE uint32_t post_any(struct qp *qp, uint32_t counter, uint32_t block)
{
    struct mlx5_qp *mlx5 = qp->state;
    const uint32_t end = qp->sends.queued;
    uint8_t *request;

    do {
        const struct work *work = work_at(&qp->sends, counter);
        request = claim_block(mlx5, block, counter);
        if (put_if_short(mlx5, work, block, request))
            block++;
        else
            block += (put_request(mlx5, work, block) * UNIT_BYTES + BLOCK_BYTES - 1) / BLOCK_BYTES;
    } while (++counter != end);

    const uint32_t lone_blocks = end - qp->sends.posted == 1 ? block - mlx5->next_block : 0;
    request[FLAGS_BYTE] |= MLX5_WQE_CTRL_CQ_UPDATE;
    mlx5->next_block = block;
    qp->sends.posted = end;
    ring_doorbell(mlx5, request, lone_blocks);
    return POSTED_SOME;
}

/* The ring has room for a full send queue of the largest requests, so there is nothing to check. */
uint32_t mlx5_post_sends(struct qp *qp)
{
    struct mlx5_qp *mlx5 = qp->state;
    const uint32_t counter = qp->sends.posted;
    const uint32_t block = mlx5->next_block;

    if (qp->sends.queued != counter + 1)
        return post_any(qp, counter, block);

    /* A lone request is the one that somebody is waiting for, so it has no loop to set up. */
    uint8_t *request = claim_block(mlx5, block, counter);
    if (unlikely(!put_if_short(mlx5, work_at(&qp->sends, counter), block, request)))
        return post_any(qp, counter, block);
    request[FLAGS_BYTE] |= MLX5_WQE_CTRL_CQ_UPDATE;
    mlx5->next_block = block + 1;
    qp->sends.posted = counter + 1;
    ring_doorbell(mlx5, request, 1);
    return POSTED_SOME;
}

/* A receive queue has only a record, which the NIC reads when a message comes. */
uint32_t mlx5_post_receives(struct qp *qp)
{
    const struct mlx5_qp *mlx5 = qp->state;
    struct work_queue *receives = &qp->receives;

    if (mlx5->srq)
        return count_receives(qp);
    for (; receives->posted != receives->queued; receives->posted++) {
        const struct work *work = work_at(receives, receives->posted);
        const size_t index = (receives->posted - COUNTER_ORIGIN) & mlx5->receive_mask;
        uint8_t *unit = mlx5->receive_ring + index * mlx5->receive_stride;
        for (uint32_t i = 0; i < work->sge_count; i++, unit += UNIT_BYTES)
            put_pointer(unit, &work->sges[i]);
        if ((uint32_t)work->sge_count * UNIT_BYTES < mlx5->receive_stride)
            put_unit(unit, MLX5_INVALID_LKEY, 0);
    }
    barrier_before_record();
    store_release(&mlx5->records[MLX5_RCV_DBR], htobe32((receives->posted - COUNTER_ORIGIN) & 0xffff));
    return POSTED_SOME;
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
