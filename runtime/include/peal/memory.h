/* Regions, and their descriptors for peers. These calls are slow: keep them off hot threads. Include
 * <peal.h>. */
#ifndef PEAL_MEMORY_H
#define PEAL_MEMORY_H

#include <peal/runtime.h>

/** No descriptor is longer. */
#define PEAL_DESCRIPTOR_MAX 256

/** Builds a slice. */
static inline struct peal_slice peal_slice_of(struct peal_region region, uint64_t offset, uint64_t length)
{
    const struct peal_slice slice = {region, offset, length};
    return slice;
}

/**
 * Allocates zeroed, page-aligned, pre-faulted memory and registers it. peal_deregister() frees it. `flags`
 * come from enum peal_region_flags. Returns 0, or a negative errno.
 */
PEAL_API int peal_alloc(struct peal_runtime *runtime, size_t length, uint32_t flags, void **address,
                        struct peal_region *region);

/** Registers memory, which must stay mapped until peal_deregister() succeeds. Returns 0, or a negative errno.
 */
PEAL_API int peal_register(struct peal_runtime *runtime, void *address, size_t length, uint32_t flags,
                           struct peal_region *region);

/**
 * Ends a region. New operations on it are refused at once, and flushed ones are waited for, posted
 * receives included. One that was submitted but not flushed fails with -ESTALE and ends its channel.
 *
 * Returns 0 when neither this runtime nor a peer can touch the memory; -EBUSY if operations still use it
 * after `timeout_ns`, in which case call again; or -ESTALE.
 */
PEAL_API int peal_deregister(struct peal_runtime *runtime, struct peal_region region, int64_t timeout_ns);

struct peal_region_info {
    uint32_t size;
    uint32_t flags;
    void *address;
    uint64_t length;
    uint32_t lkey; /**< On the NIC; 0 without one. */
    uint32_t rkey; /**< With `address`, what a plain verbs peer needs. */
};

/** Describes a region. Returns 0, -EINVAL or -ESTALE. */
PEAL_API int peal_region_info(struct peal_runtime *runtime, struct peal_region region,
                              struct peal_region_info *info);

/**
 * Encodes a region's descriptor, to be passed to peers by any means. It holds the region's keys.
 *
 * Returns its length; -EACCES if the region has no remote rights; -ENOSPC or -ESTALE.
 */
PEAL_API int peal_export(struct peal_runtime *runtime, struct peal_region region, void *descriptor,
                         size_t capacity);

/**
 * Makes a peer's region usable on a channel to that peer, until peal_unimport() or the channel's end. On
 * shm it maps and pre-faults a PEAL_SHARED region. Returns 0, or a negative errno.
 */
PEAL_API int peal_import(struct peal_runtime *runtime, struct peal_channel channel, const void *descriptor,
                         size_t length, struct peal_remote *remote);

/** As peal_import(), for the memory region of a plain verbs peer. Its device enforces the rights. */
PEAL_API int peal_import_verbs(struct peal_runtime *runtime, struct peal_channel channel, uint64_t address,
                               uint64_t length, uint32_t rkey, struct peal_remote *remote);

/** Ends a remote, without waiting. Operations already flushed finish normally. Returns 0, or -ESTALE. */
PEAL_API int peal_unimport(struct peal_runtime *runtime, struct peal_remote remote);

struct peal_remote_info {
    uint32_t size;
    uint32_t flags; /**< The rights usable here; and PEAL_SHARED if operations are local copies. */
    uint64_t length;
    struct peal_channel channel;
};

/** Describes a remote. Returns 0, -EINVAL or -ESTALE. */
PEAL_API int peal_remote_info(struct peal_runtime *runtime, struct peal_remote remote,
                              struct peal_remote_info *info);

#endif
