/* Indirect keys, as libmlx5 makes and fills them: here over three pieces of the memory of `far`. */
#include "tests/lab/nic/test/bench.h"

enum {
    PIECES = 3,
    TOTAL = 100 + 12 + 200,
};

static const struct {
    uint32_t offset, length;
} pieces[PIECES] = {{5000, 100}, {4, 12}, {900, 200}};

static struct mlx5dv_mkey *mkey;

static void end_test(void)
{
    cr_assert(!mkey || mlx5dv_destroy_mkey(mkey) == 0);
    bench_end();
}

TestSuite(indirect, .init = bench_begin, .fini = end_test, .timeout = 60);

static struct mlx5dv_mkey *create_key(uint16_t entries)
{
    return mlx5dv_create_mkey(
        &(struct mlx5dv_mkey_init_attr){pd, MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT, entries});
}

static void start_afresh(unsigned access)
{
    struct ibv_sge list[PIECES];
    cr_assert(!mkey || mlx5dv_destroy_mkey(mkey) == 0);
    connect_pair((struct end_options){.lists_keys = true, .no_scatter = true});
    cr_assert((mkey = create_key(PIECES)));
    for (unsigned i = 0; i < PIECES; i++)
        list[i] = (struct ibv_sge){(uintptr_t)far.bytes + pieces[i].offset, pieces[i].length, far.mr->lkey};

    struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(far.qp);
    ibv_wr_start(qp);
    qp->wr_flags = IBV_SEND_INLINE | IBV_SEND_SIGNALED;
    mlx5dv_wr_mr_list(mlx5dv_qp_ex_from_ibv_qp_ex(qp), mkey, access, PIECES, list);
    cr_assert_eq(ibv_wr_complete(qp), 0);
    expect_completion(&far, 0, IBV_WC_SUCCESS);
}

static void use_key(struct request request, enum ibv_wc_status status)
{
    struct posting posting;
    prepare(&posting, request);
    posting.wr.wr.rdma.remote_addr = request.remote;
    if (request.opcode == IBV_WR_SEND_WITH_INV)
        posting.wr.invalidate_rkey = mkey->rkey;
    else if (request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
        posting.wr.wr.atomic.rkey = mkey->rkey;
    else
        posting.wr.wr.rdma.rkey = mkey->rkey;
    submit(&posting);
    expect_completion(&near, 0, status);
}

static void expect_pieces(void)
{
    const uint8_t *source = near.bytes;
    for (unsigned i = 0; i < PIECES; source += pieces[i++].length) {
        cr_assert_arr_eq(far.bytes + pieces[i].offset, source, pieces[i].length);
        cr_assert(!far.bytes[pieces[i].offset - 1] && !far.bytes[pieces[i].offset + pieces[i].length]);
    }
}

Test(indirect, a_peer_writes_and_reads_across_the_entries_and_no_further)
{
    start_afresh(FULL_ACCESS);
    use_key((struct request){IBV_WR_RDMA_WRITE, .length = TOTAL}, IBV_WC_SUCCESS);
    expect_pieces();
    use_key((struct request){IBV_WR_RDMA_READ, .length = 20, .local = 20000, .remote = 99}, IBV_WC_SUCCESS);
    cr_assert_arr_eq(near.bytes + 20000, near.bytes + 99, 20);
    use_key((struct request){IBV_WR_RDMA_READ, .length = TOTAL, .remote = 1}, IBV_WC_REM_ACCESS_ERR);
    start_afresh(IBV_ACCESS_REMOTE_READ);
    use_key((struct request){IBV_WR_RDMA_WRITE, .length = 1}, IBV_WC_REM_ACCESS_ERR);
}

Test(indirect, it_is_a_local_key_too)
{
    start_afresh(IBV_ACCESS_LOCAL_WRITE);
    struct ibv_recv_wr receive = {.sg_list = &(struct ibv_sge){0, TOTAL, mkey->lkey}, .num_sge = 1}, *refused;
    cr_assert_eq(ibv_post_recv(far.qp, &receive, &refused), 0);
    post((struct request){IBV_WR_SEND, .length = TOTAL});
    expect_completion(&far, 0, IBV_WC_SUCCESS);
    expect_pieces();
}

Test(indirect, an_atomic_must_lie_aligned_in_one_entry)
{
    start_afresh(FULL_ACCESS);
    use_key((struct request){IBV_WR_ATOMIC_FETCH_AND_ADD, .remote = 104, .compare_add = 5}, IBV_WC_SUCCESS);
    cr_assert_eq(far.words[1], 5);
    use_key((struct request){IBV_WR_ATOMIC_FETCH_AND_ADD, .remote = 96}, IBV_WC_REM_ACCESS_ERR);
    start_afresh(FULL_ACCESS);
    use_key((struct request){IBV_WR_ATOMIC_FETCH_AND_ADD, .remote = 112}, IBV_WC_REM_ACCESS_ERR);
    CONFIGURE(indirect_atomics, false);
    start_afresh(FULL_ACCESS);
    use_key((struct request){IBV_WR_ATOMIC_FETCH_AND_ADD, .remote = 104}, IBV_WC_REM_ACCESS_ERR);
}

Test(indirect, it_ends_with_its_mr_or_by_its_owners_invalidation_but_not_by_a_peers)
{
    start_afresh(FULL_ACCESS);
    post_receive(&far, 0, 0, 64);
    use_key((struct request){.opcode = IBV_WR_SEND_WITH_INV}, IBV_WC_REM_ACCESS_ERR);

    start_afresh(FULL_ACCESS);
    struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(far.qp);
    ibv_wr_start(qp);
    qp->wr_flags = IBV_SEND_SIGNALED;
    ibv_wr_local_inv(qp, mkey->lkey);
    cr_assert_eq(ibv_wr_complete(qp), 0);
    expect_completion(&far, 0, IBV_WC_SUCCESS);
    use_key((struct request){IBV_WR_RDMA_READ, .length = 1}, IBV_WC_REM_ACCESS_ERR);

    start_afresh(FULL_ACCESS);
    struct ibv_mr *other = ibv_reg_mr(pd, far.bytes, MEMORY_BYTES, FULL_ACCESS);
    cr_assert_eq(ibv_dereg_mr(far.mr), 0);
    far.mr = other;
    use_key((struct request){IBV_WR_RDMA_READ, .length = 1}, IBV_WC_REM_ACCESS_ERR);
}

Test(indirect, the_device_limits_the_list_and_each_call_can_fail)
{
    open_device();
    CONFIGURE(max_klm_entries, 8);
    cr_assert_null(create_key(9));
    nic->fail_calls(NIC_CALL_CREATE_MKEY, 1, ENOMEM);
    cr_assert(!create_key(8) && errno == ENOMEM);
    cr_assert((mkey = create_key(8)));
    nic->fail_calls(NIC_CALL_DESTROY_MKEY, 1, EBUSY);
    cr_assert(mlx5dv_destroy_mkey(mkey) == EBUSY && counters(NIC_ALL).live_indirect_keys == 1);
    CONFIGURE(max_klm_entries, 0);
    cr_assert_null(create_key(1));
}
