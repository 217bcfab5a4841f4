/* Devices, ports, GIDs and capabilities through the public calls. */
#include <arpa/inet.h>

#include "tests/unit/devices/lab.h"
#include "verbs/device/gid.h"
#include "verbs/device/inventory.h"

LAB_SUITE(nic_queries);
LAB_SUITE(nic_gids);
LAB_SUITE(nic_capabilities);

Test(nic_queries, devices_are_listed_by_name_with_their_places)
{
    struct peal_device_info devices[4] = {{.size = sizeof *devices}};
    struct peal_device_attributes attributes = {.size = sizeof attributes};

    CHECK_EQ(peal_device_list(devices, 3), 4);
    CHECK_TEXT(devices[2].name, "mlx5_2");
    CHECK_TEXT(devices[2].pci_address, "0000:81:00.0");
    CHECK_EQ(devices[2].numa_node, 2);
    CHECK_EQ(devices[2].transport, PEAL_TRANSPORT_INFINIBAND);
    CHECK_EQ(devices[3].size, 0);

    CONFIGURE(max_cqe, 1023);
    OK(peal_device_attributes("mlx5_2", &attributes));
    CHECK(attributes.node_guid == devices[2].guid && devices[1].guid != devices[2].guid);
    CHECK_EQ(attributes.max_cqe, 1023);
    CHECK_EQ(attributes.ports, 2);
}

Test(nic_queries, arrays_of_older_and_newer_structs_are_filled_at_their_own_stride)
{
    struct {
        uint32_t size, transport;
        uint64_t guid;
    } older[4] = {{.size = sizeof *older}};
    struct {
        struct peal_device_info info;
        uint64_t more;
    } newer[4];

    memset(newer, 0xff, sizeof newer);
    newer->info.size = sizeof *newer;
    CHECK_EQ(peal_device_list((struct peal_device_info *)older, 4), 4);
    CHECK_EQ(peal_device_list(&newer->info, 4), 4);
    CHECK(older[3].guid == newer[3].info.guid && newer[3].more == 0);
    CHECK_TEXT(newer[3].info.name, "mlx5_3");
    older->size = 0;
    CHECK_REFUSED(peal_device_list((struct peal_device_info *)older, 4), EINVAL, "size");
}

Test(nic_queries, port_0_is_the_first_that_is_active_or_else_the_first)
{
    static const uint32_t speeds_gbps[] = {10, 25, 40, 50, 56, 100, 200, 400};
    struct peal_port_attributes port = {.size = sizeof port};

    CONFIGURE(down_ports[1], 1);
    CONFIGURE(mtu_bytes, 2048);
    for (size_t i = 0; i < COUNT_OF(speeds_gbps); i++) {
        CONFIGURE(speed_gbps[1], speeds_gbps[i]);
        OK(peal_port_attributes("mlx5_1", 0, &port));
        CHECK_EQ(port.speed_mbps, 1000 * speeds_gbps[i]);
    }
    CHECK(port.port == 2 && port.state == PEAL_PORT_ACTIVE && port.active_mtu_bytes == 2048);
    CONFIGURE(down_ports[1], 3);
    OK(peal_port_attributes("mlx5_1", 0, &port));
    CHECK(port.port == 1 && port.state == PEAL_PORT_DOWN);
}

Test(nic_queries, what_is_not_there_is_refused)
{
    struct peal_port_attributes port = {.size = sizeof port};

    CHECK_REFUSED(peal_port_attributes("mlx5_9", 1, &port), ENODEV, "this host has: mlx5_0");
    CHECK_REFUSED(peal_port_attributes(NULL, 1, &port), EINVAL, "NULL");
    CHECK_REFUSED(peal_port_attributes("mlx5_0", 257, &port), EINVAL, "its ports are 1 to 2");
    CHECK_REFUSED(peal_port_attributes("mlx5_0", 1, NULL), EINVAL, "size");
    CHECK_REFUSED(peal_device_attributes("mlx5_0", NULL), EINVAL, "size");
    CHECK_REFUSED(peal_gid_table("mlx5_0", 3, NULL, 0), EINVAL, "no port 3");
    CHECK_REFUSED(peal_gid("mlx5_0", 1, 0, NULL), EINVAL, "NULL");
}

/* A NULL address makes a hole. */
static void set_gid(uint32_t index, enum ibv_gid_type type, const char *address)
{
    struct nic_gid entry = {.type = type};

    CHECK(!address || inet_pton(AF_INET6, address, entry.gid.raw) == 1);
    CONFIGURE(gids[index], entry);
}

/* As a container with a macvlan interface sees it. */
static void set_shifted_table(const char *routable)
{
    set_gid(0, IBV_GID_TYPE_ROCE_V1, NULL);
    set_gid(1, IBV_GID_TYPE_ROCE_V1, NULL);
    set_gid(2, IBV_GID_TYPE_ROCE_V1, "fe80::1");
    set_gid(3, IBV_GID_TYPE_ROCE_V2, "fe80::1");
    set_gid(10, IBV_GID_TYPE_ROCE_V1, routable);
    set_gid(11, IBV_GID_TYPE_ROCE_V2, routable);
    set_gid(20, IBV_GID_TYPE_ROCE_V2, "::ffff:169.254.0.1");
}

static void check_chooses(const char *peer, uint32_t index, const char *reason)
{
    struct peal_gid_choice choice = {.size = sizeof choice};

    OK(peal_gid_choose("mlx5_0", 0, peer, &choice));
    CHECK_EQ(choice.index, index);
    CHECK_HAS(choice.reason, reason);
}

Test(nic_gids, the_one_routable_entry_of_a_table_with_holes_is_chosen_with_the_reason)
{
    set_shifted_table("::ffff:192.0.2.7");
    check_chooses(NULL, 11, "GID 11 (RoCE v2, 192.0.2.7) is the first routable");
    set_shifted_table("2001:db8::7");
    check_chooses(NULL, 11, "GID 11 (RoCE v2, 2001:db8::7) is the first routable");
    set_shifted_table(NULL);
    check_chooses(NULL, 3, "link-local");
    set_gid(3, IBV_GID_TYPE_ROCE_V2, NULL);
    set_gid(20, IBV_GID_TYPE_ROCE_V2, NULL);
    check_chooses(NULL, 2, "no RoCE v2 entry");
    set_gid(2, IBV_GID_TYPE_ROCE_V1, NULL);
    CHECK_REFUSED(peal_gid_choose("mlx5_0", 1, NULL, NULL), EADDRNOTAVAIL,
                  "give its network interface an address");
}

Test(nic_gids, the_entry_that_routes_to_the_peer_wins)
{
    set_shifted_table("::ffff:127.0.0.7");
    check_chooses("127.0.0.9", 11, "first routable");
    set_gid(24, IBV_GID_TYPE_ROCE_V1, "::ffff:127.0.0.1");
    set_gid(25, IBV_GID_TYPE_ROCE_V2, "::ffff:127.0.0.1");
    check_chooses("127.0.0.9", 25, "routes to the peer");
    check_chooses(NULL, 11, "first routable");
    CHECK_REFUSED(peal_gid_choose("mlx5_0", 1, "localhost", NULL), EINVAL, "not a numeric");
}

Test(nic_gids, infiniband_takes_the_ports_own)
{
    CONFIGURE(infiniband, true);
    check_chooses(NULL, 0, "InfiniBand");
    CHECK_EQ(peal_gid_type("mlx5_0", 1, 0), PEAL_GID_INFINIBAND);
}

Test(nic_gids, an_entry_reads_the_same_by_every_call)
{
    struct peal_gid_entry table[8] = {{.size = sizeof *table}};
    struct peal_gid_entry entry = {.size = sizeof entry};
    struct peal_gid gid;
    char address[INET6_ADDRSTRLEN];

    set_shifted_table("2001:db8::7");
    CHECK_EQ(peal_gid_table("mlx5_0", 2, table, COUNT_OF(table)), 5);
    OK(peal_gid_entry("mlx5_0", 2, 11, &entry));
    CHECK(memcmp(&entry, &table[3], sizeof entry) == 0);
    CHECK(entry.port == 2 && entry.index == 11 && entry.interface_index == 1);
    CHECK_TEXT(entry.interface, "lo");
    OK(peal_gid("mlx5_0", 2, 11, &gid));
    CHECK_TEXT(inet_ntop(AF_INET6, gid.bytes, address, sizeof address), "2001:db8::8");
    CHECK_EQ(peal_gid_type("mlx5_0", 2, 10), PEAL_GID_ROCE_V1);
    CHECK_EQ(peal_gid_type("mlx5_0", 2, 11), PEAL_GID_ROCE_V2);
}

Test(nic_gids, a_forced_index_is_taken_or_refused_with_the_valid_ones)
{
    struct ibv_context *context;
    struct gid_choice choice;

    set_shifted_table("2001:db8::7");
    OK(device_open_named("mlx5_0", &context));
    OK(gid_select(context, 1, 2, NULL, &choice));
    CHECK_TEXT(choice.reason, "GID 2 (RoCE v1, fe80::1) was asked for");
    CHECK_EQ(ibv_close_device(context), 0);
    CHECK_REFUSED(peal_gid_type("mlx5_0", 1, 0), ENODATA, "a hole");
    CHECK_HAS(peal_error(), "2, 3, 10, 11, 20");
    CHECK_REFUSED(peal_gid_type("mlx5_0", 1, 32), EINVAL,
                  "from 0 to 31; the valid ones are: 2, 3, 10, 11, 20");
    CHECK_REFUSED(peal_gid_type("mlx5_0", 1, UINT32_MAX), EINVAL, "past the end");
}

static struct peal_capabilities can(enum peal_provider provider)
{
    struct peal_capabilities capabilities = {.size = sizeof capabilities};

    OK(peal_capabilities(provider == PEAL_PROVIDER_SHM ? NULL : "mlx5_1", provider, &capabilities));
    return capabilities;
}

/* Changing the setting must take away those flags and no others. */
#define CHECK_LOSES(field, value, lost)                           \
    do {                                                          \
        const uint32_t before = can(PEAL_PROVIDER_MLX5).flags;    \
        CONFIGURE(field, value);                                  \
        CHECK_EQ(before ^ can(PEAL_PROVIDER_MLX5).flags, (lost)); \
    } while (0)

Test(nic_capabilities, each_flag_follows_the_device)
{
    CHECK_EQ(can(PEAL_PROVIDER_AUTO).provider, PEAL_PROVIDER_MLX5);
    CHECK_EQ(can(PEAL_PROVIDER_MLX5).clock_khz, 156250);
    CHECK_LOSES(timestamps, false, PEAL_CAN_TIMESTAMPS);
    CHECK_EQ(can(PEAL_PROVIDER_MLX5).clock_khz, 0);
    CHECK_LOSES(dmabuf, false, PEAL_CAN_DMABUF);
    CHECK_LOSES(window_flags, 0, 0);
    CHECK_LOSES(refuse_windows, true, PEAL_CAN_WINDOWS);
    CHECK_LOSES(implicit_odp, false, PEAL_CAN_ON_DEMAND_IMPLICIT);
    CHECK_LOSES(odp_rc_operations, IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_WRITE,
                PEAL_CAN_ON_DEMAND);
    CHECK_LOSES(atomics, false, PEAL_CAN_ATOMICS);
    CHECK_EQ(can(PEAL_PROVIDER_MLX5).masked_atomic_sizes, 0);
    CHECK_EQ(can(PEAL_PROVIDER_MLX5).flags, PEAL_CAN_RELAXED_ORDERING | PEAL_CAN_EXTENDED_CQ | PEAL_CAN_DC |
                                                PEAL_CAN_DEVICE_READS | PEAL_CAN_DEVICE_WRITES);
}

Test(nic_capabilities, masked_atomics_need_both_operations_devx_and_a_provider_that_has_them)
{
    CHECK_EQ(can(PEAL_PROVIDER_SHM).masked_atomic_sizes, 8 | 16 | 32);
    CHECK_EQ(can(PEAL_PROVIDER_MLX5).masked_atomic_sizes, 8 | 16 | 32);
    CHECK_EQ(can(PEAL_PROVIDER_VERBS).masked_atomic_sizes, 0);
    CONFIGURE(atomic_sizes, 4 | 8);
    CHECK_EQ(can(PEAL_PROVIDER_MLX5).masked_atomic_sizes, 8);
    CONFIGURE(devx, false);
    CHECK_EQ(can(PEAL_PROVIDER_MLX5).masked_atomic_sizes, 0);
    CONFIGURE(devx, true);
    CONFIGURE(atomic_operations, NIC_COMPARE_SWAP | NIC_FETCH_ADD | NIC_MASKED_FETCH_ADD);
    CHECK_EQ(can(PEAL_PROVIDER_MLX5).masked_atomic_sizes, 0);
}

Test(nic_capabilities, limits_are_those_that_the_device_grants)
{
    static const uint32_t inline_limits[] = {220, 96, 0};

    for (size_t i = 0; i < COUNT_OF(inline_limits); i++) {
        CONFIGURE(max_inline, inline_limits[i]);
        CHECK_EQ(can(PEAL_PROVIDER_VERBS).max_inline, inline_limits[i]);
    }
    CONFIGURE(max_sge, 3);
    CHECK_EQ(can(PEAL_PROVIDER_VERBS).max_slices, 3);
}

Test(nic_capabilities, a_provider_that_does_not_suit_is_refused)
{
    CHECK_EQ(setenv("MLX5_QP_SIGNATURE", "1", 1), 0);
    CHECK_REFUSED(peal_capabilities("mlx5_0", PEAL_PROVIDER_MLX5, NULL), EOPNOTSUPP, "MLX5_QP_SIGNATURE");
    CHECK_REFUSED(peal_capabilities("mlx5_0", PEAL_PROVIDER_SHM, NULL), EINVAL, "uses no device");
    CHECK_REFUSED(peal_capabilities("mlx5_0", 99, NULL), EINVAL, "enum peal_provider");
}
