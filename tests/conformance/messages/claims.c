/* Sends that are written in place, and copied sends of over PEAL_COPY_MAX: both use the queue's own memory.
 */
#include <sys/mman.h>
#include <unistd.h>

#include "tests/conformance/common.h"

enum {
    LONGEST = 64 * KIB, /* in a default queue's copy space */
    BOUNCED = 5 * LONGEST + 1,
    BOUNCE_BUFFERS = 4,
    STALLED = 24,
};

static uint8_t bytes[BOUNCED + 1];

/* The caller's bytes are overwritten at once. */
static int64_t copy_pattern(struct end *end, size_t length, uint64_t seed, uint32_t flags)
{
    pattern_fill(bytes, length, seed);

    const int64_t ticket = peal_send_copy(end->queue, end->channel, bytes, length, seed, flags);
    memset(bytes, 0, length);
    return ticket;
}

static int64_t claim_pattern(struct end *end, size_t length, uint64_t seed)
{
    void *data = NULL;
    const int64_t claim = peal_claim(end->queue, end->channel, length, &data);

    CHECK_EQ(claim > 0, data != NULL);
    CHECK_EQ((uintptr_t)data % 64, 0);
    if (claim > 0)
        pattern_fill(data, length, seed);
    return claim;
}

static void expect_pattern(struct end *end, size_t length, uint64_t seed)
{
    const struct peal_completion message = EXPECT(end, PEAL_MESSAGE, 0);

    CHECK_EQ(message.length, length);
    CHECK_PATTERN(message.data, length, seed);
    OK(peal_release(end->queue, &message));
}

/* With one credit, the second of each two waits in the backlog. */
PAIR_TEST(claims, every_size_is_copied_or_written_in_place,
          .b = {.receive_size = LONGEST, .receive_depth = 1})
{
    for (each_boundary(size, LONGEST)) {
        const size_t length = size > LONGEST ? 0 : size;
        const int64_t copied = OK(copy_pattern(a, length, size, 0));

        expect_pattern(b, length, size);
        CHECK_EQ(DONE(a, copied).length, length);
        OK(send_number(a, size, PEAL_QUIET));

        const int64_t committed = OK(peal_commit(a->queue, claim_pattern(a, length, ~size), length, size, 0));
        EXPECT_NUMBER(b, size);
        expect_pattern(b, length, ~size);
        const struct peal_completion sent = DONE(a, committed);
        CHECK(sent.kind == PEAL_SEND && sent.tag == size && sent.length == length && !sent.data);
    }
}

static void check_limits(struct end *a, struct end *b)
{
    void *data = bytes;

    CHECK_REFUSED(copy_pattern(a, 2 * LONGEST + 1, 0, 0), EMSGSIZE, "receive_size");
    CHECK_REFUSED(peal_claim(a->queue, a->channel, SIZE_MAX, &data), EMSGSIZE, "4 GiB");
    CHECK(!data);
    CHECK_REFUSED(copy_pattern(b, DEFAULT_RECEIVE_SIZE + 1, 0, 0), EMSGSIZE, "receive_size");
    CHECK_REFUSED(claim_pattern(b, DEFAULT_RECEIVE_SIZE + 1, 0), EMSGSIZE, "receive_size");
    CHECK_REFUSED(peal_send_copy(a->queue, a->channel, NULL, KIB, 0, 0), EINVAL, "NULL");
    CHECK_REFUSED(peal_claim(a->queue, a->channel, 8, NULL), EINVAL, "NULL");
    CHECK_REFUSED(peal_commit(a->queue, claim_pattern(a, BOUNCED, 0), 8, 0, 0), EMSGSIZE, "receive_size");
    CHECK_REFUSED(peal_commit(a->queue, claim_pattern(a, 8, 0), 9, 0, 0), EMSGSIZE, "claim was for 8");
    CHECK_REFUSED(peal_commit(a->queue, claim_pattern(a, KIB, 0), 8, 0, PEAL_IMMEDIATE), EINVAL, "flags");

    struct peal_op send = {PEAL_SEND, .channel = a->channel, .data = bytes, .length = LONGEST};
    CHECK_REFUSED(peal_submit(a->queue, (struct peal_op[]){send, send, send}, 3, NULL), E2BIG, "copy space");
    send.length++;
    CHECK_REFUSED(peal_submit(a->queue, (struct peal_op[]){send, send, send, send, send}, 5, NULL), E2BIG,
                  "bounce buffers");
    EXPECT_NOTHING(b);
    OK(copy_pattern(a, LONGEST, 1, PEAL_QUIET));
    expect_pattern(b, LONGEST, 1);
}

/* Each end has its own runtime, since a runtime's receive_size sizes its copy space. */
Test(claims, the_limits_are_refused_by_name)
{
    for (each_variant(variant)) {
        struct pair pair;

        pair_open(&pair, (struct variant){variant->name, .direct = variant->direct, .spin = variant->spin},
                  PAIR_OPTIONS(.b = {.receive_size = 2 * LONGEST, .receive_depth = 2}));
        check_limits(&pair.a, &pair.b);
        pair_close(&pair);
    }
}

/* End b is of a third runtime, as a runtime's own receive_size enlarges its queues' copy space. */
static struct pair with_roomy_peer(const struct pair *pair, uint32_t receive_size, uint32_t receive_depth)
{
    struct pair roomy = *pair;

    roomy.b = END(.direct_pollers = pair->variant.direct, .receive_size = receive_size,
                  .receive_depth = receive_depth);
    roomy.b.poller = pair->variant.direct;
    return roomy;
}

PAIR_TEST(claims, the_peers_buffers_may_be_larger_than_the_whole_copy_space)
{
    const size_t lengths[] = {LONGEST + 1, 2 * LONGEST + 1, BOUNCED, LONGEST + 1, BOUNCED};
    struct pair roomy = with_roomy_peer(pair, BOUNCED, 2);
    struct end near, far;

    pair_add_channel(&roomy, NULL, a = &near, b = &far);
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        const size_t length = lengths[i];
        const int64_t claim = OK(claim_pattern(a, BOUNCED, ~i));
        const int64_t copied = OK(copy_pattern(a, length, i, 0));

        OK(peal_abandon(a->queue, OK(claim_pattern(a, length, 0))));
        const int64_t committed = OK(peal_commit(a->queue, claim, length - i, 0, 0));
        expect_pattern(b, length, i);
        expect_pattern(b, length - i, ~i);
        CHECK_EQ(DONE(a, copied).length, length);
        CHECK_EQ(DONE(a, committed).length, length - i);
    }
    peal_close(far.runtime);
}

/* The stalled peer posts no receive. Memory that a finished send leaves is what the next one gets. */
PAIR_TEST(claims, a_stalled_channel_holds_only_its_own_bounce_buffers, .queue.flags = PEAL_NOTIFY_ROOM,
          .b = {.receive_size = BOUNCED, .receive_depth = 2})
{
    NEEDS_OWN_BUFFERS();
    const struct memory inbox = end_alloc(b, BOUNCED, 0);
    struct end near, far;
    void *first, *second;

    pair_add_channel(pair, PAIR_OPTIONS(.no_events = true), &near, &far);
    for (uint64_t number = 0; number < BOUNCE_BUFFERS; number++)
        OK(copy_pattern(&near, BOUNCED, number, PEAL_QUIET));
    CHECK_REFUSED(copy_pattern(&near, BOUNCED, 0, 0), EAGAIN, "bounce buffers");
    CHECK_REFUSED(claim_pattern(&near, BOUNCED, 0), EAGAIN, "bounce buffers");

    const int64_t claim = OK(peal_claim(a->queue, a->channel, BOUNCED, &first));
    pattern_fill(first, BOUNCED, 9);
    const int64_t ticket = OK(peal_commit(a->queue, claim, BOUNCED, 0, 0));
    expect_pattern(b, BOUNCED, 9);
    DONE(a, ticket);
    OK(peal_abandon(a->queue, OK(peal_claim(a->queue, a->channel, BOUNCED - KIB, &second))));
    CHECK(second == first);
    EXPECT(a, PEAL_ROOM, 0);

    for (uint64_t number = 0; number < BOUNCE_BUFFERS; number++) {
        DONE(b, peal_receive(b->queue, far.channel, whole(inbox), 0, 0));
        CHECK_PATTERN(inbox.bytes, BOUNCED, number);
    }
    AWAIT(claim_pattern(&near, BOUNCED, 0) > 0, end_step(a));
}

/* The second message shows that the pass which took the rehearsal is over. The sender never reaps. */
PAIR_TEST(claims, the_send_after_a_rehearsal_gets_its_bounce_buffer,
          .b = {.receive_size = BOUNCED, .receive_depth = 2})
{
    NEEDS_OWN_BUFFERS();
    struct end far = alone(b);
    void *warmed, *next;

    CHECK_DELIVERS(a);
    OK(peal_abandon(a->queue, OK(peal_claim(a->queue, a->channel, BOUNCED, &warmed))));
    OK(peal_warm(a->queue, a->channel, BOUNCED));
    for (uint64_t i = 0; i < 2; i++) {
        OK(send_number(a, i, PEAL_QUIET));
        peal_flush(a->queue);
        EXPECT_NUMBER(pair->variant.direct ? b : &far, i);
    }
    OK(peal_claim(a->queue, a->channel, BOUNCED, &next));
    CHECK(next == warmed);
}

static bool is_mapped(void *address)
{
    return msync((char *)address - (uintptr_t)address % (uintptr_t)getpagesize(), 1, MS_ASYNC) == 0;
}

Test(claims, closing_a_direct_pollers_queue_frees_its_bounce_buffers)
{
    struct pair pair;
    void *data;

    NEEDS_OWN_BUFFERS();
    pair_open(&pair, (struct variant){.direct = true},
              PAIR_OPTIONS(.no_events = true, .b = {.receive_size = BOUNCED, .receive_depth = 2}));
    OK(peal_claim(pair.a.queue, pair.a.channel, BOUNCED, &data));
    CHECK(is_mapped(data));
    peal_queue_close(pair.a.queue);
    CHECK(!is_mapped(data));
    OK(peal_queue_open(pair.a.runtime, NULL, &pair.a.queue));
    pair_close(&pair);
}

PAIR_TEST(claims, a_small_queue_copies_what_its_runtime_receives,
          .config = {.queue_depth = 4, .receive_size = LONGEST, .receive_depth = 2})
{
    OK(copy_pattern(a, LONGEST, 1, PEAL_QUIET));
    expect_pattern(b, LONGEST, 1);
}

PAIR_TEST(claims, a_claim_takes_its_turn_at_the_commit_and_may_be_cut_short_or_abandoned)
{
    for (size_t length = 200; length <= 2000; length *= 10) {
        const int64_t first = OK(claim_pattern(a, length, 1)), second = OK(claim_pattern(a, length, 2));
        const int64_t dropped = OK(claim_pattern(a, length, 3));

        OK(copy_pattern(a, length, 4, PEAL_QUIET));
        expect_pattern(b, length, 4);
        CHECK_EQ(peal_wait(a->queue, first, NULL, 0), -ENOENT);
        OK(peal_abandon(a->queue, dropped));
        OK(peal_commit(a->queue, second, 100, 0, PEAL_QUIET));

        const int64_t ticket = OK(peal_commit(a->queue, first, length, 0, 0));
        const int64_t closed[] = {first, second, dropped, ticket, 0};
        for (size_t i = 0; i < COUNT_OF(closed); i++)
            CHECK_REFUSED(peal_commit(a->queue, closed[i], 1, 0, 0), ENOENT, "claim");
        expect_pattern(b, 100, 2);
        expect_pattern(b, length, 1);
        DONE(a, ticket);
    }
    EXPECT_NOTHING(a);
    EXPECT_NOTHING(b);
}

PAIR_TEST(claims, a_commit_has_room_and_every_end_of_a_claim_frees_it, .queue.channel_cap = 2)
{
    for (int round = 0; round < 3; round++) {
        const int64_t first = OK(claim_pattern(a, 8, 1)), second = OK(claim_pattern(a, KIB, 2));

        CHECK_EQ(claim_pattern(a, 8, 0), -EAGAIN);
        CHECK_EQ(send_number(a, 0, 0), -EAGAIN);
        CHECK_EQ(round % 2 ? peal_abandon(a->queue, first) : peal_commit(a->queue, first, 9, 0, 0),
                 round % 2 ? 0 : -EMSGSIZE);
        DONE(a, peal_commit(a->queue, second, KIB, 0, 0));
        expect_pattern(b, KIB, 2);
    }

    struct end other = with_new_queue(a);
    OK(claim_pattern(&other, KIB, 0));
    peal_queue_close(other.queue);

    const int64_t late = OK(claim_pattern(a, KIB, 0));
    OK(peal_disconnect(a->runtime, a->channel, 0));
    EXPECT(a, PEAL_CLOSED, 0);
    CHECK_EQ(peal_commit(a->queue, late, KIB, 0, 0), -ENOTCONN);
    CHECK_EQ(peal_abandon(a->queue, late), -ENOENT);
}

PAIR_TEST(claims, long_copies_go_in_batches_with_immediate_data_and_rehearsed)
{
    const struct peal_op ops[] = {
        {PEAL_SEND, PEAL_QUIET, .channel = a->channel, .data = bytes, .length = 8},
        {PEAL_SEND, PEAL_QUIET | PEAL_WARM, .channel = a->channel, .data = bytes, .length = 999},
        {PEAL_SEND, PEAL_IMMEDIATE, .channel = a->channel, .data = bytes, .length = 3000, .immediate = 7},
    };

    OK(peal_warm(a->queue, a->channel, DEFAULT_RECEIVE_SIZE));
    pattern_fill(bytes, 3000, 5);

    const int64_t ticket = OK(peal_submit(a->queue, ops, COUNT_OF(ops), NULL));
    memset(bytes, 0, 3000);
    expect_pattern(b, 8, 5);

    const struct peal_completion message = EXPECT(b, PEAL_MESSAGE, 0);
    CHECK(message.flags & PEAL_HAS_IMMEDIATE && message.immediate == 7 && message.length == 3000);
    CHECK_PATTERN(message.data, 3000, 5);
    DONE(a, ticket);
    EXPECT_NOTHING(b);
}

static size_t mixed_length(uint64_t number)
{
    return PEAL_COPY_MAX + 1 + number * 997 % (DEFAULT_RECEIVE_SIZE - PEAL_COPY_MAX);
}

/* Each stalled peer posts no receive, and so gives no credit. */
PAIR_TEST(claims, stalled_channels_keep_their_bytes_and_leave_copy_space_to_the_rest)
{
    struct end near[STALLED], far[STALLED];
    uint64_t first_count = 0;

    for (size_t i = 0; i < STALLED; i++) {
        uint64_t count = 0;

        pair_add_channel(pair, PAIR_OPTIONS(.no_events = true), &near[i], &far[i]);
        while (copy_pattern(&near[i], DEFAULT_RECEIVE_SIZE, count, PEAL_QUIET) > 0)
            count++;
        CHECK_REFUSED(copy_pattern(&near[i], DEFAULT_RECEIVE_SIZE, 0, 0), EAGAIN, "copy space");
        first_count = i == 0 ? count : first_count;
    }
    CHECK_EQ(first_count, 11);
    CHECK_DELIVERS(a);
    for (uint64_t number = 0; number < 200; number++) {
        const size_t length = mixed_length(number);
        int64_t claim;

        AWAIT((claim = claim_pattern(a, length, number)) > 0, end_step(a));
        OK(peal_commit(a->queue, claim, length, 0, PEAL_QUIET));
        expect_pattern(b, length, number);
    }

    const struct memory inbox = end_alloc(b, DEFAULT_RECEIVE_SIZE, 0);
    for (uint64_t number = 0; number < first_count; number++) {
        DONE(b, peal_receive(b->queue, far[0].channel, whole(inbox), 0, 0));
        CHECK_PATTERN(inbox.bytes, inbox.length, number);
    }
    for (size_t i = 0; i < STALLED; i++)
        drop_stuck_sends(&near[i]);
}

PAIR_TEST(claims, a_sender_that_lacks_copy_space_is_told_of_room, .queue.flags = PEAL_NOTIFY_ROOM,
          .b.receive_depth = 2)
{
    uint64_t count = 0;

    while (copy_pattern(a, mixed_length(count), count, PEAL_QUIET) > 0)
        count++;
    CHECK(strstr(peal_error(), "copy space"));
    for (uint64_t number = 0; number < count; number++)
        expect_pattern(b, mixed_length(number), number);
    EXPECT(a, PEAL_ROOM, 0);
    AWAIT(copy_pattern(a, KIB, 0, PEAL_QUIET) > 0, end_step(a));
    expect_pattern(b, KIB, 0);
}

static size_t answer_bytes;

static void answer_in_place(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    void *data;

    if (event->kind != PEAL_MESSAGE)
        return;

    const int64_t claim = peal_claim(local, event->channel, answer_bytes, &data);
    if (claim == -EAGAIN) {
        OK(peal_postpone(local, event));
        ++*(atomic_uint *)context;
        return;
    }
    pattern_fill(data, answer_bytes, number_at(event->data));
    OK(peal_commit(local, claim, answer_bytes, 0, PEAL_QUIET));
}

static void check_answers(struct pair *pair, uint32_t length, uint64_t count)
{
    static atomic_uint postponed;
    struct pair roomy = with_roomy_peer(pair, length, 1);
    struct end near, far;

    postponed = 0;
    answer_bytes = length;
    pair_add_channel(&roomy, PAIR_OPTIONS(.a = {.handler = answer_in_place, .context = &postponed}), &far,
                     &near);
    for (uint64_t number = 0; number < count; number++)
        OK(send_number(&near, number, PEAL_QUIET));
    AWAIT(postponed > 0, end_step(&near));
    for (uint64_t number = 0; number < count; number++)
        expect_pattern(&near, length, number);
    peal_close(near.runtime);
}

PAIR_TEST(claims, a_handler_answers_in_place_and_postpones_for_copy_space)
{
    check_answers(pair, DEFAULT_RECEIVE_SIZE, 40);
}

PAIR_TEST(claims, a_handler_postpones_for_a_bounce_buffer)
{
    check_answers(pair, LONGEST + 1, 3 * BOUNCE_BUFFERS);
}
