/* Masked atomics: where their operands lie, and how a CPU carries them out. */
#ifndef PEAL_VERBS_MASKED_H
#define PEAL_VERBS_MASKED_H

#include "ring/compiler.h"

enum {
    MASKED_WORDS_MAX = 4,
    MASKED_OPERANDS_OFFSET = 64, /* from the start of the result, in a request's payload */
    WIDE_LOCKS = 64,
};

/* As struct peal_masked. For fetch-add, the top bit of every word of `mask` is set. */
struct masked_operands {
    uint64_t operand[MASKED_WORDS_MAX];
    uint64_t mask[MASKED_WORDS_MAX];
    uint64_t expected[MASKED_WORDS_MAX];
    uint64_t compare_mask[MASKED_WORDS_MAX];
};

/* No instruction covers 32 bytes. Only a runtime's own pollers take these, each for one operation. */
struct wide_locks {
    struct {
        CACHE_ALIGNED _Atomic bool held;
    } stripes[WIDE_LOCKS];
};

/* `target` is aligned to `words` times 8. One word needs no locks. */
void masked_apply(struct wide_locks *locks, uint8_t *target, uint32_t words, bool add,
                  const struct masked_operands *operands, uint64_t *before);

#endif
