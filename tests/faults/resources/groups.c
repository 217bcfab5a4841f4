/* The scene of a group of two. The second rank joins again for as long as the first keeps failing. */
#include "tests/faults/resources/scenes.h"
#include "tests/support/concurrent.h"

#include <stdio.h>
#include <unistd.h>

static char hosts[128];
static struct worker second;
static atomic_bool is_over;
static struct memory offered;

static int join_and_share(struct peal_runtime *runtime, uint32_t rank, struct peal_region region,
                          struct peal_group **group)
{
    struct peal_remote remotes[2];
    int result = peal_group_open(
        runtime, PEAL_GROUP_OPTIONS(.rank = rank, .hosts = hosts, .timeout_ns = PATIENCE_NS), group);

    if (result < 0)
        return result;
    /* After the barrier, both ranks hold all that they are going to. */
    if ((result = peal_group_share(*group, region, remotes, PATIENCE_NS)) == 0 &&
        (result = peal_group_barrier(*group, NULL, 0, PATIENCE_NS)) == 0) {
        CHECK(rank == 1 || remotes[1].id != 0);
        return 0;
    }

    const struct message message = message_save();
    peal_group_close(*group);
    return peal_set_error(result, message.text);
}

static void be_second(void *argument)
{
    (void)argument;
    while (!is_over) {
        struct peal_group *group;

        if (join_and_share(stage.peer, 1, offered.region, &group) < 0)
            continue;
        while (!is_over && peal_group_status(group, 0) == 0)
            test_sleep(PEAL_MILLISECOND / 10);
        peal_group_close(group);
    }
}

static void set_group(void)
{
    snprintf(hosts, sizeof hosts, "shm://peal-test-%d-0,shm://peal-test-%d-1", (int)getpid(), (int)getpid());
    stage_open_peer(SPARED);
    offered = end_alloc(&(struct end){.runtime = stage.peer}, 64, REMOTE_ALL | PEAL_SHARED);
    is_over = false;
    thread_side = SPARED;
    worker_start(&second, be_second, NULL);
    thread_side = OURS;
}

static int join_first(void)
{
    struct peal_group *group;

    return join_and_share(stage.runtime, 0, (struct peal_region){0}, &group);
}

static void strike_group(void)
{
    is_over = true;
    worker_join(&second, NULL);
}

const struct scene group_scenes[] = {
    {"join a group", set_group, join_first, .on_shm = "memfd_create", .strike = strike_group,
     .is_called_first = true},
    {0},
};
