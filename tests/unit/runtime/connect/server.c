/* Starts listeners, and finds their sockets. */
#include "tests/unit/runtime/connect/server.h"

#include <poll.h>

static int socket_option(int descriptor, int name)
{
    int value = 0;
    socklen_t length = sizeof value;

    return getsockopt(descriptor, SOL_SOCKET, name, &value, &length) == 0 ? value : 0;
}

struct server start_listener(int64_t connect_timeout_ns, bool accepts_all)
{
    struct server server = {.end.runtime = RUNTIME(.connect_timeout_ns = connect_timeout_ns)};

    OK(peal_queue_open(server.end.runtime, NULL, &server.end.queue));
    const struct ids before = open_descriptors();
    OK(peal_listen(server.end.runtime, test_address(),
                   PEAL_CHANNEL_OPTIONS(.queue = accepts_all ? server.end.queue : NULL), &server.listener));
    snprintf(server.address, sizeof server.address, "%s", peal_listener_address(server.listener));

    const struct ids added = ids_added(before, open_descriptors());
    for (size_t i = 0; i < added.count; i++) {
        if (!socket_option(added.all[i], SO_ACCEPTCONN))
            continue;
        server.socket_type = socket_option(added.all[i], SO_TYPE);
        server.socket_address_length = sizeof server.socket_address;
        CHECK_EQ(getsockname(added.all[i], (struct sockaddr *)&server.socket_address,
                             &server.socket_address_length),
                 0);
        return server;
    }
    FAIL("the listener has no listening socket");
}

struct server start_server(int64_t connect_timeout_ns)
{
    return start_listener(connect_timeout_ns, true);
}

int plain_socket(const struct server *server)
{
    return socket(server->socket_address.ss_family, server->socket_type | SOCK_CLOEXEC, 0);
}

int plain_client(const struct server *server)
{
    const int client = plain_socket(server);

    CHECK_EQ(connect(client, (const struct sockaddr *)&server->socket_address, server->socket_address_length),
             0);
    return client;
}

void check_dropped(int client)
{
    struct pollfd hang_up = {.fd = client, .events = POLLRDHUP};

    CHECK_EQ(poll(&hang_up, 1, PATIENCE_NS / PEAL_MILLISECOND), 1);
    close(client);
}

void check_serves(struct server *server)
{
    struct end client = {.runtime = RUNTIME(), .peer = &server->end};

    OK(peal_queue_open(client.runtime, NULL, &client.queue));
    OK(peal_connect(client.runtime, server->address, NULL, &client.channel));
    EXPECT(&server->end, PEAL_ACCEPTED, 0);
    CHECK_DELIVERS(&client);
    peal_close(client.runtime);
    EXPECT(&server->end, PEAL_CLOSED, -ESHUTDOWN);
}
