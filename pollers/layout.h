/* Carves one mapping into arrays. Run the same calls twice: to measure it, and then to place them. */
#ifndef PEAL_POLLERS_LAYOUT_H
#define PEAL_POLLERS_LAYOUT_H

#include "ring/compiler.h"

struct layout {
    uintptr_t base; /* 0 while measuring */
    size_t bytes;
};

/* No two arrays share a cache line, since they may have different writers. */
static inline void *layout_take(struct layout *layout, size_t count, size_t size)
{
    const size_t start = layout->bytes;

    layout->bytes = round_up(start + count * size, 128);
    return (void *)(layout->base + start);
}

#endif
