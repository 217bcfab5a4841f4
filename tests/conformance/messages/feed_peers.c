/* Feeds on shm:// whose other end dies, freezes, is a stranger or takes more than its share. */
#include "tests/conformance/messages/feeds.h"
#include "tests/support/process/census.h"
#include "tests/support/secret.h"

#include <signal.h>
#include <sys/resource.h>

Test(feeds, a_subscriber_maps_the_ring_read_only_for_good)
{
    struct end end = END(.direct_pollers = 1);
    int read_only = 0;
    char line[256];
    void *start;

    FEED(&end, .history = 4);
    SUBSCRIBE(&end, .queue = end.queue);

    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps)) {
        if (strstr(line, "r--s") && strstr(line, "memfd:peal") && sscanf(line, "%p", &start) == 1) {
            CHECK(mprotect(start, 1, PROT_READ | PROT_WRITE) == -1 && errno == EACCES);
            read_only++;
        }
    }
    fclose(maps);
    CHECK_EQ(read_only, 1);
    peal_close(end.runtime);
}

static void skip_on_a_nic(void)
{
    if (test_provider() != PEAL_PROVIDER_SHM)
        cr_skip_test("it takes seconds, and a feed uses no provider");
}

static void publish_and_wait(void *unused)
{
    struct end end = END(.direct_pollers = 1);

    (void)unused;
    publish(FEED(&end, .history = 8), 1, 5);
    test_sleep(3 * PATIENCE_NS);
}

static void lose_publisher(int signal, int64_t peer_timeout_ns, int status)
{
    for (each_variant(variant)) {
        here();
        const pid_t child = child_start(publish_and_wait, NULL);
        struct end end = END(.direct_pollers = variant->direct, .peer_timeout_ns = peer_timeout_ns,
                             .idle = variant->spin ? PEAL_IDLE_SPIN : PEAL_IDLE_ADAPTIVE);

        SUBSCRIBE(&end, .queue = end.queue, .flags = PEAL_AWAIT_PUBLISHER | PEAL_FROM_OLDEST,
                  .receive_depth = 1, .timeout_ns = PATIENCE_NS);
        expect_run(&end, 1, 4);
        const struct peal_completion last = hold(&end, 5);
        kill(child, signal);
        CHECK_EQ(EXPECT(&end, PEAL_CLOSED, status).position, last.number);
        kill(child, SIGKILL);
        CHECK_EQ(child_join(child), -SIGKILL);
        peal_close(end.runtime);
    }
}

Test(feeds, a_publisher_that_is_killed_is_noticed)
{
    lose_publisher(SIGKILL, 10 * PATIENCE_NS, -ECONNRESET);
}

Test(feeds, a_publisher_that_freezes_is_noticed, .init = skip_on_a_nic)
{
    lose_publisher(SIGSTOP, 500 * PEAL_MILLISECOND, -EHOSTDOWN);
}

Test(feeds, a_silent_publisher_is_not_taken_for_frozen, .init = skip_on_a_nic)
{
    struct end publisher = END(.peer_timeout_ns = 10 * PATIENCE_NS);
    struct end subscriber = END(.peer_timeout_ns = 500 * PEAL_MILLISECOND);
    struct peal_completion none;

    FEED(&publisher, .history = 1);
    SUBSCRIBE(&subscriber, .queue = subscriber.queue);
    CHECK_EQ(peal_reap(subscriber.queue, &none, 1, PEAL_SECOND), 0);
    peal_close(subscriber.runtime);
    peal_close(publisher.runtime);
}

static void subscribe_and_stop(void *unused)
{
    struct end end = END(.direct_pollers = 1);

    (void)unused;
    SUBSCRIBE(&end, .queue = end.queue, .flags = PEAL_AWAIT_PUBLISHER, .timeout_ns = PATIENCE_NS);
    raise(SIGSTOP);
}

/* Each pause lets the feed go quiet, so the stopped subscriber is sent more wake-ups than its socket holds.
 */
Test(feeds, a_stopped_or_killed_subscriber_harms_nobody, .init = skip_on_a_nic)
{
    here();
    const pid_t child = child_start(subscribe_and_stop, NULL);
    struct end end = END(.peer_timeout_ns = 10 * PATIENCE_NS);
    struct peal_feed *feed = FEED(&end, .history = 4);

    SUBSCRIBE(&end, .queue = end.queue);
    AWAIT(peal_feed_subscribers(feed) == 2, continue);
    for (uint64_t number = 1; number <= 350; number++) {
        test_sleep(3 * PEAL_MILLISECOND);
        publish(feed, number, number);
        expect_run(&end, number, number);
    }
    kill(child, SIGKILL);
    CHECK_EQ(child_join(child), -SIGKILL);
    AWAIT(peal_feed_subscribers(feed) == 1, continue);
    publish(feed, 351, 351);
    expect_run(&end, 351, 351);
    peal_close(end.runtime);
}

static int greedy_pipe[2];

static void report(int count)
{
    CHECK_EQ(write(greedy_pipe[1], &count, sizeof count), sizeof count);
}

static int hear_report(void)
{
    int count = 0;

    CHECK_EQ(read(greedy_pipe[0], &count, sizeof count), sizeof count);
    return count;
}

/* Reports how many places it took. Each that it loses must say why, and the rest must go on. */
static void take_every_place(void *displaced)
{
    struct end end = END(.direct_pollers = 1, .peer_timeout_ns = 10 * PATIENCE_NS);
    int held = 0;
    int result;

    while (
        (result = peal_subscribe(end.runtime, here(),
                                 PEAL_SUBSCRIPTION_OPTIONS(.queue = end.queue, .flags = PEAL_AWAIT_PUBLISHER,
                                                           .receive_depth = 1, .timeout_ns = PATIENCE_NS),
                                 &end.channel)) == 0)
        held++;
    CHECK_REFUSED(result, ECONNREFUSED, "has its share");
    report(held);
    for (int left = *(const int *)displaced; left > 0; left--, held--)
        EXPECT(&end, PEAL_CLOSED, -ENOSPC);
    report(held);
    for (; held > 0; held--)
        hold(&end, 1);
}

static pid_t start_greedy(int displaced)
{
    here();
    OK(pipe(greedy_pipe));

    const pid_t child = child_start(take_every_place, &displaced);
    close(greedy_pipe[1]);
    return child;
}

Test(feeds, a_process_that_takes_every_place_gives_up_half_to_a_newcomer)
{
    const pid_t child = start_greedy(3);
    struct end end = END(.max_channels = 6);
    struct peal_feed *feed = FEED(&end, .history = 4);

    CHECK_EQ(hear_report(), 6);
    for (int i = 0; i < 3; i++)
        SUBSCRIBE(&end, .queue = end.queue);
    CHECK_REFUSED(
        peal_subscribe(end.runtime, here(), PEAL_SUBSCRIPTION_OPTIONS(.queue = end.queue), &end.channel),
        ECONNREFUSED, "has its share");
    CHECK_EQ(hear_report(), 3);
    CHECK_EQ(peal_feed_subscribers(feed), 6);
    publish(feed, 1, 1);
    for (int i = 0; i < 3; i++)
        hold(&end, 1);
    CHECK_EQ(child_join(child), 0);
    peal_close(end.runtime);
}

Test(feeds, subscribers_leave_half_of_the_publishers_descriptors)
{
    const pid_t child = start_greedy(1);
    struct end end = END(.direct_pollers = 1);
    struct rlimit limit;

    OK(getrlimit(RLIMIT_NOFILE, &limit));
    limit.rlim_cur = 2 * ((rlim_t)census_descriptors() + 16);
    OK(setrlimit(RLIMIT_NOFILE, &limit));

    struct peal_feed *feed = FEED(&end, .history = 4);
    CHECK_EQ(hear_report(), limit.rlim_cur / 2);
    SUBSCRIBE(&end, .queue = end.queue);
    CHECK_EQ(hear_report(), limit.rlim_cur / 2 - 1);
    publish(feed, 1, 1);
    expect_run(&end, 1, 1);
    CHECK_EQ(child_join(child), 0);
    peal_close(end.runtime);
}

struct inheritance {
    struct end *end;
    struct peal_feed *feed;
    struct peal_channel subscription;
};

static void use_the_parents(void *argument)
{
    struct inheritance *parents = argument;

    CHECK_REFUSED(peal_publish(parents->feed, NULL, 0), ECHILD, "parent");
    CHECK_REFUSED(peal_feed_subscribers(parents->feed), ECHILD, "parent");
    CHECK_REFUSED(peal_skip(parents->end->queue, parents->subscription), ECHILD, "parent");
    CHECK_REFUSED(peal_unsubscribe(parents->end->runtime, parents->subscription), ECHILD, "parent");
    CHECK_REFUSED(peal_subscribe(parents->end->runtime, here(), NULL, NULL), ECHILD, "parent");
    peal_feed_close(parents->feed);
}

Test(feeds, a_forked_child_cannot_touch_its_parents)
{
    struct end end = END(.direct_pollers = 1);
    struct inheritance parents = {.end = &end, .feed = FEED(&end, .history = 4)};

    parents.subscription = SUBSCRIBE(&end, .queue = end.queue);
    CHECK_EQ(child_join(child_start(use_the_parents, &parents)), 0);
    publish(parents.feed, 1, 1);
    expect_run(&end, 1, 1);
    peal_close(end.runtime);
}

Test(feeds, only_holders_of_the_publishers_secret_subscribe)
{
    static const struct {
        const char *publisher, *subscriber, *cause;
    } cases[] = {
        {SECRET, SECRET, NULL},
        {SECRET, OTHER_SECRET, "another secret"},
        {SECRET, NULL, "secret_file, and the client has none"},
        {NULL, SECRET, "secret_file, and the listener has none"},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct end publisher = end_with_secret(cases[i].publisher);
        struct end subscriber = end_with_secret(cases[i].subscriber);
        struct peal_feed *feed = FEED(&publisher, .history = 4);
        const int result =
            peal_subscribe(subscriber.runtime, here(), PEAL_SUBSCRIPTION_OPTIONS(.queue = subscriber.queue),
                           &subscriber.channel);

        if (cases[i].cause)
            CHECK_REFUSED(result, EACCES, cases[i].cause);
        CHECK_EQ(peal_feed_subscribers(feed), !cases[i].cause);
        publish(feed, 1, 1);
        expect_run(&subscriber, 1, !cases[i].cause);
        peal_close(subscriber.runtime);
        peal_close(publisher.runtime);
    }
}
