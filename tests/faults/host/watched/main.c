/*
 * A program without a race, built with ThreadSanitizer and linked with the ordinary library. Any report fails
 * it. With an argument it has one race of its own, which must still be reported.
 */
#include "tests/support/concurrent.h"
#include "tests/support/pair.h"

#include <stdio.h>
#include <string.h>

enum {
    BYTES = 2048,
    ROUNDS = 40,
};

/* Each thread touches it only while the others wait for a message from it. */
static int turn;

static void fill(struct memory memory, int value)
{
    memset(memory.bytes, value, memory.length);
}

static void check_bytes(const void *bytes, int value)
{
    for (size_t i = 0; i < BYTES; i++)
        CHECK_EQ(((const uint8_t *)bytes)[i], value);
}

/* Unlike the fixture's waits, these leave the peer's queue to the peer's thread. */
static void finish(struct end *end, int64_t ticket)
{
    OK(peal_wait(end->queue, OK(ticket), NULL, PATIENCE_NS));
}

static void take_turn(const struct peal_completion *message)
{
    check_bytes(message->data, turn++);
}

static void receive(struct end *end)
{
    struct peal_completion message;

    CHECK_EQ(peal_reap(end->queue, &message, 1, PATIENCE_NS), 1);
    CHECK_EQ(message.kind, PEAL_MESSAGE);
    take_turn(&message);
    OK(peal_release(end->queue, &message));
}

static void send_turn(struct end *end, struct memory memory)
{
    fill(memory, turn);
    finish(end, peal_send(end->queue, end->channel, whole(memory), 0, 0));
}

struct player {
    struct end end;
    bool is_direct;
    bool has_handler;
    const char *address;
    struct memory target;
    struct memory answer;
    pthread_barrier_t ready;
    atomic_bool stop;
};

static void answer(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    const struct player *player = context;

    if (event->kind != PEAL_MESSAGE)
        return;
    take_turn(event);
    fill(player->answer, turn);
    OK(peal_send(local, event->channel, whole(player->answer), 0, PEAL_QUIET));
}

static void open_end(struct end *end, bool is_direct)
{
    const struct peal_config config = test_config((struct peal_config){.direct_pollers = is_direct});

    OK(peal_open(&config, &end->runtime));
    OK(peal_queue_open(end->runtime, NULL, &end->queue));
}

static void serve(void *argument)
{
    struct player *player = argument;
    struct end *end = &player->end;
    struct peal_listener *listener;
    struct peal_completion event;

    open_end(end, player->is_direct);
    player->target = end_alloc(end, BYTES, REMOTE_ALL);
    player->answer = end_alloc(end, BYTES, 0);
    OK(peal_listen(end->runtime, test_address(),
                   player->has_handler ? PEAL_CHANNEL_OPTIONS(.handler = answer, .context = player)
                                       : PEAL_CHANNEL_OPTIONS(.queue = end->queue),
                   &listener));
    player->address = peal_listener_address(listener);
    pthread_barrier_wait(&player->ready);
    if (!player->has_handler) {
        CHECK_EQ(peal_reap(end->queue, &event, 1, PATIENCE_NS), 1);
        end->channel = event.channel;
        for (int round = 0; round < ROUNDS; round++) {
            receive(end);
            send_turn(end, player->answer);
        }
    }
    while (!atomic_load_explicit(&player->stop, memory_order_relaxed))
        OK(peal_reap(end->queue, &event, 1, PEAL_MILLISECOND));
    peal_close(end->runtime);
}

static void play(bool is_direct, bool is_server_direct, bool has_handler)
{
    struct player server = {.is_direct = is_server_direct, .has_handler = has_handler};
    struct end end = {.peer = &server.end};
    struct worker worker;

    turn = 0;
    pthread_barrier_init(&server.ready, NULL, 2);
    worker_start(&worker, serve, &server);
    pthread_barrier_wait(&server.ready);
    open_end(&end, is_direct);
    OK(peal_connect(end.runtime, server.address, PEAL_CHANNEL_OPTIONS(.queue = end.queue), &end.channel));

    const struct memory memory = end_alloc(&end, BYTES, 0);
    const struct peal_remote remote = end_import(&end, server.target);
    for (int round = 0; round < ROUNDS; round++) {
        send_turn(&end, memory);
        receive(&end);
        /* This thread stands for the target's owner too, which a peer would tell by other means. */
        fill(server.target, round);
        finish(&end, peal_read(end.queue, remote, 0, whole(memory), 0, 0));
        check_bytes(memory.bytes, round);
        fill(memory, round + 1);
        finish(&end, peal_write(end.queue, remote, 0, whole(memory), 0, 0));
        check_bytes(server.target.bytes, round + 1);
    }
    CHECK_EQ(turn, 2 * ROUNDS);
    peal_close(end.runtime);
    atomic_store(&server.stop, true);
    worker_join(&worker, NULL);
}

static void take_a_turn_out_of_turn(struct peal_queue *local, const struct peal_completion *event, void *done)
{
    (void)local;
    if (event->kind == PEAL_MESSAGE) {
        turn++;
        atomic_store_explicit((atomic_bool *)done, true, memory_order_relaxed);
    }
}

static void race_with_a_handler(void)
{
    atomic_bool done = false;
    struct pair pair;

    pair_open(&pair, (struct variant){0},
              PAIR_OPTIONS(.b = {.handler = take_a_turn_out_of_turn, .context = &done}));
    OK(peal_send_copy(pair.a.queue, pair.a.channel, "x", 1, 0, PEAL_QUIET));
    peal_flush(pair.a.queue);
    AWAIT(atomic_load_explicit(&done, memory_order_relaxed), (void)0);
    turn++;
    pair_close(&pair);
}

int main(int argc, char **argv)
{
    (void)argv;
    if (argc > 1) {
        race_with_a_handler();
        return 0;
    }
    for (int way = 0; way < 8; way++)
        play(way & 1, way & 2, way & 4);
    puts("ok: no race was reported");
    return 0;
}
