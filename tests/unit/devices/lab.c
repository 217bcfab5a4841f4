/* Puts the software NIC into the generated server. */
#include "tests/unit/devices/lab.h"

#include <hwloc.h>
#include <stdlib.h>

const struct nic_control *nic;
unsigned topology_loads;

int __real_hwloc_topology_init(hwloc_topology_t *topology);
int __wrap_hwloc_topology_init(hwloc_topology_t *topology);

int __wrap_hwloc_topology_init(hwloc_topology_t *topology)
{
    topology_loads++;
    return __real_hwloc_topology_init(topology);
}

void lab_enter(void)
{
    nic = nic_control();
    if (!nic || peal_device_list(NULL, 0) != 4)
        FAIL("this test needs the software NIC, set up as in tests/run.steps");
    CHECK_EQ(setenv("HWLOC_XMLFILE", server_xml(), 1), 0);
}

void lab_leave(void)
{
    struct nic_counters left;

    CHECK_EQ(nic->counters(NIC_ALL, &left), 0);
    CHECK_EQ(left.live_contexts + left.live_pds + left.live_cqs + left.live_qps + left.live_mrs, 0);
}
