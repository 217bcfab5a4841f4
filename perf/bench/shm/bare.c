/*
 * Baselines with nothing to them, which run in a turn's processes: a ring with cached indices that is written
 * in place, the same with a ring of completions back, and memcpy().
 */
#include "perf/bench/shm/plays.h"
#include "perf/bench/trial/loops.h"

#include <sys/param.h>

struct bare {
    _Alignas(128) _Atomic uint64_t written;
    _Alignas(128) _Atomic uint64_t read;
    _Alignas(128) struct entry entries[RING_ENTRIES];
};

/* A completion always has room, since its request had, so a pair has no use for `read`. */
struct bare_pair {
    struct bare requests;
    struct bare completions;
};

struct side {
    struct bare_pair *pair;
    uint64_t batch;
    uint64_t sent;
    uint64_t seen; /* of the other side's index */
    struct tally tally;
};

static struct side side_of(const struct turn *turn)
{
    return (struct side){(void *)turn->stage->memory, .batch = turn->contender->batch};
}

TIGHT void put_batch(struct side *side)
{
    struct bare *ring = &side->pair->requests;

    for (uint64_t i = 0; i < side->batch; i++, side->sent++)
        entry_fill(&ring->entries[side->sent % RING_ENTRIES], side->sent);
    atomic_store_explicit(&ring->written, side->sent, memory_order_release);
}

/* How many entries to take now. It looks at the shared index only when the cached one is used up. */
TIGHT uint64_t available(struct side *side, const _Atomic uint64_t *index)
{
    if (side->seen == side->tally.count)
        side->seen = atomic_load_explicit(index, memory_order_acquire);
    return MIN(side->batch, side->seen - side->tally.count);
}

TIGHT uint64_t produce(void *state)
{
    struct side *side = state;

    if (side->sent + side->batch - side->seen > RING_ENTRIES) {
        side->seen = atomic_load_explicit(&side->pair->requests.read, memory_order_acquire);
        return 0;
    }
    put_batch(side);
    return side->batch;
}

TIGHT void consume(void *state)
{
    struct side *side = state;
    struct bare *ring = &side->pair->requests;
    const uint64_t count = available(side, &ring->written);

    for (uint64_t i = 0; i < count; i++)
        tally_take(&side->tally, entry_number(&ring->entries[side->tally.count % RING_ENTRIES]));
    if (count > 0)
        atomic_store_explicit(&ring->read, side->tally.count, memory_order_release);
}

static void stream(struct turn *turn)
{
    struct side side = side_of(turn);

    time_stream(turn, produce, &side);
    finish_sending(turn, side.sent, NULL, NULL);
}

static void drain(struct turn *turn)
{
    struct side side = side_of(turn);

    take_all(turn, &side.tally, consume, &side);
}

TIGHT uint64_t submit_or_reap(void *state)
{
    struct side *side = state;

    if (side->sent + side->batch - side->tally.count <= RING_ENTRIES) {
        put_batch(side);
        return 0;
    }
    const uint64_t count = available(side, &side->pair->completions.written);

    for (uint64_t i = 0; i < count; i++)
        tally_take(&side->tally,
                   entry_number(&side->pair->completions.entries[side->tally.count % RING_ENTRIES]));
    return count;
}

TIGHT void complete(void *state)
{
    struct side *side = state;
    struct bare_pair *pair = side->pair;
    const uint64_t count = available(side, &pair->requests.written);

    for (uint64_t i = 0; i < count; i++) {
        const uint64_t slot = side->tally.count++ % RING_ENTRIES;

        entry_fill(&pair->completions.entries[slot], entry_number(&pair->requests.entries[slot]));
    }
    if (count > 0)
        atomic_store_explicit(&pair->completions.written, side->tally.count, memory_order_release);
}

static void request(struct turn *turn)
{
    struct side side = side_of(turn);

    time_stream(turn, submit_or_reap, &side);
    tally_check(turn, &side.tally);
    finish_sending(turn, side.sent, NULL, NULL);
}

static void answer(struct turn *turn)
{
    struct side side = side_of(turn);

    take_all(turn, &side.tally, complete, &side);
}

struct copy {
    char *to;
    const char *from;
    size_t bytes;
};

TIGHT uint64_t copy_once(void *state)
{
    const struct copy *copy = state;

    memcpy(copy->to, copy->from, copy->bytes);
    __asm__ volatile("" : : "r"(copy->to) : "memory"); /* or the compiler may copy only once */
    return 1;
}

/* From private pages to shared ones, as a write to a mapped region goes. */
static void copy_repeatedly(struct turn *turn)
{
    const size_t bytes = turn->contender->bytes;
    char *from = bytes <= STAGE_BYTES ? aligned_alloc(4096, bytes) : NULL;

    if (!from)
        turn_fail(turn, "no room to copy %zu bytes", bytes);
    time_stream(turn, copy_once, &(struct copy){turn->stage->memory, memset(from, 1, bytes), bytes});
    finish_sending(turn, 0, NULL, NULL);
    free(from);
}

const struct play bare_ring = {stream, drain};
const struct play bare_ring_pair = {request, answer};
/* The other core spins meanwhile, as it does under every contender. */
const struct play plain_copies = {copy_repeatedly, drain};
