/* The control thread's loop: notes, timers and descriptors. */
#include "verbs/net/event_loop.h"

#include <semaphore.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "pollers/poller/thread.h"
#include "ring/base/clock.h"
#include "ring/base/sanitizer.h"
#include "verbs/base/error.h"

int control_watch(struct control *control, struct watch *watch, uint32_t events)
{
    struct epoll_event event = {.events = events, .data.ptr = watch};

    if (epoll_ctl(control->epoll_fd, EPOLL_CTL_ADD, watch->fd, &event) != 0)
        return refuse_errno("cannot add a descriptor to the control thread's epoll set");
    return 0;
}

/* Closing is not enough: a forked child may hold the descriptor too. */
void control_unwatch(struct control *control, const struct watch *watch)
{
    if (watch->fd >= 0)
        (void)epoll_ctl(control->epoll_fd, EPOLL_CTL_DEL, watch->fd, NULL);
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

void timer_start(struct control *control, struct timer *timer, int64_t timeout_ns,
                 void (*expire)(struct timer *timer))
{
    struct list *after = &control->timers;

    timer_cancel(timer);
    timer->deadline_ns = deadline_after(timeout_ns);
    timer->expire = expire;
    /* From the end, which is where nearly every timer belongs. */
    while (after->previous != &control->timers && timer_in(after->previous)->deadline_ns > timer->deadline_ns)
        after = after->previous;
    list_append(after, &timer->node);
}

/* Returns the time until the next one. */
static int64_t expire_timers(struct control *control)
{
    const int64_t now_ns = clock_now_ns();

    while (!list_is_empty(&control->timers)) {
        struct timer *timer = timer_in(control->timers.next);
        void (*expire)(struct timer *) = timer->expire;
        if (timer->deadline_ns > now_ns)
            return timer->deadline_ns - now_ns;
        timer_cancel(timer);
        expire(timer);
    }
    return -1;
}

/* Runs the oldest note, of `taken` or else of the mailbox, and returns the rest. */
static struct note *run_one_note(struct control *control, struct note *taken)
{
    struct note *note = taken ? taken : mailbox_take(&control->mailbox);
    struct note *rest = note ? note->next : NULL;

    if (note)
        note->run(note);
    return rest;
}

/* Notes, timers and descriptors take turns, so that heartbeats go on while thousands of channels close. */
static void *run(void *argument)
{
    struct control *control = argument;

    sanitizer_hide_thread(true);
    for (struct note *taken = NULL; (taken = run_one_note(control, taken)) || !control->stopping;) {
        const int64_t timeout_ns = expire_timers(control);
        struct epoll_event event;
        sleep_flag_raise(&control->sleeper.asleep);
        const bool has_notes = taken || mailbox_has_mail(&control->mailbox);
        /* One at a time, since handling one may free the watch of another. */
        const int count = epoll_wait(control->epoll_fd, &event, 1, has_notes ? 0 : timeout_ms(timeout_ns));
        sleep_flag_lower(&control->sleeper.asleep);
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
    sleeper_clear(&container_of(watch, struct control, wake)->sleeper);
}

int control_open(struct control *control)
{
    control->mailbox.owner = &control->sleeper;
    list_init(&control->timers);
    control->epoll_fd = sleeper_open(&control->sleeper, true) == 0 ? epoll_create1(EPOLL_CLOEXEC) : -1;
    if (control->epoll_fd < 0)
        return refuse_errno("cannot make the control thread's descriptors");
    control->wake = (struct watch){control->sleeper.fd, clear_wake};
    return control_watch(control, &control->wake, EPOLLIN);
}

int control_start(struct control *control, const cpu_set_t *cpus)
{
    int result = thread_start(&control->thread, "peal-control", cpus, run, control);

    /* A filter may forbid setting an affinity, and this one is only a wish. */
    if (cpus && (result == -EPERM || result == -ENOSYS || result == -EINVAL))
        result = thread_start(&control->thread, "peal-control", NULL, run, control);
    control->has_thread = result == 0;
    return result;
}

struct call {
    struct note note;
    void (*function)(void *argument);
    void *argument;
    sem_t done;
};

static void run_call(struct note *note)
{
    struct call *call = container_of(note, struct call, note);

    call->function(call->argument);
    sem_post(&call->done);
}

void control_call(struct control *control, void (*function)(void *argument), void *argument)
{
    struct call call = {.note.run = run_call, .function = function, .argument = argument};

    if (!control->has_thread) {
        function(argument);
        return;
    }
    sem_init(&call.done, 0, 0);
    mailbox_post(&control->mailbox, &call.note);
    while (sem_wait(&call.done) != 0)
        continue;
    sem_destroy(&call.done);
}

static void set_stopping(void *control)
{
    ((struct control *)control)->stopping = true;
}

void control_stop(struct control *control)
{
    if (!control->has_thread)
        return;
    control_call(control, set_stopping, control);
    pthread_join(control->thread, NULL);
    control->has_thread = false;
}

void control_close(struct control *control)
{
    if (control->epoll_fd >= 0)
        close(control->epoll_fd);
    sleeper_close(&control->sleeper);
}
