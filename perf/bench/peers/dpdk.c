/* DPDK's ring, for one producer and one consumer, in a turn's processes. Its zero-copy calls are its best. */
#include "perf/bench/trial/loops.h"

#include <rte_config.h>

#include <rte_pause.h>
#include <rte_ring.h>
#include <rte_version.h>

struct side {
    struct rte_ring *ring;
    struct sequence sequence;
};

/* Batches divide the ring, so none wraps. */
static ALWAYS_INLINE uint64_t produce(struct side *side, unsigned batch)
{
    struct rte_ring_zc_data room;

    if (rte_ring_enqueue_zc_bulk_elem_start(side->ring, sizeof(struct entry), batch, &room, NULL) == 0)
        return 0;
    for (unsigned i = 0; i < batch; i++)
        entry_fill((struct entry *)room.ptr1 + i, side->sequence.count++);
    rte_ring_enqueue_zc_elem_finish(side->ring, batch);
    return batch;
}

static ALWAYS_INLINE void consume(struct side *side, unsigned batch)
{
    struct rte_ring_zc_data filled;

    if (rte_ring_dequeue_zc_bulk_elem_start(side->ring, sizeof(struct entry), batch, &filled, NULL) == 0) {
        rte_pause();
        return;
    }
    for (unsigned i = 0; i < batch; i++)
        sequence_take(&side->sequence, entry_number((const struct entry *)filled.ptr1 + i));
    rte_ring_dequeue_zc_elem_finish(side->ring, batch);
}

static ALWAYS_INLINE uint64_t produce_one(void *state)
{
    return produce(state, 1);
}

static ALWAYS_INLINE uint64_t produce_many(void *state)
{
    return produce(state, BATCH);
}

static ALWAYS_INLINE void consume_one(void *state)
{
    consume(state, 1);
}

static ALWAYS_INLINE void consume_many(void *state)
{
    consume(state, BATCH);
}

static void initiate(struct trial *trial)
{
    struct side side = {(void *)trial->shared->memory, {0}};

    trial_label(trial, "DPDK %d.%02d.%d", RTE_VER_YEAR, RTE_VER_MONTH, RTE_VER_MINOR);
    if (rte_ring_init(side.ring, "bench", RING_ENTRIES, RING_F_SP_ENQ | RING_F_SC_DEQ) != 0)
        trial_fail(trial, "rte_ring_init() failed");
    if (trial->contender->batch == BATCH)
        time_stream(trial, produce_many, &side);
    else
        time_stream(trial, produce_one, &side);
    finish_sending(trial, side.sequence.count, NULL, NULL);
}

static void respond(struct trial *trial)
{
    struct side side = {(void *)trial->shared->memory, {0}};

    if (trial->contender->batch == BATCH)
        receive_all(trial, &side.sequence, consume_many, &side);
    else
        receive_all(trial, &side.sequence, consume_one, &side);
}

const struct driver dpdk_stream = {initiate, respond};
