/*
 * A channel: one connection's work queues, backlogs and credits. Its poller owns it. Other threads read its
 * first line, and send it orders.
 */
#ifndef PEAL_POLLERS_CHANNEL_CHANNEL_H
#define PEAL_POLLERS_CHANNEL_CHANNEL_H

#include "pollers/poller/poller.h"

enum phase {
    PHASE_PREPARED,
    PHASE_RUNNING,
    PHASE_DRAINING, /* closed here, and still posting what it has */
    PHASE_STOPPED,  /* posting no more; the device may still hold buffers */
    PHASE_DRAINED,  /* waiting for the control thread to destroy the queue pair */
    PHASE_FINISHED, /* all has completed; waiting for its buffers to be released */
};

/* To the poller. Those that arrive together are carried out in this order. */
enum order {
    ORDER_START = 1 << 0,    /* `terms` are filled in */
    ORDER_SETTLED = 1 << 1,  /* the delay before its first transmission is over */
    ORDER_UNIMPORT = 1 << 2, /* see `unimports` */
    ORDER_DRAIN = 1 << 3,
    ORDER_FAIL = 1 << 4, /* with `ordered_cause`, once what the peer has sent is delivered */
    ORDER_STOP = 1 << 5,
    ORDER_GIVE_UP = 1 << 6,  /* wait no longer for the device to flush */
    ORDER_LAST_WQE = 1 << 7, /* the failed queue pair will take no more from the shared queue */
    ORDER_FINISH = 1 << 8,   /* the queue pair is destroyed. No order may follow this */
};

/* To the control thread, likewise. */
enum report {
    REPORT_UNIMPORTED = 1 << 0, /* see `unimported` */
    REPORT_DRAINING = 1 << 1,
    REPORT_STOPPED = 1 << 2,
    REPORT_DRAINED = 1 << 3,
    REPORT_RELEASED = 1 << 4, /* no poller or queue will touch the channel again */
    REPORT_SETTLING = 1 << 5,
    REPORT_AGAIN = 1 << 6, /* from the runtime to itself: look at the reports that were put off */
};

/* Why a channel is among its poller's active ones. */
enum activity {
    ACTIVE_NOT,
    ACTIVE_FOR_SENDS, /* plain ones are queued, and there is nothing else to do */
    ACTIVE_FOR_ANYTHING,
};

/* What the handshake settled. */
struct terms {
    bool has_credits;
    bool settles;
    uint32_t masked_sizes;
    uint32_t access; /* the rights that the peer lets this channel use */
    uint32_t credits;
    uint32_t mtu;
    uint32_t read_depth;
    uint64_t max_message;
    struct remote_extent credit_word; /* the peer's; on a NIC */
};

/* Registered memory through which credits travel on a NIC. Each is a count beside its complement. */
struct credit_words {
    _Alignas(64) _Atomic uint64_t inbound;
    _Alignas(64) uint64_t outbound;
};

/* After the buffers, in a channel's arrays of requests and records. */
enum {
    EVENT_OPENING_SLOT,
    EVENT_CLOSED_SLOT,
    EVENT_SLOTS,
};

/* A channel's part in a shared pool. */
struct loan {
    struct fifo idle; /* its requests that have no buffer */
    uint32_t taken;
    uint32_t window;    /* the credits that it should have out */
    uint32_t lap_start; /* its count of messages when the window was last sized */
    int64_t lap_start_ns;
    bool is_over; /* its queue pair will take no more from the shared queue */
};

struct channel_counters {
    _Atomic uint64_t work_requests;
    _Atomic uint64_t doorbells;
    _Atomic uint64_t cqes;
};

struct channel {
    /* For submitters, under whom the slot may be reused. */
    struct slot slot;
    _Atomic uint32_t poller_index;
    _Atomic uint32_t domain_bit;
    _Atomic uint16_t max_slices[2]; /* of a send, and of a receive */
    _Atomic uint32_t buffer_count;  /* that the runtime posts; 0 if the application posts the receives */
    _Atomic uint64_t max_send;
    /* For the thread that takes its events. */
    struct record *records;

    CACHE_ALIGNED struct qp qp;
    struct poller *poller;
    uint32_t domain;
    uint32_t send_room; /* its depth while it may post, else 0 */
    uint32_t credits_used;
    uint32_t credit_cost; /* 1; or 0 if the peer sends no credits */
    uint8_t phase;
    uint8_t activity;
    bool is_stalled;
    bool credit_in_flight;
    bool credit_waits; /* for room, or for the last one to finish */
    bool is_unannounced;
    bool gives_credits;
    uint8_t handlers_route; /* of what a handler submits to it */
    /* These two are 0 unless it may post. */
    uint32_t short_bytes; /* the longest copy for short.c */
    uint32_t lane_limit;  /* sends that are shorter may take the shm lane */
    uint32_t max_sges;
    uint32_t lane_sends; /* since its last doorbell */
    uint32_t traced;     /* unfinished requests with DUTY_TRACE */
    uint64_t max_message;
    uint64_t send_limit; /* `max_send`, which sends submitted before the handshake were not held to */
    struct fifo backlog;
    struct fifo receive_backlog;
    struct fifo_node active_node;
    struct channel_counters counters;
    peal_handler *handler;
    void *context;
    struct pool *pool; /* NULL if it has buffers of its own, or none */

    struct loan loan;
    uint32_t send_depth;
    uint32_t receive_depth;
    struct fifo_node stalled_node;
    struct request *requests; /* its buffers, and then its events */
    bool has_events;
    bool is_tentative;
    bool has_opening;
    bool starts_itself;         /* its handshake is under way without the application */
    bool drain_waits;           /* for its start */
    uint32_t returned;          /* how many of those are back for good */
    struct credit_words *words; /* on a NIC */
    struct request credit;

    /* The operation that is being split, one piece at a time. */
    struct request *splitting;
    uint64_t split_bytes;
    bool piece_in_flight;
    struct request piece;
    struct sge *piece_sges;

    /* Control work. */
    CACHE_ALIGNED struct bulletin orders;
    struct bulletin reports;
    struct mailbox unimports;
    struct mailbox unimported;
    struct terms terms;
    _Atomic int32_t ordered_cause;
    _Atomic int32_t cause;
    void *owner; /* the runtime's */
    void *memory;
    size_t memory_bytes;
    struct ibv_mr *buffers_mr;
    struct ibv_mr *words_mr;
};

/* An imported region. Its channel's poller owns it. */
struct remote {
    /* For submitters, under whom the slot may be reused. */
    struct slot slot;
    _Atomic uint32_t rights;
    _Atomic uint32_t misalignment; /* of its start, for atomics */
    _Atomic uint64_t length;
    _Atomic uint64_t plainly_writable; /* its length if it may be written and has one window, else 0 */
    _Atomic uint64_t channel;
    _Atomic uint32_t masked_sizes;

    struct remote_extent *windows;
    struct remote_extent only;
    struct request marker;
    struct note note; /* to `unimports`, and then to `unimported` */
    struct channel *home;
    void (*when_unused)(struct note *note);

    /* The runtime's. */
    struct list node;
    size_t mapped_bytes;
};

/* Beside a remote's rights: why it lacks some that its region has. */
enum {
    WITHHELD_ATOMICS = 1 << 16,
    WITHHELD_BY_ACCESS = 1 << 17,
};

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

/* In channel_setup.c, off the poller. */
struct channel_setup {
    struct poller *poller;
    struct completion_source *source;
    struct peal_queue *queue; /* takes its events, unless a handler does */
    peal_handler *handler;
    void *context;
    uint64_t tag;
    bool tentative;         /* the application hears nothing of it unless it starts, or has a message */
    enum peal_kind opening; /* its first event: PEAL_ACCEPTED, PEAL_CONNECTED, or 0 for none */
    uint32_t send_depth;
    uint32_t receive_depth;
    uint32_t receive_size; /* 0 if the application posts the receives */
    bool shares_pool;
    const struct peal_transport *transport;
};

/* Builds a channel in a slot that is not yet published. Either way, channel_close() may follow. */
int channel_open(struct channel *channel, const struct channel_setup *setup);
/* Posts its buffers, once the queue pair can take them. */
int channel_post_buffers(struct channel *channel);
/* Hands it to its poller and to submitters. */
void channel_publish(struct channel *channel);
/* Frees it, destroying the queue pair if that has not been done. No poller may be using it. */
void channel_close(struct channel *channel);

static inline void channel_order(struct channel *channel, uint32_t orders)
{
    bulletin_send(&channel->poller->mailbox, &channel->orders, orders);
}

/* In channel_end.c, on the poller. */
void channel_take_orders(struct note *note);
void channel_take_unimport(struct note *note);
void channel_marker_passed(struct channel *channel, struct request *marker);
RARE void channel_fail(struct channel *channel, int cause);
RARE void channel_send_failed(struct channel *channel, uint32_t counter, int16_t status);
RARE void channel_announce(struct channel *channel);
/* Moves an ending channel on, if it can. The channel may be gone when this returns. */
RARE void channel_advance(struct channel *channel);

/* In backlog.c, on the poller. Moves waiting sends to the work queue, as far as room and credits allow. */
void channel_refill(struct channel *channel);
void channel_queue_credit(struct channel *channel);
bool channel_take_credit(struct channel *channel);

INLINE void channel_activate(struct poller *poller, struct channel *channel)
{
    if (channel->activity == ACTIVE_NOT)
        fifo_push(&poller->active, &channel->active_node);
    channel->activity = ACTIVE_FOR_ANYTHING;
}

INLINE void channel_activate_for_sends(struct poller *poller, struct channel *channel)
{
    if (channel->activity == ACTIVE_NOT) {
        fifo_push(&poller->active, &channel->active_node);
        channel->activity = ACTIVE_FOR_SENDS;
    }
}

/* It is tried again in later passes, since no event will say when it can go on. */
INLINE void channel_stall(struct poller *poller, struct channel *channel)
{
    if (!channel->is_stalled) {
        channel->is_stalled = true;
        fifo_push(&poller->stalled, &channel->stalled_node);
    }
}

INLINE void channel_count_doorbell(struct poller *poller, struct channel *channel, uint32_t requests)
{
    counter_add(&channel->counters.work_requests, requests);
    counter_add(&channel->counters.doorbells, 1);
    counter_add(&poller->counters.work_requests, requests);
    counter_add(&poller->counters.batches[MIN(31 - __builtin_clz(requests), BATCH_BUCKETS - 1)], 1);
}

INLINE void channel_count_cqe(struct poller *poller, struct channel *channel)
{
    counter_add(&channel->counters.cqes, 1);
    counter_add(&poller->counters.cqes, 1);
}

INLINE void work_queue_push(struct work_queue *queue, struct request *request)
{
    queue->works[queue->queued++ & queue->mask] = &request->work;
}

INLINE bool channel_has_room(const struct channel *channel)
{
    return channel->qp.sends.queued - channel->qp.sends.retired < channel->send_room;
}

INLINE bool channel_has_credit(const struct channel *channel)
{
    return (int32_t)(channel->qp.credit_limit - channel->credits_used) > 0;
}

INLINE bool uses_receive(const struct work *work)
{
    return work->kind == WORK_SEND || work->flags & WORK_IMMEDIATE;
}

INLINE bool needs_split(const struct channel *channel, const struct work *work)
{
    return (work->kind == WORK_WRITE || work->kind == WORK_READ) &&
           (work->flags & WORK_SPREAD || work->length > channel->max_message ||
            work->sge_count > channel->max_sges);
}

INLINE bool is_oversized(const struct channel *channel, const struct work *work)
{
    return work->kind == WORK_SEND && work->length > channel->send_limit;
}

/* Gives a request its number, or else leaves it in the backlog. `work` is a copy that constants can fold. */
INLINE void channel_append_send(struct poller *poller, struct channel *channel, struct request *request,
                                const struct work *work)
{
    if (likely(!channel->backlog.first && channel_has_room(channel) && !needs_split(channel, work) &&
               !is_oversized(channel, work) && (!uses_receive(work) || channel_has_credit(channel)))) {
        if (uses_receive(work))
            channel->credits_used += channel->credit_cost;
        work_queue_push(&channel->qp.sends, request);
    } else {
        fifo_push(&channel->backlog, &request->node);
    }
    channel_activate(poller, channel);
}

INLINE void channel_append_receive(struct poller *poller, struct channel *channel, struct request *request)
{
    struct work_queue *receives = &channel->qp.receives;

    if (likely(!channel->receive_backlog.first &&
               receives->queued - receives->retired < channel->receive_depth))
        work_queue_push(receives, request);
    else
        fifo_push(&channel->receive_backlog, &request->node);
    channel_activate(poller, channel);
}

/* Whether the peer can use at most three times as many receives as it has yet to hear of. */
INLINE bool channel_runs_short(const struct channel *channel)
{
    const struct qp *qp = &channel->qp;

    return (int32_t)(3 * (qp->receives.queued - qp->advertised)) >=
           (int32_t)(qp->advertised - qp->receives.retired);
}

INLINE bool channel_owes_credit(const struct channel *channel)
{
    return channel_runs_short(channel) && channel->qp.receives.queued != channel->qp.advertised &&
           channel->gives_credits;
}

#endif
