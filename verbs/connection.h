/*
 * A connection: one way to a channel's peer, such as a QP or a share of a shm link. A provider makes the
 * connection, and the channel's poller owns it and its queues from then on.
 *
 * The channel numbers its work requests, and the provider later reports (connection, direction, number).
 */
#pragma once

#include <sys/types.h>

#include "verbs/credits.h"
#include "verbs/destinations.h"
#include "verbs/position.h"
#include "verbs/window.h"

/*
 * retired <= posted <= queued, modulo 2^32. Work requests before `queued` are written, and the doorbell has
 * rung for those before `posted`. The provider advances `posted`, and the channel the others.
 */
struct send_queue {
    uint32_t queued;
    uint32_t posted;
    uint32_t retired;
};

/*
 * Counts as struct send_queue does. Where any buffer will do for the next message, the receives are a stack,
 * because the buffer that was given back last is still in the CPU's cache.
 */
struct receive_queue {
    uint32_t queued;
    uint32_t posted;
    uint32_t retired;
    uint32_t mask;
    struct op **ops;
    bool is_stack;
    uint64_t placed_bytes; /* in the next receive, by a provider that copies a message in parts */
};

/* Only for a queue that is not a stack. */
INLINE struct op **receive_at(const struct receive_queue *queue, uint32_t counter)
{
    return &queue->ops[counter & queue->mask];
}

/* The receive that the next message goes to. The queue must not be empty. */
INLINE struct op *receive_next(const struct receive_queue *queue)
{
    return queue->is_stack ? queue->ops[queue->queued - queue->retired - 1]
                           : *receive_at(queue, queue->retired);
}

INLINE bool receive_is_posted(const struct receive_queue *queue)
{
    return queue->retired != queue->queued;
}

INLINE void receive_push(struct receive_queue *queue, struct op *op)
{
    const uint32_t counter = queue->queued++;
    struct op **place = queue->is_stack ? &queue->ops[counter - queue->retired] : receive_at(queue, counter);

    *place = op;
    if (queue->is_stack && unlikely(queue->placed_bytes > 0)) {
        place[0] = place[-1];
        place[-1] = op;
    }
}

/* A pool's buffers, named by index, and its SRQ if the provider has SRQs. The pool's poller owns it. */
struct srq {
    const struct domain *domain;
    uint8_t *bytes;
    size_t stride;
    uint32_t size; /* of each buffer */
    uint32_t count;
    uint32_t first_name; /* srq_open() posts each buffer under this plus its index */
    uint32_t trailer;    /* that the device may fill beyond `size` */
    uint32_t key;
    struct ibv_srq *srq;
    struct ibv_mr *mr;
    bool is_stuck; /* once closed: the device can still reach the buffers */
    void *state;   /* the provider's */
};

/* A posted buffer is named by its index, below 15 more bits that a provider hands back unchanged. */
INLINE uint32_t srq_index(uint32_t buffer)
{
    return buffer & UINT16_MAX;
}

enum connection_type {
    CONNECTION_RC, /* or as reliable */
    CONNECTION_UC,
    CONNECTION_UD,
};

struct connection {
    struct send_queue sends;
    struct receive_queue receives;
    void *state; /* the provider's */
    struct completion_source *source;
    const struct provider *provider;
    uint32_t address;    /* how events, and the peer, name the connection */
    uint32_t advertised; /* how many receives the peer has been told of, from COUNTER_ORIGIN */
    uint32_t max_inline;
    _Atomic uint32_t gid_index;
    uint8_t type;     /* an enum connection_type */
    bool is_prepared; /* the application carries its endpoint */
    _Atomic bool blueflame;
    bool scatters_to_cqe;
    bool may_spare_cqes; /* its provider has a NOP, and a request has no CQE unless it asks */
    bool has_buffers; /* the runtime posts its own buffers here, and they take plain messages: no SRQ or UD */
    bool is_stuck;    /* once closed: the device can still reach the credit words */

    /* For a provider whose CPU moves the bytes. */
    struct handed *handed;
    bool is_midway;        /* the peer may have seen part of the operation that is next to be numbered */
    int16_t fault;         /* with POST_FAULT; on any provider, of a refused doorbell or receive */
    uint32_t budget_bytes; /* that may still be copied before other channels have their turn */
    uid_t peer_user;       /* of a peer on this host; this process's user until the handshake */

    _Atomic(struct windows *) windows; /* NULL until the application allocates them */
    struct destinations *destinations; /* NULL unless it is UD */
};

/* Pairs with WINDOWS in runtime/memory/keys.c. */
INLINE struct windows *connection_windows(const struct connection *connection)
{
    return load_acquire(&connection->windows);
}

/* What became of an operation that a provider was given. */
enum posted {
    /* The operation is written, and goes out with the next doorbell. */
    POST_NUMBERED,    /* its number is `sends.queued` */
    POST_AWAITS_PEER, /* numbered too, but over only when the peer's poller has answered */
    POST_OVER,        /* nothing can go wrong, and it is quiet or done, so it needs no number */
    /* The operation is unwritten, or written in part. Post it again, stored and with OP_RINGING. */
    POST_LATER,     /* when the doorbell is about to ring, or once it has */
    POST_NEXT_TURN, /* in the next pass: `budget_bytes` are spent */
    POST_BLOCKED,   /* after EVENT_ROOM or EVENT_SENT */
    POST_FAULT,     /* never: it has failed with `fault` */
};
