/* Numbered streams through shared channels and pollers lose, repeat and reorder nothing. */
#include "tests/stress/race/race.h"

struct message {
    uint64_t stream;
    uint64_t number;
};

static const struct peal_channel_options deep_receiver = {.receive_depth = 1024, .receive_size = 64};

static int64_t send_message(struct peal_queue *queue, struct peal_channel channel, struct message message)
{
    return peal_send_copy(queue, channel, &message, sizeof message, message.number, 0);
}

struct sender {
    struct worker worker;
    struct end end;
    struct peal_remote counter;
    uint64_t stream;
    uint64_t count;
};

/* Sends, but for an atomic now and then. The last operation of a stream is a send. */
static bool is_atomic(uint64_t number, uint64_t count)
{
    return number % 16 == 7 && number != count - 1;
}

static void send_stream(void *argument)
{
    struct sender *self = argument;
    struct end *end = &self->end;
    struct peal_completion batch[BATCH];
    uint64_t submitted = 0;
    uint64_t least_value = 0;

    OK(peal_queue_open(end->runtime, NULL, &end->queue));
    for (uint64_t completed = 0; completed < self->count;) {
        while (submitted < self->count) {
            const int64_t result =
                is_atomic(submitted, self->count)
                    ? peal_fetch_add(end->queue, self->counter, 0, 1, submitted, 0)
                    : send_message(end->queue, end->channel, (struct message){self->stream, submitted});
            if (result == -EAGAIN)
                break;
            OK(result);
            /* Batches of uneven length, so that the threads' flushes interleave. */
            if (++submitted % (5 + 6 * self->stream) == 0)
                peal_flush(end->queue);
        }
        for (size_t i = 0, count = reap_batch(end, batch); i < count; i++) {
            CHECK_EQ(batch[i].status, 0);
            CHECK_EQ(batch[i].tag, completed++);
            if (batch[i].kind == PEAL_FETCH_ADD) {
                CHECK(batch[i].value >= least_value);
                least_value = batch[i].value + 1;
            }
        }
    }
    peal_queue_close(end->queue);
}

void race_threads_on_one_channel(struct variant variant, uint64_t count)
{
    const uint64_t each = count / THREADS;
    struct sender senders[THREADS];
    struct peal_completion batch[BATCH];
    uint64_t next[THREADS] = {0};
    uint64_t atomics = 0;
    struct pair pair;

    pair_open(&pair, variant, PAIR_OPTIONS(.b = deep_receiver));
    const struct peal_remote counter = end_import(&pair.a, end_alloc(&pair.b, 8, PEAL_REMOTE_ATOMIC));

    for (size_t i = 0; i < THREADS; i++) {
        senders[i] = (struct sender){.end = {.runtime = pair.a.runtime, .channel = pair.a.channel},
                                     .counter = counter,
                                     .stream = i,
                                     .count = each};
        worker_start(&senders[i].worker, send_stream, &senders[i]);
    }
    for (size_t finished = 0; finished < THREADS;) {
        for (size_t i = 0, taken = reap_batch(&pair.b, batch); i < taken; i++) {
            CHECK_EQ(batch[i].kind, PEAL_MESSAGE);
            const struct message message = *(const struct message *)batch[i].data;

            CHECK(message.stream < THREADS);
            if (is_atomic(next[message.stream], each)) {
                next[message.stream]++;
                atomics++;
            }
            CHECK_EQ(message.number, next[message.stream]++);
            finished += next[message.stream] == each;
            OK(peal_release(pair.b.queue, &batch[i]));
        }
    }
    for (size_t i = 0; i < THREADS; i++)
        worker_join(&senders[i].worker, &pair.a);
    CHECK_EQ(DONE(&pair.a, peal_fetch_add(pair.a.queue, counter, 0, 0, 0, 0)).value, atomics);
    EXPECT_NOTHING(&pair.b);
    pair_close(&pair);
}

static void count_messages(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    _Atomic uint64_t *received = context;

    (void)local;
    if (event->kind == PEAL_MESSAGE) {
        const struct message *message = event->data;

        CHECK_EQ(message->stream, event->tag);
        CHECK_EQ(message->number, atomic_load_explicit(received, memory_order_relaxed));
        atomic_store_explicit(received, message->number + 1, memory_order_relaxed);
    }
}

/* In direct mode the queue is a local one, and feeds its own poller and a ring poller. */
void race_one_queue_on_two_pollers(struct variant variant, uint64_t count)
{
    const uint64_t each = count / 2;
    _Atomic uint64_t received[2] = {0, 0};
    uint64_t completed[2] = {0, 0};
    struct peal_completion batch[BATCH];
    struct end near[2];
    struct end far[2];
    struct pair pair;

    variant.one_runtime = true;
    pair_open(&pair, variant, PAIR_OPTIONS(.config.ring_pollers = variant.direct ? 1 : 2));
    for (uint32_t i = 0; i < 2; i++) {
        struct pair_options options = {.a.poller = 1 + i, .b = deep_receiver};

        options.b.poller = 2 - i;
        options.b.handler = count_messages;
        options.b.context = (void *)&received[i];
        options.b.tag = i;
        pair_add_channel(&pair, &options, &near[i], &far[i]);
    }

    for (uint64_t submitted = 0; completed[0] + completed[1] < 2 * each;) {
        for (; submitted < 2 * each; submitted++) {
            const struct message message = {submitted % 2, submitted / 2};
            const int64_t result = send_message(pair.a.queue, near[message.stream].channel, message);
            if (result == -EAGAIN)
                break;
            OK(result);
        }
        for (size_t i = 0, taken = reap_batch(&pair.a, batch); i < taken; i++) {
            CHECK_EQ(batch[i].status, 0);
            CHECK_EQ(batch[i].tag, completed[batch[i].channel.id == near[1].channel.id]++);
        }
    }
    AWAIT(received[0] == each && received[1] == each, end_step(&pair.a));
    EXPECT_NOTHING(&pair.a);
    pair_close(&pair);
}
