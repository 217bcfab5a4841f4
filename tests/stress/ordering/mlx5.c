/*
 * The mlx5 provider's rings against a NIC that is one more thread. That shows where an acquire or a release
 * is missing. It cannot judge the instructions of verbs/mlx5/barrier.h, which extend those to a real device.
 */
#include <endian.h>
#include <stdlib.h>
#include <string.h>

#include "tests/stress/ordering/model/model.h"
#include "verbs/mlx5/data_path.h"

enum {
    DEPTH = 2,
    CQES = 5,
    REQUESTS = 2,
    QP_NUMBER = 7,
};

static struct mlx5_cqe64 cqes[DEPTH];
static _Atomic uint32_t cq_records[2], qp_records[2];
static struct mlx5_cq cq;
static struct connection connection;
static uint32_t written, taken;
static uint8_t cqe_opcode;

static void report(struct completion_source *source, struct connection *of, const struct event *event)
{
    (void)source;
    CHECK(of == &connection && !connection.has_buffers);
    CHECK_EQ(event->length, taken++);
}

static void open_cq(uint8_t opcode, bool has_buffers)
{
    static const struct domain domain;
    struct mlx5_qp *state = calloc(1, sizeof *state + DEPTH * sizeof *state->counters);

    CHECK(state);
    state->connection = &connection;
    state->block_mask = DEPTH - 1;
    for (int i = 0; i < DEPTH; i++)
        state->counters[i] = i;
    connection =
        (struct connection){.source = &cq.nic.source, .has_buffers = has_buffers, .receives.queued = CQES};
    cqe_opcode = opcode;
    cq.nic.source.domain = &domain;
    cq.nic.source.report = report;
    mlx5_cq_lay_out(&cq, cqes, sizeof *cqes, DEPTH);
    cq.records = cq_records;
    directory_file(&cq.directory, QP_NUMBER, state);
    for (int i = 0; i < DEPTH; i++)
        cqes[i].op_own = MLX5_CQE_INVALID << 4;
}

static void open_cq_for_messages(void)
{
    open_cq(MLX5_CQE_RESP_SEND, true);
}

static void open_cq_for_receives(void)
{
    open_cq(MLX5_CQE_RESP_SEND, false);
}

static void open_cq_for_sends(void)
{
    open_cq(MLX5_CQE_REQ, false);
}

static void nic_writes_cqes(void)
{
    for (; written < CQES && written - be32toh(load_acquire(&cq_records[CONSUMER_RECORD])) < DEPTH;
         written++) {
        struct mlx5_cqe64 *cqe = &cqes[written % DEPTH];
        cqe->sop_drop_qpn = htobe32(QP_NUMBER);
        cqe->byte_cnt = htobe32(written);
        cqe->wqe_counter = htobe16(written);
        store_release((_Atomic uint8_t *)&cqe->op_own, cqe_opcode << 4 | written / DEPTH % 2);
    }
}

/* These four stand in for the poller. */
INLINE bool take_sends(struct connection *of, uint32_t counter, struct sink *sink)
{
    (void)of, (void)sink;
    CHECK_EQ(counter, taken++ % DEPTH);
    return true;
}

INLINE bool take_messages(struct connection *of, struct sink *sink)
{
    struct message message;

    (void)sink;
    while (provider_next_message(of, &message))
        CHECK_EQ(message.length, taken++);
    return true;
}

INLINE void after_reports(const struct completion_source *from, struct sink *sink)
{
    (void)from, (void)sink;
}

INLINE struct connection *connection_at_address(const struct completion_source *source, uint32_t address)
{
    (void)source;
    (void)address;
    return NULL;
}

static void poll_cqes(void)
{
    while (provider_poll(&cq.nic.source, POLL_LIKELY, NULL))
        continue;
}

static void poll_the_rest(void)
{
    model_outcome(taken == CQES);
    poll_cqes();
    CHECK_EQ(taken, written);
}

/* One for each way in which provider_poll() takes a CQE. */
SCENARIO(mlx5_cqes_of_messages_go_round_a_queue_of_two, .set_up = open_cq_for_messages,
         .threads = {nic_writes_cqes, poll_cqes}, .finish = poll_the_rest, .outcomes = OUTCOMES(0, 1));
SCENARIO(mlx5_cqes_of_receives_go_round_a_queue_of_two, .set_up = open_cq_for_receives,
         .threads = {nic_writes_cqes, poll_cqes}, .finish = poll_the_rest, .outcomes = OUTCOMES(0, 1));
SCENARIO(mlx5_cqes_of_sends_go_round_a_queue_of_two, .set_up = open_cq_for_sends,
         .threads = {nic_writes_cqes, poll_cqes}, .finish = poll_the_rest, .outcomes = OUTCOMES(0, 1));

static struct mlx5_qp mlx5;
static _Alignas(BLOCK_BYTES) uint8_t send_ring[REQUESTS * BLOCK_BYTES];
static struct mlx5_wqe_data_seg receive_ring[REQUESTS];
static uint64_t doorbell[BLOCK_BYTES / sizeof(uint64_t)];
static struct mlx5_register doorbell_state;
static uint8_t bytes[8];
static struct op op = {.kind = OP_SEND,
                       .sge_count = 1,
                       .length = sizeof bytes,
                       .local = {.address = bytes, .length = sizeof bytes}};
static const struct op inline_op = {.kind = OP_SEND,
                                    .flags = OP_COPIED,
                                    .length = sizeof bytes,
                                    .local = {.address = bytes, .length = sizeof bytes}};
static struct op *ops[] = {&op};

static void open_qp(void)
{
    mlx5.send_ring = send_ring;
    mlx5.send_ring_end = (uintptr_t)send_ring + sizeof send_ring;
    mlx5.send_mask = sizeof send_ring - 1;
    mlx5.block_mask = mlx5.send_mask / BLOCK_BYTES;
    mlx5.connection = &connection;
    mlx5.short_inline = sizeof bytes;
    mlx5.doorbell = (uint8_t *)doorbell;
    mlx5.shared = &doorbell_state;
    mlx5.records = qp_records;
    mlx5.receive_ring = (uint8_t *)receive_ring;
    mlx5.receive_mask = REQUESTS - 1;
    mlx5.receive_stride = sizeof *receive_ring;
    connection.state = calloc(1, sizeof mlx5 + REQUESTS * sizeof *mlx5.counters);
    CHECK(connection.state);
    memcpy(connection.state, &mlx5, sizeof mlx5);
    connection.sends = (struct send_queue){.queued = COUNTER_ORIGIN, .posted = COUNTER_ORIGIN};
    connection.receives =
        (struct receive_queue){.ops = ops, .queued = COUNTER_ORIGIN, .posted = COUNTER_ORIGIN};
}

static void post(void)
{
    for (int i = 0; i < REQUESTS; i++) {
        connection.receives.queued++;
        mlx5_post_receives(&connection);
    }
    for (int i = 0; i < REQUESTS; i++) {
        CHECK_EQ(provider_post(&connection, i == 0 ? &inline_op : &op, i > 0), POST_NUMBERED);
        connection.sends.queued++;
        CHECK_EQ(provider_ring(&connection, true, false).requests, 1);
    }
}

/* A NIC may read a record at any time, and not only when the doorbell has rung. */
static void nic_fetches(void)
{
    const uint32_t receives = be32toh(load_acquire(&qp_records[MLX5_RCV_DBR]));

    for (uint32_t i = 0; i < receives; i++)
        CHECK_EQ(be32toh(receive_ring[i].byte_count), sizeof bytes);

    const uint32_t sends = be32toh(load_acquire(&qp_records[MLX5_SND_DBR]));
    for (uint32_t i = 0; i < sends; i++) {
        struct mlx5_wqe_ctrl_seg control;
        memcpy(&control, &send_ring[i * BLOCK_BYTES], sizeof control);
        CHECK_EQ(be32toh(control.opmod_idx_opcode), i << 8 | MLX5_OPCODE_SEND);
        CHECK(control.fm_ce_se & MLX5_WQE_CTRL_CQ_UPDATE);
    }
    model_outcome(sends);
}

SCENARIO(mlx5_requests_are_written_before_their_records, .set_up = open_qp, .threads = {post, nic_fetches},
         .outcomes = OUTCOMES(0, REQUESTS));

static struct {
    struct mlx5_wqe_srq_next_seg link;
    struct mlx5_wqe_data_seg data;
} shared_entries[REQUESTS + 1];
static _Atomic uint32_t shared_record;
static struct srq srq;

static void open_srq(void)
{
    struct mlx5_shared *shared = malloc(sizeof *shared + COUNT_OF(shared_entries) * sizeof *shared->buffers);

    CHECK(shared);
    *shared = (struct mlx5_shared){.entries = (uint8_t *)shared_entries,
                                   .record = &shared_record,
                                   .entry_count = COUNT_OF(shared_entries),
                                   .last_free = REQUESTS};
    for (int i = 0; i < REQUESTS; i++)
        shared_entries[i].link.next_wqe_index = htobe16(i + 1);
    srq = (struct srq){.state = shared, .bytes = bytes, .size = sizeof bytes};
}

static void post_shared(void)
{
    for (uint32_t i = 0; i < REQUESTS; i++)
        CHECK(mlx5_srq_post(&srq, i));
}

static void nic_fetches_shared(void)
{
    const uint32_t posts = be32toh(load_acquire(&shared_record));

    for (uint32_t i = 0; i < posts; i++)
        CHECK_EQ(be64toh(shared_entries[i].data.addr), (uintptr_t)bytes);
    model_outcome(posts);
}

SCENARIO(mlx5_shared_receives_are_written_before_their_record, .set_up = open_srq,
         .threads = {post_shared, nic_fetches_shared}, .outcomes = OUTCOMES(0, REQUESTS));
