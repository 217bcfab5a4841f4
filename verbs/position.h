/*
 * A channel's position: how many of its messages the peer's application has certainly been handed. The
 * receiver keeps the count. On shm the count lies in the sender's memory, so that it outlasts the receiver's
 * crash.
 */
#pragma once

#include "ring/base/compiler.h"

enum {
    POSITION_BITS = 48, /* in a shared word, below the generation of the sender's channel */
};

/* The counts are written by the thread that takes the channel's messages, and the rest by its poller. */
struct handed {
    _Atomic uint64_t count;
    uint64_t released;                       /* messages that the application held, and has released */
    _Atomic(_Atomic uint64_t *) shared_word; /* NULL on a NIC, and once the channel has stopped */
    uint64_t tag;
};

/* Tells a channel's count from a late write for the previous channel in the same slot. */
INLINE uint64_t position_tag(uint32_t sender_address)
{
    return (uint64_t)(sender_address >> 16) << POSITION_BITS;
}

INLINE uint64_t position_in(uint64_t word, uint32_t sender_address)
{
    const uint64_t count = word ^ position_tag(sender_address);

    return count >> POSITION_BITS ? 0 : count;
}

INLINE void handed_share(struct handed *handed, _Atomic uint64_t *word, uint32_t sender_address)
{
    handed->tag = position_tag(sender_address);
    store_relaxed(word, handed->tag | load_relaxed(&handed->count));
    /* TAG: `tag` is set before the shared word can be found. Pairs with handed_show(). */
    store_release(&handed->shared_word, word);
}

INLINE void handed_show(struct handed *handed, uint64_t count)
{
    store_relaxed(&handed->count, count);

    /* Pairs with TAG. */
    _Atomic uint64_t *word = load_acquire(&handed->shared_word);
    if (word)
        store_relaxed(word, handed->tag | count);
}

INLINE void handed_add(struct handed *handed, uint32_t count)
{
    handed_show(handed, load_relaxed(&handed->count) + count);
}

/* Raises the count to `count`, unless it is there already. */
INLINE void handed_reach(struct handed *handed, uint64_t count)
{
    if (likely(count > load_relaxed(&handed->count)))
        handed_show(handed, count);
}
