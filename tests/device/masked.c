/* Finds the word order of wide masked atomics. The WQEs are built here, since peal lets no carry leave a
 * word. */
#include "tests/device/experiments.h"

#include <byteswap.h>
#include <infiniband/mlx5dv.h>

enum {
    WORDS_MAX = 4,
    OPERANDS_MAX = 4,
    SEGMENT_BYTES = 16,
};

/* Bits: how a copy differs from an array of host-order words. */
enum layout {
    SAME = 0,
    BYTES_SWAPPED = 1,
    WORDS_REVERSED = 2,
    UNKNOWN = 4,
};

typedef uint64_t operands[OPERANDS_MAX][WORDS_MAX];

/* No two bytes are alike. */
static const uint64_t pattern[WORDS_MAX] = {0x0102030405060708, 0x1112131415161718, 0x2122232425262728,
                                            0x3132333435363738};

static struct subject subject;
static const struct ibv_mr *mr;
static uint32_t words;
static _Alignas(LINE_BYTES) struct {
    uint64_t target[WORDS_MAX];
    uint64_t result[WORDS_MAX];
} memory;

/* A fetch-add has an addend and boundaries; a compare-swap has swap, compare and then a mask for each. */
static void execute(uint8_t opcode, operands values)
{
    const uint32_t bytes = words * sizeof(uint64_t);
    const uint32_t count = opcode == MLX5_OPCODE_ATOMIC_MASKED_FA ? 2 : OPERANDS_MAX;
    struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(subject.qp);
    struct mlx5_wqe_data_seg result;
    struct {
        struct mlx5_wqe_ctrl_seg control;
        struct mlx5_wqe_raddr_seg remote;
        uint64_t rest[(sizeof(operands) + sizeof result) / sizeof(uint64_t)];
    } wqe = {.remote = {htobe64((uintptr_t)memory.target), htobe32(mr->rkey)}};
    uint64_t *next = wqe.rest;

    mlx5dv_set_ctrl_seg(&wqe.control, 0, opcode, (uint8_t)(8 | (__builtin_ctz(bytes) - 2)),
                        subject.qp->qp_num, MLX5_WQE_CTRL_CQ_UPDATE,
                        (uint8_t)(3 + count * bytes / SEGMENT_BYTES), 0, 0);
    for (uint32_t i = 0; i < count * words; i++)
        *next++ = htobe64(values[i / words][i % words]);
    mlx5dv_set_data_seg(&result, bytes, mr->lkey, (uintptr_t)memory.result);
    memcpy(next, &result, sizeof result);
    ibv_wr_start(qp);
    mlx5dv_wr_raw_wqe(mlx5dv_qp_ex_from_ibv_qp_ex(qp), &wqe);
    SUCCEEDS(ibv_wr_complete(qp));
    subject_await(&subject);
}

static bool has_layout(const uint64_t *copy, enum layout layout)
{
    for (uint32_t i = 0; i < words; i++) {
        const uint64_t word = copy[layout & WORDS_REVERSED ? words - 1 - i : i];

        if ((layout & BYTES_SWAPPED ? bswap_64(word) : word) != pattern[i])
            return false;
    }
    return true;
}

static void print_layout(const char *what, const uint64_t *copy, enum layout assumed)
{
    enum layout layout = SAME;

    while (layout < UNKNOWN && !has_layout(copy, layout))
        layout++;
    printf("%s ", what);
    if (layout < UNKNOWN)
        printf("%s words in %s order", layout & BYTES_SWAPPED ? "byte-swapped" : "host-order",
               layout & WORDS_REVERSED ? "reverse" : "array");
    for (size_t i = 0; layout == UNKNOWN && i < words * sizeof *copy; i++)
        printf("%s%02x", i ? " " : "", ((const uint8_t *)copy)[i]);
    puts(layout == assumed ? ", as peal assumes" : ", NOT AS PEAL ASSUMES");
}

/* Stores the pattern through an operand, and then has a target that holds it returned. */
static void try_layouts(uint8_t opcode, const char *operand_name, const char *result_name)
{
    operands values = {0};

    memcpy(values[0], pattern, sizeof pattern);
    memset(values[2], 0xff, sizeof values[2]);
    memset(&memory, 0, sizeof memory);
    execute(opcode, values);
    print_layout(operand_name, memory.target, SAME);
    memcpy(memory.target, pattern, sizeof pattern);
    execute(opcode, (operands){0});
    print_layout(result_name, memory.result, htobe64(1) == 1 ? SAME : BYTES_SWAPPED);
}

static void print_words_set(void)
{
    const char *separator = "";

    for (uint32_t i = 0; i < words; i++) {
        if (memory.target[i]) {
            printf("%s%" PRIu32, separator, i);
            separator = "+";
        }
    }
    if (!*separator)
        fputs("none", stdout);
}

/* Fills each word with ones, and adds 1 to it. Words are numbered by their place in the target. */
static void try_carries(void)
{
    fputs("a carry goes from word ", stdout);
    for (uint32_t i = 0; i < words; i++) {
        operands values = {0};

        memset(&memory, 0, sizeof memory);
        values[0][i] = UINT64_MAX;
        execute(MLX5_OPCODE_ATOMIC_MASKED_FA, values);
        print_words_set();
        fputs(" to ", stdout);
        values[0][i] = 1;
        execute(MLX5_OPCODE_ATOMIC_MASKED_FA, values);
        print_words_set();
        fputs(i + 1 < words ? ", " : "\n", stdout);
    }
}

void try_masked_atomics(const char *device, uint32_t bytes)
{
    subject = subject_open(device, PEAL_PROVIDER_MLX5);
    if (!(subject.capabilities.masked_atomic_sizes & bytes))
        die("the device reports no masked atomics of this size");
    words = bytes / sizeof(uint64_t);
    mr = subject_register(&subject, &memory, sizeof memory);
    try_layouts(MLX5_OPCODE_ATOMIC_MASKED_FA, "fetch-add's operand lands as", "fetch-add's result comes as");
    try_layouts(MLX5_OPCODE_ATOMIC_MASKED_CS, "compare-swap's operand lands as",
                "compare-swap's result comes as");
    try_carries();
}
