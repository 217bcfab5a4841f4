/* How instrumented code calls the checker. Each atomic operation in the source is a site. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum operation {
    OPERATION_LOAD,
    OPERATION_STORE,
    OPERATION_FENCE,
    OPERATION_EXCHANGE,
    OPERATION_COMPARE_EXCHANGE,
    OPERATION_ADD,
    OPERATION_OR,
    OPERATION_AND,
};

/* The linker gathers these into an array, so the alignment is no less than the size. */
struct site {
    _Alignas(32) const char *file;
    const char *function;
    int line;
    uint8_t operation;
    uint8_t order;
    uint8_t failure_order;
    uint8_t dropped; /* what the checker has taken from `order`, as bits of enum strength */
    uint8_t matters; /* the strengths that this scenario has given something to order */
};

/* Returns what the object held. */
uint64_t model_atomic(struct site *site, const volatile void *object, size_t size, uint64_t operand);
bool model_compare_exchange(struct site *site, volatile void *object, size_t size, void *expected,
                            uint64_t desired);
void model_fence(struct site *site);
