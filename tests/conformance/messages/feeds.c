/* Feeds on shm://. End a publishes and end b subscribes, unless a test says otherwise. */
#include "tests/conformance/messages/feeds.h"

#include "tests/support/process/census.h"

#include <poll.h>

static void expect_missed(struct end *end, uint64_t first, uint64_t last)
{
    const struct peal_completion gap = EXPECT(end, PEAL_MISSED, 0);

    CHECK_EQ(gap.number, first);
    CHECK_EQ(gap.length, last - first + 1);
}

static struct peal_poller_info poller_info(const struct end *end)
{
    struct peal_poller_info info = {.size = sizeof info};

    OK(peal_poller_info(end->runtime, end->poller ? end->poller : 1, &info));
    return info;
}

PAIR_TEST(feeds, a_claim_is_seen_only_once_it_is_committed)
{
    struct peal_feed *feed = FEED(a, .history = 2, .message_size = 64);
    void *data;

    SUBSCRIBE(b, .queue = b->queue);
    CHECK_REFUSED(peal_feed_claim(feed, 65, &data), EMSGSIZE, "message_size");
    CHECK_REFUSED(peal_feed_claim(feed, 8, NULL), EINVAL, "NULL");
    for (uint64_t number = 1; number < 9; number += 2) {
        CHECK_REFUSED(peal_feed_commit(feed, 8), ENOENT, "claim");
        OK(peal_feed_claim(feed, 32, &data));
        memcpy(data, &number, sizeof number);
        if (number == 5)
            EXPECT_NOTHING(b);
        CHECK_REFUSED(peal_feed_commit(feed, 33), EMSGSIZE, "claim was for 32");
        CHECK_EQ(peal_feed_commit(feed, sizeof number), number);
        OK(peal_feed_claim(feed, 64, &data));
        memset(data, 0xff, 64);
        expect_run(b, number, number);
        publish(feed, number + 1, number + 1);
        expect_run(b, number + 1, number + 1);
    }
}

PAIR_TEST(feeds, messages_of_every_size_arrive_whole_and_numbered)
{
    static uint8_t bytes[8 * KIB + 2];
    struct peal_feed *feed = FEED(a, .history = 3, .message_size = sizeof bytes - 1);
    const struct peal_channel subscription = SUBSCRIBE(b, .queue = b->queue, .tag = 7);
    uint64_t number = 0;

    for (each_boundary(size, 8 * KIB)) {
        pattern_fill(bytes, size, size);
        CHECK_EQ(peal_publish(feed, bytes, size), ++number);

        const struct peal_completion message = EXPECT(b, PEAL_MESSAGE, 0);
        CHECK(message.channel.id == subscription.id && message.tag == 7 && message.number == number);
        CHECK(message.length == size && (uintptr_t)message.data % 64 == 0);
        CHECK_PATTERN(message.data, size, size);
        OK(peal_release(b->queue, &message));
        CHECK_REFUSED(peal_release(b->queue, &message), EINVAL, "released already");
    }
    CHECK_REFUSED(peal_publish(feed, bytes, sizeof bytes), EMSGSIZE, "message_size");
    CHECK_REFUSED(peal_publish(feed, NULL, 1), EINVAL, "NULL");
    CHECK_EQ(peal_publish(feed, NULL, 0), number + 1);
    CHECK_EQ(EXPECT(b, PEAL_MESSAGE, 0).length, 0);
    CHECK_DELIVERS(b);
}

static void check_timestamps(struct pair *pair, struct end *a, struct end *b)
{
    struct peal_feed *feed = FEED(a, .history = 4);

    (void)pair;
    SUBSCRIBE(b, .queue = b->queue, .receive_depth = 1);
    for (uint64_t number = 1; number <= 2; number++) {
        const uint64_t before_ns = (uint64_t)test_now_ns();
        publish(feed, number, number);

        const struct peal_completion message = EXPECT(b, PEAL_MESSAGE, 0);
        CHECK_EQ(message.flags, PEAL_HAS_NUMBER | PEAL_HAS_TIMESTAMP);
        CHECK(message.timestamp_ns >= before_ns && message.timestamp_ns <= (uint64_t)test_now_ns());
        OK(peal_release(b->queue, &message));
    }
}

Test(feeds, a_message_has_the_time_at_which_it_was_read)
{
    if (test_on_rc())
        cr_skip_test("not every NIC has timestamps, and a feed uses no provider");
    run_on_each_variant(check_timestamps, PAIR_OPTIONS(.config.flags = PEAL_TIMESTAMPS));
}

PAIR_TEST(feeds, each_subscriber_gets_every_message_whatever_the_others_do)
{
    struct peal_feed *feed = FEED(a, .history = 16);
    struct end stalled = with_new_queue(b);
    struct end other = with_new_queue(b);

    SUBSCRIBE(&stalled, .queue = stalled.queue, .receive_depth = 1);
    SUBSCRIBE(&other, .queue = other.queue);
    SUBSCRIBE(b, .queue = b->queue);
    SUBSCRIBE(a, .queue = a->queue);
    CHECK_EQ(peal_feed_subscribers(feed), 4);
    for (uint64_t first = 1; first < 200; first += 16) {
        publish(feed, first, first + 15);
        expect_run(a, first, first + 15);
        expect_run(b, first, first + 15);
        expect_run(&other, first, first + 15);
    }
}

PAIR_TEST(feeds, a_late_subscriber_starts_at_the_next_or_at_the_oldest)
{
    struct peal_feed *feed = FEED(a, .history = 10);

    publish(feed, 1, 25);
    SUBSCRIBE(a, .queue = a->queue);
    SUBSCRIBE(b, .queue = b->queue, .flags = PEAL_FROM_OLDEST);
    expect_run(b, 16, 25);
    EXPECT_NOTHING(a);
    publish(feed, 26, 26);
    expect_run(a, 26, 26);
    expect_run(b, 26, 26);
}

PAIR_TEST(feeds, a_lapped_subscriber_is_told_exactly_what_it_missed)
{
    struct peal_feed *feed = FEED(a, .history = 8);

    SUBSCRIBE(b, .queue = b->queue, .receive_depth = 2);
    publish(feed, 1, 2);
    const struct peal_completion held[] = {hold(b, 1), hold(b, 2)};
    publish(feed, 3, 100);
    EXPECT_NOTHING(b);
    CHECK(number_at(held[0].data) == 1 && number_at(held[1].data) == 2);
    OK(peal_release(b->queue, &held[1]));
    expect_missed(b, 3, 92);
    expect_run(b, 93, 100);
    EXPECT_NOTHING(b);
}

PAIR_TEST(feeds, skipping_drops_even_what_the_queue_has_been_given)
{
    struct peal_feed *feed = FEED(a, .history = 1000);
    const struct peal_channel subscription = SUBSCRIBE(b, .queue = b->queue, .receive_depth = 16);

    OK(peal_skip(b->queue, subscription));
    publish(feed, 1, 500);
    expect_run(b, 1, 3);
    OK(peal_skip(b->queue, subscription));
    expect_missed(b, 4, 499);
    expect_run(b, 500, 500);

    /* Not behind; and then behind by less than its buffers hold. */
    OK(peal_skip(b->queue, subscription));
    publish(feed, 501, 505);
    end_idle(b, GLANCE_NS);
    OK(peal_skip(b->queue, subscription));
    expect_missed(b, 501, 504);
    expect_run(b, 505, 505);
    EXPECT_NOTHING(b);
    CHECK_REFUSED(peal_skip(a->queue, subscription), ENOTCONN, "this queue");
}

PAIR_TEST(feeds, a_close_comes_after_all_that_was_kept_and_a_restart_is_a_new_feed)
{
    struct peal_feed *feed = FEED(a, .history = 100);
    const struct peal_channel old = SUBSCRIBE(b, .queue = b->queue, .receive_depth = 4);

    publish(feed, 1, 100);
    peal_feed_close(feed);
    publish(FEED(a, .history = 100), 1, 3);
    expect_run(b, 1, 99);

    const struct peal_completion last = hold(b, 100);
    const struct peal_completion closed = EXPECT(b, PEAL_CLOSED, -ESHUTDOWN);
    CHECK(closed.channel.id == old.id && closed.position == 100);
    CHECK_REFUSED(peal_unsubscribe(b->runtime, old), ENOTCONN, "ended");
    CHECK(SUBSCRIBE(b, .queue = b->queue, .flags = PEAL_FROM_OLDEST).id != old.id);
    expect_run(b, 1, 3);
    CHECK_EQ(number_at(last.data), 100);
    OK(peal_release(b->queue, &last));
    CHECK_REFUSED(peal_release(b->queue, &last), EINVAL, "released already");
}

PAIR_TEST(feeds, leaving_and_closing_a_queue_give_everything_back)
{
    /* The pair's own link is mapped in the background, and must be counted. */
    CHECK_DELIVERS(a);
    CHECK_DELIVERS(b);

    struct peal_feed *feed = FEED(a, .history = 8);
    const int64_t mappings = census_peal_mappings();
    const struct peal_channel subscription = SUBSCRIBE(b, .queue = b->queue);
    struct end other = with_new_queue(b);

    SUBSCRIBE(&other, .queue = other.queue);
    publish(feed, 1, 4);
    expect_run(b, 1, 4);
    hold(&other, 1);
    peal_queue_close(other.queue);
    AWAIT(peal_feed_subscribers(feed) == 1, end_step(b));

    CHECK_REFUSED(peal_send_copy(b->queue, subscription, "x", 1, 0, 0), ENOTCONN, "channel");
    CHECK_REFUSED(peal_disconnect(b->runtime, subscription, 0), ENOTCONN, "channel");
    CHECK_REFUSED(peal_unsubscribe(b->runtime, b->channel), ENOTCONN, "subscription");
    OK(peal_unsubscribe(b->runtime, subscription));
    CHECK_REFUSED(peal_unsubscribe(b->runtime, subscription), ENOTCONN, "ending");
    CHECK_EQ(EXPECT(b, PEAL_CLOSED, 0).position, 4);
    CHECK_REFUSED(peal_skip(b->queue, subscription), ENOTCONN, "ended");
    AWAIT(peal_feed_subscribers(feed) == 0 && census_peal_mappings() <= mappings, end_step(b));
}

struct journal {
    struct peal_runtime *runtime;
    struct peal_feed *feed;
    struct peal_completion kept;
    uint32_t postponements;
    char text[128];
    atomic_bool is_closed;
};

static void act_on_number(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    struct journal *journal = context;
    char *end = strchr(journal->text, 0);

    if (event->kind == PEAL_CLOSED) {
        CHECK_EQ(number_at(journal->kept.data), 1);
        OK(peal_release(local, &journal->kept));
        sprintf(end, "closed %d at %d", event->status, (int)event->position);
        journal->is_closed = true;
        return;
    }
    sprintf(end, event->kind == PEAL_MISSED ? "%d+%d " : "%d ", (int)event->number, (int)event->length);
    if (event->kind == PEAL_MISSED)
        return;
    CHECK_EQ(number_at(event->data), event->number);
    if (event->number == 1) {
        OK(peal_keep(local, event));
        CHECK_REFUSED(peal_keep(local, event), EINVAL, "only once");
        journal->kept = *event;
    } else if (event->number == 2 && journal->postponements++ < 2) {
        OK(peal_postpone(local, event));
    } else if (event->number == 3) {
        OK(peal_release(local, event));
        publish(journal->feed, 5, 30);
    } else if (event->number == 24) {
        OK(peal_skip(local, event->channel));
    } else if (event->number == 30) {
        CHECK_REFUSED(peal_feed_open(journal->runtime, here(), NULL, &journal->feed), EDEADLK, "handler");
        CHECK_REFUSED(peal_subscribe(journal->runtime, here(), NULL, NULL), EDEADLK, "handler");
        peal_feed_close(journal->feed);
        OK(peal_unsubscribe(journal->runtime, event->channel));
        publish(journal->feed, 31, 31);
    }
}

PAIR_TEST(feeds, a_handler_keeps_postpones_publishes_skips_and_leaves)
{
    struct journal journal = {.runtime = b->runtime, .feed = FEED(a, .history = 8)};

    publish(journal.feed, 1, 4);
    SUBSCRIBE(b, .handler = act_on_number, .context = &journal, .flags = PEAL_FROM_OLDEST,
              .receive_depth = 2);
    AWAIT(journal.is_closed, end_step(b));
    cr_assert_str_eq(journal.text, "1 2 2 2 3 4+19 23 24 25+5 30 closed 0 at 30");
}

static void publish_at_close(struct peal_queue *local, const struct peal_completion *event, void *feed)
{
    (void)local;
    CHECK(event->kind == PEAL_CLOSED && event->status == 0);
    publish(feed, 1, 1);
}

Test(feeds, closing_a_runtime_ends_its_feeds_after_its_last_handler)
{
    for (each_variant(variant)) {
        struct end publisher = END(.direct_pollers = variant->direct);
        struct end subscriber = END(.direct_pollers = variant->direct);

        SUBSCRIBE(&publisher, .handler = publish_at_close, .context = FEED(&publisher, .history = 1));
        SUBSCRIBE(&subscriber, .queue = subscriber.queue);
        peal_close(publisher.runtime);
        expect_run(&subscriber, 1, 1);
        EXPECT(&subscriber, PEAL_CLOSED, -ESHUTDOWN);
        peal_close(subscriber.runtime);
    }
}

Test(feeds, any_poller_reads_for_any_queue)
{
    struct end end = END(.ring_pollers = 1, .direct_pollers = 1);
    struct end local = end;
    struct peal_feed *feed = FEED(&end, .history = 300);

    OK(peal_queue_open(end.runtime, PEAL_QUEUE_OPTIONS(.poller = 2), &local.queue));
    SUBSCRIBE(&end, .queue = end.queue, .poller = 2, .receive_depth = 3);
    SUBSCRIBE(&local, .queue = local.queue, .poller = 1, .receive_depth = 3);
    publish(feed, 1, 300);
    expect_run(&end, 1, 300);
    expect_run(&local, 1, 300);
    peal_close(end.runtime);
}

/* The heartbeat is too slow to stand in for a wake-up. */
Test(feeds, a_subscriber_of_a_quiet_feed_sleeps_without_naps_and_is_woken)
{
    for (uint32_t direct = 0; direct <= 1; direct++) {
        struct end publisher = END(.peer_timeout_ns = 10 * PATIENCE_NS);
        struct end subscriber = END(.direct_pollers = direct, .peer_timeout_ns = 10 * PATIENCE_NS);
        struct peal_feed *feed = FEED(&publisher, .history = 4);
        struct pollfd readable = {OK(peal_queue_fd(subscriber.queue)), POLLIN, 0};
        struct peal_completion none;

        SUBSCRIBE(&subscriber, .queue = subscriber.queue);
        for (uint64_t number = 1; number <= 3; number++) {
            bool is_still = false;
            AWAIT(is_still, {
                CHECK_EQ(peal_reap(subscriber.queue, &none, 1, 0), 0);
                const uint64_t sleeps = poller_info(&subscriber).sleeps;
                is_still = OK(peal_queue_arm(subscriber.queue)) == 0 && poll(&readable, 1, 20) == 0 &&
                           poller_info(&subscriber).sleeps == sleeps && (direct || sleeps > 0);
            });
            publish(feed, number, number);
            CHECK_EQ(poll(&readable, 1, PATIENCE_NS / PEAL_MILLISECOND), 1);
            expect_run(&subscriber, number, number);
        }
        peal_close(publisher.runtime);
        peal_close(subscriber.runtime);
    }
}

Test(feeds, bad_arguments_are_refused_by_name)
{
    struct end end = END(.max_channels = 1);
    struct end other = END(.direct_pollers = 1);
    struct peal_feed *feed;

#define OPEN(text, ...) peal_feed_open(end.runtime, (text), PEAL_FEED_OPTIONS(__VA_ARGS__), &feed)
#define JOIN(text, ...) \
    peal_subscribe(end.runtime, (text), PEAL_SUBSCRIPTION_OPTIONS(__VA_ARGS__), &end.channel)
    if (!test_on_rc()) {
        CHECK_REFUSED(OPEN("mcast://233.252.0.1:7000", .history = 1), ENODEV, "needs a runtime with a NIC");
        CHECK_REFUSED(JOIN("mcast://233.252.0.1:7000", .queue = end.queue), ENODEV,
                      "needs a runtime with a NIC");
    }
    CHECK_REFUSED(OPEN("rdma://127.0.0.1:0", .history = 1), EINVAL, "not a feed's address");
    CHECK_REFUSED(OPEN("shm://", .history = 1), EINVAL, "name");
    CHECK_REFUSED(OPEN(NULL, .history = 1), EINVAL, "NULL");
    CHECK_REFUSED(OPEN(here(), .flags = 1), EINVAL, "flags");
    CHECK_REFUSED(OPEN(here(), .history = UINT32_MAX), EINVAL, "history");
    CHECK_REFUSED(OPEN(here(), .message_size = MIB + 1), EINVAL, "message_size");
    CHECK_REFUSED(OPEN(here(), .history = 1 << 24, .message_size = MIB), ENOMEM, "memory");
    CHECK_REFUSED(peal_feed_open(end.runtime, here(), NULL, NULL), EINVAL, "NULL");
    CHECK_REFUSED(peal_publish(NULL, "x", 1), EINVAL, "NULL");

    /* A listener of the same name is no publisher. */
    OK(peal_listen(end.runtime, here(), PEAL_CHANNEL_OPTIONS(.queue = end.queue), NULL));
    CHECK_REFUSED(JOIN(here(), .queue = end.queue), ECONNREFUSED, "nobody is publishing");
    CHECK_REFUSED(JOIN(here(), .queue = end.queue, .flags = PEAL_AWAIT_PUBLISHER, .timeout_ns = GLANCE_NS),
                  ECONNREFUSED, "nobody is publishing");
    OK(peal_feed_open(end.runtime, here(), NULL, &feed));
    CHECK_REFUSED(OPEN(here(), .history = 1), EADDRINUSE, "publisher already");
    CHECK_REFUSED(JOIN(here(), .tag = 0), EINVAL, "queue or to a handler");
    CHECK_REFUSED(JOIN(here(), .queue = end.queue, .handler = publish_at_close), EINVAL, "name one");
    CHECK_REFUSED(JOIN(here(), .queue = other.queue), EINVAL, "another runtime's");
    CHECK_REFUSED(JOIN(here(), .queue = end.queue, .flags = 4), EINVAL, "flags");
    CHECK_REFUSED(JOIN(here(), .queue = end.queue, .poller = 2), EINVAL, "poller");
    CHECK_REFUSED(JOIN(here(), .queue = end.queue, .receive_depth = 40000), EINVAL, "receive_depth");
    OK(JOIN(here(), .queue = end.queue));
    CHECK_REFUSED(JOIN(here(), .queue = end.queue), ECONNREFUSED, "max_channels");
    peal_close(other.runtime);
    peal_close(end.runtime);
}
