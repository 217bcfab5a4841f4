/*
 * usage: ring-soak [ROUND_TRIPS]
 *
 * Two threads pass checksummed entries there and back through rings of two slots, so that every slot is
 * reused at once, on the real processor. The checker proves the barriers; this is for what the compiler and
 * the CPU do.
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "ring/ring.h"
#include "tests/support/check.h"

enum {
    DEPTH = 2,
    WORDS = 6,
    TURNS_PER_YIELD = 256,
};

/* On a busy host each turn can cost a time slice, so a run with no count given stops after this long. */
#define DEFAULT_RUN_NS (2 * PEAL_SECOND)

struct entry {
    struct ring_mark mark;
    uint32_t is_last;
    uint64_t words[WORDS]; /* the first is its number */
    uint64_t checksum;
};
_Static_assert(sizeof(struct entry) == RING_SLOT_BYTES, "every byte of a slot is covered");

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
    uint64_t sum = entry->is_last + 1;

    for (int i = 0; i < WORDS; i++)
        sum = mix(sum, entry->words[i]);
    return sum;
}

/* The entry's number picks the way of claiming, and whether the batch goes on. */
static void write_entry(struct side *side, bool is_last)
{
    const uint64_t dice = mix(1, side->written);
    struct entry *entry = dice & 1 ? ring_claim_early(&side->writer) : ring_claim(&side->writer);

    entry->is_last = is_last;
    entry->words[0] = side->written++;
    for (int i = 1; i < WORDS; i++)
        entry->words[i] = mix(dice, entry->words[i - 1]);
    entry->checksum = checksum_of(entry);
    if (dice & 2)
        ring_publish(&side->writer);
}

static bool take_entry(struct side *side)
{
    const struct entry *entry = ring_take(&side->reader);

    if (!entry)
        return false;
    CHECK_EQ(entry->words[0], side->taken++);
    CHECK_EQ(entry->checksum, checksum_of(entry));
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
        for (; ring_has_room(&side->writer) && take_entry(side); moved = true)
            write_entry(side, side->has_taken_last);
        end_turn(side, moved);
    }
    return NULL;
}

static void originate(struct side *side, uint64_t count, int64_t until_ns)
{
    for (bool is_last = false; !side->has_taken_last;) {
        const bool moved = take_entry(side);
        while (!is_last && ring_has_room(&side->writer)) {
            is_last = side->written + 1 == count || (side->written % 64 == 63 && test_now_ns() > until_ns);
            write_entry(side, is_last);
        }
        end_turn(side, moved);
    }
}

static struct ring *join(struct side *from, struct side *to)
{
    struct ring *ring =
        aligned_alloc(_Alignof(struct ring), round_up(ring_bytes(DEPTH), _Alignof(struct ring)));

    CHECK(ring);
    from->writer = ring_open_writer(ring, DEPTH);
    to->reader = ring_open_reader(ring, DEPTH);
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
