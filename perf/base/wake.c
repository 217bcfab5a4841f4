/* Wakes the main thread through an eventfd, which a signal handler may write to. */
#include "perf/base/wake.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

static int wake_descriptor = -1;
static atomic_bool stop_requested;

static void request_stop(int signal_number)
{
    const int saved_errno = errno;

    (void)signal_number;
    stop_requested = true;
    wake_main_thread();
    errno = saved_errno;
}

enum status wake_open(void)
{
    const struct sigaction action = {.sa_handler = request_stop,
                                     .sa_flags = (int)(SA_RESETHAND | SA_RESTART)};

    if (wake_descriptor >= 0)
        close(wake_descriptor); /* the parent's */
    wake_descriptor = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (wake_descriptor < 0)
        return fail("cannot make an eventfd: %s", strerror(errno));
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    return STATUS_OK;
}

bool wake_stop_requested(void)
{
    return stop_requested;
}

void wake_main_thread(void)
{
    eventfd_write(wake_descriptor, 1);
}

void wake_sleep(int descriptor, int timeout_ms)
{
    struct pollfd watched[] = {{.fd = wake_descriptor, .events = POLLIN},
                               {.fd = descriptor, .events = POLLIN}};
    eventfd_t wakes;

    poll(watched, COUNT_OF(watched), timeout_ms);
    eventfd_read(wake_descriptor, &wakes);
}
