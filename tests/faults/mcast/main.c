/* Feeds on mcast:// between two Soft-RoCE guests. Both run each scene: `main` publishes, and `peer`
 * subscribes. */
#include "tests/support/concurrent.h"
#include "tests/support/process/fibre.h"
#include "tests/support/rig/ticks.h"
#include "tests/support/secret.h"

#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define ADDRESS "mcast://233.252.0.1:7000"
#define MAIN_HOST "192.0.2.1"
#define NETEM(settings) "tc qdisc change dev lab0 root netem limit 100000 " settings

enum {
    LONGEST = 4096 - 24,
    SHORT = 64,
};

/* On a busy host a guest stands still for seconds, which the defaults would take for a dead peer. */
#define PATIENT_END(...)                                                        \
    END(.close_timeout_ns = PATIENCE_NS, .connect_timeout_ns = 3 * PATIENCE_NS, \
        .peer_timeout_ns = 3 * PATIENCE_NS, __VA_ARGS__)

static bool is_publisher;
static struct end end;
static struct peal_feed *feed;

static int run(char *const *words)
{
    pid_t child;

    CHECK_EQ(posix_spawnp(&child, words[0], NULL, NULL, words, environ), 0);
    return child_join(child);
}

static void shell(const char *command)
{
    if (run((char *const[]){"sh", "-c", (char *)command, NULL}) != 0)
        FAIL("this failed: %s", command);
}

static void meet(void)
{
    shell("lab-meet mcast");
}

static void open_feed(uint32_t history, uint32_t longest)
{
    OK(peal_feed_open(end.runtime, ADDRESS, PEAL_FEED_OPTIONS(.history = history, .message_size = longest),
                      &feed));
}

static void subscribe(struct end *subscriber, uint32_t flags)
{
    OK(peal_subscribe(
        subscriber->runtime, ADDRESS,
        PEAL_SUBSCRIPTION_OPTIONS(.flags = PEAL_AWAIT_PUBLISHER | flags, .queue = subscriber->queue),
        &subscriber->channel));
}

static void start(uint32_t history, uint32_t longest)
{
    if (is_publisher)
        open_feed(history, longest);
    else
        subscribe(&end, 0);
    meet();
}

static void finish(uint64_t last, const char *what)
{
    if (is_publisher)
        peal_feed_close(feed);
    else
        CHECK_EQ(EXPECT(&end, PEAL_CLOSED, -ESHUTDOWN).position, last);
    meet();
    printf("ok: mcast: %s\n", what);
}

/* The peer can send nothing meanwhile, so only the multicast itself can have brought its messages. */
static void multicast_reaches_both_hosts(void)
{
    if (is_publisher)
        CHECK_REFUSED(
            peal_feed_open(end.runtime, ADDRESS, PEAL_FEED_OPTIONS(.message_size = LONGEST + 1), &feed),
            EMSGSIZE, "MTU of 4096");
    start(16, LONGEST);
    if (is_publisher) {
        subscribe(&end, 0);
        CHECK_EQ(peal_feed_subscribers(feed), 2);
    } else {
        shell(NETEM("loss 100%"));
    }
    meet();
    if (is_publisher)
        ticks_publish(feed, LONGEST, 1, 5);
    ticks_expect(&end, LONGEST, 1, 5);
    shell(NETEM("loss 0%"));
    finish(5, "one send reaches both hosts");
    if (is_publisher)
        EXPECT(&end, PEAL_CLOSED, -ESHUTDOWN);
}

static void a_bad_network_does_not_show(void)
{
    const uint64_t count = 1000;

    shell(NETEM("loss 10% duplicate 10% delay 3ms reorder 25%"));
    start(count, SHORT);
    if (is_publisher) {
        ticks_publish(feed, SHORT, 1, count);
    } else {
        struct end late = PATIENT_END(.direct_pollers = 1);
        ticks_expect(&end, SHORT, 1, count);
        subscribe(&late, PEAL_FROM_OLDEST);
        ticks_expect(&late, SHORT, 1, count);
        peal_close(late.runtime);
    }
    meet();
    if (is_publisher)
        shell("tc -s qdisc show dev lab0 | grep -q 'dropped [1-9]'");
    finish(count, "loss, reordering and duplication do not show, to a late joiner either");
    shell(NETEM("loss 0% duplicate 0% delay 0ms reorder 0%"));
}

/* Nothing is published behind the outage, so only a beat can show the loss. */
static void an_outage_is_repaired_within_the_history(const char *begin, const char *cease, const char *what)
{
    start(16, SHORT);
    if (is_publisher) {
        shell(begin);
        ticks_publish(feed, SHORT, 1, 100);
        shell(cease);
    } else {
        ticks_expect_missed(&end, 1, 84);
        ticks_expect(&end, SHORT, 85, 100);
    }
    meet();
    finish(100, what);
}

static void publish_and_die(void)
{
    open_feed(16, SHORT);
    meet();
    ticks_publish(feed, SHORT, 1, 5);
    meet();
    raise(SIGKILL);
}

static void a_restart_is_heard(char *program)
{
    if (is_publisher) {
        CHECK_EQ(run((char *const[]){program, "victim", NULL}), -SIGKILL);
        open_feed(16, SHORT);
        ticks_publish(feed, SHORT, 1, 8);
    } else {
        start(0, 0);
        ticks_expect(&end, SHORT, 1, 5);
        meet();
        CHECK_EQ(EXPECT(&end, PEAL_CLOSED, -ECONNRESET).position, 5);
        subscribe(&end, PEAL_FROM_OLDEST);
        ticks_expect(&end, SHORT, 1, 8);
    }
    meet();
    finish(8, "a publisher that is killed and restarted is heard of, and followed");
}

/* The late subscriber gets its messages as repairs. */
static void a_secret_and_a_named_host_keep_strangers_out(void)
{
    struct end open = end;

    end = PATIENT_END(.secret_file = secret_file_with(SECRET));
    if (is_publisher) {
        open_feed(16, LONGEST - 40);
        ticks_publish(feed, LONGEST - 40, 1, 3);
    } else {
        int result;
        AWAIT((result = peal_subscribe(open.runtime, ADDRESS, PEAL_SUBSCRIPTION_OPTIONS(.queue = open.queue),
                                       &open.channel)) != -ECONNREFUSED,
              continue);
        CHECK_REFUSED(result, EACCES, MAIN_HOST " has a secret_file");
        OK(peal_subscribe(end.runtime, ADDRESS,
                          PEAL_SUBSCRIPTION_OPTIONS(.flags = PEAL_AWAIT_PUBLISHER | PEAL_FROM_OLDEST,
                                                    .queue = end.queue, .publisher_host = MAIN_HOST),
                          &end.channel));
        ticks_expect(&end, LONGEST - 40, 1, 3);
        shell(NETEM("loss 100%"));
    }
    meet();
    if (is_publisher)
        ticks_publish(feed, LONGEST - 40, 4, 6);
    else
        ticks_expect(&end, LONGEST - 40, 4, 6);
    shell(NETEM("loss 0%"));
    finish(6, "a feed with a secret reaches only its holders, from the host that they name");
    peal_close(open.runtime);
}

static void follow_own_feed(void)
{
    static struct peal_completion message;
    void *bytes;

    open_feed(16, SHORT);
    subscribe(&end, 0);
    OK(peal_feed_claim(feed, 1, &bytes));
    *(char *)bytes = 'x';
    CHECK_EQ(peal_feed_commit(feed, 1), 1);
    message = EXPECT(&end, PEAL_MESSAGE, 0);
    CHECK(message.length == 1 && *(char *)message.data == 'x');
    CHECK_EQ(peal_publish(feed, "y", 1), 2);
    OK(peal_skip(end.queue, end.channel));
    CHECK_EQ(EXPECT(&end, PEAL_MESSAGE, 0).number, 2);
    peal_feed_close(feed);
    EXPECT(&end, PEAL_CLOSED, -ESHUTDOWN);
}

/* A direct poller works on its caller's stack. */
static void every_call_fits_a_small_stack(void)
{
    end = PATIENT_END(.direct_pollers = 1, .secret_file = secret_file_with(SECRET));
    on_a_fibre(follow_own_feed);
    peal_close(end.runtime);
    printf("ok: mcast: a feed is published and followed on a stack of 16 KiB\n");
}

int main(int count, char **words)
{
    CHECK_EQ(count, 2);
    setlinebuf(stdout);
    is_publisher = strcmp(words[1], "peer") != 0;
    end = PATIENT_END(.secret_file = NULL);
    if (strcmp(words[1], "victim") == 0)
        publish_and_die();
    multicast_reaches_both_hosts();
    a_bad_network_does_not_show();
    an_outage_is_repaired_within_the_history(NETEM("loss 100%"), NETEM("loss 0%"),
                                             "lost last messages are found, and those not kept are named");
    an_outage_is_repaired_within_the_history("ip link set lab0 down", "ip link set lab0 up",
                                             "the feed outlives its link going down");
    a_restart_is_heard(words[0]);
    a_secret_and_a_named_host_keep_strangers_out();
    peal_close(end.runtime);
    if (is_publisher)
        every_call_fits_a_small_stack();
    return 0;
}
