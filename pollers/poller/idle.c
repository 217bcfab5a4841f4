/* How an adaptive poller sleeps, on its own thread. One epoll set holds everything that can end the sleep. */
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "pollers/poller/tasks.h"
#include "pollers/state/subscription.h"
#include "ring/base/cancel.h"
#include "ring/base/clock.h"
#include "verbs/base/error.h"

enum {
    NAP_NS = 250000,
    ALARMS_PER_WAIT = 16,
};

static void clear_count(struct alarm *alarm)
{
    uint64_t count;

    if (read(alarm->fd, &count, sizeof count) < 0)
        return;
}

int poller_idle_open(struct poller *poller, bool may_sleep)
{
    poller->epoll_fd = -1;
    poller->nap_alarm = (struct alarm){-1, clear_count};
    if (sleeper_open(&poller->sleeper, may_sleep) < 0)
        return refuse_errno("cannot make a poller's eventfd");
    if (!may_sleep)
        return 0;

    poller->wake_alarm = (struct alarm){poller->sleeper.fd, clear_count};
    poller->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    if (poller->epoll_fd >= 0)
        poller->nap_alarm.fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    if (poller->nap_alarm.fd < 0)
        return refuse_errno("cannot make the descriptors on which a poller sleeps");

    const int result = alarm_watch(poller->epoll_fd, &poller->wake_alarm);
    return result < 0 ? result : alarm_watch(poller->epoll_fd, &poller->nap_alarm);
}

void poller_idle_close(struct poller *poller)
{
    if (poller->nap_alarm.fd >= 0)
        close(poller->nap_alarm.fd);
    if (poller->epoll_fd >= 0)
        close(poller->epoll_fd);
    sleeper_close(&poller->sleeper);
}

/* Whether a stalled channel waits for something that wakes nobody, such as a credit sent by RDMA write. */
static bool waits_for_silent_credit(const struct poller *poller)
{
    for (const struct fifo_node *node = poller->stalled.first; node; node = node->next) {
        const struct channel *channel = container_of(node, struct channel, stalled_node);
        if ((channel->stalls & (STALL_CREDIT | STALL_WATCHED | STALL_CREDIT_QP) &&
             channel->connection.provider->writes_credits) ||
            channel->stalls & STALL_PAUSE ||
            (channel->stalls & STALL_ROOM && (!poller->local->free || channel->refusal.all > 1)))
            return true;
    }
    return false;
}

static void set_nap_alarm(const struct poller *poller)
{
    int64_t due_ns = tasks_next_due_ns(poller);

    for (const struct completion_source *source = poller_sources(poller); source; source = source->next)
        due_ns = source->due_ns ? MIN(due_ns, source->due_ns) : due_ns;

    int64_t nap_ns = due_ns == NEVER ? NEVER : due_ns - clock_now_ns();
    if (waits_for_silent_credit(poller) || subscriptions_need_nap(poller))
        nap_ns = MIN(nap_ns, NAP_NS);
    if (nap_ns == NEVER)
        return;
    /* A time of 0 would turn the alarm off. */
    nap_ns = MAX(nap_ns, 1);
    timerfd_settime(poller->nap_alarm.fd, 0,
                    &(struct itimerspec){.it_value = {nap_ns / PEAL_SECOND, nap_ns % PEAL_SECOND}}, NULL);
}

static void rise(struct poller *poller)
{
    sleep_flag_lower(&poller->sleeper.asleep);
    for (struct completion_source *source = poller_sources(poller); source; source = source->next)
        if (source->provider->disarm)
            source->provider->disarm(source);
}

bool poller_doze(struct poller *poller)
{
    /* A new source or link comes with a mailbox message, which makes the pass below report work. */
    sleep_flag_raise(&poller->sleeper.asleep);
    for (struct completion_source *source = poller_sources(poller); source; source = source->next)
        source->provider->arm(source);
    if (poller_look_at_stalled(poller, UINT32_MAX) || poller_step(poller) || poller->active.first ||
        poller->calls.first) {
        rise(poller);
        return false;
    }
    set_nap_alarm(poller);
    return true;
}

void poller_await(struct poller *poller, int64_t timeout_ns)
{
    struct epoll_event events[ALARMS_PER_WAIT];

    /* epoll counts in milliseconds. */
    if (timeout_ns > 0)
        sleep_on(poller->epoll_fd, timeout_ns);
    const int count = epoll_wait(poller->epoll_fd, events, ALARMS_PER_WAIT, timeout_ns < 0 ? -1 : 0);

    PUT_OFF_CANCELLATION();
    for (int i = 0; i < count; i++) {
        struct alarm *alarm = events[i].data.ptr;
        alarm->clear(alarm);
    }
}

bool poller_sleep(struct poller *poller, int64_t timeout_ns)
{
    if (!poller_doze(poller))
        return false;
    counter_add(&poller->counters.sleeps, 1);
    poller_await(poller, timeout_ns);
    rise(poller);
    return true;
}
