/* Beats, and listens for the peers' beats, on the control thread. */
#include "runtime/heartbeat.h"

#include "runtime/connection.h"
#include "runtime/links.h"

enum {
    BEATS_PER_TIMEOUT = 4,
};

bool silence_is_fatal(const struct peal_runtime *runtime, int64_t *silent_ns, bool heard)
{
    *silent_ns = heard ? 0 : *silent_ns + runtime->heartbeat.period_ns;
    return *silent_ns > runtime->config.peer_timeout_ns;
}

static void beat_to(const struct peal_runtime *runtime, struct peer *peer)
{
    const bool is_lost = silence_is_fatal(runtime, &peer->silent_ns, peer->heard);

    peer->heard = false;
    peer->beat(peer, is_lost);
}

static void beat(struct timer *timer)
{
    struct peal_runtime *runtime = container_of(timer, struct peal_runtime, heartbeat.timer);
    struct heartbeat *heartbeat = &runtime->heartbeat;

    links_beat(runtime);
    list_for_each (node, &heartbeat->peers)
        beat_to(runtime, container_of(node, struct peer, node));
    runtime_lock(runtime);
    list_for_each (node, &runtime->connections) {
        struct connection *connection = container_of(node, struct connection, node);
        const uint32_t orders = connection->has_peal_peer ? channel_upkeep(connection->channel) : 0;
        if (orders)
            connection_order(connection, orders);
    }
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

void heartbeat_add(struct heartbeat *heartbeat, struct peer *peer)
{
    peer->heard = true;
    list_init(&peer->connections);
    list_append(&heartbeat->peers, &peer->node);
}
