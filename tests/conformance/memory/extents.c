/* A region of several extents behaves as one run of bytes, on either side of an operation. */
#include "tests/conformance/common.h"

enum {
    READ_WRITE = PEAL_REMOTE_READ | PEAL_REMOTE_WRITE
};

/* Under an indirect key, an operation across extents is one work request. */
static bool is_split(const struct end *end, const struct scattered *scattered)
{
    return end_region_info(end, scattered->memory.region).keyed_length < scattered->memory.length;
}

/* Writes some bytes and reads them back, between regions whose extents end in different places. */
static void check_round_trips(struct end *a)
{
    const struct scattered local = end_scatter(a, 40, 50, 0);
    const struct scattered target = end_scatter(a->peer, 3, 700, READ_WRITE);
    const struct peal_remote remote = end_import(a, target.memory);
    const struct {
        size_t from, to, length;
    } cases[] = {{0, 0, 50},   {49, 0, 2},         {0, 699, 2},    {50, 700, 100}, {1999, 2099, 1},
                 {10, 5, 690}, {25, 0, 2000 - 25}, {0, 100, 2000}, {3, 650, 60},   {2000, 2100, 0}};

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const struct peal_slice bytes = slice(local.memory, cases[i].from, cases[i].length);

        scattered_fill(&local, bytes.offset, bytes.length, i);
        scattered_fill(&target, 0, 0, 0);
        OK(peal_write(a->queue, remote, cases[i].to, bytes, 0, 0));
        CHECK_EQ(EXPECT(a, PEAL_WRITE, 0).length, bytes.length);
        CHECK_SCATTERED(&target, cases[i].to, bytes.length, i);

        scattered_fill(&local, 0, 0, 0);
        OK(peal_read(a->queue, remote, cases[i].to, bytes, 0, 0));
        CHECK_EQ(EXPECT(a, PEAL_READ, 0).length, bytes.length);
        CHECK_SCATTERED(&local, bytes.offset, bytes.length, i);
    }
    CHECK_EQ(peal_write(a->queue, remote, 101, whole(local.memory), 0, 0), -ERANGE);
    CHECK_EQ(peal_read(a->queue, remote, 0, slice(local.memory, 1, 2000), 0, 0), -ERANGE);
    EXPECT_NOTHING(a);
    /* Neither can end if a piece has left a hold behind. */
    end_deregister(a, local.memory.region);
    end_deregister(a->peer, target.memory.region);
}

PAIR_TEST(extents, writes_and_reads_cross_them_on_both_sides_under_one_completion)
{
    check_round_trips(a);
}

PAIR_TEST(extents, they_do_so_with_one_segment_to_a_request, .config.max_sge = 1)
{
    check_round_trips(a);
}

PAIR_TEST(extents, more_than_the_sge_limit_are_split_and_notify_once_when_whole, .config.max_sge = 2)
{
    const struct scattered source = end_scatter(a, PEAL_EXTENTS_MAX, 10, 0);
    const struct scattered target = end_scatter(b, 2, 320, PEAL_REMOTE_WRITE);
    const struct peal_slice halves[] = {slice(source.memory, 0, 300), slice(source.memory, 300, 340)};
    const struct peal_op op = {.kind = PEAL_WRITE,
                               .flags = PEAL_IMMEDIATE,
                               .tag = 7,
                               .remote = end_import(a, target.memory),
                               .slices = halves,
                               .slice_count = 2,
                               .immediate = 42};

    scattered_fill(&source, 0, 640, 1);
    OK(peal_submit(a->queue, &op, 1, NULL));
    OK(send_number(a, 8, 0));
    const struct peal_completion event = EXPECT(b, PEAL_MESSAGE, 0);
    CHECK_SCATTERED(&target, 0, 640, 1);
    CHECK(event.flags == (PEAL_HAS_IMMEDIATE | PEAL_WRITTEN) && event.immediate == 42);
    CHECK_EQ(event.length, 640);
    EXPECT_NUMBER(b, 8);

    const struct peal_completion written = EXPECT(a, PEAL_WRITE, 0);
    CHECK(written.tag == 7 && written.length == 640);
    EXPECT(a, PEAL_SEND, 0);
    if (is_split(a, &source))
        CHECK(end_info(a).work_requests > PEAL_EXTENTS_MAX / 2);
}

PAIR_TEST(extents, a_copied_write_crosses_them)
{
    const struct scattered target = end_scatter(b, 8, 40, PEAL_REMOTE_WRITE);
    uint8_t bytes[PEAL_COPY_MAX];

    pattern_fill(bytes, sizeof bytes, 1);
    DONE(a, peal_write_copy(a->queue, end_import(a, target.memory), 39, bytes, sizeof bytes, 0, 0));
    CHECK_SCATTERED(&target, 39, sizeof bytes, 1);
}

PAIR_TEST(extents, a_refused_piece_fails_the_whole_operation_once, .no_events = true, .config.max_sge = 2)
{
    const struct scattered source = end_scatter(a, 20, 10, 0);
    const struct scattered target = end_scatter(b, 4, 50, PEAL_REMOTE_WRITE);
    const struct peal_remote remote = end_import(a, target.memory);

    scattered_fill(&source, 0, 200, 1);
    end_deregister(b, target.memory.region);
    OK(peal_write(a->queue, remote, 0, whole(source.memory), 0, 0));
    OK(peal_write(a->queue, remote, 0, whole(source.memory), 1, 0));
    CHECK_EQ(EXPECT(a, PEAL_WRITE, -EACCES).tag, 0);
    const uint16_t flags = EXPECT(a, PEAL_WRITE, -ECANCELED).flags;
    CHECK(flags == PEAL_NEVER_SENT || (flags == PEAL_MAY_ARRIVE && !is_split(a, &source)));
    EXPECT_NOTHING(a);
    CHECK_SCATTERED(&target, 0, 0, 0);
    end_deregister(a, source.memory.region);
}

PAIR_TEST(extents, sends_and_receives_span_as_many_as_they_may_have_slices, .no_events = true,
          .config.max_sge = 3)
{
    NEEDS_SLICES(3);
    const struct scattered source = end_scatter(a, 5, 100, 0);
    const struct scattered inbox = end_scatter(b, 5, 90, 0);

    CHECK_REFUSED(peal_send(a->queue, a->channel, slice(source.memory, 99, 202), 0, 0), EINVAL, "send_sge");
    CHECK_REFUSED(peal_receive(b->queue, b->channel, slice(inbox.memory, 90, 271), 0, 0), EINVAL,
                  "receive_sge");
    scattered_fill(&source, 150, 250, 1);
    OK(peal_receive(b->queue, b->channel, slice(inbox.memory, 90, 270), 0, 0));
    DONE(a, peal_send(a->queue, a->channel, slice(source.memory, 150, 250), 0, 0));
    CHECK_EQ(EXPECT(b, PEAL_RECEIVE, 0).length, 250);
    CHECK_SCATTERED(&inbox, 90, 250, 1);
    end_deregister(a, source.memory.region);
    end_deregister(b, inbox.memory.region);
}

PAIR_TEST(extents, an_atomic_finds_its_word_in_any)
{
    NEEDS_ATOMICS();
    const struct scattered target = end_scatter(b, 3, 32, PEAL_REMOTE_ATOMIC);
    const struct peal_remote remote = end_import(a, target.memory);

    for (uint64_t offset = 0; offset < target.memory.length; offset += 8) {
        CHECK_EQ(DONE(a, peal_fetch_add(a->queue, remote, offset, offset + 1, 0, 0)).value, 0);
        CHECK_EQ(number_at(scattered_at(&target, offset)), offset + 1);
    }
}

PAIR_TEST(extents, a_long_descriptor_tells_its_length_first)
{
    const struct peal_region region = end_scatter(b, PEAL_EXTENTS_MAX, 8, PEAL_REMOTE_READ).memory.region;
    const int length = OK(peal_export(b->runtime, region, NULL, 0));
    uint8_t descriptor[LONG_DESCRIPTOR_BYTES];
    struct peal_remote remote;

    CHECK_EQ(end_region_info(b, region).extent_count, PEAL_EXTENTS_MAX);
    CHECK(length > PEAL_DESCRIPTOR_MAX);
    CHECK_EQ(peal_export(b->runtime, region, descriptor, length - 1), -ENOSPC);
    CHECK_EQ(peal_export(b->runtime, region, descriptor, length), length);
    CHECK_EQ(peal_import(a->runtime, a->channel, descriptor, length - 1, &remote), -EBADMSG);
    OK(peal_import(a->runtime, a->channel, descriptor, length, &remote));
}

PAIR_TEST(extents, a_bad_list_is_refused_and_leaves_nothing_behind, .config.max_regions = 1)
{
    uint8_t *bytes = test_map(KIB);
    struct peal_extent extents[PEAL_EXTENTS_MAX + 1] = {{.address = bytes, .length = 32},
                                                        {.address = bytes + 64, .length = 24}};
    struct peal_region region;

#define OPEN(...) peal_region_open(a->runtime, PEAL_REGION_OPTIONS(.extents = extents, __VA_ARGS__), &region)
    CHECK_REFUSED(OPEN(.extent_count = 0), EINVAL, "extent_count");
    CHECK_REFUSED(OPEN(.extent_count = PEAL_EXTENTS_MAX + 1), EINVAL, "extent_count");
    CHECK_REFUSED(OPEN(.extent_count = 2, .allocate = 8), EINVAL, "allocate");
    CHECK_REFUSED(OPEN(.extent_count = 2, .flags = PEAL_REMOTE_ATOMIC), EINVAL, "extent 1 is not aligned");
    CHECK_REFUSED(OPEN(.extent_count = 2, .flags = PEAL_REMOTE_READ | PEAL_SHARED), EINVAL, "PEAL_SHARED");
    extents[2] = (struct peal_extent){.address = bytes};
    CHECK_REFUSED(OPEN(.extent_count = 3), EINVAL, "0 bytes");
    extents[2] = (struct peal_extent){.length = 8, .dmabuf_fd = -1};
    CHECK_REFUSED(OPEN(.extent_count = 3), EINVAL, "extent 2");
    extents[2] = (struct peal_extent){.address = (void *)8, .length = 8};
    CHECK_REFUSED(OPEN(.extent_count = 3), EFAULT, "mapped");
    OK(OPEN(.extent_count = 2));
#undef OPEN
}

PAIR_TEST(extents, split_writes_among_whole_ones_each_notify_of_their_own_length)
{
    const struct scattered target = end_scatter(b, 2, 4096, PEAL_REMOTE_WRITE);
    const struct memory source = end_alloc(a, 8192, 0);
    const struct peal_remote remote = end_import(a, target.memory);
    const uint64_t lengths[] = {5000, 904, 8192, 4097, 0, 4096, 6000};

    for (uint32_t i = 0; i < 30 * COUNT_OF(lengths); i++) {
        const struct peal_slice bytes = slice(source, 0, lengths[i % COUNT_OF(lengths)]);
        OK(peal_submit(a->queue,
                       &(struct peal_op){PEAL_WRITE, PEAL_IMMEDIATE | PEAL_QUIET, .remote = remote,
                                         .slices = &bytes, .slice_count = 1, .immediate = i},
                       1, NULL));
    }
    for (uint32_t i = 0; i < 30 * COUNT_OF(lengths); i++) {
        const struct peal_completion event = EXPECT(b, PEAL_MESSAGE, 0);
        CHECK_EQ(event.immediate, i);
        CHECK_EQ(event.length, lengths[i % COUNT_OF(lengths)]);
        OK(peal_release(b->queue, &event));
    }
}
