/* Masked atomics on a CPU. A wide one holds a lock against other wide ones, and changes a word at a time. */
#include "verbs/masked.h"

#include <sched.h>

enum {
    SPINS_PER_YIELD = 4096, /* the holder can be gone this long only if it has lost its core */
};

/* Add with the top bit of each field left out, so that no carry leaves it, and then put those bits back. */
static uint64_t add_fields(uint64_t value, uint64_t addend, uint64_t tops)
{
    return ((value & ~tops) + (addend & ~tops)) ^ ((value ^ addend) & tops);
}

static bool matches(uint64_t value, const struct masked_operands *operands, uint32_t i)
{
    return ((value ^ operands->expected[i]) & operands->compare_mask[i]) == 0;
}

/* Returns what the word held. With `conditional`, it changes only while it matches. */
static uint64_t update(_Atomic uint64_t *word, bool add, bool conditional,
                       const struct masked_operands *operands, uint32_t i)
{
    uint64_t value = atomic_load(word);

    while (!conditional || matches(value, operands, i)) {
        const uint64_t next = add ? add_fields(value, operands->operand[i], operands->mask[i])
                                  : (value & ~operands->mask[i]) | (operands->operand[i] & operands->mask[i]);
        if (atomic_compare_exchange_weak(word, &value, next))
            break;
    }
    return value;
}

void masked_apply(struct wide_locks *locks, uint8_t *target, uint32_t words, bool add,
                  const struct masked_operands *operands, uint64_t *before)
{
    _Atomic uint64_t *word = (_Atomic uint64_t *)(void *)target;

    if (words == 1) {
        before[0] = update(word, add, !add, operands, 0);
        return;
    }

    _Atomic bool *lock =
        &locks->stripes[(uintptr_t)target / (MASKED_WORDS_MAX * sizeof *word) % WIDE_LOCKS].held;
    for (uint32_t spins = 1; load_relaxed(lock) || atomic_exchange_explicit(lock, true, memory_order_acquire);
         spins++)
        if (spins % SPINS_PER_YIELD == 0)
            sched_yield();

    bool applies = true;
    for (uint32_t i = 0; i < words && !add; i++) {
        before[i] = atomic_load(&word[i]);
        applies = applies && matches(before[i], operands, i);
    }
    for (uint32_t i = 0; i < words && applies; i++) {
        const uint64_t held = update(&word[i], add, false, operands, i);
        before[i] = add ? held : before[i];
    }
    store_release(lock, false);
}
