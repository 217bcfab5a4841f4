/* The stages of a pass that come before and after its poll. Runs on the poller. */
#include "pollers/poller/pass.h"

#include "pollers/channel/handler.h"

static void call_handlers(struct poller *poller)
{
    for (struct fifo_node *node = fifo_take_all(&poller->calls), *next; node; node = next) {
        struct request *request = request_in(node);
        struct channel *channel = channel_at(poller->set, request->record.channel);
        next = node->next;
        if (request->record.kind < PEAL_MESSAGE)
            handle_completion(poller, channel, request, request->outcome);
        else
            handle_event(poller, channel, request, request->outcome);
    }
}

bool poller_begin_pass(struct poller *poller, uint32_t turns)
{
    bool moved = mailbox_has_mail(&poller->mailbox);

    if (unlikely(moved)) {
        poller->pass_ticks = ticks_now();
        mailbox_run(&poller->mailbox);
    }
    if (unlikely(poller->stalled.first))
        poller_look_at_stalled(poller, STALLED_PER_LOOK);
    if (moved || poller->active.first || poller->calls.first)
        turns = 0;
    if (load_relaxed(&poller->queue_table))
        moved |= poller_take_in(poller, turns);
    else
        poller_spin(poller, turns);
    return flush_channels(poller) || moved;
}

/* A thread that has what it waited for is not kept for a reading of the clock, unless a handler has run. */
INLINE void time_pass(struct poller *poller, bool moved, bool has_called)
{
    if (moved && poller->pass_ticks != 0 && (has_called || !poller->local->out)) {
        const uint64_t ticks = ticks_now() - poller->pass_ticks;
        if (unlikely((int64_t)ticks > (int64_t)load_relaxed(&poller->counters.longest_pass_ticks)))
            store_relaxed(&poller->counters.longest_pass_ticks, ticks);
    }
    poller->pass_ticks = 0;
}

INLINE bool answer(struct poller *poller)
{
    const bool has_calls = poller->calls.first;

    if (has_calls)
        call_handlers(poller);
    return flush_channels(poller) || has_calls;
}

bool poller_end_pass(struct poller *poller, bool moved)
{
    struct peal_queue *local = poller->local;

    if (moved || poller->calls.first)
        moved |= answer(poller);

    const bool has_called = poller->has_called;
    poller->has_called = false;
    /* A handler may have answered a channel of this poller, for a queue that has completions coming anyway.
     */
    if (has_called && poller->unpublished.first && poll_sources(poller, POLL_LIKELY))
        answer(poller);
    if (unlikely(load_relaxed(&local->newest_pair))) {
        moved |= queue_collect(local);
        queue_publish(local);
    }
    if (poller->unpublished.first)
        poller_publish(poller);
    time_pass(poller, moved, has_called);
    return moved;
}

bool poller_step(struct poller *poller)
{
    poller->pass_ticks = ticks_now();
    return poller_pass(poller, 0);
}

void poller_flush(struct poller *poller)
{
    /* A newly connected channel may be waiting for its start. A handler may be amid a source's events. */
    if (unlikely(mailbox_has_mail(&poller->mailbox)) && !poller->in_handler)
        mailbox_run(&poller->mailbox);
    flush_channels(poller);
    if (unlikely(poller->unpublished.first))
        poller_publish(poller);
}

void poller_drain_source(struct poller *poller, struct completion_source *source)
{
    poller->is_draining = true;
    for (uint32_t left = source->drain_polls; left > 0 && source->path->poll(source, POLL_EVERYTHING); left--)
        continue;
    poller->is_draining = false;
}
