/* A ring poller's sleep on its completion queue. */
#include <stdatomic.h>

#include "tests/unit/support/lab.h"

static struct {
    struct end *sender;
    uint32_t qp_number, cq_number;
    atomic_bool when_armed, wanted, done;
} injection;

/* Runs on the poller, in the middle of its arming. */
static void inject_message(void *unused, uint32_t cq_number, bool armed)
{
    (void)unused;
    if (cq_number != injection.cq_number || armed != injection.when_armed ||
        !atomic_exchange(&injection.wanted, false))
        return;

    const uint64_t cqes = nic_counters_of(injection.qp_number).receive_cqes;
    OK(peal_send_copy(injection.sender->queue, injection.sender->channel, "now", 3, 0, PEAL_QUIET));
    peal_flush(injection.sender->queue);
    AWAIT(nic_counters_of(injection.qp_number).receive_cqes > cqes, continue);
    injection.done = true;
}

NIC_TEST(arming, a_message_just_before_or_after_the_arm_is_delivered)
{
    trap_doorbells();
    pair_open(pair, RING, NULL);
    struct end sender = end_with_rings(b);

    injection.sender = &sender;
    injection.qp_number = qp_of(a);
    injection.cq_number = qp_info_of(a).receive_cq_number;
    nic->on_arm(inject_message, NULL);
    for (int round = 0; round < 12; round++) {
        injection.when_armed = round % 2;
        injection.done = false;
        injection.wanted = true;
        /* A completion spends the last arm, so that the poller must arm again. */
        OK(peal_send_copy(a->queue, a->channel, "x", 1, 0, PEAL_QUIET));
        peal_flush(a->queue);
        AWAIT(injection.done, continue);
        CHECK_EQ(EXPECT(a, PEAL_MESSAGE, 0).length, 3);
    }
}

NIC_TEST(arming, the_arm_carries_the_pollers_own_index_so_that_it_sleeps_until_there_is_work)
{
    trap_doorbells();
    pair_open(pair, DIRECT_ADAPTIVE, NULL);
    const struct nic_counters before = nic_counters_of(NIC_ALL);

    /* More rounds than the two bits of the arm's sequence number can count. */
    for (uint64_t round = 1; round <= 10; round++) {
        end_settle(a);
        AWAIT(OK(peal_queue_arm(a->queue)) == 0, continue);
        CHECK_EQ(nic_counters_of(NIC_ALL).arms - before.arms, round);
        CHECK_EQ(nic_counters_of(NIC_ALL).completion_events - before.completion_events, round - 1);
        CHECK_DELIVERS(b);
    }
    CHECK_EQ(nic_counters_of(NIC_ALL).arms_behind, before.arms_behind);
}
