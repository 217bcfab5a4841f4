/* One range of memory, registered with some of a runtime's domains. Calls that fail set the message. */
#ifndef PEAL_VERBS_MEMORY_REGISTRATION_H
#define PEAL_VERBS_MEMORY_REGISTRATION_H

#include "verbs/device/domain.h"

enum {
    REMOTE_RIGHTS = PEAL_REMOTE_READ | PEAL_REMOTE_WRITE | PEAL_REMOTE_ATOMIC,
};

struct range {
    uintptr_t address; /* as devices name it */
    uint64_t length;
    int dmabuf_fd; /* -1 for ordinary memory */
    uint64_t dmabuf_offset;
};

static inline struct range range_of(const void *address, size_t length)
{
    return (struct range){(uintptr_t)address, length, -1, 0};
}

/* The verbs access flags for the remote rights among `rights`. */
uint32_t verbs_rights(uint32_t rights);

/* `flags` come from enum peal_region_flags. A domain without a PD needs no MR, and gives NULL. */
int range_register(const struct range *range, const struct domain *domain, uint32_t flags,
                   struct ibv_mr **mr);

static inline uint32_t local_key(const struct ibv_mr *mr)
{
    return mr ? mr->lkey : 0;
}

/* All zeroes is one in no domain. */
struct registration {
    uint32_t keys[DOMAINS_MAX]; /* local keys; 0 for shm */
    struct ibv_mr *mrs[DOMAINS_MAX];
};

int registration_add(struct registration *registration, const struct range *range,
                     const struct domain *domain, uint32_t flags);
void registration_remove(struct registration *registration, uint32_t domain);
void registration_close(struct registration *registration);

#endif
