/* Starts and stops tasks on any thread, and calls them on their poller. */
#include "pollers/poller/tasks.h"

#include <fcntl.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "pollers/channel/handler.h"
#include "ring/base/cancel.h"
#include "verbs/base/error.h"
#include "verbs/os/pages.h"
#include "verbs/os/process.h"
#include "verbs/os/random.h"

enum {
    GENERATION = 1 << (TASK_INDEX_BITS + TASK_POLLER_BITS),
    LOOK_NS = 100000, /* between two system calls for the descriptors, on a poller that is awake */
    EVENTS_PER_LOOK = 16,
};

struct task {
    CACHE_ALIGNED _Atomic uint64_t open; /* its id until it is ended, else 0 */
    _Atomic uint64_t below;              /* while free: the next id in the stack; 0 in a slot never used */

    /* Written by the thread that starts it. */
    struct poller *poller;
    uint64_t id;
    peal_task_function *function;
    void *context;
    int64_t period_ns;
    int64_t due_ns; /* NEVER without a timer. The poller moves it on. */
    int32_t fd; /* with PEAL_WHEN_READABLE: a copy of the application's, closed by whoever ends the task */
    uint8_t flags;
    struct mailbox_message start;
    struct mailbox_message stop;

    /* The poller's. */
    struct list node;    /* in `each_pass` */
    uint32_t heap_index; /* in `timers`, or 0 */
    bool is_listed;      /* `start` has arrived, and the slot has not been put back */
};

/* Made for a poller's first task, and kept until the poller closes. */
struct tasks {
    /* The top of a stack, as the id that its slot will have next. No slot comes back under the same id. */
    _Atomic uint64_t free;
    uint32_t last_index;
    size_t memory_bytes;
    struct alarm descriptors; /* an epoll set of the tasks' descriptors, itself in the poller's */

    /* Only the poller writes these. */
    CACHE_ALIGNED _Atomic uint64_t running; /* the task that it is calling, or about to; else 0 */
    struct list each_pass;                  /* with those to be called once without delay, oldest first */
    struct task **timers;                   /* a binary heap by `due_ns`, from index 1 */
    uint32_t timer_count;
    uint32_t watcher_count; /* tasks that are called only if a look finds their descriptor readable */
    int64_t look_ns;

    struct task slots[];
};

static uint32_t index_of(uint64_t id)
{
    return (uint32_t)id & ((1 << TASK_INDEX_BITS) - 1);
}

static bool is_once(const struct task *task)
{
    return task->flags == 0 && task->period_ns == 0;
}

static bool is_in_each_pass(const struct task *task)
{
    return task->flags & PEAL_EVERY_PASS || (is_once(task) && task->due_ns == NEVER);
}

/* Pairs with TABLE. NULL if the poller has never had a task. */
static struct tasks *table_of(const struct poller *poller)
{
    return load_acquire(&poller->tasks);
}

/* For the poller, once a task's mail has shown it the table. */
static struct tasks *own_table(const struct poller *poller)
{
    return load_relaxed(&poller->tasks);
}

static void look_now(struct alarm *alarm)
{
    container_of(alarm, struct tasks, descriptors)->look_ns = 0;
}

static void table_free(struct tasks *tasks)
{
    if (tasks->descriptors.fd >= 0)
        close(tasks->descriptors.fd);
    pages_free(tasks, tasks->memory_bytes);
}

/* Several threads may make a table at once. One is kept. */
static RARE int table_make(struct poller *poller)
{
    PUT_OFF_CANCELLATION();
    const size_t count = (size_t)poller->set->max_tasks + 1;
    const size_t bytes = sizeof(struct tasks) + count * (sizeof(struct task) + sizeof(struct task *));
    struct tasks *tasks = pages_reserve(bytes, "a poller's tasks");
    struct tasks *other = NULL;

    if (!tasks)
        return -ENOMEM;
    /* A random first generation tells this runtime's handles from another's. */
    store_relaxed(&tasks->free, random_u64() * GENERATION | (uint64_t)poller->index << TASK_INDEX_BITS | 1);
    tasks->last_index = poller->set->max_tasks;
    tasks->memory_bytes = bytes;
    tasks->timers = (void *)&tasks->slots[count];
    list_init(&tasks->each_pass);
    process_fill_standard_descriptors();
    tasks->descriptors = (struct alarm){epoll_create1(EPOLL_CLOEXEC), look_now};

    int result =
        tasks->descriptors.fd < 0 ? refuse_errno("cannot make the epoll set of a poller's tasks") : 0;
    if (result == 0 && poller->epoll_fd >= 0)
        result = alarm_watch(poller->epoll_fd, &tasks->descriptors);
    /* TABLE: the table is built before it can be found. Pairs with table_of(). */
    if (result < 0 || !atomic_compare_exchange_strong_explicit(&poller->tasks, &other, tasks,
                                                               memory_order_release, memory_order_relaxed))
        table_free(tasks);
    return result;
}

void tasks_close(struct poller *poller)
{
    struct tasks *tasks = own_table(poller);

    if (!tasks)
        return;
    /* Slots are first used in order. */
    for (uint32_t i = 1; i <= tasks->last_index && tasks->slots[i].id != 0; i++)
        if (load_relaxed(&tasks->slots[i].open) && tasks->slots[i].flags & PEAL_WHEN_READABLE)
            close(tasks->slots[i].fd);
    table_free(tasks);
}

static struct task *slot_take(struct tasks *tasks)
{
    for (;;) {
        /* Pairs with FREE. */
        uint64_t id = load_acquire(&tasks->free);
        if (index_of(id) > tasks->last_index)
            return NULL;

        struct task *task = &tasks->slots[index_of(id)];
        const uint64_t below = load_relaxed(&task->below);
        if (atomic_compare_exchange_weak_explicit(&tasks->free, &id, below ? below : id + 1,
                                                  memory_order_relaxed, memory_order_relaxed)) {
            task->id = id;
            return task;
        }
    }
}

static void slot_put_back(struct tasks *tasks, struct task *task)
{
    const uint64_t next_id = task->id + GENERATION;
    uint64_t top = load_relaxed(&tasks->free);

    /* FREE: the slot's last user is done with it. Pairs with slot_take(). */
    do
        store_relaxed(&task->below, top);
    while (!atomic_compare_exchange_weak_explicit(&tasks->free, &top, next_id, memory_order_release,
                                                  memory_order_relaxed));
}

/* Puts a timer into the heap, moving the hole at `index` up or down to where the timer belongs. */
static void timer_place(struct tasks *tasks, struct task *task, uint32_t index)
{
    struct task **heap = tasks->timers;

    for (; index > 1 && heap[index / 2]->due_ns > task->due_ns; index /= 2)
        (heap[index] = heap[index / 2])->heap_index = index;
    for (uint32_t child; (child = 2 * index) <= tasks->timer_count; index = child) {
        child += child < tasks->timer_count && heap[child + 1]->due_ns < heap[child]->due_ns;
        if (heap[child]->due_ns >= task->due_ns)
            break;
        (heap[index] = heap[child])->heap_index = index;
    }
    (heap[index] = task)->heap_index = index;
}

static void timer_remove(struct tasks *tasks, struct task *task)
{
    struct task *last = tasks->timers[tasks->timer_count--];

    if (last != task)
        timer_place(tasks, last, task->heap_index);
    task->heap_index = 0;
}

static void take_start(struct mailbox_message *message)
{
    struct task *task = container_of(message, struct task, start);
    struct tasks *tasks = own_table(task->poller);

    task->is_listed = true;
    task->poller->task_count++;
    tasks->watcher_count += task->flags == PEAL_WHEN_READABLE;
    if (task->due_ns != NEVER)
        timer_place(tasks, task, ++tasks->timer_count);
    if (is_in_each_pass(task)) {
        list_append(&tasks->each_pass, &task->node);
        task->poller->pass_task_count++;
    }
}

static void retire(struct task *task)
{
    struct tasks *tasks = own_table(task->poller);

    task->is_listed = false;
    task->poller->task_count--;
    tasks->watcher_count -= task->flags == PEAL_WHEN_READABLE;
    if (task->heap_index)
        timer_remove(tasks, task);
    if (is_in_each_pass(task)) {
        list_remove(&task->node);
        task->poller->pass_task_count--;
    }
    slot_put_back(tasks, task);
}

static void take_stop(struct mailbox_message *message)
{
    retire(container_of(message, struct task, stop));
}

/*
 * Watches a copy of the descriptor. Of two threads that stop a task, the one that has nothing to do returns
 * first, and may close the application's descriptor and reuse its number before the other has unwatched it.
 */
static OUT_OF_LINE int watch(const struct tasks *tasks, struct task *task, int fd)
{
    PUT_OFF_CANCELLATION();
    struct epoll_event event = {.events = EPOLLIN, .data.u32 = index_of(task->id)};

    task->fd = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (task->fd >= 0 && epoll_ctl(tasks->descriptors.fd, EPOLL_CTL_ADD, task->fd, &event) == 0)
        return 0;

    const int result =
        refuse_errno("cannot watch descriptor %d, which must be open and of a kind that epoll takes", fd);
    if (task->fd >= 0)
        close(task->fd);
    return result;
}

static OUT_OF_LINE void unwatch(const struct tasks *tasks, const struct task *task)
{
    PUT_OFF_CANCELLATION();

    alarm_unwatch(tasks->descriptors.fd, &(struct alarm){.fd = task->fd});
    close(task->fd);
}

int task_start(struct poller *poller, const struct peal_task_options *options, struct peal_task *handle)
{
    int result = 0;
    struct tasks *tasks;

    while (unlikely(!(tasks = table_of(poller))))
        if ((result = table_make(poller)) < 0)
            return result;

    struct task *task = slot_take(tasks);
    if (!task) {
        error_set("the poller has max_tasks already; a stopped task counts until the poller's next pass");
        return -EAGAIN;
    }
    if (options->flags & PEAL_WHEN_READABLE && (result = watch(tasks, task, options->fd)) < 0) {
        slot_put_back(tasks, task);
        return result;
    }

    const int64_t delay_ns = options->delay_ns ? options->delay_ns : options->period_ns;
    task->poller = poller;
    task->function = options->function;
    task->context = options->context;
    task->period_ns = options->period_ns;
    task->due_ns = delay_ns ? MIN(deadline_after(delay_ns), NEVER - 1) : NEVER;
    task->flags = (uint8_t)options->flags;
    task->start.run = take_start;
    task->stop.run = take_stop;
    handle->id = task->id;
    store_relaxed(&task->open, task->id);
    mailbox_post(&poller->mailbox, &task->start);
    return 0;
}

static bool claim(struct task *task, uint64_t id)
{
    return atomic_compare_exchange_strong_explicit(&task->open, &id, 0, memory_order_relaxed,
                                                   memory_order_relaxed);
}

/* Whatever gave the caller the handle has also shown it the task's fields. */
enum task_end task_stop(const struct poller *poller, uint64_t id)
{
    struct tasks *tasks = table_of(poller);

    if (!tasks || index_of(id) - 1 >= tasks->last_index || !claim(&tasks->slots[index_of(id)], id))
        return TASK_WAS_OVER;

    struct task *task = &tasks->slots[index_of(id)];
    const enum task_end end = is_once(task) ? TASK_CANCELLED : TASK_STOPPED;
    if (task->flags & PEAL_WHEN_READABLE)
        unwatch(tasks, task);
    mailbox_post(&task->poller->mailbox, &task->stop);
    return end;
}

bool task_is_running(const struct poller *poller, uint64_t id)
{
    const struct tasks *tasks = table_of(poller);

    /* STOP: pairs with CALL. Either the poller finds the task ended, or this finds it running. */
    atomic_thread_fence(memory_order_seq_cst);
    /* Pairs with RETURN. */
    return tasks && id != 0 && load_acquire(&tasks->running) == id;
}

/* Both stores to `running` release: a stopper may miss the 0 between two calls, and see the next id. */
static bool call(struct tasks *tasks, struct task *task)
{
    store_release(&tasks->running, task->id);
    /* CALL: pairs with STOP. */
    atomic_thread_fence(memory_order_seq_cst);

    const bool is_open = is_once(task) ? claim(task, task->id) : load_relaxed(&task->open) != 0;
    sanitizer_order();
    const bool is_busy = is_open && task->function(task->poller->local, task->context) != 0;
    sanitizer_order();
    /* RETURN: the function is done with its context. Pairs with task_is_running(). */
    store_release(&tasks->running, 0);
    if (is_open && is_once(task))
        retire(task);
    return is_busy;
}

static bool call_timers(struct tasks *tasks, int64_t now_ns)
{
    bool is_busy = false;

    while (tasks->timer_count > 0 && tasks->timers[1]->due_ns <= now_ns) {
        struct task *task = tasks->timers[1];
        if (task->period_ns > 0) {
            task->due_ns = deadline_from(now_ns, task->period_ns - (now_ns - task->due_ns) % task->period_ns);
            timer_place(tasks, task, 1);
        } else {
            timer_remove(tasks, task);
        }
        is_busy |= !(task->flags & PEAL_EVERY_PASS) && call(tasks, task);
    }
    return is_busy;
}

static OUT_OF_LINE bool call_watchers(struct tasks *tasks, int64_t now_ns)
{
    PUT_OFF_CANCELLATION();
    struct epoll_event events[EVENTS_PER_LOOK];
    const int count = epoll_wait(tasks->descriptors.fd, events, EVENTS_PER_LOOK, 0);
    bool is_busy = false;

    tasks->look_ns = count == EVENTS_PER_LOOK ? now_ns : now_ns + LOOK_NS;
    for (int i = 0; i < count; i++) {
        struct task *task = &tasks->slots[events[i].data.u32];
        is_busy |= task->is_listed && task->flags == PEAL_WHEN_READABLE && call(tasks, task);
    }
    return is_busy;
}

/* A function's starts and stops wait in the mailbox, so only call() changes the lists here. */
bool tasks_call(struct poller *poller)
{
    struct tasks *tasks = own_table(poller);
    const struct list *last_cached = poller->local->cache.previous;
    bool is_busy = false;

    begin_handling(poller);
    if (tasks->timer_count > 0 || tasks->watcher_count > 0) {
        const int64_t now_ns = clock_now_ns();
        is_busy = call_timers(tasks, now_ns);
        if (tasks->watcher_count > 0 && now_ns >= tasks->look_ns)
            is_busy |= call_watchers(tasks, now_ns);
    }
    list_for_each (node, &tasks->each_pass)
        is_busy |= call(tasks, container_of(node, struct task, node));
    end_handling(poller);
    /* Whatever a function says, the poller must not sleep on what that function has submitted. */
    return is_busy || poller->active.first || poller->calls.first ||
           poller->local->cache.previous != last_cached;
}

int64_t tasks_next_due_ns(const struct poller *poller)
{
    const struct tasks *tasks = poller->task_count > poller->subscription_count ? own_table(poller) : NULL;

    return tasks && tasks->timer_count > 0 ? tasks->timers[1]->due_ns : NEVER;
}
