/*
 * The tables behind handles. A handle's id is a generation above a slot's index.
 *
 * Slots never move and are never unmapped, so any thread may check any id with no lock and no grace period.
 * A slot can be reused under a submitter, which therefore reads only its atomic fields and leaves the last
 * word to the poller. Taking and returning slots needs the runtime's lock.
 */
#pragma once

#include "ring/base/compiler.h"

/* The first member of what a table holds. An object ends in two steps: `open` is cleared, then `live`. */
struct slot {
    _Atomic uint64_t open; /* its id while submitters may use it, else 0 */
    _Atomic uint64_t live; /* its id while pollers may use it, else 0 */
    _Atomic uint64_t id;   /* kept until the slot is reused */
    uint32_t next_free;
};

struct table {
    uint8_t *slots;
    uint32_t capacity; /* slot 0 is never handed out, and matches no id */
    uint32_t stride;

    CACHE_ALIGNED uint32_t used; /* slots from here on are untouched */
    uint32_t free_count;
    uint32_t first_free;
    uint32_t last_free;
    uint32_t generation;
};

int table_open(struct table *table, uint32_t limit, size_t stride);
void table_close(struct table *table);

/* Returns a slot with a new id, neither open nor live, or NULL if the table is full. */
void *table_take(struct table *table);
void table_return(struct table *table, struct slot *slot);

INLINE uint32_t id_index(uint64_t id)
{
    return (uint32_t)id;
}

/* The slot that an id names, or slot 0. Passing `stride` lets it be a constant. */
INLINE void *table_at(const struct table *table, uint64_t id, size_t stride)
{
    return table->slots + (likely(id_index(id) < table->capacity) ? id_index(id) : 0) * stride;
}

/* SLOT: the object is built before its id appears. Pairs with slot_is_open() and slot_is_live(). */
INLINE void slot_publish(struct slot *slot)
{
    store_release(&slot->live, load_relaxed(&slot->id));
    store_release(&slot->open, load_relaxed(&slot->id));
}

/* An id of 0 names slot 0, whose words are never 0. */
INLINE bool slot_is_open(const struct slot *slot, uint64_t id)
{
    return load_acquire(&slot->open) == id;
}

INLINE bool slot_is_live(const struct slot *slot, uint64_t id)
{
    return load_acquire(&slot->live) == id;
}
