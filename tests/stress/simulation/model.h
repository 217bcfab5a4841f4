/*
 * The reference model: what the applications have asked for, what they have been told, and which faults could
 * excuse a failure. It knows only the public API. Fibers switch inside the library's calls and nowhere else,
 * so an intention is recorded before its call, and a fact after it.
 *
 * No byte of a buffer or a window is ever used twice. So each has one right value, and a late or repeated
 * access is still there to be found at the end.
 *
 * An end's `window` is all the memory that it opens to its peer. Its `lens` is a window in the API's sense,
 * which it opens on a few fresh bytes of that memory at a time.
 */
#pragma once

#include <errno.h>
#include <peal.h>
#include <string.h>

#include "tests/lab/nic/nic.h"
#include "tests/stress/simulation/census.h"
#include "tests/stress/simulation/machine/chance.h"
#include "tests/stress/simulation/machine/fibers.h"

enum {
    NODES = 2,
    POLLERS = 4,
    WORKERS = 3,
    HANDLER_STREAM = WORKERS, /* the streams before it are the workers' */
    RECEIVE_STREAM,
    STREAMS,
    LIVE_CONNECTIONS_MAX = 4,
    CHANNELS_MAX = 10,
    ENDS_MAX = 512,
    MEMORIES_MAX = 8192,
    OPS_MAX = 1 << 21,
    HELD_MAX = 1024,
    LONGEST_OP = 400000, /* more than shm copies in one pass */
    COUNTER_BYTES = 32,  /* each stream's target for atomics, at the start of a window */
    GUARD_BYTES = 64,    /* on each side of a window */
    POISON = 0xd5,
    STEPS_TO_WRAP = UINT32_MAX - COUNTER_ORIGIN + 1, /* for every counter of a channel */
};

/* Why a connection may fail. */
enum excuse {
    EXCUSE_CLOSED = 1 << 0,
    EXCUSE_DRAINING = 1 << 1, /* closed, with ample time for what was submitted */
    EXCUSE_BEREAVED = 1 << 2, /* closed because its peer had ended, which a NIC does not tell */
    EXCUSE_STALE = 1 << 3,
    EXCUSE_REVOKED = 1 << 4,
    EXCUSE_SHORT_RECEIVE = 1 << 5,
    EXCUSE_INJECTED = 1 << 6,
    EXCUSE_DEATH = 1 << 7,
    EXCUSE_REJECTED = 1 << 8,
};

/* How far something has come towards its end, as far as the model can be sure. */
enum stage {
    STAGE_LIVE,
    STAGE_ENDING,   /* the call has begun */
    STAGE_REFUSING, /* a call has returned, so new operations must be refused */
    STAGE_ENDED,
};

/* A region: an arena for local buffers, or the window that one end opens to its peer. */
struct memory {
    struct node *node;
    struct end *owner; /* NULL for an arena */
    struct peal_region region;
    struct peal_grant grant;
    struct peal_token token; /* of a window that is no grant */
    bool is_shared;
    uint8_t *bytes;
    uint32_t size, used;
    enum stage stage;
    bool in_call;
    bool freed;
    uint8_t *last_seen; /* its bytes when it ended */
};

enum fate {
    FATE_SUBMITTING,
    FATE_PENDING,
    FATE_REFUSED,
    FATE_SUCCEEDED,
    FATE_MAY_ARRIVE,
    FATE_NEVER_SENT,
    FATE_UNKNOWN, /* abandoned, and over; or an atomic that got -ENOLINK */
};

struct op {
    uint32_t id; /* also its tag and its immediate data */
    uint32_t kind, flags, length;
    struct stream *stream;
    struct op *next, *next_unflushed;
    enum fate fate;
    int64_t ticket;
    bool abandoned;
    bool arrived;
    bool is_read;      /* a write whose bytes a later read must find */
    bool is_consumed;  /* a write that its receiver was notified of, and has overwritten with POISON */
    bool has_own_word; /* an atomic, in place of its stream's counter */
    bool raced;        /* something that it names began to end during its submit */
    bool doomed;       /* its window had ended before it was submitted */
    bool is_bad;       /* its range is out of bounds */
    uint32_t places;   /* that it takes in its queue */

    struct memory *arena; /* NULL if it has no buffer */
    uint32_t buffer;
    uint32_t rotation;       /* with two slices, the second comes first in memory and has this length */
    uint32_t offset;         /* in the window */
    const uint8_t *contents; /* what it carries, or must read */
    uint64_t value;          /* what an atomic must find */
    uint32_t header;         /* of a send with a buffer: its first bytes, which are copied */
    uint32_t cuts;           /* further slices that a write's or a read's buffer is cut into */

    bool has_token;
    struct peal_token token; /* that it uses, invalidates or makes */
    /* Of an opening of the lens. Those that were refused count for nothing. */
    struct op *earlier_opening;
    struct op *writer, *closer, *second_closer;
};

/* One queue's operations on one channel, in the order submitted. */
struct stream {
    struct end *end;
    struct queue *queue;
    struct op head; /* stands before the first */
    struct op *last, *last_reaped, *last_arrived;
    struct op *last_unawaited; /* neither it nor any before it is awaited */
    uint32_t open;             /* may still take room in the queue */
    uint32_t awaited;          /* are owed a completion */
    uint32_t unarrived;        /* are owed to the peer */
    uint64_t atomics;
    struct op *last_write;
    const struct op *peek; /* a read of fresh bytes, which the next write will overwrite behind a fence */
};

struct queue {
    struct peal_queue *handle;
    uint32_t depth, cap;
    uint32_t open;
    bool notifies_room, is_owed_room;
    bool has_lost_handler; /* whose operations take room here for a little longer than the model knows */
    struct op *unflushed;
};

enum delivery {
    TO_QUEUE,
    TO_HANDLER,
    TO_OWN_RECEIVES,
};

struct end {
    uint32_t id; /* also its tag */
    struct node *node;
    struct end *peer;
    struct peal_channel channel;
    uint32_t poller;
    uint32_t destination, moves; /* of the latest move, and how many were asked for */
    bool is_moving, is_in_move_call;
    uint32_t qp_number; /* 0 once another end has it */
    enum delivery delivery;
    bool shares_pool;
    struct worker *receiver; /* NULL with a handler */
    uint32_t receive_size, receive_depth;
    uint32_t alignment, header; /* of its buffers, if it asked for any */
    struct peal_channel_info info;

    bool is_ready; /* the workers may use it */
    bool is_interrupted;
    bool has_dialed;
    bool must_be_heard; /* it has closed in order, and no cut can keep that from its peer */
    int final_status;   /* of its PEAL_CLOSED */
    uint32_t resumes;   /* that it has been told of */
    bool is_muted;      /* its queue was closed */
    enum stage stage;
    unsigned excuses;
    int64_t overdue_ns; /* from when its frozen poller may be taken for dead; or 0 */
    int64_t drain_deadline_ns;
    uint32_t disconnects;
    uint32_t arrivals;
    struct memory *window;
    struct peal_window lens;
    struct op *opening;        /* the latest, of the lens */
    struct peal_remote remote; /* the peer's window */
    enum stage remote_stage;
    struct stream streams[STREAMS];
    struct held {
        struct peal_completion message;
        const struct op *op;
    } kept; /* by its handler */
};

/* An application's thread. */
struct worker {
    struct node *node;
    uint32_t index;
    uint32_t poller; /* the direct poller that it steps, or 0 */
    struct fiber *fiber;
    struct queue *queue; /* NULL while it has none */
    bool is_being_named; /* a channel is being made for its queue */
    struct held held[HELD_MAX];
    uint32_t held_count;
};

/* A simulated process, with one runtime. */
struct node {
    int index;
    struct peal_runtime *runtime;
    struct peal_config config;
    struct peal_listener *listener; /* with cuts */
    bool is_dead;
    uint32_t ring_pollers, pollers, worker_count;
    struct queue locals[POLLERS + 1]; /* by poller */
    struct worker workers[WORKERS];
    struct memory *arena;
};

enum phase {
    PHASE_CHAOS,
    PHASE_HEALING,
    PHASE_OVER,
};

extern struct world {
    uint64_t seed;
    enum peal_provider provider;
    const struct nic_control *nic; /* NULL on shm and tcp */
    struct nic_settings nic_settings;
    bool has_cuts;
    bool spares_cuts; /* its channels can resume, but only moves make them */
    bool is_dense;    /* shaped for many operations in little time */
    enum phase phase;
    uint32_t actions_left;
    uint32_t arrivals_wanted; /* at one end, after which a long run may stop */

    /* This run's temper. Odds of 0 mean never. */
    uint32_t connections;
    uint32_t fault_odds, long_odds, quiet_odds, submit_share;
    uint32_t kinds; /* a bit for each enum peal_kind in use */
    uint32_t channel_cap, queue_depth;
    uint32_t pool_odds, move_odds;
    uint32_t longest;
    uint32_t stream_length; /* unless 0, most operations are quiet sends of this many bytes */
    bool is_roomy;          /* no queue can be so full of sends that it has no room for a receive */

    struct node nodes[NODES];
    struct end ends[ENDS_MAX];
    struct memory memories[MEMORIES_MAX];
    struct op *ops;
    uint32_t end_count, memory_count, op_count;
} world;

/* clang-format off */
#define EACH_END(it) struct end *(it) = world.ends; (it) < world.ends + world.end_count; (it)++
#define EACH_MEMORY(it) struct memory *(it) = world.memories; (it) < world.memories + world.memory_count; (it)++
/* clang-format on */
#define MUST(call)                                                    \
    do {                                                              \
        const int64_t result_ = (call);                               \
        REQUIRE(result_ >= 0, "set-up: %s: %s", #call, peal_error()); \
    } while (0)

static inline bool is_atomic(const struct op *op)
{
    return op->kind >= PEAL_FETCH_ADD && op->kind <= PEAL_MASKED_COMPARE_SWAP;
}

static inline bool is_one_sided(const struct op *op)
{
    return op->kind >= PEAL_WRITE && op->kind <= PEAL_MASKED_COMPARE_SWAP;
}

static inline bool notifies(const struct op *op)
{
    return op->kind == PEAL_SEND || op->flags & PEAL_IMMEDIATE;
}

static inline bool is_awaited(const struct op *op)
{
    return op->fate == FATE_PENDING && !op->abandoned && !(op->flags & PEAL_QUIET);
}

static inline unsigned excuses_of(const struct end *end)
{
    const bool is_overdue = (end->overdue_ns && clock_ns >= end->overdue_ns) ||
                            (end->peer->overdue_ns && clock_ns >= end->peer->overdue_ns);

    return end->excuses | end->peer->excuses | (is_overdue ? EXCUSE_DEATH : 0);
}

/* Beyond its depth a queue has a reserve, for channels with credit while other operations wait for a peer. */
static inline uint32_t most_in_queue(uint32_t depth)
{
    return depth + (depth + 1) / 2;
}

static inline void advance(enum stage *stage, enum stage least)
{
    *stage = MAX(*stage, least);
}

/* world.c */
void world_open(void);
void world_connect(void);
void world_close(void);

/* bytes.c */
void contents_init(void);
const uint8_t *contents_for(const struct op *op);
const uint8_t *contents_blank(void);
uint32_t stream_named_by(uint8_t first_byte);
bool is_all(const uint8_t *bytes, size_t length, uint8_t value);
void buffer_fill(const struct op *op);
void buffer_read(const struct op *op, uint8_t *bytes);
void buffer_poison(const struct op *op);
bool write_is_whole(const struct op *op);

/* memory.c */
struct memory *window_open(struct end *end, void *descriptor, int *length);
void arena_renew(struct node *node);
void memory_end(struct memory *memory, int64_t timeout_ns);

/* compose.c. Returns NULL if there is no memory for a receive. Only a lone operation may work the lens. */
struct op *compose(struct stream *stream, bool is_lone, struct peal_op *request, struct peal_slice *slices,
                   struct peal_masked *masked);

/* submit.c */
struct stream *stream_of(struct end *end, uint32_t index, struct queue *queue);
bool submit(struct stream *stream, uint32_t count);
void note_flushed(struct queue *queue);
/* Marks the operations amid their submit that use an arena, or an end, or only that end's remote. */
void note_races(struct node *node, const struct memory *arena, const struct end *end, bool remote_only);

/* complete.c */
void op_resolve(struct op *op, enum fate fate);
void op_abandon(struct op *op);
/* These return the operation whose message the completion brings, or NULL. */
const struct op *take_reaped(struct queue *queue, const struct peal_completion *completion);
void take_waited(struct queue *queue, const struct peal_completion *completion);
void release_held(struct queue *queue, const struct held *held);
peal_handler handle;

/* worker.c */
void worker_open_queue(struct worker *worker);
void *worker_run(void *argument);

/* faults.c */
void end_disconnect(struct end *end, enum excuse excuse);
void fault_from_within(struct worker *worker);
void fault_from_without(void);
void faults_heal(void);
void *nic_run(void *unused);

/* tasks.c */
void tasks_act(struct node *node, bool is_in_handler);
/* Stops each task that is owed no call. */
bool tasks_are_over(void);

/* cuts.c. Connecting returns false if there was no room for both ends. */
bool cuts_connect(struct end ends[2], const struct peal_channel_options options[2]);
void cuts_audit(const struct end *end);
void cuts_take_event(struct end *end, const struct peal_completion *event);
/* For each operation up to a message that has arrived. A write that is repeated later will show. */
/* A QP that is made or destroyed is progress, or the clock would race while lanes come and go. */
void cuts_note_qps(void);
/* Counts how an operation has found the rails. */
void cuts_note_success(const struct op *op);
void cuts_consume(struct op *write);
void *cuts_run(void *unused);

/* moves.c */
void moves_act(struct end *end);
/* Returns the queue of the poller that an end with a handler is on, and gives it the handler's stream. */
struct queue *moves_follow(struct end *end);
/* The steps of a move are progress, or the clock would race. One that never ends runs out of switches. */
void moves_hold_clock(void);
bool moves_are_over(void);

/* crowd.c. It leaves its runtimes open, so it comes last in a run. */
void crowd_run(void);

/* audit.c */
void audit(void);
