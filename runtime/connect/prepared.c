/* Prepared channels, whose endpoints the application exchanges itself. Runs on the calling thread. */
#include <string.h>

#include "ring/base/cancel.h"
#include "runtime/connect/handshake/join.h"
#include "verbs/base/error.h"

static int check_unreliable(const struct peal_channel_options *options, const struct domain *domain)
{
    const uint32_t flags = options->flags;
    const char *name = flags & PEAL_DATAGRAMS ? "PEAL_DATAGRAMS" : "PEAL_UNRELIABLE";

    if (!(flags & (PEAL_UNRELIABLE | PEAL_DATAGRAMS)))
        return 0;
    if (flags & PEAL_UNRELIABLE && flags & PEAL_DATAGRAMS)
        return refuse(EINVAL, "a channel takes PEAL_UNRELIABLE or PEAL_DATAGRAMS, and not both");
    if (!domain->provider->is_verbs)
        return refuse(EOPNOTSUPP, "%s needs an InfiniBand or RoCE NIC, and this channel would be on %s", name,
                      domain_name(domain));
    if (flags & PEAL_SHARED_POOL)
        return refuse(EINVAL, "%s excludes PEAL_SHARED_POOL", name);
    if (flags & PEAL_DATAGRAMS && (flags & PEAL_OWN_RECEIVES || !(options->queue || options->handler)))
        return refuse(EINVAL, "PEAL_DATAGRAMS needs a queue or a handler, and excludes PEAL_OWN_RECEIVES");
    return 0;
}

/* A UD QP is ready once it is made, and any plain peer may be at the other end. */
static void start_datagrams(struct channel_control *control)
{
    const struct endpoint anybody = channel_plain_peer(control);

    runtime_lock(control->runtime);
    control->handshaking = true;
    control->channel->terms.mtu = control->local.nic.mtu;
    runtime_unlock(control->runtime);
    channel_agree(control, &anybody, false);
    channel_start(control);
}

int peal_prepare(struct peal_runtime *runtime, const struct peal_channel_options *given,
                 struct peal_channel *handle)
{
    PUT_OFF_CANCELLATION();
    KEEP_DOMAINS(runtime);
    struct peal_channel_options options;
    struct channel_control *control = NULL;
    int result =
        handle ? runtime_check_may_block(runtime) : refuse(EINVAL, "the place for the channel is NULL");

    if (result < 0 || (result = channel_options_read(&options, given, &runtime->config)) < 0)
        return result;

    if (options.private_length > 0)
        return refuse(EINVAL, "a prepared channel carries no private_data: send it beside the endpoint");
    if (options.admit_users || options.admit_groups || options.peer_user)
        return refuse(
            EINVAL,
            "admit_users, admit_groups and peer_user need a shm:// address, and a prepared channel has none");

    const struct domain *domain = NULL;
    if ((result = channel_control_domain(runtime, &options, options.flags & PEAL_SAME_HOST, &domain)) < 0 ||
        (result = check_unreliable(&options, domain)) < 0)
        return result;
    if (rails_asked(&options.transport) && !domain->provider->is_local)
        return refuse(EINVAL,
                      "rails is set, and needs an rdma:// address; give a prepared channel a rails of 1");
    if (options_ask_to_resume(&options, domain))
        return refuse(EINVAL, "resume_timeout is set, and a prepared channel has no address to dial again; "
                              "give it a resume_timeout_ns of -1");
    result = channel_control_open(
        runtime, &(struct channel_request){&options, domain, .preferred = runtime_my_poller(runtime)},
        &control);
    if (result < 0)
        return result;
    *handle = control->handle;
    if (options.flags & PEAL_DATAGRAMS)
        start_datagrams(control);
    channel_control_unpin(control);
    return 0;
}

/* Pins a channel whose handshake is the application's to make. */
static int pin_prepared(struct peal_runtime *runtime, struct peal_channel handle, bool is_peal,
                        struct channel_control **control)
{
    int result = channel_control_pin(runtime, handle, control);

    if (result < 0)
        return result;
    if ((*control)->has_address)
        result = refuse(EISCONN, "this channel is connected through an address, and not by peal_prepare()");
    else if ((*control)->channel->connection.type == CONNECTION_UD)
        result = refuse(
            EINVAL, "a channel with PEAL_DATAGRAMS has no handshake; peal_endpoint_verbs() has its address");
    else if ((*control)->channel->connection.type == CONNECTION_UC && is_peal)
        result = refuse(EINVAL, "a channel with PEAL_UNRELIABLE has a plain peer: use peal_endpoint_verbs() "
                                "and peal_handshake_verbs()");
    if (result < 0)
        channel_control_unpin(*control);
    return result;
}

int peal_endpoint(struct peal_runtime *runtime, struct peal_channel handle, void *endpoint, size_t capacity)
{
    struct channel_control *control = NULL;
    int result = pin_prepared(runtime, handle, true, &control);

    if (result < 0)
        return result;
    result = endpoint_encode(&control->local, endpoint, capacity);
    channel_control_unpin(control);
    return result;
}

static int finish_handshake(struct channel_control *control, int result)
{
    if (result == 0)
        channel_start(control);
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
        (result = pin_prepared(runtime, handle, true, &control)) < 0)
        return result;
    return finish_handshake(control, channel_join(control, &peer, true));
}

static int check_on_nic(const struct channel_control *control)
{
    const struct connection *connection = &control->channel->connection;

    return connection->provider->is_verbs
               ? 0
               : refuse(EINVAL, "this channel is on %s, and has no queue pair of its own for a plain peer",
                        provider_title(connection->provider, connection->source->domain));
}

int peal_endpoint_verbs(struct peal_runtime *runtime, struct peal_channel handle,
                        struct peal_verbs_endpoint *given)
{
    struct channel_control *control = NULL;
    int result = channel_control_pin(runtime, handle, &control);

    if (result < 0)
        return result;

    const struct nic_endpoint *nic = &control->local.nic;
    runtime_lock(runtime);
    struct peal_verbs_endpoint endpoint = {.qp_number = nic->qp_number,
                                           .psn = nic->psn,
                                           .mtu = nic->mtu,
                                           .read_depth = nic->read_depth,
                                           .lid = nic->lid};
    memcpy(endpoint.gid, nic->gid, sizeof endpoint.gid);
    result = check_on_nic(control);
    runtime_unlock(runtime);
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
        (result = pin_prepared(runtime, handle, false, &control)) < 0)
        return result;

    struct endpoint peer = channel_plain_peer(control);
    peer.nic.qp_number = plain.qp_number;
    peer.nic.psn = plain.psn;
    peer.nic.mtu = plain.mtu ? plain.mtu : peer.nic.mtu;
    peer.nic.read_depth = MAX(plain.read_depth, 1);
    peer.nic.lid = plain.lid;
    memcpy(peer.nic.gid, plain.gid, sizeof plain.gid);
    if ((result = check_on_nic(control)) == 0 && (result = nic_endpoint_check(&peer)) == 0)
        result = channel_join(control, &peer, false);
    return finish_handshake(control, result);
}
