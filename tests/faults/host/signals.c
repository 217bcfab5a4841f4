/*
 * A storm of the host's signals, without SA_RESTART. No wait may end early, fail, or start its time afresh.
 */
#include "tests/faults/host/traffic.h"

#include <signal.h>
#include <time.h>

#define WAIT_NS (30 * PEAL_MILLISECOND)

/* The call must give `expected` when WAIT_NS have passed. One that restarted its wait would never return. */
#define CHECK_WAITS(call, expected)                                    \
    do {                                                               \
        const int64_t start_ns = test_now_ns();                        \
        const int before = signals;                                    \
        CHECK_EQ(call, expected);                                      \
        CHECK(test_now_ns() - start_ns >= WAIT_NS - PEAL_MILLISECOND); \
        CHECK(signals > before);                                       \
    } while (0)

static atomic_int signals;

static void count_signal(int signal)
{
    (void)signal;
    signals++;
}

/* They are sent to the process, so they reach whichever of the host's threads the kernel picks. */
static void start_storm(void)
{
    const struct timespec period = {.tv_nsec = PEAL_MILLISECOND};
    timer_t timer;

    CHECK_EQ(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = count_signal}, NULL), 0);
    CHECK_EQ(timer_create(CLOCK_MONOTONIC,
                          &(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1}, &timer),
             0);
    CHECK_EQ(timer_settime(timer, 0, &(struct itimerspec){period, period}, NULL), 0);
}

TestSuite(signals, .init = start_storm);

PAIR_TEST(signals, waits_for_tickets_and_regions_last_their_time, .no_events = true)
{
    const struct memory memory = end_alloc(a, 8, 0);
    const int64_t ticket = OK(peal_receive(a->queue, a->channel, whole(memory), 0, 0));

    CHECK_WAITS(peal_wait(a->queue, ticket, NULL, WAIT_NS), -ETIME);
    CHECK_WAITS(peal_wait_all(a->queue, &ticket, 1, NULL, WAIT_NS), -ETIME);
    CHECK_WAITS(peal_deregister(a->runtime, memory.region, WAIT_NS), -ETIME);
    DONE(b, peal_send_copy(b->queue, b->channel, "x", 1, 0, 0));
    CHECK_EQ(DONE(a, ticket).length, 1);
    OK(peal_deregister(a->runtime, memory.region, PEAL_FOREVER));
}

Test(signals, waits_for_a_request_and_for_its_answer_last_their_time)
{
    for (uint32_t direct = 0; direct <= 1; direct++) {
        struct peal_runtime *runtime = RUNTIME(.direct_pollers = direct);
        struct peal_request request = {.size = sizeof request};
        struct peal_listener *listener;
        struct peal_channel channel;
        struct peal_queue *queue;

        OK(peal_queue_open(runtime, NULL, &queue));
        OK(peal_listen(runtime, test_address(), NULL, &listener));
        CHECK_WAITS(peal_next_request(listener, &request, WAIT_NS), -ETIME);
        CHECK_WAITS(peal_connect(runtime, peal_listener_address(listener),
                                 PEAL_CHANNEL_OPTIONS(.timeout_ns = WAIT_NS), &channel),
                    -ETIMEDOUT);
        peal_close(runtime);
    }
}

/* The peer posts no receive, and closes only afterwards, so the send cannot drain. */
PAIR_TEST(signals, closing_gives_flushed_work_its_time, .no_events = true, .config.close_timeout_ns = WAIT_NS)
{
    if (pair->variant.one_runtime)
        return;
    OK(peal_send_copy(a->queue, a->channel, "x", 1, 0, 0));
    peal_flush(a->queue);
    CHECK_WAITS((pair_close(pair), 0), 0);
    pair->a = pair->b = (struct end){0};
}

static void send_when_interrupted(void *argument)
{
    struct end *end = argument;
    const int before = signals;

    UNTIL(signals > before + 10, (void)0);
    OK(peal_wait(end->queue, OK(peal_send_copy(end->queue, end->channel, "x", 1, 0, 0)), NULL, PEAL_FOREVER));
}

Test(signals, an_endless_wait_ends_only_with_its_event)
{
    struct peal_completion message;
    struct worker sender;
    struct pair pair;

    pair_open(&pair, (struct variant){0}, NULL);
    worker_start(&sender, send_when_interrupted, &pair.b);
    CHECK_EQ(peal_reap(pair.a.queue, &message, 1, PEAL_FOREVER), 1);
    CHECK_EQ(message.kind, PEAL_MESSAGE);
    worker_join(&sender, NULL);
    pair_close(&pair);
}

/* Each visit imports, and the server grants and revokes for every third. */
Test(signals, slow_calls_and_traffic_all_succeed)
{
    struct traffic traffic;

    TRAFFIC_START(&traffic);
    for (int i = 0; i < 9; i++) {
        struct peal_runtime *runtime = RUNTIME(.direct_pollers = i % 2);

        visit(runtime, traffic.server.address);
        peal_close(runtime);
    }
    traffic_stop(&traffic);
    CHECK(signals > 0);
}
