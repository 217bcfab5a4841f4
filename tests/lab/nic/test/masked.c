/* Masked atomics, posted by hand, and the query that tells of them. */
#include "tests/lab/nic/test/bench.h"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

SUITE(masked);

enum {
    ADD = MLX5_OPCODE_ATOMIC_MASKED_FA,
    SWAP = MLX5_OPCODE_ATOMIC_MASKED_CS,
    BLOCK_WORDS = MLX5_SEND_WQE_BB / sizeof(uint64_t),
};

struct masked {
    uint8_t opcode, bytes;
    uint64_t operands[16]; /* one after another; two of 4 bytes share a word, the first in its high half */
    uint8_t local, remote, extra_segments;
};

static struct mlx5dv_qp queue;
static struct mlx5dv_cq completions;
static uint16_t posted, completed;
static uint64_t *target, *reply;

static void take_over(void)
{
    connect_pair((struct end_options){0});
    queue.comp_mask = 0;
    struct mlx5dv_obj objects = {.qp = {near.qp, &queue}, .cq = {near.cq, &completions}};
    cr_assert_eq(mlx5dv_init_obj(&objects, MLX5DV_OBJ_QP | MLX5DV_OBJ_CQ), 0);
    posted = completed = 0;
    target = far.words + -(uintptr_t)far.words % 32 / 8;
    reply = near.words + -(uintptr_t)near.words % 32 / 8;
}

/* Returns the completion's syndrome. */
static uint8_t execute(struct masked request)
{
    uint64_t wqe[3 * BLOCK_WORDS] = {0};
    unsigned operand_segments = (request.bytes * (request.opcode == SWAP ? 4 : 2) + 15) / 16;
    unsigned segments = 3 + operand_segments + request.extra_segments, blocks = (segments + 3) / 4;
    struct mlx5_wqe_ctrl_seg control = {0};
    mlx5dv_set_ctrl_seg(&control, posted, request.opcode, 8 | (__builtin_ctz(request.bytes) - 2),
                        near.qp->qp_num, MLX5_WQE_CTRL_CQ_UPDATE, segments, 0, 0);
    memcpy(wqe, &control, sizeof control);
    wqe[2] = htobe64((uintptr_t)target + request.remote);
    wqe[3] = htobe64((uint64_t)far.mr->rkey << 32);
    for (unsigned i = 0; i < 2 * operand_segments; i++)
        wqe[4 + i] = htobe64(request.operands[i]);
    wqe[4 + 2 * operand_segments] = htobe64((uint64_t)request.bytes << 32 | near.mr->lkey);
    wqe[5 + 2 * operand_segments] = htobe64((uintptr_t)reply + request.local);
    for (size_t i = 0; i < blocks; i++, posted++)
        memcpy((uint64_t *)queue.sq.buf + (size_t)posted % queue.sq.wqe_cnt * BLOCK_WORDS,
               wqe + i * BLOCK_WORDS, MLX5_SEND_WQE_BB);
    __atomic_store_n(&queue.dbrec[MLX5_SND_DBR], htobe32(posted), __ATOMIC_RELEASE);
    nic->settle();

    const struct mlx5_err_cqe *cqe =
        (struct mlx5_err_cqe *)completions.buf + completed++ % completions.cqe_cnt;
    completions.dbrec[0] = htobe32(completed);
    return cqe->op_own >> 4 == MLX5_CQE_REQ ? 0 : cqe->syndrome;
}

Test(masked, a_boundary_bit_drops_the_carry)
{
    take_over();
    target[0] = 0xffff;
    cr_assert_eq(execute((struct masked){ADD, 8, .operands = {1, 0x80}}), 0);
    cr_assert(reply[0] == 0xffff && target[0] == 0xff00);

    target[0] = UINT64_MAX;
    cr_assert_eq(execute((struct masked){ADD, 4, .operands = {UINT64_C(3) << 32}}), 0);
    cr_assert_eq(execute((struct masked){
                     SWAP, 4, .operands = {UINT64_C(0x1234) << 32 | 2, UINT64_C(0xff00) << 32 | 0xf}}),
                 0);
    cr_assert(be32toh((uint32_t)reply[0]) == 2 && target[0] == 0xffffffff00001202);
}

Test(masked, wide_replies_are_big_endian_and_carries_cross_words)
{
    take_over();
    target[0] = 0x11;
    target[1] = 1;
    cr_assert_eq(execute((struct masked){ADD, 16, .operands = {0xcc, 1}}), 0);
    cr_assert(be64toh(reply[0]) == 0x11 && be64toh(reply[1]) == 1 && target[0] == 0xdd && target[1] == 2);
    cr_assert_eq(execute((struct masked){ADD, 32, .operands = {0, UINT64_MAX}}), 0);
    cr_assert(target[0] == 0xdd && target[1] == 1 && target[2] == 1);
    CONFIGURE(carry_to_previous_word, true);
    cr_assert_eq(execute((struct masked){ADD, 32, .operands = {0, UINT64_MAX}}), 0);
    cr_assert(target[0] == 0xde && target[1] == 0 && target[2] == 1);
    cr_assert_eq(counters(near.qp->qp_num).masked_atomics, 3);
}

Test(masked, compare_swap_heeds_both_masks_round_the_rings_end)
{
    for (size_t words = 1; words <= 4; words *= 2) {
        take_over();
        cr_assert_eq(execute((struct masked){ADD, 8, .operands = {0}}), 0);
        target[words - 1] = 0xab00;
        for (unsigned round = 0; round < queue.sq.wqe_cnt; round++) {
            struct masked request = {SWAP, 8 * words, .operands = {0}};
            uint64_t before = target[words - 1];
            bool matches = round % 3;
            request.operands[words - 1] = 0xff00 | round;
            request.operands[2 * words - 1] = matches ? 0x1b00 : 0x1c00;
            request.operands[3 * words - 1] = 0xff;
            request.operands[4 * words - 1] = 0x0f00;
            cr_assert_eq(execute(request), 0);
            cr_assert_eq(words == 1 ? reply[0] : be64toh(reply[words - 1]), before);
            cr_assert_eq(target[words - 1], matches ? 0xab00 | (round & 0xff) : before);
        }
    }
}

static void expect_malformed(struct masked request, const char *words)
{
    take_over();
    cr_assert_eq(execute(request), MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR);
    expect_violation(words);
}

Test(masked, each_mistake_is_refused)
{
    take_over();
    cr_assert_eq(execute((struct masked){ADD, 32, .remote = 16}), MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR);
    expect_malformed((struct masked){ADD, 32, .local = 16}, "not aligned");
    expect_malformed((struct masked){ADD, 8, .extra_segments = 1}, "number of segments");
    expect_malformed((struct masked){ADD, 64, .operands = {0}}, "names no size");
    CONFIGURE(atomic_sizes, 8 | 16);
    expect_malformed((struct masked){ADD, 32, .operands = {0}}, "capability");
    CONFIGURE(atomic_operations, NIC_MASKED_FETCH_ADD);
    expect_malformed((struct masked){SWAP, 8, .operands = {0}}, "capability");
}

Test(masked, two_processes_lose_no_update_to_memory_that_both_registered)
{
    enum {
        ROUNDS = 2000
    };
    uint64_t *shared = mmap(NULL, 64, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t child = fork();
    cr_assert_geq(child, 0);
    take_over();
    ibv_dereg_mr(far.mr);
    far.mr = ibv_reg_mr(pd, shared, 32, FULL_ACCESS);
    target = shared;
    __atomic_add_fetch(&shared[4], 1, __ATOMIC_SEQ_CST);
    AWAIT(__atomic_load_n(&shared[4], __ATOMIC_SEQ_CST) == 2);

    int torn = 0, status;
    for (unsigned round = 0; round < ROUNDS; round++)
        torn |= execute((struct masked){ADD, 32, .operands = {1, 0, 0, 1}}) || reply[0] != reply[3];
    if (child == 0)
        _exit(torn);
    cr_assert(waitpid(child, &status, 0) == child && status == 0 && !torn);
    cr_assert(shared[0] == 2 * (uint64_t)ROUNDS && shared[3] == shared[0]);
}

Test(masked, a_devx_context_reports_the_capabilities)
{
    struct mlx5dv_context_attr devx = {.flags = MLX5DV_CONTEXT_FLAGS_DEVX};
    uint32_t in[4] = {htobe32(0x100 << 16), htobe32(3 << 1 | 1)}, out[4 + 1024], *page = out + 4;
    CONFIGURE(atomic_sizes, 8 | 16);
    open_device();
    struct ibv_context *probe = mlx5dv_open_device(context->device, &devx);
    cr_assert(probe && mlx5dv_devx_general_cmd(probe, in, sizeof in, out, sizeof out) == 0);
    cr_assert(be32toh(page[2]) >> 30 == 1 && be32toh(page[4]) == 0xf && be32toh(page[5]) == (8 | 16));
    CONFIGURE(big_endian_atomics, true);
    cr_assert(mlx5dv_devx_general_cmd(probe, in, sizeof in, out, sizeof out) == 0 &&
              be32toh(page[2]) >> 30 == 0);
    ibv_close_device(probe);

    CONFIGURE(devx, false);
    cr_assert_null(mlx5dv_open_device(context->device, &devx));
    probe = ibv_open_device(context->device);
    cr_assert(probe && mlx5dv_devx_general_cmd(probe, in, sizeof in, out, sizeof out) == EINVAL);
    ibv_close_device(probe);
}
