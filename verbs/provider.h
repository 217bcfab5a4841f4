/*
 * What a poller asks of a provider, once per batch.
 *
 * A channel numbers its work, and files it in its pair's two work queues under that number. The provider
 * posts what is queued, and later reports (channel, direction, counter).
 */
#ifndef PEAL_VERBS_PROVIDER_H
#define PEAL_VERBS_PROVIDER_H

#include "verbs/masked.h"
#include "verbs/region.h"

/* All but the last are those of enum peal_kind. */
enum work_kind {
    WORK_SEND = 1,
    WORK_WRITE,
    WORK_READ,
    WORK_FETCH_ADD,
    WORK_COMPARE_SWAP,
    WORK_MASKED_FETCH_ADD,
    WORK_MASKED_COMPARE_SWAP,
    WORK_RECEIVE = 32,
    WORK_CREDIT, /* shm only: it carries nothing but what every request does, the count of receives */
};

enum work_flags {
    WORK_COPIED = 1 << 0, /* its one segment is peal's copy, and may go inline */
    WORK_FENCE = 1 << 1,
    WORK_IMMEDIATE = 1 << 2,
    WORK_TRACE = 1 << 3, /* providers see neither this nor the next */
    WORK_WARM = 1 << 4,
    WORK_AWAITS_ACK = 1 << 5, /* set by shm */
    WORK_SPREAD = 1 << 6,     /* over extents: providers get it only in pieces */
};

/* Local bytes; never none. */
struct sge {
    uint8_t *address;
    uint64_t length;
    uint32_t key;
    uint32_t region; /* the slot that is held for it */
};

/* One extent of a peer's region, as one channel reaches it. A region's windows are an array. */
struct remote_extent {
    uint64_t address;
    uint64_t key;
    uint64_t length;
    bool is_last;
    uint8_t *mapping;              /* shm: where it is mapped here, or NULL if the peer serves it */
    const _Atomic uint32_t *ended; /* with a mapping: set once the peer has deregistered it */
};

/* One work request. An atomic has one segment, for its result; a masked one's operands follow that. */
struct work {
    uint8_t kind;
    uint8_t flags;
    uint16_t sge_count;
    uint32_t immediate;
    uint64_t length;
    struct sge *sges;
    const struct remote_extent *window; /* needed only until it is posted */
    uint64_t offset;
    uint64_t operand;
    uint64_t expected;
};

INLINE bool work_is_atomic(uint32_t kind)
{
    return kind >= WORK_FETCH_ADD && kind <= WORK_MASKED_COMPARE_SWAP;
}

INLINE bool work_is_masked(uint32_t kind)
{
    return kind == WORK_MASKED_FETCH_ADD || kind == WORK_MASKED_COMPARE_SWAP;
}

INLINE const struct masked_operands *work_operands(const struct work *work)
{
    return (const void *)(work->sges->address + MASKED_OPERANDS_OFFSET);
}

/* retired <= posted <= queued, modulo 2^32. The provider advances `posted`, and the channel the others. */
struct work_queue {
    struct work **works;
    uint32_t mask;
    uint32_t queued;
    uint32_t posted;
    uint32_t retired;
};

INLINE struct work *work_at(const struct work_queue *queue, uint32_t counter)
{
    return queue->works[counter & queue->mask];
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

/* One end of a reliable connection. Its poller owns it from the moment that pair_open() has returned. */
struct qp {
    struct work_queue sends;
    struct work_queue receives;
    const struct provider *provider;
    struct completion_source *source;
    void *state;      /* the provider's; its owner passes it to free() last of all */
    uint32_t address; /* how events name it */

    /* Receives are counted from COUNTER_ORIGIN. */
    uint32_t credit_limit; /* how many the peer has posted, as far as is known */
    uint32_t advertised;   /* how many of ours the peer has been told of */

    struct shm_link *lane; /* set while short operations may go the way of shm/lane.h */
    bool lane_takes_sends;

    /* What posting found out. */
    uint32_t finished_early; /* sends before this counter need no event; it is stale unless POSTED_DONE */
    int fault;               /* with POSTED_FAULT */

    uint32_t max_inline;
    uint32_t gid_index;
    bool blueflame;
    bool posts_all; /* post_sends() cannot fail or stop short, and finishes nothing */
};

enum posted {
    POSTED_SOME = 1 << 0,  /* something moved, if only part of a long copy */
    POSTED_DONE = 1 << 1,  /* see `finished_early` */
    POSTED_FAULT = 1 << 2, /* the first unposted request failed with `fault`; the pair is of no more use */
};

enum event_kind {
    EVENT_SENT,     /* this send is over, and so is every one before it */
    EVENT_RECEIVED, /* this receive is over */
    EVENT_TOOK,     /* a receive from the shared queue is over; `counter` is its buffer */
    EVENT_ENDED,    /* the pair is of no more use, through no fault of one request */
};

/* As in enum peal_completion_flags. */
enum event_flags {
    EVENT_IMMEDIATE = 1 << 0,
    EVENT_WRITTEN = 1 << 1,
    EVENT_STAMPED = 1 << 4,
};

enum {
    ADDRESS_UNKNOWN = 1 << 16, /* of no channel: the event's queue pair is gone */
};

struct event {
    uint32_t address;
    uint32_t counter; /* of a send; only its low 16 bits count. Receives finish in order */
    uint64_t length;
    uint32_t immediate;
    int16_t status; /* -ECANCELED if it was flushed */
    uint8_t kind;
    uint8_t flags;
    uint64_t timestamp_ns;
};

enum {
    EVENTS_MAX = 32, /* from one poll */
    POLL_IDLE = -1,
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
    struct completion_source *next; /* the poller's next older one */
    uint32_t drain_polls;           /* this many polls see all that was there before the first */
    uint32_t capacity;              /* completions that it has room for */
    uint32_t reserved;              /* by its pairs, so that it cannot overrun; under the runtime's lock */
};

struct source_setup {
    const struct domain *domain;
    struct completion_source
        *sibling; /* an engine of the same poller and domain, or NULL; it is closed later */
    uint32_t capacity;
    uint32_t max_channels;
    int epoll_fd; /* -1 if the poller spins */
    const struct region_holds *holds;
    struct wide_locks *wide_locks;
};

struct qp_setup {
    uint32_t send_depth;
    uint32_t receive_depth;
    uint32_t send_sges;
    uint32_t receive_sges;
    bool has_pool;   /* the runtime posts its receives */
    uint32_t access; /* the rights that the peer may use */
    bool signal_all;
    const struct srq *shared; /* if set, its own receives are only counted */
};

struct provider {
    enum peal_provider kind;
    bool flushes;                 /* after pair_halt(), what was posted is reported as cancelled */
    bool wide_results_big_endian; /* word by word, for masked atomics of more than one */

    /* On the poller. Posting goes as far as it can, and returns bits of enum posted. */
    uint32_t (*post_sends)(struct qp *qp);
    uint32_t (*post_receives)(struct qp *qp); /* NULL if to queue a receive is to post it */
    /* Returns false if the device refuses. NULL, as shared_open() is, without shared queues. */
    bool (*shared_post)(struct srq *shared, uint32_t buffer);
    /* Returns a number of events, or POLL_IDLE if nothing moved at all. */
    int (*poll)(struct completion_source *source, struct event events[EVENTS_MAX]);
    /* Asks for an alarm at the next event. The caller polls once more before it sleeps. */
    void (*arm)(struct completion_source *source);
    /* These four may be NULL. */
    void (*start)(struct qp *qp); /* the handshake is done */
    void (*disarm)(struct completion_source *source);
    void (*stop)(struct qp *qp, int cause); /* nothing more will be posted */
    void (*forget)(struct qp *qp);          /* it is destroyed, and its engine is drained */

    /* On other threads. */
    int (*source_open)(const struct source_setup *setup, struct completion_source **source);
    void (*source_close)(struct completion_source *source);
    int (*shared_open)(struct srq *shared);
    int (*qp_open)(struct qp *qp, const struct qp_setup *setup);
    void (*qp_publish)(struct qp *qp); /* the channel is built; may be NULL */
    void (*qp_halt)(struct qp *qp);    /* sets the error state; may be NULL */
    void (*qp_destroy)(struct qp *qp); /* the device lets go of every buffer; may be NULL */
};

extern const struct provider shm_provider;
extern const struct provider ibverbs_provider;
extern const struct provider mlx5_provider;

/* Why the mlx5 provider cannot drive a device, or NULL if it can. */
const char *mlx5_obstacle(struct ibv_context *context);

#endif
