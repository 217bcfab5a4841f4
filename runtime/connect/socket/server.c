/* The listener's side of a meeting over a socket, for shm:// and rdma://. Runs on the control thread. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "runtime/connect/handshake/greeting.h"
#include "runtime/connect/handshake/listener.h"
#include "runtime/connect/socket/control_socket.h"
#include "verbs/base/error.h"

struct socket_entrance {
    struct entrance entrance;
    struct gate gate;
    struct peal_listener *listener;
};

/* A client until its HELLO is whole. */
struct stranger {
    struct visitor visitor;
    struct session session;
    struct frame_reader reader;
};

/* From then on: first a caller, and then in a meeting. */
struct client {
    struct caller caller;
    struct meeting meeting;
    struct control *control;
    struct watch watch;
    struct ucred process;
    struct endpoint endpoint;
    struct session session;
    struct frame_reader reader;
};

/* `session` is NULL until the client has proved the secret, if there is one. */
static void send_refusal(int fd, struct session *session, int cause, const struct private_data *data)
{
    struct wire wire;

    /* Failing to send would replace the message, which the caller of peal_accept() is still to get. */
    greeting_encode_refusal(&wire, cause, data, WIRE_MAX_BYTES);
    if (session && session->is_open)
        session_seal(session, &wire);
    (void)send(fd, wire.bytes, wire_finish_encoding(&wire), MSG_DONTWAIT | MSG_NOSIGNAL);
}

static void hang_up(struct client *client)
{
    control_unwatch(client->control, &client->watch);
    socket_close(client->watch.fd);
    client->watch.fd = -1;
}

static void client_free(struct client *client)
{
    hang_up(client);
    free(client);
}

static void turn_away(struct caller *caller, int cause, const struct private_data *data)
{
    struct client *client = container_of(caller, struct client, caller);

    send_refusal(client->watch.fd, &client->session, cause, data);
    client_free(client);
}

static void leave(struct meeting *meeting, int result)
{
    struct client *client = container_of(meeting, struct client, meeting);

    /* The client may think by now that this socket is their trunk. */
    if (result == -ECANCELED && meeting->awaits_trunk && client->watch.fd >= 0)
        trunk_decline(meeting->connection, client->watch.fd);
    client_free(client);
}

static void hear_ready(struct watch *watch)
{
    struct client *client = container_of(watch, struct client, watch);
    bool has_trunk = false;
    int result = ready_read(watch->fd, &client->reader, &has_trunk);

    if (result == -EAGAIN)
        return;
    if (result == 0 && client->meeting.awaits_trunk) {
        if (has_trunk) {
            hang_up(client);
            return;
        }
        control_unwatch(client->control, watch);
        result = trunk_open(client->meeting.connection, &watch->fd, TRUNK_ACCEPTED);
    }
    meeting_end(&client->meeting, result);
}

static void catch_up(struct meeting *meeting)
{
    struct client *client = container_of(meeting, struct client, meeting);
    const struct connection *connection = meeting->connection;

    if (client->watch.fd >= 0)
        hear_ready(&client->watch);

    struct trunk *trunk = connection->meeting ? trunk_find(connection, TRUNK_ACCEPTED) : NULL;
    if (trunk)
        trunk_hear(trunk);
}

static int welcome(struct caller *caller, struct connection *connection, const struct plan *plan)
{
    struct client *client = container_of(caller, struct client, caller);
    struct in6_addr route;
    int result = socket_route(client->watch.fd, &route) ? connection_take_route(connection, &route) : 0;

    if (caller->process)
        connection->peer_user = caller->process->uid;
    if (result == 0)
        result = connection_join(connection, &client->endpoint);
    if (result == 0)
        result = greeting_send(client->watch.fd, &client->session, WIRE_WELCOME, &connection->local,
                               &plan->private_data);
    if (result < 0) {
        turn_away(caller, result, NULL);
        return result;
    }
    client->watch.ready = hear_ready;
    /* A shm channel hears of its peer's end through its link. */
    client->meeting =
        (struct meeting){catch_up, leave, .awaits_trunk = client->endpoint.fabric != FABRIC_SHM};
    meeting_begin(&client->meeting, connection, plan->options.timeout_ns);
    return 0;
}

/* A client has nothing more to say before it is answered, so it has hung up. */
static void gave_up(struct watch *watch)
{
    caller_dismiss(&container_of(watch, struct client, watch)->caller,
                   refuse(EPROTO, "the client spoke out of turn"));
}

static int describe_client(struct client *client)
{
    struct caller *caller = &client->caller;
    struct sockaddr_storage peer = {0};
    socklen_t length = sizeof peer;

    if (caller->listener->plan.address.scheme != SCHEME_SHM) {
        (void)getpeername(client->watch.fd, (struct sockaddr *)&peer, &length);
        address_describe_peer(SCHEME_RDMA, (const struct sockaddr *)&peer, caller->peer);
        return 0;
    }

    const int result = peer_identify(client->watch.fd, &client->process);
    caller->process = &client->process;
    snprintf(caller->peer, sizeof caller->peer, "shm://pid/%d", client->process.pid);
    return result;
}

static void introduce(struct peal_listener *listener, int fd, struct session session,
                      const struct endpoint *endpoint, const struct private_data *data)
{
    struct client *client = malloc(sizeof *client);

    if (!client) {
        send_refusal(fd, &session, refuse(ENOMEM, "no memory for a request"), NULL);
        socket_close(fd);
        return;
    }
    *client = (struct client){.caller = {welcome, turn_away, listener, .private_data = *data},
                              .control = &listener->plan.runtime->control,
                              .watch = {fd, gave_up},
                              .endpoint = *endpoint,
                              .session = session};

    int result = describe_client(client);
    if (result == 0)
        result = control_watch(client->control, &client->watch, EPOLLIN);
    if (result < 0)
        turn_away(&client->caller, result, NULL);
    else
        caller_arrive(&client->caller);
}

/* Returns -EAGAIN if it has answered, as the HELLO is yet to come. */
static int answer_challenge(struct stranger *stranger, const struct secret *secret)
{
    const int fd = stranger->visitor.watch.fd;
    struct wire wire;
    int result = frame_read(fd, &stranger->reader, WIRE_ANY, &wire);

    if (result < 0 || (result = session_answer(&stranger->session, secret, SOCKET_PLACE, &wire)) < 0 ||
        (result = frame_send(fd, &wire, -1)) < 0)
        return result;
    return -EAGAIN;
}

static void hear_hello(struct visitor *visitor)
{
    struct stranger *stranger = container_of(visitor, struct stranger, visitor);
    struct peal_listener *listener = container_of(visitor->gate, struct socket_entrance, gate)->listener;
    const struct secret *secret = listener->plan.runtime->secret;
    const struct session session = stranger->session;
    struct private_data data;
    struct endpoint endpoint;
    const int result =
        secret && !session.is_open
            ? answer_challenge(stranger, secret)
            : greeting_read(visitor->watch.fd, &session, &stranger->reader, WIRE_HELLO, &endpoint, &data);

    if (result == 0) {
        introduce(listener, visitor_admit(visitor), session, &endpoint, &data);
    } else if (result != -EAGAIN) {
        send_refusal(visitor->watch.fd, NULL, result, NULL);
        visitor_dismiss(visitor);
    }
}

/* A shm client expects the runtime to be of the user in the listener's name. */
static int check_own_user(const struct peal_listener *listener)
{
    if (listener->plan.address.user != geteuid())
        return refuse(EACCES, "it began to listen as user %u, and must listen again now that it is user %u",
                      listener->plan.address.user, geteuid());
    return 0;
}

static bool admits(struct gate *gate, int fd)
{
    const struct peal_listener *listener = container_of(gate, struct socket_entrance, gate)->listener;
    int result = 0;

    if (listener->plan.address.scheme == SCHEME_SHM &&
        ((result = peer_check_admitted(fd, &listener->admission)) < 0 ||
         (result = check_own_user(listener)) < 0))
        send_refusal(fd, NULL, result, NULL);
    return result == 0;
}

static void close_entrance(struct entrance *base)
{
    struct socket_entrance *entrance = container_of(base, struct socket_entrance, entrance);

    gate_close(&entrance->gate);
    free(entrance);
}

static int bind_address(struct peal_listener *listener)
{
    const struct address *address = &listener->plan.address;
    struct sockaddr_storage bound = {0};
    socklen_t length = sizeof bound;
    int fd = -EADDRNOTAVAIL;

    for (uint32_t i = 0; fd < 0 && fd != -EADDRINUSE && i < address->choice_count; i++)
        fd = socket_listen(&address->choices[i], SOCK_STREAM);
    if (fd < 0) {
        errno = -fd;
        return refuse_errno("cannot bind");
    }
    (void)getsockname(fd, (struct sockaddr *)&bound, &length);
    address_describe(address, (const struct sockaddr *)&bound, listener->address);
    return fd;
}

int entrance_open_socket(struct peal_listener *listener)
{
    struct socket_entrance *entrance = malloc(sizeof *entrance);
    const int fd = entrance ? bind_address(listener) : refuse(ENOMEM, "no memory for a listener");

    if (fd < 0) {
        free(entrance);
        return fd;
    }
    *entrance =
        (struct socket_entrance){.entrance.close = close_entrance,
                                 .gate = {&listener->plan.runtime->control, listener->plan.options.timeout_ns,
                                          sizeof(struct stranger), .hear = hear_hello, .admits = admits},
                                 .listener = listener};
    listener->entrance = &entrance->entrance;
    return gate_open(&entrance->gate, fd);
}
