/* Keeps messages, and gives buffers and events back to their channels. Runs on the queue's thread. */
#include "pollers/state/subscription.h"
#include "verbs/base/error.h"

enum {
    BUFFER_INDEX_MASK = 0xffff, /* a completion's `buffer` is a count of deliveries above this index */
};

/*
 * Gives a buffer or an event back to its channel, which is not freed until all are back. Returns 0. It goes
 * by mail if the submit ring is crowded, since it must reach the poller even if this thread never calls
 * again.
 */
static OUT_OF_LINE int give_back(struct peal_queue *queue, struct channel *channel, struct request *request)
{
    /* Pairs with LEFT in pollers/move/hand_over.c. */
    const uint32_t poller_index = load_acquire(&channel->poller_index);

    if (poller_index == queue->local_index)
        channel_take_back(queue->local, channel, request);
    else if (unlikely(
                 !queue_hand_over(queue, poller_index, SUBMISSION_RETURN, request->record.channel, request)))
        request_return_by_mail(&queue->set->pollers[poller_index], request);
    return 0;
}

/* The same, for a buffer that the queue's own poller does not simply post again. */
static OUT_OF_LINE int give_back_here(struct channel *channel, struct request *request)
{
    if (channel->pool)
        pool_take_back(channel, request);
    else
        channel_count_returned(channel, request);
    return 0;
}

void queue_discard(struct peal_queue *queue, struct request *request)
{
    if (request->record.kind < PEAL_MESSAGE)
        record_free(queue, &request->record);
    else
        give_back(queue, &queue->channels[id_index(request->record.channel)], request);
}

struct record *queue_handled(const struct peal_queue *local, const struct peal_completion *message)
{
    struct request *request = local->local ? local->local->handling : NULL;

    return request && message && request->record.kind == PEAL_MESSAGE && message->kind == PEAL_MESSAGE &&
                   message->buffer == request->record.buffer && message->channel.id == request->record.channel
               ? &request->record
               : NULL;
}

/* A channel stays allocated while the queue holds one of its buffers. */
void queue_count_held(struct peal_queue *queue)
{
    /* A handler may be inside a reap whose messages the application has yet to see. */
    if (queue->handler_mask)
        return;
    for (uint32_t slot; (slot = queue->holders); queue->holders = queue->receipts[slot].next_holder) {
        struct handed *handed = &queue->channels[slot].handed;
        queue->shares[slot].is_holder = false;
        if (queue->shares[slot].held > 0)
            handed_reach(handed, handed->released + queue->shares[slot].held);
    }
}

int peal_keep(struct peal_queue *local, const struct peal_completion *message)
{
    struct record *record = queue_handled(local, message);

    if (unlikely(!record) && subscription_keep(local, message))
        return 0;
    if (unlikely(!record))
        return refuse(EINVAL,
                      "only the message that a handler is being called with can be kept, and only once");
    local->local->handling = NULL;
    record_hold(local, record);
    handed_add(&local->channels[id_index(record->channel)].handed, 1);
    return 0;
}

/* A handler may release the message that it is called with, without having kept it. */
static RARE int release_unheld(struct peal_queue *queue, const struct peal_completion *message)
{
    struct record *handled = queue_handled(queue, message);

    if (!queue->set)
        return refuse_in_child();
    if (!handled && subscription_release(queue, message))
        return 0;
    if (!handled)
        return refuse(EINVAL, "this queue does not hold that buffer: it is released already, or is not a "
                              "PEAL_MESSAGE of this queue");

    struct channel *channel = &queue->channels[id_index(handled->channel)];
    queue->local->handling = NULL;
    handled->buffer += BUFFER_INDEX_MASK + 1;
    handed_add(&channel->handed, 1);
    return give_back(queue, channel, request_with(handled));
}

int peal_release(struct peal_queue *queue, const struct peal_completion *message)
{
    if (unlikely(!message) || unlikely(id_index(message->channel.id) >= queue->channel_slots))
        return release_unheld(queue, message);

    const uint64_t id = message->channel.id;
    const uint32_t buffer = message->buffer;
    struct share *share = &queue->shares[id_index(id)];
    struct channel *channel = &queue->channels[id_index(id)];
    /* The channel may be read only if this queue holds one of its buffers, which keeps it allocated. */
    if (unlikely(message->kind != PEAL_MESSAGE) || unlikely(share->held == 0) ||
        unlikely((buffer & BUFFER_INDEX_MASK) >= load_relaxed(&channel->buffer_count)))
        return release_unheld(queue, message);

    struct request *request = &channel->requests[buffer & BUFFER_INDEX_MASK];
    struct record *record = &request->record;
    if (unlikely(record->channel != id) || unlikely(record->buffer != buffer) ||
        unlikely(record->state != RECORD_HELD))
        return release_unheld(queue, message);
    share->held--;
    handed_reach(&channel->handed, ++channel->handed.released);
    record->state = RECORD_PENDING;
    record->buffer = buffer + BUFFER_INDEX_MASK + 1;
    if (load_acquire(&channel->poller_index) != queue->local_index ||
        unlikely(request->op.kind != OP_RECEIVE))
        return give_back(queue, channel, request);
    if (unlikely(!channel_takes_plainly(channel)))
        return give_back_here(channel, request);
    channel_post_buffer(queue->local, channel, request);
    return 0;
}
