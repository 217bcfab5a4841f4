/* A submit that races with a deregistration, and one from a whole lap of the ring's positions ago. */
#include "pollers/state/queue.h"
#include "ring/base/clock.h"
#include "tests/support/suite.h"

static struct end on_new_queue(const struct end *end)
{
    struct end copy = *end;

    OK(peal_queue_open(end->runtime, NULL, &copy.queue));
    return copy;
}

static struct ring_pair *ring_pair_of(const struct end *end)
{
    return queue_ring_pair(end->queue, end_info(end).poller - 1);
}

static struct entry_handles *handles_of(const struct end *end, int64_t ticket)
{
    return &ring_pair_of(end)->handles[ticket & ((1 << TICKET_INDEX_BITS) - 1)];
}

/* As if the submitter had been preempted between checking the region and noting it. */
static void deregister_amid_submit(const struct end *end, int64_t ticket, struct memory memory)
{
    store_relaxed(&handles_of(end, ticket)->shape, 0);
    OK(peal_deregister(end->runtime, memory.region, PATIENCE_NS));
}

PAIR_TEST(untaken, a_send_that_loses_the_race_with_a_deregistration_fails)
{
    const struct memory source = end_alloc(a, 8, 0);
    struct end other = on_new_queue(a);
    const int64_t ticket = OK(peal_send(other.queue, a->channel, whole(source), 0, 0));

    deregister_amid_submit(&other, ticket, source);
    peal_flush(other.queue);
    CHECK_EQ(AWAIT_CLOSED(a), -ESTALE);
    const struct peal_completion failure = WAIT(&other, ticket);
    CHECK_EQ(failure.status, -ESTALE);
    CHECK_EQ(failure.flags, PEAL_NEVER_SENT);
}

PAIR_TEST(untaken, a_receive_behind_a_stale_one_keeps_its_place, .no_events = true)
{
    const struct memory gone = end_alloc(b, 8, 0);
    const struct memory good = end_alloc(b, 8, 0);
    struct end other = on_new_queue(b);
    const int64_t ticket = OK(peal_receive(other.queue, b->channel, whole(gone), 1, 0));

    OK(peal_receive(other.queue, b->channel, whole(good), 2, 0));
    deregister_amid_submit(&other, ticket, gone);
    CHECK_EQ(EXPECT(&other, PEAL_RECEIVE, -ESTALE).tag, 1);
    CHECK_EQ(EXPECT(&other, PEAL_RECEIVE, -ECANCELED).tag, 2);
}

PAIR_TEST(untaken, a_note_from_before_the_positions_wrapped_holds_nothing)
{
    const struct memory source = end_alloc(a, 8, 0);
    struct end other = on_new_queue(a);
    const int64_t ticket = OK(peal_send(other.queue, a->channel, whole(source), 0, 0));

    DONE(&other, ticket);
    store_relaxed(&handles_of(&other, ticket)->end,
                  ring_pair_of(&other)->submit_writer.next + RING_LINE_BYTES);
    OK(peal_deregister(a->runtime, source.region, PATIENCE_NS));
}

/* After 4 GiB, an idle record's last position comes round again, among entries that are not its own. */
PAIR_TEST(untaken, a_note_that_the_positions_have_lapped_holds_nothing, .listened = true)
{
    const struct memory source = end_alloc(a, 8, 0);
    struct end near, far;
    struct end other = on_new_queue(a);

    pair_add_channel(pair, PAIR_OPTIONS(.listened = true), &near, &far);
    const int64_t idle = OK(peal_send(other.queue, near.channel, whole(source), 0, 0));
    const int64_t reused = OK(peal_send_copy(other.queue, near.channel, "x", 1, 0, 0));
    DONE(&other, idle);
    DONE(&other, reused);
    const int64_t unflushed = OK(peal_send_copy(other.queue, a->channel, "x", 1, 0, 0));
    CHECK(handles_of(&other, unflushed) != handles_of(&other, idle));
    store_relaxed(&handles_of(&other, idle)->end, ring_pair_of(&other)->submit_writer.next);

    OK(peal_disconnect(near.runtime, near.channel, 0));
    EXPECT(&near, PEAL_CLOSED, 0);
    OK(peal_deregister(a->runtime, source.region, PATIENCE_NS));
    DONE(&other, unflushed);
}

/* The poller can miss a flag that has just been set, whichever thread set it. Each must then look again. */
PAIR_TEST(untaken, a_deregistration_looks_again_when_another_has_just_asked_the_same_ring)
{
    const struct memory first = end_alloc(a, 8, 0);
    const struct memory second = end_alloc(a, 8, 0);
    const struct region *waiting = region_at(&a->queue->set->regions, first.region.id);
    struct end other = on_new_queue(a);

    OK(peal_send(other.queue, a->channel, whole(first), 0, PEAL_QUIET));
    const int64_t ticket = OK(peal_send(other.queue, a->channel, whole(second), 0, 0));
    CHECK_EQ(peal_deregister(a->runtime, first.region, PEAL_MILLISECOND), -ETIME);
    /* As the poller does when it takes some earlier entry. */
    store_relaxed(&ring_pair_of(&other)->is_awaited, false);

    const int64_t asked_ns = clock_now_ns();
    CHECK_EQ(peal_deregister(a->runtime, second.region, 0), -ETIME);
    CHECK_EQ(peal_deregister(a->runtime, first.region, 0), -ETIME);
    CHECK(waiting->ending.since_ns >= asked_ns);
    DONE(&other, ticket);
}
