/* Beats, and listens for the peers' beats, on the control thread. */
#include "runtime/heartbeat.h"

#include <stdlib.h>
#include <sys/socket.h>

#include "runtime/connection.h"
#include "runtime/links.h"
#include "verbs/error.h"

enum {
    BEATS_PER_TIMEOUT = 4,
};

/* A runtime at the far end of one or more sockets. */
struct peer {
    struct list node;
    struct runtime_id id;
    struct list connections;
    /* The control thread's. */
    bool heard;
    int64_t silent_ns;
};

static struct connection *connection_in(struct list *node)
{
    return container_of(node, struct connection, among_peers);
}

bool silence_is_fatal(const struct peal_runtime *runtime, int64_t *silent_ns, bool heard)
{
    *silent_ns = heard ? 0 : *silent_ns + runtime->heartbeat.period_ns;
    return *silent_ns > runtime->config.peer_timeout_ns;
}

static void beat_to(const struct peal_runtime *runtime, struct peer *peer)
{
    const uint8_t beat = SIGNAL_BEAT;

    (void)send(connection_in(peer->connections.next)->socket.fd, &beat, sizeof beat,
               MSG_DONTWAIT | MSG_NOSIGNAL);
    if (silence_is_fatal(runtime, &peer->silent_ns, peer->heard))
        list_for_each (node, &peer->connections)
            connection_fail(connection_in(node), -EHOSTDOWN);
    peer->heard = false;
}

static void beat(struct timer *timer)
{
    struct peal_runtime *runtime = container_of(timer, struct peal_runtime, heartbeat.timer);
    struct heartbeat *heartbeat = &runtime->heartbeat;

    links_beat(runtime);
    runtime_lock(runtime);
    list_for_each (node, &heartbeat->peers)
        beat_to(runtime, container_of(node, struct peer, node));
    heartbeat->period_ns = heartbeat->shortest_timeout_ns / BEATS_PER_TIMEOUT;
    runtime_unlock(runtime);
    timer_start(&runtime->control, timer, heartbeat->period_ns, beat);
}

static void restart(struct note *note)
{
    struct heartbeat *heartbeat = container_of(note, struct heartbeat, restart.note);

    bulletin_read(&heartbeat->restart);
    heartbeat->period_ns = 0;
    beat(&heartbeat->timer);
}

void heartbeat_init(struct heartbeat *heartbeat)
{
    heartbeat->restart.note.run = restart;
    list_init(&heartbeat->peers);
}

void heartbeat_keep_up_with(struct peal_runtime *runtime, uint64_t peer_timeout_ns)
{
    struct heartbeat *heartbeat = &runtime->heartbeat;
    const uint64_t asked_ns = MAX(peer_timeout_ns, PEER_TIMEOUT_MIN_NS);
    const int64_t timeout_ns = (int64_t)MIN(asked_ns, (uint64_t)runtime->config.peer_timeout_ns);

    if (heartbeat->shortest_timeout_ns == 0 || timeout_ns < heartbeat->shortest_timeout_ns) {
        heartbeat->shortest_timeout_ns = timeout_ns;
        bulletin_send(&runtime->control.mailbox, &heartbeat->restart, 1);
    }
}

static struct peer *find_or_make(struct heartbeat *heartbeat, const struct runtime_id *id)
{
    list_for_each (node, &heartbeat->peers)
        if (runtime_id_equal(&container_of(node, struct peer, node)->id, id))
            return container_of(node, struct peer, node);

    struct peer *peer = malloc(sizeof *peer);
    if (peer) {
        *peer = (struct peer){.id = *id, .heard = true};
        list_init(&peer->connections);
        list_append(&heartbeat->peers, &peer->node);
    }
    return peer;
}

int heartbeat_add(struct connection *connection)
{
    connection->beating_peer = find_or_make(&connection->runtime->heartbeat, &connection->peer);
    if (!connection->beating_peer)
        return refuse(ENOMEM, "no memory to keep track of a peer");
    list_append(&connection->beating_peer->connections, &connection->among_peers);
    return 0;
}

void heartbeat_remove(struct connection *connection)
{
    struct peer *peer = connection->beating_peer;

    if (!peer)
        return;
    connection->beating_peer = NULL;
    list_remove(&connection->among_peers);
    if (list_is_empty(&peer->connections)) {
        list_remove(&peer->node);
        free(peer);
    }
}

void heartbeat_heard(const struct connection *connection)
{
    if (connection->beating_peer)
        connection->beating_peer->heard = true;
}
