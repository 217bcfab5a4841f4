/* What an earlier connection leaves behind: a CQE shows up, and a packet is dropped unless its PSN fits. */
#include "tests/lab/nic/test/bench.h"

SUITE(stale);

static struct nic_qp_info describe(const struct end *end)
{
    struct nic_qp_info info;
    cr_assert_eq(nic->describe_qp(end->qp->qp_num, &info), 0);
    return info;
}

Test(stale, a_cqe_can_name_a_live_or_a_destroyed_queue_pair)
{
    struct mlx5dv_cq completions;
    connect_pair((struct end_options){0});
    uint32_t number = far.qp->qp_num;
    post_receive(&far, 1, 0, 8);
    cr_assert_eq(nic->inject_cqe(number, (struct nic_stale_cqe){.receive = true, .length = 5}), 0);
    cr_assert_eq(expect_completion(&far, 1, IBV_WC_SUCCESS).byte_len, 5);

    cr_assert_eq(ibv_destroy_qp(far.qp), 0);
    far.qp = NULL;
    struct nic_stale_cqe flush = {.syndrome = MLX5_CQE_SYNDROME_WR_FLUSH_ERR, .counter = 7};
    cr_assert_eq(nic->inject_cqe(number, flush), 0);
    cr_assert_eq(mlx5dv_init_obj(&(struct mlx5dv_obj){.cq = {far.cq, &completions}}, MLX5DV_OBJ_CQ), 0);
    const struct mlx5_cqe64 *cqe = (struct mlx5_cqe64 *)completions.buf + 1;
    cr_assert(cqe->op_own >> 4 == MLX5_CQE_REQ_ERR && be16toh(cqe->wqe_counter) == 7);
    cr_assert_eq(be32toh(cqe->sop_drop_qpn) & 0xffffff, number);

    close_end(&far);
    cr_assert_eq(nic->inject_cqe(number, flush), -ENOENT);
}

Test(stale, a_send_is_dropped_unless_its_psn_is_the_expected_one)
{
    connect_pair((struct end_options){0});
    post_receive(&far, 1, 0, 8);
    uint32_t expected = describe(&far).next_receive_psn;
    nic->inject_packet(far.qp->qp_num, NIC_STALE_SEND, expected + 1);
    expect_silence(&far);
    nic->inject_packet(far.qp->qp_num, NIC_STALE_SEND, expected);
    expect_completion(&far, 1, IBV_WC_SUCCESS);
    cr_assert_arr_eq(far.bytes, "outdated", 8);
    cr_assert_eq(counters(far.qp->qp_num).stale_packets, 1);
}

Test(stale, a_reply_is_dropped_unless_a_request_awaits_its_psn)
{
    CONFIGURE(overtake_reads, true);
    connect_pair((struct end_options){0});
    nic->pause();
    uint32_t awaited = describe(&near).next_send_psn;
    post((struct request){IBV_WR_RDMA_READ, 1, .length = 8});
    nic->step(1);
    nic->inject_packet(near.qp->qp_num, NIC_STALE_REPLY, awaited - 1);
    nic->inject_packet(near.qp->qp_num, NIC_STALE_REPLY, awaited);
    nic->settle();
    expect_completion(&near, 1, IBV_WC_SUCCESS);
    cr_assert_eq(near.bytes[0], 0xa5);
    cr_assert_eq(counters(near.qp->qp_num).stale_packets, 1);
}
