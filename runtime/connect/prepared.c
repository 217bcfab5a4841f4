/* Joins a prepared channel to its peer's endpoint, off the pollers. It never waits for the peer. */
#include <string.h>

#include "ring/base/cancel.h"
#include "runtime/control/channel_control.h"
#include "verbs/base/error.h"
#include "verbs/nic/nic.h"
#include "verbs/shm/links.h"

static int claim(struct channel_control *control)
{
    runtime_lock(control->runtime);
    const bool taken = control->handshaking;
    control->handshaking = true;
    runtime_unlock(control->runtime);
    return taken ? refuse(EISCONN, "this channel has had its handshake") : 0;
}

static int join_shm(struct channel_control *control, const struct endpoint *peer)
{
    int result = claim(control);

    if (result < 0)
        return result;
    result = link_bind(control, peer);
    runtime_lock(control->runtime);
    control->channel->terms.read_depth = SHM_READ_DEPTH;
    control->handshaking = result == 0;
    runtime_unlock(control->runtime);
    return result;
}

int channel_control_wire(struct channel_control *control, const struct nic_endpoint *peer,
                         const struct nic_path *path, bool is_peal)
{
    struct channel *channel = control->channel;
    struct nic_terms agreed;
    int result = claim(control);

    if (result < 0)
        return result;
    result = nic_qp_connect(&channel->connection, &control->local, peer, path, is_peal, &agreed);
    runtime_lock(control->runtime);
    channel->terms.mtu = agreed.mtu;
    channel->terms.read_depth = agreed.read_depth;
    /* The queue pair is half-way between two states. */
    if (result < 0)
        channel_control_fail(control, error_is_shortage(-result) ? result : -EIO);
    runtime_unlock(control->runtime);
    return result;
}

static int join_nic(struct channel_control *control, const struct nic_endpoint *peer, bool is_peal)
{
    const struct nic_path path = nic_path_between(&control->channel->connection, &control->local, peer);
    const int result = nic_check_peer(&control->local, peer);

    return result < 0 ? result : channel_control_wire(control, peer, &path, is_peal);
}

void channel_control_agree(struct channel_control *control, const struct endpoint *peer, bool is_peal)
{
    struct channel *channel = control->channel;
    struct terms *terms = &channel->terms;

    runtime_lock(control->runtime);
    terms->has_credits = is_peal;
    terms->takes_split_lengths = peer->features & FEATURE_SPLIT_LENGTHS;
    terms->has_pool = peer->features & FEATURE_POOL;
    terms->settles = control->settle_ns > 0;
    terms->masked_sizes = channel->connection.source->domain->can.masked_atomic_sizes & peer->masked_sizes;
    terms->access = peer->access;
    terms->peer_due_ns = deadline_after(control->timeout_ns);
    terms->credits = peer->credits;
    terms->max_message = channel->domain == DOMAIN_SHM
                             ? UINT64_MAX
                             : MIN(control->local.nic.max_message, peer->nic.max_message);
    terms->credit_word =
        (struct remote_extent){.address = peer->nic.credit_address, .key = peer->nic.credit_key};

    const uint64_t max_send = MIN(load_relaxed(&channel->max_send), terms->max_message);
    store_relaxed(&channel->max_send, peer->receive_size ? MIN(max_send, peer->receive_size) : max_send);
    if (is_peal)
        heartbeat_keep_up_with(control->runtime, peer->peer_timeout_ns);
    control->joined = true;
    control->has_peal_peer = is_peal;
    control->peer = peer->runtime;
    control->peer_timeout_ns = MAX(peer->peer_timeout_ns, PEER_TIMEOUT_MIN_NS);
    control->peer_domain = peer->domain;
    control->peer_address = peer->nic.address;
    runtime_unlock(control->runtime);
}

struct endpoint channel_control_plain_peer(const struct channel_control *control)
{
    const struct nic_endpoint *local = &control->local.nic;

    /* Its own device is the judge of what it allows. */
    return (struct endpoint){.access = REMOTE_RIGHTS,
                             .masked_sizes = UINT32_MAX,
                             .nic = {.mtu = local->mtu, .max_message = local->max_message}};
}

static int join(struct channel_control *control, const struct endpoint *peer, bool is_peal)
{
    const int result = control->channel->domain == DOMAIN_SHM ? join_shm(control, peer)
                                                              : join_nic(control, &peer->nic, is_peal);

    if (result == 0)
        channel_control_agree(control, peer, is_peal);
    return result;
}

static bool is_own_endpoint(const struct endpoint *local, const struct endpoint *peer)
{
    return runtime_id_equal(&local->runtime, &peer->runtime) && local->domain == peer->domain &&
           local->shm.address == peer->shm.address && local->nic.qp_number == peer->nic.qp_number;
}

int channel_control_join(struct channel_control *control, const struct endpoint *peer)
{
    const struct endpoint *local = &control->local;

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
    return join(control, peer, true);
}

void channel_control_take_gid(struct channel_control *control, const struct ibv_gid_entry *gid)
{
    runtime_lock(control->runtime);
    nic_qp_take_gid(&control->channel->connection, gid, &control->local);
    runtime_unlock(control->runtime);
}

int channel_control_take_route(struct channel_control *control, const struct in6_addr *route)
{
    struct ibv_gid_entry gid;
    const int result = nic_qp_choose_gid(&control->channel->connection, route, &gid);

    if (result == 0)
        channel_control_take_gid(control, &gid);
    return result;
}

void channel_control_start(struct channel_control *control)
{
    runtime_lock(control->runtime);
    control->connected = true;
    channel_control_command(control, COMMAND_START);
    runtime_unlock(control->runtime);
}

int peal_prepare(struct peal_runtime *runtime, const struct peal_channel_options *given,
                 struct peal_channel *handle)
{
    PUT_OFF_CANCELLATION();
    struct peal_channel_options options;
    struct channel_control *control = NULL;
    int result =
        handle ? runtime_check_may_block(runtime) : refuse(EINVAL, "the place for the channel is NULL");

    if (result < 0 || (result = channel_options_read(&options, given, &runtime->config)) < 0)
        return result;

    if (options.private_length > 0)
        return refuse(EINVAL, "a prepared channel carries no private_data: send it beside the endpoint");

    const struct domain *domain = NULL;
    if ((result = channel_control_domain(runtime, &options, options.flags & PEAL_SAME_HOST, &domain)) < 0)
        return result;
    result = channel_control_open(
        runtime, &(struct channel_request){&options, domain, .preferred = runtime_my_poller(runtime)},
        &control);
    if (result < 0)
        return result;
    *handle = control->handle;
    channel_control_unpin(control);
    return 0;
}

/* Pins a channel whose handshake is the application's to make. */
static int pin_prepared(struct peal_runtime *runtime, struct peal_channel handle,
                        struct channel_control **control)
{
    const int result = channel_control_pin(runtime, handle, control);

    if (result < 0 || !(*control)->has_address)
        return result;
    channel_control_unpin(*control);
    return refuse(EISCONN, "this channel is connected through an address, and not by peal_prepare()");
}

int peal_endpoint(struct peal_runtime *runtime, struct peal_channel handle, void *endpoint, size_t capacity)
{
    struct channel_control *control = NULL;
    int result = pin_prepared(runtime, handle, &control);

    if (result < 0)
        return result;
    result = endpoint_encode(&control->local, endpoint, capacity);
    channel_control_unpin(control);
    return result;
}

static int finish_handshake(struct channel_control *control, int result)
{
    if (result == 0)
        channel_control_start(control);
    channel_control_unpin(control);
    return result;
}

int peal_handshake(struct peal_runtime *runtime, struct peal_channel handle, const void *endpoint,
                   size_t length)
{
    PUT_OFF_CANCELLATION();
    struct channel_control *control = NULL;
    struct endpoint peer;
    int result = runtime_check_may_block(runtime);

    if (result < 0 || (result = endpoint_decode(&peer, endpoint, length)) < 0 ||
        (result = pin_prepared(runtime, handle, &control)) < 0)
        return result;
    return finish_handshake(control, channel_control_join(control, &peer));
}

static int check_on_nic(const struct channel_control *control)
{
    return control->local.fabric == FABRIC_SHM
               ? refuse(EINVAL, "this channel is on shm, and has no queue pair")
               : 0;
}

int peal_endpoint_verbs(struct peal_runtime *runtime, struct peal_channel handle,
                        struct peal_verbs_endpoint *given)
{
    struct channel_control *control = NULL;
    int result = channel_control_pin(runtime, handle, &control);

    if (result < 0)
        return result;

    const struct nic_endpoint *nic = &control->local.nic;
    struct peal_verbs_endpoint endpoint = {.qp_number = nic->qp_number,
                                           .psn = nic->psn,
                                           .mtu = nic->mtu,
                                           .read_depth = nic->read_depth,
                                           .lid = nic->lid};
    memcpy(endpoint.gid, nic->gid, sizeof endpoint.gid);
    result = check_on_nic(control);
    channel_control_unpin(control);
    return result < 0 ? result : sized_write(given, &endpoint, sizeof endpoint, "peal_verbs_endpoint");
}

int peal_handshake_verbs(struct peal_runtime *runtime, struct peal_channel handle,
                         const struct peal_verbs_endpoint *given)
{
    PUT_OFF_CANCELLATION();
    struct channel_control *control = NULL;
    struct peal_verbs_endpoint plain;
    int result = runtime_check_may_block(runtime);

    if (result < 0 || (result = sized_read(&plain, sizeof plain, given, "peal_verbs_endpoint")) < 0 ||
        (result = pin_prepared(runtime, handle, &control)) < 0)
        return result;

    struct endpoint peer = channel_control_plain_peer(control);
    peer.nic.qp_number = plain.qp_number;
    peer.nic.psn = plain.psn;
    peer.nic.mtu = plain.mtu ? plain.mtu : peer.nic.mtu;
    peer.nic.read_depth = MAX(plain.read_depth, 1);
    peer.nic.lid = plain.lid;
    memcpy(peer.nic.gid, plain.gid, sizeof plain.gid);
    if ((result = check_on_nic(control)) == 0 && (result = nic_endpoint_check(&peer.nic)) == 0)
        result = control->channel->pool ? refuse_pool_for_plain_peer() : join(control, &peer, false);
    return finish_handshake(control, result);
}
