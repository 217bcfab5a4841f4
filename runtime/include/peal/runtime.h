/*
 * Runtimes, their pollers and their queues. Include <peal.h>.
 *
 * In option structs zero means the default, and so does a NULL pointer to one. Option and result structs
 * begin with their size, so that they can grow: set it to sizeof the struct, as the macros here do. The
 * macros are for C: in C++, use <peal.hpp>, or zero the struct and set its size.
 */
#ifndef PEAL_RUNTIME_H
#define PEAL_RUNTIME_H

#include <peal/completion.h>
#include <peal/transport.h>

/** Pollers, regions, channels and a control thread. A process may have several. */
struct peal_runtime;

/** What a poller or a waiting thread does when there is no work. */
enum peal_idle {
    PEAL_IDLE_DEFAULT,  /**< For a runtime, adaptive; for a queue, as its runtime. */
    PEAL_IDLE_ADAPTIVE, /**< Spin for `spin_ns`, then sleep. Costs a fence per batch published to it. */
    PEAL_IDLE_SPIN,     /**< Never sleep. The fastest, given a core to itself. */
};

enum peal_config_flags {
    PEAL_NO_BLUEFLAME = 1 << 0, /**< mlx5: ring the plain doorbell for a lone request too. */
    PEAL_EXTENDED_CQ = 1 << 1,  /**< Use extended completion queues. */
    PEAL_TIMESTAMPS = 1 << 2,   /**< Give completions a `timestamp_ns`. It implies PEAL_EXTENDED_CQ. */
    PEAL_GPU_DIRECT = 1 << 3, /**< Allow PEAL_GPU_MEMORY, and refuse to open a device that cannot reach it. */
};

/**
 * How to set a runtime up. Pollers are numbered from 1, the ring pollers first. With none asked for, there
 * is one ring poller.
 */
struct peal_config {
    uint32_t size;
    uint32_t flags;              /**< From enum peal_config_flags. */
    enum peal_provider provider; /**< For rdma:// and prepared channels. shm and tcp open no NIC. */
    enum peal_idle idle;
    /**
     * A name or pattern, nic:NAME, cpu:NUMA_NODE, gpu:ORDINAL or a PCI address; or several, with commas
     * between, which become domains 1, 2 and so on. Default: an active NIC nearest to the calling thread.
     * With PEAL_PROVIDER_TCP, the network interface on which prepared channels are reached.
     */
    const char *device;
    const char *device_key; /**< Spreads processes among equally near NICs: one key always picks the same. */
    const char *cpus;       /**< A list such as "2-3,8": one ring poller is pinned to each. */
    int64_t spin_ns;        /**< How long an adaptive party spins before it sleeps (50 microseconds). */
    int64_t connect_timeout_ns; /**< For connecting, accepting and importing (10 seconds). */
    int64_t close_timeout_ns;   /**< How long a closing channel waits for its device (1 second). */
    int64_t peer_timeout_ns;    /**< How long a peer may show no life before its channels end (10 seconds). */

    uint32_t port;           /**< Of each device. Default: the first that is active. */
    uint32_t ring_pollers;   /**< Without `cpus`: how many, on cores that peal picks near the NIC. */
    uint32_t direct_pollers; /**< Pollers without a thread, each stepped by the holder of its queue. */
    uint32_t queue_depth;    /**< Of each poller's local queue, and the default of the others (1,024). */
    uint32_t channel_cap;    /**< Likewise: see struct peal_queue_options (a quarter of the depth). */
    uint32_t max_channels;   /**< 8,192; at most 65,535. */
    uint32_t max_regions;    /**< Of regions and grants, and of remotes (16,384). */
    uint32_t cq_entries;     /**< Of each completion queue (4,095, doubling with each that a poller adds). */
    uint32_t pool_buffers;   /**< In each poller's shared pool (4,096). */
    uint32_t pool_channels;  /**< That may share it; each is sure of one buffer (half of them). */
    uint32_t max_sge;        /**< Lowers every device's limit on slices in a request, for tests. */

    /* The defaults of its channels: see struct peal_channel_options. */
    uint32_t send_depth;
    uint32_t receive_depth;
    uint32_t receive_size;
    struct peal_transport transport;

    /** A file with a secret that every peer must prove it holds before it learns a queue pair or a key. */
    const char *secret_file;
    uint32_t max_tasks; /**< Of each poller (16,384). */
    uint32_t reserved;  /**< Zero. */

    /* More defaults of its channels. */
    uint32_t receive_alignment;
    uint32_t receive_header;
};

/* clang-format off */
#define PEAL_CONFIG_INIT {.size = sizeof(struct peal_config)}
/* clang-format on */
#define PEAL_CONFIG(...) (&(const struct peal_config){.size = sizeof(struct peal_config), __VA_ARGS__})

/**
 * Opens the device, and starts the pollers and the control thread. Returns 0, or a negative errno.
 *
 * Threads: any but a handler.
 */
PEAL_API int peal_open(const struct peal_config *config, struct peal_runtime **runtime);

/**
 * Ends a runtime and all that it has: listeners, channels, queues and regions. Accepted operations, flushed
 * or not, get `close_timeout_ns` to finish. To learn whether they did, call peal_shutdown() instead. In a
 * handler it does nothing, and peal_error() says so.
 *
 * Threads: any but a handler, while no other is using the runtime.
 */
PEAL_API void peal_close(struct peal_runtime *runtime);

/**
 * As peal_close(), with `drain_ns` for operations to finish, and a result. Returns 0; -EIO if a
 * device refused to end a registration, whose memory must be kept; or else -ECANCELED if a channel ended with
 * operations unfinished, whose peer then sees -ECONNRESET. In each case the runtime is gone. Any other error
 * leaves it as it was.
 *
 * Threads: any but a handler, while no other is using the runtime.
 */
PEAL_API int peal_shutdown(struct peal_runtime *runtime, int64_t drain_ns);

enum peal_queue_flags {
    PEAL_NOTIFY_ROOM = 1 << 0, /**< After -EAGAIN, deliver one PEAL_ROOM when room has returned. */
    PEAL_WITH_RINGS = 1 << 1,  /**< Never take a direct poller's local queue by default. */
};

struct peal_queue_options {
    uint32_t size;
    uint32_t flags; /**< From enum peal_queue_flags. */
    /**
     * A direct poller, whose local queue this is to be. Default: a queue with rings, except that in a
     * runtime of direct pollers only, the first whose queue nobody holds.
     */
    uint32_t poller;
    /**
     * Operations submitted and not yet reaped. A local queue's is the runtime's. When stalled channels fill
     * it, there is a reserve of half as many again for channels whose peers keep up.
     */
    uint32_t depth;
    /** Of them, one channel's sends; and its receives (the runtime's, or a quarter). */
    uint32_t channel_cap;
    enum peal_idle idle; /**< A local queue's is the runtime's. */
};

#define PEAL_QUEUE_OPTIONS(...) \
    (&(const struct peal_queue_options){.size = sizeof(struct peal_queue_options), __VA_ARGS__})

/**
 * Opens a queue. It reaches the channels of every poller. A direct poller's local queue belongs to the
 * thread that opened it: that thread steps the poller when it reaps, waits or makes a blocking call.
 *
 * If several closed queues are yet to be freed, it first waits for that, for up to 50 ms.
 *
 * Returns 0, or a negative errno: -EBUSY if the named poller's queue is held.
 *
 * Threads: any but a handler.
 */
PEAL_API int peal_queue_open(struct peal_runtime *runtime, const struct peal_queue_options *options,
                             struct peal_queue **queue);

/**
 * Flushes and closes a queue, without waiting. Its tickets are abandoned, the buffers that it holds are
 * released, and the channels and listeners that deliver to it are ended. In a handler it does nothing, and
 * peal_error() says so.
 *
 * Threads: the queue's, and never a handler.
 */
PEAL_API void peal_queue_close(struct peal_queue *queue);

/** What a runtime settled on. */
struct peal_runtime_info {
    uint32_t size;
    enum peal_provider provider; /**< Of rdma:// and prepared channels; shm or tcp without a NIC. */
    uint32_t pollers;
    uint32_t domains; /**< The highest number of an open domain: see <peal/domain.h>. 0 without a NIC. */
    uint32_t port;
    char device[64]; /**< Domain 1's; empty without a NIC. */
};

/** Describes a runtime. Returns 0, or -EINVAL. Threads: any. */
PEAL_API int peal_runtime_info(struct peal_runtime *runtime, struct peal_runtime_info *info);

#define PEAL_BATCH_BUCKETS 8

/** A poller's place and counters. They cover all its channels, past and present, and only ever grow. */
struct peal_poller_info {
    uint32_t size;
    int32_t cpu;            /**< Where its thread is pinned; -1 for a direct poller. */
    uint64_t work_requests; /**< Credit updates and the pieces of split operations count too. */
    uint64_t doorbells;
    uint64_t cqes; /**< On shm: times that one or more requests were retired. */
    uint64_t sleeps;
    uint64_t batches[PEAL_BATCH_BUCKETS]; /**< Doorbells for 1, 2-3, 4-7, ... 128 or more requests. */
    uint64_t operations;                  /**< Sends, writes, reads and atomics that it has taken. */
    uint64_t bytes;                       /**< Theirs. */
    uint64_t messages;                    /**< Receives that succeeded. */
    uint64_t message_bytes;
    uint64_t errors;       /**< Operations and receives of the application's that failed. */
    uint64_t full_queues;  /**< Operations for its channels that were refused with -EAGAIN. */
    uint64_t stale_events; /**< CQEs that it dropped, because their channel or their request was gone. */
    uint64_t busy_passes;
    uint64_t idle_passes;
    /**
     * Of those with work, with their handlers and any preemption. Unless it calls a handler, a pass that
     * is made by peal_reap() or peal_wait() may not be timed.
     */
    uint64_t longest_pass_ns;
};

/** Reads a poller's counters without disturbing it. Returns 0, or -EINVAL. Threads: any. */
PEAL_API int peal_poller_info(struct peal_runtime *runtime, uint32_t poller, struct peal_poller_info *info);

#endif
