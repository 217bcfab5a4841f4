/* Each fault, delay and reordering that a test can ask for has its effect, and has none until asked. */
#include "tests/lab/nic/test/bench.h"

#include <pthread.h>
#include <stdlib.h>

SUITE(faults);

Test(faults, the_fifth_of_ten_fails_and_the_rest_are_flushed)
{
    connect_pair((struct end_options){0});
    nic->fail_request(near.qp->qp_num, 5, MLX5_CQE_SYNDROME_REMOTE_OP_ERR);
    for (uint32_t id = 1; id <= 10; id++)
        post((struct request){IBV_WR_RDMA_WRITE, id, .length = 1, .remote = id, .quiet = true});

    expect_completion(&near, 5, IBV_WC_REM_OP_ERR);
    for (uint32_t id = 6; id <= 10; id++)
        expect_completion(&near, id, IBV_WC_WR_FLUSH_ERR);
    expect_silence(&near);
    for (uint32_t id = 1; id <= 10; id++)
        cr_assert_eq(far.bytes[id], id < 5);
    cr_assert_eq(counters(NIC_ALL).error_cqes, 6);
}

Test(faults, flushes_can_be_withheld)
{
    connect_pair((struct end_options){0});
    nic->hold(NIC_ALL, NIC_HOLD_WORK | NIC_HOLD_FLUSH);
    post_receive(&near, 1, 0, 8);
    post((struct request){IBV_WR_RDMA_WRITE, 2, .length = 8, .quiet = true});
    expect_silence(&near);
    cr_assert_eq(move_qp(near.qp, path_to(0), IBV_QPS_ERR), 0);
    expect_silence(&near);
    nic->release(NIC_ALL, NIC_HOLD_FLUSH);
    expect_completion(&near, 1, IBV_WC_WR_FLUSH_ERR);
    expect_completion(&near, 2, IBV_WC_WR_FLUSH_ERR);
    cr_assert_eq(far.words[0], 0);
}

Test(faults, a_receive_cqe_overtakes_a_held_send_cqe)
{
    connect_pair((struct end_options){0});
    nic->hold(near.qp->qp_num, NIC_HOLD_SEND_CQES);
    post_receive(&far, 1, 0, 8);
    post((struct request){IBV_WR_SEND, 2, .length = 8});
    expect_completion(&far, 1, IBV_WC_SUCCESS);
    expect_silence(&near);
    nic->release(near.qp->qp_num, NIC_HOLD_SEND_CQES);
    expect_completion(&near, 2, IBV_WC_SUCCESS);
}

Test(faults, a_paused_nic_moves_one_step_at_a_time)
{
    connect_pair((struct end_options){0});
    nic->pause();
    for (uint32_t i = 0; i < 3; i++)
        post((struct request){IBV_WR_RDMA_WRITE, i, .length = 8});
    cr_assert(nic->step(1));
    cr_assert_eq(counters(NIC_ALL).send_cqes, 1);
    cr_assert_not(nic->step(0));
    nic->resume();
    AWAIT(counters(NIC_ALL).send_cqes == 3);
}

Test(faults, a_late_write_is_whole_only_by_the_next_notification)
{
    CONFIGURE(late_placement, true);
    connect_pair((struct end_options){0});
    nic->pause();
    post((struct request){IBV_WR_RDMA_WRITE, .length = 64});
    nic->step(1);
    expect_completion(&near, 0, IBV_WC_SUCCESS);
    cr_assert(far.words[0] == 0 && far.words[7] == near.words[7]);

    post_receive(&far, 1, 0, 0);
    post((struct request){IBV_WR_RDMA_WRITE, .length = 64, .local = 64, .remote = 64});
    post((struct request){.opcode = IBV_WR_RDMA_WRITE_WITH_IMM});
    nic->step(2);
    expect_completion(&far, 1, IBV_WC_SUCCESS);
    cr_assert_arr_eq(far.bytes, near.bytes, 128);
}

/* Reads a word and writes it back one place along, then reads another and overwrites it. */
static void race_with_reads(unsigned flags, bool expect_order)
{
    connect_pair((struct end_options){0});
    nic->pause();
    far.words[0] = 41;
    far.words[2] = 42;
    post((struct request){IBV_WR_RDMA_READ, .length = 8});
    post((struct request){IBV_WR_RDMA_WRITE, .length = 8, .remote = 8, .flags = flags});
    post((struct request){IBV_WR_RDMA_READ, .length = 8, .local = 16, .remote = 16});
    post((struct request){IBV_WR_RDMA_WRITE, .length = 8, .local = 24, .remote = 16, .flags = flags});
    nic->settle();
    cr_assert_eq(counters(near.qp->qp_num).send_cqes, 4);
    cr_assert_eq(far.words[1] == 41, expect_order);
    cr_assert_eq(near.words[2] == 42, expect_order);
}

Test(faults, only_a_fence_keeps_a_write_behind_a_read)
{
    race_with_reads(0, true);
    CONFIGURE(overtake_reads, true);
    race_with_reads(0, false);
    race_with_reads(IBV_SEND_FENCE, true);
    cr_assert_eq(counters(NIC_ALL).fenced_requests, 2);
}

Test(faults, empty_packets_can_be_dropped)
{
    CONFIGURE(drop_empty_packets, true);
    connect_pair((struct end_options){0});
    post((struct request){IBV_WR_RDMA_WRITE, 1, .length = 1});
    post((struct request){IBV_WR_RDMA_WRITE, 2, .length = 0});
    expect_completion(&near, 1, IBV_WC_SUCCESS);
    expect_completion(&near, 2, IBV_WC_RETRY_EXC_ERR);
}

static void *register_memory(void *unused)
{
    (void)unused;
    return ibv_reg_mr(pd, far.bytes, 8, 0);
}

Test(faults, a_held_registration_delays_nothing_else)
{
    pthread_t thread;
    void *mr;
    connect_pair((struct end_options){0});
    nic->hold(NIC_ALL, NIC_HOLD_REGISTRATION);
    cr_assert_eq(pthread_create(&thread, NULL, register_memory, NULL), 0);
    AWAIT(counters(NIC_ALL).held_registrations == 1);
    post((struct request){IBV_WR_RDMA_WRITE, .length = 8});
    expect_completion(&near, 0, IBV_WC_SUCCESS);
    cr_assert_eq(counters(NIC_ALL).live_mrs, 2);
    nic->release(NIC_ALL, NIC_HOLD_REGISTRATION);
    pthread_join(thread, &mr);
    cr_assert(mr && ibv_dereg_mr(mr) == 0);
}

Test(faults, a_queue_pair_number_can_come_back_at_once)
{
    for (unsigned reuse = 0; reuse < 2; reuse++) {
        CONFIGURE(reuse_qp_numbers, reuse);
        open_pair((struct end_options){0});
        uint32_t number = far.qp->qp_num;
        close_end(&far);
        cr_assert_eq(nic->hold(number, NIC_HOLD_WORK), -ENOENT);
        open_end(&far, (struct end_options){0});
        cr_assert_eq(far.qp->qp_num == number, reuse);
    }
}

Test(faults, a_port_that_goes_down_says_so_and_carries_nothing)
{
    struct ibv_port_attr port;
    connect_pair((struct end_options){0});
    nic->raise_event(NIC_ALL, IBV_EVENT_GID_CHANGE);
    nic->raise_event(NIC_ALL, IBV_EVENT_PORT_ERR);
    expect_event(IBV_EVENT_GID_CHANGE);
    expect_event(IBV_EVENT_PORT_ERR);
    cr_assert(ibv_query_port(context, 1, &port) == 0 && port.state == IBV_PORT_DOWN);
    post((struct request){IBV_WR_RDMA_WRITE, .length = 8});
    expect_completion(&near, 0, IBV_WC_RETRY_EXC_ERR);

    post_receive(&far, 1, 0, 8);
    nic->raise_event(far.qp->qp_num, IBV_EVENT_QP_FATAL);
    expect_event(IBV_EVENT_QP_FATAL);
    expect_completion(&far, 1, IBV_WC_WR_FLUSH_ERR);
}

Test(faults, a_fatal_event_fails_commands_and_closing_cleans_up)
{
    /* With this, libibverbs frees an object although destroying it gives EIO. */
    setenv("RDMAV_ALLOW_DISASSOC_DESTROY", "1", 1);
    connect_pair((struct end_options){0});
    nic->raise_event(NIC_ALL, IBV_EVENT_DEVICE_FATAL);
    expect_event(IBV_EVENT_DEVICE_FATAL);
    post((struct request){IBV_WR_RDMA_WRITE, .length = 8});
    expect_silence(&near);
    cr_assert_eq(move_qp(near.qp, path_to(0), IBV_QPS_ERR), EIO);

    bench_end();
    struct nic_counters left = counters(NIC_ALL);
    cr_assert_eq(left.live_contexts + left.live_pds + left.live_mrs + left.live_cqs + left.live_qps, 0);
}
