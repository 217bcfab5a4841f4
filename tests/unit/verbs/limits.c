/* Devices with small limits: on messages, gather lists, inline bytes and completion queues. */
#include <stdlib.h>
#include <string.h>

#include "tests/unit/support/lab.h"

enum {
    LARGEST = 4096,
    MEMORY_BYTES = 10 * LARGEST + 123,
    PIECES = 11,
    BYTES_IN_FLIGHT = 8 * LARGEST,
};

struct transfer {
    struct memory local, far;
    struct peal_remote remote;
};

static struct transfer open_with_small_messages(struct pair *pair)
{
    CONFIGURE(max_msg_sz, LARGEST);
    pair_reopen(pair, DIRECT, PAIR_OPTIONS(.b.receive_size = 2 * LARGEST));

    struct transfer transfer = {end_alloc(&pair->a, MEMORY_BYTES, 0),
                                .far = end_alloc(&pair->b, MEMORY_BYTES, REMOTE_ALL)};
    transfer.remote = end_import(&pair->a, transfer.far);
    pattern_fill(transfer.local.bytes, MEMORY_BYTES, 1);
    return transfer;
}

NIC_TEST(limits, writes_and_reads_above_the_largest_message_are_split_under_one_completion)
{
    const struct transfer t = open_with_small_messages(pair);
    const size_t lengths[] = {LARGEST, LARGEST + 1, 2 * LARGEST, MEMORY_BYTES};

    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        const size_t length = lengths[i];
        const uint64_t before = nic_counters_of(qp_of(a)).work_requests;
        pattern_fill(t.local.bytes, length, i);
        CHECK_EQ(DONE(a, peal_write(a->queue, t.remote, 0, slice(t.local, 0, length), 0, 0)).length, length);
        CHECK_PATTERN(t.far.bytes, length, i);
        CHECK_FILLED(t.far.bytes + length, MEMORY_BYTES - length, 0);

        memset(t.local.bytes, 0, MEMORY_BYTES);
        CHECK_EQ(DONE(a, peal_read(a->queue, t.remote, 0, slice(t.local, 0, length), 0, 0)).length, length);
        CHECK_PATTERN(t.local.bytes, length, i);
        CHECK_EQ(nic_counters_of(qp_of(a)).work_requests - before, 2 * ((length + LARGEST - 1) / LARGEST));
    }
    CHECK_EQ(nic_counters_of(qp_of(a)).largest_message, LARGEST);
    EXPECT_NOTHING(a);
}

NIC_TEST(limits, a_split_write_keeps_its_place_and_notifies_once_when_whole)
{
    const struct transfer t = open_with_small_messages(pair);
    const struct peal_slice source = whole(t.local);

    OK(peal_send_copy(a->queue, a->channel, "before", 6, 1, 0));
    OK(peal_submit(a->queue,
                   &(struct peal_op){PEAL_WRITE, PEAL_IMMEDIATE, 2, .remote = t.remote, .slices = &source,
                                     .slice_count = 1, .immediate = 77},
                   1, NULL));
    OK(peal_send_copy(a->queue, a->channel, "after", 5, 3, 0));

    CHECK_EQ(EXPECT(b, PEAL_MESSAGE, 0).length, 6);
    const struct peal_completion event = EXPECT(b, PEAL_MESSAGE, 0);
    CHECK_PATTERN(t.far.bytes, MEMORY_BYTES, 1);
    CHECK_EQ(event.flags, PEAL_WRITTEN | PEAL_HAS_IMMEDIATE);
    CHECK_EQ(event.immediate, 77);
    CHECK_EQ(event.length, MEMORY_BYTES);
    CHECK_EQ(EXPECT(b, PEAL_MESSAGE, 0).length, 5);
    for (uint64_t tag = 1; tag <= 3; tag++)
        CHECK_EQ(NEXT(a).tag, tag);
}

NIC_TEST(limits, a_failed_piece_gives_the_whole_operation_one_completion_with_its_cause)
{
    const unsigned failing[] = {1, 2, PIECES - 1, PIECES};

    for (size_t i = 0; i < 2 * COUNT_OF(failing); i++) {
        const struct transfer t = open_with_small_messages(pair);
        const enum peal_kind kind = i % 2 ? PEAL_READ : PEAL_WRITE;
        OK(nic->fail_request(qp_of(a), failing[i / 2], MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR));
        OK((kind == PEAL_READ ? peal_read : peal_write)(a->queue, t.remote, 0, whole(t.local), 0, 0));
        OK(peal_send_copy(a->queue, a->channel, "after", 5, 0, 0));

        CHECK_EQ(EXPECT(a, kind, -EACCES).flags, PEAL_MAY_ARRIVE);
        EXPECT(a, PEAL_SEND, -ECANCELED);
        EXPECT(a, PEAL_CLOSED, -EACCES);
        EXPECT_NOTHING(a);
        OK(peal_deregister(a->runtime, t.local.region, PATIENCE_NS));
    }
}

NIC_TEST(limits, a_close_between_two_pieces_says_that_part_may_have_arrived)
{
    const struct transfer t = open_with_small_messages(pair);

    end_settle(a);
    nic->pause();
    OK(peal_write(a->queue, t.remote, 0, whole(t.local), 0, 0));
    peal_flush(a->queue);
    nic->settle();
    OK(nic->hold(qp_of(a), NIC_HOLD_WORK));
    OK(peal_disconnect(a->runtime, a->channel, 0));
    nic->resume();

    CHECK_EQ(EXPECT(a, PEAL_WRITE, -ECANCELED).flags, PEAL_MAY_ARRIVE);
    EXPECT(a, PEAL_CLOSED, -ECANCELED);
    CHECK(memcmp(t.far.bytes, t.local.bytes, BYTES_IN_FLIGHT) == 0);
    CHECK_FILLED(t.far.bytes + BYTES_IN_FLIGHT, MEMORY_BYTES - BYTES_IN_FLIGHT, 0);
}

NIC_TEST(limits, a_send_above_the_largest_message_is_refused)
{
    const struct transfer t = open_with_small_messages(pair);

    CHECK_EQ(end_info(a).max_send, LARGEST);
    CHECK_REFUSED(peal_send(a->queue, a->channel, slice(t.local, 0, LARGEST + 1), 0, 0), EMSGSIZE,
                  "too large");
    DONE(a, peal_send(a->queue, a->channel, slice(t.local, 0, LARGEST), 0, 0));
    CHECK_EQ(EXPECT(b, PEAL_MESSAGE, 0).length, LARGEST);
}

NIC_TEST(limits, lists_above_the_gather_limit_are_split_for_writes_and_reads_and_refused_for_sends)
{
    for (uint32_t limit = 1; limit <= 3; limit += 2) {
        struct peal_slice slices[PEAL_SLICES_MAX];
        size_t length = 0;
        CONFIGURE(max_sge, limit);
        const struct transfer t = open_with_small_messages(pair);
        struct peal_op op = {PEAL_WRITE, .remote = t.remote, .slices = slices,
                             .slice_count = PEAL_SLICES_MAX};

        /* Back to front, with an empty slice and one that must be split in its own right. */
        for (size_t i = 0; i < PEAL_SLICES_MAX; i++) {
            const size_t bytes = i == 5 ? LARGEST + 9 : i == 9 ? 0 : 100 + i;
            length += bytes;
            slices[i] = slice(t.local, MEMORY_BYTES - length - i, bytes);
        }
        for (op.kind = PEAL_WRITE; op.kind <= PEAL_READ; op.kind++) {
            CHECK_EQ(DONE(a, peal_submit(a->queue, &op, 1, NULL)).length, length);
            for (size_t i = 0, offset = 0; i < PEAL_SLICES_MAX; offset += slices[i++].length)
                CHECK(memcmp(t.far.bytes + offset, t.local.bytes + slices[i].offset, slices[i].length) == 0);
            pattern_fill(t.far.bytes, length, 2);
        }

        op = (struct peal_op){PEAL_SEND, .channel = a->channel, .slices = slices, .slice_count = limit + 1};
        CHECK_EQ(end_info(a).max_slices, limit);
        CHECK_REFUSED(peal_submit(a->queue, &op, 1, NULL), EINVAL, "slices");
        op.slice_count--;
        DONE(a, peal_submit(a->queue, &op, 1, NULL));
    }
}

NIC_TEST(limits, copies_of_every_size_arrive_with_little_or_no_inline_room)
{
    const uint32_t limits[] = {0, 16, 96};

    for (size_t i = 0; i < COUNT_OF(limits); i++) {
        CONFIGURE(max_inline, limits[i]);
        const struct transfer t = open_with_small_messages(pair);
        CHECK_EQ(end_info(a).max_inline, limits[i]);

        nic->pause();
        for (size_t length = 0; length <= PEAL_COPY_MAX; length++) {
            uint8_t bytes[PEAL_COPY_MAX];
            pattern_fill(bytes, length, length);
            OK(peal_write_copy(a->queue, t.remote, 0, bytes, length, 0, PEAL_QUIET));
            OK(peal_send_copy(a->queue, a->channel, bytes, length, 0, 0));
            memset(bytes, 0, sizeof bytes);
            end_settle(a);

            EXPECT(a, PEAL_SEND, 0);
            const struct peal_completion message = EXPECT(b, PEAL_MESSAGE, 0);
            CHECK_EQ(message.length, length);
            CHECK_PATTERN(message.data, length, length);
            CHECK_PATTERN(t.far.bytes, length, length);
            OK(peal_release(b->queue, &message));
        }
    }
}

NIC_TEST(limits, a_poller_takes_another_completion_queue_when_its_first_is_spoken_for)
{
    enum {
        DEPTH = 100
    };
    const struct pair_options *options =
        PAIR_OPTIONS(.a = {.send_depth = DEPTH, .receive_depth = DEPTH}, .no_events = true);
    struct end near[3], far[3];

    CONFIGURE(max_cqe, 511);
    pair_open(pair, DIRECT_ADAPTIVE, options);
    for (size_t i = 0; i < COUNT_OF(near); i++)
        pair_add_channel(pair, options, &near[i], &far[i]);
    CHECK_EQ(qp_info_of(&near[0]).send_cq_number, qp_info_of(a).send_cq_number);
    CHECK(qp_info_of(&near[1]).send_cq_number != qp_info_of(a).send_cq_number);
    CHECK_EQ(qp_info_of(&near[2]).send_cq_number, qp_info_of(&near[1]).send_cq_number);

    /* Every queue pair fails at once while full, and nobody polls: the NIC would report an overrun. */
    const struct memory local = end_alloc(a, 8, 0);
    const struct memory target = end_alloc(b, 8, REMOTE_ALL);
    for (size_t i = 0; i < COUNT_OF(near); i++) {
        const struct peal_remote remote = end_import(&near[i], target);
        DONE(a, peal_write(a->queue, remote, 0, whole(local), 0, 0));
        OK(nic->hold(qp_of(&near[i]), NIC_HOLD_WORK));
        for (size_t j = 0; j < DEPTH; j++) {
            OK(peal_write(a->queue, remote, 0, whole(local), 0, 0));
            OK(peal_receive(a->queue, near[i].channel, whole(local), 0, 0));
        }
    }
    end_settle(a);
    for (size_t i = 0; i < COUNT_OF(near); i++)
        OK(nic->raise_event(qp_of(&near[i]), IBV_EVENT_QP_FATAL));
    nic->settle();
    for (size_t i = 0; i < COUNT_OF(near) * 2 * DEPTH; i++)
        CHECK_EQ(NEXT(a).status, -ECANCELED);
    EXPECT_NOTHING(a);
}

NIC_TEST(limits, a_channel_that_no_completion_queue_can_hold_is_refused)
{
    struct peal_channel channel;

    CONFIGURE(max_cqe, 511);
    pair_open(pair, DIRECT, NULL);
    CHECK_REFUSED(peal_prepare(a->runtime, PEAL_CHANNEL_OPTIONS(.send_depth = 512), &channel), EINVAL,
                  "completion queue");
    CHECK_DELIVERS(a);
}

static void check_small_transfer(struct end *a, struct transfer t, size_t length)
{
    struct end *b = a->peer;

    pattern_fill(t.local.bytes, length, length);
    const int64_t receive = OK(peal_receive(b->queue, b->channel, slice(t.far, 0, length), 0, 0));
    DONE(a, peal_send(a->queue, a->channel, slice(t.local, 0, length), 0, 0));
    CHECK_EQ(DONE(b, receive).length, length);
    CHECK_PATTERN(t.far.bytes, length, length);

    DONE(a, peal_read(a->queue, t.remote, 0, slice(t.local, 128, length), 0, 0));
    CHECK_PATTERN(t.local.bytes + 128, length, length);
    CHECK_EQ(DONE(a, peal_fetch_add(a->queue, t.remote, 128, 1, 0, 0)).value, length - 1);
}

NIC_TEST(limits, receives_and_reads_small_enough_for_a_cqe_reach_their_buffers_at_both_cqe_sizes)
{
    for (uint32_t cqe_bytes = 64; cqe_bytes <= 128; cqe_bytes *= 2) {
        CHECK_EQ(setenv("MLX5_CQE_SIZE", cqe_bytes == 64 ? "64" : "128", 1), 0);
        pair_reopen(pair, DIRECT, PAIR_OPTIONS(.no_events = true));
        CHECK_EQ(qp_info_of(b).cqe_bytes, cqe_bytes);

        struct transfer t = {end_alloc(a, 256, 0), .far = end_alloc(b, 256, REMOTE_ALL)};
        t.remote = end_import(a, t.far);
        for (size_t length = 1; length <= 65; length++)
            check_small_transfer(a, t, length);

        CHECK(!qp_info_of(b).scatter_to_cqe);
        CHECK_EQ(nic_counters_of(qp_of(b)).scattered_cqes, 0);
    }
}
