/* DPDK's ring, for one producer and one consumer, in a turn's processes. Its zero-copy calls are its best. */
#include "perf/bench/trial/loops.h"

#include <rte_config.h>

#include <rte_pause.h>
#include <rte_ring.h>
#include <rte_version.h>

struct side {
    struct rte_ring *ring;
    struct tally tally;
};

/* Batches divide the ring, so none wraps. */
TIGHT uint64_t produce(struct side *side, unsigned batch)
{
    struct rte_ring_zc_data room;

    if (rte_ring_enqueue_zc_bulk_elem_start(side->ring, sizeof(struct entry), batch, &room, NULL) == 0)
        return 0;
    for (unsigned i = 0; i < batch; i++)
        entry_fill((struct entry *)room.ptr1 + i, side->tally.count++);
    rte_ring_enqueue_zc_elem_finish(side->ring, batch);
    return batch;
}

TIGHT void consume(struct side *side, unsigned batch)
{
    struct rte_ring_zc_data filled;

    if (rte_ring_dequeue_zc_bulk_elem_start(side->ring, sizeof(struct entry), batch, &filled, NULL) == 0) {
        rte_pause();
        return;
    }
    for (unsigned i = 0; i < batch; i++)
        tally_take(&side->tally, entry_number((const struct entry *)filled.ptr1 + i));
    rte_ring_dequeue_zc_elem_finish(side->ring, batch);
}

TIGHT uint64_t produce_one(void *state)
{
    return produce(state, 1);
}

TIGHT uint64_t produce_many(void *state)
{
    return produce(state, BATCH);
}

TIGHT void consume_one(void *state)
{
    consume(state, 1);
}

TIGHT void consume_many(void *state)
{
    consume(state, BATCH);
}

static void initiate(struct turn *turn)
{
    struct side side = {(void *)turn->stage->memory, {0}};

    turn_label(turn, "DPDK %d.%02d.%d", RTE_VER_YEAR, RTE_VER_MONTH, RTE_VER_MINOR);
    if (rte_ring_init(side.ring, "bench", RING_ENTRIES, RING_F_SP_ENQ | RING_F_SC_DEQ) != 0)
        turn_fail(turn, "rte_ring_init() failed");
    if (turn->contender->batch == BATCH)
        time_stream(turn, produce_many, &side);
    else
        time_stream(turn, produce_one, &side);
    finish_sending(turn, side.tally.count, NULL, NULL);
}

static void respond(struct turn *turn)
{
    struct side side = {(void *)turn->stage->memory, {0}};

    if (turn->contender->batch == BATCH)
        take_all(turn, &side.tally, consume_many, &side);
    else
        take_all(turn, &side.tally, consume_one, &side);
}

const struct play dpdk_stream = {initiate, respond};
