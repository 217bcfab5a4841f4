/* What heartbeats alone would miss: a prepared channel's dead peer, and a poller that a handler blocks. */
#include "tests/conformance/common.h"

#include <signal.h>
#include <unistd.h>

/* Long enough for a loaded guest to keep up with. */
#define TIMEOUT_NS (500 * PEAL_MILLISECOND)

static const struct variant ring = {.name = "ring"};
static const struct variant direct = {.name = "direct", .direct = true};

struct side_channel {
    int to_parent[2];
    int to_child[2];
};

static struct end prepare_across(int in, int out)
{
    uint8_t endpoint[PEAL_ENDPOINT_MAX];

    struct end end = END(.peer_timeout_ns = TIMEOUT_NS);
    OK(peal_prepare(end.runtime, PEAL_CHANNEL_OPTIONS(.queue = end.queue, .timeout_ns = PEAL_FOREVER),
                    &end.channel));

    const size_t length = OK(peal_endpoint(end.runtime, end.channel, endpoint, sizeof endpoint));
    CHECK_EQ(write(out, endpoint, length), length);
    CHECK_EQ(read(in, endpoint, length), length);
    OK(peal_handshake(end.runtime, end.channel, endpoint, length));
    CHECK_EQ(write(out, "", 1), 1);
    CHECK_EQ(read(in, endpoint, 1), 1);
    return end;
}

static void send_once(void *argument)
{
    const struct side_channel *pipes = argument;
    struct end end = prepare_across(pipes->to_child[0], pipes->to_parent[1]);

    DONE(&end, send_number(&end, 1, 0));
    (void)NEXT(&end);
}

Test(liveness, a_prepared_channel_that_only_receives_learns_of_its_peers_death)
{
    struct side_channel pipes;
    struct peal_completion nothing;

    CHECK(pipe(pipes.to_parent) == 0 && pipe(pipes.to_child) == 0);

    const pid_t child = child_start(send_once, &pipes);
    struct end end = prepare_across(pipes.to_parent[0], pipes.to_child[1]);
    EXPECT_NUMBER(&end, 1);
    CHECK_EQ(peal_reap(end.queue, &nothing, 1, 2 * TIMEOUT_NS), 0);
    CHECK_EQ(kill(child, SIGKILL), 0);
    EXPECT(&end, PEAL_CLOSED, !test_on_nic() ? -ECONNRESET : -ETIMEDOUT);
    CHECK_EQ(child_join(child), -SIGKILL);
    peal_close(end.runtime);
}

static void handshake_alone(const struct end *end)
{
    uint8_t endpoint[PEAL_ENDPOINT_MAX];
    const size_t length =
        OK(peal_endpoint(end->peer->runtime, end->peer->channel, endpoint, sizeof endpoint));

    OK(peal_handshake(end->runtime, end->channel, endpoint, length));
}

Test(liveness, a_peer_that_is_late_with_its_handshake_is_waited_for)
{
    struct pair pair;

    pair_open(
        &pair, ring,
        PAIR_OPTIONS(.prepared = true, .config.peer_timeout_ns = TIMEOUT_NS, .a.timeout_ns = PATIENCE_NS));
    handshake_alone(&pair.a);
    test_sleep(3 * TIMEOUT_NS);
    handshake_alone(&pair.b);
    CHECK_DELIVERS(&pair.a);
    pair_close(&pair);
}

Test(liveness, a_peer_that_was_never_heard_from_is_missed_too)
{
    struct pair pair;

    pair_open(&pair, ring, PAIR_OPTIONS(.config.peer_timeout_ns = TIMEOUT_NS, .a.timeout_ns = TIMEOUT_NS));
    peal_close(pair.b.runtime);
    pair.a.peer = NULL;
    CHECK(AWAIT_CLOSED(&pair.a) < 0);
    peal_close(pair.a.runtime);
}

static void block_on_message(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    const atomic_bool *may_return = context;

    (void)local;
    if (event->kind == PEAL_MESSAGE)
        AWAIT(*may_return, test_sleep(PEAL_MILLISECOND));
}

static void step_until_released(void *argument)
{
    struct end *end = argument;

    AWAIT(end_info(end).state == PEAL_CHANNEL_CLOSED, end_step(end));
}

/* Gives the status with which a second channel's peer ends, once a handler blocks the first poller. */
static int block_poller(struct pair *pair, atomic_bool *may_return)
{
    struct end near;
    struct end far;

    pair_add_channel(pair,
                     PAIR_OPTIONS(.listened = true,
                                  .b = {.handler = block_on_message, .context = may_return, .poller = 1}),
                     &near, &far);
    near.peer = NULL;
    OK(send_number(&near, 1, 0));
    return AWAIT_CLOSED(&near);
}

Test(liveness, the_peers_of_a_poller_that_a_handler_blocks_are_told)
{
    atomic_bool may_return = false;
    struct pair pair;

    pair_open(&pair, ring, PAIR_OPTIONS(.listened = true, .config.peer_timeout_ns = TIMEOUT_NS));
    CHECK_EQ(block_poller(&pair, &may_return), -EHOSTDOWN);

    struct end bystander = alone(&pair.a);
    CHECK_EQ(AWAIT_CLOSED(&bystander), -EHOSTDOWN);
    may_return = true;
    CHECK(AWAIT_CLOSED(&pair.b) < 0);
    pair_close(&pair);
}

Test(liveness, so_are_those_of_a_direct_poller)
{
    atomic_bool may_return = false;
    struct worker stepper;
    struct pair pair;

    pair_open(&pair, direct,
              PAIR_OPTIONS(.config.peer_timeout_ns = TIMEOUT_NS,
                           .b = {.handler = block_on_message, .context = &may_return}));

    struct end near = alone(&pair.a);
    struct end far = alone(&pair.b);
    worker_start(&stepper, step_until_released, &far);
    OK(send_number(&near, 1, 0));
    CHECK_EQ(AWAIT_CLOSED(&near), !test_on_nic() ? -EHOSTDOWN : -ETIMEDOUT);
    may_return = true;
    worker_join(&stepper, NULL);
    pair_close(&pair);
}

Test(liveness, a_blocked_poller_does_not_end_the_channels_of_another)
{
    atomic_bool may_return = false;
    struct pair pair;

    pair_open(&pair, direct,
              PAIR_OPTIONS(.listened = true, .config = {.ring_pollers = 1, .peer_timeout_ns = TIMEOUT_NS}));
    /* On a NIC both channels share one heartbeat, so this one is ended by its own runtime. */
    CHECK_EQ(block_poller(&pair, &may_return), !test_on_nic() ? -EHOSTDOWN : -ECONNRESET);
    test_sleep(2 * TIMEOUT_NS);
    CHECK_DELIVERS(&pair.a);
    may_return = true;
    pair_close(&pair);
}

static void ignore(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    (void)local;
    (void)event;
    (void)context;
}

PAIR_TEST(liveness, a_poller_that_is_idle_asleep_or_not_stepped_is_not_stuck, .listened = true,
          .config.peer_timeout_ns = TIMEOUT_NS, .b.handler = ignore)
{
    DONE(a, send_number(a, 1, 0));
    end_idle(a, GLANCE_NS);
    test_sleep(3 * TIMEOUT_NS);
    DONE(a, send_number(a, 2, 0));
    EXPECT_NOTHING(a);
}
