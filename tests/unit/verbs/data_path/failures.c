/* Requests that fail, devices that say nothing, and what is left when a queue pair has gone. */
#include "tests/unit/support/lab.h"

NIC_TEST(failures, every_syndrome_has_its_documented_status)
{
    static const struct {
        uint8_t syndrome;
        int status;
    } causes[] = {
        {MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR, -EMSGSIZE},
        {MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR, -EIO},
        {MLX5_CQE_SYNDROME_LOCAL_PROT_ERR, -EFAULT},
        {MLX5_CQE_SYNDROME_WR_FLUSH_ERR, -ECANCELED},
        {MLX5_CQE_SYNDROME_MW_BIND_ERR, -EIO},
        {MLX5_CQE_SYNDROME_BAD_RESP_ERR, -EPROTO},
        {MLX5_CQE_SYNDROME_LOCAL_ACCESS_ERR, -EACCES},
        {MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR, -EREMOTEIO},
        {MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR, -EACCES},
        {MLX5_CQE_SYNDROME_REMOTE_OP_ERR, -EREMOTEIO},
        {MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR, -ETIMEDOUT},
        {MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR, -ENOBUFS},
        {MLX5_CQE_SYNDROME_REMOTE_ABORTED_ERR, -EREMOTEIO},
        {0x07, -EIO},
        {0xff, -EIO},
    };

    pair_open(pair, DIRECT, NULL);
    for (size_t i = 0; i < COUNT_OF(causes); i++) {
        const int status = causes[i].status;
        struct end near, far;
        pair_add_channel(pair, NULL, &near, &far);
        OK(nic->fail_request(qp_of(&near), 1, causes[i].syndrome));
        OK(peal_send_copy(a->queue, near.channel, "x", 1, 0, 0));
        CHECK_EQ(EXPECT(a, PEAL_SEND, status).flags, PEAL_MAY_ARRIVE);
        EXPECT(a, PEAL_CLOSED, status == -ECANCELED ? -ECONNABORTED : status);
    }
}

/* A device fails a receive like this when it refuses a send with invalidate. */
NIC_TEST(failures, a_request_that_this_end_refuses_is_not_blamed_on_the_peers_receive)
{
    pair_open(pair, DIRECT, NULL);
    OK(nic->inject_cqe(qp_of(b), (struct nic_stale_cqe){.receive = true,
                                                        .syndrome = MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR}));
    EXPECT(b, PEAL_CLOSED, -EOPNOTSUPP);
    CHECK(strstr(peal_status_text(-EOPNOTSUPP), "send with invalidate"));
}

NIC_TEST(failures, those_before_a_failed_unsignalled_request_succeed_and_those_after_are_flushed)
{
    for (uint64_t failing = 1; failing <= 10; failing++) {
        pair_reopen(pair, DIRECT, NULL);
        const struct memory target = end_alloc(b, 11 * sizeof(uint64_t), REMOTE_ALL);
        const struct peal_remote remote = end_import(a, target);
        uint8_t bytes[200];

        OK(nic->fail_request(qp_of(a), failing, MLX5_CQE_SYNDROME_REMOTE_OP_ERR));
        /* The sends take several blocks each, so a block's number is not a request's. */
        pattern_fill(bytes, sizeof bytes, 0);
        for (uint64_t i = 1; i <= 10; i++)
            OK(i % 3 ? peal_write_copy(a->queue, remote, i * sizeof i, &i, sizeof i, i, 0)
                     : peal_send_copy(a->queue, a->channel, bytes, sizeof bytes, i, 0));
        for (uint64_t i = 1; i <= 10; i++) {
            const int status = i < failing ? 0 : i == failing ? -EREMOTEIO : -ECANCELED;
            const struct peal_completion completion = EXPECT(a, i % 3 ? PEAL_WRITE : PEAL_SEND, status);
            CHECK_EQ(completion.tag, i);
            CHECK_EQ(completion.flags, status ? PEAL_MAY_ARRIVE : 0);
            CHECK_EQ(((const uint64_t *)target.bytes)[i], i % 3 && i < failing ? i : 0);
        }
        EXPECT(a, PEAL_CLOSED, -EREMOTEIO);
        CHECK_EQ(end_info(a).doorbells, 1);
        EXPECT_NOTHING(a);
    }
}

NIC_TEST(failures, a_close_ends_without_a_flush_and_buffers_return_only_once_the_queue_pair_is_gone)
{
    const struct variant variants[] = {DIRECT, RING};

    for (size_t i = 0; i < COUNT_OF(variants); i++) {
        pair_reopen(pair, variants[i],
                    PAIR_OPTIONS(.config.close_timeout_ns = GLANCE_NS, .a.flags = PEAL_OWN_RECEIVES));
        const struct memory local = end_alloc(a, 64, 0);
        const uint32_t qp = qp_of(a);

        CHECK_DELIVERS(a);
        OK(nic->hold(qp, NIC_HOLD_WORK | NIC_HOLD_FLUSH));
        /* Neither the peer's flush nor a failed credit update of the peer's is to be counted. */
        OK(nic->hold(qp_of(b), NIC_HOLD_WORK | NIC_HOLD_FLUSH));
        OK(peal_send(a->queue, a->channel, whole(local), 0, 0));
        OK(peal_receive(a->queue, a->channel, whole(local), 0, 0));
        AWAIT(nic_counters_of(qp).work_requests >= 2, end_step(a));

        const uint64_t errors = nic_counters_of(NIC_ALL).error_cqes;
        OK(peal_disconnect(a->runtime, a->channel, 0));
        CHECK_EQ(EXPECT(a, PEAL_SEND, -ECANCELED).flags, PEAL_MAY_ARRIVE);
        CHECK(!qp_exists(qp));
        EXPECT(a, PEAL_RECEIVE, -ECANCELED);
        EXPECT(a, PEAL_CLOSED, -ECANCELED);
        CHECK_EQ(nic_counters_of(NIC_ALL).error_cqes, errors);
        OK(peal_deregister(a->runtime, local.region, PATIENCE_NS));
    }
}

static void check_delayed_read(struct pair *pair, unsigned hold, bool gives_up)
{
    struct end *a = &pair->a;

    pair_reopen(pair, DIRECT, PAIR_OPTIONS(.config.close_timeout_ns = GLANCE_NS));
    const struct memory local = end_alloc(a, 4096, 0);
    const struct memory far = end_alloc(&pair->b, 4096, REMOTE_ALL);
    const struct peal_remote remote = end_import(a, far);

    pattern_fill(far.bytes, far.length, 1);
    OK(nic->hold(NIC_ALL, hold));
    const int64_t ticket = OK(peal_read(a->queue, remote, 0, whole(local), 0, 0));
    CHECK_EQ(peal_wait(a->queue, ticket, NULL, GLANCE_NS), -ETIME);
    CHECK_EQ(peal_deregister(a->runtime, local.region, GLANCE_NS), -ETIME);
    if (gives_up)
        OK(peal_disconnect(a->runtime, a->channel, 0));
    else
        OK(nic->release(NIC_ALL, hold));
    CHECK_EQ(WAIT(a, ticket).status, gives_up ? -ECANCELED : 0);
    if (!gives_up)
        CHECK_PATTERN(local.bytes, local.length, 1);

    pattern_fill(local.bytes, local.length, 2);
    OK(nic->release(NIC_ALL, hold));
    end_settle(a);
    CHECK_PATTERN(local.bytes, local.length, 2);
}

NIC_TEST(failures, a_read_delayed_past_its_deadline_owns_its_buffer_until_it_completes_and_never_after)
{
    check_delayed_read(pair, NIC_HOLD_READS, false);
    check_delayed_read(pair, NIC_HOLD_RESPONSES, false);
    check_delayed_read(pair, NIC_HOLD_READS, true);
    check_delayed_read(pair, NIC_HOLD_RESPONSES | NIC_HOLD_FLUSH, true);
}

NIC_TEST(failures, a_reused_queue_pair_number_starts_afresh)
{
    CONFIGURE(reuse_qp_numbers, true);
    pair_open(pair, DIRECT, NULL);
    const uint32_t number = qp_of(a);
    const uint32_t psn = qp_info_of(a).attr.sq_psn;
    bool psn_changed = false;

    for (int i = 0; i < 3; i++) {
        CHECK_DELIVERS(a);
        CHECK_DELIVERS(b);
        /* The number that is freed last is the one reused. */
        const uint32_t far = qp_of(b);
        OK(peal_disconnect(b->runtime, b->channel, 0));
        AWAIT(!qp_exists(far), peal_flush(b->queue));
        OK(peal_disconnect(a->runtime, a->channel, 0));
        EXPECT(a, PEAL_CLOSED, 0);
        EXPECT(b, PEAL_CLOSED, 0);
        pair_add_channel(pair, NULL, a, b);
        CHECK_EQ(qp_of(a), number);
        psn_changed |= qp_info_of(a).attr.sq_psn != psn;
    }
    CHECK(psn_changed);
}

NIC_TEST(failures, cqes_left_by_a_destroyed_queue_pair_never_reach_one_made_at_once)
{
    struct end near, far;

    CONFIGURE(reuse_qp_numbers, true);
    pair_open(pair, DIRECT, PAIR_OPTIONS(.config.close_timeout_ns = GLANCE_NS));
    const uint32_t old = qp_of(a);

    /* The poller gives up on the flush, and stands still from then on. */
    end_settle(a);
    OK(nic->hold(old, NIC_HOLD_FLUSH));
    OK(peal_disconnect(a->runtime, a->channel, 0));
    AWAIT(inside_has_stopped(a->queue, a->channel), peal_flush(a->queue));
    AWAIT(inside_has_mail(a->queue), continue);
    OK(nic->release(old, NIC_HOLD_FLUSH));
    nic->settle();
    CHECK(nic_counters_of(old).error_cqes > 0);
    peal_flush(a->queue);
    AWAIT(!qp_exists(old), continue);

    pair_add_channel(pair, NULL, &near, &far);
    CHECK_EQ(EXPECT(a, PEAL_CLOSED, 0).channel.id, a->channel.id);
    CHECK_DELIVERS(&near);
    CHECK_DELIVERS(&far);
    EXPECT_NOTHING(a);
}

NIC_TEST(failures, a_piece_that_fails_among_extents_ends_the_operation_there_with_one_completion)
{
    CONFIGURE(max_klm_entries, 0);
    pair_open(pair, DIRECT, PAIR_OPTIONS(.no_events = true, .config.max_sge = 2));
    const struct scattered source = end_scatter(a, 20, 10, 0);
    const struct scattered target = end_scatter(b, 5, 40, PEAL_REMOTE_WRITE);
    const struct peal_remote remote = end_import(a, target.memory);

    scattered_fill(&source, 0, 200, 1);
    end_settle(a);
    OK(nic->fail_request(qp_of(a), 4, MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR));
    OK(peal_write(a->queue, remote, 0, whole(source.memory), 0, 0));
    CHECK_EQ(EXPECT(a, PEAL_WRITE, -ETIMEDOUT).flags, PEAL_MAY_ARRIVE);
    EXPECT_NOTHING(a);
    CHECK_SCATTERED(&target, 0, 60, 1);
    end_deregister(a, source.memory.region);
}
