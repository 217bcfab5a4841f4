/*
 * A channel: one connection's work queues, backlogs and credits. The channel's poller owns it. Other threads
 * read only the fields that say so, and send the poller commands.
 */
#pragma once

#include "pollers/state/commands.h"
#include "pollers/state/poller.h"

enum phase {
    PHASE_PREPARED,
    PHASE_RUNNING,
    PHASE_DRAINING,    /* closed at this end, and still posting accepted operations */
    PHASE_INTERRUPTED, /* accepting operations, while its connection is replaced */
    PHASE_STOPPED,     /* posting no more; the device may still hold buffers */
    PHASE_DRAINED,     /* waiting for the control thread to destroy the connection */
    PHASE_FINISHED,    /* all has completed; waiting for the application to release buffers */
};

/* Why a channel is in its poller's `active` list. */
enum activity {
    ACTIVE_NOT,
    ACTIVE_FOR_DOORBELL, /* requests are written, and there is nothing else to do */
    ACTIVE_FOR_ANYTHING,
};

/* What a stalled channel waits for. */
enum stall {
    STALL_CREDIT = 1 << 0,    /* a credit that comes as an RDMA write, which raises no event */
    STALL_BUFFER = 1 << 1,    /* a buffer from the shared pool */
    STALL_WATCHED = 1 << 2,   /* any credit, which a queue has asked to be told of */
    STALL_ROOM = 1 << 3,      /* room in the local queue: the handler has postponed a message */
    STALL_PAUSE = 1 << 4,     /* its connection to come to rest, since one of its ends is to move */
    STALL_CREDIT_QP = 1 << 5, /* its QP for credits, to connect or to finish a write */
};

enum pause {
    PAUSE_NONE,
    PAUSE_FINISHING, /* posting no more, with requests in flight */
    PAUSE_AT_REST,   /* and the control thread has been told so */
};

/* What the handshake agreed. Written before COMMAND_START, and constant afterwards. */
struct terms {
    uint8_t type; /* the connection's */
    bool has_credits;
    bool takes_split_lengths;
    bool has_pool;      /* the peer lends its credits, and takes idle ones back */
    bool has_credit_qp; /* the peer's own QP takes no writes, so credit updates go to another */
    bool settles;       /* posting waits for COMMAND_SETTLED */
    uint32_t masked_sizes;
    uint32_t access; /* the rights that the peer lets this channel use */
    uint32_t credits;
    uint32_t mtu;
    uint32_t read_depth;
    uint64_t max_message;
    int64_t patience_ns; /* by when the peer has given up on a message that makes no progress */
    int64_t peer_due_ns; /* when a prepared channel's peer must have made its handshake */
};

enum {
    PIECES_MAX = 8, /* of split operations, that a channel has in flight */
};

enum {
    TAKEN_KNOWN = 1 << 23,
};

/* Indexes into a channel's `requests`, counted from the end of its buffers. */
enum {
    EVENT_OPENING_SLOT,
    EVENT_CLOSED_SLOT,
    EVENT_INTERRUPTED_SLOT,
    EVENT_RESUMED_SLOT,
    EVENT_SLOTS,
};

/* A channel's part in a shared pool. The poller's. */
struct pool_share {
    struct fifo idle;   /* the channel's receive requests that have no buffer */
    uint32_t taken;     /* buffers: see pool.h */
    uint32_t window;    /* how many credits the peer should hold */
    uint32_t lap_start; /* `receives.retired` when the window was last sized */
    int64_t lap_start_ns;
    uint32_t reclaimed; /* the peer's written count of forfeits, as last acted on */
    uint32_t voided;    /* receives that were retired for a forfeit, and not for a message */
    bool is_over;       /* the QP will take no more from the SRQ */
};

/* Operations that a handler submitted together, and that were refused with -EAGAIN. */
struct refusal {
    uint64_t channel; /* of the operation that found no room; 0 if there is none */
    uint32_t kind;
    uint32_t alike; /* how many of the operations count against that channel's cap */
    uint32_t all;
    uint32_t handed;     /* `handed.count` at the time, which identifies the message */
    uint32_t copy_bytes; /* that the operation lacked in the copy space; or 0 */
};

struct channel_counters {
    _Atomic uint64_t work_requests;
    _Atomic uint64_t doorbells;
    _Atomic uint64_t cqes;
};

/* A UD channel's `max_send`. Taken as signed, it turns every send off the usual path at no cost to others. */
#define SENDS_NEED_ADDRESS UINT64_MAX
/* In the `place` of a UC or UD channel. No queue has it with UD, since the calls that set it are refused. */
#define PLACE_UNRELIABLE (UINT32_C(1) << 7)
/* In the `place` of a channel whose device or provider has no send with invalidate. */
#define PLACE_NO_INVALIDATE (UINT32_C(1) << 6)
/* In that of a channel with an `outage`, whose calls are not those of its provider's other channels. */
#define PLACE_RESUMABLE (UINT32_C(1) << 5)
/* In that of a channel whose poller copies each message from a pool to the application's receive. */
#define PLACE_FILLS_RECEIVES (UINT32_C(1) << 4)
#define PLACE_POLLER_SHIFT 8
#define PLACE_BESIDE_POLLER ((UINT32_C(1) << PLACE_POLLER_SHIFT) - 1)

struct channel {
    /* Read by submitting threads without a lock. The slot can be reused meanwhile, so they check the id. */
    struct slot slot;
    _Atomic uint32_t poller_index;
    _Atomic uint32_t place;         /* poller index, provider and the bits above, for one comparison */
    _Atomic uint64_t domain_bit;    /* of a region's `usable_in` */
    _Atomic uint16_t max_slices[2]; /* of a send, and of a receive */
    _Atomic uint32_t buffer_count;  /* buffers that the runtime posts; 0 if the application does */
    _Atomic uint32_t key_rights;    /* as a remote's `rights`, for peal_remote_of(); 0 until the handshake */
    _Atomic uint64_t max_send;
    /* Its keyed_remote_bits() if every copied write takes one work request, until it begins to end; or 0. */
    _Atomic uint32_t copy_remote_bits;
    _Atomic uint32_t masked_sizes;
    _Atomic uint32_t window_turn_mask; /* 0 without windows */
    _Atomic uint32_t max_datagram;     /* 0 unless the channel is UD */
    struct request *requests; /* buffers, then events; the queue that takes them owns their records */

    /*
     * The poller writes these, and the peer's NIC the inbound words. Any thread reads: see channel_credits().
     */
    CACHE_ALIGNED struct credit_words words;
    CACHE_ALIGNED _Atomic uint32_t send_room; /* send queue depth; 0 if backlogged or unable to post */
    _Atomic uint32_t credit_limit; /* receives that the peer is known to have posted, from COUNTER_ORIGIN */
    _Atomic uint32_t credits_used;
    _Atomic uint32_t flow_readers; /* threads inside channel_read_flow(), which write it; never reset */

    struct connection connection;
    struct fifo_node *oldest_send; /* a list of the requests from `sends.retired` to `sends.queued` */
    struct fifo_node **send_link;  /* where the next one goes */
    uint32_t send_end;             /* `send_room` past `sends.retired`, or less */
    struct share *local_share;     /* in the poller's local queue */
    struct poller *poller;
    const struct path *path;
    uint32_t credit_cost; /* 1; or 0 if the peer sends no credits */
    uint8_t phase;
    uint8_t activity;
    uint8_t stalls;          /* enum stall; not 0 while in the poller's `stalled` list */
    uint16_t handlers_route; /* for operations that a handler submits to this channel */
    /* Where a poll may hand messages directly: ROUTE_LOCAL or ROUTE_HANDLER. ROUTE_RING if to neither. */
    uint8_t straight_route;
    bool may_post;
    bool credit_in_flight;
    bool credit_is_due;  /* a credit update waits for room, or for the previous one to finish */
    bool is_unannounced; /* the application has yet to be told of the channel */
    bool gives_credits;
    bool takes_plainly; /* a buffer that comes back is posted again: it has no pool, and has not finished */
    uint32_t unposted_limit; /* released buffers that may wait, to be posted in one batch */
    uint32_t domain;
    uint32_t max_sges;
    _Atomic uint32_t backlog_count; /* of the application's operations; any thread reads it */
    uint32_t traced;                /* unfinished requests with DUTY_TRACE */
    uint64_t max_message;
    int64_t send_limit; /* `max_send`, again: sends from before the handshake were not checked */
    struct fifo backlog;
    struct fifo receive_backlog;
    struct fifo_node active_node;
    struct channel_counters counters;
    peal_handler *handler;
    void *context;
    struct pool *pool; /* NULL unless the channel uses a shared pool */

    struct pool_share pool_share;
    uint32_t send_depth;
    uint32_t receive_depth;
    struct fifo_node stalled_node;
    bool has_events;       /* a queue or a handler takes its messages and events */
    bool is_muted;         /* the poller's local queue, which took the events, was closed */
    bool is_tentative;     /* see struct channel_setup */
    bool has_opening;      /* PEAL_ACCEPTED or PEAL_CONNECTED is to be its first event */
    bool starts_itself;    /* the control thread makes the handshake, not the application */
    bool drain_waits;      /* told to drain before COMMAND_START, or while interrupted */
    bool drops_operations; /* operations were unfinished when the channel stopped */
    uint32_t returned;     /* how many of `requests` are back for good */
    struct request credit; /* for a credit update that has a CQE, or a NOP */

    /* See signals.c. */
    uint32_t unrung_flags;        /* OP_QUIET, or 0 if the next doorbell needs a CQE */
    _Atomic uint32_t unsignalled; /* requests rung since the last signalled one */
    /* The poller's unsignalled requests must number less than a limit, for this channel to add to them. */
    uint32_t unsignalled_max;
    uint32_t unsignalled_limit; /* lowered by each small queue that has a request among them */
    struct list unsignalled_node;
    bool credit_is_nop;    /* `credit` is in flight, and stands for a NOP */
    uint8_t quiet_credits; /* credit updates in flight that needed no CQE. Each has one of the `pieces` */
    bool has_failed_send;
    bool uses_credit_qp; /* `terms.has_credit_qp`, away from the control thread's cache lines */
    bool credit_qp_is_busy;

    /* Credits given back to the peer's pool. They count as used. */
    bool forfeit_is_due;
    uint32_t forfeited;
    uint32_t used_before_forfeits; /* `credits_used` around the last run of forfeits with no send between */
    uint32_t used_after_forfeits;

    /* A message that the handler has postponed, the events behind it, and the handler's last refusal. */
    struct fifo postponed;
    struct refusal refusal;

    /* Splitting. The pieces are a ring, and are over in the order in which they were made. */
    uint64_t split_bytes; /* of the backlog's first operation, that are in pieces already */
    uint32_t pieces_made;
    uint32_t pieces_over;
    bool has_told_length;
    uint64_t length_taken;  /* the inbound word as last read, so that no change is missed between checks */
    struct sge *piece_sges; /* `max_sges` for each piece */
    struct request *pieces;

    struct outage *outage; /* NULL without a resume_timeout; constant */
    struct rails *rails;   /* NULL without several; constant */
    struct rail *rail;     /* NULL unless this is the lane of another channel; set before it starts */

    /* See pollers/move/. */
    struct completion_source *destination; /* of the poller that it is to move to, until it leaves; or NULL */
    struct move *move;                     /* while it is between pollers */
    uint8_t pause;

    CACHE_ALIGNED struct handed handed;

    /* Shared with the control thread. */
    CACHE_ALIGNED struct mailbox_flags commands;
    struct mailbox_flags control_events;
    struct mailbox unimports;
    struct mailbox unimported;
    struct terms terms;
    _Atomic(struct completion_source *) commanded_destination;
    _Atomic int32_t commanded_cause;
    _Atomic int32_t cause;
    _Atomic uint32_t vendor_syndrome; /* of the CQE that gave the cause */
    /*
     * Where a send can succeed after its receiver has stopped, a goodbye says how many receives were used.
     * These are the low bits of this end's count and of the peer's, with TAKEN_KNOWN; or 0.
     */
    _Atomic uint32_t taken;
    _Atomic uint32_t taken_by_peer;
    _Atomic uint32_t resumes;
    _Atomic uint32_t source_domain; /* outlives the source, which may close before the handle is stale */
    _Atomic uint32_t rails_up;      /* a bit for each domain whose lane has carried a request */
    _Atomic uint64_t position;      /* the highest that any thread has read */
    struct look {
        uint64_t told;
        uint64_t forfeits;
        uint64_t doorbells;
        uint32_t used;
    } last_look; /* what channel_upkeep() saw at the last heartbeat */
    void *owner; /* the runtime's */
    void *memory;
    size_t memory_bytes;
    struct ibv_mr *buffers_mr;
};

INLINE struct channel *channel_at(const struct poller_set *set, uint64_t id)
{
    return table_at(&set->channels, id, sizeof(struct channel));
}

INLINE struct request *channel_event(const struct channel *channel, uint32_t slot)
{
    return &channel->requests[load_relaxed(&channel->buffer_count) + slot];
}

/* The name by which providers know a channel: 16 bits of its generation above its slot. */
INLINE uint32_t address_of(uint64_t id)
{
    return (uint32_t)(id >> 32 << 16) | id_index(id);
}
