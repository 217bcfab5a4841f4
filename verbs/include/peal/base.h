/* What every part of the API shares: errors, time, providers and handles. Include <peal.h>. */
#ifndef PEAL_BASE_H
#define PEAL_BASE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define PEAL_API extern "C" __attribute__((visibility("default")))
#else
#define PEAL_API __attribute__((visibility("default")))
#endif

#define PEAL_VERSION "0.1.0"

/*
 * Durations are in nanoseconds. A timeout of 0 never waits, and a negative one has no end. When a call's own
 * `timeout_ns` runs out, it returns -ETIME and may be made again; -ETIMEDOUT means that a peer was given up.
 */
#define PEAL_MICROSECOND INT64_C(1000)
#define PEAL_MILLISECOND INT64_C(1000000)
#define PEAL_SECOND INT64_C(1000000000)
#define PEAL_FOREVER INT64_C(-1)

/** What carries a channel's operations. */
enum peal_provider {
    PEAL_PROVIDER_AUTO,  /**< mlx5 if the device allows it, else verbs; without such a NIC, efa or shm. */
    PEAL_PROVIDER_SHM,   /**< Shared memory, between the processes of one host. */
    PEAL_PROVIDER_VERBS, /**< libibverbs, on any device with reliable connections. */
    PEAL_PROVIDER_MLX5,  /**< peal's own work requests and CQE parsing, on ConnectX devices. */
    PEAL_PROVIDER_TCP,   /**< Sockets, on any network. Only by name, or by a tcp:// address. */
    PEAL_PROVIDER_EFA,   /**< SRD, on Amazon's Elastic Fabric Adapter. */
};

/*
 * Handles are values: copy them, compare their ids, and pass them between threads. One that has
 * outlived its object gives an error. No valid handle has the id 0.
 */

/** One reliable connection; or else a channel with PEAL_UNRELIABLE or PEAL_DATAGRAMS, or a subscription. */
struct peal_channel {
    uint64_t id;
};

/** Memory registered with a runtime. */
struct peal_region {
    uint64_t id;
};

/** Part of a region, opened to peers until it is revoked. */
struct peal_grant {
    uint64_t id;
};

/** A peer's region or grant, imported on one channel. */
struct peal_remote {
    uint64_t id;
};

/** Part of a region. Its bounds are checked when it is submitted. A slice of no bytes needs no region. */
struct peal_slice {
    struct peal_region region;
    uint64_t offset;
    uint64_t length;
};

/** Where a peer finds some bytes, in host order: see peal_remote_of(). On a NIC, an iova and an rkey. */
struct peal_token {
    uint64_t address;
    uint32_t key;
    uint32_t reserved; /**< Zero. */
};

/** A window from peal_window_alloc(). The application keeps this struct, and one thread uses it at a time. */
struct peal_window {
    struct peal_channel channel;
    struct peal_token token; /**< Of the latest opening. Its address is 0: the slice's first byte. */
};

/** What peers may do with a region, and how it is set up. By default peers may do nothing. */
enum peal_region_flags {
    PEAL_REMOTE_READ = 1 << 0,
    PEAL_REMOTE_WRITE = 1 << 1,
    PEAL_REMOTE_ATOMIC = 1 << 2,
    /**
     * For peal_alloc(), or a file: a shm peer maps the whole region, so that its operations are its own
     * copies and need nothing of this process. That peer's process can then read the pages whatever the
     * rights.
     */
    PEAL_SHARED = 1 << 3,
    /** For peal_register(): the memory is never written, so it may be a read-only mapping. */
    PEAL_READ_ONLY = 1 << 4,
    /**
     * Atomics by a CPU and by a NIC are not atomic against each other, so a region takes one kind. In a
     * runtime with a NIC, that is the NIC's; this flag gives them to shm, tcp and efa channels instead.
     */
    PEAL_CPU_ATOMICS = 1 << 5,

    /* Each of the rest is refused, by name, unless every domain of the region has it. */

    /** The NIC's writes may reach the memory in any order. A completion still means that all have. */
    PEAL_RELAXED_ORDERING = 1 << 6,
    /** Pages are not pinned, and the NIC faults them in as it goes. See peal_prefetch(). */
    PEAL_ON_DEMAND = 1 << 7,
    /**
     * For peal_register(), with a NULL address and a length of 0: the whole address space, on demand. A
     * slice's offset is then an address. Not for shm or tcp channels.
     */
    PEAL_IMPLICIT = 1 << 8,
    /** Remote rights with PEAL_IMPLICIT open all of the process's memory to peers, so they need this too. */
    PEAL_EXPOSE_ADDRESS_SPACE = 1 << 9,
    /** The address is a GPU's, which the CPU cannot use, as shm and tcp would. It needs PEAL_GPU_DIRECT. */
    PEAL_GPU_MEMORY = 1 << 10,
    /** Its slices can be opened by peal_window_open(). Not with PEAL_READ_ONLY, nor for a dmabuf. */
    PEAL_WINDOWS = 1 << 11,
};

/**
 * Says why this thread's last failed call failed: what, on what, and what to do about it. Calls fail
 * with a negative errno. The text lasts until the thread's next failure.
 *
 * Threads: any.
 */
PEAL_API const char *peal_error(void);

/** Explains the status of a completion or a channel. The text is static. Threads: any. */
PEAL_API const char *peal_status_text(int status);

/** Names a provider: "auto", "shm", "verbs", "mlx5", "tcp" or "efa". Threads: any. */
PEAL_API const char *peal_provider_name(enum peal_provider provider);

#endif
