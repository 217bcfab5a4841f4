/* The completion cache: each ticket completes once, and can be taken in any order. */
#include "tests/conformance/common.h"

PAIR_TEST(tickets, waits_may_come_in_any_order)
{
    int64_t tickets[50];

    for (uint64_t i = 0; i < COUNT_OF(tickets); i++)
        tickets[i] = OK(send_number(a, i, 0));
    for (uint64_t i = 0; i < COUNT_OF(tickets); i++) {
        const uint64_t pick = (49 + i * 37) % COUNT_OF(tickets);
        CHECK_EQ(DONE(a, tickets[pick]).tag, pick);
    }
    EXPECT_NOTHING(a);
}

PAIR_TEST(tickets, what_a_wait_passes_over_is_reaped_oldest_first)
{
    struct peal_completion rest[16];
    int64_t tickets[10];

    for (uint64_t i = 0; i < COUNT_OF(tickets); i++)
        tickets[i] = OK(send_number(a, i, 0));
    DONE(a, tickets[9]);
    CHECK_EQ(peal_wait(a->queue, tickets[4], NULL, 0), 0);

    CHECK_EQ(peal_reap(a->queue, NULL, 0, 0), 0);
    CHECK_EQ(peal_reap(a->queue, rest, 3, 0), 3);
    CHECK_EQ(peal_reap(a->queue, rest + 3, COUNT_OF(rest) - 3, PEAL_FOREVER), 5);
    for (uint64_t i = 0; i < 8; i++)
        CHECK_EQ(rest[i].tag, i < 4 ? i : i + 1);
}

PAIR_TEST(tickets, a_wait_keeps_the_messages_that_come_meanwhile)
{
    DONE(b, send_number(b, 7, 0));
    DONE(a, send_number(a, 8, 0));
    EXPECT_NUMBER(a, 7);
}

PAIR_TEST(tickets, a_reaped_ticket_stays_unknown_when_its_place_is_reused, .config.queue_depth = 8)
{
    const int64_t first = OK(send_number(a, 0, 0));

    EXPECT(a, PEAL_SEND, 0);
    for (uint64_t i = 1; i < 40; i++) {
        const int64_t ticket = OK(send_number(a, i, 0));
        CHECK(ticket != first);
        CHECK_EQ(peal_wait(a->queue, first, NULL, PEAL_FOREVER), -ENOENT);
        CHECK_EQ(peal_abandon(a->queue, first), -ENOENT);
        DONE(a, ticket);
        CHECK_REFUSED(peal_wait(a->queue, ticket, NULL, PEAL_FOREVER), ENOENT, "ticket");
    }
}

PAIR_TEST(tickets, a_wait_for_a_refusal_returns_it_with_its_reason)
{
    static const char too_long[64 * KIB + 1];
    const int64_t refusal = peal_send_copy(a->queue, a->channel, too_long, sizeof too_long, 0, 0);

    CHECK_EQ(peal_wait(a->queue, refusal, NULL, PEAL_FOREVER), -EMSGSIZE);
    CHECK(strstr(peal_error(), "receive_size"));
    CHECK_EQ(peal_abandon(a->queue, refusal), -ENOENT);
}

PAIR_TEST(tickets, foreign_and_invented_tickets_are_unknown)
{
    struct end other = with_new_queue(a);
    const int64_t ours = OK(send_number(a, 1, 0));
    const int64_t theirs = OK(send_number(&other, 2, 0));
    const int64_t unknown[] = {theirs, 0, INT64_MAX, INT64_MIN, ours + 1};

    for (size_t i = 0; i < COUNT_OF(unknown); i++) {
        CHECK_EQ(peal_wait(a->queue, unknown[i], NULL, GLANCE_NS), -ENOENT);
        CHECK_EQ(peal_abandon(a->queue, unknown[i]), -ENOENT);
    }
    DONE(a, ours);
}

PAIR_TEST(tickets, an_abandoned_operation_goes_on_unreported_and_frees_its_place, .config.queue_depth = 16)
{
    for (uint64_t i = 0; i < 60; i += 3) {
        const int64_t pending = OK(send_number(a, i, 0));
        OK(peal_abandon(a->queue, pending));
        CHECK_EQ(peal_abandon(a->queue, pending), -ENOENT);
        CHECK_EQ(peal_wait(a->queue, pending, NULL, 0), -ENOENT);

        const int64_t cached = OK(send_number(a, i + 1, 0));
        DONE(a, send_number(a, i + 2, 0));
        OK(peal_abandon(a->queue, cached));
    }
    EXPECT_NOTHING(a);
    for (uint64_t i = 0; i < 60; i++)
        EXPECT_NUMBER(b, i);
}

PAIR_TEST(tickets, quiet_operations_free_their_places_unreported, .config.queue_depth = 16)
{
    NEEDS_ATOMICS();
    const struct memory target = end_alloc(b, 8, REMOTE_ALL);
    const struct peal_remote remote = end_import(a, target);
    int64_t ticket = 0;

    for (int i = 0; i < 100; i++) {
        AWAIT((ticket = peal_fetch_add(a->queue, remote, 0, 1, 0, PEAL_QUIET)) != -EAGAIN, end_step(a));
        CHECK_EQ(peal_wait(a->queue, OK(ticket), NULL, 0), -ENOENT);
    }
    AWAIT((ticket = peal_fetch_add(a->queue, remote, 0, 0, 0, 0)) != -EAGAIN, end_step(a));
    CHECK_EQ(DONE(a, ticket).value, 100);
    EXPECT_NOTHING(a);
}

PAIR_TEST(tickets, a_quiet_operation_reports_its_failure, .no_events = true)
{
    const int64_t ticket = OK(send_number(a, 31, PEAL_QUIET));

    peal_flush(a->queue);
    OK(peal_disconnect(a->runtime, a->channel, 0));
    const struct peal_completion failure = EXPECT(a, PEAL_SEND, -ECANCELED);
    CHECK_EQ(failure.tag, 31);
    CHECK_EQ(failure.ticket, ticket);
}

/* The read waits behind a send that has no credit. */
PAIR_TEST(tickets, a_wait_that_times_out_releases_nothing, .no_events = true)
{
    const struct memory target = end_alloc(b, 16 * KIB, PEAL_REMOTE_READ);
    const struct memory local = end_alloc(a, target.length, 0);
    const struct peal_remote remote = end_import(a, target);
    struct peal_completion completion;

    pattern_fill(target.bytes, target.length, 1);
    OK(send_number(a, 0, PEAL_QUIET));
    const int64_t read = OK(peal_read(a->queue, remote, 0, whole(local), 0, 0));
    const int64_t start_ns = test_now_ns();
    CHECK_EQ(peal_wait(a->queue, read, &completion, 0), -ETIME);
    CHECK_EQ(peal_wait(a->queue, read, &completion, GLANCE_NS), -ETIME);
    CHECK_EQ(peal_reap(a->queue, &completion, 1, GLANCE_NS), 0);
    /* The library's clock is its own, so allow it a little drift. */
    CHECK(test_now_ns() - start_ns >= 2 * GLANCE_NS - PEAL_MILLISECOND);

    post_number_receives(b, 1);
    DONE(a, read);
    CHECK_PATTERN(local.bytes, local.length, 1);
    memset(local.bytes, 0x5a, local.length);
    EXPECT_NOTHING(a);
    CHECK_FILLED(local.bytes, local.length, 0x5a);
}
