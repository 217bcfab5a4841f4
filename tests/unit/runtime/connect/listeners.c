/* Addresses, and what listeners and connectors do about parties that are not peal. */
#include "runtime/connect/handshake/listener.h"
#include "tests/unit/runtime/connect/server.h"

#include <arpa/inet.h>

Test(listeners, a_malformed_address_is_refused)
{
    static const char *const addresses[] = {"", "hello", "shm:/x", "shm://", "udp://x", NULL};
    static const char *const network_addresses[] = {"rdma://",
                                                    "rdma://127.0.0.1",
                                                    "rdma://127.0.0.1:",
                                                    "rdma://127.0.0.1:x",
                                                    "rdma://127.0.0.1:65536",
                                                    "rdma://[::1:0",
                                                    "cm://",
                                                    "tcp://x",
                                                    "cm://127.0.0.1"};
    struct server server = start_server(0);
    struct peal_runtime *runtime = server.end.runtime;
    const struct peal_channel_options *options = PEAL_CHANNEL_OPTIONS(.queue = server.end.queue);
    struct peal_channel channel;
    char too_long[400];

    for (size_t i = 0; i < COUNT_OF(addresses); i++) {
        check_context = addresses[i];
        CHECK_REFUSED(peal_listen(runtime, addresses[i], options, NULL), EINVAL,
                      addresses[i] ? "shm://" : "NULL");
        CHECK_REFUSED(peal_connect(runtime, addresses[i], NULL, &channel), EINVAL,
                      addresses[i] ? addresses[i] : "NULL");
    }
    for (size_t i = 0; i < COUNT_OF(network_addresses); i++) {
        check_context = network_addresses[i];
        CHECK_REFUSED(peal_listen(runtime, network_addresses[i], options, NULL), EINVAL,
                      network_addresses[i]);
    }
    snprintf(too_long, sizeof too_long, "shm://%0300d", 0);
    CHECK(peal_listen(runtime, too_long, options, NULL) < 0);
    peal_close(runtime);
}

Test(listeners, an_rdma_address_never_falls_back_to_shm)
{
    struct sockaddr_in ours = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t length = sizeof ours;
    const int port_holder = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct peal_runtime *runtime;
    struct peal_queue *queue;
    struct peal_channel channel;
    char address[64];

    CHECK_EQ(bind(port_holder, (struct sockaddr *)&ours, length), 0);
    CHECK_EQ(getsockname(port_holder, (struct sockaddr *)&ours, &length), 0);
    snprintf(address, sizeof address, "rdma://127.0.0.1:%d", ntohs(ours.sin_port));

    OK(peal_open(PEAL_CONFIG(.provider = PEAL_PROVIDER_SHM), &runtime));
    OK(peal_queue_open(runtime, NULL, &queue));
    CHECK_REFUSED(peal_listen(runtime, "rdma://127.0.0.1:0", PEAL_CHANNEL_OPTIONS(.queue = queue), NULL),
                  ENODEV, "rdma");
    CHECK_REFUSED(peal_connect(runtime, address, NULL, &channel), ENODEV, "rdma");
    peal_close(runtime);
    close(port_holder);
}

Test(listeners, an_address_is_in_use_until_its_listener_or_queue_closes)
{
    struct server server = start_server(0);
    struct peal_runtime *runtime = server.end.runtime;
    struct peal_queue *other;

    OK(peal_queue_open(runtime, NULL, &other));
    const struct peal_channel_options *to_other = PEAL_CHANNEL_OPTIONS(.queue = other);
    CHECK_REFUSED(peal_listen(runtime, server.address, to_other, NULL), EADDRINUSE, server.address);
    check_serves(&server);
    peal_listener_close(server.listener);

    OK(peal_listen(runtime, server.address, to_other, &server.listener));
    OK(peal_listener_status(server.listener));
    peal_queue_close(other);
    CHECK_REFUSED(peal_listener_status(server.listener), ESHUTDOWN, "its queue");
    AWAIT(peal_listen(runtime, server.address, PEAL_CHANNEL_OPTIONS(.queue = server.end.queue), NULL) == 0,
          (void)0);
    check_serves(&server);
    peal_close(runtime);
}

Test(listeners, foreign_and_silent_clients_delay_nobody_and_raise_no_event)
{
    struct server server = start_server(2 * PATIENCE_NS);
    const int silent = plain_client(&server);
    const int foreign = plain_client(&server);
    uint8_t noise[600];

    close(plain_client(&server));
    pattern_fill(noise, sizeof noise, 1);
    CHECK_EQ(send(foreign, noise, sizeof noise, MSG_NOSIGNAL), sizeof noise);
    check_dropped(foreign);
    check_serves(&server);
    EXPECT_NOTHING(&server.end);
    peal_close(server.end.runtime);
    check_dropped(silent);
}

Test(listeners, a_silent_client_is_dropped_at_the_timeout)
{
    struct server server = start_server(GLANCE_NS);

    check_dropped(plain_client(&server));
    EXPECT_NOTHING(&server.end);
    peal_close(server.end.runtime);
}

/* Puts a plain socket in the listener's place. */
static int replace_listener(struct server *server)
{
    const int impostor = plain_socket(server);

    peal_listener_close(server->listener);
    CHECK_EQ(bind(impostor, (const struct sockaddr *)&server->socket_address, server->socket_address_length),
             0);
    return impostor;
}

Test(listeners, connecting_fails_where_nobody_listens_or_answers)
{
    struct server server = start_server(10 * GLANCE_NS);
    const int impostor = replace_listener(&server);
    struct peal_channel channel;

    CHECK_REFUSED(peal_connect(server.end.runtime, server.address, NULL, &channel), ECONNREFUSED,
                  server.address);
    CHECK_EQ(listen(impostor, 1), 0);
    CHECK_REFUSED(peal_connect(server.end.runtime, server.address, NULL, &channel), ETIMEDOUT,
                  server.address);
    close(impostor);
    peal_close(server.end.runtime);
}

static void answer_with_noise(void *impostor)
{
    const int client = accept(*(const int *)impostor, NULL, NULL);
    uint8_t noise[600];

    pattern_fill(noise, sizeof noise, 1);
    CHECK_EQ(send(client, noise, sizeof noise, MSG_NOSIGNAL), sizeof noise);
    check_dropped(client);
}

Test(listeners, a_foreign_server_is_a_protocol_error_and_raises_no_event)
{
    struct server server = start_server(0);
    int impostor = replace_listener(&server);
    struct peal_channel channel;
    struct worker worker;

    CHECK_EQ(listen(impostor, 1), 0);
    worker_start(&worker, answer_with_noise, &impostor);
    const int result = peal_connect(server.end.runtime, server.address,
                                    PEAL_CHANNEL_OPTIONS(.queue = server.end.queue), &channel);
    CHECK((result == -EPROTO || result == -EBADMSG) && strstr(peal_error(), "not a peal"));
    worker_join(&worker, NULL);
    EXPECT_NOTHING(&server.end);
    close(impostor);
    peal_close(server.end.runtime);
}

/* As if the queue had closed while the control thread was building the client's channel. */
Test(listeners, one_that_is_about_to_stop_accepts_nobody)
{
    struct server server = start_server(0);
    struct peal_runtime *client = RUNTIME();
    struct peal_channel channel;

    atomic_store(&server.listener->status, -ESHUTDOWN);
    CHECK_REFUSED(peal_connect(client, server.address, NULL, &channel), ECONNREFUSED, "it has closed");
    EXPECT_NOTHING(&server.end);
    peal_close(client);
    peal_close(server.end.runtime);
}
