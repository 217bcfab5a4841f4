/* The control thread's loop, on its own. */
#include "tests/support/suite.h"
#include "verbs/net/event_loop.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

static struct control control;
static struct timer timer;
static struct watch watch;
static bool has_expired, was_read, came_between;

static void expire(struct timer *expired)
{
    (void)expired;
    has_expired = true;
}

static void read_once(struct watch *readable)
{
    control_unwatch(&control, readable);
    was_read = true;
}

static void make_both_due(struct note *note)
{
    (void)note;
    timer_start(&control, &timer, 0, expire);
    watch = (struct watch){eventfd(1, EFD_CLOEXEC), read_once};
    OK(control_watch(&control, &watch, EPOLLIN));
}

static void look(struct note *note)
{
    (void)note;
    came_between = has_expired && was_read;
}

/* Heartbeats are a timer and descriptors, and each channel that closes is several notes. */
Test(control, timers_and_descriptors_do_not_wait_for_a_queue_of_notes)
{
    struct note notes[8];

    OK(control_open(&control));
    for (size_t i = 0; i < COUNT_OF(notes); i++) {
        notes[i].run = i == 0 ? make_both_due : look;
        mailbox_post(&control.mailbox, &notes[i]);
    }
    OK(control_start(&control, NULL));
    control_stop(&control);
    CHECK(came_between);
    close(watch.fd);
    control_close(&control);
}
