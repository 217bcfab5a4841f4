/* A domain: where a channel's operations run. On a NIC, a device's port and one protection domain. */
#ifndef PEAL_VERBS_DOMAIN_H
#define PEAL_VERBS_DOMAIN_H

#include <infiniband/verbs.h>
#include <peal/base.h>

#include "ring/compiler.h"

enum {
    DOMAIN_SHM = 0, /* every runtime has this one; those of NICs follow */
    DOMAINS_MAX = 9,
    SEGMENTS_MAX = 16,
};

/* Constant once it is open, so any thread may use it. */
struct domain {
    const struct provider *provider;
    uint32_t index;
    uint32_t max_inline;
    uint32_t max_segments;
    uint32_t max_depth;
    bool has_atomics;
    bool blueflame_allowed;

    /* On a NIC. */
    uint8_t port;
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_device_attr device;
};

struct domains {
    struct domain all[DOMAINS_MAX];
    uint32_t count;
};

struct domain_setup {
    enum peal_provider provider;
    const char *device; /* NULL for the first that is usable */
    bool no_blueflame;
};

/* Opens the shm domain, and a NIC's unless there is none and none was asked for. */
int domains_open(struct domains *domains, const struct domain_setup *setup);
void domains_close(struct domains *domains);

const char *domain_name(const struct domain *domain);

/* ibv_reg_mr(), with a message that names the limit which was hit. */
int domain_register(const struct domain *domain, void *address, size_t length, uint32_t access,
                    struct ibv_mr **mr);

/* Refuses with the reason why making `what` on the device has just failed. */
int domain_refuse(const struct domain *domain, const char *what);

#endif
