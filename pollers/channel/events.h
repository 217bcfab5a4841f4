/*
 * Takes a provider's events, on the poller: retires sends, and delivers messages to a queue or a handler.
 * This is compiled once for each provider, into its poll.
 */
#ifndef PEAL_POLLERS_CHANNEL_EVENTS_H
#define PEAL_POLLERS_CHANNEL_EVENTS_H

#include "pollers/channel/finish.h"
#include "pollers/channel/handler.h"
#include "verbs/data_path.h"

INLINE void take_sent(struct channel *channel, const struct event *event)
{
    const struct work_queue *sends = &channel->qp.sends;
    const uint32_t ahead = (uint16_t)(event->counter - sends->retired);

    if (unlikely(event->status < 0))
        channel_number_midway(channel);
    if (unlikely(ahead >= sends->posted - sends->retired))
        counter_add(&channel->poller->counters.stale_events, 1);
    else if (unlikely(event->status < 0))
        channel_send_failed(channel, sends->retired + ahead, event->status);
    else if (unlikely(event->flags & EVENT_STAMPED))
        channel_retire_stamped(channel, sends->retired + ahead + 1, event->timestamp_ns);
    else
        channel_retire(channel, sends->retired + ahead + 1);
}

/* A short message for another thread travels in its completion entry. In its buffer it would cost a second
 * wait. */
INLINE void deliver_message(struct channel *channel, struct request *request, const struct event *event,
                            bool may_call)
{
    struct poller *poller = channel->poller;
    const struct outcome outcome = {event->length, event->immediate, 0, event->flags};

    if (event->bytes && request->route == ROUTE_RING && event->length <= PEAL_COPY_MAX &&
        likely(!request->ring_pair->overflow.first) &&
        likely(write_completion(poller, request, (struct outcome){event->length, .flags = OUTCOME_CARRIED},
                                event->bytes)))
        return;
    if (event->bytes)
        copy_bytes(request->op.local.address, event->bytes, event->length);
    if (unlikely(request->duties != 0))
        request_finish(channel, request, outcome);
    else if (request->route == ROUTE_HANDLER && request->index == 0 && may_call && !poller->is_draining &&
             likely(!poller->calls.first))
        handle_event(poller, channel, request, outcome);
    else
        request_deliver(poller, request, outcome);
}

/* Returns false if the peer should hear of new receives before any more are taken. */
INLINE bool take_received(struct channel *channel, const struct event *event, bool may_call)
{
    struct work_queue *receives = &channel->qp.receives;
    struct poller *poller = channel->poller;

    if (!event->bytes && unlikely(receives->retired == receives->queued)) {
        counter_add(&poller->counters.stale_events, 1);
        return true;
    }

    struct request *request = request_of(*work_queue_at(receives, receives->retired++));
    if (!event->bytes && unlikely(channel->receive_backlog.first)) {
        work_queue_push(receives, request_in(fifo_pop(&channel->receive_backlog)));
        channel_activate(poller, channel);
    }
    if (unlikely(event->status < 0)) {
        channel_receive_failed(channel, request, event->status);
        return true;
    }
    if (unlikely(event->flags & EVENT_STAMPED))
        request->timestamp_ns = event->timestamp_ns;
    if (unlikely(channel->is_unannounced))
        channel_announce(channel);
    poller_count_message(poller, event->length);
    deliver_message(channel, request, event, may_call);
    if (unlikely(channel->phase > PHASE_RUNNING))
        channel_advance(channel);
    if (likely(!channel_runs_short(channel)))
        return true;
    channel_activate(poller, channel);
    return !channel_owes_credit(channel);
}

/* Returns false to end the poll. */
INLINE bool take_any_event(struct completion_source *source, struct qp *qp, const struct event *event,
                           bool may_call)
{
    struct channel *channel = container_of(qp, struct channel, qp);

    if (event->kind == EVENT_SENT) {
        take_sent(channel, event);
    } else if (event->kind == EVENT_CREDIT) {
        store_relaxed(&channel->credit_limit, event->counter);
        if (unlikely(channel->backlog.first))
            channel_activate(source->poller, channel);
    } else if (event->kind == EVENT_RECEIVED ||
               (event->kind == EVENT_TOOK && channel_take_shared(channel, event->counter))) {
        return take_received(channel, event, may_call);
    } else if (event->kind == EVENT_ROOM) {
        channel_activate(source->poller, channel);
    } else if (event->kind == EVENT_ENDED) {
        channel_fail(channel, event->status);
    }
    return true;
}

/* A thread that has filled its array is kept waiting for no more. */
INLINE bool take_event(struct completion_source *source, struct qp *qp, const struct event *event)
{
    const bool goes_on = take_any_event(source, qp, event, true);
    const struct peal_queue *queue = source->poller->local;

    return (goes_on && (queue->out != queue->out_end || !queue->out)) ||
           unlikely(source->poller->is_draining);
}

static void report(struct completion_source *source, struct qp *qp, const struct event *event)
{
    /* Pairs with SLOT in table.h. */
    if (likely(qp && load_acquire(&container_of(qp, struct channel, qp)->slot.live)))
        (void)take_any_event(source, qp, event, false);
    else
        poller_drop_stale(source, event);
}

INLINE struct qp *qp_at_address(const struct completion_source *source, uint32_t address)
{
    struct channel *channel = channel_at(source->poller->set, address & UINT16_MAX);

    /* Slot 0 has the address 1, and a channel that is not live the address 0, which names none. */
    return likely(address != 0 && address_of(load_acquire(&channel->slot.live)) == address) ? &channel->qp
                                                                                            : NULL;
}

#endif
