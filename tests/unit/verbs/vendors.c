/* What drivers and devices do that the verbs specification allows, or leaves open. */
#include <string.h>

#include "tests/unit/support/lab.h"

VERBS_TEST(vendors, an_empty_operation_shows_the_driver_no_earlier_sge)
{
    CONFIGURE(read_first_sge, true);
    pair_open(pair, DIRECT, PAIR_OPTIONS(.no_events = true));
    const struct memory local = end_alloc(a, 64, 0);
    const struct memory far = end_alloc(b, 64, REMOTE_ALL);
    const struct peal_remote remote = end_import(a, far);

    DONE(a, peal_write(a->queue, remote, 0, whole(local), 0, 0));
    memset(local.bytes, 1, local.length);
    DONE(a, peal_write(a->queue, remote, 0, slice(local, 0, 0), 0, 0));
    CHECK_FILLED(far.bytes, far.length, 0);
    DONE(a, peal_write(a->queue, remote, 0, whole(local), 0, 0));
    memset(far.bytes, 2, far.length);
    DONE(a, peal_read(a->queue, remote, 0, slice(local, 0, 0), 0, 0));
    CHECK_FILLED(local.bytes, local.length, 1);

    /* More receives than one list holds, so that the empty one has the place of an earlier one. */
    for (int i = 0; i < 16; i++)
        OK(peal_receive(b->queue, b->channel, whole(far), 0, 0));
    OK(peal_receive(b->queue, b->channel, slice(far, 0, 0), 0, 0));
    for (int i = 0; i <= 16; i++)
        OK(peal_send_copy(a->queue, a->channel, "x", 1, 0, 0));
    for (int i = 0; i < 16; i++)
        EXPECT(b, PEAL_RECEIVE, 0);
    EXPECT(b, PEAL_RECEIVE, -EMSGSIZE);
}

NIC_TEST(vendors, a_port_that_states_no_largest_message_takes_any)
{
    CONFIGURE(hide_max_msg_sz, true);
    pair_open(pair, DIRECT, PAIR_OPTIONS(.no_events = true));
    const struct memory local = end_alloc(a, 1 << 20, 0);
    const struct memory far = end_alloc(b, 1 << 20, REMOTE_ALL);

    pattern_fill(local.bytes, local.length, 1);
    DONE(a, peal_write(a->queue, end_import(a, far), 0, whole(local), 0, 0));
    CHECK_PATTERN(far.bytes, far.length, 1);
    CHECK_EQ(end_info(a).max_send, 1 << 30);
}

VERBS_TEST(vendors, copies_arrive_though_the_device_ignores_the_inline_flag_and_reads_them_late)
{
    CONFIGURE(ignore_inline, true);
    pair_open(pair, DIRECT, NULL);
    struct end senders[] = {*a, end_with_rings(a)};

    for (struct end *sender = senders; sender < senders + COUNT_OF(senders); sender++) {
        OK(nic->hold(qp_of(a), NIC_HOLD_WORK));
        for (size_t i = 1; i <= 32; i++) {
            uint8_t bytes[PEAL_COPY_MAX];
            pattern_fill(bytes, 8 * i, i);
            OK(peal_send_copy(sender->queue, a->channel, bytes, 8 * i, 0, PEAL_QUIET));
            peal_flush(sender->queue);
            end_settle(a);
        }
        OK(nic->release(qp_of(a), NIC_HOLD_WORK));
        for (size_t i = 1; i <= 32; i++) {
            const struct peal_completion message = EXPECT(b, PEAL_MESSAGE, 0);
            CHECK_PATTERN(message.data, 8 * i, i);
            OK(peal_release(b->queue, &message));
        }
    }
}

/* libmana and liberdma do this. libmana also sets that state by itself, when it sees an error. */
VERBS_TEST(vendors, a_post_that_a_failed_qp_refuses_is_not_taken_for_the_cause)
{
    CONFIGURE(refuse_posts_in_error, true);
    pair_open(pair, DIRECT, NULL);
    CHECK_DELIVERS(a);
    end_settle(a);
    OK(nic->fail_request(qp_of(a), 1, MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR));
    OK(peal_send_copy(a->queue, a->channel, "x", 1, 0, 0));
    peal_flush(a->queue);
    nic->settle();
    CHECK_EQ(ibv_modify_qp(inside_qp(a->queue, a->channel), &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR},
                           IBV_QP_STATE),
             0);
    OK(peal_send_copy(a->queue, a->channel, "y", 1, 0, 0));
    peal_flush(a->queue);

    EXPECT(a, PEAL_SEND, -EACCES);
    CHECK_EQ(EXPECT(a, PEAL_SEND, -ECANCELED).flags, PEAL_NEVER_SENT);
    EXPECT(a, PEAL_CLOSED, -EACCES);
}

/* libmana refuses a read that its 4 KiB have no room for. One of 1 SGE takes 32 bytes, and one of 4 takes 96.
 */
VERBS_TEST(vendors, mana_is_given_no_more_reads_than_it_has_room_for)
{
    CONFIGURE(vendor_id, 0x1414);
    for (uint32_t sges = 1; sges <= 4; sges += 3) {
        pair_reopen(pair, DIRECT, PAIR_OPTIONS(.no_events = true, .a.send_depth = 256));
        const struct memory local = end_alloc(a, 64, 0);
        const struct peal_slice slices[] = {slice(local, 0, 8), slice(local, 16, 8), slice(local, 32, 8),
                                            slice(local, 48, 8)};
        const struct peal_op read = {PEAL_READ, .remote = end_import(a, end_alloc(b, 64, REMOTE_ALL)),
                                     .slices = slices, .slice_count = sges};

        OK(nic->hold(qp_of(a), NIC_HOLD_WORK));
        for (int i = 0; i < 200; i++)
            OK(peal_submit(a->queue, &read, 1, NULL));
        end_settle(a);
        CHECK_EQ(nic_counters_of(qp_of(a)).work_requests, sges == 1 ? 128 : 42);
        OK(nic->release(qp_of(a), NIC_HOLD_WORK));
        for (int i = 0; i < 200; i++)
            EXPECT(a, PEAL_READ, 0);
    }
}

NIC_TEST(vendors, the_vendor_syndrome_is_that_of_the_first_cause)
{
    for (uint32_t flags = 0; flags <= PEAL_EXTENDED_CQ; flags += PEAL_EXTENDED_CQ) {
        CONFIGURE(vendor_syndrome, 0x42);
        pair_reopen(pair, DIRECT, PAIR_OPTIONS(.config.flags = flags, .b.flags = PEAL_OWN_RECEIVES));
        OK(peal_receive(b->queue, b->channel, whole(end_alloc(b, 1, 0)), 0, 0));
        CHECK_EQ(end_info(a).vendor_syndrome, 0);
        OK(peal_send_copy(a->queue, a->channel, "long", 4, 0, 0));
        CHECK_EQ(AWAIT_CLOSED(a), -EREMOTEIO);
        CHECK_EQ(AWAIT_CLOSED(b), -EMSGSIZE);
        CHECK_EQ(end_info(a).vendor_syndrome, 0x42);
        CHECK_EQ(end_info(b).vendor_syndrome, 0x42);

        /* Its receives are flushed, and that is no cause. */
        pair_add_channel(pair, NULL, a, b);
        OK(peal_disconnect(a->runtime, a->channel, 0));
        CHECK_EQ(AWAIT_CLOSED(a), 0);
        CHECK_EQ(end_info(a).vendor_syndrome, 0);
    }
}

NIC_TEST(vendors, a_send_depth_that_does_not_fit_is_refused_with_the_one_that_does)
{
    struct peal_channel channel;

    pair_open(pair, DIRECT, NULL);
    CHECK_REFUSED(peal_prepare(a->runtime, PEAL_CHANNEL_OPTIONS(.send_depth = 8192), &channel), EINVAL,
                  "send_depth is 8192, and mlx5_0 takes at most 4681 with a send_sge of 16");
    OK(peal_prepare(a->runtime, PEAL_CHANNEL_OPTIONS(.send_depth = 4681), &channel));
    OK(peal_prepare(a->runtime,
                    PEAL_CHANNEL_OPTIONS(.send_depth = 8192, .transport = {.send_sge = 4, .inline_size = 60}),
                    &channel));
}

static void check_cq_failure(struct pair *pair, enum nic_call call, uint32_t flags, unsigned count)
{
    struct end *a = &pair->a;
    struct end near, far;

    pair_reopen(pair, (struct variant){.direct = true, .one_runtime = true},
                PAIR_OPTIONS(.config = {.flags = flags, .close_timeout_ns = GLANCE_NS}));
    pair_add_channel(pair, NULL, &near, &far);
    CHECK_DELIVERS(a);
    end_settle(a);
    const uint32_t cq = qp_info_of(a).send_cq_number;

    nic->fail_calls(call, count, EINVAL);
    if (call == NIC_CALL_POLL_CQ)
        inside_step(a->queue);
    else
        OK(peal_queue_arm(a->queue));
    EXPECT(a, PEAL_CLOSED, -EIO);
    EXPECT(a, PEAL_CLOSED, -EIO);
    nic->fail_calls(call, 0, 0);
    /* The other poller has a CQ of its own, which a lasting fault strikes too. */
    CHECK(count > 1 || end_info(&far).state == PEAL_CHANNEL_CONNECTED);

    pair_add_channel(pair, NULL, &near, &far);
    CHECK(qp_info_of(&near).send_cq_number != cq);
    CHECK_DELIVERS(&far);
}

VERBS_TEST(vendors, a_cq_that_cannot_be_polled_ends_its_channels_and_is_not_used_again)
{
    check_cq_failure(pair, NIC_CALL_POLL_CQ, 0, 1);
    check_cq_failure(pair, NIC_CALL_POLL_CQ, 0, UINT32_MAX);
    check_cq_failure(pair, NIC_CALL_POLL_CQ, PEAL_EXTENDED_CQ, 1);
}

VERBS_TEST(vendors, a_cq_that_cannot_be_armed_ends_its_channels_and_is_not_used_again)
{
    check_cq_failure(pair, NIC_CALL_REQ_NOTIFY_CQ, 0, 1);
    check_cq_failure(pair, NIC_CALL_REQ_NOTIFY_CQ, 0, UINT32_MAX);
}

NIC_TEST(vendors, pollers_have_interrupt_vectors_in_turn)
{
    CONFIGURE(completion_vectors, 3);
    for (uint32_t flags = 0; flags <= PEAL_EXTENDED_CQ; flags += PEAL_EXTENDED_CQ) {
        struct end end = END(.direct_pollers = 6, .flags = flags);
        uint32_t users[3] = {0};

        for (uint32_t poller = 1; poller <= 6; poller++) {
            struct nic_cq_info cq;
            OK(peal_prepare(end.runtime, PEAL_CHANNEL_OPTIONS(.poller = poller), &end.channel));
            OK(nic->describe_cq(qp_info_of(&end).send_cq_number, &cq));
            users[cq.vector]++;
        }
        CHECK(users[0] == 2 && users[1] == 2 && users[2] == 2);
        peal_close(end.runtime);
    }
}

VERBS_TEST(vendors, a_send_with_invalidate_is_refused_where_the_driver_has_none)
{
    const uint32_t broadcom_and_microsoft[] = {0x14e4, 0x1414};

    CONFIGURE(send_with_invalidate, false);
    for (size_t i = 0; i < COUNT_OF(broadcom_and_microsoft); i++) {
        CONFIGURE(vendor_id, broadcom_and_microsoft[i]);
        pair_reopen(pair, DIRECT, NULL);
        CHECK_REFUSED(peal_submit(a->queue,
                                  &(struct peal_op){PEAL_SEND, PEAL_INVALIDATE, .channel = a->channel}, 1,
                                  NULL),
                      EOPNOTSUPP, "PEAL_INVALIDATE");
        DONE(a, peal_send_copy(a->queue, a->channel, "x", 1, 0, 0));
    }
}

NIC_TEST(vendors, uc_refuses_memory_that_is_paged_on_demand)
{
    struct peal_verbs_endpoint own = {.size = sizeof own};
    struct peal_token token;

    pair_open(pair, DIRECT, NULL);
    const struct memory paged = end_alloc(a, 8, PEAL_ON_DEMAND | PEAL_REMOTE_WRITE);
    DONE(a, peal_send(a->queue, a->channel, whole(paged), 0, 0));
    OK(peal_prepare(a->runtime,
                    PEAL_CHANNEL_OPTIONS(.flags = PEAL_UNRELIABLE | PEAL_OWN_RECEIVES, .queue = a->queue),
                    &a->channel));
    OK(peal_endpoint_verbs(a->runtime, a->channel, &own));
    OK(peal_handshake_verbs(a->runtime, a->channel, &own));
    /* The second send takes the short way, which the first has opened. */
    DONE(a, peal_send(a->queue, a->channel, whole(end_alloc(a, 8, 0)), 0, 0));
    CHECK_REFUSED(peal_send(a->queue, a->channel, whole(paged), 0, 0), EXDEV, "PEAL_ON_DEMAND");
    CHECK_REFUSED(peal_receive(a->queue, a->channel, whole(paged), 0, 0), EXDEV, "PEAL_ON_DEMAND");
    CHECK_REFUSED(peal_export_token(a->runtime, a->channel, whole(paged), &token), EXDEV, "PEAL_ON_DEMAND");
}
