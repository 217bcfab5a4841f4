/* A poller: the one thread that posts to its channels and polls its completion sources. */
#pragma once

#include <pthread.h>

#include "pollers/state/layout.h"
#include "pollers/state/ring_pair.h"
#include "ring/base/clock.h"

enum {
    BATCH_BUCKETS = 8,
    REQUESTS_PER_CQE_MAX = 64,
    NOP_PATIENCE_NS = 100000000, /* a NOP takes microseconds, unless a request before it is unanswered */
};

/* A poller can have a pool of each kind in each domain. */
enum pool_kind {
    POOL_CREDITED, /* for peal peers */
    POOL_PLAIN,
    POOL_TRAILED,   /* as the first, for a provider with a `pool_trailer` */
    POOL_KINDS = 4, /* a power of two, since a buffer's name counts on from its kind */
};

/* What a runtime's pollers and queues share. Constant once the runtime is open, but for the tables' slots. */
struct poller_set {
    struct table channels;
    struct table regions;
    struct table remotes;
    struct domains domains;
    struct poller *pollers;
    uint32_t poller_count;
    uint32_t first_direct; /* the pollers from this index on are direct */
    bool may_sleep;
    int64_t spin_ns;
    uint32_t pool_buffers; /* this and the next are 0 for the default */
    uint32_t pool_channels;
    uint32_t max_tasks;
    struct buffer_shape pool_shape;
    uint32_t cq_entries;     /* 0 to let them grow */
    struct mailbox *control; /* the control thread's, for enum control_event */
    /* Gives a queue its ring pair to a poller, unless it has one. Takes the runtime's lock. */
    int (*join)(struct peal_queue *queue, struct poller *poller);
    pthread_mutex_t *domain_lock; /* the runtime's, under which no domain opens or closes */
    _Atomic(struct subscription_slot *) subscriptions; /* NULL until the first: see subscription.h */

    /* Changes whenever the end of a region may have come nearer. */
    CACHE_ALIGNED struct event_count progress;
};

struct channel;
struct remote;

/* peal_write() or peal_read(). */
typedef int64_t transfer_call(struct peal_queue *queue, struct peal_remote remote, uint64_t offset,
                              const struct peal_slice *slice, uint64_t tag, uint32_t flags);

/* The public calls that are compiled for each provider, in pollers/queue/submit.h. */
struct submit_calls {
    __typeof__(peal_send_copy) *send_copy;
    int64_t (*send)(struct peal_queue *queue, struct peal_channel channel, const struct peal_slice *source,
                    uint64_t tag, uint32_t flags);
    __typeof__(peal_write_copy) *write_copy;
    transfer_call *write;
    transfer_call *read;
};

/* The poller's code for one provider: see pollers/providers/. */
struct path {
    struct submit_calls calls;
    /* These post an operation or backlog it: a copied send or write from a submit ring, or any stored op. */
    void (*take_send_copy)(struct channel *channel, struct request *request, const void *bytes,
                           uint32_t length, uint32_t flags);
    void (*take_write_copy)(const struct remote *remote, struct request *request, const void *bytes,
                            uint32_t length, uint32_t flags, uint64_t offset);
    void (*take_keyed_copy)(struct channel *channel, struct request *request, const void *bytes,
                            uint32_t length, uint32_t flags, uint64_t offset);
    void (*post)(struct channel *channel, struct request *request);
    void (*ring_nop)(struct channel *channel); /* behind the unsignalled requests */
    /* `flush` and `poll` return whether anything moved. `turns` is as for poller_pass(). */
    bool (*flush)(struct channel *channel);
    bool (*poll)(struct completion_source *source, uint32_t turns, enum poll_reach reach, struct sink *sink);
    bool (*is_ready)(struct completion_source *source);
    int (*reap)(struct peal_queue *local, struct peal_completion *completions, size_t capacity,
                int64_t timeout_ns, struct completion_source *source);
};

#define DECLARE_PATH(kind, name) extern const struct path name##_path;
FOR_EACH_PROVIDER(DECLARE_PATH)

/* The providers whose channels can resume. Their second paths have nothing for a source. */
#define FOR_EACH_RESUMABLE(X)                 \
    X(PEAL_PROVIDER_VERBS, ibverbs_resumable) \
    X(PEAL_PROVIDER_MLX5, mlx5_resumable)     \
    X(PROVIDER_MLX5_DC, dc_resumable) X(PEAL_PROVIDER_TCP, tcp_resumable) X(PEAL_PROVIDER_EFA, efa_resumable)
FOR_EACH_RESUMABLE(DECLARE_PATH)

/* As in struct peal_poller_info. Written by the poller, and read by any thread. */
struct poller_counters {
    _Atomic uint64_t operations;
    _Atomic uint64_t bytes;
    _Atomic uint64_t messages;
    _Atomic uint64_t message_bytes;
    _Atomic uint64_t work_requests;
    _Atomic uint64_t cqes;
    _Atomic uint64_t busy_passes;
    _Atomic uint64_t idle_passes;
    _Atomic uint64_t longest_pass_ticks;
    _Atomic uint64_t batches[BATCH_BUCKETS];
    _Atomic uint64_t errors;
    _Atomic uint64_t stale_events;
    _Atomic uint64_t sleeps;
};

/* Owned by the threads that read a poller's counters, under the runtime's lock. */
struct poller_tally {
    uint64_t refusals; /* of the queues that are gone */
    uint64_t longest_pass_ticks;
    uint64_t longest_pass_ns;
};

/* Owned by one thread at a time: a ring poller's own, or whichever has a direct poller's queue open. */
struct poller {
    /* Other threads read these, and write them only for control work. */
    struct sleeper sleeper;
    struct mailbox mailbox;
    _Atomic(struct queue_table *) queue_table;   /* NULL while no queue has rings to it */
    _Atomic(struct completion_source *) sources; /* newest first; only its own thread removes one */
    _Atomic uintptr_t owner;                     /* the thread that steps the poller, or 0 */
    _Atomic(struct tasks *) tasks;               /* NULL until its first task: see tasks.c */
    struct poller_set *set;
    struct peal_queue *local;
    struct region_holds holds;
    uint32_t index;
    int32_t cpu;
    int epoll_fd; /* watches all that can wake the poller; -1 if it spins */
    struct epoch epoch;
    struct mailbox_flags sync;
    _Atomic uint64_t syncs_asked;
    _Atomic uint64_t syncs_done;

    /* Only the poller's thread writes these. */
    CACHE_ALIGNED struct fifo active;       /* channels to flush, in the order of their turns */
    struct fifo stalled;                    /* channels that wait for something that raises no event */
    uintptr_t task_count;                   /* as wide as a pointer, to be or-ed with some */
    uintptr_t pass_task_count;              /* of those, the ones that the next pass calls in any case */
    struct fifo calls;                      /* finished requests whose handler is yet to be called */
    struct fifo unpublished;                /* ring pairs with completions to publish */
    struct request *handling;               /* the message to release when its handler returns */
    uint64_t pass_ticks;                    /* when this pass began, or 0 if it is not being timed */
    struct completion_source *first_source; /* of the next pass; NULL for the newest */
    uint32_t fills;                         /* passes that ended because the reaper's array was full */
    _Atomic uint32_t waiting;               /* as in struct ring_pair, for the local queue */
    struct list unsignalled_channels;
    uint32_t unsignalled; /* requests, on all of `unsignalled_channels` */
    uint32_t nops;        /* in flight */
    bool is_draining;     /* inside poller_drain_source(): call no handler, and end no poll early */
    bool has_called;      /* a handler has run in this round of the pass */
    bool has_news;        /* an unpublished completion is not a quiet success */
    bool lacked_wrs;      /* a channel ran out of work requests in this flush */
    bool stopping;
    struct poller_counters counters;
    /* The poller's RCU read sections: see queue_table.c. */
    _Atomic(const struct urcu_bp_reader *) reader;
    _Atomic uint32_t unregistered_depth;
    struct alarm wake_alarm;
    struct alarm nap_alarm;
    struct subscription *subscriptions;
    uint32_t subscription_count; /* each also counts as a task */

    /* For other threads: to start and stop the poller, read its counters and make its sources and pools. */
    CACHE_ALIGNED pthread_t thread;
    bool has_thread;
    struct mailbox_message stop;
    struct poller_tally tally;
    pthread_mutex_t source_lock; /* to make a source, or take room in one */
    struct completion_source
        *shed_sources;           /* under that lock: removed from `sources`, and yet to be closed */
    struct mailbox_flags shed;   /* the runtime's message that asks for that */
    struct mailbox_flags strays; /* another poller has given a buffer back to one of the pools */
    pthread_mutex_t pool_lock;   /* to make a pool, or take a reservation in one */
    _Atomic(struct pool *) pools[DOMAINS_MAX][POOL_KINDS];
    /* As `waiting`, for requests with ROUTE_INHERITED. The pollers that have them now write this. */
    _Atomic uint32_t waiting_elsewhere;
};

/* In pass.c. One pass that polls everything, and does not wait. Returns whether anything moved. */
bool poller_step(struct poller *poller);
/*
 * Spins up to `turns` times until there is work, and then makes one pass. With 0 turns it polls everything,
 * and otherwise only the likeliest connections and the next few.
 */
bool poller_pass(struct poller *poller, uint32_t turns, struct sink *sink);
/* Rings the doorbells, and publishes the completions that result. Calls no handler. */
void poller_flush(struct poller *poller);
/* Takes every event that a source had before this call. */
void poller_drain_source(struct completion_source *source);

/* In ring_pairs.c. Spins up to `turns` for any work, and takes in submissions. False if none came. */
bool poller_take_in(struct poller *poller, uint32_t turns);
/* Takes in every operation that was flushed before this call. */
void poller_drain_rings(struct poller *poller);
void poller_publish(struct poller *poller);
/* Tells the queues that wait to hear of a channel's credit. Returns false if one has a full ring. */
RARE bool poller_tell_of_credit(struct poller *poller);

enum handle_kind {
    HANDLE_CHANNEL, /* the channel's receives do not count */
    HANDLE_CHANNEL_WITH_RECEIVES,
    HANDLE_REMOTE,
    HANDLE_REGION,
};

/*
 * In untaken.c, under the runtime's lock. Returns one of the poller's ring pairs whose submit ring holds an
 * operation on this handle, flushed or not; or NULL. Only a submit that runs at the same time can be missed.
 */
struct ring_pair *untaken_find(const struct poller *poller, enum handle_kind kind, uint64_t id);
/* Whether there is such a ring pair for a channel. On the channel's poller, without the lock. */
bool untaken_on_channel(struct poller *poller, uint64_t channel_id);

/* In signals.c. Has every request that is written by now end in a CQE, from the next flush on. */
RARE void poller_ask_for_cqes(struct poller *poller);

/* In idle.c. Prepares to sleep on `epoll_fd`, and returns false if it found work instead. */
bool poller_doze(struct poller *poller);
/* Waits on `epoll_fd`, and consumes the alarms. */
void poller_await(struct poller *poller, int64_t timeout_ns);
/* poller_doze(), then poller_await(). Returns whether the poller slept. */
bool poller_sleep(struct poller *poller, int64_t timeout_ns);
int poller_idle_open(struct poller *poller, bool may_sleep);
void poller_idle_close(struct poller *poller);

/* In poller.c, for other threads. `cpu` is -1 for a direct poller. Either way, poller_close() may follow. */
int poller_open(struct poller *poller, struct poller_set *set, int32_t cpu);
int poller_start(struct poller *poller);
/* Ends the poller's thread. A direct poller, which nobody else may be stepping, finishes on the caller's. */
void poller_stop(struct poller *poller);
void poller_close(struct poller *poller);
/* The CQEs that a channel needs room for. */
struct cq_demand {
    uint32_t own;
    uint32_t pooled; /* once for all the plain peers of a source, since any of them can fill their pool */
    const struct provider *provider; /* a variant of the domain's; or that itself, or NULL */
};

/* Finds or makes a source with room for `demand`. Slow: do not hold the runtime's lock. */
int poller_reserve(struct poller *poller, const struct domain *domain, struct cq_demand demand,
                   struct completion_source **source);
/*
 * Between two passes, under the source lock and the runtime's. Moves the sources of domains that are no
 * longer open to `shed_sources`.
 */
void poller_shed_sources(struct poller *poller);
/* Closes a list of sources. */
void sources_close(struct completion_source *newest);
/* Updates `lone_source`. Under the runtime's lock, after poller_reserve() or a change of queue table. */
void poller_find_lone_source(struct poller *poller);

/* Once `syncs_done` has reached the number returned, the poller has seen all that this thread wrote. */
uint64_t poller_ask_sync(struct poller *poller);

/* Returns the newest source. Pairs with SOURCE in poller.c. */
INLINE struct completion_source *poller_sources(const struct poller *poller)
{
    return load_acquire(&poller->sources);
}

/* The index in `batches` for a doorbell that rang for at least one request. */
INLINE size_t batch_bucket(uint32_t requests)
{
    return likely(requests == 1) ? 0 : MIN(31 ^ (size_t)__builtin_clz(requests), BATCH_BUCKETS - 1);
}

INLINE void poller_count_operation(struct poller *poller, uint64_t bytes)
{
    counter_add(&poller->counters.operations, 1);
    counter_add(&poller->counters.bytes, bytes);
}

INLINE bool poller_is_direct(const struct poller *poller)
{
    return poller->cpu < 0;
}

static inline uintptr_t this_thread(void)
{
    return (uintptr_t)pthread_self();
}

static inline bool poller_is_mine(const struct poller *poller)
{
    return load_relaxed(&poller->owner) == this_thread();
}

bool poller_set_in_handler(const struct poller_set *set);
/* Steps the direct pollers that this thread owns, other than `except`. Returns whether there are any. */
bool poller_set_step_mine(const struct poller_set *set, const struct poller *except);
