/* What follows from one target for all of a poller's channels: names, the key, and receives from the pool. */
#include "tests/unit/dc/common.h"

static void await_stale_events(struct end *end, uint64_t count)
{
    struct peal_poller_info info = {.size = sizeof info};

    AWAIT(peal_poller_info(end->runtime, 1, &info) == 0 && info.stale_events == count, end_step(end));
}

/* A pair whose first end believes in many credits, and in whatever else `peer` is made to say. */
static void connect_misled(struct end *a, struct end *b, struct endpoint peer)
{
    peer.credits = 100;
    OK(handshake_with(a, peer));
    OK(handshake_with(b, endpoint_of(a)));
}

MLX5_TEST(target, a_forged_name_is_dropped_and_costs_the_pool_nothing)
{
    pair_open(pair, DIRECT,
              PAIR_OPTIONS(.config = {DC, .pool_buffers = 66, .pool_channels = 66, .max_channels = 255}));
    for (uint32_t bit = 0; bit < 63; bit++) {
        struct end near, far;
        pair_add_channel(pair, PAIR_OPTIONS(.prepared = true), &near, &far);

        /* The names of the pair's own channel, each with one bit wrong. */
        struct endpoint peer = endpoint_of(&far);
        peer.nic.dc.name = endpoint_of(b).nic.dc.name ^ UINT64_C(1) << bit;
        connect_misled(&near, &far, peer);
        for (uint64_t i = 0; i < 3; i++)
            DONE(&near, send_number(&near, i));
        await_stale_events(b, 3 * (bit + 1));
    }
    EXPECT_NOTHING(b);
    CHECK_DELIVERS(a);
}

MLX5_TEST(target, a_name_has_47_random_bits_even_with_the_most_channels)
{
    uint64_t varied = 0;

    pair_open(pair, DIRECT, PAIR_OPTIONS(.config = {SMALL_DC, .max_channels = UINT16_MAX}));
    for (int i = 0; i < 48; i++) {
        struct end other = *b;
        prepare(&other);
        varied |= endpoint_of(&other).nic.dc.name ^ endpoint_of(b).nic.dc.name;
    }
    CHECK_EQ(varied >> 16, (UINT64_C(1) << 47) - 1);
}

MLX5_TEST(target, a_late_message_never_reaches_the_next_channel_in_its_slot)
{
    struct end near, far;

    pair_open(pair, DIRECT,
              PAIR_OPTIONS(.config = {SMALL_DC, .max_channels = 2, NO_PROBES}, .prepared = true));
    pair_add_channel(pair, PAIR_OPTIONS(.prepared = true), &near, &far);
    const struct endpoint old = endpoint_of(b);
    connect_misled(a, b, old);
    CHECK_DELIVERS(a);
    OK(peal_disconnect(b->runtime, b->channel, 0));
    EXPECT(b, PEAL_CLOSED, 0);
    AWAIT(peal_prepare(b->runtime, PEAL_CHANNEL_OPTIONS(.queue = b->queue), &far.channel) == 0, end_step(b));
    CHECK_EQ((uint16_t)endpoint_of(&far).address, (uint16_t)old.address);
    end_handshake(&near, &far);

    DONE(a, send_number(a, 1));
    await_stale_events(b, 1);
    DONE(&near, send_number(&near, 2));
    CHECK_EQ(take_number(&far), 2);

    /* A write needs a key that has ended with its channel. */
    const struct peal_op op = {PEAL_WRITE, PEAL_IMMEDIATE,
                               .remote = end_import(a, end_alloc(b, 8, REMOTE_ALL)), .immediate = 1};
    CHECK_EQ(WAIT(a, peal_submit(a->queue, &op, 1, NULL)).status, -ETIMEDOUT);
    CHECK(EXPECT(a, PEAL_CLOSED, -ETIMEDOUT).position <= 1);
    EXPECT_NOTHING(b);
    CHECK_DELIVERS(&near);
}

MLX5_TEST(target, a_message_that_overruns_its_buffer_ends_only_its_senders_channel)
{
    pair_open(pair, DIRECT,
              PAIR_OPTIONS(.config = {DC, .receive_size = 64, .pool_buffers = 8, .pool_channels = 8}));
    const struct memory source = end_alloc(a, 65, 0);
    for (uint64_t i = 1; i <= 3; i++) {
        struct end near, far;
        pair_add_channel(pair, PAIR_OPTIONS(.prepared = true), &near, &far);

        struct endpoint peer = endpoint_of(&far);
        peer.receive_size = 65;
        connect_misled(&near, &far, peer);
        CHECK_EQ(WAIT(a, peal_send(a->queue, near.channel, whole(source), 0, 0)).status, -EREMOTEIO);
        EXPECT(a, PEAL_CLOSED, -EREMOTEIO);
        await_stale_events(b, i);
    }

    struct nic_qp_info target;
    CHECK_EQ(nic->describe_qp(target_of(b), &target), 0);
    CHECK_EQ(target.srq_posted, 8);
    CHECK_DELIVERS(a);
}

MLX5_TEST(target, each_has_a_key_of_its_own_without_which_nothing_gets_in)
{
    pair_open(pair, DIRECT, PAIR_OPTIONS(.config = {SMALL_DC}, .prepared = true));
    struct endpoint peer = endpoint_of(b);

    CHECK((peer.nic.dc.key ^ endpoint_of(a).nic.dc.key) >> 24);
    peer.nic.dc.key ^= UINT64_C(1) << 63;
    connect_misled(a, b, peer);
    CHECK_EQ(WAIT(a, send_number(a, 1)).status, -EACCES);
    CHECK_EQ(nic_counters_of(peer.nic.qp_number).wrong_dc_keys, 1);
    EXPECT_NOTHING(b);
}

MLX5_TEST(target, its_poller_also_serves_rc_whose_channels_keep_their_access)
{
    const struct peal_channel_options rc = {.flags = PEAL_SHARED_POOL, .transport.qp_type = PEAL_QP_RC};
    struct end rc_a, rc_b, near, far;

    pair_open(pair, RING, PAIR_OPTIONS(.config = {SMALL_DC}));
    pair_add_channel(pair, PAIR_OPTIONS(.a = rc, .b = rc), &rc_a, &rc_b);
    pair_add_channel(pair,
                     PAIR_OPTIONS(.a = rc, .b.transport = {.qp_type = PEAL_QP_RC, .access = PEAL_REMOTE_READ},
                                  .listened = true),
                     &near, &far);
    for (int i = 0; i < 600; i++)
        CHECK_DELIVERS(i % 3 == 0 ? a : i % 3 == 1 ? &rc_a : &near);
    CHECK_EQ(nic_counters_of(NIC_ALL).live_srqs, 4);
    CHECK(!qp_info_of(&rc_a).is_dct);

    const struct memory target = end_alloc(b, 8, REMOTE_ALL);
    DONE(a, peal_fetch_add(a->queue, end_import(a, target), 0, 1, 0, 0));
    DONE(a, peal_read(a->queue, end_import(&near, target), 0, whole(end_alloc(a, 8, 0)), 0, 0));
    CHECK_REFUSED(peal_write_copy(a->queue, end_import(&near, target), 0, "x", 1, 0, 0), EACCES, "access");
}

MLX5_TEST(target, the_applications_receives_keep_their_order_when_idle_credits_go_back)
{
    enum {
        RECEIVES = 200,
        BURST = 50,
    };

    pair_open(
        pair, DIRECT,
        PAIR_OPTIONS(.config = {SMALL_DC, .peer_timeout_ns = 400 * PEAL_MILLISECOND}, .no_events = true));
    const struct memory inbox = end_alloc(b, RECEIVES * sizeof(uint64_t), 0);
    for (uint64_t i = 0; i < RECEIVES; i++)
        OK(peal_receive(b->queue, b->channel, slice(inbox, i * sizeof i, sizeof i), i, 0));

    uint32_t forfeits = 0;
    for (uint64_t first = 0; first + BURST < RECEIVES; first += BURST) {
        for (uint64_t i = first; i < first + BURST; i++)
            OK(send_number(a, i));
        end_settle(a);
        for (uint64_t i = first; i < first + BURST; i++) {
            EXPECT(a, PEAL_SEND, 0);
            CHECK_EQ(EXPECT(b, PEAL_RECEIVE, 0).tag, i);
            CHECK(memcmp(inbox.bytes + i * sizeof i, &i, sizeof i) == 0);
        }
        forfeits += inside_credits_out(b->queue, b->channel) > 1;
        AWAIT(inside_credits_out(b->queue, b->channel) == 1, end_step(a));
    }
    OK(peal_disconnect(b->runtime, b->channel, 0));
    for (uint64_t i = RECEIVES - BURST; i < RECEIVES; i++)
        CHECK_EQ(EXPECT(b, PEAL_RECEIVE, -ECANCELED).tag, i);
    NEEDS(forfeits > 0, "the host was too slow for the pool to lend a second credit");
}

MLX5_TEST(target, no_message_is_delivered_behind_one_that_is_too_long_for_its_receive)
{
    const uint64_t words[2] = {1, 2};

    pair_open(pair, DIRECT, PAIR_OPTIONS(.config = {SMALL_DC}, .no_events = true));
    const struct memory inbox = end_alloc(b, sizeof *words, 0);
    for (uint64_t i = 0; i < 200; i++)
        OK(peal_receive(b->queue, b->channel, whole(inbox), i, 0));
    nic->pause();

    /* The pool lends more once a channel is busy. */
    uint64_t sent = 0;
    for (end_settle(a); inside_credits_out(b->queue, b->channel) < 2; end_settle(a)) {
        NEEDS(sent < 100, "the host was too slow for the pool to lend a second credit");
        OK(send_number(a, sent++));
    }
    OK(peal_send_copy(a->queue, a->channel, words, sizeof words, 0, 0));
    OK(send_number(a, UINT64_MAX));
    end_settle(a);
    nic->resume();
    for (uint64_t i = 0; i < 200; i++)
        EXPECT(b, PEAL_RECEIVE, i < sent ? 0 : i == sent ? -EMSGSIZE : -ECANCELED);
    CHECK(inbox.bytes[7] == 0);
}

MLX5_TEST(target, completions_have_timestamps_and_every_request_may_have_a_cqe)
{
    pair_open(pair, DIRECT,
              PAIR_OPTIONS(.config = {SMALL_DC, .flags = PEAL_TIMESTAMPS, NO_PROBES},
                           .a.transport.signal = PEAL_SIGNAL_ALL));
    const struct peal_remote remote = end_import(a, end_alloc(b, 8, REMOTE_ALL));
    const struct peal_op op = {PEAL_WRITE, PEAL_IMMEDIATE, .remote = remote, .immediate = 7};

    end_settle(a);
    OK(peal_fetch_add(a->queue, remote, 0, 1, 0, 0));
    OK(peal_submit(a->queue, &op, 1, NULL));
    CHECK(EXPECT(a, PEAL_FETCH_ADD, 0).flags & PEAL_HAS_TIMESTAMP);
    CHECK(EXPECT(a, PEAL_WRITE, 0).flags & PEAL_HAS_TIMESTAMP);
    CHECK_EQ(EXPECT(b, PEAL_MESSAGE, 0).flags, PEAL_HAS_TIMESTAMP | PEAL_HAS_IMMEDIATE | PEAL_WRITTEN);
    CHECK_EQ(end_info(a).cqes, 2);
    CHECK_EQ(end_poller_info(a).stale_events, 0);
}
