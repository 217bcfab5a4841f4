/* Where drivers and providers differ from one another, and the calls of theirs that can fail. */
#include "tests/lab/nic/test/bench.h"

SUITE(quirks);

Test(quirks, atomics_are_global_only_on_request)
{
    struct ibv_device_attr device;
    open_device();
    cr_assert(ibv_query_device(context, &device) == 0 && device.atomic_cap == IBV_ATOMIC_HCA);
    CONFIGURE(global_atomics, true);
    cr_assert(ibv_query_device(context, &device) == 0 && device.atomic_cap == IBV_ATOMIC_GLOB);
}

Test(quirks, a_hidden_message_limit_still_holds)
{
    struct ibv_port_attr port;
    CONFIGURE(max_msg_sz, 100);
    CONFIGURE(hide_max_msg_sz, true);
    connect_pair((struct end_options){0});
    cr_assert(ibv_query_port(context, 1, &port) == 0 && port.max_msg_sz == 0);
    post((struct request){IBV_WR_RDMA_WRITE, 1, .length = 100});
    post((struct request){IBV_WR_RDMA_WRITE, 2, .length = 101});
    expect_completion(&near, 1, IBV_WC_SUCCESS);
    expect_completion(&near, 2, IBV_WC_LOC_LEN_ERR);
}

Test(quirks, an_ignored_inline_flag_leaves_the_buffer_and_its_key_in_use)
{
    struct posting keyless;
    CONFIGURE(ignore_inline, true);
    connect_pair((struct end_options){0});
    nic->pause();
    post((struct request){IBV_WR_RDMA_WRITE, 1, .length = 8, .flags = IBV_SEND_INLINE});
    near.words[0] = 42;
    prepare(&keyless, (struct request){IBV_WR_RDMA_WRITE, 2, .length = 8, .flags = IBV_SEND_INLINE});
    keyless.sge.lkey = 0;
    submit(&keyless);
    nic->settle();
    expect_completion(&near, 1, IBV_WC_SUCCESS);
    expect_completion(&near, 2, IBV_WC_LOC_PROT_ERR);
    cr_assert_eq(far.words[0], 42);
}

Test(quirks, an_empty_list_can_have_its_first_entry_used)
{
    struct posting empty;
    for (unsigned reads = 0; reads < 2; reads++) {
        CONFIGURE(read_first_sge, reads);
        connect_pair((struct end_options){0});
        prepare(&empty, (struct request){IBV_WR_RDMA_WRITE, .length = 8});
        empty.wr.num_sge = 0;
        submit(&empty);
        expect_completion(&near, 0, IBV_WC_SUCCESS);
        cr_assert_eq(far.words[0], reads ? near.words[0] : 0);
    }
    empty.wr.opcode = IBV_WR_RDMA_READ;
    empty.wr.sg_list = NULL;
    submit(&empty);
    expect_violation("null sg_list");
}

Test(quirks, the_error_state_can_refuse_posts)
{
    struct posting posting;
    struct ibv_send_wr *send;
    struct ibv_recv_wr *receive;
    CONFIGURE(refuse_posts_in_error, true);
    connect_pair((struct end_options){0});
    post_receive(&near, 1, 0, 8);
    cr_assert_eq(move_qp(near.qp, path_to(0), IBV_QPS_ERR), 0);
    prepare(&posting, (struct request){IBV_WR_RDMA_WRITE, .length = 8});
    cr_assert(ibv_post_send(near.qp, &posting.wr, &send) == EINVAL && send == &posting.wr);
    cr_assert_eq(ibv_post_recv(near.qp, &(struct ibv_recv_wr){0}, &receive), EINVAL);
    expect_completion(&near, 1, IBV_WC_WR_FLUSH_ERR);
    expect_silence(&near);
}

static bool can_create(enum ibv_qp_type type, struct ibv_qp_cap cap)
{
    struct ibv_qp_init_attr attr = {.qp_type = type, .send_cq = near.cq, .recv_cq = near.cq, .cap = cap};
    struct ibv_qp *qp = ibv_create_qp(pd, &attr);
    return qp && ibv_destroy_qp(qp) == 0;
}

Test(quirks, a_device_may_lack_ud_uc_and_address_handles)
{
    CONFIGURE(ud, false);
    CONFIGURE(uc, false);
    struct ibv_ah_attr address = path_to(0).ah_attr;
    open_pair((struct end_options){0});
    cr_assert(!can_create(IBV_QPT_UD, (struct ibv_qp_cap){.max_send_wr = 1}) && errno == EOPNOTSUPP);
    cr_assert(!can_create(IBV_QPT_UC, (struct ibv_qp_cap){.max_send_wr = 1}) && errno == EOPNOTSUPP);
    cr_assert(!ibv_create_ah(pd, &address) && errno == EOPNOTSUPP);
}

/* With 220 bytes inline a WQE takes 7 blocks, and 4,681 of those are all that fit in 32,768. */
Test(quirks, a_send_queue_is_limited_in_blocks)
{
    open_pair((struct end_options){0});
    cr_assert(can_create(IBV_QPT_RC, (struct ibv_qp_cap){.max_send_wr = 4681, .max_inline_data = 220}));
    cr_assert_not(can_create(IBV_QPT_RC, (struct ibv_qp_cap){.max_send_wr = 4682, .max_inline_data = 220}));
    bench_end();
    CONFIGURE(max_send_wqebb, 256);
    open_pair((struct end_options){0});
    cr_assert_not(can_create(IBV_QPT_RC, (struct ibv_qp_cap){.max_send_wr = 37, .max_inline_data = 220}));
}

Test(quirks, a_long_gather_list_does_not_count_as_inline_data)
{
    open_pair((struct end_options){0});
    CONFIGURE(max_inline, 101);
    cr_assert(can_create(IBV_QPT_RC, (struct ibv_qp_cap){.max_send_wr = 1, .max_send_sge = 13}));
}

Test(quirks, a_failure_and_a_flush_have_different_vendor_syndromes)
{
    CONFIGURE(vendor_syndrome, 0x88);
    connect_pair((struct end_options){0});
    post((struct request){IBV_WR_RDMA_WRITE, 1, .length = 8, .remote = MEMORY_BYTES});
    post((struct request){IBV_WR_RDMA_WRITE, 2, .length = 8});
    cr_assert_eq(expect_completion(&near, 1, IBV_WC_REM_ACCESS_ERR).vendor_err, 0x88);
    cr_assert_eq(expect_completion(&near, 2, IBV_WC_WR_FLUSH_ERR).vendor_err, NIC_FLUSH_VENDOR_SYNDROME);
}

Test(quirks, arming_and_polling_can_fail_without_losing_a_completion)
{
    struct ibv_wc wc;
    nic->fail_calls(NIC_CALL_REQ_NOTIFY_CQ, 1, EIO);
    connect_pair((struct end_options){0});
    cr_assert_eq(ibv_req_notify_cq(near.cq, 0), EIO);
    post((struct request){IBV_WR_RDMA_WRITE, 1, .length = 8});
    nic->settle();
    cr_assert_not(is_readable(near.channel->fd));
    cr_assert_eq(ibv_req_notify_cq(near.cq, 0), 0);

    nic->fail_calls(NIC_CALL_POLL_CQ, 2, EINVAL);
    cr_assert_eq(ibv_poll_cq(near.cq, 1, &wc), -EINVAL);
    cr_assert_eq(ibv_start_poll((struct ibv_cq_ex *)near.cq, &(struct ibv_poll_cq_attr){0}), EINVAL);
    expect_completion(&near, 1, IBV_WC_SUCCESS);
    cr_assert_eq(ibv_start_poll((struct ibv_cq_ex *)near.cq, &(struct ibv_poll_cq_attr){0}), ENOENT);
}

Test(quirks, a_cq_keeps_its_completion_vector)
{
    struct nic_cq_info info;
    CONFIGURE(completion_vectors, 3);
    open_device();
    cr_assert(context->num_comp_vectors == 3 && !ibv_create_cq(context, 1, NULL, NULL, 3));
    struct ibv_cq *cq = ibv_create_cq(context, 1, NULL, NULL, 2);
    cr_assert(nic->describe_cq(cq->handle, &info) == 0 && info.vector == 2);
    cr_assert_eq(ibv_destroy_cq(cq), 0);
}

Test(quirks, another_vendor_has_neither_direct_verbs_nor_scatter_to_cqe)
{
    open_device();
    cr_assert(mlx5dv_is_supported(context->device));
    CONFIGURE(direct_verbs, false);
    CONFIGURE(scatter_to_cqe, false);
    cr_assert_not(mlx5dv_is_supported(context->device));
    connect_pair((struct end_options){0});
    post_receive(&far, 1, 0, 8);
    post((struct request){IBV_WR_SEND, .length = 8});
    expect_completion(&far, 1, IBV_WC_SUCCESS);
    cr_assert(far.words[0] == near.words[0] && counters(NIC_ALL).scattered_cqes == 0);
}
