/*
 * Lets threads sleep until something has changed. A waiter reads the count, checks its condition, and waits
 * for another count. Any thread may announce a change: that takes no lock, and a system call only if somebody
 * sleeps. All zeroes is ready for use.
 */
#pragma once

#include "ring/base/compiler.h"

struct event_count {
    _Atomic uint32_t count;
    _Atomic uint32_t sleepers;
};

static inline uint32_t event_count_read(const struct event_count *events)
{
    return atomic_load(&events->count);
}

void event_count_announce(struct event_count *events);
/* Returns once the count is not `seen`, at the deadline, or at a signal. */
void event_count_await(struct event_count *events, uint32_t seen, int64_t deadline_ns);
