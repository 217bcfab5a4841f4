/*
 * How a CPU carries out masked atomics, on a poller.
 *
 * One instruction covers up to 16 bytes, so those sizes are atomic against every other atomic of any CPU. A
 * wide atomic, of 32 bytes, takes two. The pollers of the process that owns the memory keep each other out
 * between the two with a lock, which narrow atomics take too once the process has served a wide one.
 */
#pragma once

#include "verbs/memory/region.h"
#include "verbs/op.h"

/* Sets a flag that narrow atomics check first. The first time, waits for any that are past the check. */
void masked_announce_wide(_Atomic uint32_t *flag);

/* Around an atomic of any size that a poller serves. The lock is NULL if none is needed. */
_Atomic bool *masked_lock(const uint8_t *target, uint64_t length);
void masked_unlock(_Atomic bool *lock);

/*
 * `target` is aligned to `words` times 8. No other writer's update is ever overwritten. Returns false if
 * writers without the lock changed both halves of a wide compare-swap meanwhile, which is then half done.
 */
bool masked_apply(uint8_t *target, uint32_t words, bool add, const struct masked_operands *operands,
                  uint64_t *before);
