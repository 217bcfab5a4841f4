/*
 * A direct poller that has one shm peer and nothing else to poll waits for one cache line. So it watches that
 * line alone, having worked out beforehand all that the likeliest message will need: one for the channel that
 * had the last. Finding that out afterwards is a chain of twenty loads, and a third of a round trip. Anything
 * else that comes is left for the pass.
 */
#ifndef PEAL_POLLERS_VIGIL_H
#define PEAL_POLLERS_VIGIL_H

#include "pollers/lane.h"
#include "pollers/patience.h"
#include "pollers/queue/reap.h"

enum {
    VIGIL_TURNS = 32, /* between passes, which read the mailbox */
};

enum vigil {
    VIGIL_NOTHING,
    VIGIL_HANDLED, /* a handler has had a message */
    VIGIL_REAPED,  /* the caller has one */
};

INLINE bool has_one_thing_to_watch(const struct poller *poller, const struct channel *channel)
{
    const struct completion_source *source = load_acquire(&poller->sources);

    return source == channel->qp.source && !source->next && lane_is_all(&channel->qp) &&
           !load_relaxed(&poller->queue_table) && !poller->in_lane && !poller->active.first &&
           !poller->stalled.first && !poller->calls.first;
}

/* The cache is empty, unless `reaped` is NULL. */
INLINE enum vigil keep_vigil(struct poller *poller, struct peal_completion *reaped, struct patience *patience)
{
    struct channel *channel = poller->last_heard;

    if (!channel || !has_one_thing_to_watch(poller, channel))
        return VIGIL_NOTHING;

    struct qp *qp = &channel->qp;
    struct request *request = request_of(work_at(&qp->receives, qp->receives.retired));
    struct record *record = request->record;
    const bool for_handler = request->route == ROUTE_HANDLER;
    if (!for_handler && !(reaped && request->route == ROUTE_LOCAL && record->state == RECORD_PENDING))
        return VIGIL_NOTHING;
    completion_fill(&record->completion, (struct outcome){0});
    if (!for_handler)
        *reaped = record->completion;

    const uint64_t start_ticks = for_handler ? ticks_now() : 0;
    uint32_t length;
    if (!lane_watch(qp, &request->work, for_handler, VIGIL_TURNS, &patience->turns, &length))
        return VIGIL_NOTHING;

    poller_count_message(poller, length);

    record->completion.length = length;
    if (unlikely(channel_runs_short(channel)))
        channel_activate(poller, channel);
    if (!for_handler) {
        reaped->length = length;
        record_hold(poller->local, record);
        counter_add(&poller->counters.busy_passes, 1);
        return VIGIL_REAPED;
    }
    poller->in_handler = true;
    hand_event_over(poller, channel, request, true);
    poller->in_handler = false;
    poller_count_busy_pass(poller, start_ticks);
    return VIGIL_HANDLED;
}

/* Likewise for a queue with one poller and an empty cache. */
INLINE enum vigil keep_port_vigil(struct peal_queue *queue, struct peal_completion *reaped,
                                  struct patience *patience)
{
    struct port *port = queue->ports;
    struct ring_reader *reader = &port->notice_reader;
    const struct notice *notice = ring_next_slot(reader);

    if (queue->port_count != 1 || ring_in_batch(reader) ||
        !ring_await_lone(reader, VIGIL_TURNS, &patience->turns) || !reaped ||
        !notice_hand_out(queue, notice, reaped))
        return VIGIL_NOTHING;
    ring_skip(reader);
    port_return_room(port);
    return VIGIL_REAPED;
}

#endif
