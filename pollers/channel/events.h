/*
 * Takes a provider's events, on the poller: retires sends, and delivers messages to a queue or a handler.
 * This is compiled once for each provider, into its poll.
 */
#pragma once

#include "pollers/channel/handler.h"
#include "pollers/channel/post.h"

enum {
    MESSAGES_PER_TURN = 32, /* of one channel; its peer hears of new receives between turns */
};

INLINE void after_reports(const struct completion_source *source, struct sink *sink)
{
    if (sink->next != sink->end)
        sink_keep_order(source->poller->local, sink);
}

/* Returns false once a reaping thread's array is full: it should not be kept waiting. So do the rest. */
INLINE bool take_sends(struct connection *connection, uint32_t counter, struct sink *sink)
{
    struct channel *channel = container_of(connection, struct channel, connection);
    const uint32_t ahead = (uint16_t)(counter - connection->sends.retired);

    if (unlikely(ahead >= connection->sends.posted - connection->sends.retired))
        counter_add(&channel->poller->counters.stale_events, 1);
    else if (likely(channel_retire(channel, ahead + 1, sink)))
        return sink->next != sink->end;
    after_reports(connection->source, sink);
    return sink->next != sink->end || !sink->next || channel->poller->local->is_tight;
}

/* Waits up to `turns`, on a poller that has no other source of work than this and its mail. */
INLINE void await_source(struct completion_source *source, uint32_t turns)
{
    for (; turns > 1 && !provider_is_ready(source) && !mailbox_has_mail(&source->poller->mailbox); turns--)
        cpu_relax();
}

/* Messages that come one after another for one channel. What is the same for all of them is done once. */
struct run {
    struct message message; /* the last that was taken */
    uint32_t count;
    uint32_t most;
    uint64_t bytes;
};

INLINE struct run run_of(const struct channel *channel)
{
    return (struct run){.most =
                            MIN(channel->connection.receives.queued - channel->connection.receives.retired,
                                MESSAGES_PER_TURN)};
}

INLINE bool run_takes_next(struct channel *channel, struct run *run)
{
    if (run->count == run->most || !provider_next_message(&channel->connection, &run->message))
        return false;
    run->count++;
    run->bytes += run->message.length;
    return true;
}

INLINE void end_run(struct channel *channel, const struct run *run)
{
    struct poller *poller = channel->poller;

    counter_add(&poller->counters.messages, run->count);
    counter_add(&poller->counters.message_bytes, run->bytes);
    if (provider_leaves_copy())
        channel_learn_credits(channel, run->message.credit_limit);
    else if (unlikely(channel->phase > PHASE_RUNNING))
        channel_advance(channel);
    if (unlikely(channel_runs_short(channel) || (provider_leaves_copy() && channel->backlog.first)))
        channel_activate(poller, channel);
}

/* The buffer of a run's message. It is retired from the receive queue. */
INLINE struct request *pop_buffer(struct channel *channel)
{
    struct receive_queue *receives = &channel->connection.receives;

    return request_of(provider_leaves_copy() ? receives->ops[receives->queued - ++receives->retired]
                                             : *receive_at(receives, receives->retired++));
}

/* Straight to the array of the thread that is reaping. These two return how many they took. */
static OUT_OF_LINE uint32_t hand_messages_out(struct channel *channel, uint32_t turns,
                                              struct peal_completion *next, const struct peal_completion *end)
{
    struct run run = run_of(channel);

    await_source(channel->connection.source, turns);
    while (next != end && run_takes_next(channel, &run)) {
        struct request *request = pop_buffer(channel);
        if (provider_leaves_copy())
            copy_from_peer(request->record.data, run.message.bytes, run.message.length);
        completion_of_message(next++, &request->record, run.message.length);
        request->record.state = RECORD_HELD;
    }
    if (likely(run.count > 0)) {
        queue_hold(channel->poller->local, channel->local_share, (uint16_t)run.count);
        end_run(channel, &run);
    }
    return run.count;
}

/*
 * A handler is given the same buffer again, where any will do, for as long as it keeps none. The receives
 * that it has been spared are counted at the end.
 */
static OUT_OF_LINE uint32_t handle_messages(struct channel *channel, uint32_t turns)
{
    struct run run = run_of(channel);
    struct poller *poller = channel->poller;
    struct request *request = NULL;
    struct peal_completion completion;
    uint32_t spared = 0;

    begin_handling(poller);
    await_source(channel->connection.source, turns);
    provider_expect_send(&channel->connection);
    while (run_takes_next(channel, &run)) {
        if (request) {
            spared++;
        } else {
            poller->handling = request = pop_buffer(channel);
            completion_of_message(&completion, &request->record, 0);
        }
        if (provider_leaves_copy())
            channel_learn_credits(channel, run.message.credit_limit);
        completion.length = run.message.length;
        if (provider_leaves_copy())
            copy_from_peer(completion.data, run.message.bytes, run.message.length);
        sanitizer_order();
        channel->handler(poller->local, &completion, channel->context);
        request = poller->handling;
        if (likely(request))
            handed_add(&channel->handed, 1);
        else if (channel->postponed.first)
            run.most = run.count;
        if (!provider_leaves_copy() && request) {
            channel_take_back(poller, channel, request);
            request = NULL;
        }
    }
    /* A lone message that opens a pass is answered before any bookkeeping. Later answers share doorbells. */
    if (run.count == 1 && !poller->has_called && fifo_take_if_only(&poller->active, &channel->active_node)) {
        if (likely(channel->activity == ACTIVE_FOR_DOORBELL))
            flush(channel);
        else
            channel->path->flush(channel);
    }
    end_handling(poller);
    if (unlikely(run.count == 0))
        return 0;
    poller->has_called = true;
    channel->connection.receives.queued += spared;
    channel->connection.receives.retired += spared;
    if (request)
        channel_take_back(poller, channel, request);
    end_run(channel, &run);
    return run.count;
}

/* A short message for another thread travels in its completion entry, which saves that a cache miss. */
static OUT_OF_LINE void deliver_messages(struct channel *channel)
{
    struct run run = run_of(channel);
    const struct message *message = &run.message;
    struct poller *poller = channel->poller;

    if (channel->requests->route == ROUTE_RING)
        ring_expect_batch(&channel->requests->ring_pair->completion_writer);
    if (unlikely(channel->is_unannounced))
        channel_announce(channel);
    while (run_takes_next(channel, &run)) {
        struct request *request = pop_buffer(channel);
        struct ring_pair *pair = request->ring_pair;
        if (provider_leaves_copy() && request->route == ROUTE_RING && message->length <= PEAL_COPY_MAX &&
            (!pair->finished.first || likely(ring_pair_write_finished(pair))) &&
            likely(write_completion(&pair->completion_writer, request,
                                    (struct outcome){message->length, .flags = OUTCOME_CARRIED},
                                    message->bytes))) {
            poller_will_publish(poller, pair);
            continue;
        }
        if (provider_leaves_copy())
            copy_from_peer(request->op.local.address, message->bytes, message->length);
        request_deliver(poller, request, (struct outcome){.value = message->length});
    }
    if (likely(run.count > 0))
        end_run(channel, &run);
}

/* Returns how many went straight to their taker, after a wait of up to `turns`; or -1 if none may. */
INLINE int take_messages_straight(struct channel *channel, uint32_t turns, struct sink *sink)
{
    const struct poller *poller = channel->poller;
    uint32_t count;

    if (channel->straight_route == ROUTE_LOCAL && sink->next != sink->end) {
        sink->next += count = hand_messages_out(channel, turns, sink->next, sink->end);
        return (int)count;
    }
    if (channel->straight_route != ROUTE_HANDLER || unlikely(poller->is_draining || poller->calls.first))
        return -1;
    count = handle_messages(channel, turns);
    after_reports(channel->connection.source, sink);
    return (int)count;
}

INLINE bool take_messages(struct connection *connection, struct sink *sink)
{
    struct channel *channel = container_of(connection, struct channel, connection);
    const struct peal_completion *first = sink->next;

    if (take_messages_straight(channel, 0, sink) < 0) {
        deliver_messages(channel);
        after_reports(connection->source, sink);
    }
    return !sink_has_filled(sink, first);
}

/*
 * As hand_messages_out(), from the pool's SRQ. A message that cannot go that way is reported instead, and
 * ends the run.
 */
static OUT_OF_LINE __attribute__((unused)) uint32_t
hand_pooled_out(struct channel *channel, struct peal_completion *next, uint32_t room)
{
    struct connection *connection = &channel->connection;
    struct pool *pool = channel->pool;
    struct run run = {.most =
                          channel->straight_route == ROUTE_LOCAL && load_relaxed(&channel->buffer_count) > 0
                              ? MIN(run_of(channel).most, room)
                              : 0};

    while (provider_next_message(connection, &run.message)) {
        if (unlikely(run.most == 0 || !pool_note_reported(pool, run.message.buffer))) {
            connection->source->report(
                connection->source, connection,
                &(struct event){EVENT_TOOK, .counter = run.message.buffer, .length = run.message.length});
            break;
        }

        struct request *request = pop_buffer(channel);
        pool_attach(pool, request, srq_index(run.message.buffer));
        completion_of_message(next++, &request->record, run.message.length);
        request->record.state = RECORD_HELD;
        run.bytes += run.message.length;
        if (++run.count == run.most)
            break;
    }
    if (likely(run.count > 0)) {
        queue_hold(channel->poller->local, channel->local_share, (uint16_t)run.count);
        end_run(channel, &run);
    }
    return run.count;
}

INLINE bool take_pooled(struct connection *connection, struct sink *sink)
{
    const struct peal_completion *first = sink->next;
    const uint32_t count =
        hand_pooled_out(container_of(connection, struct channel, connection), sink->next,
                        first == sink->end ? 0 : (uint32_t)MIN(sink->end - first, MESSAGES_PER_TURN));

    if (count > 0)
        sink->next += count;
    after_reports(connection->source, sink);
    return !sink_has_filled(sink, first);
}

/*
 * Waits up to `turns` for work, and polls. The likeliest work is a message for the channel that had the last,
 * so the wait is made inside that channel's run, where such a message has the least way left to go.
 */
INLINE bool await_and_poll(struct completion_source *source, uint32_t turns, enum poll_reach reach,
                           struct sink *sink)
{
    if (turns > 1 && !provider_is_ready(source)) {
        struct connection *connection = provider_last_heard(source);
        const int count =
            connection
                ? take_messages_straight(container_of(connection, struct channel, connection), turns, sink)
                : -1;
        if (count > 0)
            return true;
        if (count < 0)
            await_source(source, turns);
    }
    return provider_poll(source, reach, sink);
}

INLINE struct connection *connection_at_address(const struct completion_source *source, uint32_t address)
{
    struct channel *channel = channel_at_address(source->poller->local, address);

    return likely(channel) ? &channel->connection : NULL;
}
