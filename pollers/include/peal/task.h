/*
 * The application's own work on a poller. Include <peal.h>.
 *
 * A task is a function that one poller calls: once, on a timer, in every pass, or when a descriptor is
 * readable. Starting one takes no lock, nor does stopping one on its own poller or with a timeout of 0, so
 * both can be done for each I/O. Only a poller's first task maps memory, and only a task with a descriptor
 * makes system calls.
 */
#ifndef PEAL_TASK_H
#define PEAL_TASK_H

#include <peal/completion.h>

struct peal_runtime;

/** A task that has been started. Like any handle, it gives an error once the task has ended. */
struct peal_task {
    uint64_t id;
};

/**
 * Runs on its poller's thread, and is a handler in every respect: it may submit to `local`, what it submits
 * goes out in the same pass, and a slow call fails with -EDEADLK. Returns nonzero if it was busy. An adaptive
 * poller sleeps once neither it nor any of its tasks has been busy for `spin_ns`.
 */
typedef int peal_task_function(struct peal_queue *local, void *context);

enum peal_task_flags {
    /** Call it in every pass. A sleeping poller makes none, so give it a descriptor or a period too. */
    PEAL_EVERY_PASS = 1 << 0,
    /**
     * Call it while `fd` is readable, has hung up or has failed, and do not sleep meanwhile. A poller that is
     * awake asks the kernel every 100 microseconds, unless the task has PEAL_EVERY_PASS anyway.
     */
    PEAL_WHEN_READABLE = 1 << 1,
};

/**
 * When and where to call a function. With a flag or a period, the task is called for each of its reasons
 * until it is stopped. Otherwise it is called once, and ends.
 */
struct peal_task_options {
    uint32_t size;
    uint32_t flags; /**< From enum peal_task_flags. */
    peal_task_function *function;
    void *context;
    uint32_t poller;   /**< Default: the one that this thread steps, else the first. */
    int32_t fd;        /**< With PEAL_WHEN_READABLE. The task holds a copy of it until it is stopped. */
    int64_t delay_ns;  /**< From now until its timer is first due (`period_ns`). */
    int64_t period_ns; /**< Between later times. A poller that is late makes one call for all it missed. */
};

#define PEAL_TASK_OPTIONS(...) \
    (&(const struct peal_task_options){.size = sizeof(struct peal_task_options), __VA_ARGS__})

/**
 * Gives a poller a task, and wakes the poller. With only a function and a context, that is called once, in
 * the poller's next pass, and after those that this thread has given it before. The function sees all that
 * this thread did until now. `task` may be NULL, and is set before the first call.
 *
 * Tasks go on while peal_close() ends the channels. Each poller then makes the calls that are due, and drops
 * the rest.
 *
 * Returns 0; -EAGAIN if the poller has `max_tasks`; or another negative errno.
 *
 * Threads: any.
 */
PEAL_API int peal_task_start(struct peal_runtime *runtime, const struct peal_task_options *options,
                             struct peal_task *task);

/**
 * Ends a task. If another thread is in its function, waits up to `timeout_ns` for that call to return. It
 * needs no pass of the poller, and never waits on the poller's own thread, where a task may stop itself.
 *
 * Returns 0, or -ESTALE if the task had been stopped or had had its one call: in both cases the context is
 * free. After -ETIME the task is stopped, but its last call is still running: call again.
 *
 * Threads: any; a handler of another poller only with a timeout of 0.
 */
PEAL_API int peal_task_stop(struct peal_runtime *runtime, struct peal_task task, int64_t timeout_ns);

#endif
