/* The host forks while its threads, and peal's, are at work. */
#include "tests/faults/host/traffic.h"

#include <signal.h>
#include <unistd.h>

enum {
    FORKS = 4
};

static void do_nothing(void *argument)
{
    (void)argument;
}

static void execute(void *argument)
{
    (void)argument;
    execlp("true", "true", NULL);
    FAIL("cannot execute true");
}

static void linger(void *argument)
{
    (void)argument;
    pause();
}

/*
 * While a child lingers, the parent's pages are shared with it, and must still be the ones that a NIC uses.
 */
Test(forks, children_that_exit_execute_or_linger_leave_traffic_intact)
{
    struct traffic traffic;

    TRAFFIC_START(&traffic);
    for (int i = 0; i < FORKS; i++) {
        const pid_t lingerer = child_start(linger, NULL);

        CHECK_EQ(child_join(child_start(i % 2 ? execute : do_nothing, NULL)), 0);
        traffic_await_progress(&traffic);
        visit(traffic.runtime, traffic.server.address);
        CHECK_EQ(kill(lingerer, SIGKILL), 0);
        CHECK_EQ(child_join(lingerer), -SIGKILL);
    }
    traffic_stop(&traffic);
}

static void visit_the_parent(void *address)
{
    struct peal_runtime *runtime = RUNTIME();

    visit(runtime, address);
    peal_close(runtime);
}

Test(forks, a_child_opens_its_own_runtime_and_talks_to_its_busy_parent)
{
    struct traffic traffic;

    TRAFFIC_START(&traffic);
    for (int i = 0; i < FORKS; i++)
        CHECK_EQ(child_join(child_start(visit_the_parent, traffic.server.address)), 0);
    traffic_stop(&traffic);
}
