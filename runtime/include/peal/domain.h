/*
 * Domains: a port of a device, and one protection domain. Include <peal.h>.
 *
 * A runtime opens one for each device in its configuration, numbered from 1, and may open more, on the same
 * devices or others. A region is usable on a NIC channel, and by its peer, only if it is registered in that
 * channel's domain.
 */
#ifndef PEAL_DOMAIN_H
#define PEAL_DOMAIN_H

#include <peal/runtime.h>

/** The most domains in one runtime. */
#define PEAL_DOMAINS_MAX 16
/** A domain's bit in a set of domains. */
#define PEAL_DOMAIN_BIT(domain) (UINT32_C(1) << (domain))

struct ibv_context;
struct ibv_pd;

struct peal_domain_options {
    uint32_t size;
    uint32_t port;      /**< Default: the first that is active. */
    const char *device; /**< A target, as in struct peal_config. Default: domain 1's device and port. */
    /**
     * In place of `device`: the application's own, which must outlast the domain, and whose asynchronous
     * events peal leaves alone.
     */
    struct ibv_pd *pd;
    enum peal_provider provider; /**< Default: the runtime's. */
    uint32_t reserved;
};

#define PEAL_DOMAIN_OPTIONS(...) \
    (&(const struct peal_domain_options){.size = sizeof(struct peal_domain_options), __VA_ARGS__})

/**
 * Opens another domain. Returns its number, the lowest that is free; or a negative errno.
 *
 * Threads: any but a handler.
 */
PEAL_API int peal_domain_open(struct peal_runtime *runtime, const struct peal_domain_options *options);

/**
 * Closes a domain that no channel, listener or region uses, and frees all that the runtime has in it. The
 * application must first free its own verbs objects there, unless it gave the `pd`. The call waits for
 * channels that are ending, for other threads' calls that make channels, regions or remotes, and for each
 * poller that has had a channel in the domain to make a pass.
 *
 * Returns 0, after which the number can be used again; -EBUSY if the domain is in use, or is the first of the
 * runtime's configuration; -EINVAL; or -ETIME after `timeout_ns`, in which case the domain may already refuse
 * new users: call again.
 *
 * Threads: any but a handler.
 */
PEAL_API int peal_domain_close(struct peal_runtime *runtime, uint32_t domain, int64_t timeout_ns);

struct peal_domain_info {
    uint32_t size;
    enum peal_provider provider;
    uint32_t port;
    int32_t numa_node;           /**< -1 if unknown. */
    struct ibv_context *context; /**< For the application's own verbs calls. It must not close these two. */
    struct ibv_pd *pd;
    char device[64];
    char reason[256]; /**< Why this device was chosen. */
};

/** Describes a domain. Returns 0, or -EINVAL. Threads: any. */
PEAL_API int peal_domain_info(struct peal_runtime *runtime, uint32_t domain, struct peal_domain_info *info);

/**
 * Lists up to `capacity` of the regions in a domain. Returns how many there are in all, or -EINVAL.
 *
 * Threads: any.
 */
PEAL_API int peal_domain_regions(struct peal_runtime *runtime, uint32_t domain, struct peal_region *regions,
                                 size_t capacity);

/**
 * Reads the clock that stamps a domain's completions. For domain 0, which is shm and tcp, that is
 * CLOCK_MONOTONIC. Returns 0, -EINVAL or -EOPNOTSUPP.
 *
 * Threads: any.
 */
PEAL_API int peal_domain_clock(struct peal_runtime *runtime, uint32_t domain, uint64_t *now_ns);

#endif
