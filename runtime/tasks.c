/* The public calls for tasks: checks their arguments, and waits for a last call. Any thread. */
#include "pollers/poller/tasks.h"

#include "ring/base/cancel.h"
#include "ring/base/sanitizer.h"
#include "runtime/config/bounds.h"
#include "runtime/control/state.h"
#include "verbs/base/error.h"
#include "verbs/base/handlers.h"
#include "verbs/base/sized.h"

_Static_assert(POLLERS_MAX <= 1 << TASK_POLLER_BITS && TASKS_MAX + 1 < 1 << TASK_INDEX_BITS, "ids fit");

static int check_options(const struct peal_task_options *options)
{
    const uint32_t known_flags = PEAL_EVERY_PASS | PEAL_WHEN_READABLE;

    if (!options->function)
        return refuse(EINVAL, "the task's function is NULL");
    if (options->flags & ~known_flags)
        return refuse(EINVAL, "flags is %#x, and must have no bit outside %#x", options->flags, known_flags);
    if (options->delay_ns < 0 || options->period_ns < 0)
        return refuse(EINVAL, "a task's delay_ns and period_ns must not be negative");
    if (options->fd != 0 && !(options->flags & PEAL_WHEN_READABLE))
        return refuse(EINVAL, "fd is %d, but flags lacks PEAL_WHEN_READABLE", options->fd);
    if (options->delay_ns > 0 && options->period_ns == 0 && options->flags != 0)
        return refuse(EINVAL, "delay_ns does not put off the calls that a task's flags ask for; with a flag, "
                              "it needs period_ns");
    return 0;
}

/* Of several pollers that this thread steps, the one whose handler it is in. */
static struct poller *default_poller(const struct poller_set *set)
{
    struct poller *mine = NULL;

    for (uint32_t i = 0; i < set->poller_count; i++)
        if (poller_is_mine(&set->pollers[i]) && (!mine || set->pollers[i].local->handler_mask))
            mine = &set->pollers[i];
    return mine ? mine : set->pollers;
}

int peal_task_start(struct peal_runtime *runtime, const struct peal_task_options *given,
                    struct peal_task *task)
{
    struct peal_task_options options = {0};
    struct poller *poller = NULL;
    int result = runtime_check(runtime);

    if (result == 0 && given)
        result = sized_read(&options, sizeof options, given, "peal_task_options");
    if (result == 0)
        result = check_options(&options);
    if (result == 0 && options.poller)
        result = runtime_poller(runtime, options.poller, &poller);
    if (result < 0)
        return result;
    return task_start(poller ? poller : default_poller(&runtime->set), &options,
                      task ? task : &(struct peal_task){0});
}

static RARE int await_return(struct peal_runtime *runtime, const struct poller *poller, uint64_t id,
                             int64_t timeout_ns)
{
    PUT_OFF_CANCELLATION();
    const int64_t start_ns = clock_now_ns();

    for (int64_t now_ns = start_ns; task_is_running(poller, id); now_ns = clock_now_ns()) {
        if (now_ns >= deadline_from(start_ns, timeout_ns)) {
            error_set("the task is stopped, but its last call is still running: call again");
            return -ETIME;
        }
        runtime_pause(runtime, now_ns - start_ns);
    }
    return 0;
}

int peal_task_stop(struct peal_runtime *runtime, struct peal_task task, int64_t timeout_ns)
{
    int result = runtime_check(runtime);

    if (result < 0)
        return result;

    /* An id whose poller is out of range is no other poller's either. */
    const struct poller *poller =
        &runtime->set.pollers[task_poller_index(task.id) % runtime->set.poller_count];
    const bool is_mine = poller_is_mine(poller);
    if (timeout_ns != 0 && !is_mine && (result = check_outside_handler()) < 0)
        return result;

    const enum task_end end = task_stop(poller, task.id);
    if (end != TASK_CANCELLED && !is_mine && task_is_running(poller, task.id) &&
        (result = await_return(runtime, poller, task.id, timeout_ns)) < 0)
        return result;
    sanitizer_order();
    if (end != TASK_WAS_OVER)
        return 0;
    error_set("the task has ended already, or is not this runtime's");
    return -ESTALE;
}
