/* Writes and reads a control socket's records, on the control thread. */
#include "runtime/connect/socket/control_socket.h"

#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

#include "runtime/connect/handshake/handshake.h"
#include "runtime/connect/socket/control_record.h"
#include "verbs/base/error.h"

enum {
    RECORDS_PER_READ = 256,
    READS_MAX = 64,       /* at a time, because the peer could keep them coming */
    UNSENT_MAX = 4 << 20, /* more than a JOIN and a goodbye for every channel there can be */
    FLUSH_RETRY_NS = 10000000,
};

struct control_socket {
    struct peer peer;
    struct list node;
    struct peal_runtime *runtime;
    enum control_socket_side side;
    bool is_confirmed;
    struct watch watch;
    /* The start of a record that has come in part. */
    uint8_t partial[sizeof(struct control_record_bytes)];
    size_t partial_bytes;
    /* What the socket had no room for. */
    uint8_t *unsent;
    size_t unsent_bytes;
    struct timer flush;
};

static void attach(struct control_socket *control_socket, struct channel_control *control)
{
    control->control_socket = control_socket;
    list_append(&control_socket->peer.channels, &control->among_peers);
}

static void detach(struct channel_control *control)
{
    control->control_socket = NULL;
    list_remove(&control->among_peers);
}

static void end(struct control_socket *control_socket, int cause)
{
    list_for_each (node, &control_socket->peer.channels) {
        struct channel_control *control = container_of(node, struct channel_control, among_peers);
        detach(control);
        channel_control_lose_peer(control, cause);
    }
    timer_cancel(&control_socket->flush);
    list_remove(&control_socket->peer.node);
    list_remove(&control_socket->node);
    loop_unwatch(&control_socket->runtime->loop, &control_socket->watch);
    /* Closing with bytes unread would reset the connection, and lose the goodbyes that are on their way. */
    (void)recv(control_socket->watch.fd, NULL, UNSENT_MAX, MSG_DONTWAIT | MSG_TRUNC);
    socket_close(control_socket->watch.fd);
    free(control_socket->unsent);
    free(control_socket);
}

static void end_if_unused(struct control_socket *control_socket)
{
    if (control_socket->side == SIDE_DIALED && list_is_empty(&control_socket->peer.channels) &&
        control_socket->unsent_bytes == 0)
        end(control_socket, 0);
}

static void flush_again(struct timer *timer);

/*
 * Returns how many bytes are done with. A broken socket is left for the reader to find, since what the peer
 * sent last is still to be heard.
 */
static size_t send_some(const struct control_socket *control_socket, const void *bytes, size_t length)
{
    const ssize_t count = send(control_socket->watch.fd, bytes, length, MSG_DONTWAIT | MSG_NOSIGNAL);

    if (count >= 0)
        return (size_t)count;
    return errno == EAGAIN || error_is_shortage(errno) ? 0 : length;
}

static void flush(struct control_socket *control_socket)
{
    const size_t done = send_some(control_socket, control_socket->unsent, control_socket->unsent_bytes);

    control_socket->unsent_bytes -= done;
    memmove(control_socket->unsent, control_socket->unsent + done, control_socket->unsent_bytes);
    if (control_socket->unsent_bytes > 0)
        timer_start(&control_socket->runtime->loop, &control_socket->flush, FLUSH_RETRY_NS, flush_again);
}

static void flush_again(struct timer *timer)
{
    struct control_socket *control_socket = container_of(timer, struct control_socket, flush);

    flush(control_socket);
    end_if_unused(control_socket);
}

/* It allocates only behind a full socket, so that a shortage of memory does not end healthy channels. */
static void say(struct control_socket *control_socket, struct control_record_bytes record)
{
    const bool was_empty = control_socket->unsent_bytes == 0;
    const size_t done = was_empty ? send_some(control_socket, &record, sizeof record) : 0;
    const size_t left = sizeof record - done;

    if (left == 0)
        return;

    uint8_t *unsent = control_socket->unsent_bytes < UNSENT_MAX
                          ? realloc(control_socket->unsent, control_socket->unsent_bytes + left)
                          : NULL;
    if (!unsent) {
        shutdown(control_socket->watch.fd, SHUT_RDWR);
        return;
    }
    memcpy(unsent + control_socket->unsent_bytes, (const uint8_t *)&record + done, left);
    control_socket->unsent = unsent;
    control_socket->unsent_bytes += left;
    if (was_empty)
        timer_start(&control_socket->runtime->loop, &control_socket->flush, FLUSH_RETRY_NS, flush_again);
}

static struct control_record_bytes farewell_of(const struct channel_control *control)
{
    return control_record_encode(load_relaxed(&control->channel->cause) == 0 ? CONTROL_RECORD_GOODBYE
                                                                             : CONTROL_RECORD_FAILED,
                                 control->peer_address, control->local.nic.address);
}

static bool has_unread(const struct control_socket *control_socket)
{
    uint8_t byte;

    return recv(control_socket->watch.fd, &byte, sizeof byte, MSG_DONTWAIT | MSG_PEEK) > 0;
}

static void beat(struct peer *peer, bool is_lost)
{
    struct control_socket *control_socket = container_of(peer, struct control_socket, peer);

    /* It is not the peer's fault if this thread has been too busy to read. */
    if (is_lost && !has_unread(control_socket))
        end(control_socket, -EHOSTDOWN);
    else if (control_socket->unsent_bytes == 0)
        say(control_socket, control_record_encode(CONTROL_RECORD_BEAT, 0, 0));
}

static void take_join(struct control_socket *control_socket, uint32_t to, uint32_t from)
{
    struct channel_control *control = channel_control_at(control_socket->runtime, to);

    runtime_lock(control_socket->runtime);
    const bool is_theirs = control && runtime_id_equal(&control->peer, &control_socket->peer.id) &&
                           control->peer_address == from;
    runtime_unlock(control_socket->runtime);
    if (is_theirs && control->handshake && control->handshake->awaits_control_socket) {
        attach(control_socket, control);
        handshake_end(control->handshake, 0);
    } else {
        /* It ended while the JOIN was on its way. */
        say(control_socket,
            is_theirs ? farewell_of(control) : control_record_encode(CONTROL_RECORD_FAILED, from, to));
    }
}

static void take_farewell(const struct control_socket *control_socket, uint32_t to, uint32_t from, int cause)
{
    struct channel_control *control = channel_control_at(control_socket->runtime, to);

    if (control && control->control_socket == control_socket && control->peer_address == from) {
        detach(control);
        channel_control_lose_peer(control, cause);
    }
}

/* Kinds that a later release adds are skipped. */
static void take(struct control_socket *control_socket, struct control_record record)
{
    control_socket->peer.heard = true;
    if (record.kind == CONTROL_RECORD_BEAT)
        control_socket->is_confirmed = true;
    else if (record.kind == CONTROL_RECORD_JOIN)
        take_join(control_socket, record.to, record.from);
    else if (record.kind == CONTROL_RECORD_GOODBYE || record.kind == CONTROL_RECORD_FAILED)
        take_farewell(control_socket, record.to, record.from,
                      record.kind == CONTROL_RECORD_GOODBYE ? -ESHUTDOWN : -ECONNRESET);
}

/* Returns what recv() did. */
static ssize_t read_some(struct control_socket *control_socket)
{
    struct control_record_bytes records[RECORDS_PER_READ];
    uint8_t *bytes = memcpy(records, control_socket->partial, control_socket->partial_bytes);
    const ssize_t count = recv(control_socket->watch.fd, bytes + control_socket->partial_bytes,
                               sizeof records - control_socket->partial_bytes, MSG_DONTWAIT);

    if (count <= 0)
        return count;

    const size_t length = control_socket->partial_bytes + (size_t)count;
    for (size_t i = 0; i < length / sizeof *records; i++)
        take(control_socket, control_record_decode(records[i]));
    control_socket->partial_bytes = length % sizeof *records;
    memcpy(control_socket->partial, bytes + length - control_socket->partial_bytes,
           control_socket->partial_bytes);
    return count;
}

void control_socket_hear(struct control_socket *control_socket)
{
    ssize_t count = 1;

    for (int left = READS_MAX; left > 0 && count > 0; left--)
        count = read_some(control_socket);
    if (count == 0 || (count < 0 && errno != EAGAIN))
        end(control_socket, -ECONNRESET);
    else
        end_if_unused(control_socket);
}

static void hear(struct watch *watch)
{
    control_socket_hear(container_of(watch, struct control_socket, watch));
}

struct control_socket *control_socket_find(const struct channel_control *control,
                                           enum control_socket_side side)
{
    list_for_each (node, &control->runtime->control_sockets) {
        struct control_socket *control_socket = container_of(node, struct control_socket, node);
        if (control_socket->side == side && runtime_id_equal(&control_socket->peer.id, &control->peer))
            return control_socket;
    }
    return NULL;
}

bool control_socket_is_confirmed(const struct control_socket *control_socket)
{
    return control_socket->is_confirmed;
}

int control_socket_open(struct channel_control *control, int *fd, enum control_socket_side side)
{
    struct peal_runtime *runtime = control->runtime;
    struct control_socket *control_socket = malloc(sizeof *control_socket);

    if (!control_socket)
        return refuse(ENOMEM, "no memory to keep track of a peer");
    *control_socket = (struct control_socket){
        .peer = {.beat = beat, .id = control->peer}, .runtime = runtime, .side = side, .watch = {*fd, hear}};

    const int result = loop_watch(&runtime->loop, &control_socket->watch, EPOLLIN);
    if (result < 0) {
        free(control_socket);
        return result;
    }
    *fd = -1;
    list_append(runtime->control_sockets.next, &control_socket->node);
    heartbeat_add(&runtime->heartbeat, &control_socket->peer);
    attach(control_socket, control);
    say(control_socket, control_record_encode(CONTROL_RECORD_BEAT, 0, 0));
    return 0;
}

void control_socket_join(struct control_socket *control_socket, struct channel_control *control)
{
    attach(control_socket, control);
    say(control_socket,
        control_record_encode(CONTROL_RECORD_JOIN, control->peer_address, control->local.nic.address));
}

void control_socket_leave(struct channel_control *control)
{
    struct control_socket *control_socket = control->control_socket;

    say(control_socket, farewell_of(control));
    detach(control);
    end_if_unused(control_socket);
}

void control_socket_decline(const struct channel_control *control, int fd)
{
    const struct control_record_bytes farewell = farewell_of(control);

    (void)send(fd, &farewell, sizeof farewell, MSG_DONTWAIT | MSG_NOSIGNAL);
}

void control_sockets_close_all(struct peal_runtime *runtime)
{
    list_for_each (node, &runtime->control_sockets)
        end(container_of(node, struct control_socket, node), 0);
}
