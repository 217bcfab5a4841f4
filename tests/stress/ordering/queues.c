/*
 * A queue with rings and its poller, on two threads: what crosses beside the rings, and how each wakes the
 * other.
 */
#include "tests/stress/ordering/inside.h"
#include "tests/stress/ordering/parties.h"

enum {
    LONG_BYTES = 200, /* takes several lines of a submit ring, or of a completion ring */
    UNCARRIED_BYTES = PEAL_COPY_MAX + 1,
    DEPTH = 170, /* with its reserve, as many requests as the smallest submit ring serves */
};

static void open_ringed(bool may_sleep)
{
    parties_open(may_sleep, NULL);
    parties_add_ringed(DEPTH);
    parties_hold_still();
}

static void open_to_spin(void)
{
    open_ringed(false);
}

static void open_to_sleep(void)
{
    open_ringed(true);
}

static void step_once(void)
{
    party_reap(&a, 0);
}

static void step_twice(void)
{
    step_once();
    step_once();
}

static void check_all_complete(void)
{
    model_outcome(ringed.completed == ringed.submitted);
    parties_finish();
    CHECK_EQ(b.received, ringed.submitted);
}

/* The second send takes the first's request, if that has completed. */
static void send_and_reap_twice(void)
{
    for (int i = 0; i < 2; i++) {
        party_send(&ringed, LONG_BYTES);
        party_reap(&ringed, 0);
    }
}

static void send_and_wait_twice(void)
{
    for (int i = 0; i < 2; i++) {
        party_send(&ringed, LONG_BYTES);
        party_reap(&ringed, inside_ns_of_turns(1));
    }
}

PARTY_SCENARIO(queue_records_are_reused, open_to_spin, check_all_complete, send_and_reap_twice, step_twice);
PARTY_SCENARIO(queue_completions_are_awaited, open_to_spin, check_all_complete, send_and_wait_twice,
               step_twice);

static void open_with_two_coming(void)
{
    open_ringed(false);
    party_send(&b, LONG_BYTES);
    party_send(&b, 8);
}

static void reap_twice(void)
{
    party_reap(&ringed, 0);
    party_reap(&ringed, 0);
}

static void check_both_arrive(void)
{
    model_outcome(ringed.received == 2);
    parties_finish();
    CHECK_EQ(ringed.received, 2);
}

PARTY_SCENARIO(queue_messages_are_carried_in_their_entries, open_with_two_coming, check_both_arrive,
               reap_twice, step_twice);

/* The poller fills the first one's buffer, and the queue's thread the second's. */
static void open_with_an_uncarried_one_coming(void)
{
    parties_open(false, NULL);
    parties_add_ringed(DEPTH);

    const struct memory source = end_alloc(&b.end, UNCARRIED_BYTES, 0);
    parties_hold_still();
    party_send_slice(&b, source);
    party_send(&b, PEAL_COPY_MAX);
}

PARTY_SCENARIO(queue_buffers_come_and_go_back, open_with_an_uncarried_one_coming, check_both_arrive,
               reap_twice, step_twice);

static void send_longest(void)
{
    party_send(&ringed, PEAL_COPY_MAX);
    CHECK(!inside_has_overrun(ringed.end.queue));
}

static void crowd_the_submit_ring(void)
{
    open_to_spin();
    /* First the worst case: the whole depth, each in a batch of its own, while the poller stands still. */
    for (int lap = 0; lap < 4; lap++) {
        for (int i = 0; i < DEPTH; i++)
            send_longest();
        parties_finish();
    }
    while (!inside_submits_by_reference(ringed.end.queue))
        send_longest();
}

static void send_longest_and_reap_twice(void)
{
    for (int i = 0; i < 2; i++) {
        send_longest();
        party_reap(&ringed, 0);
    }
}

PARTY_SCENARIO(queue_submits_by_reference_on_a_crowded_ring, crowd_the_submit_ring, check_all_complete,
               send_longest_and_reap_twice, step_twice);

static void send_one(void)
{
    party_send(&ringed, 8);
}

static void poller_sleeps(void)
{
    party_sleep(&a);
}

static void check_the_poller_wakes(void)
{
    party_reap(&ringed, 0);
    check_all_complete();
}

PARTY_SCENARIO(queue_wakes_its_poller, open_to_sleep, check_the_poller_wakes, send_one, poller_sleeps);

static void open_with_one_sent(void)
{
    open_to_sleep();
    send_one();
}

static void queue_sleeps(void)
{
    party_sleep(&ringed);
}

PARTY_SCENARIO(queue_is_woken_by_its_poller, open_with_one_sent, check_all_complete, queue_sleeps, step_once);

static void send_and_sleep(void)
{
    send_one();
    queue_sleeps();
}

PARTY_SCENARIO(queue_and_poller_both_sleep, open_to_sleep, check_all_complete, send_and_sleep, poller_sleeps);

/* Deregistration waits for a poller only if the poller has yet to take in something that was flushed. */

static bool saw_all_taken;

static void open_with_two_flushed(void)
{
    open_to_spin();
    send_one();
    send_one();
}

static void look_for_untaken(void)
{
    saw_all_taken = !inside_has_untaken(ringed.end.queue);
    CHECK(!saw_all_taken || inside_count_operations(a.end.queue) == ringed.submitted);
}

static void tell_if_all_were_taken(void)
{
    model_outcome(saw_all_taken);
    parties_finish();
}

PARTY_SCENARIO(queue_shows_what_its_poller_has_yet_to_take, open_with_two_flushed, tell_if_all_were_taken,
               step_twice, look_for_untaken);

/* A thread that opens a channel adds a ring pair to the channel's queue, whatever that queue is doing. */

static void unjoin(void)
{
    inside_unjoin(ringed.end.queue, a.end.queue);
}

static void open_unjoined(void)
{
    open_to_spin();
    unjoin();
}

static void send_if_joined(void)
{
    if (inside_is_joined())
        send_one();
}

static void tell_if_sent(void)
{
    model_outcome(ringed.submitted);
    parties_finish();
    CHECK_EQ(b.received, ringed.submitted);
}

PARTY_SCENARIO(queue_submits_to_a_new_ring_pair, open_unjoined, tell_if_sent, inside_join, send_if_joined);

static void open_unjoined_with_one_sent(void)
{
    open_to_spin();
    send_one();
    unjoin();
}

static void join_and_step(void)
{
    inside_join();
    step_once();
}

static void wait_a_few_turns(void)
{
    party_reap(&ringed, inside_ns_of_turns(2));
}

PARTY_SCENARIO(queue_reaps_from_a_new_ring_pair, open_unjoined_with_one_sent, check_all_complete,
               join_and_step, wait_a_few_turns);

static void open_unjoined_to_sleep(void)
{
    open_with_one_sent();
    unjoin();
}

PARTY_SCENARIO(queue_is_woken_through_a_new_ring_pair, open_unjoined_to_sleep, check_all_complete,
               join_and_step, queue_sleeps);
