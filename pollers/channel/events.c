/* Takes, one at a time, the provider events that events.h does not. On the poller; calls no handler. */
#include "pollers/channel/split.h"

static void retire_stamped(struct channel *channel, uint32_t end, uint64_t timestamp_ns)
{
    struct send_queue *sends = &channel->connection.sends;

    while (sends->retired != end) {
        struct request *request = channel_pop_send(channel);
        request->timestamp_ns = timestamp_ns;
        request_finish(channel, request, (struct outcome){.flags = PEAL_HAS_TIMESTAMP});
    }
    channel_count_cqe(channel);
    channel_retire_any(channel, end);
}

static RARE void take_failed_receive(struct channel *channel, struct request *request, int16_t status)
{
    if (load_relaxed(&channel->buffer_count) == 0)
        request_fail(channel, request, (struct outcome){.status = status});
    else if (!channel->pool)
        channel->returned++;
    channel_fail(channel, status);
    if (channel->pool && load_relaxed(&channel->buffer_count) > 0)
        channel_take_back(channel->poller, channel, request);
}

/* Whatever a peer does, the pool must not lose a buffer. */
static bool take_shared(struct channel *channel, const struct event *event)
{
    const uint32_t buffer = event->counter;
    const struct receive_queue *receives = &channel->connection.receives;

    if (unlikely(receives->retired == receives->queued)) {
        pool_restore(channel->poller, channel->pool->queue.domain, buffer);
        channel_fail(channel, channel->pool->kind == POOL_PLAIN ? -EOVERFLOW : -EPROTO);
        return false;
    }
    if (unlikely(!pool_note_reported(channel->pool, buffer))) {
        counter_add(&channel->poller->counters.stale_events, 1);
        /* The message took so long that its buffer was given up for lost. */
        if (srq_index(buffer) < channel->pool->queue.count)
            channel_fail(channel, -ETIMEDOUT);
        return false;
    }
    if (likely(load_relaxed(&channel->buffer_count) > 0)) {
        pool_attach(channel->pool, request_of(receive_next(receives)), srq_index(buffer));
        return true;
    }
    if (pool_copy_out(channel, srq_index(buffer), event->flags & EVENT_WRITTEN ? 0 : event->length))
        return true;
    take_failed_receive(channel, channel_pop_receive(channel), -EMSGSIZE);
    /* The messages behind it must find no receive. */
    pool_reclaim(channel, UINT32_MAX);
    return false;
}

/* Call before channel_fail(), which keeps the first cause by the same rule. */
static RARE void note_syndrome(struct channel *channel, const struct event *event)
{
    if (event->status != -ECANCELED && !channel_outlives(channel, event->status) &&
        (channel->phase < PHASE_STOPPED || load_relaxed(&channel->cause) == -ECONNABORTED))
        store_relaxed(&channel->vendor_syndrome, event->vendor_syndrome);
}

static void take_sent(struct channel *channel, const struct event *event)
{
    const struct send_queue *sends = &channel->connection.sends;
    const uint32_t ahead = (uint16_t)(event->counter - sends->retired);

    if (unlikely(event->status < 0) && !channel_outlives(channel, event->status))
        channel_number_midway(channel);
    if (unlikely(ahead >= sends->posted - sends->retired)) {
        counter_add(&channel->poller->counters.stale_events, 1);
    } else if (unlikely(event->status < 0)) {
        note_syndrome(channel, event);
        channel_send_failed(channel, sends->retired + ahead, event->status);
    } else if (event->flags & EVENT_STAMPED) {
        retire_stamped(channel, sends->retired + ahead + 1, event->timestamp_ns);
    } else {
        (void)channel_retire(channel, ahead + 1, &(struct sink){0});
    }
}

static void take_received(struct channel *channel, const struct event *event)
{
    struct poller *poller = channel->poller;

    if (unlikely(!receive_is_posted(&channel->connection.receives))) {
        counter_add(&poller->counters.stale_events, 1);
        return;
    }

    struct request *request = channel_pop_receive(channel);
    if (unlikely(channel->receive_backlog.first)) {
        receive_push(&channel->connection.receives, &request_in(fifo_pop(&channel->receive_backlog))->op);
        channel_activate(poller, channel);
    }
    if (unlikely(event->status < 0)) {
        note_syndrome(channel, event);
        /* For a receive, a device's "invalid request" is about the peer's request. */
        take_failed_receive(channel, request,
                            (int16_t)(event->status == -EREMOTEIO ? -EOPNOTSUPP : event->status));
        return;
    }
    request->timestamp_ns = event->timestamp_ns;

    uint16_t flags = event->flags;
    if (unlikely(flags & EVENT_DATAGRAM))
        flags ^= EVENT_DATAGRAM | PEAL_HAS_SOURCE;
    if (event->flags & EVENT_INVALIDATED)
        channel_drop_window(channel,
                            window_find_open(connection_windows(&channel->connection), event->immediate));
    if (unlikely(channel->is_unannounced))
        channel_announce(channel);

    const uint64_t length =
        event->flags & EVENT_WRITTEN ? split_whole_length(channel, event->length) : event->length;
    counter_add(&poller->counters.messages, 1);
    counter_add(&poller->counters.message_bytes, length);
    request_finish(channel, request, (struct outcome){length, event->immediate, 0, flags});
    if (unlikely(channel_runs_short(channel)))
        channel_activate(poller, channel);
    if (unlikely(channel->phase > PHASE_RUNNING))
        channel_advance(channel);
}

/* The receive stays queued, for the next connection. */
static RARE void take_flushed_receive(struct channel *channel, const struct event *event)
{
    if (event->kind == EVENT_TOOK)
        pool_restore(channel->poller, channel->pool->queue.domain, event->counter);
    else
        channel->outage->flushed_receives++;
    outage_begin(channel, event->status);
}

/* The peer has resumed first. It has no credit yet, so a message is not taken. */
static RARE void take_early(struct channel *channel, const struct event *event)
{
    if (event->kind == EVENT_CREDIT)
        channel->outage->early_credit = *event;
    if (event->kind == EVENT_ENDED && channel->outage->early_end.kind != EVENT_ENDED)
        channel->outage->early_end = *event;
    if (event->kind == EVENT_TOOK)
        pool_restore(channel->poller, channel->pool->queue.domain, event->counter);
}

/* A channel that is published after this scan fails as it starts. */
static RARE void fail_source(struct completion_source *source, int cause)
{
    const struct poller_set *set = source->poller->set;

    if (load_relaxed(&source->cause) != 0)
        return;
    store_relaxed(&source->cause, cause);
    for (uint32_t i = 1; i < set->channels.capacity; i++) {
        struct channel *channel = channel_at(set, i);
        const uint64_t id = load_acquire(&channel->slot.live);
        /* Pairs with OWNER in setup.c. No other thread can end this poller's channels. */
        if (id != 0 && load_acquire(&channel->poller_index) == source->poller_index &&
            slot_is_live(&channel->slot, id) &&
            !(channel->outage && channel->outage->stage == OUTAGE_DETACHED) &&
            channel->connection.source == source)
            channel_lose_connection(channel, cause);
    }
}

/* If all that waited was a doorbell that was put off, the flush has nothing else to look at. */
static void take_room(struct channel *channel, const struct event *event)
{
    const bool only_rings = event->counter > 0 && channel->activity == ACTIVE_NOT &&
                            channel->phase == PHASE_RUNNING && !channel->backlog.first &&
                            !channel->credit_is_due;

    channel_activate(channel->poller, channel);
    if (only_rings)
        channel->activity = ACTIVE_FOR_DOORBELL;
}

void poller_take_event(struct completion_source *source, struct connection *connection,
                       const struct event *event)
{
    struct channel *channel = connection ? container_of(connection, struct channel, connection) : NULL;

    if (unlikely(event->kind == EVENT_SOURCE_FAILED)) {
        fail_source(source, event->status);
        return;
    }
    /* Pairs with SLOT in table.h. */
    if (unlikely(!channel || !load_acquire(&channel->slot.live))) {
        counter_add(&source->poller->counters.stale_events, 1);
        if (event->kind == EVENT_TOOK)
            pool_restore(source->poller, source->domain, event->counter);
        return;
    }
    if (unlikely(channel->outage) && channel->outage->stage == OUTAGE_DETACHED) {
        take_early(channel, event);
        return;
    }
    if (event->kind == EVENT_ROOM) {
        take_room(channel, event);
        return;
    }
    if (event->kind == EVENT_SENT)
        take_sent(channel, event);
    if ((event->kind == EVENT_RECEIVED || event->kind == EVENT_TOOK) && unlikely(event->status < 0) &&
        channel_outlives(channel, event->status))
        take_flushed_receive(channel, event);
    else if (event->kind == EVENT_RECEIVED || (event->kind == EVENT_TOOK && take_shared(channel, event)))
        take_received(channel, event);
    if (event->kind == EVENT_CREDIT)
        channel_learn_credits(channel, event->counter);
    if (event->kind == EVENT_FORFEIT)
        pool_reclaim(channel, event->counter);
    if (event->kind == EVENT_CREDIT && channel->backlog.first)
        channel_activate(channel->poller, channel);
    if (event->kind == EVENT_HEARD && channel->outage)
        outage_take_proof(channel);
    if (event->kind == EVENT_UNTENDED)
        mailbox_flags_send(source->poller->set->control, &channel->control_events, CONTROL_TEND);
    if (event->kind == EVENT_PEER_MOVES)
        channel_add_stalls(channel, STALL_PAUSE);
    if (event->kind == EVENT_ENDED)
        channel_take_end(channel, event);
}

struct connection *poller_find_connection(const struct completion_source *source, uint32_t address)
{
    struct channel *channel = channel_at_address(source->poller->local, address);

    return channel ? &channel->connection : NULL;
}
