/* Puts pollers and their memory near a NIC. */
#pragma once

#include <sched.h>

#include "ring/base/compiler.h"

enum {
    LOAD_OF_A_POLLER = 2, /* at the least */
};

/*
 * Picks `count` of the allowed CPUs, no two of them on one physical core. Cores without a poller come first,
 * then those of `numa_node` (-1 for any), then those with the least `load` summed over their CPUs, then the
 * highest. Refuses with -EINVAL if there are too few cores.
 */
int placement_pick(const cpu_set_t *allowed, int32_t numa_node, const int load[CPU_SETSIZE], int32_t *cpus,
                   uint32_t count);

/* The same, on the host that a copy of /sys/devices/system/cpu describes. */
int placement_pick_in(const char *cpu_folder, const cpu_set_t *allowed, int32_t numa_node,
                      const int load[CPU_SETSIZE], int32_t *cpus, uint32_t count);

/* Whether this host has more than one NUMA node. */
bool placement_has_nodes(void);

/*
 * Pages that this thread touches first come from that node where it has room, until placement_restore(). A
 * thread that is started meanwhile keeps the preference. Does nothing for -1, on a host with one node, or if
 * the application has set a policy of its own; and then returns false.
 */
bool placement_prefer(int32_t numa_node);
void placement_restore(bool is_preferring);
