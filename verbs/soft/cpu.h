/* What a provider does with the CPU where a NIC would use DMA. Runs on the poller. */
#pragma once

#include "ring/base/copy.h"
#include "verbs/op.h"

/* Copies between flat bytes and an operation's SGEs, starting `offset` into the SGEs. */
INLINE void cpu_copy_sges(const struct op *op, uint64_t offset, uint8_t *bytes, uint64_t length, bool into_op)
{
    for (const struct sge *sge = op_sges(op); length > 0; sge++) {
        if (offset >= sge->length) {
            offset -= sge->length;
            continue;
        }
        const uint64_t count = MIN(length, sge->length - offset);
        if (into_op)
            copy_bytes(sge->address + offset, bytes, count);
        else
            copy_bytes(bytes, sge->address + offset, count);
        bytes += count;
        length -= count;
        offset = 0;
    }
}

INLINE void cpu_gather(uint8_t *to, const struct op *op, uint64_t offset, uint64_t length)
{
    cpu_copy_sges(op, offset, to, length, false);
}

INLINE void cpu_scatter(const struct op *op, uint64_t offset, const uint8_t *from, uint64_t length)
{
    cpu_copy_sges(op, offset, (uint8_t *)from, length, true);
}

/* Before a write to a region whose owner may be polling the memory. Pairs with that owner's acquire load. */
INLINE void cpu_follow_earlier_writes(void)
{
    atomic_thread_fence(memory_order_release);
}

/* Returns what the word held. */
INLINE uint64_t cpu_atomic(uint8_t *address, bool add, uint64_t operand, uint64_t expected)
{
    _Atomic uint64_t *word = (_Atomic uint64_t *)(void *)address;

    if (add)
        return atomic_fetch_add(word, operand);
    atomic_compare_exchange_strong(word, &expected, operand);
    return expected;
}
