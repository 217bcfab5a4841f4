/* The host, or a fork, keeps liburcu's grace periods from ending. Nothing of peal's may wait for one. */
#include "tests/faults/host/traffic.h"

#include <unistd.h>
#include <urcu/urcu-bp.h>

/* A closed queue holds a descriptor until it is freed, which its pollers must first be known to allow. */
static void open_and_close_a_queue(struct peal_runtime *runtime, bool must_be_freed)
{
    const int64_t before = census_take().of[DESCRIPTORS];
    struct peal_queue *queue;

    OK(peal_queue_open(runtime, PEAL_QUEUE_OPTIONS(.flags = PEAL_WITH_RINGS), &queue));
    CHECK(census_take().of[DESCRIPTORS] > before);
    peal_queue_close(queue);
    if (must_be_freed)
        UNTIL(census_take().of[DESCRIPTORS] == before, (void)0);
    else
        test_sleep(5 * GLANCE_NS);
}

static void live_a_runtimes_life(void *argument)
{
    struct server server = {0};

    (void)argument;
    alarm(2 * PATIENCE_NS / PEAL_SECOND);
    server.runtime = RUNTIME();
    open_and_close_a_queue(server.runtime, true);
    server_start(&server);
    visit(server.runtime, server.address);
    server_stop(&server);
    peal_close(server.runtime);
}

Test(grace, a_runtime_lives_and_ends_inside_one_of_the_hosts_read_sections)
{
    urcu_bp_read_lock();
    live_a_runtimes_life(NULL);
    urcu_bp_read_unlock();
}

/* Only a look at its read section can vouch for a direct poller whose thread is busy elsewhere. */
Test(grace, a_queue_is_freed_beside_a_direct_poller_that_nobody_steps)
{
    struct peal_runtime *runtime = RUNTIME(.direct_pollers = 1);
    struct peal_listener *listener;
    struct peal_queue *local;

    alarm(2 * PATIENCE_NS / PEAL_SECOND);
    OK(peal_queue_open(runtime, NULL, &local));
    open_and_close_a_queue(runtime, true);

    urcu_bp_read_lock();
    open_and_close_a_queue(runtime, false);
    /* These need the control thread. */
    OK(peal_listen(runtime, test_address(), PEAL_CHANNEL_OPTIONS(.queue = local), &listener));
    peal_listener_close(listener);
    peal_close(runtime);
    urcu_bp_read_unlock();
}

struct holder {
    void (*hold)(void);
    void (*release)(void);
    atomic_bool holds;
    atomic_bool stop;
};

static void hold(void *argument)
{
    struct holder *holder = argument;

    holder->hold();
    holder->holds = true;
    while (!holder->stop)
        test_sleep(PEAL_MILLISECOND);
    holder->release();
}

/* The thread stands for one of peal's own, which a fork can catch at any point. */
static void fork_beside(struct holder holder)
{
    struct worker worker;

    peal_close(RUNTIME());
    worker_start(&worker, hold, &holder);
    UNTIL(holder.holds, (void)0);
    CHECK_EQ(child_join(child_start(live_a_runtimes_life, NULL)), 0);
    holder.stop = true;
    worker_join(&worker, NULL);
}

Test(forks, a_child_inherits_a_read_section_that_nobody_will_leave)
{
    fork_beside((struct holder){.hold = urcu_bp_read_lock, .release = urcu_bp_read_unlock});
}

Test(forks, a_child_inherits_liburcus_locks_held)
{
    fork_beside((struct holder){.hold = urcu_bp_before_fork, .release = urcu_bp_after_fork_parent});
}

/* As liburcu tells a host to. It would deadlock if peal did the same in a fork handler. */
Test(forks, the_host_brackets_its_fork_for_liburcu)
{
    struct peal_runtime *runtime = RUNTIME();

    alarm(2 * PATIENCE_NS / PEAL_SECOND);
    urcu_bp_before_fork();
    const pid_t child = fork();
    if (child == 0) {
        urcu_bp_after_fork_child();
        live_a_runtimes_life(NULL);
        _exit(0);
    }
    urcu_bp_after_fork_parent();
    CHECK_EQ(child_join(child), 0);
    peal_close(runtime);
}
