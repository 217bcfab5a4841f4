/* Sends heartbeats, and gives up on peers that send none. Runs on the control thread. */
#include "runtime/control/heartbeat.h"

#include "pollers/channel/handler.h"
#include "runtime/control/channel_control.h"

enum {
    BEATS_PER_TIMEOUT = 4,
};

/* A poller that sleeps, or that nobody steps, makes no passes either, but is in no handler. */
static void look_at_pollers(struct peal_runtime *runtime)
{
    for (uint32_t i = 0; i < runtime->set.poller_count; i++) {
        const struct poller *poller = &runtime->set.pollers[i];
        struct poller_progress *progress = &runtime->heartbeat.progress[i];
        const bool is_handling = load_relaxed(shared_handler_mask(poller)) != 0;
        const uint64_t passes =
            load_relaxed(&poller->counters.busy_passes) + load_relaxed(&poller->counters.idle_passes);
        const bool stands_still = is_handling && progress->was_handling && passes == progress->passes;

        *progress = (struct poller_progress){
            passes, is_handling, stands_still ? progress->stuck_ns + runtime->heartbeat.period_ns : 0};
    }
}

/* The beat that follows a stall can be a period late, so a stall's first period does not count. */
static bool is_stuck(const struct heartbeat *heartbeat, uint32_t poller)
{
    return heartbeat->progress[poller].stuck_ns > heartbeat->period_ns;
}

/* Whether a beat to this peer would speak only for pollers that are stuck. */
static bool must_withhold(const struct heartbeat *heartbeat, const struct peer *peer)
{
    if (peer->poller != PEER_ON_ANY_POLLER)
        return is_stuck(heartbeat, peer->poller);
    list_for_each_of (struct channel_control, control, &peer->channels, among_peers)
        if (!is_stuck(heartbeat, control->channel->poller->index))
            return false;
    return !list_is_empty(&peer->channels);
}

/* Periods are counted, not timed, so that a process that was frozen does not blame its peers as it thaws. */
static void beat_to(const struct peal_runtime *runtime, struct peer *peer)
{
    peer->silent_ns = peer->has_beaten(peer) ? 0 : peer->silent_ns + runtime->heartbeat.period_ns;
    if (peer->silent_ns > runtime->config.peer_timeout_ns)
        peer->give_up(peer);
    else if (!must_withhold(&runtime->heartbeat, peer))
        peer->beat(peer);
    else
        list_for_each_of (struct channel_control, control, &peer->channels, among_peers)
            control->beat_was_withheld = true;
}

/* Under the lock. A prepared channel has no control socket, so only traffic shows that its other end is still
 * there. */
static void probe_if_idle(struct channel_control *control)
{
    const uint64_t cqes = load_relaxed(&control->channel->counters.cqes);

    if (control->has_seen_beat && cqes == control->cqes_at_beat)
        channel_control_command(control, COMMAND_PROBE);
    control->has_seen_beat = true;
    control->cqes_at_beat = cqes;
}

/* Under the lock. For a prepared channel whose provider has heartbeats for it. */
static void beat_alone(const struct peal_runtime *runtime, struct channel_control *control)
{
    const struct connection *connection = &control->channel->connection;

    control->silent_ns =
        connection->provider->beat(connection) ? 0 : control->silent_ns + runtime->heartbeat.period_ns;
    if (control->silent_ns > runtime->config.peer_timeout_ns)
        channel_control_fail(control, -EHOSTDOWN);
}

/* Does for each channel what the beats cannot, since a beat speaks for all of a peer's channels at once. */
static void look_at_channels(struct peal_runtime *runtime)
{
    struct channel_control *stuck = NULL;

    runtime_lock(runtime);
    list_for_each_of (struct channel_control, control, &runtime->channels, node) {
        const struct channel *channel = control->channel;
        const bool peer_can_tell = control->beat_was_withheld;
        const uint32_t commands = control->joined ? channel_upkeep(control->channel) : 0;

        if (commands)
            channel_control_command(control, commands);
        control->beat_was_withheld = false;
        if (!control->has_address && control->connected && !control->destroyed &&
            channel->connection.provider->beat)
            beat_alone(runtime, control);
        if (channel->connection.provider->watches_peers || !control->connected || !control->has_peal_peer ||
            control->pins > 0 || load_relaxed(&channel->cause) != 0)
            continue;
        if (!control->has_address && runtime->heartbeat.period_ns > 0)
            probe_if_idle(control);
        if (!peer_can_tell && !control->has_halted &&
            (uint64_t)runtime->heartbeat.progress[channel->poller->index].stuck_ns >
                control->peer_timeout_ns) {
            control->next_stuck = stuck;
            stuck = control;
        }
    }
    runtime_unlock(runtime);
    for (; stuck; stuck = stuck->next_stuck)
        channel_control_abandon(stuck);
}

static void beat(struct timer *timer)
{
    struct peal_runtime *runtime = container_of(timer, struct peal_runtime, heartbeat.timer);
    struct heartbeat *heartbeat = &runtime->heartbeat;

    look_at_pollers(runtime);
    list_for_each_of (struct peer, peer, &heartbeat->peers, node)
        beat_to(runtime, peer);
    look_at_channels(runtime);
    runtime_lock(runtime);
    heartbeat->period_ns = heartbeat->shortest_timeout_ns / BEATS_PER_TIMEOUT;
    runtime_unlock(runtime);
    timer_start(&runtime->loop, timer, heartbeat->period_ns, beat);
}

static void restart(struct mailbox_message *message)
{
    struct heartbeat *heartbeat = container_of(message, struct heartbeat, restart.message);

    mailbox_flags_read(&heartbeat->restart);
    heartbeat->period_ns = 0;
    beat(&heartbeat->timer);
}

void heartbeat_init(struct heartbeat *heartbeat)
{
    heartbeat->restart.message.run = restart;
    list_init(&heartbeat->peers);
}

void heartbeat_keep_up_with(struct peal_runtime *runtime, uint64_t peer_timeout_ns)
{
    struct heartbeat *heartbeat = &runtime->heartbeat;
    const uint64_t asked_ns = MAX(peer_timeout_ns, PEER_TIMEOUT_MIN_NS);
    const int64_t timeout_ns = (int64_t)MIN(asked_ns, (uint64_t)runtime->config.peer_timeout_ns);

    runtime_lock(runtime);
    if (heartbeat->shortest_timeout_ns == 0 || timeout_ns < heartbeat->shortest_timeout_ns) {
        heartbeat->shortest_timeout_ns = timeout_ns;
        mailbox_flags_send(&runtime->loop.mailbox, &heartbeat->restart, 1);
    }
    runtime_unlock(runtime);
}

void heartbeat_watch(struct peal_runtime *runtime, struct peer *peer)
{
    list_init(&peer->channels);
    list_append(&runtime->heartbeat.peers, &peer->node);
}
