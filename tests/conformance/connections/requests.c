/* Connecting without waiting, private data, and listeners that let the application decide. */
#include "tests/conformance/listening.h"

#include <poll.h>

static bool is_readable(int fd, int64_t timeout_ns)
{
    return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, (int)(timeout_ns / PEAL_MILLISECOND)) == 1;
}

PAIR_TEST(requests, private_data_goes_both_ways_when_all_are_accepted, .prepared = true)
{
    struct peal_listener *listener = LISTEN(b, .queue = b->queue, SAYS(LONGEST_TEXT));
    char small[2];

    CHECK_EQ(peal_private_data(a->runtime, a->channel, small, sizeof small), 0);
    CHECK_EQ(end_connect(a, peal_listener_address(listener), (struct peal_channel_options){SAYS("ask")}), 0);
    b->channel = EXPECT(b, PEAL_ACCEPTED, 0).channel;
    CHECK_HEARD(a, LONGEST_TEXT);
    CHECK_HEARD(b, "ask");
    CHECK_EQ(peal_private_data(b->runtime, b->channel, NULL, 0), sizeof "ask");
    CHECK_REFUSED(peal_private_data(b->runtime, b->channel, small, sizeof small), ENOSPC, "4 bytes");
    CHECK_EQ(peal_private_data(b->runtime, (struct peal_channel){0}, NULL, 0), -ENOTCONN);
}

PAIR_TEST(requests, an_accepted_channel_has_its_own_options_and_early_sends_wait, .prepared = true)
{
    struct peal_listener *listener = LISTEN(b, SAYS("unused"));
    const int fd = OK(peal_listener_fd(listener));

    CHECK(!is_readable(fd, 0));
    DIAL(a, listener, .tag = 5, SAYS(LONGEST_TEXT));
    OK(send_number(a, 1, PEAL_QUIET));
    CHECK(is_readable(fd, PATIENCE_NS));

    const struct peal_request request = next_request(listener);
    CHECK(!is_readable(fd, 0));
    CHECK_EQ(request.private_length, PEAL_PRIVATE_MAX);
    CHECK(strcmp((const char *)request.private_data, LONGEST_TEXT) == 0);
    CHECK(strncmp(request.peer, test_address(), strcspn(test_address(), "/") + 2) == 0);
    EXPECT_NOTHING(a);
    CHECK_EQ(end_info(a).state, PEAL_CHANNEL_PREPARED);
    CHECK_EQ(peal_endpoint(a->runtime, a->channel, NULL, 0), -EISCONN);

    ACCEPT(b, listener, &request, .tag = 6, .receive_size = 256, SAYS("welcome"));
    OK(send_number(b, 2, PEAL_QUIET));
    CHECK_EQ(peal_reject(listener, &request, NULL, 0), -ECONNABORTED);
    peal_listener_close(listener);
    CHECK_EQ(EXPECT(a, PEAL_CONNECTED, 0).tag, 5);
    CHECK_EQ(EXPECT(b, PEAL_ACCEPTED, 0).tag, 6);
    EXPECT_NUMBER(a, 2);
    EXPECT_NUMBER(b, 1);
    CHECK_EQ(end_info(a).max_send, 256);
    CHECK_HEARD(a, "welcome");
    CHECK_HEARD(b, LONGEST_TEXT);
}

PAIR_TEST(requests, a_rejection_carries_data_and_cancels_what_waited, .prepared = true)
{
    struct peal_listener *listener = LISTEN(b, .tag = 0);

    DIAL(a, listener, .tag = 0);
    const int64_t early = OK(send_number(a, 1, 0));
    end_step(a);

    const struct peal_request request = next_request(listener);
    CHECK_EQ(request.private_length, 0);
    CHECK_REFUSED(peal_reject(listener, &request, "", PEAL_PRIVATE_MAX + 1), EINVAL, "PEAL_PRIVATE_MAX");
    OK(peal_reject(listener, &request, LONGEST_TEXT, sizeof LONGEST_TEXT));
    CHECK_EQ(WAIT(a, early).flags, PEAL_NEVER_SENT);
    EXPECT(a, PEAL_CLOSED, -ECONNREFUSED);
    EXPECT_NOTHING(a);
    EXPECT_NOTHING(b);
    CHECK_HEARD(a, LONGEST_TEXT);
}

static void reject_one(void *listener)
{
    const struct peal_request request = next_request(listener);

    OK(peal_reject(listener, &request, "no", sizeof "no"));
}

PAIR_TEST(requests, a_blocking_client_reads_its_rejection_and_has_no_event, .prepared = true)
{
    struct peal_listener *listener = LISTEN(b, .tag = 0);
    struct worker server;

    worker_start(&server, reject_one, listener);
    CHECK_REFUSED(peal_connect(a->runtime, peal_listener_address(listener),
                               PEAL_CHANNEL_OPTIONS(.queue = a->queue), &a->channel),
                  ECONNREFUSED, "rejected");
    worker_join(&server, NULL);
    EXPECT_NOTHING(a);
    CHECK_HEARD(a, "no");
}

PAIR_TEST(requests, handshakes_run_side_by_side_and_are_answered_in_any_order, .prepared = true)
{
    struct peal_listener *listener = LISTEN(b, .tag = 0);
    struct peal_request requests[8];

    for (size_t i = 0; i < COUNT_OF(requests); i++)
        DIAL(a, listener, .tag = i, .private_data = &(uint8_t){(uint8_t)i}, .private_length = 1);
    for (size_t i = 0; i < COUNT_OF(requests); i++)
        requests[i] = next_request(listener);
    for (size_t i = COUNT_OF(requests); i-- > 0;) {
        ACCEPT(b, listener, &requests[i], .tag = 0);
        const struct peal_completion connected = EXPECT(a, PEAL_CONNECTED, 0);
        CHECK_EQ(connected.tag, requests[i].private_data[0]);
        a->channel = connected.channel;
        EXPECT(b, PEAL_ACCEPTED, 0);
        CHECK_DELIVERS(a);
    }
}

PAIR_TEST(requests, a_client_gives_up_at_its_own_deadline_or_when_told_to, .prepared = true)
{
    struct peal_listener *listener = LISTEN(b, .timeout_ns = PEAL_FOREVER);
    struct peal_channel unused;

    DIAL(a, listener, .timeout_ns = PEAL_FOREVER);
    next_request(listener);
    OK(peal_disconnect(a->runtime, a->channel, 0));
    EXPECT(a, PEAL_CLOSED, 0);

    DIAL(a, listener, .timeout_ns = GLANCE_NS);
    EXPECT(a, PEAL_CLOSED, -ETIMEDOUT);
    CHECK_REFUSED(peal_connect(a->runtime, peal_listener_address(listener),
                               PEAL_CHANNEL_OPTIONS(.timeout_ns = GLANCE_NS), &unused),
                  ETIMEDOUT, "timeout_ns");
    /* Closing the pair must end this one. */
    DIAL(a, listener, .timeout_ns = PEAL_FOREVER);
}

PAIR_TEST(requests, an_unanswered_request_lapses_or_ends_with_its_listener, .prepared = true)
{
    struct peal_listener *listener = LISTEN(b, .timeout_ns = GLANCE_NS);
    struct peal_request request = {.size = sizeof request};

    DIAL(a, listener, .tag = 0);
    /* On a busy host the listener may drop the client before it has even asked. */
    const struct peal_completion closed = NEXT(a);
    CHECK_EQ(closed.kind, PEAL_CLOSED);
    CHECK(closed.status == -ECONNREFUSED || closed.status == -ECONNRESET);
    CHECK_EQ(peal_next_request(listener, &request, 0), -ETIME);
    peal_listener_close(listener);

    listener = LISTEN(b, .tag = 0);
    DIAL(a, listener, .tag = 0);
    next_request(listener);
    peal_listener_close(listener);
    EXPECT(a, PEAL_CLOSED, -ECONNREFUSED);
}

PAIR_TEST(requests, bad_arguments_cost_no_request, .prepared = true)
{
    struct peal_listener *listener = LISTEN(b, .tag = 0);
    struct peal_request request = {0};

    CHECK_REFUSED(peal_connect_async(a->runtime, peal_listener_address(listener),
                                     PEAL_CHANNEL_OPTIONS(SAYS(LONGEST_TEXT "!")), &a->channel),
                  EINVAL, "private_length");
    CHECK_REFUSED(peal_prepare(a->runtime, PEAL_CHANNEL_OPTIONS(SAYS("x")), &a->channel), EINVAL,
                  "private_data");
    DIAL(a, listener, .tag = 0);
    CHECK(is_readable(peal_listener_fd(listener), PATIENCE_NS));
    CHECK_REFUSED(peal_next_request(listener, &request, 0), EINVAL, "size");
    request = next_request(listener);
    CHECK_REFUSED(peal_accept(listener, &request, PEAL_CHANNEL_OPTIONS(.poller = 99), &b->channel), EINVAL,
                  "poller");
    CHECK_REFUSED(peal_accept(listener, &request, PEAL_CHANNEL_OPTIONS(.private_length = 1), &b->channel),
                  EINVAL, "NULL");
    OK(peal_accept(listener, &request, NULL, &b->channel));
    EXPECT(a, PEAL_CONNECTED, 0);
    DONE(b, send_number(b, 1, 0));
    EXPECT_NUMBER(a, 1);
    CHECK_REFUSED(peal_accept(listener, &request, NULL, &b->channel), ECONNABORTED, "answer");
    peal_listener_close(listener);
    CHECK_REFUSED(peal_listener_fd(LISTEN(b, .queue = b->queue)), EINVAL, "accepts all");
}
