/*
 * A broadcast ring: one writer, and any number of readers that never write. Each side is one thread's.
 *
 * Messages are numbered from 1, and take the slots in turn. The writer never waits, so a slot can be
 * overwritten while it is being read. A reader therefore copies a message out, and keeps the copy only if the
 * slot's stamp is the same afterwards. The stamp is 2n while the slot holds message n, and 2n - 1 while the
 * slot is reserved for it.
 *
 * A slot is reserved as soon as the message before is written. So there is one more slot than the history
 * needs, and a reader that spins on a stamp loses that cache line once for each message, not twice.
 */
#pragma once

#include "ring/base/copy.h"
#include "ring/wake.h"

enum {
    BROADCAST_LINE_BYTES = 64,
    BROADCAST_WORD_BYTES = sizeof(uint64_t),
};

struct broadcast_slot {
    _Atomic uint64_t stamp;
    _Atomic uint64_t length;
    _Atomic uint64_t words[];
};

/* It starts as zeroes. Readers look at `newest` only to find their place, so the line stays the writer's. */
struct broadcast {
    CACHE_ALIGNED _Atomic uint64_t newest;
    CACHE_ALIGNED uint8_t slots[];
};

/* The place of the writer, or of a reader. Nothing in it is taken from the ring's memory unchecked. */
struct broadcast_cursor {
    uint64_t next; /* the number of the message to write or read */
    uint8_t *slot; /* that message's */
    uint8_t *last_slot;
    struct broadcast *ring;
    size_t stride;
    uint32_t history;
    uint32_t longest;
};

INLINE size_t broadcast_stride(uint32_t longest)
{
    return round_up(sizeof(struct broadcast_slot) + longest, BROADCAST_LINE_BYTES);
}

/* For a ring that keeps `history` messages, at least one, of up to `longest` bytes. */
INLINE size_t broadcast_bytes(uint32_t history, uint32_t longest)
{
    return sizeof(struct broadcast) + ((size_t)history + 1) * broadcast_stride(longest);
}

INLINE struct broadcast_cursor broadcast_open(struct broadcast *ring, uint32_t history, uint32_t longest)
{
    const size_t stride = broadcast_stride(longest);

    return (struct broadcast_cursor){1,       ring->slots, ring->slots + history * stride, ring, stride,
                                     history, longest};
}

INLINE struct broadcast_slot *broadcast_slot(const struct broadcast_cursor *cursor)
{
    return (struct broadcast_slot *)(void *)cursor->slot;
}

INLINE void broadcast_advance(struct broadcast_cursor *cursor)
{
    cursor->next++;
    cursor->slot = cursor->slot == cursor->last_slot ? cursor->ring->slots : cursor->slot + cursor->stride;
}

/*
 * A copy may race with the writer, as under any seqlock. It lies between fences, and a torn one is discarded,
 * so its accesses may have any width and order. ThreadSanitizer and the model checker are told so with
 * relaxed words.
 */
INLINE void broadcast_copy_in(struct broadcast_slot *slot, const uint8_t *bytes, size_t length)
{
#ifdef __SANITIZE_THREAD__
    for (size_t done = 0; done < length; done += BROADCAST_WORD_BYTES) {
        uint64_t word = 0;
        memcpy(&word, bytes + done, MIN(length - done, sizeof word));
        store_relaxed(&slot->words[done / sizeof word], word);
    }
#else
    copy_bytes((void *)slot->words, bytes, length);
#endif
}

INLINE void broadcast_copy_out(uint8_t *buffer, const struct broadcast_slot *slot, size_t length)
{
#ifdef __SANITIZE_THREAD__
    for (size_t done = 0; done < length; done += BROADCAST_WORD_BYTES) {
        const uint64_t word = load_relaxed(&slot->words[done / sizeof word]);
        memcpy(buffer + done, &word, MIN(length - done, sizeof word));
    }
#else
    copy_bytes(buffer, (const void *)slot->words, length);
#endif
}

/* Publishes what has been written to the reserved slot, and returns the message's number. */
INLINE uint64_t broadcast_commit(struct broadcast_cursor *writer, size_t length)
{
    struct broadcast_slot *slot = broadcast_slot(writer);
    const uint64_t number = writer->next;

    store_relaxed(&slot->length, length);
    /* STAMP: the message is whole before its stamp says so. Pairs with the first load in broadcast_read(). */
    store_release(&slot->stamp, 2 * number);
    store_relaxed(&writer->ring->newest, number);
    broadcast_advance(writer);
    store_relaxed(&broadcast_slot(writer)->stamp, 2 * number + 1);
    /* RESERVE: a reader that sees any word of the next message sees this stamp. Pairs with RECHECK. */
    atomic_thread_fence(memory_order_release);
    return number;
}

/* Returns the message's number. */
INLINE uint64_t broadcast_write(struct broadcast_cursor *writer, const void *bytes, size_t length)
{
    struct broadcast_slot *slot = broadcast_slot(writer);

    /* Readers hold both lines that they spin on, so ask for both at once. */
    prefetch_for_write(slot);
    prefetch_for_write(writer->slot + BROADCAST_LINE_BYTES);
    broadcast_copy_in(slot, bytes, length);
    return broadcast_commit(writer, length);
}

/* 0 before the first message. It may be one behind the stamps. */
INLINE uint64_t broadcast_newest(const struct broadcast *ring)
{
    return load_relaxed(&ring->newest);
}

/* Moves a reader on to a message. It never moves back. */
INLINE void broadcast_seek(struct broadcast_cursor *reader, uint64_t number)
{
    if (likely(number <= reader->next))
        return;
    reader->next = number;
    reader->slot = reader->ring->slots + (number - 1) % ((uint64_t)reader->history + 1) * reader->stride;
}

/* Moves a reader on until it has at most `count` messages to read. */
INLINE void broadcast_catch_up(struct broadcast_cursor *reader, uint32_t count)
{
    const uint64_t newest = broadcast_newest(reader->ring);

    broadcast_seek(reader, newest - MIN(newest, count) + 1);
}

/* Whether the reader's next message has been written, and perhaps overwritten since. */
INLINE bool broadcast_has_next(const struct broadcast_cursor *reader)
{
    /* A reader that spins on both lines gets a message of two lines with one wait. */
    __builtin_prefetch(reader->slot + BROADCAST_LINE_BYTES);
    return load_relaxed(&broadcast_slot(reader)->stamp) >= 2 * reader->next;
}

enum broadcast_result {
    BROADCAST_EMPTY,
    BROADCAST_TAKEN,   /* the message is in the buffer, and the reader has moved past it */
    BROADCAST_LAPPED,  /* the message is gone, and the reader has moved past it; the buffer holds nothing */
    BROADCAST_DAMAGED, /* its length is one that no writer gives */
};

/* `buffer` has room for the longest message. */
INLINE enum broadcast_result broadcast_read(struct broadcast_cursor *reader, void *buffer, uint32_t *length)
{
    const struct broadcast_slot *slot = broadcast_slot(reader);
    const uint64_t wanted = 2 * reader->next;

    /* Pairs with STAMP. */
    if (load_acquire(&slot->stamp) < wanted)
        return BROADCAST_EMPTY;

    const uint64_t claimed = load_relaxed(&slot->length);
    *length = (uint32_t)MIN(claimed, reader->longest);
    broadcast_copy_out(buffer, slot, *length);
    /* RECHECK: pairs with RESERVE. Stamps only grow, so one that is right now was right before the copy. */
    atomic_thread_fence(memory_order_acquire);

    const bool is_whole = load_relaxed(&slot->stamp) == wanted;
    broadcast_advance(reader);
    return unlikely(!is_whole)           ? BROADCAST_LAPPED
           : unlikely(claimed > *length) ? BROADCAST_DAMAGED
                                         : BROADCAST_TAKEN;
}

/*
 * As broadcast_read(), but a reader that was lapped goes on from the oldest message that is kept. A busy
 * writer overwrites that one next, so after a second failure the reader gives up half of the history, and
 * then all but the newest.
 */
INLINE enum broadcast_result broadcast_take(struct broadcast_cursor *reader, void *buffer, uint32_t *length)
{
    enum broadcast_result result;

    for (uint32_t tries = 0;
         unlikely((result = broadcast_read(reader, buffer, length)) == BROADCAST_LAPPED) && tries < 3;
         tries++)
        broadcast_catch_up(reader, tries == 0 ? reader->history : tries == 1 ? (reader->history + 1) / 2 : 1);
    return result;
}
