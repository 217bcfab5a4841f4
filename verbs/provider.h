/*
 * What a poller asks of a provider, other than for each operation: that is in data_path.h.
 *
 * A channel numbers its work requests, and the provider later reports (connection, direction, number).
 */
#ifndef PEAL_VERBS_PROVIDER_H
#define PEAL_VERBS_PROVIDER_H

#include "verbs/memory/region.h"
#include "verbs/op.h"
#include "verbs/position.h"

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
 * Likewise. Where any buffer will do for the next message, they are a stack: the one that was given back last
 * is still in the cache.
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

/* In a queue that is not a stack. */
INLINE struct op **receive_at(const struct receive_queue *queue, uint32_t counter)
{
    return &queue->ops[counter & queue->mask];
}

/* The one that the next message goes to. There is one. */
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

/* A NIC's shared receive queue, over buffers that are named by their index. Its poller owns it. */
struct srq {
    const struct domain *domain;
    uint8_t *bytes;
    size_t stride;
    uint32_t size; /* of each buffer */
    uint32_t count;
    uint32_t key;
    struct ibv_srq *srq;
    void *state; /* the provider's; its owner passes it to free() */
};

/* One end of a reliable connection. Its poller owns it from the moment that connection_open() has returned.
 */
struct connection {
    struct send_queue sends;
    struct receive_queue receives;
    void *state; /* the provider's; its owner passes it to free() last of all */
    struct completion_source *source;
    const struct provider *provider;
    uint32_t address;    /* how events name it */
    uint32_t advertised; /* how many of its receives the peer has been told of, from COUNTER_ORIGIN */
    uint32_t max_inline;
    uint32_t gid_index;
    bool blueflame;
    bool has_buffers; /* the runtime posts its receives, and not to an SRQ */

    /* For a provider that copies the bytes itself. */
    struct handed *handed;
    bool is_midway;        /* the peer may have seen part of the operation that is next to be numbered */
    int16_t fault;         /* with POST_FAULT */
    uint32_t budget_bytes; /* that it may still copy before other channels have their turn */
};

/* What became of an operation that a provider was given. */
enum posted {
    /* It is written, and goes out with the next doorbell. */
    POST_NUMBERED,    /* its number is `sends.queued` */
    POST_AWAITS_PEER, /* so is this one's, and it is over only when the peer's poller has answered */
    POST_OVER,        /* nothing can go wrong, and it is quiet or done, so it needs no number */
    /* It is not, or only in part. Post it again, stored and with OP_RINGING. */
    POST_LATER,     /* when the doorbell is about to ring, or once it has */
    POST_NEXT_TURN, /* in the next pass: `budget_bytes` are spent */
    POST_BLOCKED,   /* after EVENT_ROOM or EVENT_SENT */
    POST_FAULT,     /* never: it has failed with `fault` */
};

enum event_kind {
    EVENT_SENT,     /* this send is over, and so is every one before it */
    EVENT_RECEIVED, /* the oldest receive is over */
    EVENT_TOOK,     /* a receive from the SRQ is over; `counter` is its buffer */
    EVENT_CREDIT,   /* `counter` is how many receives the peer has posted */
    EVENT_FORFEIT,  /* the peer will never use `counter` of its credits */
    EVENT_ROOM,     /* an operation that got POST_BLOCKED may now go on */
    EVENT_ENDED,    /* the connection is of no more use, through no fault of one request */
    /* If its status is -ESHUTDOWN, `counter` is how many receives the peer had used when it closed. */
};

/* As in enum peal_completion_flags. */
enum event_flags {
    EVENT_IMMEDIATE = 1 << 0,
    EVENT_WRITTEN = 1 << 1,
    EVENT_STAMPED = 1 << 4,
};

struct event {
    uint8_t kind;
    uint8_t flags;
    int16_t status;   /* -ECANCELED if it was flushed */
    uint32_t counter; /* of a send, only the low 16 bits count */
    uint64_t length;
    uint32_t immediate;
    uint64_t timestamp_ns;
};

/* What is left of a reaping thread's array, or two NULLs if none is reaping. Providers only pass it on. */
struct sink {
    struct peal_completion *next;
    struct peal_completion *end;
};

enum {
    CQES_PER_POLL = 32,
};

/* Where a poll looks, if a source has many places. */
enum poll_reach {
    POLL_LIKELY,    /* it looks where provider_is_ready() does */
    POLL_ANYTHING,  /* and everywhere else, if that gave nothing */
    POLL_EVERYTHING /* everywhere */
};

/* A descriptor in a poller's epoll set, and how to consume what made it readable. */
struct alarm {
    int fd;
    void (*clear)(struct alarm *alarm);
};

int alarm_watch(int epoll_fd, struct alarm *alarm);
void alarm_unwatch(int epoll_fd, const struct alarm *alarm);

/* A poller's source of events in one domain: a completion queue, or the rings from its shm peers. */
struct completion_source {
    const struct provider *provider;
    const struct domain *domain;

    /* The poller fills these in. `report` takes any event and calls no handler. A connection that is gone is
     * NULL. */
    void (*report)(struct completion_source *source, struct connection *connection,
                   const struct event *event);
    struct connection *(*connection_at)(const struct completion_source *source, uint32_t address);
    struct poller *poller;
    const struct path *path;
    struct completion_source *next; /* its next older one */

    uint32_t drain_polls; /* this many polls see all that was there before the first */
    uint32_t capacity;    /* completions that it has room for */
    uint32_t reserved;    /* by its connections, so that it cannot overrun; under the runtime's lock */
};

struct source_setup {
    const struct domain *domain;
    struct completion_source *sibling; /* of the same poller and domain, or NULL; it is closed later */
    uint32_t capacity;
    uint32_t max_channels;
    int epoll_fd; /* -1 if the poller spins */
    const struct region_holds *holds;
};

struct connection_setup {
    uint32_t send_depth;
    uint32_t receive_depth;
    uint32_t send_sges;
    uint32_t receive_sges;
    uint32_t receive_size; /* of the buffers that the runtime posts; 0 if the application posts them */
    uint32_t access;       /* the rights that the peer may use */
    bool signal_all;
    const struct srq *shared; /* if set, its own receives are only counted */
};

struct provider {
    enum peal_provider kind;
    bool flushes;                 /* after connection_halt(), what was posted is reported as cancelled */
    bool wide_results_big_endian; /* word by word, for masked atomics of more than one */

    /* On the poller. Returns false if the device refuses. NULL, as shared_open() is, without SRQs. */
    bool (*shared_post)(struct srq *shared, uint32_t buffer);
    /* Posts the receives that are queued, and likewise. NULL if to queue a receive is to post it. */
    bool (*post_receives)(struct connection *connection);
    /* Asks for an alarm at the next event. The caller polls once more before it sleeps. */
    void (*arm)(struct completion_source *source);
    /* These may be NULL. */
    void (*start)(struct connection *connection); /* the handshake is done */
    void (*wake_peer)(const struct connection *connection);
    void (*disarm)(struct completion_source *source);
    void (*stop)(struct connection *connection,
                 int cause);                        /* no doorbell will follow: `posted` becomes final */
    void (*drained)(struct connection *connection); /* its last event has been taken */
    void (*forget)(struct connection *connection);  /* it is destroyed, and its source is drained */

    /* On other threads. */
    uint64_t (*position)(
        const struct connection *connection); /* NULL if the peer sends it with its credits */
    int (*source_open)(const struct source_setup *setup, struct completion_source **source);
    void (*source_close)(struct completion_source *source);
    int (*shared_open)(struct srq *shared);
    int (*connection_open)(struct connection *connection, const struct connection_setup *setup);
    void (*connection_publish)(struct connection *connection); /* the channel is built; may be NULL */
    void (*connection_halt)(struct connection *connection);    /* sets the error state; may be NULL */
    void (*connection_destroy)(
        struct connection *connection); /* the device lets go of every buffer; may be NULL */
};

extern const struct provider shm_provider;
extern const struct provider ibverbs_provider;
extern const struct provider mlx5_provider;

/* Why the mlx5 provider cannot drive a device, or NULL if it can. */
const char *mlx5_obstacle(struct ibv_context *context);

#endif
