/* Settings that show in the traffic of a channel. */
#include "tests/unit/config/nic/effects.h"

#include <endian.h>

enum {
    BATCH = 10,
    FIRST_DATA_SEGMENT = 16, /* in a send's WQE, after its control segment */
};

static int64_t submit_slices(struct end *end, enum peal_kind kind, struct memory memory, uint32_t count)
{
    struct peal_slice slices[PEAL_SLICES_MAX];

    for (uint32_t i = 0; i < count; i++)
        slices[i] = slice(memory, 16 * i, 8);
    return peal_submit(
        end->queue, &(struct peal_op){kind, .channel = end->channel, .slices = slices, .slice_count = count},
        1, NULL);
}

/* On the NIC, and then on shm, which heeds these settings too. */
static void on_both_carriers(struct pair *pair, const char *text, bool no_events,
                             void (*check)(struct end *a))
{
    for (uint32_t flags = 0; flags <= PEAL_SAME_HOST; flags += PEAL_SAME_HOST) {
        for (each_scope(scope)) {
            struct pair_options options = pair_options_of(scope, text);

            options.a.flags = options.b.flags = flags;
            options.no_events = no_events;
            pair_reopen(pair, DIRECT, &options);
            check(&pair->a);
        }
    }
}

NIC_TEST(traffic, the_send_depth_bounds_what_the_nic_has_and_the_rest_wait)
{
    for (each_scope(scope)) {
        reopen_with(pair, scope, "send_depth = 4");
        end_settle(a);
        OK(nic->hold(qp_of(a), NIC_HOLD_WORK));

        const uint64_t before = nic_counters_of(qp_of(a)).work_requests;
        for (int i = 0; i < BATCH; i++)
            OK(peal_send_copy(a->queue, a->channel, "x", 1, 0, 0));
        peal_flush(a->queue);
        end_settle(a);
        CHECK_EQ(nic_counters_of(qp_of(a)).work_requests - before, 4);
        OK(nic->release(qp_of(a), NIC_HOLD_WORK));
        for (int i = 0; i < BATCH; i++)
            EXPECT(a, PEAL_SEND, 0);
    }
}

static void check_three_buffers_of_100_bytes(struct end *a)
{
    const uint8_t bytes[101] = {0};
    struct peal_completion message;

    CHECK_EQ(end_info(a).max_send, 100);
    CHECK_REFUSED(peal_send_copy(a->queue, a->channel, bytes, 101, 0, 0), EMSGSIZE, "");
    for (int i = 0; i < 4; i++)
        OK(peal_send_copy(a->queue, a->channel, bytes, 100, 0, PEAL_QUIET));
    for (int i = 0; i < 3; i++)
        message = EXPECT(a->peer, PEAL_MESSAGE, 0);
    EXPECT_NOTHING(a->peer);
    OK(peal_release(a->peer->queue, &message));
    CHECK_EQ(EXPECT(a->peer, PEAL_MESSAGE, 0).length, 100);
}

NIC_TEST(traffic, the_receive_depth_and_size_bound_what_the_peer_may_send)
{
    on_both_carriers(pair, "receive_depth = 3\n receive_size = 100", false, check_three_buffers_of_100_bytes);
}

static void check_two_slices_out_and_three_in(struct end *a)
{
    struct end *b = a->peer;
    const struct memory source = end_alloc(a, 256, 0), destination = end_alloc(b, 256, 0);

    CHECK_EQ(end_info(a).max_slices, 2);
    CHECK_EQ(end_info(b).max_receive_slices, 3);
    CHECK_REFUSED(submit_slices(a, PEAL_SEND, source, 3), EINVAL, "slices");
    CHECK_REFUSED(submit_slices(b, PEAL_RECEIVE, destination, 4), EINVAL, "slices");
    memset(source.bytes, 7, source.length);
    OK(submit_slices(b, PEAL_RECEIVE, destination, 3));
    DONE(a, submit_slices(a, PEAL_SEND, source, 2));
    CHECK_EQ(EXPECT(b, PEAL_RECEIVE, 0).length, 16);
    CHECK_FILLED(destination.bytes + 16, 8, 7);
}

NIC_TEST(traffic, the_sge_counts_bound_the_slices_of_sends_and_of_receives)
{
    on_both_carriers(pair, "send_sge = 2\n receive_sge = 3", true, check_two_slices_out_and_three_in);
}

static bool travels_inline(struct end *a, size_t length)
{
    uint8_t bytes[PEAL_COPY_MAX];
    struct nic_wqe wqe;
    uint32_t byte_count;

    end_settle(a);
    while (nic->take_wqe(qp_of(a), &wqe))
        continue;
    pattern_fill(bytes, length, length);
    DONE(a, peal_send_copy(a->queue, a->channel, bytes, length, 0, 0));

    const struct peal_completion message = EXPECT(a->peer, PEAL_MESSAGE, 0);
    CHECK_EQ(message.length, length);
    CHECK_PATTERN(message.data, length, length);
    CHECK(nic->take_wqe(qp_of(a), &wqe) && !wqe.receive);
    memcpy(&byte_count, wqe.bytes + FIRST_DATA_SEGMENT, sizeof byte_count);
    return be32toh(byte_count) & MLX5_INLINE_SEG;
}

static void check_inline_size(struct end *a, uint32_t size)
{
    CHECK_EQ(end_info(a).max_inline, size);
    CHECK(size == 0 || travels_inline(a, size));
    CHECK(!travels_inline(a, size + 1));
}

NIC_TEST(traffic, copies_travel_inline_up_to_the_inline_size)
{
    CONFIGURE(record_wqes, true);
    for (each_scope(scope)) {
        reopen_with(pair, scope, "inline_size = 0");
        check_inline_size(a, 0);
        reopen_with(pair, scope, "inline_size = 40");
        check_inline_size(a, 40);
        reopen_with(pair, scope, "inline_size = 220");
        check_inline_size(a, 220);
        reopen_with(pair, scope, "inline_size = auto");
        check_inline_size(a, 220);
    }
}

NIC_TEST(traffic, a_device_with_less_inline_room_than_the_default_opens_and_reports_its_own)
{
    CONFIGURE(record_wqes, true);
    CONFIGURE(max_inline, 96);
    pair_open(pair, DIRECT, NULL);
    check_inline_size(a, 96);
}

static uint64_t cqes_for_a_batch(struct end *a)
{
    const struct peal_remote remote = end_import(a, end_alloc(a->peer, 8, PEAL_REMOTE_WRITE));

    DONE(a, peal_write_copy(a->queue, remote, 0, "x", 1, 0, 0));
    end_settle(a);

    const uint64_t before = nic_counters_of(qp_of(a)).send_cqes;
    for (int i = 0; i < BATCH; i++)
        OK(peal_write_copy(a->queue, remote, 0, "x", 1, i, 0));
    for (int i = 0; i < BATCH; i++)
        CHECK_EQ(EXPECT(a, PEAL_WRITE, 0).tag, i);
    return nic_counters_of(qp_of(a)).send_cqes - before;
}

NIC_TEST(traffic, signalling_all_gives_a_cqe_for_each_request_and_otherwise_a_batch_has_one)
{
    struct end near, far;

    for (each_scope(scope)) {
        reopen_with(pair, scope, "signal = all");
        CHECK_EQ(cqes_for_a_batch(a), BATCH);
        pair_add_channel(pair, PAIR_OPTIONS(.a.transport.signal = scope ? 0 : PEAL_SIGNAL_BATCH), &near,
                         &far);
        CHECK_EQ(cqes_for_a_batch(&near), 1);
    }
}

/* The refusal may come at submit or from the peer. */
static int try_right(struct end *a, uint32_t right)
{
    const bool shm = end_info(a).provider == PEAL_PROVIDER_SHM;
    const struct memory local = end_alloc(a, 8, 0);
    const struct memory far = end_alloc(a->peer, 8, REMOTE_ALL | (shm ? PEAL_CPU_ATOMICS : 0));
    const struct peal_remote remote = end_import(a, far);
    int64_t result;

    memset(far.bytes, 5, far.length);
    if (right == PEAL_REMOTE_READ)
        result = peal_read(a->queue, remote, 0, whole(local), 0, 0);
    else if (right == PEAL_REMOTE_WRITE)
        result = peal_write(a->queue, remote, 0, whole(local), 0, 0);
    else
        result = peal_fetch_add(a->queue, remote, 0, 1, 0, 0);
    result = result < 0 ? result : WAIT(a, result).status;
    CHECK_EQ(memcmp(local.bytes, far.bytes, 8) == 0, result == 0 && right != PEAL_REMOTE_ATOMIC);
    if (result < 0)
        CHECK_FILLED(far.bytes, far.length, 5);
    return (int)result;
}

NIC_TEST(traffic, access_caps_what_a_peer_may_do_with_a_region_that_allows_everything)
{
    for (uint32_t flags = 0; flags <= PEAL_SAME_HOST; flags += PEAL_SAME_HOST) {
        for (uint32_t access = 0; access <= REMOTE_ALL; access++) {
            pair_reopen(pair, DIRECT, PAIR_OPTIONS(.config.transport.access = PEAL_EXACTLY(access)));
            for (uint32_t right = PEAL_REMOTE_READ; right <= PEAL_REMOTE_ATOMIC; right <<= 1) {
                const uint32_t opposite = PEAL_EXACTLY(access ^ REMOTE_ALL);
                struct end near, far;

                pair_add_channel(pair, PAIR_OPTIONS(.a.flags = flags, .b.flags = flags), &near, &far);
                CHECK_EQ(try_right(&near, right), access & right ? 0 : -EACCES);
                pair_add_channel(
                    pair, PAIR_OPTIONS(.a.flags = flags, .b = {.flags = flags, .transport.access = opposite}),
                    &near, &far);
                CHECK_EQ(try_right(&near, right), access & right ? -EACCES : 0);
            }
        }
    }
}

NIC_TEST(traffic, without_access_the_device_refuses_everything_and_messages_still_flow)
{
    reopen_with(pair, AS_RUNTIME_DEFAULT, "access = none\n receive_depth = 2");
    CHECK_EQ(qp_info_of(b).attr.qp_access_flags, 0);
    for (int i = 0; i < BATCH; i++)
        CHECK_DELIVERS(a);
}

static void check_nothing_is_sent(struct end *a)
{
    OK(peal_send_copy(a->queue, a->channel, "x", 1, 0, 0));
    EXPECT_NOTHING(a->peer);
    CHECK_EQ(end_info(a).work_requests, 0);
    OK(peal_disconnect(a->runtime, a->channel, 0));
    CHECK_EQ(EXPECT(a, PEAL_SEND, -ECANCELED).flags, PEAL_NEVER_SENT);
}

NIC_TEST(traffic, nothing_is_sent_while_a_channel_settles_and_a_close_does_not_wait_for_it)
{
    on_both_carriers(pair, "settle = 1h", false, check_nothing_is_sent);
    on_both_carriers(pair, "settle = 9223372036854775807ns", false, check_nothing_is_sent);
}

NIC_TEST(traffic, a_send_goes_once_the_channel_has_settled_though_its_poller_sleeps)
{
    const struct variant variants[] = {RING, DIRECT_ADAPTIVE};

    for (size_t i = 0; i < 2 * COUNT_OF(variants); i++) {
        struct pair_options options = pair_options_of(i % 2, "settle = 100ms");

        options.prepared = true;
        pair_reopen(pair, variants[i / 2], &options);

        const int64_t start_ns = test_now_ns();
        end_handshake(a, b);
        OK(peal_wait(a->queue, OK(peal_send_copy(a->queue, a->channel, "x", 1, 0, 0)), NULL, PATIENCE_NS));
        CHECK(test_now_ns() - start_ns >= 100 * PEAL_MILLISECOND);
        EXPECT(b, PEAL_MESSAGE, 0);
    }
}

NIC_TEST(traffic, a_channel_may_waive_its_runtimes_settling)
{
    pair_open(pair, DIRECT,
              PAIR_OPTIONS(.config = config_of("settle = 1h"), .a.transport.settle_ns = -1,
                           .b.transport.settle_ns = -1));
    CHECK_DELIVERS(a);
}

NIC_TEST(traffic, cq_entries_sizes_the_completion_queue)
{
    struct nic_cq_info cq;

    for (uint32_t entries = 511; entries < 20000; entries = 32 * entries + 31) {
        pair_reopen(pair, DIRECT, PAIR_OPTIONS(.config.cq_entries = entries));
        OK(nic->describe_cq(qp_info_of(a).send_cq_number, &cq));
        CHECK_EQ(cq.entries, entries + 1);
        CHECK_DELIVERS(a);
    }
}

NIC_TEST(traffic, a_channel_that_could_overrun_the_cq_entries_is_refused)
{
    struct peal_channel channel;

    reopen_with(pair, AS_RUNTIME_DEFAULT, "cq_entries = 255");
    CHECK_REFUSED(peal_prepare(a->runtime, PEAL_CHANNEL_OPTIONS(.send_depth = 256), &channel), EINVAL,
                  "cq_entries");
    CHECK_DELIVERS(a);
}

MLX5_TEST(traffic, blueflame_off_rings_plain_doorbells)
{
    trap_doorbells();
    for (int on = 0; on < 2; on++) {
        reopen_with(pair, AS_RUNTIME_DEFAULT, on ? "blueflame = on" : "blueflame = off");
        CHECK_DELIVERS(a);
        CHECK_EQ(end_info(a).blueflame, on);
        CHECK_EQ(nic_counters_of(qp_of(a)).blueflame_doorbells > 0, on);
    }
}
