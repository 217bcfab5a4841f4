/*
 * The applications' work on pollers: single calls, timers, and tasks for every pass or for a descriptor.
 * Workers, handlers and tasks start, signal and stop them, often the same one at once.
 */
#include <sys/eventfd.h>
#include <unistd.h>

#include "tests/stress/simulation/model.h"

enum {
    TASKS_PER_RUN = 400, /* fewer than max_tasks, so no start may be refused */
    LIVE_TASKS_MAX = 4,  /* on a node */
};

enum task_kind {
    TASK_CALL, /* once, in the next pass */
    TASK_TIMER,
    TASK_PERIODIC,
    TASK_READABLE,
    TASK_POLLING, /* in every pass, with a descriptor to wake for */
    TASK_KINDS,
};

static struct task {
    struct node *node;
    uint32_t poller;
    enum task_kind kind;
    const struct fiber *starter;
    struct peal_task handle;
    int64_t start_ns, delay_ns;
    int fd;
    enum stage stage; /* ended once a stop has said that its context is free */
    uint32_t calls;
    bool is_started, is_signalled, was_stopped;
    const struct fiber *caller; /* while it is in its function */
} tasks[TASKS_PER_RUN];
static uint32_t task_count;

/* clang-format off */
#define EACH_TASK(it) struct task *(it) = tasks; (it) < tasks + task_count; (it)++
/* clang-format on */

static bool is_once(const struct task *task)
{
    return task->kind <= TASK_TIMER;
}

static bool has_descriptor(const struct task *task)
{
    return task->kind >= TASK_READABLE;
}

static bool is_owed_call(const struct task *task)
{
    return task->stage == STAGE_LIVE && (has_descriptor(task) ? task->is_signalled : task->calls == 0);
}

static void check_call(const struct task *task, struct peal_queue *local)
{
    struct queue *queue = &task->node->locals[task->poller];

    REQUIRE(task->stage != STAGE_ENDED, "tasks: task %td was called after its end", task - tasks);
    REQUIRE(task->handle.id && (!queue->handle || queue->handle == local) && !task->caller,
            "tasks: task %td was called without its handle, or off its poller", task - tasks);
    queue->handle = local;
    REQUIRE(!is_once(task) || task->calls == 0, "tasks: task %td was called twice", task - tasks);
    REQUIRE(clock_ns >= task->start_ns + task->delay_ns * (task->calls + 1),
            "tasks: the timer of task %td was early", task - tasks);
    REQUIRE(task->kind != TASK_READABLE || task->is_signalled,
            "tasks: task %td was called for a descriptor that is not readable", task - tasks);
    for (const struct task *earlier = tasks; earlier < task && task->kind == TASK_CALL; earlier++)
        REQUIRE(earlier->kind != TASK_CALL || earlier->starter != task->starter ||
                    earlier->node != task->node || earlier->poller != task->poller || !is_owed_call(earlier),
                "order: task %td was called before task %td", task - tasks, earlier - tasks);
}

/* A task shares the stream of its poller's handlers, and like them needs no flush. */
static void submit_from(const struct task *task)
{
    struct queue *queue = &task->node->locals[task->poller];
    struct op *unflushed = queue->unflushed;

    for (EACH_END(end)) {
        if (end->node == task->node && end->poller == task->poller && !end->is_moving &&
            end->delivery == TO_HANDLER && end->is_ready && end->stage < STAGE_REFUSING && one_in(2)) {
            census->submits_by_tasks += submit(stream_of(end, HANDLER_STREAM, moves_follow(end)), 1);
            break;
        }
    }
    queue->unflushed = unflushed;
}

static int run_task(struct peal_queue *local, void *context)
{
    struct task *task = context;
    const bool had_cause = is_owed_call(task);
    eventfd_t count;

    check_call(task, local);
    task->calls++;
    if (task->is_signalled)
        REQUIRE(eventfd_read(task->fd, &count) == 0, "simulator: an eventfd lost its count");
    census->timer_calls += task->delay_ns > 0;
    census->descriptor_calls += task->is_signalled;
    census->single_calls += task->kind == TASK_CALL;
    task->is_signalled = false;
    if (!had_cause && !one_in(64))
        return 0;

    TRACE("task %td is called", task - tasks);
    trace_mix((uint64_t)(task - tasks));
    task->caller = running;
    fiber_yield();
    if (world.phase == PHASE_CHAOS && one_in(2))
        submit_from(task);
    if (one_in(4))
        tasks_act(task->node, true);
    task->caller = NULL;
    return had_cause && one_in(2);
}

static void start(struct node *node)
{
    struct task *task = &tasks[task_count++];
    const enum task_kind kind = one_in(3) ? TASK_CALL : below(TASK_KINDS);

    *task = (struct task){node, between(1, node->pollers), kind, running, .start_ns = clock_ns};
    if (kind == TASK_TIMER || kind == TASK_PERIODIC)
        task->delay_ns = ONE_OF(20, 200, 2000) * schedule.tick_ns;
    if (has_descriptor(task))
        MUST(task->fd = eventfd(0, EFD_NONBLOCK));
    TRACE("task %td of kind %d starts on poller %u", task - tasks, kind, task->poller);

    const uint32_t flags =
        (has_descriptor(task) ? PEAL_WHEN_READABLE : 0U) | (kind == TASK_POLLING ? PEAL_EVERY_PASS : 0U);
    MUST(peal_task_start(node->runtime,
                         PEAL_TASK_OPTIONS(.flags = flags, .function = run_task, .context = task,
                                           .poller = task->poller, .fd = task->fd,
                                           .delay_ns = kind == TASK_TIMER ? task->delay_ns : 0,
                                           .period_ns = kind == TASK_PERIODIC ? task->delay_ns : 0),
                         &task->handle));
    task->is_started = true;
}

/* The first thread to be told that the task is over closes its descriptor, whose number is then reused. */
static void stop(struct task *task, int64_t timeout_ns)
{
    const enum stage stage = task->stage;

    TRACE("task %td is stopped", task - tasks);
    census->contested_stops += stage == STAGE_ENDING;
    advance(&task->stage, STAGE_ENDING);

    const int result = peal_task_stop(task->node->runtime, task->handle, timeout_ns);
    REQUIRE(result == -ESTALE || (result == 0 && stage < STAGE_REFUSING && !task->was_stopped) ||
                result == -ETIME,
            "stale handles: stopping task %td gave %d", task - tasks, result);
    REQUIRE(result != 0 || !is_once(task) || task->calls == 0, "tasks: task %td was called and cancelled",
            task - tasks);
    task->was_stopped |= result == 0;
    if (result == -ETIME)
        return;
    REQUIRE(!task->caller || task->caller == running, "tasks: task %td is over, and still in its function",
            task - tasks);
    if (has_descriptor(task) && task->stage != STAGE_ENDED)
        close(task->fd);
    task->stage = STAGE_ENDED;
}

static bool is_live(const struct task *task)
{
    return task->stage != STAGE_ENDED && !(is_once(task) && task->calls > 0);
}

void tasks_act(struct node *node, bool is_in_handler)
{
    const bool takes_ended = one_in(8);
    struct task *chosen = NULL;
    uint32_t seen = 0, live = 0;

    if (world.phase != PHASE_CHAOS)
        return;
    for (EACH_TASK(task)) {
        live += task->node == node && is_live(task);
        if (task->node == node && task->is_started && (takes_ended || is_live(task)) && one_in(++seen))
            chosen = task;
    }
    if (chosen && has_descriptor(chosen) && chosen->stage == STAGE_LIVE && one_in(2))
        chosen->is_signalled = eventfd_write(chosen->fd, 1) == 0;
    else if (chosen && one_in(2))
        stop(chosen, is_in_handler ? 0 : ONE_OF(0, 50) * schedule.tick_ns);
    else if (task_count < TASKS_PER_RUN && live < LIVE_TASKS_MAX)
        start(node);
}

bool tasks_are_over(void)
{
    bool are_over = true;

    for (EACH_TASK(task)) {
        if (task->node->is_dead || task->stage == STAGE_ENDED)
            continue;
        if (task->is_started && !is_owed_call(task))
            stop(task, 0);
        are_over = false;
    }
    return are_over;
}
