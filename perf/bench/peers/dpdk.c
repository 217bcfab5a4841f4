/* DPDK's ring, with one producer and one consumer in a trial's processes. Its fastest calls are zero-copy. */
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

static void initiate(void)
{
    struct side side = {(void *)trial.shared->memory, {0}};

    trial_label(text_of("DPDK %d.%02d.%d", RTE_VER_YEAR, RTE_VER_MONTH, RTE_VER_MINOR));
    if (rte_ring_init(side.ring, "bench", RING_ENTRIES, RING_F_SP_ENQ | RING_F_SC_DEQ) != 0)
        die("rte_ring_init() failed");
    if (trial.contender->batch == BATCH)
        TIME_STREAM(produce(&side, BATCH));
    else
        TIME_STREAM(produce(&side, 1));
    finish_sending(side.sequence.count);
}

static void respond(void)
{
    struct side side = {(void *)trial.shared->memory, {0}};

    if (trial.contender->batch == BATCH)
        RECEIVE_ALL(&side.sequence, consume(&side, BATCH));
    else
        RECEIVE_ALL(&side.sequence, consume(&side, 1));
}

const struct driver dpdk_stream = {initiate, respond};
