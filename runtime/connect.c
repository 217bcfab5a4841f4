/* The client's side of connecting, on the calling thread. */
#include <poll.h>

#include "pollers/clock.h"
#include "runtime/connection.h"
#include "runtime/greeting.h"
#include "verbs/error.h"

static int dial_one(struct peal_runtime *runtime, const struct socket_address *choice, int64_t deadline_ns)
{
    int cause = 0;
    socklen_t length = sizeof cause;
    int fd;

    /* A local listener with a full backlog refuses at once, where TCP would keep trying. */
    while ((fd = socket_dial(choice, SOCK_STREAM)) == -EAGAIN && clock_now_ns() < deadline_ns)
        runtime_pause(runtime, PEAL_SECOND);
    if (fd < 0)
        return fd == -EAGAIN ? -ETIMEDOUT : fd;

    int result = runtime_await(runtime, fd, POLLOUT, deadline_ns);
    if (result == 0 && getsockopt(fd, SOL_SOCKET, SO_ERROR, &cause, &length) == 0)
        result = -cause;
    if (result < 0)
        socket_close(fd);
    return result < 0 ? result : fd;
}

static int dial(struct peal_runtime *runtime, const struct address *address, int64_t deadline_ns)
{
    int fd = -EHOSTUNREACH;

    for (uint32_t i = 0; fd < 0 && i < address->choice_count; i++)
        fd = dial_one(runtime, &address->choices[i], deadline_ns);
    if (fd == -ECONNREFUSED)
        return refuse(ECONNREFUSED, "nobody is listening there");
    errno = -MIN(fd, 0);
    return fd < 0 ? refuse_errno("cannot reach the listener") : fd;
}

static int greet(struct connection *connection, int fd, int64_t deadline_ns)
{
    struct frame_reader reader = {0};
    struct endpoint peer;
    int result = greeting_send(fd, WIRE_HELLO, &connection->local);

    if (result < 0)
        return result;
    while ((result = greeting_read(fd, &reader, WIRE_WELCOME, &peer)) == -EAGAIN)
        if ((result = runtime_await(connection->runtime, fd, POLLIN, deadline_ns)) < 0)
            break;
    if (result == 0)
        result = connection_join(connection, &peer);
    return result < 0 ? result : greeting_send(fd, WIRE_READY, NULL);
}

/* Owns the socket. */
static int connect_over(struct peal_runtime *runtime, struct connection_request request, int fd,
                        int64_t deadline_ns, struct peal_channel *handle)
{
    struct connection *connection = NULL;
    struct in6_addr route;
    int result = socket_check_peer(fd);

    request.route = socket_route(fd, &route) ? &route : NULL;
    if (result < 0 || (result = connection_open(runtime, &request, &connection)) < 0) {
        socket_close(fd);
        return result;
    }
    result = greet(connection, fd, deadline_ns);
    if (result == 0)
        *handle = connection->handle;
    connection_conclude(connection, fd, result);
    return result;
}

int peal_connect(struct peal_runtime *runtime, const char *text, const struct peal_channel_options *given,
                 struct peal_channel *handle)
{
    struct peal_channel_options options;
    struct address address;
    struct connection_request request = {.options = &options, .tentative = true};
    int result = handle ? greeting_prepare(runtime, text, given, &address, &options, &request.domain)
                        : refuse(EINVAL, "the place for the channel is NULL");

    if (result < 0)
        return result;
    request.preferred = runtime_my_poller(runtime);

    const int64_t deadline_ns = deadline_after(runtime->config.connect_timeout_ns);
    const int fd = dial(runtime, &address, deadline_ns);
    result = fd < 0 ? fd : connect_over(runtime, request, fd, deadline_ns, handle);
    return result < 0 ? refuse(-result, "cannot connect to %s: %s", text, peal_error()) : 0;
}
