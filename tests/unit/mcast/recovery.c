/* Feeds on mcast://, through the public calls, over a fabric that loses what each test tells it to. */
#include "tests/unit/mcast/rig.h"

SUITE(mcast);

static enum fate lose_all(const struct packet *packet, bool is_multicast)
{
    (void)packet;
    (void)is_multicast;
    return FATE_LOST;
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

Test(mcast, joining_does_not_wait_for_the_history_to_be_repaired)
{
    open_feed(64);
    publish(1, 10);
    fabric_holds_repairs = true;
    OK(subscribe(&ends[1], PEAL_FROM_OLDEST | PEAL_AWAIT_PUBLISHER));
    fabric_holds_repairs = false;
    ticks_expect(&ends[1], LONGEST, 1, 10);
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
    open_ends(2 * PEAL_SECOND, NULL);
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

Test(mcast, what_cannot_be_done_is_refused_by_name)
{
    static const char *const bad_groups[] = {"mcast://", "mcast://192.0.2.1:1", "mcast://239.1.1.1",
                                             "mcast://[ff0e::1]:1", "mcast://239.111.111.1111111:1"};
    static const char *const bad_ports[] = {"mcast://239.1.1.1:", "mcast://239.1.1.1:0",
                                            "mcast://239.1.1.1:65536", "mcast://239.1.1.1:-1",
                                            "mcast://239.1.1.1:1x"};
    const uint8_t bytes[FABRIC_MTU] = {0};

    for (size_t i = 0; i < COUNT_OF(bad_groups); i++) {
        CHECK_REFUSED(OPEN(publisher, bad_groups[i], .history = 1), EINVAL, "IPv4 multicast group");
        CHECK_REFUSED(JOIN(ends[0], bad_ports[i], .flags = 0), EINVAL, "port must be");
    }
    CHECK_REFUSED(OPEN(publisher, address, .admit_users = "0"), EINVAL, "admit_users");
    CHECK_REFUSED(JOIN(ends[0], address, .peer_user = "0"), EINVAL, "peer_user");
    CHECK_REFUSED(JOIN(ends[0], address, .publisher_host = "a.host"), EINVAL, "IPv4 address");
    CHECK_REFUSED(JOIN(ends[0], "shm://any", .publisher_host = "192.0.2.1"), EINVAL, "for mcast://");
    CHECK_REFUSED(JOIN(ends[0], address, .flags = 0), ECONNREFUSED, "no publisher");
    CHECK_REFUSED(OPEN(publisher, address, .message_size = FABRIC_MTU - 23), EMSGSIZE, "MTU of 1024");
    OK(OPEN(publisher, address, .message_size = FABRIC_MTU - 24));
    CHECK_REFUSED(peal_publish(feed, bytes, FABRIC_MTU - 23), EMSGSIZE, "message_size");
    CHECK_EQ(peal_publish(feed, bytes, FABRIC_MTU - 24), 1);
    CHECK_REFUSED(OPEN(ends[0].runtime, address, .history = 1), EADDRINUSE, "publisher already");
}
