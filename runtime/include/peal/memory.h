/*
 * Regions, and their descriptors for peers. Include <peal.h>.
 *
 * Making, importing and ending a region are slow: keep them off hot threads.
 */
#ifndef PEAL_MEMORY_H
#define PEAL_MEMORY_H

#include <peal/runtime.h>

/** No descriptor of a region in one piece is longer. */
#define PEAL_DESCRIPTOR_MAX 256

/** The most extents in one region. */
#define PEAL_EXTENTS_MAX 64

/** The most windows of one channel. */
#define PEAL_WINDOWS_MAX 4096

/** Builds a slice. Threads: any. */
static inline struct peal_slice peal_slice_of(struct peal_region region, uint64_t offset, uint64_t length)
{
    const struct peal_slice slice = {region, offset, length};
    return slice;
}

/**
 * Allocates zeroed, page-aligned, pre-faulted memory and registers it. peal_deregister() frees it. `flags`
 * come from enum peal_region_flags.
 *
 * Returns 0; -ENOMEM, at once, if the host or a cgroup has no room for it; -EFBIG if it is PEAL_SHARED and
 * longer than RLIMIT_FSIZE allows; or another negative errno.
 *
 * Threads: any but a handler.
 */
PEAL_API int peal_alloc(struct peal_runtime *runtime, size_t length, uint32_t flags, void **address,
                        struct peal_region *region);

/**
 * Registers memory, which must stay mapped until peal_deregister() succeeds. Returns 0, or a negative errno.
 *
 * Threads: any but a handler.
 */
PEAL_API int peal_register(struct peal_runtime *runtime, void *address, size_t length, uint32_t flags,
                           struct peal_region *region);

/** One piece of a region: ordinary memory, or part of a dmabuf. */
struct peal_extent {
    void *address; /**< NULL for a dmabuf. */
    uint64_t length;
    uint64_t dmabuf_offset;
    int32_t dmabuf_fd; /**< With a NULL address. The caller may close it on return. */
    uint32_t reserved;
};

struct peal_region_options {
    uint32_t size;
    uint32_t flags; /**< From enum peal_region_flags. */
    /** A sum of PEAL_DOMAIN_BIT(). Default: those of the runtime's configuration, as for the calls above. */
    uint32_t domains;
    uint32_t extent_count;
    const struct peal_extent *extents; /**< Offsets in the region run through these, end to end. */
    uint64_t allocate;                 /**< In place of extents: bytes to allocate, as peal_alloc() does. */
    /**
     * In place of either, with PEAL_SHARED: a memfd, or a file on tmpfs or hugetlbfs; 0 for none. The whole
     * file becomes the region, and keeps its contents. The caller may close the descriptor on return.
     */
    int32_t file_fd;
    uint32_t reserved; /**< Zero. */
};

#define PEAL_REGION_OPTIONS(...) \
    (&(const struct peal_region_options){.size = sizeof(struct peal_region_options), __VA_ARGS__})

/**
 * Makes any region: in chosen domains, from a dmabuf or a file, or of several extents. A write or a read may
 * span any number of extents, on either side; a send or a receive as many as it may have slices. With
 * PEAL_REMOTE_ATOMIC, several extents must each have an address and a length that are multiples of 32. shm
 * and tcp channels can use a region if the CPU can reach all of it.
 *
 * A memfd that was made with MFD_ALLOW_SEALING is sealed for good against shrinking; and if peers may only
 * read it, or it has huge pages, against new writable mappings too. No peer is handed any other file, so this
 * runtime's pollers serve it. Do not shrink such a file while it is a region.
 *
 * Returns 0, or a negative errno.
 *
 * Threads: any but a handler.
 */
PEAL_API int peal_region_open(struct peal_runtime *runtime, const struct peal_region_options *options,
                              struct peal_region *region);

/**
 * Has the NICs fault in part of a PEAL_ON_DEMAND or PEAL_IMPLICIT region now, and waits for that. Returns 0,
 * or a negative errno.
 *
 * Threads: any but a handler.
 */
PEAL_API int peal_prefetch(struct peal_runtime *runtime, struct peal_slice slice);

/**
 * Opens part of a region to peers, whatever rights the region has, and encodes its descriptor as
 * peal_export() does. `rights` are of PEAL_REMOTE_READ, _WRITE and _ATOMIC. On a NIC a grant is a
 * registration of its own; on shm it is always served, never mapped. Offsets count from the slice's start.
 *
 * Returns the descriptor's length, or a negative errno.
 *
 * Threads: any but a handler.
 */
PEAL_API int peal_grant(struct peal_runtime *runtime, struct peal_slice slice, uint32_t rights,
                        void *descriptor, size_t capacity, struct peal_grant *grant);

/**
 * Ends a grant, with no help from any peer: one that uses it afterwards gets -EACCES.
 *
 * Returns 0 when no peer can touch the memory through it any more; -ETIME if that is not yet sure after
 * `timeout_ns`, or -EIO if a device refuses, in which cases call again; or -ESTALE.
 *
 * Threads: any but a handler.
 */
PEAL_API int peal_revoke(struct peal_runtime *runtime, struct peal_grant grant, int64_t timeout_ns);

/**
 * Ends a region. New operations on it are refused at once. Those already submitted finish normally and are
 * waited for, posted receives and open windows included.
 *
 * Returns 0 when neither this runtime nor a peer can touch the memory; -ETIME if operations still use it
 * after `timeout_ns`, or -EIO if a device refuses, in which cases keep the memory and call again; -EBUSY if
 * it has grants, if another thread is in this call for it, or if after a second an operation on it is still
 * not flushed, or is on a channel whose move waits for a queue to reap; or -ESTALE.
 *
 * Threads: any but a handler.
 */
PEAL_API int peal_deregister(struct peal_runtime *runtime, struct peal_region region, int64_t timeout_ns);

struct peal_region_info {
    uint32_t size;
    uint32_t flags;
    void *address; /**< Of its first extent. */
    uint64_t length;
    uint32_t lkey;    /**< In the region's first domain; 0 without one. */
    uint32_t rkey;    /**< With `address`, what a plain verbs peer needs. */
    uint32_t domains; /**< A sum of PEAL_DOMAIN_BIT(); bit 0 is shm and tcp. */
    uint32_t extent_count;
    /** How many bytes from `address` on the keys reach: the first extent's, or on mlx5 usually `length`. */
    uint64_t keyed_length;
};

/**
 * Describes a region. Its keys go with `address`, where a descriptor's go with an address that peers cannot
 * guess. So for a region with remote rights on a NIC, the first call is slow: it registers the first extent
 * again, which counts against the locked-memory limit and lets in any peer that finds its address and key.
 * On mlx5 a region of several extents gets an indirect key instead, which locks no memory and reaches them
 * all, as if they followed the first. To learn only `flags`, `address` and `length`, set `size` to the offset
 * of `lkey`.
 *
 * Returns 0; -EINVAL; -ESTALE; or the error of that registration, such as -ENOMEM.
 *
 * Threads: any.
 */
PEAL_API int peal_region_info(struct peal_runtime *runtime, struct peal_region region,
                              struct peal_region_info *info);

/**
 * Encodes a region's descriptor, to be passed to peers by any means. It holds the region's keys.
 *
 * Returns its length, also for a NULL `descriptor` with no capacity; -EACCES if the region has no remote
 * rights; -ENOSPC, -ENOMEM or -ESTALE.
 *
 * Threads: any.
 */
PEAL_API int peal_export(struct peal_runtime *runtime, struct peal_region region, void *descriptor,
                         size_t capacity);

/**
 * Gives the token by which a channel's peer, peal or plain, can reach a slice with no import. The slice lies
 * in one extent of a region with remote rights. The token is good for all of that extent until the region
 * ends, so get it once, and add each offset to its `address`. To open no more than a slice, use a window.
 *
 * Returns 0; -EACCES if the region has no remote rights; -EINVAL, -ENOTCONN, -ERANGE, -ESTALE or -EXDEV.
 *
 * Threads: any.
 */
PEAL_API int peal_export_token(struct peal_runtime *runtime, struct peal_channel channel,
                               struct peal_slice slice, struct peal_token *token);

/**
 * Gives a channel its `count` windows, closed, for peal_window_open(). They end with the channel.
 *
 * Returns 0; -EOPNOTSUPP if the device has no windows; -EEXIST if the channel has its windows already; or
 * another negative errno.
 *
 * Threads: any but a handler.
 */
PEAL_API int peal_window_alloc(struct peal_runtime *runtime, struct peal_channel channel,
                               struct peal_window *windows, size_t count);

/**
 * Makes a peer's region usable on a channel to that peer, until peal_unimport() or the channel's end. It
 * waits for the peer only on shm and for a PEAL_SHARED region, which it fetches, maps and pre-faults. If
 * the runtime has max_regions remotes and some are unimported, it waits up to connect_timeout_ns for one of
 * those to be freed.
 *
 * Returns 0, or a negative errno.
 *
 * Threads: any but a handler.
 */
PEAL_API int peal_import(struct peal_runtime *runtime, struct peal_channel channel, const void *descriptor,
                         size_t length, struct peal_remote *remote);

/**
 * As peal_import(), for the memory region of a plain verbs peer. Its device enforces the rights.
 *
 * Threads: any but a handler.
 */
PEAL_API int peal_import_verbs(struct peal_runtime *runtime, struct peal_channel channel, uint64_t address,
                               uint64_t length, uint32_t rkey, struct peal_remote *remote);

/**
 * Ends a remote, without waiting. Operations already submitted finish normally, whenever they are flushed.
 * Returns 0, or -ESTALE.
 *
 * Threads: any.
 */
PEAL_API int peal_unimport(struct peal_runtime *runtime, struct peal_remote remote);

struct peal_remote_info {
    uint32_t size;
    /** The rights usable here, and PEAL_SHARED if operations are local copies. */
    uint32_t flags;
    uint64_t length;
    struct peal_channel channel;
};

/** Describes a remote. Returns 0, -EINVAL or -ESTALE. Threads: any. */
PEAL_API int peal_remote_info(struct peal_runtime *runtime, struct peal_remote remote,
                              struct peal_remote_info *info);

/**
 * Gives a pointer to all the bytes of a shm peer's PEAL_SHARED region, so that a disk can read or write them
 * with no copy. It is aligned to a page. The memory stays mapped until peal_unmap(), even if the remote, its
 * channel or the peer ends first. The peer can change the bytes at any time.
 *
 * `rights` are those needed, of PEAL_REMOTE_READ and _WRITE.
 *
 * Returns 0; -EOPNOTSUPP off shm; -EINVAL if the region is not shared; -EACCES if it lacks a right; -EPERM
 * for a file that cannot be sealed, or to write huge pages, since one end could then crash the other; or
 * -ESTALE.
 *
 * Threads: any.
 */
PEAL_API int peal_map(struct peal_runtime *runtime, struct peal_remote remote, uint32_t rights,
                      void **address, size_t *length);

/**
 * Gives up a pointer that peal_map() gave, once for each such call. No I/O may still be using it. Returns 0,
 * or -EINVAL.
 *
 * Threads: any but a handler.
 */
PEAL_API int peal_unmap(struct peal_runtime *runtime, void *address);

#endif
