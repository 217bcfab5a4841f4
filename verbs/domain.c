/* Opens a device and learns its limits, on the calling thread. */
#include <stdio.h>
#include <string.h>

#include "verbs/base/error.h"
#include "verbs/device/find.h"
#include "verbs/os/forks.h"
#include "verbs/provider.h"

/* Where the CPU moves the bytes, it stamps them with its own clock. */
#define CPU_NS_PER_TICK (UINT64_C(1) << 32)

enum {
    DEPTH_MAX = 32768, /* an event has 16 bits of a request's counter */
};

#define LIST_PROVIDER(kind, name) [kind] = &name##_provider,
static const struct provider *const providers[] = {FOR_EACH_PROVIDER(LIST_PROVIDER)};

static void cap_sges(struct domain *domain, uint32_t max_sges)
{
    domain->can.max_sges = MIN(domain->can.max_sges, max_sges ? max_sges : SGES_MAX);
}

const struct provider *provider_of(enum peal_provider kind)
{
    const struct provider *provider = (size_t)kind < ARRAY_LENGTH(providers) ? providers[kind] : NULL;
    return provider && !provider->variant ? provider : NULL;
}

bool provider_is_deviceless(enum peal_provider kind)
{
    return provider_of(kind) && provider_of(kind)->scheme;
}

void domains_open_deviceless(struct domains *domains, const struct domain_setup *setup)
{
    struct domain *unnumbered = &domains->all[DOMAINS_MAX];

    for (enum peal_provider kind = 0; (size_t)kind < ARRAY_LENGTH(providers); kind++) {
        if (!provider_is_deviceless(kind))
            continue;
        struct domain *domain = providers[kind]->is_local ? &domains->all[DOMAIN_SHM] : unnumbered++;
        *domain = (struct domain){.provider = providers[kind],
                                  .kind = kind,
                                  .services = setup->services,
                                  .can = shm_capabilities,
                                  .served_masked_sizes = shm_capabilities.masked_atomic_sizes,
                                  .ns_per_tick = setup->timestamps ? CPU_NS_PER_TICK : 0,
                                  .max_depth = DEPTH_MAX,
                                  .max_pool_buffers = UINT32_MAX,
                                  .numa_node = -1};
        cap_sges(domain, setup->max_sges);
        if (kind == setup->provider) {
            snprintf(domain->interface, sizeof domain->interface, "%s", setup->target ? setup->target : "");
            domains->chosen = domain;
        }
    }
}

const struct domain *domains_find_by_scheme(const struct domains *domains, const char *address)
{
    /* The slots between are left alone, since another thread may be opening a NIC's domain there. */
    for (uint32_t i = DOMAIN_SHM; i < DOMAIN_SLOTS; i = MAX(i + 1, DOMAINS_MAX)) {
        const char *scheme = domains->all[i].provider->scheme;

        if (strncmp(address, scheme, strlen(scheme)) == 0)
            return &domains->all[i];
    }
    return NULL;
}

static int open_named(struct domain *domain, const char *name)
{
    const int result = device_open_named(name, &domain->context);

    if (result < 0)
        return result;
    domain->pd = ibv_alloc_pd(domain->context);
    return domain->pd ? 0 : domain_refuse(domain, "a protection domain");
}

static int open_device(struct domain *domain, const struct domain_setup *setup)
{
    struct peal_device_choice choice = {.size = sizeof choice};
    const char *target = setup->pd ? device_name(setup->pd->context) : setup->target;
    int result = device_find(PEAL_DEVICE_QUERY(.target = target, .port = setup->port, .key = setup->key),
                             setup->provider, &choice, 1);

    if (result < 0 || (result = forks_check_pinned_pages()) < 0)
        return result;
    domain->withholds_pinned_pages = result > 0;
    domain->port = (uint8_t)choice.port;
    domain->numa_node = choice.numa_node;
    snprintf(domain->reason, sizeof domain->reason, "%s",
             setup->pd ? "the application gave its protection domain" : choice.reason);
    if (!setup->pd)
        return open_named(domain, choice.name);
    domain->is_borrowed = true;
    domain->context = setup->pd->context;
    domain->pd = setup->pd;
    return 0;
}

static int choose_provider(struct domain *domain, enum peal_provider wanted)
{
    const int result = device_choose_provider(domain->context, &wanted);

    if (result < 0)
        return result;
    domain->provider = providers[wanted];
    domain->served_masked_sizes = domain->can.masked_atomic_sizes;
    capabilities_narrow(&domain->can, domain->provider->kind);
    return 0;
}

static int take_features(struct domain *domain, const struct domain_setup *setup)
{
    const struct capabilities *can = &domain->can;

    if (setup->timestamps && !can->timestamps && !domain->provider->cpu_moves_bytes)
        return refuse(EOPNOTSUPP, "timestamps were asked for, and %s has none", domain_name(domain));
    if (setup->extended_cq && !can->extended_cq)
        return refuse(EOPNOTSUPP, "extended_cq was asked for, and %s has no extended completion queues",
                      domain_name(domain));
    if (setup->gpu_direct && !can->dmabuf && !can->peer_memory)
        return refuse(EOPNOTSUPP,
                      "gpu_direct was asked for, and %s cannot register a dmabuf, nor is a peer-memory "
                      "module such as nvidia-peermem loaded",
                      domain_name(domain));
    domain->extended_cq = setup->extended_cq || setup->timestamps;
    if (setup->timestamps)
        domain->ns_per_tick = can->timestamps ? (UINT64_C(1000000) << 32) / can->clock_khz : CPU_NS_PER_TICK;
    domain->blueflame_allowed = !setup->no_blueflame;
    domain->max_depth = (uint32_t)MIN(domain->device.max_qp_wr, DEPTH_MAX);
    domain->max_cq_entries = (uint32_t)domain->device.max_cqe;
    domain->max_pool_buffers = domain->device.max_srq > 0 ? (uint32_t)domain->device.max_srq_wr : 0;
    /* Then a channel's queues and a pool are not the device's. */
    if (domain->provider->cpu_moves_bytes) {
        domain->max_depth = DEPTH_MAX;
        domain->max_cq_entries = 0;
        domain->max_pool_buffers = UINT32_MAX;
    }
    cap_sges(domain, setup->max_sges);
    return 0;
}

int domain_open(struct domain *domain, uint32_t index, const struct domain_setup *setup)
{
    *domain = (struct domain){.services = setup->services, .index = index};

    int result = open_device(domain, setup);
    if (result == 0)
        result = device_query(domain->context, &domain->device);
    if (result == 0)
        result = capabilities_probe(domain->context, domain->pd, &domain->can);
    if (result == 0)
        result = choose_provider(domain, setup->provider);
    if (result == 0)
        result = take_features(domain, setup);
    if (result < 0)
        domain_close(domain);
    return result;
}

void domain_stop(struct domain *domain)
{
    if (domain->state)
        domain->provider->domain_stop(domain);
    domain->state = NULL;
}

void domain_close(struct domain *domain)
{
    domain_stop(domain);
    if (domain->pd && !domain->is_borrowed)
        ibv_dealloc_pd(domain->pd);
    if (domain->context && !domain->is_borrowed)
        ibv_close_device(domain->context);
    *domain = (struct domain){0};
}

const struct provider *domain_provider_for(const struct domain *domain,
                                           const struct peal_transport *transport, enum connection_type type)
{
    return transport->qp_type == PEAL_QP_DC && type == CONNECTION_RC && domain->can.dc ? &dc_provider
                                                                                       : domain->provider;
}

const char *provider_title(const struct provider *provider, const struct domain *domain)
{
    return provider->setting ? provider->setting : domain_name(domain);
}

int domain_check_transport(const struct domain *domain, const struct peal_transport *transport)
{
    const struct provider *provider = domain_provider_for(domain, transport, CONNECTION_RC);
    int result = domain_check_setting(domain, "send_sge", transport->send_sge, 1, domain->can.max_sges);

    if (result == 0)
        result = domain_check_setting(domain, "receive_sge", transport->receive_sge, 1, domain->can.max_sges);
    if (result == 0 && transport->qp_type == PEAL_QP_DC && !domain->can.dc && !domain->provider->is_local)
        result =
            domain->provider == &mlx5_provider
                ? refuse(EOPNOTSUPP, "qp_type is dc, and %s has no DC", domain_name(domain))
                : refuse(EOPNOTSUPP, "qp_type dc needs the mlx5 provider, and this channel would be on %s",
                         peal_provider_name(domain->provider->kind));
    if (result == 0 && provider->check_transport)
        result = provider->check_transport(transport, domain);
    return result;
}

int domain_check_setting(const struct domain *domain, const char *key, uint32_t setting, uint32_t minimum,
                         uint32_t maximum)
{
    if (setting_or(setting, 0) > maximum)
        return refuse(EINVAL, "%s is %u, and on %s must be from %u to %u", key, setting, domain_name(domain),
                      minimum, maximum);
    return 0;
}
