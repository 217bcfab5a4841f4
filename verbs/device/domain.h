/* A domain: where a channel's operations run. On a NIC, a device's port and one protection domain. */
#pragma once

#include <peal/device.h>
#include <peal/transport.h>

#include "verbs/device/capabilities.h"
#include "verbs/device/inventory.h"

enum {
    DOMAIN_SHM = 0, /* the CPU's, which shm and tcp share; those of NICs follow */
    DOMAINS_MAX = 17,
    /* Behind the numbered domains lie those of the other providers that need no device. */
    DOMAIN_SLOTS = DOMAINS_MAX + 1,
    RAILS_MAX = PEAL_RAILS_MAX,
};

/* Constant while it is open, so any thread may use it. All zeroes while its number is free. */
struct domain {
    const struct provider *provider;
    const struct runtime_services *services;
    void *state; /* the provider's */
    uint32_t index;
    struct capabilities can;      /* with this provider */
    uint32_t served_masked_sizes; /* what the device does for peers, whatever the provider */
    uint32_t max_depth;
    uint32_t max_cq_entries; /* 0 if a source makes its events as they are asked for */
    uint32_t max_pool_buffers;
    bool blueflame_allowed;
    bool extended_cq;
    uint64_t ns_per_tick; /* with 32 bits of fraction; 0 unless completions are stamped */

    /* Without a device. */
    enum peal_provider kind;
    char interface[PEAL_DEVICE_NAME_BYTES]; /* of the network, if one is named */

    /* On a NIC. */
    uint8_t port;
    uint8_t traffic_class;       /* that the port's administrator had set when the domain opened */
    bool is_borrowed;            /* the context and the protection domain are the application's */
    bool withholds_pinned_pages; /* from a forked child: see forks_check_pinned_pages() */
    int32_t numa_node;
    _Atomic uint32_t *stuck_mrs; /* that of its struct domains */
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_device_attr device;
    char reason[PEAL_REASON_BYTES];
};

/* One is added or removed at a time. */
struct domains {
    struct domain all[DOMAIN_SLOTS];
    _Atomic uint32_t open;       /* a bit for each that may get new users */
    _Atomic uint32_t stuck_mrs;  /* that a device refused to end, and whose memory has been kept */
    const struct domain *chosen; /* that of the configured provider, if it needs no device; or NULL */
};

/* DOMAIN: it is built before its bit is set. Pairs with open_domains(). */
static inline void domains_publish(struct domains *domains, uint32_t index)
{
    atomic_fetch_or(&domains->open, 1U << index);
}

static inline uint32_t open_domains(const struct domains *domains)
{
    return load_acquire(&domains->open);
}

/* One more than the highest number that is open; or 0 in a forked child. Lower numbers may be closed. */
static inline uint32_t domains_count(const struct domains *domains)
{
    const uint32_t open = open_domains(domains);

    return open ? 32 - (uint32_t)__builtin_clz(open) : 0;
}

struct domain_setup {
    const struct runtime_services *services;
    enum peal_provider provider;
    const char *target; /* as for device_find() */
    const char *key;
    uint32_t port;
    struct ibv_pd *pd; /* in place of a target */
    uint32_t max_sges; /* 0 for the device's limit */
    bool no_blueflame;
    bool extended_cq;
    bool timestamps;
    bool gpu_direct;
};

static inline const char *domain_name(const struct domain *domain)
{
    return domain->context ? device_name(domain->context) : peal_provider_name(domain->kind);
}

/* Refuses with the reason why making `what` on the device has just failed. */
static inline int domain_refuse(const struct domain *domain, const char *what)
{
    return device_refuse(domain->context, what);
}

/* A transport setting's value, or `fallback` if it is left to the default. */
static inline uint32_t setting_or(uint32_t setting, uint32_t fallback)
{
    return setting == PEAL_ZERO ? 0 : setting ? setting : fallback;
}

/* The port's speed at this moment, or 0 if it is unknown. */
static inline uint32_t domain_speed_mbps(const struct domain *domain)
{
    struct peal_port_attributes port;

    return device_query_port(domain->context, domain->port, &port) == 0 ? port.speed_mbps : 0;
}

/* 0 for a single rail. */
static inline uint32_t rails_asked(const struct peal_transport *transport)
{
    return transport->rails > 1 ? transport->rails : 0;
}

/* The domains of so many rails. */
static inline uint32_t domains_of_rails(uint32_t count)
{
    return ((1U << count) - 1) << 1;
}

/* Above the domains' own bits, one that stands for all the domains of so many rails. */
static inline uint32_t bit_of_rails(uint32_t count)
{
    return 1U << (DOMAINS_MAX + count);
}

INLINE uint64_t domain_ticks_to_ns(const struct domain *domain, uint64_t ticks)
{
    return (uint64_t)((unsigned __int128)ticks * domain->ns_per_tick >> 32);
}
