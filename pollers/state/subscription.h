/*
 * A subscription to a feed. Its poller copies messages out of the feed's ring into the subscription's
 * buffers, and passes each to the queue with its number. The queue's thread finds the gaps in those numbers,
 * and gives the buffers back. With a handler, the queue is the poller's local one.
 *
 * The poller's last act is to pass on the `closing` request. Once that and every buffer are back, the queue's
 * thread posts `finished` to the control thread, which frees the subscription.
 */
#pragma once

#include "pollers/state/feed.h"
#include "pollers/state/queue.h"

enum {
    SUBSCRIPTIONS_MAX = 1024,
    SUBSCRIPTION_INDEX_BASE = 1 << 30, /* an id's index is this plus its slot's, and so is no channel's */
    SUBSCRIPTION_DEPTH_MAX = 1 << 15,
    KIND_OF_FEED = 255, /* in its records: above the public kinds, so that each is handed out as an event */
};

/* Slots never move, and last as long as their runtime, so a queue's thread may check any id. */
struct subscription_slot {
    /* Only this queue's thread clears it, and so that thread can use `subscription` without a lock. */
    _Atomic(struct peal_queue *) queue;
    /* Written under the runtime's lock. */
    struct subscription *subscription;
    uint32_t generation;
};

struct subscription {
    /* Constant once the poller has it. */
    uint64_t id;
    struct subscription_slot *slot;
    struct poller *poller;
    struct peal_queue *queue;
    peal_handler *handler;
    void *context;
    struct feed_header *header; /* mapped read-only; NULL on mcast:// */
    struct receiver *receiver;  /* NULL on shm */
    const struct broadcast *ring;
    struct request *requests; /* one for each buffer. An outcome's `value` is a message's number, and its
                                 `immediate` the length */
    struct request *closing;  /* behind those */
    uint8_t *buffers;
    size_t buffer_bytes;
    uint32_t *free_indexes; /* a ring of buffers' indexes, from the queue's thread to the poller */
    uint32_t free_mask;
    bool has_timestamps;
    struct alarm alarm; /* the socket to the publisher, or the events of the receiver's CQ */
    struct mailbox_message start;
    struct mailbox_message finished;

    /* For the poller, and seldom written. Whoever sets `cause` or `is_leaving` wakes the poller. */
    _Atomic int32_t cause;   /* why the publisher is gone; set by the control thread */
    uint64_t last_number;    /* with `cause`: no later message is to be read */
    _Atomic bool is_leaving; /* set by any thread */
    _Atomic bool has_closed; /* PEAL_CLOSED has been handed out */
    _Atomic uint64_t skip_to;
    _Atomic uint32_t is_starved; /* a sleep flag: the poller has no free buffer */

    /* The poller's. */
    CACHE_ALIGNED struct broadcast_cursor reader;
    struct subscription *next; /* of the same poller */
    uint32_t taken;            /* from `free_indexes` */
    uint32_t known_freed;
    bool is_displaced;
    bool is_caught_up;         /* the last look found nothing more */
    struct request *unhandled; /* a message that the handler has postponed */

    /* The queue's thread's. The poller reads `freed`. */
    CACHE_ALIGNED _Atomic uint32_t freed;
    uint32_t held;
    uint64_t expected;        /* the first number that has been neither handed out nor reported missed */
    struct request *handling; /* to release when the handler returns */
    bool is_muted;            /* its queue has closed */
};

INLINE bool is_subscription(uint64_t id)
{
    return id_index(id) - SUBSCRIPTION_INDEX_BASE < SUBSCRIPTIONS_MAX;
}

/* Ends the refusal of a handle that names no channel. */
INLINE const char *why_no_channel(uint64_t id)
{
    return is_subscription(id) ? "is a subscription, which the calls for channels refuse"
                               : "has ended, or is not this runtime's";
}

/* NULL for an id that no subscription can have. Pairs with SLOTS in runtime/feed/subscribe.c. */
INLINE struct subscription_slot *subscription_slot(const struct poller_set *set, uint64_t id)
{
    struct subscription_slot *slots = load_acquire(&set->subscriptions);

    return slots && is_subscription(id) ? &slots[id_index(id) - SUBSCRIPTION_INDEX_BASE] : NULL;
}

/* On the poller, while it spins. Whether a subscription may have a message; its end can wait for the pass. */
INLINE bool subscriptions_are_ready(const struct poller *poller)
{
    for (struct subscription *one = poller->subscriptions; one; one = one->next) {
        if (one->receiver || one->unhandled || broadcast_has_next(&one->reader))
            return true;
        one->is_caught_up = true;
    }
    return false;
}

/* In feed/read.c, for any thread. These have the socket end the poller's sleep, and then start the reading.
 */
int subscription_watch(struct subscription *subscription);
void subscription_start(struct subscription *subscription);
/* Returns false if it had been called before. */
bool subscription_leave(struct subscription *subscription);
/* On the control thread, at most once. The poller first reads what is left. */
void subscription_lose_publisher(struct subscription *subscription, int cause);
/* On the poller. Returns whether anything moved. */
bool subscriptions_poll(struct poller *poller, struct sink *sink);
/* Whether a poller that is about to sleep has a subscription for which nobody would wake it. */
bool subscriptions_need_nap(const struct poller *poller);

/* In feed/deliver.c, on the queue's thread. Puts a request that the poller has passed on in the cache. */
void subscription_cache(struct peal_queue *queue, struct request *request, struct outcome outcome);
/* The same, but the request goes straight to the sink if that has room and no gap comes first. */
void subscription_take(struct peal_queue *queue, struct request *request, struct outcome outcome,
                       struct sink *sink);
/* For a request that has just been taken from the cache. A message stays there behind its PEAL_MISSED. */
void subscription_hand_out(struct peal_queue *queue, struct request *request,
                           struct peal_completion *completion);
/* Calls the handler with a request, and with any gap before it. A postponed message is left `unhandled`. */
void subscription_handle(struct subscription *subscription, struct request *request);
/* These do what the public calls of their names do, or return false if the queue has no such thing. */
bool subscription_skip(struct peal_queue *queue, uint64_t id);
bool subscription_release(struct peal_queue *queue, const struct peal_completion *message);
bool subscription_keep(struct peal_queue *local, const struct peal_completion *message);
bool subscription_postpone(struct peal_queue *local, const struct peal_completion *message);
/* For a queue that is closing: releases its messages, and ends the subscriptions that have no handler. */
void subscriptions_leave_queue(struct peal_queue *queue);
