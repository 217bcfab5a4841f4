/* Adaptive pollers and queues go to sleep, and no wake-up is lost. */
#include "tests/conformance/common.h"

#include <sys/epoll.h>
#include <unistd.h>

static int watch(struct end *end)
{
    const int epoll = epoll_create1(EPOLL_CLOEXEC);
    struct epoll_event event = {.events = EPOLLIN};

    CHECK_EQ(epoll_ctl(epoll, EPOLL_CTL_ADD, (int)OK(peal_queue_fd(end->queue)), &event), 0);
    return epoll;
}

static bool wakes(int epoll, int64_t timeout_ns)
{
    struct epoll_event event;

    return epoll_wait(epoll, &event, 1, (int)(timeout_ns / PEAL_MILLISECOND)) == 1;
}

/* As an event loop would. */
static struct peal_completion next_by_epoll(struct end *end, int epoll)
{
    struct peal_completion completion;

    AWAIT(OK(peal_reap(end->queue, &completion, 1, 0)) == 1,
          CHECK(OK(peal_queue_arm(end->queue)) == 1 || wakes(epoll, PATIENCE_NS)));
    return completion;
}

PAIR_TEST(sleeping, an_armed_queue_is_readable_only_once_there_is_work)
{
    if (pair->variant.spin) {
        CHECK_REFUSED(peal_queue_fd(b->queue), EINVAL, "spin");
        CHECK_EQ(peal_queue_arm(b->queue), -EINVAL);
        return;
    }
    const int epoll = watch(b);

    CHECK_DELIVERS(a);
    for (uint64_t i = 0; i < 3; i++) {
        /* A direct poller's own housekeeping is a reason to reap too, but it must die down. */
        AWAIT(peal_queue_arm(b->queue) == 0 && !wakes(epoll, GLANCE_NS), end_step(b));
        OK(send_number(a, i, PEAL_QUIET));
        peal_flush(a->queue);
        CHECK(wakes(epoll, PATIENCE_NS));
        CHECK_EQ(number_at(next_by_epoll(b, epoll).data), i);
    }

    const int64_t cached = OK(send_number(b, 0, 0));
    DONE(b, send_number(b, 1, 0));
    CHECK_EQ(peal_queue_arm(b->queue), 1);
    DONE(b, cached);
    close(epoll);
}

static void serve_if_woken(struct end *end, int epoll)
{
    struct peal_completion none;

    if (wakes(epoll, 0))
        AWAIT(peal_queue_arm(end->queue) == 0, CHECK_EQ(peal_reap(end->queue, &none, 1, 0), 0));
}

/* The target only waits for its descriptor and reaps, and never has a completion of its own. */
PAIR_TEST(sleeping, an_event_loop_serves_its_peers_reads_and_atomics)
{
    NEEDS_ATOMICS();
    if (pair->variant.spin)
        return;
    const int epoll = watch(b);
    const struct peal_remote remote = end_import(a, end_alloc(b, 8, REMOTE_ALL));
    const struct memory landing = end_alloc(a, 8, 0);
    struct peal_completion done;

    for (uint64_t i = 0; i < 4; i++) {
        AWAIT(peal_queue_arm(b->queue) == 0 && !wakes(epoll, GLANCE_NS), end_step(b));
        OK(i % 2 ? peal_read(a->queue, remote, 0, whole(landing), 0, 0)
                 : peal_fetch_add(a->queue, remote, 0, 1, 0, 0));
        AWAIT(OK(peal_reap(a->queue, &done, 1, PEAL_MILLISECOND)) == 1, serve_if_woken(b, epoll));
        CHECK_EQ(done.status, 0);
    }
    CHECK_EQ(number_at(landing.bytes), 2);
    close(epoll);
}

enum {
    ROUNDS = 200
};

/* The pauses sweep across the moment at which the other side stops spinning. */
static void pause_for_round(uint64_t round)
{
    for (const int64_t until_ns = test_now_ns() + (int64_t)round * 500; test_now_ns() < until_ns;)
        continue;
}

static void echo_by_epoll(void *argument)
{
    struct end end = alone(argument);
    const int epoll = watch(&end);

    for (uint64_t round = 0; round < ROUNDS; round++) {
        const struct peal_completion message = next_by_epoll(&end, epoll);
        CHECK_EQ(message.kind, PEAL_MESSAGE);
        pause_for_round(round);
        OK(send_number(&end, number_at(message.data), PEAL_QUIET));
        OK(peal_release(end.queue, &message));
    }
    peal_flush(end.queue);
    OK(peal_disconnect(end.runtime, end.channel, PATIENCE_NS));
    CHECK_EQ(next_by_epoll(&end, epoll).kind, PEAL_CLOSED);
    close(epoll);
}

struct echo_side {
    struct end end;
    atomic_int stage;
};

static void open_and_echo(void *argument)
{
    struct echo_side *side = argument;
    struct end *end = &side->end;

    OK(peal_queue_open(end->runtime, PEAL_QUEUE_OPTIONS(.poller = end->poller), &end->queue));
    OK(peal_prepare(end->runtime, PEAL_CHANNEL_OPTIONS(.queue = end->queue, .receive_depth = 1),
                    &end->channel));
    side->stage = 1;
    AWAIT(side->stage == 2, OK(peal_reap(end->queue, NULL, 0, 0)));
    echo_by_epoll(end);
}

/* One buffer, so that each message also needs a credit to reach a sender that may be asleep. */
Test(sleeping, an_event_loop_and_a_blocked_thread_always_wake_each_other)
{
    for (each_variant(variant)) {
        struct pair pair;
        struct worker worker;

        if (variant->spin)
            continue;
        pair_open(&pair, *variant, PAIR_OPTIONS(.prepared = true, .no_events = true));
        peal_queue_close(pair.b.queue);
        struct echo_side side = {.end = alone(&pair.b)};
        struct end near = alone(&pair.a);

        OK(peal_prepare(near.runtime, PEAL_CHANNEL_OPTIONS(.queue = near.queue), &near.channel));
        worker_start(&worker, open_and_echo, &side);
        AWAIT(side.stage == 1, end_step(&near));
        end_handshake(&near, &side.end);
        side.stage = 2;
        for (uint64_t round = 0; round < ROUNDS; round++) {
            pause_for_round(ROUNDS - round);
            OK(send_number(&near, round, PEAL_QUIET));
            EXPECT_NUMBER(&near, round);
        }
        worker_join(&worker, &near);
        pair_close(&pair);
    }
}

PAIR_TEST(sleeping, only_adaptive_pollers_sleep_and_they_wake_to_serve)
{
    const struct peal_remote remote = end_import(a, end_alloc(b, 8, REMOTE_ALL));
    struct peal_completion none;

    for (uint64_t i = 0; i < 3; i++) {
        CHECK_EQ(peal_reap(b->queue, &none, 1, GLANCE_NS), 0);
        if (test_has_atomics())
            CHECK_EQ(DONE(a, peal_fetch_add(a->queue, remote, 0, 1, 0, 0)).value, i);
        CHECK_DELIVERS(a);
    }
    if (pair->variant.spin)
        CHECK_EQ(end_poller_info(b).sleeps, 0);
    else
        AWAIT(end_poller_info(b).sleeps > 0, OK(peal_reap(b->queue, &none, 1, GLANCE_NS)));
}

PAIR_TEST(sleeping, a_queue_may_idle_unlike_its_runtime)
{
    struct end other = *a;

    if (pair->variant.direct)
        return;
    OK(peal_queue_open(a->runtime,
                       PEAL_QUEUE_OPTIONS(.idle = pair->variant.spin ? PEAL_IDLE_ADAPTIVE : PEAL_IDLE_SPIN),
                       &other.queue));
    CHECK_EQ(peal_queue_fd(other.queue) >= 0, pair->variant.spin);
    for (uint64_t i = 0; i < 20; i++)
        DONE(&other, send_number(&other, i, 0));
}
