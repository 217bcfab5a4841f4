/* A submit ring that is half full carries only the index of each operation, which is then in its request. */
#include "tests/unit/support/lab.h"

#include <string.h>

enum {
    DEPTH = 4096,
    STRIDE = 512, /* each operation has this much of the memory to itself */
    SLOTS = 1024,
    SLICE_BYTES = 24,
};

/* Each end's queue has rings to a direct poller, which takes nothing in until the operations are all there.
 */
static struct crowd {
    struct pair pair;
    struct end a, b;
    struct memory local, far;
    struct peal_remote remote;
    uint32_t submitted;
} crowd;

static struct end with_crowded_ring(struct end *end)
{
    const struct memory scrap = end_alloc(end->peer, PEAL_COPY_MAX, REMOTE_ALL);
    const struct peal_remote remote = end_import(end, scrap);
    static const uint8_t filler[PEAL_COPY_MAX];
    const struct end ringed = end_with_rings(end);

    while (!inside_is_crowded(ringed.queue, end->poller))
        OK(peal_write_copy(ringed.queue, remote, 0, filler, sizeof filler, 0, PEAL_QUIET));
    return ringed;
}

static void open_crowd(uint32_t far_flags)
{
    pair_open(&crowd.pair, DIRECT,
              PAIR_OPTIONS(.config = {.queue_depth = DEPTH, .channel_cap = DEPTH}, .no_events = true));
    crowd.local = end_alloc(&crowd.pair.a, SLOTS * STRIDE, 0);
    crowd.far = end_alloc(&crowd.pair.b, SLOTS * STRIDE, REMOTE_ALL | far_flags);
    crowd.remote = end_import(&crowd.pair.a, crowd.far);
    crowd.a = with_crowded_ring(&crowd.pair.a);
    crowd.b = with_crowded_ring(&crowd.pair.b);
    crowd.a.peer = &crowd.b;
    crowd.b.peer = &crowd.a;
    crowd.submitted = 0;
}

static void submit(struct end *end, struct peal_op op)
{
    CHECK(inside_is_crowded(end->queue, end->poller));
    OK(peal_submit(end->queue, &op, 1, NULL));
}

/* Adjacent slices, so that the bytes lie as a copy's would. */
static void cut(struct peal_slice *slices, uint32_t count, struct memory memory, uint64_t offset)
{
    for (uint32_t i = 0; i < count; i++)
        slices[i] = slice(memory, offset + i * SLICE_BYTES, SLICE_BYTES);
}

/* The bytes are copied, or else in so many slices. The slot's number is their pattern, tag and immediate. */
static void submit_transfer(enum peal_kind kind, uint32_t flags, uint32_t copied, uint32_t slice_count)
{
    const uint32_t slot = crowd.submitted++;
    const uint64_t offset = (uint64_t)slot * STRIDE;
    const struct peal_slice destination = slice(crowd.far, offset, STRIDE);
    struct peal_slice slices[PEAL_SLICES_MAX];
    uint8_t bytes[PEAL_COPY_MAX];
    struct peal_op op = {kind, flags, slot, .immediate = flags & PEAL_IMMEDIATE ? slot : 0};

    CHECK(slot < SLOTS);
    if (kind == PEAL_SEND) {
        op.channel = crowd.a.channel;
    } else {
        op.remote = crowd.remote;
        op.offset = offset;
    }
    if (slice_count > 0) {
        pattern_fill((kind == PEAL_READ ? crowd.far : crowd.local).bytes + offset, slice_count * SLICE_BYTES,
                     slot);
        cut(slices, slice_count, crowd.local, offset);
        op.slices = slices;
        op.slice_count = slice_count;
    } else {
        pattern_fill(bytes, copied, slot);
        op.data = bytes;
        op.length = copied;
    }
    if (kind == PEAL_SEND || flags & PEAL_IMMEDIATE)
        submit(&crowd.b, (struct peal_op){PEAL_RECEIVE, 0, slot, crowd.b.channel, .slices = &destination,
                                          .slice_count = 1});
    submit(&crowd.a, op);
    memset(bytes, 0, sizeof bytes);
}

static void check_transfer(enum peal_kind kind, uint32_t flags, uint32_t slot, uint32_t length)
{
    const struct peal_completion done = EXPECT(&crowd.a, kind, 0);
    const uint8_t *arrived = (kind == PEAL_READ ? crowd.local : crowd.far).bytes + slot * STRIDE;

    CHECK(done.tag == slot && done.length == length);
    if (kind == PEAL_SEND || flags & PEAL_IMMEDIATE) {
        const struct peal_completion received = EXPECT(&crowd.b, PEAL_RECEIVE, 0);
        CHECK(received.tag == slot && received.length == length);
        CHECK_EQ(received.flags & PEAL_HAS_IMMEDIATE, flags & PEAL_IMMEDIATE ? PEAL_HAS_IMMEDIATE : 0);
        CHECK_EQ(received.immediate, flags & PEAL_IMMEDIATE ? slot : 0);
    }
    CHECK_PATTERN(arrived, length, slot);
    CHECK_FILLED(arrived + length, STRIDE - length, 0);
}

static void check_every_size(enum peal_kind kind, uint32_t flags, uint32_t far_flags)
{
    uint32_t slot = 0;

    open_crowd(far_flags);

    const uint32_t copies = kind == PEAL_READ ? 0 : PEAL_COPY_MAX + 1;
    const uint32_t most_slices = end_info(&crowd.a).max_slices;
    for (uint32_t length = 0; length < copies; length++)
        submit_transfer(kind, flags, length, 0);
    for (uint32_t count = 1; count <= most_slices; count++)
        submit_transfer(kind, flags, 0, count);
    for (uint32_t length = 0; length < copies; length++)
        check_transfer(kind, flags, slot++, length);
    for (uint32_t count = 1; count <= most_slices; count++)
        check_transfer(kind, flags, slot++, count * SLICE_BYTES);
    pair_close(&crowd.pair);
}

Test(crowded, sends_and_receives_of_every_size_arrive_whole_and_in_order)
{
    check_every_size(PEAL_SEND, 0, 0);
    check_every_size(PEAL_SEND, PEAL_IMMEDIATE, 0);
}

Test(crowded, so_do_writes_and_reads_of_served_and_of_mapped_regions)
{
    for (uint32_t far_flags = 0; far_flags <= PEAL_SHARED; far_flags += PEAL_SHARED) {
        check_every_size(PEAL_WRITE, 0, far_flags);
        check_every_size(PEAL_WRITE, PEAL_IMMEDIATE, far_flags);
        check_every_size(PEAL_READ, 0, far_flags);
    }
}

Test(crowded, atomics_keep_their_operands)
{
    const struct peal_masked add = {.operand = {1, 2, 3, 4}};
    const struct peal_masked swap = {.operand = {0x50, 0x60, 0x70, 0x80},
                                     .mask = {0xf0, 0xf0, 0xf0, 0xf0},
                                     .expected = {1, 2, 3, 4},
                                     .compare_mask = {0xf, 0xf, 0xf, 0xf}};

    open_crowd(test_provider() == PEAL_PROVIDER_SHM ? PEAL_CPU_ATOMICS : 0);

    const uint32_t sizes = end_info(&crowd.a).masked_atomic_sizes;
    submit(&crowd.a, (struct peal_op){PEAL_FETCH_ADD, .remote = crowd.remote, .operand = 5});
    submit(&crowd.a,
           (struct peal_op){PEAL_COMPARE_SWAP, .remote = crowd.remote, .operand = 9, .expected = 5});
    for (uint32_t size = 8; size <= 32; size *= 2) {
        struct peal_op op = {PEAL_MASKED_FETCH_ADD, .remote = crowd.remote, .offset = size * STRIDE,
                             .length = size, .masked = &add};
        if (!(sizes & size))
            continue;
        submit(&crowd.a, op);
        op.kind = PEAL_MASKED_COMPARE_SWAP;
        op.masked = &swap;
        submit(&crowd.a, op);
    }

    CHECK_EQ(EXPECT(&crowd.a, PEAL_FETCH_ADD, 0).value, 0);
    CHECK_EQ(EXPECT(&crowd.a, PEAL_COMPARE_SWAP, 0).value, 5);
    CHECK_EQ(*(const uint64_t *)(void *)crowd.far.bytes, 9);
    for (uint32_t size = 8; size <= 32; size *= 2) {
        const uint64_t *target = (const void *)(crowd.far.bytes + size * STRIDE);
        if (!(sizes & size))
            continue;
        const struct peal_completion added = EXPECT(&crowd.a, PEAL_MASKED_FETCH_ADD, 0);
        const struct peal_completion swapped = EXPECT(&crowd.a, PEAL_MASKED_COMPARE_SWAP, 0);
        for (uint32_t word = 0; word < size / 8; word++) {
            CHECK(added.values[word] == 0 && swapped.values[word] == add.operand[word]);
            CHECK_EQ(target[word], add.operand[word] | swap.operand[word]);
        }
    }
    pair_close(&crowd.pair);
}
