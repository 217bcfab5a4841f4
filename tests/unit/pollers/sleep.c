/*
 * No wake-up is lost. Work arrives after each instruction of going to sleep, and a party goes to sleep after
 * each instruction of publishing work. One thread plays both, and the NIC moves only when told, so by the
 * time both are done the sleeper must have found the work or have a readable descriptor.
 */
#include <poll.h>

#include "tests/support/process/sanitizer.h"
#include "tests/unit/pollers/stepper.h"
#include "tests/unit/support/lab.h"

enum {
    /* Instrumented code is several times as long, and the cost grows with the square. */
    STRIDE = ADDRESS_SANITIZED ? 97 : 1,
};

static struct pair pair;
static struct end ringed; /* a second queue on a's channel */
static struct end *sleeper;
static int arm_result;

static void go_to_sleep(void)
{
    arm_result = OK(peal_queue_arm(sleeper->queue));
}

static bool is_woken(void)
{
    return poll(&(struct pollfd){.fd = OK(peal_queue_fd(sleeper->queue)), .events = POLLIN}, 1, 0) == 1;
}

static void run_nic(void)
{
    if (nic)
        nic->settle();
}

/* Work that is made ready, published in one call, and cleared away afterwards. */
struct work {
    void (*make_ready)(void);
    void (*publish)(void);
    void (*clear)(void);
};

static const struct work *work;

static void publish_and_land(void)
{
    work->publish();
    run_nic();
}

static void land_and_sleep(void)
{
    run_nic();
    go_to_sleep();
}

static void sweep(void (*run)(void), void (*interruption)(void))
{
    uint64_t outcomes[2] = {0};
    bool within = true;

    for (uint64_t step = 0; within; step += STRIDE) {
        work->make_ready();
        within = interrupt_after(step, run, interruption);
        run_nic();
        if (arm_result == 0 && !is_woken())
            FAIL("a wake-up was lost after instruction %lu of %s", step,
                 run == go_to_sleep ? "going to sleep" : "publishing");
        CHECK(!inside_has_timer(sleeper->queue));
        outcomes[arm_result]++;
        work->clear();
        end_settle(&pair.a);
    }
    CHECK(outcomes[0] > 0 && outcomes[1] > 0);
}

static void check_no_wake_up_is_lost(struct end *who, struct work what)
{
    /* With so many buffers, credits seldom add a wake-up that could stand in for a lost one. */
    pair_open(&pair, DIRECT_ADAPTIVE,
              PAIR_OPTIONS(.a = {.receive_depth = 4096, .receive_size = 64},
                           .b = {.receive_depth = 4096, .receive_size = 64}));
    ringed = end_with_rings(&pair.a);
    CHECK_DELIVERS(&pair.a);
    CHECK_DELIVERS(&pair.b);
    if (nic)
        nic->pause();
    end_settle(&pair.a);
    sleeper = who;
    work = &what;

    sweep(go_to_sleep, publish_and_land);
    sweep(work->publish, land_and_sleep);

    /* The descriptor is not simply always readable. */
    AWAIT(OK(peal_queue_arm(sleeper->queue)) == 0 && !is_woken(), run_nic());
    test_sleep(GLANCE_NS);
    run_nic();
    CHECK(!is_woken());
    work = NULL;
    if (nic)
        nic->resume();
    pair_close(&pair);
}

static void send_from(const struct end *end)
{
    OK(peal_send_copy(end->queue, end->channel, "x", 1, 0, 0));
}

static void take_message(struct end *from, struct end *to)
{
    end_settle(&pair.a);
    EXPECT(from, PEAL_SEND, 0);

    const struct peal_completion message = EXPECT(to, PEAL_MESSAGE, 0);
    OK(peal_release(to->queue, &message));
}

static void peer_submits(void)
{
    send_from(&pair.b);
}

static void peer_flushes(void)
{
    peal_flush(pair.b.queue);
}

static void take_peers_message(void)
{
    take_message(&pair.b, &pair.a);
}

Test(sleep, a_poller_always_wakes_for_a_peers_message)
{
    if (nic)
        trap_doorbells();
    check_no_wake_up_is_lost(&pair.a, (struct work){peer_submits, peer_flushes, take_peers_message});
}

static void queue_submits(void)
{
    send_from(&ringed);
}

static void queue_flushes(void)
{
    peal_flush(ringed.queue);
}

static void take_queues_message(void)
{
    take_message(&ringed, &pair.b);
}

Test(sleep, a_poller_always_wakes_for_a_queues_submission)
{
    check_no_wake_up_is_lost(&pair.a, (struct work){queue_submits, queue_flushes, take_queues_message});
}

/* Leaves the poller one pass short of the completion. On shm, one pass does it all. */
static void queue_awaits_poller(void)
{
    queue_submits();
    queue_flushes();
    if (nic) {
        inside_step(pair.a.queue);
        run_nic();
    }
}

static void poller_steps(void)
{
    inside_step(pair.a.queue);
}

Test(sleep, a_queue_always_wakes_for_its_completion)
{
    check_no_wake_up_is_lost(&ringed, (struct work){queue_awaits_poller, poller_steps, take_queues_message});
}

Test(sleep, a_ring_poller_sleeps_with_no_timer_and_each_message_wakes_it)
{
    pair_open(&pair, RING, NULL);
    for (int round = 0; round < 50; round++) {
        const uint64_t sleeps = end_poller_info(&pair.b).sleeps;
        CHECK_DELIVERS(&pair.a);
        AWAIT(end_poller_info(&pair.b).sleeps > sleeps, continue);
        CHECK(!inside_has_timer(pair.b.queue));
    }
    pair_close(&pair);
}

static uint32_t backlog_of(const struct end *end)
{
    struct peal_flow flow;

    OK(peal_channel_flow(end->runtime, end->channel, &flow));
    return flow.backlog;
}

Test(sleep, a_sender_asleep_for_want_of_credit_is_woken_and_sends_in_its_next_pass)
{
    struct end *a = sleeper = &pair.a, *b = &pair.b;

    pair_open(&pair, DIRECT_ADAPTIVE, PAIR_OPTIONS(.b.flags = PEAL_OWN_RECEIVES));
    CHECK_DELIVERS(b);
    send_from(a);
    end_settle(a);
    AWAIT(OK(peal_queue_arm(a->queue)) == 0, continue);

    OK(peal_receive(b->queue, b->channel, whole(end_alloc(b, 8, 0)), 0, 0));
    peal_flush(b->queue);
    run_nic();
    /* On a NIC a credit raises no event, so a timer ends the sleep. It has run out by now. */
    test_sleep(PEAL_MILLISECOND);
    CHECK(!inside_has_timer(a->queue));
    AWAIT(is_woken(), continue);
    CHECK_EQ(backlog_of(a), 1);
    inside_step(a->queue);
    CHECK_EQ(backlog_of(a), 0);
    EXPECT(b, PEAL_RECEIVE, 0);
    pair_close(&pair);
}
