/* Channels follow what the fabric's administrator has set: the P_Key table, and a port's traffic class. */
#include <stdlib.h>

#include "tests/unit/support/endpoints.h"

/* policies.steps gives every port the P_Keys 0x7fff, 0x0001 and 0x8002. */
NIC_TEST(policies, two_limited_members_move_to_a_partition_in_which_they_are_full_ones)
{
    CONFIGURE(infiniband, true);
    for (int listened = 0; listened < 2; listened++) {
        pair_reopen(pair, DIRECT, PAIR_OPTIONS(.listened = listened));
        CHECK_EQ(qp_info_of(a).attr.pkey_index, 2);
        CHECK_DELIVERS(a);
        CHECK_DELIVERS(b);
    }
}

static void check_pkey_index(struct end *end, uint16_t peers_first, uint16_t peers_second, uint32_t index)
{
    struct endpoint peer = endpoint_of(end->peer);

    peer.nic.offers.pkeys[0] = peers_first;
    peer.nic.offers.pkeys[1] = peers_second;
    prepare(end);
    OK(handshake_with(end, peer));
    CHECK_EQ(qp_info_of(end).attr.pkey_index, index);
}

NIC_TEST(policies, the_first_entry_is_kept_for_a_full_member_and_for_a_peer_that_names_no_p_key)
{
    CONFIGURE(infiniband, true);
    pair_open(pair, DIRECT, PAIR_OPTIONS(.prepared = true));
    check_pkey_index(a, 0xffff, 0xffff, 0);
    check_pkey_index(a, 0, 0, 0);
    check_pkey_index(a, 0x0002, 0x0002, 2);
    /* Either partition would do, so both ends must take the lower. */
    check_pkey_index(a, 0x0002, 0xffff, 2);
}

NIC_TEST(policies, ends_that_could_not_talk_are_refused)
{
    CONFIGURE(infiniband, true);
    pair_open(pair, DIRECT, PAIR_OPTIONS(.prepared = true, .b.transport.pkey_index = PEAL_ZERO));
    CHECK_REFUSED(handshake_with(a, endpoint_of(b)), EINVAL, "P_Key");
    CHECK_REFUSED(handshake_with(b, endpoint_of(a)), EINVAL, "P_Key");
}

NIC_TEST(policies, a_port_takes_the_class_that_is_set_on_it_or_else_rdma_cms_unless_a_user_chose_one)
{
    static const struct {
        const char *device;
        uint32_t chosen, expected;
    } cases[] = {{"mlx5_0", 0, 0},
                 {"mlx5_1", 0, 106},
                 {"mlx5_2", 0, 96},
                 {"mlx5_1", 32, 32},
                 {"mlx5_1", PEAL_ZERO, 0}};

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        setenv("PEAL_TEST_DEVICE", cases[i].device, 1);
        pair_reopen(pair, DIRECT, PAIR_OPTIONS(.a.transport.traffic_class = cases[i].chosen));
        CHECK_EQ(qp_info_of(a).attr.ah_attr.grh.traffic_class, cases[i].expected);
        CHECK_EQ(qp_info_of(b).attr.ah_attr.grh.traffic_class, cases[i].expected);
    }
    CONFIGURE(infiniband, true);
    setenv("PEAL_TEST_DEVICE", "mlx5_1", 1);
    pair_reopen(pair, DIRECT, NULL);
    CHECK_EQ(qp_info_of(a).attr.ah_attr.grh.traffic_class, 0);
}
