/*
 * Takes a provider's events, on the poller: retires sends, and delivers messages to a queue or a handler.
 * This is compiled once for each provider, into its poll.
 */
#ifndef PEAL_POLLERS_CHANNEL_EVENTS_H
#define PEAL_POLLERS_CHANNEL_EVENTS_H

#include "pollers/channel/finish.h"
#include "pollers/channel/handler.h"
#include "verbs/data_path.h"

enum {
    MESSAGES_PER_TURN = 32, /* of one channel; its peer hears of new receives between turns */
};

INLINE void after_reports(const struct completion_source *source, struct sink *sink)
{
    if (sink->next != sink->end)
        sink_keep_order(source->poller->local, sink);
}

/* Returns false once a reaping thread's array is full: it should not be kept waiting. So do the rest. */
INLINE bool take_sends(struct qp *qp, uint32_t counter, struct sink *sink)
{
    struct channel *channel = container_of(qp, struct channel, qp);
    const uint32_t ahead = (uint16_t)(counter - qp->sends.retired);

    if (unlikely(ahead >= qp->sends.posted - qp->sends.retired))
        counter_add(&channel->poller->counters.stale_events, 1);
    else if (likely(channel_retire(channel, ahead + 1, sink)))
        return sink->next != sink->end;
    after_reports(qp->source, sink);
    return true;
}

/* What a run of messages has come to. */
struct tally {
    uint32_t count;
    uint64_t bytes;
};

/* Whether the channel has a receive for another, and should take one in this turn. */
INLINE bool take_another(struct channel *channel, struct message *message, struct tally *tally, uint32_t most)
{
    tally->bytes += message->length;
    return ++tally->count != most && provider_next_message(&channel->qp, message);
}

INLINE uint32_t most_messages(const struct channel *channel)
{
    return MIN(channel->qp.receives.queued - channel->qp.receives.retired, MESSAGES_PER_TURN);
}

INLINE void end_run(struct channel *channel, const struct message *last, struct tally tally)
{
    struct poller *poller = channel->poller;

    counter_add(&poller->counters.messages, tally.count);
    counter_add(&poller->counters.message_bytes, tally.bytes);
    if (provider_leaves_copy())
        channel_learn_credits(channel, last->credit_limit);
    else if (unlikely(channel->phase > PHASE_RUNNING))
        channel_advance(channel);
    if (unlikely(channel_runs_short(channel) || (provider_leaves_copy() && channel->backlog.first)))
        channel_activate(poller, channel);
}

/* The buffer of a run's message. It is retired from the receive queue. */
INLINE struct request *pop_buffer(struct channel *channel)
{
    struct receive_queue *receives = &channel->qp.receives;

    return request_of(provider_leaves_copy() ? receives->ops[receives->queued - ++receives->retired]
                                             : *receive_at(receives, receives->retired++));
}

/* Straight to the array of the thread that is reaping. Returns where its next completion goes. */
static OUT_OF_LINE struct peal_completion *hand_messages_out(struct channel *channel, struct message message,
                                                             struct peal_completion *next,
                                                             struct peal_completion *end)
{
    const uint32_t most = (uint32_t)MIN(end - next, most_messages(channel));
    struct tally tally = {0};

    do {
        struct request *request = pop_buffer(channel);
        if (provider_leaves_copy())
            copy_bytes(request->record.data, message.bytes, message.length);
        completion_of_message(next++, &request->record, message.length);
        request->record.state = RECORD_HELD;
    } while (take_another(channel, &message, &tally, most));
    channel->local_share->held += (uint16_t)tally.count;
    end_run(channel, &message, tally);
    return next;
}

/*
 * A handler is given the same buffer again, where any will do, for as long as it keeps none. The receives
 * that it has been spared are counted at the end.
 */
static OUT_OF_LINE void handle_messages(struct channel *channel, struct message message)
{
    const uint32_t most = most_messages(channel);
    struct poller *poller = channel->poller;
    struct request *request = NULL;
    struct peal_completion completion;
    struct tally tally = {0};
    uint32_t spared = 0;

    begin_handling(poller);
    if (provider_leaves_copy())
        channel_learn_credits(channel, message.credit_limit);
    do {
        if (request) {
            spared++;
        } else {
            poller->handling = request = pop_buffer(channel);
            completion_of_message(&completion, &request->record, 0);
        }
        completion.length = message.length;
        if (provider_leaves_copy())
            copy_bytes(completion.data, message.bytes, message.length);
        channel->handler(poller->local, &completion, channel->context);
        request = poller->handling;
        if (!provider_leaves_copy() && request) {
            channel_take_back(poller, channel, request);
            request = NULL;
        }
    } while (take_another(channel, &message, &tally, most));
    end_handling(poller);
    channel->qp.receives.queued += spared;
    channel->qp.receives.retired += spared;
    if (request)
        channel_take_back(poller, channel, request);
    end_run(channel, &message, tally);
}

/* A short message for another thread travels in its completion entry. In its buffer it would cost a second
 * wait. */
static OUT_OF_LINE void deliver_messages(struct channel *channel, struct message message)
{
    const uint32_t most = most_messages(channel);
    struct poller *poller = channel->poller;
    struct tally tally = {0};

    if (unlikely(channel->is_unannounced))
        channel_announce(channel);
    do {
        struct request *request = pop_buffer(channel);
        if (provider_leaves_copy() && request->route == ROUTE_RING && message.length <= PEAL_COPY_MAX &&
            likely(!request->ring_pair->overflow.first) &&
            likely(write_completion(
                poller, request, (struct outcome){message.length, .flags = OUTCOME_CARRIED}, message.bytes)))
            continue;
        if (provider_leaves_copy())
            copy_bytes(request->op.local.address, message.bytes, message.length);
        request_deliver(poller, request, (struct outcome){.value = message.length});
    } while (take_another(channel, &message, &tally, most));
    end_run(channel, &message, tally);
}

INLINE bool take_messages(struct qp *qp, struct message first, struct sink *sink)
{
    struct channel *channel = container_of(qp, struct channel, qp);
    const struct poller *poller = channel->poller;

    if (channel->straight_route == ROUTE_LOCAL && sink->next != sink->end) {
        sink->next = hand_messages_out(channel, first, sink->next, sink->end);
        return sink->next != sink->end;
    }
    if (channel->straight_route == ROUTE_HANDLER && likely(!poller->is_draining && !poller->calls.first))
        handle_messages(channel, first);
    else
        deliver_messages(channel, first);
    after_reports(qp->source, sink);
    return true;
}

INLINE struct qp *qp_at_address(const struct completion_source *source, uint32_t address)
{
    struct channel *channel = channel_at_address(source->poller->local, address);

    return likely(channel) ? &channel->qp : NULL;
}

#endif
