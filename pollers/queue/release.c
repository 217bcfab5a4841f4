/* Keeps messages, and gives buffers and events back to their channels. Runs on the queue's thread. */
#include "pollers/queue/queue.h"
#include "verbs/error.h"

enum {
    BUFFER_INDEX_MASK = 0xffff, /* a buffer's name is a count of its deliveries above its index */
};

/* Runs on the poller. */
static void take_back_by_mail(struct note *note)
{
    struct request *request = container_of(note, struct request, note);

    channel_take_back(request->home->poller, request->home, request);
}

/* A release must reach the poller even if this thread never calls again. */
static RARE void return_by_mail(struct channel *channel, struct request *request)
{
    request->note.run = take_back_by_mail;
    request->home = channel;
    mailbox_post(&channel->poller->mailbox, &request->note);
}

/* Gives a buffer or an event back to its channel, which lasts until they are all back. */
INLINE void give_back(struct peal_queue *queue, struct request *request)
{
    const uint32_t bytes = submission_header_bytes(SUBMISSION_RETURN);
    struct channel *channel = &queue->channels[id_index(request->record.channel)];
    const uint32_t poller_index = load_relaxed(&channel->poller_index);

    if (poller_index == queue->local_index) {
        channel_take_back(queue->local, channel, request);
        return;
    }

    struct ring_pair *pair = queue_ring_pair(queue, poller_index);
    if (unlikely(!ring_pair_is_roomy(pair, bytes))) {
        return_by_mail(channel, request);
        return;
    }

    struct submission *entry = claim_submission(queue, pair, bytes);
    entry->form = SUBMISSION_RETURN;
    entry->channel = request->record.channel;
    entry->returned = request;
}

void queue_discard(struct peal_queue *queue, struct request *request)
{
    if (request->record.kind < PEAL_MESSAGE)
        record_free(queue, &request->record);
    else
        give_back(queue, request);
}

/* The record of the message that a handler is being called with, if `message` is that. */
static struct record *find_handled(const struct peal_queue *local, const struct peal_completion *message)
{
    struct request *request = local->local ? local->local->handling : NULL;

    return request && message && request->record.kind == PEAL_MESSAGE && message->data == request->record.data
               ? &request->record
               : NULL;
}

int peal_keep(struct peal_queue *local, const struct peal_completion *message)
{
    struct record *record = find_handled(local, message);

    if (unlikely(!record))
        return refuse(EINVAL,
                      "only the message that a handler is being called with can be kept, and only once");
    local->local->handling = NULL;
    record_hold(local, record);
    return 0;
}

INLINE struct record *find_held(const struct peal_queue *queue, const struct peal_completion *message)
{
    const uint32_t slot = id_index(message->channel.id);
    const uint32_t index = message->buffer & BUFFER_INDEX_MASK;

    /* Only a channel that has lent this queue a buffer is sure to be there. */
    if (unlikely(message->kind != PEAL_MESSAGE || slot >= queue->channel_slots ||
                 queue->shares[slot].held == 0))
        return NULL;

    const struct channel *channel = &queue->channels[slot];
    if (unlikely(index >= load_relaxed(&channel->buffer_count)))
        return NULL;

    struct record *record = &channel->requests[index].record;
    const bool same = record->channel == message->channel.id && record->buffer == message->buffer;
    return likely(same && record->state == RECORD_HELD) ? record : NULL;
}

/* A handler may release the message that it has not kept. */
static RARE int release_unheld(struct peal_queue *queue, const struct peal_completion *message)
{
    const struct record *handled = find_handled(queue, message);

    if (!queue->set)
        return refuse_in_child();
    if (!handled || message->kind != PEAL_MESSAGE || message->buffer != handled->buffer ||
        message->channel.id != handled->channel)
        return refuse(EINVAL, "this queue does not hold that buffer: it is released already, or is not a "
                              "PEAL_MESSAGE of this queue");
    return peal_keep(queue, message);
}

int peal_release(struct peal_queue *queue, const struct peal_completion *message)
{
    struct record *record = likely(message) ? find_held(queue, message) : NULL;

    if (unlikely(!record)) {
        const int result = release_unheld(queue, message);
        if (result < 0 || !(record = find_held(queue, message)))
            return result;
    }
    queue->shares[id_index(record->channel)].held--;
    record->state = RECORD_PENDING;
    record->buffer += BUFFER_INDEX_MASK + 1;
    give_back(queue, request_with(record));
    return 0;
}
