/* Opens and describes a runtime's domains, on the calling thread. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ring/base/cancel.h"
#include "ring/base/clock.h"
#include "runtime/config/hardware.h"
#include "runtime/control/channel_control.h"
#include "runtime/control/queues.h"
#include "verbs/base/error.h"
#include "verbs/device/find.h"

_Static_assert(PEAL_DOMAINS_MAX + 1 == DOMAINS_MAX, "shm is a domain too, inside");

static struct domain_setup setup_from(const struct peal_runtime *runtime)
{
    const struct peal_config *config = &runtime->config;

    return (struct domain_setup){.services = &runtime->services,
                                 .provider = config->provider,
                                 .key = config->device_key,
                                 .port = config->port,
                                 .max_sges = config->max_sge,
                                 .no_blueflame = config->flags & PEAL_NO_BLUEFLAME,
                                 .extended_cq = config->flags & PEAL_EXTENDED_CQ,
                                 .timestamps = config->flags & PEAL_TIMESTAMPS,
                                 .gpu_direct = config->flags & PEAL_GPU_DIRECT};
}

static int check_defaults(const struct peal_runtime *runtime, const struct domain *domain)
{
    struct peal_channel_options defaults;
    const int result = channel_options_read(&defaults, NULL, &runtime->config);

    if (domain->max_cq_entries && runtime->config.cq_entries > domain->max_cq_entries)
        return refuse(EINVAL, "cq_entries is %u, and on %s must be from 2 to %u", runtime->config.cq_entries,
                      domain_name(domain), domain->max_cq_entries);
    return result < 0 ? result : channel_control_check_options(runtime, &defaults, domain);
}

/* Under the domain lock. Returns the new domain's number. */
static int add_domain(struct peal_runtime *runtime, const struct domain_setup *setup)
{
    struct domains *domains = &runtime->set.domains;
    uint32_t index = DOMAIN_SHM + 1;

    while (index < DOMAINS_MAX && domains->all[index].provider)
        index++;
    if (index == DOMAINS_MAX)
        return refuse(ENOSPC, "a runtime can have %d domains", PEAL_DOMAINS_MAX);

    struct domain *domain = &domains->all[index];
    int result = hardware_blame(runtime->config.device, domain_open(domain, index, setup));
    if (result < 0)
        return result;
    domain->stuck_mrs = &domains->stuck_mrs;
    if ((result = check_defaults(runtime, domain)) < 0 || (result = queues_add_domain(runtime, domain)) < 0 ||
        (result = domain->provider->domain_start(domain)) < 0) {
        queues_remove_domain(runtime, domain);
        domain_close(domain);
        return result;
    }
    domains_publish(domains, index);
    return (int)index;
}

static int open_listed(struct peal_runtime *runtime, const char *list)
{
    struct domain_setup setup = setup_from(runtime);
    char target[DEVICE_TARGET_BYTES];
    int result = 0;

    setup.target = target;
    while (result >= 0 && list && (result = device_take_target(&list, target)) == 0)
        result = add_domain(runtime, &setup);
    return MIN(result, 0);
}

/* The best ports, one for each rail. Their descriptions are too large for a fibre's stack. */
static int add_rails(struct peal_runtime *runtime, struct domain_setup setup, uint32_t count)
{
    struct peal_device_choice *choices = calloc(count, sizeof *choices);

    if (!choices)
        return refuse(ENOMEM, "no memory to choose the rails' ports");
    for (uint32_t i = 0; i < count; i++)
        choices[i].size = sizeof *choices;

    int result =
        device_find(PEAL_DEVICE_QUERY(.port = setup.port, .key = setup.key), setup.provider, choices, count);
    if (result >= 0 && (uint32_t)result < count)
        result = refuse(EINVAL, "rails is %u, and this host has %d active ports", count, result);
    for (uint32_t i = 0; result >= 0 && i < count; i++) {
        setup.target = choices[i].name;
        setup.port = choices[i].port;
        result = add_domain(runtime, &setup);
    }
    free(choices);
    return result;
}

static int open_default(struct peal_runtime *runtime, bool needs_nic)
{
    const struct domain_setup setup = setup_from(runtime);
    const uint32_t rails = rails_asked(&runtime->config.transport);
    const int result = rails ? add_rails(runtime, setup, rails) : add_domain(runtime, &setup);

    /* A host whose NICs are absent or down still has shm. Any other failure of a NIC is reported. */
    if (result != -ENODEV && result != -ENETDOWN)
        return MIN(result, 0);
    if (runtime->config.provider != PEAL_PROVIDER_AUTO)
        return refuse(-result, "the provider %s needs a NIC: %s",
                      peal_provider_name(runtime->config.provider), peal_error());
    return needs_nic ? refuse(-result, "port and gpu_direct need a NIC: %s", peal_error()) : 0;
}

int domains_open_configured(struct peal_runtime *runtime)
{
    const struct peal_config *config = &runtime->config;
    const bool needs_nic = config->port || config->flags & PEAL_GPU_DIRECT;
    const bool wants_nic = !provider_is_deviceless(config->provider);
    struct domain_setup setup = setup_from(runtime);
    struct domains *domains = &runtime->set.domains;

    setup.target = config->device;
    domains_open_deviceless(domains, &setup);
    domains_publish(domains, DOMAIN_SHM);
    if (!wants_nic && needs_nic)
        return refuse(EOPNOTSUPP, "the %s provider has no port or gpu_direct",
                      peal_provider_name(config->provider));

    int result = check_defaults(runtime, &domains->all[DOMAIN_SHM]);
    for (struct domain *domain = domains->all; result == 0 && domain < domains->all + DOMAIN_SLOTS; domain++)
        if (domain->provider)
            result = hardware_blame(domain == domains->chosen ? config->device : NULL,
                                    domain->provider->domain_start(domain));
    if (result == 0 && wants_nic)
        result = config->device ? open_listed(runtime, config->device) : open_default(runtime, needs_nic);
    store_relaxed(&runtime->configured_nics, open_domains(domains) & ~(1U << DOMAIN_SHM));
    return result;
}

void domains_close_all(struct peal_runtime *runtime)
{
    for (uint32_t count = DOMAIN_SLOTS; count > 0; count--)
        domain_close(&runtime->set.domains.all[count - 1]);
}

int peal_domain_open(struct peal_runtime *runtime, const struct peal_domain_options *given)
{
    PUT_OFF_CANCELLATION();
    struct peal_domain_options options = {0};
    int result = runtime_check_may_block(runtime);

    if (result < 0 ||
        (given && (result = sized_read(&options, sizeof options, given, "peal_domain_options")) < 0))
        return result;
    if (options.pd && options.device)
        return refuse(EINVAL, "a domain takes a device or a protection domain, and both are given");
    if (options.reserved || provider_is_deviceless(options.provider) ||
        (options.provider && !provider_of(options.provider)))
        return refuse(EINVAL,
                      "a domain's provider must be auto, verbs, mlx5 or efa, and its reserved field zero");

    const struct domain *first = runtime_default_domain(runtime);
    struct domain_setup setup = setup_from(runtime);
    setup.provider =
        options.provider || provider_is_deviceless(setup.provider) ? options.provider : setup.provider;
    setup.target = options.device;
    setup.pd = options.pd;
    setup.port = options.port;
    if (!options.device && !options.pd && first->context) {
        setup.target = domain_name(first);
        setup.port = options.port ? options.port : first->port;
    }
    pthread_mutex_lock(&runtime->domain_lock);
    result = add_domain(runtime, &setup);
    pthread_mutex_unlock(&runtime->domain_lock);
    return result;
}

struct peal_runtime *domains_keep(struct peal_runtime *runtime)
{
    /* Waits for the outcome. */
    if (runtime && atomic_fetch_add(&runtime->domain_keepers, 1) & DOMAINS_CHANGING) {
        runtime_lock(runtime);
        runtime_unlock(runtime);
    }
    return runtime;
}

void domains_let_go(struct peal_runtime *const *runtime)
{
    if (*runtime && (atomic_fetch_sub(&(*runtime)->domain_keepers, 1) & ~DOMAINS_CHANGING) == 1)
        event_count_announce(&(*runtime)->set.progress);
}

int runtime_domain(const struct peal_runtime *runtime, uint32_t number, const struct domain **domain)
{
    const int result = runtime_check(runtime);

    if (result < 0)
        return result;

    const uint32_t nics = open_domains(&runtime->set.domains) & ~(1U << DOMAIN_SHM);
    if (number >= DOMAINS_MAX || !(nics & 1U << number))
        return refuse(EINVAL, "domain %u is not open; this runtime has %d, numbered from 1", number,
                      __builtin_popcount(nics));
    *domain = &runtime->set.domains.all[number];
    return 0;
}

int peal_domain_info(struct peal_runtime *runtime, uint32_t number, struct peal_domain_info *given)
{
    KEEP_DOMAINS(runtime);
    const struct domain *domain = NULL;
    const int result = runtime_domain(runtime, number, &domain);

    if (result < 0)
        return result;

    struct peal_domain_info info = {.provider = domain->provider->kind,
                                    .port = domain->port,
                                    .numa_node = domain->numa_node,
                                    .context = domain->context,
                                    .pd = domain->pd};
    snprintf(info.device, sizeof info.device, "%s", domain_name(domain));
    snprintf(info.reason, sizeof info.reason, "%.*s", (int)sizeof info.reason - 1, domain->reason);
    return sized_write(given, &info, sizeof info, "peal_domain_info");
}

int peal_domain_regions(struct peal_runtime *runtime, uint32_t number, struct peal_region *regions,
                        size_t capacity)
{
    PUT_OFF_CANCELLATION();
    const struct domain *domain = NULL;
    const int result = regions || capacity == 0 ? runtime_domain(runtime, number, &domain)
                                                : refuse(EINVAL, "the array for the regions is NULL");
    size_t count = 0;

    if (result < 0)
        return result;
    runtime_lock(runtime);
    for (uint32_t index = 1; index < runtime->set.regions.used; index++) {
        const struct region *region = region_at(&runtime->set.regions, index);
        const uint64_t id = load_acquire(&region->slot.open);
        if (id && load_relaxed(&region->usable_in) & 1U << number && count++ < capacity)
            regions[count - 1].id = id;
    }
    runtime_unlock(runtime);
    return (int)count;
}

int peal_domain_clock(struct peal_runtime *runtime, uint32_t number, uint64_t *now_ns)
{
    PUT_OFF_CANCELLATION();
    KEEP_DOMAINS(runtime);
    struct ibv_values_ex values = {.comp_mask = IBV_VALUES_MASK_RAW_CLOCK};
    const struct domain *domain = NULL;
    int result = now_ns ? runtime_check(runtime) : refuse(EINVAL, "the place for the time is NULL");

    if (result < 0 || (number != DOMAIN_SHM && (result = runtime_domain(runtime, number, &domain)) < 0))
        return result;
    if (!(runtime->config.flags & PEAL_TIMESTAMPS))
        return refuse(EOPNOTSUPP, "the runtime was opened without PEAL_TIMESTAMPS");
    if (!domain || domain->provider->cpu_moves_bytes) {
        *now_ns = (uint64_t)clock_now_ns();
        return 0;
    }
    if (ibv_query_rt_values_ex(domain->context, &values) != 0)
        return refuse(EOPNOTSUPP, "%s does not let its clock be read", domain_name(domain));
    /* The fields of a timespec, holding a count of ticks. */
    *now_ns = domain_ticks_to_ns(domain, (uint64_t)values.raw_clock.tv_sec * 1000000000 +
                                             (uint64_t)values.raw_clock.tv_nsec);
    return 0;
}
