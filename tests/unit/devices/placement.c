/* Cores on a generated host, and this host's memory policy. */
#include <errno.h>
#include <linux/mempolicy.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/support/hosts/hosts.h"
#include "verbs/device/host/placement.h"

static cpu_set_t allowed;
static int load[CPU_SETSIZE];
static const char *online_nodes;

/* Eight cores, of CPUs n and n + 8. The first four are node 0. */
static void make_host(void)
{
    for (int cpu = 0; cpu < 16; cpu++) {
        char siblings[16];
        snprintf(siblings, sizeof siblings, "%d,%d", cpu % 8, cpu % 8 + 8);
        scratch_write(siblings, "cpu%d/topology/thread_siblings_list", cpu);
        scratch_write("", "cpu%d/node%d", cpu, cpu % 8 / 4);
        CPU_SET(cpu, &allowed);
    }
}

TestSuite(placement, .init = make_host);

static void check_picks(int32_t node, uint32_t count, const char *wanted)
{
    int32_t cpus[16];
    char list[128] = "";

    OK(placement_pick_in(scratch_root(), &allowed, node, load, cpus, count));
    for (uint32_t i = 0; i < count; i++)
        snprintf(list + strlen(list), sizeof list - strlen(list), "%s%d", i ? " " : "", cpus[i]);
    CHECK_TEXT(list, wanted);
}

Test(placement, pollers_fill_the_nics_node_before_another_and_never_share_a_core)
{
    check_picks(0, 6, "11 10 9 8 15 14");
    check_picks(1, 2, "15 14");
    check_picks(-1, 8, "15 14 13 12 11 10 9 8");
    check_picks(7, 1, "15");
}

Test(placement, a_core_is_as_loaded_as_its_cpus_together_even_those_not_allowed)
{
    load[11] = 2;
    load[2] = 1;
    CPU_CLR(2, &allowed);
    check_picks(0, 8, "9 8 10 15 14 13 12 3");
}

Test(placement, a_free_core_of_another_node_comes_before_a_pollers_core)
{
    for (int cpu = 0; cpu < 4; cpu++)
        load[cpu] = LOAD_OF_A_POLLER;
    check_picks(0, 1, "15");
}

Test(placement, too_few_cores_are_refused_with_the_remedy)
{
    int32_t cpus[9];

    CHECK_REFUSED(placement_pick_in(scratch_root(), &allowed, 0, load, cpus, 9), EINVAL, "16 CPUs");
    CPU_ZERO(&allowed);
    CPU_SET(1, &allowed);
    CPU_SET(9, &allowed);
    check_picks(1, 1, "9");
    CHECK_REFUSED(placement_pick_in(scratch_root(), &allowed, 0, load, cpus, 2), EINVAL,
                  "name the CPUs in cpus");
}

Test(placement, without_sysfs_each_cpu_is_a_core)
{
    int32_t cpus[16];

    OK(placement_pick_in("/nonexistent", &allowed, 0, load, cpus, 16));
    for (int i = 0; i < 16; i++)
        CHECK_EQ(cpus[i], 15 - i);
}

bool __real_sysfs_read(char *text, size_t capacity, const char *path, ...);
bool __wrap_sysfs_read(char *text, size_t capacity, const char *path, ...);

/* Lets a host of one node pass for one of two. */
bool __wrap_sysfs_read(char *text, size_t capacity, const char *path, ...)
{
    char full[4096];
    va_list arguments;

    va_start(arguments, path);
    vsnprintf(full, sizeof full, path, arguments);
    va_end(arguments);
    if (online_nodes && strcmp(full, "/sys/devices/system/node/online") == 0)
        return snprintf(text, capacity, "%s", online_nodes) > 0;
    return __real_sysfs_read(text, capacity, "%s", full);
}

static int policy_while_preferring(int32_t node, int *after)
{
    int during = -1;

    const bool is_preferring = placement_prefer(node);
    CHECK_EQ(syscall(SYS_get_mempolicy, &during, NULL, 0UL, NULL, 0UL), 0);
    placement_restore(is_preferring);
    CHECK_EQ(syscall(SYS_get_mempolicy, after, NULL, 0UL, NULL, 0UL), 0);
    return during;
}

Test(memory_policy, a_node_is_preferred_for_a_while_unless_the_application_has_a_policy)
{
    const unsigned long first_node = 1;
    int after;

    if (syscall(SYS_set_mempolicy, MPOL_INTERLEAVE, &first_node, 64UL) != 0)
        cr_skip_test("this host does not let a thread set its memory policy");
    online_nodes = "0-1";
    CHECK_EQ(policy_while_preferring(0, &after), MPOL_INTERLEAVE);
    CHECK_EQ(after, MPOL_INTERLEAVE);

    CHECK_EQ(syscall(SYS_set_mempolicy, MPOL_DEFAULT, NULL, 0UL), 0);
    CHECK_EQ(policy_while_preferring(0, &after), MPOL_PREFERRED);
    CHECK_EQ(after, MPOL_DEFAULT);
    CHECK_EQ(policy_while_preferring(-1, &after), MPOL_DEFAULT);
    CHECK_EQ(policy_while_preferring(1023, &after), MPOL_DEFAULT);
    online_nodes = "0";
    CHECK_EQ(policy_while_preferring(0, &after), MPOL_DEFAULT);
}
