/* Sends a finished request on its way to the application. Runs on the poller, and calls no handler. */
#ifndef PEAL_POLLERS_CHANNEL_FINISH_H
#define PEAL_POLLERS_CHANNEL_FINISH_H

#include <errno.h>

#include "pollers/queue/queue.h"

/* Returns an entry of a completion ring, or NULL if it is full. */
INLINE struct completion_entry *claim_completion(struct poller *poller, struct ring_pair *pair,
                                                 uint32_t bytes)
{
    struct ring_writer *writer = &pair->completion_writer;

    if (unlikely(!ring_has_room(writer, bytes)))
        return NULL;
    if (!ring_has_unpublished(writer))
        fifo_push(&poller->unpublished, &pair->unpublished_node);
    return ring_claim(writer, bytes);
}

/* `bytes` are those of a message with OUTCOME_CARRIED. Returns false if the ring is full. */
INLINE bool write_completion(struct poller *poller, struct request *request, struct outcome outcome,
                             const void *bytes)
{
    const bool is_plain =
        outcome.value == 0 && outcome.status == 0 && outcome.flags == 0 && request->index > 0;
    const size_t carried = bytes ? outcome.value : 0;
    struct completion_entry *entry =
        claim_completion(poller, request->ring_pair,
                         is_plain ? SUCCESS_ENTRY_BYTES : ring_entry_bytes(sizeof *entry + carried));

    if (unlikely(!entry))
        return false;
    if (bytes)
        copy_short(entry->bytes, bytes, carried);
    entry->index = is_plain ? request->index : 0;
    if (!is_plain) {
        entry->request = request;
        entry->outcome = outcome;
    }
    return true;
}

INLINE void request_deliver(struct poller *poller, struct request *request, struct outcome outcome)
{
    if (request->route == ROUTE_LOCAL) {
        queue_complete(poller->local, request, outcome);
    } else if (request->route == ROUTE_HANDLER || unlikely(request->ring_pair->overflow.first) ||
               unlikely(!write_completion(poller, request, outcome, NULL))) {
        /* A thread that has stopped reaping holds up nobody else. */
        request->outcome = outcome;
        fifo_push(request->route == ROUTE_HANDLER ? &poller->calls : &request->ring_pair->overflow,
                  &request->node);
    }
}

/* In finish.c. For any request, with its duties. */
void request_finish(struct channel *channel, struct request *request, struct outcome outcome);
RARE void request_fail(struct channel *channel, struct request *request, struct outcome outcome);
/* Finishes the sends before `end`, which have all succeeded, and does what follows from that. */
void channel_retire_any(struct channel *channel, uint32_t end);

/* A quiet operation has succeeded. */
INLINE void request_finish_quietly(struct channel *channel, struct request *request)
{
    if (likely(request->route <= ROUTE_HANDLER && request->duties == 0))
        record_free(channel->poller->local, &request->record);
    else
        request_finish(channel, request, (struct outcome){0});
}

/* Whether anything follows from there being room in the send queue, or nothing in it. */
INLINE bool channel_awaits_retiring(const struct channel *channel)
{
    return channel->backlog.first || channel->credit_is_due || channel->phase > PHASE_RUNNING;
}

/*
 * One CQE, or one doorbell on shm, finishes every send before `end`. As far as they are plain operations of
 * the poller's own queue, and its thread is reaping, they go from the send queue straight to that thread's
 * array.
 */
INLINE void channel_retire(struct channel *channel, uint32_t end)
{
    struct work_queue *sends = &channel->qp.sends;
    struct poller *poller = channel->poller;
    struct peal_queue *queue = poller->local;
    uint32_t counter = sends->retired;

    counter_add(&channel->counters.cqes, 1);
    counter_add(&poller->counters.cqes, 1);
    if (counter != end && queue->out != queue->out_end && likely(!queue->is_tight)) {
        struct peal_completion *out = queue->out;
        struct record *free = queue->free;
        do {
            struct request *request = request_of(*work_queue_at(sends, counter));
            struct record *record = &request->record;
            if (unlikely(request->route != ROUTE_LOCAL || request->duties != 0))
                break;
            if (likely(record->state == RECORD_PENDING))
                memcpy(out++, record, RECORD_COMPLETION_BYTES);
            --*record->used;
            record->state = RECORD_FREE;
            record_push(&free, record);
        } while (++counter != end && out != queue->out_end);
        queue->out = out;
        queue->free = free;
        sends->retired = counter;
    }
    if (unlikely(counter != end || channel_awaits_retiring(channel)))
        channel_retire_any(channel, end);
}

/* Of an operation that is not a receive. */
INLINE struct outcome outcome_of_failure(int16_t status, bool posted)
{
    return (struct outcome){.status = status, .flags = posted ? PEAL_MAY_ARRIVE : PEAL_NEVER_SENT};
}

/* Marks a request that is not posted to fail with `status`, and not with -ECANCELED. */
INLINE void request_doom(struct request *request, int16_t status)
{
    request->duties |= DUTY_DOOMED;
    request->outcome = (struct outcome){.status = status};
}

#endif
