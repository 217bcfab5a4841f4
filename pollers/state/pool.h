/*
 * Receive buffers that a poller's channels in one domain share. On a NIC they are in a shared receive queue.
 *
 * A channel has *taken* a buffer for each credit that it has given, and for each message that the application
 * holds. So credits never outnumber buffers. Some buffers are reservations: a channel's first one is its own
 * whatever the others do. The rest are spare, and are lent to channels while they are busy.
 *
 * A QP that is destroyed before its last-WQE event may have taken buffers from the SRQ that no CQE reports.
 * A device takes buffers in the order posted, so these show once a later one has been reported. A message
 * that is still arriving on another QP looks the same, so they are posted again only when any sender would
 * have given up. If such a message ends after all, its buffer's generation gives it away.
 */
#ifndef PEAL_POLLERS_STATE_POOL_H
#define PEAL_POLLERS_STATE_POOL_H

#include "pollers/state/channel.h"

/* Of a buffer in an SRQ. */
struct posting {
    uint64_t order;      /* from 1; 0 once a CQE has reported it */
    uint32_t generation; /* how often it was given up for lost */
};

struct pool {
    /* Constant. */
    struct srq queue; /* without an SRQ, only its buffers */
    size_t memory_bytes;
    uint32_t reservations;
    _Atomic uint32_t reservations_taken;
    _Atomic int64_t search_due_ns; /* NEVER unless buffers may be lost. The poller sets it */
    struct posting *postings;      /* by index */

    /* The poller's. */
    CACHE_ALIGNED uint32_t spare;
    uint64_t newest_posted; /* these four are orders */
    uint64_t newest_reported;
    uint64_t newest_doubted; /* no later one is lost */
    uint64_t newest_overdue; /* the device had taken this one by the last search */
    int64_t patience_ns;     /* the longest of its channels' */
    uint32_t stacked;        /* without an SRQ, a channel gets the buffer itself with the credit */
    uint16_t stack[];
};

/* In pool_setup.c, off the poller. The first to join makes the pool. */
int pool_join(struct poller *poller, const struct domain *domain, uint32_t receive_size,
              struct pool **joined);
void pool_leave(struct pool *pool);
void pools_close(struct poller *poller);

/* In pool.c, on the poller. Gives a channel the credits that it should have, as far as the pool allows. */
void pool_lend(struct channel *channel);
/* Whether the application holds all of its buffers, and may be waiting for one that it cannot borrow yet. */
bool pool_starves(const struct channel *channel);
/* A buffer has come back from the application, or its receive has failed. */
void pool_take_back(struct channel *channel, struct request *request);
/* The peer has given up so many credits; and on a NIC, as many as it has written. */
void pool_reclaim(struct channel *channel, uint32_t count);
void pool_reclaim_written(struct channel *channel);
/* The queue pair is gone, so its credits are void. Returns how many of its requests that brings home. */
uint32_t pool_recall(struct channel *channel);
/* Points a receive at a buffer: on a NIC, the one that its message took. */
void pool_attach(const struct pool *pool, struct request *request, uint32_t index);
/* On a NIC: a CQE has reported a buffer. Returns false if it was not posted under that name. */
bool pool_note_reported(struct pool *pool, uint32_t buffer);
/* On a NIC: a QP is gone, and may have taken buffers with it. */
void pool_doubt(struct pool *pool);
/* On a NIC: posts lost buffers again, if `search_due_ns` has come. */
void pool_search(struct pool *pool);
/* On a NIC: puts back a buffer that a message took without a credit. */
RARE void pool_restore(struct poller *poller, const struct domain *domain, uint32_t buffer);

/* Whether a buffer that comes back is simply posted again. */
INLINE bool channel_takes_plainly(const struct channel *channel)
{
    return !channel->pool && likely(channel->phase != PHASE_FINISHED);
}

INLINE void channel_post_buffer(struct poller *poller, struct channel *channel, struct request *request)
{
    struct receive_queue *receives = &channel->connection.receives;

    receive_push(receives, &request->op);
    if ((!receives->is_stack && unlikely(receives->queued - receives->posted > channel->unposted_limit)) ||
        unlikely(channel_runs_short(channel)))
        channel_activate(poller, channel);
}

/* Takes back a buffer or an event that was delivered. The channel may be gone when this returns. */
INLINE void channel_take_back(struct poller *poller, struct channel *channel, struct request *request)
{
    if (likely(request->op.kind == OP_RECEIVE) && channel_takes_plainly(channel)) {
        channel_post_buffer(poller, channel, request);
    } else if (request->op.kind == OP_RECEIVE && channel->pool) {
        pool_take_back(channel, request);
    } else {
        channel->returned++;
        channel_advance(channel);
    }
}

#endif
