/* Work posted by hand, as a direct path posts it: done rightly it runs, and each mistake is named. */
#include "tests/lab/nic/test/bench.h"

#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>

SUITE(direct);

union wqe {
    struct {
        struct mlx5_wqe_ctrl_seg control;
        struct mlx5_wqe_raddr_seg remote;
        struct mlx5_wqe_data_seg data;
        struct mlx5_wqe_data_seg more[17];
    };
    uint64_t words[40];
};

static struct mlx5dv_qp queue;
static struct mlx5dv_cq completions;

static void take_over(void)
{
    connect_pair((struct end_options){0});
    queue.comp_mask = 0;
    struct mlx5dv_obj objects = {.qp = {near.qp, &queue}, .cq = {near.cq, &completions}};
    cr_assert_eq(mlx5dv_init_obj(&objects, MLX5DV_OBJ_QP | MLX5DV_OBJ_CQ), 0);
}

/* A signalled write of eight bytes for each data segment. */
static union wqe *write_wqe(uint16_t index, uint8_t data_segments)
{
    union wqe *wqe = (void *)((uint8_t *)queue.sq.buf + (size_t)index * MLX5_SEND_WQE_BB);
    mlx5dv_set_ctrl_seg(&wqe->control, index, MLX5_OPCODE_RDMA_WRITE, 0, near.qp->qp_num,
                        MLX5_WQE_CTRL_CQ_UPDATE, 2 + data_segments, 0, 0);
    wqe->remote =
        (struct mlx5_wqe_raddr_seg){.raddr = htobe64((uintptr_t)far.bytes), .rkey = htobe32(far.mr->rkey)};
    mlx5dv_set_data_seg(&wqe->data, 8, near.mr->lkey, (uintptr_t)near.bytes);
    for (uint8_t i = 1; i < data_segments; i++)
        wqe->more[i - 1] = wqe->data;
    return wqe;
}

static void set_record(unsigned which, uint16_t counter)
{
    __atomic_store_n(&queue.dbrec[which], htobe32(counter), __ATOMIC_RELEASE);
}

static void store_words(size_t offset, const uint64_t *words, size_t count)
{
    volatile uint64_t *reg = (void *)((uint8_t *)queue.bf.reg + offset);
    for (size_t i = 0; i < count; i++)
        reg[i] = words[i];
}

static const struct mlx5_cqe64 *first_cqe(void)
{
    nic->settle();
    return completions.buf;
}

Test(direct, a_nop_completes)
{
    take_over();
    mlx5dv_set_ctrl_seg(queue.sq.buf, 0, MLX5_OPCODE_NOP, 0, near.qp->qp_num, MLX5_WQE_CTRL_CQ_UPDATE, 1, 0,
                        0);
    set_record(MLX5_SND_DBR, 1);
    cr_assert_eq(first_cqe()->op_own, MLX5_CQE_REQ << 4);
    cr_assert_eq(be32toh(first_cqe()->sop_drop_qpn), near.qp->qp_num);
}

Test(direct, only_strong_ordering_keeps_a_write_behind_another_under_adaptive_routing)
{
    CONFIGURE(adaptive_routing, true);
    nic->pause();
    for (unsigned strong = 0; strong < 2; strong++) {
        bool passed = false;
        take_over();
        write_wqe(0, 1);
        union wqe *flag = write_wqe(1, 1);
        flag->remote.raddr = htobe64((uintptr_t)&far.words[1]);
        flag->control.fm_ce_se |= strong ? NIC_STRONG_ORDERING : MLX5_WQE_CTRL_FENCE;
        set_record(MLX5_SND_DBR, 2);
        while (nic->step(2))
            passed |= far.words[1] && !far.words[0];
        cr_assert(far.words[0] && far.words[1] && passed == !strong);
        cr_assert_eq(counters(near.qp->qp_num).strongly_ordered_requests, strong);
    }
}

Test(direct, each_kind_of_malformed_wqe_is_named)
{
    static const struct {
        size_t offset;
        uint8_t flipped;
        const char *words;
    } cases[] = {
        {2, 1, "another index"},
        {3, 0x70, "unknown opcode"},
        {6, 1, "another queue pair"},
        {7, 2, "too short"},
        {7, 8, "past the doorbell"},
        {11, 1, "unknown flags"},
        {32, 0xc0, "beyond its stated"},
        {35, 8, "byte count 0"},
        {11, NIC_STRONG_ORDERING | MLX5_WQE_CTRL_FENCE, "unknown fence mode"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof cases[0]; i++) {
        take_over();
        ((uint8_t *)write_wqe(0, 1))[cases[i].offset] ^= cases[i].flipped;
        set_record(MLX5_SND_DBR, 1);
        expect_violation(cases[i].words);
        cr_assert_eq(first_cqe()->op_own >> 4, MLX5_CQE_REQ_ERR);
        cr_assert_neq(be32toh(first_cqe()->sop_drop_qpn) >> 24, MLX5_OPCODE_RDMA_WRITE);
    }
    cr_assert_eq(counters(NIC_ALL).zero_length_segments, 1);
}

Test(direct, a_wqe_beyond_the_devices_limits_is_named)
{
    CONFIGURE(max_inline, 280);
    connect_pair((struct end_options){0});
    post((struct request){IBV_WR_RDMA_WRITE, .length = 281, .flags = IBV_SEND_INLINE});
    expect_violation("more inline data");

    take_over();
    CONFIGURE(max_wqe_bytes, 64);
    write_wqe(0, 3);
    set_record(MLX5_SND_DBR, 2);
    expect_violation("larger than the device");
}

static void post_fetch_and_add(void)
{
    struct ibv_device_attr device;
    take_over();
    cr_assert(ibv_query_device(context, &device) == 0 && device.atomic_cap == IBV_ATOMIC_NONE);
    far.words[0] = 0x0102030405060708;
    union wqe *wqe = write_wqe(0, 2);
    wqe->control.opmod_idx_opcode = htobe32(MLX5_OPCODE_ATOMIC_FA);
    wqe->words[4] = htobe64(1);
    set_record(MLX5_SND_DBR, 1);
    nic->settle();
}

Test(direct, a_device_with_big_endian_replies_advertises_no_atomics)
{
    CONFIGURE(big_endian_atomics, true);
    post_fetch_and_add();
    cr_assert(far.words[0] == 0x0102030405060709 && near.words[0] == htobe64(0x0102030405060708));
}

Test(direct, a_device_without_atomics_refuses_them)
{
    CONFIGURE(atomics, false);
    post_fetch_and_add();
    expect_violation("the device has none");
}

Test(direct, nothing_may_be_posted_before_the_queue_pair_is_ready)
{
    take_over();
    cr_assert(move_qp(near.qp, path_to(0), IBV_QPS_RESET) == 0 &&
              move_qp(near.qp, path_to(0), IBV_QPS_INIT) == 0);
    write_wqe(0, 1);
    set_record(MLX5_SND_DBR, 1);
    expect_violation("before the queue pair was ready");
}

Test(direct, slots_that_no_cqe_has_freed_cannot_be_reused)
{
    take_over();
    for (uint32_t i = 0; i < queue.sq.wqe_cnt; i++)
        write_wqe((uint16_t)i, 1)->control.fm_ce_se = 0;
    set_record(MLX5_SND_DBR, (uint16_t)queue.sq.wqe_cnt);
    nic->settle();
    cr_assert_eq(nic->violations(), 0);
    set_record(MLX5_SND_DBR, (uint16_t)(queue.sq.wqe_cnt + 1));
    expect_violation("send queue overflow");
    set_record(MLX5_RCV_DBR, (uint16_t)(queue.rq.wqe_cnt + 1));
    expect_violation("receive queue overflow");
}

Test(direct, trapping_counts_libmlx5s_doorbells_exactly)
{
    CONFIGURE(trap, true);
    connect_pair((struct end_options){0});
    /* Enough to wrap the ring in the middle of a copy. */
    for (uint64_t id = 0; id < 100; id++) {
        post((struct request){IBV_WR_RDMA_WRITE, id, .length = 150, .flags = IBV_SEND_INLINE});
        expect_completion(&near, id, IBV_WC_SUCCESS);
    }
    struct posting batch[8];
    for (size_t i = 0; i < 8; i++) {
        prepare(&batch[i], (struct request){IBV_WR_RDMA_WRITE, .length = 8, .quiet = i < 7});
        batch[i].wr.next = i < 7 ? &batch[i + 1].wr : NULL;
    }
    submit(batch);
    expect_completion(&near, 0, IBV_WC_SUCCESS);

    struct nic_counters seen = counters(near.qp->qp_num);
    cr_assert(seen.work_requests == 108 && seen.send_cqes == 101);
    cr_assert(seen.doorbells == 101 && seen.blueflame_doorbells == 100);
    cr_assert(seen.blueflame_wqes == 100 && seen.wqe_fetches == 8 && seen.payload_reads == 8);
}

Test(direct, without_blueflame_only_plain_doorbells_are_right)
{
    CONFIGURE(trap, true);
    CONFIGURE(blueflame_bytes, 0);
    take_over();
    cr_assert_eq(queue.bf.size, 0);
    const union wqe *wqe = write_wqe(0, 1);
    set_record(MLX5_SND_DBR, 1);
    store_words(0, wqe->words, 2);
    expect_violation("no register");
    cr_assert_eq(counters(NIC_ALL).send_cqes, 1);
}

Test(direct, trapped_work_waits_for_a_true_doorbell)
{
    CONFIGURE(trap, true);
    take_over();
    const union wqe *wqe = write_wqe(0, 1);
    store_words(8, wqe->words, 1);
    expect_violation("no doorbell before it");
    store_words(0, wqe->words, 1);
    expect_violation("before its record");
    set_record(MLX5_SND_DBR, 1);
    store_words(0, &(uint64_t){wqe->words[0] ^ htobe64(1)}, 1);
    expect_violation("differs from the WQE");
    store_words(0, &(uint64_t){wqe->words[0] ^ htobe64(0x8000)}, 1);
    expect_violation("no such queue pair");
    *(volatile uint32_t *)queue.bf.reg = wqe->control.opmod_idx_opcode;
    expect_violation("narrower");
    cr_assert_eq(counters(NIC_ALL).work_requests, 0);

    store_words(0, wqe->words, 1);
    cr_assert_eq(first_cqe()->op_own, MLX5_CQE_REQ << 4);
}

static union wqe post_for_copy(uint8_t data_segments)
{
    take_over();
    union wqe *wqe = write_wqe(0, data_segments);
    set_record(MLX5_SND_DBR, (2 + data_segments + 3) / 4);
    return *wqe;
}

Test(direct, each_mistake_in_a_blueflame_copy_is_named)
{
    CONFIGURE(trap, true);
    union wqe wqe = post_for_copy(1);
    wqe.words[3]++;
    store_words(0, wqe.words, 8);
    expect_violation("differs from the WQE in memory");

    wqe = post_for_copy(1);
    store_words(0, wqe.words, 9);
    expect_violation("runs past its WQE");

    wqe = post_for_copy(1);
    store_words(0, wqe.words, 1);
    store_words(16, wqe.words + 2, 1);
    expect_violation("out of order");

    wqe = post_for_copy(15);
    store_words(0, wqe.words, 32);
    expect_violation("does not fit");

    wqe = post_for_copy(3);
    store_words(0, wqe.words, 8);
    close_end(&near);
    expect_violation("stopped after 64 of 128");

    wqe = post_for_copy(1);
    store_words(0, wqe.words, 8);
    for (uint16_t index = 1; index <= 2; index++) {
        cr_assert_eq(nic->violations(), 0);
        const union wqe *next = write_wqe(index, 1);
        set_record(MLX5_SND_DBR, index + 1);
        store_words(queue.bf.size, next->words, 8);
    }
    expect_violation("same half");
}

#ifdef __x86_64__
Test(direct, a_copy_may_be_made_of_vector_and_streaming_stores)
{
    CONFIGURE(trap, true);
    union wqe wqe = post_for_copy(2);
    __asm__ volatile("movups (%1), %%xmm9; movups %%xmm9, (%0);"
                     "movdqu 16(%1), %%xmm1; movntdq %%xmm1, 16(%0);"
                     "movups 32(%1), %%xmm1; movq %%xmm1, 32(%0); movhps %%xmm1, 40(%0);"
                     "movq 48(%1), %%r12; movnti %%r12, 48(%0);"
                     "movsd 56(%1), %%xmm1; movl $7, %%r12d; movsd %%xmm1, (%0, %%r12, 8)"
                     :
                     : "r"(queue.bf.reg), "r"(wqe.words)
                     : "xmm1", "xmm9", "r12", "memory");
    close_end(&near);
    cr_assert(counters(NIC_ALL).blueflame_doorbells == 1 && nic->violations() == 0);
}
#endif

enum {
    RINGS_PER_THREAD = 2000
};

static void *write_to_self(void *argument)
{
    struct end *end = argument;
    struct ibv_sge sge = {(uintptr_t)end->bytes, 8, end->mr->lkey};
    struct ibv_send_wr *refused, wr = {
                                     .opcode = IBV_WR_RDMA_WRITE,
                                     .sg_list = &sge,
                                     .num_sge = 1,
                                     .send_flags = IBV_SEND_SIGNALED,
                                     .wr.rdma = {sge.addr + 8, end->mr->rkey},
                                 };
    struct ibv_wc wc;
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);

    for (unsigned i = 0; i < RINGS_PER_THREAD && ibv_post_send(end->qp, &wr, &refused) == 0; i++) {
        nic->settle();
        ibv_poll_cq(end->cq, 1, &wc);
    }
    return NULL;
}

Test(direct, threads_that_block_signals_can_share_a_trapped_page)
{
    CONFIGURE(trap, true);
    open_device();
    struct end *ends[] = {&near, &far};
    struct ibv_td *thread_domains[2];
    struct ibv_pd *parents[2];
    struct nic_qp_info info[2];
    pthread_t threads[2];
    for (size_t i = 0; i < 2; i++) {
        thread_domains[i] = ibv_alloc_td(context, &(struct ibv_td_init_attr){0});
        parents[i] = ibv_alloc_parent_domain(
            context, &(struct ibv_parent_domain_init_attr){.pd = pd, .td = thread_domains[i]});
        open_end(ends[i], (struct end_options){.pd = parents[i]});
        connect_qp(ends[i]->qp, path_to(ends[i]->qp->qp_num));
        nic->describe_qp(ends[i]->qp->qp_num, &info[i]);
    }
    cr_assert_eq(info[0].uar_page, info[1].uar_page);

    for (size_t i = 0; i < 2; i++)
        cr_assert_eq(pthread_create(&threads[i], NULL, write_to_self, ends[i]), 0);
    for (size_t i = 0; i < 2; i++) {
        pthread_join(threads[i], NULL);
        close_end(ends[i]);
        cr_assert(ibv_dealloc_pd(parents[i]) == 0 && ibv_dealloc_td(thread_domains[i]) == 0);
    }
    struct nic_counters seen = counters(NIC_ALL);
    cr_assert(seen.blueflame_doorbells == 2 * RINGS_PER_THREAD && seen.send_cqes == 2 * RINGS_PER_THREAD);
    cr_assert_eq(seen.error_cqes + nic->violations(), 0);
}

static sigjmp_buf recovery;

static void recover(int number)
{
    siglongjmp(recovery, number);
}

static bool recover_is_installed(void)
{
    struct sigaction action;
    sigaction(SIGSEGV, NULL, &action);
    return action.sa_handler == recover;
}

Test(direct, only_trapping_takes_the_signal_and_it_passes_on_other_faults)
{
    signal(SIGSEGV, recover);
    open_device();
    cr_assert(recover_is_installed());
    bench_end();

    CONFIGURE(trap, true);
    open_device();
    cr_assert_not(recover_is_installed());
    volatile int *forbidden = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (!sigsetjmp(recovery, true)) {
        *forbidden = 1;
        cr_assert_fail("the fault was swallowed");
    }
    bench_end();
    cr_assert(recover_is_installed());
}
