/* The device reports its settings through libibverbs and keeps to them. */
#include "tests/lab/nic/test/bench.h"

SUITE(device);

static struct ibv_qp *create_qp(struct ibv_cq *cq, struct ibv_qp_cap *cap)
{
    struct ibv_qp_init_attr attr = {.qp_type = IBV_QPT_RC, .send_cq = cq, .recv_cq = cq, .cap = *cap};
    struct ibv_qp *qp = ibv_create_qp(pd, &attr);
    *cap = attr.cap;
    return qp;
}

Test(device, limits_are_reported_and_enforced)
{
    struct ibv_device_attr device;
    CONFIGURE(max_inline, 96);
    CONFIGURE(max_sge, 2);
    CONFIGURE(max_qp_wr, 64);
    CONFIGURE(max_cqe, 127);
    CONFIGURE(max_qp_rd_atom, 4);
    open_device();
    cr_assert_eq(ibv_query_device(context, &device), 0);
    cr_assert(device.max_sge == 2 && device.max_qp_wr == 64 && device.max_cqe == 127 &&
              device.max_qp_rd_atom == 4);

    cr_assert_null(ibv_create_cq(context, 128, NULL, NULL, 0));
    near.cq = ibv_create_cq(context, 127, NULL, NULL, 0);
    cr_assert(near.cq);
    cr_assert_null(create_qp(near.cq, &(struct ibv_qp_cap){.max_send_wr = 65}));
    cr_assert_null(create_qp(near.cq, &(struct ibv_qp_cap){.max_send_wr = 1, .max_recv_wr = 65}));
    cr_assert_null(create_qp(near.cq, &(struct ibv_qp_cap){.max_send_wr = 1, .max_send_sge = 3}));
    cr_assert_null(create_qp(near.cq, &(struct ibv_qp_cap){.max_send_wr = 1, .max_inline_data = 220}));
    struct ibv_qp_cap cap = {.max_send_wr = 64, .max_inline_data = 96};
    near.qp = create_qp(near.cq, &cap);
    cr_assert(near.qp && cap.max_inline_data == 96);
    cr_assert_eq(ibv_destroy_cq(near.cq), EBUSY);
}

Test(device, a_setting_out_of_range_is_refused)
{
    struct nic_settings settings;
    nic->get_settings(&settings);
    settings.mtu_bytes = 1500;
    cr_assert_eq(nic->set_settings(&settings), -EINVAL);
}

Test(device, a_gid_table_may_have_holes)
{
    struct ibv_gid_entry entries[NIC_GID_TABLE_LENGTH];
    struct nic_settings settings;
    nic->get_settings(&settings);
    CONFIGURE(gids[11],
              ((struct nic_gid){.gid.raw = {0x20, 0x01, 0x0d, 0xb8}, .type = IBV_GID_TYPE_ROCE_V2}));
    open_device();
    cr_assert_eq(ibv_query_gid_ex(context, 1, 5, entries, 0), ENODATA);
    cr_assert_lt(ibv_query_gid_table(context, entries, 2, 0), 0);
    cr_assert_eq(ibv_query_gid_table(context, entries, NIC_GID_TABLE_LENGTH, 0), (ssize_t)3 * settings.ports);
    cr_assert_eq(entries[0].gid_type, IBV_GID_TYPE_ROCE_V1);
    cr_assert(entries[2].gid_index == 11 && entries[2].gid.raw[3] == 0xb8);
}

Test(device, thousands_of_queue_pairs_are_listed_in_order)
{
    enum {
        MANY = 3000
    };
    static struct ibv_qp *qps[MANY];
    static struct ibv_mr *mrs[MANY];
    static uint32_t numbers[MANY + 2];
    connect_pair((struct end_options){0});
    for (size_t i = 0; i < MANY; i++) {
        qps[i] = create_qp(near.cq, &(struct ibv_qp_cap){.max_send_wr = 1});
        mrs[i] = ibv_reg_mr(pd, near.bytes + i, 1, 0);
    }
    post((struct request){IBV_WR_RDMA_WRITE, .length = 8});
    expect_completion(&near, 0, IBV_WC_SUCCESS);

    size_t good = 0;
    cr_assert_eq(nic->list_qps(numbers, MANY + 2), MANY + 2);
    for (size_t i = 0; i < MANY; i++)
        good +=
            mrs[i] && numbers[i + 2] == qps[i]->qp_num && !ibv_destroy_qp(qps[i]) && !ibv_dereg_mr(mrs[i]);
    cr_assert_eq(good, MANY);
}

Test(device, a_queue_pair_keeps_the_attributes_it_was_given)
{
    open_pair((struct end_options){.cqe_bytes = 128, .no_scatter = true, .signals_all = true});
    struct ibv_qp_attr path = path_to(far.qp->qp_num), queried;
    struct ibv_qp_init_attr initial;
    struct nic_qp_info info;
    path.ah_attr.grh.traffic_class = 104;
    path.ah_attr.sl = 3;
    path.pkey_index = 2;
    path.sq_psn = 77;
    path.rnr_retry = 5;
    path.max_dest_rd_atomic = 8;
    connect_qp(near.qp, path);

    cr_assert_eq(nic->describe_qp(near.qp->qp_num, &info), 0);
    cr_assert(info.attr.ah_attr.grh.traffic_class == 104 && info.cqe_bytes == 128 && !info.scatter_to_cqe);
    cr_assert(info.sq_sig_all && info.attr.ah_attr.sl == 3 && info.attr.ah_attr.grh.sgid_index == 1 &&
              info.attr.pkey_index == 2 && info.attr.qp_access_flags == FULL_ACCESS);
    cr_assert(info.attr.sq_psn == 77 && info.attr.rq_psn == path.rq_psn && info.attr.max_rd_atomic == 4 &&
              info.attr.max_dest_rd_atomic == 8);
    cr_assert(info.attr.timeout == 14 && info.attr.min_rnr_timer == 1 && info.attr.retry_cnt == 7 &&
              info.attr.rnr_retry == 5);
    cr_assert_eq(ibv_query_qp(near.qp, &queried, IBV_QP_STATE | IBV_QP_AV, &initial), 0);
    cr_assert(queried.qp_state == IBV_QPS_RTS && queried.ah_attr.grh.traffic_class == 104);
}

Test(device, a_queue_pair_grants_only_its_access_flags)
{
    static const struct {
        enum ibv_wr_opcode opcode;
        unsigned right;
    } cases[] = {
        {IBV_WR_RDMA_WRITE, IBV_ACCESS_REMOTE_WRITE},
        {IBV_WR_RDMA_READ, IBV_ACCESS_REMOTE_READ},
        {IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_ACCESS_REMOTE_ATOMIC},
    };
    for (size_t i = 0; i < sizeof cases / sizeof cases[0]; i++) {
        connect_pair((struct end_options){0});
        struct ibv_qp_attr attr = {.qp_access_flags = FULL_ACCESS & ~cases[i].right};
        cr_assert_eq(ibv_modify_qp(far.qp, &attr, IBV_QP_ACCESS_FLAGS), 0);
        post((struct request){cases[i].opcode, .length = 8});
        expect_completion(&near, 0, IBV_WC_REM_ACCESS_ERR);
    }
}
