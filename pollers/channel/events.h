/*
 * Takes a provider's events, on the poller: retires sends, and delivers messages to a queue or a handler.
 * This is compiled once for each provider, into its poll.
 */
#ifndef PEAL_POLLERS_CHANNEL_EVENTS_H
#define PEAL_POLLERS_CHANNEL_EVENTS_H

#include "pollers/channel/finish.h"
#include "pollers/channel/handler.h"
#include "verbs/data_path.h"

INLINE void after_reports(const struct completion_source *source, struct sink *sink)
{
    if (sink->next != sink->end)
        sink_keep_order(source->poller->local, sink);
}

/* These three return false once a reaping thread's array is full: it should not be kept waiting. */
INLINE bool take_sent(struct channel *channel, const struct event *event, struct sink *sink)
{
    const struct send_queue *sends = &channel->qp.sends;
    const uint32_t ahead = (uint16_t)(event->counter - sends->retired);

    if (unlikely(event->status < 0))
        channel_number_midway(channel);
    if (unlikely(ahead >= sends->posted - sends->retired))
        counter_add(&channel->poller->counters.stale_events, 1);
    else if (unlikely(event->status < 0))
        channel_send_failed(channel, sends->retired + ahead, event->status);
    else if (unlikely(event->flags & EVENT_STAMPED))
        channel_retire_stamped(channel, sends->retired + ahead + 1, event->timestamp_ns);
    else if (likely(channel_retire(channel, ahead + 1, sink)))
        return sink->next != sink->end;
    after_reports(channel->qp.source, sink);
    return true;
}

INLINE bool deliver_message(struct channel *channel, struct request *request, const struct event *event,
                            struct sink *sink, bool may_call)
{
    struct poller *poller = channel->poller;
    const struct outcome outcome = {event->length, event->immediate, 0, event->flags};
    const bool is_in_buffer = event->kind != EVENT_MESSAGE;

    /* A short message for another thread travels in its entry. In its buffer it would cost a second wait. */
    if (!is_in_buffer && request->route == ROUTE_RING && event->length <= PEAL_COPY_MAX &&
        likely(!request->ring_pair->overflow.first) &&
        likely(write_completion(poller, request, (struct outcome){event->length, .flags = OUTCOME_CARRIED},
                                event->bytes)))
        return true;
    if (!is_in_buffer)
        copy_bytes(request->op.local.address, event->bytes, event->length);
    /* One that the application posted. */
    if (is_in_buffer && unlikely(request->index > 0)) {
        request_finish(channel, request, outcome);
    } else if (request->route == ROUTE_LOCAL && sink->next != sink->end &&
               likely(request->record.state == RECORD_PENDING)) {
        completion_of_message(sink->next++, &request->record, event->length);
        record_hold(poller->local, &request->record);
        return sink->next != sink->end;
    } else if (request->route == ROUTE_HANDLER && may_call &&
               likely(!poller->is_draining && !poller->calls.first)) {
        struct peal_completion message;
        completion_of_message(&message, &request->record, event->length);
        handle_event(poller, channel, request, &message);
    } else {
        request_deliver(poller, request, outcome);
    }
    after_reports(channel->qp.source, sink);
    return true;
}

INLINE bool take_received(struct channel *channel, const struct event *event, struct sink *sink,
                          bool may_call)
{
    struct receive_queue *receives = &channel->qp.receives;
    struct poller *poller = channel->poller;

    if (event->kind != EVENT_MESSAGE && unlikely(receives->retired == receives->queued)) {
        counter_add(&poller->counters.stale_events, 1);
        return true;
    }

    struct request *request = request_of(*receive_at(receives, receives->retired++));
    if (event->kind != EVENT_MESSAGE && unlikely(channel->receive_backlog.first)) {
        receive_queue_push(receives, request_in(fifo_pop(&channel->receive_backlog)));
        channel_activate(poller, channel);
    }
    if (unlikely(event->status < 0)) {
        channel_receive_failed(channel, request, event->status);
        return true;
    }
    if (unlikely(event->flags & EVENT_STAMPED))
        request->timestamp_ns = event->timestamp_ns;
    if (unlikely(channel->is_unannounced)) {
        channel_announce(channel);
        after_reports(channel->qp.source, sink);
    }
    poller_count_message(poller, event->length);

    const bool goes_on = deliver_message(channel, request, event, sink, may_call);
    if (unlikely(channel->phase > PHASE_RUNNING))
        channel_advance(channel);
    if (likely(!channel_runs_short(channel)))
        return goes_on;
    channel_activate(poller, channel);
    /* A stream on shm could go on until it had no credit left, so the peer hears of new receives first. */
    return goes_on && (event->kind != EVENT_MESSAGE || !channel_owes_credit(channel) || poller->is_draining);
}

/* Only a plain success may have a sink, or call a handler. */
INLINE bool take_any_event(struct qp *qp, const struct event *event, struct sink *sink, bool may_call)
{
    struct channel *channel = container_of(qp, struct channel, qp);

    if (event->kind == EVENT_SENT)
        return take_sent(channel, event, sink);
    if (event->kind == EVENT_RECEIVED || event->kind == EVENT_MESSAGE ||
        (event->kind == EVENT_TOOK && channel_take_shared(channel, event->counter)))
        return take_received(channel, event, sink, may_call);
    if (event->kind == EVENT_CREDIT)
        store_relaxed(&channel->credit_limit, event->counter);
    if (event->kind == EVENT_ROOM || (event->kind == EVENT_CREDIT && unlikely(channel->backlog.first)))
        channel_activate(channel->poller, channel);
    if (event->kind == EVENT_ENDED)
        channel_fail(channel, event->status);
    return true;
}

INLINE bool take_event(struct qp *qp, const struct event *event, struct sink *sink)
{
    return take_any_event(qp, event, sink, true);
}

INLINE struct qp *qp_at_address(const struct completion_source *source, uint32_t address)
{
    const struct peal_queue *tables = source->poller->local;
    struct channel *channel = &tables->channels[address & UINT16_MAX];

    /* A channel that is not live has the address 0. */
    return likely((address & UINT16_MAX) - 1 < tables->channel_slots - 1 &&
                  address_of(load_acquire(&channel->slot.live)) == address)
               ? &channel->qp
               : NULL;
}

#endif
