/*
 * Is put before the library's own source, so that a simulated thread can lose the processor at any access to
 * memory that it shares.
 */
#pragma once

#include "ring/base/clock.h"

extern int64_t clock_ns;
void fiber_may_preempt(void);

/* The linker cannot replace an instruction. */
#define ticks_now() ((uint64_t)clock_ns)

#undef load_relaxed
#undef load_acquire
#undef store_relaxed
#undef store_release
#define load_in(order, object) (fiber_may_preempt(), atomic_load_explicit(object, order))
#define store_in(order, object, value) \
    (fiber_may_preempt(), atomic_store_explicit(object, value, order), fiber_may_preempt())
#define load_relaxed(object) load_in(memory_order_relaxed, object)
#define load_acquire(object) load_in(memory_order_acquire, object)
#define store_relaxed(object, value) store_in(memory_order_relaxed, object, value)
#define store_release(object, value) store_in(memory_order_release, object, value)
