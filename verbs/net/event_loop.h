/* The control thread: an event loop for all that is too slow for a poller. */
#ifndef PEAL_VERBS_NET_EVENT_LOOP_H
#define PEAL_VERBS_NET_EVENT_LOOP_H

#include <pthread.h>
#include <sched.h>

#include "ring/base/list.h"
#include "ring/mailbox.h"

struct watch {
    int fd;
    void (*ready)(struct watch *watch);
};

/* All zeroes is one that is not running. */
struct timer {
    struct list node;
    int64_t deadline_ns;
    void (*expire)(struct timer *timer);
};

struct control {
    struct sleeper sleeper;
    struct mailbox mailbox;
    struct list timers; /* soonest first */
    int epoll_fd;
    struct watch wake;
    pthread_t thread;
    bool has_thread;
    bool stopping;
};

/* Either way, control_close() may follow. */
int control_open(struct control *control);
int control_start(struct control *control, const cpu_set_t *cpus);
/* Afterwards the caller stands in for the control thread. */
void control_stop(struct control *control);
void control_close(struct control *control);

/* Any thread. */
int control_watch(struct control *control, struct watch *watch, uint32_t events);
/* Runs a function on the control thread, and waits for it. */
void control_call(struct control *control, void (*function)(void *argument), void *argument);

/* The control thread. Each is harmless if there is nothing to undo. */
void control_unwatch(struct control *control, const struct watch *watch);
void timer_cancel(struct timer *timer);
void timer_start(struct control *control, struct timer *timer, int64_t timeout_ns,
                 void (*expire)(struct timer *timer));

#endif
