/* Opens and uses the two runtimes. */
#include "tests/faults/resources/stage.h"

#include <stdio.h>
#include <string.h>

struct stage stage;

struct peal_config stage_config(void)
{
    return test_config((struct peal_config){.queue_depth = 16,
                                            .max_channels = 8,
                                            .max_regions = 8,
                                            .cq_entries = 63,
                                            .pool_buffers = 16,
                                            .send_depth = 4,
                                            .receive_depth = 4,
                                            .receive_size = 64,
                                            .spin_ns = 1,
                                            .connect_timeout_ns = PATIENCE_NS,
                                            .close_timeout_ns = GLANCE_NS,
                                            .peer_timeout_ns = 10 * PATIENCE_NS});
}

static void echo(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    (void)context;
    if (event->kind == PEAL_MESSAGE)
        (void)peal_send_copy(local, event->channel, event->data, event->length, 0, 0);
}

struct peal_channel_options stage_our_options(void)
{
    return *PEAL_CHANNEL_OPTIONS(.flags = stage.channel_flags, .queue = stage.queue, .poller = 1);
}

struct peal_channel_options stage_peer_options(void)
{
    return *PEAL_CHANNEL_OPTIONS(.flags = stage.channel_flags, .handler = echo);
}

void stage_open(void)
{
    struct peal_config config = stage_config();

    config.ring_pollers = stage.ring_pollers;
    config.direct_pollers = stage.direct_pollers;
    OK(peal_open(&config, &stage.runtime));
    OK(peal_queue_open(stage.runtime, NULL, &stage.queue));
}

void stage_open_peer(enum side side)
{
    const struct peal_config config = stage_config();

    thread_side = side;
    OK(peal_open(&config, &stage.peer));
    thread_side = OURS;
    stage_open();
}

void stage_listen(void)
{
    const struct peal_channel_options options = stage_peer_options();

    stage_open_peer(PEERS);
    OK(peal_listen(stage.peer, test_address(), &options, &stage.listener));
}

void stage_connect(void)
{
    stage_listen();

    const struct peal_channel_options options = stage_our_options();
    OK(peal_connect(stage.runtime, peal_listener_address(stage.listener), &options, &stage.channel));
    OK(stage_echo());
}

void stage_close(void)
{
    peal_close(stage.runtime);
    peal_close(stage.peer);
    stage = (struct stage){0};
}

struct message message_save(void)
{
    struct message message;

    snprintf(message.text, sizeof message.text, "%s", peal_error());
    return message;
}

int stage_echo(void)
{
    static const char text[] = "so long that its record on shm takes two cache lines";
    const int64_t ticket = peal_send_copy(stage.queue, stage.channel, text, sizeof text, 0, 0);
    struct peal_completion event;

    CHECK(ticket >= 0 || ticket == -ENOTCONN);
    do
        CHECK_EQ(peal_reap(stage.queue, &event, 1, PATIENCE_NS), 1);
    while (event.channel.id != stage.channel.id || (event.kind != PEAL_MESSAGE && event.kind != PEAL_CLOSED));
    if (event.kind == PEAL_CLOSED) {
        CHECK(event.status < 0);
        return peal_set_error(event.status, peal_status_text(event.status));
    }
    CHECK(event.length == sizeof text && memcmp(event.data, text, sizeof text) == 0);
    OK(peal_release(stage.queue, &event));
    return 0;
}

void stage_write_and_read(struct peal_remote remote, struct memory local)
{
    struct end end = {.runtime = stage.runtime, .queue = stage.queue};
    const uint64_t seed = test_now_ns();

    pattern_fill(local.bytes, local.length, seed);
    DONE(&end, peal_write(stage.queue, remote, 0, whole(local), 0, 0));
    memset(local.bytes, 0, local.length);
    DONE(&end, peal_read(stage.queue, remote, 0, whole(local), 0, 0));
    CHECK_PATTERN(local.bytes, local.length, seed);
}
