/* An ordinary user meets the limit on locked memory, which only a kernel's device enforces. */
#include "tests/faults/host/traffic.h"
#include "tests/support/process/privileges.h"

enum {
    SMALL_LIMIT_BYTES = 64 << 10, /* the default before Linux 5.16 */
};

static void meet_the_limit(void *argument)
{
    const struct peal_config config = test_config((struct peal_config){0});
    struct peal_runtime *runtime;
    struct peal_channel channel;
    struct peal_region region;
    struct peal_queue *queue;
    struct traffic traffic;
    void *address;

    (void)argument;
    lose_privileges(SMALL_LIMIT_BYTES);
    CHECK_REFUSED(peal_open(&config, &runtime), ENOMEM, "ulimit -l");

    set_limit(USUAL_LIMIT_BYTES);
    TRAFFIC_START(&traffic);
    OK(peal_queue_open(traffic.runtime, NULL, &queue));
    set_limit(SMALL_LIMIT_BYTES);
    CHECK_REFUSED(peal_alloc(traffic.runtime, 1, 0, &address, &region), ENOMEM, "ulimit -l");
    CHECK_REFUSED(peal_prepare(traffic.runtime, PEAL_CHANNEL_OPTIONS(.queue = queue), &channel), ENOMEM,
                  "ulimit -l");
    CHECK_REFUSED(peal_queue_open(traffic.runtime, NULL, &queue), ENOMEM, "ulimit -l");
    traffic_await_progress(&traffic);

    set_limit(USUAL_LIMIT_BYTES);
    OK(peal_alloc(traffic.runtime, 1, 0, &address, &region));
    traffic_stop(&traffic);
}

Test(memlock, each_refusal_names_the_limit_and_harms_nothing)
{
    if (test_provider() == PEAL_PROVIDER_SHM)
        cr_skip_test("shm locks nothing");
    CHECK_EQ(child_join(child_start(meet_the_limit, NULL)), 0);
}
