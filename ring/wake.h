/*
 * Sleeping without a lost wake-up.
 *
 *     sleeper                          waker
 *     raise the flag                   publish work
 *     full fence                       full fence
 *     look for work, sleep if none     if the flag is up, lower it and signal
 *
 * With both fences, at least one side sees the other's store. Whether a party may sleep is fixed when it
 * is set up, and one that spins costs its wakers nothing.
 */
#pragma once

#include "ring/base/compiler.h"

/* ThreadSanitizer does not model fences, and gcc warns of it. None of these carries data. */
#if defined(__SANITIZE_THREAD__) && !defined(__clang__)
#pragma GCC diagnostic ignored "-Wtsan"
#endif

/* SLEEP: pairs with WAKE. The caller must look for work once more before sleeping. */
INLINE void sleep_flag_raise(_Atomic uint32_t *asleep)
{
    store_relaxed(asleep, 1);
    atomic_thread_fence(memory_order_seq_cst);
}

INLINE void sleep_flag_lower(_Atomic uint32_t *asleep)
{
    store_relaxed(asleep, 0);
}

/* WAKE: pairs with SLEEP. Call after publishing work. True means that this caller must send the signal. */
INLINE bool sleep_flag_claim(_Atomic uint32_t *asleep)
{
    atomic_thread_fence(memory_order_seq_cst);
    return load_relaxed(asleep) && atomic_exchange_explicit(asleep, 0, memory_order_relaxed);
}

/* A thread of this process that sleeps on an eventfd. Wakers read this struct, so it has its own line. */
struct sleeper {
    CACHE_ALIGNED _Atomic uint32_t asleep;
    int fd; /* -1 if the thread never sleeps */
};

/* Returns 0, or a negative errno. Either way, sleeper_close() may follow. */
int sleeper_open(struct sleeper *sleeper, bool may_sleep);
void sleeper_close(struct sleeper *sleeper);
void sleeper_signal(struct sleeper *sleeper);
/* Consumes a signal, if one has come. */
void sleeper_clear(struct sleeper *sleeper);

INLINE bool sleeper_may_sleep(const struct sleeper *sleeper)
{
    return sleeper->fd >= 0;
}

INLINE void sleeper_wake(struct sleeper *sleeper)
{
    if (sleeper_may_sleep(sleeper) && sleep_flag_claim(&sleeper->asleep))
        sleeper_signal(sleeper);
}

/* Waits until `fd` is readable, a signal arrives or the time is up. A negative timeout has no end. */
void sleep_on(int fd, int64_t timeout_ns);
