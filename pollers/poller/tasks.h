/*
 * A poller's tasks: the application's functions, timers and descriptors.
 *
 * Any thread takes a slot from a lock-free stack, fills it in, and mails it to the poller. Whoever then
 * clears the task's `open` has ended it: a stopper, who mails it again, or the poller, for a task's only
 * call. The poller puts the slot back. Slots never move, so any thread may check any handle.
 */
#pragma once

#include <peal/task.h>

#include "pollers/state/poller.h"

/* A task's id is a generation, above its poller's index, above its slot's index, which is never 0. */
enum {
    TASK_INDEX_BITS = 20,
    TASK_POLLER_BITS = 8,
    TASKS_MAX = 1000000,
};

INLINE uint32_t task_poller_index(uint64_t id)
{
    return (uint32_t)(id >> TASK_INDEX_BITS) & ((1 << TASK_POLLER_BITS) - 1);
}

/* Any thread. The options have been checked, and `handle` is set before the poller can call the task. */
int task_start(struct poller *poller, const struct peal_task_options *options, struct peal_task *handle);

enum task_end {
    TASK_WAS_OVER,  /* somebody else ended it, and may have left its last call running */
    TASK_STOPPED,   /* this call did, and may have left its last call running */
    TASK_CANCELLED, /* it was to be called once, and now never will be */
};

/* Any thread. Once task_is_running() has then been false, the task's function is done with for good. */
enum task_end task_stop(const struct poller *poller, uint64_t id);
bool task_is_running(const struct poller *poller, uint64_t id);

/* On the poller, which must have a task. Makes the calls that are due, and returns whether any was busy. */
bool tasks_call(struct poller *poller);
/* On the poller. When its first timer is due, or NEVER. */
int64_t tasks_next_due_ns(const struct poller *poller);

void tasks_close(struct poller *poller);
