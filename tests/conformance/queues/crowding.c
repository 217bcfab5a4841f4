/* With a queue of the default size, stalled channels take no room from a healthy one, however many. */
#include "tests/conformance/common.h"

enum {
    DEPTH = 1024, /* the defaults of a queue and of a channel */
    CHANNEL_CAP = DEPTH / 4,
    CREDITS = 64,
    FEW = DEPTH / CHANNEL_CAP, /* enough to fill a queue */
    MANY = 300,
    HEALTHY = 4,
    ORDERS = 2 * CREDITS + 8, /* so that a healthy channel needs its credits back */
    SMALL_BUFFER = 64,
};

static struct end near[MANY + HEALTHY], far[MANY + HEALTHY];

static size_t many(void)
{
    return test_on_nic() ? 20 : MANY;
}

static void check_answers(struct end *client)
{
    for (uint64_t i = 0; i < ORDERS; i++) {
        OK(send_number(client, i, PEAL_QUIET));
        EXPECT_NUMBER(client, i);
    }
}

/* Every other reply is quiet. Only the channels with a tag are slow. */
static void echo(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    (void)context;
    if (event->kind != PEAL_MESSAGE)
        return;

    const uint32_t flags = number_at(event->data) % 2 ? 0 : PEAL_QUIET;
    const int64_t result = peal_send_copy(local, event->channel, event->data, event->length, 0, flags);
    if (result < 0 && (result != -EAGAIN || !event->tag))
        FAIL("an echo was refused with %d: %s", (int)result, peal_error());
}

/* A slow client's replies go to a queue that nobody reaps. Together they ask for more than can ever wait. */
static void serve_beside_slow_clients(struct pair *pair, size_t count)
{
    const size_t requests = 2 + (DEPTH + DEPTH / 2) / count + 1;
    struct peal_queue *unreaped = with_new_queue(&pair->a).queue;

    for (size_t i = 0; i < count; i++) {
        pair_add_channel(
            pair,
            PAIR_OPTIONS(.a = {.queue = unreaped, .receive_depth = 2, .receive_size = SMALL_BUFFER},
                         .b = {.handler = echo, .tag = 1, .receive_size = SMALL_BUFFER}),
            &near[i], &far[i]);
    }
    for (size_t sent = 0; sent < requests; sent++)
        for (size_t i = 0; i < count; i++)
            AWAIT(send_number(&near[i], sent, PEAL_QUIET) > 0, end_step(&pair->a));
    /* The clients may be on the server's poller, whose count then has their replies too. */
    const bool is_shared = pair->variant.one_runtime && !pair->variant.direct;
    AWAIT(end_poller_info(&pair->b).messages >= count * (requests + (is_shared ? 2 : 0)), end_step(&pair->a));
    check_answers(&pair->a);
    for (size_t i = 0; i < count; i++)
        drop_stuck_sends(&far[i]);
}

PAIR_TEST(crowding, a_server_answers_beside_a_few_slow_clients, .b.handler = echo)
{
    serve_beside_slow_clients(pair, FEW);
}

PAIR_TEST(crowding, a_server_answers_beside_many_slow_clients, .b.handler = echo)
{
    serve_beside_slow_clients(pair, many());
}

/* The stopped subscribers come first, so that they have the first pick of any room. */
static void publish_beside_stopped_subscribers(struct pair *pair, size_t stopped)
{
    const size_t count = stopped + HEALTHY;
    struct peal_queue *unreaped = with_new_queue(&pair->b).queue;
    struct peal_channel channels[COUNT_OF(near)];
    int64_t results[COUNT_OF(near)];
    size_t waiting = 0;

    for (size_t i = 0; i < count; i++) {
        pair_add_channel(pair,
                         PAIR_OPTIONS(.a = {.receive_depth = 1}, .b = {.queue = i < stopped ? unreaped : NULL,
                                                                       .receive_size = SMALL_BUFFER}),
                         &near[i], &far[i]);
        channels[i] = near[i].channel;
    }
    for (uint64_t number = 0; number < CREDITS + DEPTH / stopped + ORDERS; number++) {
        const struct peal_op send = {PEAL_SEND, .data = &number, .length = sizeof number};

        OK(peal_multicast(pair->a.queue, &send, channels, count, results));
        for (size_t i = 0; i < count; i++) {
            if (i < stopped && number >= CREDITS)
                waiting += results[i] != -EAGAIN;
            else if (results[i] < 0)
                FAIL("subscriber %zu was refused message %d with %d", i, (int)number, (int)results[i]);
            else
                DONE(&pair->a, results[i]);
        }
        for (int i = 0; i < HEALTHY; i++) {
            const struct peal_completion message = EXPECT(&pair->b, PEAL_MESSAGE, 0);
            CHECK_EQ(number_at(message.data), number);
            OK(peal_release(pair->b.queue, &message));
        }
    }
    CHECK(waiting <= stopped * CHANNEL_CAP && waiting <= DEPTH + DEPTH / 2);
    for (size_t i = 0; i < stopped; i++) {
        CHECK_EQ(results[i], -EAGAIN);
        drop_stuck_sends(&near[i]);
    }
}

/* With DC the stopped subscribers hold buffers of the pool, which has the default size here. */
PAIR_TEST(crowding, subscribers_lose_nothing_beside_a_few_that_stopped, .config.pool_channels = 64)
{
    publish_beside_stopped_subscribers(pair, FEW);
}

PAIR_TEST(crowding, subscribers_lose_nothing_beside_many_that_stopped, .config.pool_channels = 64)
{
    publish_beside_stopped_subscribers(pair, many());
}

struct eviction {
    struct peal_runtime *runtime;
    atomic_int accepted;
};

/* The message names a stalled channel, which gets all that fits and is then disconnected. */
static void flood_and_evict(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    struct eviction *eviction = context;

    if (event->kind != PEAL_MESSAGE)
        return;

    const struct peal_channel victim = {number_at(event->data)};
    eviction->accepted = 0;
    while (peal_send_copy(local, victim, "news", 4, 0, PEAL_QUIET) > 0)
        eviction->accepted++;
    peal_flush(local);
    OK(peal_disconnect(eviction->runtime, victim, 0));
}

/* The failures go to the poller's local queue, which on a ring poller has nobody to reap it. */
PAIR_TEST(crowding, a_handlers_failed_quiet_sends_use_nothing_up, .b.handler = echo)
{
    static struct eviction eviction;
    struct end control, evictor;

    eviction.runtime = b->runtime;
    pair_add_channel(pair, PAIR_OPTIONS(.b = {.handler = flood_and_evict, .context = &eviction}), &control,
                     &evictor);
    for (int i = 0; i < 2 * FEW; i++) {
        pair_add_channel(pair, PAIR_OPTIONS(.b.queue = b->queue, .no_events = true), near, far);
        OK(send_number(&control, far->channel.id, PEAL_QUIET));
        peal_flush(a->queue);
        end_drop_until_closed(b, 1);
        CHECK_EQ(eviction.accepted, CHANNEL_CAP);
    }
    check_answers(a);
}
