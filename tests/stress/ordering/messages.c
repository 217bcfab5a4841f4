/* Messages on shm: short and long, credits, acknowledgements, and turns on a link that is full. */
#include "tests/stress/ordering/inside.h"
#include "tests/stress/ordering/parties.h"

enum {
    SHORT_BYTES = 8,  /* shares a line with its header */
    LONG_BYTES = 200, /* takes four lines */
    BIG_BYTES = 32 << 10,
};

static size_t message_bytes = SHORT_BYTES;

static void check_all_arrive(void)
{
    model_outcome(b.received == a.submitted);
    parties_finish();
    CHECK_EQ(b.received, a.submitted);
}

static void open_with_two_credits(void)
{
    parties_open(false, PAIR_OPTIONS(.b.receive_depth = 2));
    parties_hold_still();
}

static void open_for_long_messages(void)
{
    message_bytes = LONG_BYTES;
    open_with_two_credits();
}

static void send_four(void)
{
    for (int i = 0; i < 4; i++) {
        party_send(&a, message_bytes);
        party_reap(&a, 0);
    }
    party_reap(&a, 0);
}

static void reap_four_times(void)
{
    for (int i = 0; i < 4; i++)
        party_reap(&b, 0);
}

PARTY_SCENARIO(shm_short_messages_and_credits, open_with_two_credits, check_all_arrive, send_four,
               reap_four_times);
PARTY_SCENARIO(shm_multi_line_messages_and_credits, open_for_long_messages, check_all_arrive, send_four,
               reap_four_times);

static void open_near_the_overhang(void)
{
    parties_open(false, NULL);
    parties_hold_still();
    while (inside_bytes_before_overhang(a.end.queue, a.end.channel) > LONG_BYTES) {
        party_send(&a, SHORT_BYTES);
        parties_finish();
    }
    message_bytes = LONG_BYTES;
}

PARTY_SCENARIO(shm_a_message_runs_into_the_overhang, open_near_the_overhang, check_all_arrive, send_four,
               reap_four_times);

/* A reader that has had a message expects the next on the same link, and of the same size. */
static void open_after_a_message(void)
{
    open_with_two_credits();
    party_send(&a, SHORT_BYTES);
    parties_finish();
}

static void send_two(void)
{
    party_send(&a, message_bytes);
    party_send(&a, message_bytes);
}

static void wait_twice(void)
{
    party_reap(&b, inside_ns_of_turns(2));
    party_reap(&b, inside_ns_of_turns(2));
}

PARTY_SCENARIO(shm_messages_are_awaited, open_after_a_message, check_all_arrive, send_two, wait_twice);

static void open_with_own_receives(void)
{
    parties_open(false, PAIR_OPTIONS(.b.flags = PEAL_OWN_RECEIVES));

    const struct memory inbox = end_alloc(&b.end, 4 * LONG_BYTES, 0);
    for (uint64_t i = 0; i < 4; i++)
        OK(peal_receive(b.end.queue, b.end.channel, slice(inbox, i * LONG_BYTES, LONG_BYTES), 0, 0));
    message_bytes = LONG_BYTES;
    parties_hold_still();
}

static void send_two_and_reap(void)
{
    send_two();
    party_reap(&a, 0);
    party_reap(&a, 0);
}

static void reap_twice(void)
{
    party_reap(&b, 0);
    party_reap(&b, 0);
}

static void check_none_completes_early(void)
{
    CHECK(a.completed <= b.received);
    check_all_arrive();
}

PARTY_SCENARIO(shm_acknowledgements, open_with_own_receives, check_none_completes_early, send_two_and_reap,
               reap_twice);

/* These fill a ring while b stands still, and leave a with a send that waits for room. */

static void fill_records(bool may_sleep)
{
    parties_open(may_sleep, PAIR_OPTIONS(.b = {.receive_depth = 16384, .receive_size = SHORT_BYTES}));
    parties_hold_still();
    while (a.completed == a.submitted) {
        party_send(&a, SHORT_BYTES);
        party_reap(&a, 0);
    }
    CHECK(a.submitted < 16384);
    while (!inside_next_poll_returns_room(b.end.queue, b.end.channel))
        party_reap(&b, 0);
}

static void fill_payloads(bool may_sleep)
{
    const struct pair_options *options = PAIR_OPTIONS(.b = {.receive_depth = 256, .receive_size = BIG_BYTES});

    parties_open(may_sleep, options);

    const struct peal_channel second = parties_add_channel(options);
    const struct memory source = end_alloc(&a.end, BIG_BYTES, 0);
    parties_hold_still();
    while (a.completed == a.submitted) {
        party_submitted(&a, peal_send(a.end.queue, a.end.channel, whole(source), a.submitted, 0));
        party_reap(&a, 0);
    }
    CHECK(a.submitted < 256);
    /* A second channel queues behind the first. Completions are checked to come in that order. */
    party_submitted(&a, peal_send(a.end.queue, second, whole(source), a.submitted, 0));
    CHECK_EQ(inside_count_turns(a.end.queue, a.end.channel), 2);
}

static void fill_records_and_spin(void)
{
    fill_records(false);
}

static void fill_payloads_and_spin(void)
{
    fill_payloads(false);
}

static void fill_records_and_doze(void)
{
    fill_records(true);
}

static void fill_payloads_and_doze(void)
{
    fill_payloads(true);
}

/* One pass gives the turns, and the next uses them. */
static void retry(void)
{
    party_reap(&a, 0);
    party_reap(&a, 0);
}

static void retry_and_sleep(void)
{
    party_sleep(&a);
}

static void check_room_returns(void)
{
    model_outcome(a.completed == a.submitted);
    parties_finish();
}

PARTY_SCENARIO(shm_records_are_reused, fill_records_and_spin, check_room_returns, retry, reap_twice);
PARTY_SCENARIO(shm_channels_take_turns_on_a_full_link, fill_payloads_and_spin, check_room_returns, retry,
               reap_twice);
PARTY_SCENARIO(shm_room_for_records_wakes, fill_records_and_doze, check_room_returns, retry_and_sleep,
               reap_twice);
PARTY_SCENARIO(shm_room_for_turns_wakes, fill_payloads_and_doze, check_room_returns, retry_and_sleep,
               reap_twice);

static void open_to_sleep(void)
{
    parties_open(true, NULL);
    parties_hold_still();
}

static void receiver_sleeps(void)
{
    party_sleep(&b);
}

PARTY_SCENARIO(shm_a_message_wakes, open_to_sleep, check_all_arrive, send_two, receiver_sleeps);

static void run_out_of_credit(void)
{
    parties_open(true, PAIR_OPTIONS(.b.receive_depth = 1));
    parties_hold_still();
    send_two();
}

PARTY_SCENARIO(shm_a_credit_wakes, run_out_of_credit, check_room_returns, retry_and_sleep, reap_twice);

/* A peer may finish its handshake first, and send to a channel that another thread is still making. */

static void send_to_the_unpublished(void)
{
    open_with_two_credits();
    party_send(&a, SHORT_BYTES);
    inside_unpublish(b.end.queue, b.end.channel);
}

static void tell_if_received(void)
{
    model_outcome(b.received);
}

PARTY_SCENARIO(shm_a_qp_is_built_before_it_is_found, send_to_the_unpublished, tell_if_received,
               inside_publish, reap_twice);

static void send_to_a_hidden_source(void)
{
    open_with_two_credits();
    party_send(&a, SHORT_BYTES);
    inside_hide_source(b.end.queue);
}

PARTY_SCENARIO(a_source_is_built_before_it_is_polled, send_to_a_hidden_source, tell_if_received,
               inside_show_source, reap_twice);

static void send_to_the_unbound(void)
{
    open_with_own_receives();
    party_send(&a, SHORT_BYTES);
    inside_unbind(b.end.queue, b.end.channel);
}

static void check_the_answer_comes(void)
{
    /* The hello, and then the acknowledgement. */
    party_reap(&a, 0);
    party_reap(&a, 0);
    check_room_returns();
}

PARTY_SCENARIO(shm_a_qp_is_bound_before_it_answers, send_to_the_unbound, check_the_answer_comes,
               inside_bind_and_start, reap_twice);
SCENARIO(shm_a_qp_is_bound_before_it_says_farewell, .set_up = send_to_the_unbound,
         .threads = {inside_bind, inside_stop});

/* The word is left as the slot's last channel might have left it. */
static void unbind_at_a_position(void)
{
    open_with_two_credits();
    party_send(&b, SHORT_BYTES);
    party_reap(&a, 0);
    inside_unbind(b.end.queue, b.end.channel);
}

static void read_position(void)
{
    CHECK_EQ(inside_position(), 0);
}

SCENARIO(shm_a_position_is_cleared_before_it_is_read, .set_up = unbind_at_a_position,
         .threads = {inside_bind, read_position});
