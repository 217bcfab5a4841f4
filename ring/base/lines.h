/* Heap memory that shares no cache line with anything else, for state that one poller writes. */
#pragma once

#include <stdlib.h>
#include <string.h>

#include "ring/base/compiler.h"

/* Returns memory that is zeroed, and so faulted in, or NULL. Release it with free(). */
static inline void *lines_alloc(size_t bytes)
{
    const size_t whole_bytes = round_up(bytes, CACHE_LINE_BYTES);
    void *memory = aligned_alloc(CACHE_LINE_BYTES, whole_bytes);

    return memory ? memset(memory, 0, whole_bytes) : NULL;
}
