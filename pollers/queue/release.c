/* Keeps messages, and gives buffers and events back to their channels. Runs on the queue's thread. */
#include "pollers/queue/queue.h"
#include "pollers/stages.h"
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
INLINE void record_return(struct peal_queue *queue, struct channel *channel, struct record *record)
{
    const uint32_t poller_index = load_relaxed(&channel->poller_index);
    struct port *port = &queue->ports[poller_index];

    if (!port_has_rings(queue, poller_index)) {
        channel_take_back(queue->local, channel, record->request);
    } else if (likely(ring_below(&port->submit_writer, port->submit_writer.mask / 2))) {
        struct submission *entry = port_claim(queue, port);
        entry->kind = SUBMISSION_RETURN;
        entry->channel = record->completion.channel.id;
        entry->returned = record->request;
    } else {
        return_by_mail(channel, record->request);
    }
}

void queue_discard(struct peal_queue *queue, struct record *record)
{
    if (record->completion.kind < PEAL_MESSAGE)
        record_free(queue, record);
    else
        record_return(queue, channel_at(queue->set, record->completion.channel.id), record);
}

int peal_keep(struct peal_queue *local, const struct peal_completion *message)
{
    struct record *record = local->local ? local->local->handling : NULL;

    if (unlikely(!record || !message || record->completion.kind != PEAL_MESSAGE ||
                 message->data != record->completion.data))
        return refuse(EINVAL,
                      "only the message that a handler is being called with can be kept, and only once");
    local->local->handling = NULL;
    record_hold(local, record);
    return 0;
}

static RARE int release_unheld(struct peal_queue *queue, const struct peal_completion *message)
{
    const struct record *handling = queue->local ? queue->local->handling : NULL;

    if (handling && message && message->kind == PEAL_MESSAGE && message->data == handling->completion.data &&
        message->buffer == handling->completion.buffer && peal_keep(queue, message) == 0)
        return 0;
    return refuse(EINVAL, "this queue does not hold that buffer: it is released already, or is not a "
                          "PEAL_MESSAGE of this queue");
}

INLINE struct record *find_held(const struct peal_queue *queue, const struct peal_completion *message)
{
    const uint32_t slot = id_index(message->channel.id);
    const uint32_t index = message->buffer & BUFFER_INDEX_MASK;

    /* Only a channel that has lent this queue a buffer is sure to be there. */
    if (unlikely(message->kind != PEAL_MESSAGE || slot >= queue->set->channels.capacity ||
                 queue->shares[slot].held == 0))
        return NULL;

    const struct channel *channel = channel_at(queue->set, slot);
    if (unlikely(index >= load_relaxed(&channel->buffer_count)))
        return NULL;

    struct record *record = &channel->records[index];
    const bool same =
        record->completion.channel.id == message->channel.id && record->completion.buffer == message->buffer;
    return likely(same && record->state == RECORD_HELD) ? record : NULL;
}

int peal_release(struct peal_queue *queue, const struct peal_completion *message)
{
    if (unlikely(!queue->set))
        return refuse_in_child();

    struct record *record = likely(message) ? find_held(queue, message) : NULL;
    if (unlikely(!record)) {
        /* A handler may release the message that it has not kept. */
        const int result = release_unheld(queue, message);
        if (result < 0 || !(record = find_held(queue, message)))
            return result;
    }

    const uint64_t id = record->completion.channel.id;
    queue->shares[id_index(id)].held--;
    record->state = RECORD_PENDING;
    record->completion.buffer += BUFFER_INDEX_MASK + 1;
    record_return(queue, channel_at(queue->set, id), record);
    return 0;
}
