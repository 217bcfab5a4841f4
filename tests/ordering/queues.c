/*
 * A queue with rings and its poller, on two threads: what crosses beside the rings, and how each wakes the
 * other.
 */
#include "tests/ordering/parties.h"

enum {
    LONG_BYTES = 200, /* it waits in the request table */
    A_MOMENT_NS = 1,
};

static void open_ringed(bool may_sleep)
{
    parties_open(may_sleep, NULL);
    parties_add_ringed();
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

/* The second send takes the first's record and payload, if that has completed. */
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
        party_reap(&ringed, A_MOMENT_NS);
    }
}

PARTY_SCENARIO(queue_records_are_reused, open_to_spin, check_all_complete, send_and_reap_twice, step_twice);
PARTY_SCENARIO(queue_notices_are_watched, open_to_spin, check_all_complete, send_and_wait_twice, step_twice);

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

PARTY_SCENARIO(queue_buffers_come_and_go_back, open_with_two_coming, check_both_arrive, reap_twice,
               step_twice);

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
