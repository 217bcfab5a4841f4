/* Takes the rarer events of a provider's. Runs on the poller. */
#include "pollers/channel/finish.h"

void channel_retire_stamped(struct channel *channel, uint32_t end, uint64_t timestamp_ns)
{
    struct send_queue *sends = &channel->qp.sends;

    while (sends->retired != end) {
        struct request *request = channel_pop_send(channel);
        request->timestamp_ns = timestamp_ns;
        request_finish(channel, request, (struct outcome){.flags = PEAL_HAS_TIMESTAMP});
    }
    (void)channel_retire(channel, 0, &(struct sink){0});
}

void channel_receive_failed(struct channel *channel, struct request *request, int16_t status)
{
    if (load_relaxed(&channel->buffer_count) == 0)
        request_fail(channel, request, (struct outcome){.status = status});
    else if (!channel->pool)
        channel->returned++;
    channel_fail(channel, status);
    if (channel->pool)
        pool_take_back(channel, request);
}

/* Whatever a peer does, the pool must not lose a buffer. */
bool channel_take_shared(struct channel *channel, uint32_t buffer)
{
    const struct receive_queue *receives = &channel->qp.receives;

    if (unlikely(buffer >= channel->pool->queue.count)) {
        counter_add(&channel->poller->counters.stale_events, 1);
        return false;
    }
    if (unlikely(receives->retired == receives->queued)) {
        pool_restore(channel->poller, channel->pool->queue.domain, buffer);
        channel_fail(channel, -EPROTO);
        return false;
    }
    pool_attach(channel->pool, request_of(*receive_at(receives, receives->retired)), buffer);
    return true;
}

void poller_drop_stale(struct completion_source *source, const struct event *event)
{
    counter_add(&source->poller->counters.stale_events, 1);
    if (event->kind == EVENT_TOOK)
        pool_restore(source->poller, source->domain, event->counter);
}
