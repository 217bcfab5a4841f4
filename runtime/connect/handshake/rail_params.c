/* Checks that a client or a listener can have the rails that it asks for, on the calling thread. */
#include "runtime/connect/handshake/params.h"
#include "verbs/base/error.h"

enum {
    PEER_TIMEOUTS_TO_RESUME = 3, /* a rail that is dead beyond its port can take one to show it */
};

/* A channel keeps its terms when it goes to another rail. */
static bool are_alike(const struct domain *a, const struct domain *b)
{
    return a->provider == b->provider && a->can.max_sges == b->can.max_sges &&
           a->can.max_inline == b->can.max_inline && a->can.atomics == b->can.atomics &&
           a->can.masked_atomic_sizes == b->can.masked_atomic_sizes &&
           a->served_masked_sizes == b->served_masked_sizes;
}

static int check_way(const struct connect_params *params)
{
    const struct peal_channel_options *options = &params->options;
    const struct provider *provider = channel_control_provider(options, params->domain);

    if (params->address.scheme != SCHEME_RDMA)
        return refuse(EINVAL, "rails is set, and needs an rdma:// address; give this channel a rails of 1");
    if (options->flags & PEAL_SHARED_POOL || provider->pool_trailer)
        return refuse(EINVAL, "rails excludes %s, since a pool is in one domain",
                      provider->pool_trailer ? provider->setting : "PEAL_SHARED_POOL");
    if (options->transport.resume_timeout_ns < 0)
        return refuse(EINVAL, "a channel with rails resumes on another when it loses one, so its "
                              "resume_timeout_ns cannot be -1; give it a rails of 1 too");
    if (options->domain > rails_asked(&options->transport))
        return refuse(EINVAL, "domain is %u, and the channel's rails are domains 1 to %u", options->domain,
                      rails_asked(&options->transport));
    return 0;
}

int connect_params_read_rails(struct connect_params *params)
{
    struct peal_transport *transport = &params->options.transport;
    const struct peal_runtime *runtime = params->runtime;
    const uint32_t count = rails_asked(transport);
    uint32_t best_mbps = 0;

    if (count == 0 || params->domain->provider->is_local)
        return 0;

    int result = check_way(params);
    if (transport->resume_timeout_ns == 0)
        transport->resume_timeout_ns = PEER_TIMEOUTS_TO_RESUME * MIN(runtime->config.peer_timeout_ns,
                                                                     INT64_MAX / PEER_TIMEOUTS_TO_RESUME);
    for (uint32_t number = 1; result == 0 && number <= count; number++) {
        const struct domain *domain = NULL;

        if (runtime_domain(runtime, number, &domain) < 0)
            return refuse(EINVAL, "rails is %u, which needs as many devices in `device`: %s", count,
                          peal_error());
        if (!domain->provider->is_verbs || !are_alike(domain, params->domain))
            return refuse(EOPNOTSUPP,
                          "rails need RC queue pairs of one provider, with the same max_sge, inline size and "
                          "atomics, and %s and %s do not have that",
                          domain_name(params->domain), domain_name(domain));
        if (domain->provider->is_down(domain))
            continue;
        result = channel_control_check_options(runtime, &params->options, domain);

        const uint32_t mbps = MAX(domain_speed_mbps(domain), 1);
        if (!params->options.domain && mbps > best_mbps)
            params->domain = domain;
        best_mbps = MAX(best_mbps, mbps);
    }
    return result;
}
