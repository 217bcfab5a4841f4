/* Has the provider connect a channel, and settles the terms that its poller will keep to. */
#include "runtime/connect/handshake/join.h"

#include "pollers/state/pool.h"
#include "ring/base/clock.h"
#include "runtime/control/heartbeat.h"
#include "verbs/base/error.h"

int channel_take_route(struct channel_control *control, const struct in6_addr *route)
{
    struct connection *connection = &control->channel->connection;
    struct endpoint local = control->local;

    if (!connection->provider->take_route)
        return 0;

    const int result = connection->provider->take_route(connection, route, &local);
    runtime_lock(control->runtime);
    control->local.nic = local.nic;
    runtime_unlock(control->runtime);
    return result;
}

int channel_connect(struct channel_control *control, const struct endpoint *peer, bool is_peal)
{
    const struct connection_ends ends = {&control->local, peer, is_peal, control->timeout_ns};
    struct channel *channel = control->channel;
    struct connection_limits limits = {0};

    runtime_lock(control->runtime);
    const bool is_taken = control->handshaking;
    control->handshaking = true;
    runtime_unlock(control->runtime);
    if (is_taken)
        return refuse(EISCONN, "this channel has had its handshake");

    const int result = channel->connection.provider->connect(&channel->connection, &ends, &limits);
    runtime_lock(control->runtime);
    if (result == 0 || !control->connected) {
        channel->terms.mtu = limits.mtu;
        channel->terms.read_depth = limits.read_depth;
    }
    control->handshaking = result == 0 || limits.is_spoilt;
    if (limits.is_spoilt && !control->connected)
        channel_control_fail(control, error_is_shortage(-result) ? result : -EIO);
    runtime_unlock(control->runtime);
    return result;
}

/* Which kind of agent a region takes its atomics from is the peer's to check. */
static uint32_t rights_of_keys(const struct terms *terms, const struct domain *domain)
{
    uint32_t rights = terms->access & REMOTE_RIGHTS;

    if (rights != REMOTE_RIGHTS)
        rights |= WITHHELD_BY_ACCESS;
    if (rights & PEAL_REMOTE_ATOMIC && !domain->can.atomics)
        rights ^= PEAL_REMOTE_ATOMIC | WITHHELD_ATOMICS;
    return terms_allow(terms, rights);
}

void channel_agree(struct channel_control *control, const struct endpoint *peer, bool is_peal)
{
    struct channel *channel = control->channel;
    struct terms *terms = &channel->terms;

    if (channel->connection.provider->agree)
        channel->connection.provider->agree(&channel->connection, peer);
    if (is_peal && channel->connection.provider->introduce &&
        (control->local.nic.credit_qp || peer->nic.credit_qp))
        channel_control_introduce(control);
    /* A channel that resumes keeps its terms. */
    if (control->resumer && control->connected)
        return;
    /* A pool's search for lost buffers goes by the heartbeat's timer. */
    if (is_peal || channel->pool)
        heartbeat_keep_up_with(control->runtime, is_peal ? peer->peer_timeout_ns : UINT64_MAX);
    runtime_lock(control->runtime);
    terms->type = channel->connection.type;
    terms->has_credits = is_peal;
    terms->takes_split_lengths = peer->features & FEATURE_SPLIT_LENGTHS;
    terms->has_pool = peer->features & FEATURE_POOL;
    terms->has_credit_qp = channel->connection.provider->introduce && peer->nic.credit_qp;
    terms->settles = control->settle_ns > 0;
    terms->masked_sizes = channel->connection.source->domain->can.masked_atomic_sizes & peer->masked_sizes;
    terms->access = peer->access;
    terms->peer_due_ns = deadline_after(control->timeout_ns);
    /* Its retries last about its peer_timeout, and a device's timer may run four times as long as asked. */
    terms->patience_ns =
        4 * (int64_t)MIN(MAX(peer->peer_timeout_ns, (uint64_t)control->runtime->config.peer_timeout_ns),
                         INT64_MAX / 4);
    terms->credits = peer->credits;
    terms->max_message = MIN(control->local.max_message, peer->max_message);

    const uint64_t max_send = MIN(load_relaxed(&channel->max_send), terms->max_message);
    store_relaxed(&channel->max_send, peer->receive_size ? MIN(max_send, peer->receive_size) : max_send);
    if (terms->type == CONNECTION_UD) {
        store_relaxed(&channel->max_datagram, (uint32_t)max_send);
        store_relaxed(&channel->max_send, SENDS_NEED_ADDRESS);
    }
    store_relaxed(&channel->masked_sizes, terms->masked_sizes);
    store_relaxed(&channel->key_rights, channel->rails
                                            ? WITHHELD_BY_RAILS
                                            : rights_of_keys(terms, channel->connection.source->domain));
    if (terms->access & PEAL_REMOTE_WRITE && terms->max_message >= PEAL_COPY_MAX && !channel->rails &&
        load_relaxed(&channel->slot.open))
        store_release(&channel->copy_remote_bits, keyed_remote_bits(control->handle.id));
    control->joined = true;
    control->has_peal_peer = is_peal;
    control->peer = peer->runtime;
    control->peer_timeout_ns = MAX(peer->peer_timeout_ns, PEER_TIMEOUT_MIN_NS);
    control->peer_domain = peer->domain;
    control->peer_address = peer->address;
    runtime_unlock(control->runtime);
}

struct endpoint channel_plain_peer(const struct channel_control *control)
{
    /* Its own device is the judge of what it allows. */
    return (struct endpoint){.access = control->channel->connection.type == CONNECTION_UD ? 0 : REMOTE_RIGHTS,
                             .masked_sizes = UINT32_MAX,
                             .max_message = control->local.max_message,
                             .nic.mtu = control->local.nic.mtu};
}

int channel_check_peer(const struct channel_control *control, const struct endpoint *peer)
{
    const struct provider *provider = control->channel->connection.provider;
    const struct endpoint *local = &control->local;

    if (peer->fabric != local->fabric)
        return refuse(EINVAL, "the peer's channel is on %s, and this one on %s", fabric_name(peer->fabric),
                      fabric_name(local->fabric));
    if (runtime_id_equal(&local->runtime, &peer->runtime) && local->address == peer->address)
        return refuse(EINVAL, "this is the channel's own endpoint, and not its peer's");
    return provider->check_peer ? provider->check_peer(local, peer) : 0;
}

int refuse_unanswered_neighbour(void)
{
    return refuse(ETIMEDOUT, "the other end's GID answered no ARP or neighbour discovery within timeout_ns; "
                             "check that the two RoCE interfaces can ping each other");
}

int channel_join(struct channel_control *control, const struct endpoint *peer, bool is_peal)
{
    const int64_t deadline_ns = deadline_after(control->timeout_ns);
    const struct pool *pool = control->channel->pool;
    int result = is_peal ? channel_check_peer(control, peer) : 0;

    if (result < 0)
        return result;
    if (pool && (pool->kind == POOL_PLAIN) == is_peal)
        return refuse(EINVAL,
                      "plain peers have a pool of their own, so a channel with PEAL_SHARED_POOL needs "
                      "PEAL_PLAIN_PEER if its peer is plain, and only then");
    while ((result = channel_connect(control, peer, is_peal)) == -EAGAIN) {
        if (!slot_is_open(&control->channel->slot, control->handle.id))
            return refuse(ENOTCONN, "the channel ended during its handshake");
        if (clock_now_ns() >= deadline_ns)
            return refuse_unanswered_neighbour();
    }
    if (result == 0)
        channel_agree(control, peer, is_peal);
    return result;
}

void channel_start(struct channel_control *control)
{
    runtime_lock(control->runtime);
    control->connected = true;
    channel_control_command(control, COMMAND_START);
    runtime_unlock(control->runtime);
}
