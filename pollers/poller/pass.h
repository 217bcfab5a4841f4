/*
 * The pass, on the poller: take submissions in, ring one doorbell for each channel that has work, poll, call
 * the tasks, post what handlers and tasks submitted, and publish the completions. Every stage is bounded.
 */
#pragma once

#include "pollers/state/subscription.h"

enum {
    TURNS_PER_PASS = 128, /* spins while waiting for work; the clock is read only between passes */
    LONGEST_TURN_NS = 128,
    STALLED_PER_LOOK = 2, /* so that many stalled channels cost a busy one no more than a few do */
};

/* Whether the poller has work other than submissions. Each source of work costs a load or two. */
INLINE bool poller_is_ready(struct poller *poller)
{
    for (struct completion_source *source = poller_sources(poller); source; source = source->next)
        if (source->path->is_ready(source))
            return true;
    return mailbox_has_mail(&poller->mailbox) || queue_has_entries(poller->local) ||
           subscriptions_are_ready(poller) ||
           (unlikely(poller->stalled.first) && poller_look_at_stalled(poller, STALLED_PER_LOOK));
}

/* Between two checks for work. Reading the clock costs nothing while idle, so this pass gets timed. */
INLINE void poller_relax(struct poller *poller, bool is_first)
{
    if (is_first)
        poller->pass_ticks = ticks_now();
    else
        cpu_relax();
}

/* In pass.c. Each channel that is active has one turn. */
bool flush_channels(struct poller *poller);

/* How many turns a pass may spin without overrunning `time_ns`. A negative time has no end. */
INLINE uint32_t turns_within(int64_t time_ns)
{
    return time_ns == 0 ? 0 : (uint32_t)MIN((uint64_t)time_ns / LONGEST_TURN_NS, TURNS_PER_PASS);
}

INLINE enum poll_reach pass_reach(uint32_t turns)
{
    return turns > 0 ? POLL_LIKELY : POLL_ANYTHING;
}

/* Whether a pass has anything to do besides polling a lone source, in one branch. */
INLINE bool pass_has_work(const struct poller *poller)
{
    return (uintptr_t)load_relaxed(&poller->mailbox.newest) | (uintptr_t)poller->active.first |
           (uintptr_t)poller->stalled.first | poller->task_count;
}

/* Whether a poll has left anything for poller_end_pass() to do, in one branch. */
INLINE bool pass_has_results(const struct poller *poller)
{
    return (uintptr_t)poller->active.first | (uintptr_t)poller->calls.first |
           (uintptr_t)poller->unpublished.first | poller->pass_ticks;
}

/* In pass.c. The stages that follow the poll. Returns whether anything moved, in them or before. */
bool poller_end_pass(struct poller *poller, bool moved, struct sink *sink);

/* Whether an idle loop should sleep now. The caller zeroes `*idle_since_ns` whenever it finds work. */
INLINE bool has_spun_enough(const struct poller_set *set, int64_t *idle_since_ns, int64_t now_ns)
{
    if (*idle_since_ns == 0)
        *idle_since_ns = now_ns;
    return now_ns - *idle_since_ns >= set->spin_ns;
}
