/* A request that breaks a rule of the transport fails as it would on hardware, at both ends. */
#include "tests/lab/nic/test/bench.h"

#include <stdlib.h>

SUITE(errors);

Test(errors, keys_are_checked_for_bounds_rights_and_domain)
{
    connect_pair((struct end_options){0});
    post((struct request){IBV_WR_RDMA_WRITE, .length = 9, .local = MEMORY_BYTES - 8});
    expect_completion(&near, 0, IBV_WC_LOC_PROT_ERR);

    connect_pair((struct end_options){0});
    post((struct request){IBV_WR_RDMA_WRITE, .length = 9, .remote = MEMORY_BYTES - 8});
    expect_completion(&near, 0, IBV_WC_REM_ACCESS_ERR);
    expect_event(IBV_EVENT_QP_ACCESS_ERR);

    struct ibv_pd *other = ibv_alloc_pd(context);
    for (unsigned foreign = 0; foreign < 2; foreign++) {
        connect_pair((struct end_options){0});
        ibv_dereg_mr(far.mr);
        far.mr = foreign ? ibv_reg_mr(other, far.bytes, 8, FULL_ACCESS)
                         : ibv_reg_mr(pd, far.bytes, 8, IBV_ACCESS_REMOTE_READ);
        post((struct request){IBV_WR_RDMA_WRITE, .length = 8});
        expect_completion(&near, 0, IBV_WC_REM_ACCESS_ERR);
        cr_assert_eq(far.words[0], 0);
    }
    cr_assert_eq(ibv_dealloc_pd(other), EBUSY);
    close_end(&far);
    cr_assert_eq(ibv_dealloc_pd(other), 0);
}

Test(errors, a_key_deregistered_after_posting_is_refused)
{
    static const unsigned holds[] = {NIC_HOLD_READS, NIC_HOLD_RESPONSES};
    CONFIGURE(reuse_keys, false);
    for (unsigned local = 0; local < 2; local++) {
        struct end *end = local ? &near : &far;
        connect_pair((struct end_options){0});
        nic->hold(near.qp->qp_num, holds[local]);
        post((struct request){IBV_WR_RDMA_READ, .length = 8});
        expect_silence(&near);
        ibv_dereg_mr(end->mr);
        end->mr = ibv_reg_mr(pd, end->bytes, MEMORY_BYTES, FULL_ACCESS);
        nic->release(near.qp->qp_num, holds[local]);
        expect_completion(&near, 0, local ? IBV_WC_LOC_PROT_ERR : IBV_WC_REM_ACCESS_ERR);
        cr_assert_neq(near.words[0], 0);
    }
}

Test(errors, a_misaligned_atomic_is_an_invalid_request)
{
    connect_pair((struct end_options){0});
    post((struct request){IBV_WR_ATOMIC_FETCH_AND_ADD, .remote = 4});
    expect_completion(&near, 0, IBV_WC_REM_INV_REQ_ERR);
    expect_event(IBV_EVENT_QP_REQ_ERR);
}

Test(errors, a_message_above_the_limit_fails)
{
    CONFIGURE(max_msg_sz, 1000);
    connect_pair((struct end_options){0});
    post((struct request){IBV_WR_RDMA_WRITE, 1, .length = 1000});
    post((struct request){IBV_WR_RDMA_WRITE, 2, .length = 1001});
    expect_completion(&near, 1, IBV_WC_SUCCESS);
    expect_completion(&near, 2, IBV_WC_LOC_LEN_ERR);
}

Test(errors, a_receive_that_is_too_small_fails_both_ends)
{
    connect_pair((struct end_options){0});
    post_receive(&far, 1, 0, 99);
    post_receive(&far, 2, 0, 100);
    post((struct request){IBV_WR_SEND, .length = 100});
    expect_completion(&near, 0, IBV_WC_REM_INV_REQ_ERR);
    expect_completion(&far, 1, IBV_WC_LOC_LEN_ERR);
    expect_completion(&far, 2, IBV_WC_WR_FLUSH_ERR);
}

Test(errors, a_send_waits_for_a_receive)
{
    connect_pair((struct end_options){0});
    post((struct request){IBV_WR_SEND, 1, .length = 8});
    post((struct request){IBV_WR_RDMA_WRITE, 2, .length = 8, .remote = 8});
    AWAIT(counters(near.qp->qp_num).rnr_events > 8);
    cr_assert_eq(far.words[1], 0);
    post_receive(&far, 3, 0, 8);
    expect_completion(&near, 1, IBV_WC_SUCCESS);
    expect_completion(&near, 2, IBV_WC_SUCCESS);
}

Test(errors, rnr_retries_run_out)
{
    open_pair((struct end_options){0});
    struct ibv_qp_attr path = path_to(far.qp->qp_num);
    path.rnr_retry = 2;
    connect_qp(near.qp, path);
    connect_qp(far.qp, path_to(near.qp->qp_num));
    post((struct request){IBV_WR_SEND, .length = 8});
    expect_completion(&near, 0, IBV_WC_RNR_RETRY_EXC_ERR);
    cr_assert_eq(counters(NIC_ALL).rnr_events, 3);
}

Test(errors, a_peer_that_is_not_yet_ready_is_tried_again)
{
    open_pair((struct end_options){0});
    nic->pause();
    connect_qp(near.qp, path_to(far.qp->qp_num));
    post((struct request){IBV_WR_RDMA_WRITE, .length = 8});
    expect_silence(&near);
    connect_qp(far.qp, path_to(near.qp->qp_num));
    nic->settle();
    expect_completion(&near, 0, IBV_WC_SUCCESS);
}

static void expect_read_along(struct ibv_qp_attr path, enum ibv_wc_status status)
{
    open_pair((struct end_options){0});
    path.dest_qp_num += far.qp->qp_num;
    connect_qp(near.qp, path);
    connect_qp(far.qp, path_to(near.qp->qp_num));
    post((struct request){IBV_WR_RDMA_READ, .length = 2000});
    expect_completion(&near, 0, status);
}

#define EXPECT_READ_WITH(field, value, status) \
    do {                                       \
        struct ibv_qp_attr path = path_to(0);  \
        path.field = (value);                  \
        expect_read_along(path, status);       \
    } while (0)

Test(errors, ends_that_disagree_cannot_talk)
{
    EXPECT_READ_WITH(max_rd_atomic, 2, IBV_WC_SUCCESS);
    EXPECT_READ_WITH(max_rd_atomic, 8, IBV_WC_REM_INV_REQ_ERR);
    EXPECT_READ_WITH(path_mtu, IBV_MTU_2048, IBV_WC_REM_INV_REQ_ERR);
    EXPECT_READ_WITH(sq_psn, 5, IBV_WC_RETRY_EXC_ERR);
    EXPECT_READ_WITH(dest_qp_num, 1, IBV_WC_RETRY_EXC_ERR);
    EXPECT_READ_WITH(ah_attr.grh.dgid.raw[15], 2, IBV_WC_RETRY_EXC_ERR);
    EXPECT_READ_WITH(ah_attr.grh.sgid_index, 0, IBV_WC_RETRY_EXC_ERR);
}

Test(errors, infiniband_goes_by_lid)
{
    CONFIGURE(infiniband, true);
    CONFIGURE(lid, 40);
    EXPECT_READ_WITH(ah_attr.dlid, 40, IBV_WC_SUCCESS);
    EXPECT_READ_WITH(ah_attr.dlid, 41, IBV_WC_RETRY_EXC_ERR);
}

Test(errors, a_router_stops_link_local_gids)
{
    CONFIGURE(routed, true);
    expect_read_along(path_to(0), IBV_WC_SUCCESS);
    CONFIGURE(gids[1].gid.global.subnet_prefix, htobe64(UINT64_C(0xfe80) << 48));
    expect_read_along(path_to(0), IBV_WC_RETRY_EXC_ERR);
}

Test(errors, a_path_mtu_above_the_ports_loses_large_packets)
{
    CONFIGURE(mtu_bytes, 512);
    expect_read_along(path_to(0), IBV_WC_RETRY_EXC_ERR);
}

Test(errors, states_change_only_by_the_rules)
{
    open_pair((struct end_options){0});
    struct ibv_qp_attr path = path_to(far.qp->qp_num), wrong = path;
    cr_assert_eq(move_qp(near.qp, path, IBV_QPS_RTR), EINVAL);
    wrong.qp_state = IBV_QPS_INIT;
    cr_assert_eq(ibv_modify_qp(near.qp, &wrong, IBV_QP_STATE | IBV_QP_PORT), EINVAL);
    cr_assert_eq(move_qp(near.qp, path, IBV_QPS_INIT), 0);
    wrong.ah_attr.grh.sgid_index = 5;
    cr_assert_eq(move_qp(near.qp, wrong, IBV_QPS_RTR), EINVAL);
    wrong = path;
    wrong.max_dest_rd_atomic = 17;
    cr_assert_eq(move_qp(near.qp, wrong, IBV_QPS_RTR), EINVAL);
    cr_assert_eq(move_qp(near.qp, path, IBV_QPS_RTR), 0);
    cr_assert_eq(move_qp(near.qp, path, IBV_QPS_ERR), 0);
    cr_assert_eq(move_qp(near.qp, path, IBV_QPS_RTS), EINVAL);

    cr_assert_eq(move_qp(near.qp, path, IBV_QPS_RESET), 0);
    connect_qp(near.qp, path);
    connect_qp(far.qp, path_to(near.qp->qp_num));
    post((struct request){IBV_WR_RDMA_WRITE, .length = 8});
    expect_completion(&near, 0, IBV_WC_SUCCESS);
}

Test(errors, a_full_cq_overruns)
{
    connect_pair((struct end_options){.cq_entries = 3});
    for (unsigned i = 0; i < 4; i++)
        post((struct request){IBV_WR_RDMA_WRITE, .length = 8});
    nic->settle();
    cr_assert_eq(nic->violations(), 0);
    post((struct request){IBV_WR_RDMA_WRITE, .length = 8});
    expect_event(IBV_EVENT_CQ_ERR);
    /* launcher.sh has it left behind, to see that fail the run. */
    if (!getenv("LEAVE_VIOLATION"))
        expect_violation("overrun");
}
