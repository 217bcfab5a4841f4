/* Channels: their options, connecting in two steps, and ending them. Include <peal.h>. */
#ifndef PEAL_CHANNEL_H
#define PEAL_CHANNEL_H

#include <peal/runtime.h>
#include <peal/submit.h>

/** No encoded endpoint is longer. */
#define PEAL_ENDPOINT_MAX 256
/** The most private data that a request or its answer carries, on every kind of address. */
#define PEAL_PRIVATE_MAX 32

enum peal_channel_flags {
    /** The application posts the receives, although the channel has a queue or a handler. */
    PEAL_OWN_RECEIVES = 1 << 0,
    /** For peal_prepare(): use shm although the runtime has a NIC. */
    PEAL_SAME_HOST = 1 << 1,
    /**
     * Its messages arrive in the buffers that its poller's channels share: see `pool_buffers`. Plain peers
     * have a pool of their own. Nothing can slow one of them alone, so a message that finds `receive_depth`
     * of its channel's messages unreleased ends that channel with -EOVERFLOW.
     */
    PEAL_SHARED_POOL = 1 << 2,
    /**
     * For cm://: the peer is a plain rdma_cm program, so no credits, no heartbeat and no framing. For
     * peal_prepare() with PEAL_SHARED_POOL: peal_handshake_verbs() will follow.
     */
    PEAL_PLAIN_PEER = 1 << 3,
    /**
     * For peal_prepare() on a NIC: a UC queue pair, for peal_handshake_verbs(). It has sends and writes, and
     * nobody is told if one is lost.
     */
    PEAL_UNRELIABLE = 1 << 4,
    /**
     * For peal_prepare() on a NIC: a UD queue pair, which is ready at once and has no handshake. It has only
     * sends, of up to the MTU: each names its peer in `to`, and nobody is told if one is lost. It needs a
     * queue or a handler, whose messages have a `source`. Its buffers hold at least 4,096 bytes.
     */
    PEAL_DATAGRAMS = 1 << 5,
};

/**
 * Name a queue or a handler, and the channel's events go there: the runtime then posts its receives, and
 * messages arrive as PEAL_MESSAGE. With neither it has no events, and the application posts the receives.
 * The depths, the buffers and `transport` default to the runtime's, and those to the values shown.
 */
struct peal_channel_options {
    uint32_t size;
    uint32_t flags; /**< From enum peal_channel_flags. */
    struct peal_queue *queue;
    peal_handler *handler;
    void *context; /**< For the handler. */
    uint64_t tag;  /**< For the events. */
    /** Default: that of a local `queue`, else one that this thread steps, else the least loaded. */
    uint32_t poller;
    uint32_t send_depth;    /**< Requests with the provider at once; the rest wait in the backlog (128). */
    uint32_t receive_depth; /**< Receives posted at once, and the number of the runtime's buffers (64). */
    uint32_t receive_size;  /**< Of each of those buffers (4,096). The peer refuses to send more. */
    uint32_t domain;        /**< On a NIC (1; on cm://, the first that is on the route). */
    uint32_t reserved;      /**< Zero. */
    struct peal_transport transport;
    /** For connecting, accepting and listening: copied, and read by the peer with peal_private_data(). */
    const void *private_data;
    size_t private_length; /**< At most PEAL_PRIVATE_MAX; with PEAL_PLAIN_PEER, see connect.h. */
    /** For the handshake, and for a request to wait at a listener (the runtime's `connect_timeout_ns`). */
    int64_t timeout_ns;
    /** For listening on shm://: who else may connect. Names or numbers, with commas. */
    const char *admit_users;
    const char *admit_groups;
    /** For connecting to shm://: whose listener is meant, by name or number (this process's user). */
    const char *peer_user;
    /**
     * In each of the runtime's buffers, the byte at `receive_header` (0) is aligned to `receive_alignment`
     * (64): a power of two up to 4,096. So the data behind a message's header can go to O_DIRECT I/O.
     */
    uint32_t receive_alignment;
    uint32_t receive_header;
    /** With PEAL_DATAGRAMS: only datagrams with this Q_Key arrive. Under 2^31 (0x01234567, rdma_cm's). */
    uint32_t qkey;
    uint32_t reserved_end; /**< Zero. */
};

#define PEAL_CHANNEL_OPTIONS(...) \
    (&(const struct peal_channel_options){.size = sizeof(struct peal_channel_options), __VA_ARGS__})

/**
 * Makes an unconnected channel, for users who have a side channel: exchange peal_endpoint() with the peer,
 * then call peal_handshake(). Operations submitted meanwhile wait. Returns 0, or a negative errno.
 *
 * Threads: any but a handler.
 */
PEAL_API int peal_prepare(struct peal_runtime *runtime, const struct peal_channel_options *options,
                          struct peal_channel *channel);

/** Encodes a channel's endpoint. Returns its length, -ENOSPC or -ENOTCONN. Threads: any. */
PEAL_API int peal_endpoint(struct peal_runtime *runtime, struct peal_channel channel, void *endpoint,
                           size_t capacity);

/**
 * Connects a prepared channel to the peer's endpoint. A NIC retries a peer that is not ready a second
 * later, and soon gives up, so let both ends return from this call before either flushes work. On RoCE the
 * call waits for the peer's MAC address, and gives -ETIMEDOUT after the channel's `timeout_ns`.
 *
 * On a NIC, the channel probes its peer whenever it has been idle for a quarter of `peer_timeout_ns`, and
 * ends with -ETIMEDOUT if the peer has closed or died. A peer that has yet to be heard from is first given
 * the channel's `timeout_ns` to make its own call.
 *
 * Returns 0, or a negative errno. An endpoint that is damaged or does not suit leaves the channel prepared.
 *
 * Threads: any but a handler.
 */
PEAL_API int peal_handshake(struct peal_runtime *runtime, struct peal_channel channel, const void *endpoint,
                            size_t length);

/** A queue pair, as plain verbs programs tell each other. */
struct peal_verbs_endpoint {
    uint32_t size;
    uint32_t qp_number;
    uint32_t psn;
    uint32_t mtu;        /**< In bytes. For a peer, 0 means the same as ours. */
    uint32_t read_depth; /**< Reads and atomics that it serves at once. For a peer, 0 means 1. */
    uint32_t lid;        /**< InfiniBand. */
    uint8_t gid[16];     /**< RoCE. */
};

/** Describes a channel's queue pair for a plain verbs peer. Returns 0, -EINVAL or -ENOTCONN. Threads: any. */
PEAL_API int peal_endpoint_verbs(struct peal_runtime *runtime, struct peal_channel channel,
                                 struct peal_verbs_endpoint *endpoint);

/**
 * As peal_handshake(), with a plain verbs peer. The channel has no credits and adds nothing to the wire.
 *
 * Threads: any but a handler.
 */
PEAL_API int peal_handshake_verbs(struct peal_runtime *runtime, struct peal_channel channel,
                                  const struct peal_verbs_endpoint *endpoint);

/**
 * Ends a channel, without waiting. New operations are refused at once, and messages that have arrived are
 * still delivered. Accepted sends, writes, reads and atomics get `drain_ns` to be flushed and to finish. If
 * they all do, PEAL_CLOSED has the status 0, and the peer's has -ESHUTDOWN. Otherwise the rest fail with
 * -ECANCELED, which is then the status of PEAL_CLOSED too, and the peer's has -ECONNRESET.
 *
 * A channel that ends for any other reason needs no such call.
 *
 * Returns 0, or -ENOTCONN if it was ending already.
 *
 * Threads: any.
 */
PEAL_API int peal_disconnect(struct peal_runtime *runtime, struct peal_channel channel, int64_t drain_ns);

/**
 * Starts moving a channel to another poller, by its number, and does not wait. Any thread may go on
 * submitting, and nothing is lost or reordered. The channel's events go to the same queue as before, or to
 * its handler on the new poller. The move is over when peal_channel_info() gives a `moving_to` of 0.
 *
 * Except on shm, the channel moves by replacing its connection. So it needs a `resume_timeout_ns`, and both
 * ends get PEAL_INTERRUPTED and PEAL_RESUMED. If the peer does not listen within that time, the channel
 * stays.
 *
 * Returns 0, also if the channel is on that poller already. Otherwise the channel goes on where it is:
 * -EOPNOTSUPP if it cannot move, as with no `resume_timeout_ns`; -ENOSPC if that poller's shared pool is
 * full; -EBUSY if it is moving; -EINVAL if there is no such poller, or a direct one whose queue is not open;
 * -EHOSTUNREACH if its own listener is closed; -ENOTCONN; or -ENOMEM.
 *
 * Threads: any but a handler.
 */
PEAL_API int peal_move(struct peal_runtime *runtime, struct peal_channel channel, uint32_t poller);

enum peal_channel_state {
    PEAL_CHANNEL_PREPARED = 1,
    PEAL_CHANNEL_CONNECTED,
    PEAL_CHANNEL_CLOSING,
    PEAL_CHANNEL_CLOSED,      /**< Its queue pair is gone, and the device holds none of its buffers. */
    PEAL_CHANNEL_INTERRUPTED, /**< It is replacing its connection: see `resume_timeout_ns`. */
};

struct peal_channel_info {
    uint32_t size;
    enum peal_channel_state state;
    int32_t status; /**< The first cause of its end, as in PEAL_CLOSED. */
    enum peal_provider provider;
    uint32_t poller;
    uint32_t blueflame;  /**< 1 if a lone request is written straight to the NIC. */
    uint32_t mtu;        /**< As agreed; 0 on shm and tcp. */
    uint32_t read_depth; /**< Reads and atomics in flight at once, as agreed. */
    uint32_t max_inline; /**< Copies up to this size travel inside their work request. */
    uint32_t max_slices; /**< In a send. */
    uint64_t max_send;   /**< The largest send: the port's limit, or the size of the peer's buffers. */
    /* Counters of its send queue, as in struct peal_poller_info. */
    uint64_t work_requests;
    uint64_t doorbells;
    uint64_t cqes;
    uint32_t domain; /**< 0 on shm and tcp. */
    uint32_t gid_index;
    uint32_t max_receive_slices;
    uint32_t masked_atomic_sizes; /**< Those of 8, 16 and 32 bytes that work, or-ed together. */
    /**
     * How many of its messages, sends and writes with immediate data, the peer's application has certainly
     * been handed. They are the first so many. It never falls, and is final with PEAL_CLOSED.
     */
    uint64_t position;
    /** The device's own code for the cause in `status`, which its vendor's support asks for; or 0. */
    uint32_t vendor_syndrome;
    uint32_t resumes; /**< How often it has resumed. */
    /** With `rails`, the PEAL_DOMAIN_BIT() of each that is up. `domain` is the rail of its short operations.
     */
    uint32_t rails;
    uint32_t moving_to; /**< The poller that peal_move() has named, until that move is over; or 0. */
};

/**
 * Describes a channel. One that has ended can be described until its slot is reused, which is done oldest
 * first. Returns 0, -EINVAL or -ENOTCONN.
 *
 * Threads: any.
 */
PEAL_API int peal_channel_info(struct peal_runtime *runtime, struct peal_channel channel,
                               struct peal_channel_info *info);

/**
 * Reads a channel's lag, backlog and credits, with no lock and no system call. They are read one after
 * another, so they may be a few operations apart. Returns 0; -EINVAL; or -ENOTCONN once it has begun to end.
 *
 * Threads: any.
 */
PEAL_API int peal_channel_flow(struct peal_runtime *runtime, struct peal_channel channel,
                               struct peal_flow *flow);

#endif
