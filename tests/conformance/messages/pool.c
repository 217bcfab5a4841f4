/* A poller's shared pool: no channel starves, no credit lacks a buffer, and no buffer is ever lost. */
#include "tests/conformance/common.h"

#include <stdlib.h>

#define POOLED .b.flags = PEAL_SHARED_POOL, .config.close_timeout_ns = 100 * PEAL_MILLISECOND

static const struct pair_options *const pooled = PAIR_OPTIONS(.b.flags = PEAL_SHARED_POOL);

static void needs_pools(void)
{
    NEEDS_POOLS();
}

TestSuite(pool, .init = needs_pools);

PAIR_TEST(pool, channels_take_turns_and_every_byte_arrives, POOLED, .config.pool_buffers = 12)
{
    enum {
        CHANNELS = 5,
        ROUNDS = 40
    };
    const struct memory source = end_alloc(a, DEFAULT_RECEIVE_SIZE + ROUNDS, 0);
    struct end near[CHANNELS], far[CHANNELS];
    uint32_t received[CHANNELS] = {0};

    pattern_fill(source.bytes, source.length, 3);
    for (uint64_t i = 0; i < CHANNELS; i++)
        pair_add_channel(pair, PAIR_OPTIONS(.b = {.flags = PEAL_SHARED_POOL, .tag = i}), &near[i], &far[i]);
    for (uint64_t round = 0; round < ROUNDS; round++)
        for (size_t i = 0; i < CHANNELS; i++)
            OK(peal_send(a->queue, near[i].channel, slice(source, round, 1 + round * 105), 0, PEAL_QUIET));
    for (size_t left = (size_t)CHANNELS * ROUNDS; left > 0; left--) {
        const struct peal_completion message = EXPECT(b, PEAL_MESSAGE, 0);
        const uint64_t round = received[message.tag]++;
        CHECK_EQ(message.channel.id, far[message.tag].channel.id);
        CHECK_EQ(message.length, 1 + round * 105);
        CHECK_EQ(memcmp(message.data, source.bytes + round, message.length), 0);
        CHECK_EQ((uintptr_t)message.data % 64, 0);
        OK(peal_release(b->queue, &message));
    }
}

enum {
    HOARDERS = 3,
    HOARD_MAX = 20
};

/* What a receiver that releases nothing holds. A hoarder's channel has its address for a tag. */
struct hoard {
    struct end near, far;
    const void *held[HOARD_MAX];
    size_t count;
};

/* On a slow machine a hoarder's message may come at any time, among those of other channels. */
static void keep(const struct peal_completion *message)
{
    struct hoard *hoard = (struct hoard *)message->tag;

    CHECK_EQ(message->kind, PEAL_MESSAGE);
    CHECK_EQ(message->channel.id, hoard->far.channel.id);
    hoard->held[hoard->count++] = message->data;
}

/* Sends until the receiver gets no more. */
static void fill(struct hoard *hoard)
{
    struct peal_completion message;

    for (uint64_t i = 0; i < HOARD_MAX; i++)
        OK(send_number(&hoard->near, i, PEAL_QUIET));
    while (hoard->count == 0) {
        message = EXPECT(&hoard->far, PEAL_MESSAGE, 0);
        keep(&message);
    }
    for (int64_t end_ns = test_now_ns() + 5 * GLANCE_NS; test_now_ns() < end_ns;) {
        end_step(&hoard->near);
        if (OK(peal_reap(hoard->far.queue, &message, 1, 0)) == 0)
            continue;
        keep(&message);
        end_ns = test_now_ns() + 5 * GLANCE_NS;
    }
}

PAIR_TEST(pool, hoarders_get_no_more_than_there_is_and_starve_nobody, POOLED, .config.pool_buffers = 16,
          .config.pool_channels = 4)
{
    struct hoard hoards[HOARDERS] = {0};
    size_t total = 0;

    for (struct hoard *hoard = hoards; hoard < hoards + HOARDERS; hoard++) {
        pair_add_channel(pair, PAIR_OPTIONS(.b = {.flags = PEAL_SHARED_POOL, .tag = (uintptr_t)hoard}),
                         &hoard->near, &hoard->far);
        fill(hoard);
    }
    for (uint64_t i = 0; i < 50; i++) {
        OK(send_number(a, i, PEAL_QUIET));
        struct peal_completion message;
        while ((message = EXPECT(b, PEAL_MESSAGE, 0)).channel.id != b->channel.id)
            keep(&message);
        CHECK_EQ(number_at(message.data), i);
        OK(peal_release(b->queue, &message));
    }
    for (const struct hoard *hoard = hoards; hoard < hoards + HOARDERS; hoard++) {
        total += hoard->count;
        for (size_t i = 0; i < hoard->count; i++)
            CHECK_EQ(number_at(hoard->held[i]), i);
    }
    CHECK(total <= 15);
    CHECK(hoards[0].count <= 4);
}

PAIR_TEST(pool, a_channel_that_holds_all_it_has_gets_more_when_others_give_back, POOLED,
          .config.pool_buffers = 3, .config.pool_channels = 2)
{
    struct end near, far;

    pair_add_channel(pair, pooled, &near, &far);
    for (uint64_t i = 0; i < 2; i++)
        OK(send_number(&near, i, PEAL_QUIET));
    const struct peal_completion held[] = {EXPECT(b, PEAL_MESSAGE, 0), EXPECT(b, PEAL_MESSAGE, 0)};

    for (uint64_t i = 0; i < 2; i++)
        OK(send_number(a, 10 + i, PEAL_QUIET));
    CHECK_EQ(number_at(EXPECT(b, PEAL_MESSAGE, 0).data), 10);
    EXPECT_NOTHING(b);

    OK(peal_disconnect(b->runtime, far.channel, 0));
    EXPECT(b, PEAL_CLOSED, 0);
    CHECK_EQ(number_at(held[1].data), 1);
    OK(peal_release(b->queue, &held[0]));
    OK(peal_release(b->queue, &held[1]));
    EXPECT_NUMBER(b, 11);
}

static void echo(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    (void)context;
    if (event->kind == PEAL_MESSAGE)
        OK(peal_send_copy(local, event->channel, event->data, event->length, 0, PEAL_QUIET));
}

PAIR_TEST(pool, a_handler_and_a_queue_share_one_pool_of_two_buffers, POOLED, .config.pool_buffers = 2,
          .config.pool_channels = 2)
{
    struct end near, far;

    pair_add_channel(pair, PAIR_OPTIONS(.b = {.flags = PEAL_SHARED_POOL, .handler = echo}), &near, &far);
    for (uint64_t i = 0; i < 50; i++) {
        OK(send_number(&near, i, PEAL_QUIET));
        OK(send_number(a, ~i, PEAL_QUIET));
        EXPECT_NUMBER(&near, i);
        EXPECT_NUMBER(b, ~i);
    }
}

PAIR_TEST(pool, a_write_with_immediate_data_takes_a_buffer_and_returns_it, POOLED, .config.pool_buffers = 1)
{
    const struct peal_remote remote = end_import(a, end_alloc(b, 8, REMOTE_ALL));

    for (uint32_t i = 0; i < 5; i++) {
        const struct peal_op op = {PEAL_WRITE,       PEAL_IMMEDIATE | PEAL_QUIET,
                                   .remote = remote, .data = "hi",
                                   .length = 2,      .immediate = i};
        OK(peal_submit(a->queue, &op, 1, NULL));
        const struct peal_completion event = EXPECT(b, PEAL_MESSAGE, 0);
        CHECK_EQ(event.immediate, i);
        CHECK_EQ(event.flags, PEAL_HAS_IMMEDIATE | PEAL_WRITTEN);
        CHECK(!event.data);
        OK(peal_release(b->queue, &event));
    }
}

PAIR_TEST(pool, what_it_cannot_do_is_refused_by_name, POOLED, .config.pool_buffers = 2)
{
    struct peal_channel channel;

    CHECK_REFUSED(peal_prepare(b->runtime, PEAL_CHANNEL_OPTIONS(.flags = PEAL_SHARED_POOL, .queue = b->queue),
                               &channel),
                  ENOSPC, "pool_channels");
    CHECK_REFUSED(peal_prepare(b->runtime, PEAL_CHANNEL_OPTIONS(.flags = PEAL_SHARED_POOL), &channel), EINVAL,
                  "queue or a handler");
    CHECK_REFUSED(peal_prepare(b->runtime,
                               PEAL_CHANNEL_OPTIONS(.flags = PEAL_SHARED_POOL, .queue = b->queue,
                                                    .receive_size = 8 * KIB),
                               &channel),
                  EINVAL, "receive_size");
    CHECK_DELIVERS(a);

    struct peal_runtime *other =
        RUNTIME(.pool_buffers = 2, .pool_channels = 3, .transport.qp_type = PEAL_QP_RC);
    CHECK_REFUSED(
        peal_prepare(other, PEAL_CHANNEL_OPTIONS(.flags = PEAL_SHARED_POOL, .handler = echo), &channel),
        EINVAL, "pool_channels is 3");
    peal_close(other);
}

/* With no spare buffers, each of the last channels gets a message only if each reservation has its buffer. */
Test(pool, closes_with_messages_in_flight_leave_it_whole)
{
    enum {
        AT_ONCE = 50
    };
    /* A run of only some variants is one that must be short. */
    const long closes = getenv("PEAL_TEST_VARIANTS") ? 2 * AT_ONCE : 10000;
    struct end near[AT_ONCE + 1], far[AT_ONCE + 1];
    struct pair pair;

    pair_open(&pair, (struct variant){"ring", .spin = false},
              PAIR_OPTIONS(.config = {.pool_buffers = 2 * AT_ONCE,
                                      .pool_channels = 2 * AT_ONCE,
                                      .receive_size = 64,
                                      .send_depth = 4,
                                      .receive_depth = 4,
                                      .close_timeout_ns = 100 * PEAL_MILLISECOND},
                           .a.transport.qp_type = PEAL_QP_RC, .b.transport.qp_type = PEAL_QP_RC));
    for (long left = closes; left > 0; left -= AT_ONCE) {
        for (size_t i = 0; i < AT_ONCE; i++)
            pair_add_channel(&pair, pooled, &near[i], &far[i]);
        for (size_t i = 0; i < AT_ONCE; i++) {
            for (size_t j = 0; j < i % 4; j++)
                OK(send_number(&near[i], j, PEAL_QUIET));
            peal_flush(pair.a.queue);
            OK(peal_disconnect(pair.b.runtime, far[i].channel, 0));
            peal_disconnect(pair.a.runtime, near[i].channel, 0);
        }
        end_drop_until_closed(&pair.b, AT_ONCE);
        end_drop_until_closed(&pair.a, AT_ONCE);
        end_step(&pair.b);
    }

    void *seen[2 * AT_ONCE];
    for (size_t i = 0; i < COUNT_OF(seen); i++) {
        struct peal_channel_options options = {
            .size = sizeof options, .flags = PEAL_SHARED_POOL, .queue = pair.b.queue};
        far[0] = pair.b;
        near[0] = pair.a;
        AWAIT(peal_prepare(pair.b.runtime, &options, &far[0].channel) == 0, end_step(&pair.b));
        OK(peal_prepare(pair.a.runtime, NULL, &near[0].channel));
        end_handshake(&near[0], &far[0]);
        OK(send_number(&near[0], i, PEAL_QUIET));
        seen[i] = EXPECT(&pair.b, PEAL_MESSAGE, 0).data;
    }
    for (size_t i = 0; i < COUNT_OF(seen); i++)
        CHECK_EQ(number_at(seen[i]), i);
    pair_close(&pair);
}
