/* A client may come and go any number of times while its server's direct poller is not stepped. */
#include "tests/unit/runtime/common.h"

static void come_and_go(uint32_t times)
{
    struct end server = {.runtime = RUNTIME(.direct_pollers = 1, .max_channels = times + 1), .poller = 1};
    struct end client = {.runtime = RUNTIME(.max_channels = 16)};
    struct peal_listener *listener;
    struct peal_completion event;

    OK(peal_queue_open(server.runtime, NULL, &server.queue));
    OK(peal_queue_open(client.runtime, NULL, &client.queue));

    const struct peal_channel_options *accepting =
        PEAL_CHANNEL_OPTIONS(.queue = server.queue, .send_depth = 1, .receive_depth = 1, .receive_size = 64);
    const struct peal_channel_options *dialing =
        PEAL_CHANNEL_OPTIONS(.queue = client.queue, .send_depth = 1, .receive_depth = 1, .receive_size = 64);
    OK(peal_listen(server.runtime, test_address(), accepting, &listener));
    CHECK_EQ(end_connect(&client, peal_listener_address(listener), *dialing), 0);
    server.channel = EXPECT(&server, PEAL_ACCEPTED, 0).channel;

    for (uint32_t i = 0; i < times; i++) {
        struct peal_channel passing;
        OK(peal_connect_async(client.runtime, peal_listener_address(listener), dialing, &passing));
        EXPECT(&client, PEAL_CONNECTED, 0);
        OK(peal_disconnect(client.runtime, passing, 0));
        CHECK_EQ(EXPECT(&client, PEAL_CLOSED, 0).channel.id, passing.id);
    }
    for (uint32_t closed = 0; closed < times; closed += event.kind == PEAL_CLOSED) {
        event = NEXT(&server);
        CHECK(event.channel.id != server.channel.id);
        CHECK_EQ(event.status, event.kind == PEAL_CLOSED ? -ESHUTDOWN : 0);
    }
    client.peer = &server;
    CHECK_DELIVERS(&client);
    peal_close(client.runtime);
    peal_close(server.runtime);
}

/* On shm, that is more farewells than a link's ring holds, and than all its records could have asked for. */
Test(unstepped, thousands_of_passing_channels_do_not_harm_a_lasting_one)
{
    come_and_go(test_provider() == PEAL_PROVIDER_SHM ? 20000 : 1600);
}
