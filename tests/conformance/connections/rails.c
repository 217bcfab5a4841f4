/* With rails, a channel stripes long operations over two devices, and outlives the loss of either. */
#include <netinet/in.h>

#include "tests/conformance/listening.h"
#include "tests/lab/nic/nic.h"
#include "tests/support/secret.h"

enum {
    LONG_BYTES = 1 << 20,
    QPS_MAX = 16,
    BOTH_RAILS = PEAL_DOMAIN_BIT(1) | PEAL_DOMAIN_BIT(2),
    RIGHTS = PEAL_REMOTE_READ | PEAL_REMOTE_WRITE | PEAL_REMOTE_ATOMIC,
};

#define NEEDS_TWO_DEVICES() NEEDS(has_two_devices(), "it needs the software NIC, with two devices")
#define IMPATIENT .transport.ack_timeout_ns = (5 * PEAL_MILLISECOND)

/* Two runtimes, of which `a` has dialed `b`. */
struct link {
    struct end a, b;
    struct peal_listener *listener;
    struct memory local, target;
    struct peal_remote remote;
};

static struct nic_settings nic_settings(void)
{
    struct nic_settings settings;

    nic_control()->get_settings(&settings);
    return settings;
}

static bool has_two_devices(void)
{
    return test_on_nic() && nic_control() && nic_settings().devices == 2;
}

static void set_link(uint32_t device, bool is_up)
{
    struct nic_settings settings = nic_settings();

    settings.down_ports[device] = !is_up;
    OK(nic_control()->set_settings(&settings));
}

static void set_speeds(uint32_t first_gbps, uint32_t second_gbps)
{
    struct nic_settings settings = nic_settings();

    settings.speed_gbps[0] = first_gbps;
    settings.speed_gbps[1] = second_gbps;
    OK(nic_control()->set_settings(&settings));
}

static struct end end_with_rails(struct peal_config config, const char *devices)
{
    struct end end = {.poller = config.direct_pollers};

    config = test_config(config);
    config.device = devices;
    config.transport.rails = 2;
    OK(peal_open(&config, &end.runtime));
    OK(peal_queue_open(end.runtime, NULL, &end.queue));
    return end;
}

static void await_rails(struct link *link, uint32_t rails)
{
    AWAIT(end_info(&link->a).rails == rails && end_info(&link->b).rails == rails &&
              end_info(&link->a).state == PEAL_CHANNEL_CONNECTED,
          end_step(&link->a));
}

static void link_open(struct link *link, const struct variant *variant, struct peal_config config)
{
    config.idle = variant && variant->spin ? PEAL_IDLE_SPIN : PEAL_IDLE_ADAPTIVE;
    config.direct_pollers = variant && variant->direct;
    *link = (struct link){.a = end_with_rails(config, "mlx5_0,mlx5_1"),
                          .b = end_with_rails(config, "mlx5_0,mlx5_1")};
    link->a.peer = &link->b;
    link->b.peer = &link->a;
    link->listener = LISTEN(&link->b, .queue = link->b.queue);
    connect_through(&link->a, &link->b, link->listener);
    link->local = end_alloc(&link->a, LONG_BYTES, 0);
    link->target = end_alloc(&link->b, LONG_BYTES, RIGHTS);
    link->remote = end_import(&link->a, link->target);
}

#define LINK_OPEN(link, variant, ...) link_open((link), (variant), (struct peal_config){__VA_ARGS__})

static void link_close(struct link *link)
{
    struct nic_counters left;

    peal_close(link->a.runtime);
    peal_close(link->b.runtime);
    OK(nic_control()->counters(NIC_ALL, &left));
    CHECK_EQ(left.live_qps + left.live_mrs, 0);
}

static struct peal_completion next_but_outages(struct end *end)
{
    struct peal_completion completion;

    do
        completion = NEXT(end);
    while (completion.kind == PEAL_INTERRUPTED || completion.kind == PEAL_RESUMED);
    return completion;
}

static int64_t write_all(struct link *link, uint64_t seed)
{
    const struct peal_slice slice = whole(link->local);

    pattern_fill(link->local.bytes, LONG_BYTES, seed);
    return OK(peal_write(link->a.queue, link->remote, 0, slice, 0, 0));
}

static int64_t read_all(struct link *link)
{
    const struct peal_slice slice = whole(link->local);

    memset(link->local.bytes, 0, LONG_BYTES);
    return OK(peal_read(link->a.queue, link->remote, 0, slice, 0, 0));
}

/* A long write, a message that announces it, an answer, and a long read. */
static void check_traffic(struct link *link, uint64_t seed)
{
    const int64_t write = write_all(link, seed);

    OK(send_number(&link->a, seed, PEAL_QUIET));
    for (struct end *end = &link->b;; end = &link->a) {
        const struct peal_completion message = next_but_outages(end);
        CHECK_EQ(number_at(message.data), seed);
        OK(peal_release(end->queue, &message));
        if (end == &link->a)
            break;
        CHECK_PATTERN(link->target.bytes, LONG_BYTES, seed);
        DONE(&link->a, write);
        OK(send_number(end, seed, PEAL_QUIET));
        peal_flush(end->queue);
    }
    DONE(&link->a, read_all(link));
    CHECK_PATTERN(link->local.bytes, LONG_BYTES, seed);
}

/* The lanes are the QPs that can take no message. Gives those on a device, of which the dialer's is first. */
static size_t find_lanes(uint32_t device, uint32_t lanes[QPS_MAX])
{
    uint32_t numbers[QPS_MAX];
    const size_t count = nic_control()->list_qps(numbers, QPS_MAX);
    size_t found = 0;

    CHECK(count <= QPS_MAX);
    for (size_t i = 0; i < count; i++) {
        struct nic_qp_info info;
        if (nic_control()->describe_qp(numbers[i], &info) == 0 && info.device == device &&
            info.attr.cap.max_recv_wr == 1)
            lanes[found++] = numbers[i];
    }
    return found;
}

static uint32_t dialers_lane(uint32_t device)
{
    uint32_t lanes[QPS_MAX] = {0};

    CHECK_EQ(find_lanes(device, lanes), 2);
    return lanes[0];
}

static struct nic_counters counters_of(uint32_t qp)
{
    struct nic_counters counters;

    OK(nic_control()->counters(qp, &counters));
    return counters;
}

/* Each share is one work request, and the longest that its QP has had. */
static void check_shares(uint32_t least_percent, uint32_t most_percent)
{
    const uint64_t first = counters_of(dialers_lane(0)).largest_message;

    CHECK_EQ(first + counters_of(dialers_lane(1)).largest_message, LONG_BYTES);
    CHECK(first * 100 >= (uint64_t)least_percent * LONG_BYTES &&
          first * 100 <= (uint64_t)most_percent * LONG_BYTES);
}

Test(rails, equal_rails_each_carry_half_of_the_first_long_write)
{
    NEEDS_TWO_DEVICES();
    for (each_variant(variant)) {
        struct link link;

        LINK_OPEN(&link, variant, .flags = 0);
        peal_listener_close(link.listener);
        DONE(&link.a, write_all(&link, 1));
        CHECK_PATTERN(link.target.bytes, LONG_BYTES, 1);
        check_shares(45, 55);
        check_traffic(&link, 2);
        link_close(&link);
    }
}

Test(rails, a_read_is_shared_by_speed_and_short_operations_keep_to_the_fastest)
{
    struct link link;

    NEEDS_TWO_DEVICES();
    set_speeds(25, 100);
    LINK_OPEN(&link, NULL, .flags = 0);
    CHECK_EQ(end_info(&link.a).domain, 2);
    CHECK_EQ(end_info(&link.b).domain, 2);
    pattern_fill(link.target.bytes, LONG_BYTES, 3);
    DONE(&link.a, read_all(&link));
    CHECK_PATTERN(link.local.bytes, LONG_BYTES, 3);
    check_shares(19, 21);

    const uint64_t before = end_info(&link.a).work_requests;
    for (int i = 0; i < 10; i++)
        DONE(&link.a, peal_write_copy(link.a.queue, link.remote, 0, "short", 5, 0, 0));
    CHECK(end_info(&link.a).work_requests >= before + 10);
    link_close(&link);
}

Test(rails, what_follows_a_long_write_waits_for_every_share)
{
    NEEDS_TWO_DEVICES();
    for (uint32_t device = 0; device < 2; device++) {
        struct link link;

        LINK_OPEN(&link, NULL, .flags = 0);
        await_rails(&link, BOTH_RAILS);
        const struct peal_slice slice = whole(link.local);
        const uint32_t lane = dialers_lane(device);
        struct peal_op ops[] = {{.kind = PEAL_WRITE,
                                 .flags = PEAL_IMMEDIATE,
                                 .immediate = 7,
                                 .remote = link.remote,
                                 .slices = &slice,
                                 .slice_count = 1}};

        pattern_fill(link.local.bytes, LONG_BYTES, 4);
        OK(nic_control()->hold(lane, NIC_HOLD_WORK));
        OK(peal_submit(link.a.queue, ops, 1, NULL));
        OK(send_number(&link.a, 1, PEAL_QUIET));
        AWAIT(counters_of(dialers_lane(!device)).largest_message > LONG_BYTES / 4, end_step(&link.a));
        EXPECT_NOTHING(&link.b);
        OK(nic_control()->release(lane, NIC_HOLD_WORK));

        const struct peal_completion notice = EXPECT(&link.b, PEAL_MESSAGE, 0);
        CHECK_EQ(notice.immediate, 7);
        CHECK_EQ(notice.length, LONG_BYTES);
        CHECK_PATTERN(link.target.bytes, LONG_BYTES, 4);
        EXPECT_NUMBER(&link.b, 1);
        link_close(&link);
    }
}

/* Only a read shows that a write is in memory. */
Test(rails, an_acknowledgement_does_not_let_another_rail_go_on)
{
    struct link link;

    NEEDS_TWO_DEVICES();
    LINK_OPEN(&link, NULL, .flags = 0);
    await_rails(&link, BOTH_RAILS);
    OK(nic_control()->hold(dialers_lane(1), NIC_HOLD_READS));
    const int64_t first = write_all(&link, 5);
    OK(send_number(&link.a, 1, PEAL_QUIET));
    AWAIT(counters_of(dialers_lane(1)).largest_message > LONG_BYTES / 4, end_step(&link.a));
    EXPECT_NOTHING(&link.b);
    OK(nic_control()->release(dialers_lane(1), NIC_HOLD_READS));
    EXPECT_NUMBER(&link.b, 1);
    DONE(&link.a, first);

    OK(nic_control()->hold(NIC_ALL, NIC_HOLD_READS));
    DONE(&link.a, peal_write_copy(link.a.queue, link.remote, 0, "early", 6, 0, 0));
    const int64_t second = write_all(&link, 6);
    EXPECT_NOTHING(&link.a);
    CHECK(strcmp((char *)link.target.bytes, "early") == 0);
    OK(nic_control()->release(NIC_ALL, NIC_HOLD_READS));
    DONE(&link.a, second);
    CHECK_PATTERN(link.target.bytes, LONG_BYTES, 6);
    link_close(&link);
}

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

Test(rails, a_revoked_grant_is_refused_on_every_rail)
{
    struct link link;
    uint8_t descriptor[PEAL_DESCRIPTOR_MAX];
    struct peal_grant grant;

    NEEDS_TWO_DEVICES();
    LINK_OPEN(&link, NULL, .flags = 0);
    const size_t length = OK(peal_grant(link.b.runtime, whole(link.target), PEAL_REMOTE_WRITE, descriptor,
                                        sizeof descriptor, &grant));
    OK(peal_import(link.a.runtime, link.a.channel, descriptor, length, &link.remote));
    DONE(&link.a, write_all(&link, 40));
    OK(peal_revoke(link.b.runtime, grant, PATIENCE_NS));

    const struct peal_completion refused = WAIT(&link.a, write_all(&link, 41));
    CHECK_EQ(refused.status, -EACCES);
    CHECK_EQ(refused.flags, PEAL_MAY_ARRIVE);
    CHECK_EQ(next_but_outages(&link.a).status, -EACCES);
    CHECK_PATTERN(link.target.bytes, LONG_BYTES, 40);
    link_close(&link);
}

/* Without reads, nothing can show that a write is in memory. */
Test(rails, each_lane_has_the_channels_access_and_without_reads_one_rail_carries_all)
{
    struct link link;
    uint32_t lanes[QPS_MAX];

    NEEDS_TWO_DEVICES();
    LINK_OPEN(&link, NULL, .transport.access = PEAL_REMOTE_WRITE);
    await_rails(&link, BOTH_RAILS);
    DONE(&link.a, write_all(&link, 50));
    CHECK_PATTERN(link.target.bytes, LONG_BYTES, 50);
    for (uint32_t device = 0; device < 2; device++) {
        for (size_t i = 0, count = find_lanes(device, lanes); i < count; i++) {
            struct nic_qp_info info;
            OK(nic_control()->describe_qp(lanes[i], &info));
            CHECK(!(info.attr.qp_access_flags & (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)));
        }
        CHECK(counters_of(dialers_lane(device)).largest_message < 100);
    }
    link_close(&link);
}

Test(rails, a_close_drains_a_striped_write_or_fails_it_once_no_lane_has_it)
{
    NEEDS_TWO_DEVICES();
    for (int drains = 0; drains < 2; drains++) {
        struct link link;

        LINK_OPEN(&link, NULL, .flags = 0);
        await_rails(&link, BOTH_RAILS);
        const uint32_t lane = dialers_lane(1);
        OK(nic_control()->hold(lane, NIC_HOLD_WORK));
        const int64_t write = write_all(&link, 60);
        AWAIT(counters_of(dialers_lane(0)).largest_message > LONG_BYTES / 4, end_step(&link.a));
        OK(peal_disconnect(link.a.runtime, link.a.channel, drains ? PATIENCE_NS : 0));
        if (drains)
            OK(nic_control()->release(lane, NIC_HOLD_WORK));

        const struct peal_completion done = WAIT(&link.a, write);
        CHECK_EQ(done.status, drains ? 0 : -ECANCELED);
        CHECK(drains || (done.flags == PEAL_MAY_ARRIVE &&
                         nic_control()->describe_qp(lane, &(struct nic_qp_info){0}) == -ENOENT));
        EXPECT(&link.a, PEAL_CLOSED, done.status);
        link_close(&link);
    }
}

Test(rails, what_cannot_have_rails_is_refused_by_name)
{
    uint8_t descriptor[PEAL_DESCRIPTOR_MAX];
    struct peal_channel channel;
    struct peal_window window;
    struct peal_region region;
    struct peal_remote remote;
    struct peal_token token;
    struct link link;

    NEEDS_TWO_DEVICES();
    LINK_OPEN(&link, NULL, .flags = 0);
    struct peal_runtime *runtime = link.a.runtime;
    const char *address = peal_listener_address(link.listener);

#define CHECK_NO_CHANNEL(to, error, text, ...) \
    CHECK_REFUSED(peal_connect(runtime, to, PEAL_CHANNEL_OPTIONS(__VA_ARGS__), &channel), error, text)
    CHECK_NO_CHANNEL(address, EPROTONOSUPPORT, "rails is 2 at one end and 1", .transport.rails = 1);
    CHECK_NO_CHANNEL(address, EINVAL, "rails is 3", .transport.rails = 3);
    CHECK_NO_CHANNEL(address, EINVAL, "rails", .transport.rails = PEAL_RAILS_MAX + 1);
    CHECK_NO_CHANNEL(address, EINVAL, "a channel with rails resumes", .transport.resume_timeout_ns = -1);
    CHECK_NO_CHANNEL(address, EINVAL, "rails excludes", .queue = link.a.queue, .flags = PEAL_SHARED_POOL);
    CHECK_NO_CHANNEL(address, test_provider() == PEAL_PROVIDER_MLX5 ? EINVAL : EOPNOTSUPP, "qp_type dc",
                     .transport.qp_type = PEAL_QP_DC);
    CHECK_NO_CHANNEL("cm://127.0.0.1:1", EINVAL, "rails is set", .flags = PEAL_PLAIN_PEER);
    CHECK_NO_CHANNEL("tcp://127.0.0.1:1", EINVAL, "rails is set", .flags = 0);
    CHECK_REFUSED(peal_prepare(runtime, NULL, &channel), EINVAL, "rails is set");
    OK(peal_prepare(runtime, PEAL_CHANNEL_OPTIONS(.flags = PEAL_SAME_HOST), &channel));

    CHECK_REFUSED(peal_window_alloc(runtime, link.a.channel, &window, 1), EOPNOTSUPP, "rails");
    CHECK_REFUSED(peal_export_token(link.b.runtime, link.b.channel, whole(link.target), &token), EOPNOTSUPP,
                  "rails");
    CHECK_REFUSED(peal_import_verbs(runtime, link.a.channel, 0, 8, 1, &remote), EOPNOTSUPP, "rails");
    CHECK_REFUSED(peal_write_copy(link.a.queue, peal_remote_of(link.a.channel, 1), 0, "x", 1, 0, 0),
                  EOPNOTSUPP, "rails");
    await_rails(&link, BOTH_RAILS);
    CHECK_REFUSED(peal_domain_close(runtime, 2, 0), EBUSY, "has 1 channels");

    for (struct end *end = &link.a; end; end = end == &link.a ? &link.b : NULL) {
        const struct peal_extent extent = {.address = link.local.bytes, .length = 8};
        OK(peal_region_open(end->runtime,
                            PEAL_REGION_OPTIONS(.flags = PEAL_REMOTE_WRITE, .domains = PEAL_DOMAIN_BIT(1),
                                                .extents = &extent, .extent_count = 1),
                            &region));
        const struct peal_slice slice = peal_slice_of(region, 0, 8);
        CHECK_REFUSED(peal_send(end->queue, end->channel, slice, 0, 0), EXDEV, "all of this channel's rails");
    }
    const size_t length = OK(peal_export(link.b.runtime, region, descriptor, sizeof descriptor));
    CHECK_REFUSED(peal_import(runtime, link.a.channel, descriptor, length, &remote), EXDEV,
                  "all the peer's rails");
    OK(peal_deregister(link.b.runtime, region, PATIENCE_NS));
    check_traffic(&link, 70);
    link_close(&link);
}

Test(rails, without_a_device_list_the_best_ports_are_opened)
{
    struct peal_runtime_info info = {.size = sizeof info};
    struct peal_runtime *runtime;

    NEEDS_TWO_DEVICES();
    CHECK_REFUSED(peal_open(PEAL_CONFIG(.transport.rails = 3), &runtime), EINVAL, "2 active ports");
    OK(peal_open(PEAL_CONFIG(.transport.rails = 2), &runtime));
    OK(peal_runtime_info(runtime, &info));
    CHECK_EQ(info.domains, 2);
    peal_close(runtime);
}
