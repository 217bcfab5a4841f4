/* Writes the segments that mlx5 work requests are made of. Runs on the poller. */
#pragma once

#include <endian.h>

#include "ring/base/copy.h"
#include "verbs/mlx5/mlx5.h"

enum {
    /* Of a control segment. */
    OPCODE_BYTE = 3,
    UNITS_BYTE = 7, /* the length of its request */
    FLAGS_BYTE = offsetof(struct mlx5_wqe_ctrl_seg, fm_ce_se),
    /* A fence mode, in place of MLX5_WQE_CTRL_FENCE: the request also waits for earlier writes. */
    STRONG_ORDERING = 3 << 5,
};

/* Every segment is two big-endian words. */
INLINE void put_unit(uint8_t *unit, uint64_t first, uint64_t second)
{
    const uint64_t words[2] = {htobe64(first), htobe64(second)};

    memcpy(unit, &words[0], sizeof words[0]);
    memcpy(unit + sizeof words[0], &words[1], sizeof words[1]);
}

INLINE void put_pointer(uint8_t *unit, const struct sge *sge, uint64_t iova)
{
    put_unit(unit, sge->length << 32 | sge->key, iova);
}

INLINE void put_remote_address(uint8_t *unit, const struct op *op)
{
    put_unit(unit, op->extent->address + op->offset, op->extent->key << 32);
}

INLINE void put_inline_header(uint8_t *unit, uint32_t length)
{
    const uint32_t header = htobe32(MLX5_INLINE_SEG | length);

    memcpy(unit, &header, sizeof header);
}

/* An inline segment of at most UINT8_MAX bytes. The caller adds the last `trailer_bytes` of them. */
INLINE void put_short_copy(uint8_t *unit, const struct op *op, size_t trailer_bytes)
{
    put_inline_header(unit, 0);
    unit[INLINE_HEADER_BYTES - 1] = (uint8_t)(op->length + trailer_bytes);
    copy_short(unit + INLINE_HEADER_BYTES, op->local.address, op->length);
}

INLINE uint32_t units_in(size_t bytes)
{
    return (uint32_t)((bytes + UNIT_BYTES - 1) / UNIT_BYTES);
}

INLINE uint32_t blocks_in(size_t bytes)
{
    return (uint32_t)((bytes + BLOCK_BYTES - 1) / BLOCK_BYTES);
}

/* The WQE at `next_block` is whole, and goes out with the next doorbell. */
INLINE enum posted mlx5_commit(struct mlx5_qp *mlx5, uint8_t *request, size_t bytes)
{
    mlx5->last_request = request;
    mlx5->next_block += blocks_in(bytes);
    return POST_NUMBERED;
}

INLINE uint32_t inline_units(uint32_t length)
{
    return units_in(INLINE_HEADER_BYTES + length);
}

/* Copies a control segment, and gives it its place in the ring. */
INLINE void put_control_at(uint8_t *unit, const struct mlx5_wqe_ctrl_seg *control, uint32_t block)
{
    const uint16_t index = htobe16((uint16_t)block);

    memcpy(unit, control, sizeof *control);
    memcpy(unit + 1, &index, sizeof index);
}

/* The control segment of the WQE at `next_block`. Its first word is the modifier, block and opcode. */
INLINE struct mlx5_wqe_ctrl_seg *put_control(const struct mlx5_qp *mlx5, uint8_t *unit, uint8_t opcode,
                                             uint32_t units)
{
    put_control_at(unit, &mlx5->control, mlx5->next_block);
    unit[OPCODE_BYTE] = opcode;
    unit[UNITS_BYTE] = (uint8_t)units;
    return (struct mlx5_wqe_ctrl_seg *)(void *)unit;
}
