/* The listener's side of connecting. Clients are served on the control thread. */
#include <stdlib.h>

#include "runtime/connection.h"
#include "runtime/greeting.h"
#include "verbs/error.h"

struct peal_listener {
    struct list node; /* under the runtime's lock */
    struct peal_runtime *runtime;
    struct gate gate;
    struct peal_channel_options options;
    struct connection_request request;
    char address[ADDRESS_TEXT_MAX];
};

struct client {
    struct visitor visitor;
    struct frame_reader reader;
    struct connection *connection; /* pinned, between its HELLO and its READY */
};

static int welcome(struct client *client, const struct endpoint *peer)
{
    const struct peal_listener *listener = container_of(client->visitor.gate, struct peal_listener, gate);
    struct connection_request request = listener->request;
    struct in6_addr route;
    const int fd = client->visitor.watch.fd;

    request.route = socket_route(fd, &route) ? &route : NULL;

    int result = connection_open(listener->runtime, &request, &client->connection);
    if (result == 0)
        result = connection_join(client->connection, peer);
    return result < 0 ? result : greeting_send(fd, WIRE_WELCOME, &client->connection->local);
}

static void hear(struct visitor *visitor)
{
    struct client *client = container_of(visitor, struct client, visitor);
    struct connection *connection = client->connection;
    struct endpoint peer;
    int result = greeting_read(visitor->watch.fd, &client->reader, connection ? WIRE_READY : WIRE_HELLO,
                               connection ? NULL : &peer);

    if (result == -EAGAIN)
        return;
    if (result == 0 && connection) {
        connection_conclude(connection, visitor_admit(visitor), 0);
        return;
    }
    if (result == 0)
        result = welcome(client, &peer);
    if (result < 0) {
        if (!connection)
            greeting_refuse(visitor->watch.fd, result);
        visitor_dismiss(visitor);
    }
}

static void on_dismiss(struct visitor *visitor)
{
    struct client *client = container_of(visitor, struct client, visitor);

    if (client->connection)
        connection_conclude(client->connection, -1, -ECONNRESET);
}

static int bind_address(const struct address *address, const char *text)
{
    int fd = -EADDRNOTAVAIL;

    for (uint32_t i = 0; fd < 0 && fd != -EADDRINUSE && i < address->choice_count; i++)
        fd = socket_listen(&address->choices[i], SOCK_STREAM);
    errno = -MIN(fd, 0);
    return fd < 0 ? refuse_errno("cannot listen on %s", text) : fd;
}

static void close_gate(struct gate *gate)
{
    /* A client whose peal_connect() has returned must get its channel. */
    if (gate->control)
        list_for_each (node, &gate->visitors) {
            struct client *client = container_of(node, struct client, visitor.node);
            if (client->connection)
                hear(&client->visitor);
        }
    gate_close(gate);
}

/* On the control thread, so that it cannot cross with the closing of its queue. */
static void retire(void *argument)
{
    struct peal_listener *listener = argument;
    struct peal_runtime *runtime = listener->runtime;

    close_gate(&listener->gate);
    runtime_lock(runtime);
    list_remove(&listener->node);
    if (listener->options.queue)
        queue_unrefer(runtime, listener->options.queue);
    runtime_unlock(runtime);
}

static void listener_free(struct peal_listener *listener)
{
    control_call(&listener->runtime->control, retire, listener);
    free(listener);
}

static int start(struct peal_listener *listener, const struct address *address, const char *text)
{
    struct peal_runtime *runtime = listener->runtime;
    const int fd = bind_address(address, text);

    if (fd < 0)
        return fd;
    address_describe(address, fd, listener->address);
    listener->gate = (struct gate){&runtime->control, runtime->config.connect_timeout_ns,
                                   sizeof(struct client), hear, .on_dismiss = on_dismiss};
    return gate_open(&listener->gate, fd);
}

int peal_listen(struct peal_runtime *runtime, const char *text, const struct peal_channel_options *given,
                struct peal_listener **opened)
{
    struct peal_channel_options options;
    struct address address;
    const struct domain *domain = NULL;
    int result = greeting_prepare(runtime, text, given, &address, &options, &domain);

    if (result < 0)
        return result;
    if (!options.queue && !options.handler)
        return refuse(EINVAL,
                      "a listener needs a queue or a handler, to tell of the channels that it accepts");

    struct peal_listener *listener = calloc(1, sizeof *listener);
    if (!listener)
        return refuse(ENOMEM, "no memory for a listener");
    list_init(&listener->node);
    listener->runtime = runtime;
    listener->options = options;
    listener->request =
        (struct connection_request){&listener->options, domain, .preferred = runtime_my_poller(runtime),
                                    .tentative = true, .opening = PEAL_ACCEPTED};

    runtime_lock(runtime);
    result = options.queue ? queue_refer(runtime, options.queue) : 0;
    runtime_unlock(runtime);
    if (result < 0) {
        free(listener);
        return result;
    }
    if ((result = start(listener, &address, text)) < 0) {
        listener_free(listener);
        return result;
    }
    runtime_lock(runtime);
    list_append(&runtime->listeners, &listener->node);
    runtime_unlock(runtime);
    if (opened)
        *opened = listener;
    return 0;
}

const char *peal_listener_address(const struct peal_listener *listener)
{
    return listener ? listener->address : NULL;
}

void peal_listener_close(struct peal_listener *listener)
{
    if (listener && runtime_check(listener->runtime) == 0)
        listener_free(listener);
}

/* A listener whose queue has closed stops, and stays allocated until its owner closes it. */
static void stop_delivering_to(void *argument)
{
    struct peal_queue *queue = argument;
    struct peal_runtime *runtime = container_of(queue->crew, struct peal_runtime, crew);

    for (;;) {
        struct peal_listener *found = NULL;
        runtime_lock(runtime);
        list_for_each (node, &runtime->listeners)
            if (container_of(node, struct peal_listener, node)->options.queue == queue)
                found = container_of(node, struct peal_listener, node);
        if (found) {
            found->options.queue = NULL;
            queue_unrefer(runtime, queue);
        }
        runtime_unlock(runtime);
        if (!found)
            return;
        close_gate(&found->gate);
    }
}

void listeners_stop_for(struct peal_runtime *runtime, struct peal_queue *queue)
{
    control_call(&runtime->control, stop_delivering_to, queue);
}

void listeners_close_all(struct peal_runtime *runtime)
{
    list_for_each (node, &runtime->listeners)
        peal_listener_close(container_of(node, struct peal_listener, node));
}
