/* Feeds on mcast://, through the public calls, over a fabric that loses what each test tells it to. */
#include "tests/support/concurrent.h"
#include "tests/support/rig/ticks.h"
#include "tests/support/secret.h"
#include "tests/support/suite.h"

#include "runtime/feed/repair.h"
#include "tests/unit/mcast/fabric.h"

enum {
    LONGEST = 100,
};

static char address[48];
static struct peal_runtime *publisher;
static struct peal_feed *feed;
/* With a ring poller that sleeps, and with a direct one. */
static struct end ends[2];

#define each_end(end)              \
    struct end *end = ends;        \
    (end) < ends + COUNT_OF(ends); \
    (end)++

static void open_ends(int64_t peer_timeout_ns)
{
    for (each_end(end)) {
        peal_close(end->runtime);
        *end = END(.direct_pollers = end != ends, .peer_timeout_ns = peer_timeout_ns);
        end->poller = end != ends;
    }
}

/* Tests run side by side, and an address has one publisher on a host. */
static void set_up(void)
{
    const unsigned pid = (unsigned)getpid();

    snprintf(address, sizeof address, "mcast://239.%u.%u.%u:7000", pid >> 16, pid >> 8 & 255, pid & 255);
    publisher = RUNTIME(.direct_pollers = 1, .close_timeout_ns = PATIENCE_NS, .peer_timeout_ns = PATIENCE_NS);
    open_ends(PATIENCE_NS);
}

static void tear_down(void)
{
    fabric_follow(NULL);
    for (each_end(end))
        peal_close(end->runtime);
    peal_close(publisher);
    CHECK_EQ(fabric_counts.open_qps, 0);
}

TestSuite(mcast, .init = set_up, .fini = tear_down);

static void open_feed(uint32_t history)
{
    OK(peal_feed_open(publisher, address, PEAL_FEED_OPTIONS(.history = history, .message_size = LONGEST),
                      &feed));
}

static int subscribe(struct end *end, uint32_t flags)
{
    return peal_subscribe(
        end->runtime, address,
        PEAL_SUBSCRIPTION_OPTIONS(.flags = flags, .queue = end->queue, .timeout_ns = PATIENCE_NS),
        &end->channel);
}

static void start(uint32_t history)
{
    open_feed(history);
    for (each_end(end))
        OK(subscribe(end, PEAL_AWAIT_PUBLISHER));
    CHECK_EQ(peal_feed_subscribers(feed), 2);
}

static void publish(uint64_t first, uint64_t last)
{
    ticks_publish(feed, LONGEST, first, last);
}

static void all_expect(uint64_t first, uint64_t last)
{
    for (each_end(end))
        ticks_expect(end, LONGEST, first, last);
}

static void all_expect_missed(uint64_t first, uint64_t last)
{
    for (each_end(end))
        ticks_expect_missed(end, first, last);
}

static void all_expect_closed(int status, uint64_t position)
{
    for (each_end(end))
        CHECK_EQ(EXPECT(end, PEAL_CLOSED, status).position, position);
}

static enum fate lose_all(const struct packet *packet, bool is_multicast)
{
    (void)packet;
    (void)is_multicast;
    return FATE_LOST;
}

static enum fate lose_first_sends(const struct packet *packet, bool is_multicast)
{
    return packet->kind == PACKET_MESSAGE && is_multicast ? FATE_LOST : FATE_ARRIVES;
}

static enum fate lose_repairs(const struct packet *packet, bool is_multicast)
{
    return packet->kind == PACKET_MESSAGE && !is_multicast ? FATE_LOST : FATE_ARRIVES;
}

static enum fate lose_2_and_4(const struct packet *packet, bool is_multicast)
{
    (void)is_multicast;
    return packet->kind == PACKET_MESSAGE && (packet->number == 2 || packet->number == 4) ? FATE_LOST
                                                                                          : FATE_ARRIVES;
}

static enum fate do_anything(const struct packet *packet, bool is_multicast)
{
    static uint64_t state;

    (void)packet;
    (void)is_multicast;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return state >> 61 <= FATE_OVERTAKES ? (enum fate)(state >> 61) : FATE_ARRIVES;
}

Test(mcast, each_message_is_sent_once_for_all_subscribers)
{
    start(64);
    fabric_follow(lose_repairs);
    publish(1, 200);
    all_expect(1, 200);
    CHECK_EQ(fabric_counts.first_sends, 200);
    OK(peal_unsubscribe(ends[0].runtime, ends[0].channel));
    CHECK_EQ(EXPECT(&ends[0], PEAL_CLOSED, 0).position, 200);
    AWAIT(peal_feed_subscribers(feed) == 1, end_step(&ends[1]));
}

Test(mcast, loss_reordering_and_duplication_of_every_kind_of_packet_do_not_show)
{
    fabric_follow(do_anything);
    start(2000);
    for (uint64_t first = 1; first < 6000; first += 1500) {
        publish(first, first + 1499);
        all_expect(first, first + 1499);
    }
    CHECK(fabric_counts.repairs > 0);
    peal_feed_close(feed);
    all_expect_closed(-ESHUTDOWN, 6000);
}

Test(mcast, a_lost_last_message_is_found)
{
    start(4);
    fabric_follow(lose_first_sends);
    publish(1, 1);
    all_expect(1, 1);
}

Test(mcast, a_full_send_queue_neither_holds_the_publisher_nor_loses_a_message)
{
    start(64);
    fabric_is_congested = true;
    publish(1, 50);
    fabric_is_congested = false;
    publish(51, 52);
    all_expect(1, 52);
    CHECK_EQ(fabric_counts.first_sends, 2);
}

Test(mcast, only_what_is_no_longer_kept_is_missed)
{
    start(10);
    publish(1, 3);
    all_expect(1, 3);
    fabric_follow(lose_all);
    publish(4, 2000);
    fabric_follow(NULL);
    all_expect_missed(4, 1990);
    all_expect(1991, 2000);
}

Test(mcast, a_hole_holds_later_messages_back_until_it_leaves_the_history)
{
    start(10);
    fabric_follow(lose_2_and_4);
    publish(1, 11);
    all_expect(1, 1);
    for (each_end(end))
        EXPECT_NOTHING(end);
    publish(12, 14);
    all_expect_missed(2, 2);
    all_expect(3, 3);
    all_expect_missed(4, 4);
    all_expect(5, 14);
}

Test(mcast, a_late_joiner_starts_at_the_oldest_or_the_next)
{
    open_feed(700);
    publish(1, 1000);
    OK(subscribe(&ends[0], PEAL_FROM_OLDEST | PEAL_AWAIT_PUBLISHER));
    OK(subscribe(&ends[1], PEAL_AWAIT_PUBLISHER));
    ticks_expect(&ends[0], LONGEST, 301, 1000);
    publish(1001, 1001);
    all_expect(1001, 1001);
}

/* The direct poller stands still meanwhile, so the second time its receive queue overflows. */
Test(mcast, a_skip_goes_to_the_newest_even_if_that_was_dropped)
{
    struct end *end = &ends[1];

    start(4096);
    publish(1, 100);
    OK(peal_skip(end->queue, end->channel));
    ticks_expect_missed(end, 1, 99);
    ticks_expect(end, LONGEST, 100, 100);
    publish(101, 3000);
    OK(peal_skip(end->queue, end->channel));
    ticks_expect_missed(end, 101, 2999);
    ticks_expect(end, LONGEST, 3000, 3000);
    OK(peal_skip(end->queue, end->channel));
    publish(3001, 3100);
    ticks_expect(end, LONGEST, 3001, 3100);
}

Test(mcast, a_closed_feed_still_repairs_and_frees_its_address_at_once)
{
    start(64);
    fabric_follow(lose_first_sends);
    publish(1, 50);
    peal_feed_close(feed);
    open_feed(64);
    all_expect(1, 50);
    all_expect_closed(-ESHUTDOWN, 50);
    /* Only the new feed's two are left. */
    AWAIT(fabric_counts.open_qps == 2, end_step(&ends[1]));
}

/* The beat has reached every member once one has it, as the fabric sends under its lock. */
static struct packet overhear_beat(uint64_t newest, struct ud_source *source)
{
    struct ud *witness = fabric_open(true);
    struct packet beat;

    AWAIT(fabric_receive(witness, &beat, source) && beat.kind == PACKET_BEAT && beat.number == newest,
          continue);
    fabric_close(witness);
    return beat;
}

static _Atomic uint64_t dead_run;

/* Goodbyes get through, so that the feed does not linger behind the test. */
static enum fate lose_dead_run(const struct packet *packet, bool is_multicast)
{
    (void)is_multicast;
    return packet->run == dead_run && packet->kind != PACKET_LEAVE ? FATE_LOST : FATE_ARRIVES;
}

static void die_with_holes(void)
{
    struct ud_source source;

    start(64);
    fabric_follow(lose_2_and_4);
    publish(1, 4);
    dead_run = overhear_beat(4, &source).run;
    fabric_follow(lose_dead_run);
    peal_feed_close(feed);
}

static void all_expect_the_holes(int status)
{
    all_expect(1, 1);
    all_expect_missed(2, 2);
    all_expect(3, 3);
    all_expect_missed(4, 4);
    all_expect_closed(status, 4);
}

Test(mcast, a_death_gives_what_had_come_and_names_the_rest)
{
    open_ends(2 * PEAL_SECOND);
    die_with_holes();
    all_expect_the_holes(-EHOSTDOWN);
}

Test(mcast, a_restart_is_heard_and_two_runs_are_never_mixed)
{
    die_with_holes();
    open_feed(64);
    publish(1, 6);
    all_expect_the_holes(-ECONNRESET);
    for (each_end(end))
        OK(subscribe(end, PEAL_AWAIT_PUBLISHER | PEAL_FROM_OLDEST));
    all_expect(1, 6);
}

Test(mcast, another_member_cannot_speak_for_the_publisher)
{
    struct ud_source source;

    start(64);

    struct packet forged = overhear_beat(0, &source);
    struct ud *member = fabric_open(false);
    forged.flags = PACKET_HAS_ENDED;
    forged.number = 1000;
    fabric_send(member, NULL, &forged);
    forged =
        (struct packet){PACKET_MESSAGE, .port = forged.port, .run = forged.run, .number = 1, .length = 8};
    fabric_send(member, NULL, &forged);
    fabric_close(member);
    for (each_end(end))
        EXPECT_NOTHING(end);
    publish(1, 2);
    all_expect(1, 2);
}

static struct {
    struct ud *ud;
    struct packet beat;
    _Atomic bool stop;
} mock;

static void play_publisher(void *unused)
{
    struct ud_source source;
    struct packet packet;

    (void)unused;
    for (; !mock.stop; test_sleep(PEAL_MILLISECOND)) {
        fabric_send(mock.ud, NULL, &mock.beat);
        while (fabric_receive(mock.ud, &packet, &source)) {
            struct packet answer = mock.beat;
            answer.kind = PACKET_ANSWER;
            answer.serial = packet.serial;
            fabric_send(mock.ud, &source, &answer);
        }
    }
}

static int subscribe_to_mock(uint32_t message_size, uint8_t flags)
{
    struct worker worker;

    mock.beat =
        (struct packet){PACKET_BEAT, flags, 7000, .run = 1, .history = 4, .message_size = message_size};
    mock.stop = false;
    worker_start(&worker, play_publisher, NULL);

    const int result = subscribe(&ends[1], PEAL_AWAIT_PUBLISHER);
    mock.stop = true;
    worker_join(&worker, NULL);
    return result;
}

Test(mcast, a_publishers_lengths_and_numbers_are_checked)
{
    const uint64_t far = UINT64_C(1) << 61;

    mock.ud = fabric_open(false);
    CHECK_REFUSED(subscribe_to_mock(FABRIC_MTU, 0), EMSGSIZE, "MTU");
    CHECK_REFUSED(subscribe_to_mock(8, PACKET_IS_FULL), ENOSPC, "max_channels");
    peal_close(ends[1].runtime);
    ends[1] = END(.direct_pollers = 1);
    OK(subscribe_to_mock(8, 0));
    fabric_send(mock.ud, NULL, &(struct packet){PACKET_MESSAGE, 0, 7000, 1, 1, .length = 900});
    fabric_send(mock.ud, NULL, &(struct packet){PACKET_MESSAGE, 0, 7001, 1, 1, .length = 8});
    EXPECT_NOTHING(&ends[1]);
    fabric_send(mock.ud, NULL, &(struct packet){PACKET_MESSAGE, 0, 7000, 1, far - 3, .length = 8});
    fabric_send(mock.ud, NULL, &(struct packet){PACKET_MESSAGE, 0, 7000, 1, far, .length = 8});
    ticks_expect_missed(&ends[1], 1, far - 4);
    CHECK_EQ(EXPECT(&ends[1], PEAL_MESSAGE, 0).number, far - 3);
    fabric_close(mock.ud);
}

Test(mcast, publishing_does_not_wait_for_a_repair_that_is_stuck)
{
    start(4096);
    fabric_holds_repairs = true;
    fabric_follow(lose_2_and_4);
    publish(1, 4);
    AWAIT(fabric_is_holding, continue);
    fabric_follow(NULL);
    publish(5, 3000);
    CHECK_EQ(fabric_counts.first_sends, 3000);
    fabric_holds_repairs = false;
    all_expect(1, 3000);
}

/* It asks for the first messages again and again, and never reads. */
static void storm(void *publisher_source)
{
    struct packet request = {PACKET_REQUEST, .port = 7000, .run = mock.beat.run, .number = 1};

    memset(request.wanted, 0xff, sizeof request.wanted);
    for (; !mock.stop; test_sleep(PEAL_MILLISECOND / 10))
        for (int i = 0; i < 16; i++)
            fabric_send(mock.ud, publisher_source, &request);
    request.kind = PACKET_LEAVE;
    AWAIT(peal_feed_subscribers(feed) <= 2, fabric_send(mock.ud, publisher_source, &request));
}

Test(mcast, a_storm_of_requests_is_rationed_and_starves_nobody)
{
    struct ud_source source;
    struct worker worker;

    start(4096);
    publish(1, 256);
    all_expect(1, 256);
    mock.beat = overhear_beat(256, &source);
    mock.ud = fabric_open(false);

    const int64_t start_ns = test_now_ns();
    const uint64_t before = fabric_counts.repairs;
    worker_start(&worker, storm, &source);
    AWAIT(fabric_counts.repairs > before + 20 * REPAIR_ROUND_PACKETS, continue);
    fabric_follow(lose_first_sends);
    publish(257, 1000);
    all_expect(257, 1000);

    const uint64_t repairs = fabric_counts.repairs - before;
    CHECK(repairs <= (uint64_t)((test_now_ns() - start_ns) / REPAIR_ROUND_NS + 2) * REPAIR_ROUND_PACKETS);
    mock.stop = true;
    worker_join(&worker, NULL);
    fabric_close(mock.ud);
}

Test(mcast, a_subscriber_that_cannot_be_reached_does_not_keep_repairs_from_others)
{
    const uint64_t requests = 100;
    struct ud_source source;

    start(64);

    const struct packet request = {PACKET_REQUEST, .port = 7000, .run = overhear_beat(0, &source).run,
                                   .number = 1};
    const uint64_t before = fabric_counts.handles;
    struct ud *member = fabric_open(false);
    fabric_unreachable_qp = ud_number(member);
    for (uint64_t i = 0; i < requests; i++)
        fabric_send(member, &source, &request);
    fabric_follow(lose_first_sends);
    publish(1, 5);
    all_expect(1, 5);
    CHECK(fabric_counts.handles > before && fabric_counts.handles < before + requests / 2);
    fabric_close(member);
}

/* A send through an address handle that has been destroyed would fail the QP that repairs for all. */
Test(mcast, a_subscriber_that_leaves_and_returns_keeps_its_address_handle)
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

Test(mcast, a_claim_is_sent_and_repaired_only_once_it_is_committed)
{
    uint8_t *bytes;

    start(4);
    for (uint64_t number = 1; number <= 10; number++) {
        const size_t length = tick_length(number, LONGEST);
        fabric_follow(number % 2 ? lose_repairs : lose_first_sends);
        OK(peal_feed_claim(feed, LONGEST, (void **)&bytes));
        memset(bytes, 0xee, LONGEST);
        OK(peal_feed_claim(feed, LONGEST, (void **)&bytes));
        for (size_t i = 0; i < length; i++)
            bytes[i] = tick_byte(number, i);
        CHECK_EQ(fabric_counts.first_sends, number - 1);
        CHECK_EQ(peal_feed_commit(feed, length), number);
        all_expect(number, number);
    }
    OK(peal_feed_claim(feed, LONGEST, (void **)&bytes));
    peal_feed_close(feed);
    all_expect_closed(-ESHUTDOWN, 10);
}

static void take_tick(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    _Atomic uint64_t *taken = context;

    (void)local;
    if (event->kind == PEAL_MESSAGE)
        tick_check(event, LONGEST, *taken + 1);
    else
        CHECK(event->kind == PEAL_CLOSED && event->status == -ESHUTDOWN && event->position == *taken);
    ++*taken;
}

Test(mcast, a_handler_gets_all_that_a_closing_runtime_had_published)
{
    static _Atomic uint64_t taken;

    open_feed(512);
    OK(peal_subscribe(ends[0].runtime, address,
                      PEAL_SUBSCRIPTION_OPTIONS(.flags = PEAL_AWAIT_PUBLISHER, .handler = take_tick,
                                                .context = (void *)&taken),
                      &ends[0].channel));
    fabric_follow(lose_first_sends);
    publish(1, 500);
    peal_close(publisher);
    publisher = NULL;
    AWAIT(taken == 501, continue);
}

#define OPEN(runtime, text, ...) peal_feed_open((runtime), (text), PEAL_FEED_OPTIONS(__VA_ARGS__), &feed)
#define JOIN(end, text, ...)                                                                            \
    peal_subscribe((end).runtime, (text), PEAL_SUBSCRIPTION_OPTIONS(.queue = (end).queue, __VA_ARGS__), \
                   &(end).channel)

Test(mcast, what_cannot_be_done_is_refused_by_name)
{
    static const char *const bad_groups[] = {"mcast://", "mcast://192.0.2.1:1", "mcast://239.1.1.1",
                                             "mcast://[ff0e::1]:1", "mcast://239.111.111.1111111:1"};
    static const char *const bad_ports[] = {"mcast://239.1.1.1:", "mcast://239.1.1.1:0",
                                            "mcast://239.1.1.1:65536", "mcast://239.1.1.1:-1",
                                            "mcast://239.1.1.1:1x"};
    struct end secretive = end_with_secret(SECRET);
    const uint8_t bytes[FABRIC_MTU] = {0};

    for (size_t i = 0; i < COUNT_OF(bad_groups); i++) {
        CHECK_REFUSED(OPEN(publisher, bad_groups[i], .history = 1), EINVAL, "IPv4 multicast group");
        CHECK_REFUSED(JOIN(ends[0], bad_ports[i], .flags = 0), EINVAL, "port must be");
    }
    CHECK_REFUSED(OPEN(secretive.runtime, address, .history = 1), EOPNOTSUPP, "secret_file");
    CHECK_REFUSED(JOIN(secretive, address, .flags = 0), EOPNOTSUPP, "secret_file");
    peal_close(secretive.runtime);
    CHECK_REFUSED(OPEN(publisher, address, .admit_users = "0"), EINVAL, "admit_users");
    CHECK_REFUSED(JOIN(ends[0], address, .peer_user = "0"), EINVAL, "peer_user");
    CHECK_REFUSED(JOIN(ends[0], address, .flags = 0), ECONNREFUSED, "no publisher");
    CHECK_REFUSED(OPEN(publisher, address, .message_size = FABRIC_MTU - 23), EMSGSIZE, "MTU of 1024");
    OK(OPEN(publisher, address, .message_size = FABRIC_MTU - 24));
    CHECK_REFUSED(peal_publish(feed, bytes, FABRIC_MTU - 23), EMSGSIZE, "message_size");
    CHECK_EQ(peal_publish(feed, bytes, FABRIC_MTU - 24), 1);
    CHECK_REFUSED(OPEN(ends[0].runtime, address, .history = 1), EADDRINUSE, "publisher already");
}
