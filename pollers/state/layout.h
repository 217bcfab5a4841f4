/* Carves one mapping into arrays. Make the same calls twice: to size the mapping, and then to place them. */
#pragma once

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

/* Of receive buffers: the byte at `header` in each is aligned. */
struct buffer_shape {
    uint32_t size;
    uint32_t alignment; /* a power of two, from 64 to a page */
    uint32_t header;
};

/* Buffers of a round size would all start in the same few cache sets. */
static inline size_t buffer_stride(struct buffer_shape shape)
{
    const size_t stride = round_up(shape.size, shape.alignment);

    return stride % 256 == 0 && shape.alignment < 256 ? stride + shape.alignment : stride;
}

/* The mapping is aligned to a page. Returns the first buffer. */
static inline uint8_t *layout_take_buffers(struct layout *layout, size_t count, struct buffer_shape shape)
{
    if (count > 0)
        layout->bytes = round_up(layout->bytes + shape.header, shape.alignment) - shape.header;
    return layout_take(layout, count, buffer_stride(shape));
}
