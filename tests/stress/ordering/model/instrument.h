/*
 * Forced ahead of each file that the checker drives, which is otherwise unchanged. It sends C11's atomic
 * operations to the checker. Plain accesses get there by -fsanitize=thread: see plain.c.
 */
#pragma once

#include <stdatomic.h>

#include "tests/stress/ordering/model/atomics.h"

#define MODEL_SITE(operation, order, failure_order)                               \
    ({                                                                            \
        static struct site model_site __attribute__((section("sites"))) = {       \
            __FILE__, __func__, __LINE__, operation, order, failure_order, 0, 0}; \
        &model_site;                                                              \
    })

/* The comma drops the qualifiers. */
#define MODEL_TYPE(object) __typeof__((void)0, *(object))
#define MODEL_WORD(object, value) ((uint64_t)(MODEL_TYPE(object))(value))
#define MODEL_CALL(operation, object, value, order) \
    model_atomic(MODEL_SITE(operation, order, order), object, sizeof *(object), MODEL_WORD(object, value))
#define MODEL_FETCH(operation, object, value, order) \
    ({ (MODEL_TYPE(object)) MODEL_CALL(operation, object, value, order); })

#undef atomic_load_explicit
#undef atomic_store_explicit
#undef atomic_exchange_explicit
#undef atomic_fetch_add_explicit
#undef atomic_fetch_sub_explicit
#undef atomic_fetch_or_explicit
#undef atomic_fetch_and_explicit
#undef atomic_compare_exchange_strong_explicit
#undef atomic_compare_exchange_weak_explicit
#undef atomic_thread_fence
#undef atomic_signal_fence
#undef atomic_load
#undef atomic_store
#undef atomic_exchange
#undef atomic_fetch_add
#undef atomic_fetch_sub
#undef atomic_compare_exchange_strong
#undef atomic_compare_exchange_weak

#define atomic_load_explicit(object, order) MODEL_FETCH(OPERATION_LOAD, object, 0, order)
#define atomic_store_explicit(object, value, order) ((void)MODEL_CALL(OPERATION_STORE, object, value, order))
#define atomic_exchange_explicit(object, value, order) MODEL_FETCH(OPERATION_EXCHANGE, object, value, order)
#define atomic_fetch_add_explicit(object, value, order) MODEL_FETCH(OPERATION_ADD, object, value, order)
#define atomic_fetch_sub_explicit(object, value, order) \
    MODEL_FETCH(OPERATION_ADD, object, -(uint64_t)(value), order)
#define atomic_fetch_or_explicit(object, value, order) MODEL_FETCH(OPERATION_OR, object, value, order)
#define atomic_fetch_and_explicit(object, value, order) MODEL_FETCH(OPERATION_AND, object, value, order)
#define atomic_compare_exchange_strong_explicit(object, expected, desired, order, failure_order) \
    model_compare_exchange(MODEL_SITE(OPERATION_COMPARE_EXCHANGE, order, failure_order), object, \
                           sizeof *(object), expected, MODEL_WORD(object, desired))
#define atomic_compare_exchange_weak_explicit atomic_compare_exchange_strong_explicit
#define atomic_thread_fence(order) model_fence(MODEL_SITE(OPERATION_FENCE, order, order))
#define atomic_signal_fence(order) __asm__ volatile("" ::: "memory")

#define atomic_load(object) atomic_load_explicit(object, memory_order_seq_cst)
#define atomic_store(object, value) atomic_store_explicit(object, value, memory_order_seq_cst)
#define atomic_exchange(object, value) atomic_exchange_explicit(object, value, memory_order_seq_cst)
#define atomic_fetch_add(object, value) atomic_fetch_add_explicit(object, value, memory_order_seq_cst)
#define atomic_fetch_sub(object, value) atomic_fetch_sub_explicit(object, value, memory_order_seq_cst)
#define atomic_compare_exchange_strong(object, expected, desired)                            \
    atomic_compare_exchange_strong_explicit(object, expected, desired, memory_order_seq_cst, \
                                            memory_order_seq_cst)
#define atomic_compare_exchange_weak atomic_compare_exchange_strong
