/* The listener's side of a handshake over a socket, for all but cm://. Runs on the control thread. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "runtime/connect/rails/rails.h"
#include "runtime/connect/resume/farewell.h"
#include "runtime/connect/resume/resumption.h"
#include "runtime/connect/socket/control_socket.h"
#include "runtime/connect/socket/socket.h"
#include "verbs/base/error.h"
#include "verbs/net/acceptor.h"

struct socket_listener {
    struct listener_backend backend;
    struct acceptor acceptor;
    struct peal_listener *listener;
};

/* A client until its HELLO is whole. */
struct new_client {
    struct pending_socket pending;
    struct session session;
    struct frame_reader reader;
};

/* From then on: first a caller, and then in a handshake. */
struct client {
    struct connect_request caller;
    struct handshake handshake;
    struct event_loop *loop;
    struct watch watch;
    struct ucred process;
    struct endpoint endpoint;
    struct resume_greeting resume;
    struct private_data reply;
    bool is_welcome; /* it has been sent its WELCOME */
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
    loop_unwatch(client->loop, &client->watch);
    socket_close(client->watch.fd);
    client->watch.fd = -1;
}

static void client_free(struct client *client)
{
    hang_up(client);
    free(client);
}

static void reject(struct connect_request *caller, int cause, const struct private_data *data)
{
    struct client *client = container_of(caller, struct client, caller);

    send_refusal(client->watch.fd, &client->session, cause, data);
    client_free(client);
}

static void leave(struct handshake *handshake, int result)
{
    struct client *client = container_of(handshake, struct client, handshake);

    if (!client->is_welcome)
        send_refusal(client->watch.fd, &client->session, result, NULL);
    /* The client may think by now that this socket is their control socket. */
    if (result == -ECANCELED && handshake->awaits_control_socket && client->watch.fd >= 0)
        control_socket_decline(handshake->control, client->watch.fd);
    client_free(client);
}

static void hear_ready(struct watch *watch)
{
    struct client *client = container_of(watch, struct client, watch);
    bool has_control_socket = false;
    int result = ready_read(watch->fd, &client->reader, &has_control_socket);

    if (result == -EAGAIN)
        return;
    if (result == 0 && client->handshake.awaits_control_socket) {
        if (has_control_socket) {
            hang_up(client);
            return;
        }
        loop_unwatch(client->loop, watch);
        result = control_socket_open(client->handshake.control, &watch->fd, SIDE_ACCEPTED);
    }
    handshake_end(&client->handshake, result);
}

static void catch_up(struct handshake *handshake)
{
    struct client *client = container_of(handshake, struct client, handshake);
    const struct channel_control *control = handshake->control;

    if (client->watch.fd >= 0)
        hear_ready(&client->watch);

    struct control_socket *control_socket =
        control->handshake ? control_socket_find(control, SIDE_ACCEPTED) : NULL;
    if (control_socket)
        control_socket_hear(control_socket);
}

/* Once the QP is connected. */
static int send_welcome(struct client *client, struct channel_control *control)
{
    struct resume_greeting resume;

    channel_agree(control, &client->endpoint, true);
    resumption_describe(control, &resume);

    const int result = greeting_send(client->watch.fd, &client->session, WIRE_WELCOME, &control->local,
                                     &client->reply, &resume);
    if (result < 0)
        return result;
    client->is_welcome = true;
    if (control->channel->connection.provider->take_socket) {
        loop_unwatch(client->loop, &client->watch);
        return handshake_hand_over(&client->handshake, control, &client->endpoint, &client->watch.fd,
                                   &client->session, false);
    }
    client->watch.ready = hear_ready;
    client->handshake.catch_up = catch_up;
    client->handshake.awaits_control_socket = !control->channel->connection.provider->watches_peers;
    return 0;
}

static void connected(struct handshake *handshake, int result)
{
    if (result < 0 ||
        (result = send_welcome(container_of(handshake, struct client, handshake), handshake->control)) < 0)
        handshake_end(handshake, result);
}

static void left_unwelcomed(struct watch *watch)
{
    handshake_end(&container_of(watch, struct client, watch)->handshake,
                  refuse(ECONNRESET, "the client hung up, or spoke out of turn"));
}

/* With -EINPROGRESS, the WELCOME follows from connected(). */
static int connect_and_welcome(struct client *client, struct channel_control *control)
{
    struct in6_addr route;
    int result = resumption_agree(control, &client->endpoint, &client->resume);

    if (result == 0 && socket_route(client->watch.fd, &route))
        result = channel_take_route(control, &route);
    if (result == 0 && (result = channel_check_peer(control, &client->endpoint)) == 0)
        result = handshake_connect(&client->handshake, control, &client->endpoint, true, connected);
    return result == 0 ? send_welcome(client, control) : result;
}

static int welcome(struct connect_request *caller, struct channel_control *control,
                   const struct connect_params *params)
{
    struct client *client = container_of(caller, struct client, caller);
    int result = resumption_open(control, params, NULL, caller->listener->address);

    if (caller->process)
        control->channel->connection.peer_user = caller->process->uid;
    client->reply = params->private_data;
    client->watch.ready = left_unwelcomed;
    client->handshake = (struct handshake){.leave = leave};
    if (result == 0)
        result = connect_and_welcome(client, control);
    if (result < 0 && result != -EINPROGRESS) {
        reject(caller, result, NULL);
        return result;
    }
    handshake_begin(&client->handshake, control, params->options.timeout_ns);
    return 0;
}

static void welcome_back(struct handshake *handshake)
{
    int result = resumption_renew(handshake->control);

    if (result == 0)
        result = connect_and_welcome(container_of(handshake, struct client, handshake), handshake->control);
    if (result < 0 && result != -EINPROGRESS)
        handshake_end(handshake, result);
}

static void await_old_connection(struct client *client, struct channel_control *control)
{
    client->watch.ready = left_unwelcomed;
    handshake_begin(&client->handshake, control, control->timeout_ns);
    resumption_await(control, welcome_back);
}

static void hear_second_hello(struct watch *watch)
{
    struct client *client = container_of(watch, struct client, watch);
    struct channel_control *control = client->handshake.control;
    struct private_data none;
    int result = greeting_read(watch->fd, &client->session, &client->reader, WIRE_HELLO, &client->endpoint,
                               &none, &client->resume);

    if (result == 0 && (result = resumption_admit_rest(control, &client->endpoint, &client->resume)) == 0)
        await_old_connection(client, control);
    else if (result != -EAGAIN)
        handshake_end(&client->handshake, result);
}

static void hear_early_ready(struct watch *watch)
{
    struct client *client = container_of(watch, struct client, watch);
    bool has_control_socket = false;
    const int result = ready_read(watch->fd, &client->reader, &has_control_socket);

    if (result == 0) {
        watch->ready = hear_second_hello;
        timer_cancel(&client->handshake.deadline); /* as the client has */
        resumption_rest(client->handshake.control);
    } else if (result != -EAGAIN) {
        handshake_end(&client->handshake, result);
    }
}

static void send_admission(struct client *client, struct channel_control *control)
{
    struct resume_greeting resume;

    client->watch.ready = hear_early_ready;
    handshake_begin(&client->handshake, control, control->timeout_ns);
    resumption_describe(control, &resume);
    resume.is_early = true;

    const int result =
        greeting_send(client->watch.fd, &client->session, WIRE_WELCOME, &control->local, NULL, &resume);
    if (result < 0)
        handshake_end(&client->handshake, result);
}

/* The application is not asked about a client that resumes, and the handshake outlasts the listener. */
static int admit_again(struct client *client, const struct connect_params *params)
{
    struct channel_control *control = NULL;
    const int result = resumption_admit(params->runtime, &client->endpoint, &client->resume, &control);

    if (result < 0) {
        farewell_find(params->runtime, &client->resume, &client->reply);
        return result;
    }
    client->handshake = (struct handshake){.leave = leave};
    if (client->resume.is_early)
        send_admission(client, control);
    else
        await_old_connection(client, control);
    return 0;
}

/* A client has nothing more to say before it is answered, so it has hung up. */
static void gave_up(struct watch *watch)
{
    connect_request_dismiss(&container_of(watch, struct client, watch)->caller,
                            refuse(EPROTO, "the client spoke out of turn"));
}

static int describe_client(struct client *client)
{
    struct connect_request *caller = &client->caller;

    if (caller->listener->params.address.scheme != SCHEME_SHM) {
        const struct socket_address peer = socket_name(client->watch.fd, true);
        address_describe_peer(caller->listener->params.address.scheme, &peer.any, caller->peer);
        return 0;
    }

    const int result = peer_identify(client->watch.fd, &client->process);
    caller->process = &client->process;
    snprintf(caller->peer, sizeof caller->peer, "shm://pid/%d", client->process.pid);
    return result;
}

static void introduce(struct peal_listener *listener, int fd, struct session session,
                      const struct endpoint *endpoint, const struct private_data *data,
                      const struct resume_greeting *resume)
{
    struct client *client = malloc(sizeof *client);

    if (!client) {
        send_refusal(fd, &session, refuse(ENOMEM, "no memory for a request"), NULL);
        socket_close(fd);
        return;
    }
    *client = (struct client){.caller = {welcome, reject, listener, .private_data = *data},
                              .loop = &listener->params.runtime->loop,
                              .watch = {fd, gave_up},
                              .endpoint = *endpoint,
                              .resume = *resume,
                              .session = session};

    int result = describe_client(client);
    if (result == 0)
        result = loop_watch(client->loop, &client->watch, EPOLLIN);
    if (resume->attempt == 0)
        client->caller.route = rails_route(&listener->params, endpoint, &resume->rails);
    if (result == 0 && listener->ready_fd < 0)
        result = connect_params_follow_route(&listener->params, client->caller.route);
    if (result == 0 && resume->attempt > 0)
        result = admit_again(client, &listener->params);
    if (result < 0)
        reject(&client->caller, result, &client->reply);
    else if (resume->attempt == 0)
        connect_request_arrive(&client->caller);
}

static void hear_hello(struct pending_socket *pending)
{
    struct new_client *new_client = container_of(pending, struct new_client, pending);
    struct peal_listener *listener =
        container_of(pending->acceptor, struct socket_listener, acceptor)->listener;
    const struct secret *secret = listener->params.runtime->secret;
    const struct session session = new_client->session;
    struct private_data data;
    struct endpoint endpoint;
    struct resume_greeting resume;
    struct wire wire;
    int result = frame_read(pending->watch.fd, &new_client->reader, WIRE_ANY, &wire);

    if (result == 0 && wire.type == WIRE_FAREWELL)
        result = resumption_hear_farewell(listener->params.runtime, &wire);
    else if (result == 0 && secret && !session.is_open)
        result = session_send_answer(pending->watch.fd, &new_client->session, secret, SOCKET_BINDING, &wire);
    else if (result == 0 &&
             (result = greeting_take(&wire, &session, WIRE_HELLO, &endpoint, &data, &resume)) == 0)
        introduce(listener, pending_socket_take(pending), session, &endpoint, &data, &resume);
    if (result < 0 && result != -EAGAIN) {
        send_refusal(pending->watch.fd, NULL, result, NULL);
        pending_socket_close(pending);
    }
}

/* A shm client expects the runtime to be of the user in the listener's name. */
static int check_own_user(const struct peal_listener *listener)
{
    if (listener->params.address.user != geteuid())
        return refuse(EACCES, "it began to listen as user %u, and must listen again now that it is user %u",
                      listener->params.address.user, geteuid());
    return 0;
}

static bool admits(struct acceptor *acceptor, int fd)
{
    const struct peal_listener *listener = container_of(acceptor, struct socket_listener, acceptor)->listener;
    int result = 0;

    if (listener->params.address.scheme == SCHEME_SHM &&
        ((result = peer_check_admitted(fd, &listener->admission)) < 0 ||
         (result = check_own_user(listener)) < 0))
        send_refusal(fd, NULL, result, NULL);
    return result == 0;
}

static void close_backend(struct listener_backend *base)
{
    struct socket_listener *backend = container_of(base, struct socket_listener, backend);

    acceptor_close(&backend->acceptor);
    free(backend);
}

static int bind_address(struct peal_listener *listener)
{
    const struct address *address = &listener->params.address;
    int fd = -EADDRNOTAVAIL;

    for (uint32_t i = 0; fd < 0 && fd != -EADDRINUSE && i < address->choice_count; i++)
        fd = socket_listen(&address->choices[i], SOCK_STREAM);
    if (fd < 0) {
        errno = -fd;
        return refuse_errno("cannot bind");
    }
    const struct socket_address bound = socket_name(fd, false);
    address_describe(address, &bound.any, listener->address);
    listener->params.port_everywhere =
        socket_address_is_wildcard(&bound.any) ? socket_address_port(&bound.any) : 0;
    return fd;
}

int listen_on_socket(struct peal_listener *listener)
{
    struct socket_listener *backend = malloc(sizeof *backend);
    const int fd = backend ? bind_address(listener) : refuse(ENOMEM, "no memory for a listener");

    if (fd < 0) {
        free(backend);
        return fd;
    }
    *backend = (struct socket_listener){
        .backend.close = close_backend,
        .acceptor = {&listener->params.runtime->loop, listener->params.options.timeout_ns,
                     sizeof(struct new_client), .hear = hear_hello, .admits = admits},
        .listener = listener};
    listener->backend = &backend->backend;
    return acceptor_open(&backend->acceptor, fd);
}
