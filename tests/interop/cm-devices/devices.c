/* cm:// with a second device, which each test adds to its Soft-RoCE guest. */
#include "tests/conformance/listening.h"

#include <poll.h>
#include <stdarg.h>
#include <stdio.h>

static void run(const char *format, ...) __attribute__((format(printf, 1, 2)));

static void run(const char *format, ...)
{
    char command[256];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(command, sizeof command, format, arguments);
    va_end(arguments);
    CHECK_EQ(system(command), 0); /* NOLINT(cert-env33-c): the text is the test's own. */
}

/* Makes rxeN, at 198.51.100.N. */
static void add_device(int n)
{
    if (!getenv("LAB_GUEST"))
        cr_skip_test("it changes the network, so it runs only in a guest");
    run("ip link add extra%d type dummy && ip address add 198.51.100.%d/32 dev extra%d && "
        "ip link set extra%d up && rdma link add rxe%d type rxe netdev extra%d",
        n, n, n, n, n, n);
}

static struct end open_on(const char *second_device)
{
    struct end end = {0};

    OK(peal_open(PEAL_CONFIG(.provider = PEAL_PROVIDER_VERBS, .device = "rxe0"), &end.runtime));
    if (second_device)
        OK(peal_domain_open(end.runtime, PEAL_DOMAIN_OPTIONS(.device = second_device)));
    OK(peal_queue_open(end.runtime, NULL, &end.queue));
    return end;
}

static const char *at_host(const char *host, const struct peal_listener *listener)
{
    static char address[64];

    snprintf(address, sizeof address, "cm://%s%s", host, strrchr(peal_listener_address(listener), ':'));
    return address;
}

static void dial(struct end *client, const char *host, const struct peal_listener *listener)
{
    OK(peal_connect_async(client->runtime, at_host(host, listener),
                          PEAL_CHANNEL_OPTIONS(.queue = client->queue), &client->channel));
}

static void check_meet_in(struct end *client, struct end *server, uint32_t domain)
{
    EXPECT(client, PEAL_CONNECTED, 0);
    server->channel = EXPECT(server, PEAL_ACCEPTED, 0).channel;
    CHECK_EQ(end_info(client).domain, domain);
    CHECK_EQ(end_info(server).domain, domain);
    CHECK_DELIVERS(client);
}

Test(devices, the_domain_follows_the_route_unless_one_is_named)
{
    add_device(1);

    struct end server = open_on("rxe1");
    struct end client = open_on("rxe1");
    struct peal_listener *listener;

    client.peer = &server;
    OK(peal_listen(server.runtime, "cm://0.0.0.0:0", PEAL_CHANNEL_OPTIONS(.queue = server.queue), &listener));
    dial(&client, "198.51.100.1", listener);
    check_meet_in(&client, &server, 2);
    dial(&client, "192.0.2.1", listener);
    check_meet_in(&client, &server, 1);
    CHECK_REFUSED(peal_connect(client.runtime, at_host("198.51.100.1", listener),
                               PEAL_CHANNEL_OPTIONS(.domain = 1), &client.channel),
                  ENETUNREACH, "by rxe1");

    OK(peal_listen(server.runtime, "cm://198.51.100.1:0", PEAL_CHANNEL_OPTIONS(.queue = server.queue),
                   &listener));
    dial(&client, "198.51.100.1", listener);
    check_meet_in(&client, &server, 2);

    OK(peal_listen(server.runtime, "cm://0.0.0.0:0", NULL, &listener));
    dial(&client, "198.51.100.1", listener);
    const struct peal_request request = next_request(listener);
    CHECK_REFUSED(peal_accept(listener, &request, PEAL_CHANNEL_OPTIONS(.domain = 1), &server.channel),
                  ENETUNREACH, "by rxe1");
    ACCEPT(&server, listener, &request, .tag = 0);
    check_meet_in(&client, &server, 2);
    peal_close(client.runtime);
    peal_close(server.runtime);
}

Test(devices, when_its_device_is_removed_a_listener_says_so)
{
    add_device(2);

    struct end server = open_on(NULL);
    struct peal_request request = {.size = sizeof request};
    struct peal_listener *listener;

    OK(peal_listen(server.runtime, "cm://198.51.100.2:0", NULL, &listener));
    OK(peal_listener_status(listener));
    /* It waits until this process has closed the device. */
    run("rdma link delete rxe2 >/dev/null 2>&1 &");
    CHECK_REFUSED(peal_next_request(listener, &request, PATIENCE_NS), ENODEV, "removed");
    CHECK_REFUSED(peal_listener_status(listener), ENODEV, "removed");
    CHECK_EQ(poll(&(struct pollfd){.fd = peal_listener_fd(listener), .events = POLLIN}, 1, 0), 1);
    peal_close(server.runtime);
}
