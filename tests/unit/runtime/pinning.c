/* Ring pollers are pinned where they say, as the kernel sees it. */
#include "tests/unit/runtime/common.h"

#include <sched.h>

static cpu_set_t cpus_of(int thread)
{
    cpu_set_t cpus;

    CHECK_EQ(sched_getaffinity(thread, sizeof cpus, &cpus), 0);
    return cpus;
}

/* The allowed cores, at most `capacity` of them. */
static size_t allowed_cpus(int *list, size_t capacity)
{
    const cpu_set_t cpus = cpus_of(0);
    size_t count = 0;

    for (int cpu = 0; cpu < CPU_SETSIZE && count < capacity; cpu++)
        if (CPU_ISSET(cpu, &cpus))
            list[count++] = cpu;
    return count;
}

/* Gives the core that a poller reports, having found a poller's thread that can run only there. */
static int checked_cpu(struct peal_runtime *runtime, uint32_t poller)
{
    const struct ids threads = running_threads();
    struct peal_poller_info info = {.size = sizeof info};

    OK(peal_poller_info(runtime, poller, &info));
    for (size_t i = 0; i < threads.count; i++) {
        const cpu_set_t cpus = cpus_of(threads.all[i]);
        if (strstr(thread_status(threads.all[i], "Name"), "peal-poll") && CPU_COUNT(&cpus) == 1 &&
            CPU_ISSET(info.cpu, &cpus))
            return info.cpu;
    }
    FAIL("no poller's thread is pinned to core %d", info.cpu);
}

Test(pinning, each_listed_core_gets_a_poller_and_the_caller_is_left_alone)
{
    const cpu_set_t before = cpus_of(0);
    int cpus[2];
    const size_t count = allowed_cpus(cpus, COUNT_OF(cpus));
    char list[32] = "";

    for (size_t i = 0; i < count; i++)
        snprintf(list + strlen(list), sizeof list - strlen(list), "%s%d-%d", i ? "," : "", cpus[i], cpus[i]);
    struct peal_runtime *runtime = RUNTIME(.cpus = list, .direct_pollers = 1);
    struct peal_poller_info direct = {.size = sizeof direct};

    for (uint32_t i = 0; i < count; i++)
        CHECK_EQ(checked_cpu(runtime, i + 1), cpus[i]);
    OK(peal_poller_info(runtime, count + 1, &direct));
    CHECK_EQ(direct.cpu, -1);

    const cpu_set_t after = cpus_of(0);
    CHECK(CPU_EQUAL(&before, &after));
    peal_close(runtime);
}

Test(pinning, picked_cores_differ_while_there_are_enough)
{
    int cpus[2];
    const size_t count = allowed_cpus(cpus, COUNT_OF(cpus));
    struct peal_runtime *runtime = RUNTIME(.ring_pollers = 2);

    CHECK_EQ(checked_cpu(runtime, 1) != checked_cpu(runtime, 2), count == 2);
    peal_close(runtime);
}

/* This is how an isolated core looks: the cpuset allows it, and no thread's inherited affinity has it. */
Test(pinning, a_core_outside_the_callers_affinity_can_be_named)
{
    int cpus[2];
    cpu_set_t only_first;
    char list[16];

    if (allowed_cpus(cpus, COUNT_OF(cpus)) < 2)
        cr_skip_test("it needs two cores");
    CPU_ZERO(&only_first);
    CPU_SET(cpus[0], &only_first);
    CHECK_EQ(sched_setaffinity(0, sizeof only_first, &only_first), 0);
    snprintf(list, sizeof list, "%d", cpus[1]);

    struct peal_runtime *runtime = RUNTIME(.cpus = list);
    CHECK_EQ(checked_cpu(runtime, 1), cpus[1]);
    peal_close(runtime);
}

Test(pinning, a_bad_list_is_refused_and_leaves_no_thread)
{
    static const char *const lists[] = {"x",   "-1",  "0,", ",0",  "0-",         "1-0",         "0,0",
                                        "0 1", "0;1", "0x", "0,x", "4294967296", "0-4294967295"};
    const size_t threads = running_threads().count;
    struct peal_runtime *runtime;
    char absent[16];

    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        check_context = lists[i];
        CHECK_REFUSED(peal_open(PEAL_CONFIG(.provider = PEAL_PROVIDER_SHM, .cpus = lists[i]), &runtime),
                      EINVAL, "cpus");
    }
    snprintf(absent, sizeof absent, "%ld", sysconf(_SC_NPROCESSORS_CONF));
    check_context = absent;
    CHECK_REFUSED(peal_open(PEAL_CONFIG(.provider = PEAL_PROVIDER_SHM, .cpus = absent), &runtime), EINVAL,
                  absent);
    AWAIT(running_threads().count == threads, (void)0);
}
