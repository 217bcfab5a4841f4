/* The system calls behind sleeping and waking. */
#include "ring/wake.h"

#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "ring/base/cancel.h"

int sleeper_open(struct sleeper *sleeper, bool may_sleep)
{
    store_relaxed(&sleeper->asleep, 0);
    sleeper->fd = may_sleep ? eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK) : -1;
    return may_sleep && sleeper->fd < 0 ? -errno : 0;
}

void sleeper_close(struct sleeper *sleeper)
{
    if (sleeper_may_sleep(sleeper))
        close(sleeper->fd);
    sleeper->fd = -1;
}

void sleeper_signal(struct sleeper *sleeper)
{
    PUT_OFF_CANCELLATION();
    /* The write fails only when the count is full, and then the descriptor is readable already. */
    (void)eventfd_write(sleeper->fd, 1);
}

void sleeper_clear(struct sleeper *sleeper)
{
    PUT_OFF_CANCELLATION();
    eventfd_t count;

    (void)eventfd_read(sleeper->fd, &count);
}

void sleep_on(int fd, int64_t timeout_ns)
{
    struct pollfd watched = {.fd = fd, .events = POLLIN};
    const struct timespec timeout = {timeout_ns / 1000000000, timeout_ns % 1000000000};

    (void)ppoll(&watched, 1, timeout_ns < 0 ? NULL : &timeout, NULL);
}
