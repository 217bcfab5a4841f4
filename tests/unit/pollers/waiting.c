/* A direct poller that blocks on one shm peer expects a message like the last, and must take any other. */
#include "tests/support/concurrent.h"
#include "tests/unit/support/lab.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum {
    ROUNDS = 3000,
    LONGEST = PEAL_COPY_MAX,
    CHANNELS = 2,
};

struct server {
    struct peal_runtime *runtime;
    atomic_bool ready;
    int closed;
};

static void echo(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    const struct peal_op answer = {.kind = PEAL_SEND,
                                   .flags = PEAL_QUIET | PEAL_IMMEDIATE,
                                   .channel = event->channel,
                                   .data = event->data,
                                   .length = event->length,
                                   .immediate = event->immediate};

    ((struct server *)context)->closed += event->kind == PEAL_CLOSED;
    if (event->kind == PEAL_MESSAGE && event->flags & PEAL_HAS_IMMEDIATE)
        OK(peal_submit(local, &answer, 1, NULL));
    else if (event->kind == PEAL_MESSAGE)
        OK(peal_send_copy(local, event->channel, event->data, event->length, 0, PEAL_QUIET));
}

static void serve(void *argument)
{
    struct server *server = argument;
    struct peal_completion none;
    struct peal_queue *queue;

    OK(peal_queue_open(server->runtime, NULL, &queue));
    server->ready = true;
    AWAIT(server->closed == CHANNELS, CHECK_EQ(peal_reap(queue, &none, 1, GLANCE_NS), 0));
    peal_queue_close(queue);
}

/* Mostly the message that is expected; now and then one for another channel, with immediate data, or two. */
Test(waiting, every_kind_of_message_arrives_whole_and_in_order_at_a_waiting_poller)
{
    const struct peal_config *config =
        PEAL_CONFIG(.provider = PEAL_PROVIDER_SHM, .direct_pollers = 1, .receive_depth = 4);
    struct peal_channel channels[CHANNELS];
    struct peal_runtime *runtime;
    struct peal_queue *queue;
    struct server server = {0};
    struct worker worker;
    char address[32];

    snprintf(address, sizeof address, "shm://waiting-%d", getpid());
    OK(peal_open(config, &server.runtime));
    OK(peal_listen(server.runtime, address, PEAL_CHANNEL_OPTIONS(.handler = echo, .context = &server), NULL));
    worker_start(&worker, serve, &server);
    AWAIT(server.ready, (void)0);
    OK(peal_open(config, &runtime));
    OK(peal_queue_open(runtime, NULL, &queue));
    for (int i = 0; i < CHANNELS; i++)
        OK(peal_connect(runtime, address, PEAL_CHANNEL_OPTIONS(.queue = queue, .tag = (uint64_t)i),
                        &channels[i]));

    for (uint32_t round = 0; round < ROUNDS; round++) {
        const uint32_t count = round % 13 == 0 ? 2 : 1;
        const uint32_t immediate = round % 11 == 0 ? round + 1 : 0;
        const size_t length = round % (LONGEST + 1);
        const int which = round % 7 == 0;
        uint8_t bytes[2][LONGEST];

        pattern_fill(bytes, sizeof bytes, round);
        for (uint32_t i = 0; i < count; i++) {
            const struct peal_op send = {
                PEAL_SEND,        PEAL_QUIET | PEAL_IMMEDIATE, .channel = channels[which], .data = bytes[i],
                .length = length, .immediate = immediate};
            OK(immediate ? peal_submit(queue, &send, 1, NULL)
                         : peal_send_copy(queue, channels[which], bytes[i], length, 0, PEAL_QUIET));
        }
        for (uint32_t i = 0; i < count; i++) {
            struct peal_completion reply;
            CHECK_EQ(peal_reap(queue, &reply, 1, PATIENCE_NS), 1);
            CHECK(reply.kind == PEAL_MESSAGE && reply.status == 0 && reply.channel.id == channels[which].id);
            CHECK(reply.tag == (uint64_t)which && reply.length == length &&
                  memcmp(reply.data, bytes[i], length) == 0);
            CHECK(reply.flags == (immediate ? PEAL_HAS_IMMEDIATE : 0) && reply.immediate == immediate);
            OK(peal_release(queue, &reply));
        }
    }
    peal_close(runtime);
    worker_join(&worker, NULL);
    peal_close(server.runtime);
}
