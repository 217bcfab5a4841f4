/* Reads and checks the arguments of a client or a listener, on the calling thread. */
#include "runtime/connect/handshake/params.h"

#include <string.h>

#include "verbs/base/error.h"
#include "verbs/net/users.h"

static size_t private_data_limit(const struct peal_channel_options *options, enum role role)
{
    if (!(options->flags & PEAL_PLAIN_PEER))
        return PEAL_PRIVATE_MAX;
    return role == ROLE_CLIENT ? PEAL_PLAIN_REQUEST_MAX : PEAL_PLAIN_ACCEPT_MAX;
}

static int check_user_options(const struct peal_channel_options *options, enum role role, bool on_shm)
{
    const bool admits = options->admit_users || options->admit_groups;

    if (!on_shm && (admits || options->peer_user))
        return refuse(EINVAL, "admit_users, admit_groups and peer_user need a shm:// address: a network "
                              "tells no user. Use secret_file there");
    if (role == ROLE_CLIENT && admits)
        return refuse(EINVAL, "admit_users and admit_groups are for a listener; a client has peer_user");
    if (role == ROLE_LISTENER && options->peer_user)
        return refuse(EINVAL, "peer_user is for a client; a listener has admit_users and admit_groups");
    return 0;
}

int connect_params_read_options(struct connect_params *params, enum role role,
                                const struct peal_channel_options *given)
{
    const struct peal_runtime *runtime = params->runtime;
    const struct peal_channel_options *options = &params->options;
    const bool on_shm = params->address.scheme == SCHEME_SHM;
    const struct domain *deviceless =
        domains_find_by_scheme(&runtime->set.domains, address_prefix(&params->address));
    int result = channel_options_read(&params->options, given, &runtime->config);

    if (result < 0 ||
        (result = private_data_read(&params->private_data, options->private_data, options->private_length,
                                    private_data_limit(options, role))) < 0 ||
        (result = check_user_options(options, role, on_shm)) < 0 ||
        (result = channel_control_domain(runtime, options, deviceless != NULL, &params->domain)) < 0)
        return result;
    if (deviceless)
        params->domain = deviceless;
    if (options->flags & (PEAL_UNRELIABLE | PEAL_DATAGRAMS))
        return refuse(EINVAL,
                      "PEAL_UNRELIABLE and PEAL_DATAGRAMS are for peal_prepare(), and take no address");
    if (!deviceless && !params->domain->context)
        return provider_is_deviceless(runtime->config.provider)
                   ? refuse(ENODEV,
                            "rdma:// and cm:// need an RDMA device, and this runtime has none: its provider "
                            "is %s",
                            peal_provider_name(runtime->config.provider))
                   : refuse(ENODEV,
                            "rdma:// and cm:// need an RDMA device, and this runtime has none: no device had "
                            "an active port; on one host, use shm://NAME, and between hosts tcp://HOST:PORT");

    const struct provider *provider = channel_control_provider(options, params->domain);
    if (params->address.scheme == SCHEME_CM && !provider->is_verbs)
        return refuse(EOPNOTSUPP, "cm:// needs reliable connections, and %s has none; use rdma://",
                      provider_title(provider, params->domain));
    if (!on_shm && options->flags & PEAL_SAME_HOST)
        return refuse(EINVAL, "PEAL_SAME_HOST asks for shm, and the address for a network");
    if (params->address.scheme != SCHEME_CM && options->flags & PEAL_PLAIN_PEER)
        return refuse(EINVAL, "PEAL_PLAIN_PEER needs a cm:// address");
    if (runtime->secret && options->flags & PEAL_PLAIN_PEER)
        return refuse(EINVAL, "this runtime has a secret_file, and a PEAL_PLAIN_PEER can prove no secret: "
                              "give it a runtime of its own");
    if (params->address.scheme == SCHEME_CM &&
        (options->transport.send_psn || options->transport.receive_psn))
        return refuse(EINVAL,
                      "rdma_cm chooses the PSNs: leave send_psn and receive_psn unset, or use rdma://");
    if ((result = connect_params_read_rails(params)) < 0)
        return result;
    if (params->address.scheme == SCHEME_CM && options->transport.resume_timeout_ns > 0)
        return refuse(EINVAL, "resume_timeout is set, and %s; use rdma://, or a resume_timeout_ns of -1",
                      options->flags & PEAL_PLAIN_PEER ? "a PEAL_PLAIN_PEER cannot resume"
                                                       : "a cm:// address cannot be dialed again");
    return channel_control_check_options(runtime, options, params->domain);
}

int connect_params_read(struct connect_params *params, struct peal_runtime *runtime, enum role role,
                        const char *text, const struct peal_channel_options *given)
{
    int result = runtime_check_may_block(runtime);

    params->runtime = runtime;
    params->port_everywhere = 0;
    if (result < 0 || (result = address_parse(&params->address, text)) < 0 ||
        (result = connect_params_read_options(params, role, given)) < 0 ||
        (params->options.peer_user &&
         (result = user_look_up(params->options.peer_user, &params->address.user)) < 0))
        return result;
    return address_resolve(&params->address);
}

static bool is_on_route(const struct cm_route *route, const struct domain *domain)
{
    return !*route->device ||
           (strcmp(route->device, domain_name(domain)) == 0 && route->port == domain->port);
}

int route_check(struct cm_route route, const struct domain *domain)
{
    if (!is_on_route(&route, domain))
        return refuse(ENETUNREACH, "the route is by %s port %u, and the channel's domain is on %s port %u",
                      route.device, route.port, domain_name(domain), domain->port);
    return 0;
}

int connect_params_follow_route(struct connect_params *params, struct cm_route route)
{
    const struct domains *domains = &params->runtime->set.domains;

    if (*route.device && params->options.domain == 0)
        for (uint32_t i = DOMAINS_MAX - 1; i > DOMAIN_SHM; i--)
            if (open_domains(domains) & 1U << i && is_on_route(&route, &domains->all[i]))
                params->domain = &domains->all[i];
    return route_check(route, params->domain);
}
