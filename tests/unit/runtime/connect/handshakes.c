/* What a listener reveals and spends on a client that stops half-way, and where it can be reached. */
#include "tests/unit/runtime/connect/server.h"

#include <arpa/inet.h>
#include <poll.h>
#include <sys/resource.h>

#include "tests/unit/runtime/connect/greeter.h"

/* A runtime with a prepared channel, which stands in for a client's. */
static struct end open_client(void)
{
    struct end client = {.runtime = RUNTIME()};

    OK(peal_prepare(client.runtime, NULL, &client.channel));
    return client;
}

static int say_hello(const struct server *server, const struct end *client)
{
    return greeter_say_hello(plain_client(server), client->runtime, client->channel);
}

static struct peal_request take_request(const struct server *server)
{
    struct peal_request request = {.size = sizeof request};

    OK(peal_next_request(server->listener, &request, PATIENCE_NS));
    return request;
}

Test(handshakes, nothing_is_made_or_revealed_before_acceptance)
{
    struct server server = start_listener(PATIENCE_NS, false);
    const struct end other = open_client();
    const int client = say_hello(&server, &other);
    const struct peal_request request = take_request(&server);

    CHECK_EQ(poll(&(struct pollfd){.fd = client, .events = POLLIN}, 1, GLANCE_NS / PEAL_MILLISECOND), 0);
    CHECK_EQ(standing_channels(server.end.runtime), 0);
    OK(peal_reject(server.listener, &request, NULL, 0));
    /* The reason takes the endpoint's place. */
    CHECK_EQ(greeter_read_answer(client), -ECONNREFUSED);
    CHECK(strcmp(peal_error(), "the listener refused: its application rejected the request") == 0);
    check_dropped(client);
    peal_close(other.runtime);
    peal_close(server.end.runtime);
}

Test(handshakes, accepting_does_not_wait_for_a_client_that_has_fallen_silent)
{
    struct server server = start_listener(PATIENCE_NS, false);
    const struct end other = open_client();
    const int64_t timeouts_ns[] = {PEAL_FOREVER, GLANCE_NS};
    int clients[COUNT_OF(timeouts_ns)];

    for (size_t i = 0; i < COUNT_OF(clients); i++) {
        clients[i] = say_hello(&server, &other);
        const struct peal_request request = take_request(&server);
        OK(peal_accept(
            server.listener, &request,
            PEAL_CHANNEL_OPTIONS(.queue = server.end.queue, .tag = i, .timeout_ns = timeouts_ns[i]),
            &server.end.channel));
    }
    CHECK_EQ(EXPECT(&server.end, PEAL_CLOSED, -ETIMEDOUT).tag, 1);
    check_dropped(clients[1]);
    close(clients[0]);
    CHECK_EQ(EXPECT(&server.end, PEAL_CLOSED, -ECONNRESET).tag, 0);
    peal_close(other.runtime);
    peal_close(server.end.runtime);
}

/* As when a large group forms, and each rank has a link to make for every other. */
Test(handshakes, a_busy_client_has_the_handshakes_time_and_not_the_heartbeats)
{
    struct server server = {.end.runtime = RUNTIME(.peer_timeout_ns = 10 * PEAL_MILLISECOND)};
    struct end client = {.runtime = RUNTIME()};

    OK(peal_queue_open(server.end.runtime, NULL, &server.end.queue));
    OK(peal_listen(server.end.runtime, test_address(), NULL, &server.listener));
    OK(peal_connect_async(client.runtime, peal_listener_address(server.listener), NULL, &client.channel));
    const struct peal_request request = take_request(&server);

    control_stall(client.runtime);
    OK(peal_accept(server.listener, &request,
                   PEAL_CHANNEL_OPTIONS(.queue = server.end.queue, .timeout_ns = 200 * PEAL_MILLISECOND),
                   &server.end.channel));
    EXPECT(&server.end, PEAL_CLOSED, -ETIMEDOUT);
    control_resume();
    peal_close(client.runtime);
    peal_close(server.end.runtime);
}

Test(handshakes, in_two_steps_on_shm_the_heartbeat_finds_a_peer_that_froze_first)
{
    struct end near = {.runtime = RUNTIME(.peer_timeout_ns = 10 * PEAL_MILLISECOND)};
    struct end far = {.runtime = RUNTIME()};
    uint8_t endpoint[PEAL_ENDPOINT_MAX];

    OK(peal_queue_open(near.runtime, NULL, &near.queue));
    OK(peal_prepare(near.runtime, PEAL_CHANNEL_OPTIONS(.flags = PEAL_SAME_HOST, .queue = near.queue),
                    &near.channel));
    OK(peal_prepare(far.runtime, PEAL_CHANNEL_OPTIONS(.flags = PEAL_SAME_HOST), &far.channel));
    const size_t length = OK(peal_endpoint(far.runtime, far.channel, endpoint, sizeof endpoint));

    control_stall(far.runtime);
    OK(peal_handshake(near.runtime, near.channel, endpoint, length));
    EXPECT(&near, PEAL_CLOSED, -EHOSTDOWN);
    control_resume();
    peal_close(far.runtime);
    peal_close(near.runtime);
}

static void limit_descriptors(rlim_t count)
{
    struct rlimit limit;

    CHECK_EQ(getrlimit(RLIMIT_NOFILE, &limit), 0);
    limit.rlim_cur = count;
    CHECK_EQ(setrlimit(RLIMIT_NOFILE, &limit), 0);
}

Test(handshakes, a_listener_holds_a_bounded_number_of_requests)
{
    struct server server = start_listener(10 * PATIENCE_NS, false);
    const struct end other = open_client();
    struct peal_request request;

    limit_descriptors(4096);
    for (int i = 0; i < 1024; i++) {
        say_hello(&server, &other);
        request = take_request(&server);
    }
    CHECK_REFUSED(greeter_read_answer(say_hello(&server, &other)), ECONNREFUSED, "1024 requests");
    OK(peal_reject(server.listener, &request, NULL, 0));
    say_hello(&server, &other);
    take_request(&server);
    peal_close(other.runtime);
    peal_close(server.end.runtime);
}

Test(handshakes, clients_that_never_finish_hold_a_bounded_number_of_channels)
{
    const struct end other = open_client();
    struct server server = start_server(10 * PATIENCE_NS);
    const int oldest = say_hello(&server, &other);

    limit_descriptors(4096);
    OK(greeter_read_answer(oldest));
    for (int i = 0; i < 256; i++)
        OK(greeter_read_answer(say_hello(&server, &other)));
    check_dropped(oldest);
    AWAIT(standing_channels(server.end.runtime) == 256, (void)0);
    check_serves(&server);
    peal_close(other.runtime);
    peal_close(server.end.runtime);
}

Test(handshakes, running_out_of_descriptors_names_the_limit)
{
    struct server server = start_server(0);
    struct peal_channel channel;

    /* The first channel opens what a poller needs of a device. */
    check_serves(&server);
    limit_descriptors(0);
    const int result = peal_connect(server.end.runtime, server.address, NULL, &channel);
    limit_descriptors(1024);
    CHECK_REFUSED(result, EMFILE, "RLIMIT_NOFILE");
    check_serves(&server);
    peal_close(server.end.runtime);
}

static bool has_ipv6_loopback(void)
{
    const struct sockaddr_in6 loopback = {.sin6_family = AF_INET6, .sin6_addr = IN6ADDR_LOOPBACK_INIT};
    const int probe = socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0);
    const bool has = bind(probe, (const struct sockaddr *)&loopback, sizeof loopback) == 0;

    close(probe);
    return has;
}

Test(handshakes, a_host_is_a_name_or_an_address_of_either_family)
{
    const char *addresses[] = {"rdma://localhost:0", has_ipv6_loopback() ? "rdma://[::1]:0" : NULL};
    struct server server = start_server(0);

    for (size_t i = 0; test_provider() != PEAL_PROVIDER_SHM && i < COUNT_OF(addresses) && addresses[i]; i++) {
        OK(peal_listen(server.end.runtime, addresses[i], PEAL_CHANNEL_OPTIONS(.queue = server.end.queue),
                       &server.listener));
        snprintf(server.address, sizeof server.address, "%s", peal_listener_address(server.listener));
        CHECK(strncmp(server.address, addresses[i], strlen(addresses[i]) - 1) == 0);
        check_serves(&server);
    }
    peal_close(server.end.runtime);
}

Test(handshakes, a_listener_binds_only_to_the_address_given)
{
    struct server server = start_server(0);
    struct sockaddr_in bound;

    memcpy(&bound, &server.socket_address, sizeof bound);
    CHECK_EQ(bound.sin_family, test_provider() == PEAL_PROVIDER_SHM ? AF_UNIX : AF_INET);
    CHECK(bound.sin_family == AF_UNIX || bound.sin_addr.s_addr == htonl(INADDR_LOOPBACK));
    peal_close(server.end.runtime);
}
