/* Operations from one queue to one channel take effect and complete in order, and batching never waits. */
#include "tests/conformance/common.h"

#include <sys/param.h>

/* On shm this mixes operations that finish at once with ones that wait for the peer's poller. */
PAIR_TEST(order, mixed_operations_complete_as_submitted, .a.send_depth = 8)
{
    const struct memory local = end_alloc(a, 8 * KIB, 0);
    const struct peal_remote remotes[] = {end_import(a, end_alloc(b, 8 * KIB, REMOTE_ALL)),
                                          end_import(a, end_alloc(b, 8 * KIB, REMOTE_ALL | PEAL_SHARED))};
    const struct peal_slice half = slice(local, 0, 4 * KIB);
    struct peal_op ops[120];
    int64_t tickets[COUNT_OF(ops)];

    for (size_t i = 0; i < COUNT_OF(ops); i++) {
        ops[i] = (struct peal_op){.kind = MIN(PEAL_SEND + i * 3 % 5, last_kind_up_to(PEAL_COMPARE_SWAP)),
                                  .tag = i};
        if (ops[i].kind == PEAL_SEND)
            ops[i].channel = a->channel;
        else
            ops[i].remote = remotes[i / 3 % 2];
        if (ops[i].kind <= PEAL_READ) {
            ops[i].slices = &half;
            ops[i].slice_count = 1;
        }
    }
    const int64_t last = peal_submit(a->queue, ops, COUNT_OF(ops), tickets);
    CHECK_EQ(last, tickets[COUNT_OF(ops) - 1]);
    for (size_t i = 0; i < COUNT_OF(ops); i++) {
        const struct peal_completion completion = EXPECT(a, ops[i].kind, 0);
        CHECK_EQ(completion.tag, i);
        CHECK_EQ(completion.ticket, tickets[i]);
    }
}

PAIR_TEST(order, each_operation_sees_the_writes_before_it)
{
    for (each_sharing(sharing)) {
        const struct peal_remote remote = end_import(a, end_alloc(b, 8, REMOTE_ALL | sharing));
        const struct memory local = end_alloc(a, 8, 0);

        for (uint64_t value = 1; value <= 20; value++)
            OK(peal_write_copy(a->queue, remote, 0, &value, sizeof value, 0, PEAL_QUIET));
        const int64_t add = test_has_atomics() ? OK(peal_fetch_add(a->queue, remote, 0, 100, 0, 0)) : -1;
        DONE(a, peal_read(a->queue, remote, 0, whole(local), 0, PEAL_FENCE));
        if (test_has_atomics())
            CHECK_EQ(DONE(a, add).value, 20);
        CHECK_EQ(number_at(local.bytes), test_has_atomics() ? 120 : 20);
    }
}

PAIR_TEST(order, a_notified_receiver_sees_all_earlier_writes_whole)
{
    const struct memory source = end_alloc(a, 200 * KIB, 0);
    const struct memory served = end_alloc(b, source.length, PEAL_REMOTE_WRITE);
    const struct memory shared = end_alloc(b, source.length, PEAL_REMOTE_WRITE | PEAL_SHARED);
    const struct peal_remote remotes[] = {end_import(a, served), end_import(a, shared)};

    for (uint32_t round = 0; round < 4; round++) {
        const struct peal_op by_write = {.kind = PEAL_WRITE, .flags = PEAL_IMMEDIATE, .remote = remotes[1]};

        pattern_fill(source.bytes, source.length, round);
        OK(peal_write(a->queue, remotes[round % 2], 0, whole(source), 0, PEAL_QUIET));
        OK(peal_write(a->queue, remotes[1 - round % 2], 0, whole(source), 0, PEAL_QUIET));
        const int64_t last = round < 2 ? send_number(a, 0, 0) : peal_submit(a->queue, &by_write, 1, NULL);

        EXPECT(b, PEAL_MESSAGE, 0);
        CHECK(memcmp(served.bytes, source.bytes, source.length) == 0);
        CHECK(memcmp(shared.bytes, source.bytes, source.length) == 0);
        DONE(a, last);
    }
}

PAIR_TEST(order, a_fenced_send_carries_what_an_earlier_read_fetched)
{
    for (each_sharing(sharing)) {
        const struct memory target = end_alloc(b, 4 * KIB, PEAL_REMOTE_READ | sharing);
        const struct memory local = end_alloc(a, target.length, 0);
        const struct peal_remote remote = end_import(a, target);

        /* A provider may be tempted to copy a short slice into its request, too early. */
        for (size_t size = 8; size <= target.length; size *= 8) {
            pattern_fill(target.bytes, size, size);
            OK(peal_read(a->queue, remote, 0, slice(local, 0, size), 0, PEAL_QUIET));
            DONE(a, peal_send(a->queue, a->channel, slice(local, 0, size), 0, PEAL_FENCE));
            CHECK_PATTERN(EXPECT(b, PEAL_MESSAGE, 0).data, size, size);
        }
    }
}

PAIR_TEST(order, a_fenced_write_does_not_overtake_a_read)
{
    for (each_sharing(sharing)) {
        const struct memory target = end_alloc(b, 300 * KIB, REMOTE_ALL | sharing);
        const struct memory local = end_alloc(a, target.length, 0);
        const struct peal_remote remote = end_import(a, target);
        const uint64_t zero = 0;

        pattern_fill(target.bytes, target.length, 1);
        OK(peal_read(a->queue, remote, 0, whole(local), 0, PEAL_QUIET));
        DONE(a, peal_write_copy(a->queue, remote, target.length - 8, &zero, 8, 0, PEAL_FENCE));
        CHECK_PATTERN(local.bytes, local.length, 1);
        CHECK_DELIVERS(a);
        CHECK_EQ(number_at(target.bytes + target.length - 8), 0);
    }
}

PAIR_TEST(order, a_write_waits_behind_a_send_that_has_no_credit, .no_events = true)
{
    const struct memory target = end_alloc(b, 8, REMOTE_ALL | PEAL_SHARED);
    const struct peal_remote remote = end_import(a, target);

    OK(send_number(a, 1, 0));
    if (test_has_atomics())
        OK(peal_fetch_add(a->queue, remote, 0, 1, 0, 0));
    OK(peal_write_copy(a->queue, remote, 0, "x", 1, 0, 0));
    EXPECT_NOTHING(a);
    CHECK_EQ(number_at(target.bytes), 0);
    post_number_receives(b, 1);
    EXPECT(a, PEAL_SEND, 0);
    if (test_has_atomics())
        EXPECT(a, PEAL_FETCH_ADD, 0);
    EXPECT(a, PEAL_WRITE, 0);
}

PAIR_TEST(order, a_lone_operation_goes_out_on_its_flush_and_not_before)
{
    struct end receiver = alone(b);

    CHECK_DELIVERS(a);
    OK(send_number(a, 1, PEAL_QUIET));
    EXPECT_NOTHING(&receiver);
    peal_flush(a->queue);
    EXPECT_NUMBER(&receiver, 1);
}

PAIR_TEST(order, operations_flushed_together_share_a_doorbell)
{
    const struct peal_remote remote = end_import(a, end_alloc(b, 8, PEAL_REMOTE_WRITE));

    /* The first credits are requests too. */
    DONE(a, peal_write_copy(a->queue, remote, 0, "x", 1, 0, 0));
    end_idle(a, GLANCE_NS);
    const struct peal_channel_info before = end_info(a);

    for (int i = 0; i < 16; i++)
        OK(peal_write_copy(a->queue, remote, 0, "x", 1, 0, 0));
    for (int i = 0; i < 16; i++)
        EXPECT(a, PEAL_WRITE, 0);
    end_idle(a, GLANCE_NS);
    CHECK_EQ(end_info(a).work_requests - before.work_requests, 16);
    CHECK_EQ(end_info(a).doorbells - before.doorbells, 1);
    CHECK(end_info(a).cqes > before.cqes);
    CHECK(end_poller_info(a).batches[4] >= 1);
}
