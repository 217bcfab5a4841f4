/* A poller's own queue gets its rings to another poller when it first needs them. */
#include "tests/support/process/census.h"
#include "tests/unit/support/lab.h"

#include <stdatomic.h>

static const struct variant TWO_DIRECT = {.direct = true, .spin = true, .one_runtime = true};

Test(ring_pairs, a_direct_pollers_queue_gets_them_with_its_first_operation_on_another_poller)
{
    struct pair pair;
    struct end *a = &pair.a, *b = &pair.b;

    pair_open(&pair, TWO_DIRECT, NULL);
    CHECK_DELIVERS(a);
    CHECK_DELIVERS(b);
    CHECK_EQ(inside_ring_pairs(a->queue), 0);

    /* These go out by b's poller, and so come back to a. */
    for (uint64_t i = 0; i < 3; i++) {
        DONE(a, peal_send_copy(a->queue, b->channel, &i, sizeof i, 0, 0));
        CHECK_EQ(*(const uint64_t *)EXPECT(a, PEAL_MESSAGE, 0).data, i);
        CHECK_EQ(inside_ring_pairs(a->queue), 1);
    }
    CHECK_EQ(inside_ring_pairs(b->queue), 0);
    pair_close(&pair);
}

Test(ring_pairs, it_gets_them_too_with_a_channel_of_another_poller_whose_events_it_takes)
{
    struct pair pair;
    struct end near, far;

    pair_open(&pair, TWO_DIRECT, NULL);
    pair_add_channel(&pair, PAIR_OPTIONS(.a.poller = 2), &near, &far);
    CHECK_EQ(inside_ring_pairs(near.queue), 1);
    CHECK_DELIVERS(&far);
    CHECK_EQ(inside_ring_pairs(far.queue), 0);
    pair_close(&pair);
}

struct relay {
    struct peal_channel onward;
    _Atomic uint32_t before, after; /* the handler's ring pairs, around the last send */
    _Atomic uint32_t relayed;
};

static void pass_on(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    struct relay *relay = context;

    if (event->kind != PEAL_MESSAGE)
        return;
    relay->before = inside_ring_pairs(local);
    OK(peal_send_copy(local, relay->onward, event->data, event->length, 0, PEAL_QUIET));
    relay->after = inside_ring_pairs(local);
    relay->relayed++;
}

PAIR_TEST(ring_pairs, a_handler_gets_them_with_its_first_send_by_another_poller, .config.ring_pollers = 2)
{
    struct relay relay = {0};
    struct end relaying, source, onward, sink;

    pair_add_channel(pair, PAIR_OPTIONS(.a.poller = 2), &onward, &sink);
    relay.onward = onward.channel;
    pair_add_channel(pair, PAIR_OPTIONS(.a = {.poller = 1, .handler = pass_on, .context = &relay}), &relaying,
                     &source);
    for (uint64_t i = 0; i < 3; i++) {
        DONE(b, peal_send_copy(b->queue, source.channel, &i, sizeof i, 0, 0));

        const struct peal_completion message = EXPECT(b, PEAL_MESSAGE, 0);
        CHECK(message.channel.id == sink.channel.id && *(const uint64_t *)message.data == i);
        AWAIT(relay.relayed > i, continue);
        CHECK_EQ(relay.before, i > 0);
        CHECK_EQ(relay.after, 1);
    }
    OK(peal_disconnect(a->runtime, relaying.channel, 0));
    AWAIT_CLOSED(&relaying);
}

/* With a queue for the application too, which has no need of rings yet. */
static int64_t bytes_mapped_for(uint32_t pollers)
{
    const struct peal_config config = test_config((struct peal_config){.direct_pollers = pollers});
    const int64_t before = census_take().of[MAPPED_BYTES];
    struct peal_runtime *runtime;
    struct peal_queue *queue;

    OK(peal_open(&config, &runtime));
    OK(peal_queue_open(runtime, PEAL_QUEUE_OPTIONS(.flags = PEAL_WITH_RINGS), &queue));

    const int64_t bytes = census_take().of[MAPPED_BYTES] - before;
    peal_close(runtime);
    return bytes;
}

Test(ring_pairs, the_memory_of_idle_pollers_grows_with_their_number_and_not_its_square)
{
    /* The C library keeps the first control thread's stack and heap for the next. */
    bytes_mapped_for(32);
    bytes_mapped_for(2);

    const int64_t two = bytes_mapped_for(2);
    const int64_t each_of_few = (bytes_mapped_for(8) - two) / (8 - 2);
    const int64_t each_of_many = (bytes_mapped_for(32) - two) / (32 - 2);
    CHECK(each_of_few > 0);
    if (each_of_many > each_of_few + each_of_few / 10)
        FAIL("a poller maps %ld bytes among 32, and %ld among 8", each_of_many, each_of_few);
}
