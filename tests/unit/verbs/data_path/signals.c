/* Quiet copies share CQEs on mlx5, and still give their records back, fail aloud, and let a channel close. */
#include "tests/unit/support/lab.h"

enum {
    PER_CQE = 64,
    FEW = 5,
    SHARE = 256, /* of a default queue, for one channel */
};

/* As a peer_timeout, so that no heartbeat gets a CQE in place of what is being tested. */
#define HOUR_NS (3600 * PEAL_SECOND)

static struct peal_remote open_paused(struct pair *pair, const struct pair_options *options)
{
    pair_reopen(pair, DIRECT, options);

    const struct peal_remote remote = end_import(&pair->a, end_alloc(&pair->b, 8, PEAL_REMOTE_WRITE));
    end_settle(&pair->a);
    nic->pause();
    return remote;
}

static int64_t write_quietly(struct end *end, struct peal_remote remote, uint64_t tag)
{
    return peal_write_copy(end->queue, remote, 0, &tag, sizeof tag, tag, PEAL_QUIET);
}

/* Each has a doorbell of its own, and is over before the next. `poller` is an end with the local queue. */
static void stream(struct end *submitter, struct end *poller, struct peal_remote remote, uint64_t count)
{
    for (uint64_t i = 0; i < count; i++) {
        OK(write_quietly(submitter, remote, i));
        peal_flush(submitter->queue);
        end_settle(poller);
        CHECK_EQ(peal_reap(submitter->queue, &(struct peal_completion){0}, 1, 0), 0);
    }
}

static uint64_t send_cqes(const struct end *end)
{
    return nic_counters_of(qp_of(end)).send_cqes;
}

MLX5_TEST(signals, a_quiet_stream_has_one_cqe_in_64_from_either_kind_of_queue)
{
    const struct peal_remote remote = open_paused(pair, PAIR_OPTIONS(.config.peer_timeout_ns = HOUR_NS));
    struct end with_rings = end_with_rings(a);

    stream(a, a, remote, 5 * PER_CQE);
    CHECK_EQ(send_cqes(a), 5);
    stream(&with_rings, a, remote, 5 * PER_CQE);
    CHECK_EQ(send_cqes(a), 10);
    CHECK_EQ(nic_counters_of(qp_of(a)).work_requests, 10 * PER_CQE);
}

MLX5_TEST(signals, a_doorbell_with_anything_that_is_awaited_or_holds_a_region_has_its_cqe)
{
    const struct peal_remote remote = open_paused(pair, PAIR_OPTIONS(.config.peer_timeout_ns = HOUR_NS));
    const struct memory local = end_alloc(a, 8, 0);

    for (uint64_t kind = 0; kind < 3; kind++) {
        OK(kind == 0   ? peal_write_copy(a->queue, remote, 0, "x", 1, 0, 0)
           : kind == 1 ? peal_write(a->queue, remote, 0, whole(local), 0, PEAL_QUIET)
                       : peal_send(a->queue, a->channel, whole(local), 0, PEAL_QUIET));
        OK(write_quietly(a, remote, 0));
        end_settle(a);
        CHECK_EQ(send_cqes(a), kind + 1);
    }
    EXPECT(a, PEAL_WRITE, 0);
    end_deregister(a, local.region);
}

MLX5_TEST(signals, a_small_queue_or_send_queue_is_never_full_of_what_is_over)
{
    const struct peal_remote remote =
        open_paused(pair, PAIR_OPTIONS(.config.peer_timeout_ns = HOUR_NS, .a.send_depth = 32));
    struct end small = *a;

    stream(a, a, remote, 2 * PER_CQE);
    CHECK_EQ(send_cqes(a), 2 * PER_CQE / 16);
    OK(peal_queue_open(a->runtime, PEAL_QUEUE_OPTIONS(.depth = 8, .channel_cap = 2), &small.queue));
    stream(&small, a, remote, PER_CQE);
}

MLX5_TEST(signals, many_idle_channels_hold_no_more_together_than_one)
{
    struct end near[8], far;
    struct peal_remote remotes[COUNT_OF(near)];

    pair_open(pair, DIRECT, PAIR_OPTIONS(.config.peer_timeout_ns = HOUR_NS, .config.queue_depth = 128));
    const struct memory target = end_alloc(b, 8, PEAL_REMOTE_WRITE);
    for (size_t i = 0; i < COUNT_OF(near); i++) {
        pair_add_channel(pair, NULL, &near[i], &far);
        remotes[i] = end_import(&near[i], target);
    }
    end_settle(a);
    nic->pause();
    for (size_t i = 0; i < COUNT_OF(near); i++)
        stream(a, a, remotes[i], 7);
    /* The first has the whole allowance, which is a quarter of a channel's 32 records. */
    CHECK_EQ(send_cqes(&near[0]), 0);
    CHECK_EQ(nic_counters_of(NIC_ALL).send_cqes, 7 * 7);
}

/* Submits a channel's whole share at once, which fits only if no earlier operation has a record. */
static int64_t submit_share(struct end *end, struct peal_remote remote)
{
    static struct peal_op ops[SHARE];

    for (size_t i = 0; i < SHARE; i++)
        ops[i] = (struct peal_op){PEAL_WRITE, PEAL_QUIET, .remote = remote, .data = "x", .length = 1};
    return peal_submit(end->queue, ops, SHARE, NULL);
}

MLX5_TEST(signals, a_refusal_brings_the_records_back_and_wakes_a_sleeping_poller_for_that)
{
    for (int is_direct = 0; is_direct <= 1; is_direct++) {
        pair_reopen(pair, is_direct ? DIRECT_ADAPTIVE : RING,
                    PAIR_OPTIONS(.config.peer_timeout_ns = HOUR_NS, .queue.flags = PEAL_NOTIFY_ROOM));
        const struct memory target = end_alloc(b, 8, PEAL_REMOTE_WRITE);
        const struct peal_remote remote = end_import(a, target);

        DONE(a, peal_write_copy(a->queue, remote, 0, "x", 1, 0, 0));
        OK(write_quietly(a, remote, 1));
        AWAIT(*(volatile uint8_t *)target.bytes == 1, end_step(a));
        AWAIT(is_direct || inside_is_asleep(a->queue), continue);
        CHECK_EQ(send_cqes(a), 1);
        OK(nic->hold(qp_of(a), NIC_HOLD_SEND_CQES));
        CHECK_EQ(submit_share(a, remote), -EAGAIN);
        OK(nic->release(qp_of(a), NIC_HOLD_SEND_CQES));
        EXPECT(a, PEAL_ROOM, 0);
        OK(submit_share(a, remote));
    }
}

MLX5_TEST(signals, a_heartbeat_brings_them_back_from_an_idle_channel)
{
    const struct peal_remote remote = open_paused(pair, PAIR_OPTIONS(.config.peer_timeout_ns = PEAL_SECOND));

    stream(a, a, remote, FEW);
    AWAIT(inside_records_out(a->queue, a->channel) == 0, end_settle(a));
}

MLX5_TEST(signals, a_closed_queue_is_freed)
{
    const struct peal_remote remote = open_paused(pair, PAIR_OPTIONS(.config.peer_timeout_ns = HOUR_NS));
    const uint64_t registrations = nic_counters_of(NIC_ALL).live_mrs;
    struct end with_rings = end_with_rings(a);

    stream(&with_rings, a, remote, FEW);
    CHECK_EQ(nic_counters_of(NIC_ALL).live_mrs, registrations + 1);
    peal_queue_close(with_rings.queue);
    AWAIT(nic_counters_of(NIC_ALL).live_mrs == registrations, end_settle(a));
}

MLX5_TEST(signals, one_that_fails_is_reported_and_those_before_it_are_not)
{
    const struct peal_remote remote = open_paused(pair, PAIR_OPTIONS(.config.peer_timeout_ns = HOUR_NS));

    stream(a, a, remote, FEW);
    OK(nic->fail_request(qp_of(a), 1, MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR));
    nic->resume();
    OK(write_quietly(a, remote, 77));
    CHECK_EQ(EXPECT(a, PEAL_WRITE, -EACCES).tag, 77);
    EXPECT(a, PEAL_CLOSED, -EACCES);
}

/* Behind those that are over come nothing; one that the NIC has not run; or that and one that is not rung. */
MLX5_TEST(signals, a_queue_pair_that_fails_later_fails_only_what_was_unfinished)
{
    for (int unfinished = 0; unfinished <= 2; unfinished++) {
        const struct peal_remote remote = open_paused(
            pair, PAIR_OPTIONS(.config.peer_timeout_ns = HOUR_NS, .config.close_timeout_ns = HOUR_NS));

        stream(a, a, remote, FEW);
        OK(nic->hold(qp_of(a), NIC_HOLD_WORK));
        if (unfinished >= 1)
            OK(write_quietly(a, remote, 77));
        peal_flush(a->queue);
        if (unfinished == 2)
            OK(write_quietly(a, remote, 78));
        OK(nic->raise_event(qp_of(a), IBV_EVENT_QP_FATAL));
        AWAIT(inside_has_mail(a->queue), continue);
        nic->resume();
        for (int i = 0; i < unfinished; i++) {
            const struct peal_completion failure = EXPECT(a, PEAL_WRITE, -ECANCELED);
            CHECK_EQ(failure.tag, 77 + i);
            CHECK_EQ(failure.flags, i == 0 ? PEAL_MAY_ARRIVE : PEAL_NEVER_SENT);
        }
        CHECK_EQ(NEXT(a).kind, PEAL_CLOSED);
    }
}

static void leave_unsignalled(struct pair *pair)
{
    pair_reopen(pair, DIRECT, PAIR_OPTIONS(.config.peer_timeout_ns = HOUR_NS, .listened = true));
    stream(&pair->a, &pair->a, end_import(&pair->a, end_alloc(&pair->b, 8, PEAL_REMOTE_WRITE)), FEW);
    nic->settle();
    CHECK_EQ(inside_records_out(pair->a.queue, pair->a.channel), FEW);
}

MLX5_TEST(signals, an_orderly_close_from_either_end_fails_none_of_them_even_with_no_time_to_drain)
{
    for (int way = 0; way < 4; way++) {
        struct end *closer = way % 2 ? a : b;

        leave_unsignalled(pair);
        OK(peal_disconnect(closer->runtime, closer->channel, way / 2 * PATIENCE_NS));
        AWAIT(end_info(a).state == PEAL_CHANNEL_CLOSED, end_settle(a));
        EXPECT(closer, PEAL_CLOSED, 0);
        EXPECT(closer->peer, PEAL_CLOSED, -ESHUTDOWN);
    }
}

MLX5_TEST(signals, one_that_is_really_unanswered_fails_in_such_a_close)
{
    const struct peal_remote remote = open_paused(pair, PAIR_OPTIONS(.config.peer_timeout_ns = HOUR_NS));

    OK(nic->hold(qp_of(a), NIC_HOLD_WORK));
    stream(a, a, remote, 1);
    nic->resume();
    OK(peal_disconnect(a->runtime, a->channel, 0));
    CHECK_EQ(EXPECT(a, PEAL_WRITE, -ECANCELED).flags, PEAL_MAY_ARRIVE);
    EXPECT(a, PEAL_CLOSED, -ECANCELED);
}

MLX5_TEST(signals, the_peer_hears_of_a_direct_queues_close_though_nobody_polls_again)
{
    leave_unsignalled(pair);
    peal_queue_close(a->queue);
    a->queue = NULL;
    EXPECT(b, PEAL_CLOSED, -ESHUTDOWN);
}
