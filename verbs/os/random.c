/* Asks the kernel for randomness, in whichever way a sandbox has left open. Any thread. */
#include "verbs/os/random.h"

#include <fcntl.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

#include "ring/base/compiler.h"

static bool read_device(uint64_t *value)
{
    const int fd = open("/dev/urandom", O_RDONLY | O_CLOEXEC);
    const bool is_read = fd >= 0 && read(fd, value, sizeof *value) == (ssize_t)sizeof *value;

    if (fd >= 0)
        close(fd);
    return is_read;
}

uint64_t random_u64(void)
{
    static _Atomic uint64_t draws;
    uint64_t value = 0;
    struct timespec now;

    if (getrandom(&value, sizeof value, 0) == (ssize_t)sizeof value || read_device(&value))
        return value;
    /* With no source of randomness, the numbers must at least differ, even if the clock stands still. */
    clock_gettime(CLOCK_REALTIME, &now);
    value = (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec + atomic_fetch_add(&draws, 1);
    value = (value ^ (uintptr_t)&now ^ (uint64_t)getpid() << 40) * UINT64_C(0x9e3779b97f4a7c15);
    return value ^ value >> 29;
}
