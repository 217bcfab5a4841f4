/* peal's drivers with writes, each of which has a completion. They run on a trial's threads. */
#include "perf/bench/peal/end.h"

enum {
    LARGE_WINDOW = 8,
    FILLING = 0x5a, /* every byte that is written */
};

static const uint64_t word = FILLING * UINT64_C(0x0101010101010101);

static void ignore(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    (void)local, (void)event, (void)context;
}

/* A write's tag is its number. */
static ALWAYS_INLINE uint64_t collect(struct end *end, size_t capacity)
{
    struct peal_completion completions[REAP_CAPACITY];
    const int64_t count = must(peal_reap(end->queue, completions, capacity, PEAL_FOREVER));

    for (int64_t i = 0; i < count; i++) {
        if (completions[i].status != 0)
            die("a write failed: %s", peal_status_text(completions[i].status));
        sequence_take(&end->sequence, completions[i].tag);
    }
    return (uint64_t)count;
}

static void drain(struct end *end)
{
    while (end->sequence.count < end->sent)
        collect(end, REAP_CAPACITY);
    sequence_check(&end->sequence);
}

static void check_written(const uint8_t *landing, size_t bytes)
{
    for (size_t i = 0; i < bytes; i++) {
        if (landing[i] != FILLING)
            die("byte %zu of %zu was not written", i, bytes);
    }
}

static ALWAYS_INLINE void write_word(struct end *end)
{
    must(peal_write_copy(end->queue, end->remote, 0, &word, sizeof word, end->sent++, 0));
}

static ALWAYS_INLINE void write_and_wait(struct end *end)
{
    write_word(end);
    collect(end, 1);
}

static ALWAYS_INLINE uint64_t write_batch(struct end *end)
{
    if (end->sent + BATCH - end->sequence.count > WINDOW)
        return collect(end, REAP_CAPACITY);
    for (unsigned i = 0; i < BATCH; i++)
        write_word(end);
    peal_flush(end->queue);
    return 0;
}

/* With a batch it times a stream, and without one each write. */
static void write_through_rings(void)
{
    struct end end;

    end_open_ring_mode(&end, ignore);
    const struct exposed exposed = expose(end.runtime, sizeof word, PEAL_REMOTE_WRITE | PEAL_SHARED);

    end.remote = import(end.runtime, end.channel, &exposed);
    if (trial.contender->batch)
        TIME_STREAM(write_batch(&end));
    else
        TIME_ROUND_TRIPS(write_and_wait(&end));
    drain(&end);
    check_written(exposed.memory, sizeof word);
}

static ALWAYS_INLINE uint64_t write_large(struct end *end, const struct peal_slice *source)
{
    while (end->sent - end->sequence.count < LARGE_WINDOW)
        must(peal_write(end->queue, end->remote, 0, *source, end->sent++, 0));
    return collect(end, REAP_CAPACITY);
}

static void stream_large(void)
{
    struct peal_slice source = {.length = trial.contender->bytes};
    struct exposed exposed;
    struct end end;
    void *memory;

    end_open_direct(&end, NULL);
    trial_exchange("", 1, &exposed, sizeof exposed);
    end.remote = import(end.runtime, end.channel, &exposed);
    must(peal_alloc(end.runtime, source.length, 0, &memory, &source.region));
    memset(memory, FILLING, source.length);
    TIME_STREAM(write_large(&end, &source));
    drain(&end);
    finish_sending(0);
}

static void be_written_to(void)
{
    const struct contender *contender = trial.contender;
    struct end end;
    char unused;

    end_open_direct(&end, ignore);
    const struct exposed exposed =
        expose(end.runtime, contender->bytes, PEAL_REMOTE_WRITE | (contender->served ? 0 : PEAL_SHARED));

    trial_exchange(&exposed, sizeof exposed, &unused, 1);
    RECEIVE_ALL(&end.sequence, end_serve(&end));
    check_written(exposed.memory, contender->bytes);
}

const struct driver ring_mode_writes = {write_through_rings, NULL};
const struct driver large_writes = {stream_large, be_written_to};
