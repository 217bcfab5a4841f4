/* Writes, reads and atomics, on regions that are mapped and on regions that are served. */
#include "tests/conformance/common.h"

PAIR_TEST(one_sided, a_copied_write_of_any_size_frees_its_buffer_on_return, .a.send_depth = 16,
          .queue.channel_cap = PEAL_COPY_MAX + 1)
{
    const size_t stride = PEAL_COPY_MAX + 1;
    uint8_t bytes[PEAL_COPY_MAX];

    for (each_sharing(sharing)) {
        const struct memory target = end_alloc(b, stride * stride, PEAL_REMOTE_WRITE | sharing);
        const struct peal_remote remote = end_import(a, target);

        for (size_t size = 0; size <= PEAL_COPY_MAX; size++) {
            pattern_fill(bytes, size, size);
            OK(peal_write_copy(a->queue, remote, size * stride, bytes, size, 0, 0));
            memset(bytes, 0, sizeof bytes);
        }
        for (size_t size = 0; size <= PEAL_COPY_MAX; size++)
            CHECK_EQ(EXPECT(a, PEAL_WRITE, 0).length, size);
        /* Only a message tells the target that it may look. */
        CHECK_DELIVERS(a);
        for (size_t size = 0; size <= PEAL_COPY_MAX; size++) {
            CHECK_PATTERN(target.bytes + size * stride, size, size);
            CHECK_FILLED(target.bytes + size * stride + size, stride - size, 0);
        }
    }
}

/* Writes `size` bytes at odd offsets, and reads them back with the byte on each side. */
static void check_round_trip(struct end *a, struct memory local, struct memory target,
                             struct peal_remote remote, size_t size)
{
    memset(target.bytes, 0, size + 8);
    pattern_fill(local.bytes + 1, size, size);
    CHECK_EQ(DONE(a, peal_write(a->queue, remote, 7, slice(local, 1, size), 0, 0)).length, size);

    memset(local.bytes, 0xee, size + 4);
    const struct peal_completion read =
        DONE(a, peal_read(a->queue, remote, 6, slice(local, 1, size + 2), 0, 0));
    CHECK_EQ(read.kind, PEAL_READ);
    CHECK_EQ(read.length, size + 2);
    CHECK_EQ(read.channel.id, a->channel.id);
    CHECK_PATTERN(local.bytes + 2, size, size);
    CHECK_EQ(local.bytes[1] | local.bytes[size + 2], 0);
    CHECK_EQ(local.bytes[0] & local.bytes[size + 3], 0xee);
    CHECK(memcmp(target.bytes + 7, local.bytes + 2, size) == 0);
}

PAIR_TEST(one_sided, writes_and_reads_move_exactly_their_bytes_at_every_boundary)
{
    const struct memory local = end_alloc(a, 128 * KIB, 0);

    for (each_sharing(sharing)) {
        const struct memory target = end_alloc(b, local.length, REMOTE_ALL | sharing);
        const struct peal_remote remote = end_import(a, target);

        for (each_boundary(size, 64 * KIB))
            check_round_trip(a, local, target, remote, size);
    }
}

/* Larger than any shm ring and than Soft-RoCE's largest message. */
PAIR_TEST(one_sided, a_large_transfer_has_one_completion)
{
    const struct memory local = end_alloc(a, 9 * MIB, 0);

    for (each_sharing(sharing)) {
        const struct memory target = end_alloc(b, local.length, REMOTE_ALL | sharing);

        check_round_trip(a, local, target, end_import(a, target), 8 * MIB + 12345);
        EXPECT_NOTHING(a);
    }
}

/* Writes and reads take PEAL_SLICES_MAX on every device. Slice 3 is empty. */
PAIR_TEST(one_sided, writes_gather_and_reads_scatter)
{
    const struct memory locals[] = {end_alloc(a, 64 * KIB, 0), end_alloc(a, 64 * KIB, 0)};
    struct peal_slice slices[PEAL_SLICES_MAX];

    for (each_sharing(sharing)) {
        const struct memory target = end_alloc(b, 64 * KIB, REMOTE_ALL | sharing);
        struct peal_op op = {.kind = PEAL_WRITE, .remote = end_import(a, target), .offset = 11};
        size_t total = 0;

        for (size_t i = 0; i < PEAL_SLICES_MAX; i++) {
            slices[i] = slice(locals[i % 2], (PEAL_SLICES_MAX - 1 - i) * 4 * KIB, i == 3 ? 0 : 1 + 250 * i);
            pattern_fill(locals[i % 2].bytes + slices[i].offset, slices[i].length, i);
            total += slices[i].length;
        }
        op.slices = slices;
        op.slice_count = PEAL_SLICES_MAX;
        CHECK_EQ(DONE(a, peal_submit(a->queue, &op, 1, NULL)).length, total);

        memset(locals[0].bytes, 0, locals[0].length);
        memset(locals[1].bytes, 0, locals[1].length);
        op.kind = PEAL_READ;
        CHECK_EQ(DONE(a, peal_submit(a->queue, &op, 1, NULL)).length, total);
        for (size_t i = 0, offset = op.offset; i < PEAL_SLICES_MAX; offset += slices[i++].length) {
            const uint8_t *piece = locals[i % 2].bytes + slices[i].offset;
            CHECK_PATTERN(target.bytes + offset, slices[i].length, i);
            CHECK_PATTERN(piece, slices[i].length, i);
            CHECK_EQ(piece[slices[i].length], 0);
        }
    }
}

PAIR_TEST(one_sided, empty_writes_and_reads_complete_and_touch_nothing)
{
    const struct peal_slice nothing = {0};

    for (each_sharing(sharing)) {
        const struct memory target = end_alloc(b, 64, REMOTE_ALL | sharing);
        const struct peal_remote remote = end_import(a, target);
        const struct peal_op notify = {
            .kind = PEAL_WRITE, .flags = PEAL_IMMEDIATE, .remote = remote, .immediate = 5};

        CHECK_EQ(DONE(a, peal_write_copy(a->queue, remote, 0, NULL, 0, 0, 0)).length, 0);
        CHECK_EQ(DONE(a, peal_write(a->queue, remote, 64, nothing, 0, 0)).length, 0);
        CHECK_EQ(DONE(a, peal_read(a->queue, remote, 64, nothing, 0, 0)).length, 0);
        DONE(a, peal_submit(a->queue, &notify, 1, NULL));

        const struct peal_completion event = EXPECT(b, PEAL_MESSAGE, 0);
        CHECK_EQ(event.length, 0);
        CHECK_EQ(event.immediate, 5);
        CHECK_FILLED(target.bytes, target.length, 0);
    }
}

/* The write is far larger than the receive that it uses up. */
PAIR_TEST(one_sided, a_write_with_immediate_data_waits_for_a_receive_and_leaves_it_untouched,
          .no_events = true)
{
    const struct memory source = end_alloc(a, 100 * KIB, 0);
    const struct peal_slice all = whole(source);

    pattern_fill(source.bytes, source.length, 1);
    for (each_sharing(sharing)) {
        const struct memory target = end_alloc(b, source.length, PEAL_REMOTE_WRITE | sharing);
        const struct peal_op op = {.kind = PEAL_WRITE,
                                   .flags = PEAL_IMMEDIATE,
                                   .remote = end_import(a, target),
                                   .slices = &all,
                                   .slice_count = 1,
                                   .immediate = 0x0a0b0c0d};
        const int64_t ticket = OK(peal_submit(a->queue, &op, 1, NULL));

        EXPECT_NOTHING(a);
        const struct memory inbox = post_number_receives(b, 1);
        const struct peal_completion event = EXPECT(b, PEAL_RECEIVE, 0);
        CHECK_PATTERN(target.bytes, target.length, 1);
        CHECK_EQ(event.flags, PEAL_HAS_IMMEDIATE | PEAL_WRITTEN);
        CHECK_EQ(event.immediate, 0x0a0b0c0d);
        CHECK_EQ(event.length, source.length);
        CHECK_FILLED(inbox.bytes, inbox.length, 0);
        DONE(a, ticket);
    }
}

PAIR_TEST(one_sided, atomics_work_in_host_order)
{
    NEEDS_ATOMICS();
    const uint64_t start = UINT64_C(0x0102030405060708);

    for (each_sharing(sharing)) {
        const struct memory target = end_alloc(b, 24, REMOTE_ALL | sharing);
        const struct peal_remote remote = end_import(a, target);

        memcpy(target.bytes + 8, &start, sizeof start);
        const struct peal_completion added = DONE(a, peal_fetch_add(a->queue, remote, 8, 0xff, 0, 0));
        CHECK_EQ(added.kind, PEAL_FETCH_ADD);
        CHECK_EQ(added.value, start);
        CHECK_EQ(number_at(target.bytes + 8), start + 0xff);

        const struct peal_completion missed = DONE(a, peal_compare_swap(a->queue, remote, 8, start, 1, 0, 0));
        CHECK_EQ(missed.kind, PEAL_COMPARE_SWAP);
        CHECK_EQ(missed.value, start + 0xff);
        CHECK_EQ(DONE(a, peal_compare_swap(a->queue, remote, 8, start + 0xff, 7, 0, 0)).value, start + 0xff);
        CHECK_EQ(DONE(a, peal_fetch_add(a->queue, remote, 8, UINT64_MAX, 0, 0)).value, 7);
        CHECK_EQ(number_at(target.bytes + 8), 6);
        CHECK_EQ(number_at(target.bytes) | number_at(target.bytes + 16), 0);
    }
}

PAIR_TEST(one_sided, atomics_from_two_channels_never_see_the_same_value)
{
    NEEDS_ATOMICS();
    enum {
        EACH = 100
    };
    struct end other_a;
    struct end other_b;

    pair_add_channel(pair, NULL, &other_a, &other_b);
    for (each_sharing(sharing)) {
        const struct memory target = end_alloc(b, 8, PEAL_REMOTE_ATOMIC | sharing);
        const struct peal_remote remotes[] = {end_import(a, target), end_import(&other_a, target)};
        bool seen[2 * EACH] = {false};

        for (size_t i = 0; i < COUNT_OF(seen); i++)
            OK(peal_fetch_add(a->queue, remotes[i % 2], 0, 1, 0, 0));
        for (size_t i = 0; i < COUNT_OF(seen); i++) {
            const uint64_t value = EXPECT(a, PEAL_FETCH_ADD, 0).value;
            CHECK(value < COUNT_OF(seen) && !seen[value]);
            seen[value] = true;
        }
        CHECK_EQ(number_at(target.bytes), COUNT_OF(seen));
    }
}

PAIR_TEST(one_sided, reads_beyond_the_read_depth_all_finish)
{
    const struct memory local = end_alloc(a, 100 * KIB, 0);
    const struct memory target = end_alloc(b, local.length, PEAL_REMOTE_READ);
    const struct peal_remote remote = end_import(a, target);

    CHECK(end_info(a).read_depth > 1);
    for (uint64_t i = 0; i < 100; i++) {
        pattern_fill(target.bytes + i * KIB, KIB, i);
        OK(peal_read(a->queue, remote, i * KIB, slice(local, i * KIB, KIB), i, 0));
    }
    for (uint64_t i = 0; i < 100; i++) {
        CHECK_EQ(EXPECT(a, PEAL_READ, 0).tag, i);
        CHECK_PATTERN(local.bytes + i * KIB, KIB, i);
    }
}

/* On shm, requests one way and responses the other share rings that both transfers overflow. */
PAIR_TEST(one_sided, both_ends_read_each_other_at_once)
{
    const struct memory of_a = end_alloc(a, 2 * MIB, PEAL_REMOTE_READ);
    const struct memory of_b = end_alloc(b, 2 * MIB, PEAL_REMOTE_READ);

    pattern_fill(of_a.bytes, MIB, 1);
    pattern_fill(of_b.bytes, MIB, 2);
    const int64_t by_a = peal_read(a->queue, end_import(a, of_b), 0, slice(of_a, MIB, MIB), 0, 0);
    const int64_t by_b = peal_read(b->queue, end_import(b, of_a), 0, slice(of_b, MIB, MIB), 0, 0);
    DONE(a, by_a);
    DONE(b, by_b);
    CHECK_PATTERN(of_a.bytes + MIB, MIB, 2);
    CHECK_PATTERN(of_b.bytes + MIB, MIB, 1);
}

/* A queue's first operation on its own poller takes other code than those that follow. */
PAIR_TEST(one_sided, a_slice_is_checked_as_strictly_after_earlier_transfers)
{
    static uint8_t constant[64];
    const struct memory local = end_alloc(a, 64, 0);
    const struct memory gone = end_alloc(a, 64, 0);
    const struct memory read_only = end_register(a, constant, sizeof constant, PEAL_READ_ONLY);
    const struct peal_remote readable = end_import(a, end_alloc(b, 64, PEAL_REMOTE_READ));
    const struct peal_remote writable = end_import(a, end_alloc(b, 64, PEAL_REMOTE_WRITE));
    const struct peal_remote keyed = peal_remote_of(a->channel, 1);

    end_deregister(a, gone.region);
    DONE(a, peal_write(a->queue, writable, 0, whole(read_only), 0, 0));
    DONE(a, peal_read(a->queue, readable, 0, whole(local), 0, 0));
    CHECK_EQ(peal_read(a->queue, readable, 0, whole(read_only), 0, 0), -EACCES);
    CHECK_EQ(peal_read(a->queue, writable, 0, whole(local), 0, 0), -EACCES);
    CHECK_EQ(peal_write(a->queue, readable, 0, whole(local), 0, 0), -EACCES);
    CHECK_EQ(peal_write(a->queue, writable, 1, whole(local), 0, 0), -ERANGE);
    CHECK_EQ(peal_write(a->queue, writable, UINT64_MAX, whole(local), 0, 0), -ERANGE);
    CHECK_EQ(peal_write(a->queue, keyed, UINT64_MAX, whole(local), 0, 0), -ERANGE);
    CHECK_EQ(peal_write(a->queue, writable, 0, slice(local, 1, 64), 0, 0), -ERANGE);
    CHECK_EQ(peal_write(a->queue, writable, 0, whole(gone), 0, 0), -ESTALE);
    CHECK_EQ(peal_write(a->queue, writable, 0, whole(local), 0, 1U << 20), -EINVAL);
    OK(peal_unimport(a->runtime, writable));
    CHECK_EQ(peal_write(a->queue, writable, 0, whole(local), 0, 0), -ESTALE);
    OK(peal_disconnect(a->runtime, a->channel, 0));
    CHECK_EQ(peal_read(a->queue, readable, 0, whole(local), 0, 0), -ESTALE);
    CHECK_EQ(peal_read(a->queue, keyed, 0, whole(local), 0, 0), -ESTALE);
    end_deregister(a, local.region);
    end_deregister(a, read_only.region);
}
