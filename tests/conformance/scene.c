/* Forks a scene's processes and connects them. */
#include "tests/conformance/scene.h"

#include <stdio.h>
#include <unistd.h>

enum {
    ADDRESS_BYTES = 128
};

struct stage {
    struct scene scene;
    struct variant variant;
    int address_pipes[SERVERS_MAX][2];
    pid_t servers[SERVERS_MAX];
    size_t started;
};

static struct end open_end(const struct stage *stage, int64_t peer_timeout_ns)
{
    if (stage->scene.setup)
        stage->scene.setup();
    return END(.direct_pollers = stage->variant.direct,
               .idle = stage->variant.spin ? PEAL_IDLE_SPIN : PEAL_IDLE_ADAPTIVE,
               .peer_timeout_ns = peer_timeout_ns);
}

static void run_server(void *argument)
{
    const struct stage *stage = argument;
    struct end end = open_end(stage, 0);
    struct peal_listener *listener;
    char address[ADDRESS_BYTES] = "";

    OK(peal_listen(end.runtime, test_address(), PEAL_CHANNEL_OPTIONS(.queue = end.queue), &listener));
    snprintf(address, sizeof address, "%s", peal_listener_address(listener));
    CHECK_EQ(write(stage->address_pipes[stage->started][1], address, sizeof address), sizeof address);
    end.channel = EXPECT(&end, PEAL_ACCEPTED, 0).channel;
    stage->scene.server(&end);
    peal_close(end.runtime);
}

static void run_client(void *argument)
{
    const struct stage *stage = argument;
    const struct end end = open_end(stage, stage->scene.client_peer_timeout_ns);
    struct end ends[SERVERS_MAX];

    for (size_t i = 0; i < stage->started; i++) {
        char address[ADDRESS_BYTES];

        ends[i] = end;
        CHECK_EQ(read(stage->address_pipes[i][0], address, sizeof address), sizeof address);
        OK(peal_connect(end.runtime, address, PEAL_CHANNEL_OPTIONS(.queue = end.queue), &ends[i].channel));
    }
    stage->scene.client(ends, stage->servers);
    peal_close(end.runtime);
}

void scene_play(struct scene scene)
{
    for (each_variant(variant)) {
        struct stage stage = {.scene = scene, .variant = *variant};

        /* So many spinning threads would wait out each other's time slices on a small host. */
        if (variant->spin && scene.server_count > 1)
            continue;
        do {
            CHECK_EQ(pipe(stage.address_pipes[stage.started]), 0);
            stage.servers[stage.started] = child_start(run_server, &stage);
            close(stage.address_pipes[stage.started][1]);
        } while (++stage.started < scene.server_count);
        CHECK_EQ(child_join(child_start(run_client, &stage)), 0);
        for (size_t i = 0; i < stage.started; i++) {
            CHECK_EQ(child_join(stage.servers[i]), scene.server_status);
            close(stage.address_pipes[i][0]);
        }
    }
}
