/* An event count is a futex, so it needs no descriptor and cannot fail. Any thread. */
#include "verbs/os/event_count.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "ring/base/clock.h"

/* Each side changes its own word and then reads the other's, so at least one sees the other. */
void event_count_announce(struct event_count *events)
{
    atomic_fetch_add(&events->count, 1);
    if (atomic_load(&events->sleepers) > 0)
        (void)syscall(SYS_futex, &events->count, FUTEX_WAKE_PRIVATE, INT32_MAX);
}

void event_count_await(struct event_count *events, uint32_t seen, int64_t deadline_ns)
{
    const int64_t left_ns = MAX(deadline_ns - clock_now_ns(), 0);
    const struct timespec left = {left_ns / 1000000000, left_ns % 1000000000};

    atomic_fetch_add(&events->sleepers, 1);
    (void)syscall(SYS_futex, &events->count, FUTEX_WAIT_PRIVATE, seen, deadline_ns == NEVER ? NULL : &left);
    atomic_fetch_sub(&events->sleepers, 1);
}
