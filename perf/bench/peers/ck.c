/* Concurrency Kit's ring, for one producer and one consumer, in a trial's processes. It has no batches. */
#include "perf/bench/trial/loops.h"

#include <ck_ring.h>

CK_RING_PROTOTYPE(entry, entry)

struct ring {
    ck_ring_t ring;
    _Alignas(128) struct entry entries[RING_ENTRIES];
};

struct side {
    struct ring *memory;
    struct sequence sequence;
};

static ALWAYS_INLINE uint64_t produce(struct side *side)
{
    struct entry *entry = ck_ring_enqueue_reserve_spsc_entry(&side->memory->ring, side->memory->entries);

    if (!entry)
        return 0;
    entry_fill(entry, side->sequence.count++);
    ck_ring_enqueue_commit_spsc(&side->memory->ring);
    return 1;
}

static ALWAYS_INLINE void consume(struct side *side)
{
    struct entry entry;

    if (ck_ring_dequeue_spsc_entry(&side->memory->ring, side->memory->entries, &entry))
        sequence_take(&side->sequence, entry_number(&entry));
    else
        ck_pr_stall();
}

static void initiate(void)
{
    struct side side = {(void *)trial.shared->memory, {0}};

    trial_label(text_of("Concurrency Kit %s", CK_VERSION));
    ck_ring_init(&side.memory->ring, RING_ENTRIES);
    TIME_STREAM(produce(&side));
    finish_sending(side.sequence.count);
}

static void respond(void)
{
    struct side side = {(void *)trial.shared->memory, {0}};

    RECEIVE_ALL(&side.sequence, consume(&side));
}

const struct driver ck_stream = {initiate, respond};
