/* Writes and reads a trunk's records, on the control thread. */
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

struct trunk {
    struct peer peer;
    struct list node;
    struct peal_runtime *runtime;
    enum trunk_side side;
    bool is_confirmed;
    struct watch watch;
    /* The start of a record that has come in part. */
    uint8_t partial[sizeof(struct trunk_bytes)];
    size_t partial_bytes;
    /* What the socket had no room for. */
    uint8_t *unsent;
    size_t unsent_bytes;
    struct timer flush;
};

static void attach(struct trunk *trunk, struct connection *connection)
{
    connection->trunk = trunk;
    list_append(&trunk->peer.connections, &connection->among_peers);
}

static void detach(struct connection *connection)
{
    connection->trunk = NULL;
    list_remove(&connection->among_peers);
}

static void end(struct trunk *trunk, int cause)
{
    list_for_each (node, &trunk->peer.connections) {
        struct connection *connection = container_of(node, struct connection, among_peers);
        detach(connection);
        connection_lose_peer(connection, cause);
    }
    timer_cancel(&trunk->flush);
    list_remove(&trunk->peer.node);
    list_remove(&trunk->node);
    control_unwatch(&trunk->runtime->control, &trunk->watch);
    /* Closing with bytes unread would reset the connection, and lose the goodbyes that are on their way. */
    (void)recv(trunk->watch.fd, NULL, UNSENT_MAX, MSG_DONTWAIT | MSG_TRUNC);
    socket_close(trunk->watch.fd);
    free(trunk->unsent);
    free(trunk);
}

static void end_if_unused(struct trunk *trunk)
{
    if (trunk->side == TRUNK_DIALED && list_is_empty(&trunk->peer.connections) && trunk->unsent_bytes == 0)
        end(trunk, 0);
}

static void flush_again(struct timer *timer);

/*
 * Returns how many bytes are done with. A broken socket is left for the reader to find, since what the peer
 * sent last is still to be heard.
 */
static size_t send_some(const struct trunk *trunk, const void *bytes, size_t length)
{
    const ssize_t count = send(trunk->watch.fd, bytes, length, MSG_DONTWAIT | MSG_NOSIGNAL);

    if (count >= 0)
        return (size_t)count;
    return errno == EAGAIN || error_is_shortage(errno) ? 0 : length;
}

static void flush(struct trunk *trunk)
{
    const size_t done = send_some(trunk, trunk->unsent, trunk->unsent_bytes);

    trunk->unsent_bytes -= done;
    memmove(trunk->unsent, trunk->unsent + done, trunk->unsent_bytes);
    if (trunk->unsent_bytes > 0)
        timer_start(&trunk->runtime->control, &trunk->flush, FLUSH_RETRY_NS, flush_again);
}

static void flush_again(struct timer *timer)
{
    struct trunk *trunk = container_of(timer, struct trunk, flush);

    flush(trunk);
    end_if_unused(trunk);
}

/* It allocates only behind a full socket, so that a shortage of memory does not end healthy channels. */
static void say(struct trunk *trunk, struct trunk_bytes record)
{
    const bool was_empty = trunk->unsent_bytes == 0;
    const size_t done = was_empty ? send_some(trunk, &record, sizeof record) : 0;
    const size_t left = sizeof record - done;

    if (left == 0)
        return;

    uint8_t *unsent =
        trunk->unsent_bytes < UNSENT_MAX ? realloc(trunk->unsent, trunk->unsent_bytes + left) : NULL;
    if (!unsent) {
        shutdown(trunk->watch.fd, SHUT_RDWR);
        return;
    }
    memcpy(unsent + trunk->unsent_bytes, (const uint8_t *)&record + done, left);
    trunk->unsent = unsent;
    trunk->unsent_bytes += left;
    if (was_empty)
        timer_start(&trunk->runtime->control, &trunk->flush, FLUSH_RETRY_NS, flush_again);
}

static struct trunk_bytes farewell_of(const struct connection *connection)
{
    return trunk_record_encode(load_relaxed(&connection->channel->cause) == 0 ? TRUNK_GOODBYE : TRUNK_FAILED,
                               connection->peer_address, connection->local.nic.address);
}

static bool has_unread(const struct trunk *trunk)
{
    uint8_t byte;

    return recv(trunk->watch.fd, &byte, sizeof byte, MSG_DONTWAIT | MSG_PEEK) > 0;
}

static void beat(struct peer *peer, bool is_lost)
{
    struct trunk *trunk = container_of(peer, struct trunk, peer);

    /* It is not the peer's fault if this thread has been too busy to read. */
    if (is_lost && !has_unread(trunk))
        end(trunk, -EHOSTDOWN);
    else if (trunk->unsent_bytes == 0)
        say(trunk, trunk_record_encode(TRUNK_BEAT, 0, 0));
}

static void take_join(struct trunk *trunk, uint32_t to, uint32_t from)
{
    struct connection *connection = connection_at(trunk->runtime, to);

    runtime_lock(trunk->runtime);
    const bool is_theirs = connection && runtime_id_equal(&connection->peer, &trunk->peer.id) &&
                           connection->peer_address == from;
    runtime_unlock(trunk->runtime);
    if (is_theirs && connection->meeting && connection->meeting->awaits_trunk) {
        attach(trunk, connection);
        meeting_end(connection->meeting, 0);
    } else {
        /* It ended while the JOIN was on its way. */
        say(trunk, is_theirs ? farewell_of(connection) : trunk_record_encode(TRUNK_FAILED, from, to));
    }
}

static void take_farewell(const struct trunk *trunk, uint32_t to, uint32_t from, int cause)
{
    struct connection *connection = connection_at(trunk->runtime, to);

    if (connection && connection->trunk == trunk && connection->peer_address == from) {
        detach(connection);
        connection_lose_peer(connection, cause);
    }
}

/* Kinds that a later release adds are skipped. */
static void take(struct trunk *trunk, struct trunk_record record)
{
    trunk->peer.heard = true;
    if (record.kind == TRUNK_BEAT)
        trunk->is_confirmed = true;
    else if (record.kind == TRUNK_JOIN)
        take_join(trunk, record.to, record.from);
    else if (record.kind == TRUNK_GOODBYE || record.kind == TRUNK_FAILED)
        take_farewell(trunk, record.to, record.from, record.kind == TRUNK_GOODBYE ? -ESHUTDOWN : -ECONNRESET);
}

/* Returns what recv() did. */
static ssize_t read_some(struct trunk *trunk)
{
    struct trunk_bytes records[RECORDS_PER_READ];
    uint8_t *bytes = memcpy(records, trunk->partial, trunk->partial_bytes);
    const ssize_t count = recv(trunk->watch.fd, bytes + trunk->partial_bytes,
                               sizeof records - trunk->partial_bytes, MSG_DONTWAIT);

    if (count <= 0)
        return count;

    const size_t length = trunk->partial_bytes + (size_t)count;
    for (size_t i = 0; i < length / sizeof *records; i++)
        take(trunk, trunk_record_decode(records[i]));
    trunk->partial_bytes = length % sizeof *records;
    memcpy(trunk->partial, bytes + length - trunk->partial_bytes, trunk->partial_bytes);
    return count;
}

void trunk_hear(struct trunk *trunk)
{
    ssize_t count = 1;

    for (int left = READS_MAX; left > 0 && count > 0; left--)
        count = read_some(trunk);
    if (count == 0 || (count < 0 && errno != EAGAIN))
        end(trunk, -ECONNRESET);
    else
        end_if_unused(trunk);
}

static void hear(struct watch *watch)
{
    trunk_hear(container_of(watch, struct trunk, watch));
}

struct trunk *trunk_find(const struct connection *connection, enum trunk_side side)
{
    list_for_each (node, &connection->runtime->trunks) {
        struct trunk *trunk = container_of(node, struct trunk, node);
        if (trunk->side == side && runtime_id_equal(&trunk->peer.id, &connection->peer))
            return trunk;
    }
    return NULL;
}

bool trunk_is_confirmed(const struct trunk *trunk)
{
    return trunk->is_confirmed;
}

int trunk_open(struct connection *connection, int *fd, enum trunk_side side)
{
    struct peal_runtime *runtime = connection->runtime;
    struct trunk *trunk = malloc(sizeof *trunk);

    if (!trunk)
        return refuse(ENOMEM, "no memory to keep track of a peer");
    *trunk = (struct trunk){.peer = {.beat = beat, .id = connection->peer},
                            .runtime = runtime,
                            .side = side,
                            .watch = {*fd, hear}};

    const int result = control_watch(&runtime->control, &trunk->watch, EPOLLIN);
    if (result < 0) {
        free(trunk);
        return result;
    }
    *fd = -1;
    list_append(runtime->trunks.next, &trunk->node);
    heartbeat_add(&runtime->heartbeat, &trunk->peer);
    attach(trunk, connection);
    say(trunk, trunk_record_encode(TRUNK_BEAT, 0, 0));
    return 0;
}

void trunk_join(struct trunk *trunk, struct connection *connection)
{
    attach(trunk, connection);
    say(trunk, trunk_record_encode(TRUNK_JOIN, connection->peer_address, connection->local.nic.address));
}

void trunk_leave(struct connection *connection)
{
    struct trunk *trunk = connection->trunk;

    say(trunk, farewell_of(connection));
    detach(connection);
    end_if_unused(trunk);
}

void trunk_decline(const struct connection *connection, int fd)
{
    const struct trunk_bytes farewell = farewell_of(connection);

    (void)send(fd, &farewell, sizeof farewell, MSG_DONTWAIT | MSG_NOSIGNAL);
}

void trunks_close_all(struct peal_runtime *runtime)
{
    list_for_each (node, &runtime->trunks)
        end(container_of(node, struct trunk, node), 0);
}
