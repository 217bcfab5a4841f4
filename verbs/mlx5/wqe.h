/* Writes the segments that mlx5 work requests are made of. Runs on the poller. */
#pragma once

#include <endian.h>

#include "ring/base/copy.h"
#include "verbs/mlx5/mlx5.h"

enum {
    UNITS_BYTE = 7, /* of a control segment: the length of its request */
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

INLINE uint32_t inline_units(uint32_t length)
{
    return (INLINE_HEADER_BYTES + length + UNIT_BYTES - 1) / UNIT_BYTES;
}

/* The control segment of the WQE at `next_block`. Its first word is the modifier, block and opcode. */
INLINE struct mlx5_wqe_ctrl_seg *put_control(const struct mlx5_qp *mlx5, uint8_t *unit, uint8_t opcode,
                                             uint32_t units)
{
    const uint16_t block = htobe16((uint16_t)mlx5->next_block);

    memcpy(unit, &mlx5->control, sizeof mlx5->control);
    memcpy(unit + 1, &block, sizeof block);
    unit[3] = opcode;
    unit[UNITS_BYTE] = (uint8_t)units;
    return (struct mlx5_wqe_ctrl_seg *)(void *)unit;
}
