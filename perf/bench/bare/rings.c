/*
 * The simplest baselines, in a trial's processes: a ring with cached indices that is written in place, the
 * same with a ring of completions back, and memcpy().
 */
#include "perf/bench/trial/drivers.h"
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
    struct sequence sequence;
};

static struct side side_of(void)
{
    return (struct side){(void *)trial.shared->memory, .batch = trial.contender->batch};
}

static ALWAYS_INLINE void put_batch(struct side *side)
{
    struct bare *ring = &side->pair->requests;

    for (uint64_t i = 0; i < side->batch; i++, side->sent++)
        entry_fill(&ring->entries[side->sent % RING_ENTRIES], side->sent);
    atomic_store_explicit(&ring->written, side->sent, memory_order_release);
}

/* How many entries to take now. It looks at the shared index only when the cached one is used up. */
static ALWAYS_INLINE uint64_t available(struct side *side, const _Atomic uint64_t *index)
{
    if (side->seen == side->sequence.count)
        side->seen = atomic_load_explicit(index, memory_order_acquire);
    return MIN(side->batch, side->seen - side->sequence.count);
}

static ALWAYS_INLINE uint64_t produce(struct side *side)
{
    if (side->sent + side->batch - side->seen > RING_ENTRIES) {
        side->seen = atomic_load_explicit(&side->pair->requests.read, memory_order_acquire);
        return 0;
    }
    put_batch(side);
    return side->batch;
}

static ALWAYS_INLINE void consume(struct side *side)
{
    struct bare *ring = &side->pair->requests;
    const uint64_t count = available(side, &ring->written);

    for (uint64_t i = 0; i < count; i++)
        sequence_take(&side->sequence, entry_number(&ring->entries[side->sequence.count % RING_ENTRIES]));
    if (count > 0)
        atomic_store_explicit(&ring->read, side->sequence.count, memory_order_release);
}

static void stream(void)
{
    struct side side = side_of();

    TIME_STREAM(produce(&side));
    finish_sending(side.sent);
}

static void drain(void)
{
    struct side side = side_of();

    RECEIVE_ALL(&side.sequence, consume(&side));
}

static ALWAYS_INLINE uint64_t submit_or_reap(struct side *side)
{
    if (side->sent + side->batch - side->sequence.count <= RING_ENTRIES) {
        put_batch(side);
        return 0;
    }
    const uint64_t count = available(side, &side->pair->completions.written);

    for (uint64_t i = 0; i < count; i++)
        sequence_take(&side->sequence,
                      entry_number(&side->pair->completions.entries[side->sequence.count % RING_ENTRIES]));
    return count;
}

static ALWAYS_INLINE void complete(struct side *side)
{
    struct bare_pair *pair = side->pair;
    const uint64_t count = available(side, &pair->requests.written);

    for (uint64_t i = 0; i < count; i++) {
        const uint64_t slot = side->sequence.count++ % RING_ENTRIES;

        entry_fill(&pair->completions.entries[slot], entry_number(&pair->requests.entries[slot]));
    }
    if (count > 0)
        atomic_store_explicit(&pair->completions.written, side->sequence.count, memory_order_release);
}

static void request(void)
{
    struct side side = side_of();

    TIME_STREAM(submit_or_reap(&side));
    sequence_check(&side.sequence);
    finish_sending(side.sent);
}

static void answer(void)
{
    struct side side = side_of();

    RECEIVE_ALL(&side.sequence, complete(&side));
}

static ALWAYS_INLINE uint64_t copy_once(char *to, const char *from, size_t bytes)
{
    memcpy(to, from, bytes);
    __asm__ volatile("" : : "r"(to) : "memory"); /* or the compiler may copy only once */
    return 1;
}

/* From private pages to shared ones, as a write to a mapped region goes. */
static void copy_repeatedly(void)
{
    const size_t bytes = trial.contender->bytes;
    char *from = bytes <= SHARED_BYTES ? aligned_alloc(4096, bytes) : NULL;

    if (!from)
        die("no room to copy %zu bytes", bytes);
    memset(from, 1, bytes);
    TIME_STREAM(copy_once(trial.shared->memory, from, bytes));
    finish_sending(0);
    free(from);
}

const struct driver bare_ring = {stream, drain};
const struct driver bare_ring_pair = {request, answer};
/* The other core spins meanwhile, as it does under every contender. */
const struct driver plain_copies = {copy_repeatedly, drain};
