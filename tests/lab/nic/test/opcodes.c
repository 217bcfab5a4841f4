/* Every opcode moves the right bytes, and libmlx5 reads its completion as it should. */
#include "tests/lab/nic/test/bench.h"

SUITE(opcodes);

Test(opcodes, sends_of_every_small_size_arrive_at_both_cqe_sizes)
{
    for (unsigned variant = 0; variant < 4; variant++) {
        struct end_options options = {.cqe_bytes = variant & 1 ? 128 : 64, .no_scatter = variant & 2};
        connect_pair(options);
        for (uint32_t length = 0; length <= 300; length++) {
            memset(far.bytes, 0, 512);
            post_receive(&far, length, 0, 512);
            post((struct request){IBV_WR_SEND, length, .length = length,
                                  .flags = length % 2 ? IBV_SEND_INLINE : 0});
            cr_assert_eq(expect_completion(&far, length, IBV_WC_SUCCESS).byte_len, length);
            cr_assert_eq(expect_completion(&near, length, IBV_WC_SUCCESS).opcode, IBV_WC_SEND);
            cr_assert(memcmp(far.bytes, near.bytes, length) == 0 && far.bytes[length] == 0);
        }
        cr_assert_eq(counters(far.qp->qp_num).scattered_cqes, options.no_scatter ? 0 : options.cqe_bytes / 2);
        cr_assert_eq(counters(near.qp->qp_num).largest_message, 300);
    }
}

Test(opcodes, immediate_data_arrives_with_a_send_and_with_a_write)
{
    connect_pair((struct end_options){0});
    post_receive(&far, 1, 0, 100);
    post_receive(&far, 2, 0, 0);
    post((struct request){IBV_WR_SEND_WITH_IMM, .length = 100, .quiet = true});
    post((struct request){IBV_WR_RDMA_WRITE_WITH_IMM, .length = 5000, .local = 100, .remote = 100});

    struct ibv_wc wc = expect_completion(&far, 1, IBV_WC_SUCCESS);
    cr_assert(wc.opcode == IBV_WC_RECV && wc.wc_flags & IBV_WC_WITH_IMM && wc.imm_data == htobe32(IMMEDIATE));
    wc = expect_completion(&far, 2, IBV_WC_SUCCESS);
    cr_assert(wc.opcode == IBV_WC_RECV_RDMA_WITH_IMM && wc.byte_len == 5000 &&
              wc.imm_data == htobe32(IMMEDIATE));
    cr_assert_arr_eq(far.bytes, near.bytes, 5100);
}

Test(opcodes, lists_are_gathered_and_scattered_in_order)
{
    connect_pair((struct end_options){0});
    uintptr_t from = (uintptr_t)near.bytes, to = (uintptr_t)far.bytes;
    struct ibv_sge gather[] = {{from + 200, 30, near.mr->lkey}, {from, 70, near.mr->lkey}};
    struct ibv_sge scatter[] = {{to + 500, 50, far.mr->lkey}, {to, 90, far.mr->lkey}};
    struct ibv_recv_wr receive = {.sg_list = scatter, .num_sge = 2}, *refused;
    cr_assert_eq(ibv_post_recv(far.qp, &receive, &refused), 0);
    submit(&(struct posting){.wr = {.opcode = IBV_WR_SEND, .sg_list = gather, .num_sge = 2}});

    expect_completion(&far, 0, IBV_WC_SUCCESS);
    cr_assert_arr_eq(far.bytes + 500, near.bytes + 200, 30);
    cr_assert_arr_eq(far.bytes + 530, near.bytes, 20);
    cr_assert_arr_eq(far.bytes, near.bytes + 20, 50);
}

Test(opcodes, a_read_returns_what_a_write_left)
{
    static const uint32_t lengths[] = {0, 1, 32, 33, 9000};
    for (unsigned signals_all = 0; signals_all < 2; signals_all++) {
        connect_pair((struct end_options){.signals_all = signals_all});
        for (size_t i = 0; i < sizeof lengths / sizeof lengths[0]; i++) {
            post((struct request){IBV_WR_RDMA_WRITE, 1, .length = lengths[i]});
            post((struct request){IBV_WR_RDMA_READ, 2, .length = lengths[i], .local = 20000});
            expect_completion(&near, 1, IBV_WC_SUCCESS);
            cr_assert_eq(expect_completion(&near, 2, IBV_WC_SUCCESS).byte_len, lengths[i]);
            cr_assert_arr_eq(near.bytes + 20000, near.bytes, lengths[i]);
        }
        cr_assert_eq(counters(near.qp->qp_num).scattered_cqes, signals_all ? 2 : 0);
    }
}

Test(opcodes, atomics_return_the_old_value_in_host_order)
{
    connect_pair((struct end_options){0});
    far.words[0] = 0x0102030405060708;
    post((struct request){IBV_WR_ATOMIC_FETCH_AND_ADD, .compare_add = 1, .quiet = true});
    post((struct request){IBV_WR_ATOMIC_CMP_AND_SWP, .local = 8, .compare_add = 5, .swap = 6, .quiet = true});
    post((struct request){IBV_WR_ATOMIC_CMP_AND_SWP, .local = 16, .compare_add = 0x0102030405060709,
                          .swap = 7});
    expect_completion(&near, 0, IBV_WC_SUCCESS);
    cr_assert_eq(near.words[0], 0x0102030405060708);
    cr_assert(near.words[1] == 0x0102030405060709 && near.words[2] == 0x0102030405060709);
    cr_assert_eq(far.words[0], 7);
}

Test(opcodes, counters_wrap_at_sixteen_bits)
{
    connect_pair((struct end_options){0});
    nic->pause();
    struct posting posting;
    struct ibv_recv_wr receive = {0}, *refused_receive;
    struct ibv_send_wr *refused_send;
    struct ibv_wc sent, received;
    uint64_t id;
    prepare(&posting, (struct request){.opcode = IBV_WR_SEND});
    for (id = 0; id < 70000; id++) {
        posting.wr.wr_id = receive.wr_id = id;
        if (ibv_post_recv(far.qp, &receive, &refused_receive) ||
            ibv_post_send(near.qp, &posting.wr, &refused_send) || !nic->step(1) ||
            ibv_poll_cq(near.cq, 1, &sent) != 1 || ibv_poll_cq(far.cq, 1, &received) != 1 || sent.status ||
            received.status || sent.wr_id != id || received.wr_id != id)
            break;
    }
    cr_assert_eq(id, 70000);
}

Test(opcodes, executed_wqes_are_recorded_as_libmlx5_wrote_them)
{
    CONFIGURE(record_wqes, true);
    connect_pair((struct end_options){0});
    post_receive(&far, 1, 0, 200);
    post((struct request){IBV_WR_SEND, .length = 100, .flags = IBV_SEND_INLINE});
    expect_completion(&far, 1, IBV_WC_SUCCESS);

    struct nic_wqe wqe;
    struct mlx5_wqe_data_seg segment;
    cr_assert(nic->take_wqe(far.qp->qp_num, &wqe) && wqe.receive && wqe.length == 32);
    mlx5dv_set_data_seg(&segment, 200, far.mr->lkey, (uintptr_t)far.bytes);
    cr_assert_arr_eq(wqe.bytes, &segment, sizeof segment);
    cr_assert(nic->take_wqe(NIC_ALL, &wqe) && !wqe.receive && wqe.length == 128);
    cr_assert_arr_eq(wqe.bytes + 20, near.bytes, 100);
    cr_assert_not(nic->take_wqe(NIC_ALL, &wqe));
}
