/* Wakes the main thread through an eventfd, which a signal handler may write to. */
#include "perf/common/wake.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/eventfd.h>
#include <time.h>
#include <unistd.h>

static int wake_descriptor = -1;
static _Atomic int64_t stop_requested_ms; /* when the first request came, or 0 */

/* One request may come as two signals: timeout(1) sends one to the process, and one to its group. */
static void request_stop(int signal_number)
{
    const int saved_errno = errno;
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    const int64_t now_ms = 1 + now.tv_sec * 1000 + now.tv_nsec / 1000000;

    if (stop_requested_ms == 0)
        stop_requested_ms = now_ms;
    if (now_ms - stop_requested_ms > 1000) {
        signal(signal_number, SIG_DFL);
        raise(signal_number);
    }
    wake_main_thread();
    errno = saved_errno;
}

void wake_stop_on(int signal_number)
{
    sigaction(signal_number, &(struct sigaction){.sa_handler = request_stop, .sa_flags = SA_RESTART}, NULL);
}

enum status wake_open(void)
{
    if (wake_descriptor >= 0)
        close(wake_descriptor); /* inherited from the parent process */
    wake_descriptor = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (wake_descriptor < 0)
        return fail("cannot make an eventfd: %s", strerror(errno));
    wake_stop_on(SIGINT);
    wake_stop_on(SIGTERM);
    return STATUS_OK;
}

bool wake_stop_requested(void)
{
    return stop_requested_ms != 0;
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
