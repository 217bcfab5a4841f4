/* The control thread's loop: mailbox messages, timers and descriptors. */
#include "verbs/net/event_loop.h"

#include <semaphore.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "ring/base/clock.h"
#include "ring/base/sanitizer.h"
#include "verbs/base/error.h"
#include "verbs/os/thread.h"

int loop_watch(struct event_loop *loop, struct watch *watch, uint32_t events)
{
    struct epoll_event event = {.events = events, .data.ptr = watch};

    if (epoll_ctl(loop->epoll_fd, EPOLL_CTL_ADD, watch->fd, &event) != 0)
        return refuse_errno("cannot add a descriptor to the control thread's epoll set");
    return 0;
}

/* Closing is not enough: a forked child may hold the descriptor too. */
void loop_unwatch(struct event_loop *loop, const struct watch *watch)
{
    if (watch->fd >= 0)
        (void)epoll_ctl(loop->epoll_fd, EPOLL_CTL_DEL, watch->fd, NULL);
}

static struct timer *timer_in(struct list *node)
{
    return container_of(node, struct timer, node);
}

void timer_cancel(struct timer *timer)
{
    if (timer->expire)
        list_remove(&timer->node);
    timer->expire = NULL;
}

void timer_start(struct event_loop *loop, struct timer *timer, int64_t timeout_ns,
                 void (*expire)(struct timer *timer))
{
    struct list *after = &loop->timers;

    timer_cancel(timer);
    timer->deadline_ns = deadline_after(timeout_ns);
    timer->expire = expire;
    /* From the end, which is where nearly every timer belongs. */
    while (after->previous != &loop->timers && timer_in(after->previous)->deadline_ns > timer->deadline_ns)
        after = after->previous;
    list_append(after, &timer->node);
}

/* Returns the time until the next timer is due, or -1 if none is running. */
static int64_t expire_timers(struct event_loop *loop)
{
    const int64_t now_ns = clock_now_ns();

    while (!list_is_empty(&loop->timers)) {
        struct timer *timer = timer_in(loop->timers.next);
        void (*expire)(struct timer *) = timer->expire;
        if (timer->deadline_ns > now_ns)
            return timer->deadline_ns - now_ns;
        timer_cancel(timer);
        expire(timer);
    }
    return -1;
}

/* Runs the oldest message, of `taken` or else of the mailbox, and returns the rest. */
static struct mailbox_message *run_one_message(struct event_loop *loop, struct mailbox_message *taken)
{
    struct mailbox_message *message = taken ? taken : mailbox_take(&loop->mailbox);
    struct mailbox_message *rest = message ? message->next : NULL;

    if (message)
        message->run(message);
    return rest;
}

/* Messages, timers and descriptors take turns, so that heartbeats go on while thousands of channels close. */
static void *run(void *argument)
{
    struct event_loop *loop = argument;

    sanitizer_hide_thread(true);
    for (struct mailbox_message *taken = NULL; (taken = run_one_message(loop, taken)) || !loop->stopping;) {
        const int64_t timeout_ns = expire_timers(loop);
        struct epoll_event event;
        sleep_flag_raise(&loop->sleeper.asleep);
        const bool has_mail = taken || mailbox_has_mail(&loop->mailbox);
        /* One event at a time, since handling an event may free another descriptor's watch. */
        const int count = epoll_wait(loop->epoll_fd, &event, 1, has_mail ? 0 : timeout_ms(timeout_ns));
        sleep_flag_lower(&loop->sleeper.asleep);
        if (count == 1) {
            struct watch *watch = event.data.ptr;
            watch->ready(watch);
        }
    }
    sanitizer_hide_thread(false);
    return NULL;
}

static void clear_wake(struct watch *watch)
{
    sleeper_clear(&container_of(watch, struct event_loop, wake)->sleeper);
}

int loop_open(struct event_loop *loop)
{
    loop->mailbox.owner = &loop->sleeper;
    list_init(&loop->timers);
    loop->epoll_fd = sleeper_open(&loop->sleeper, true) == 0 ? epoll_create1(EPOLL_CLOEXEC) : -1;
    if (loop->epoll_fd < 0)
        return refuse_errno("cannot make the control thread's descriptors");
    loop->wake = (struct watch){loop->sleeper.fd, clear_wake};
    return loop_watch(loop, &loop->wake, EPOLLIN);
}

int loop_start(struct event_loop *loop, const cpu_set_t *cpus)
{
    int result = thread_start(&loop->thread, "peal-control", cpus, run, loop);

    /* A seccomp filter may forbid setting an affinity, and this thread can do without one. */
    if (cpus && (result == -EPERM || result == -ENOSYS || result == -EINVAL))
        result = thread_start(&loop->thread, "peal-control", NULL, run, loop);
    loop->has_thread = result == 0;
    return result;
}

struct call {
    struct mailbox_message message;
    void (*function)(void *argument);
    void *argument;
    sem_t done;
};

static void run_call(struct mailbox_message *message)
{
    struct call *call = container_of(message, struct call, message);

    call->function(call->argument);
    sem_post(&call->done);
}

void loop_call(struct event_loop *loop, void (*function)(void *argument), void *argument)
{
    struct call call = {.message.run = run_call, .function = function, .argument = argument};

    if (!loop->has_thread) {
        function(argument);
        return;
    }
    sem_init(&call.done, 0, 0);
    mailbox_post(&loop->mailbox, &call.message);
    while (sem_wait(&call.done) != 0)
        continue;
    sem_destroy(&call.done);
}

static void set_stopping(void *loop)
{
    ((struct event_loop *)loop)->stopping = true;
}

void loop_stop(struct event_loop *loop)
{
    if (!loop->has_thread)
        return;
    loop_call(loop, set_stopping, loop);
    pthread_join(loop->thread, NULL);
    loop->has_thread = false;
}

void loop_close(struct event_loop *loop)
{
    if (loop->epoll_fd >= 0)
        close(loop->epoll_fd);
    sleeper_close(&loop->sleeper);
}
