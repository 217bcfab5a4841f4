/* A sender sees how far its peer is behind, and a receiver when each message came. */
#include "tests/conformance/common.h"

#include <pthread.h>
#include <time.h>

/* A pool lends at least one of the `credits`. */
static bool flow_is(const struct end *end, uint32_t lag, uint32_t backlog, uint32_t credits)
{
    struct peal_flow flow;

    OK(peal_channel_flow(end->runtime, end->channel, &flow));
    return flow.lag == lag && flow.backlog == backlog && flow.credits <= credits &&
           flow.credits >= (test_has_own_buffers() ? credits : credits > 0);
}

PAIR_TEST(lag, a_slow_peer_shows_before_any_refusal, .b.receive_depth = 4)
{
    struct peal_flow flow;

    AWAIT(flow_is(a, 0, 0, 4), end_step(a));
    for (uint64_t number = 0; number < 7; number++) {
        const uint32_t sent = number < 4 ? (uint32_t)number + 1 : 4;

        OK(send_number(a, number, PEAL_QUIET));
        AWAIT(flow_is(a, sent, (uint32_t)number + 1 - sent, 4 - sent), end_step(a));
    }
    for (uint64_t number = 0; number < 7; number++)
        EXPECT_NUMBER(b, number);
    /* On a NIC, an idle peer's last position comes with a heartbeat. */
    AWAIT(peal_channel_flow(a->runtime, a->channel, &flow) == 0 && flow.lag == 0 && flow.backlog == 0 &&
              flow.credits > 0,
          end_step(a));
    CHECK(flow.credits <= 4);

    CHECK_REFUSED(peal_channel_flow(a->runtime, a->channel, NULL), EINVAL, "NULL");
    CHECK_EQ(peal_channel_flow(NULL, a->channel, &flow), -EINVAL);
    CHECK_EQ(peal_channel_flow(a->runtime, (struct peal_channel){0}, &flow), -ENOTCONN);
    OK(peal_disconnect(a->runtime, a->channel, 0));
    CHECK_EQ(peal_channel_flow(a->runtime, a->channel, &flow), -ENOTCONN);
}

struct watcher {
    struct peal_runtime *runtime;
    _Atomic uint64_t channel;
    _Atomic uint64_t seen;
    atomic_bool stops;
};

static void *watch_flow(void *argument)
{
    struct watcher *watcher = argument;

    while (!watcher->stops) {
        const struct peal_channel channel = {watcher->channel};
        struct peal_flow flow;
        const int result = peal_channel_flow(watcher->runtime, channel, &flow);

        CHECK(result == -ENOTCONN || (result == 0 && flow.lag <= 1 && flow.backlog <= 1));
        if (result == 0 && flow.lag == 1)
            watcher->seen = channel.id;
    }
    return NULL;
}

PAIR_TEST(lag, another_thread_reads_it_while_channels_come_and_go)
{
    struct watcher watcher = {.runtime = a->runtime};
    pthread_t thread;

    CHECK_EQ(pthread_create(&thread, NULL, watch_flow, &watcher), 0);
    for (int round = 0; round < 5; round++) {
        struct end near, far;

        pair_add_channel(pair, PAIR_OPTIONS(.listened = true), &near, &far);
        watcher.channel = near.channel.id;
        DONE(&near, send_number(&near, 1, 0));
        AWAIT(watcher.seen == near.channel.id, end_step(&near));
        OK(peal_disconnect(a->runtime, near.channel, 0));
        end_drop_until_closed(a, 1);
        end_drop_until_closed(b, 1);
    }
    watcher.stops = true;
    CHECK_EQ(pthread_join(thread, NULL), 0);
}

static uint64_t shm_clock(const struct end *end)
{
    uint64_t now_ns;

    OK(peal_domain_clock(end->runtime, 0, &now_ns));
    return now_ns;
}

static void check_stamp(struct end *end, enum peal_kind kind, uint64_t before_ns)
{
    const struct peal_completion received = EXPECT(end, kind, 0);
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    CHECK(received.flags & PEAL_HAS_TIMESTAMP);
    CHECK(received.timestamp_ns >= before_ns);
    CHECK(received.timestamp_ns <= (uint64_t)(now.tv_sec * PEAL_SECOND + now.tv_nsec));
}

static void note_stamp(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    (void)local;
    if (event->kind == PEAL_MESSAGE && event->flags & PEAL_HAS_TIMESTAMP)
        *(_Atomic uint64_t *)context = event->timestamp_ns;
}

static void check_stamps(struct pair *pair, struct end *a, struct end *b)
{
    static const uint8_t bytes[40 * KIB];
    static const size_t lengths[] = {0, 8, KIB, sizeof bytes};
    static _Atomic uint64_t handled_ns;
    const struct peal_remote remote = end_import(a, end_alloc(b, 8, PEAL_REMOTE_WRITE));
    struct end near, far;
    uint64_t before_ns;

    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        before_ns = shm_clock(b);
        DONE(a, peal_send_copy(a->queue, a->channel, bytes, lengths[i], 0, 0));
        check_stamp(b, PEAL_MESSAGE, before_ns);
    }
    before_ns = shm_clock(b);
    DONE(a, peal_submit(a->queue, &(struct peal_op){PEAL_WRITE, PEAL_IMMEDIATE, .remote = remote}, 1, NULL));
    check_stamp(b, PEAL_MESSAGE, before_ns);

    pair_add_channel(pair, PAIR_OPTIONS(.no_events = true), &near, &far);
    post_number_receives(&far, 1);
    before_ns = shm_clock(b);
    DONE(a, send_number(&near, 1, 0));
    check_stamp(b, PEAL_RECEIVE, before_ns);

    pair_add_channel(pair, PAIR_OPTIONS(.b = {.handler = note_stamp, .context = &handled_ns}), &near, &far);
    before_ns = shm_clock(b);
    DONE(a, send_number(&near, 1, 0));
    AWAIT(handled_ns >= before_ns, end_step(a));
}

/* tests/unit/verbs/ has a NIC's timestamps. */
Test(lag, what_shm_receives_has_a_timestamp)
{
    if (test_on_rc())
        cr_skip_test("a NIC has its own clock");
    run_on_each_variant(check_stamps,
                        PAIR_OPTIONS(.config.flags = PEAL_TIMESTAMPS, .b.receive_size = 40 * KIB));
}
