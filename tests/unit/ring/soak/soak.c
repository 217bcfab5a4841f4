/*
 * usage: ring-soak [ROUND_TRIPS]
 *
 * Two threads pass checksummed entries of mixed sizes there and back through rings of four lines, so that
 * every line is reused at once, on the real processor. The checker proves the barriers; this is for what the
 * compiler and the CPU do.
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "ring/ring.h"
#include "tests/support/check.h"

enum {
    CAPACITY = 4 * RING_LINE_BYTES,
    WORDS_MAX = 14,
    TURNS_PER_YIELD = 256,
};

/* On a busy host each turn can cost a time slice, so a run with no count given stops after this long. */
#define DEFAULT_RUN_NS (2 * PEAL_SECOND)

struct entry {
    struct ring_mark mark;
    uint16_t is_last;
    uint16_t word_count;
    uint64_t checksum;
    uint64_t words[]; /* the first is its number */
};

#define ENTRY_BYTES(word_count) ((uint32_t)(sizeof(struct entry) + (word_count) * sizeof(uint64_t)))
#define LONGEST_BYTES ENTRY_BYTES(WORDS_MAX)

struct side {
    CACHE_ALIGNED struct ring_writer writer;
    struct ring_reader reader;
    uint64_t written;
    uint64_t taken;
    uint32_t idle_turns;
    int64_t deadline_ns;
    bool has_taken_last;
};

static uint64_t mix(uint64_t state, uint64_t word)
{
    state = (state ^ word) * UINT64_C(0x9e3779b97f4a7c15);
    return state ^ state >> 29;
}

static uint64_t checksum_of(const struct entry *entry)
{
    uint64_t sum = mix(entry->is_last + 1, entry->word_count);

    for (uint32_t i = 0; i < entry->word_count; i++)
        sum = mix(sum, entry->words[i]);
    return sum;
}

/* The entry's number picks its size, whether its words forge marks, and whether the batch goes on. */
static void write_entry(struct side *side, bool is_last)
{
    const uint64_t dice = mix(1, side->written);
    const uint16_t word_count = (uint16_t)((dice >> 8) % WORDS_MAX + 1);
    const uint32_t next_lap = side->writer.next + CAPACITY;
    struct entry *entry = ring_claim(&side->writer, ENTRY_BYTES(word_count));

    entry->is_last = is_last;
    entry->word_count = word_count;
    entry->words[0] = side->written++;
    for (uint32_t i = 1; i < word_count; i++)
        entry->words[i] = dice & 1 ? next_lap + ENTRY_BYTES(i + 1) : mix(dice, entry->words[i - 1]);
    entry->checksum = checksum_of(entry);
    if (dice & 2)
        ring_publish(&side->writer);
}

static bool take_entry(struct side *side)
{
    const struct entry *entry = ring_peek(&side->reader);

    if (!entry)
        return false;
    CHECK(entry->word_count <= WORDS_MAX);
    CHECK_EQ(entry->words[0], side->taken++);
    CHECK_EQ(entry->checksum, checksum_of(entry));
    ring_skip(&side->reader, ENTRY_BYTES(entry->word_count));
    side->has_taken_last = entry->is_last;
    ring_return_room(&side->reader);
    return true;
}

static void end_turn(struct side *side, bool moved)
{
    ring_publish(&side->writer);
    side->idle_turns = moved ? 0 : side->idle_turns + 1;
    if (side->idle_turns == TURNS_PER_YIELD)
        side->deadline_ns = test_now_ns() + PATIENCE_NS;
    if (!moved && side->idle_turns % TURNS_PER_YIELD == 0)
        check_deadline(__FILE__, __LINE__, "the other thread moved", side->deadline_ns);
}

static void *echo(void *argument)
{
    struct side *side = argument;

    while (!side->has_taken_last) {
        bool moved = false;
        for (; ring_has_room(&side->writer, LONGEST_BYTES) && take_entry(side); moved = true)
            write_entry(side, side->has_taken_last);
        end_turn(side, moved);
    }
    return NULL;
}

static void originate(struct side *side, uint64_t count, int64_t until_ns)
{
    for (bool is_last = false; !side->has_taken_last;) {
        const bool moved = take_entry(side);
        while (!is_last && ring_has_room(&side->writer, LONGEST_BYTES)) {
            is_last = side->written + 1 == count || (side->written % 64 == 63 && test_now_ns() > until_ns);
            write_entry(side, is_last);
        }
        end_turn(side, moved);
    }
}

static struct ring *join(struct side *from, struct side *to)
{
    struct ring *ring = aligned_alloc(_Alignof(struct ring), ring_bytes(CAPACITY, LONGEST_BYTES));

    CHECK(ring);
    from->writer = ring_open_writer(ring, CAPACITY);
    to->reader = ring_open_reader(ring, CAPACITY);
    return ring;
}

int main(int count, char **arguments)
{
    static struct side near, far;
    const uint64_t round_trips = count > 1 ? strtoull(arguments[1], NULL, 10) : 5000000;
    struct ring *there = join(&near, &far);
    struct ring *back = join(&far, &near);
    pthread_t thread;

    if (round_trips == 0)
        FAIL("usage: ring-soak [ROUND_TRIPS], which is a positive number");
    CHECK_EQ(pthread_create(&thread, NULL, echo, &far), 0);
    originate(&near, round_trips, count > 1 ? INT64_MAX : test_now_ns() + DEFAULT_RUN_NS);
    CHECK_EQ(pthread_join(thread, NULL), 0);
    CHECK_EQ(near.taken, near.written);
    printf("ok: %llu entries went there and back\n", (unsigned long long)near.taken);
    free(there);
    free(back);
    return 0;
}
