/* Time, for deadlines and for deciding when to stop spinning. Any thread. */
#ifndef PEAL_POLLERS_CLOCK_H
#define PEAL_POLLERS_CLOCK_H

#include <time.h>

#include "ring/compiler.h"

#define NEVER INT64_MAX

static inline int64_t clock_now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

/* A negative timeout has no end. */
static inline int64_t deadline_from(int64_t now_ns, int64_t timeout_ns)
{
    return timeout_ns < 0 || timeout_ns > NEVER - now_ns ? NEVER : now_ns + timeout_ns;
}

static inline int64_t deadline_after(int64_t timeout_ns)
{
    return deadline_from(clock_now_ns(), timeout_ns);
}

/* For epoll_wait(): rounded up, so that it never returns early. */
static inline int timeout_ms(int64_t timeout_ns)
{
    return timeout_ns < 0 ? -1 : (int)MIN(timeout_ns / 1000000 + (timeout_ns % 1000000 != 0), INT32_MAX);
}

#endif
