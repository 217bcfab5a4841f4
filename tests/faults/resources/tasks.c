/* The scene of a poller's first task, which makes the poller's table of tasks. */
#include "tests/faults/resources/scenes.h"

#include <stdatomic.h>

static int note_call(struct peal_queue *local, void *has_run)
{
    (void)local;
    *(atomic_bool *)has_run = true;
    return 0;
}

static int start_task(void)
{
    atomic_bool has_run = false;
    const int result =
        peal_task_start(stage.runtime, PEAL_TASK_OPTIONS(.function = note_call, .context = &has_run), NULL);

    AWAIT(result < 0 || has_run, continue);
    return result;
}

const struct scene task_scenes[] = {
    {"start a task", stage_open, start_task, .on_shm = "epoll_create1", .on_nic = "epoll_create1"},
    {0},
};
