/* The control thread: an event loop for all that is too slow for a poller. It owns every watch and timer. */
#pragma once

#include <pthread.h>
#include <sched.h>

#include "ring/base/list.h"
#include "ring/mailbox.h"

struct watch {
    int fd;
    void (*ready)(struct watch *watch);
};

/* A timer of all zeroes is not running. */
struct timer {
    struct list node;
    int64_t deadline_ns;
    void (*expire)(struct timer *timer);
};

struct event_loop {
    struct sleeper sleeper;
    struct mailbox mailbox;
    struct list timers; /* soonest first */
    int epoll_fd;
    struct watch wake;
    pthread_t thread;
    bool has_thread;
    bool stopping;
};

/* loop_close() may follow even if this fails. */
int loop_open(struct event_loop *loop);
int loop_start(struct event_loop *loop, const cpu_set_t *cpus);
/* Afterwards the caller stands in for the control thread. */
void loop_stop(struct event_loop *loop);
void loop_close(struct event_loop *loop);

/* Any thread. */
int loop_watch(struct event_loop *loop, struct watch *watch, uint32_t events);
/* Runs a function on the control thread, and waits for it. */
void loop_call(struct event_loop *loop, void (*function)(void *argument), void *argument);

/* On the control thread. Unwatching or cancelling twice is harmless, and starting a timer again moves it. */
void loop_unwatch(struct event_loop *loop, const struct watch *watch);
void timer_cancel(struct timer *timer);
void timer_start(struct event_loop *loop, struct timer *timer, int64_t timeout_ns,
                 void (*expire)(struct timer *timer));
