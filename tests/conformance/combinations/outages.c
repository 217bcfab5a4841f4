/* The other features of a channel, while it resumes or changes rails. */
#include "tests/conformance/combinations/flaky.h"

#include <stdio.h>
#include <unistd.h>

enum {
    CUTS = 3,
    DEPTH = 4,
    LONG_COPY = 3000,
    STRIPED = 512 * KIB,
};

static void expect_pattern(struct end *end, size_t length, uint64_t seed)
{
    const struct peal_completion message = EXPECT_AMID_OUTAGES(end, PEAL_MESSAGE, 0);

    CHECK_EQ(message.length, length);
    CHECK_PATTERN(message.data, length, seed);
    OK(peal_release(end->queue, &message));
}

static void send_in_place(struct end *end, size_t length, uint64_t seed)
{
    void *data;
    const int64_t claim = OK(peal_claim(end->queue, end->channel, length, &data));

    pattern_fill(data, length, seed);
    OK(peal_commit(end->queue, claim, length, 0, PEAL_QUIET));
}

/* Of each round's sends, some have arrived at the cut, some wait for credit, and two are not committed. */
FLAKY_TEST(outages, claims_stay_open_and_what_was_committed_arrives_once, .receive_size = 100 * KIB)
{
    /* In the request, in the copy space, and in a bounce buffer. */
    static const size_t lengths[] = {PEAL_COPY_MAX, LONG_COPY, 100 * KIB};

    CONNECT(flaky, a, b, .receive_depth = DEPTH);
    for (uint32_t cut = 0; cut < COUNT_OF(lengths); cut++) {
        const size_t length = lengths[cut], count = length > LONG_COPY ? 1 : 2 * DEPTH;
        void *kept, *dropped;
        const int64_t claim = OK(peal_claim(a->queue, a->channel, length, &kept));
        const int64_t other = OK(peal_claim(a->queue, a->channel, length, &dropped));

        pattern_fill(kept, length, 100);
        for (uint64_t i = 0; i < count; i++)
            send_in_place(a, length, i);
        peal_flush(a->queue);
        flaky_cut(flaky);
        send_in_place(a, length, count);
        OK(peal_abandon(a->queue, other));
        flaky_heal(flaky);

        const int64_t last = OK(peal_commit(a->queue, claim, length, 0, 0));
        for (uint64_t i = 0; i <= count; i++)
            expect_pattern(b, length, i);
        expect_pattern(b, length, 100);
        DONE(a, last);
    }
}

/* Holds all the messages that the sender has credit for, and checks that they are whole after a cut. */
static void hold_through_a_cut(struct flaky *flaky, size_t count, uint64_t seed)
{
    struct end *a = &flaky->a, *b = &flaky->b;
    struct peal_completion held[DEPTH];

    for (uint64_t i = 0; i <= count; i++)
        send_in_place(a, LONG_COPY, seed + i);
    for (size_t i = 0; i < count; i++)
        held[i] = EXPECT_AMID_OUTAGES(b, PEAL_MESSAGE, 0);
    flaky_cut(flaky);
    OK(peal_release(b->queue, &held[0]));
    flaky_heal(flaky);
    expect_pattern(b, LONG_COPY, seed + count);
    for (size_t i = 1; i < count; i++) {
        CHECK_PATTERN(held[i].data, LONG_COPY, seed + i);
        CHECK_EQ(((uintptr_t)held[i].data + 24) % 512, 0);
        OK(peal_release(b->queue, &held[i]));
    }
}

FLAKY_TEST(outages, held_messages_stay_whole_and_aligned_and_give_their_credits_back,
           .receive_alignment = 512, .receive_header = 24)
{
    CONNECT(flaky, a, b, .receive_depth = DEPTH);
    for (uint64_t cut = 0; cut < CUTS; cut++)
        hold_through_a_cut(flaky, DEPTH, 10 * cut);
}

/* The pool has one buffer for each channel, so a cut that lost one would stop that channel. */
FLAKY_TEST(one_rail, a_shared_pool_loses_no_buffer, .pool_buffers = 2, .pool_channels = 2,
           .receive_alignment = 512, .receive_header = 24)
{
    struct end near = *a, far = *b;

    near.peer = &far;
    far.peer = &near;
    CONNECT(flaky, a, b, .flags = PEAL_SHARED_POOL, .receive_depth = DEPTH);
    CONNECT(flaky, &near, &far, .flags = PEAL_SHARED_POOL, .receive_depth = 2);
    for (uint64_t cut = 0; cut < CUTS; cut++) {
        hold_through_a_cut(flaky, 1, 10 * cut);
        send_in_place(&near, 8, cut);
        expect_pattern(&far, 8, cut);
    }
}

struct echo {
    atomic_uint answered, postponed, outages;
};

static void echo_or_postpone(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    struct echo *echo = context;

    if (tells_of_outage(event))
        CHECK_EQ(event->kind, echo->outages++ % 2 ? PEAL_RESUMED : PEAL_INTERRUPTED);
    if (event->kind != PEAL_MESSAGE)
        return;
    CHECK_PATTERN(event->data, event->length, echo->answered);

    const int64_t ticket = peal_send_copy(local, event->channel, event->data, event->length, 0, PEAL_QUIET);
    if (ticket == -EAGAIN)
        OK(peal_postpone(local, event));
    echo->postponed += ticket == -EAGAIN;
    echo->answered += ticket > 0;
}

FLAKY_TEST(outages, a_handler_that_pushes_back_answers_each_message_once, .channel_cap = 2 * DEPTH)
{
    static struct echo echo;
    const uint32_t round = 4 * DEPTH;

    echo = (struct echo){0};
    CONNECT(flaky, a, b, .handler = echo_or_postpone, .context = &echo, .receive_depth = DEPTH);

    struct end sender = *a;
    OK(peal_queue_open(a->runtime, PEAL_QUEUE_OPTIONS(.flags = PEAL_WITH_RINGS, .channel_cap = 64),
                       &sender.queue));
    for (uint32_t first = 0; first < CUTS * round; first += round) {
        const unsigned before = echo.postponed;

        for (uint32_t i = first; i < first + round; i++)
            send_in_place(&sender, 64, i);
        AWAIT(echo.postponed > before, end_step(&sender));
        flaky_cut_and_heal(flaky);
        for (uint32_t i = first; i < first + round; i++)
            expect_pattern(a, 64, i);
    }
    AWAIT(echo.outages >= 2 && echo.outages % 2 == 0, end_step(a));
    CHECK_EQ(echo.answered, CUTS * round);
}

FLAKY_TEST(outages, the_position_counts_what_was_handed_out_and_no_more)
{
    CONNECT(flaky, a, b, .receive_depth = 2 * DEPTH);

    const struct memory source = end_alloc(a, STRIPED, 0), target = end_alloc(b, STRIPED, PEAL_REMOTE_WRITE);
    const struct peal_slice all = whole(source);
    const struct peal_op write = {PEAL_WRITE, PEAL_IMMEDIATE, .remote = end_import(a, target), .slices = &all,
                                  .slice_count = 1};
    uint64_t handed = 0;
    struct peal_flow flow;

    for (uint64_t cut = 0; cut < CUTS; cut++) {
        pattern_fill(source.bytes, STRIPED, cut);
        DONE(a, peal_submit(a->queue, &write, 1, NULL));
        send_in_place(a, 8, cut);

        const struct peal_completion notice = EXPECT_AMID_OUTAGES(b, PEAL_MESSAGE, 0);
        CHECK(notice.flags & PEAL_WRITTEN && notice.length == STRIPED);
        CHECK_PATTERN(target.bytes, STRIPED, cut);
        OK(peal_release(b->queue, &notice));
        handed++;
        flaky_cut_and_heal(flaky);
        AWAIT(end_info(a).position >= handed, end_step(a));
        AWAIT(peal_channel_flow(a->runtime, a->channel, &flow) == 0 && flow.lag == 1, end_step(a));
        CHECK_EQ(end_info(a).position, handed);
        expect_pattern(b, 8, cut);
        handed++;
    }
    DONE(a, send_number(a, 0, 0));
    peal_flush(b->queue);
    AWAIT(end_info(a).position == handed, end_step(a));
    OK(peal_disconnect(a->runtime, a->channel, PATIENCE_NS));
    CHECK_EQ(EXPECT_AMID_OUTAGES(a, PEAL_CLOSED, 0).position, handed);
}

struct ticker {
    struct peal_channel channel;
    atomic_uint_fast64_t sent;
};

static int tick(struct peal_queue *local, void *context)
{
    struct ticker *ticker = context;
    uint8_t bytes[LONG_COPY];

    pattern_fill(bytes, sizeof bytes, ticker->sent);
    const int64_t ticket = peal_send_copy(local, ticker->channel, bytes, sizeof bytes, 0, PEAL_QUIET);
    if (ticket != -EAGAIN)
        ticker->sent += OK(ticket) > 0;
    return 0;
}

FLAKY_TEST(outages, a_task_goes_on_sending)
{
    struct ticker ticker = {0};
    struct peal_task task;
    uint64_t received = 0;

    CONNECT(flaky, a, b, .receive_depth = DEPTH);
    ticker.channel = a->channel;
    OK(peal_task_start(
        a->runtime,
        PEAL_TASK_OPTIONS(.function = tick, .context = &ticker, .period_ns = 100 * PEAL_MICROSECOND), &task));
    for (uint32_t cut = 0; cut < CUTS; cut++) {
        flaky_cut(flaky);
        for (const uint64_t until = ticker.sent + 2 * DEPTH; received < until; received++)
            expect_pattern(b, LONG_COPY, received);
        flaky_heal(flaky);
    }
    OK(peal_task_stop(a->runtime, task, PATIENCE_NS));
    while (received < ticker.sent)
        expect_pattern(b, LONG_COPY, received++);
}

FLAKY_TEST(outages, a_full_queue_is_told_of_room, .channel_cap = DEPTH)
{
    uint64_t sent = 0;

    CONNECT(flaky, a, b, .receive_depth = DEPTH);
    for (; sent < DEPTH; sent++)
        DONE(a, send_number(a, sent, 0));
    while (send_number(a, sent, PEAL_QUIET) != -EAGAIN)
        sent++;
    flaky_cut_and_heal(flaky);
    for (uint64_t i = 0; i < sent; i++) {
        const struct peal_completion message = EXPECT_AMID_OUTAGES(b, PEAL_MESSAGE, 0);
        CHECK_EQ(number_at(message.data), i);
        OK(peal_release(b->queue, &message));
    }
    EXPECT_AMID_OUTAGES(a, PEAL_ROOM, 0);
}

FLAKY_TEST(outages, rehearsals_deliver_nothing_and_traces_and_timestamps_go_on, .flags = PEAL_TIMESTAMPS)
{
    CONNECT(flaky, a, b, .receive_depth = DEPTH);
    for (uint64_t cut = 0; cut < CUTS; cut++) {
        uint64_t before_ns, after_ns;

        OK(peal_warm(a->queue, a->channel, 64));
        flaky_cut(flaky);
        OK(peal_warm(a->queue, a->channel, LONG_COPY));
        flaky_heal(flaky);
        OK(peal_domain_clock(b->runtime, end_info(b).domain, &before_ns));
        CHECK(DONE(a, send_number(a, cut, PEAL_TRACE)).flags & PEAL_HAS_TRACE);

        const struct peal_completion message = EXPECT_AMID_OUTAGES(b, PEAL_MESSAGE, 0);
        OK(peal_domain_clock(b->runtime, end_info(b).domain, &after_ns));
        CHECK_EQ(number_at(message.data), cut);
        CHECK(message.flags & PEAL_HAS_TIMESTAMP);
        CHECK(message.timestamp_ns >= before_ns && message.timestamp_ns <= after_ns);
        OK(peal_release(b->queue, &message));
    }
}

FLAKY_TEST(outages, long_lists_of_slices_cross_extents_and_a_header_stays_ahead)
{
    enum {
        PIECE = STRIPED / PEAL_TRANSFER_SLICES_MAX
    };

    CONNECT(flaky, a, b, .receive_depth = DEPTH);

    const struct scattered target = end_scatter(b, 8, STRIPED / 8, PEAL_REMOTE_READ | PEAL_REMOTE_WRITE);
    const struct memory source = end_alloc(a, STRIPED, 0), copy = end_alloc(a, STRIPED, 0);
    const struct peal_remote remote = end_import(a, target.memory);
    struct peal_slice from[PEAL_TRANSFER_SLICES_MAX], into[PEAL_TRANSFER_SLICES_MAX];

    for (size_t i = 0; i < COUNT_OF(from); i++) {
        from[i] = slice(source, i * PIECE, PIECE);
        into[i] = slice(copy, i * PIECE, PIECE);
    }
    for (uint64_t cut = 0; cut < CUTS; cut++) {
        uint8_t header[24];
        const struct peal_slice rest = slice(source, sizeof header, 1000);
        const struct peal_op ops[] = {
            {PEAL_WRITE, PEAL_QUIET, .remote = remote, .slices = from, .slice_count = COUNT_OF(from)},
            {PEAL_SEND, PEAL_QUIET, .channel = a->channel, .data = header, .length = sizeof header,
             .slices = &rest, .slice_count = 1},
            {PEAL_READ, .remote = remote, .slices = into, .slice_count = COUNT_OF(into)}};

        pattern_fill(source.bytes, STRIPED, cut);
        memcpy(header, source.bytes, sizeof header);
        const int64_t read = OK(peal_submit(a->queue, ops, COUNT_OF(ops), NULL));
        memset(header, 0, sizeof header);
        peal_flush(a->queue);
        flaky_cut(flaky);
        expect_pattern(b, sizeof header + rest.length, cut);
        CHECK_SCATTERED(&target, 0, STRIPED, cut);
        CHECK_EQ(DONE(a, read).length, STRIPED);
        CHECK_PATTERN(copy.bytes, STRIPED, cut);
        flaky_heal(flaky);
    }
}

FLAKY_TEST(outages, remotes_and_regions_come_and_go)
{
    CONNECT(flaky, a, b, .receive_depth = DEPTH);
    for (uint64_t cut = 0; cut < CUTS; cut++) {
        flaky_cut(flaky);

        const struct memory source = end_alloc(a, STRIPED, 0), target = end_alloc(b, STRIPED, 0);
        const struct granted granted = end_import_grant(a, whole(target), PEAL_REMOTE_WRITE);

        pattern_fill(source.bytes, STRIPED, cut);
        const int64_t write = OK(peal_write(a->queue, granted.remote, 0, whole(source), 0, 0));
        OK(peal_unimport(a->runtime, granted.remote));
        peal_flush(a->queue);
        end_deregister(a, source.region);
        DONE(a, write);
        end_revoke(b, granted.grant);
        CHECK_PATTERN(target.bytes, STRIPED, cut);
        end_deregister(b, target.region);
        flaky_heal(flaky);
    }
}

struct io {
    struct peal_token token;
    uint64_t number;
};

/* Writes a request's number to the memory that its token names, and answers. */
static void serve_io(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    struct io io;

    (void)context;
    if (event->kind != PEAL_MESSAGE)
        return;
    memcpy(&io, event->data, sizeof io);

    const struct peal_op ops[] = {
        {PEAL_WRITE, PEAL_QUIET, .remote = peal_remote_of(event->channel, io.token.key),
         .offset = io.token.address, .data = &io.number, .length = sizeof io.number},
        {PEAL_SEND, PEAL_QUIET, .channel = event->channel, .data = &io.number, .length = sizeof io.number}};
    const int64_t ticket = peal_submit(local, ops, COUNT_OF(ops), NULL);
    OK(ticket == -EAGAIN ? peal_postpone(local, event) : ticket);
}

/* Each answered I/O's memory is cleared, so a write that was repeated would show. */
FLAKY_TEST(one_rail, each_io_keeps_its_own_key, .channel_cap = 4 * DEPTH)
{
    struct memory buffers[3 * DEPTH];
    uint64_t number = 0;

    CONNECT(flaky, a, b, .handler = serve_io, .receive_depth = DEPTH);
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        buffers[i] = end_alloc(a, 8, PEAL_REMOTE_WRITE);
    for (uint32_t cut = 0; cut < CUTS; cut++, number += COUNT_OF(buffers)) {
        for (size_t i = 0; i < COUNT_OF(buffers); i++) {
            struct io io = {.number = number + i + 1};

            if (i == 2 * DEPTH)
                flaky_cut(flaky);
            CHECK_FILLED(buffers[i].bytes, 8, 0);
            OK(peal_export_token(a->runtime, a->channel, whole(buffers[i]), &io.token));
            OK(peal_send_copy(a->queue, a->channel, &io, sizeof io, 0, PEAL_QUIET));
            peal_flush(a->queue);
        }
        for (size_t i = 0; i < COUNT_OF(buffers); i++) {
            const struct peal_completion answer = EXPECT_AMID_OUTAGES(a, PEAL_MESSAGE, 0);

            CHECK_EQ(number_at(answer.data), number + i + 1);
            CHECK_EQ(number_at(buffers[i].bytes), number + i + 1);
            memset(buffers[i].bytes, 0, 8);
            OK(peal_release(a->queue, &answer));
            if (i == DEPTH) {
                flaky_heal(flaky);
                flaky_cut(flaky);
            }
        }
        flaky_heal(flaky);
    }
}

static void forward(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    const struct end *to = context;

    if (event->kind == PEAL_CLOSED)
        return;
    CHECK_EQ(event->kind, PEAL_MESSAGE);

    const int64_t ticket = peal_send_copy(local, to->channel, event->data, event->length, 0, PEAL_QUIET);
    OK(ticket == -EAGAIN ? peal_postpone(local, event) : ticket);
}

FLAKY_TEST(outages, a_handler_forwards_a_feed_and_loses_nothing, .channel_cap = DEPTH)
{
    struct peal_channel subscription;
    struct peal_feed *feed;
    char address[64];
    uint8_t bytes[200];

    CONNECT(flaky, a, b, .receive_depth = DEPTH);
    snprintf(address, sizeof address, "shm://forwarded-%d", getpid());
    OK(peal_feed_open(b->runtime, address, NULL, &feed));
    OK(peal_subscribe(a->runtime, address,
                      PEAL_SUBSCRIPTION_OPTIONS(.handler = forward, .context = a, .receive_depth = DEPTH),
                      &subscription));
    for (uint64_t i = 0; i < CUTS * 10 * DEPTH; i++) {
        pattern_fill(bytes, sizeof bytes, i);
        OK(peal_publish(feed, bytes, sizeof bytes));
    }
    for (uint64_t i = 0; i < CUTS * 10 * DEPTH; i++) {
        if (i % (10 * DEPTH) == 1)
            flaky_cut_and_heal(flaky);
        expect_pattern(b, sizeof bytes, i);
    }
}

/* On a NIC the receiver's credits meet a QP that is gone, which must not pass for a lasting outage. */
FLAKY_TEST(outages, an_orderly_close_under_traffic_reads_as_one)
{
    for (int turn = 0; turn < 6; turn++) {
        struct end *closer = turn % 2 ? a : b, *other = closer->peer;

        CONNECT(flaky, a, b, .receive_depth = DEPTH);
        for (uint64_t i = 0; i < 5 * DEPTH; i++)
            send_in_place(closer, 8, i);
        OK(peal_disconnect(closer->runtime, closer->channel, PATIENCE_NS));
        for (uint64_t i = 0; i < 5 * DEPTH; i++)
            expect_pattern(other, 8, i);
        EXPECT_AMID_OUTAGES(other, PEAL_CLOSED, -ESHUTDOWN);
        EXPECT_AMID_OUTAGES(closer, PEAL_CLOSED, 0);
    }
}

FLAKY_TEST(outages, closing_the_listening_ends_queue_ends_the_channel_at_both_ends)
{
    struct end near = *a, far = *b;

    OK(peal_queue_open(b->runtime, PEAL_QUEUE_OPTIONS(.flags = PEAL_WITH_RINGS), &far.queue));
    CONNECT(flaky, a, b, .receive_depth = DEPTH);
    CONNECT(flaky, &near, &far, .receive_depth = DEPTH);
    flaky_cut(flaky);
    peal_queue_close(far.queue);
    far.queue = b->queue;
    flaky_heal(flaky);
    AWAIT_CLOSED(&far);
    CHECK(AWAIT_CLOSED(&near) < 0);
}
