/* A queue: one thread's requests, rings to the pollers, and completions. That thread owns all of it. */
#pragma once

#include <errno.h>

#include "pollers/state/copy_space.h"
#include "pollers/state/pool.h"

enum {
    TICKET_INDEX_BITS = 21, /* a ticket is a generation above its request's index, which is never 0 */
    QUEUE_DEPTH_MAX = 1 << 20,
    TICKET_OF_NOTHING = 1 << TICKET_INDEX_BITS, /* for a quiet operation that finished inside its submit */
    NO_POLLER = INT32_MAX,
};

/* How much of a queue one channel is using. */
struct share {
    uint32_t used[2];        /* records in use: for anything but receives, and for receives */
    uint32_t asked_in_round; /* 1 + the `room_round` in which the poller was last asked for credit */
    uint16_t held;           /* buffers not yet released; the channel cannot be freed before them */
    bool is_holder;          /* the slot is on the queue's `holders` stack */
    bool refused : 1;
    bool keeps_up : 1; /* entered the reserve with credits in hand, and has not been refused since */
};

/* What a queue counts towards one channel's position. */
struct receipt {
    /* Counts of the receives that the application posts, which it may reap in any order or abandon. */
    uint16_t submitted;
    uint16_t reaped;
    uint16_t reaped_end;  /* one past the newest receive that was reaped */
    uint16_t reported;    /* `reaped`, as last passed on to the poller */
    uint16_t generation;  /* of the channel that these counts are for */
    uint16_t next_holder; /* a slot, or 0 */
};

/* Whether a queue's thread may be about to write to the ring of a poller that a channel has just left. */
enum submit_state {
    SUBMIT_OUTSIDE,
    SUBMIT_INSIDE,
    SUBMIT_MARKED, /* inside, and the control thread is waiting for this very call to end */
};

struct peal_queue {
    struct poller_set *set; /* NULL in a forked child, which sees zeroes here */
    /* Copied from the set's tables, to save a load. */
    struct channel *channels;
    const struct remote *remotes;
    uint32_t channel_slots;
    uint32_t remote_slots;
    struct record *free;  /* a stack */
    struct share *shares; /* by channel slot */
    uint32_t channel_cap;
    uint32_t local_index; /* of `local`, or NO_POLLER */
    struct poller *local;
    /* The local poller's only source, while there are no rings. See poller_find_lone_source(). */
    _Atomic(struct completion_source *) lone_source;
    struct submit_calls calls; /* for the provider of the last local channel submitted to */
    uint32_t place;            /* that channel's, to compare with the next one's */

    struct list cache;     /* completions that nobody has asked for yet, oldest first */
    struct fifo unflushed; /* ring pairs */
    /* Any thread may add a ring pair, under the runtime's lock, and none leaves. */
    _Atomic(struct ring_pair *) newest_pair;
    _Atomic(struct ring_pair *) *ring_pairs; /* by poller */
    struct request *requests;
    uint32_t calls_unstepped; /* reaps and waits that the cache has answered */
    uint16_t handler_mask;    /* all ones while a handler runs, else 0; and-ed with a route */
    uint16_t is_tight;        /* `wants_room` or `borrowed` is set, so records go by queue_take_back() */
    bool wants_room;          /* a submission was refused, and the application asked to be told of room */
    _Atomic uint8_t submit;   /* an enum submit_state */
    uint32_t borrowed;        /* records taken from `reserve` */

    struct receipt *receipts; /* by channel slot */
    uint32_t holders;         /* the top of a stack of slots whose held messages may not be counted yet */
    struct record *reserve;   /* see room.c */
    uint32_t depth;
    uint32_t room_round; /* grows with each PEAL_ROOM, and each time that a poller tells of credit */
    bool table_refused;  /* a refusal was for a full queue, and not for a channel's cap */
    bool notifies_room;
    bool may_step_pollers;      /* the queue's thread may own a direct poller that the rings lead to */
    struct sleeper *sleeper;    /* `own_sleeper`, or the local poller's */
    _Atomic uint64_t *refusals; /* counts of -EAGAIN, by the poller of the channel */
    struct request room;        /* the PEAL_ROOM event */
    struct request barrier; /* in a completion ring, ahead of the completions of a channel that has moved */

    struct sleeper own_sleeper;
    struct copy_space copy_space;
    struct registration payloads; /* and the copy space, which follows them */
    struct range payload_range;
    struct bounce_buffer *bounce_buffers; /* the list changes only under the domain lock */
    size_t memory_bytes;
    _Atomic uint32_t unsignalled_limit; /* keeps unsignalled requests to a quarter of the room */
    void *owner;                        /* the runtime's */
};

/* In queue.c. `local` is NULL for a queue that reaches every poller by rings, which are added later. */
int queue_open(struct poller_set *set, struct poller *local, uint32_t depth, bool may_sleep,
               struct peal_queue **opened);
void queue_close(struct peal_queue *queue);
/* For any thread, under the domain lock. A queue's memory is registered in every domain. */
int queue_add_domain(struct peal_queue *queue, const struct domain *domain);
void queue_remove_domain(struct peal_queue *queue, const struct domain *domain);
/* 0 is the default. */
void queue_set_channel_cap(struct peal_queue *queue, uint32_t channel_cap);
/* These three are for any thread. The caller puts a new pair in the poller's table before the queue's. */
struct ring_pair *ring_pair_open(struct peal_queue *queue, struct poller *poller);
void ring_pair_close(struct ring_pair *pair);
void queue_add_ring_pair(struct peal_queue *queue, const struct poller *poller, struct ring_pair *pair);
/* The request of a ticket that is owed a completion, or NULL with the error text set. */
struct request *queue_find(const struct peal_queue *queue, int64_t ticket);
/* The record of an open claim, or NULL. */
struct record *queue_find_claim(const struct peal_queue *queue, int64_t claim);
/* These drop completions, cached or yet to come: of all operations, and of one channel's events. */
void queue_abandon_all(struct peal_queue *queue);
void queue_mute(struct peal_queue *queue, struct channel *channel);
/* Releases the channel's messages that its handler has kept. */
void queue_release_kept(struct peal_queue *local, const struct channel *channel);
/* Whether every record is free, so that no poller or device is using the queue's memory. */
bool queue_is_settled(const struct peal_queue *queue);
RARE void explain_child(void);
#define refuse_in_child() (explain_child(), -ECHILD)

/* In submit.c. The members of struct submit_calls for any channel, with every check made in full and every
 * refusal explained. */
__typeof__(peal_send_copy) submit_send_copy;
int64_t submit_send(struct peal_queue *queue, struct peal_channel channel, const struct peal_slice *source,
                    uint64_t tag, uint32_t flags);
__typeof__(peal_write_copy) submit_write_copy;
transfer_call submit_write, submit_read;

/* In room.c. Makes a free record available to the channel, or sets the error text and returns false. */
RARE bool queue_make_room(struct peal_queue *queue, uint64_t channel_id, uint32_t kind);
/* Gives a long send's record room for its bytes. Returns 0, -ENOMEM, or -ENOBUFS until some sends finish. */
int queue_stage(struct peal_queue *queue, struct record *record);
/*
 * Where to keep a refusal for the channel whose message is being handled; NULL if there is no such message.
 */
struct refusal *queue_refusal(const struct peal_queue *queue);
/* Whether the refused operation would now get any answer but -EAGAIN. */
bool queue_would_accept(struct peal_queue *queue, const struct refusal *refusal);
/* Has the pollers ask for the CQEs that will free quiet operations' records. The caller flushes. */
void queue_ask_for_cqes(struct peal_queue *queue);
/* The rest of record_free(), when `is_tight` is set. */
RARE void queue_take_back(struct peal_queue *queue, struct record *record);
/* A channel that was refused for lack of credit has credit now, or has ended. */
RARE void queue_credit_came(struct peal_queue *queue);

/* In bounce.c. Gives a send's record a bounce buffer. Returns 0, -ENOMEM, or -ENOBUFS if it may add none. */
int bounce_stage(struct peal_queue *queue, struct record *record, bool may_add);
uint32_t bounce_count_held(const struct peal_queue *queue, uint64_t channel_id);
void bounce_free_idle(struct peal_queue *queue);
void bounce_free_all(struct peal_queue *queue);

/* In reap.c. Takes what the completion rings hold, and returns whether there was anything. */
bool queue_collect(struct peal_queue *queue, struct sink *sink);
void queue_cache(struct peal_queue *queue, struct request *request, struct outcome outcome);
/*
 * A channel has moved, so this caches its old poller's ring up to the position in `value`, and whatever the
 * barriers in there ask for. `immediate` has the old poller's index, above the new one's.
 */
RARE void queue_take_barrier(struct peal_queue *queue, struct outcome barrier);
void completion_fill_extras(const struct peal_queue *queue, struct peal_completion *completion,
                            const struct request *request);

/* In release.c. Drops a request that is cached, held or just finished. */
void queue_discard(struct peal_queue *queue, struct request *request);
/* The record of the message that a handler is being called with, if `message` is that; or NULL. */
struct record *queue_handled(const struct peal_queue *local, const struct peal_completion *message);
/* Counts the messages that the application holds towards their channels' positions. */
void queue_count_held(struct peal_queue *queue);

static inline uint32_t queue_reserve_size(uint32_t depth)
{
    return (depth + 1) / 2;
}

/* NULL for the local poller, and for a poller not needed yet. Pairs with RING PAIR in queue.c. */
INLINE struct ring_pair *queue_ring_pair(const struct peal_queue *queue, uint32_t poller_index)
{
    return load_acquire(&queue->ring_pairs[poller_index]);
}

/* Has a request, on this poller, complete on a queue. */
static inline void request_route_to_queue(struct request *request, const struct poller *poller,
                                          const struct peal_queue *queue)
{
    request->route = queue->local == poller ? ROUTE_LOCAL : ROUTE_RING;
    request->ring_pair = queue_ring_pair(queue, poller->index);
}

/*
 * SUBMIT: these enclose the choice of a channel's poller, and the writing of its ring. A move changes the
 * poller, interrupts every thread with membarrier(), and waits for those that are inside. So here only the
 * compiler needs restraining. Pairs with queues_mark_submits().
 */
INLINE void submit_enter(struct peal_queue *queue)
{
    store_relaxed(&queue->submit, SUBMIT_INSIDE);
    atomic_signal_fence(memory_order_seq_cst);
}

INLINE int64_t submit_leave(struct peal_queue *queue, int64_t result)
{
    atomic_signal_fence(memory_order_seq_cst);
    store_relaxed(&queue->submit, SUBMIT_OUTSIDE);
    return result;
}

/* Whether `bytes` fit outside the submit ring's reserved half. See struct ring_pair. */
INLINE bool ring_pair_is_roomy(struct ring_pair *pair, uint32_t bytes)
{
    return ring_has_room(&pair->submit_writer, pair->submit_writer.mask / 2 + 2 * RING_LINE_BYTES + bytes);
}

INLINE struct submission *claim_submission(struct peal_queue *queue, struct ring_pair *pair, uint32_t bytes)
{
    if (!ring_has_unpublished(&pair->submit_writer))
        fifo_push(&queue->unflushed, &pair->unflushed_node);
    return ring_claim(&pair->submit_writer, bytes);
}

/* Writes an entry that is not an operation. Returns false if only the ring's reserved half is left. */
INLINE bool queue_hand_over(struct peal_queue *queue, uint32_t poller_index, enum submission_form form,
                            uint64_t channel_id, struct request *request)
{
    struct ring_pair *pair = queue_ring_pair(queue, poller_index);

    if (unlikely(!ring_pair_is_roomy(pair, submission_header_bytes(form))))
        return false;

    struct submission *entry = claim_submission(queue, pair, submission_header_bytes(form));
    entry->returned = request;
    entry->channel = channel_id;
    entry->index_and_form = form;
    return true;
}

/* Hands submissions and releases to other pollers. The local poller's doorbells are not rung. */
INLINE void queue_publish(struct peal_queue *queue)
{
    for (struct fifo_node *node; (node = fifo_pop(&queue->unflushed));) {
        struct ring_pair *pair = container_of(node, struct ring_pair, unflushed_node);
        sanitizer_order();
        ring_publish(&pair->submit_writer);
        if (pair->poller_sleeper)
            sleeper_wake(pair->poller_sleeper);
    }
}

/* Closes the sink if its completions would overtake cached ones, or if the queue is tight. */
INLINE void sink_keep_order(const struct peal_queue *queue, struct sink *sink)
{
    if (!list_is_empty(&queue->cache) || queue->is_tight)
        sink->end = sink->next;
}

/* Whether the sink has been given a completion since `first`, and takes no more. */
INLINE bool sink_has_filled(const struct sink *sink, const struct peal_completion *first)
{
    return sink->next != first && sink->next == sink->end;
}

INLINE bool queue_has_entries(const struct peal_queue *queue)
{
    for (struct ring_pair *pair = load_acquire(&queue->newest_pair); pair; pair = pair->older)
        if (ring_peek(&pair->completion_reader))
            return true;
    return false;
}

INLINE struct request *request_with(struct record *record)
{
    return container_of(record, struct request, record);
}

INLINE struct request *request_cached_at(struct list *node)
{
    return container_of(node, struct request, record.node);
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

/* Describes an operation, but for its tag, in the queue's first free record, which is not yet taken. */
INLINE void record_describe(struct record *record, uint32_t kind, uint64_t channel_id, uint64_t length)
{
    const uint32_t kind_and_flags = htole32(kind);

    record->channel = channel_id;
    record->length = length;
    memcpy(&record->kind, &kind_and_flags, sizeof kind_and_flags);
}

/* Takes the first free record. `used` is the channel's count of records, which must be under the cap. */
INLINE void record_take(struct peal_queue *queue, struct record *record, uint32_t *used, uint32_t flags)
{
    queue->free = record_below(record);
    ++*used;
    record->state = flags & (PEAL_QUIET | PEAL_WARM) ? RECORD_QUIET : RECORD_PENDING;
}

INLINE int64_t record_renew_ticket(struct record *record)
{
    return record->ticket = (int64_t)(((uint64_t)record->ticket + (1 << TICKET_INDEX_BITS)) & INT64_MAX);
}

INLINE void record_free(struct peal_queue *queue, struct record *record)
{
    queue->shares[id_index(record->channel)].used[record->kind == PEAL_RECEIVE]--;
    record->state = RECORD_FREE;
    if (unlikely(queue->is_tight))
        queue_take_back(queue, record);
    else
        record_push(&queue->free, record);
}

INLINE void queue_hold(struct peal_queue *queue, struct share *share, uint16_t count)
{
    share->held += count;
    if (likely(share->is_holder))
        return;
    share->is_holder = true;
    queue->receipts[share - queue->shares].next_holder = (uint16_t)queue->holders;
    queue->holders = (uint32_t)(share - queue->shares);
}

INLINE void record_hold(struct peal_queue *queue, struct record *record)
{
    record->state = RECORD_HELD;
    queue_hold(queue, &queue->shares[id_index(record->channel)], 1);
}

INLINE struct receipt *queue_receipt(const struct peal_queue *queue, uint64_t channel_id)
{
    struct receipt *receipt = &queue->receipts[id_index(channel_id)];

    if (receipt->generation != (uint16_t)(channel_id >> 32))
        *receipt =
            (struct receipt){.generation = (uint16_t)(channel_id >> 32), .next_holder = receipt->next_holder};
    return receipt;
}

INLINE void completion_fill(const struct peal_queue *queue, struct peal_completion *completion,
                            const struct request *request, struct outcome outcome)
{
    const bool is_received = request->record.kind >= PEAL_RECEIVE;

    memcpy(completion, &request->record, RECORD_COMPLETION_BYTES);
    if (is_received)
        completion->length = outcome.value;
    completion->value = is_received ? 0 : outcome.value;
    completion->immediate = outcome.immediate;
    completion->status = outcome.status;
    completion->flags = outcome.flags;
    if (unlikely(outcome.flags & (PEAL_WRITTEN | PEAL_HAS_TIMESTAMP | PEAL_HAS_TRACE | PEAL_HAS_SOURCE |
                                  OUTCOME_POSITION | OUTCOME_WIDE)))
        completion_fill_extras(queue, completion, request);
}

INLINE void completion_of_message(struct peal_completion *completion, const struct record *record,
                                  uint64_t length)
{
    memcpy(completion, record, RECORD_COMPLETION_BYTES);
    completion->length = length;
}

/* For a completion that cannot go straight to a reaping thread's array. */
INLINE void queue_complete(struct peal_queue *queue, struct request *request, struct outcome outcome)
{
    if (request->record.state == RECORD_QUIET && likely(outcome.status == 0))
        record_free(queue, &request->record);
    else
        queue_cache(queue, request, outcome);
}
