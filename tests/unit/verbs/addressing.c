/* How two queue pairs find each other, and what they agree on. */
#include <arpa/inet.h>
#include <string.h>

#include "tests/support/regions.h"
#include "tests/unit/support/endpoints.h"
#include "verbs/device/gid.h"
#include "verbs/provider.h"

static struct nic_gid gid_of(enum ibv_gid_type type, const char *address)
{
    struct nic_gid entry = {.type = type};

    CHECK_EQ(inet_pton(AF_INET6, address, entry.gid.raw), 1);
    return entry;
}

#define V1(address) gid_of(IBV_GID_TYPE_ROCE_V1, address)
#define V2(address) gid_of(IBV_GID_TYPE_ROCE_V2, address)

static void clear_gids(void)
{
    for (size_t i = 0; i < NIC_GID_TABLE_LENGTH; i++)
        CONFIGURE(gids[i], (struct nic_gid){0});
}

NIC_TEST(addressing, infiniband_goes_by_lid_alone)
{
    CONFIGURE(infiniband, true);
    CONFIGURE(lid, 0x1234);
    pair_open(pair, DIRECT, NULL);
    CHECK_EQ(qp_info_of(a).attr.ah_attr.dlid, 0x1234);
    CHECK(!qp_info_of(a).attr.ah_attr.is_global);
    CHECK_DELIVERS(a);
    CHECK_DELIVERS(b);
}

NIC_TEST(addressing, roce_finds_the_one_routable_gid_among_holes_and_others_unaided)
{
    const char *const routable[] = {"::ffff:192.0.2.7", "2001:db8::7"};

    CONFIGURE(routed, true);
    for (size_t i = 0; i < COUNT_OF(routable); i++) {
        clear_gids();
        CONFIGURE(gids[2], V1("fe80::1"));
        CONFIGURE(gids[3], V2("fe80::1"));
        CONFIGURE(gids[10], V1(routable[i]));
        CONFIGURE(gids[11], V2(routable[i]));
        CONFIGURE(gids[20], V2("fe80::2"));
        pair_reopen(pair, DIRECT, NULL);

        const struct ibv_ah_attr path = qp_info_of(a).attr.ah_attr;
        const struct nic_gid expected = V2(routable[i]);
        CHECK(path.is_global && path.grh.hop_limit > 1);
        CHECK_EQ(path.grh.sgid_index, 11);
        CHECK(memcmp(path.grh.dgid.raw, expected.gid.raw, sizeof expected.gid.raw) == 0);
        CHECK_DELIVERS(a);
        CHECK_DELIVERS(b);
    }
}

NIC_TEST(addressing, gids_rank_by_route_then_ipv4_ipv6_link_local_and_v1)
{
    const struct nic_gid ranking[] = {
        V2("2001:db8::9"),        V2("::ffff:192.0.2.7"), V2("2001:db8::7"),
        V2("::ffff:169.254.0.7"), V1("2001:db8::9"),
    };
    /* Neither the first nor the last entry is the best. */
    const uint32_t places[] = {17, 9, 31, 0, 4};
    struct domain domain;
    struct gid_choice choice;
    struct in6_addr route;

    clear_gids();
    for (size_t i = 0; i < COUNT_OF(ranking); i++)
        CONFIGURE(gids[places[i]], ranking[i]);
    memcpy(&route, ranking[0].gid.raw, sizeof route);
    OK(domain_open(&domain, 1, &(struct domain_setup){.provider = test_provider()}));

    for (size_t i = 0; i < COUNT_OF(ranking); i++) {
        OK(gid_select(domain.context, domain.port, GID_INDEX_ANY, &route, &choice));
        CHECK_EQ(choice.entry.gid_index, places[i]);
        CONFIGURE(gids[places[i]], (struct nic_gid){0});
    }
    CHECK_REFUSED(gid_select(domain.context, domain.port, GID_INDEX_ANY, NULL, &choice), EADDRNOTAVAIL,
                  "no GID");
    domain_close(&domain);
}

/* Such a peer would never say that it had used a length. */
NIC_TEST(addressing, a_peer_of_release_0_1_is_told_no_lengths_of_split_writes)
{
    CONFIGURE(max_klm_entries, 0); /* so that the extents split each write */
    pair_open(pair, DIRECT, PAIR_OPTIONS(.prepared = true));

    struct endpoint released = endpoint_of(b);
    released.features = 0;
    OK(handshake_with(b, endpoint_of(a)));
    OK(handshake_with(a, released));

    const struct peal_remote remote = end_import(a, end_scatter(b, 2, 64, PEAL_REMOTE_WRITE).memory);
    const struct peal_op write = {PEAL_WRITE, PEAL_IMMEDIATE, .remote = remote, .data = &released,
                                  .length = 100};
    struct end writer = *a;
    writer.peer = NULL;
    for (int i = 0; i < 3; i++)
        DONE(&writer, peal_submit(a->queue, &write, 1, NULL));
    CHECK_EQ(EXPECT(b, PEAL_MESSAGE, 0).length, 100 - 64);
}

NIC_TEST(addressing, a_read_from_a_peer_that_serves_none_blames_the_depth)
{
    pair_open(pair, DIRECT, PAIR_OPTIONS(.prepared = true));

    struct endpoint writable = endpoint_of(b);
    writable.nic.read_depth = 0;
    OK(handshake_with(b, endpoint_of(a)));
    OK(handshake_with(a, writable));

    const struct peal_remote remote = end_import(a, end_alloc(b, 8, REMOTE_ALL));
    CHECK_REFUSED(peal_read(a->queue, remote, 0, whole(end_alloc(a, 8, 0)), 0, 0), EACCES, "read_depth is 0");
    CHECK_REFUSED(peal_fetch_add(a->queue, remote, 0, 1, 0, 0), EACCES, "read_depth is 0");
    DONE(a, peal_write_copy(a->queue, remote, 0, "x", 1, 0, 0));
}

NIC_TEST(addressing, both_ends_take_the_lower_mtu_and_each_others_psn)
{
    pair_open(pair, DIRECT, NULL);
    CONFIGURE(mtu_bytes, 512);
    prepare(a);
    CONFIGURE(mtu_bytes, 4096);
    prepare(b);
    end_handshake(a, b);

    for (struct end *end = a; end; end = end == a ? b : NULL) {
        const struct ibv_qp_attr attr = qp_info_of(end).attr;
        CHECK_EQ(end_info(end).mtu, 512);
        CHECK_EQ(attr.path_mtu, IBV_MTU_512);
        CHECK_EQ(attr.sq_psn, endpoint_of(end).nic.psn);
        CHECK_EQ(attr.rq_psn, endpoint_of(end->peer).nic.psn);
    }
    CHECK_DELIVERS(a);
    CHECK_DELIVERS(b);
}

static void check_read_depth(struct end *end, uint32_t depth)
{
    const struct peal_remote remote = end_import(end, end_alloc(end->peer, 8, REMOTE_ALL));

    CHECK_EQ(end_info(end).read_depth, depth);
    CHECK_EQ(qp_info_of(end).attr.max_rd_atomic, depth);
    CHECK(qp_info_of(end->peer).attr.max_dest_rd_atomic >= depth);
    for (int i = 0; i < 100; i++)
        OK(peal_fetch_add(end->queue, remote, 0, 1, 0, 0));
    for (int i = 0; i < 100; i++)
        CHECK_EQ(EXPECT(end, PEAL_FETCH_ADD, 0).value, i);
}

NIC_TEST(addressing, each_direction_reads_as_deep_as_its_requester_and_responder_both_allow)
{
    pair_open(pair, DIRECT, PAIR_OPTIONS(.prepared = true));
    struct endpoint shallow = endpoint_of(b);
    shallow.nic.read_depth = 2;
    OK(handshake_with(a, shallow));
    OK(handshake_with(b, endpoint_of(a)));
    check_read_depth(a, 2);
    check_read_depth(b, 16);

    CONFIGURE(max_qp_rd_atom, 4);
    pair_reopen(pair, DIRECT, NULL);
    check_read_depth(a, 4);

    CONFIGURE(max_qp_rd_atom, 16);
    CONFIGURE(max_qp_init_rd_atom, 8);
    pair_reopen(pair, DIRECT, NULL);
    check_read_depth(a, 8);
}

NIC_TEST(addressing, an_endpoint_of_the_other_link_layer_or_with_an_impossible_mtu_is_refused)
{
    pair_open(pair, DIRECT, PAIR_OPTIONS(.prepared = true));
    struct endpoint peer = endpoint_of(b);

    peer.fabric = FABRIC_INFINIBAND;
    CHECK(handshake_with(a, peer) < 0);
    CHECK(strstr(peal_error(), "InfiniBand"));
    peer = endpoint_of(b);
    peer.nic.mtu = 1500;
    CHECK_REFUSED(handshake_with(a, peer), EINVAL, "MTU");
    end_handshake(a, b);
    CHECK_DELIVERS(a);
}
