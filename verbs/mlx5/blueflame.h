/* Copies a WQE to a doorbell register, which is write-combining memory. Runs on the poller. */
#pragma once

#include "ring/base/compiler.h"

enum {
    BLUEFLAME_BLOCK_BYTES = 64,
};

/* A block should reach the NIC as one write. So this is no memcpy(), which may store out of order. */
INLINE void blueflame_store_block(uint8_t *to, const uint8_t *from)
{
#if defined(__aarch64__)
    /* Arm cores may not combine separate stores, so one instruction makes them all, as in libmlx5. */
    __asm__ volatile("ld4 {v0.2d-v3.2d}, [%1]\n\tst4 {v0.2d-v3.2d}, [%0]"
                     :
                     : "r"(to), "r"(from)
                     : "v0", "v1", "v2", "v3", "memory");
#else
    typedef uint64_t unit __attribute__((vector_size(16), may_alias));

#pragma GCC unroll 4
    for (size_t i = 0; i < BLUEFLAME_BLOCK_BYTES / sizeof(unit); i++)
        ((volatile unit *)(void *)to)[i] = ((const unit *)(const void *)from)[i];
#endif
}
