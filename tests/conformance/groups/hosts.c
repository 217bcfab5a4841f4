/* Telling a neighbour from a rank on another host. */
#include "tests/conformance/groups/world.h"
#include "tests/support/suite.h"

#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

static bool may_make_a_network_namespace(void)
{
    const pid_t child = (pid_t)OK(fork());
    int status;

    if (child == 0)
        _exit(unshare(CLONE_NEWNET) != 0);
    return waitpid(child, &status, 0) == child && status == 0;
}

static void join_from_another_namespace(struct rank *rank)
{
    if (rank->number == 1)
        CHECK_EQ(unshare(CLONE_NEWNET), 0);
    CHECK_REFUSED(peal_group_open(rank->runtime, &rank->options, &rank->group), ENODEV,
                  rank->number == 0 ? "rank 1 is on another host" : "rank 0 is on another host");
}

Test(hosts, another_network_namespace_is_another_host)
{
    if (test_provider() != PEAL_PROVIDER_SHM || !may_make_a_network_namespace())
        cr_skip_test("it needs a runtime with no NIC, and the right to make a namespace");
    world_run((struct world){2, .by_callback = true, .instead = join_from_another_namespace});
}
