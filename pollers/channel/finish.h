/* Sends a finished request on its way to the application. Runs on the poller, and calls no handler. */
#pragma once

#include <errno.h>

#include "pollers/state/queue.h"

/* The live channel that a provider names, or NULL. One that is not live has the address 0. */
INLINE struct channel *channel_at_address(const struct peal_queue *tables, uint32_t address)
{
    const uint32_t slot = address & UINT16_MAX;

    if (unlikely(slot - 1 >= tables->channel_slots - 1))
        return NULL;
    return likely(address_of(load_acquire(&tables->channels[slot].slot.live)) == address)
               ? &tables->channels[slot]
               : NULL;
}

/* Has poller_publish() visit a ring pair. */
INLINE void poller_will_publish(struct poller *poller, struct ring_pair *pair)
{
    if (!pair->is_unpublished)
        fifo_push(&poller->unpublished, &pair->unpublished_node);
    pair->is_unpublished = true;
}

/* Its entry is written with the others, just before they are published: a spinning reader waits only once. */
INLINE void deliver_by_ring(struct poller *poller, struct request *request, struct outcome outcome,
                            bool is_awaited)
{
    struct ring_pair *pair = request->ring_pair;

    request->outcome = outcome;
    fifo_push(&pair->finished, &request->node);
    poller_will_publish(poller, pair);
    poller->has_news |= is_awaited;
}

INLINE void request_deliver(struct poller *poller, struct request *request, struct outcome outcome)
{
    if (request->route == ROUTE_LOCAL) {
        queue_complete(poller->local, request, outcome);
    } else if (request->route == ROUTE_RING) {
        deliver_by_ring(poller, request, outcome, true);
    } else {
        request->outcome = outcome;
        fifo_push(&poller->calls, &request->node);
    }
}

/* Lets go of a request's region if that is its only duty. Returns false if it needs request_finish(). */
INLINE bool request_settle(const struct poller *poller, const struct request *request)
{
    if (likely(request->duties == 0))
        return true;
    if (request->duties != DUTY_REGIONS || request->op.flags & OP_LISTED)
        return false;
    region_drop(&poller->holds, request->op.local.region);
    return true;
}

/* A credit update has succeeded, which shows that a new connection works. */
INLINE void channel_take_proof(struct channel *channel)
{
    if (unlikely(channel->outage))
        outage_take_proof(channel);
    if (unlikely(channel->rail))
        rail_take_proof(channel);
}

/* In finish.c. For any request, with its duties. */
void request_finish(struct channel *channel, struct request *request, struct outcome outcome);
RARE void request_fail(struct channel *channel, struct request *request, struct outcome outcome);
/* What to deliver for a request with OP_PART. All but the last succeed quietly, and the last tells of all. */
struct outcome outcome_of_part(const struct request *part, struct outcome outcome);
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

/*
 * One CQE finishes the oldest `count` sends. As far as they are plain operations of the poller's own queue,
 * and its thread is reaping, they go straight to that thread's array. Returns true if that was all to do.
 */
INLINE bool channel_retire(struct channel *channel, uint32_t count, struct sink *sink)
{
    struct peal_queue *queue = channel->poller->local;
    const uint32_t end = channel->connection.sends.retired + count;

    channel_count_cqe(channel);
    if (likely(sink->next != sink->end)) {
        struct fifo_node *node = channel->oldest_send;
        struct record *free = queue->free;
        uint32_t left = count;
        do {
            struct request *request = request_in(node);
            if (unlikely(request->route != ROUTE_LOCAL || request->duties != 0) &&
                (request->route != ROUTE_LOCAL || !request_settle(channel->poller, request)))
                break;
            if (likely(request->record.state == RECORD_PENDING))
                memcpy(sink->next++, &request->record, RECORD_COMPLETION_BYTES);
            request->record.state = RECORD_FREE;
            record_push(&free, &request->record);
            node = node->next;
        } while (--left > 0 && sink->next != sink->end);
        queue->free = free;
        channel_drop_sends(channel, end - left, node);
        channel->local_share->used[0] -= count - left;
        if (likely(left == 0)) {
            const uint32_t room = load_relaxed(&channel->send_room);
            channel->send_end = end + room;
            if (likely(room > 0) && likely(!channel->credit_is_due))
                return true;
        }
    }
    channel_retire_any(channel, end);
    return false;
}

/* Of an operation that is not a receive. */
INLINE struct outcome outcome_of_failure(int16_t status, bool posted)
{
    return (struct outcome){.status = status, .flags = posted ? PEAL_MAY_ARRIVE : PEAL_NEVER_SENT};
}

/* Marks a request that is not posted to fail with `status`, and not with -ECANCELED. */
INLINE void request_doom(struct request *request, int16_t status)
{
    request->outcome = (struct outcome){.status = status,
                                        .flags = request->duties & DUTY_DOOMED ? request->outcome.flags : 0};
    request->duties |= DUTY_DOOMED;
}
