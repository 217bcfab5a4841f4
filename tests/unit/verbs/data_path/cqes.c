/*
 * The mlx5 provider's CQE parser, over a queue that the test fills. Its index can then start anywhere, where
 * a NIC would first have to write 16 million CQEs.
 */
#include <criterion/criterion.h>
#include <endian.h>
#include <errno.h>

#include "tests/support/check.h"
#include "verbs/mlx5/data_path.h"

enum {
    ENTRIES = 8,
    QP_NUMBER = 0x123456,
    INDEX_MASK = 0xffffff,
};

static struct mlx5_cq source;
static struct mlx5_cqe64 cqes[ENTRIES];
static _Atomic uint32_t records[2];
static uint64_t arm_register;
static uint32_t produced;
static struct connection connection;

/* What the last poll passed on, by either way. */
static struct {
    const struct connection *connection;
    struct event event;
} taken[CQES_PER_POLL];
static uint32_t taken_count;
static uint32_t pulled_count; /* of those, by provider_next_message() */

static void report(struct completion_source *from, struct connection *of, const struct event *event)
{
    CHECK(from == &source.nic.source && taken_count < CQES_PER_POLL);
    taken[taken_count].connection = of;
    taken[taken_count++].event = *event;
}

INLINE bool take_sends(struct connection *of, uint32_t counter, struct sink *sink)
{
    (void)of, (void)counter, (void)sink;
    FAIL("no CQE here is of a send");
}

INLINE bool take_messages(struct connection *of, struct sink *sink)
{
    struct message message;

    (void)sink;
    for (; provider_next_message(of, &message); pulled_count++)
        report(&source.nic.source, of, &(struct event){.kind = EVENT_RECEIVED, .length = message.length});
    return true;
}

INLINE void after_reports(const struct completion_source *from, struct sink *sink)
{
    (void)from, (void)sink;
}

INLINE struct connection *connection_at_address(const struct completion_source *from, uint32_t address)
{
    (void)from, (void)address;
    FAIL("an mlx5 CQE names its QP by number");
}

static uint32_t poll_queue(void)
{
    const bool was_ready = provider_is_ready(&source.nic.source);

    taken_count = pulled_count = 0;
    CHECK_EQ(provider_poll(&source.nic.source, POLL_ANYTHING, NULL), was_ready);
    CHECK_EQ(taken_count > 0, was_ready);
    return taken_count;
}

static void produce(uint32_t opcode, uint32_t qp_number)
{
    cqes[produced % ENTRIES] = (struct mlx5_cqe64){.byte_cnt = htobe32(produced),
                                                   .sop_drop_qpn = htobe32(0xa5U << 24 | qp_number),
                                                   .op_own = opcode << 4 | (produced / ENTRIES & 1)};
    produced++;
}

/* The queue starts full of the last lap's CQEs. Messages are pulled if the QP has buffers, else reported. */
static void open_queue_at(uint32_t index, bool has_buffers)
{
    static struct directory_leaf leaf;
    static struct mlx5_qp mlx5 = {.connection = &connection};
    static const struct domain domain;

    connection = (struct connection){
        .source = &source.nic.source, .has_buffers = has_buffers, .receives.queued = ENTRIES};
    leaf.entries[QP_NUMBER % (1 << DIRECTORY_BITS)] = &mlx5;
    source.nic.source.domain = &domain;
    source.nic.source.report = report;
    source.directory.leaves[QP_NUMBER >> DIRECTORY_BITS] = &leaf;
    source.consumer = index;
    mlx5_cq_lay_out(&source, cqes, sizeof cqes[0], ENTRIES);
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

static void cross_each_width(bool has_buffers)
{
    for (uint32_t bits = 16; bits <= 32; bits += 8) {
        open_queue_at((uint32_t)((UINT64_C(1) << bits) - 50), has_buffers);
        for (uint32_t round = 0; round < 24; round++) {
            const uint32_t first = produced;
            const uint32_t count = 1 + round % ENTRIES;
            CHECK_EQ(poll_queue(), 0);
            for (uint32_t i = 0; i < count; i++)
                produce(MLX5_CQE_RESP_SEND, QP_NUMBER);
            CHECK_EQ(poll_queue(), count);
            CHECK_EQ(pulled_count, has_buffers ? count : 0);
            for (uint32_t i = 0; i < count; i++)
                CHECK_EQ(taken[i].event.length, first + i);
            CHECK_EQ(be32toh(records[0]), produced & INDEX_MASK);
            check_arm(round);
        }
        CHECK((produced & UINT16_MAX) < 100);
    }
}

Test(cqes, the_consumer_index_crosses_16_24_and_32_bits_in_its_record_and_in_the_arm)
{
    cross_each_width(false);
    cross_each_width(true);
}

Test(cqes, a_run_of_messages_stops_at_another_qps_cqe)
{
    open_queue_at(0, true);
    produce(MLX5_CQE_RESP_SEND, QP_NUMBER);
    produce(MLX5_CQE_RESP_SEND, QP_NUMBER + 1);
    produce(MLX5_CQE_RESP_SEND, QP_NUMBER);
    CHECK_EQ(poll_queue(), 3);
    CHECK_EQ(pulled_count, 2);
    CHECK(taken[0].connection == &connection && !taken[1].connection && taken[2].connection == &connection);
}

Test(cqes, a_strangers_has_no_qp_an_unknown_kind_ends_its_qp_and_an_invalid_one_is_not_taken)
{
    open_queue_at(0, true);
    produce(MLX5_CQE_RESP_SEND, QP_NUMBER + 1);
    produce(MLX5_CQE_RESP_SEND, 1);
    produce(MLX5_CQE_RESIZE_CQ, QP_NUMBER);
    produce(MLX5_CQE_INVALID, QP_NUMBER);
    CHECK_EQ(poll_queue(), 3);
    CHECK(!taken[0].connection && !taken[1].connection && taken[2].connection == &connection);
    CHECK_EQ(taken[2].event.kind, EVENT_ENDED);
    CHECK_EQ(taken[2].event.status, -EPROTO);
    CHECK_EQ(be32toh(records[0]), 3);
}
