/* Reaps an engine, and retires what its events report. Runs on the poller. */
#include "pollers/channel/finish.h"
#include "pollers/stages.h"

static OUT_OF_LINE void retire_stamped(struct poller *poller, struct channel *channel, uint32_t end,
                                       uint64_t timestamp_ns)
{
    struct work_queue *sends = &channel->qp.sends;

    while (sends->retired != end) {
        struct request *request = request_of(work_at(sends, sends->retired++));
        request->timestamp_ns = timestamp_ns;
        request_finish(poller, channel, request, (struct outcome){.flags = PEAL_HAS_TIMESTAMP});
    }
    after_retiring(poller, channel);
}

INLINE void take_sent(struct poller *poller, struct channel *channel, const struct event *event)
{
    const struct work_queue *sends = &channel->qp.sends;
    const uint32_t ahead = (uint16_t)(event->counter - sends->retired);

    if (unlikely(ahead >= sends->posted - sends->retired)) {
        counter_add(&poller->counters.stale_events, 1);
        return;
    }
    channel_count_cqe(poller, channel);
    if (likely(event->status == 0 && event->flags == 0))
        retire_sends(poller, channel, sends->retired + ahead + 1);
    else if (event->status == 0)
        retire_stamped(poller, channel, sends->retired + ahead + 1, event->timestamp_ns);
    else
        channel_send_failed(channel, sends->retired + ahead, event->status);
}

static RARE void take_failed_receive(struct channel *channel, struct request *request, int16_t status)
{
    if (load_relaxed(&channel->buffer_count) == 0)
        request_fail(channel, request, (struct outcome){.status = status});
    else if (!channel->pool)
        channel->returned++;
    channel_fail(channel, status);
    if (channel->pool)
        pool_take_back(channel, request);
}

INLINE void take_received(struct poller *poller, struct channel *channel, const struct event *event)
{
    struct work_queue *receives = &channel->qp.receives;

    if (unlikely(receives->retired == receives->queued)) {
        counter_add(&poller->counters.stale_events, 1);
        return;
    }

    struct request *request = request_of(work_at(receives, receives->retired++));
    if (unlikely(channel->receive_backlog.first)) {
        work_queue_push(receives, request_in(fifo_pop(&channel->receive_backlog)));
        channel_activate(poller, channel);
    }
    if (unlikely(event->status < 0)) {
        take_failed_receive(channel, request, event->status);
        return;
    }
    if (unlikely(event->flags & EVENT_STAMPED))
        request->timestamp_ns = event->timestamp_ns;
    if (unlikely(channel->is_unannounced))
        channel_announce(channel);
    poller_count_message(poller, event->length);
    request_finish(poller, channel, request,
                   (struct outcome){event->length, event->immediate, 0, event->flags});
    if (unlikely(channel_runs_short(channel)))
        channel_activate(poller, channel);
    if (unlikely(channel->phase > PHASE_RUNNING))
        channel_advance(channel);
}

/* Whatever a peer does, the pool must not lose a buffer. */
static OUT_OF_LINE void take_shared(struct poller *poller, struct channel *channel, const struct event *event)
{
    const struct work_queue *receives = &channel->qp.receives;

    if (unlikely(event->counter >= channel->pool->queue.count)) {
        counter_add(&poller->counters.stale_events, 1);
    } else if (unlikely(receives->retired == receives->queued)) {
        pool_restore(poller, channel->pool->queue.domain, event->counter);
        channel_fail(channel, -EPROTO);
    } else {
        pool_attach(channel->pool, request_of(work_at(receives, receives->retired)), event->counter);
        take_received(poller, channel, event);
    }
}

static RARE void drop_stale(struct poller *poller, const struct completion_source *source,
                            const struct event *event)
{
    counter_add(&poller->counters.stale_events, 1);
    if (event->kind == EVENT_TOOK)
        pool_restore(poller, source->domain, event->counter);
}

void poller_take_events(struct poller *poller, const struct completion_source *source,
                        const struct event *event, int count)
{
    for (; count > 0; count--, event++) {
        struct channel *channel = channel_at(poller->set, event->address & UINT16_MAX);
        /* A channel that is not live has the address 0, which no event has. */
        if (unlikely(address_of(load_acquire(&channel->slot.live)) != event->address))
            drop_stale(poller, source, event);
        else if (event->kind == EVENT_SENT)
            take_sent(poller, channel, event);
        else if (event->kind == EVENT_RECEIVED)
            take_received(poller, channel, event);
        else if (event->kind == EVENT_TOOK)
            take_shared(poller, channel, event);
        else
            channel_fail(channel, event->status);
    }
}

bool poller_reap(struct poller *poller, struct completion_source *source)
{
    struct event events[EVENTS_MAX];
    const int count = source->provider->poll(source, events);

    if (count > 0) {
        if (source->domain->context && !source->domain->extended_cq)
            poller->last_nic = source;
        poller_take_events(poller, source, events, count);
    }
    return count != POLL_IDLE;
}

void poller_drain_source(struct poller *poller, struct completion_source *source)
{
    for (uint32_t left = source->drain_polls; left > 0 && poller_reap(poller, source); left--)
        continue;
}
