/*
 * A wait-free ring of cache-line slots, from one writing thread to one reading thread, which may be in
 * different processes.
 *
 * There is no shared tail. The first slot of a batch says where the batch ends, so a lone entry costs the
 * reader one cache miss, and a batch becomes visible whole, with one store. The reader gives room back a
 * quarter of the ring at a time.
 *
 * Neither side trusts the other: whatever the shared memory holds, every access stays inside the ring.
 */
#ifndef PEAL_RING_RING_H
#define PEAL_RING_RING_H

#include <string.h>

#include "ring/compiler.h"

enum {
    RING_SLOT_BYTES = 64,
    /* Slots. A line that is taken much sooner than it is written is lost again to the reader's prefetcher. */
    RING_WRITE_AHEAD = 6,
};

/* An entry type begins with this. */
struct ring_mark {
    /* Past the slot's own position if a published batch starts here; at or before it otherwise. */
    _Atomic uint32_t batch_end;
};

struct ring_slot {
    _Alignas(RING_SLOT_BYTES) struct ring_mark mark;
    uint8_t bytes[RING_SLOT_BYTES - sizeof(struct ring_mark)];
};

struct ring {
    CACHE_ALIGNED _Atomic uint32_t consumed;
    CACHE_ALIGNED struct ring_slot slots[];
};

struct ring_writer {
    struct ring *ring;
    uint32_t mask;
    uint32_t next;
    uint32_t published;
    uint32_t consumed; /* as last seen */
    bool is_staging;
    struct ring_slot staged;
};

struct ring_reader {
    struct ring *ring;
    uint32_t mask;
    uint32_t next;
    uint32_t batch_end;
    uint32_t consumed; /* as last told */
    bool in_stream;    /* its last look found something */
};

/* A capacity is a power of two. */
static inline size_t ring_bytes(uint32_t capacity)
{
    return sizeof(struct ring) + capacity * sizeof(struct ring_slot);
}

/* Empties the ring. The reader must not look at it before this returns. */
static inline struct ring_writer ring_open_writer(struct ring *ring, uint32_t capacity)
{
    store_relaxed(&ring->consumed, COUNTER_ORIGIN);
    for (uint32_t i = 0; i < capacity; i++)
        store_relaxed(&ring->slots[i].mark.batch_end, COUNTER_ORIGIN);
    return (struct ring_writer){ring, capacity - 1, COUNTER_ORIGIN, COUNTER_ORIGIN,
                                .consumed = COUNTER_ORIGIN};
}

static inline struct ring_reader ring_open_reader(struct ring *ring, uint32_t capacity)
{
    return (struct ring_reader){ring, capacity - 1, COUNTER_ORIGIN, COUNTER_ORIGIN, COUNTER_ORIGIN, false};
}

/* For any thread: whether a published batch starts at a position that the reader has not gone past. */
static inline bool ring_has_batch_at(const struct ring *ring, uint32_t mask, uint32_t position)
{
    return load_acquire(&ring->slots[position & mask].mark.batch_end) - position - 1 <= mask;
}

/* Whether fewer than `limit` slots are in use. Looks at the reader's line only if it seems not. */
INLINE bool ring_below(struct ring_writer *writer, uint32_t limit)
{
    if (likely(writer->next - writer->consumed < limit))
        return true;
    /* Pairs with ROOM in ring_return_room(). */
    writer->consumed = load_acquire(&writer->ring->consumed);
    return writer->next - writer->consumed < limit;
}

INLINE bool ring_has_room(struct ring_writer *writer)
{
    return likely(writer->next - writer->consumed <= writer->mask) || ring_below(writer, writer->mask + 1);
}

INLINE bool ring_has_unpublished(const struct ring_writer *writer)
{
    return writer->next != writer->published;
}

INLINE void *ring_next_to_claim(const struct ring_writer *writer)
{
    return &writer->ring->slots[writer->next & writer->mask];
}

/* ring_claim(), when nothing is unpublished. */
INLINE void *ring_claim_first(struct ring_writer *writer)
{
    struct ring_slot *slot = ring_next_to_claim(writer);

    writer->next++;
    /* Past the ring's end it is wasted, and harmless. */
    prefetch_for_write((const void *)((uintptr_t)slot + RING_WRITE_AHEAD * sizeof *slot));
    return slot;
}

/* Returns the next slot to fill. The caller knows that there is room, and will publish within moments. */
INLINE void *ring_claim(struct ring_writer *writer)
{
    const uint32_t position = writer->next;
    const bool is_first = !ring_has_unpublished(writer);
    struct ring_slot *slot = ring_claim_first(writer);

    /* A mark that was left alone for 2^32 positions would look current again. */
    if (!is_first)
        store_relaxed(&slot->mark.batch_end, position);
    return slot;
}

/*
 * The same, for a caller with more to do first. The reader is spinning on a batch's first line, and would
 * take it back between the entry and the mark, so that entry is kept aside until the two can be stored
 * together.
 */
INLINE void *ring_claim_early(struct ring_writer *writer)
{
    if (ring_has_unpublished(writer))
        return ring_claim(writer);
    prefetch_for_write(ring_claim_first(writer));
    writer->is_staging = true;
    return &writer->staged;
}

/* Makes the claimed slots visible, and says whether there were any. The mark is the last thing it touches. */
INLINE bool ring_publish(struct ring_writer *writer)
{
    const uint32_t end = writer->next;
    struct ring_slot *first = &writer->ring->slots[writer->published & writer->mask];

    if (writer->published == end)
        return false;
    if (writer->is_staging) {
        memcpy(first->bytes, writer->staged.bytes, sizeof first->bytes);
        writer->is_staging = false;
    }
    writer->published = end;
    /* BATCH: the entries are written before the mark. Pairs with ring_peek(). */
    store_release(&first->mark.batch_end, end);
    return true;
}

/* Returns the next entry, or NULL, and leaves it there. */
INLINE const void *ring_peek(struct ring_reader *reader)
{
    const uint32_t position = reader->next;
    struct ring_slot *slot = &reader->ring->slots[position & reader->mask];

    if (position == reader->batch_end) {
        /* Pairs with BATCH in ring_publish(). */
        const uint32_t end = load_acquire(&slot->mark.batch_end);
        if (end - position - 1 > reader->mask) {
            reader->in_stream = false;
            return NULL;
        }
        reader->batch_end = end;
    }
    return slot;
}

/* Moves past the entry that was peeked at. It stays valid until ring_return_room(). */
INLINE void ring_skip(struct ring_reader *reader)
{
    reader->next++;
}

INLINE const void *ring_take(struct ring_reader *reader)
{
    const void *entry = ring_peek(reader);

    if (entry)
        ring_skip(reader);
    return entry;
}

/* Whether the batch being read has more entries. Unlike ring_take(), this touches no shared line. */
INLINE bool ring_in_batch(const struct ring_reader *reader)
{
    return reader->next != reader->batch_end;
}

/*
 * After an entry: whether to look for another. A batch that comes out of the blue is most likely alone, and a
 * look at the next line could be a cache miss that all its work would wait behind. That is left for next
 * time.
 */
INLINE bool ring_expects_more(struct ring_reader *reader)
{
    if (ring_in_batch(reader) || reader->in_stream)
        return true;
    reader->in_stream = true;
    return false;
}

INLINE const void *ring_next_slot(const struct ring_reader *reader)
{
    return &reader->ring->slots[reader->next & reader->mask];
}

/*
 * Between batches: spins for up to `turns`, which it adds to `spent`, and says whether a batch of exactly one
 * entry has come. That is then as good as peeked at, in ring_next_slot().
 */
INLINE bool ring_await_lone(struct ring_reader *reader, uint32_t turns, uint32_t *spent)
{
    const struct ring_slot *slot = ring_next_slot(reader);
    const uint32_t lone_end = reader->next + 1;
    const uint32_t mask = reader->mask;
    uint32_t beyond;

    /* Pairs with BATCH in ring_publish(). */
    while ((beyond = load_acquire(&slot->mark.batch_end) - lone_end) > mask && turns-- > 0) {
        cpu_relax();
        ++*spent;
    }
    if (beyond != 0)
        return false;
    reader->batch_end = lone_end;
    return true;
}

/* Tells the writer of the slots taken, once they are over a quarter of the ring, and says if it did. */
INLINE bool ring_return_room(struct ring_reader *reader)
{
    if (likely(reader->next - reader->consumed <= reader->mask / 4))
        return false;
    reader->consumed = reader->next;
    /* ROOM: the entries are read before their slots are reused. Pairs with ring_below(). */
    store_release(&reader->ring->consumed, reader->next);
    return true;
}

#endif
