/* What each operation moves across the bus, and what scatter-to-CQE saves of that. libmlx5 judges the CQEs.
 */
#include "tests/lab/nic/test/bench.h"

SUITE(bus);

struct traffic {
    uint64_t wqe_fetches, receive_wqe_fetches, payload_reads, payload_writes, cqe_writes;
};

static void expect_traffic(const struct end *end, struct traffic wanted)
{
    struct nic_counters all = counters(end->qp->qp_num);
    struct traffic seen = {all.wqe_fetches, all.receive_wqe_fetches, all.payload_reads, all.payload_writes,
                           all.cqe_writes};
    cr_assert_arr_eq(&seen, &wanted, sizeof seen, "got %lu %lu %lu %lu %lu", seen.wqe_fetches,
                     seen.receive_wqe_fetches, seen.payload_reads, seen.payload_writes, seen.cqe_writes);
}

Test(bus, each_operation_is_counted_at_both_ends)
{
    static const struct {
        struct request request;
        struct traffic near, far;
    } cases[] = {
        {{IBV_WR_SEND, .length = 100}, {1, 0, 1, 0, 1}, {0, 1, 0, 1, 1}},
        {{IBV_WR_SEND, .length = 32, .flags = IBV_SEND_INLINE, .quiet = true},
         {1, 0, 0, 0, 0},
         {0, 1, 0, 0, 1}},
        {{IBV_WR_RDMA_WRITE, .length = 100}, {1, 0, 1, 0, 1}, {0, 0, 0, 1, 0}},
        {{IBV_WR_RDMA_WRITE_WITH_IMM, .length = 0}, {1, 0, 0, 0, 1}, {0, 1, 0, 0, 1}},
        {{IBV_WR_RDMA_READ, .length = 100}, {1, 0, 0, 1, 1}, {0, 0, 1, 0, 0}},
        {{IBV_WR_ATOMIC_FETCH_AND_ADD, .compare_add = 1}, {1, 0, 0, 1, 1}, {0, 0, 1, 1, 0}},
    };
    for (size_t i = 0; i < sizeof cases / sizeof cases[0]; i++) {
        connect_pair((struct end_options){0});
        post_receive(&far, 0, 0, 100);
        post(cases[i].request);
        nic->settle();
        expect_traffic(&near, cases[i].near);
        expect_traffic(&far, cases[i].far);
    }
}

/* libmlx5 looks for a response in the wrong place in a CQE of 128 bytes, so this reads it as UCX does. */
static void check_wide_response(uint32_t length)
{
    struct mlx5dv_cq cq = {0};
    cr_assert_eq(mlx5dv_init_obj(&(struct mlx5dv_obj){.cq = {near.cq, &cq}}, MLX5DV_OBJ_CQ), 0);
    const struct mlx5_cqe64 *cqe = (const struct mlx5_cqe64 *)cq.buf + 1;
    cr_assert(cqe->op_own & (length <= 32 ? MLX5_INLINE_SCATTER_32 : MLX5_INLINE_SCATTER_64));
    cr_assert_arr_eq(length <= 32 ? cqe : cqe - 1, near.bytes, length);
}

/* The bytes reach the buffer only when libmlx5 copies them out of the CQE. */
static void send_and_read_back(uint16_t cqe_bytes, uint32_t length)
{
    bool fits = length <= cqe_bytes / 2U;
    connect_pair((struct end_options){.cqe_bytes = cqe_bytes, .scatters_responses = true});
    post_receive(&far, 1, 0, 100);
    post((struct request){IBV_WR_SEND, .length = length, .quiet = true});
    nic->settle();
    cr_assert_eq(far.bytes[0] == 0, fits);
    expect_completion(&far, 1, IBV_WC_SUCCESS);

    memset(near.bytes + 1000, 0, 100);
    post((struct request){IBV_WR_RDMA_READ, 2, .length = length, .local = 1000});
    nic->settle();
    cr_assert_eq(near.bytes[1000] == 0, fits);
    if (fits && cqe_bytes == 128) {
        check_wide_response(length);
    } else {
        expect_completion(&near, 2, IBV_WC_SUCCESS);
        cr_assert_arr_eq(near.bytes + 1000, near.bytes, length);
    }
    cr_assert_eq(counters(near.qp->qp_num).payload_writes + counters(far.qp->qp_num).payload_writes,
                 fits ? 0 : 2);
}

Test(bus, up_to_half_a_cqe_is_scattered_to_it_at_either_end)
{
    static const uint32_t lengths[] = {1, 32, 33, 64, 65};
    for (size_t i = 0; i < sizeof lengths / sizeof lengths[0]; i++) {
        send_and_read_back(64, lengths[i]);
        send_and_read_back(128, lengths[i]);
    }
}

Test(bus, the_response_to_an_unsignalled_read_goes_to_memory)
{
    connect_pair((struct end_options){.scatters_responses = true});
    far.words[0] = 42;
    post((struct request){IBV_WR_RDMA_READ, .length = 8, .quiet = true});
    expect_silence(&near);
    cr_assert(near.words[0] == 42 && counters(NIC_ALL).payload_writes == 1);
}
