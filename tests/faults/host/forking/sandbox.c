/* The host takes system calls, memory or its file system away, before it opens a runtime or after. */
#include "tests/faults/host/traffic.h"
#include "tests/support/process/privileges.h"

#include <sched.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <urcu/urcu-bp.h>

enum {
    MAY_NOT_CHROOT = 77,
    READERS = 100, /* liburcu maps memory several times to register so many */
};

static void await_freed_and_close(struct peal_runtime *runtime, struct peal_queue *local, int64_t before)
{
    UNTIL(census_descriptors() == before, peal_flush(local));
    peal_close(runtime);
}

/* Nothing can then vouch for a poller but its own answer. */
Test(sandbox, membarrier_is_refused_from_the_start)
{
    struct peal_queue *local;

    refuse_call(SYS_membarrier);
    struct peal_runtime *runtime = open_with_an_unstepped_poller(&local);
    const int64_t before = census_descriptors();
    open_and_close_a_ring_queue(runtime);
    test_sleep(5 * GLANCE_NS);
    CHECK(census_descriptors() > before);
    await_freed_and_close(runtime, local, before);
}

Test(sandbox, membarrier_is_refused_amid_a_grace_period)
{
    struct peal_queue *local;
    struct peal_runtime *runtime = open_with_an_unstepped_poller(&local);
    const int64_t before = census_descriptors();

    urcu_bp_read_lock();
    open_and_close_a_ring_queue(runtime);
    test_sleep(5 * GLANCE_NS);
    refuse_call(SYS_membarrier);
    urcu_bp_read_unlock();
    test_sleep(5 * GLANCE_NS);
    await_freed_and_close(runtime, local, before);
}

struct deregistration {
    struct peal_runtime *runtime;
    struct peal_region region;
    int64_t timeout_ns;
    int result;
};

static void deregister(void *argument)
{
    struct deregistration *call = argument;

    call->result = peal_deregister(call->runtime, call->region, call->timeout_ns);
}

Test(sandbox, without_membarrier_a_region_lasts_until_each_poller_has_answered)
{
    struct end end = {0};
    struct worker worker;

    end.runtime = open_with_an_unstepped_poller(&end.queue);
    struct deregistration call = {end.runtime, end_alloc(&end, 8, 0).region, GLANCE_NS, 0};
    refuse_call(SYS_membarrier);
    worker_start(&worker, deregister, &call);
    worker_join(&worker, NULL);
    CHECK_EQ(call.result, -ETIME);

    call.timeout_ns = PATIENCE_NS;
    worker_start(&worker, deregister, &call);
    UNTIL(worker.finished, peal_flush(end.queue));
    worker_join(&worker, NULL);
    CHECK_EQ(call.result, 0);
    peal_close(end.runtime);
}

struct crowd {
    struct peal_runtime *runtime;
    pthread_barrier_t barrier;
};

static void open_and_step_a_poller(void *argument)
{
    struct crowd *crowd = argument;
    struct peal_completion completion;
    struct peal_queue *local;

    pthread_barrier_wait(&crowd->barrier);
    OK(peal_queue_open(crowd->runtime, NULL, &local));
    CHECK_EQ(peal_reap(local, &completion, 1, 0), 0);
    pthread_barrier_wait(&crowd->barrier);
}

Test(sandbox, direct_queues_open_with_no_address_space_left)
{
    struct crowd crowd = {.runtime =
                              RUNTIME(.direct_pollers = READERS, .queue_depth = 16, .max_channels = 16)};
    struct worker workers[READERS];
    struct rlimit limit;

    pthread_barrier_init(&crowd.barrier, NULL, READERS + 1);
    for (size_t i = 0; i < READERS; i++)
        worker_start(&workers[i], open_and_step_a_poller, &crowd);
    CHECK_EQ(getrlimit(RLIMIT_AS, &limit), 0);
    CHECK_EQ(setrlimit(RLIMIT_AS, &(struct rlimit){0, limit.rlim_max}), 0);
    pthread_barrier_wait(&crowd.barrier);
    pthread_barrier_wait(&crowd.barrier);
    CHECK_EQ(setrlimit(RLIMIT_AS, &limit), 0);
    for (size_t i = 0; i < READERS; i++)
        worker_join(&workers[i], NULL);
    peal_close(crowd.runtime);
}

Test(sandbox, without_affinities_direct_pollers_work_and_ring_pollers_say_why_not)
{
    struct peal_runtime *runtime;
    struct pair pair;

    refuse_call(SYS_sched_setaffinity);
    CHECK_REFUSED(peal_open(PEAL_CONFIG(.provider = PEAL_PROVIDER_SHM), &runtime), EPERM,
                  "sched_setaffinity");
    pair_open(&pair, (struct variant){.direct = true}, NULL);
    CHECK_DELIVERS(&pair.a);
    pair_close(&pair);
}

Test(sandbox, traffic_flows_without_the_calls_that_peal_can_spare)
{
    /* The last is needed to set a filter. */
    static const long calls[] = {SYS_membarrier,    SYS_getrandom,  SYS_get_mempolicy,
                                 SYS_set_mempolicy, SYS_move_pages, SYS_prctl};
    struct traffic traffic;

    for (size_t i = 0; i < COUNT_OF(calls); i++)
        refuse_call(calls[i]);
    TRAFFIC_START(&traffic);
    visit(traffic.runtime, traffic.server.address);
    traffic_stop(&traffic);
}

static void enter_an_empty_root(void *capture)
{
    char folder[] = "/tmp/peal-root-XXXXXX";

    CHECK(dup2(*(const int *)capture, STDOUT_FILENO) >= 0 && dup2(*(const int *)capture, STDERR_FILENO) >= 0);
    CHECK(mkdtemp(folder) && chdir(folder) == 0 && rmdir(folder) == 0);
    if (chroot(".") != 0 && (unshare(CLONE_NEWUSER) != 0 || chroot(".") != 0))
        _exit(MAY_NOT_CHROOT);
}

static void live_without_files(void *capture)
{
    struct traffic traffic;

    enter_an_empty_root(capture);
    CHECK_EQ(peal_gpu_list(NULL, 0), 0);
    refuse_call(SYS_getrandom);
    TRAFFIC_START(&traffic);
    traffic_stop(&traffic);
}

Test(sandbox, in_an_empty_root_shm_works_and_nothing_is_printed)
{
    int capture = memfd_create("output", MFD_CLOEXEC);
    char text[512] = "";
    const int status = child_join(child_start(live_without_files, &capture));

    if (status == MAY_NOT_CHROOT)
        cr_skip_test("this user may not change its root");
    if (pread(capture, text, sizeof text - 1, 0) != 0)
        FAIL("it printed: %s", text);
    CHECK_EQ(status, 0);
}

static void open_without_the_counter(void *unused)
{
    struct peal_runtime *runtime;

    (void)unused;
    CHECK_EQ(prctl(PR_SET_TSC, PR_TSC_SIGSEGV), 0);
    CHECK_REFUSED(peal_open(PEAL_CONFIG(.provider = PEAL_PROVIDER_SHM), &runtime), EPERM, "PR_SET_TSC");
}

Test(sandbox, a_thread_that_may_not_read_the_counter_is_told_so)
{
    int mode;

    if (prctl(PR_GET_TSC, &mode) != 0)
        cr_skip_test("this processor's counter cannot be forbidden");
    CHECK_EQ(child_join(child_start(open_without_the_counter, NULL)), 0);
}
