/* Buffers that the runtime posts are the application's from delivery until release. */
#include "tests/conformance/common.h"

PAIR_TEST(buffers, they_are_released_in_any_order_and_held_ones_never_change, .b.receive_depth = 4)
{
    struct peal_completion held[4];

    for (uint64_t i = 0; i < 30; i++)
        OK(send_number(a, i, PEAL_QUIET));
    for (size_t i = 0; i < COUNT_OF(held); i++)
        held[i] = EXPECT(b, PEAL_MESSAGE, 0);
    EXPECT_NOTHING(b);

    OK(peal_release(b->queue, &held[2]));
    for (uint64_t i = 4; i < 30; i++)
        EXPECT_NUMBER(b, i);
    CHECK_EQ(number_at(held[0].data), 0);
    CHECK_EQ(number_at(held[1].data), 1);
    CHECK_EQ(number_at(held[3].data), 3);
}

PAIR_TEST(buffers, only_the_holder_releases_and_only_once, .b.receive_depth = 2)
{
    const struct end other = with_new_queue(b);
    const struct peal_completion sent = DONE(b, send_number(b, 0, 0));

    DONE(a, send_number(a, 1, 0));
    const struct peal_completion message = EXPECT(b, PEAL_MESSAGE, 0);
    struct peal_completion invented = message;

    invented.buffer = UINT32_MAX;
    CHECK_EQ(peal_release(b->queue, &invented), -EINVAL);
    CHECK_EQ(peal_release(b->queue, &sent), -EINVAL);
    CHECK_EQ(peal_release(other.queue, &message), -EINVAL);
    OK(peal_release(b->queue, &message));
    CHECK_REFUSED(peal_release(b->queue, &message), EINVAL, "buffer");

    /* No refused release has earned the sender a credit. */
    for (uint64_t i = 0; i < 3; i++)
        OK(send_number(a, i, PEAL_QUIET));
    EXPECT(b, PEAL_MESSAGE, 0);
    EXPECT(b, PEAL_MESSAGE, 0);
    EXPECT_NOTHING(b);
    drop_stuck_sends(a);
}

PAIR_TEST(buffers, a_held_buffer_outlives_its_channel, .listened = true)
{
    struct end other_a;
    struct end other_b;

    DONE(a, send_number(a, 1234, 0));
    const struct peal_completion message = EXPECT(b, PEAL_MESSAGE, 0);
    OK(peal_disconnect(b->runtime, b->channel, 0));
    EXPECT(b, PEAL_CLOSED, 0);
    EXPECT(a, PEAL_CLOSED, -ESHUTDOWN);

    pair_add_channel(pair, NULL, &other_a, &other_b);
    for (int i = 0; i < 4; i++)
        CHECK_DELIVERS(&other_a);
    CHECK_EQ(number_at(message.data), 1234);
    OK(peal_release(b->queue, &message));
    CHECK_EQ(peal_release(b->queue, &message), -EINVAL);
}

PAIR_TEST(buffers, a_write_with_immediate_data_takes_one_until_released, .b.receive_depth = 1)
{
    const struct memory target = end_alloc(b, 8, PEAL_REMOTE_WRITE);
    struct peal_op op = {.kind = PEAL_WRITE,
                         .flags = PEAL_IMMEDIATE | PEAL_QUIET,
                         .remote = end_import(a, target),
                         .data = "abcdefg",
                         .length = 8};

    for (op.immediate = 1; op.immediate <= 2; op.immediate++)
        OK(peal_submit(a->queue, &op, 1, NULL));
    const struct peal_completion first = EXPECT(b, PEAL_MESSAGE, 0);
    CHECK_EQ(first.flags, PEAL_HAS_IMMEDIATE | PEAL_WRITTEN);
    CHECK_EQ(first.immediate, 1);
    CHECK(first.length == 8 && !first.data);
    CHECK(memcmp(target.bytes, op.data, 8) == 0);
    EXPECT_NOTHING(b);
    OK(peal_release(b->queue, &first));
    CHECK_EQ(EXPECT(b, PEAL_MESSAGE, 0).immediate, 2);
}

PAIR_TEST(buffers, more_releases_than_the_queues_depth_in_one_flush_all_return_their_credits,
          .config.queue_depth = 16, .b.receive_depth = 64)
{
    struct peal_completion held[64];
    /* A further flush by the receiver would hide a release that was left behind. */
    struct end sender = pair->variant.direct ? *a : alone(a);

    for (uint64_t i = 0; i < COUNT_OF(held); i++) {
        DONE(a, send_number(a, i, 0));
        held[i] = EXPECT(b, PEAL_MESSAGE, 0);
    }
    for (size_t i = 0; i < COUNT_OF(held); i++)
        OK(peal_release(b->queue, &held[i]));
    peal_flush(b->queue);
    for (uint64_t i = 0; i < COUNT_OF(held); i++)
        DONE(&sender, send_number(a, i, 0));
}

static void keep(struct peal_queue *local, const struct peal_completion *event, void *count)
{
    if (event->kind == PEAL_MESSAGE) {
        OK(peal_keep(local, event));
        ++*(size_t *)count;
    }
}

Test(buffers, closing_a_direct_queue_releases_those_that_its_handlers_kept)
{
    size_t kept = 0;
    struct pair pair;

    pair_open(&pair, (struct variant){.direct = true},
              PAIR_OPTIONS(.b = {.handler = keep, .context = &kept, .receive_depth = 2}));
    for (uint64_t i = 0; i < 4; i++)
        OK(send_number(&pair.a, i, PEAL_QUIET));
    AWAIT(kept == 2, end_step(&pair.a));
    end_idle(&pair.a, GLANCE_NS);
    CHECK_EQ(kept, 2);

    peal_queue_close(pair.b.queue);
    OK(peal_queue_open(pair.b.runtime, NULL, &pair.b.queue));
    AWAIT(kept == 4, end_step(&pair.a));
    pair_close(&pair);
}
