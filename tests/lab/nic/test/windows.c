/* Memory windows of type 2. `far` binds them to its memory, and `near` uses them. */
#include "tests/lab/nic/test/bench.h"

#include <sys/mman.h>

enum {
    START = 1000, /* of the window, in the memory of `far` */
    LENGTH = 200,
    BINDABLE = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND,
    READ_WRITE = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE,
    SEEDS = 40,
};

static struct ibv_mr *mr;
static struct ibv_mw *window;
static uint32_t key;

static void close_window(void)
{
    cr_assert(!window || ibv_dealloc_mw(window) == 0);
    cr_assert(!mr || ibv_dereg_mr(mr) == 0);
    window = NULL;
    mr = NULL;
}

static void end_test(void)
{
    close_window();
    bench_end();
}

TestSuite(windows, .init = bench_begin, .fini = end_test, .timeout = 60);

/* The MR has no remote rights of its own. */
static void start_afresh(unsigned access)
{
    close_window();
    connect_pair((struct end_options){0});
    mr = ibv_reg_mr(pd, far.bytes, MEMORY_BYTES, access);
    window = ibv_alloc_mw(pd, IBV_MW_TYPE_2);
    cr_assert(mr && window);
    key = window->rkey;
}

static void post_on(const struct end *end, struct ibv_send_wr wr)
{
    struct ibv_send_wr *refused;
    wr.send_flags |= IBV_SEND_SIGNALED;
    cr_assert_eq(ibv_post_send(end->qp, &wr, &refused), 0);
}

static void post_bind(uint64_t offset, unsigned rights)
{
    key = ibv_inc_rkey(key);
    post_on(&far, (struct ibv_send_wr){
                      .opcode = IBV_WR_BIND_MW,
                      .bind_mw = {window, key, {mr, (uintptr_t)mr->addr + offset, LENGTH, rights}}});
}

static void bind_window(unsigned rights)
{
    post_bind(START, rights);
    cr_assert_eq(expect_completion(&far, 0, IBV_WC_SUCCESS).opcode, IBV_WC_BIND_MW);
}

static void start_bound(void)
{
    start_afresh(BINDABLE);
    bind_window(READ_WRITE);
}

static void invalidate(const struct end *end, uint32_t named, enum ibv_wc_status status)
{
    post_on(end, (struct ibv_send_wr){.opcode = IBV_WR_LOCAL_INV, .invalidate_rkey = named});
    struct ibv_wc wc = expect_completion(end, 0, status);
    cr_assert(status || wc.opcode == IBV_WC_LOCAL_INV);
}

static void post_through(uint32_t named, struct request request)
{
    struct posting posting;
    prepare(&posting, request);
    if (request.opcode == IBV_WR_SEND_WITH_INV)
        posting.wr.invalidate_rkey = named;
    else if (request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
        posting.wr.wr.atomic.rkey = named;
    else
        posting.wr.wr.rdma.rkey = named;
    submit(&posting);
}

static void write_through(uint32_t named, uint32_t offset, uint32_t length, enum ibv_wc_status status)
{
    static const uint8_t zeros[MEMORY_BYTES];
    memset(far.bytes, 0, MEMORY_BYTES);
    post_through(named, (struct request){IBV_WR_RDMA_WRITE, .length = length, .remote = offset});
    expect_completion(&near, 0, status);
    cr_assert_arr_eq(far.bytes + offset, status ? zeros : near.bytes, length);
}

Test(windows, a_window_opens_its_range_until_it_is_invalidated_and_can_be_bound_again)
{
    start_afresh(BINDABLE);
    /* Enough rounds for the WQEs to wrap round the ring, and for the key's low byte to do so. */
    for (unsigned round = 0; round < 300; round++) {
        bind_window(READ_WRITE);
        write_through(key, START, LENGTH, IBV_WC_SUCCESS);
        invalidate(&far, key, IBV_WC_SUCCESS);
    }
    struct nic_counters seen = counters(NIC_ALL);
    cr_assert(seen.binds == 300 && seen.local_invalidations == 300 && seen.live_windows == 1 &&
              !seen.bound_windows);
    write_through(key, START, LENGTH, IBV_WC_REM_ACCESS_ERR);
}

Test(windows, bounds_and_the_keys_low_byte_are_checked)
{
    start_bound();
    write_through(key, START - 1, 2, IBV_WC_REM_ACCESS_ERR);
    start_bound();
    write_through(key, START + 1, LENGTH, IBV_WC_REM_ACCESS_ERR);
    start_bound();
    write_through(window->rkey, START, LENGTH, IBV_WC_REM_ACCESS_ERR);
    start_afresh(BINDABLE);
    write_through(key, START, LENGTH, IBV_WC_REM_ACCESS_ERR);
}

Test(windows, each_right_allows_only_its_own_operation)
{
    static const enum ibv_wr_opcode opcodes[] = {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
                                                 IBV_WR_ATOMIC_FETCH_AND_ADD};
    static const unsigned rights[] = {IBV_ACCESS_REMOTE_WRITE, IBV_ACCESS_REMOTE_READ,
                                      IBV_ACCESS_REMOTE_ATOMIC};
    for (unsigned i = 0; i < 9; i++) {
        start_afresh(BINDABLE);
        bind_window(READ_WRITE | IBV_ACCESS_REMOTE_ATOMIC);
        invalidate(&far, key, IBV_WC_SUCCESS);
        bind_window(rights[i / 3]);
        post_through(key, (struct request){opcodes[i % 3], .length = 8, .remote = START});
        expect_completion(&near, 0, i / 3 == i % 3 ? IBV_WC_SUCCESS : IBV_WC_REM_ACCESS_ERR);
    }
}

Test(windows, a_zero_based_window_starts_at_zero)
{
    struct posting posting;
    start_afresh(BINDABLE);
    bind_window(READ_WRITE | IBV_ACCESS_ZERO_BASED);
    prepare(&posting, (struct request){IBV_WR_RDMA_WRITE, .length = 100});
    posting.wr.wr.rdma.remote_addr = 7;
    posting.wr.wr.rdma.rkey = key;
    submit(&posting);
    expect_completion(&near, 0, IBV_WC_SUCCESS);
    cr_assert_arr_eq(far.bytes + START + 7, near.bytes, 100);
}

Test(windows, a_bad_bind_fails_its_queue_pair)
{
    static const struct {
        unsigned access, rights;
        uint64_t offset;
    } cases[] = {
        {IBV_ACCESS_LOCAL_WRITE, IBV_ACCESS_REMOTE_READ, START},
        {IBV_ACCESS_MW_BIND, IBV_ACCESS_REMOTE_WRITE, START},
        {BINDABLE, IBV_ACCESS_REMOTE_READ, MEMORY_BYTES - LENGTH + 1},
    };
    for (size_t i = 0; i < sizeof cases / sizeof cases[0]; i++) {
        start_afresh(cases[i].access);
        post_bind(cases[i].offset, cases[i].rights);
        expect_completion(&far, 0, IBV_WC_MW_BIND_ERR);
        post_bind(START, IBV_ACCESS_REMOTE_READ);
        expect_completion(&far, 0, IBV_WC_WR_FLUSH_ERR);
        cr_assert_eq(counters(NIC_ALL).bound_windows, 0);
    }
    start_afresh(IBV_ACCESS_MW_BIND);
    bind_window(IBV_ACCESS_REMOTE_READ);
    post_bind(START, IBV_ACCESS_REMOTE_READ);
    expect_completion(&far, 0, IBV_WC_MW_BIND_ERR);
}

Test(windows, a_window_belongs_to_its_queue_pair_and_is_no_local_key)
{
    start_bound();
    invalidate(&near, key, IBV_WC_MW_BIND_ERR);

    start_bound();
    struct ibv_sge sge = {(uintptr_t)far.bytes + START, 8, key};
    post_on(&far, (struct ibv_send_wr){.opcode = IBV_WR_SEND, .sg_list = &sge, .num_sge = 1});
    expect_completion(&far, 0, IBV_WC_LOC_PROT_ERR);

    connect_pair((struct end_options){0});
    write_through(key, START, LENGTH, IBV_WC_REM_ACCESS_ERR);
}

Test(windows, a_window_outlives_its_queue_pair_and_keeps_its_mr_registered)
{
    CONFIGURE(reuse_qp_numbers, true);
    start_bound();
    close_end(&far);
    cr_assert_eq(ibv_dereg_mr(mr), EBUSY);

    open_end(&far, (struct end_options){0});
    cr_assert_eq(move_qp(near.qp, path_to(0), IBV_QPS_RESET), 0);
    connect_qp(near.qp, path_to(far.qp->qp_num));
    connect_qp(far.qp, path_to(near.qp->qp_num));
    write_through(key, START, LENGTH, IBV_WC_SUCCESS);

    nic->fail_calls(NIC_CALL_DEALLOC_MW, 1, EIO);
    cr_assert(ibv_dealloc_mw(window) == EIO && ibv_dereg_mr(mr) == EBUSY);
    close_window();
    write_through(key, START, LENGTH, IBV_WC_REM_ACCESS_ERR);
}

Test(windows, a_local_invalidate_names_the_whole_key_of_a_window)
{
    start_bound();
    invalidate(&far, ibv_inc_rkey(key), IBV_WC_MW_BIND_ERR);
    start_bound();
    invalidate(&far, mr->rkey, IBV_WC_MW_BIND_ERR);
    cr_assert_eq(counters(NIC_ALL).bound_windows, 1);
}

Test(windows, a_send_invalidates_a_window_behind_the_writes_before_it)
{
    CONFIGURE(adaptive_routing, true);
    CONFIGURE(late_placement, true);
    for (uint32_t length = 8; length <= 108; length += 100) {
        start_bound();
        post_receive(&far, 1, 0, 500);
        post_through(key,
                     (struct request){IBV_WR_RDMA_WRITE, .length = LENGTH, .remote = START, .quiet = true});
        post_through(key, (struct request){IBV_WR_SEND_WITH_INV, .length = length});
        struct ibv_wc wc = expect_completion(&far, 1, IBV_WC_SUCCESS);
        cr_assert(wc.opcode == IBV_WC_RECV && wc.byte_len == length && wc.invalidated_rkey == key);
        cr_assert_eq(wc.wc_flags & (IBV_WC_WITH_INV | IBV_WC_WITH_IMM), IBV_WC_WITH_INV);
        cr_assert(!memcmp(far.bytes, near.bytes, length) && !memcmp(far.bytes + START, near.bytes, LENGTH));
        cr_assert_eq(expect_completion(&near, 0, IBV_WC_SUCCESS).opcode, IBV_WC_SEND);
        cr_assert(counters(far.qp->qp_num).remote_invalidations == 1 && !counters(NIC_ALL).bound_windows);
        /* Its owner's invalidation may have crossed the send. */
        invalidate(&far, key, IBV_WC_SUCCESS);
        write_through(key, START, LENGTH, IBV_WC_REM_ACCESS_ERR);
    }
}

static void expect_refused_invalidation(uint32_t named)
{
    post_receive(&far, 1, 0, 500);
    post_through(named, (struct request){IBV_WR_SEND_WITH_INV, .length = 8});
    expect_completion(&near, 0, IBV_WC_REM_ACCESS_ERR);
    expect_completion(&far, 1, IBV_WC_REM_INV_REQ_ERR);
}

Test(windows, a_send_invalidates_nothing_but_a_valid_window_of_its_receiver)
{
    start_bound();
    expect_refused_invalidation(ibv_inc_rkey(key));
    connect_pair((struct end_options){0});
    expect_refused_invalidation(key);
    start_bound();
    expect_refused_invalidation(far.mr->rkey);
    cr_assert_eq(counters(NIC_ALL).bound_windows, 1);
    start_afresh(BINDABLE);
    expect_refused_invalidation(key);
}

static unsigned count_failed_reads(unsigned flags)
{
    unsigned failed = 0;
    for (uint32_t seed = 1; seed <= SEEDS; seed++) {
        struct ibv_wc wc;
        nic->resume();
        start_bound();
        nic->pause();
        CONFIGURE(disorder, seed);
        post_receive(&far, 1, 0, 500);
        post_through(key, (struct request){IBV_WR_RDMA_READ, .length = LENGTH, .remote = START});
        post_through(key, (struct request){IBV_WR_SEND_WITH_INV, .length = 8, .flags = flags});
        nic->settle();
        cr_assert_eq(ibv_poll_cq(near.cq, 1, &wc), 1);
        cr_assert(wc.status == IBV_WC_SUCCESS || wc.status == IBV_WC_REM_ACCESS_ERR);
        failed += wc.status != IBV_WC_SUCCESS;
    }
    return failed;
}

Test(windows, only_a_fence_keeps_an_invalidation_behind_a_read)
{
    cr_assert_gt(count_failed_reads(0), 0);
    cr_assert_eq(count_failed_reads(IBV_SEND_FENCE), 0);
}

Test(windows, under_disorder_a_bind_is_late_but_never_later_than_the_send_behind_it)
{
    unsigned late = 0;
    nic->pause();
    for (uint32_t seed = 1; seed <= SEEDS; seed++) {
        CONFIGURE(disorder, seed);
        start_afresh(BINDABLE);
        post_receive(&near, 1, 0, 500);
        post_bind(START, READ_WRITE);
        post_on(&far, (struct ibv_send_wr){.opcode = IBV_WR_SEND});
        nic->step(2);
        late += !counters(NIC_ALL).bound_windows;
        while (!counters(near.qp->qp_num).receive_wqe_fetches)
            cr_assert(nic->step(2));
        cr_assert_eq(counters(NIC_ALL).bound_windows, 1);
    }
    cr_assert_gt(late, 0);
}

Test(windows, no_write_lands_after_a_local_invalidate)
{
    CONFIGURE(late_placement, true);
    start_bound();
    nic->pause();
    post_through(key, (struct request){IBV_WR_RDMA_WRITE, .length = LENGTH, .remote = START});
    post_on(&far, (struct ibv_send_wr){.opcode = IBV_WR_LOCAL_INV, .invalidate_rkey = key});
    nic->step(2);
    expect_completion(&far, 0, IBV_WC_SUCCESS);
    cr_assert_arr_eq(far.bytes + START, near.bytes, LENGTH);
}

Test(windows, a_flushed_bind_may_have_taken_effect)
{
    start_afresh(BINDABLE);
    nic->pause();
    post_on(&far, (struct ibv_send_wr){.opcode = IBV_WR_RDMA_WRITE,
                                       .sg_list = &(struct ibv_sge){(uintptr_t)far.bytes, 8, mr->lkey},
                                       .num_sge = 1});
    post_bind(START, READ_WRITE);
    nic->settle();
    expect_completion(&far, 0, IBV_WC_REM_ACCESS_ERR);
    expect_completion(&far, 0, IBV_WC_WR_FLUSH_ERR);
    cr_assert_eq(ibv_dereg_mr(mr), EBUSY);
}

/* Changes one byte of a bind and the send behind it, as libmlx5 has written them. */
Test(windows, a_missing_small_fence_and_each_kind_of_malformed_umr_are_named)
{
    static const struct {
        size_t offset;
        uint8_t flipped;
        const char *words;
    } cases[] = {
        {192 + 11, MLX5_WQE_CTRL_INITIATOR_SMALL_FENCE, "without the small fence"},
        {192 + 11, NIC_STRONG_ORDERING, "without the small fence"},
        {16, MLX5_WQE_UMR_CTRL_FLAG_INLINE, "not inline"},
        {21, 8, "stated size"},
        {28, 0x20, "free bit"},
        {40, 1, "reserved"},
        {128, 0xc0, "2 GiB"},
        {190, 1, "padded"},
    };
    nic->pause();
    for (size_t i = 0; i < sizeof cases / sizeof cases[0]; i++) {
        struct mlx5dv_qp queue = {0};
        start_afresh(BINDABLE);
        cr_assert_eq(mlx5dv_init_obj(&(struct mlx5dv_obj){.qp = {far.qp, &queue}}, MLX5DV_OBJ_QP), 0);
        post_bind(START, READ_WRITE);
        post_on(&far, (struct ibv_send_wr){.opcode = IBV_WR_RDMA_WRITE});
        ((uint8_t *)queue.sq.buf)[cases[i].offset] ^= cases[i].flipped;
        expect_violation(cases[i].words);
    }
}

Test(windows, a_page_behind_a_window_faults_as_it_would_through_its_mr)
{
    uint8_t *page = mmap(NULL, MEMORY_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct posting posting;
    start_afresh(BINDABLE);
    cr_assert_eq(ibv_dereg_mr(mr), 0);
    mr = ibv_reg_mr(pd, page, MEMORY_BYTES, BINDABLE | IBV_ACCESS_ON_DEMAND);
    bind_window(READ_WRITE);
    prepare(&posting, (struct request){IBV_WR_RDMA_WRITE, .length = LENGTH});
    posting.wr.wr.rdma.remote_addr = (uintptr_t)page + START;
    posting.wr.wr.rdma.rkey = key;
    submit(&posting);
    expect_completion(&near, 0, IBV_WC_SUCCESS);
    cr_assert(counters(NIC_ALL).page_faults == 1 && !memcmp(page + START, near.bytes, LENGTH));
}

static struct ibv_device_attr query_device(void)
{
    struct ibv_device_attr device;
    cr_assert_eq(ibv_query_device(context, &device), 0);
    return device;
}

Test(windows, a_device_may_have_few_or_none_and_may_claim_them_falsely)
{
    const unsigned claims = IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B;
    CONFIGURE(max_mw, 1);
    start_afresh(BINDABLE);
    cr_assert(!ibv_alloc_mw(pd, IBV_MW_TYPE_2) && errno == ENOMEM);
    close_window();
    nic->fail_calls(NIC_CALL_ALLOC_MW, 1, EAGAIN);
    cr_assert(!ibv_alloc_mw(pd, IBV_MW_TYPE_2) && errno == EAGAIN);

    CONFIGURE(refuse_windows, true);
    cr_assert(query_device().max_mw == 1 && (query_device().device_cap_flags & claims) == claims);
    cr_assert(!ibv_alloc_mw(pd, IBV_MW_TYPE_2) && errno == EOPNOTSUPP);
    CONFIGURE(refuse_windows, false);
    CONFIGURE(window_flags, IBV_DEVICE_MEM_WINDOW);
    cr_assert_eq(query_device().device_cap_flags & claims, IBV_DEVICE_MEM_WINDOW);
    CONFIGURE(max_mw, 0);
    cr_assert(!query_device().max_mw && !(query_device().device_cap_flags & claims));
    cr_assert(!ibv_alloc_mw(pd, IBV_MW_TYPE_2) && errno == EOPNOTSUPP);
}
