/* peal's ring alone, between a trial's two processes. Only this file of perf/ looks inside the library. */
#include "ring/ring.h"

#include "perf/bench/trial/drivers.h"
#include "perf/bench/trial/loops.h"

struct producer {
    struct ring_writer writer;
    uint64_t sent;
};

struct consumer {
    struct ring_reader reader;
    struct sequence sequence;
};

static ALWAYS_INLINE uint64_t produce(struct producer *producer, unsigned batch)
{
    if (!ring_has_room(&producer->writer, batch * (uint32_t)sizeof(struct entry)))
        return 0;
    for (unsigned i = 0; i < batch; i++)
        entry_fill(ring_claim(&producer->writer, sizeof(struct entry)), producer->sent++);
    ring_publish(&producer->writer);
    return batch;
}

static ALWAYS_INLINE void consume(struct consumer *consumer)
{
    const struct entry *entry = ring_peek(&consumer->reader);

    if (!entry) {
        cpu_relax();
        return;
    }
    do {
        sequence_take(&consumer->sequence, entry_number(entry));
        ring_skip(&consumer->reader, sizeof *entry);
    } while (ring_in_batch(&consumer->reader) && (entry = ring_peek(&consumer->reader)));
    ring_return_room(&consumer->reader);
}

static void initiate(void)
{
    struct producer producer = {
        ring_open_writer((void *)trial.shared->memory, RING_ENTRIES * sizeof(struct entry)), 0};

    if (trial.contender->batch == BATCH)
        TIME_STREAM(produce(&producer, BATCH));
    else
        TIME_STREAM(produce(&producer, 1));
    finish_sending(producer.sent);
}

static void respond(void)
{
    struct consumer consumer = {
        ring_open_reader((void *)trial.shared->memory, RING_ENTRIES * sizeof(struct entry)), {0}};

    RECEIVE_ALL(&consumer.sequence, consume(&consumer));
}

const struct driver ring_alone = {initiate, respond};
