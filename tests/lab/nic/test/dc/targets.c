/* DC initiators and targets, driven through libmlx5 on the test's thread. */
#include "tests/lab/nic/test/bench.h"

#define KEY UINT64_C(0x0123456789abcdef)

enum {
    TARGETS = 2,
    INITIATORS = 2,
    BUFFER_BYTES = 64,
    DCI_TO_RTS =
        IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_SQ_PSN,
};

/* The initiators use the CQ and the memory of `near`, and the targets those of `far`. */
static struct ibv_qp *targets[TARGETS], *initiators[INITIATORS];
static struct ibv_srq *srq;
static struct ibv_ah *ah;

static void finish(void)
{
    for (size_t i = 0; i < TARGETS && targets[i]; i++)
        ibv_destroy_qp(targets[i]);
    for (size_t i = 0; i < INITIATORS && initiators[i]; i++)
        ibv_destroy_qp(initiators[i]);
    if (srq)
        ibv_destroy_srq(srq);
    if (ah)
        ibv_destroy_ah(ah);
    bench_end();
}

TestSuite(dc, .init = bench_begin, .fini = finish, .timeout = 60);

static struct ibv_qp *create(enum mlx5dv_dc_type type, uint64_t key)
{
    const bool is_target = type == MLX5DV_DCTYPE_DCT;
    struct ibv_cq *cq = is_target ? far.cq : near.cq;
    struct ibv_qp_init_attr_ex attr = {
        .qp_type = IBV_QPT_DRIVER, .send_cq = cq, .recv_cq = cq, .comp_mask = IBV_QP_INIT_ATTR_PD, .pd = pd};
    struct mlx5dv_qp_init_attr direct = {.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC,
                                         .dc_init_attr = {.dc_type = type, .dct_access_key = key}};

    if (is_target) {
        attr.srq = srq;
    } else {
        attr.cap = (struct ibv_qp_cap){.max_send_wr = DEPTH, .max_send_sge = 1};
        attr.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
        attr.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ;
    }
    return mlx5dv_create_qp(context, &attr, &direct);
}

static int move(struct ibv_qp *qp, enum ibv_qp_state state, int mask)
{
    struct ibv_qp_attr attr = path_to(0);

    attr.qp_state = state;
    return ibv_modify_qp(qp, &attr, IBV_QP_STATE | mask);
}

static void make_ready(struct ibv_qp *initiator)
{
    cr_assert_eq(move(initiator, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT), 0);
    cr_assert_eq(move(initiator, IBV_QPS_RTR, IBV_QP_PATH_MTU), 0);
    cr_assert_eq(move(initiator, IBV_QPS_RTS, DCI_TO_RTS), 0);
}

static void open_ends(void)
{
    open_pair((struct end_options){0});
    srq = ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {.max_wr = 4 * DEPTH, .max_sge = 1}});
    ah = ibv_create_ah(pd, (struct ibv_ah_attr[]){path_to(0).ah_attr});
    cr_assert(srq && ah);
}

/* Target i has the key KEY + i. */
static void open_all(void)
{
    open_ends();
    for (size_t i = 0; i < TARGETS; i++) {
        cr_assert(targets[i] = create(MLX5DV_DCTYPE_DCT, KEY + i));
        cr_assert_eq(move(targets[i], IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
                     0);
        cr_assert_eq(targets[i]->qp_num, 0);
        cr_assert_eq(move(targets[i], IBV_QPS_RTR, IBV_QP_PATH_MTU | IBV_QP_AV | IBV_QP_MIN_RNR_TIMER), 0);
        cr_assert_neq(targets[i]->qp_num, 0);
    }
    for (size_t i = 0; i < INITIATORS; i++) {
        cr_assert(initiators[i] = create(MLX5DV_DCTYPE_DCI, 0));
        make_ready(initiators[i]);
    }
}

static void post_buffer(uint64_t id)
{
    struct ibv_sge sge = {(uintptr_t)far.bytes + id * BUFFER_BYTES, BUFFER_BYTES, far.mr->lkey};
    struct ibv_recv_wr *refused;

    cr_assert_eq(ibv_post_srq_recv(srq, &(struct ibv_recv_wr){id, NULL, &sge, 1}, &refused), 0);
}

/* Sends word `id` of `near`; or with an rkey, writes it to that word of `far`. */
static void transmit(size_t from, size_t to, uint64_t key, uint64_t id, uint32_t rkey)
{
    struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(initiators[from]);

    ibv_wr_start(qp);
    qp->wr_id = id;
    qp->wr_flags = IBV_SEND_SIGNALED;
    if (rkey)
        ibv_wr_rdma_write(qp, rkey, (uintptr_t)&far.words[id]);
    else
        ibv_wr_send(qp);
    mlx5dv_wr_set_dc_addr(mlx5dv_qp_ex_from_ibv_qp_ex(qp), ah, targets[to]->qp_num, key);
    ibv_wr_set_sge(qp, near.mr->lkey, (uintptr_t)&near.words[id], sizeof near.words[id]);
    cr_assert_eq(ibv_wr_complete(qp), 0);
}

Test(dc, each_wqe_names_its_target_whose_messages_go_to_the_srq)
{
    open_all();
    for (uint64_t id = 0; id < DEPTH; id++) {
        post_buffer(id);
        transmit(0, id % TARGETS, KEY + id % TARGETS, id, 0);
    }
    for (uint64_t id = 0; id < DEPTH; id++) {
        expect_completion(&near, id, IBV_WC_SUCCESS);
        cr_assert_eq(expect_completion(&far, id, IBV_WC_SUCCESS).qp_num, targets[id % TARGETS]->qp_num);
        cr_assert_arr_eq(far.bytes + id * BUFFER_BYTES, &near.words[id], sizeof near.words[id]);
    }
}

Test(dc, the_states_take_only_the_drivers_attributes)
{
    open_all();
    cr_assert_eq(move(targets[0], IBV_QPS_RTS, DCI_TO_RTS), EINVAL);
    cr_assert_eq(move(targets[0], IBV_QPS_ERR, 0), EINVAL);
    cr_assert_eq(move(targets[0], IBV_QPS_RESET, 0), EINVAL);
    cr_assert_eq(move(initiators[0], IBV_QPS_RESET, 0), 0);
    cr_assert_eq(move(initiators[0], IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
                 EINVAL);
    cr_assert_eq(move(initiators[0], IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT), 0);
    cr_assert_eq(move(initiators[0], IBV_QPS_RTR, IBV_QP_PATH_MTU | IBV_QP_DEST_QPN), EINVAL);
}

Test(dc, a_device_may_lack_it)
{
    CONFIGURE(dc, false);
    open_ends();
    cr_assert(!create(MLX5DV_DCTYPE_DCT, KEY) && errno == EOPNOTSUPP);
    cr_assert(!create(MLX5DV_DCTYPE_DCI, 0) && errno == EOPNOTSUPP);
}

Test(dc, a_refusal_fails_one_initiator_until_it_is_reset)
{
    open_all();
    for (int has_wrong_rkey = 0; has_wrong_rkey <= 1; has_wrong_rkey++) {
        nic->pause();
        transmit(0, 0, has_wrong_rkey ? KEY : KEY + 1, 1, far.mr->rkey ^ (has_wrong_rkey ? 1 : 0));
        transmit(0, 1, KEY + 1, 2, far.mr->rkey);
        nic->resume();
        expect_completion(&near, 1, IBV_WC_REM_ACCESS_ERR);
        expect_completion(&near, 2, IBV_WC_WR_FLUSH_ERR);
        cr_assert(far.words[1] == 0 && far.words[2] == 0);
        cr_assert_eq(counters(targets[0]->qp_num).wrong_dc_keys, 1);

        cr_assert_eq(move(initiators[0], IBV_QPS_RESET, 0), 0);
        make_ready(initiators[0]);
        for (size_t from = 0; from < INITIATORS; from++) {
            far.words[3] = 0;
            transmit(from, 0, KEY, 3, far.mr->rkey);
            expect_completion(&near, 3, IBV_WC_SUCCESS);
            cr_assert_eq(far.words[3], near.words[3]);
        }
    }
}

Test(dc, a_silent_target_holds_up_all_behind_it_on_that_initiator_only)
{
    open_all();
    nic->pause();
    nic->hold(targets[0]->qp_num, NIC_HOLD_ANSWERS);
    transmit(0, 0, KEY, 1, far.mr->rkey);
    transmit(0, 1, KEY + 1, 2, far.mr->rkey);
    transmit(1, 1, KEY + 1, 3, far.mr->rkey);
    nic->step(DEPTH);
    expect_completion(&near, 3, IBV_WC_SUCCESS);
    cr_assert(far.words[1] == 0 && far.words[2] == 0);
    nic->release(targets[0]->qp_num, NIC_HOLD_ANSWERS);
    nic->resume();
    expect_completion(&near, 1, IBV_WC_SUCCESS);
    expect_completion(&near, 2, IBV_WC_SUCCESS);
}

Test(dc, disorder_keeps_each_initiators_order_and_none_between_them)
{
    unsigned overtaken = 0;

    CONFIGURE(disorder, 1);
    open_all();
    nic->pause();
    for (uint64_t id = 0; id < DEPTH; id++) {
        post_buffer(id);
        near.words[id] = id;
        transmit(id % INITIATORS, 0, KEY, id, 0);
        nic->step(DEPTH);
    }
    nic->settle();

    uint64_t next[INITIATORS] = {0, 1};
    for (uint64_t id = 0; id < DEPTH; id++) {
        expect_completion(&far, id, IBV_WC_SUCCESS);
        const uint64_t sent = far.words[id * BUFFER_BYTES / sizeof(uint64_t)];
        cr_assert_eq(sent, next[sent % INITIATORS]);
        next[sent % INITIATORS] += INITIATORS;
        overtaken += sent != id;
    }
    cr_assert_gt(overtaken, 0);
}
