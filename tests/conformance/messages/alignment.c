/* Receive buffers that are aligned on request, as O_DIRECT needs them. */
#include "tests/conformance/common.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

enum {
    DEPTH = 4,
    BLOCK_BYTES = 4 * KIB,
    HEADER_BYTES = 72,
};

/* Holds a full message in each of several buffers at once, so that an overlap would show. */
static void check_buffers(struct end *sender, size_t size, size_t alignment, size_t header)
{
    const struct memory source = end_alloc(sender, size, 0);
    struct peal_completion messages[DEPTH];

    for (uint64_t i = 0; i < DEPTH; i++) {
        pattern_fill(source.bytes, size, i);
        DONE(sender, peal_send(sender->queue, sender->channel, whole(source), 0, 0));
        messages[i] = EXPECT(sender->peer, PEAL_MESSAGE, 0);
    }
    for (uint64_t i = 0; i < DEPTH; i++) {
        CHECK_EQ(((uintptr_t)messages[i].data + header) % alignment, 0);
        CHECK_PATTERN(messages[i].data, size, i);
        OK(peal_release(sender->peer->queue, &messages[i]));
    }
}

PAIR_TEST(alignment, the_byte_behind_the_header_is_aligned_in_every_buffer)
{
    const struct peal_channel_options shapes[] = {
        {.receive_size = BLOCK_BYTES, .receive_alignment = BLOCK_BYTES},
        {.receive_size = HEADER_BYTES + 512, .receive_alignment = 512, .receive_header = HEADER_BYTES},
        {.receive_size = 256, .receive_alignment = 128, .receive_header = 131},
        {.receive_size = 8, .receive_alignment = 1024},
    };

    for (const struct peal_channel_options *shape = shapes; shape < shapes + COUNT_OF(shapes); shape++) {
        struct pair_options options = {.b = *shape};
        struct end near, far;

        options.b.receive_depth = DEPTH;
        if (!test_has_own_buffers()) {
            options.b.size = sizeof options.b;
            options.b.queue = b->queue;
            CHECK_REFUSED(peal_prepare(b->runtime, &options.b, &far.channel), EINVAL, "receive_alignment");
            continue;
        }
        pair_add_channel(pair, &options, &near, &far);
        check_buffers(&near, shape->receive_size, shape->receive_alignment, shape->receive_header);
    }
}

PAIR_TEST(alignment, the_runtimes_is_the_default_and_holds_for_its_pool,
          .config = {.receive_size = HEADER_BYTES + BLOCK_BYTES,
                     .receive_alignment = BLOCK_BYTES,
                     .receive_header = HEADER_BYTES,
                     .pool_buffers = 64,
                     .close_timeout_ns = GLANCE_NS})
{
    struct end near, far;

    check_buffers(a, HEADER_BYTES + BLOCK_BYTES, BLOCK_BYTES, HEADER_BYTES);
    pair_add_channel(pair,
                     PAIR_OPTIONS(.a.transport.qp_type = PEAL_QP_RC,
                                  .b = {.receive_header = PEAL_ZERO, .transport.qp_type = PEAL_QP_RC}),
                     &near, &far);
    check_buffers(&near, BLOCK_BYTES, BLOCK_BYTES, 0);
    if (!test_has_pools())
        return;
    pair_add_channel(pair, PAIR_OPTIONS(.b.flags = PEAL_SHARED_POOL), &near, &far);
    check_buffers(&near, HEADER_BYTES + BLOCK_BYTES, BLOCK_BYTES, HEADER_BYTES);
    CHECK_REFUSED(
        peal_prepare(b->runtime,
                     PEAL_CHANNEL_OPTIONS(.flags = PEAL_SHARED_POOL, .queue = b->queue, .receive_header = 8),
                     &far.channel),
        EINVAL, "receive_header 8");
}

PAIR_TEST(alignment, one_that_cannot_be_had_is_refused_by_name)
{
    const uint32_t alignments[] = {32, 520, 2 * BLOCK_BYTES};
    struct peal_channel channel;

    for (size_t i = 0; i < COUNT_OF(alignments); i++)
        CHECK_REFUSED(
            peal_prepare(b->runtime, PEAL_CHANNEL_OPTIONS(.receive_alignment = alignments[i]), &channel),
            EINVAL, "receive_alignment");
}

static int direct_file;

static void open_direct_file(void)
{
    direct_file = open(P_tmpdir, O_TMPFILE | O_RDWR | O_DIRECT | O_CLOEXEC, 0600);
    NEEDS(direct_file >= 0, "the temporary folder has no O_DIRECT");
}

TestSuite(o_direct, .init = open_direct_file);

PAIR_TEST(o_direct, a_message_goes_to_a_file_with_no_copy,
          .config = {.receive_size = HEADER_BYTES + BLOCK_BYTES,
                     .receive_alignment = BLOCK_BYTES,
                     .receive_header = HEADER_BYTES})
{
    const struct memory source = end_alloc(a, HEADER_BYTES + BLOCK_BYTES, 0);
    const struct memory stored = end_alloc(b, BLOCK_BYTES, 0);

    pattern_fill(source.bytes + HEADER_BYTES, BLOCK_BYTES, 5);
    DONE(a, peal_send(a->queue, a->channel, whole(source), 0, 0));
    const uint8_t *message = EXPECT(b, PEAL_MESSAGE, 0).data;
    CHECK_EQ(pwrite(direct_file, message + HEADER_BYTES, BLOCK_BYTES, 0), BLOCK_BYTES);
    CHECK_EQ(pread(direct_file, stored.bytes, BLOCK_BYTES, 0), BLOCK_BYTES);
    CHECK_PATTERN(stored.bytes, BLOCK_BYTES, 5);
}
