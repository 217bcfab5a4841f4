/* A channel with rails outlives the loss of either, and takes it back. */
#include <netinet/in.h>

#include "tests/conformance/connections/railed.h"

/* The peer's direct poller is not stepped, so its lane stays. */
Test(rails, a_lost_share_is_repeated_only_once_the_peer_has_destroyed_its_lane)
{
    struct link link;
    uint32_t lanes[QPS_MAX];

    NEEDS_TWO_DEVICES();
    LINK_OPEN(&link, &(struct variant){.direct = true}, .flags = 0);
    await_rails(&link, BOTH_RAILS);
    const uint32_t lane = dialers_lane(1);
    OK(nic_control()->fail_request(lane, 1, MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR));
    link.a.peer = NULL;
    const int64_t write = write_all(&link, 7);
    AWAIT(find_lanes(1, lanes) == 1, end_step(&link.a));
    EXPECT_NOTHING(&link.a);
    CHECK_EQ(number_at(link.target.bytes + LONG_BYTES - 8), 0);

    link.a.peer = &link.b;
    DONE(&link.a, write);
    CHECK_PATTERN(link.target.bytes, LONG_BYTES, 7);
    await_rails(&link, BOTH_RAILS);
    CHECK_EQ(end_info(&link.a).resumes, 0);
    link_close(&link);
}

Test(rails, a_send_in_a_bounce_buffer_goes_again_on_the_other_rail)
{
    static uint8_t bytes[(2 << 20) + 1]; /* over half of the largest copy space */
    struct link link;

    NEEDS_TWO_DEVICES();
    LINK_OPEN(&link, &(struct variant){.direct = true}, IMPATIENT, .receive_size = sizeof bytes,
              .receive_depth = 2);
    await_rails(&link, BOTH_RAILS);
    pattern_fill(bytes, sizeof bytes, 1);
    OK(peal_send_copy(link.a.queue, link.a.channel, bytes, sizeof bytes, 0, PEAL_QUIET));
    set_link(0, false);

    const struct peal_completion message = next_but_outages(&link.b);
    CHECK(message.kind == PEAL_MESSAGE && message.length == sizeof bytes);
    CHECK_PATTERN(message.data, sizeof bytes, 1);
    await_rails(&link, PEAL_DOMAIN_BIT(2));
    link_close(&link);
}

Test(rails, each_rail_is_dropped_and_taken_back)
{
    NEEDS_TWO_DEVICES();
    for (each_variant(variant)) {
        struct link link;
        uint8_t descriptor[PEAL_DESCRIPTOR_MAX];
        struct peal_remote granted;
        struct peal_grant grant;

        LINK_OPEN(&link, variant, IMPATIENT, .secret_file = secret_file_with(SECRET));
        const struct memory lent = end_alloc(&link.b, 8, 0);
        const size_t length = OK(peal_grant(link.b.runtime, whole(lent), PEAL_REMOTE_WRITE, descriptor,
                                            sizeof descriptor, &grant));
        OK(peal_import(link.a.runtime, link.a.channel, descriptor, length, &granted));
        await_rails(&link, BOTH_RAILS);
        for (uint32_t turn = 0; turn < 3; turn++) {
            const uint32_t device = !(turn % 2);
            const uint64_t number = turn + 1;

            set_link(device, false);
            check_traffic(&link, 10 + turn);
            DONE(&link.a, peal_write_copy(link.a.queue, granted, 0, &number, sizeof number, 0, 0));
            CHECK_EQ(number_at(lent.bytes), number);
            await_rails(&link, PEAL_DOMAIN_BIT(2 - device));
            CHECK_EQ(end_info(&link.a).domain, 2 - device);
            CHECK(turn > 0 ? end_info(&link.a).resumes >= turn : end_info(&link.a).resumes == 0);

            set_link(device, true);
            await_rails(&link, BOTH_RAILS);
            check_traffic(&link, 20 + turn);
            check_shares(45, 55);
        }
        link_close(&link);
    }
}

Test(rails, a_channel_is_made_while_a_rail_is_down)
{
    struct link link;

    NEEDS_TWO_DEVICES();
    LINK_OPEN(&link, NULL, IMPATIENT);
    OK(peal_disconnect(link.a.runtime, link.a.channel, PATIENCE_NS));
    EXPECT(&link.a, PEAL_CLOSED, 0);
    EXPECT(&link.b, PEAL_CLOSED, -ESHUTDOWN);
    set_link(0, false);
    connect_through(&link.a, &link.b, link.listener);
    link.remote = end_import(&link.a, link.target);
    check_traffic(&link, 25);
    set_link(0, true);
    await_rails(&link, BOTH_RAILS);
    link_close(&link);
}

/* All the GIDs are of one subnet, so the rails are first paired by number, and each pair has a dead port. */
Test(rails, pairs_that_carry_nothing_change_partners)
{
    NEEDS_TWO_DEVICES();
    struct end a = end_with_rails((struct peal_config){0}, "mlx5_0,mlx5_1");
    struct end b = end_with_rails((struct peal_config){0}, "mlx5_1,mlx5_0");

    a.peer = &b;
    b.peer = &a;
    set_link(1, false);
    connect_through(&a, &b, LISTEN(&b, .queue = b.queue));
    AWAIT(end_info(&a).rails == PEAL_DOMAIN_BIT(1) && end_info(&b).rails == PEAL_DOMAIN_BIT(2), end_step(&a));
    CHECK_DELIVERS(&a);
    peal_close(a.runtime);
    peal_close(b.runtime);
}

/* This process's own socket to the link's listener. */
static int control_socket_of(const struct link *link)
{
    const char *port = strrchr(peal_listener_address(link->listener), ':') + 1;

    for (int fd = 0; fd < 256; fd++) {
        struct sockaddr_in peer = {0};
        if (getpeername(fd, (struct sockaddr *)&peer, &(socklen_t){sizeof peer}) == 0 &&
            peer.sin_family == AF_INET && ntohs(peer.sin_port) == strtoul(port, NULL, 10))
            return fd;
    }
    FAIL("the link has no control socket");
}

static uint32_t address_in_records(const struct end *end)
{
    return htonl((uint32_t)(end->channel.id >> 32 << 16) | (uint16_t)end->channel.id);
}

/* The records are those of docs/formats.md. Unsealed, they would say that the first rail has stopped. */
static void send_unsealed_frame(const struct link *link, int fd)
{
    uint32_t records[(PEAL_ENDPOINT_MAX + 32) / 4][3];

    for (size_t i = 0; i < COUNT_OF(records); i++) {
        records[i][0] = htonl(6);
        records[i][1] = address_in_records(&link->b);
        records[i][2] = htonl(i == 0 || i == 4 ? 0x04010100 : 0);
    }
    CHECK_EQ(send(fd, records, sizeof records, 0), sizeof records);
}

Test(rails, a_frame_that_the_peer_did_not_seal_ends_the_channel)
{
    struct link link;

    NEEDS_TWO_DEVICES();
    LINK_OPEN(&link, NULL, .flags = 0);
    await_rails(&link, BOTH_RAILS);
    send_unsealed_frame(&link, control_socket_of(&link));
    EXPECT(&link.b, PEAL_CLOSED, -EPROTO);
    link_close(&link);
}

/* It comes on the old control socket while the listener awaits the next, and is followed by a stale frame. */
Test(rails, the_join_of_an_earlier_handshake_is_not_taken_for_that_of_the_next)
{
    uint32_t qps[QPS_MAX];
    struct nic_qp_info info;
    struct link link;

    NEEDS_TWO_DEVICES();
    LINK_OPEN(&link, NULL, .flags = 0);
    await_rails(&link, BOTH_RAILS);
    const int old_socket = control_socket_of(&link);
    const uint32_t join[] = {htonl(2), address_in_records(&link.b), address_in_records(&link.a)};
    CHECK_EQ(nic_control()->list_qps(qps, QPS_MAX), 6);
    OK(nic_control()->hold(NIC_ALL, NIC_HOLD_NEIGHBOUR));
    OK(nic_control()->raise_event(qps[0], IBV_EVENT_QP_FATAL));
    AWAIT(counters_of(NIC_ALL).held_neighbours == 1, end_step(&link.a));
    CHECK_EQ(nic_control()->list_qps(qps, QPS_MAX), 2);
    OK(nic_control()->hold(qps[0], NIC_HOLD_NEIGHBOUR));
    OK(nic_control()->release(NIC_ALL, NIC_HOLD_NEIGHBOUR));
    AWAIT(nic_control()->describe_qp(qps[1], &info) == 0 && info.attr.qp_state == IBV_QPS_RTS &&
              counters_of(NIC_ALL).held_neighbours == 1,
          end_step(&link.a));

    CHECK_EQ(send(old_socket, join, sizeof join, 0), sizeof join);
    send_unsealed_frame(&link, old_socket);
    EXPECT(&link.b, PEAL_INTERRUPTED, -ECONNABORTED);
    EXPECT_NOTHING(&link.b);
    OK(nic_control()->release(qps[0], NIC_HOLD_NEIGHBOUR));
    check_traffic(&link, 26);
    link_close(&link);
}

Test(rails, own_receives_and_waiting_operations_go_to_the_other_rail)
{
    struct link link;

    NEEDS_TWO_DEVICES();
    LINK_OPEN(&link, NULL, IMPATIENT);
    struct end a = link.a, b = link.b;
    a.peer = &b;
    b.peer = &a;
    connect_through(&a, &b, LISTEN(&b, .queue = b.queue, .flags = PEAL_OWN_RECEIVES, .receive_depth = 1));
    const struct memory inbox = end_alloc(&b, 2000, 0);
    int64_t receives[2];
    for (size_t i = 0; i < 2; i++) {
        const struct peal_slice slice = peal_slice_of(inbox.region, 1000 * i, 1000);
        receives[i] = OK(peal_receive(b.queue, b.channel, slice, 0, 0));
    }
    peal_flush(b.queue);
    AWAIT(end_info(&a).rails == BOTH_RAILS, end_step(&a));

    set_link(0, false);
    pattern_fill(link.local.bytes, 1000, 8);
    const struct peal_slice slice = peal_slice_of(link.local.region, 0, 1000);
    OK(peal_send(a.queue, a.channel, slice, 0, PEAL_QUIET));
    OK(peal_send_copy(a.queue, a.channel, link.local.bytes, 1000, 0, PEAL_QUIET));
    peal_flush(a.queue);
    for (size_t i = 0; i < 2; i++) {
        CHECK_EQ(DONE(&b, receives[i]).length, 1000);
        CHECK_PATTERN(inbox.bytes + 1000 * i, 1000, 8);
    }
    CHECK_EQ(end_info(&b).domain, 2);
    link_close(&link);
}

Test(rails, short_operations_return_to_the_faster_rail)
{
    struct link link;

    NEEDS_TWO_DEVICES();
    set_speeds(200, 100);
    LINK_OPEN(&link, NULL, IMPATIENT);
    await_rails(&link, BOTH_RAILS);
    set_link(0, false);
    check_traffic(&link, 30);
    CHECK_EQ(end_info(&link.a).domain, 2);
    set_link(0, true);
    AWAIT(end_info(&link.a).domain == 1, end_step(&link.a));
    check_traffic(&link, 31);
    link_close(&link);
}

/* Leaves the channel on the slower rail, with both up and the listener closed. */
static void strand_on_slower_rail(struct link *link, uint32_t faster, const char *secret)
{
    set_speeds(faster == 0 ? 200 : 100, faster == 1 ? 200 : 100);
    LINK_OPEN(link, NULL, IMPATIENT, .secret_file = secret_file_with(secret));
    await_rails(link, BOTH_RAILS);
    set_link(faster, false);
    check_traffic(link, 32);
    await_rails(link, PEAL_DOMAIN_BIT(2 - faster));
    peal_listener_close(link->listener);
    set_link(faster, true);
    await_rails(link, BOTH_RAILS);
}

Test(rails, a_faster_rail_that_returns_leaves_alone_a_channel_whose_listener_has_closed)
{
    struct link link;

    NEEDS_TWO_DEVICES();
    strand_on_slower_rail(&link, 0, NULL);
    check_traffic(&link, 33);
    EXPECT_NOTHING(&link.a);
    CHECK_EQ(end_info(&link.a).domain, 2);
    link_close(&link);
}

/* The listener's end posts no more once it has admitted a change of rail. */
static void await_rest(struct link *link)
{
    const struct peal_remote remote = end_import(&link->b, end_alloc(&link->a, 8, PEAL_REMOTE_WRITE));
    struct peal_flow flow = {0};

    for (int64_t pause_ns = PEAL_MILLISECOND; flow.backlog == 0; pause_ns *= 2) {
        CHECK(pause_ns < PATIENCE_NS);
        OK(peal_write_copy(link->b.queue, remote, 0, "rest", 4, 0, PEAL_QUIET));
        peal_flush(link->b.queue);
        test_sleep(pause_ns);
        OK(peal_channel_flow(link->b.runtime, link->b.channel, &flow));
    }
}

/* Atomics keep to the first device, so the one in flight is on either end's own QP, or on the dialer's lane.
 */
Test(rails, the_change_to_a_faster_rail_waits_for_an_atomic_and_outlasts_the_listener)
{
    NEEDS_TWO_DEVICES();
    for (uint32_t turn = 0; turn < 3; turn++) {
        const uint32_t faster = turn < 2;
        struct link link;
        struct end *end = turn == 1 ? &link.b : &link.a;

        strand_on_slower_rail(&link, faster, turn == 1 ? SECRET : NULL);
        const struct memory counter = end_alloc(end->peer, 8, PEAL_REMOTE_ATOMIC);
        const struct peal_remote remote = end_import(end, counter);
        const uint32_t held = faster == 0 ? dialers_lane(0) : NIC_ALL;
        OK(nic_control()->hold(held, NIC_HOLD_RESPONSES));
        const int64_t atomic = OK(peal_fetch_add(end->queue, remote, 0, 1, 0, 0));
        AWAIT(atomic_load((_Atomic uint64_t *)(void *)counter.bytes) == 1, end_step(end));

        link_listen(&link, link.address);
        await_rest(&link);
        peal_listener_close(link.listener);
        test_sleep(GLANCE_NS);
        OK(nic_control()->release(held, NIC_HOLD_RESPONSES));
        CHECK_EQ(DONE(end, atomic).value, 0);
        CHECK_EQ(DONE(end, peal_fetch_add(end->queue, remote, 0, 1, 0, 0)).value, 1);
        AWAIT(end_info(end).domain == faster + 1, end_step(end));
        check_traffic(&link, 35);
        link_close(&link);
    }
}

/* The region takes atomics only through its first device. */
Test(rails, atomics_keep_to_their_device_and_fail_alone_without_it)
{
    struct link link;
    struct end *a = &link.a;

    NEEDS_TWO_DEVICES();
    LINK_OPEN(&link, NULL, IMPATIENT, .peer_timeout_ns = 2 * PEAL_SECOND);
    await_rails(&link, BOTH_RAILS);
    DONE(a, peal_fetch_add(a->queue, link.remote, 0, 1, 0, 0));
    set_link(0, false);
    DONE(a, send_number(a, 0, 0));
    const struct peal_completion refused = WAIT(a, peal_fetch_add(a->queue, link.remote, 0, 10, 0, 0));
    CHECK_EQ(refused.status, -ENOLINK);
    CHECK_EQ(refused.flags, PEAL_NEVER_SENT);

    set_link(0, true);
    await_rails(&link, BOTH_RAILS);
    CHECK_EQ(end_info(a).domain, 2);
    CHECK_EQ(DONE(a, peal_fetch_add(a->queue, link.remote, 0, 100, 0, 0)).value, 1);

    const uint32_t lane = dialers_lane(0);
    OK(nic_control()->hold(lane, NIC_HOLD_RESPONSES));
    const int64_t lost = OK(peal_fetch_add(a->queue, link.remote, 0, 1000, 0, 0));
    AWAIT(atomic_load((_Atomic uint64_t *)(void *)link.target.bytes) == 1101, end_step(a));
    OK(nic_control()->raise_event(lane, IBV_EVENT_QP_FATAL));
    CHECK_EQ(WAIT(a, lost).flags, PEAL_MAY_ARRIVE);
    await_rails(&link, BOTH_RAILS);
    CHECK_EQ(DONE(a, peal_fetch_add(a->queue, link.remote, 0, 0, 0, 0)).value, 1101);
    link_close(&link);
}
