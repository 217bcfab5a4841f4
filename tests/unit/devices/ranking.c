/* Targets, and the ranking of ports on a generated server. */
#include <errno.h>
#include <stdio.h>

#include "tests/support/hosts/hosts.h"
#include "verbs/device/rank.h"

static hwloc_topology_t topology;
static struct candidate ports[8];
static size_t count;

static void load(void)
{
    OK(topology_load(server_xml(), &topology));
}

static void unload(void)
{
    hwloc_topology_destroy(topology);
}

TestSuite(ranking, .init = load, .fini = unload);

/* Each is named for its PCI address. */
static void offer(const char *addresses)
{
    char address[16];

    count = 0;
    for (int length; sscanf(addresses, "%15s%n", address, &length) == 1; addresses += length) {
        struct candidate *port = &ports[count++];
        *port = (struct candidate){
            .device.numa_node = -1, .port = 1, .speed_mbps = 100000, .active = true, .hardware = true};
        snprintf(port->device.name, sizeof port->device.name, "%s", address);
        snprintf(port->device.pci_address, sizeof port->device.pci_address, "0000:%s", address);
    }
}

static int rank_for(const char *text, const char *key)
{
    struct target target;

    OK(target_parse(text, &target));
    return rank_candidates(topology, &target.place, key, ports, count);
}

/* Ports of one rank are joined by "=". */
static const char *order_for(const char *target)
{
    static char order[256];
    int length = 0;

    OK(rank_for(target, NULL));
    for (size_t i = 0; i < count; i++) {
        const char *joint = i == 0 ? "" : ports[i].choice.rank == ports[i - 1].choice.rank ? "=" : " ";
        length += snprintf(order + length, sizeof order - length, "%s%s", joint, ports[i].choice.name);
    }
    return order;
}

/* The first address is an EFA's. */
static const char *order_with(enum peal_provider provider, const char *addresses)
{
    offer(addresses);
    ports[0].device.transport = PEAL_TRANSPORT_EFA;
    count = keep_candidates_for(provider, ports, count);
    return order_for("gpu:0");
}

Test(ranking, a_provider_that_is_named_gets_its_own_kind_of_device_if_there_is_one)
{
    CHECK_TEXT(order_with(PEAL_PROVIDER_VERBS, "13:00.0 18:00.0 17:00.0"), "17:00.0 18:00.0");
    CHECK_TEXT(order_with(PEAL_PROVIDER_MLX5, "13:00.0 18:00.0 17:00.0"), "17:00.0 18:00.0");
    CHECK_TEXT(order_with(PEAL_PROVIDER_EFA, "18:00.0 13:00.0"), "18:00.0");
    CHECK_TEXT(order_with(PEAL_PROVIDER_VERBS, "13:00.0"), "13:00.0");
}

Test(ranking, an_efa_comes_after_every_active_rc_nic_however_near_it_is)
{
    CHECK_TEXT(order_with(PEAL_PROVIDER_AUTO, "13:00.0 18:00.0 17:00.0"), "17:00.0 18:00.0 13:00.0");
    CHECK(strstr(ports[2].choice.reason, "is not an EFA"));

    CHECK_TEXT(order_with(PEAL_PROVIDER_AUTO, "13:00.0 18:00.0"), "18:00.0 13:00.0");
    CHECK(strstr(ports[0].choice.reason, "an EFA is chosen only"));
    ports[0].hardware = false;
    CHECK_TEXT(order_for("gpu:0"), "18:00.0 13:00.0");
    ports[0].active = false;
    CHECK_TEXT(order_for("gpu:0"), "13:00.0 18:00.0");
}

Test(ranking, a_gpu_gets_its_switch_then_host_bridge_then_node_then_other_sockets)
{
    static const char *const relations[] = {
        "same PCIe switch as GPU 0", "same PCIe switch", "same PCIe host bridge", "local to GPU 0",
        "unknown distance",          "a socket or more", "a socket or more"};

    offer("81:00.0 c1:00.0 e1:00.0 21:00.0 18:00.0 17:00.0 13:00.0");
    const char *order = order_for("gpu:0");
    CHECK_TEXT(order, "13:00.0 17:00.0 18:00.0 21:00.0 e1:00.0 c1:00.0 81:00.0");
    for (size_t i = 0; i < count; i++)
        CHECK_HAS(ports[i].choice.reason, relations[i]);
    CHECK_HAS(ports[0].choice.reason, "the others are farther");
    CHECK_HAS(ports[3].choice.reason, "13:00.0 is nearer");
}

Test(ranking, gpus_count_in_bus_order_without_consoles_and_built_in_graphics)
{
    static const char *const addresses[] = {"0000:14:00.0", "0000:19:00.0", "0000:31:00.0", "0000:41:00.0"};
    static const int nodes[] = {0, 0, 3, 1};
    static const char *const orders[] = {"13:00.0 18:00.0 c1:00.0 81:00.0", "13:00.0=18:00.0 c1:00.0 81:00.0",
                                         "c1:00.0 81:00.0 13:00.0=18:00.0",
                                         "13:00.0=18:00.0 c1:00.0 81:00.0"};
    struct peal_gpu_info gpus[8];

    offer("13:00.0 18:00.0 81:00.0 c1:00.0");
    CHECK_EQ(topology_list_gpus(topology, gpus, COUNT_OF(gpus)), 4);
    for (size_t i = 0; i < COUNT_OF(addresses); i++) {
        char target[16];
        snprintf(target, sizeof target, "gpu:%zu", i);
        const char *order = order_for(target);
        CHECK_TEXT(order, orders[i]);
        CHECK_TEXT(gpus[i].pci_address, addresses[i]);
        CHECK_EQ(gpus[i].numa_node, nodes[i]);
    }
}

Test(ranking, a_node_gets_its_own_nics_or_else_those_of_its_socket)
{
    offer("c1:00.0 81:00.0 21:00.0 13:00.0");
    const char *order = order_for("cpu:2");
    CHECK_TEXT(order, "81:00.0 c1:00.0 13:00.0=21:00.0");
    CHECK_HAS(ports[0].choice.reason, "local to NUMA node 2");
    order = order_for("cpu:1");
    CHECK_TEXT(order, "13:00.0=21:00.0 c1:00.0 81:00.0");
    CHECK_HAS(ports[0].choice.reason, "on the same socket as NUMA node 1; 2 ports are equally good");
}

Test(ranking, a_pci_address_gets_that_nic_or_the_nearest)
{
    offer("13:00.0 13:00.1 17:00.0 81:00.0");
    const char *order = order_for("0000:13:00.1");
    CHECK_TEXT(order, "13:00.1 13:00.0 17:00.0 81:00.0");
    CHECK_HAS(ports[1].choice.reason, "part of PCI device 0000:13:00.1");
    order = order_for("82:00.0");
    CHECK_TEXT(order, "81:00.0 13:00.0=13:00.1=17:00.0");
}

Test(ranking, a_nic_that_is_not_in_the_pci_tree_goes_by_its_node)
{
    offer("13:00.0 f0:00.0");
    ports[1].device.numa_node = 2;
    const char *order = order_for("cpu:2");
    CHECK_TEXT(order, "f0:00.0 13:00.0");
    CHECK_EQ(ports[0].choice.numa_node, 2);
}

Test(ranking, state_and_hardware_outweigh_distance_which_outweighs_speed)
{
    offer("13:00.0 17:00.0 18:00.0 21:00.0 81:00.0");
    ports[0].active = false;
    ports[1].hardware = false;
    ports[2].speed_mbps = 25000;
    ports[4].speed_mbps = 400000;
    const char *order = order_for("cpu:0");
    CHECK_TEXT(order, "21:00.0 18:00.0 81:00.0 17:00.0 13:00.0");
    CHECK_HAS(ports[0].choice.reason, "those as near are slower");
    CHECK_HAS(ports[1].choice.reason, "is faster");
    CHECK_HAS(ports[3].choice.reason, "is hardware");
    CHECK_HAS(ports[4].choice.reason, "is not active");
}

static unsigned bus_for_key(const char *addresses, unsigned number)
{
    char key[32];

    snprintf(key, sizeof key, "worker-%u", number);
    offer(addresses);
    OK(rank_for("cpu:0", key));
    return (unsigned)strtoul(ports[0].choice.name, NULL, 16);
}

Test(ranking, keys_spread_evenly_among_ties_and_stay_put_when_another_port_goes)
{
    static const unsigned nearest[] = {0x13, 0x17, 0x18, 0x21};
    unsigned shares[256] = {0};

    for (unsigned key = 0; key < 1000; key++) {
        const unsigned bus = bus_for_key("13:00.0 17:00.0 18:00.0 21:00.0 81:00.0", key);
        shares[bus]++;
        CHECK_EQ(bus_for_key("81:00.0 21:00.0 18:00.0 17:00.0 13:00.0", key), bus);
        if (bus != 0x17)
            CHECK_EQ(bus_for_key("13:00.0 18:00.0 21:00.0 81:00.0", key), bus);
    }
    CHECK_HAS(ports[0].choice.reason, "the key decides");
    CHECK_EQ(shares[0x81], 0);
    for (size_t i = 0; i < COUNT_OF(nearest); i++)
        CHECK(shares[nearest[i]] > 200 && shares[nearest[i]] < 300);
}

Test(ranking, a_place_that_is_not_there_is_refused_with_those_that_are)
{
    hwloc_topology_t none;

    offer("13:00.0");
    CHECK_REFUSED(rank_for("cpu:4", NULL), ENOENT, "no NUMA node 4: its nodes are 0-3");
    CHECK_REFUSED(rank_for("gpu:4", NULL), ENOENT, "no GPU 4: it has 4");
    CHECK_REFUSED(rank_for("gpu:999999999", NULL), ENOENT, "it has 4");
    CHECK_REFUSED(rank_for("0001:13:00.0", NULL), ENOENT, "no PCI device 0001:13:00.0");
    CHECK(topology_load("/nonexistent.xml", &none) < 0);
}

Test(targets, every_form_is_understood)
{
    static const char *const patterns[][2] = {{"mlx5_0", "mlx5_0"},
                                              {"nic:rxe0", "rxe0"},
                                              {"NIC:mlx5_*", "mlx5_*"},
                                              {"mlx5_[[:digit:]]", "mlx5_[[:digit:]]"}};
    static const char *const places[][2] = {{"cpu:0", "NUMA node 0"},
                                            {"GPU:12", "GPU 12"},
                                            {"3b:00.1", "PCI device 0000:3b:00.1"},
                                            {"00000001:AF:1f.7", "PCI device 0001:af:1f.7"},
                                            {"10000:01:00.0", "PCI device 10000:01:00.0"}};
    struct target target;

    for (size_t i = 0; i < COUNT_OF(patterns); i++) {
        OK(target_parse(patterns[i][0], &target));
        CHECK_TEXT(target.pattern, patterns[i][1]);
        CHECK(!target.place.named);
    }
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        OK(target_parse(places[i][0], &target));
        CHECK_TEXT(target.place.what, places[i][1]);
        CHECK(target.place.named && !target.pattern);
    }
}

Test(targets, a_malformed_one_is_refused_before_any_device_is_asked)
{
    static const char *const malformed[] = {
        "nic:",    "cpu:",           "cpu:-1",      "cpu:+1",   "cpu: 1", "cpu:1x",
        "cpu:0x1", "gpu:4294967296", "gpu:one",     "tpu:0",    "3b:00",  "3b:20.0",
        "3b:00.8", "13b:00.0",       "0:0:3b:00.0", "mlx5_0:1", ":",      "3b:00.0 "};

    for (size_t i = 0; i < COUNT_OF(malformed); i++) {
        check_context = malformed[i];
        CHECK_REFUSED(peal_device_find(PEAL_DEVICE_QUERY(.target = malformed[i]), NULL, 0), EINVAL,
                      "nic:NAME, cpu:NUMA_NODE, gpu:ORDINAL");
        CHECK_HAS(peal_error(), malformed[i]);
    }
}
