/* A ring of two slots, taken round more than once by each way of writing and of reading. */
#include "ring/ring.h"
#include "tests/ordering/model/model.h"

enum {
    DEPTH = 2,
    ENTRIES = 6,
};

struct entry {
    struct ring_mark mark;
    uint32_t number;
    uint32_t complement;
};

static _Alignas(struct ring) uint8_t memory[sizeof(struct ring) + DEPTH * sizeof(struct ring_slot) + 4096];
static struct ring_writer writer;
static struct ring_reader reader;
static uint32_t written, taken;

static void open_ring(void)
{
    CHECK(ring_bytes(DEPTH) <= sizeof memory);
    writer = ring_open_writer((struct ring *)(void *)memory, DEPTH);
    reader = ring_open_reader((struct ring *)(void *)memory, DEPTH);
}

static void fill(struct entry *entry)
{
    entry->number = written;
    entry->complement = ~written++;
}

static void check(const struct entry *entry)
{
    CHECK_EQ(entry->number, taken);
    CHECK_EQ(entry->complement, ~taken++);
}

static void write_batches(uint32_t batch, uint32_t first_batch, bool early)
{
    while (written < ENTRIES && ring_has_room(&writer)) {
        fill(early ? ring_claim_early(&writer) : ring_claim(&writer));
        if (written % batch == first_batch % batch)
            ring_publish(&writer);
    }
    ring_publish(&writer);
}

static void write_singly(void)
{
    write_batches(1, 1, false);
}

static void write_singly_staged(void)
{
    write_batches(1, 1, true);
}

static void write_pairs_staged(void)
{
    write_batches(2, 2, true);
}

/* Each pair wraps round the ring's end. */
static void write_one_then_pairs(void)
{
    write_batches(2, 1, false);
}

static void take_all(void)
{
    for (const struct entry *entry; (entry = ring_take(&reader)); ring_return_room(&reader))
        check(entry);
}

static void await_all(void)
{
    for (uint32_t turns = 0; ring_await_lone(&reader, 2, &turns); ring_return_room(&reader)) {
        check(ring_next_slot(&reader));
        ring_skip(&reader);
    }
}

static void take_the_rest(void)
{
    model_outcome(taken == ENTRIES);
    take_all();
    CHECK_EQ(taken, written);
}

#define RING(name, write, read)                                                            \
    SCENARIO(name, .set_up = open_ring, .threads = {write, read}, .finish = take_the_rest, \
             .outcomes = OUTCOMES(0, 1))

RING(ring_lone_entries, write_singly, take_all);
RING(ring_staged_entries_are_awaited, write_singly_staged, await_all);
RING(ring_staged_batches, write_pairs_staged, take_all);
RING(ring_batches_that_wrap, write_one_then_pairs, take_all);
