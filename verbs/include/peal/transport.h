/* How a connection behaves on a NIC. Include <peal.h>. */
#ifndef PEAL_TRANSPORT_H
#define PEAL_TRANSPORT_H

#include <peal/base.h>

/** In option structs 0 takes the default. Where 0 is a value too, this is how to ask for it. */
#define PEAL_ZERO UINT32_MAX
/** For a number that may be 0 and is meant as it stands. */
#define PEAL_EXACTLY(number) ((number) ? (uint32_t)(number) : PEAL_ZERO)

/** The most rails of a channel. */
#define PEAL_RAILS_MAX 8

enum peal_signal {
    PEAL_SIGNAL_DEFAULT,
    PEAL_SIGNAL_BATCH, /**< At most one CQE for each doorbell. */
    PEAL_SIGNAL_ALL,   /**< One for each request: slower, but each then has its own timestamp. */
};

enum peal_qp_type {
    PEAL_QP_DEFAULT,
    PEAL_QP_RC, /**< A queue pair for each channel. */
    /**
     * On mlx5: a poller's channels share at most 33 queue pairs, and a pool, as with PEAL_SHARED_POOL. Both
     * ends need it. It excludes plain peers, cm://, rails, windows and PEAL_INVALIDATE. The settings of the
     * path and of retries must be those of the poller's first such channel, and `access` must be all.
     */
    PEAL_QP_DC,
};

/**
 * A runtime has one of these for its channels, and a channel may override any field. A value that the device
 * cannot honour is refused. shm heeds `send_sge`, `receive_sge`, `access` and `settle_ns`, and ignores the
 * rest, so that one configuration serves both kinds of address. tcp and efa ignore those that only tune RC.
 */
struct peal_transport {
    uint32_t gid_index; /**< Default: the GID most likely to reach the peer. */
    uint32_t send_sge;  /**< Slices in a send; longer writes and reads are split (the device's, up to 16). */
    uint32_t receive_sge; /**< Slices in a receive (likewise). */
    uint32_t inline_size; /**< Copies up to this size travel in the work request (the device's, up to 220). */
    enum peal_signal signal;
    /**
     * The most that the peer may do over this channel, of PEAL_REMOTE_READ, _WRITE and _ATOMIC; a region must
     * still have the right (all three). On InfiniBand and RoCE the device enforces it. Without
     * PEAL_REMOTE_WRITE, each end there takes a second queue pair for credits, and a peer of release 0.1 is
     * refused.
     */
    uint32_t access;
    uint32_t path_mtu;    /**< 256 to 4,096 bytes (the port's active MTU). The smaller end's is used. */
    uint32_t retry_count; /**< 0 to 7 (6). On some devices 7 never gives up. */
    /** 0 to 7, which is endless (7). A page fault at the peer takes retries too. */
    uint32_t rnr_retry_count;
    /** Reads and atomics in flight, if the peer serves as many (the device's, up to 16). */
    uint32_t read_depth;
    uint32_t responder_depth; /**< Reads and atomics served at once (likewise). */
    uint32_t pkey_index;      /**< (0; or a full member's entry, if only that reaches the peer.) */
    uint32_t send_psn;        /**< The first packet's number (random, or the peer's `receive_psn`). */
    uint32_t receive_psn;     /**< The number of the first packet expected (the peer's). */
    uint32_t service_level;   /**< 0 to 15 (the peer's, or 0). */
    uint32_t traffic_class;   /**< 0 to 255: DSCP times 4 (the peer's, or else the host's). */
    /** Rounded up to 4,096 times a power of two (the longest of which 7 fit `peer_timeout_ns`: 1.07 s). */
    int64_t ack_timeout_ns;
    int64_t min_rnr_timer_ns; /**< Rounded up to a step from 10 us to 655.36 ms (640 us). */
    int64_t settle_ns; /**< A wait between the handshake and the first transmission (none; -1 is none). */
    /**
     * How long a channel may take to replace a connection that it has lost (none: it ends; -1 is none). Both
     * ends need one, and an rdma:// or tcp:// address whose listener stays open. The channel has no windows.
     */
    int64_t resume_timeout_ns;
    enum peal_qp_type qp_type; /**< Of a reliable channel (RC). UC and UD promise less, and so are flags. */
    /**
     * With 2 to PEAL_RAILS_MAX, a channel has a connection in each of the domains from 1 to this, and stripes
     * long reads and writes over them (1). Both ends need the same, and an rdma:// address. The channel
     * resumes, by default for three times `peer_timeout_ns`. Its regions must be in all those domains.
     */
    uint32_t rails;
    uint32_t reserved[12];
};

/** A UD queue pair, to which a datagram goes or from which it came. It is only a value. */
struct peal_datagram_address {
    uint8_t gid[16]; /**< On InfiniBand, zeroes will do within a subnet that needs no GRH. */
    uint32_t qp_number;
    uint32_t qkey;     /**< The Q_Key that it takes; 0 for the same as the sending channel's. */
    uint32_t lid;      /**< InfiniBand; 0 on RoCE. */
    uint32_t reserved; /**< Zero. */
};

#endif
