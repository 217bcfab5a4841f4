/* What the library's inner parts do in a sandbox. tests/faults/host has what an application sees there. */
#include "tests/faults/host/traffic.h"
#include "tests/support/process/privileges.h"

#include <sys/resource.h>

#include "pollers/poller/queue_table.h"
#include "runtime/control/state.h"
#include "verbs/os/random.h"

/* Under any limit no thread is registered with liburcu. */
Test(sandbox, under_a_limit_on_address_space_a_queue_lasts_as_long_as_a_read_section)
{
    struct traffic traffic;
    struct peal_queue *local;

    CHECK_EQ(setrlimit(RLIMIT_AS, &(struct rlimit){1L << 40, 1L << 40}), 0);
    struct peal_runtime *runtime = open_with_an_unstepped_poller(&local);
    const int64_t before = census_descriptors();
    queue_table_enter(runtime->set.pollers);
    open_and_close_a_ring_queue(runtime);
    test_sleep(5 * GLANCE_NS);
    CHECK(census_descriptors() > before);
    queue_table_leave(runtime->set.pollers);
    UNTIL(census_descriptors() == before, (void)0);
    peal_close(runtime);

    TRAFFIC_START(&traffic);
    visit(traffic.runtime, traffic.server.address);
    traffic_stop(&traffic);
}

static void draw_without_the_kernel(void *unused)
{
    (void)unused;
    refuse_call(SYS_getrandom);
    refuse_call(SYS_openat);
    const uint64_t first = random_u64();
    CHECK(random_u64() != first);
}

Test(sandbox, random_numbers_differ_without_getrandom_or_a_device)
{
    CHECK_EQ(child_join(child_start(draw_without_the_kernel, NULL)), 0);
}
