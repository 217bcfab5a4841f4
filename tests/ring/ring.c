/* The single-producer ring: wrapping, whole batches, lazy room, and marks that cannot be trusted. */
#include "ring/ring.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/concurrent.h"
#include "tests/support/suite.h"

enum {
    SOAK_ENTRIES = 50000,
};

struct entry {
    struct ring_mark mark;
    uint32_t number;
    uint8_t bytes[RING_SLOT_BYTES - 2 * sizeof(uint32_t)];
};

static struct ring *ring;
static struct ring_writer writer;
static struct ring_reader reader;

static void open_ring(uint32_t capacity)
{
    const size_t bytes = round_up(ring_bytes(capacity), _Alignof(struct ring));

    free(ring);
    ring = aligned_alloc(_Alignof(struct ring), bytes);
    CHECK(ring);
    memset(ring, 0xa5, bytes);
    writer = ring_open_writer(ring, capacity);
    reader = ring_open_reader(ring, capacity);
}

static void put(uint32_t number)
{
    CHECK(ring_has_room(&writer));
    struct entry *entry = ring_claim(&writer);
    entry->number = number;
    pattern_fill(entry->bytes, sizeof entry->bytes, number);
}

static void check_entry(const struct entry *entry, uint32_t number)
{
    CHECK(entry);
    CHECK_EQ(entry->number, number);
    CHECK_PATTERN(entry->bytes, sizeof entry->bytes, number);
}

static _Atomic uint32_t *next_mark(void)
{
    return &ring->slots[reader.next & reader.mask].mark.batch_end;
}

Test(ring, a_batch_becomes_visible_whole_and_only_when_published)
{
    open_ring(8);
    CHECK(!ring_publish(&writer));
    for (uint32_t i = 0; i < 5; i++) {
        put(i);
        CHECK(!ring_take(&reader));
    }
    CHECK(ring_publish(&writer));
    put(5);
    for (uint32_t i = 0; i < 5; i++) {
        check_entry(ring_take(&reader), i);
        CHECK_EQ(ring_in_batch(&reader), i < 4);
    }
    CHECK(!ring_take(&reader));
    CHECK(ring_publish(&writer));
    check_entry(ring_take(&reader), 5);
}

Test(ring, batches_of_every_size_keep_their_order_across_the_wrap)
{
    for (uint32_t capacity = 1; capacity <= 32; capacity *= 2) {
        for (uint32_t batch = 1; batch <= capacity - (capacity - 1) / 4; batch++) {
            open_ring(capacity);
            for (uint32_t first = 0; first < 1000; first += batch) {
                for (uint32_t i = 0; i < batch; i++)
                    put(first + i);
                ring_publish(&writer);
                for (uint32_t i = 0; i < batch; i++)
                    check_entry(ring_take(&reader), first + i);
                CHECK(!ring_take(&reader));
                ring_return_room(&reader);
            }
            CHECK(reader.next < COUNTER_ORIGIN);
        }
    }
}

Test(ring, room_returns_a_quarter_at_a_time_and_is_looked_for_only_when_needed)
{
    open_ring(16);
    for (uint32_t i = 0; i < 16; i++)
        put(i);
    ring_publish(&writer);
    for (uint32_t i = 0; i < 4; i++) {
        CHECK(!ring_has_room(&writer));
        check_entry(ring_take(&reader), i);
        CHECK_EQ(ring_return_room(&reader), i == 3);
    }
    put(16);

    for (uint32_t i = 4; i < 8; i++)
        check_entry(ring_take(&reader), i);
    CHECK(ring_return_room(&reader));
    CHECK(ring_has_room(&writer));
    CHECK_EQ(writer.consumed, COUNTER_ORIGIN + 4);
    CHECK(!ring_below(&writer, 9));
    CHECK(ring_below(&writer, 10));
}

Test(ring, a_mark_that_is_stale_or_out_of_reach_publishes_nothing)
{
    const uint32_t distances[] = {0, -1U, -8U, 9, 1U << 16, INT32_MAX, 1U << 31};

    open_ring(8);
    for (size_t i = 0; i < COUNT_OF(distances); i++) {
        store_relaxed(next_mark(), reader.next + distances[i]);
        CHECK(!ring_take(&reader));
    }
    store_relaxed(next_mark(), reader.next + 8);
    CHECK(ring_take(&reader));
}

Test(ring, a_mark_from_four_billion_positions_ago_is_wiped_by_the_claim)
{
    open_ring(8);
    /* The second slot has never started a batch, and its mark will look current on the next lap. */
    store_relaxed(&ring->slots[(reader.next + 1) & reader.mask].mark.batch_end, reader.next + 8 + 3);
    for (uint32_t batch = 0; batch < 3; batch++) {
        for (uint32_t i = 0; i < 3; i++)
            put(i);
        ring_publish(&writer);
        for (uint32_t i = 0; i < 3; i++)
            CHECK(ring_take(&reader));
        ring_return_room(&reader);
    }
    CHECK(!ring_take(&reader));
}

static void check_inside(const struct ring_slot *slot)
{
    CHECK(slot >= ring->slots && slot <= ring->slots + reader.mask);
}

Test(ring, garbage_in_shared_memory_never_leads_either_side_outside)
{
    uint32_t taken = 0;

    open_ring(8);
    for (uint64_t seed = 0; seed < 10000; seed++) {
        pattern_fill(ring, ring_bytes(8), seed);
        if (seed % 2)
            store_relaxed(next_mark(), reader.next + (uint32_t)(seed / 2 % 20));
        for (const struct ring_slot *slot; (slot = ring_take(&reader)); taken++)
            check_inside(slot);
        ring_has_room(&writer);
        check_inside(ring_claim(&writer));
    }
    CHECK(taken > 0);
}

static void write_soak(void *unused)
{
    (void)unused;
    for (uint32_t i = 0; i < SOAK_ENTRIES; i++) {
        AWAIT(ring_has_room(&writer), ring_publish(&writer));
        put(i);
        if (i % 3 == 0)
            ring_publish(&writer);
    }
    ring_publish(&writer);
}

Test(ring, two_threads_pass_checked_entries_through_a_depth_of_two)
{
    struct worker producer;

    open_ring(2);
    worker_start(&producer, write_soak, NULL);
    for (uint32_t i = 0; i < SOAK_ENTRIES; i++) {
        const struct entry *entry;
        AWAIT((entry = ring_take(&reader)), continue);
        check_entry(entry, i);
        ring_return_room(&reader);
    }
    worker_join(&producer, NULL);
    CHECK(!ring_take(&reader));
}
