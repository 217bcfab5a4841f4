/* With rails, a channel stripes long operations over two devices, and keeps their order. */
#include "tests/conformance/connections/railed.h"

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

Test(rails, without_writes_reads_are_still_striped)
{
    struct link link;

    NEEDS_TWO_DEVICES();
    LINK_OPEN(&link, NULL, .transport.access = PEAL_REMOTE_READ, .receive_depth = 2);
    await_rails(&link, BOTH_RAILS);
    for (int i = 0; i < 10; i++)
        CHECK_DELIVERS(&link.a);
    memset(link.target.bytes, 9, LONG_BYTES);
    DONE(&link.a, peal_read(link.a.queue, link.remote, 0, whole(link.local), 0, 0));
    CHECK_FILLED(link.local.bytes, LONG_BYTES, 9);
    CHECK(counters_of(NIC_ALL).largest_message < LONG_BYTES);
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

/* A move is no failure of a rail, so it takes one new connection, and that is on the fastest rail again. */
Test(rails, either_end_moves_to_another_poller_during_a_long_write)
{
    struct link link;

    NEEDS_TWO_DEVICES();
    set_speeds(25, 100);
    LINK_OPEN(&link, NULL, .ring_pollers = 2);
    await_rails(&link, BOTH_RAILS);
    for (uint32_t round = 0; round < 4; round++) {
        struct end *mover = round % 2 ? &link.b : &link.a;
        const uint32_t poller = 3 - end_info(mover).poller;
        const int64_t write = write_all(&link, 80 + round);

        peal_flush(link.a.queue);
        OK(peal_move(mover->runtime, mover->channel, poller));
        DONE(&link.a, write);
        CHECK_PATTERN(link.target.bytes, LONG_BYTES, 80 + round);
        AWAIT(end_info(mover).moving_to == 0 && end_info(&link.a).resumes > round, end_step(mover));
        await_rails(&link, BOTH_RAILS);
        check_traffic(&link, 90 + round);
        check_shares(19, 21);
        CHECK_EQ(end_info(mover).poller, poller);
        CHECK_EQ(end_info(&link.a).resumes, round + 1);
        CHECK_EQ(end_info(&link.a).domain, 2);
    }
    link_close(&link);
}
