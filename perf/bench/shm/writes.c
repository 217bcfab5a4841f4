/* peal's plays with writes on shm, each of which has a completion. They run on a turn's threads. */
#include "perf/bench/shm/drivers.h"
#include "perf/bench/shm/end.h"

enum {
    LARGE_WINDOW = 8,
};

struct writer {
    struct end end; /* its tally is of the completions' tags */
    uint64_t word;
    struct peal_slice source;
    void *landing;
};

static void ignore(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    (void)local, (void)event, (void)context;
}

static ALWAYS_INLINE uint64_t collect(struct end *end, size_t capacity)
{
    struct peal_completion completions[REAP_CAPACITY];
    const int64_t count = end_check(end, peal_reap(end->queue, completions, capacity, PEAL_FOREVER));

    for (int64_t i = 0; i < count; i++) {
        if (completions[i].status != 0)
            trial_fail(end->trial, "a write failed: %s", peal_status_text(completions[i].status));
        sequence_take(&end->sequence, completions[i].tag);
    }
    return (uint64_t)count;
}

static void drain(struct end *end)
{
    while (end->sequence.count < end->sent)
        collect(end, REAP_CAPACITY);
    sequence_check(end->trial, &end->sequence);
}

static ALWAYS_INLINE void write_word(struct writer *writer)
{
    struct end *end = &writer->end;

    end_check(
        end, peal_write_copy(end->queue, end->remote, 0, &writer->word, sizeof writer->word, end->sent++, 0));
}

static ALWAYS_INLINE void write_and_wait(void *state)
{
    struct writer *writer = state;

    write_word(writer);
    collect(&writer->end, 1);
}

static ALWAYS_INLINE uint64_t write_batch(void *state)
{
    struct writer *writer = state;
    struct end *end = &writer->end;

    if (end->sent + BATCH - end->sequence.count > WINDOW)
        return collect(end, REAP_CAPACITY);
    for (unsigned i = 0; i < BATCH; i++)
        write_word(writer);
    peal_flush(end->queue);
    return 0;
}

static void open_mapped(struct writer *writer, const struct trial *trial)
{
    static struct end far;
    struct end *end = &writer->end;
    char descriptor[PEAL_DESCRIPTOR_MAX];

    end_open_ring_mode(end, &far, trial, ignore);
    const size_t length = end_expose(end, sizeof writer->word, PEAL_SHARED, &writer->landing, descriptor);

    end_check(end, peal_import(end->runtime, end->channel, descriptor, length, &end->remote));
    memset(&writer->word, FILLING, sizeof writer->word);
}

static void write_through_rings(struct trial *trial)
{
    struct writer writer;

    open_mapped(&writer, trial);
    time_round_trips(trial, write_and_wait, &writer);
    drain(&writer.end);
    end_check_landing(&writer.end, writer.landing, sizeof writer.word);
}

static void stream_through_rings(struct trial *trial)
{
    struct writer writer;

    open_mapped(&writer, trial);
    time_stream(trial, write_batch, &writer);
    drain(&writer.end);
    end_check_landing(&writer.end, writer.landing, sizeof writer.word);
}

static ALWAYS_INLINE uint64_t write_large(void *state)
{
    struct writer *writer = state;
    struct end *end = &writer->end;

    while (end->sent - end->sequence.count < LARGE_WINDOW)
        end_check(end, peal_write(end->queue, end->remote, 0, writer->source, end->sent++, 0));
    return collect(end, REAP_CAPACITY);
}

static void stream_large(struct trial *trial)
{
    struct writer writer;
    struct end *end = &writer.end;
    char descriptor[PEAL_DESCRIPTOR_MAX];
    void *source;

    end_open_direct(end, trial, NULL);
    const size_t length = trial_exchange(trial, "", 1, descriptor, sizeof descriptor);

    end_check(end, peal_import(end->runtime, end->channel, descriptor, length, &end->remote));
    writer.source = (struct peal_slice){.length = trial->contender->bytes};
    end_check(end, peal_alloc(end->runtime, writer.source.length, 0, &source, &writer.source.region));
    memset(source, FILLING, writer.source.length);
    time_stream(trial, write_large, &writer);
    drain(end);
    finish_sending(trial, 0, NULL, NULL);
}

static void be_written_to(struct trial *trial)
{
    const struct contender *contender = trial->contender;
    struct end end;
    char descriptor[PEAL_DESCRIPTOR_MAX], unused;
    void *landing;

    end_open_direct(&end, trial, ignore);
    const size_t length =
        end_expose(&end, contender->bytes, contender->served ? 0 : PEAL_SHARED, &landing, descriptor);

    trial_exchange(trial, descriptor, length, &unused, 1);
    receive_all(trial, &end.sequence, end_serve, &end);
    end_check_landing(&end, landing, contender->bytes);
}

const struct driver ring_mode_write = {write_through_rings, NULL};
const struct driver ring_mode_writes = {stream_through_rings, NULL};
const struct driver large_writes = {stream_large, be_written_to};
