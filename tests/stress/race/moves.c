/* Both ends of a channel keep moving between pollers, while threads submit and a handler answers. */
#include "tests/stress/race/race.h"

enum {
    SENDERS = 2,
    MOST_MOVES = 200,
    OPERATIONS_PER_MOVE = 2000, /* of the count that is asked for */
    WINDOW = 32,
};

struct message {
    uint64_t stream;
    uint64_t number;
};

struct race {
    struct end near, far;
    struct peal_remote counter;
    atomic_bool is_over;
    atomic_uint_fast64_t sent;
    /* The handler's, with no lock: it must never run on two pollers at once. */
    uint64_t heard[SENDERS];
    uint64_t answers, answers_done;
    _Atomic uint64_t far_channel;
};

struct sender {
    struct worker worker;
    struct race *race;
    uint64_t stream;
};

static void answer(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    struct race *race = context;

    if (event->kind == PEAL_ACCEPTED) {
        race->far_channel = event->channel.id;
    } else if (event->kind == PEAL_SEND && event->status == 0) {
        CHECK_EQ(event->tag, race->answers_done++);
    } else if (event->kind == PEAL_MESSAGE) {
        const struct message *message = event->data;
        const int64_t result =
            peal_send_copy(local, event->channel, message, sizeof *message, race->answers, 0);
        if (result == -EAGAIN) {
            OK(peal_postpone(local, event));
            return;
        }
        OK(result);
        race->answers++;
        CHECK_EQ(message->number, race->heard[message->stream]++);
    }
}

static void send_until_over(void *argument)
{
    const struct sender *self = argument;
    struct race *race = self->race;
    struct end end = {.runtime = race->near.runtime, .channel = race->near.channel};
    uint64_t least_value = 0;

    OK(peal_queue_open(end.runtime, NULL, &end.queue));
    for (struct message message = {self->stream, 0}; !race->is_over; race->sent += WINDOW) {
        for (uint64_t i = 0; i < WINDOW; i++, message.number++) {
            OK(peal_send_copy(end.queue, end.channel, &message, sizeof message, i, 0));
            if (i % 5 == 0)
                peal_flush(end.queue);
        }
        OK(peal_fetch_add(end.queue, race->counter, 0, 1, WINDOW, 0));
        for (uint64_t i = 0; i < WINDOW; i++)
            CHECK_EQ(EXPECT(&end, PEAL_SEND, 0).tag, i);

        const uint64_t value = EXPECT(&end, PEAL_FETCH_ADD, 0).value;
        CHECK(value >= least_value);
        least_value = value + 1;
    }
    peal_queue_close(end.queue);
}

static void take_answers(struct race *race, uint64_t next[SENDERS])
{
    struct peal_completion batch[BATCH];

    for (size_t i = 0, count = OK(peal_reap(race->near.queue, batch, BATCH, 100000)); i < count; i++) {
        if (batch[i].kind == PEAL_INTERRUPTED || batch[i].kind == PEAL_RESUMED)
            continue;
        CHECK_EQ(batch[i].kind, PEAL_MESSAGE);

        const struct message *message = batch[i].data;
        CHECK_EQ(message->number, next[message->stream]++);
        OK(peal_release(race->near.queue, &batch[i]));
    }
}

/* In direct mode the answers come to the queue of poller 2, which this thread steps. */
void race_moves_against_submits(struct variant variant, uint64_t count)
{
    const uint64_t moves =
        count / OPERATIONS_PER_MOVE < MOST_MOVES ? 2 + count / OPERATIONS_PER_MOVE : MOST_MOVES;
    struct race race = {.near.runtime =
                            RUNTIME(.ring_pollers = 2 - variant.direct, .direct_pollers = variant.direct,
                                    .idle = PEAL_IDLE_ADAPTIVE, .transport.resume_timeout_ns = PATIENCE_NS)};
    struct end *ends[] = {&race.near, &race.far};
    struct sender senders[SENDERS];
    struct peal_listener *listener;
    uint64_t next[SENDERS] = {0};

    race.far.runtime = race.near.runtime;
    race.near.peer = &race.far;
    OK(peal_queue_open(race.near.runtime, PEAL_QUEUE_OPTIONS(.poller = 2 * variant.direct),
                       &race.near.queue));
    OK(peal_listen(race.far.runtime, test_address(),
                   PEAL_CHANNEL_OPTIONS(.handler = answer, .context = &race), &listener));
    OK(peal_connect_async(race.near.runtime, peal_listener_address(listener),
                          PEAL_CHANNEL_OPTIONS(.queue = race.near.queue), &race.near.channel));
    EXPECT(&race.near, PEAL_CONNECTED, 0);
    AWAIT((race.far.channel.id = race.far_channel) && end_info(&race.far).state == PEAL_CHANNEL_CONNECTED,
          end_step(&race.near));
    race.counter = end_import(&race.near, end_alloc(&race.far, 8, PEAL_REMOTE_ATOMIC));

    for (size_t i = 0; i < SENDERS; i++) {
        senders[i] = (struct sender){.race = &race, .stream = i};
        worker_start(&senders[i].worker, send_until_over, &senders[i]);
    }
    /* One end, then the other, then both at once. */
    for (uint64_t round = 0; round < moves; round++) {
        const uint64_t sent = race.sent;
        uint32_t pollers[2];
        for (size_t i = 0; i < 2; i++) {
            pollers[i] = round % 3 == !i ? end_info(ends[i]).poller : 3 - end_info(ends[i]).poller;
            OK(peal_move(ends[i]->runtime, ends[i]->channel, pollers[i]));
        }
        AWAIT(!end_info(ends[0]).moving_to && !end_info(ends[1]).moving_to && race.sent > sent,
              take_answers(&race, next));
        CHECK(end_info(ends[0]).poller == pollers[0] && end_info(ends[1]).poller == pollers[1]);
    }
    race.is_over = true;
    AWAIT(senders[0].worker.finished && senders[1].worker.finished && next[0] + next[1] == race.sent,
          take_answers(&race, next));
    for (size_t i = 0; i < SENDERS; i++)
        worker_join(&senders[i].worker, NULL);
    CHECK_EQ(DONE(&race.near, peal_fetch_add(race.near.queue, race.counter, 0, 0, 0, 0)).value,
             race.sent / WINDOW);
    peal_close(race.near.runtime);
    CHECK_EQ(race.answers, race.sent);
}
