/*
 * A wait-free ring of entries of any size, from one writing thread to one reading thread, which may be in
 * different processes.
 *
 * There is no shared tail. A batch starts on a cache line, with a mark that says where the batch ends, so a
 * short entry costs the reader one cache miss, and a batch becomes visible whole, with one store. Entries are
 * packed within a batch. One that starts near the ring's end runs on into an overhang, and never wraps. The
 * reader gives room back a quarter of the ring at a time.
 *
 * Neither side trusts the other: whatever the shared memory holds, every access stays inside the ring.
 * Positions and sizes are in bytes.
 */
#pragma once

#include "ring/base/copy.h"

enum {
    RING_LINE_BYTES = 64,
    RING_ALIGNMENT = 8, /* of every entry's size */
    /* A line fetched for writing much further ahead is lost again to the reader's prefetcher. */
    RING_WRITE_AHEAD_BYTES = 6 * RING_LINE_BYTES,
    RING_SHORT_BYTES = 5 * RING_LINE_BYTES, /* up to here, an entry's lines are all fetched together */
    RING_READ_AHEAD_BYTES = 66 * RING_LINE_BYTES,
};

/* Where positions start, for the reason that COUNTER_ORIGIN gives. */
#define RING_ORIGIN (0U - 64 * RING_LINE_BYTES)

/* The first member of every entry type. Only the mark of a batch's first entry has a meaning. */
struct ring_mark {
    _Atomic uint32_t batch_end;
};

/* The shared memory. The reader writes `consumed`, and the writer writes `bytes`. */
struct ring {
    CACHE_ALIGNED _Atomic uint32_t consumed;
    CACHE_ALIGNED uint8_t bytes[];
};

/* Private to the writing thread. */
struct ring_writer {
    struct ring *ring;
    uint32_t mask;
    uint32_t next;
    uint32_t published;
    uint32_t limit;      /* entries may end here, by the reader's position as last seen */
    uint32_t last_bytes; /* size of the last batch published */
};

/* Private to the reading thread. */
struct ring_reader {
    struct ring *ring;
    uint32_t mask;
    uint32_t next;
    uint32_t batch_end;
    uint32_t consumed;       /* as last stored in the ring for the writer */
    uint32_t expected_bytes; /* guess at the next batch's size: the last one's, if that was short */
    bool in_stream;          /* the last ring_peek() found an entry */
};

/*
 * A capacity is a power of two, and at least four lines. The longest entry is at most three quarters of it,
 * since the reader may never give the last quarter back.
 */
static inline size_t ring_bytes(uint32_t capacity, uint32_t longest_entry)
{
    return sizeof(struct ring) + round_up((size_t)capacity + longest_entry, CACHE_LINE_BYTES);
}

INLINE uint32_t ring_entry_bytes(size_t length)
{
    return (uint32_t)round_up(length, RING_ALIGNMENT);
}

INLINE uint32_t ring_line_from(uint32_t position)
{
    return (position + RING_LINE_BYTES - 1) & ~(uint32_t)(RING_LINE_BYTES - 1);
}

INLINE struct ring_mark *ring_mark_at(struct ring *ring, uint32_t mask, uint32_t position)
{
    return (struct ring_mark *)(void *)&ring->bytes[position & mask];
}

/* Whether a mark at `position` stands for a published batch. A mark from an earlier lap never does. */
INLINE bool ring_is_batch(uint32_t mask, uint32_t position, uint32_t batch_end)
{
    return batch_end - position - 1 <= mask;
}

/* The line behind the last entry stays free, for ring_publish() to look at. */
INLINE uint32_t ring_limit(uint32_t mask, uint32_t consumed)
{
    return (consumed + mask) & ~(uint32_t)(RING_LINE_BYTES - 1);
}

/* Empties the ring. The reader must not use the ring before this returns. */
static inline struct ring_writer ring_open_writer(struct ring *ring, uint32_t capacity)
{
    const uint32_t mask = capacity - 1;

    store_relaxed(&ring->consumed, RING_ORIGIN);
    store_relaxed(&ring_mark_at(ring, mask, RING_ORIGIN)->batch_end, RING_ORIGIN);
    return (struct ring_writer){ring, mask, RING_ORIGIN, RING_ORIGIN, ring_limit(mask, RING_ORIGIN), 0};
}

static inline struct ring_reader ring_open_reader(struct ring *ring, uint32_t capacity)
{
    return (struct ring_reader){ring, capacity - 1, RING_ORIGIN, RING_ORIGIN, RING_ORIGIN, 0, false};
}

/*
 * Any thread. Whether a published batch starts at `position`, which the reader must not have passed. Pairs
 * with BATCH in ring_publish().
 */
static inline bool ring_has_batch_at(struct ring *ring, uint32_t mask, uint32_t position)
{
    return ring_is_batch(mask, position, load_acquire(&ring_mark_at(ring, mask, position)->batch_end));
}

/* Whether `bytes` fit, going by the reader's position as last seen. Touches no shared line. */
INLINE bool ring_fits(const struct ring_writer *writer, uint32_t bytes)
{
    return (int32_t)(writer->limit - writer->next) >= (int32_t)bytes;
}

/* Like ring_fits(), but reloads the reader's position before it says no. */
INLINE bool ring_has_room(struct ring_writer *writer, uint32_t bytes)
{
    if (likely(ring_fits(writer, bytes)))
        return true;
    /* Pairs with ROOM in ring_return_room(). */
    writer->limit = ring_limit(writer->mask, load_acquire(&writer->ring->consumed));
    return ring_fits(writer, bytes);
}

INLINE bool ring_has_unpublished(const struct ring_writer *writer)
{
    return writer->next != writer->published;
}

/* Prefetches past the ring's end are wasted, but harmless. */
INLINE void ring_write_ahead(const void *entry, uint32_t offset)
{
    prefetch_for_write((const void *)((uintptr_t)entry + offset));
    prefetch_for_write((const void *)((uintptr_t)entry + offset + RING_WRITE_AHEAD_BYTES));
}

/*
 * Prefetches for writing the lines of a short batch like the last one, while the caller prepares that batch.
 * The writes must follow within about one cache miss, or a spinning reader takes the lines back.
 */
INLINE void ring_expect_batch(const struct ring_writer *writer)
{
    const uintptr_t entry = (uintptr_t)ring_mark_at(writer->ring, writer->mask, writer->next);

    prefetch_for_write((const void *)entry);
    for (uint32_t offset = RING_LINE_BYTES; offset < MIN(writer->last_bytes, RING_SHORT_BYTES);
         offset += RING_LINE_BYTES)
        prefetch_for_write((const void *)(entry + offset));
}

/*
 * Returns the next entry to fill; the caller has checked for room. Fill the entry from its end: the reader
 * spins on a batch's first line, and takes the line back between any two stores that are not back to back.
 */
INLINE void *ring_claim(struct ring_writer *writer, uint32_t bytes)
{
    uint8_t *entry = &writer->ring->bytes[writer->next & writer->mask];

    writer->next += bytes;
    /* A long copy is slower into lines that are still on their way. */
    if (unlikely(bytes > RING_SHORT_BYTES))
        return entry;
    ring_write_ahead(entry, 0);
    for (uint32_t offset = RING_LINE_BYTES; offset < bytes; offset += RING_LINE_BYTES)
        ring_write_ahead(entry, offset);
    return entry;
}

/*
 * Copies up to COPY_SHORT_MAX bytes in behind an entry's header, which must be shorter than a line. The bytes
 * that share the header's line are written last.
 */
INLINE void ring_fill(void *entry, uint32_t header_bytes, const uint8_t *bytes, size_t length)
{
    const size_t first = RING_LINE_BYTES - header_bytes;

    if (length <= first) {
        copy_short((uint8_t *)entry + header_bytes, bytes, length);
        return;
    }
    copy_short((uint8_t *)entry + RING_LINE_BYTES, bytes + first, length - first);
    atomic_signal_fence(memory_order_seq_cst);
    memcpy((uint8_t *)entry + header_bytes, bytes, first);
}

/*
 * Makes the claimed entries visible, and returns whether there were any. After a batch of medium length it
 * prefetches the lines for another, since a streaming writer would otherwise wait for them.
 */
INLINE bool ring_publish(struct ring_writer *writer)
{
    struct ring *ring = writer->ring;
    const uint32_t mask = writer->mask;
    const uint32_t start = writer->published;
    const uint32_t end = writer->next;
    const uint32_t next = ring_line_from(end);

    if (start == end)
        return false;
    writer->next = writer->published = next;
    writer->last_bytes = end - start;

    /* The reader looks here next, where an earlier lap may have left any bytes at all. */
    struct ring_mark *stale = ring_mark_at(ring, mask, next);
    if (unlikely(ring_is_batch(mask, next, load_relaxed(&stale->batch_end))))
        store_relaxed(&stale->batch_end, next);
    /* BATCH: the entries are written before the mark. Pairs with ring_peek(). */
    store_release(&ring_mark_at(ring, mask, start)->batch_end, end);
    if (unlikely(end - start > RING_SHORT_BYTES) && end - start <= COPY_PIECE_BYTES)
        for (uint32_t offset = RING_LINE_BYTES; offset < end - start; offset += RING_LINE_BYTES)
            prefetch_for_write((const void *)((uintptr_t)stale + offset));
    return true;
}

/* Prefetches all of an entry's lines but the first, so that the misses overlap. */
INLINE void ring_read_ahead(const void *entry, uint32_t bytes)
{
    for (uint32_t offset = RING_LINE_BYTES; offset < bytes; offset += RING_LINE_BYTES)
        __builtin_prefetch((const void *)((uintptr_t)entry + offset));
}

/* Returns the next entry without consuming it, or NULL. */
INLINE const void *ring_peek(struct ring_reader *reader)
{
    const uint32_t position = reader->next;
    const struct ring_mark *entry = ring_mark_at(reader->ring, reader->mask, position);

    if (position != reader->batch_end)
        return entry;

    /* Pairs with BATCH in ring_publish(). */
    const uint32_t end = load_acquire(&entry->batch_end);
    if (!ring_is_batch(reader->mask, position, end)) {
        /* Prefetch every line expected of the next batch, so as not to miss on one after another. */
        ring_read_ahead(entry, reader->expected_bytes);
        reader->in_stream = false;
        return NULL;
    }
    ring_read_ahead(entry, MIN(end - position, RING_READ_AHEAD_BYTES));
    reader->expected_bytes = end - position <= RING_SHORT_BYTES ? end - position : 0;
    reader->batch_end = end;
    return entry;
}

/* Moves past the entry from ring_peek(). The entry's bytes stay valid until ring_return_room(). */
INLINE void ring_skip(struct ring_reader *reader, uint32_t bytes)
{
    reader->next += bytes;
    if ((int32_t)(reader->next - reader->batch_end) >= 0)
        reader->next = reader->batch_end = ring_line_from(reader->batch_end);
}

/* Whether the batch being read has more entries. Unlike ring_peek(), this touches no shared line. */
INLINE bool ring_in_batch(const struct ring_reader *reader)
{
    return reader->next != reader->batch_end;
}

/*
 * ring_peek(), for use after an entry. The first batch after a quiet spell is most likely alone, and looking
 * behind it could cost a cache miss that delays its work. So in that case this returns NULL without looking.
 */
INLINE const void *ring_peek_more(struct ring_reader *reader)
{
    if (ring_in_batch(reader) || reader->in_stream)
        return ring_peek(reader);
    reader->in_stream = true;
    return NULL;
}

/* Gives consumed bytes back to the writer once they exceed a quarter of the ring. Returns whether it did. */
INLINE bool ring_return_room(struct ring_reader *reader)
{
    if (likely(reader->next - reader->consumed <= reader->mask / 4))
        return false;
    reader->consumed = reader->next;
    /* ROOM: the entries are read before their bytes are reused. Pairs with ring_has_room(). */
    store_release(&reader->ring->consumed, reader->next);
    return true;
}
