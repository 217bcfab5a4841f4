/*
 * A channel: one connection's work queues, backlogs and credits. The channel's poller owns it. Other threads
 * read only the fields that say so, and send the poller commands.
 */
#ifndef PEAL_POLLERS_STATE_CHANNEL_H
#define PEAL_POLLERS_STATE_CHANNEL_H

#include "pollers/state/poller.h"

enum phase {
    PHASE_PREPARED,
    PHASE_RUNNING,
    PHASE_DRAINING, /* closed at this end, and still posting accepted operations */
    PHASE_STOPPED,  /* posting no more; the device may still hold buffers */
    PHASE_DRAINED,  /* waiting for the control thread to destroy the connection */
    PHASE_FINISHED, /* all has completed; waiting for the application to release buffers */
};

/* From other threads to the poller. channel_take_commands() sets the order of those that arrive together. */
enum command {
    COMMAND_START = 1 << 0,    /* `terms` are filled in */
    COMMAND_SETTLED = 1 << 1,  /* the delay before the first transmission is over */
    COMMAND_UNIMPORT = 1 << 2, /* see `unimports` */
    COMMAND_DRAIN = 1 << 3,
    COMMAND_FAIL = 1 << 4, /* with `commanded_cause`, once what the peer has sent is delivered */
    COMMAND_STOP = 1 << 5,
    COMMAND_GIVE_UP = 1 << 6,   /* wait no longer for the device to flush */
    COMMAND_LAST_WQE = 1 << 7,  /* the failed QP will take no more from the SRQ */
    COMMAND_TELL = 1 << 8,      /* send a credit update now, for the position that goes with it */
    COMMAND_FORFEIT = 1 << 9,   /* give all credits but one back to the peer's pool */
    COMMAND_RECLAIM = 1 << 10,  /* the peer has written that it forfeits credits */
    COMMAND_PROBE = 1 << 11,    /* find out whether the peer's QP is still there */
    COMMAND_SEARCH = 1 << 12,   /* search the SRQ for lost buffers */
    COMMAND_SIGNAL = 1 << 13,   /* get a CQE for the requests that asked for none */
    COMMAND_RESOLVED = 1 << 14, /* the address that was sought is back */
    COMMAND_FINISH = 1 << 15,   /* the connection is destroyed. No command may follow this */
};

/* From the poller to the control thread, in channel_control_take_events(). */
enum control_event {
    CONTROL_UNIMPORTED = 1 << 0, /* see `unimported` */
    CONTROL_DRAINING = 1 << 1,
    CONTROL_STOPPED = 1 << 2,
    CONTROL_DRAINED = 1 << 3,
    CONTROL_RELEASED = 1 << 4, /* no poller or queue will touch the channel again */
    CONTROL_SETTLING = 1 << 5,
    CONTROL_CONFIRMING = 1 << 6, /* told to stop, the channel drains briefly for want of a CQE */
    CONTROL_RESOLVE = 1 << 7,    /* make an address handle: see destinations.h */
    CONTROL_AGAIN = 1 << 8,      /* from the runtime to itself: handle the events that were put off */
};

/* Why a channel is in its poller's `active` list. */
enum activity {
    ACTIVE_NOT,
    ACTIVE_FOR_DOORBELL, /* requests are written, and there is nothing else to do */
    ACTIVE_FOR_ANYTHING,
};

/* What a stalled channel waits for. */
enum stall {
    STALL_CREDIT = 1 << 0,  /* a credit that comes as an RDMA write, which raises no event */
    STALL_BUFFER = 1 << 1,  /* a buffer from the shared pool */
    STALL_WATCHED = 1 << 2, /* any credit, which a queue has asked to be told of */
    STALL_ROOM = 1 << 3,    /* room in the local queue: the handler has postponed a message */
};

/* What the handshake agreed. Written before COMMAND_START, and constant afterwards. */
struct terms {
    uint8_t type; /* the connection's */
    bool has_credits;
    bool takes_split_lengths;
    bool has_pool; /* the peer lends its credits, and takes idle ones back */
    bool settles;  /* posting waits for COMMAND_SETTLED */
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

/* Indexes into a channel's `requests`, counted from the end of its buffers. */
enum {
    EVENT_OPENING_SLOT,
    EVENT_CLOSED_SLOT,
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

struct channel {
    /* Read by submitting threads without a lock. The slot can be reused meanwhile, so they check the id. */
    struct slot slot;
    _Atomic uint32_t poller_index;
    _Atomic uint32_t place; /* poller index, provider and PLACE_UNRELIABLE, for one comparison */
    _Atomic uint32_t domain_bit;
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
    bool drain_waits;      /* told to drain before COMMAND_START */
    bool drops_operations; /* operations were unfinished when the channel stopped */
    uint32_t returned;     /* how many of `requests` are back for good */
    struct request credit; /* for credit updates, of which one is in flight at most */

    /* See signals.c. */
    uint32_t unrung_flags;        /* OP_QUIET, or 0 if the next doorbell needs a CQE */
    _Atomic uint32_t unsignalled; /* requests rung since the last signalled one */
    /* The poller's unsignalled requests must number less than a limit, for this channel to add to them. */
    uint32_t unsignalled_max;
    uint32_t unsignalled_limit; /* lowered by each small queue that has a request among them */
    struct list unsignalled_node;
    bool credit_is_nop; /* `credit` is in flight, and stands for a NOP */
    bool has_failed_send;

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

    CACHE_ALIGNED struct handed handed;

    /* Shared with the control thread. */
    CACHE_ALIGNED struct mailbox_flags commands;
    struct mailbox_flags control_events;
    struct mailbox unimports;
    struct mailbox unimported;
    struct terms terms;
    _Atomic int32_t commanded_cause;
    _Atomic int32_t cause;
    _Atomic uint32_t vendor_syndrome; /* of the CQE that gave the cause */
    _Atomic uint64_t position;        /* the highest that any thread has read */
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

/* An imported region. The poller of its channel owns it, but for the fields that say otherwise. */
struct remote {
    /* Read by submitting threads, as a channel's first fields are. */
    struct slot slot;
    _Atomic uint32_t rights;
    _Atomic uint32_t misalignment; /* of its start, for atomics */
    _Atomic uint64_t length;
    _Atomic uint64_t channel;
    _Atomic uint32_t masked_sizes;
    _Atomic uint32_t place; /* the channel's, until the channel begins to end; then 0 */

    uint64_t copy_limit; /* `length` + 1 if every copied write takes one work request; else 0 */
    struct channel *home;
    struct remote_extent *extents;
    struct remote_extent only;
    struct mailbox_message message; /* to `unimports`, and then to `unimported` */
    void (*when_unused)(struct mailbox_message *message);

    /* Under the runtime's lock. */
    struct list node;
    struct peer_mapping *mapping; /* NULL unless the region is shared */
    bool lingers; /* unimported, but the poller is not told while a submit ring names the remote */

    struct request marker; /* goes through the backlog when the remote is unimported */
};

/* Further bits of a remote's `rights`: why it lacks rights that the peer's region has. */
enum {
    WITHHELD_ATOMICS = 1 << 16,
    WITHHELD_BY_ACCESS = 1 << 17,
    WITHHELD_BY_DEPTH = 1 << 18,
    WITHHELD_BY_DEVICE = 1 << 19,
    WITHHELD_BY_UC = 1 << 20,
    WITHHELD_BY_UD = 1 << 21,
};

/* What is left of a remote's rights on a QP of this type and read depth. */
static inline uint32_t terms_allow(const struct terms *terms, uint32_t rights)
{
    if (terms->type == CONNECTION_UD)
        return WITHHELD_BY_UD;
    if (terms->read_depth > 0)
        return rights;
    return (rights & ~(uint32_t)(PEAL_REMOTE_READ | PEAL_REMOTE_ATOMIC)) |
           (terms->type == CONNECTION_UC ? WITHHELD_BY_UC : WITHHELD_BY_DEPTH);
}

INLINE struct channel *channel_at(const struct poller_set *set, uint64_t id)
{
    return table_at(&set->channels, id, sizeof(struct channel));
}

INLINE struct remote *remote_at(const struct poller_set *set, uint64_t id)
{
    return table_at(&set->remotes, id, sizeof(struct remote));
}

/* The name by which providers know a channel: 16 bits of its generation above its slot. */
INLINE uint32_t address_of(uint64_t id)
{
    return (uint32_t)(id >> 32 << 16) | id_index(id);
}

/* The low half of the id of every remote that peal_remote_of() makes for a channel. */
INLINE uint32_t keyed_remote_bits(uint64_t channel_id)
{
    return (uint32_t)(channel_id >> 16 | channel_id) | KEYED_REMOTE_BIT;
}

/* The slot of such a remote's channel. */
INLINE uint32_t keyed_remote_slot(uint64_t remote_id)
{
    return (uint16_t)remote_id;
}

/* In setup.c, off the poller. */
struct channel_setup {
    struct poller *poller;
    struct completion_source *source;
    struct peal_queue *queue; /* takes the channel's events, unless a handler does */
    peal_handler *handler;
    void *context;
    uint64_t tag;
    bool tentative;         /* no events unless the channel starts, or gets a message */
    enum peal_kind opening; /* the first event: PEAL_ACCEPTED, PEAL_CONNECTED, or 0 for none */
    uint32_t send_depth;
    uint32_t receive_depth;
    struct buffer_shape buffers; /* of size 0 if the application posts the receives */
    enum connection_type type;
    uint32_t qkey;
    bool shares_pool;
    enum pool_kind pool_kind;
    const struct peal_transport *transport;
};

/* Builds a channel in a slot that is not yet published. channel_close() may follow, even after a failure. */
int channel_open(struct channel *channel, const struct channel_setup *setup);
/* Posts the channel's first receives, once the connection can take them. */
int channel_post_buffers(struct channel *channel);
/* Hands the channel to its poller and to submitters. */
void channel_publish(struct channel *channel);
/* Frees the channel, and destroys its connection if that is still there. No poller may be using it. */
void channel_close(struct channel *channel);

static inline void channel_command(struct channel *channel, uint32_t commands)
{
    mailbox_flags_send(&channel->poller->mailbox, &channel->commands, commands);
}

/* In end.c, on the poller. */
void channel_take_commands(struct mailbox_message *message);
void channel_take_unimport(struct mailbox_message *message);
/* Every operation that preceded an unimport has been posted, so the remote can be freed. */
void channel_marker_passed(struct channel *channel, struct request *marker);
RARE void channel_fail(struct channel *channel, int cause);
RARE void channel_take_end(struct channel *channel, const struct event *event);
/* The device has refused the first request that is not posted, if there is one. */
RARE void channel_post_failed(struct channel *channel, bool is_receive);
RARE void channel_send_failed(struct channel *channel, uint32_t counter, int16_t status);
/* The operation that the provider has half sent gets its number, since the peer may have seen some of it. */
RARE void channel_number_midway(struct channel *channel);
/* Delivers the channel's first event, if it has one. */
RARE void channel_announce(struct channel *channel);
/* Moves an ending channel on, if it can. The channel may be gone when this returns. */
RARE void channel_advance(struct channel *channel);

/*
 * In intake.c, on the poller. Checks the handles in a request's operation again, holds its regions, and posts
 * it or leaves it in a backlog. The caller has set its route.
 */
void channel_take(struct poller *poller, uint64_t id, struct request *request);

/* In signals.c, on the poller. Before a doorbell: returns true if it need ask for no CQE. */
bool channel_spares_cqe(struct channel *channel);
/* For a channel that has just stopped with unsignalled requests: rings a NOP, whose CQE will settle them. */
RARE void channel_signal_last(struct channel *channel);
/* As poller_ask_for_cqes(), for one channel that has not stopped. */
RARE void channel_ask_for_cqe(struct channel *channel);

/* In position.c, on any thread. Until the position is final, the caller must keep the channel allocated. */
uint64_t channel_position(struct channel *channel, bool is_final);
/* Needs no such care. Returns false unless the channel is open under `id`. */
bool channel_read_flow(struct channel *channel, uint64_t id, struct peal_flow *flow);
/* Before a channel that is no longer open is freed. */
void channel_await_flow_readers(struct channel *channel);

/* In upkeep.c, under the runtime's lock. Returns the commands that a channel needs for having been idle. */
uint32_t channel_upkeep(struct channel *channel);
/* On the poller. Gives up all credits but one, in the credit update that is about to be posted. */
RARE void channel_forfeit(struct channel *channel);

/* In postpone.c, on the poller. Queues postponed events for the handler again. False if room still lacks. */
bool channel_resume(struct channel *channel);

/* In events.c, on the poller. These are a source's `report` and `connection_at`. */
void poller_take_event(struct completion_source *source, struct connection *connection,
                       const struct event *event);
struct connection *poller_find_connection(const struct completion_source *source, uint32_t address);

/* In backlog.c, on the poller. Finishes an operation with OP_WARM, whether or not it was written. */
RARE void channel_finish_warming(struct channel *channel, struct request *request);
/* Handles a backlog's head that is not a plain work request. Returns false if the head has to wait. */
bool channel_prepare_head(struct channel *channel, struct request *request);
/* Caches the address that was sought. */
RARE void channel_take_resolved(struct channel *channel);
/* Closes a window that the peer has invalidated. It may be NULL. */
void channel_drop_window(struct channel *channel, struct window *window);
/* The connection is destroyed, and its windows with it. */
RARE void channel_drop_windows(struct channel *channel);
/* Arranges for a channel to go on, after a flush that ended with `posted`. */
void channel_after_turn(struct channel *channel, enum posted posted);
/* Arranges for poller_tell_of_credit() when the channel could post a send, or has ended. */
RARE void channel_watch(struct poller *poller, uint64_t id);
/* Checks up to `limit` of a poller's stalled channels, each once, and returns whether any can go on. */
bool poller_look_at_stalled(struct poller *poller, uint32_t limit);

INLINE void channel_activate(struct poller *poller, struct channel *channel)
{
    if (channel->activity == ACTIVE_NOT)
        fifo_push(&poller->active, &channel->active_node);
    channel->activity = ACTIVE_FOR_ANYTHING;
}

INLINE void channel_add_stalls(struct channel *channel, uint8_t stalls)
{
    if (stalls && !channel->stalls)
        fifo_push(&channel->poller->stalled, &channel->stalled_node);
    channel->stalls |= stalls;
}

/* Call after a change to `may_post` or the phase, or to whether the backlog is empty. */
INLINE void channel_update_room(struct channel *channel)
{
    const uint32_t room = channel->may_post && channel->phase == PHASE_RUNNING && !channel->backlog.first
                              ? channel->send_depth
                              : 0;

    store_relaxed(&channel->send_room, room);
    channel->send_end = channel->connection.sends.retired + room;
}

/* One comparison stands for closed, backlogged and full. */
INLINE bool channel_may_post_now(const struct channel *channel)
{
    return (int32_t)(channel->connection.sends.queued - channel->send_end) < 0;
}

INLINE bool channel_is_full(const struct channel *channel)
{
    return channel->connection.sends.queued - channel->connection.sends.retired == channel->send_depth;
}

/* The channel's next doorbell will ask for a CQE. */
INLINE void channel_signal_next(struct channel *channel)
{
    channel->unrung_flags = 0;
}

INLINE void channel_count_cqe(struct channel *channel)
{
    counter_add(&channel->counters.cqes, 1);
    counter_add(&channel->poller->counters.cqes, 1);
}

/* Appends a request to the send queue, which gives it its work-request number. */
INLINE void channel_push_send(struct channel *channel, struct request *request)
{
    *channel->send_link = &request->node;
    channel->send_link = &request->node.next;
    channel->connection.sends.queued++;
}

/* The sends before `counter` have left the list, and `next` was behind them. */
INLINE void channel_drop_sends(struct channel *channel, uint32_t counter, struct fifo_node *next)
{
    channel->connection.sends.retired = counter;
    channel->oldest_send = next;
    if (counter == channel->connection.sends.queued)
        channel->send_link = &channel->oldest_send;
}

INLINE struct request *channel_pop_send(struct channel *channel)
{
    struct fifo_node *node = channel->oldest_send;

    channel_drop_sends(channel, channel->connection.sends.retired + 1, node->next);
    return request_in(node);
}

INLINE bool channel_has_credit(const struct channel *channel)
{
    return (int32_t)(load_relaxed(&channel->credit_limit) - load_relaxed(&channel->credits_used)) > 0;
}

/* A newer count may be known already. */
INLINE void channel_learn_credits(struct channel *channel, uint32_t limit)
{
    if ((int32_t)(limit - load_relaxed(&channel->credit_limit)) > 0)
        store_relaxed(&channel->credit_limit, limit);
}

/* For any thread: the newer of the count that the poller knows, and the count that the peer has written. */
INLINE uint32_t channel_credit_limit(const struct channel *channel)
{
    return newer_count(load_relaxed(&channel->words.inbound.credits), load_relaxed(&channel->credit_limit));
}

/* For any thread: about how many sends the channel could post without waiting for its peer. */
INLINE uint32_t channel_credits(const struct channel *channel)
{
    const int32_t credits = (int32_t)(channel_credit_limit(channel) - load_relaxed(&channel->credits_used));

    return credits > 0 && load_relaxed(&channel->send_room) > 0 ? (uint32_t)credits : 0;
}

INLINE struct request *channel_pop_receive(struct channel *channel)
{
    struct request *request = request_of(receive_next(&channel->connection.receives));

    channel->connection.receives.retired++;
    return request;
}

INLINE void point_at_payload(const struct channel *channel, struct request *request)
{
    const struct extras *extras = request->extras;
    struct op *op = &request->op;

    op->sge_count = op->length > 0;
    op->local = (struct sge){extras->payload, op->length, extras->keys[channel->domain], 0};
}

/* Whether a stored operation must be split, is a datagram or too long a send, or has a window to see to. */
INLINE bool op_is_irregular(const struct channel *channel, const struct op *op)
{
    if (op->kind == OP_SEND)
        return (int64_t)op->length > channel->send_limit;
    return !op_is_atomic(op->kind) &&
           (op->flags & (OP_SPREAD | OP_UNREADY) || op->length > channel->max_message ||
            op->sge_count > channel->max_sges);
}

/* Whether unadvertised receives number at least a third of the credits that the peer still has. */
INLINE bool channel_runs_short(const struct channel *channel)
{
    const struct connection *connection = &channel->connection;

    return (int32_t)(3 * connection->receives.queued + connection->receives.retired -
                     4 * connection->advertised) >= 0;
}

INLINE bool channel_owes_credit(const struct channel *channel)
{
    return channel_runs_short(channel) &&
           channel->connection.receives.queued != channel->connection.advertised && channel->gives_credits;
}

/* Adds `change`, 1 or -1, to the count of waiting operations of the request's queue. False if it has none. */
INLINE bool request_count_waiting(struct poller *poller, const struct request *request, int change)
{
    _Atomic uint32_t *waiting;

    if (likely(request->route < ROUTE_RING))
        waiting = &poller->waiting;
    else if (likely(request->route == ROUTE_RING))
        waiting = &request->ring_pair->waiting;
    else
        return false;
    store_relaxed(waiting, load_relaxed(waiting) + (uint32_t)change);
    return true;
}

INLINE void channel_count_backlog(struct channel *channel, const struct request *request, int change)
{
    if (request_count_waiting(channel->poller, request, change))
        store_relaxed(&channel->backlog_count, load_relaxed(&channel->backlog_count) + (uint32_t)change);
}

/* A backlog that waits for room is woken by the completion that makes it. */
INLINE void channel_push_backlog(struct channel *channel, struct request *request)
{
    const bool is_first = !channel->backlog.first;

    channel_count_backlog(channel, request, 1);
    if (is_first || !channel_is_full(channel))
        channel_activate(channel->poller, channel);
    fifo_push(&channel->backlog, &request->node);
    if (is_first)
        channel_update_room(channel);
}

INLINE struct request *channel_pop_backlog(struct channel *channel)
{
    struct request *request = request_in(fifo_pop(&channel->backlog));

    channel_count_backlog(channel, request, -1);
    if (!channel->backlog.first)
        channel_update_room(channel);
    return request;
}

#endif
