/* Registered memory, and how a poller keeps it from going away. */
#ifndef PEAL_VERBS_REGION_H
#define PEAL_VERBS_REGION_H

#include "verbs/domain.h"
#include "verbs/table.h"

enum {
    REMOTE_RIGHTS = PEAL_REMOTE_READ | PEAL_REMOTE_WRITE | PEAL_REMOTE_ATOMIC,
};

/* One range of memory, registered in every domain of a runtime. */
struct registration {
    uint32_t keys[DOMAINS_MAX]; /* local keys; 0 for shm */
    struct ibv_mr *mrs[DOMAINS_MAX];
};

/* `flags` come from enum peal_region_flags. On failure nothing stays registered. */
int registration_open(struct registration *registration, const struct domains *domains, void *address,
                      size_t length, uint32_t flags);
void registration_close(struct registration *registration);

enum region_stage {
    REGION_IN_USE,  /* or free */
    REGION_CLOSED,  /* submitters refuse it, and the pollers are taking in what was flushed */
    REGION_RETIRED, /* pollers refuse it too, once they see that */
    REGION_SEEN,    /* they have, so its holds can only fall */
};

/* How far deregistration has come, which may take several calls. Under the runtime's lock. */
struct region_ending {
    enum region_stage stage;
    bool claimed; /* a thread is at it */
    uint64_t sync;
    int64_t since_ns;
};

/* Written by the thread that registers it, and constant while it is live. */
struct region {
    struct slot slot;
    _Atomic uint64_t length;
    _Atomic uint32_t flags;
    /* What a shm peer presents: random bits above the slot's index. 0 while peers may do nothing. */
    _Atomic uint64_t shm_key;
    uint8_t *address;
    struct registration registration;

    size_t mapped_bytes; /* if peal allocated it */
    int memfd;           /* if it is shared, else -1 */
    struct region_ending ending;
};

/*
 * A shared region's memfd has one more page, which begins with a word that its owner sets when the region
 * ends. A peer that still maps the pages then gets an error, as it would from a NIC.
 */
size_t region_trailer_offset(uint64_t length);

/* With a NULL `address` it allocates. The caller publishes the slot. */
int region_open(struct region *region, const struct domains *domains, void *address, size_t length,
                uint32_t flags);
/* No new hold succeeds on a poller that has seen this. */
void region_retire(struct region *region);
void region_close(struct region *region);

/* One poller's count of the operations that use each region. Only that poller writes it. */
struct region_holds {
    const struct table *regions;
    _Atomic uint32_t *counts; /* by slot */
};

INLINE struct region *region_at(const struct table *regions, uint64_t id)
{
    return table_at(regions, id, sizeof(struct region));
}

INLINE void region_drop(const struct region_holds *holds, uint32_t index)
{
    /* DROP: the memory is left alone before the count says so. Pairs with the deregistering thread's load. */
    store_release(&holds->counts[index], load_relaxed(&holds->counts[index]) - 1);
}

/*
 * HOLD: count first, check second. A deregistering thread clears the word, has this poller answer a note or
 * interrupts it with membarrier(), and then reads the count. Either it sees the hold, or we see no word. That
 * thread pays for the ordering, so here only the compiler needs restraining.
 */
INLINE const struct region *region_hold_if(const struct region_holds *holds, uint64_t word,
                                           size_t word_offset)
{
    const uint32_t index = id_index(word);

    if (unlikely(index - 1 >= holds->regions->capacity - 1))
        return NULL;

    const struct region *region = region_at(holds->regions, word);
    store_relaxed(&holds->counts[index], load_relaxed(&holds->counts[index]) + 1);
    atomic_signal_fence(memory_order_seq_cst);
    if (likely(load_acquire((const _Atomic uint64_t *)(const void *)((const char *)region + word_offset)) ==
               word))
        return region;
    region_drop(holds, index);
    return NULL;
}

INLINE const struct region *region_hold(const struct region_holds *holds, uint64_t id)
{
    return region_hold_if(holds, id, offsetof(struct region, slot.live));
}

INLINE const struct region *region_hold_for_peer(const struct region_holds *holds, uint64_t shm_key)
{
    return region_hold_if(holds, shm_key, offsetof(struct region, shm_key));
}

INLINE bool range_fits(uint64_t offset, uint64_t length, uint64_t size)
{
    return offset <= size && length <= size - offset;
}

#endif
