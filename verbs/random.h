/* Unpredictable numbers, for keys, generations and packet sequence numbers. */
#ifndef PEAL_VERBS_RANDOM_H
#define PEAL_VERBS_RANDOM_H

#include <errno.h>
#include <stdint.h>
#include <sys/random.h>
#include <time.h>

static inline uint64_t random_u64(void)
{
    uint64_t value = 0;
    struct timespec now;

    if (getrandom(&value, sizeof value, 0) == (ssize_t)sizeof value)
        return value;
    /* Where a sandbox denies the call, the numbers must at least differ. */
    clock_gettime(CLOCK_REALTIME, &now);
    value =
        ((uint64_t)now.tv_sec << 30 ^ (uint64_t)now.tv_nsec ^ (uintptr_t)&now) * UINT64_C(0x9e3779b97f4a7c15);
    return value ^ value >> 29;
}

#endif
