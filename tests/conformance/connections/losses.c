/* A close loses nothing that it could deliver, and what it does lose shows at both ends. */
#include "tests/conformance/scene.h"

#include <signal.h>

/* `close_sender` closes a's runtime, and says how many numbers its peer must get before `status`. */
static void check_close(uint64_t (*close_sender)(struct end *sender), int status)
{
    for (each_variant(variant)) {
        struct pair pair;

        pair_open(&pair, (struct variant){.direct = variant->direct, .spin = variant->spin},
                  PAIR_OPTIONS(.listened = true, .config.close_timeout_ns = PATIENCE_NS));

        struct end survivor = alone(&pair.b);
        const uint64_t count = close_sender(&pair.a);
        for (uint64_t i = 0; i < count; i++)
            EXPECT_NUMBER(&survivor, i);
        EXPECT(&survivor, PEAL_CLOSED, status);
        peal_close(survivor.runtime);
    }
}

/* How many sends need no step of the peer's poller. */
static uint64_t credits_of(struct end *sender)
{
    struct peal_flow flow;

    AWAIT(peal_channel_flow(sender->runtime, sender->channel, &flow) == 0 && flow.credits > 0,
          end_step(sender));
    return flow.credits;
}

static uint64_t send_some_and_close(struct end *sender)
{
    const uint64_t count = credits_of(sender);

    for (uint64_t i = 0; i < count; i++)
        OK(send_number(sender, i, 0));
    peal_close(sender->runtime);
    return count;
}

Test(losses, closing_a_runtime_sends_what_was_not_flushed)
{
    check_close(send_some_and_close, -ESHUTDOWN);
}

static uint64_t send_one_and_shut_down(struct end *sender)
{
    OK(send_number(sender, 0, PEAL_QUIET));
    CHECK_EQ(peal_shutdown(sender->runtime, PEAL_FOREVER), 0);
    return 1;
}

Test(losses, a_shutdown_that_drops_nothing_succeeds)
{
    check_close(send_one_and_shut_down, -ESHUTDOWN);
}

/* The peer has 64 buffers, and releases none meanwhile. */
static uint64_t send_too_many_and_shut_down(struct end *sender)
{
    for (uint64_t i = 0; i < 64; i++)
        DONE(sender, send_number(sender, i, 0));
    for (uint64_t i = 64; i < 200; i++)
        OK(send_number(sender, i, 0));
    peal_flush(sender->queue);
    CHECK_REFUSED(peal_shutdown(sender->runtime, GLANCE_NS), ECANCELED, "unfinished");
    return 64;
}

Test(losses, a_shutdown_that_drops_sends_is_no_orderly_end)
{
    check_close(send_too_many_and_shut_down, -ECONNRESET);
}

PAIR_TEST(losses, a_receiver_that_disconnects_gets_every_send_that_succeeded, .listened = true)
{
    struct end sender = alone(a);

    CHECK_DELIVERS(a);

    const uint64_t count = credits_of(a);
    for (uint64_t i = 0; i < count; i++)
        DONE(&sender, send_number(&sender, i, 0));
    OK(peal_disconnect(b->runtime, b->channel, PEAL_SECOND));
    for (uint64_t i = 0; i < count; i++)
        EXPECT_NUMBER(b, i);
    EXPECT(b, PEAL_CLOSED, 0);
    EXPECT_HASTY_CLOSE(a);
}

PAIR_TEST(losses, what_is_flushed_after_the_disconnect_still_goes_out, .listened = true)
{
    const struct memory target = end_alloc(b, 8, PEAL_REMOTE_WRITE);
    const struct peal_remote remote = end_import(a, target);
    struct end sender = with_new_queue(a), writer = with_new_queue(a);

    OK(send_number(&sender, 1, PEAL_QUIET));
    const int64_t write = OK(peal_write_copy(writer.queue, remote, 0, "late", 4, 0, 0));
    OK(peal_disconnect(a->runtime, a->channel, PEAL_FOREVER));
    end_idle(a, GLANCE_NS);
    peal_flush(sender.queue);
    EXPECT_NUMBER(b, 1);
    end_idle(a, GLANCE_NS);
    DONE(&writer, write);
    CHECK_EQ(memcmp(target.bytes, "late", 4), 0);
    EXPECT(a, PEAL_CLOSED, 0);
    EXPECT(b, PEAL_CLOSED, -ESHUTDOWN);
}

PAIR_TEST(losses, a_send_that_is_not_flushed_in_time_shows_at_both_ends, .listened = true)
{
    for (int64_t drain_ns = 0; drain_ns <= GLANCE_NS; drain_ns += GLANCE_NS) {
        struct end near, far;

        pair_add_channel(pair, PAIR_OPTIONS(.listened = true), &near, &far);
        struct end sender = with_new_queue(&near);
        const int64_t ticket = OK(send_number(&sender, 1, 0));

        OK(peal_disconnect(near.runtime, near.channel, drain_ns));
        EXPECT(&near, PEAL_CLOSED, -ECANCELED);
        EXPECT(&far, PEAL_CLOSED, -ECONNRESET);
        CHECK_EQ(WAIT(&sender, ticket).flags, PEAL_NEVER_SENT);
    }
}

PAIR_TEST(losses, a_drain_ends_once_an_unflushed_warming_is_flushed, .listened = true)
{
    struct end warmer = with_new_queue(a);

    OK(send_number(&warmer, 1, PEAL_WARM | PEAL_QUIET));
    OK(peal_disconnect(a->runtime, a->channel, PEAL_FOREVER));
    end_idle(a, GLANCE_NS);
    peal_flush(warmer.queue);
    EXPECT(a, PEAL_CLOSED, 0);
}

PAIR_TEST(losses, another_channels_unflushed_send_does_not_spoil_a_close, .listened = true)
{
    struct end near, far;
    struct end sender = with_new_queue(a);

    pair_add_channel(pair, PAIR_OPTIONS(.listened = true), &near, &far);
    const int64_t ticket = OK(send_number(&sender, 1, 0));
    OK(peal_disconnect(near.runtime, near.channel, PEAL_FOREVER));
    EXPECT(&near, PEAL_CLOSED, 0);
    EXPECT(&far, PEAL_CLOSED, -ESHUTDOWN);
    DONE(&sender, ticket);
}

PAIR_TEST(losses, a_send_that_crosses_the_peers_close_shows_at_its_sender, .listened = true)
{
    struct end closer = alone(b);

    CHECK_DELIVERS(a);
    OK(peal_disconnect(b->runtime, b->channel, PEAL_SECOND));
    EXPECT(&closer, PEAL_CLOSED, 0);

    const int64_t ticket = send_number(a, 1, 0);
    CHECK(ticket > 0 || ticket == -ENOTCONN);
    peal_flush(a->queue);
    if (ticket > 0 && WAIT(a, ticket).status == 0)
        EXPECT(a, PEAL_CLOSED, -EPIPE);
    else
        CHECK(AWAIT_CLOSED(a) < 0);
}

PAIR_TEST(losses, sends_dropped_before_the_handshake_are_no_orderly_end, .prepared = true,
          .a.flags = PEAL_SAME_HOST, .b.flags = PEAL_SAME_HOST)
{
    uint8_t endpoint[PEAL_ENDPOINT_MAX];
    const size_t length = OK(peal_endpoint(a->runtime, a->channel, endpoint, sizeof endpoint));

    OK(send_number(a, 1, 0));
    peal_flush(a->queue);
    OK(peal_disconnect(a->runtime, a->channel, 0));
    EXPECT(a, PEAL_SEND, -ECANCELED);
    EXPECT(a, PEAL_CLOSED, -ECANCELED);
    OK(peal_handshake(b->runtime, b->channel, endpoint, length));
    EXPECT(b, PEAL_CLOSED, -ECONNRESET);
}

static void send_and_wait_for_death(struct end *end)
{
    DONE(end, send_number(end, 1, 0));
    EXPECT(end, PEAL_MESSAGE, 0);
    (void)NEXT(end);
}

static void send_to_the_dead(struct end *end, const pid_t *server)
{
    struct end ringed = *end;

    OK(peal_queue_open(end->runtime, PEAL_QUEUE_OPTIONS(.flags = PEAL_WITH_RINGS), &ringed.queue));
    EXPECT_NUMBER(end, 1);
    /* This follows any write of credits, by which the NIC could notice the death first. */
    DONE(end, send_number(end, 0, 0));

    const int64_t unflushed = OK(send_number(&ringed, 0, 0));
    CHECK_EQ(kill(*server, SIGKILL), 0);
    /* This steps no poller. */
    AWAIT(end_info(end).state != PEAL_CHANNEL_CONNECTED, continue);
    for (uint64_t i = 0; i < 100; i++)
        CHECK_EQ(send_number(end, i, 0), -ENOTCONN);
    peal_flush(ringed.queue);

    /* A poller with a thread may be amid a pass that began before the news came. */
    const int status = WAIT(&ringed, unflushed).status;
    CHECK(status < 0 || end_poller_info(end).cpu >= 0);

    EXPECT(end, PEAL_CLOSED, -ECONNRESET);
}

Test(losses, no_send_succeeds_once_the_runtime_knows_that_the_peer_is_dead)
{
    scene_play((struct scene){
        .server = send_and_wait_for_death, .client = send_to_the_dead, .server_status = -SIGKILL});
}
