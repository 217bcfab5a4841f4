/* mlx5's indirect keys: one key over the MRs of a region's extents, end to end. On the calling thread. */
#pragma once

#include "verbs/memory/registration.h"

/* A region has a key in every NIC's domain or in none, since a descriptor has one address for them all. */
struct indirect_keys {
    uint32_t keys[DOMAINS_MAX]; /* local and remote, at the first extent's iova; 0 for shm */
    struct mlx5dv_devx_obj *objects[DOMAINS_MAX];
    _Atomic uint32_t plain_key; /* see indirect_plain_key() */
    struct mlx5dv_devx_obj *plain_object;
};

struct indirect_plan {
    const struct extent *extents; /* registered already */
    uint32_t extent_count;
    uint32_t flags;       /* from enum peal_region_flags */
    uint32_t nics;        /* a bit for each domain but shm */
    uint32_t atomic_nics; /* those of them through which peers may do atomics */
};

/* Gives NULL and returns 0 if a device has no such keys, or none that large. A shortage is an error. */
int indirect_keys_open(struct indirect_keys **opened, const struct domains *domains,
                       struct indirect_plan plan);
/*
 * The key that goes with the first extent's pointer, in the first NIC's domain. If the region has a random
 * iova, the first call makes another key. Several threads may call it at once.
 */
int indirect_plain_key(struct indirect_keys *keys, const struct domains *domains, struct indirect_plan plan,
                       uint32_t *key);
/*
 * Destroys the keys, and may be called again. A key that its device refuses to destroy reaches no memory once
 * the MRs behind it have ended, so that is no error.
 */
void indirect_keys_end(struct indirect_keys *keys);

/* 0 without one. */
INLINE uint32_t indirect_key_in(const struct indirect_keys *keys, uint32_t domain)
{
    return keys ? keys->keys[domain] : 0;
}
