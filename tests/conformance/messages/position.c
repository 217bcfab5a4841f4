/* A channel's position counts what its peer's application has been handed, and never more. */
#include "tests/conformance/common.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* A NIC peer that has gone quiet sends its count with a heartbeat. */
#define SOON_TOLD .listened = true, .config.peer_timeout_ns = PEAL_SECOND

static void await_position(struct end *end, uint64_t position)
{
    AWAIT(end_info(end).position >= position, end_step(end));
    CHECK_EQ(end_info(end).position, position);
}

PAIR_TEST(position, counts_what_was_reaped_and_not_what_merely_arrived, SOON_TOLD)
{
    for (uint64_t i = 0; i < 10; i++)
        DONE(a, send_number(a, i, 0));
    CHECK_EQ(end_info(a).position, 0);
    for (uint64_t i = 0; i < 3; i++)
        EXPECT_NUMBER(b, i);
    await_position(a, 3);

    /* The rest are dropped with their queue. */
    peal_queue_close(b->queue);
    OK(peal_queue_open(b->runtime, PEAL_QUEUE_OPTIONS(.poller = b->poller), &b->queue));
    CHECK_EQ(EXPECT_HASTY_CLOSE(a).position, 3);
    CHECK_EQ(end_info(a).position, 3);
}

PAIR_TEST(position, counts_held_messages_once_their_queue_is_reaped_again, SOON_TOLD)
{
    struct peal_completion held[4];

    for (uint64_t i = 0; i < COUNT_OF(held); i++) {
        OK(send_number(a, i, PEAL_QUIET));
        held[i] = EXPECT(b, PEAL_MESSAGE, 0);
    }
    EXPECT_NOTHING(b);
    await_position(a, COUNT_OF(held));
    for (size_t i = 0; i < COUNT_OF(held); i++)
        OK(peal_release(b->queue, &held[i]));
    CHECK_DELIVERS(a);
    await_position(a, COUNT_OF(held) + 1);
    CHECK_EQ(end_info(b).position, 0);
}

PAIR_TEST(position, counts_a_reaped_receive_when_the_next_is_posted, SOON_TOLD, .b.flags = PEAL_OWN_RECEIVES)
{
    post_number_receives(b, 3);
    for (uint64_t i = 0; i < 3; i++)
        DONE(a, send_number(a, i, 0));
    EXPECT(b, PEAL_RECEIVE, 0);
    EXPECT(b, PEAL_RECEIVE, 0);
    CHECK_EQ(end_info(a).position, 0);
    post_number_receives(b, 1);
    await_position(a, 2);
}

PAIR_TEST(position, stops_before_a_receive_that_was_passed_over, SOON_TOLD, .b.flags = PEAL_OWN_RECEIVES)
{
    const struct memory inbox = end_alloc(b, sizeof(uint64_t), 0);
    int64_t tickets[2];

    for (uint64_t i = 0; i < COUNT_OF(tickets); i++) {
        tickets[i] = OK(peal_receive(b->queue, b->channel, whole(inbox), 0, 0));
        DONE(a, send_number(a, i, 0));
    }
    DONE(b, tickets[1]);
    post_number_receives(b, 1);
    DONE(a, send_number(a, 2, 0));
    CHECK_EQ(end_info(a).position, 0);
    DONE(b, tickets[0]);
    post_number_receives(b, 1);
    await_position(a, 2);
}

static void keep_some(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    (void)context;
    if (event->kind == PEAL_MESSAGE && number_at(event->data) % 3 == 0)
        OK(peal_keep(local, event));
    else if (event->kind == PEAL_MESSAGE && number_at(event->data) % 3 == 1)
        OK(peal_release(local, event));
}

PAIR_TEST(position, counts_what_a_handler_keeps_releases_or_returns_from, SOON_TOLD, .b.handler = keep_some)
{
    for (uint64_t i = 0; i < 11; i++)
        OK(send_number(a, i, PEAL_QUIET));
    await_position(a, 11);
}

PAIR_TEST(position, starts_again_in_a_reused_slot, SOON_TOLD, .config.max_channels = 16)
{
    for (int i = 0; i < 24; i++) {
        struct end near, far;

        pair_add_channel(pair, PAIR_OPTIONS(.listened = true), &near, &far);
        CHECK_EQ(end_info(&near).position, 0);
        CHECK_DELIVERS(&near);
        if (test_provider() == PEAL_PROVIDER_SHM)
            await_position(&near, 1);
        OK(peal_disconnect(near.runtime, near.channel, 0));
        CHECK(EXPECT(&near, PEAL_CLOSED, 0).position <= 1);
        EXPECT(&far, PEAL_CLOSED, -ESHUTDOWN);
    }
}

/* Shared by a sender, the receivers that it kills one after another, and the process that starts those. */
static struct journal {
    char address[128];
    atomic_bool is_listening;
    unsigned kills;
    unsigned round;
    _Atomic pid_t receiver;
    _Atomic uint64_t handed;
    atomic_uint judged;
} * journal;

static void write_down(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    (void)local, (void)context;
    if (event->kind == PEAL_MESSAGE)
        CHECK_EQ(number_at(event->data), journal->handed++);
}

/* In turn from a queue or a handler, in ring mode or direct mode, with its own buffers or the pool's. */
static void receive_until_killed(void *unused)
{
    const unsigned round = journal->round;

    (void)unused;
    journal->handed = 0;
    journal->receiver = getpid();
    struct end end =
        END(.direct_pollers = round & 1, .max_channels = 4, .max_regions = 16, .pool_buffers = 64);
    OK(peal_connect(end.runtime, journal->address,
                    PEAL_CHANNEL_OPTIONS(.flags = round & 4 && test_has_pools() ? PEAL_SHARED_POOL : 0,
                                         .queue = round & 2 ? NULL : end.queue,
                                         .handler = round & 2 ? write_down : NULL),
                    &end.channel));
    for (struct peal_completion events[8];;) {
        const int count = (int)OK(peal_reap(end.queue, events, COUNT_OF(events), PEAL_FOREVER));
        for (int i = 0; i < count; i++) {
            write_down(NULL, &events[i], NULL);
            OK(peal_release(end.queue, &events[i]));
        }
    }
}

/* Sends until the channel has closed, and kills its peer on the way. Returns its last position. */
static uint64_t stream_and_kill(struct end *end, uint64_t kill_at)
{
    const int64_t deadline_ns = test_now_ns() + PATIENCE_NS;
    uint64_t sent = 0, position = 0;

    for (struct peal_completion event = {0}; event.kind != PEAL_CLOSED;) {
        const int64_t result = send_number(end, sent, PEAL_QUIET);
        sent += result > 0;
        if (result > 0 && sent == kill_at)
            CHECK_EQ(kill(journal->receiver, SIGKILL), 0);
        OK(peal_reap(end->queue, &event, 1, result > 0 ? 0 : 100 * PEAL_MICROSECOND));

        const uint64_t next = event.kind == PEAL_CLOSED ? event.position : end_info(end).position;
        CHECK(next >= position && next <= journal->handed && test_now_ns() < deadline_ns);
        position = next;
    }
    return position;
}

static void send_and_judge(void *unused)
{
    struct peal_listener *listener;
    uint64_t total = 0;

    (void)unused;
    struct end end = END(.direct_pollers = 1);
    OK(peal_listen(end.runtime, test_address(), PEAL_CHANNEL_OPTIONS(.queue = end.queue), &listener));
    snprintf(journal->address, sizeof journal->address, "%s", peal_listener_address(listener));
    journal->is_listening = true;
    for (unsigned round = 0; round < journal->kills; round++) {
        struct peal_completion event;
        while ((event = NEXT(&end)).kind != PEAL_ACCEPTED)
            CHECK(event.status < 0);
        end.channel = event.channel;

        const uint64_t position = stream_and_kill(&end, 400 + round * 37 % 200);
        /* It may have died between writing a message down and giving it back. */
        if (test_provider() == PEAL_PROVIDER_SHM)
            CHECK(position + 1 >= journal->handed);
        total += position;
        journal->judged++;
    }
    CHECK(total > 0);
    peal_close(end.runtime);
}

/* A NIC's lab takes far longer to start each process. */
Test(position, is_never_past_the_journal_of_a_receiver_that_is_killed)
{
    journal = mmap(NULL, sizeof *journal, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(journal != MAP_FAILED);
    journal->kills = test_provider() == PEAL_PROVIDER_SHM ? 1000 : 16;

    const pid_t sender = child_start(send_and_judge, NULL);
    AWAIT(journal->is_listening, (void)0);
    for (; journal->round < journal->kills; journal->round++) {
        CHECK_EQ(child_join(child_start(receive_until_killed, NULL)), -SIGKILL);
        AWAIT(journal->judged > journal->round, (void)0);
    }
    CHECK_EQ(child_join(sender), 0);
}

static struct exchange {
    char endpoints[2][PEAL_ENDPOINT_MAX];
    atomic_int lengths[2];
} * exchange;

static struct end prepare_for_exchange(size_t side)
{
    struct end end = {0};

    OK(peal_open(PEAL_CONFIG(.provider = PEAL_PROVIDER_SHM), &end.runtime));
    OK(peal_queue_open(end.runtime, NULL, &end.queue));
    OK(peal_prepare(end.runtime, PEAL_CHANNEL_OPTIONS(.queue = end.queue), &end.channel));
    exchange->lengths[side] =
        (int)OK(peal_endpoint(end.runtime, end.channel, exchange->endpoints[side], PEAL_ENDPOINT_MAX));
    return end;
}

static void send_first(void *unused)
{
    struct end end = prepare_for_exchange(0);

    (void)unused;
    AWAIT(exchange->lengths[1] > 0, (void)0);
    OK(peal_handshake(end.runtime, end.channel, exchange->endpoints[1], (size_t)exchange->lengths[1]));
    DONE(&end, send_number(&end, 7, 0));
    pause();
}

/* Its link is unmapped meanwhile, since a channel that has had no handshake does not hold one. */
Test(position, a_message_from_before_the_handshake_is_released_after_its_sender_has_died)
{
    exchange = mmap(NULL, sizeof *exchange, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(exchange != MAP_FAILED);

    const pid_t sender = child_start(send_first, NULL);
    struct end end = prepare_for_exchange(1);
    const struct peal_completion message = EXPECT(&end, PEAL_MESSAGE, 0);
    CHECK_EQ(kill(sender, SIGKILL), 0);
    CHECK_EQ(child_join(sender), -SIGKILL);
    test_sleep(500 * PEAL_MILLISECOND);
    CHECK_EQ(number_at(message.data), 7);
    OK(peal_release(end.queue, &message));
    peal_close(end.runtime);
}
