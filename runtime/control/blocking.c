/* How a slow call waits, on the calling thread, without starving that thread's direct pollers. */
#include <poll.h>

#include "ring/base/clock.h"
#include "runtime/control/state.h"
#include "verbs/base/error.h"
#include "verbs/base/handlers.h"
#include "verbs/os/process.h"

enum {
    SHORTEST_PAUSE_NS = 10000,
    LONGEST_PAUSE_NS = 1000000,
    STEP_INTERVAL_NS = 50000,
};

int runtime_check(const struct peal_runtime *runtime)
{
    if (!runtime)
        return refuse(EINVAL, "the runtime is NULL");
    return open_domains(&runtime->set.domains) ? 0 : refuse_in_child();
}

int runtime_check_may_wait(const struct peal_runtime *runtime)
{
    const int result = runtime_check(runtime);

    return result < 0 ? result : check_outside_handler();
}

int runtime_check_may_block(const struct peal_runtime *runtime)
{
    const int result = runtime_check_may_wait(runtime);

    if (result == 0)
        process_fill_standard_descriptors();
    return result;
}

void runtime_pause(struct peal_runtime *runtime, int64_t waited_ns)
{
    const int64_t longest_ns =
        poller_set_step_mine(&runtime->set, NULL) ? STEP_INTERVAL_NS : LONGEST_PAUSE_NS;

    nanosleep(&(struct timespec){.tv_nsec = MIN(MAX(waited_ns / 8, SHORTEST_PAUSE_NS), longest_ns)}, NULL);
}

void runtime_await_progress(struct peal_runtime *runtime, uint32_t seen, int64_t deadline_ns)
{
    if (poller_set_step_mine(&runtime->set, NULL))
        deadline_ns = MIN(deadline_ns, deadline_after(STEP_INTERVAL_NS));
    event_count_await(&runtime->set.progress, seen, deadline_ns);
}

int runtime_await(struct peal_runtime *runtime, int fd, short events, int64_t deadline_ns)
{
    struct pollfd watched = {.fd = fd, .events = events};

    for (int64_t left_ns; (left_ns = deadline_ns - clock_now_ns()) > 0;) {
        const int64_t slice_ns =
            MIN(left_ns, poller_set_step_mine(&runtime->set, NULL) ? STEP_INTERVAL_NS : PEAL_SECOND - 1);
        if (ppoll(&watched, 1, &(struct timespec){.tv_nsec = slice_ns}, NULL) > 0)
            return 0;
    }
    return refuse(ETIMEDOUT, "the peer did not answer within connect_timeout_ns");
}

/* sem_timedwait() would go by the time of day, which can be set back. */
void runtime_await_post(struct peal_runtime *runtime, sem_t *semaphore)
{
    while ((poller_set_step_mine(&runtime->set, NULL) ? sem_trywait(semaphore) : sem_wait(semaphore)) != 0)
        nanosleep(&(struct timespec){.tv_nsec = STEP_INTERVAL_NS}, NULL);
}
