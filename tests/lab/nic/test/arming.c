/* Arming a CQ, through libmlx5 and by hand, with doorbells trapped and with their records watched. */
#include "tests/lab/nic/test/bench.h"

SUITE(arming);

static void complete_one(void)
{
    post((struct request){IBV_WR_RDMA_WRITE, .length = 8});
    expect_completion(&near, 0, IBV_WC_SUCCESS);
}

static bool take_event(const struct end *end)
{
    struct ibv_cq *cq;
    void *unused;
    nic->settle();
    if (!is_readable(end->channel->fd))
        return false;
    cr_assert(ibv_get_cq_event(end->channel, &cq, &unused) == 0 && cq == end->cq);
    ibv_ack_cq_events(cq, 1);
    return true;
}

static struct mlx5dv_cq near_cq(void)
{
    struct mlx5dv_cq cq = {0};
    cr_assert_eq(mlx5dv_init_obj(&(struct mlx5dv_obj){.cq = {near.cq, &cq}}, MLX5DV_OBJ_CQ), 0);
    return cq;
}

static void ring_arm_doorbell(uint32_t request, uint32_t cq_number)
{
    *(volatile uint64_t *)(void *)((uint8_t *)near_cq().cq_uar + MLX5_CQ_DOORBELL) =
        htobe64((uint64_t)request << 32 | cq_number);
}

static void arm_by_hand(uint32_t sequence, uint32_t index)
{
    uint32_t request = sequence << 28 | index;
    __atomic_store_n(&near_cq().dbrec[1], htobe32(request), __ATOMIC_RELEASE);
    ring_arm_doorbell(request, near_cq().cqn);
}

static void in_both_modes(void (*check)(void))
{
    for (unsigned trap = 0; trap < 2; trap++) {
        CONFIGURE(trap, trap);
        connect_pair((struct end_options){0});
        check();
        cr_assert_eq(nic->violations(), 0);
        bench_end();
    }
}

static void check_one_event_per_arm(void)
{
    for (unsigned round = 0; round < 6; round++) {
        ibv_req_notify_cq(near.cq, 0);
        cr_assert_not(take_event(&near));
        complete_one();
        /* Before the event is read, libmlx5 arms with the old sequence number. */
        ibv_req_notify_cq(near.cq, 0);
        complete_one();
        cr_assert(take_event(&near));
        cr_assert_not(take_event(&near));
    }
    cr_assert_eq(counters(NIC_ALL).arms_behind, 0);
}

Test(arming, an_arm_yields_one_event)
{
    in_both_modes(check_one_event_per_arm);
}

static void check_solicited(void)
{
    ibv_req_notify_cq(far.cq, 1);
    for (unsigned solicited = 0; solicited < 2; solicited++) {
        post_receive(&far, 0, 0, 8);
        post((struct request){IBV_WR_SEND, .length = 8, .flags = solicited ? IBV_SEND_SOLICITED : 0});
        cr_assert_eq(take_event(&far), solicited);
    }
}

Test(arming, a_solicited_arm_ignores_other_completions)
{
    in_both_modes(check_solicited);
}

static void check_index_and_sequence(void)
{
    uint64_t behind = counters(NIC_ALL).arms_behind;
    complete_one();
    arm_by_hand(0, 0);
    cr_assert(take_event(&near));
    cr_assert_eq(counters(NIC_ALL).arms_behind, behind + 1);

    nic->settle();
    arm_by_hand(0, 1);
    expect_violation("sequence number 0");
    arm_by_hand(1, 2);
    expect_violation("ahead");
    arm_by_hand(1, 1);
    cr_assert_not(take_event(&near));
    complete_one();
    cr_assert(take_event(&near));
}

Test(arming, a_stale_index_fires_at_once_and_a_stale_sequence_is_named)
{
    in_both_modes(check_index_and_sequence);
}

Test(arming, a_trapped_arm_must_match_its_record_and_its_queue)
{
    CONFIGURE(trap, true);
    connect_pair((struct end_options){0});
    ring_arm_doorbell(0, near_cq().cqn);
    expect_violation("before its record");
    ring_arm_doorbell(0, 0);
    expect_violation("no such queue");
}

static void complete_before_arm(void *calls, uint32_t cq_number, bool armed)
{
    *(unsigned *)calls += cq_number == near_cq().cqn;
    if (!armed) {
        post((struct request){IBV_WR_RDMA_WRITE, .length = 8});
        nic->settle();
    }
}

Test(arming, a_hook_can_slip_work_in_just_before_the_arm)
{
    static unsigned calls;
    CONFIGURE(trap, true);
    connect_pair((struct end_options){0});
    nic->on_arm(complete_before_arm, &calls);
    ibv_req_notify_cq(near.cq, 0);
    cr_assert(take_event(&near));
    cr_assert(calls == 2 && counters(NIC_ALL).arms_behind == 1);
}

Test(arming, destroying_a_cq_withdraws_its_unread_event)
{
    connect_pair((struct end_options){0});
    ibv_req_notify_cq(near.cq, 0);
    complete_one();
    AWAIT(is_readable(near.channel->fd));
    cr_assert(ibv_destroy_qp(near.qp) == 0 && ibv_destroy_cq(near.cq) == 0);
    near.qp = NULL;
    near.cq = NULL;
    cr_assert_not(is_readable(near.channel->fd));
}
