/* Back-pressure: full is not dead, nothing is lost, and whoever stalls delays only their own work. */
#include "tests/conformance/common.h"
#include "tests/lab/nic/nic.h"

PAIR_TEST(flow, a_stalled_channel_takes_only_its_share_of_a_queue, .config.queue_depth = 32,
          .no_events = true)
{
    struct end other_a;
    struct end other_b;
    const struct memory inbox = end_alloc(a, 8, 0);

    pair_add_channel(pair, NULL, &other_a, &other_b);
    for (uint64_t i = 0; i < 8; i++)
        OK(send_number(a, i, 0));
    CHECK_REFUSED(send_number(a, 8, 0), EAGAIN, "reap");
    for (uint64_t i = 0; i < 8; i++)
        OK(peal_receive(a->queue, a->channel, whole(inbox), 0, 0));
    CHECK_EQ(peal_receive(a->queue, a->channel, whole(inbox), 0, 0), -EAGAIN);
    CHECK_DELIVERS(&other_a);

    post_number_receives(b, 1);
    CHECK_EQ(EXPECT(a, PEAL_SEND, 0).tag, 0);
    OK(send_number(a, 8, 0));
    CHECK_EQ(send_number(a, 9, 0), -EAGAIN);
    drop_stuck_sends(a);
}

PAIR_TEST(flow, a_full_queue_flushes_and_has_room_only_once_reaped, .config.queue_depth = 16,
          .queue.channel_cap = 16)
{
    struct end receiver = alone(b);

    CHECK_DELIVERS(a);
    for (uint64_t i = 0; i < 16; i++)
        OK(send_number(a, i, 0));
    CHECK_EQ(send_number(a, 16, 0), -EAGAIN);
    for (uint64_t i = 0; i < 16; i++)
        EXPECT_NUMBER(&receiver, i);

    end_idle(a, GLANCE_NS);
    CHECK_EQ(send_number(a, 16, 0), -EAGAIN);
    EXPECT(a, PEAL_SEND, 0);
    OK(send_number(a, 16, 0));
}

PAIR_TEST(flow, one_event_says_that_room_has_returned, .no_events = true,
          .queue = {.flags = PEAL_NOTIFY_ROOM, .channel_cap = 4})
{
    for (uint64_t i = 0; i < 4; i++)
        OK(send_number(a, i, PEAL_QUIET));
    CHECK_EQ(send_number(a, 4, PEAL_QUIET), -EAGAIN);
    CHECK_EQ(send_number(a, 4, PEAL_QUIET), -EAGAIN);
    EXPECT_NOTHING(a);

    post_number_receives(b, 4);
    CHECK_EQ(EXPECT(a, PEAL_ROOM, 0).ticket, 0);
    OK(send_number(a, 4, PEAL_QUIET));
    EXPECT_NOTHING(a);
    drop_stuck_sends(a);
}

static uint64_t receiver_not_ready_events(void)
{
    struct nic_counters counters = {0};

    if (nic_control())
        OK(nic_control()->counters(NIC_ALL, &counters));
    return counters.rnr_events;
}

/* The pause outlasts a NIC's retries and its longest receiver-not-ready timer. */
PAIR_TEST(flow, a_paused_receiver_holds_its_sender_back_and_loses_nothing, .b.receive_depth = 16,
          .queue.channel_cap = 32)
{
    enum {
        COUNT = 160
    };
    struct end sender = alone(a);
    uint64_t sent = 0;

    for (const int64_t resume_ns = test_now_ns() + PEAL_SECOND; test_now_ns() < resume_ns;) {
        const int64_t result = send_number(a, sent, PEAL_QUIET);
        if (result > 0) {
            sent++;
            continue;
        }
        CHECK_EQ(result, -EAGAIN);
        end_step(&sender);
        test_sleep(10 * PEAL_MILLISECOND);
    }
    CHECK(sent <= 16 + 32);
    CHECK_EQ(end_info(a).state, PEAL_CHANNEL_CONNECTED);

    for (uint64_t received = 0; received < COUNT; received++) {
        int64_t result;

        if (sent < COUNT) {
            AWAIT((result = send_number(a, sent, PEAL_QUIET)) != -EAGAIN || sent > received, end_step(a));
            sent += result > 0;
        }
        EXPECT_NUMBER(b, received);
    }
    EXPECT_NOTHING(a);
    CHECK_EQ(receiver_not_ready_events(), 0);
}

PAIR_TEST(flow, a_queue_that_stops_reaping_stalls_no_other, .config.queue_depth = 16, .queue.channel_cap = 16)
{
    struct end busy_a = with_new_queue(a);
    struct end busy_b = with_new_queue(b);
    struct end other_a;
    struct end other_b;

    pair_add_channel(pair, PAIR_OPTIONS(.a.queue = busy_a.queue, .b.queue = busy_b.queue), &other_a,
                     &other_b);
    /* The idle queues hold more messages than they are deep, and one is full of completions too. */
    for (uint64_t i = 0; i < 60; i++) {
        busy_a.channel = other_a.channel;
        const int64_t ticket = OK(send_number(&busy_a, i, 0));
        AWAIT(peal_wait(busy_a.queue, ticket, NULL, 0) != -ETIME, end_step(a));
    }
    for (uint64_t i = 0; i < 4; i++)
        OK(send_number(&busy_a, 60 + i, 0));
    peal_flush(busy_a.queue);

    for (int i = 0; i < 80; i++)
        CHECK_DELIVERS(a);
    busy_b.channel = other_b.channel;
    for (uint64_t i = 0; i < 64; i++) {
        struct peal_completion message;

        AWAIT(peal_reap(busy_b.queue, &message, 1, 0) == 1, end_step(a));
        CHECK_EQ(number_at(message.data), i);
    }
}

PAIR_TEST(flow, a_channel_without_credit_stalls_no_neighbour, .b.receive_depth = 2)
{
    struct end other_a;
    struct end other_b;

    pair_add_channel(pair, NULL, &other_a, &other_b);
    for (uint64_t i = 0; i < 200; i++)
        OK(send_number(a, i, PEAL_QUIET));
    EXPECT(b, PEAL_MESSAGE, 0);
    EXPECT(b, PEAL_MESSAGE, 0);
    for (int i = 0; i < 10; i++)
        CHECK_DELIVERS(&other_a);
    drop_stuck_sends(a);
}
