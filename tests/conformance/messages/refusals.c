/* A bad operation is refused at submit with its cause. Nothing of it is sent, and the channel goes on. */
#include "tests/conformance/common.h"

static void check_unharmed(struct end *a)
{
    CHECK_DELIVERS(a);
    EXPECT_NOTHING(a);
    CHECK_EQ(end_info(a).state, PEAL_CHANNEL_CONNECTED);
}

PAIR_TEST(refusals, ranges_out_of_bounds, .a.flags = PEAL_OWN_RECEIVES)
{
    static const struct {
        uint64_t offset, length;
    } ranges[] = {{0, 101},       {100, 1}, {99, 2}, {101, 1}, {UINT64_MAX, 2}, {UINT64_MAX - 7, 8},
                  {1ULL << 32, 1}};
    const struct memory small = end_alloc(a, 100, 0);
    const struct memory large = end_alloc(a, 200, 0);
    const struct peal_remote narrow = end_import(a, end_alloc(b, 100, REMOTE_ALL));
    const struct peal_remote wide = end_import(a, end_alloc(b, 200, REMOTE_ALL));

    for (size_t i = 0; i < COUNT_OF(ranges); i++) {
        const uint64_t offset = ranges[i].offset;
        const struct peal_slice bad = slice(small, offset, ranges[i].length);
        const struct peal_slice good = slice(large, 0, ranges[i].length);

        CHECK_REFUSED(peal_send(a->queue, a->channel, bad, 0, 0), ERANGE, "region");
        CHECK_EQ(peal_receive(a->queue, a->channel, bad, 0, 0), -ERANGE);
        CHECK_EQ(peal_write(a->queue, wide, 0, bad, 0, 0), -ERANGE);
        CHECK_EQ(peal_read(a->queue, wide, 0, bad, 0, 0), -ERANGE);
        CHECK_REFUSED(peal_write(a->queue, narrow, offset, good, 0, 0), ERANGE, "offset");
        CHECK_EQ(peal_read(a->queue, narrow, offset, good, 0, 0), -ERANGE);
        CHECK_EQ(peal_write_copy(a->queue, narrow, offset, large.bytes, good.length, 0, 0), -ERANGE);
    }
    CHECK_EQ(peal_write(a->queue, wide, 0, slice(small, 2, UINT64_MAX), 0, 0), -ERANGE);
    if (test_has_atomics()) {
        CHECK_EQ(peal_fetch_add(a->queue, narrow, 96, 1, 0, 0), -ERANGE);
        CHECK_EQ(peal_compare_swap(a->queue, narrow, UINT64_MAX - 7, 0, 1, 0, 0), -ERANGE);
    }
    DONE(a, peal_write(a->queue, narrow, 0, whole(small), 0, 0));
    check_unharmed(a);
}

PAIR_TEST(refusals, a_remote_without_the_right)
{
    const struct memory local = end_alloc(a, 8, 0);

    for (each_sharing(sharing)) {
        for (uint32_t right = PEAL_REMOTE_READ;
             right <= (test_has_atomics() ? PEAL_REMOTE_ATOMIC : PEAL_REMOTE_WRITE); right <<= 1) {
            const struct peal_remote remote = end_import(a, end_alloc(b, 8, right | sharing));
            const struct {
                uint32_t needs;
                int64_t result;
            } tries[] = {
                {PEAL_REMOTE_READ, peal_read(a->queue, remote, 0, whole(local), 0, 0)},
                {PEAL_REMOTE_WRITE, peal_write(a->queue, remote, 0, whole(local), 0, 0)},
                {PEAL_REMOTE_WRITE, peal_write_copy(a->queue, remote, 0, "x", 1, 0, 0)},
                {PEAL_REMOTE_ATOMIC, peal_fetch_add(a->queue, remote, 0, 1, 0, 0)},
                {PEAL_REMOTE_ATOMIC, peal_compare_swap(a->queue, remote, 0, 0, 1, 0, 0)},
            };

            for (size_t i = 0; i < COUNT_OF(tries); i++) {
                if (tries[i].needs == right)
                    DONE(a, tries[i].result);
                else
                    CHECK_EQ(tries[i].result, -EACCES);
            }
        }
    }
    check_unharmed(a);
}

PAIR_TEST(refusals, a_read_only_destination, .a.flags = PEAL_OWN_RECEIVES)
{
    static uint8_t bytes[8];
    const struct peal_remote remote = end_import(a, end_alloc(b, 8, PEAL_REMOTE_READ));
    struct peal_region region;

    OK(peal_register(a->runtime, bytes, sizeof bytes, PEAL_READ_ONLY, &region));
    CHECK_REFUSED(peal_read(a->queue, remote, 0, peal_slice_of(region, 0, 8), 0, 0), EACCES, "read");
    CHECK_EQ(peal_receive(a->queue, a->channel, peal_slice_of(region, 0, 8), 0, 0), -EACCES);
    check_unharmed(a);
}

PAIR_TEST(refusals, too_large_to_copy_or_to_send, .b.receive_size = 128)
{
    const struct memory local = end_alloc(a, KIB, 0);
    const struct peal_remote remote = end_import(a, end_alloc(b, KIB, PEAL_REMOTE_WRITE));
    const struct peal_slice halves[] = {slice(local, 0, 100), slice(local, 100, 29)};
    const struct peal_op gathered = {
        .kind = PEAL_SEND, .channel = a->channel, .slices = halves, .slice_count = 2};

    CHECK_EQ(end_info(a).max_send, 128);
    CHECK_REFUSED(peal_send_copy(a->queue, a->channel, local.bytes, PEAL_COPY_MAX + 1, 0, 0), EMSGSIZE,
                  "128");
    CHECK_REFUSED(peal_write_copy(a->queue, remote, 0, local.bytes, PEAL_COPY_MAX + 1, 0, 0), EMSGSIZE,
                  "256");
    CHECK_REFUSED(peal_send_copy(a->queue, a->channel, local.bytes, 129, 0, 0), EMSGSIZE, "128");
    CHECK_EQ(peal_send(a->queue, a->channel, slice(local, 0, 129), 0, 0), -EMSGSIZE);
    CHECK_EQ(peal_submit(a->queue, &gathered, 1, NULL), test_max_slices() > 1 ? -EMSGSIZE : -EINVAL);
    check_unharmed(a);
}

PAIR_TEST(refusals, a_misaligned_atomic)
{
    NEEDS_ATOMICS();
    const struct memory target = end_alloc(b, 64, REMOTE_ALL);
    const struct peal_remote remote = end_import(a, target);
    struct memory shifted = {.bytes = target.bytes + 4, .length = 32};

    for (uint64_t offset = 1; offset < 8; offset++) {
        CHECK_REFUSED(peal_fetch_add(a->queue, remote, offset, 1, 0, 0), EINVAL, "align");
        CHECK_EQ(peal_compare_swap(a->queue, remote, offset, 0, 1, 0, 0), -EINVAL);
    }
    /* It is the address that must be aligned, not the offset. */
    OK(peal_register(b->runtime, shifted.bytes, shifted.length, REMOTE_ALL, &shifted.region));
    const struct peal_remote odd = end_import(a, shifted);
    CHECK_EQ(peal_fetch_add(a->queue, odd, 0, 1, 0, 0), -EINVAL);
    DONE(a, peal_fetch_add(a->queue, odd, 4, 1, 0, 0));
    CHECK_EQ(number_at(target.bytes + 8), 1);
    check_unharmed(a);
}

PAIR_TEST(refusals, atomics_from_the_wrong_kind_of_agent)
{
    NEEDS_ATOMICS();
    const struct peal_channel_options local = {.flags = PEAL_SAME_HOST};
    const struct memory for_cpus = end_alloc(b, 8, REMOTE_ALL | PEAL_CPU_ATOMICS);
    const struct memory for_nic = end_alloc(b, 8, REMOTE_ALL);
    struct end shm_a;
    struct end shm_b;

    pair_add_channel(pair, PAIR_OPTIONS(.a = local, .b = local), &shm_a, &shm_b);
    DONE(&shm_a, peal_fetch_add(a->queue, end_import(&shm_a, for_cpus), 0, 1, 0, 0));
    DONE(a, peal_fetch_add(a->queue, end_import(a, for_nic), 0, 1, 0, 0));
    if (test_on_rc()) {
        CHECK_REFUSED(peal_fetch_add(a->queue, end_import(a, for_cpus), 0, 1, 0, 0), EOPNOTSUPP, "atomic");
        CHECK_EQ(peal_fetch_add(a->queue, end_import(&shm_a, for_nic), 0, 1, 0, 0), -EOPNOTSUPP);
    }
    check_unharmed(a);
}

PAIR_TEST(refusals, malformed_operations, .a.flags = PEAL_OWN_RECEIVES)
{
    const struct peal_channel channel = a->channel;
    const struct peal_remote remote = end_import(a, end_alloc(b, 64, REMOTE_ALL));
    const struct memory local = end_alloc(a, 64, 0);
    struct peal_slice slices[PEAL_TRANSFER_SLICES_MAX + 1];

    for (size_t i = 0; i < COUNT_OF(slices); i++)
        slices[i] = slice(local, i % local.length, 1);
    const struct peal_op ops[] = {
        {.kind = 0, .channel = channel},
        {.kind = PEAL_RECEIVE + 1, .channel = channel},
        {.kind = PEAL_MESSAGE, .channel = channel},
        {.kind = PEAL_SEND, .channel = channel, .flags = PEAL_INVALIDATE << 1},
        {.kind = PEAL_SEND, .channel = channel, .length = 1},
        {.kind = PEAL_SEND, .channel = channel, .slice_count = 1},
        {.kind = PEAL_SEND, .channel = channel, .reserved[0] = 1},
        {.kind = PEAL_WINDOW_OPEN, .channel = channel, .slices = slices, .slice_count = 1},
        {.kind = PEAL_SEND, .channel = channel, .flags = PEAL_IMMEDIATE | PEAL_INVALIDATE},
        {.kind = PEAL_WRITE, .remote = remote, .flags = PEAL_INVALIDATE},
        {.kind = PEAL_SEND, .channel = channel, .length = 1, .slices = slices, .slice_count = 1},
        {.kind = PEAL_WRITE, .remote = remote, .data = "x", .length = 1, .slices = slices, .slice_count = 1},
        {.kind = PEAL_SEND, .channel = channel, .slices = slices, .slice_count = end_info(a).max_slices + 1},
        {.kind = PEAL_WRITE, .remote = remote, .slices = slices, .slice_count = COUNT_OF(slices)},
        {.kind = PEAL_READ, .remote = remote, .data = "x", .length = 1},
        {.kind = PEAL_READ, .remote = remote, .flags = PEAL_IMMEDIATE},
        {.kind = PEAL_FETCH_ADD, .remote = remote, .flags = PEAL_IMMEDIATE},
        {.kind = PEAL_FETCH_ADD, .remote = remote, .slices = slices, .slice_count = 1},
        {.kind = PEAL_RECEIVE, .channel = channel, .data = "x", .length = 1},
        {.kind = PEAL_RECEIVE, .channel = channel, .flags = PEAL_QUIET},
        {.kind = PEAL_RECEIVE, .channel = channel, .flags = PEAL_FENCE},
        {.kind = PEAL_RECEIVE, .channel = channel, .flags = PEAL_IMMEDIATE},
    };

    for (size_t i = 0; i < COUNT_OF(ops); i++) {
        const int64_t result = peal_submit(a->queue, &ops[i], 1, NULL);
        if (result != -EINVAL)
            FAIL("malformed operation %zu gave %lld", i, (long long)result);
    }
    CHECK_EQ(peal_submit(a->queue, ops, 0, NULL), -EINVAL);
    CHECK_EQ(peal_submit(a->queue, NULL, 1, NULL), -EINVAL);
    CHECK_EQ(peal_send_copy(a->queue, channel, NULL, 1, 0, 0), -EINVAL);
    CHECK_EQ(peal_send_copy(a->queue, channel, "x", 1, 0, PEAL_IMMEDIATE), -EINVAL);
    CHECK_EQ(peal_receive(a->queue, channel, slices[0], 0, PEAL_QUIET), -EINVAL);
    CHECK_REFUSED(peal_receive(b->queue, b->channel, whole(end_alloc(b, 8, 0)), 0, 0), EINVAL, "receive");
    check_unharmed(a);
}

PAIR_TEST(refusals, handles_that_were_never_made)
{
    static const uint64_t ids[] = {0, UINT64_MAX, UINT32_MAX, UINT64_C(0xdeadbeef00000000)};
    struct peal_channel_info info = {.size = sizeof info};

    for (size_t i = 0; i < COUNT_OF(ids); i++) {
        const struct peal_channel channel = {ids[i]};
        const struct peal_region region = {ids[i]};
        const struct peal_remote remote = {ids[i]};

        CHECK_EQ(peal_send_copy(a->queue, channel, "x", 1, 0, 0), -ENOTCONN);
        CHECK_EQ(peal_disconnect(a->runtime, channel, 0), -ENOTCONN);
        CHECK_EQ(peal_channel_info(a->runtime, channel, &info), -ENOTCONN);
        CHECK_EQ(peal_send(a->queue, a->channel, peal_slice_of(region, 0, 1), 0, 0), -ESTALE);
        CHECK_EQ(peal_deregister(a->runtime, region, 0), -ESTALE);
        CHECK_EQ(peal_write_copy(a->queue, remote, 0, "x", 1, 0, 0), -ESTALE);
        CHECK_EQ(peal_unimport(a->runtime, remote), -ESTALE);
    }
    check_unharmed(a);
}

PAIR_TEST(refusals, several_operations_go_all_or_none, .config.queue_depth = 64, .queue.channel_cap = 8)
{
    struct end other_a;
    struct end other_b;
    struct peal_op ops[65];

    pair_add_channel(pair, PAIR_OPTIONS(.no_events = true), &other_a, &other_b);
    for (size_t i = 0; i < COUNT_OF(ops); i++)
        ops[i] =
            (struct peal_op){.kind = PEAL_SEND, .channel = i % 2 ? other_a.channel : a->channel, .tag = i};
    CHECK_EQ(peal_submit(a->queue, ops, 65, NULL), -E2BIG);
    CHECK_EQ(peal_submit(a->queue, ops, 18, NULL), -E2BIG);

    ops[4].data = ops;
    ops[4].length = DEFAULT_RECEIVE_SIZE + 1;
    CHECK_EQ(peal_submit(a->queue, ops, 8, NULL), -EMSGSIZE);
    ops[4].length = 0;

    /* One send that has no credit leaves its channel room for seven more. */
    OK(send_number(&other_a, 0, 0));
    CHECK_EQ(peal_submit(a->queue, ops, 16, NULL), -EAGAIN);
    EXPECT_NOTHING(b);

    OK(peal_submit(a->queue, ops, 15, NULL));
    for (uint64_t tag = 0; tag < 15; tag += 2)
        CHECK_EQ(EXPECT(a, PEAL_SEND, 0).tag, tag);
    post_number_receives(&other_b, 8);
    CHECK_EQ(EXPECT(a, PEAL_SEND, 0).length, 8);
    for (uint64_t tag = 1; tag < 15; tag += 2)
        CHECK_EQ(EXPECT(a, PEAL_SEND, 0).tag, tag);
}
