/* Under seeded disorder, each liberty is taken with some seed, and what the specification orders stays in
 * order. */
#include "tests/lab/nic/test/bench.h"

SUITE(disorder);

enum {
    SEEDS = 40
};

/* A race says whether it saw the liberty taken. */
static unsigned count_seeds(bool (*race)(unsigned argument), unsigned argument)
{
    unsigned count = 0;
    nic->pause();
    for (uint32_t seed = 1; seed <= SEEDS; seed++) {
        CONFIGURE(disorder, seed);
        connect_pair((struct end_options){0});
        count += race(argument);
    }
    return count;
}

static bool reuse_the_buffer_early(unsigned flags)
{
    post((struct request){IBV_WR_RDMA_WRITE, .length = 8, .flags = flags});
    nic->step(1);
    near.words[0] = 42;
    nic->settle();
    expect_completion(&near, 0, IBV_WC_SUCCESS);
    return far.words[0] == 42;
}

Test(disorder, a_buffer_is_read_late_unless_it_is_inline)
{
    cr_assert_gt(count_seeds(reuse_the_buffer_early, 0), 0);
    cr_assert_eq(count_seeds(reuse_the_buffer_early, IBV_SEND_INLINE), 0);
}

static enum ibv_wr_opcode first, second;

/* Both are on the first word of `far`. */
static bool overtake(unsigned flags)
{
    post_receive(&far, 0, 0, 64);
    far.words[0] = 1;
    post((struct request){first, 1, .length = 8, .local = 128, .compare_add = 1});
    post((struct request){second, 2, .length = 64, .flags = flags, .compare_add = 1});
    nic->settle();
    expect_completion(&near, 1, IBV_WC_SUCCESS);
    expect_completion(&near, 2, IBV_WC_SUCCESS);
    return near.words[16] != 1 || (second == IBV_WR_RDMA_READ && near.words[0] != 2);
}

Test(disorder, only_a_fence_keeps_a_write_a_send_or_an_atomic_behind_a_read_or_an_atomic)
{
    static const enum ibv_wr_opcode later[] = {IBV_WR_RDMA_WRITE, IBV_WR_SEND, IBV_WR_ATOMIC_FETCH_AND_ADD};
    for (unsigned i = 0; i < 6; i++) {
        first = i % 2 ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_RDMA_READ;
        second = later[i / 2];
        cr_assert_gt(count_seeds(overtake, 0), 0, "opcode %d never passed %d", second, first);
        cr_assert_eq(count_seeds(overtake, IBV_SEND_FENCE), 0);
    }
}

Test(disorder, a_prompt_atomic_needs_no_fence_behind_it)
{
    CONFIGURE(prompt_atomics, true);
    first = second = IBV_WR_ATOMIC_FETCH_AND_ADD;
    cr_assert_eq(count_seeds(overtake, 0), 0);
}

Test(disorder, a_read_stays_behind_an_atomic)
{
    first = IBV_WR_ATOMIC_FETCH_AND_ADD;
    second = IBV_WR_RDMA_READ;
    cr_assert_eq(count_seeds(overtake, 0), 0);
}

static bool lag(unsigned at_receiver)
{
    post_receive(&far, 0, 0, 64);
    post((struct request){IBV_WR_SEND, .length = 64});
    while (!far.words[0])
        cr_assert(nic->step(1));
    bool lags = !counters(at_receiver ? far.qp->qp_num : near.qp->qp_num).cqe_writes;
    nic->settle();
    cr_assert_eq(counters(near.qp->qp_num).cqe_writes + counters(far.qp->qp_num).cqe_writes, 2);
    return lags;
}

Test(disorder, completions_lag_at_both_ends)
{
    cr_assert_gt(count_seeds(lag, false), 0);
    cr_assert_gt(count_seeds(lag, true), 0);
}

static bool fail_with_cqes_lagging(unsigned count)
{
    for (uint32_t id = 0; id <= count; id++)
        post_receive(&far, id, id * 8, 8);
    for (uint32_t id = 0; id < count; id++)
        post((struct request){IBV_WR_SEND, id, .length = 8, .local = id * 8, .quiet = true});
    while (counters(far.qp->qp_num).receive_wqe_fetches < count)
        cr_assert(nic->step(count));
    bool lags = counters(far.qp->qp_num).receive_cqes < count;
    nic->raise_event(far.qp->qp_num, IBV_EVENT_QP_FATAL);
    nic->settle();
    for (uint32_t id = 0; id <= count; id++)
        expect_completion(&far, id, id < count ? IBV_WC_SUCCESS : IBV_WC_WR_FLUSH_ERR);
    cr_assert_arr_eq(far.bytes, near.bytes, count * 8);
    return lags;
}

Test(disorder, lagging_receives_come_in_order_and_before_the_flush)
{
    cr_assert_gt(count_seeds(fail_with_cqes_lagging, 8), 0);
}

/* Data, and then a flag in the next word, or a message. */
static bool pass_a_write(unsigned opcode)
{
    bool passed = false;
    post_receive(&far, 0, 8, 64);
    post((struct request){IBV_WR_RDMA_WRITE, .length = 8});
    post((struct request){opcode, .length = 64, .remote = 8, .flags = IBV_SEND_FENCE});
    while (nic->step(2))
        passed |= !far.words[0] && (far.words[1] || counters(near.qp->qp_num).send_cqes);
    cr_assert(far.words[0] && far.words[1] && counters(near.qp->qp_num).send_cqes == 2);
    return passed;
}

Test(disorder, only_adaptive_routing_lets_a_write_pass_a_write)
{
    cr_assert_eq(count_seeds(pass_a_write, IBV_WR_RDMA_WRITE), 0);
    CONFIGURE(adaptive_routing, true);
    cr_assert_gt(count_seeds(pass_a_write, IBV_WR_RDMA_WRITE), 0);
    cr_assert_eq(count_seeds(pass_a_write, IBV_WR_RDMA_WRITE_WITH_IMM), 0);
    cr_assert_eq(count_seeds(pass_a_write, IBV_WR_SEND), 0);
}

Test(disorder, nothing_is_held_while_the_program_only_waits)
{
    CONFIGURE(disorder, 1);
    CONFIGURE(adaptive_routing, true);
    connect_pair((struct end_options){0});
    for (uint32_t id = 1; id <= 50; id++) {
        post((struct request){IBV_WR_ATOMIC_FETCH_AND_ADD, .local = 8, .remote = 8, .compare_add = 1,
                              .quiet = true});
        near.words[0] = id;
        post((struct request){IBV_WR_RDMA_WRITE, id, .length = 8});
        expect_completion(&near, id, IBV_WC_SUCCESS);
        cr_assert(far.words[0] == id && near.words[1] == id - 1);
    }
}
