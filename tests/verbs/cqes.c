/*
 * The mlx5 provider's CQE parser, over a queue that the test fills. Its index can then start anywhere, where
 * a NIC would first have to write 16 million CQEs.
 */
#include <criterion/criterion.h>
#include <endian.h>
#include <errno.h>

#include "tests/support/check.h"
#include "verbs/mlx5/mlx5.h"

enum {
    ENTRIES = 8,
    QP_NUMBER = 0x123456,
    ADDRESS = 77,
    INDEX_MASK = 0xffffff,
};

static struct mlx5_cq source;
static struct mlx5_cqe64 cqes[ENTRIES];
static _Atomic uint32_t records[2];
static uint64_t arm_register;
static uint32_t produced;

static void produce(uint32_t opcode, uint32_t qp_number)
{
    cqes[produced % ENTRIES] = (struct mlx5_cqe64){.byte_cnt = htobe32(produced),
                                                   .sop_drop_qpn = htobe32(0xa5U << 24 | qp_number),
                                                   .op_own = opcode << 4 | (produced / ENTRIES & 1)};
    produced++;
}

/* The queue starts full of the last lap's CQEs. */
static void open_queue_at(uint32_t index)
{
    static struct directory_leaf leaf;
    static struct mlx5_qp qp = {.address = ADDRESS};

    leaf.entries[QP_NUMBER % (1 << DIRECTORY_BITS)] = &qp;
    source.directory.leaves[QP_NUMBER >> DIRECTORY_BITS] = &leaf;
    source.cqes = (uint8_t *)cqes;
    source.cqe_stride = sizeof cqes[0];
    source.cqe_count = ENTRIES;
    source.consumer = index;
    source.records = records;
    source.arm_register = (uint8_t *)&arm_register;
    source.cq_number = 5;
    for (produced = index - ENTRIES; produced != index;)
        produce(MLX5_CQE_RESP_SEND, QP_NUMBER);
}

static void check_arm(uint32_t events_taken)
{
    const uint32_t command = events_taken % 4 << 28 | (produced & INDEX_MASK);

    source.nic.armed = false;
    source.nic.events_taken = events_taken;
    mlx5_arm(&source.nic.source);
    CHECK_EQ(be32toh(records[1]), command);
    CHECK_EQ(be64toh(arm_register), (uint64_t)command << 32 | source.cq_number);
}

Test(cqes, the_consumer_index_crosses_16_24_and_32_bits_in_its_record_and_in_the_arm)
{
    struct event events[EVENTS_MAX];

    for (uint32_t bits = 16; bits <= 32; bits += 8) {
        open_queue_at((uint32_t)((UINT64_C(1) << bits) - 50));
        for (uint32_t round = 0; round < 24; round++) {
            const uint32_t first = produced;
            const uint32_t count = 1 + round % ENTRIES;
            CHECK_EQ(mlx5_poll(&source.nic.source, events), POLL_IDLE);
            for (uint32_t i = 0; i < count; i++)
                produce(MLX5_CQE_RESP_SEND, QP_NUMBER);
            CHECK_EQ(mlx5_poll(&source.nic.source, events), count);
            for (uint32_t i = 0; i < count; i++)
                CHECK_EQ(events[i].length, first + i);
            CHECK_EQ(be32toh(records[0]), produced & INDEX_MASK);
            check_arm(round);
        }
        CHECK((produced & UINT16_MAX) < 100);
    }
}

Test(cqes, a_strangers_has_no_address_an_unknown_kind_ends_its_qp_and_an_invalid_one_is_not_taken)
{
    struct event events[EVENTS_MAX];

    open_queue_at(0);
    produce(MLX5_CQE_RESP_SEND, QP_NUMBER + 1);
    produce(MLX5_CQE_RESP_SEND, 1);
    produce(MLX5_CQE_RESIZE_CQ, QP_NUMBER);
    produce(MLX5_CQE_INVALID, QP_NUMBER);
    CHECK_EQ(mlx5_poll(&source.nic.source, events), 3);
    CHECK_EQ(events[0].address, ADDRESS_UNKNOWN);
    CHECK_EQ(events[1].address, ADDRESS_UNKNOWN);
    CHECK_EQ(events[2].address, ADDRESS);
    CHECK_EQ(events[2].kind, EVENT_ENDED);
    CHECK_EQ(events[2].status, -EPROTO);
    CHECK_EQ(be32toh(records[0]), 3);
}
