/* Nothing of a peer's lands after PEAL_CLOSED, though the target that it writes to stays. */
#include <limits.h>

#include "tests/unit/dc/common.h"

/* Long enough that no test outlasts a peer's retries, unless it sets another. */
#define PATIENT SMALL_DC, NO_PROBES, .close_timeout_ns = GLANCE_NS
#define TIRELESS PATIENT, .transport.ack_timeout_ns = (100 * PEAL_SECOND)

static struct memory target, landing;
static struct peal_remote remote;

/* The channels are prepared, so that no socket tells `a` of the close. */
static void open_link(struct pair *pair, const struct pair_options *options)
{
    pair_reopen(pair, DIRECT, options);
    target = end_alloc(&pair->b, 16, REMOTE_ALL);
    landing = end_alloc(&pair->a, 8, 0);
    remote = end_import(&pair->a, target);
    DONE(&pair->a, peal_write_copy(pair->a.queue, remote, 0, "a", 1, 0, 0));
}

/* The NIC stops at the read, with the bracket open and a write still to come. `b` then closes. */
static void close_amid_bracket(struct end *a, struct end *b)
{
    CHECK_EQ(nic->hold(NIC_ALL, NIC_HOLD_READS), 0);
    OK(peal_write_copy(a->queue, remote, 0, "b", 1, 0, PEAL_QUIET));
    OK(peal_read(a->queue, remote, 8, whole(landing), 0, PEAL_QUIET));
    OK(peal_write_copy(a->queue, remote, 1, "c", 1, 0, 0));
    peal_flush(a->queue);
    AWAIT(*(volatile uint8_t *)target.bytes == 'b', end_step(a));
    OK(peal_disconnect(b->runtime, b->channel, 0));
}

static void expect_no_end_yet(struct end *b)
{
    struct peal_completion event;

    CHECK_EQ(peal_reap(b->queue, &event, 1, 4 * GLANCE_NS), 0);
}

MLX5_TEST(fence, no_request_gets_in_afterwards_and_other_channels_go_on)
{
    for (enum peal_kind kind = PEAL_WRITE; kind <= PEAL_COMPARE_SWAP; kind++) {
        struct end near, far;

        open_link(pair, PAIR_OPTIONS(.config = {TIRELESS}));
        pair_add_channel(pair, PAIR_OPTIONS(0), &near, &far);
        OK(peal_disconnect(b->runtime, b->channel, 0));
        EXPECT(b, PEAL_CLOSED, 0);
        memset(target.bytes, 0, target.length);
        landing.bytes[0] = 7;

        const struct peal_op op = {kind, .remote = remote, .slices = (struct peal_slice[]){whole(landing)},
                                   .slice_count = kind <= PEAL_READ, .operand = kind > PEAL_READ};
        CHECK_EQ(WAIT(a, peal_submit(a->queue, &op, 1, NULL)).status, -ETIMEDOUT);
        EXPECT(a, PEAL_CLOSED, -ETIMEDOUT);
        CHECK_FILLED(target.bytes, target.length, 0);
        CHECK_EQ(landing.bytes[0], 7);
        DONE(&near, peal_write_copy(a->queue, end_import(&near, target), 0, "d", 1, 0, 0));
        CHECK_EQ(end_poller_info(a).stale_events, 0);
    }
}

/* Only `b` is stepped. */
MLX5_TEST(fence, the_end_waits_for_requests_under_way_and_needs_no_thread_of_the_peers)
{
    for (int routes_adaptively = 0; routes_adaptively <= 1; routes_adaptively++) {
        CONFIGURE(adaptive_routing, routes_adaptively);
        open_link(pair, PAIR_OPTIONS(.config = {TIRELESS}));

        struct end lone = *b;
        lone.peer = NULL;
        close_amid_bracket(a, b);
        expect_no_end_yet(b);
        CHECK_EQ(target.bytes[1], 0);
        CHECK_EQ(nic->release(NIC_ALL, NIC_HOLD_READS), 0);
        EXPECT(&lone, PEAL_CLOSED, 0);
        CHECK_EQ(target.bytes[1], 'c');
        EXPECT(a, PEAL_WRITE, 0);
    }
}

MLX5_TEST(fence, a_peer_that_stops_its_initiator_says_so)
{
    open_link(pair, PAIR_OPTIONS(.config = {TIRELESS}));
    close_amid_bracket(a, b);
    expect_no_end_yet(b);
    OK(peal_disconnect(a->runtime, a->channel, 0));
    EXPECT(b, PEAL_CLOSED, 0);
    CHECK_EQ(nic->release(NIC_ALL, NIC_HOLD_READS), 0);
    nic->settle();
    CHECK_EQ(target.bytes[1], 0);
}

MLX5_TEST(fence, two_ends_that_stop_amid_their_brackets_do_not_wait_for_each_other)
{
    open_link(pair, PAIR_OPTIONS(.config = {TIRELESS}));

    const struct memory other = end_alloc(a, 8, REMOTE_ALL);
    const struct peal_remote back = end_import(b, other);
    CHECK_EQ(nic->hold(NIC_ALL, NIC_HOLD_READS), 0);
    OK(peal_write_copy(b->queue, back, 0, "b", 1, 0, PEAL_QUIET));
    OK(peal_read(b->queue, back, 0, slice(target, 8, 8), 0, PEAL_QUIET));
    AWAIT(*(volatile uint8_t *)other.bytes == 'b', (peal_flush(b->queue), end_step(b)));
    close_amid_bracket(a, b);
    OK(peal_disconnect(a->runtime, a->channel, 0));
    CHECK_EQ(AWAIT_CLOSED(a), -ECANCELED);
    CHECK_EQ(AWAIT_CLOSED(b), -ECANCELED);
}

/* `a` is never stepped, and its NIC stands still, so that only time can end the wait. */
MLX5_TEST(fence, the_end_waits_out_the_retries_of_a_peer_that_says_nothing)
{
    const int64_t ack_timeout_ns = 4096 << 12;

    for (int answers = 0; answers <= 1; answers++) {
        open_link(pair, PAIR_OPTIONS(.config = {PATIENT, .transport.ack_timeout_ns = ack_timeout_ns,
                                                .transport.retry_count = 3}));
        struct end lone = *b;
        lone.peer = NULL;
        if (!answers)
            CHECK_EQ(nic->hold(target_of(a), NIC_HOLD_ANSWERS), 0);

        const int64_t start_ns = test_now_ns();
        close_amid_bracket(a, b);
        EXPECT(&lone, PEAL_CLOSED, 0);
        CHECK(test_now_ns() - start_ns >= (answers ? 16 : 3) * ack_timeout_ns);
        CHECK_EQ(nic->release(NIC_ALL, NIC_HOLD_READS), 0);
    }
}

MLX5_TEST(fence, a_long_request_begins_a_bracket_and_so_does_not_start_after_the_close)
{
    enum {
        LONG_BYTES = 2 << 20
    };

    open_link(pair, PAIR_OPTIONS(.config = {TIRELESS}));

    const struct memory source = end_alloc(a, LONG_BYTES, 0), wide = end_alloc(b, LONG_BYTES, REMOTE_ALL);
    const struct peal_remote far = end_import(a, wide);
    memset(source.bytes, 1, source.length);
    CHECK_EQ(nic->hold(NIC_ALL, NIC_HOLD_READS), 0);
    OK(peal_write_copy(a->queue, remote, 0, "b", 1, 0, PEAL_QUIET));
    OK(peal_read(a->queue, remote, 8, whole(landing), 0, PEAL_QUIET));
    const int64_t write = OK(peal_write(a->queue, far, 0, whole(source), 0, 0));
    AWAIT(*(volatile uint8_t *)target.bytes == 'b', (peal_flush(a->queue), end_step(a)));

    const uint64_t mrs = nic_counters_of(NIC_ALL).live_mrs;
    OK(peal_disconnect(b->runtime, b->channel, 0));
    AWAIT(nic_counters_of(NIC_ALL).live_mrs < mrs, end_step(b));
    CHECK_EQ(nic->release(NIC_ALL, NIC_HOLD_READS), 0);
    EXPECT(b, PEAL_CLOSED, 0);
    CHECK_EQ(WAIT(a, write).status, -ETIMEDOUT);
    CHECK_FILLED(wide.bytes, wide.length, 0);
}

/* A channel that can resume brackets its sends too. The NIC rejects a WQE that has two modes of fence. */
MLX5_TEST(fence, a_fenced_send_may_open_a_bracket)
{
    CONFIGURE(adaptive_routing, true);
    pair_open(
        pair, DIRECT,
        PAIR_OPTIONS(.listened = true, .config = {SMALL_DC, .transport.resume_timeout_ns = PATIENCE_NS}));
    DONE(a, peal_send_copy(a->queue, a->channel, "f", 1, 0, PEAL_FENCE));
    CHECK_EQ(EXPECT(b, PEAL_MESSAGE, 0).length, 1);
}

MLX5_TEST(fence, a_send_that_succeeds_after_the_peers_close_spoils_the_senders)
{
    pair_open(pair, DIRECT, PAIR_OPTIONS(.listened = true, .config = {SMALL_DC}));

    struct end lone = *b;
    lone.peer = NULL;
    CHECK_DELIVERS(a);
    end_settle(a);
    nic->pause();

    const int64_t ticket = OK(peal_send_copy(a->queue, a->channel, "l", 1, 0, 0));
    peal_flush(a->queue);
    OK(peal_disconnect(b->runtime, b->channel, 0));
    EXPECT(&lone, PEAL_CLOSED, 0);
    nic->resume();
    nic->settle();
    DONE(a, ticket);
    EXPECT(a, PEAL_CLOSED, -EPIPE);
}

MLX5_TEST(fence, a_send_that_arrived_before_the_peers_close_does_not)
{
    pair_open(pair, DIRECT, PAIR_OPTIONS(.listened = true, .config = {SMALL_DC}));
    CHECK_DELIVERS(a);
    end_settle(a);

    const int64_t ticket = OK(peal_send_copy(a->queue, a->channel, "e", 1, 0, 0));
    peal_flush(a->queue);
    nic->settle();
    OK(peal_disconnect(b->runtime, b->channel, 0));
    DONE(a, ticket);
    EXPECT(a, PEAL_CLOSED, -ESHUTDOWN);
}
