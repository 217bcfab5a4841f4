/* The peer gets all of what was sent, at every length, and nothing of what was rehearsed or cancelled. */
#include "tests/conformance/common.h"

enum {
    SHORT_LENGTHS = 301,
    BATCH = 23,
};

static const uint32_t longer_lengths[] = {511, 512, 513, 1000, 1024, 2047, 3001, 4095, 4096};

static size_t length_of(uint32_t number)
{
    const size_t index = number % (SHORT_LENGTHS + COUNT_OF(longer_lengths));

    return index < SHORT_LENGTHS ? index : longer_lengths[index - SHORT_LENGTHS];
}

/* Words on both sides of the wrap at 2^32, which a ring's reader might take for a lap or a position. */
static void fill_like_marks(void *bytes, uint32_t number)
{
    uint32_t *words = bytes;

    for (uint32_t i = 0; 4 * i < length_of(number); i++)
        words[i] = number % 3 == 0 ? number % 7 - 3 : number % 3 == 1 ? number + i / 16 : i - number;
}

static void send_lengths(struct end *end, struct memory outbox, uint32_t first, uint32_t count, bool copies)
{
    uint32_t expected[DEFAULT_RECEIVE_SIZE / 4];

    for (uint32_t i = 0; i < count; i++) {
        const size_t offset = (size_t)i * DEFAULT_RECEIVE_SIZE, length = length_of(first + i);
        /* The last one's completion frees the outbox. */
        const uint32_t flags = i + 1 < count ? PEAL_QUIET : 0;

        fill_like_marks(outbox.bytes + offset, first + i);
        OK(copies ? peal_send_copy(end->queue, end->channel, outbox.bytes + offset, length, 0, flags)
                  : peal_send(end->queue, end->channel, slice(outbox, offset, length), 0, flags));
    }
    EXPECT(end, PEAL_SEND, 0);
    for (uint32_t number = first; number < first + count; number++) {
        const struct peal_completion message = EXPECT(end->peer, PEAL_MESSAGE, 0);

        fill_like_marks(expected, number);
        CHECK_EQ(message.length, length_of(number));
        CHECK(memcmp(message.data, expected, message.length) == 0);
        OK(peal_release(end->peer->queue, &message));
    }
}

/* On shm, each of the four ways of sending goes more than once round a ring of 512 KiB. */
PAIR_TEST(sending, every_length_arrives_whole_lap_after_lap)
{
    const uint32_t sweeps = !test_on_nic() ? 9 : 1;
    const uint32_t messages = sweeps * (SHORT_LENGTHS + COUNT_OF(longer_lengths));
    const struct memory outbox = end_alloc(a, (size_t)BATCH * DEFAULT_RECEIVE_SIZE, 0);
    uint32_t number = 0;

    for (int way = 0; way < 4; way++) {
        const uint32_t count = way < 2 ? BATCH : 1;
        for (const uint32_t end = number + messages; number < end; number += count)
            send_lengths(a, outbox, number, count, way % 2);
    }
    EXPECT_NOTHING(b);
}

static void rehearse(struct end *end, struct peal_op op)
{
    op.flags |= PEAL_WARM;
    OK(peal_submit(end->queue, &op, 1, NULL));
    end_step(end);
}

static void rehearse_each_kind(struct end *end, struct memory local, struct peal_remote remote, size_t length)
{
    static const struct peal_masked masked = {.operand = {1}, .mask = {1}};
    const struct peal_slice part = slice(local, 0, length);
    const struct peal_op ops[] = {
        {PEAL_SEND, .channel = end->channel, .data = local.bytes, .length = length},
        {PEAL_SEND, .channel = end->channel, .slices = &part, .slice_count = 1},
        {PEAL_WRITE, .remote = remote, .data = local.bytes, .length = length},
        {PEAL_WRITE, .remote = remote, .slices = &part, .slice_count = 1},
    };

    for (size_t i = 0; i < COUNT_OF(ops); i++) {
        struct peal_op op = ops[i];

        rehearse(end, op);
        op.flags = PEAL_IMMEDIATE;
        rehearse(end, op);
    }
    rehearse(end, (struct peal_op){PEAL_READ, .remote = remote, .slices = &part, .slice_count = 1});
    if (test_has_atomics()) {
        rehearse(end, (struct peal_op){PEAL_FETCH_ADD, .remote = remote, .operand = 1});
        rehearse(end, (struct peal_op){PEAL_COMPARE_SWAP, .remote = remote, .operand = 1});
    }
    for (uint32_t kind = PEAL_MASKED_FETCH_ADD; kind <= PEAL_MASKED_COMPARE_SWAP; kind++)
        if (end_info(end).masked_atomic_sizes & 8)
            rehearse(end, (struct peal_op){kind, .remote = remote, .length = 8, .masked = &masked});
    OK(peal_send_copy(end->queue, end->channel, local.bytes, length, 0, PEAL_WARM));
    OK(peal_send(end->queue, end->channel, part, 0, PEAL_WARM));
    OK(peal_warm(end->queue, end->channel, length));
}

/* The receiver releases nothing, so the real sends need every credit that the channel began with. */
PAIR_TEST(sending, a_rehearsal_of_any_kind_has_no_effect_and_uses_no_credit, .b.receive_depth = 6)
{
    static const size_t lengths[] = {8, 64, 256};
    const struct memory local = end_alloc(a, 256, 0);
    uint64_t sent = 0;

    pattern_fill(local.bytes, local.length, 1);
    for (each_sharing(sharing)) {
        const struct memory target = end_alloc(b, 256, REMOTE_ALL | sharing);
        const struct peal_remote remote = end_import(a, target);

        for (size_t i = 0; i < COUNT_OF(lengths); i++) {
            rehearse_each_kind(a, local, remote, lengths[i]);
            CHECK_EQ(DONE(a, send_number(a, sent, 0)).tag, sent);
            CHECK_EQ(number_at(EXPECT(b, PEAL_MESSAGE, 0).data), sent++);
        }
        CHECK_FILLED(target.bytes, target.length, 0);
    }
    for (; sent < 6; sent++)
        DONE(a, send_number(a, sent, 0));
    AWAIT(end_poller_info(b).messages == 6, end_step(a));
    EXPECT_NOTHING(a);
    CHECK_PATTERN(local.bytes, local.length, 1);
}

PAIR_TEST(sending, a_send_cancelled_before_its_flush_is_never_sent)
{
    static const size_t lengths[] = {8, 64, 256, 4096};
    const struct memory source = end_alloc(a, 4096, 0);

    for (size_t i = 0; i < COUNT_OF(lengths) && pair->variant.direct; i++) {
        struct end near, far;

        pair_add_channel(pair, PAIR_OPTIONS(.listened = true), &near, &far);
        CHECK_DELIVERS(&near);
        OK(lengths[i] <= PEAL_COPY_MAX
               ? peal_send_copy(a->queue, near.channel, source.bytes, lengths[i], 0, 0)
               : peal_send(a->queue, near.channel, whole(source), 0, 0));
        OK(peal_disconnect(a->runtime, near.channel, 0));
        CHECK_EQ(EXPECT(a, PEAL_SEND, -ECANCELED).flags, PEAL_NEVER_SENT);
        EXPECT(a, PEAL_CLOSED, -ECANCELED);
        EXPECT(b, PEAL_CLOSED, -ECONNRESET);
        /* On shm this goes through the same ring, and must not bring the cancelled send along. */
        CHECK_DELIVERS(a);
    }
}
