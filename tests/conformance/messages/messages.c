/* Sends and receives: every size and shape arrives whole, in order, and where it should. */
#include "tests/conformance/common.h"

PAIR_TEST(messages, completions_describe_their_operation, .b.tag = 77)
{
    const int64_t ticket = OK(peal_send_copy(a->queue, a->channel, "abc", 3, UINT64_MAX - 1, 0));
    const struct peal_completion sent = EXPECT(a, PEAL_SEND, 0);

    CHECK(ticket > 0);
    CHECK_EQ(sent.ticket, ticket);
    CHECK_EQ(sent.tag, UINT64_MAX - 1);
    CHECK_EQ(sent.channel.id, a->channel.id);
    CHECK_EQ(sent.length, 3);
    CHECK_EQ(sent.flags, 0);
    CHECK(sent.data == NULL);

    const struct peal_completion message = EXPECT(b, PEAL_MESSAGE, 0);
    CHECK_EQ(message.ticket, 0);
    CHECK_EQ(message.tag, 77);
    CHECK_EQ(message.channel.id, b->channel.id);
    CHECK_EQ(message.length, 3);
    CHECK_EQ(message.flags, 0);
    CHECK(memcmp(message.data, "abc", 3) == 0);
}

/* More copies than the send queue holds, so that some wait in the backlog long after their call. */
PAIR_TEST(messages, a_copy_of_any_size_frees_its_buffer_on_return, .a.send_depth = 16,
          .queue.channel_cap = PEAL_COPY_MAX + 1)
{
    uint8_t bytes[PEAL_COPY_MAX];

    for (size_t size = 0; size <= PEAL_COPY_MAX; size++) {
        pattern_fill(bytes, size, size);
        OK(peal_send_copy(a->queue, a->channel, bytes, size, 0, PEAL_QUIET));
        memset(bytes, 0, sizeof bytes);
    }
    for (size_t size = 0; size <= PEAL_COPY_MAX; size++) {
        const struct peal_completion message = EXPECT(b, PEAL_MESSAGE, 0);
        CHECK_EQ(message.length, size);
        CHECK_PATTERN(message.data, size, size);
        OK(peal_release(b->queue, &message));
    }
}

PAIR_TEST(messages, slices_fill_the_runtimes_buffers_at_every_boundary)
{
    const struct memory source = end_alloc(a, DEFAULT_RECEIVE_SIZE + 3, 0);

    for (each_boundary(size, DEFAULT_RECEIVE_SIZE - 1)) {
        pattern_fill(source.bytes + 3, size, size);
        CHECK_EQ(DONE(a, peal_send(a->queue, a->channel, slice(source, 3, size), 0, 0)).length, size);
        /* The completion has freed the source, although the peer has not looked yet. */
        memset(source.bytes, 0, source.length);

        const struct peal_completion message = EXPECT(b, PEAL_MESSAGE, 0);
        CHECK_EQ(message.length, size);
        CHECK_EQ((uintptr_t)message.data % 64, 0);
        CHECK_PATTERN(message.data, size, size);
        OK(peal_release(b->queue, &message));
    }
}

static void check_posted_receive(struct end *a, struct memory source, struct memory inbox, size_t size)
{
    struct end *b = a->peer;
    const int64_t receive = peal_receive(b->queue, b->channel, slice(inbox, 1, inbox.length - 1), size, 0);

    memset(inbox.bytes, 0, size + 2);
    pattern_fill(source.bytes + 5, size, size);
    DONE(a, peal_send(a->queue, a->channel, slice(source, 5, size), 0, 0));

    const struct peal_completion received = DONE(b, receive);
    CHECK_EQ(received.kind, PEAL_RECEIVE);
    CHECK_EQ(received.tag, size);
    CHECK_EQ(received.length, size);
    CHECK(received.data == NULL);
    CHECK_PATTERN(inbox.bytes + 1, size, size);
    CHECK_EQ(inbox.bytes[0] | inbox.bytes[size + 1], 0);
}

PAIR_TEST(messages, a_posted_receive_gets_exactly_the_bytes_sent, .no_events = true,
          .config = {.receive_size = 2 * MIB, .pool_buffers = 2})
{
    const struct memory source = end_alloc(a, 2 * MIB, 0);
    const struct memory inbox = end_alloc(b, 2 * MIB, 0);

    for (each_boundary(size, 64 * KIB))
        check_posted_receive(a, source, inbox, size);
    check_posted_receive(a, source, inbox, MIB + 4321);
}

PAIR_TEST(messages, large_runtime_buffers_take_large_messages, .b.receive_depth = 2,
          .b.receive_size = 300 * KIB)
{
    const struct memory source = end_alloc(a, 300 * KIB, 0);

    CHECK_EQ(end_info(a).max_send, source.length);
    pattern_fill(source.bytes, source.length, 1);
    for (int i = 0; i < 3; i++)
        OK(peal_send(a->queue, a->channel, whole(source), 0, PEAL_QUIET));
    for (int i = 0; i < 3; i++) {
        const struct peal_completion message = EXPECT(b, PEAL_MESSAGE, 0);
        CHECK_EQ(message.length, source.length);
        CHECK_PATTERN(message.data, source.length, 1);
        OK(peal_release(b->queue, &message));
    }
}

PAIR_TEST(messages, immediate_data_arrives_in_host_order, .b.flags = PEAL_OWN_RECEIVES)
{
    struct peal_op op = {.kind = PEAL_SEND, .flags = PEAL_IMMEDIATE, .data = "12345678", .length = 8};
    static const uint32_t values[] = {0x01020304, 0, UINT32_MAX};
    const struct memory inbox = post_number_receives(b, COUNT_OF(values));

    for (size_t i = 0; i < COUNT_OF(values); i++) {
        op.immediate = values[i];
        op.channel = a->channel;
        DONE(a, peal_submit(a->queue, &op, 1, NULL));
        op.channel = b->channel;
        DONE(b, peal_submit(b->queue, &op, 1, NULL));

        const struct peal_completion both[] = {EXPECT(b, PEAL_RECEIVE, 0), EXPECT(a, PEAL_MESSAGE, 0)};
        for (size_t end = 0; end < COUNT_OF(both); end++) {
            CHECK_EQ(both[end].flags, PEAL_HAS_IMMEDIATE);
            CHECK_EQ(both[end].immediate, values[i]);
            CHECK_EQ(both[end].length, 8);
        }
        CHECK(memcmp(inbox.bytes + 8 * i, op.data, 8) == 0);
        CHECK(memcmp(both[1].data, op.data, 8) == 0);
    }
}

/* The two lists cut the bytes differently, and each runs backwards through two regions. */
PAIR_TEST(messages, a_gathered_send_scatters_into_a_receive, .no_events = true,
          .config.receive_size = 16 * KIB)
{
    NEEDS_SLICES(2);
    const uint32_t count = end_info(a).max_slices;
    const struct memory sources[] = {end_alloc(a, 16 * KIB, 0), end_alloc(a, 16 * KIB, 0)};
    const struct memory inboxes[] = {end_alloc(b, 16 * KIB, 0), end_alloc(b, 16 * KIB, 0)};
    struct peal_slice gather[PEAL_SLICES_MAX];
    struct peal_slice scatter[PEAL_SLICES_MAX];
    uint8_t expected[16 * KIB];
    size_t total = 0;

    CHECK(count >= 2 && count <= PEAL_SLICES_MAX);
    pattern_fill(expected, sizeof expected, 1);
    for (size_t i = 0; i < count; i++) {
        gather[i] = slice(sources[i % 2], (count - 1 - i) * KIB, 1 + 61 * i);
        scatter[i] = slice(inboxes[i % 2], (count - 1 - i) * KIB, 1 + 61 * (count - 1 - i));
        memcpy(sources[i % 2].bytes + gather[i].offset, expected + total, gather[i].length);
        total += gather[i].length;
    }
    const struct peal_op receive = {
        .kind = PEAL_RECEIVE, .channel = b->channel, .slices = scatter, .slice_count = count};
    const struct peal_op send = {
        .kind = PEAL_SEND, .channel = a->channel, .slices = gather, .slice_count = count};
    const int64_t receive_ticket = peal_submit(b->queue, &receive, 1, NULL);
    const int64_t send_ticket = peal_submit(a->queue, &send, 1, NULL);

    memset(gather, 0xff, sizeof gather);
    CHECK_EQ(DONE(a, send_ticket).length, total);
    CHECK_EQ(DONE(b, receive_ticket).length, total);
    for (size_t i = 0, done = 0; i < count; done += scatter[i++].length) {
        const uint8_t *piece = inboxes[i % 2].bytes + scatter[i].offset;
        CHECK(memcmp(piece, expected + done, scatter[i].length) == 0);
        CHECK_EQ(piece[scatter[i].length], 0);
    }
}

/* A NIC reads a segment of no bytes as one of 2 GiB. */
PAIR_TEST(messages, empty_sends_and_slices_carry_nothing, .b.flags = PEAL_OWN_RECEIVES)
{
    const struct peal_slice nothing = {0};
    const struct memory source = end_alloc(a, 64, 0);
    const struct peal_slice slices[] = {nothing, slice(source, 0, 8)};
    const uint32_t count = test_max_slices() > 1 ? 2 : 1;
    const struct peal_op send = {
        .kind = PEAL_SEND, .channel = a->channel, .slices = slices + 2 - count, .slice_count = count};

    for (int i = 0; i < 3; i++)
        OK(peal_receive(b->queue, b->channel, nothing, 0, 0));
    const struct memory inbox = post_number_receives(b, 1);
    pattern_fill(source.bytes, 8, 1);

    DONE(a, peal_send_copy(a->queue, a->channel, NULL, 0, 0, 0));
    DONE(a, peal_send(a->queue, a->channel, nothing, 0, 0));
    DONE(a, peal_send(a->queue, a->channel, slice(source, 64, 0), 0, 0));
    DONE(a, peal_submit(a->queue, &send, 1, NULL));
    for (int i = 0; i < 3; i++)
        CHECK_EQ(EXPECT(b, PEAL_RECEIVE, 0).length, 0);
    CHECK_EQ(EXPECT(b, PEAL_RECEIVE, 0).length, 8);
    CHECK_PATTERN(inbox.bytes, 8, 1);
}

PAIR_TEST(messages, an_early_message_waits_for_its_receive, .no_events = true)
{
    const int64_t ticket = OK(send_number(a, 42, 0));

    EXPECT_NOTHING(a);
    const struct memory inbox = post_number_receives(b, 1);
    EXPECT(b, PEAL_RECEIVE, 0);
    CHECK_EQ(number_at(inbox.bytes), 42);
    DONE(a, ticket);
}

PAIR_TEST(messages, an_oversized_message_is_named_at_both_ends, .no_events = true)
{
    const struct memory inbox = end_alloc(b, 256, 0);
    const int64_t receive = peal_receive(b->queue, b->channel, slice(inbox, 0, 100), 0, 0);
    const int64_t next = peal_receive(b->queue, b->channel, slice(inbox, 128, 128), 0, 0);
    uint8_t bytes[101];

    pattern_fill(bytes, sizeof bytes, 1);
    const struct peal_completion sent =
        WAIT(a, peal_send_copy(a->queue, a->channel, bytes, sizeof bytes, 0, 0));
    /* Where it goes through a pool, only the receiver finds it too long. */
    CHECK_EQ(sent.status, test_has_own_buffers() ? -EREMOTEIO : 0);
    CHECK_EQ(sent.flags, test_has_own_buffers() ? PEAL_MAY_ARRIVE : 0);
    CHECK_EQ(WAIT(b, receive).status, -EMSGSIZE);
    CHECK_EQ(WAIT(b, next).status, -ECANCELED);
    CHECK_FILLED(inbox.bytes + 100, inbox.length - 100, 0);
    CHECK(!test_has_own_buffers() || AWAIT_CLOSED(a) == -EREMOTEIO);
    CHECK_EQ(AWAIT_CLOSED(b), -EMSGSIZE);
}

PAIR_TEST(messages, receives_never_wait_behind_sends, .no_events = true)
{
    OK(send_number(a, 1, 0));
    const struct memory inbox = post_number_receives(a, 1);

    DONE(b, send_number(b, 2, 0));
    EXPECT(a, PEAL_RECEIVE, 0);
    CHECK_EQ(number_at(inbox.bytes), 2);

    const struct memory late = post_number_receives(b, 1);
    EXPECT(b, PEAL_RECEIVE, 0);
    CHECK_EQ(number_at(late.bytes), 1);
}

PAIR_TEST(messages, receives_beyond_the_depth_wait_their_turn, .no_events = true, .b.receive_depth = 4)
{
    const struct memory inbox = post_number_receives(b, 50);

    for (uint64_t i = 0; i < 50; i++)
        OK(send_number(a, 1000 + i, PEAL_QUIET));
    for (uint64_t i = 0; i < 50; i++) {
        CHECK_EQ(EXPECT(b, PEAL_RECEIVE, 0).tag, i);
        CHECK_EQ(number_at(inbox.bytes + 8 * i), 1000 + i);
    }
}

PAIR_TEST(messages, a_receive_completes_on_the_queue_that_posted_it, .b.flags = PEAL_OWN_RECEIVES)
{
    struct end other = with_new_queue(b);
    const struct memory inbox = post_number_receives(&other, 1);

    peal_flush(other.queue);
    DONE(a, send_number(a, 9, 0));
    EXPECT_NOTHING(b);
    EXPECT(&other, PEAL_RECEIVE, 0);
    CHECK_EQ(number_at(inbox.bytes), 9);
}

/* With depths of one, a credit that queued behind a send would stop both ends for good. */
PAIR_TEST(messages, both_ends_send_at_once_through_the_smallest_queues,
          .a = {.send_depth = 1, .receive_depth = 1}, .b = {.send_depth = 1, .receive_depth = 1})
{
    for (uint64_t i = 0; i < 40; i++) {
        OK(send_number(a, i, PEAL_QUIET));
        OK(send_number(b, 100 + i, PEAL_QUIET));
    }
    for (uint64_t i = 0; i < 40; i++) {
        EXPECT_NUMBER(a, 100 + i);
        EXPECT_NUMBER(b, i);
    }
}
