/* How a poller's channels share its initiators: by the thousand, and beside peers that fail or fall silent.
 */
#include <limits.h>

#include "tests/unit/dc/common.h"

enum {
    QPS_PER_POLLER = 33,
    THOUSANDS = 4000,
    CROWD = 48, /* more channels than there are initiators */
};

static struct end near[THOUSANDS], far[THOUSANDS];

static void add_channels(struct pair *pair, size_t count)
{
    for (size_t i = 0; i < count; i++)
        pair_add_channel(pair, PAIR_OPTIONS(.a.tag = i, .b.tag = i), &near[i], &far[i]);
}

/* Every third has immediate data. A full queue refuses it. */
static bool try_send(size_t channel, uint64_t number)
{
    const uint64_t value = (uint64_t)channel << 32 | number;
    const struct peal_op op = {PEAL_SEND,
                               number % 3 ? 0 : PEAL_IMMEDIATE,
                               value,
                               .channel = near[channel].channel,
                               .data = &value,
                               .length = sizeof value,
                               .immediate = number % 3 ? 0 : (uint32_t) ~(channel + number)};
    const int64_t result = peal_submit(near[channel].queue, &op, 1, NULL);

    return result != -EAGAIN && OK(result);
}

/* Each channel's messages and completions must come once, in order. */
static void stream(struct pair *pair, size_t channels, uint32_t each)
{
    static uint32_t sent[THOUSANDS], completed[THOUSANDS], received[THOUSANDS];
    const int64_t deadline_ns = test_now_ns() + 3 * PATIENCE_NS;
    struct peal_completion events[64];

    for (size_t left = 2 * channels * each; left > 0;) {
        CHECK(test_now_ns() < deadline_ns);
        for (size_t i = 0; i < channels; i++)
            while (sent[i] < each && sent[i] - completed[i] < 8 && try_send(i, sent[i]))
                sent[i]++;
        for (int round = 0; round < 64; round++) {
            nic->step(UINT_MAX);
            for (int64_t i = 0, count = OK(peal_reap(pair->a.queue, events, COUNT_OF(events), 0)); i < count;
                 i++) {
                CHECK_EQ(events[i].status, 0);
                CHECK_EQ((uint32_t)events[i].tag, completed[events[i].tag >> 32]++);
                left--;
            }
            for (int64_t i = 0, count = OK(peal_reap(pair->b.queue, events, COUNT_OF(events), 0)); i < count;
                 i++) {
                const uint64_t channel = events[i].tag;
                const uint64_t number = received[channel]++;
                uint64_t value;
                CHECK_EQ(events[i].kind, PEAL_MESSAGE);
                memcpy(&value, events[i].data, sizeof value);
                CHECK_EQ(value, channel << 32 | number);
                CHECK_EQ(events[i].flags, number % 3 ? 0 : PEAL_HAS_IMMEDIATE);
                CHECK_EQ(events[i].immediate, number % 3 ? 0 : (uint32_t) ~(channel + number));
                OK(peal_release(pair->b.queue, &events[i]));
                left--;
            }
        }
    }
}

MLX5_TEST(initiators, four_thousand_channels_need_33_qps_and_one_cq_for_each_poller)
{
    pair_open(pair, DIRECT,
              PAIR_OPTIONS(.config = {DC, .receive_size = 64, .pool_buffers = 2 * THOUSANDS + 2,
                                      .send_depth = 8, .receive_depth = 4, .queue_depth = 16384, NO_PROBES}));
    add_channels(pair, THOUSANDS);
    nic->pause();
    stream(pair, THOUSANDS, 3);

    const struct nic_counters counters = nic_counters_of(NIC_ALL);
    CHECK_EQ(counters.live_qps, 2 * QPS_PER_POLLER);
    CHECK_EQ(counters.live_cqs, 2);
    CHECK_EQ(counters.live_srqs, 2);
    CHECK_EQ(counters.rnr_events, 0);
}

MLX5_TEST(initiators, order_holds_on_each_channel_though_it_changes_initiators_under_disorder)
{
    CONFIGURE(disorder, 7);
    CONFIGURE(late_placement, true);
    pair_open(pair, DIRECT, PAIR_OPTIONS(.config = {DC, .receive_size = 64, .receive_depth = 8}));
    add_channels(pair, 2 * CROWD);
    nic->pause();
    stream(pair, 2 * CROWD, 100);
    CHECK_EQ(nic_counters_of(NIC_ALL).rnr_events, 0);
}

MLX5_TEST(initiators, a_channel_with_endless_work_gives_its_initiator_up_when_another_waits)
{
    enum {
        EACH = 600
    };
    const uint64_t word = 1;

    pair_open(pair, DIRECT,
              PAIR_OPTIONS(.config = {SMALL_DC, .send_depth = 16, .transport.signal = PEAL_SIGNAL_ALL,
                                      .queue_depth = 32768, .channel_cap = EACH}));
    add_channels(pair, CROWD);
    nic->pause();
    end_settle(a);

    const struct memory target = end_alloc(b, sizeof word, REMOTE_ALL);
    for (size_t i = 0; i < CROWD; i++) {
        const struct peal_remote remote = end_import(&near[i], target);
        for (size_t j = 0; j < EACH; j++)
            OK(peal_write_copy(a->queue, remote, 0, &word, sizeof word, i, 0));
    }

    /* The NIC serves a few requests of its first initiator at a time, so that one never runs dry. */
    uint32_t done[CROWD] = {0};
    for (uint32_t latest = 0; latest < EACH;) {
        struct peal_completion completion;
        AWAIT(peal_reap(a->queue, &completion, 1, 0) == 1, nic->step(4));
        CHECK_EQ(completion.status, 0);
        latest = ++done[completion.tag];
    }
    for (size_t i = 0; i < CROWD; i++)
        CHECK(end_info(&near[i]).doorbells > 0);
}

/* Copies of each length wait in their payloads, or in the backlog, and land in the order submitted. */
MLX5_TEST(initiators, copies_that_wait_for_one_keep_their_order_and_are_never_sent_if_none_comes)
{
    uint8_t bytes[PEAL_COPY_MAX], expected[CROWD][PEAL_COPY_MAX];

    pair_open(pair, DIRECT, PAIR_OPTIONS(.config = {SMALL_DC, NO_PROBES, .queue_depth = 8192}));
    add_channels(pair, CROWD);
    nic->pause();
    end_settle(a);

    const struct memory target = end_alloc(b, sizeof expected, REMOTE_ALL);
    struct peal_remote remotes[CROWD];
    for (size_t i = 0; i < CROWD; i++)
        remotes[i] = end_import(&near[i], target);
    for (size_t step = 3; step <= 5; step++) {
        for (size_t i = 0; i < CROWD; i++) {
            for (size_t length = PEAL_COPY_MAX - 4 * i; length > step; length -= step) {
                pattern_fill(bytes, length, i + length + step);
                memcpy(expected[i], bytes, length);
                OK(peal_write_copy(a->queue, remotes[i], i * PEAL_COPY_MAX, bytes, length, 0, PEAL_QUIET));
            }
            OK(send_number(&near[i], i));
        }
        for (size_t left = CROWD; left > 0; left--) {
            struct peal_completion event;
            AWAIT(peal_reap(b->queue, &event, 1, 0) == 1, (nic->step(UINT_MAX), end_step(a)));
            CHECK(event.length == sizeof event.tag && memcmp(event.data, &event.tag, sizeof event.tag) == 0);
            CHECK_EQ(memcmp(target.bytes + event.tag * PEAL_COPY_MAX, expected[event.tag],
                            PEAL_COPY_MAX - 4 * event.tag),
                     0);
            OK(peal_release(b->queue, &event));
        }
        end_settle(a);
        for (size_t left = CROWD; left > 0; left--)
            EXPECT(a, PEAL_SEND, 0);
    }

    int64_t last = 0;
    for (size_t i = 0; i < CROWD; i++)
        last = OK(peal_write_copy(a->queue, remotes[i], 0, bytes, 1, 0, 0));
    const uint64_t doorbells = end_info(&near[CROWD - 1]).doorbells;
    peal_flush(a->queue);
    CHECK_EQ(end_info(&near[CROWD - 1]).doorbells, doorbells);
    OK(peal_disconnect(a->runtime, near[CROWD - 1].channel, 0));
    CHECK_EQ(WAIT(a, last).flags, PEAL_NEVER_SENT);
    nic->resume();
}

MLX5_TEST(initiators, one_that_was_taken_for_a_refused_or_warming_operation_comes_back)
{
    const uint8_t bytes[PEAL_COPY_MAX + 1] = {0};

    pair_open(pair, DIRECT, PAIR_OPTIONS(.config = {SMALL_DC}));
    add_channels(pair, CROWD);
    end_settle(a);
    CHECK_DELIVERS(a);

    const struct memory target = end_alloc(b, sizeof bytes, REMOTE_ALL);
    for (size_t i = 0; i < CROWD; i++) {
        const struct peal_remote remote = end_import(&near[i], target);
        DONE(&near[i], peal_write_copy(a->queue, remote, 0, bytes, 1, 0, 0));
        CHECK_EQ(peal_write_copy(a->queue, remote, 0, bytes, sizeof bytes, 0, 0), -EMSGSIZE);
        OK(peal_write_copy(a->queue, remote, 0, bytes, 1, 0, PEAL_WARM | PEAL_QUIET));
    }
    CHECK_DELIVERS(a);
}

/* The channels of near[] go from the pair's first runtime to one of their own, which then answers nothing. */
static struct end connect_to_silent_peer(const struct end *a)
{
    const struct end silent = END(SMALL_DC);

    for (size_t i = 0; i < CROWD; i++) {
        near[i] = *a;
        far[i] = silent;
        far[i].peer = &near[i];
        near[i].peer = a->peer;
        prepare(&near[i]);
        prepare(&far[i]);
        end_handshake(&near[i], &far[i]);
    }
    CHECK_EQ(nic->hold(target_of(far), NIC_HOLD_ANSWERS), 0);
    for (size_t i = 0; i < CROWD; i++)
        OK(send_number(&near[i], i));
    return silent;
}

/* The retries outlast the test, so no silent channel ends. */
static void check_beside_silent_peer(struct pair *pair, struct variant variant)
{
    struct end *a = &pair->a;
    bool has_come[CROWD] = {false};

    pair_reopen(pair, variant,
                PAIR_OPTIONS(.config = {SMALL_DC, .transport.ack_timeout_ns = 100 * PEAL_SECOND, NO_PROBES}));
    const uint64_t resets = nic_counters_of(NIC_ALL).resets;
    struct end silent = connect_to_silent_peer(a);
    for (int i = 0; i < 20; i++)
        CHECK_DELIVERS(a);
    CHECK(nic_counters_of(NIC_ALL).resets > resets);

    /* The peer was only slow. A step takes the retry timers as expired. */
    CHECK_EQ(nic->release(target_of(far), NIC_HOLD_ANSWERS), 0);
    nic->step(UINT_MAX);
    for (size_t left = CROWD; left > 0; left--) {
        struct peal_completion sent;
        AWAIT(peal_reap(a->queue, &sent, 1, 0) == 1, nic->step(UINT_MAX));
        CHECK_EQ(sent.status, 0);
    }
    for (size_t left = CROWD; left > 0; left--) {
        const struct peal_completion message = EXPECT(&silent, PEAL_MESSAGE, 0);
        uint64_t number;
        memcpy(&number, message.data, sizeof number);
        CHECK(message.channel.id == far[number].channel.id && !has_come[number]);
        has_come[number] = true;
    }
    EXPECT_NOTHING(&silent);
    peal_close(silent.runtime);
}

MLX5_TEST(initiators, silent_peers_cannot_tie_them_all_up_and_lose_nothing_by_being_slow)
{
    check_beside_silent_peer(pair, DIRECT);
    check_beside_silent_peer(pair, RING);
}

/* Each atomic holds an initiator until its response lands, so these need most of the pool at once. */
static void check_pool_is_whole(struct pair *pair)
{
    const struct memory target = end_alloc(&pair->b, sizeof(uint64_t), REMOTE_ALL);
    struct peal_remote remotes[24];

    add_channels(pair, COUNT_OF(remotes));
    for (size_t i = 0; i < COUNT_OF(remotes); i++)
        remotes[i] = end_import(&near[i], target);
    CHECK_EQ(nic->hold(NIC_ALL, NIC_HOLD_RESPONSES), 0);
    for (size_t i = 0; i < COUNT_OF(remotes); i++)
        OK(peal_fetch_add(pair->a.queue, remotes[i], 0, 1, 0, 0));
    for (size_t i = 0; i < COUNT_OF(remotes); i++)
        AWAIT(end_info(&near[i]).doorbells > 0, end_step(&pair->a));
    CHECK_EQ(nic->release(NIC_ALL, NIC_HOLD_RESPONSES), 0);
    for (size_t i = 0; i < COUNT_OF(remotes); i++)
        EXPECT(&pair->a, PEAL_FETCH_ADD, 0);
}

static void expect_ends(struct end *a, int status)
{
    for (size_t sends = 0, closes = 0; sends + closes < 2 * CROWD;) {
        const struct peal_completion next = NEXT(a);
        CHECK(next.channel.id != a->channel.id);
        if (next.kind == PEAL_CLOSED) {
            CHECK_EQ(next.status, status);
            closes++;
        } else {
            CHECK(next.status == status || next.status == -ECANCELED);
            sends++;
        }
    }
}

MLX5_TEST(initiators, a_dead_peer_ends_only_its_own_channels_and_their_initiators_go_on)
{
    pair_open(
        pair, DIRECT,
        PAIR_OPTIONS(.config = {SMALL_DC, .transport.ack_timeout_ns = 4 * PEAL_MILLISECOND, NO_PROBES}));
    const struct end dead = connect_to_silent_peer(a);
    const uint64_t qps = nic_counters_of(NIC_ALL).live_qps;

    CHECK_DELIVERS(a);
    expect_ends(a, -ETIMEDOUT);
    CHECK_DELIVERS(a);
    CHECK_EQ(nic_counters_of(NIC_ALL).live_qps, qps);
    check_pool_is_whole(pair);
    peal_close(dead.runtime);
}

MLX5_TEST(initiators, closing_frees_one_that_waits_for_its_peer_even_if_its_reset_fails_at_first)
{
    pair_open(pair, DIRECT,
              PAIR_OPTIONS(.config = {SMALL_DC, .transport.ack_timeout_ns = 100 * PEAL_SECOND, NO_PROBES,
                                      .close_timeout_ns = 10 * PEAL_MILLISECOND}));
    const struct end dead = connect_to_silent_peer(a);

    CHECK_DELIVERS(a);
    nic->fail_calls(NIC_CALL_MODIFY_QP, UINT_MAX, ENOMEM);
    for (size_t i = 0; i < CROWD; i++)
        OK(peal_disconnect(a->runtime, near[i].channel, 0));
    expect_ends(a, -ECANCELED);
    nic->fail_calls(NIC_CALL_MODIFY_QP, 0, 0);
    CHECK_DELIVERS(a);
    check_pool_is_whole(pair);
    peal_close(dead.runtime);
}

MLX5_TEST(initiators, a_refused_request_ends_only_its_channel_again_and_again)
{
    const uint64_t word = 1;

    trap_doorbells();
    pair_open(pair, DIRECT, PAIR_OPTIONS(.config = {SMALL_DC}));
    for (size_t i = 0; i < CROWD; i++) {
        add_channels(pair, 1);
        CHECK_DELIVERS(near);

        const struct peal_remote nowhere = peal_remote_of(near->channel, 0x4242);
        const int64_t refused = OK(peal_write_copy(a->queue, nowhere, 0, &word, sizeof word, 0, 0));
        const int64_t behind = OK(peal_write_copy(a->queue, nowhere, 0, &word, sizeof word, 0, 0));
        CHECK_DELIVERS(a);
        CHECK_EQ(WAIT(a, refused).status, -EACCES);
        CHECK_EQ(WAIT(a, behind).status, -ECANCELED);
        EXPECT(a, PEAL_CLOSED, -EACCES);
        OK(peal_disconnect(b->runtime, far->channel, 0));
        CHECK_EQ(NEXT(b).kind, PEAL_CLOSED);
    }
    CHECK(nic_counters_of(NIC_ALL).resets >= CROWD);
}
