/*
 * The pass, on the poller: take submissions in, ring one doorbell for each channel that has work, poll, post
 * what the handlers submitted, and publish the completions. Every stage is bounded. It is compiled into the
 * three loops that make passes: a poller's thread, reaping, and waiting.
 */
#ifndef PEAL_POLLERS_POLLER_PASS_H
#define PEAL_POLLERS_POLLER_PASS_H

#include "pollers/queue/queue.h"

enum {
    TURNS_PER_PASS = 128, /* of waiting for work; the clock is read only between passes */
    STALLED_PER_LOOK = 2, /* so that many stalled channels cost a busy one no more than a few do */
};

/* Whether it has work other than submissions. Each source of work is asked with a load or two. */
INLINE bool poller_is_ready(struct poller *poller)
{
    /* Pairs with SOURCE in poller.c. */
    for (struct completion_source *source = load_acquire(&poller->sources); source; source = source->next)
        if (source->path->is_ready(source))
            return true;
    return mailbox_has_mail(&poller->mailbox) || queue_has_entries(poller->local) ||
           (unlikely(poller->stalled.first) && poller_look_at_stalled(poller, STALLED_PER_LOOK));
}

/* Between two looks for work. The clock costs nothing while there is none, so this pass is timed. */
INLINE void poller_relax(struct poller *poller, bool is_first)
{
    if (is_first)
        poller->pass_ticks = ticks_now();
    else
        cpu_relax();
}

/* Each channel that is active has one turn. */
INLINE bool flush_channels(struct poller *poller)
{
    bool moved = false;

    for (struct fifo_node *node = fifo_take_all(&poller->active), *next; node; node = next) {
        struct channel *channel = container_of(node, struct channel, active_node);
        next = node->next;
        moved |= channel->path->flush(channel);
    }
    return moved;
}

INLINE bool poll_sources(struct poller *poller, enum poll_reach reach)
{
    bool moved = false;

    for (struct completion_source *source = load_acquire(&poller->sources); source; source = source->next)
        moved |= source->path->poll(source, reach);
    return moved;
}

/* Whether there is more to do than to poll. It is one branch, where the stages would be six. */
INLINE bool poller_has_chores(const struct poller *poller)
{
    return (uintptr_t)poller->active.first | (uintptr_t)poller->calls.first |
           (uintptr_t)poller->stalled.first | (uintptr_t)load_relaxed(&poller->mailbox.newest) |
           (uintptr_t)load_relaxed(&poller->queue_table);
}

INLINE bool poller_has_results(const struct poller *poller)
{
    return (uintptr_t)poller->active.first | (uintptr_t)poller->calls.first |
           (uintptr_t)poller->unpublished.first | (uintptr_t)load_relaxed(&poller->local->newest_pair) |
           poller->pass_ticks;
}

/* In pass.c: the stages before the poll, and those after it. The second is told if anything has moved. */
bool poller_begin_pass(struct poller *poller, uint32_t turns);
bool poller_end_pass(struct poller *poller, bool moved);

INLINE void poller_spin(struct poller *poller, uint32_t turns)
{
    for (uint32_t turn = 1; turn < turns && !poller_is_ready(poller); turn++)
        poller_relax(poller, turn == 1);
}

/*
 * Waits up to `turns` for work, and then does what there is. With 0 it looks in every place, and otherwise
 * only in the likeliest and the next few. Returns whether anything moved.
 */
INLINE bool poller_pass(struct poller *poller, uint32_t turns)
{
    bool moved = false;

    if (poller_has_chores(poller))
        moved = poller_begin_pass(poller, turns);
    else
        poller_spin(poller, turns);
    moved |= poll_sources(poller, turns > 0 ? POLL_LIKELY : POLL_ANYTHING);
    if (poller_has_results(poller))
        moved = poller_end_pass(poller, moved);
    counter_add(moved ? &poller->counters.busy_passes : &poller->counters.idle_passes, 1);
    return moved;
}

/* For a loop that has found nothing to do. `*idle_since_ns` is 0 if it had work the last time. */
INLINE bool has_spun_enough(const struct poller_set *set, int64_t *idle_since_ns, int64_t now_ns)
{
    if (*idle_since_ns == 0)
        *idle_since_ns = now_ns;
    return now_ns - *idle_since_ns >= set->spin_ns;
}

#endif
