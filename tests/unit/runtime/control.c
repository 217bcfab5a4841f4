/* The control thread's loop, on its own. */
#include "tests/support/suite.h"
#include "verbs/net/event_loop.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

static struct event_loop loop;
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
    loop_unwatch(&loop, readable);
    was_read = true;
}

static void make_both_due(struct mailbox_message *message)
{
    (void)message;
    timer_start(&loop, &timer, 0, expire);
    watch = (struct watch){eventfd(1, EFD_CLOEXEC), read_once};
    OK(loop_watch(&loop, &watch, EPOLLIN));
}

static void look(struct mailbox_message *message)
{
    (void)message;
    came_between = has_expired && was_read;
}

/* Heartbeats are a timer and descriptors, and each channel that closes is several messages. */
Test(loop, timers_and_descriptors_do_not_wait_for_a_queue_of_messages)
{
    struct mailbox_message messages[8];

    OK(loop_open(&loop));
    for (size_t i = 0; i < COUNT_OF(messages); i++) {
        messages[i].run = i == 0 ? make_both_due : look;
        mailbox_post(&loop.mailbox, &messages[i]);
    }
    OK(loop_start(&loop, NULL));
    loop_stop(&loop);
    CHECK(came_between);
    close(watch.fd);
    loop_close(&loop);
}
