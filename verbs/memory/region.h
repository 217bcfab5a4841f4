/* Registered memory, and how a poller keeps it from going away. */
#pragma once

#include "verbs/memory/indirect.h"
#include "verbs/memory/table.h"
#include "verbs/os/event_count.h"

enum {
    EXTENTS_MAX = 64,
    WIDE_ATOMIC_BYTES = 32, /* the longest masked atomic */
};

enum region_stage {
    REGION_IN_USE,  /* or free */
    REGION_CLOSED,  /* submitters refuse it, and a submit ring may still hold operations on it */
    REGION_RETIRED, /* pollers refuse it too, once they see that */
    REGION_SEEN,    /* they have, so its holds can only fall */
};

/* How far deregistration has come, which may take several calls. Under the runtime's lock. */
struct region_ending {
    enum region_stage stage;
    bool claimed; /* a thread is at it */
    uint64_t sync;
    int64_t since_ns; /* when the pollers were last asked for something */
};

/* A pinned region's `usable_in` has its bits again, this much higher, for UC: no driver pages for that. */
#define PINNED_SHIFT 32

/* A region, or a grant. Written by the thread that registers it, and constant while it is live. */
struct region {
    /* For submitters, under whom the slot may be reused. */
    struct slot slot;
    _Atomic uint64_t length;
    _Atomic uint32_t flags;
    _Atomic uint32_t extent_count;
    _Atomic uint64_t usable_in; /* a bit for each domain, and bit_of_rails(); none for a grant */
    /* Where each of several extents ends. The array stays with the slot, so reading it is always safe. */
    _Atomic(_Atomic uint64_t *) ends;

    /* What a shm peer presents: random bits above the slot's index. 0 while such peers may do nothing. */
    _Atomic uint64_t shm_key;
    uint64_t iova_offset; /* that of each of its extents */
    struct extent *extents;
    struct extent only;
    struct indirect_keys *indirect; /* NULL unless one key covers several extents */
    uint32_t domains;
    uint32_t atomic_nics;              /* a bit for each NIC's domain through which peers may do atomics */
    _Atomic(struct ibv_mr *) plain_mr; /* see region_plain_keys() */
    _Atomic bool has_stuck_mr; /* not among those above, such as a grant's; the memory is never freed */

    void *mapping; /* if peal allocated or mapped it */
    size_t mapped_bytes;
    int memfd;                 /* if peers may map it, else -1 */
    int trailer_fd;            /* if the trailer is in a memfd of its own, else -1 */
    _Atomic uint32_t *trailer; /* NULL unless peers' operations are their own copies */

    struct region *parent; /* of a grant */

    /* Under the runtime's lock. */
    struct region_ending ending;
    uint32_t grant_count; /* and prefetches: it cannot begin to end while there are any */
    uint32_t describers;  /* threads in peal_region_info(): it cannot finish ending while there are any */
};

struct region_plan {
    uint32_t flags;
    uint32_t nics; /* a bit for each domain but shm */
    const struct range *ranges;
    uint32_t range_count;
    bool allocates; /* as much as its one range is long */
    int file_fd;    /* the application's, in place of the one range's memory; or 0 */
    bool is_grant;
    bool not_for_shm;
};

/*
 * A shared region has one more page, which begins with these 32-bit flags. Its owner sets them. The page ends
 * the region's memfd; or has a memfd of its own, if the region is the application's file.
 */
enum trailer_word {
    TRAILER_ENDED,          /* a peer that still maps the pages gets an error, as it would from a NIC */
    TRAILER_SERVES_ATOMICS, /* it has had a wide atomic, so peers leave all atomics to the owner's pollers */
};

size_t region_trailer_offset(uint64_t length);
/* NULL unless the region has a trailer, or is a grant of one that has. */
_Atomic uint32_t *region_trailer(const struct region *region);

struct range region_dmabuf_range(int fd, uint64_t offset, uint64_t length);

/* The caller publishes the slot. On failure nothing is left to close. */
int region_open(struct region *region, const struct domains *domains, struct region_plan plan);
/* Lists the memory behind some bytes of a region, and returns the number of ranges. */
uint32_t region_cut(const struct region *region, uint64_t offset, uint64_t length,
                    struct range ranges[EXTENTS_MAX]);
struct region_plan region_grant_plan(const struct region *region, uint32_t rights, const struct range *ranges,
                                     uint32_t range_count);
int region_prefetch(const struct region *region, const struct domains *domains, uint64_t offset,
                    uint64_t length);

struct plain_keys {
    uint32_t lkey;
    uint32_t rkey;
    uint64_t length; /* of the region with an indirect key, and otherwise of its first extent */
};

/*
 * The keys that go with the first extent's pointer, in the first NIC's domain, or zeroes without a NIC. If
 * the region has a random iova, the first call makes another MR or indirect key. The region cannot end
 * meanwhile.
 */
int region_plain_keys(struct region *region, const struct domains *domains, struct plain_keys *keys);
/* No new hold succeeds on a poller that has seen this. */
void region_retire(struct region *region);
/* Ends the MRs of a region that nothing holds. After a failure it may be called again. */
int region_deregister(struct region *region);
/* Ends the MRs that are left, and frees the memory unless a device refuses. Grants close before their region.
 */
void region_close(struct region *region, const struct domains *domains);

/* The extent that holds a byte; the last, for the region's end. */
INLINE const struct extent *region_extent_at(const struct region *region, uint64_t offset)
{
    const struct extent *extent = &region->extents[load_relaxed(&region->extent_count) - 1];

    while (offset < extent->start)
        extent--;
    return extent;
}

/* One poller's count of the operations that use each region. Only that poller writes it. */
struct region_holds {
    const struct table *regions;
    _Atomic uint32_t *counts;     /* by slot */
    struct event_count *progress; /* on which deregistering threads sleep */
    _Atomic uint32_t retired;     /* regions that wait for their holds; written under the runtime's lock */
};

/* Wakes the deregistering threads if that was a retired region's last hold. */
RARE void region_announce_drop(const struct region_holds *holds, uint32_t index);

INLINE struct region *region_at(const struct table *regions, uint64_t id)
{
    return table_at(regions, id, sizeof(struct region));
}

INLINE void region_drop(const struct region_holds *holds, uint32_t index)
{
    /* DROP: the memory is left alone before the count says so. Pairs with the deregistering thread's load. */
    store_release(&holds->counts[index], load_relaxed(&holds->counts[index]) - 1);
    /* As in HOLD, the deregistering thread sees the count, or this poller sees `retired`. */
    atomic_signal_fence(memory_order_seq_cst);
    if (unlikely(load_relaxed(&holds->retired)))
        region_announce_drop(holds, index);
}

/* One more hold on a region that is held already. */
INLINE void region_hold_again(const struct region_holds *holds, uint32_t index)
{
    store_relaxed(&holds->counts[index], load_relaxed(&holds->counts[index]) + 1);
}

/*
 * HOLD: count first, check second. A deregistering thread clears the word, has this poller answer a message
 * or interrupts it with membarrier(), and then reads the count. Either it sees the hold, or we see no word.
 * That thread pays for the ordering, so here only the compiler needs restraining.
 */
INLINE const struct region *region_hold_if(const struct region_holds *holds, uint64_t word,
                                           size_t word_offset)
{
    const uint32_t index = id_index(word);

    if (unlikely(index - 1 >= holds->regions->capacity - 1))
        return NULL;

    const struct region *region = region_at(holds->regions, word);
    region_hold_again(holds, index);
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
