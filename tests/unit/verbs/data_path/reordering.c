/*
 * What a NIC or a fabric may do out of order or not at all, and the credits that keep queues from running
 * over.
 */
#include <string.h>

#include "tests/unit/support/lab.h"

/* Takes the messages that have come, which are numbered from `*next`, and releases them. */
static void take_numbered(struct end *end, uint64_t *next)
{
    struct peal_completion completion;

    while (OK(peal_reap(end->queue, &completion, 1, 0)) == 1) {
        CHECK_EQ(completion.status, 0);
        if (completion.kind == PEAL_MESSAGE) {
            CHECK_EQ(*(const uint64_t *)completion.data, (*next)++);
            OK(peal_release(end->queue, &completion));
        }
    }
}

static void send_numbered(struct end *end, uint64_t count)
{
    for (uint64_t i = 0; i < count; i++)
        OK(peal_send_copy(end->queue, end->channel, &i, sizeof i, i, 0));
}

NIC_TEST(reordering, a_paused_receiver_is_never_sent_more_than_it_has_posted)
{
    enum {
        DEPTH = 16,
        MESSAGES = 10 * DEPTH
    };
    uint64_t at_a = 0, at_b = 0;

    pair_open(pair, DIRECT, PAIR_OPTIONS(.b.receive_depth = DEPTH));
    send_numbered(a, MESSAGES);
    end_settle(a);
    end_idle(a, GLANCE_NS);
    CHECK_EQ(nic_counters_of(qp_of(a)).work_requests, DEPTH);
    AWAIT(at_b == MESSAGES, (take_numbered(a, &at_a), take_numbered(b, &at_b)));
    CHECK_EQ(nic_counters_of(qp_of(a)).rnr_events, 0);
}

NIC_TEST(reordering, the_same_sender_with_no_credits_does_meet_rnr)
{
    struct peal_verbs_endpoint of_a = {.size = sizeof of_a}, of_b = {.size = sizeof of_b};
    uint64_t at_a = 0, at_b = 0;

    pair_open(pair, DIRECT, PAIR_OPTIONS(.b.receive_depth = 4, .prepared = true));
    OK(peal_endpoint_verbs(a->runtime, a->channel, &of_a));
    OK(peal_endpoint_verbs(b->runtime, b->channel, &of_b));
    OK(peal_handshake_verbs(a->runtime, a->channel, &of_b));
    OK(peal_handshake_verbs(b->runtime, b->channel, &of_a));
    send_numbered(a, 10);
    AWAIT(nic_counters_of(of_a.qp_number).rnr_events > 10, end_step(a));
    AWAIT(at_b == 10, (take_numbered(a, &at_a), take_numbered(b, &at_b)));
}

NIC_TEST(reordering, credits_that_overtake_send_cqes_never_overflow_the_send_queue)
{
    enum {
        SEND_DEPTH = 64,
        MESSAGES = 250
    };
    uint64_t at_a = 0, at_b = 0;

    pair_open(pair, DIRECT, PAIR_OPTIONS(.a = {.send_depth = SEND_DEPTH, .receive_depth = 4}));
    nic->pause();
    OK(nic->hold(qp_of(a), NIC_HOLD_SEND_CQES));
    send_numbered(a, MESSAGES);
    send_numbered(b, MESSAGES);

    /* Credits come back, and credits fall due, while no slot is free for a send or for a credit. */
    for (int round = 0; round < 10; round++) {
        end_settle(a);
        take_numbered(a, &at_a);
        take_numbered(b, &at_b);
    }
    CHECK_EQ(at_b, SEND_DEPTH);
    CHECK_EQ(at_a, 4);
    CHECK_EQ(nic_counters_of(qp_of(a)).work_requests, SEND_DEPTH);

    OK(nic->release(qp_of(a), NIC_HOLD_SEND_CQES));
    nic->settle();
    CHECK_EQ(nic_counters_of(qp_of(a)).send_cqes, 1);
    AWAIT(at_a == MESSAGES && at_b == MESSAGES,
          (end_settle(a), take_numbered(a, &at_a), take_numbered(b, &at_b)));
    CHECK_EQ(nic_counters_of(qp_of(a)).rnr_events + nic_counters_of(qp_of(b)).rnr_events, 0);
}

NIC_TEST(reordering, a_last_quiet_operation_is_retired_with_nothing_behind_it)
{
    pair_open(pair, DIRECT, NULL);
    const struct memory local = end_alloc(a, 8, 0);

    for (int i = 0; i < 3; i++)
        OK(peal_send(a->queue, a->channel, whole(local), 0, PEAL_QUIET));
    end_settle(a);
    CHECK_EQ(nic_counters_of(qp_of(a)).send_cqes, 1);
    OK(peal_deregister(a->runtime, local.region, PATIENCE_NS));
}

NIC_TEST(reordering, a_notified_receiver_sees_whole_what_was_placed_out_of_order)
{
    enum {
        BYTES = 20000
    };

    CONFIGURE(late_placement, true);
    pair_open(pair, DIRECT, PAIR_OPTIONS(.b.receive_depth = 2));
    const struct memory local = end_alloc(a, BYTES, 0);
    const struct memory far = end_alloc(b, BYTES, REMOTE_ALL);
    const struct peal_remote remote = end_import(a, far);
    const struct peal_op signals[] = {
        {PEAL_SEND, PEAL_QUIET, .channel = a->channel},
        {PEAL_WRITE, PEAL_QUIET | PEAL_IMMEDIATE, .remote = remote},
    };

    end_settle(a);
    nic->pause();
    for (uint64_t round = 0; round < 20; round++) {
        struct peal_completion message;
        pattern_fill(local.bytes, BYTES, round);
        const int64_t ticket = OK(peal_write(a->queue, remote, 0, whole(local), 0, 0));
        OK(peal_submit(a->queue, &signals[round % 2], 1, NULL));
        peal_flush(a->queue);
        nic->step(1);
        CHECK(memcmp(far.bytes, local.bytes, BYTES) != 0);

        AWAIT(OK(peal_reap(b->queue, &message, 1, 0)) == 1, (nic->step(1), end_step(a)));
        CHECK_PATTERN(far.bytes, BYTES, round);
        OK(peal_release(b->queue, &message));
        end_settle(a);
        DONE(a, ticket);
    }
}

NIC_TEST(reordering, only_a_fence_keeps_a_write_from_overtaking_a_read)
{
    CONFIGURE(overtake_reads, true);
    pair_open(pair, DIRECT, NULL);
    const struct memory local = end_alloc(a, 8, 0);
    const struct memory far = end_alloc(b, 8, REMOTE_ALL);
    const struct peal_remote remote = end_import(a, far);

    nic->pause();
    for (uint32_t flags = 0; flags <= PEAL_FENCE; flags += PEAL_FENCE) {
        memcpy(far.bytes, "earlier", 8);
        OK(peal_read(a->queue, remote, 0, whole(local), 0, PEAL_QUIET));
        const int64_t ticket = OK(peal_write_copy(a->queue, remote, 0, "later..", 8, 0, flags));
        end_settle(a);
        DONE(a, ticket);
        CHECK(memcmp(local.bytes, flags ? "earlier" : "later..", 8) == 0);
    }
}

/* Writes data and then a flag, and says whether the flag was ever in the peer's memory without the data. */
static bool flag_passes_data(struct end *a, uint32_t flags)
{
    const struct memory far = end_alloc(a->peer, 2, PEAL_REMOTE_WRITE);
    const struct peal_remote remote = end_import(a, far);
    bool has_passed = false;

    end_settle(a);
    OK(peal_write_copy(a->queue, remote, 0, "d", 1, 0, PEAL_QUIET));
    const int64_t ticket = OK(peal_write_copy(a->queue, remote, 1, "f", 1, 0, flags));
    AWAIT(far.bytes[0] && far.bytes[1],
          (end_step(a), nic->step(1), has_passed |= far.bytes[1] && !far.bytes[0]));
    end_settle(a);
    DONE(a, ticket);
    return has_passed;
}

NIC_TEST(reordering, only_a_fence_keeps_a_write_behind_a_write_under_adaptive_routing)
{
    CONFIGURE(adaptive_routing, true);
    pair_open(pair, DIRECT, NULL);
    nic->pause();
    CHECK(flag_passes_data(a, 0));
    CHECK(!flag_passes_data(a, PEAL_FENCE));
}

static void post_fenced(struct end *a)
{
    const struct memory local = end_alloc(a, 8, 0);
    const struct peal_remote remote = end_import(a, end_alloc(a->peer, 8, REMOTE_ALL));

    OK(peal_write(a->queue, remote, 0, whole(local), 0, PEAL_QUIET));
    OK(peal_write(a->queue, remote, 0, whole(local), 0, PEAL_QUIET | PEAL_FENCE));
    OK(peal_read(a->queue, remote, 0, whole(local), 0, PEAL_QUIET | PEAL_FENCE));
    OK(peal_fetch_add(a->queue, remote, 0, 1, 0, PEAL_QUIET | PEAL_FENCE));
    DONE(a, peal_send(a->queue, a->channel, whole(local), 0, PEAL_FENCE));
    CHECK_EQ(nic_counters_of(qp_of(a)).fenced_requests, 4);
}

/* The mlx5 provider asks the device for that order. verbs cannot, so it waits for a CQE before each. */
NIC_TEST(reordering,
         fenced_one_sided_requests_wait_for_writes_only_where_the_device_may_reorder_or_cannot_say)
{
    static const struct {
        bool adaptive_routing, devx;
        uint64_t ordered;
    } devices[] = {{false, true, 0}, {true, true, 3}, {false, false, 3}};

    for (size_t i = 0; i < COUNT_OF(devices); i++) {
        CONFIGURE(adaptive_routing, devices[i].adaptive_routing);
        CONFIGURE(devx, devices[i].devx);
        pair_reopen(pair, DIRECT, NULL);
        post_fenced(a);

        const struct nic_counters seen = nic_counters_of(qp_of(a));
        const bool is_direct = test_provider() == PEAL_PROVIDER_MLX5;
        CHECK_EQ(seen.strongly_ordered_requests, is_direct ? devices[i].ordered : 0);
        CHECK_EQ(seen.send_cqes, is_direct ? 1 : 1 + devices[i].ordered);
    }
}

NIC_TEST(reordering, empty_operations_post_no_data_segment_and_complete)
{
    CONFIGURE(record_wqes, true);
    pair_open(pair, DIRECT, NULL);
    const struct memory local = end_alloc(a, 8, 0);
    const struct peal_remote remote = end_import(a, end_alloc(b, 8, REMOTE_ALL));
    const struct peal_slice empties[] = {slice(local, 0, 0), slice(local, 8, 0)};
    struct nic_wqe wqe;

    for (uint32_t kind = PEAL_SEND; kind <= PEAL_READ; kind++) {
        for (uint32_t count = 0; count <= COUNT_OF(empties); count++) {
            struct peal_op op = {kind, .slices = empties, .slice_count = count};
            if (kind == PEAL_SEND)
                op.channel = a->channel;
            else
                op.remote = remote;
            CHECK_EQ(DONE(a, peal_submit(a->queue, &op, 1, NULL)).length, 0);
            CHECK(nic->take_wqe(qp_of(a), &wqe));
            CHECK_EQ(wqe.length, sizeof(struct mlx5_wqe_ctrl_seg) +
                                     (kind == PEAL_SEND ? 0 : sizeof(struct mlx5_wqe_raddr_seg)));
        }
    }
    CHECK_EQ(nic_counters_of(NIC_ALL).zero_length_segments, 0);
}

NIC_TEST(reordering, connecting_credits_and_heartbeats_survive_a_fabric_that_drops_empty_packets)
{
    struct peal_listener *listener;

    CONFIGURE(drop_empty_packets, true);
    pair_open(pair, RING, PAIR_OPTIONS(.config.peer_timeout_ns = 2 * PEAL_SECOND));
    OK(peal_listen(b->runtime, test_address(), PEAL_CHANNEL_OPTIONS(.queue = b->queue, .receive_depth = 2),
                   &listener));
    OK(peal_connect(a->runtime, peal_listener_address(listener),
                    PEAL_CHANNEL_OPTIONS(.queue = a->queue, .receive_depth = 2), &a->channel));
    b->channel = EXPECT(b, PEAL_ACCEPTED, 0).channel;
    /* A heartbeat is due every half second. As an empty packet, the first would end the channel. */
    test_sleep(600 * PEAL_MILLISECOND);
    for (int i = 0; i < 10; i++) {
        CHECK_DELIVERS(a);
        CHECK_DELIVERS(b);
    }
    CHECK_EQ(WAIT(a, peal_send_copy(a->queue, a->channel, NULL, 0, 0, 0)).status, -ETIMEDOUT);
}
