/* peal's plays with writes on shm, each of which has a completion. They run on a turn's threads. */
#include "perf/bench/shm/end.h"
#include "perf/bench/shm/plays.h"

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

TIGHT uint64_t collect(struct end *end, size_t capacity)
{
    struct peal_completion completions[REAP_CAPACITY];
    const int64_t count = end_check(end, peal_reap(end->queue, completions, capacity, PEAL_FOREVER));

    for (int64_t i = 0; i < count; i++) {
        if (completions[i].status != 0)
            turn_fail(end->turn, "a write failed: %s", peal_status_text(completions[i].status));
        tally_take(&end->tally, completions[i].tag);
    }
    return (uint64_t)count;
}

static void drain(struct end *end)
{
    while (end->tally.count < end->sent)
        collect(end, REAP_CAPACITY);
    tally_check(end->turn, &end->tally);
}

TIGHT void write_word(struct writer *writer)
{
    struct end *end = &writer->end;

    end_check(
        end, peal_write_copy(end->queue, end->remote, 0, &writer->word, sizeof writer->word, end->sent++, 0));
}

TIGHT void write_and_wait(void *state)
{
    struct writer *writer = state;

    write_word(writer);
    collect(&writer->end, 1);
}

TIGHT uint64_t write_batch(void *state)
{
    struct writer *writer = state;
    struct end *end = &writer->end;

    if (end->sent + BATCH - end->tally.count > WINDOW)
        return collect(end, REAP_CAPACITY);
    for (unsigned i = 0; i < BATCH; i++)
        write_word(writer);
    peal_flush(end->queue);
    return 0;
}

static void open_mapped(struct writer *writer, const struct turn *turn)
{
    static struct end far;
    struct end *end = &writer->end;
    char descriptor[PEAL_DESCRIPTOR_MAX];

    end_open_ring_mode(end, &far, turn, ignore);
    const size_t length = end_expose(end, sizeof writer->word, PEAL_SHARED, &writer->landing, descriptor);

    end_check(end, peal_import(end->runtime, end->channel, descriptor, length, &end->remote));
    memset(&writer->word, FILLING, sizeof writer->word);
}

static void write_through_rings(struct turn *turn)
{
    struct writer writer;

    open_mapped(&writer, turn);
    time_round_trips(turn, write_and_wait, &writer);
    drain(&writer.end);
    end_check_landing(&writer.end, writer.landing, sizeof writer.word);
}

static void stream_through_rings(struct turn *turn)
{
    struct writer writer;

    open_mapped(&writer, turn);
    time_stream(turn, write_batch, &writer);
    drain(&writer.end);
    end_check_landing(&writer.end, writer.landing, sizeof writer.word);
}

TIGHT uint64_t write_large(void *state)
{
    struct writer *writer = state;
    struct end *end = &writer->end;

    while (end->sent - end->tally.count < LARGE_WINDOW)
        end_check(end, peal_write(end->queue, end->remote, 0, writer->source, end->sent++, 0));
    return collect(end, REAP_CAPACITY);
}

static void stream_large(struct turn *turn)
{
    struct writer writer;
    struct end *end = &writer.end;
    char descriptor[PEAL_DESCRIPTOR_MAX];
    void *source;

    end_open_direct(end, turn, NULL);
    const size_t length = turn_exchange(turn, "", 1, descriptor, sizeof descriptor);

    end_check(end, peal_import(end->runtime, end->channel, descriptor, length, &end->remote));
    writer.source = (struct peal_slice){.length = turn->contender->bytes};
    end_check(end, peal_alloc(end->runtime, writer.source.length, 0, &source, &writer.source.region));
    memset(source, FILLING, writer.source.length);
    time_stream(turn, write_large, &writer);
    drain(end);
    finish_sending(turn, 0, NULL, NULL);
}

static void be_written_to(struct turn *turn)
{
    const struct contender *contender = turn->contender;
    struct end end;
    char descriptor[PEAL_DESCRIPTOR_MAX], unused;
    void *landing;

    end_open_direct(&end, turn, ignore);
    const size_t length =
        end_expose(&end, contender->bytes, contender->served ? 0 : PEAL_SHARED, &landing, descriptor);

    turn_exchange(turn, descriptor, length, &unused, 1);
    take_all(turn, &end.tally, end_serve, &end);
    end_check_landing(&end, landing, contender->bytes);
}

const struct play ring_mode_write = {write_through_rings, NULL};
const struct play ring_mode_writes = {stream_through_rings, NULL};
const struct play large_writes = {stream_large, be_written_to};
