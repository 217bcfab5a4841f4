/* One range of memory, registered with some of a runtime's domains. Calls that fail set the message. */
#pragma once

#include "verbs/device/domain.h"

/* More than any address space, and little enough that sums of lengths cannot overflow. */
#define RANGE_LENGTH_MAX (UINT64_C(1) << 57)

enum {
    REMOTE_RIGHTS = PEAL_REMOTE_READ | PEAL_REMOTE_WRITE | PEAL_REMOTE_ATOMIC,
};

struct range {
    uintptr_t address; /* the CPU's; a dmabuf's is made up */
    uint64_t length;
    int dmabuf_fd; /* -1 for ordinary memory */
    uint64_t dmabuf_offset;
    uint64_t iova_offset; /* 0, or from random_iova_offset() */
};

static inline struct range range_of(const void *address, size_t length)
{
    return (struct range){.address = (uintptr_t)address, .length = length, .dmabuf_fd = -1};
}

/* The address by which work requests name the range. */
static inline uint64_t range_iova(const struct range *range)
{
    return range->address + range->iova_offset;
}

/*
 * A key is no secret: drivers hand keys out in sequence, and mlx5 gives the one last freed to the next MR. So
 * an MR that peers can reach has its iova at a random distance from its address, and only a peer that was
 * told the iova can use the key. Returns such a distance, for ranges of up to `length` bytes.
 */
uint64_t random_iova_offset(uint64_t length);

/* The verbs access flags for the remote rights among `rights`. */
uint32_t verbs_rights(uint32_t rights);

/* `flags` come from enum peal_region_flags. A domain without a PD needs no MR, and gives NULL. */
int range_register(const struct range *range, const struct domain *domain, uint32_t flags,
                   struct ibv_mr **mr);

/* Ends an MR, which may be NULL, and clears the pointer. After -EIO the MR still works, and both remain. */
int mr_deregister(struct ibv_mr **mr);
/*
 * The last attempt. It sets no message, and counts a failure in the domain. If it returns false, the device
 * can still reach the memory, which must never be freed or reused.
 */
__attribute__((warn_unused_result)) bool mr_close(const struct domain *domain, struct ibv_mr *mr);

static inline uint32_t local_key(const struct ibv_mr *mr)
{
    return mr ? mr->lkey : 0;
}

/* All zeroes is one in no domain. */
struct registration {
    uint32_t keys[DOMAINS_MAX]; /* local keys; 0 for shm */
    struct ibv_mr *mrs[DOMAINS_MAX];
    bool is_stuck; /* mr_close() has failed for an MR that is no longer listed */
};

/* One contiguous piece of a region. */
struct extent {
    uint64_t start; /* within the region */
    struct range range;
    struct registration registration;
};

int registration_add(struct registration *registration, const struct range *range,
                     const struct domain *domain, uint32_t flags);
/* For local use in every domain that is open. After a failure, registration_close() must follow. */
int registration_add_all(struct registration *registration, const struct range *range,
                         const struct domains *domains);
void registration_remove(struct registration *registration, const struct domain *domain);
/* Returns whether the memory may be freed. */
__attribute__((warn_unused_result)) bool registration_close(struct registration *registration,
                                                            const struct domains *domains);
