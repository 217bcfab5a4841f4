/* What the tests of connecting through an address share. PEAL_TEST_ADDRESS may name one, with port 0. */
#pragma once

#include <stdio.h>
#include <unistd.h>

#include "tests/conformance/common.h"

#define SAYS(text) .private_data = (text), .private_length = sizeof(text)
#define LONGEST_TEXT "the longest that anyone can say"
_Static_assert(sizeof LONGEST_TEXT == PEAL_PRIVATE_MAX, "it fills the private data");

#define CHECK_HEARD(end, text)                                                                          \
    do {                                                                                                \
        char heard[PEAL_PRIVATE_MAX];                                                                   \
        CHECK_EQ(peal_private_data((end)->runtime, (end)->channel, heard, sizeof heard), sizeof(text)); \
        CHECK(memcmp(heard, text, sizeof(text)) == 0);                                                  \
    } while (0)

/* The further arguments of these three are fields of struct peal_channel_options. */
#define LISTEN(end, ...) listen_with((end), PEAL_CHANNEL_OPTIONS(__VA_ARGS__))
#define DIAL(end, listener, ...)                                           \
    OK(peal_connect_async((end)->runtime, peal_listener_address(listener), \
                          PEAL_CHANNEL_OPTIONS(.queue = (end)->queue, __VA_ARGS__), &(end)->channel))
#define ACCEPT(end, listener, request, ...)                                                     \
    OK(peal_accept(listener, request, PEAL_CHANNEL_OPTIONS(.queue = (end)->queue, __VA_ARGS__), \
                   &(end)->channel))

static inline struct peal_listener *listen_with(struct end *end, const struct peal_channel_options *options)
{
    struct peal_listener *listener;

    OK(peal_listen(end->runtime, test_address(), options, &listener));
    return listener;
}

static inline struct peal_request next_request(struct peal_listener *listener)
{
    struct peal_request request = {.size = sizeof request};

    OK(peal_next_request(listener, &request, PATIENCE_NS));
    return request;
}

/* Gives both ends a new channel, through a listener that accepts all. */
static inline void connect_through(struct end *client, struct end *server, struct peal_listener *listener)
{
    DIAL(client, listener, .tag = 0);
    EXPECT(client, PEAL_CONNECTED, 0);
    server->channel = EXPECT(server, PEAL_ACCEPTED, 0).channel;
}

/* A loopback address that no other test has, so that none takes the port while its listener is closed. */
static inline const char *own_address(void)
{
    static char address[64];
    const char *host = strstr(test_address(), "127.0.0.1:");
    const int pid = getpid();

    if (!host)
        return test_address();
    snprintf(address, sizeof address, "%.*s127.%d.%d.%d:0", (int)(host - test_address()), test_address(),
             1 + (pid >> 16), pid >> 8 & 255, pid & 255);
    return address;
}

static inline struct peal_completion next_but_outages(struct end *end)
{
    struct peal_completion completion;

    do
        completion = NEXT(end);
    while (completion.kind == PEAL_INTERRUPTED || completion.kind == PEAL_RESUMED);
    return completion;
}
