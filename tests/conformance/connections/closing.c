/* However a channel, a queue or a runtime ends, each accepted operation completes exactly once. */
#include "tests/conformance/common.h"

PAIR_TEST(closing, a_graceful_close_delivers_what_was_flushed, .listened = true, .a.tag = 11,
          .b = {.tag = 12, .receive_depth = 4})
{
    for (uint64_t i = 0; i < 40; i++)
        OK(send_number(a, i, 0));
    peal_flush(a->queue);
    OK(peal_disconnect(a->runtime, a->channel, PATIENCE_NS));
    CHECK_EQ(end_info(a).state, PEAL_CHANNEL_CLOSING);
    CHECK_REFUSED(send_number(a, 40, 0), ENOTCONN, "channel");
    CHECK_EQ(peal_disconnect(a->runtime, a->channel, 0), -ENOTCONN);

    for (uint64_t i = 0; i < 40; i++)
        EXPECT_NUMBER(b, i);
    const struct peal_completion far = EXPECT(b, PEAL_CLOSED, -ESHUTDOWN);
    CHECK_EQ(far.tag, 12);
    CHECK_EQ(far.channel.id, b->channel.id);
    for (uint64_t i = 0; i < 40; i++)
        CHECK_EQ(EXPECT(a, PEAL_SEND, 0).tag, i);
    CHECK_EQ(EXPECT(a, PEAL_CLOSED, 0).tag, 11);

    CHECK_EQ(end_info(a).state, PEAL_CHANNEL_CLOSED);
    CHECK_EQ(end_info(b).status, -ESHUTDOWN);
    CHECK_EQ(send_number(b, 0, 0), -ENOTCONN);
    EXPECT_NOTHING(a);
    EXPECT_NOTHING(b);
}

PAIR_TEST(closing, what_cannot_drain_in_time_is_cancelled_as_never_sent, .listened = true,
          .b.flags = PEAL_OWN_RECEIVES)
{
    for (uint64_t i = 0; i < 10; i++)
        OK(send_number(a, i, 0));
    peal_flush(a->queue);
    OK(peal_disconnect(a->runtime, a->channel, GLANCE_NS));
    for (uint64_t i = 0; i < 10; i++) {
        const struct peal_completion failure = EXPECT(a, PEAL_SEND, -ECANCELED);
        CHECK_EQ(failure.tag, i);
        CHECK_EQ(failure.flags, PEAL_NEVER_SENT);
    }
    CHECK_EQ(AWAIT_CLOSED(a), -ECANCELED);
    CHECK_EQ(AWAIT_CLOSED(b), -ECONNRESET);
}

PAIR_TEST(closing, receives_are_cancelled_at_both_ends_and_remotes_end, .listened = true,
          .a = {.flags = PEAL_OWN_RECEIVES, .receive_depth = 4}, .b.flags = PEAL_OWN_RECEIVES)
{
    const struct peal_remote remote = end_import(a, end_alloc(b, 8, REMOTE_ALL | PEAL_SHARED));
    struct end *ends[] = {a, b};

    post_number_receives(a, 10);
    post_number_receives(b, 10);
    end_step(a);
    OK(peal_disconnect(a->runtime, a->channel, PEAL_FOREVER));
    for (size_t end = 0; end < COUNT_OF(ends); end++) {
        for (uint64_t i = 0; i < 10; i++)
            CHECK_EQ(EXPECT(ends[end], PEAL_RECEIVE, -ECANCELED).tag, i);
        AWAIT_CLOSED(ends[end]);
    }
    CHECK_ENDED(peal_fetch_add(a->queue, remote, 0, 1, 0, 0));
}

PAIR_TEST(closing, an_operation_flushed_after_the_end_is_cancelled, .listened = true)
{
    struct end other = with_new_queue(a);
    const int64_t ticket = OK(send_number(&other, 1, 0));

    OK(peal_disconnect(a->runtime, a->channel, 0));
    EXPECT(a, PEAL_CLOSED, -ECANCELED);
    EXPECT(b, PEAL_CLOSED, -ECONNRESET);
    peal_flush(other.queue);
    end_step(a);

    const struct peal_completion failure = WAIT(&other, ticket);
    CHECK_EQ(failure.status, -ECANCELED);
    CHECK_EQ(failure.flags, PEAL_NEVER_SENT);
}

/* Successes come first, then failures that may have arrived, then ones that were never sent. */
PAIR_TEST(closing, a_send_flushed_after_the_end_never_reaches_a_newer_channel_in_its_slot, .listened = true,
          .config.max_channels = 8)
{
    struct end late = with_new_queue(a);
    int64_t tickets[10];

    for (size_t i = 0; i < COUNT_OF(tickets); i++) {
        tickets[i] = OK(peal_send_copy(late.queue, a->channel, "late", 4, 0, 0));
        OK(peal_disconnect(a->runtime, a->channel, 0));
        EXPECT(a, PEAL_CLOSED, -ECANCELED);
        EXPECT(b, PEAL_CLOSED, -ECONNRESET);
        pair_add_channel(pair, PAIR_OPTIONS(.listened = true), a, b);
    }
    CHECK_DELIVERS(a);
    peal_flush(late.queue);
    end_step(a);
    for (size_t i = 0; i < COUNT_OF(tickets); i++) {
        const struct peal_completion failure = WAIT(&late, tickets[i]);
        CHECK_EQ(failure.status, -ECANCELED);
        CHECK_EQ(failure.flags, PEAL_NEVER_SENT);
    }
    CHECK_DELIVERS(a);
}

PAIR_TEST(closing, an_abortive_close_in_mid_batch_tells_the_truth, .no_events = true, .a.send_depth = 16)
{
    enum {
        COUNT = 200,
        SIZE = 4 * KIB
    };
    const struct memory source = end_alloc(a, SIZE, 0);
    const struct memory target = end_alloc(b, COUNT * SIZE, PEAL_REMOTE_WRITE);
    const struct peal_remote remote = end_import(a, target);
    struct peal_completion results[COUNT];
    int stage = 0;

    pattern_fill(source.bytes, SIZE, 1);
    for (uint64_t i = 0; i < COUNT; i++)
        OK(peal_write(a->queue, remote, i * SIZE, whole(source), i, 0));
    results[0] = EXPECT(a, PEAL_WRITE, 0);
    OK(peal_disconnect(a->runtime, a->channel, 0));
    for (size_t i = 1; i < COUNT; i++)
        results[i] = NEXT(a);
    AWAIT_CLOSED(a);
    EXPECT_NOTHING(a);

    for (size_t i = 0; i < COUNT; i++) {
        const int next = results[i].flags == PEAL_NEVER_SENT ? 2 : results[i].flags == PEAL_MAY_ARRIVE;
        CHECK(next >= stage);
        stage = next;
        CHECK_EQ(results[i].tag, i);
        CHECK_EQ(results[i].status, stage ? -ECANCELED : 0);
        if (stage == 0)
            CHECK_PATTERN(target.bytes + i * SIZE, SIZE, 1);
        if (stage == 2)
            CHECK_FILLED(target.bytes + i * SIZE, SIZE, 0);
    }
}

PAIR_TEST(closing, a_cancelled_read_never_touches_its_buffer_again, .no_events = true)
{
    enum {
        COUNT = 16,
        SIZE = 128 * KIB
    };
    const struct memory target = end_alloc(b, SIZE, PEAL_REMOTE_READ);
    const struct memory local = end_alloc(a, COUNT * SIZE, 0);
    const struct peal_remote remote = end_import(a, target);

    pattern_fill(target.bytes, SIZE, 1);
    for (uint64_t i = 0; i < COUNT; i++)
        OK(peal_read(a->queue, remote, 0, slice(local, i * SIZE, SIZE), i, 0));
    end_step(a);
    OK(peal_disconnect(a->runtime, a->channel, 0));
    for (uint64_t i = 0; i < COUNT; i++) {
        CHECK_EQ(NEXT(a).tag, i);
        memset(local.bytes + i * SIZE, 0x5a, SIZE);
    }
    AWAIT_CLOSED(a);
    end_idle(a, GLANCE_NS);
    CHECK_FILLED(local.bytes, local.length, 0x5a);
}

struct submitter {
    struct end end;
    struct peal_remote remote;
    atomic_uint_fast64_t completed;
};

static void submit_until_refused(void *argument)
{
    struct submitter *self = argument;
    struct end end = with_new_queue(&self->end);
    uint64_t accepted = 0;
    int64_t result;

    while ((result = peal_write_copy(end.queue, self->remote, 0, "x", 1, accepted, 0)) > 0) {
        if (++accepted - self->completed == 32)
            CHECK_EQ(NEXT(&end).tag, self->completed++);
    }
    CHECK_ENDED(result);
    while (self->completed < accepted)
        CHECK_EQ(NEXT(&end).tag, self->completed++);
    CHECK_EQ(send_number(&end, 0, 0), -ENOTCONN);
    EXPECT_NOTHING(&end);
    peal_queue_close(end.queue);
}

PAIR_TEST(closing, a_channel_closes_while_another_thread_submits)
{
    struct submitter submitter = {.end = alone(a), .remote = end_import(a, end_alloc(b, 8, REMOTE_ALL))};
    struct worker worker;

    worker_start(&worker, submit_until_refused, &submitter);
    AWAIT(submitter.completed > 100, end_step(a));
    OK(peal_disconnect(a->runtime, a->channel, 0));
    worker_join(&worker, a);

    const struct peal_completion closed = NEXT(a);
    CHECK_EQ(closed.kind, PEAL_CLOSED);
    CHECK(closed.status == 0 || closed.status == -ECANCELED);
}

/* Two-step channels on a NIC have no socket to say it on. */
PAIR_TEST(closing, any_channel_learns_of_its_peers_close_by_its_next_send,
          .b.transport.ack_timeout_ns = 64 * PEAL_MILLISECOND)
{
    OK(peal_disconnect(a->runtime, a->channel, 0));
    EXPECT(a, PEAL_CLOSED, 0);
    const int64_t ticket = send_number(b, 1, 0);
    CHECK(ticket > 0 || ticket == -ENOTCONN);

    const bool succeeded = ticket > 0 && WAIT(b, ticket).status == 0;
    const int status = AWAIT_CLOSED(b);
    if (!test_on_rc())
        CHECK(status == -EPIPE || (status == -ESHUTDOWN && !succeeded));
    else
        CHECK_EQ(status, -ETIMEDOUT);
}

PAIR_TEST(closing, both_ends_may_close_at_once, .listened = true)
{
    struct end *ends[] = {a, b};

    OK(peal_disconnect(a->runtime, a->channel, PATIENCE_NS));
    const int result = peal_disconnect(b->runtime, b->channel, PATIENCE_NS);
    CHECK(result == 0 || result == -ENOTCONN);
    for (size_t i = 0; i < COUNT_OF(ends); i++) {
        const struct peal_completion event = NEXT(ends[i]);
        CHECK_EQ(event.kind, PEAL_CLOSED);
        CHECK(event.status == 0 || event.status == -ESHUTDOWN);
    }
}

PAIR_TEST(closing, an_old_handle_never_reaches_the_channel_in_its_slot, .listened = true,
          .config.max_channels = 8)
{
    const struct peal_channel old = a->channel;
    struct peal_channel_info info = {.size = sizeof info};

    for (int i = 0; i < 10; i++) {
        OK(peal_disconnect(a->runtime, a->channel, 0));
        EXPECT(a, PEAL_CLOSED, 0);
        EXPECT(b, PEAL_CLOSED, -ESHUTDOWN);
        pair_add_channel(pair, PAIR_OPTIONS(.listened = true), a, b);

        CHECK(a->channel.id != old.id);
        CHECK_EQ(peal_send_copy(a->queue, old, "x", 1, 0, 0), -ENOTCONN);
        CHECK_EQ(peal_disconnect(a->runtime, old, 0), -ENOTCONN);
        CHECK_DELIVERS(a);
    }
    CHECK_EQ(peal_channel_info(a->runtime, old, &info), -ENOTCONN);
}

PAIR_TEST(closing, a_closed_queues_operations_still_go_out, .b.receive_depth = 4)
{
    struct end other = with_new_queue(a);

    for (uint64_t i = 0; i < 40; i++)
        OK(send_number(&other, i, 0));
    peal_queue_close(other.queue);

    /* Its successor must not inherit its completions. */
    other = with_new_queue(a);
    for (uint64_t i = 0; i < 40; i++)
        EXPECT_NUMBER(b, i);
    CHECK_DELIVERS(a);
    EXPECT_NOTHING(&other);
    EXPECT_NOTHING(a);
}

PAIR_TEST(closing, a_closed_queue_ends_the_channels_that_deliver_to_it)
{
    const struct end other = with_new_queue(b);
    struct end near;
    struct end far;

    pair_add_channel(pair, PAIR_OPTIONS(.listened = true, .b.queue = other.queue), &near, &far);
    for (uint64_t i = 0; i < 3; i++)
        DONE(&near, send_number(&near, i, 0));
    peal_queue_close(other.queue);
    CHECK_EQ(EXPECT_HASTY_CLOSE(&near).channel.id, near.channel.id);
    CHECK_EQ(AWAIT_CLOSED(&far), 0);
    CHECK_DELIVERS(a);
}

PAIR_TEST(closing, a_queue_can_be_closed_and_opened_again_under_a_live_channel, .no_events = true)
{
    const struct memory inbox = post_number_receives(b, 2);

    OK(send_number(a, 1, 0));
    peal_queue_close(a->queue);
    OK(peal_queue_open(a->runtime, PEAL_QUEUE_OPTIONS(.poller = a->poller), &a->queue));
    EXPECT(b, PEAL_RECEIVE, 0);
    DONE(a, send_number(a, 2, 0));
    EXPECT(b, PEAL_RECEIVE, 0);
    CHECK_EQ(number_at(inbox.bytes), 1);
    CHECK_EQ(number_at(inbox.bytes + 8), 2);
    EXPECT_NOTHING(a);
}

static void close_runtime(void *runtime)
{
    peal_close(runtime);
}

Test(closing, a_closing_runtime_drains_and_tells_its_peers)
{
    for (each_variant(variant)) {
        struct pair pair;
        struct worker closer;

        pair_open(
            &pair, (struct variant){.direct = variant->direct, .spin = variant->spin},
            PAIR_OPTIONS(.listened = true, .b.receive_depth = 4, .config.close_timeout_ns = PATIENCE_NS));
        struct end survivor = alone(&pair.b);

        for (uint64_t i = 0; i < 20; i++)
            OK(send_number(&pair.a, i, 0));
        peal_flush(pair.a.queue);
        worker_start(&closer, close_runtime, pair.a.runtime);
        for (uint64_t i = 0; i < 20; i++)
            EXPECT_NUMBER(&survivor, i);
        EXPECT(&survivor, PEAL_CLOSED, -ESHUTDOWN);
        worker_join(&closer, &survivor);
        peal_close(survivor.runtime);
    }
}
