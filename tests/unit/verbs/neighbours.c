/* On RoCE, moving a QP to RTR waits for the peer's MAC address, and fails if that is slow to come. */
#include "tests/support/concurrent.h"
#include "tests/unit/support/endpoints.h"

#define TIMEOUT_NS (500 * PEAL_MILLISECOND)

/* A listener at `b` that holds requests, and a client at `a` that has asked it. */
struct attempt {
    struct peal_listener *listener;
    struct peal_request request;
    struct end client;
    struct end server;
};

static void ask(struct attempt *attempt, const struct pair *pair, int64_t timeout_ns)
{
    *attempt = (struct attempt){.request.size = sizeof attempt->request,
                                .client = {.runtime = pair->a.runtime, .peer = &attempt->server},
                                .server = {.runtime = pair->b.runtime, .peer = &attempt->client}};
    OK(peal_queue_open(pair->a.runtime, NULL, &attempt->client.queue));
    OK(peal_queue_open(pair->b.runtime, NULL, &attempt->server.queue));
    OK(peal_listen(pair->b.runtime, test_address(), NULL, &attempt->listener));
    OK(peal_connect_async(pair->a.runtime, peal_listener_address(attempt->listener),
                          PEAL_CHANNEL_OPTIONS(.queue = attempt->client.queue, .timeout_ns = timeout_ns),
                          &attempt->client.channel));
    OK(peal_next_request(attempt->listener, &attempt->request, PATIENCE_NS));
}

static void answer(struct attempt *attempt, int64_t timeout_ns)
{
    OK(peal_accept(attempt->listener, &attempt->request,
                   PEAL_CHANNEL_OPTIONS(.queue = attempt->server.queue, .timeout_ns = timeout_ns),
                   &attempt->server.channel));
}

/* Answers, and waits until that end, and no later QP, is blocked. Gives its QP. */
static uint32_t answer_and_block(struct attempt *attempt, const struct end *blocked)
{
    CHECK_EQ(nic->hold(qp_of(&attempt->client), blocked == &attempt->client ? NIC_HOLD_NEIGHBOUR : 0), 0);
    CHECK_EQ(nic->hold(NIC_ALL, blocked == &attempt->server ? NIC_HOLD_NEIGHBOUR : 0), 0);
    answer(attempt, PATIENCE_NS);
    AWAIT(nic_counters_of(NIC_ALL).held_neighbours == 1, continue);
    CHECK_EQ(nic->hold(qp_of(blocked), NIC_HOLD_NEIGHBOUR), 0);
    CHECK_EQ(nic->release(NIC_ALL, NIC_HOLD_NEIGHBOUR), 0);
    return qp_of(blocked);
}

static void await_timeouts(uint64_t count)
{
    const uint64_t before = nic_counters_of(NIC_ALL).neighbour_timeouts;

    AWAIT(nic_counters_of(NIC_ALL).neighbour_timeouts >= before + count, test_sleep(PEAL_MILLISECOND));
}

static void release_and_connect(struct attempt *attempt, uint32_t blocked_qp)
{
    CHECK_EQ(nic->release(blocked_qp, NIC_HOLD_NEIGHBOUR), 0);
    EXPECT(&attempt->client, PEAL_CONNECTED, 0);
    EXPECT(&attempt->server, PEAL_ACCEPTED, 0);
    CHECK_DELIVERS(&attempt->client);
    CHECK_DELIVERS(&attempt->server);
}

NIC_TEST(neighbours, either_end_tries_again_until_the_neighbour_answers)
{
    struct attempt attempt;

    CONFIGURE(neighbour_timeout_ms, 20);
    pair_open(pair, RING, NULL);
    for (int side = 0; side < 2; side++) {
        ask(&attempt, pair, PATIENCE_NS);

        const uint32_t qp = answer_and_block(&attempt, side ? &attempt.server : &attempt.client);
        await_timeouts(3);
        release_and_connect(&attempt, qp);
    }
}

MLX5_TEST(neighbours, waiting_at_either_end_delays_no_heartbeat_and_no_other_handshake)
{
    struct attempt attempts[2];
    uint32_t qps[2];
    struct end near;
    struct end far;

    CONFIGURE(neighbour_timeout_ms, PATIENCE_NS / PEAL_MILLISECOND);
    pair_open(pair, RING, PAIR_OPTIONS(.listened = true, .config.peer_timeout_ns = TIMEOUT_NS));
    for (int side = 0; side < 2; side++) {
        struct attempt *attempt = &attempts[side];

        ask(attempt, pair, PATIENCE_NS);
        qps[side] = answer_and_block(attempt, side ? &attempt->server : &attempt->client);
        pair_add_channel(pair, PAIR_OPTIONS(.listened = true), &near, &far);
        test_sleep(2 * TIMEOUT_NS);
        CHECK_DELIVERS(&near);
        CHECK_DELIVERS(a);
        CHECK_EQ(nic_counters_of(NIC_ALL).held_neighbours, 1);
        release_and_connect(attempt, qps[side]);
    }
}

NIC_TEST(neighbours, a_listener_that_never_gets_an_answer_tells_its_client_why)
{
    struct peal_listener *listener;
    struct peal_channel channel;

    CONFIGURE(neighbour_timeout_ms, 20);
    pair_open(pair, RING, NULL);
    OK(peal_listen(b->runtime, test_address(),
                   PEAL_CHANNEL_OPTIONS(.queue = b->queue, .timeout_ns = TIMEOUT_NS), &listener));
    CHECK_EQ(nic->hold(NIC_ALL, NIC_HOLD_NEIGHBOUR), 0);
    CHECK_REFUSED(peal_connect(a->runtime, peal_listener_address(listener), NULL, &channel), ECONNREFUSED,
                  "ARP");
    CHECK_DELIVERS(a);
}

NIC_TEST(neighbours, either_end_may_close_meanwhile)
{
    struct attempt attempt;

    CONFIGURE(neighbour_timeout_ms, 20);
    pair_open(pair, RING, NULL);
    for (int i = 0; i < 4; i++) {
        struct end *closing = i & 1 ? &attempt.server : &attempt.client;

        ask(&attempt, pair, i == 1 ? TIMEOUT_NS : 2 * PATIENCE_NS);

        const uint32_t qp = answer_and_block(&attempt, i & 2 ? &attempt.server : &attempt.client);
        OK(peal_disconnect(closing->runtime, closing->channel, 0));
        AWAIT_CLOSED(closing);
        CHECK(AWAIT_CLOSED(closing->peer) < 0);
        AWAIT(!qp_exists(qp), test_sleep(PEAL_MILLISECOND));
    }
    /* And so may the runtimes. */
    ask(&attempt, pair, 2 * PATIENCE_NS);
    answer_and_block(&attempt, &attempt.server);
}

static void release_after_timeouts(void *unused)
{
    (void)unused;
    await_timeouts(3);
    CHECK_EQ(nic->release(NIC_ALL, NIC_HOLD_NEIGHBOUR), 0);
}

NIC_TEST(neighbours, a_prepared_channel_tries_until_its_timeout_and_stays_prepared)
{
    struct worker worker;

    CONFIGURE(neighbour_timeout_ms, 20);
    pair_open(pair, RING, PAIR_OPTIONS(.prepared = true, .a.timeout_ns = 50 * PEAL_MILLISECOND));
    CHECK_EQ(nic->hold(NIC_ALL, NIC_HOLD_NEIGHBOUR), 0);
    CHECK_REFUSED(handshake_with(a, endpoint_of(b)), ETIMEDOUT, "ARP");

    worker_start(&worker, release_after_timeouts, NULL);
    OK(handshake_with(b, endpoint_of(a)));
    worker_join(&worker, NULL);
    OK(handshake_with(a, endpoint_of(b)));
    CHECK_DELIVERS(a);
}
