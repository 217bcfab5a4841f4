/*
 * A direct poller's thread that asks for completions, with none cached, most likely wants the sends that the
 * next CQE finishes. Those go from the send queue to its array, with no pass and no stay in the cache.
 */
#include "pollers/channel/finish.h"
#include "pollers/queue/reap.h"
#include "pollers/stages.h"
#include "verbs/mlx5/cq.h"

/* Returns how many completions it has given out. Others may have gone to the cache. */
INLINE size_t hand_out_sends(struct peal_queue *queue, uint32_t address, uint32_t last,
                             struct peal_completion *completions, size_t capacity)
{
    struct poller *poller = queue->local;
    struct channel *channel = &queue->channels[address & UINT16_MAX];
    struct work_queue *sends = &channel->qp.sends;

    if (unlikely(address_of(load_acquire(&channel->slot.live)) != address ||
                 (uint16_t)(last - sends->retired) >= sends->posted - sends->retired)) {
        counter_add(&poller->counters.stale_events, 1);
        return 0;
    }

    const uint32_t end = sends->retired + (uint16_t)(last - sends->retired) + 1;
    struct record *free = queue->free;
    uint32_t counter = sends->retired;
    struct peal_completion *next = completions;
    do {
        const struct request *request = request_of(work_at(sends, counter));
        struct record *record = request->record;
        if (unlikely(request->route != ROUTE_LOCAL || request->duties != 0))
            break;
        if (likely(record->state == RECORD_PENDING))
            completion_of_success(next++, record);
        record->state = RECORD_FREE;
        record_push(&free, record);
    } while (++counter != end && next != completions + capacity);

    queue->free = free;
    queue->shares[address & UINT16_MAX].used[0] -= counter - sends->retired;
    sends->retired = counter;
    channel_count_cqe(poller, channel);
    counter_add(&poller->counters.busy_passes, 1);
    if (unlikely(counter != end))
        retire_sends(poller, channel, end);
    else
        after_retiring(poller, channel);
    return (size_t)(next - completions);
}

/* A CQE cannot be put back, so any other goes its usual way from here. */
static OUT_OF_LINE int reap_any_nic(struct peal_queue *queue, struct peal_completion *completions,
                                    size_t capacity, int64_t timeout_ns)
{
    struct completion_source *source = queue->local->last_nic;
    struct event events[EVENTS_MAX];
    const int polled = source->provider->poll(source, events);
    size_t count = 0;

    if (polled == 1 && events->kind == EVENT_SENT && events->status == 0)
        count = hand_out_sends(queue, events->address, events->counter, completions, capacity);
    else
        poller_take_events(queue->local, source, events, polled);
    return count > 0 ? (int)count : reap_cached(queue, completions, capacity, timeout_ns);
}

int reap_nic(struct peal_queue *queue, struct peal_completion *completions, size_t capacity,
             int64_t timeout_ns)
{
    struct completion_source *source = queue->local->last_nic;
    struct event event;

    if (source->provider != &mlx5_provider)
        return reap_any_nic(queue, completions, capacity, timeout_ns);

    const size_t count = mlx5_take_sent(source, &event)
                             ? hand_out_sends(queue, event.address, event.counter, completions, capacity)
                             : 0;
    return count > 0 ? (int)count : reap_cached(queue, completions, capacity, timeout_ns);
}
