/*
 * The shared receive queue as the NIC sees it, stale traffic, and completion queues that are filled to the
 * brim.
 */
#include "tests/unit/support/lab.h"

#include <string.h>

static const struct pair_options *const pooled = PAIR_OPTIONS(.b.flags = PEAL_SHARED_POOL);

NIC_TEST(shared, channels_share_one_queue_that_never_runs_dry)
{
    for (uint32_t flags = 0; flags <= PEAL_EXTENDED_CQ; flags += PEAL_EXTENDED_CQ) {
        struct end near[3], far[3];

        pair_reopen(pair, DIRECT,
                    PAIR_OPTIONS(.config = {.flags = flags, .pool_buffers = 7, .pool_channels = 3}));
        for (size_t i = 0; i < COUNT_OF(near); i++) {
            pair_add_channel(pair, pooled, &near[i], &far[i]);
            CHECK(qp_info_of(&far[i]).srq_number != 0);
            CHECK_EQ(qp_info_of(&far[i]).srq_number, qp_info_of(&far[0]).srq_number);
            for (int j = 0; j < 200; j++)
                OK(peal_send_copy(a->queue, near[i].channel, "x", 1, 0, PEAL_QUIET));
        }
        for (size_t left = 200 * COUNT_OF(near); left > 0; left--) {
            const struct peal_completion message = EXPECT(b, PEAL_MESSAGE, 0);
            OK(peal_release(b->queue, &message));
        }
        end_settle(a);
        CHECK_EQ(qp_info_of(&far[0]).srq_posted, 7);
        CHECK_EQ(nic_counters_of(NIC_ALL).rnr_events, 0);
    }
}

NIC_TEST(shared, a_busy_channel_is_lent_more_and_a_slow_one_gives_it_back)
{
    pair_open(pair, DIRECT, PAIR_OPTIONS(.b = {.flags = PEAL_SHARED_POOL, .receive_depth = 8}));
    nic->pause();
    AWAIT(inside_credits_out(b->queue, b->channel) == 8, {
        OK(peal_send_copy(a->queue, a->channel, "x", 1, 0, PEAL_QUIET));
        end_settle(a);
        const struct peal_completion message = EXPECT(b, PEAL_MESSAGE, 0);
        OK(peal_release(b->queue, &message));
    });
    nic->resume();
    for (int i = 0; i < 30; i++) {
        test_sleep(3 * PEAL_MILLISECOND);
        CHECK_DELIVERS(a);
    }
    end_settle(a);
    CHECK_EQ(inside_credits_out(b->queue, b->channel), 1);
}

NIC_TEST(shared, a_buffer_that_a_message_had_half_filled_comes_back_with_or_without_the_last_event)
{
    /* Long enough for a busy host to take the flush before the QP is destroyed. */
    pair_open(pair, DIRECT,
              PAIR_OPTIONS(.config = {.pool_buffers = 4, .close_timeout_ns = PEAL_SECOND / 2},
                           .b.flags = PEAL_SHARED_POOL));
    for (unsigned round = 0; round < 6; round++) {
        struct end near, far;
        end_idle(b, GLANCE_NS);
        pair_add_channel(pair, pooled, &near, &far);
        OK(nic->hold(qp_of(&far), NIC_HOLD_ARRIVAL | (round % 2 ? NIC_HOLD_LAST_WQE : 0)));
        OK(peal_send_copy(a->queue, near.channel, "x", 1, 0, PEAL_QUIET));
        end_settle(a);
        CHECK_EQ(qp_info_of(b).srq_posted, 3);

        OK(peal_disconnect(b->runtime, far.channel, 0));
        EXPECT(b, PEAL_CLOSED, 0);
        AWAIT(qp_info_of(b).srq_posted == 4, end_step(b));
        peal_disconnect(a->runtime, near.channel, 0);
        end_drop_until_closed(a, 1);
    }
    CHECK_DELIVERS(a);
}

NIC_TEST(shared, the_last_event_ends_the_wait_for_the_device)
{
    pair_open(pair, DIRECT,
              PAIR_OPTIONS(.config.close_timeout_ns = 10 * PATIENCE_NS, .b.flags = PEAL_SHARED_POOL));
    OK(nic->hold(qp_of(b), NIC_HOLD_LAST_WQE));
    const uint32_t qp = qp_of(b);
    OK(peal_disconnect(b->runtime, b->channel, 0));
    EXPECT_NOTHING(b);
    CHECK(qp_exists(qp));
    OK(nic->raise_event(qp, IBV_EVENT_QP_LAST_WQE_REACHED));
    EXPECT(b, PEAL_CLOSED, 0);
}

NIC_TEST(shared, a_close_ends_with_neither_a_flush_nor_the_last_event_and_leaves_the_pool_whole)
{
    struct end near, far;

    pair_open(pair, DIRECT,
              PAIR_OPTIONS(.config = {.pool_buffers = 4, .close_timeout_ns = GLANCE_NS},
                           .b.flags = PEAL_SHARED_POOL));
    pair_add_channel(pair, pooled, &near, &far);
    const uint32_t qp = qp_of(&far);
    CHECK_DELIVERS(&near);
    end_settle(a);

    const uint64_t requests = nic_counters_of(qp).work_requests;
    OK(nic->hold(qp, NIC_HOLD_WORK | NIC_HOLD_FLUSH | NIC_HOLD_LAST_WQE));
    OK(peal_send(b->queue, far.channel, whole(end_alloc(b, 64, 0)), 0, 0));
    AWAIT(nic_counters_of(qp).work_requests > requests, end_step(b));
    OK(peal_disconnect(b->runtime, far.channel, 0));
    CHECK_EQ(EXPECT(b, PEAL_SEND, -ECANCELED).flags, PEAL_MAY_ARRIVE);
    CHECK(!qp_exists(qp));
    EXPECT(b, PEAL_CLOSED, -ECANCELED);
    CHECK_EQ(qp_info_of(b).srq_posted, 4);
    CHECK_DELIVERS(a);
}

/* Has a message take a buffer and stop half-way. */
static void stall_message(struct pair *pair, struct end *near, struct end *far, unsigned holds)
{
    pair_add_channel(pair, pooled, near, far);
    OK(nic->hold(qp_of(far), NIC_HOLD_ARRIVAL | holds));
    OK(peal_send_copy(near->queue, near->channel, "x", 1, 0, PEAL_QUIET));
    end_settle(near);
}

static void lose_buffer(struct pair *pair, unsigned holds)
{
    struct end near, far;

    stall_message(pair, &near, &far, holds);
    OK(peal_disconnect(far.runtime, far.channel, 0));
    EXPECT(&far, PEAL_CLOSED, 0);
    peal_disconnect(near.runtime, near.channel, 0);
    end_drop_until_closed(&near, 1);
}

static const struct pair_options *const impatient =
    PAIR_OPTIONS(.config = {.pool_buffers = 8,
                            .close_timeout_ns = GLANCE_NS,
                            .peer_timeout_ns = 100 * PEAL_MILLISECOND},
                 .b.flags = PEAL_SHARED_POOL);

NIC_TEST(shared, buffers_that_a_destroyed_qp_never_reported_come_back)
{
    pair_open(pair, DIRECT, impatient);
    lose_buffer(pair, NIC_HOLD_FLUSH | NIC_HOLD_LAST_WQE);
    CONFIGURE(silent_srq_errors, true);
    lose_buffer(pair, 0);
    CHECK_EQ(qp_info_of(b).srq_posted, 6);

    CHECK_DELIVERS(a);
    AWAIT(qp_info_of(b).srq_posted == 8, end_idle(b, GLANCE_NS));
    for (int i = 0; i < 40; i++)
        CHECK_DELIVERS(a);
    end_settle(a);
    CHECK_EQ(qp_info_of(b).srq_posted, 8);
}

NIC_TEST(shared, a_message_that_ends_after_its_buffer_was_given_up_for_lost_ends_its_channel)
{
    struct end near, far;

    CONFIGURE(silent_srq_errors, true);
    pair_open(pair, DIRECT, impatient);
    stall_message(pair, &near, &far, 0);
    lose_buffer(pair, 0);
    CHECK_DELIVERS(a);
    AWAIT(qp_info_of(b).srq_posted == 8, end_idle(b, GLANCE_NS));

    OK(nic->release(qp_of(&far), NIC_HOLD_ARRIVAL));
    CHECK_EQ(EXPECT(b, PEAL_CLOSED, -ETIMEDOUT).channel.id, far.channel.id);
    CHECK_EQ(qp_info_of(b).srq_posted, 8);
}

static const struct pair_options *const for_plain_peer =
    PAIR_OPTIONS(.b = {.flags = PEAL_SHARED_POOL | PEAL_PLAIN_PEER, .send_depth = 2, .receive_depth = 2},
                 .prepared = true);

static void join_as_plain_peers(struct pair *pair, struct end *near, struct end *far)
{
    struct peal_verbs_endpoint ends[] = {{.size = sizeof *ends}, {.size = sizeof *ends}};

    pair_add_channel(pair, for_plain_peer, near, far);
    OK(peal_endpoint_verbs(near->runtime, near->channel, &ends[0]));
    OK(peal_endpoint_verbs(far->runtime, far->channel, &ends[1]));
    OK(peal_handshake_verbs(near->runtime, near->channel, &ends[1]));
    OK(peal_handshake_verbs(far->runtime, far->channel, &ends[0]));
}

NIC_TEST(shared, a_plain_peer_that_takes_the_whole_pool_unpolled_overruns_no_cq)
{
    enum {
        BUFFERS = 48
    };
    struct end near[12], far[12];

    /* Without the pool's entries, these channels would share one CQ and reserve all of it. */
    pair_open(pair, DIRECT,
              PAIR_OPTIONS(.config = {.pool_buffers = BUFFERS,
                                      .cq_entries = 63,
                                      .send_depth = 8,
                                      .receive_depth = 7,
                                      .close_timeout_ns = GLANCE_NS}));
    for (size_t i = 0; i < COUNT_OF(near); i++)
        join_as_plain_peers(pair, &near[i], &far[i]);

    const uint32_t cq = qp_info_of(&far[0]).send_cq_number;
    size_t sharers = 0;
    for (size_t i = 0; i < COUNT_OF(far); i++)
        sharers += qp_info_of(&far[i]).send_cq_number == cq;
    CHECK(sharers * 4 + BUFFERS <= 63);

    struct end flooder = near[0];
    flooder.peer = NULL;
    for (int i = 0; i < BUFFERS; i++)
        DONE(&flooder, peal_send_copy(a->queue, flooder.channel, "x", 1, 0, 0));
    CHECK_EQ(qp_info_of(&far[1]).srq_posted, 0);
    end_drop_until_closed(b, 1);
    CHECK_EQ(end_info(&far[0]).status, -EOVERFLOW);
    CHECK_EQ(qp_info_of(&far[1]).srq_posted, BUFFERS);
    CHECK_DELIVERS(&near[1]);
}

NIC_TEST(shared, a_lost_buffer_comes_back_in_a_runtime_that_has_only_plain_peers)
{
    struct end near[2], far[2];

    CONFIGURE(silent_srq_errors, true);
    pair_open(pair, DIRECT, PAIR_OPTIONS(.config = impatient->config, .prepared = true));
    for (size_t i = 0; i < COUNT_OF(near); i++)
        join_as_plain_peers(pair, &near[i], &far[i]);
    OK(nic->hold(qp_of(&far[0]), NIC_HOLD_ARRIVAL));
    OK(peal_send_copy(a->queue, near[0].channel, "x", 1, 0, PEAL_QUIET));
    end_settle(a);
    OK(peal_disconnect(b->runtime, far[0].channel, 0));
    EXPECT(b, PEAL_CLOSED, 0);
    peal_disconnect(a->runtime, near[0].channel, 0);
    end_drop_until_closed(a, 1);
    CHECK_EQ(qp_info_of(&far[1]).srq_posted, 7);

    CHECK_DELIVERS(&near[1]);
    AWAIT(qp_info_of(&far[1]).srq_posted == 8, end_idle(b, GLANCE_NS));
    CHECK_EQ(end_info(&far[1]).work_requests, 0);
}

NIC_TEST(shared, a_device_without_one_or_with_a_small_one_says_so)
{
    struct peal_channel channel;

    CONFIGURE(max_srq_wr, 100);
    pair_open(pair, DIRECT, pooled);
    CHECK_EQ(qp_info_of(b).srq_posted, 100);
    pair_reopen(pair, DIRECT, PAIR_OPTIONS(.config.pool_buffers = 101));
    CHECK_REFUSED(peal_prepare(b->runtime, PEAL_CHANNEL_OPTIONS(.flags = PEAL_SHARED_POOL, .queue = b->queue),
                               &channel),
                  EINVAL, "at most 100");
    pair_close(pair);
    CONFIGURE(max_srq, 0);
    pair_open(pair, DIRECT, NULL);
    CHECK_REFUSED(peal_prepare(b->runtime, PEAL_CHANNEL_OPTIONS(.flags = PEAL_SHARED_POOL, .queue = b->queue),
                               &channel),
                  EOPNOTSUPP, "shared receive queue");
    CONFIGURE(max_srq, 100);
    CONFIGURE(max_srq_wr, 32767);
}

NIC_TEST(shared, a_number_reused_at_once_takes_no_old_packet_or_reply)
{
    CONFIGURE(reuse_qp_numbers, true);
    pair_open(pair, DIRECT, NULL);
    const struct memory local = end_alloc(b, 8, 0);
    const struct memory target = end_alloc(a, 8, REMOTE_ALL);
    const uint32_t number = qp_of(b);
    CHECK_DELIVERS(a);
    const struct nic_qp_info old = qp_info_of(b);

    OK(peal_disconnect(b->runtime, b->channel, 0));
    EXPECT(b, PEAL_CLOSED, 0);
    struct end near, far;
    pair_add_channel(&(struct pair){pair->variant, *b, *a}, NULL, &far, &near);
    CHECK_EQ(qp_of(&far), number);
    CHECK(qp_info_of(&far).attr.sq_psn != old.attr.sq_psn);
    CHECK(qp_info_of(&far).attr.rq_psn != old.attr.rq_psn);

    memcpy(target.bytes, "current", 8);
    OK(nic->hold(number, NIC_HOLD_READS));
    const int64_t ticket = OK(peal_read(b->queue, end_import(&far, target), 0, whole(local), 0, 0));
    end_settle(b);
    OK(nic->inject_packet(number, NIC_STALE_SEND, old.next_receive_psn));
    OK(nic->inject_packet(number, NIC_STALE_REPLY, old.next_send_psn));
    EXPECT_NOTHING(b);
    CHECK_EQ(nic_counters_of(number).stale_packets, 2);
    OK(nic->release(number, NIC_HOLD_READS));
    DONE(b, ticket);
    CHECK_EQ(memcmp(local.bytes, "current", 8), 0);
    CHECK_DELIVERS(&near);
    CONFIGURE(reuse_qp_numbers, false);
}

MLX5_TEST(shared, stale_cqes_for_a_dead_number_and_for_its_heir_are_dropped_and_counted)
{
    CONFIGURE(reuse_qp_numbers, true);
    pair_open(pair, DIRECT, PAIR_OPTIONS(.a.flags = PEAL_OWN_RECEIVES));
    const uint32_t number = qp_of(a);
    DONE(a, peal_send_copy(a->queue, a->channel, "x", 1, 0, 0));
    EXPECT(b, PEAL_MESSAGE, 0);
    OK(peal_disconnect(a->runtime, a->channel, 0));
    EXPECT(a, PEAL_CLOSED, 0);
    OK(nic->inject_cqe(number, (struct nic_stale_cqe){0}));
    end_settle(a);

    struct end near, far;
    pair_add_channel(pair, PAIR_OPTIONS(.a.flags = PEAL_OWN_RECEIVES), &near, &far);
    CHECK_EQ(qp_of(&near), number);
    CHECK_EQ(end_poller_info(&near).stale_events, 1);
    OK(nic->hold(number, NIC_HOLD_WORK));
    const int64_t ticket = OK(peal_send_copy(a->queue, near.channel, "y", 1, 0, 0));
    end_settle(a);
    OK(nic->inject_cqe(number, (struct nic_stale_cqe){.counter = 9}));
    OK(nic->inject_cqe(number, (struct nic_stale_cqe){.receive = true, .length = 8}));
    EXPECT_NOTHING(a);
    CHECK_EQ(end_poller_info(&near).stale_events, 3);
    OK(nic->release(number, NIC_HOLD_WORK));
    DONE(a, ticket);
    CONFIGURE(reuse_qp_numbers, false);
}

NIC_TEST(shared, every_full_queue_pair_fails_at_once_unreaped_and_no_cqe_is_lost)
{
    enum {
        CHANNELS = 9,
        DEPTH = 16
    };
    const struct peal_channel_options full = {.flags = PEAL_OWN_RECEIVES,
                                              .send_depth = DEPTH,
                                              .receive_depth = DEPTH,
                                              .transport.signal = PEAL_SIGNAL_ALL};
    struct end near[CHANNELS], far[CHANNELS];
    uint32_t seen[CHANNELS][2] = {0};

    /* Three channels fill a completion queue of this size to its last entry but one. */
    pair_open(pair, DIRECT, PAIR_OPTIONS(.config.cq_entries = 6 * DEPTH + 1, .a = full, .b = full));
    const struct memory inbox = end_alloc(a, 8, 0);
    const struct memory target = end_alloc(b, 8, REMOTE_ALL);
    for (uint64_t i = 0; i < CHANNELS; i++) {
        pair_add_channel(pair, PAIR_OPTIONS(.a = full, .b = full), &near[i], &far[i]);
        const struct peal_remote remote = end_import(&near[i], target);
        OK(nic->hold(qp_of(&near[i]), NIC_HOLD_WORK));
        for (uint64_t j = 0; j < DEPTH; j++) {
            OK(peal_write_copy(a->queue, remote, 0, "x", 1, i, 0));
            OK(peal_receive(a->queue, near[i].channel, whole(inbox), i, 0));
        }
    }
    CHECK(qp_info_of(&near[0]).send_cq_number != qp_info_of(&near[CHANNELS - 1]).send_cq_number);
    end_settle(a);
    const uint64_t errors = nic_counters_of(NIC_ALL).error_cqes;
    for (size_t i = 0; i < CHANNELS; i++)
        OK(nic->raise_event(qp_of(&near[i]), IBV_EVENT_QP_FATAL));
    nic->settle();
    CHECK_EQ(nic_counters_of(NIC_ALL).error_cqes - errors, CHANNELS * 2 * DEPTH);

    for (size_t closed = 0; closed < CHANNELS;) {
        const struct peal_completion next = NEXT(a);
        CHECK(next.status < 0);
        if (next.kind == PEAL_CLOSED)
            closed++;
        else
            seen[next.tag][next.kind == PEAL_RECEIVE]++;
    }
    for (size_t i = 0; i < CHANNELS; i++)
        CHECK(seen[i][0] == DEPTH && seen[i][1] == DEPTH);
}
