/*
 * Receive buffers that a poller's channels in one domain share: in an SRQ, if the provider has one.
 *
 * A channel has *taken* a buffer for each credit that it has given, and for each message that the application
 * holds. So credits never outnumber buffers. Each channel has one buffer reserved, whatever the other
 * channels do. The rest are *spare*, and are lent to channels while they are busy.
 *
 * Plain peers have no credits, and take from an SRQ as they please. So they have another pool, which lends
 * nothing: a channel's receives only count its unreleased messages, and one too many ends the channel.
 *
 * Where a provider has only pools, the application's own receives are on the pool too. Each gets a credit
 * only with a buffer, from which its message is copied.
 *
 * A channel that moves to another poller joins that poller's pool. The buffers that it has taken by then are
 * *strays*: each goes back to its own pool by mail, and one of them keeps the channel's reservation there.
 *
 * A QP that is destroyed before its last-WQE event may have taken buffers from the SRQ that no CQE reports. A
 * device takes buffers in the order posted, so a lost buffer shows once a later one has had its CQE. The
 * buffer of a message that is still arriving on another QP looks the same, so lost buffers are posted again
 * only when any sender would have given up. If such a message completes after all, its CQE has an old
 * generation.
 */
#pragma once

#include "pollers/state/work.h"

/* The state of one buffer in an SRQ. The poller's. */
struct posting {
    uint64_t order; /* sequence number of its posting, from 1; 0 once a CQE has reported it */
    uint32_t name;  /* its index, below the pool's kind and a generation that counts its losses */
};

struct pool {
    /* Constant. */
    struct srq queue; /* without an SRQ, this describes only the buffers */
    enum pool_kind kind;
    size_t memory_bytes;
    uint32_t reservations;
    _Atomic uint32_t reservations_taken;
    _Atomic int64_t search_due_ns; /* set by the poller; NEVER unless buffers may be lost */
    struct posting *postings;      /* by buffer index */
    struct poller *poller;
    struct mailbox strays;
    struct mailbox_message *stray_messages; /* by buffer index; they have no `run` */

    /* The poller's. */
    CACHE_ALIGNED uint32_t spare; /* means nothing with POOL_PLAIN */
    uint64_t newest_posted;       /* these four are sequence numbers, as in struct posting */
    uint64_t newest_reported;
    uint64_t newest_doubted; /* no later posting can be lost */
    uint64_t newest_overdue; /* the device had taken this posting by the last search */
    int64_t patience_ns;     /* the longest `terms.patience_ns` of the pool's channels */
    uint32_t departed;       /* reservations that strays keep */
    uint32_t stacked;        /* free buffers in `stack`, which stands in for a missing SRQ */
    uint16_t stack[];
};

/* In pool_setup.c, off the poller. Refuses a channel that no pool in the domain could take. */
int pool_check(const struct poller_set *set, const struct domain *domain, const struct channel_setup *setup);
uint32_t pool_buffer_count(const struct poller_set *set, const struct domain *domain);
/* Takes a reservation, after pool_check(). The first channel to join makes the pool. */
int pool_join(struct poller *poller, const struct completion_source *source, enum pool_kind kind,
              struct pool **joined);
void pool_leave(struct pool *pool);
/* `domains` has a bit for each. Their sources are closed. */
void pools_close(struct poller *poller, uint32_t domains);

/* In pool.c, on the poller. Gives a channel the credits that it should have, as far as the pool allows. */
void pool_lend(struct channel *channel);
/* Whether the channel has no receive posted, and may not borrow another buffer yet. */
bool pool_starves(const struct channel *channel);
/* A buffer has come back from the application, or its receive has failed. */
void pool_take_back(struct channel *channel, struct request *request);
/* The peer has forfeited `count` credits; or as many as it has written to the channel's credit words. */
void pool_reclaim(struct channel *channel, uint32_t count);
void pool_reclaim_written(struct channel *channel);
/* The connection is gone, so its credits are void. Returns how many of the channel's buffer requests are
 * idle. */
uint32_t pool_recall(struct channel *channel);
/* Copies a message to the application's next receive, and frees its buffer. False if it is too long for that.
 */
bool pool_copy_out(struct channel *channel, uint32_t index, uint64_t length);
/*
 * A channel leaves its poller, and makes strays of the buffers that it keeps. Then it arrives at the poller
 * of its new pool. A stray's request has the kind OP_NOP, and goes to pool_take_stray_back().
 */
RARE void pool_depart(struct channel *channel);
RARE void pool_arrive(struct channel *channel);
RARE void pool_take_stray_back(struct channel *channel, struct request *request);
/* The `run` of a poller's `strays`. */
RARE void pools_take_strays(struct mailbox_message *message);
/* These three need an SRQ. A QP is gone, and may have taken buffers with it. Schedules a search. */
void pool_doubt(struct pool *pool);
/* Posts lost buffers again, if `search_due_ns` has come. */
void pool_search(struct pool *pool);
/* Puts back a buffer that a message took without a credit. */
RARE void pool_restore(struct poller *poller, const struct domain *domain, uint32_t buffer);

/* Points a receive at a buffer: with an SRQ, the one that the device chose for the message. */
INLINE void pool_attach(const struct pool *pool, struct request *request, uint32_t index)
{
    request->op.local.address = pool->queue.bytes + index * pool->queue.stride;
    request->op.local.key = index; /* no provider posts this SGE, so it needs no key */
    request->record.data = request->op.local.address;
}

/* A CQE has reported `buffer` of the SRQ. Returns false if no such buffer is posted. */
INLINE bool pool_note_reported(struct pool *pool, uint32_t buffer)
{
    const uint32_t index = srq_index(buffer);

    if (unlikely(index >= pool->queue.count || buffer != pool->postings[index].name ||
                 !pool->postings[index].order))
        return false;
    pool->newest_reported = MAX(pool->newest_reported, pool->postings[index].order);
    pool->postings[index].order = 0;
    return true;
}

/* Whether a buffer that comes back is simply posted again. */
INLINE bool channel_takes_plainly(const struct channel *channel)
{
    return likely(channel->takes_plainly);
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
        move_take_back(poller, channel, request);
    }
}

static inline void pool_raise_patience(struct pool *pool, int64_t patience_ns)
{
    pool->patience_ns = MAX(pool->patience_ns, patience_ns);
}
