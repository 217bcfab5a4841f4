/* A UD channel's address handles, and the sources that it reads from each kind of fabric. */
#include <arpa/inet.h>
#include <string.h>

#include "tests/unit/support/lab.h"

enum {
    MORE_THAN_CACHED = 1100,
};

static struct peal_datagram_address open_ud(struct end *end)
{
    struct peal_verbs_endpoint endpoint = {.size = sizeof endpoint};

    OK(peal_prepare(end->runtime, PEAL_CHANNEL_OPTIONS(.flags = PEAL_DATAGRAMS, .queue = end->queue),
                    &end->channel));
    OK(peal_endpoint_verbs(end->runtime, end->channel, &endpoint));

    struct peal_datagram_address address = {.qp_number = endpoint.qp_number, .lid = endpoint.lid};
    memcpy(address.gid, endpoint.gid, sizeof address.gid);
    return address;
}

static int64_t send_to(const struct end *end, struct peal_datagram_address to)
{
    return peal_submit(end->queue, &(struct peal_op){PEAL_SEND, .channel = end->channel, .to = &to}, 1, NULL);
}

/* The software NIC has no such port, and makes a handle for it all the same. */
static struct peal_datagram_address elsewhere(struct peal_datagram_address address, uint32_t host)
{
    address.gid[13] = 1 + (uint8_t)(host >> 8);
    address.gid[14] = (uint8_t)host;
    return address;
}

static struct peal_datagram_address take_source(struct end *end)
{
    const struct peal_completion message = EXPECT(end, PEAL_MESSAGE, 0);

    OK(peal_release(end->queue, &message));
    return message.source;
}

NIC_TEST(datagrams, a_port_gets_one_handle_until_others_push_it_out)
{
    pair_open(pair, RING, NULL);

    const struct peal_datagram_address of_a = open_ud(a);
    const struct peal_datagram_address of_b = open_ud(b);
    const uint64_t before = nic_counters_of(NIC_ALL).address_handles;
    for (int i = 0; i < 3; i++) {
        DONE(a, send_to(a, of_b));
        take_source(b);
        DONE(a, send_to(a, of_a));
        take_source(a);
    }
    CHECK_EQ(nic_counters_of(NIC_ALL).address_handles - before, 1);

    for (uint32_t host = 0; host < MORE_THAN_CACHED; host++)
        CHECK_EQ(peal_wait(a->queue, send_to(a, elsewhere(of_b, host)), NULL, PATIENCE_NS), 0);
    CHECK_EQ(nic_counters_of(NIC_ALL).address_handles - before, 1 + MORE_THAN_CACHED);
    DONE(a, send_to(a, of_b));
    take_source(b);
}

NIC_TEST(datagrams, a_silent_neighbour_holds_up_no_other_channel_and_ends_none)
{
    CONFIGURE(neighbour_timeout_ms, 60000);
    pair_open(pair, DIRECT, NULL);

    struct end sender = *a;
    const struct peal_datagram_address known = open_ud(&sender);
    DONE(&sender, send_to(&sender, known));
    take_source(&sender);

    nic->hold(NIC_ALL, NIC_HOLD_NEIGHBOUR);
    const int64_t ticket = OK(send_to(&sender, elsewhere(known, 1)));
    AWAIT(nic_counters_of(NIC_ALL).held_neighbours == 1, end_step(a));
    CHECK_DELIVERS(a);
    nic->release(NIC_ALL, NIC_HOLD_NEIGHBOUR);
    DONE(&sender, ticket);

    CONFIGURE(neighbour_timeout_ms, 0);
    nic->hold(NIC_ALL, NIC_HOLD_NEIGHBOUR);
    CHECK_EQ(WAIT(&sender, send_to(&sender, elsewhere(known, 2))).status, -EHOSTUNREACH);
    DONE(&sender, send_to(&sender, known));
    take_source(&sender);
    nic->release(NIC_ALL, NIC_HOLD_NEIGHBOUR);
    AWAIT(WAIT(&sender, send_to(&sender, elsewhere(known, 2))).status == 0, test_sleep(GLANCE_NS));
}

NIC_TEST(datagrams, a_runtime_closes_while_a_handle_is_being_made)
{
    CONFIGURE(neighbour_timeout_ms, 200);
    pair_open(pair, RING, PAIR_OPTIONS(.config.close_timeout_ns = PEAL_MILLISECOND));

    const struct peal_datagram_address own = open_ud(a);
    const uint64_t before = nic_counters_of(NIC_ALL).neighbour_timeouts;
    nic->hold(NIC_ALL, NIC_HOLD_NEIGHBOUR);
    OK(send_to(a, own));
    AWAIT(nic_counters_of(NIC_ALL).held_neighbours + nic_counters_of(NIC_ALL).neighbour_timeouts > before,
          end_step(a));
    pair_close(pair);
    *pair = (struct pair){0};
    CHECK_EQ(nic_counters_of(NIC_ALL).held_neighbours, 0);
    nic->release(NIC_ALL, NIC_HOLD_NEIGHBOUR);
}

NIC_TEST(datagrams, a_source_is_read_from_each_kind_of_header)
{
    static const struct {
        const char *gid;
        enum ibv_gid_type type;
        bool infiniband, has_grh;
    } fabrics[] = {
        {"::ffff:127.0.0.1", IBV_GID_TYPE_ROCE_V2, false, true},
        {"::ffff:127.0.0.1", IBV_GID_TYPE_ROCE_V1, false, true},
        {"fd00::4500:1", IBV_GID_TYPE_ROCE_V2, false,
         true}, /* its last four bytes start as IPv4's header does */
        {"fe80::1", IBV_GID_TYPE_IB, true, true},
        {"fe80::1", IBV_GID_TYPE_IB, true, false},
    };
    struct nic_settings original;

    nic->get_settings(&original);
    for (size_t i = 0; i < COUNT_OF(fabrics); i++) {
        struct nic_settings settings = original;
        memset(settings.gids, 0, sizeof settings.gids);
        CHECK_EQ(inet_pton(AF_INET6, fabrics[i].gid, settings.gids[0].gid.raw), 1);
        settings.gids[0].type = fabrics[i].type;
        settings.infiniband = fabrics[i].infiniband;
        settings.grh_required = fabrics[i].has_grh;
        CHECK_EQ(nic->set_settings(&settings), 0);
        pair_open(pair, DIRECT, NULL);

        struct peal_datagram_address expected = open_ud(a);
        expected.qkey = 0x01234567;
        if (!fabrics[i].has_grh)
            memset(expected.gid, 0, sizeof expected.gid);
        DONE(a, send_to(a, open_ud(b)));

        const struct peal_datagram_address source = take_source(b);
        CHECK(memcmp(&source, &expected, sizeof source) == 0);
        DONE(b, send_to(b, source));
        take_source(a);
        pair_close(pair);
        *pair = (struct pair){0};
    }
    CHECK_EQ(nic->set_settings(&original), 0);
}
