/* What peal asks of the compiler beyond C11, and shorthand for single-writer atomics. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Two lines: x86 prefetches lines in pairs, and some Arm cores have lines this long. */
#define CACHE_LINE_BYTES 128
#define CACHE_ALIGNED _Alignas(CACHE_LINE_BYTES)

#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)

/* For the data path, where constant arguments fold away most of a function. */
#define INLINE static inline __attribute__((always_inline))
#define RARE __attribute__((cold, noinline))
#define OUT_OF_LINE __attribute__((noinline))

#define container_of(pointer, type, member) ((type *)(void *)((char *)(pointer)-offsetof(type, member)))
#define ARRAY_LENGTH(array) (sizeof(array) / sizeof((array)[0]))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

#define load_relaxed(object) atomic_load_explicit(object, memory_order_relaxed)
#define load_acquire(object) atomic_load_explicit(object, memory_order_acquire)
#define store_relaxed(object, value) atomic_store_explicit(object, value, memory_order_relaxed)
#define store_release(object, value) atomic_store_explicit(object, value, memory_order_release)

/*
 * Where every 32-bit position and work-request counter starts. All of them wrap at 2^16, 2^24 and 2^32
 * within their first few hundred steps, so a mistake about wrapping shows at once and not after a week.
 */
#define COUNTER_ORIGIN UINT32_C(0xffffff38)

/* For spinning on a line that another core will write. Without a pause, that write flushes the pipeline. */
INLINE void cpu_relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/* Prefetches a line in the exclusive state. x86-64 processors that lack the instruction ignore it. */
INLINE void prefetch_for_write(const void *address)
{
#if defined(__x86_64__)
    __asm__ volatile("prefetchw %0" : : "m"(*(const char *)address));
#else
    __builtin_prefetch(address, 1);
#endif
}

/* Adds to a counter that one thread writes and any may read, without a read-modify-write. */
INLINE void counter_add(_Atomic uint64_t *counter, uint64_t amount)
{
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__) && !defined(__clang__)
    /* gcc would emit a load, an add and a store. There is no lock prefix. */
    __asm__("addq %1, %0" : "+m"(*(uint64_t *)(void *)counter) : "er"(amount) : "cc");
#else
    store_relaxed(counter, load_relaxed(counter) + amount);
#endif
}

/* `unit` is a power of two. */
INLINE size_t round_up(size_t value, size_t unit)
{
    return (value + unit - 1) & ~(unit - 1);
}

INLINE uint32_t power_of_two_from(uint32_t value)
{
    return value <= 1 ? 1 : UINT32_C(2) << (31 - __builtin_clz(value - 1));
}
