/* Writes and reads a control socket's records, on the control thread. */
#include "runtime/connect/socket/control_socket.h"

#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

#include "ring/base/clock.h"
#include "runtime/connect/handshake/handshake.h"
#include "runtime/connect/resume/resumption.h"
#include "runtime/connect/socket/control_record.h"
#include "runtime/control/heartbeat.h"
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
    int64_t opened_ns;
    bool is_confirmed;
    bool has_read; /* a record, since the last beat */
    struct watch watch;
    /* The start of a record that has come in part. */
    uint8_t partial[sizeof(struct control_record_bytes)];
    size_t partial_bytes;
    /* What the socket had no room for. */
    uint8_t *unsent;
    size_t unsent_bytes;
    struct timer flush;
};

static void catch_up(struct channel_control *control);
static void hang_up(struct channel_control *control);
static void call_back(struct channel_control *control);
static void ask_to_pause(struct channel_control *control);
static void relay(struct channel_control *control, const uint8_t *bytes, size_t length);

static void detach(struct channel_control *control)
{
    control->carrier = control->carrier_state = NULL;
    list_remove(&control->among_peers);
}

static void end(struct control_socket *socket, int cause)
{
    list_for_each_of (struct channel_control, control, &socket->peer.channels, among_peers) {
        detach(control);
        channel_control_lose_carrier(control, cause);
    }
    timer_cancel(&socket->flush);
    list_remove(&socket->peer.node);
    list_remove(&socket->node);
    loop_unwatch(&socket->runtime->loop, &socket->watch);
    /* Closing with bytes unread would reset the connection, and lose the goodbyes that are on their way. */
    (void)recv(socket->watch.fd, NULL, UNSENT_MAX, MSG_DONTWAIT | MSG_TRUNC);
    socket_close(socket->watch.fd);
    free(socket->unsent);
    free(socket);
}

static void end_if_unused(struct control_socket *socket)
{
    if (socket->side == SIDE_DIALED && list_is_empty(&socket->peer.channels) && socket->unsent_bytes == 0)
        end(socket, 0);
}

/* A channel that resumes leaves the control socket that it had. */
static void attach(struct control_socket *socket, struct channel_control *control)
{
    static const struct carrier carrier = {.catch_up = catch_up,
                                           .hang_up = hang_up,
                                           .call_back = call_back,
                                           .ask_to_pause = ask_to_pause,
                                           .relay = relay};
    struct control_socket *old = control->carrier_state;

    if (old)
        detach(control);
    control->carrier = &carrier;
    control->carrier_state = socket;
    list_append(&socket->peer.channels, &control->among_peers);
    if (old)
        end_if_unused(old);
}

static void flush_again(struct timer *timer);

/*
 * Returns how many bytes are done with. A broken socket is left for the reader to find, since what the peer
 * sent last is still to be heard.
 */
static size_t send_some(const struct control_socket *socket, const void *bytes, size_t length)
{
    const ssize_t count = send(socket->watch.fd, bytes, length, MSG_DONTWAIT | MSG_NOSIGNAL);

    if (count >= 0)
        return (size_t)count;
    return errno == EAGAIN || error_is_shortage(errno) ? 0 : length;
}

static void flush(struct control_socket *socket)
{
    const size_t done = send_some(socket, socket->unsent, socket->unsent_bytes);

    socket->unsent_bytes -= done;
    memmove(socket->unsent, socket->unsent + done, socket->unsent_bytes);
    if (socket->unsent_bytes > 0)
        timer_start(&socket->runtime->loop, &socket->flush, FLUSH_RETRY_NS, flush_again);
}

static void flush_again(struct timer *timer)
{
    struct control_socket *socket = container_of(timer, struct control_socket, flush);

    flush(socket);
    end_if_unused(socket);
}

/* It allocates only behind a full socket, so that a shortage of memory does not end healthy channels. */
static void say_all(struct control_socket *socket, const struct control_record_bytes *records, size_t count)
{
    const bool was_empty = socket->unsent_bytes == 0;
    const size_t done = was_empty ? send_some(socket, records, count * sizeof *records) : 0;
    const size_t left = count * sizeof *records - done;

    if (left == 0)
        return;

    uint8_t *unsent =
        socket->unsent_bytes < UNSENT_MAX ? realloc(socket->unsent, socket->unsent_bytes + left) : NULL;
    if (!unsent) {
        shutdown(socket->watch.fd, SHUT_RDWR);
        return;
    }
    memcpy(unsent + socket->unsent_bytes, (const uint8_t *)records + done, left);
    socket->unsent = unsent;
    socket->unsent_bytes += left;
    if (was_empty)
        timer_start(&socket->runtime->loop, &socket->flush, FLUSH_RETRY_NS, flush_again);
}

static void say(struct control_socket *socket, struct control_record_bytes record)
{
    say_all(socket, &record, 1);
}

static struct control_record_bytes goodbye_of(const struct channel_control *control)
{
    const uint32_t orderly =
        load_relaxed(&control->channel->taken) << CONTROL_RECORD_KIND_BITS | CONTROL_RECORD_GOODBYE;

    return control_record_encode(load_relaxed(&control->channel->cause) == 0 ? orderly
                                                                             : CONTROL_RECORD_FAILED,
                                 control->peer_address, control->local.address);
}

/* It is not the peer's fault if this thread has been too busy to read. */
static bool has_beaten(struct peer *peer)
{
    struct control_socket *socket = container_of(peer, struct control_socket, peer);
    const bool has_read = socket->has_read;
    uint8_t byte;

    socket->has_read = false;
    return has_read || recv(socket->watch.fd, &byte, sizeof byte, MSG_DONTWAIT | MSG_PEEK) > 0;
}

static void beat(struct peer *peer)
{
    struct control_socket *socket = container_of(peer, struct control_socket, peer);

    if (socket->unsent_bytes == 0)
        say(socket, control_record_encode(CONTROL_RECORD_BEAT, 0, 0));
}

static void give_up(struct peer *peer)
{
    end(container_of(peer, struct control_socket, peer), -EHOSTDOWN);
}

static uint32_t join_kind(const struct channel_control *control)
{
    return resumption_attempt(control) << CONTROL_RECORD_KIND_BITS | CONTROL_RECORD_JOIN;
}

/* The JOIN of an earlier attempt can come late, on a socket that had stalled. */
static void take_join(struct control_socket *socket, uint32_t kind, uint32_t to, uint32_t from)
{
    struct channel_control *control = channel_control_at(socket->runtime, to);

    runtime_lock(socket->runtime);
    const bool is_theirs =
        control && runtime_id_equal(&control->peer, &socket->peer.id) && control->peer_address == from;
    runtime_unlock(socket->runtime);
    if (is_theirs && kind == join_kind(control) && control->handshake &&
        control->handshake->awaits_control_socket) {
        attach(socket, control);
        handshake_end(control->handshake, 0);
    } else if (is_theirs && control->resumer && control->connected && !control->has_halted) {
        say(socket, control_record_encode(CONTROL_RECORD_CALL_BACK, from, to));
    } else {
        /* It ended while the JOIN was on its way. */
        say(socket, is_theirs ? goodbye_of(control) : control_record_encode(CONTROL_RECORD_FAILED, from, to));
    }
}

static void take_goodbye(const struct control_socket *socket, struct control_record record)
{
    struct channel_control *control = channel_control_at(socket->runtime, record.to);

    if (control && control->carrier_state == socket && control->peer_address == record.from) {
        detach(control);
        store_relaxed(&control->channel->taken_by_peer, record.kind >> CONTROL_RECORD_KIND_BITS);
        channel_control_lose_peer(control, record.kind == CONTROL_RECORD_FAILED ? -ECONNRESET : -ESHUTDOWN);
    }
}

static void take_call_back(const struct control_socket *socket, uint32_t to, uint32_t from)
{
    struct channel_control *control = channel_control_at(socket->runtime, to);

    if (control && control->carrier_state == socket && control->peer_address == from)
        channel_control_lose_carrier(control, -ECONNABORTED);
}

static void take_pause(const struct control_socket *socket, uint32_t to, uint32_t from)
{
    struct channel_control *control = channel_control_at(socket->runtime, to);

    if (!control || control->carrier_state != socket || control->peer_address != from || !control->resumer)
        return;
    control->resumer->peer_has_paused = true;
    channel_control_lock_and_command(control, COMMAND_PAUSE);
}

static void take_relayed(const struct control_socket *socket, uint32_t to, uint32_t word)
{
    struct channel_control *control = channel_control_at(socket->runtime, to);

    if (control && control->carrier_state == socket && control->rail_keeper)
        control->rail_keeper->hear(control, word);
}

/* Kinds that a later release adds are skipped. */
static void take(struct control_socket *socket, struct control_record record)
{
    const uint32_t bare_kind = record.kind % (1U << CONTROL_RECORD_KIND_BITS);

    socket->has_read = true;
    if (record.kind == CONTROL_RECORD_BEAT)
        socket->is_confirmed = true;
    else if (bare_kind == CONTROL_RECORD_JOIN)
        take_join(socket, record.kind, record.to, record.from);
    else if (record.kind == CONTROL_RECORD_RELAY)
        take_relayed(socket, record.to, record.from);
    else if (record.kind == CONTROL_RECORD_PAUSE)
        take_pause(socket, record.to, record.from);
    else if (record.kind == CONTROL_RECORD_CALL_BACK)
        take_call_back(socket, record.to, record.from);
    else if (bare_kind == CONTROL_RECORD_GOODBYE || record.kind == CONTROL_RECORD_FAILED)
        take_goodbye(socket, record);
}

/* Returns what recv() did. */
static ssize_t read_some(struct control_socket *socket)
{
    struct control_record_bytes records[RECORDS_PER_READ];
    uint8_t *bytes = memcpy(records, socket->partial, socket->partial_bytes);
    const ssize_t count = recv(socket->watch.fd, bytes + socket->partial_bytes,
                               sizeof records - socket->partial_bytes, MSG_DONTWAIT);

    if (count <= 0)
        return count;

    const size_t length = socket->partial_bytes + (size_t)count;
    for (size_t i = 0; i < length / sizeof *records; i++)
        take(socket, control_record_decode(records[i]));
    socket->partial_bytes = length % sizeof *records;
    memcpy(socket->partial, bytes + length - socket->partial_bytes, socket->partial_bytes);
    return count;
}

void control_socket_hear(struct control_socket *socket)
{
    ssize_t count = 1;

    for (int left = READS_MAX; left > 0 && count > 0; left--)
        count = read_some(socket);
    if (count == 0 || (count < 0 && errno != EAGAIN))
        end(socket, -ECONNRESET);
    else
        end_if_unused(socket);
}

static void hear(struct watch *watch)
{
    control_socket_hear(container_of(watch, struct control_socket, watch));
}

struct control_socket *control_socket_find(const struct channel_control *control,
                                           enum control_socket_side side)
{
    list_for_each_of (struct control_socket, socket, &control->runtime->control_sockets, node)
        if (socket->side == side && runtime_id_equal(&socket->peer.id, &control->peer) &&
            (side == SIDE_ACCEPTED || socket->opened_ns >= control->interrupted_ns))
            return socket;
    return NULL;
}

bool control_socket_is_confirmed(const struct control_socket *socket)
{
    return socket->is_confirmed;
}

int control_socket_open(struct channel_control *control, int *fd, enum control_socket_side side)
{
    struct peal_runtime *runtime = control->runtime;
    struct control_socket *socket = malloc(sizeof *socket);

    if (!socket)
        return refuse(ENOMEM, "no memory to keep track of a peer");
    *socket = (struct control_socket){
        .peer = {has_beaten, beat, give_up, control->peer, .poller = PEER_ON_ANY_POLLER},
        .has_read = true,
        .runtime = runtime,
        .side = side,
        .opened_ns = clock_now_ns(),
        .watch = {*fd, hear}};

    const int result = loop_watch(&runtime->loop, &socket->watch, EPOLLIN);
    if (result < 0) {
        free(socket);
        return result;
    }
    *fd = -1;
    list_append(runtime->control_sockets.next, &socket->node);
    heartbeat_watch(runtime, &socket->peer);
    attach(socket, control);
    say(socket, control_record_encode(CONTROL_RECORD_BEAT, 0, 0));
    return 0;
}

void control_socket_join(struct control_socket *socket, struct channel_control *control)
{
    attach(socket, control);
    say(socket, control_record_encode(join_kind(control), control->peer_address, control->local.address));
}

static void catch_up(struct channel_control *control)
{
    control_socket_hear(control->carrier_state);
}

static void hang_up(struct channel_control *control)
{
    struct control_socket *socket = control->carrier_state;

    say(socket, goodbye_of(control));
    detach(control);
    end_if_unused(socket);
}

static void call_back(struct channel_control *control)
{
    say(control->carrier_state,
        control_record_encode(CONTROL_RECORD_CALL_BACK, control->peer_address, control->local.address));
}

static void ask_to_pause(struct channel_control *control)
{
    say(control->carrier_state,
        control_record_encode(CONTROL_RECORD_PAUSE, control->peer_address, control->local.address));
}

static void relay(struct channel_control *control, const uint8_t *bytes, size_t length)
{
    struct control_record_bytes records[RECORDS_PER_READ];

    for (size_t count = 0; length > 0;) {
        uint32_t word;
        memcpy(&word, bytes, sizeof word);
        records[count++] = control_record_encode(CONTROL_RECORD_RELAY, control->peer_address, be32toh(word));
        bytes += sizeof word;
        length -= sizeof word;
        if (length == 0 || count == RECORDS_PER_READ) {
            say_all(control->carrier_state, records, count);
            count = 0;
        }
    }
}

void control_socket_decline(const struct channel_control *control, int fd)
{
    const struct control_record_bytes goodbye = goodbye_of(control);

    (void)send(fd, &goodbye, sizeof goodbye, MSG_DONTWAIT | MSG_NOSIGNAL);
}

void control_sockets_close_all(struct peal_runtime *runtime)
{
    list_for_each_of (struct control_socket, socket, &runtime->control_sockets, node)
        end(socket, 0);
}
