/* Joins a prepared channel to its peer's endpoint, off the pollers. It never waits for the peer. */
#include <string.h>

#include "ring/base/cancel.h"
#include "runtime/control/channel_control.h"
#include "runtime/control/links.h"
#include "verbs/base/error.h"
#include "verbs/nic/nic.h"

static int claim(struct connection *connection)
{
    runtime_lock(connection->runtime);
    const bool taken = connection->handshaking;
    connection->handshaking = true;
    runtime_unlock(connection->runtime);
    return taken ? refuse(EISCONN, "this channel has had its handshake") : 0;
}

static int join_shm(struct connection *connection, const struct endpoint *peer)
{
    int result = claim(connection);

    if (result < 0)
        return result;
    result = link_bind(connection, peer);
    runtime_lock(connection->runtime);
    connection->channel->terms.read_depth = SHM_READ_DEPTH;
    connection->handshaking = result == 0;
    runtime_unlock(connection->runtime);
    return result;
}

int connection_wire(struct connection *connection, const struct nic_endpoint *peer,
                    const struct nic_path *path, bool is_peal)
{
    struct channel *channel = connection->channel;
    struct nic_terms agreed;
    int result = claim(connection);

    if (result < 0)
        return result;
    result = nic_qp_connect(&channel->qp, &connection->local, peer, path, is_peal, &agreed);
    runtime_lock(connection->runtime);
    channel->terms.mtu = agreed.mtu;
    channel->terms.read_depth = agreed.read_depth;
    /* The queue pair is half-way between two states. */
    if (result < 0)
        connection_fail(connection, error_is_shortage(-result) ? result : -EIO);
    runtime_unlock(connection->runtime);
    return result;
}

static int join_nic(struct connection *connection, const struct nic_endpoint *peer, bool is_peal)
{
    const struct nic_path path = nic_path_between(&connection->channel->qp, &connection->local, peer);
    const int result = nic_check_peer(&connection->local, peer);

    return result < 0 ? result : connection_wire(connection, peer, &path, is_peal);
}

void connection_agree(struct connection *connection, const struct endpoint *peer, bool is_peal)
{
    struct channel *channel = connection->channel;
    struct terms *terms = &channel->terms;

    runtime_lock(connection->runtime);
    terms->has_credits = is_peal;
    terms->takes_split_lengths = peer->features & FEATURE_SPLIT_LENGTHS;
    terms->has_pool = peer->features & FEATURE_POOL;
    terms->settles = connection->settle_ns > 0;
    terms->masked_sizes = channel->qp.source->domain->can.masked_atomic_sizes & peer->masked_sizes;
    terms->access = peer->access;
    terms->peer_due_ns = deadline_after(connection->timeout_ns);
    terms->credits = peer->credits;
    terms->max_message = channel->domain == DOMAIN_SHM
                             ? UINT64_MAX
                             : MIN(connection->local.nic.max_message, peer->nic.max_message);
    terms->credit_word =
        (struct remote_extent){.address = peer->nic.credit_address, .key = peer->nic.credit_key};

    const uint64_t max_send = MIN(load_relaxed(&channel->max_send), terms->max_message);
    store_relaxed(&channel->max_send, peer->receive_size ? MIN(max_send, peer->receive_size) : max_send);
    if (is_peal)
        heartbeat_keep_up_with(connection->runtime, peer->peer_timeout_ns);
    connection->joined = true;
    connection->has_peal_peer = is_peal;
    connection->peer = peer->runtime;
    connection->peer_timeout_ns = MAX(peer->peer_timeout_ns, PEER_TIMEOUT_MIN_NS);
    connection->peer_domain = peer->domain;
    connection->peer_address = peer->nic.address;
    runtime_unlock(connection->runtime);
}

struct endpoint connection_plain_peer(const struct connection *connection)
{
    const struct nic_endpoint *local = &connection->local.nic;

    /* Its own device is the judge of what it allows. */
    return (struct endpoint){.access = REMOTE_RIGHTS,
                             .masked_sizes = UINT32_MAX,
                             .nic = {.mtu = local->mtu, .max_message = local->max_message}};
}

static int join(struct connection *connection, const struct endpoint *peer, bool is_peal)
{
    const int result = connection->channel->domain == DOMAIN_SHM ? join_shm(connection, peer)
                                                                 : join_nic(connection, &peer->nic, is_peal);

    if (result == 0)
        connection_agree(connection, peer, is_peal);
    return result;
}

static bool is_own_endpoint(const struct endpoint *local, const struct endpoint *peer)
{
    return runtime_id_equal(&local->runtime, &peer->runtime) && local->domain == peer->domain &&
           local->shm.address == peer->shm.address && local->nic.qp_number == peer->nic.qp_number;
}

int connection_join(struct connection *connection, const struct endpoint *peer)
{
    const struct endpoint *local = &connection->local;

    if (peer->fabric != local->fabric)
        return refuse(EINVAL, "the peer's channel is on %s, and this one on %s", fabric_name(peer->fabric),
                      fabric_name(local->fabric));
    /* A listener sends this message to its client, so it must read true at both ends. */
    if (peer->shm.format != local->shm.format)
        return refuse(EPROTONOSUPPORT,
                      "one end has shm link format %u and the other format %u; run the same release of peal "
                      "at both ends",
                      MIN(local->shm.format, peer->shm.format), MAX(local->shm.format, peer->shm.format));
    if (is_own_endpoint(local, peer))
        return refuse(EINVAL, "this is the channel's own endpoint, and not its peer's");
    return join(connection, peer, true);
}

void connection_take_gid(struct connection *connection, const struct ibv_gid_entry *gid)
{
    runtime_lock(connection->runtime);
    nic_qp_take_gid(&connection->channel->qp, gid, &connection->local);
    runtime_unlock(connection->runtime);
}

int connection_take_route(struct connection *connection, const struct in6_addr *route)
{
    struct ibv_gid_entry gid;
    const int result = nic_qp_choose_gid(&connection->channel->qp, route, &gid);

    if (result == 0)
        connection_take_gid(connection, &gid);
    return result;
}

void connection_start(struct connection *connection)
{
    runtime_lock(connection->runtime);
    connection->connected = true;
    connection_order(connection, ORDER_START);
    runtime_unlock(connection->runtime);
}

int peal_prepare(struct peal_runtime *runtime, const struct peal_channel_options *given,
                 struct peal_channel *handle)
{
    PUT_OFF_CANCELLATION();
    struct peal_channel_options options;
    struct connection *connection = NULL;
    int result =
        handle ? runtime_check_may_block(runtime) : refuse(EINVAL, "the place for the channel is NULL");

    if (result < 0 || (result = channel_options_read(&options, given, &runtime->config)) < 0)
        return result;

    if (options.private_length > 0)
        return refuse(EINVAL, "a prepared channel carries no private_data: send it beside the endpoint");

    const struct domain *domain = NULL;
    if ((result = connection_domain(runtime, &options, options.flags & PEAL_SAME_HOST, &domain)) < 0)
        return result;
    result = connection_open(
        runtime, &(struct connection_request){&options, domain, .preferred = runtime_my_poller(runtime)},
        &connection);
    if (result < 0)
        return result;
    *handle = connection->handle;
    connection_unpin(connection);
    return 0;
}

/* Pins a channel whose handshake is the application's to make. */
static int pin_prepared(struct peal_runtime *runtime, struct peal_channel handle,
                        struct connection **connection)
{
    const int result = connection_pin(runtime, handle, connection);

    if (result < 0 || !(*connection)->has_address)
        return result;
    connection_unpin(*connection);
    return refuse(EISCONN, "this channel is connected through an address, and not by peal_prepare()");
}

int peal_endpoint(struct peal_runtime *runtime, struct peal_channel handle, void *endpoint, size_t capacity)
{
    struct connection *connection = NULL;
    int result = pin_prepared(runtime, handle, &connection);

    if (result < 0)
        return result;
    result = endpoint_encode(&connection->local, endpoint, capacity);
    connection_unpin(connection);
    return result;
}

static int finish_handshake(struct connection *connection, int result)
{
    if (result == 0)
        connection_start(connection);
    connection_unpin(connection);
    return result;
}

int peal_handshake(struct peal_runtime *runtime, struct peal_channel handle, const void *endpoint,
                   size_t length)
{
    PUT_OFF_CANCELLATION();
    struct connection *connection = NULL;
    struct endpoint peer;
    int result = runtime_check_may_block(runtime);

    if (result < 0 || (result = endpoint_decode(&peer, endpoint, length)) < 0 ||
        (result = pin_prepared(runtime, handle, &connection)) < 0)
        return result;
    return finish_handshake(connection, connection_join(connection, &peer));
}

static int check_on_nic(const struct connection *connection)
{
    return connection->local.fabric == FABRIC_SHM
               ? refuse(EINVAL, "this channel is on shm, and has no queue pair")
               : 0;
}

int peal_endpoint_verbs(struct peal_runtime *runtime, struct peal_channel handle,
                        struct peal_verbs_endpoint *given)
{
    struct connection *connection = NULL;
    int result = connection_pin(runtime, handle, &connection);

    if (result < 0)
        return result;

    const struct nic_endpoint *nic = &connection->local.nic;
    struct peal_verbs_endpoint endpoint = {.qp_number = nic->qp_number,
                                           .psn = nic->psn,
                                           .mtu = nic->mtu,
                                           .read_depth = nic->read_depth,
                                           .lid = nic->lid};
    memcpy(endpoint.gid, nic->gid, sizeof endpoint.gid);
    result = check_on_nic(connection);
    connection_unpin(connection);
    return result < 0 ? result : sized_write(given, &endpoint, sizeof endpoint, "peal_verbs_endpoint");
}

int peal_handshake_verbs(struct peal_runtime *runtime, struct peal_channel handle,
                         const struct peal_verbs_endpoint *given)
{
    PUT_OFF_CANCELLATION();
    struct connection *connection = NULL;
    struct peal_verbs_endpoint plain;
    int result = runtime_check_may_block(runtime);

    if (result < 0 || (result = sized_read(&plain, sizeof plain, given, "peal_verbs_endpoint")) < 0 ||
        (result = pin_prepared(runtime, handle, &connection)) < 0)
        return result;

    struct endpoint peer = connection_plain_peer(connection);
    peer.nic.qp_number = plain.qp_number;
    peer.nic.psn = plain.psn;
    peer.nic.mtu = plain.mtu ? plain.mtu : peer.nic.mtu;
    peer.nic.read_depth = MAX(plain.read_depth, 1);
    peer.nic.lid = plain.lid;
    memcpy(peer.nic.gid, plain.gid, sizeof plain.gid);
    if ((result = check_on_nic(connection)) == 0 && (result = nic_endpoint_check(&peer.nic)) == 0)
        result = connection->channel->pool ? refuse_pool_for_plain_peer() : join(connection, &peer, false);
    return finish_handshake(connection, result);
}
