/* A queue: one thread's request table, its ports to the pollers, and its cache of completions. */
#ifndef PEAL_POLLERS_QUEUE_QUEUE_H
#define PEAL_POLLERS_QUEUE_QUEUE_H

#include <errno.h>

#include "pollers/channel/pool.h"
#include "ring/copy.h"

enum {
    TICKET_INDEX_BITS = 21, /* a ticket is a generation above its record's index, which is never 0 */
    QUEUE_DEPTH_MAX = 1 << 20,
    TICKET_OF_NOTHING = 1 << TICKET_INDEX_BITS, /* for a quiet operation that has succeeded already */
    NO_POLLER = INT32_MAX,
};

/* What a poller needs of a queue's request table. Constant. */
struct request_table {
    struct record *records; /* only their addresses are the poller's to use */
    struct request *requests;
    union gather_entry (*lists)[SGES_MAX];
    const uint32_t *keys; /* of the payloads, by domain; each is set before its domain has a channel */
};

/*
 * The ring pair between one queue and one poller. Each ring has twice the queue's depth. Operations can fill
 * only half of the submit ring, and releases are held to the other half, so submitting never checks for room.
 * Releases beyond that go by the poller's mailbox.
 */
struct port {
    /* The queue's thread. */
    CACHE_ALIGNED struct ring_writer submit_writer;
    struct ring_reader notice_reader;
    struct sleeper *poller_sleeper; /* NULL if it spins */
    struct fifo_node dirty_node;
    _Atomic uint64_t refusals; /* with -EAGAIN, for this poller's channels */

    /* The poller. */
    CACHE_ALIGNED struct ring_reader submit_reader;
    struct ring_writer notice_writer;
    struct sleeper *queue_sleeper; /* NULL if it spins */
    struct notice *run;            /* the last, if it is unpublished and may have followers */
    struct fifo_node unpublished_node;
    _Atomic uint64_t taken; /* the reader's position, below a bit that says that it stopped inside a batch */
    bool is_unpublished;
    struct fifo silent;   /* quiet successes, whose notices can wait behind the others */
    struct fifo overflow; /* finished requests that found the ring full */
    struct request_table table;
};

/* One channel's part of a queue. */
struct share {
    uint32_t used[2]; /* sends, and receives */
    uint32_t held;    /* buffers: while there are any, the channel cannot be freed */
    bool refused;
};

struct peal_queue {
    struct poller_set *set; /* NULL in a forked child, which sees zeroes here */
    /* The crew's tables, a load nearer. */
    struct channel *channels;
    const struct remote *remotes;
    uint32_t channel_slots;
    uint32_t remote_slots;
    struct record *free;
    struct share *shares; /* by channel slot */
    uint32_t channel_cap;
    uint32_t local_index; /* of the poller that it is local to, or NO_POLLER */
    struct poller *local;
    struct list cache;
    struct fifo dirty;   /* ports with unpublished submissions */
    struct port *ports;  /* by poller; the one to `local` has no rings */
    uint32_t port_count; /* 0 if none has */
    uint32_t calls_unstepped;
    struct record *records;
    uint32_t depth;
    bool wants_room; /* a submission was refused, and no notice has followed */
    bool table_refused;
    bool notifies_room;
    bool has_one_port;       /* and no other source of work */
    bool may_step_pollers;   /* it has rings, and its thread may own a direct poller at their other end */
    struct sleeper *sleeper; /* its own, or its poller's */
    struct request_table table;
    struct record room;

    struct sleeper own_sleeper;
    struct registration payloads;
    struct range payload_range;
    size_t memory_bytes;
    void *owner; /* the runtime's */
};

/* In queue.c. `local` is NULL for a queue with rings to every poller. The caller puts ports on rosters. */
int queue_open(struct poller_set *set, struct poller *local, uint32_t depth, bool may_sleep,
               struct peal_queue **opened);
void queue_close(struct peal_queue *queue);
/* The record of a ticket that is owed a completion, or NULL with the message set. */
struct record *queue_find(const struct peal_queue *queue, int64_t ticket);
/* These drop what is cached, and what is yet to come: of its own operations, and of one channel's events. */
void queue_abandon_all(struct peal_queue *queue);
void queue_mute(struct peal_queue *queue, const struct channel *channel);
/* For any thread: whether the poller has yet to take in something that was flushed. */
bool port_has_untaken(const struct port *port);
bool queue_is_settled(const struct peal_queue *queue);

/* Releases what a handler has kept. */
void queue_release_kept(struct peal_queue *local, const struct channel *channel);

/* In reap.c. Moves notices from the rings to the cache, and returns whether there were any. */
bool queue_collect(struct peal_queue *queue);
RARE void queue_room_returned(struct peal_queue *queue, struct share *share);
void record_fill_extras(const struct peal_queue *queue, struct record *record);

/* In flush.c. Publishes submissions and releases. It rings no doorbell of a local poller. */
void queue_publish(struct peal_queue *queue);

/* In release.c. Drops a record that is cached, held or just finished. */
void queue_discard(struct peal_queue *queue, struct record *record);

INLINE void port_publish(struct port *port)
{
    ring_publish(&port->submit_writer);
    if (port->poller_sleeper)
        sleeper_wake(port->poller_sleeper);
}
RARE void explain_child(void);
#define refuse_in_child() (explain_child(), -ECHILD)

static inline uint32_t default_channel_cap(uint32_t depth)
{
    return (depth + 3) / 4;
}

INLINE bool port_has_rings(const struct peal_queue *queue, uint32_t poller_index)
{
    return poller_index != queue->local_index;
}

INLINE struct submission *port_claim(struct peal_queue *queue, struct port *port)
{
    if (port->submit_writer.next == port->submit_writer.published)
        fifo_push(&queue->dirty, &port->dirty_node);
    return ring_claim_early(&port->submit_writer);
}

INLINE void port_return_room(struct port *port)
{
    /* A poller that found the ring full may have gone to sleep on it. */
    if (unlikely(ring_return_room(&port->notice_reader)) && port->poller_sleeper)
        sleeper_wake(port->poller_sleeper);
}

INLINE struct record *record_in(struct list *node)
{
    return container_of(node, struct record, node);
}

/* For stacks of records, which are linked through `node.next`. */
INLINE void record_push(struct record **top, struct record *record)
{
    record->node.next = (struct list *)(void *)*top;
    *top = record;
}

INLINE struct record *record_below(const struct record *record)
{
    return (struct record *)(void *)record->node.next;
}

INLINE bool queue_has_room(const struct peal_queue *queue, const uint32_t *used)
{
    return likely(queue->free) && likely(*used < queue->channel_cap);
}

/* `used` is its channel's count, which has room. `is_quiet` is 0 or 1. */
INLINE struct record *record_take(struct peal_queue *queue, uint32_t *used, uint32_t is_quiet, uint64_t tag,
                                  uint64_t channel_id, uint64_t length, uint32_t kind)
{
    struct record *record = queue->free;

    queue->free = record_below(record);
    ++*used;
    record->state = (uint8_t)(RECORD_PENDING + is_quiet);
    record->completion.tag = tag;
    record->completion.channel.id = channel_id;
    record->completion.length = length;
    record->completion.kind = (uint16_t)kind;
    return record;
}

INLINE int64_t record_renew_ticket(struct record *record)
{
    return record->completion.ticket =
               (int64_t)(((uint64_t)record->completion.ticket + (1 << TICKET_INDEX_BITS)) & INT64_MAX);
}

INLINE void record_free(struct peal_queue *queue, struct record *record)
{
    struct share *share = &queue->shares[id_index(record->completion.channel.id)];

    share->used[record->completion.kind == PEAL_RECEIVE]--;
    record->state = RECORD_FREE;
    record_push(&queue->free, record);
    if (unlikely(queue->wants_room))
        queue_room_returned(queue, share);
}

INLINE void record_hold(struct peal_queue *queue, struct record *record)
{
    record->state = RECORD_HELD;
    queue->shares[id_index(record->completion.channel.id)].held++;
}

INLINE void completion_fill(struct peal_completion *completion, struct outcome outcome)
{
    if (completion->kind >= PEAL_RECEIVE)
        completion->length = outcome.value;
    else
        completion->value = outcome.value;
    completion->immediate = outcome.immediate;
    completion->status = outcome.status;
    completion->flags = outcome.flags;
}

INLINE void record_fill(const struct peal_queue *queue, struct record *record, struct outcome outcome)
{
    completion_fill(&record->completion, outcome);
    if (unlikely(outcome.flags & (PEAL_HAS_TIMESTAMP | PEAL_HAS_TRACE | OUTCOME_WIDE)))
        record_fill_extras(queue, record);
}

/* The outcome in a notice, once any message that it carries is in its buffer. */
INLINE struct outcome notice_unpack(const struct notice *notice)
{
    struct outcome outcome = notice->outcome;

    if (outcome.flags == OUTCOME_CARRIED) {
        copy_short(notice->record->completion.data, notice->bytes, outcome.value);
        outcome.flags = 0;
    }
    return outcome;
}

/* On the queue's thread. */
INLINE void record_complete(struct peal_queue *queue, struct record *record, struct outcome outcome)
{
    if (record->state == RECORD_QUIET && likely(outcome.status == 0)) {
        record_free(queue, record);
    } else if (unlikely(record->state == RECORD_ABANDONED)) {
        queue_discard(queue, record);
    } else {
        record_fill(queue, record, outcome);
        record->state = RECORD_CACHED;
        list_append(&queue->cache, &record->node);
    }
}

#endif
