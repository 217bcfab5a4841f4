/* Fabrics that are not plain: virtual functions, partitions, containers, page faults and ECE. */
#include <arpa/inet.h>
#include <string.h>

#include "tests/unit/support/endpoints.h"

enum {
    ECE_VERSION_1 = 1 << 28,
    ECE_VERSION_2 = 2 << 28,
};

static void check_both_deliver(struct end *end)
{
    CHECK_DELIVERS(end);
    CHECK_DELIVERS(end->peer);
}

/* The endpoint as release 0.1 writes and reads it. */
static struct endpoint released_endpoint_of(const struct end *end)
{
    const size_t known = offsetof(struct nic_endpoint, datagram_qp) + sizeof(uint32_t);
    struct endpoint endpoint = endpoint_of(end);

    endpoint.features = 0;
    memset((uint8_t *)&endpoint.nic + known, 0, sizeof endpoint.nic - known);
    return endpoint;
}

NIC_TEST(fabrics, an_infiniband_port_that_needs_a_grh_gets_one_and_so_does_its_peer)
{
    CONFIGURE(infiniband, true);
    CONFIGURE(grh_required, true);
    pair_open(pair, DIRECT, PAIR_OPTIONS(.listened = true));
    check_both_deliver(a);

    prepare(a);
    CONFIGURE(grh_required, false);
    prepare(b);
    end_handshake(a, b);
    CHECK(qp_info_of(a).attr.ah_attr.is_global && qp_info_of(b).attr.ah_attr.is_global);
    check_both_deliver(a);
}

NIC_TEST(fabrics, a_plain_peer_without_a_gid_is_refused_where_the_path_needs_one)
{
    struct peal_verbs_endpoint plain = {.size = sizeof plain};

    CONFIGURE(infiniband, true);
    CONFIGURE(grh_required, true);
    pair_open(pair, DIRECT, PAIR_OPTIONS(.prepared = true));
    OK(peal_endpoint_verbs(b->runtime, b->channel, &plain));
    memset(plain.gid, 0, sizeof plain.gid);
    CHECK_REFUSED(peal_handshake_verbs(a->runtime, a->channel, &plain), EINVAL, "no GID");
    end_handshake(a, b);
    check_both_deliver(a);
}

NIC_TEST(fabrics, on_infiniband_one_ends_traffic_class_gives_both_a_grh)
{
    CONFIGURE(infiniband, true);
    pair_open(pair, DIRECT,
              PAIR_OPTIONS(.a.transport.traffic_class = 104, .b.transport.traffic_class = PEAL_ZERO));
    check_both_deliver(a);
}

NIC_TEST(fabrics, a_slow_page_fault_at_the_responder_is_waited_for)
{
    CONFIGURE(page_fault_rnrs, 50);
    pair_open(pair, DIRECT, NULL);

    const struct memory far = end_alloc(b, 8, PEAL_REMOTE_WRITE | PEAL_ON_DEMAND);
    DONE(a, peal_write_copy(a->queue, end_import(a, far), 0, "faulted", 8, 0, 0));
    CHECK(nic_counters_of(qp_of(a)).rnr_events >= 50);
    CHECK(memcmp(far.bytes, "faulted", 8) == 0);
}

static void set_gid(uint32_t index, enum ibv_gid_type type, const char *address, uint32_t foreign_interface)
{
    struct nic_gid entry = {.type = type, .foreign_interface = foreign_interface};

    CHECK_EQ(inet_pton(AF_INET6, address, entry.gid.raw), 1);
    CONFIGURE(gids[index], entry);
}

NIC_TEST(fabrics, gids_of_other_network_namespaces_are_passed_over)
{
    struct peal_gid_choice choice = {.size = sizeof choice};

    /* One has the index of an interface here, and the other an address that is here too. */
    set_gid(0, IBV_GID_TYPE_ROCE_V2, "::ffff:198.51.100.1", 1);
    set_gid(1, IBV_GID_TYPE_ROCE_V2, "::ffff:127.0.0.1", 424242);
    set_gid(6, IBV_GID_TYPE_ROCE_V1, "::ffff:127.0.0.1", 0);
    set_gid(7, IBV_GID_TYPE_ROCE_V2, "::ffff:127.0.0.1", 0);
    for (int listened = 0; listened < 2; listened++) {
        pair_reopen(pair, DIRECT, PAIR_OPTIONS(.listened = listened));
        CHECK_EQ(end_info(a).gid_index, 7);
        check_both_deliver(a);
    }
    OK(peal_gid_choose("mlx5_0", 1, NULL, &choice));
    CHECK(choice.index == 7 && strstr(choice.reason, "namespace"));

    /* The kernel routes in the GID's namespace, so a container with none of its own may use the host's. */
    CONFIGURE(gids[6], (struct nic_gid){0});
    CONFIGURE(gids[7], (struct nic_gid){0});
    OK(peal_gid_choose("mlx5_0", 1, NULL, &choice));
    CHECK_EQ(choice.index, 0);
}

static void check_ece(struct end *end, uint32_t options)
{
    CHECK_EQ(qp_info_of(end).ece_requested, options);
    CHECK_EQ(qp_info_of(end->peer).ece_requested, options);
    check_both_deliver(end);
}

NIC_TEST(fabrics, both_ends_ask_for_the_ece_options_that_both_offer)
{
    static const struct {
        uint32_t of_a, of_b, agreed;
    } cases[] = {
        {ECE_VERSION_1 | 3, ECE_VERSION_1 | 6, ECE_VERSION_1 | 2},
        {ECE_VERSION_2 | 7, ECE_VERSION_1 | 1, ECE_VERSION_1 | 1},
        {ECE_VERSION_1 | 3, 0, 0},
    };

    CONFIGURE(ece_options, ECE_VERSION_1 | 3);
    pair_open(pair, DIRECT, PAIR_OPTIONS(.listened = true));
    check_ece(a, ECE_VERSION_1 | 3);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        CONFIGURE(ece_options, cases[i].of_a);
        prepare(a);
        CONFIGURE(ece_options, cases[i].of_b);
        prepare(b);
        end_handshake(a, b);
        check_ece(a, cases[i].agreed);
    }
}

NIC_TEST(fabrics, ece_stays_off_with_a_peer_of_release_0_1)
{
    pair_open(pair, DIRECT, PAIR_OPTIONS(.prepared = true));
    OK(handshake_with(a, released_endpoint_of(b)));
    OK(handshake_with(b, released_endpoint_of(a)));
    check_ece(a, 0);
}

/* mlx5 would round 3 up to 4, which is more than another vendor's responder has room for. */
NIC_TEST(fabrics, a_read_depth_stays_within_the_peers_when_rounded_up_to_a_power_of_two)
{
    pair_open(pair, DIRECT, PAIR_OPTIONS(.b.transport = {.responder_depth = 3, .read_depth = 5}));
    CHECK_EQ(qp_info_of(a).attr.max_rd_atomic, 2);
    CHECK_EQ(qp_info_of(b).attr.max_rd_atomic, 5);
}
