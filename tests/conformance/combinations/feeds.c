/* Feeds beside tasks, tickets, descriptors, the calls for channels, and forks. */
#include "tests/conformance/common.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    TICKS = 50,
};

/* A child that is forked later keeps its parent's. */
static const char *here(void)
{
    static char address[64];

    if (!*address)
        snprintf(address, sizeof address, "shm://combined-%d", getpid());
    return address;
}

static struct peal_feed *open_feed(const struct end *end)
{
    struct peal_feed *feed;

    OK(peal_feed_open(end->runtime, here(), NULL, &feed));
    return feed;
}

#define SUBSCRIBE(end, ...) subscribe((end), PEAL_SUBSCRIPTION_OPTIONS(.poller = (end)->poller, __VA_ARGS__))
static struct peal_channel subscribe(const struct end *end, const struct peal_subscription_options *options)
{
    struct peal_channel subscription;

    OK(peal_subscribe(end->runtime, here(), options, &subscription));
    return subscription;
}

#define START(end, ...) start((end), PEAL_TASK_OPTIONS(.poller = (end)->poller, __VA_ARGS__))
static struct peal_task start(const struct end *end, const struct peal_task_options *options)
{
    struct peal_task task;

    OK(peal_task_start(end->runtime, options, &task));
    return task;
}

struct ticker {
    struct peal_feed *feed;
    uint64_t published;
};

static int publish_next(struct peal_queue *local, void *context)
{
    struct ticker *ticker = context;
    void *data;

    (void)local;
    if (ticker->published == TICKS)
        return 0;
    OK(peal_feed_claim(ticker->feed, sizeof ticker->published, &data));
    ticker->published++;
    memcpy(data, &ticker->published, sizeof ticker->published);
    CHECK_EQ(peal_feed_commit(ticker->feed, sizeof ticker->published), ticker->published);
    return 0;
}

struct reader {
    const struct end *end;
    struct peal_completion held;
    atomic_uint taken;
    atomic_bool is_closed;
};

static int release_held(struct peal_queue *local, void *context)
{
    struct reader *reader = context;

    CHECK_EQ(number_at(reader->held.data), ++reader->taken);
    if (reader->taken == TICKS)
        OK(peal_unsubscribe(reader->end->runtime, reader->held.channel));
    OK(peal_release(local, &reader->held));
    return 0;
}

static void hold_for_a_timer(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    struct reader *reader = context;

    if (event->kind == PEAL_CLOSED) {
        CHECK(event->status == 0 && event->position == TICKS);
        reader->is_closed = true;
        return;
    }
    OK(peal_keep(local, event));
    reader->held = *event;
    START(reader->end, .function = release_held, .context = reader, .delay_ns = 100 * PEAL_MICROSECOND);
}

/* The subscription has one buffer, so each message waits for the task that releases the one before. */
PAIR_TEST(feeds, one_task_publishes_and_others_release_and_leave)
{
    struct ticker ticker = {open_feed(a), 0};
    struct reader reader = {.end = b};

    SUBSCRIBE(b, .handler = hold_for_a_timer, .context = &reader, .receive_depth = 1);
    const struct peal_task task =
        START(a, .function = publish_next, .context = &ticker, .period_ns = 200 * PEAL_MICROSECOND);
    AWAIT(reader.is_closed, end_step(a));
    OK(peal_task_stop(a->runtime, task, PATIENCE_NS));
}

static int count_call(struct peal_queue *local, void *context)
{
    (void)local;
    ++*(atomic_uint *)context;
    return 0;
}

static void expect_tick(struct end *end, uint64_t number)
{
    const struct peal_completion message = EXPECT(end, PEAL_MESSAGE, 0);

    CHECK_EQ(number_at(message.data), number);
    OK(peal_release(end->queue, &message));
}

PAIR_TEST(feeds, a_subscription_and_a_task_take_nothing_from_each_other, .config.max_tasks = 1)
{
    struct ticker ticker = {open_feed(a), 0};
    atomic_uint calls = 0;
    const struct peal_task distant =
        START(b, .function = count_call, .context = &calls, .delay_ns = 100 * PATIENCE_NS);
    const struct peal_channel subscription = SUBSCRIBE(b, .queue = b->queue);

    EXPECT_NOTHING(b);
    publish_next(NULL, &ticker);
    expect_tick(b, 1);
    OK(peal_task_stop(b->runtime, distant, PATIENCE_NS));
    EXPECT_NOTHING(b);
    publish_next(NULL, &ticker);
    expect_tick(b, 2);

    const struct peal_task timer =
        START(b, .function = count_call, .context = &calls, .period_ns = PEAL_MILLISECOND);
    AWAIT(calls > 5, end_step(b));
    OK(peal_unsubscribe(b->runtime, subscription));
    EXPECT(b, PEAL_CLOSED, 0);
    calls = 0;
    AWAIT(calls > 5, end_step(b));
    OK(peal_task_stop(b->runtime, timer, PATIENCE_NS));
}

PAIR_TEST(feeds, messages_wait_in_the_cache_behind_a_ticket_and_a_channels_messages)
{
    struct ticker ticker = {open_feed(a), 0};
    const struct peal_channel subscription = SUBSCRIBE(b, .queue = b->queue, .receive_depth = 4);
    uint64_t next[2] = {1, 1};

    for (uint64_t number = 1; number <= 10; number++) {
        publish_next(NULL, &ticker);
        DONE(a, send_number(a, number, 0));
        DONE(b, send_number(b, number, 0));
    }
    while (next[0] <= 10 || next[1] <= 10) {
        const struct peal_completion message = EXPECT(b, PEAL_MESSAGE, 0);

        CHECK_EQ(number_at(message.data), next[message.channel.id == subscription.id]++);
        OK(peal_release(b->queue, &message));
    }
}

static void publish_later(void *ticker)
{
    test_sleep(GLANCE_NS);
    publish_next(NULL, ticker);
}

Test(feeds, a_message_wakes_a_thread_that_sleeps_on_its_queues_descriptor)
{
    for (uint32_t direct = 0; direct < 2; direct++) {
        struct end end = END(.direct_pollers = direct);
        struct ticker ticker = {open_feed(&end), 0};
        struct pollfd queue = {(int)OK(peal_queue_fd(end.queue)), .events = POLLIN};
        struct peal_completion message;
        struct worker publisher;

        SUBSCRIBE(&end, .queue = end.queue);
        for (uint64_t number = 1; number <= 2; number++) {
            worker_start(&publisher, publish_later, &ticker);
            while (OK(peal_reap(end.queue, &message, 1, 0)) == 0)
                if (OK(peal_queue_arm(end.queue)) == 0)
                    CHECK_EQ(poll(&queue, 1, PATIENCE_NS / PEAL_MILLISECOND), 1);
            CHECK_EQ(message.number, number);
            worker_join(&publisher, NULL);
        }
        peal_close(end.runtime);
    }
}

PAIR_TEST(feeds, the_calls_for_channels_and_those_for_subscriptions_refuse_each_others)
{
    struct ticker ticker = {open_feed(a), 0};
    const struct peal_channel subscription = SUBSCRIBE(b, .queue = b->queue);
    const struct memory own = end_alloc(b, 8, PEAL_REMOTE_WRITE);
    struct peal_window window;
    struct peal_token token;
    struct peal_flow flow;
    void *data;

    CHECK_REFUSED(peal_claim(b->queue, subscription, 8, &data), ENOTCONN, "subscription");
    CHECK_REFUSED(peal_receive(b->queue, subscription, whole(own), 0, 0), ENOTCONN, "subscription");
    CHECK_REFUSED(peal_channel_flow(b->runtime, subscription, &flow), ENOTCONN, "subscription");
    CHECK_REFUSED(peal_export_token(b->runtime, subscription, whole(own), &token), ENOTCONN, "subscription");
    CHECK_REFUSED(peal_window_alloc(b->runtime, subscription, &window, 1), ENOTCONN, "subscription");
    CHECK_REFUSED(peal_private_data(b->runtime, subscription, NULL, 0), ENOTCONN, "subscription");
    CHECK_REFUSED(peal_disconnect(b->runtime, subscription, 0), ENOTCONN, "subscription");
    CHECK_REFUSED(peal_write_copy(b->queue, peal_remote_of(subscription, 1), 0, "x", 1, 0, 0), ESTALE,
                  "remote");
    CHECK_REFUSED(peal_skip(b->queue, b->channel), ENOTCONN, "subscription");
    CHECK_REFUSED(peal_unsubscribe(b->runtime, b->channel), ENOTCONN, "subscription");
    publish_next(NULL, &ticker);
    expect_tick(b, 1);
    CHECK_DELIVERS(a);
}

static void touch(void *byte)
{
    CHECK_EQ(setrlimit(RLIMIT_CORE, &(struct rlimit){0}), 0);
    signal(SIGSEGV, SIG_DFL);
    *(volatile uint8_t *)byte = 0xff;
}

Test(feeds, a_forked_child_faults_on_a_held_message_and_on_a_claim)
{
    struct end end = END(.direct_pollers = 1);
    struct ticker ticker = {open_feed(&end), 0};
    void *claimed;

    SUBSCRIBE(&end, .queue = end.queue);
    publish_next(NULL, &ticker);
    CHECK_EQ(child_join(child_start(touch, EXPECT(&end, PEAL_MESSAGE, 0).data)), -SIGSEGV);
    OK(peal_feed_claim(ticker.feed, 8, &claimed));
    CHECK_EQ(child_join(child_start(touch, claimed)), -SIGSEGV);
    peal_close(end.runtime);
}

static void subscribe_until_closed(void *unused)
{
    struct end end = END(.direct_pollers = 1);

    (void)unused;
    SUBSCRIBE(&end, .queue = end.queue, .flags = PEAL_FROM_OLDEST);
    expect_tick(&end, 1);
    EXPECT(&end, PEAL_CLOSED, -ESHUTDOWN);
    peal_close(end.runtime);
}

static void linger(void *unused)
{
    (void)unused;
    pause();
}

Test(feeds, one_forked_child_subscribes_and_another_does_not_keep_the_address)
{
    struct end end = END(.direct_pollers = 1);
    struct ticker ticker = {open_feed(&end), 0};

    publish_next(NULL, &ticker);
    const pid_t subscriber = child_start(subscribe_until_closed, NULL);
    AWAIT(peal_feed_subscribers(ticker.feed) == 1, continue);

    const pid_t lingerer = child_start(linger, NULL);
    peal_feed_close(ticker.feed);
    CHECK_EQ(child_join(subscriber), 0);
    AWAIT(peal_feed_open(end.runtime, here(), NULL, &ticker.feed) == 0, continue);
    kill(lingerer, SIGKILL);
    CHECK_EQ(child_join(lingerer), -SIGKILL);
    peal_close(end.runtime);
}
