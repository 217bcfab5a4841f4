/* Counters, traces and rehearsals: what an operator sees, and what must stay unseen. */
#include "tests/conformance/common.h"

PAIR_TEST(watching, counters_count_operations_messages_and_their_bytes)
{
    const struct memory source = end_alloc(a, 1000, 0);
    const struct peal_remote remote = end_import(a, end_alloc(b, 1000, REMOTE_ALL));

    for (uint64_t i = 0; i < 100; i++) {
        if (i % 2)
            OK(send_number(a, i, PEAL_QUIET));
        else
            DONE(a, send_number(a, i, 0));
        EXPECT_NUMBER(b, i);
    }
    DONE(a, peal_write(a->queue, remote, 0, whole(source), 0, 0));
    DONE(a, peal_read(a->queue, remote, 0, slice(source, 0, 30), 0, 0));

    const struct peal_poller_info sender = end_poller_info(a);
    const struct peal_poller_info receiver = end_poller_info(b);
    CHECK_EQ(sender.operations, 102);
    CHECK_EQ(sender.bytes, 100 * 8 + 1000 + 30);
    CHECK_EQ(receiver.messages, 100);
    CHECK_EQ(receiver.message_bytes, 100 * 8);
    CHECK_EQ(sender.errors + sender.full_queues + sender.stale_events, 0);
    CHECK(receiver.busy_passes > 0);
    end_idle(a, PEAL_MILLISECOND);
    CHECK(end_poller_info(a).idle_passes > 0);
}

PAIR_TEST(watching, refusals_and_failures_are_counted_past_the_end_of_their_queue, .b.receive_depth = 1,
          .queue.channel_cap = 4)
{
    struct end other = with_new_queue(a);

    DONE(a, send_number(a, 0, 0));
    uint64_t accepted = 0;
    while (send_number(&other, 1, 0) > 0)
        accepted++;
    CHECK_EQ(send_number(&other, 1, 0), -EAGAIN);
    OK(peal_disconnect(a->runtime, a->channel, 0));
    AWAIT_CLOSED(a);
    for (uint64_t i = 0; i < accepted; i++)
        EXPECT(&other, PEAL_SEND, -ECANCELED);
    peal_queue_close(other.queue);
    end_idle(a, 30 * PEAL_MILLISECOND);
    CHECK_EQ(end_poller_info(a).full_queues, 2);
    CHECK_EQ(end_poller_info(a).errors, accepted);
}

static void dawdle(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    (void)context;
    if (event->kind != PEAL_MESSAGE)
        return;
    test_sleep(20 * PEAL_MILLISECOND);
    OK(peal_send_copy(local, event->channel, event->data, event->length, 0, PEAL_QUIET));
}

PAIR_TEST(watching, a_slow_handler_shows_as_the_longest_pass, .b.handler = dawdle)
{
    const int64_t start_ns = test_now_ns();

    OK(send_number(a, 1, PEAL_QUIET));
    EXPECT_NUMBER(a, 1);
    AWAIT(end_poller_info(b).longest_pass_ns >= 19 * PEAL_MILLISECOND, end_step(b));
    CHECK(end_poller_info(b).longest_pass_ns < (uint64_t)(test_now_ns() - start_ns + PEAL_SECOND));
}

static uint64_t total_of(struct peal_trace trace)
{
    return (uint64_t)trace.ring_ns + trace.post_ns + trace.device_ns + trace.delivery_ns;
}

PAIR_TEST(watching, a_trace_puts_a_wait_for_credit_in_the_posting_stage, .b.receive_depth = 1)
{
    CHECK_EQ(DONE(a, send_number(a, 0, 0)).flags, 0);
    const struct peal_completion held = EXPECT(b, PEAL_MESSAGE, 0);
    const int64_t start_ns = test_now_ns();
    const int64_t ticket = OK(send_number(a, 1, PEAL_TRACE));

    AWAIT(end_poller_info(a).operations == 2, end_step(a));
    end_idle(a, 20 * PEAL_MILLISECOND);
    OK(peal_release(b->queue, &held));

    const struct peal_completion sent = DONE(a, ticket);
    const int64_t elapsed_ns = test_now_ns() - start_ns;
    CHECK_EQ(sent.flags, PEAL_HAS_TRACE);
    CHECK(sent.trace.post_ns >= 19 * PEAL_MILLISECOND);
    CHECK(total_of(sent.trace) <= (uint64_t)(elapsed_ns + elapsed_ns / 50));
    EXPECT_NUMBER(b, 1);
}

PAIR_TEST(watching, every_kind_of_operation_can_be_traced, .config.max_sge = 1)
{
    const struct memory source = end_alloc(a, 64, 0);
    const struct peal_remote remote = end_import(a, end_alloc(b, 64, REMOTE_ALL));
    const struct peal_slice halves[] = {slice(source, 0, 8), slice(source, 32, 8)};
    const struct peal_op ops[] = {
        {PEAL_WRITE, PEAL_TRACE, .remote = remote, .data = "abc", .length = 3},
        {PEAL_WRITE, PEAL_TRACE, .remote = remote, .slices = halves, .slice_count = 2},
        {PEAL_READ, PEAL_TRACE, .remote = remote, .slices = halves, .slice_count = 1},
        {PEAL_FETCH_ADD, PEAL_TRACE, .remote = remote, .operand = 1},
    };

    for (size_t i = 0; i < COUNT_OF(ops) - !test_has_atomics(); i++) {
        const int64_t start_ns = test_now_ns();
        const struct peal_completion done = DONE(a, peal_submit(a->queue, &ops[i], 1, NULL));
        CHECK_EQ(done.flags, PEAL_HAS_TRACE);
        CHECK(done.trace.post_ns > 0);
        CHECK(total_of(done.trace) <= 2 * (uint64_t)(test_now_ns() - start_ns));
    }
}

PAIR_TEST(watching, warming_runs_the_send_path_and_delivers_nothing, .b.receive_depth = 2)
{
    const struct memory target = end_alloc(b, 8, REMOTE_ALL);
    const struct peal_remote remote = end_import(a, target);

    DONE(a, peal_read(a->queue, remote, 0, slice(target, 0, 0), 0, 0));
    for (uint64_t i = 0; i < 5; i++) {
        const struct peal_channel_info before = end_info(a);
        OK(peal_warm(a->queue, a->channel, 64));
        AWAIT(end_info(a).cqes > before.cqes, end_step(a));
        CHECK_EQ(end_info(a).doorbells, before.doorbells + 1);
    }
    for (uint64_t i = 0; i < 3000; i++) {
        AWAIT(peal_write_copy(a->queue, remote, 0, "warm", 4, 0, PEAL_WARM) > 0, end_step(a));
        peal_flush(a->queue);
    }
    EXPECT_NOTHING(a);
    EXPECT_NOTHING(b);
    CHECK_EQ(number_at(target.bytes), 0);
    CHECK_EQ(end_poller_info(a).operations, 1);
    CHECK_DELIVERS(a);
    CHECK_REFUSED(peal_warm(a->queue, a->channel, MIB), EMSGSIZE, "receive_size");
}
