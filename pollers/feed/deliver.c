/* Hands a subscription's messages out, reports the gaps, and takes buffers back. On the queue's thread. */
#include "pollers/feed/receiver.h"
#include "pollers/state/subscription.h"

enum {
    BUFFER_INDEX_MASK = 0xffff, /* a completion's `buffer` is a count of deliveries above this index */
};

/* NULL unless the subscription delivers to this queue. Pairs with SLOT in runtime/feed/subscribe.c. */
INLINE struct subscription *find(const struct peal_queue *queue, uint64_t id)
{
    const struct subscription_slot *slot = queue->set ? subscription_slot(queue->set, id) : NULL;

    return slot && load_acquire(&slot->queue) == queue && slot->subscription->id == id ? slot->subscription
                                                                                       : NULL;
}

/* The subscription may be freed as soon as this returns. */
INLINE void finish_if_done(struct subscription *subscription)
{
    if (likely(subscription->closing->record.state != RECORD_FREE) || subscription->held > 0)
        return;
    store_relaxed(&subscription->slot->queue, NULL);
    mailbox_post(subscription->poller->set->control, &subscription->finished);
}

INLINE void free_buffer(struct subscription *subscription, struct request *request)
{
    struct poller *poller = subscription->poller;
    const uint32_t freed = load_relaxed(&subscription->freed);

    request->record.state = RECORD_OF_FEED;
    request->record.buffer += BUFFER_INDEX_MASK + 1;
    subscription->free_indexes[freed & subscription->free_mask] = request->record.buffer & BUFFER_INDEX_MASK;
    sanitizer_order();
    /* FREED: the application is done with the buffer. Pairs with has_buffer() in read.c. */
    store_release(&subscription->freed, freed + 1);
    if (subscription->queue->local != poller && sleeper_may_sleep(&poller->sleeper) &&
        sleep_flag_claim(&subscription->is_starved))
        sleeper_wake(&poller->sleeper);
}

INLINE bool is_unwanted(const struct subscription *subscription, const struct request *request,
                        uint64_t number)
{
    return subscription->is_muted ||
           (number < load_relaxed(&subscription->skip_to) && request != subscription->closing);
}

static void drop(struct subscription *subscription, struct request *request)
{
    if (request != subscription->closing) {
        free_buffer(subscription, request);
        return;
    }
    request->record.state = RECORD_FREE;
    store_relaxed(&subscription->has_closed, true);
}

void subscription_cache(struct peal_queue *queue, struct request *request, struct outcome outcome)
{
    struct record *record = &request->record;

    if (unlikely(is_unwanted(record->subscription, request, outcome.value))) {
        drop(record->subscription, request);
        finish_if_done(record->subscription);
        return;
    }
    record->outcome = outcome;
    record->was_quiet = false;
    record->state = RECORD_CACHED;
    list_append(&queue->cache, &record->node);
}

/* Describes the subscription's next event. Returns false if that is a gap, so that the message is to come. */
INLINE bool describe(struct subscription *subscription, struct request *request, struct outcome outcome,
                     struct peal_completion *completion)
{
    struct record *record = &request->record;

    /* Clearing the whole struct would take a string instruction, which is slow to start. */
    memset(completion, 0, offsetof(struct peal_completion, number));
    completion->tag = record->tag;
    completion->channel.id = record->channel;
    if (unlikely(request == subscription->closing) && outcome.value <= subscription->expected) {
        completion->kind = PEAL_CLOSED;
        completion->status = outcome.status;
        completion->position = subscription->expected - 1;
        drop(subscription, request);
        return true;
    }
    completion->flags = PEAL_HAS_NUMBER;
    completion->number = subscription->expected;
    if (unlikely(outcome.value != subscription->expected)) {
        completion->kind = PEAL_MISSED;
        completion->length = outcome.value - subscription->expected;
        subscription->expected = outcome.value;
        return false;
    }
    completion->kind = PEAL_MESSAGE;
    completion->data = record->data;
    completion->length = outcome.immediate;
    completion->buffer = record->buffer;
    if (unlikely(subscription->has_timestamps)) {
        completion->flags |= PEAL_HAS_TIMESTAMP;
        completion->timestamp_ns = request->timestamp_ns;
    }
    record->state = RECORD_HELD;
    subscription->held++;
    subscription->expected++;
    return true;
}

void subscription_hand_out(struct peal_queue *queue, struct request *request,
                           struct peal_completion *completion)
{
    struct record *record = &request->record;

    if (likely(describe(record->subscription, request, record->outcome, completion)))
        finish_if_done(record->subscription);
    else
        list_append(queue->cache.next, &record->node);
}

void subscription_take(struct peal_queue *queue, struct request *request, struct outcome outcome,
                       struct sink *sink)
{
    struct subscription *subscription = request->record.subscription;

    sink_keep_order(queue, sink);
    if (sink->next != sink->end &&
        likely(request != subscription->closing && outcome.value == subscription->expected &&
               !is_unwanted(subscription, request, outcome.value)))
        describe(subscription, request, outcome, sink->next++);
    else
        subscription_cache(queue, request, outcome);
}

INLINE void release(struct subscription *subscription, struct request *request)
{
    if (subscription->handling == request)
        subscription->handling = NULL;
    subscription->held--;
    free_buffer(subscription, request);
}

void subscription_handle(struct subscription *subscription, struct request *request)
{
    struct peal_completion completion;

    /* The handler may release its last buffer while it is told of the close. */
    subscription->held++;
    for (bool is_done = false; !is_done;) {
        if (unlikely(is_unwanted(subscription, request, request->outcome.value))) {
            drop(subscription, request);
            break;
        }
        is_done = describe(subscription, request, request->outcome, &completion);
        subscription->handling = completion.kind == PEAL_MESSAGE ? request : NULL;
        sanitizer_order();
        subscription->handler(subscription->queue, &completion, subscription->context);
    }
    if (subscription->handling)
        release(subscription, request);
    subscription->held--;
    finish_if_done(subscription);
}

/* The request of a message that the queue holds, or NULL. */
INLINE struct request *find_held(const struct peal_queue *queue, const struct peal_completion *message)
{
    const struct subscription *subscription =
        message && message->kind == PEAL_MESSAGE ? find(queue, message->channel.id) : NULL;

    if (!subscription ||
        (message->buffer & BUFFER_INDEX_MASK) >= subscription->closing - subscription->requests)
        return NULL;

    struct request *request = &subscription->requests[message->buffer & BUFFER_INDEX_MASK];
    return request->record.state == RECORD_HELD && request->record.buffer == message->buffer ? request : NULL;
}

bool subscription_release(struct peal_queue *queue, const struct peal_completion *message)
{
    struct request *request = find_held(queue, message);

    if (unlikely(!request))
        return false;

    struct subscription *subscription = request->record.subscription;
    release(subscription, request);
    finish_if_done(subscription);
    return true;
}

bool subscription_keep(struct peal_queue *local, const struct peal_completion *message)
{
    const struct request *request = find_held(local, message);

    if (!request || request->record.subscription->handling != request)
        return false;
    request->record.subscription->handling = NULL;
    return true;
}

bool subscription_postpone(struct peal_queue *local, const struct peal_completion *message)
{
    if (!subscription_keep(local, message))
        return false;

    struct request *request = find_held(local, message);
    struct subscription *subscription = request->record.subscription;
    request->record.state = RECORD_OF_FEED;
    subscription->held--;
    subscription->expected--;
    subscription->unhandled = request;
    return true;
}

static void drop_unwanted_from_cache(struct subscription *subscription)
{
    for (struct request *request = subscription->requests; request <= subscription->closing; request++) {
        if (request->record.state == RECORD_CACHED &&
            is_unwanted(subscription, request, request->record.outcome.value)) {
            list_remove(&request->record.node);
            drop(subscription, request);
        }
    }
}

bool subscription_skip(struct peal_queue *queue, uint64_t id)
{
    struct subscription *subscription = find(queue, id);

    if (!subscription || load_relaxed(&subscription->has_closed))
        return false;
    if (subscription->receiver) {
        receiver_skip(subscription->receiver,
                      queue->local == subscription->poller || poller_is_mine(subscription->poller));
        sleeper_wake(&subscription->poller->sleeper);
    }
    store_relaxed(&subscription->skip_to, broadcast_newest(subscription->ring));
    drop_unwanted_from_cache(subscription);
    return true;
}

void subscriptions_leave_queue(struct peal_queue *queue)
{
    const struct subscription_slot *slots = subscription_slot(queue->set, SUBSCRIPTION_INDEX_BASE);

    for (uint32_t i = 0; slots && i < SUBSCRIPTIONS_MAX; i++) {
        if (load_acquire(&slots[i].queue) != queue)
            continue;

        struct subscription *subscription = slots[i].subscription;
        for (struct request *request = subscription->requests; request < subscription->closing; request++)
            if (request->record.state == RECORD_HELD)
                release(subscription, request);
        if (!subscription->handler) {
            subscription->is_muted = true;
            drop_unwanted_from_cache(subscription);
            (void)subscription_leave(subscription);
        }
        finish_if_done(subscription);
    }
}
