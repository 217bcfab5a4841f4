/* The stages of a pass. Runs on the poller. */
#include "pollers/poller/pass.h"

#include "pollers/channel/handler.h"
#include "pollers/poller/tasks.h"

enum {
    FILLS_PER_TURN = 8,
};

bool flush_channels(struct poller *poller)
{
    bool moved = false;

    for (struct fifo_node *node = fifo_take_all(&poller->active), *next; node; node = next) {
        struct channel *channel = container_of(node, struct channel, active_node);
        next = node->next;
        moved |= channel->path->flush(channel);
    }
    return moved;
}

/* A message or an event goes back to its channel afterwards, unless the handler keeps it. */
static void call_handler(struct poller *poller, struct request *request)
{
    struct record *record = &request->record;
    struct channel *channel = channel_at(poller->set, record->channel);
    const bool is_wanted =
        record->state == RECORD_PENDING || (record->state == RECORD_QUIET && request->outcome.status < 0);
    const bool is_received = record->kind == PEAL_RECEIVE && request->outcome.status == 0;
    struct peal_completion completion;

    if (unlikely(channel->postponed.first) && record->kind >= PEAL_MESSAGE) {
        fifo_push(&channel->postponed, &request->node);
        return;
    }
    completion_fill(poller->local, &completion, request, request->outcome);
    poller->handling = record->kind >= PEAL_MESSAGE ? request : NULL;
    /* Freed first, so that the handler has room to submit the next. */
    if (!poller->handling)
        record_free(poller->local, record);
    if (is_wanted || poller->handling)
        channel->handler(poller->local, &completion, channel->context);
    if (poller->handling ? completion.kind == PEAL_MESSAGE
                         : is_wanted && is_received && slot_is_live(&channel->slot, completion.channel.id))
        handed_add(&channel->handed, 1);
    if (poller->handling)
        channel_take_back(poller, channel, request);
}

static void call_handlers(struct poller *poller)
{
    sanitizer_order();
    begin_handling(poller);
    poller->has_called = true;
    for (struct fifo_node *node = fifo_take_all(&poller->calls), *next; node; node = next) {
        next = node->next;
        if (unlikely(request_in(node)->route == ROUTE_INHERITED))
            move_call_handler(poller, request_in(node));
        else
            call_handler(poller, request_in(node));
    }
    end_handling(poller);
}

INLINE bool begin_pass(struct poller *poller, uint32_t turns)
{
    bool moved = mailbox_has_mail(&poller->mailbox);

    queue_publish(poller->local);
    if (unlikely(moved)) {
        poller->pass_ticks = ticks_now();
        mailbox_run(&poller->mailbox);
    }
    if (unlikely(poller->stalled.first))
        moved |= poller_look_at_stalled(poller, STALLED_PER_LOOK);
    if (moved || poller->active.first || (uintptr_t)poller->calls.first | poller->pass_task_count)
        turns = 0;
    if (load_relaxed(&poller->queue_table))
        moved |= poller_take_in(poller, turns);
    else
        for (uint32_t turn = 1; turn < turns && !poller_is_ready(poller); turn++)
            poller_relax(poller, turn == 1);
    moved |= poller->active.first && flush_channels(poller);
    if (poller->has_news)
        poller_publish(poller);
    return moved;
}

/* A source that fills the reaper's array ends the round. It is polled first again, FILLS_PER_TURN times. */
INLINE bool poll_sources(struct poller *poller, enum poll_reach reach, struct sink *sink)
{
    const struct peal_completion *start = sink->next;
    struct completion_source *newest = poller_sources(poller);
    struct completion_source *first = poller->first_source ? poller->first_source : newest;
    bool moved = false;

    for (struct completion_source *source = first; source;) {
        moved |= source->path->poll(source, 0, reach, sink);
        if (sink_has_filled(sink, start)) {
            poller->first_source = ++poller->fills % FILLS_PER_TURN ? source : source->next;
            break;
        }
        if ((source = source->next ? source->next : newest) == first)
            break;
    }
    return moved;
}

/* Calls the handlers that are due, and rings for what any handler has submitted. */
INLINE bool answer(struct poller *poller, struct sink *sink)
{
    bool moved = poller->calls.first;

    if (moved)
        call_handlers(poller);
    moved |= poller->active.first && flush_channels(poller);
    sink_keep_order(poller->local, sink);
    return moved;
}

/*
 * Updates `longest_pass_ticks`. A reaping thread is not delayed by a read of the clock, unless a handler has
 * run. On a ring poller, the end of one pass is the start of the next.
 */
INLINE void time_pass(struct poller *poller, bool is_timed)
{
    const uint64_t start = poller->pass_ticks;
    const uint64_t end = is_timed && (start != 0 || !poller_is_direct(poller)) ? ticks_now() : 0;

    if (start != 0 &&
        unlikely((int64_t)(end - start) > (int64_t)load_relaxed(&poller->counters.longest_pass_ticks)))
        store_relaxed(&poller->counters.longest_pass_ticks, end - start);
    poller->pass_ticks = poller_is_direct(poller) ? 0 : end;
}

bool poller_end_pass(struct poller *poller, bool moved, struct sink *sink)
{
    struct peal_queue *local = poller->local;

    if (moved || poller->calls.first)
        moved |= answer(poller, sink);

    const bool has_called = poller->has_called;
    /*
     * A handler may have sent to another channel of this poller. Poll again, so that its queue gets that
     * message in the same batch as its completions.
     */
    if (has_called && poller->unpublished.first && poll_sources(poller, POLL_LIKELY, sink))
        answer(poller, sink);
    poller->has_called = false;
    if (unlikely(load_relaxed(&local->newest_pair))) {
        moved |= queue_collect(local, sink);
        queue_publish(local);
    }
    if (poller->unpublished.first)
        poller_publish(poller);
    time_pass(poller, moved && (has_called || !sink->next));
    counter_add(moved ? &poller->counters.busy_passes : &poller->counters.idle_passes, 1);
    return moved;
}

/* Handlers are called first, so that a task finds what they have begun, and does not delay their answers. */
static OUT_OF_LINE bool end_pass_with_tasks(struct poller *poller, bool moved, struct sink *sink)
{
    moved |= answer(poller, sink);
    if (tasks_call(poller))
        moved = poller->has_called = true;
    return poller_end_pass(poller, moved, sink);
}

bool poller_pass(struct poller *poller, uint32_t turns, struct sink *sink)
{
    struct completion_source *lone = load_acquire(&poller->local->lone_source);

    if (lone && !pass_has_work(poller) && !poller->calls.first) {
        if (turns > 1)
            poller->pass_ticks = ticks_now();
        return poller_end_pass(poller, lone->path->poll(lone, turns, pass_reach(turns), sink), sink);
    }

    bool moved = begin_pass(poller, turns);
    sink_keep_order(poller->local, sink);
    moved |= poll_sources(poller, pass_reach(turns), sink);
    if (unlikely(poller->task_count)) {
        moved |= poller->subscriptions && subscriptions_poll(poller, sink);
        if (poller->task_count > poller->subscription_count)
            return end_pass_with_tasks(poller, moved, sink);
    }
    return poller_end_pass(poller, moved, sink);
}

bool poller_step(struct poller *poller)
{
    poller->pass_ticks = ticks_now();
    return poller_pass(poller, 0, &(struct sink){0});
}

void poller_flush(struct poller *poller)
{
    /*
     * A new channel may be waiting for COMMAND_START. But a handler may be inside a poll, so not from there.
     */
    if (unlikely(mailbox_has_mail(&poller->mailbox)) && !poller->local->handler_mask)
        mailbox_run(&poller->mailbox);
    poller->lacked_wrs = false;
    flush_channels(poller);
    /* A channel may have lacked work requests, which later channels have now posted and given back. */
    if (unlikely(poller->lacked_wrs))
        flush_channels(poller);
    if (unlikely(poller->unpublished.first))
        poller_publish(poller);
}

void poller_drain_source(struct completion_source *source)
{
    struct poller *poller = source->poller;
    poller->is_draining = true;
    for (uint32_t left = source->drain_polls;
         left > 0 && source->path->poll(source, 0, POLL_EVERYTHING, &(struct sink){0}); left--)
        continue;
    poller->is_draining = false;
}
