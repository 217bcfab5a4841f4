/*
 * Chooses cores and memory, on the thread that opens a runtime. Every runtime comes this way, so it reads the
 * few files that it needs: hwloc would first load its plugins and the whole machine.
 */
#include "verbs/device/host/placement.h"

#include <linux/mempolicy.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "verbs/base/error.h"
#include "verbs/device/host/sysfs.h"

enum {
    NODES_MAX = 1024, /* the kernel's own limit */
    LONG_BITS = 8 * sizeof(unsigned long),
};

struct core {
    int32_t cpu; /* the best of those allowed, or -1 */
    bool local;
    int64_t load;
};

static int best_first(const void *left_core, const void *right_core)
{
    const struct core *left = left_core;
    const struct core *right = right_core;
    const bool is_left_free = left->load < LOAD_OF_A_POLLER;

    /* A far core costs each operation a little. A shared one costs it a time slice. */
    if (is_left_free != (right->load < LOAD_OF_A_POLLER))
        return is_left_free ? -1 : 1;
    if (left->local != right->local)
        return left->local ? -1 : 1;
    if (left->load != right->load)
        return left->load < right->load ? -1 : 1;
    /* From the top, since the system's own work gathers on CPU 0. */
    return right->cpu - left->cpu;
}

/* Lists the cores that have an allowed CPU, and returns how many those are. */
static uint32_t survey(const char *cpu_folder, const cpu_set_t *allowed, int32_t numa_node,
                       const int load[CPU_SETSIZE], struct core cores[CPU_SETSIZE])
{
    uint32_t count = 0;

    for (size_t i = 0; i < CPU_SETSIZE; i++)
        cores[i] = (struct core){.cpu = -1};
    for (int32_t cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        const bool usable = CPU_ISSET((size_t)cpu, allowed);
        if (!usable && load[cpu] == 0)
            continue;
        /* A core is known by its lowest CPU. */
        const int32_t first = sysfs_number(cpu, "%s/cpu%d/topology/thread_siblings_list", cpu_folder, cpu);
        struct core *core = &cores[first >= 0 && first < cpu ? first : cpu];
        core->load += load[cpu];
        if (usable && (core->cpu < 0 || load[cpu] <= load[core->cpu])) {
            core->cpu = cpu;
            core->local = numa_node >= 0 && sysfs_exists("%s/cpu%d/node%d", cpu_folder, cpu, numa_node);
        }
    }
    for (size_t i = 0; i < CPU_SETSIZE; i++)
        if (cores[i].cpu >= 0)
            cores[count++] = cores[i];
    return count;
}

int placement_pick_in(const char *cpu_folder, const cpu_set_t *allowed, int32_t numa_node,
                      const int load[CPU_SETSIZE], int32_t *cpus, uint32_t count)
{
    if (count == 0)
        return 0;
    struct core *cores = malloc(CPU_SETSIZE * sizeof *cores);
    if (!cores)
        return refuse(ENOMEM, "no memory to place the pollers");

    const uint32_t available = survey(cpu_folder, allowed, numa_node, load, cores);
    qsort(cores, available, sizeof *cores, best_first);
    for (uint32_t i = 0; i < MIN(count, available); i++)
        cpus[i] = cores[i].cpu;
    free(cores);
    if (count > available)
        return refuse(
            EINVAL,
            "%u pollers need a physical core each, and the %d CPUs that this process may use are on "
            "%u: ask for fewer, widen the cpuset, or name the CPUs in cpus",
            count, CPU_COUNT(allowed), available);
    return 0;
}

int placement_pick(const cpu_set_t *allowed, int32_t numa_node, const int load[CPU_SETSIZE], int32_t *cpus,
                   uint32_t count)
{
    return placement_pick_in("/sys/devices/system/cpu", allowed, numa_node, load, cpus, count);
}

bool placement_has_nodes(void)
{
    char list[32];

    return sysfs_read(list, sizeof list, "/sys/devices/system/node/online") && strpbrk(list, ",-");
}

bool placement_prefer(int32_t numa_node)
{
    unsigned long nodes[NODES_MAX / LONG_BITS] = {0};
    int mode = MPOL_DEFAULT;

    if (numa_node < 0 || numa_node >= NODES_MAX || !placement_has_nodes())
        return false;
    /* A sandbox may deny these calls, and a cpuset the node. Memory is then merely farther away. */
    if (syscall(SYS_get_mempolicy, &mode, NULL, 0UL, NULL, 0UL) != 0 || mode != MPOL_DEFAULT)
        return false;
    nodes[numa_node / LONG_BITS] = 1UL << numa_node % LONG_BITS;
    /* The kernel reads one bit fewer than it is told. */
    return syscall(SYS_set_mempolicy, MPOL_PREFERRED, nodes, NODES_MAX + 1UL) == 0;
}

void placement_restore(bool is_preferring)
{
    const int saved_errno = errno;

    if (is_preferring)
        syscall(SYS_set_mempolicy, MPOL_DEFAULT, NULL, 0UL);
    errno = saved_errno;
}
