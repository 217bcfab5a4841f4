/* Carves one mapping into arrays. Make the same calls twice: to size the mapping, and then to place them. */
#ifndef PEAL_POLLERS_STATE_LAYOUT_H
#define PEAL_POLLERS_STATE_LAYOUT_H

#include "ring/base/compiler.h"

struct layout {
    uintptr_t base; /* 0 while measuring */
    size_t bytes;
};

/* No two arrays share a cache line, since they may have different writers. */
static inline void *layout_take(struct layout *layout, size_t count, size_t size)
{
    const size_t start = layout->bytes;

    layout->bytes = round_up(start + count * size, CACHE_LINE_BYTES);
    return (void *)(layout->base + start);
}

/* Buffers of a round size would all start in the same few cache sets. */
static inline size_t buffer_stride(uint32_t size)
{
    const size_t lines = round_up(size, 64);

    return lines % 256 == 0 ? lines + 64 : lines;
}

#endif
