/* Feeds on mcast:// beside subscribers that ask for too much, or cannot be reached. The tests play those. */
#include "runtime/feed/repair.h"
#include "tests/unit/mcast/rig.h"

enum {
    ROUND_PACKETS = REPAIR_ROUND_BYTES / REPAIR_LEAST_BYTES,
    GREEDY_HOST = 9,
};

SUITE(fairness);

static struct {
    struct ud *qps[32];
    size_t count;
    struct ud_source publisher;
    struct packet request; /* for the first 256 messages */
    struct worker worker;
    _Atomic bool stop;
} greedy;

static void open_greedy(size_t count, uint8_t host, uint64_t newest)
{
    greedy.request =
        (struct packet){PACKET_REQUEST, 0, 7000, overhear_beat(newest, &greedy.publisher).run, .number = 1};
    memset(greedy.request.wanted, 0xff, sizeof greedy.request.wanted);
    fabric_host = host;
    for (greedy.count = 0; greedy.count < count; greedy.count++)
        greedy.qps[greedy.count] = fabric_open(false);
    fabric_host = 1;
}

static void all_ask(void)
{
    greedy.request.serial++;
    for (size_t i = 0; i < greedy.count; i++)
        fabric_send(greedy.qps[i], &greedy.publisher, &greedy.request);
}

static void close_greedy(int others)
{
    greedy.request.kind = PACKET_LEAVE;
    AWAIT(peal_feed_subscribers(feed) <= others, all_ask());
    for (size_t i = 0; i < greedy.count; i++)
        fabric_close(greedy.qps[i]);
}

static void storm(void *unused)
{
    (void)unused;
    for (; !greedy.stop; test_sleep(PEAL_MILLISECOND / 10))
        all_ask();
}

static void end_storm(int others)
{
    greedy.stop = true;
    worker_join(&greedy.worker, NULL);
    close_greedy(others);
}

/* The two subscribers need repairs throughout. The storm may have `percent` of each round, and a packet. */
static void check_storm(size_t qps, uint8_t host, uint64_t percent)
{
    start(4096);
    publish(1, 256);
    all_expect(1, 256);
    open_greedy(qps, host, 256);

    const int64_t start_ns = test_now_ns();
    const uint64_t before = fabric_counts.repairs;
    worker_start(&greedy.worker, storm, NULL);
    AWAIT(fabric_counts.repairs > before + 20 * ROUND_PACKETS, continue);

    const uint64_t repairs = fabric_counts.repairs - before;
    const uint64_t rounds = (uint64_t)(test_now_ns() - start_ns) / REPAIR_ROUND_NS + 2;
    CHECK(repairs <= rounds * (ROUND_PACKETS * percent / 100 + 1));
    fabric_follow(lose_first_sends);
    publish(257, 1000);
    all_expect(257, 1000);
    end_storm(2);
}

Test(fairness, one_subscribers_storm_leaves_most_of_each_round_to_its_neighbours)
{
    check_storm(1, 1, 34);
}

Test(fairness, one_hosts_storm_leaves_half_of_each_round_to_other_hosts)
{
    check_storm(COUNT_OF(greedy.qps), GREEDY_HOST, 50);
}

static uint64_t count_repairs_for_greedy(void)
{
    struct ud_source source;
    struct packet packet;
    uint64_t count = 0;

    for (size_t i = 0; i < greedy.count; i++)
        while (fabric_receive(greedy.qps[i], &packet, &source))
            count += packet.kind == PACKET_MESSAGE;
    return count;
}

static uint64_t greedy_repairs, greedy_repairs_at_first, greedy_repairs_at_last;

/* The lone subscriber asks for messages from 301 on, and the others for those before. */
static enum fate compare_hosts(const struct packet *packet, bool is_multicast)
{
    if (packet->kind != PACKET_MESSAGE || is_multicast)
        return FATE_ARRIVES;
    greedy_repairs += packet->number <= 256;
    if (packet->number == 301)
        greedy_repairs_at_first = greedy_repairs;
    if (packet->number == 364)
        greedy_repairs_at_last = greedy_repairs;
    return FATE_ARRIVES;
}

Test(fairness, a_host_with_many_subscribers_gets_one_turn_like_any_other)
{
    struct ud *lone = fabric_open(false);
    struct ud_source source;
    struct packet packet;

    open_feed(512);
    publish(1, 400);
    open_greedy(COUNT_OF(greedy.qps), GREEDY_HOST, 400);
    fabric_follow(compare_hosts);
    worker_start(&greedy.worker, storm, NULL);
    AWAIT(count_repairs_for_greedy() > 0, continue);

    struct packet request = {PACKET_REQUEST, 0, 7000, greedy.request.run, .number = 301};
    memset(request.wanted, 0xff, 8);
    /* A full receive queue drops the request, and one that is repeated starts its repairs again. */
    int64_t ask_ns = 0;
    AWAIT(fabric_receive(lone, &packet, &source) && packet.number == 364, {
        if (test_now_ns() >= ask_ns) {
            request.serial++;
            fabric_send(lone, &greedy.publisher, &request);
            ask_ns = test_now_ns() + PEAL_SECOND / 5;
        }
    });
    request.kind = PACKET_LEAVE;
    end_storm(1);
    AWAIT(peal_feed_subscribers(feed) == 0, fabric_send(lone, &greedy.publisher, &request));
    fabric_follow(NULL);
    CHECK(greedy_repairs_at_last < greedy_repairs_at_first + 64);
    fabric_close(lone);
}

Test(fairness, a_host_that_takes_every_place_keeps_nobody_out)
{
    open_publisher(8, NULL);
    open_feed(64);
    open_greedy(COUNT_OF(greedy.qps), GREEDY_HOST, 0);
    worker_start(&greedy.worker, storm, NULL);
    AWAIT(peal_feed_subscribers(feed) == 8, continue);
    for (each_end(end))
        OK(subscribe(end, PEAL_AWAIT_PUBLISHER));
    fabric_follow(lose_first_sends);
    publish(1, 50);
    all_expect(1, 50);
    CHECK(peal_feed_subscribers(feed) <= 8);

    /* The two have kept their places, which they renew only every 100 ms. */
    end_storm(2);
    CHECK_EQ(peal_feed_subscribers(feed), 2);
}

Test(fairness, more_subscribers_than_places_are_all_repaired)
{
    open_publisher(1, NULL);
    open_feed(64);
    for (each_end(end))
        OK(subscribe(end, PEAL_AWAIT_PUBLISHER));
    fabric_follow(lose_first_sends);
    publish(1, 50);
    all_expect(1, 50);
}

Test(fairness, a_host_that_cannot_be_reached_holds_up_no_beat_join_or_repair)
{
    open_feed(64);
    open_greedy(4, GREEDY_HOST, 0);
    fabric_unreachable_host = GREEDY_HOST;
    worker_start(&greedy.worker, storm, NULL);
    AWAIT(fabric_counts.handles == 1, continue);
    for (each_end(end))
        OK(subscribe(end, PEAL_AWAIT_PUBLISHER));
    fabric_follow(lose_first_sends);
    publish(1, 5);
    all_expect(1, 5);
    CHECK_EQ(count_repairs_for_greedy(), 0);

    /* That attempt fails, and a later one works. */
    fabric_unreachable_host = 0;
    AWAIT(count_repairs_for_greedy() > 0, test_sleep(PEAL_MILLISECOND));
    end_storm(2);
}

/* A send through an address handle that has been destroyed would fail the QP that repairs for all. */
Test(fairness, a_subscriber_that_leaves_and_returns_keeps_its_address_handle)
{
    struct ud_source source;

    open_feed(64);

    struct packet packet = {.port = 7000, .run = overhear_beat(0, &source).run, .number = 1};
    struct ud *member = fabric_open(false);
    for (int i = 0; i < 2; i++) {
        packet.kind = PACKET_REQUEST;
        packet.serial += 1 << 20;
        fabric_send(member, &source, &packet);
        packet.kind = PACKET_LEAVE;
        fabric_send(member, &source, &packet);
    }
    packet.kind = PACKET_REQUEST;
    packet.serial += 1 << 20;
    fabric_send(member, &source, &packet);
    for (struct packet answer = {0}; answer.serial != packet.serial;)
        AWAIT(fabric_receive(member, &answer, &(struct ud_source){0}), continue);
    CHECK_EQ(fabric_counts.handles, 1);
    CHECK_EQ(peal_feed_subscribers(feed), 1);
    packet.kind = PACKET_LEAVE;
    fabric_send(member, &source, &packet);
    fabric_close(member);
}
