/* Shared receive queues through libmlx5 and by hand, and thousands of queue pairs on one of them. */
#include "tests/lab/nic/test/bench.h"

SUITE(shared);

static struct ibv_srq *srq;

static struct ibv_srq *create_srq(uint32_t max_wr, uint32_t max_sge)
{
    open_device();
    return ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {.max_wr = max_wr, .max_sge = max_sge}});
}

static void connect_shared(void)
{
    srq = create_srq(3, 1);
    cr_assert(srq);
    connect_pair((struct end_options){.srq = srq});
}

/* Receive n is 128 bytes at that many times 128 in `far`. */
static void post_shared(uint64_t id)
{
    struct ibv_sge sge = {(uintptr_t)far.bytes + id * 128, 128, far.mr->lkey};
    struct ibv_recv_wr wr = {.wr_id = id, .sg_list = &sge, .num_sge = 1}, *refused;
    cr_assert_eq(ibv_post_srq_recv(srq, &wr, &refused), 0);
}

static uint32_t posted(void)
{
    struct nic_qp_info info;
    nic->settle();
    cr_assert_eq(nic->describe_qp(far.qp->qp_num, &info), 0);
    return info.srq_posted;
}

static void send_back(void)
{
    struct ibv_send_wr wr = {.opcode = IBV_WR_SEND}, *refused;
    cr_assert_eq(ibv_post_send(far.qp, &wr, &refused), 0);
}

Test(shared, messages_take_receives_in_order_round_the_list)
{
    connect_shared();
    for (uint32_t id = 0; id < 40; id += 2) {
        post_shared(id);
        post_shared(id + 1);
        post((struct request){IBV_WR_SEND, id, .length = 1 + 3 * id});
        struct ibv_wc wc = expect_completion(&far, id, IBV_WC_SUCCESS);
        cr_assert(wc.qp_num == far.qp->qp_num && wc.byte_len == 1 + 3 * id);
        cr_assert_arr_eq(far.bytes + (size_t)id * 128, near.bytes, wc.byte_len);
        post((struct request){IBV_WR_RDMA_WRITE_WITH_IMM, .quiet = true});
        cr_assert_eq(expect_completion(&far, id + 1, IBV_WC_SUCCESS).imm_data, htobe32(IMMEDIATE));
        expect_completion(&near, id, IBV_WC_SUCCESS);
    }
    cr_assert_eq(ibv_destroy_srq(srq), EBUSY);
    close_end(&near);
    close_end(&far);
    cr_assert_eq(ibv_destroy_srq(srq), 0);
    cr_assert_eq(counters(NIC_ALL).live_srqs, 0);
}

Test(shared, an_empty_queue_is_not_ready_and_a_short_receive_fails)
{
    connect_shared();
    post((struct request){IBV_WR_SEND, 9, .length = 129});
    AWAIT(counters(near.qp->qp_num).rnr_events > 0);
    post_shared(1);
    expect_completion(&far, 1, IBV_WC_LOC_LEN_ERR);
    expect_completion(&near, 9, IBV_WC_REM_INV_REQ_ERR);
    expect_event(IBV_EVENT_QP_LAST_WQE_REACHED);
}

Test(shared, a_message_half_arrived_is_overtaken_and_then_finishes)
{
    connect_shared();
    post_shared(1);
    post_shared(2);
    nic->hold(far.qp->qp_num, NIC_HOLD_ARRIVAL);
    post((struct request){IBV_WR_SEND, 8, .length = 100});
    post((struct request){IBV_WR_RDMA_WRITE, 9, .length = 8});
    cr_assert_eq(posted(), 1);
    send_back();
    expect_completion(&near, 2, IBV_WC_SUCCESS);
    expect_silence(&far);
    cr_assert_eq(far.words[0], 0);
    nic->release(far.qp->qp_num, NIC_HOLD_ARRIVAL);
    expect_completion(&far, 1, IBV_WC_SUCCESS);
    expect_completion(&near, 8, IBV_WC_SUCCESS);
    expect_completion(&near, 9, IBV_WC_SUCCESS);
}

Test(shared, a_silent_error_state_keeps_the_taken_receive_and_raises_nothing)
{
    CONFIGURE(silent_srq_errors, true);
    connect_shared();
    post_shared(1);
    nic->hold(NIC_ALL, NIC_HOLD_ARRIVAL);
    post((struct request){IBV_WR_SEND, 9, .length = 100});
    cr_assert_eq(posted(), 0);
    cr_assert_eq(move_qp(far.qp, path_to(0), IBV_QPS_ERR), 0);
    expect_completion(&near, 9, IBV_WC_RETRY_EXC_ERR);
    expect_silence(&far);
    cr_assert_not(is_readable(context->async_fd));
}

Test(shared, the_error_state_flushes_only_a_taken_receive_and_then_says_so)
{
    connect_shared();
    post_shared(1);
    post_shared(2);
    nic->hold(NIC_ALL, NIC_HOLD_ARRIVAL | NIC_HOLD_LAST_WQE);
    post((struct request){IBV_WR_SEND, 9, .length = 100});
    cr_assert_eq(posted(), 1);
    cr_assert_eq(move_qp(far.qp, path_to(0), IBV_QPS_ERR), 0);
    expect_completion(&far, 1, IBV_WC_WR_FLUSH_ERR);
    expect_completion(&near, 9, IBV_WC_RETRY_EXC_ERR);
    cr_assert_eq(posted(), 1);
    cr_assert_not(is_readable(context->async_fd));

    nic->release(NIC_ALL, NIC_HOLD_LAST_WQE);
    expect_event(IBV_EVENT_QP_LAST_WQE_REACHED);
    expect_event(IBV_EVENT_QP_LAST_WQE_REACHED);
    expect_silence(&far);
    cr_assert_not(is_readable(context->async_fd));
}

Test(shared, destroying_a_queue_pair_loses_the_receive_that_it_took)
{
    connect_shared();
    post_shared(1);
    nic->hold(far.qp->qp_num, NIC_HOLD_ARRIVAL);
    post((struct request){IBV_WR_SEND, 9, .length = 100});
    cr_assert_eq(posted(), 0);
    cr_assert_eq(ibv_destroy_qp(far.qp), 0);
    far.qp = NULL;
    expect_completion(&near, 9, IBV_WC_RETRY_EXC_ERR);
    expect_silence(&far);
}

Test(shared, a_list_made_by_hand_is_followed_and_checked)
{
    static const uint16_t order[] = {0, 3, 1, 99};
    struct mlx5dv_srq list = {0};
    struct mlx5dv_cq completions;
    connect_shared();
    struct mlx5dv_obj objects = {.srq = {srq, &list}, .cq = {far.cq, &completions}};
    cr_assert_eq(mlx5dv_init_obj(&objects, MLX5DV_OBJ_SRQ | MLX5DV_OBJ_CQ), 0);

    for (uint32_t i = 0; i < 3; i++) {
        struct mlx5_wqe_srq_next_seg *link = (void *)((uint8_t *)list.buf + (size_t)order[i] * list.stride);
        link->next_wqe_index = htobe16(order[i + 1]);
        mlx5dv_set_data_seg((void *)(link + 1), 128, far.mr->lkey, (uintptr_t)far.bytes);
        __atomic_store_n(list.dbrec, htobe32(i + 1), __ATOMIC_RELEASE);
        post((struct request){IBV_WR_SEND, i, .length = 100});
        nic->settle();
        const struct mlx5_cqe64 *cqe = (struct mlx5_cqe64 *)completions.buf + i;
        cr_assert_eq(be16toh(cqe->wqe_counter), order[i]);
        cr_assert_eq(be32toh(cqe->sop_drop_qpn), far.qp->qp_num);
    }
    expect_violation("links to 99");
}

Test(shared, the_limits_are_reported_and_enforced)
{
    struct ibv_device_attr device;
    CONFIGURE(max_srq, 1);
    CONFIGURE(max_srq_wr, 127);
    CONFIGURE(max_srq_sge, 3);
    cr_assert(!create_srq(128, 1) && errno == EINVAL);
    cr_assert(!create_srq(1, 4) && errno == EINVAL);
    cr_assert(create_srq(127, 3));
    cr_assert(!create_srq(1, 1) && errno == ENOMEM);
    cr_assert_eq(ibv_query_device(context, &device), 0);
    cr_assert(device.max_srq == 1 && device.max_srq_wr == 127 && device.max_srq_sge == 3);

    CONFIGURE(max_srq, 0);
    cr_assert(!create_srq(1, 1) && errno == EOPNOTSUPP);
    cr_assert(ibv_query_device(context, &device) == 0 && !device.max_srq && !device.max_srq_wr);
}

Test(shared, five_thousand_queue_pairs_rest_until_they_have_work)
{
    enum {
        COUNT = 5000
    };
    static struct ibv_qp *qps[COUNT];
    connect_shared();
    struct ibv_qp_init_attr attr = {.qp_type = IBV_QPT_RC,
                                    .send_cq = far.cq,
                                    .recv_cq = far.cq,
                                    .srq = srq,
                                    .cap = {.max_send_wr = 1, .max_send_sge = 1}};
    for (size_t i = 0; i < COUNT; i++)
        cr_assert((qps[i] = ibv_create_qp(pd, &attr)));
    for (size_t i = 0; i < COUNT; i++)
        connect_qp(qps[i], path_to(qps[i ^ 1]->qp_num));
    AWAIT(counters(NIC_ALL).resting_qps == COUNT + 2);

    for (size_t i = 0; i < COUNT; i += 49) {
        struct ibv_send_wr wr = {.opcode = IBV_WR_SEND}, *refused;
        post_shared(1);
        cr_assert_eq(ibv_post_send(qps[i], &wr, &refused), 0);
        cr_assert_eq(expect_completion(&far, 1, IBV_WC_SUCCESS).qp_num, qps[i ^ 1]->qp_num);
    }
    for (size_t i = 0; i < COUNT; i++)
        cr_assert_eq(move_qp(qps[i], path_to(0), IBV_QPS_ERR), 0);
    nic->settle();
    for (size_t i = 0; i < COUNT; i++)
        expect_event(IBV_EVENT_QP_LAST_WQE_REACHED);
    for (size_t i = 0; i < COUNT; i++)
        cr_assert_eq(ibv_destroy_qp(qps[i]), 0);
}
