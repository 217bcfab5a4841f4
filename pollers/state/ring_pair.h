/* The submit ring and the completion ring between one queue and one poller. */
#pragma once

#include "pollers/state/request.h"

/* The bits of struct entry_handles' `shape`. */
enum {
    SHAPE_SLICE_COUNT = 0x1f,
    SHAPE_ONE_SIDED = 0x20,
    SHAPE_REGION_SHIFT = 6, /* above it, the first slice's region slot */
};

/*
 * The handles that an entry of the submit ring names. Written by the queue's thread, and read by any thread
 * that ends a handle: see untaken.c. The region slots of further slices are in the request's extras.
 */
struct entry_handles {
    _Atomic uint64_t target; /* a one-sided operation's remote, 0 for a receive, or else the channel */
    _Atomic uint32_t shape;
    _Atomic uint32_t end; /* the ring position behind the entry */
};

/*
 * Half of the submit ring is reserved, a line for each of the queue's requests, so an accepted operation
 * always fits: the poller gives room back before it publishes the completions that free requests. Longer
 * entries, and releases, must fit in the other half. Finished requests wait in a list while the completion
 * ring is full, so a thread that has stopped reaping holds up nobody else.
 */
struct ring_pair {
    /* The queue's thread's. */
    CACHE_ALIGNED struct ring_writer submit_writer;
    struct ring_reader completion_reader;
    struct sleeper *poller_sleeper; /* NULL if the poller spins */
    struct fifo_node unflushed_node;
    struct ring_pair *older; /* of the same queue; constant */
    size_t memory_bytes;
    struct entry_handles *handles; /* by record index, for the last entry that used the record */
    uint32_t record_count;
    uint32_t asked_for_cqes_at; /* the writer's position behind the last SUBMISSION_SIGNAL */
    /* While it is read up to `barrier_end`: the ring to go back to, or itself. See queue_take_barrier(). */
    struct ring_pair *barrier_below;
    uint32_t barrier_end;

    /* The poller's. Other threads read `taken`, `waiting` and the constants. */
    CACHE_ALIGNED struct ring_reader submit_reader;
    struct ring_writer completion_writer;
    struct sleeper *queue_sleeper; /* NULL if the queue's thread spins */
    struct request *requests;      /* the queue's; only their second halves are the poller's to use */
    const _Atomic uint32_t *unsignalled_limit; /* the queue's */
    struct fifo_node unpublished_node;
    struct request *room; /* the queue's PEAL_ROOM event, while it awaits a channel's credit */
    struct fifo finished; /* requests whose entries are yet to be written */
    bool is_unpublished;
    _Atomic bool is_awaited;  /* set by a deregistering thread, to hear when `taken` next changes */
    _Atomic uint64_t taken;   /* the submit reader's position; bit 32 is set inside a batch */
    _Atomic uint32_t waiting; /* operations that are in a backlog, or wait for a peer's poller */
    int64_t awaited_ns;       /* when `is_awaited` was last set; under the runtime's lock */
    struct peal_queue *queue;
    _Atomic uint32_t published_at_move; /* the completion ring's end, when a channel last left the poller */
};

/* Writes an entry for each finished request that the completion ring has room for. True if none is left. */
bool ring_pair_write_finished(struct ring_pair *pair);

/* Returns false if the ring is full. `bytes` are those of a message with OUTCOME_CARRIED, or else NULL. */
INLINE bool write_completion(struct ring_writer *writer, struct request *request, struct outcome outcome,
                             const void *bytes)
{
    const uint32_t size = ring_entry_bytes(sizeof(struct completion_entry) + (bytes ? outcome.value : 0));

    if (unlikely(!ring_has_room(writer, size)))
        return false;

    struct completion_entry *entry = ring_claim(writer, size);
    if (bytes)
        ring_fill(entry, sizeof *entry, bytes, outcome.value);
    entry->index = 0;
    entry->request = request;
    entry->outcome = outcome;
    return true;
}

/* Any thread. Whether the poller has yet to take in a flushed entry. Pairs with TAKEN in ring_pairs.c. */
static inline bool ring_pair_has_untaken(const struct ring_pair *pair)
{
    const uint64_t taken = load_acquire(&pair->taken);

    /* If the poller has moved on meanwhile, the mark that was read may have been overwritten. */
    return taken >> 32 ||
           ring_has_batch_at(pair->submit_reader.ring, pair->submit_reader.mask, (uint32_t)taken) ||
           load_relaxed(&pair->taken) != taken;
}
