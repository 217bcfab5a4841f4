/* Concurrency Kit's ring, for one producer and one consumer, in a turn's processes. It has no batches. */
#include "perf/bench/trial/loops.h"

#include <ck_ring.h>

CK_RING_PROTOTYPE(entry, entry)

struct shared {
    ck_ring_t ring;
    _Alignas(128) struct entry entries[RING_ENTRIES];
};

struct side {
    struct shared *shared;
    struct tally tally;
};

TIGHT uint64_t produce(void *state)
{
    struct side *side = state;
    struct entry *entry = ck_ring_enqueue_reserve_spsc_entry(&side->shared->ring, side->shared->entries);

    if (!entry)
        return 0;
    entry_fill(entry, side->tally.count++);
    ck_ring_enqueue_commit_spsc(&side->shared->ring);
    return 1;
}

TIGHT void consume(void *state)
{
    struct side *side = state;
    struct entry entry;

    if (ck_ring_dequeue_spsc_entry(&side->shared->ring, side->shared->entries, &entry))
        tally_take(&side->tally, entry_number(&entry));
    else
        ck_pr_stall();
}

static void initiate(struct turn *turn)
{
    struct side side = {(void *)turn->stage->memory, {0}};

    turn_label(turn, "Concurrency Kit %s", CK_VERSION);
    ck_ring_init(&side.shared->ring, RING_ENTRIES);
    time_stream(turn, produce, &side);
    finish_sending(turn, side.tally.count, NULL, NULL);
}

static void respond(struct turn *turn)
{
    struct side side = {(void *)turn->stage->memory, {0}};

    take_all(turn, &side.tally, consume, &side);
}

const struct play ck_stream = {initiate, respond};
