/* Finding a device through the public call. */
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/unit/devices/lab.h"
#include "verbs/device/find.h"

#define CHECK_FINDS(wanted, ...) check_finds(wanted, PEAL_DEVICE_QUERY(__VA_ARGS__))
#define FIND(...) peal_device_find(PEAL_DEVICE_QUERY(__VA_ARGS__), NULL, 0)

LAB_SUITE(nic_finding);

static struct peal_device_choice choices[8] = {{.size = sizeof *choices}};

/* "2:1" is mlx5_2 port 1. */
static void check_finds(const char *wanted, const struct peal_device_query *query)
{
    const int count = (int)OK(peal_device_find(query, choices, COUNT_OF(choices)));
    char found[128] = "";

    for (int i = 0; i < count; i++)
        snprintf(found + strlen(found), sizeof found - strlen(found), "%s%s:%u", i ? " " : "",
                 choices[i].name + strlen("mlx5_"), choices[i].port);
    CHECK_TEXT(found, wanted);
}

Test(nic_finding, by_name_pattern_and_port)
{
    CHECK_FINDS("2:1 2:2", .target = "mlx5_2");
    CHECK_FINDS("3:2", .target = "nic:mlx5_3", .port = 2);
    CHECK_EQ(choices[0].numa_node, 3);
    CHECK_FINDS("0:1 1:1", .target = "mlx5_[01]", .port = 1);
    CHECK_FINDS("2:1 1:1", .target = "cpu:3", .name = "*_[12]", .port = 1);
    CHECK_EQ(peal_device_find(NULL, NULL, 0), 8);
    CHECK_REFUSED(FIND(.target = "mlx4_*"), ENODEV,
                  "named mlx4_*; this host has: mlx5_0 mlx5_1 mlx5_2 mlx5_3");
    CHECK_REFUSED(FIND(.target = "mlx5_0", .name = "mlx5_1"), ENODEV, "both mlx5_0 and mlx5_1");
    CHECK_REFUSED(FIND(.target = "mlx5_0", .port = 3), ENODEV, "no port 3, only 1 to 2");
    CHECK_REFUSED(FIND(.port = 257), ENODEV, "no port 257");
}

Test(nic_finding, by_link_layer_speed_and_node)
{
    CONFIGURE(speed_gbps[0], 25);
    CONFIGURE(speed_gbps[3], 400);
    CHECK_FINDS("1:1 3:1 2:1", .target = "cpu:0", .min_speed_mbps = 100000, .port = 1);
    CHECK_FINDS("1:1 0:1", .flags = PEAL_FIND_ON_NODE, .port = 1, .link_layer = PEAL_LINK_ETHERNET);
    CHECK_FINDS("2:1 2:2", .flags = PEAL_FIND_ON_NODE, .numa_node = 2);
    CHECK_REFUSED(FIND(.min_speed_mbps = 400001), ENODEV, "mlx5_0 port 1 runs at 25000 Mb/s, below 400001");
    CHECK_REFUSED(FIND(.flags = PEAL_FIND_ON_NODE, .numa_node = 1), ENODEV, "not on NUMA node 1");
    CHECK_REFUSED(FIND(.link_layer = PEAL_LINK_INFINIBAND), ENODEV, "is Ethernet");
    CONFIGURE(infiniband, true);
    CHECK_EQ(FIND(.link_layer = PEAL_LINK_INFINIBAND), 8);
}

Test(nic_finding, by_nearness_to_a_node_a_gpu_or_a_pci_device)
{
    struct peal_gpu_info gpus[3] = {{.size = sizeof *gpus}};

    CHECK_FINDS("2:1 3:1 0:1 1:1", .target = "cpu:2", .port = 1);
    CHECK_FINDS("3:1 2:1 0:1 1:1", .target = "gpu:2", .port = 1);
    CHECK_FINDS("1:1 0:1 3:1 2:1", .target = "18:00.0", .port = 1);
    CHECK_REFUSED(FIND(.target = "gpu:4", .name = "mlx5_0"), ENOENT, "no GPU 4");
    CHECK_EQ(peal_gpu_list(gpus, COUNT_OF(gpus)), 4);
    CHECK_TEXT(gpus[2].pci_address, "0000:31:00.0");
    CHECK_EQ(gpus[2].vendor_id, 0x1002);
}

Test(nic_finding, ports_that_are_down_are_passed_over)
{
    CONFIGURE(down_ports[2], 3);
    CONFIGURE(down_ports[3], 1);
    CHECK_FINDS("3:2 0:1 0:2 1:1 1:2", .target = "cpu:2");
    CHECK_FINDS("3:2 3:1", .target = "mlx5_3", .flags = PEAL_FIND_INACTIVE);
    CHECK_REFUSED(FIND(.target = "mlx5_2"), ENETDOWN, "mlx5_2 port 1 is down, mlx5_2 port 2 is down");
    CONFIGURE(port_down, true);
    CHECK_REFUSED(device_find(NULL, PEAL_PROVIDER_AUTO, choices, 1), ENETDOWN, "check the cable");
}

Test(nic_finding, without_a_target_the_thread_or_the_memory_says_where)
{
    char *page = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (access("/sys/devices/system/node/node1", F_OK) == 0)
        cr_skip_test("this needs a host whose threads and memory are all on node 0");
    CHECK_FINDS("0:1 1:1 3:1 2:1", .port = 1);
    CHECK_HAS(choices[0].reason, "local to this thread's NUMA node, 0");
    CHECK_FINDS("0:1 1:1 3:1 2:1", .port = 1, .memory = page);
    CHECK_HAS(choices[0].reason, "this thread's");
    page[1] = 1;
    if (syscall(SYS_move_pages, 0, 0UL, NULL, NULL, NULL, 0) != 0)
        cr_skip_test("this host does not let a process ask where its pages are");
    CHECK_FINDS("0:1 1:1 3:1 2:1", .port = 1, .memory = page + 1);
    CHECK_HAS(choices[0].reason, "local to the memory's NUMA node, 0");
}

Test(nic_finding, gpu_memory_gets_the_nic_beside_its_gpu)
{
    char program[PATH_MAX] = "";
    char path[2 * PATH_MAX];

    CHECK(readlink("/proc/self/exe", program, sizeof program - 1) > 0);
    snprintf(path, sizeof path, "%s/cuda/libcuda.so.1", dirname(program));
    void *driver = dlopen(path, RTLD_NOW);
    CHECK(driver != NULL);
    const char *memory = dlsym(driver, "mock_device_memory");

    CHECK_FINDS("3:1 2:1 0:1 1:1", .port = 1, .memory = memory + 8);
    CHECK_HAS(choices[0].reason, "the memory's GPU, 0000:31:00.0");
    CHECK_EQ(OK(peal_device_find(PEAL_DEVICE_QUERY(.memory = program), choices, 1)), 8);
    CHECK_HAS(choices[0].reason, "NUMA node");
}

/* Deployments rely on a key keeping its NIC from one release to the next. */
Test(nic_finding, keys_keep_their_ports)
{
    CHECK_FINDS("0:2 1:1 1:2 0:1", .target = "cpu:0", .name = "mlx5_[01]", .key = "orders");
    CHECK_FINDS("0:2 0:1 1:1 1:2", .target = "cpu:0", .name = "mlx5_[01]", .key = "quotes");
}

Test(nic_finding, one_usable_device_needs_no_topology)
{
    struct peal_runtime *runtime;

    OK(device_find(PEAL_DEVICE_QUERY(.target = "mlx5_1"), PEAL_PROVIDER_AUTO, choices, 1));
    for (int i = 0; i < 3; i++)
        CONFIGURE(down_ports[i], 3);
    OK(peal_open(NULL, &runtime));
    peal_close(runtime);
    CHECK_EQ(topology_loads, 0);
    CONFIGURE(down_ports[0], 0);
    OK(device_find(NULL, PEAL_PROVIDER_AUTO, choices, 1));
    CHECK_EQ(topology_loads, 1);
}

Test(nic_finding, a_bad_query_is_refused)
{
    CHECK_REFUSED(FIND(.flags = 4), EINVAL, "flags");
    CHECK_REFUSED(FIND(.link_layer = PEAL_LINK_EFA + 1), EINVAL, "link_layer");
    CHECK_REFUSED(FIND(.numa_node = 2), EINVAL, "PEAL_FIND_ON_NODE");
    CHECK_REFUSED(peal_device_find(&(struct peal_device_query){0}, NULL, 0), EINVAL, "size");
    CHECK_REFUSED(peal_device_find(NULL, NULL, 1), EINVAL, "size");
}
