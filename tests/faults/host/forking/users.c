/* The process has no privileges. */
#include "tests/faults/host/traffic.h"
#include "tests/support/process/privileges.h"

static void play_unprivileged(void *argument)
{
    struct traffic traffic;

    (void)argument;
    /* shm locks nothing. */
    lose_privileges(test_provider() == PEAL_PROVIDER_SHM ? 0 : USUAL_LIMIT_BYTES);
    TRAFFIC_START(&traffic);
    traffic_stop(&traffic);
}

Test(users, one_without_privileges_can_do_everything)
{
    CHECK_EQ(child_join(child_start(play_unprivileged, NULL)), 0);
}
