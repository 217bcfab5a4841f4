/*
 * What each file here compiles, together with one provider's data_path.h. NAME_resumable.c compiles NAME.c
 * again with KEEPS_OPERATIONS, and takes only the part that channels use: submitting, posting and flushing.
 */
#pragma once

/* clang-format off */
#define CHANNEL_PATH {send_copy, send_slice, write_copy, write_slice, read_slice}, take_send_copy, take_write_copy, take_keyed_copy, post, ring_nop, .flush = flush
/* clang-format on */

#ifdef KEEPS_OPERATIONS
#include "pollers/channel/events.h"
#include "pollers/queue/submit.h"

#define DEFINE_PATH(name) const struct path name##_resumable_path = {CHANNEL_PATH}
#else
#include "pollers/channel/events.h"
#include "pollers/queue/submit.h"

#include "pollers/queue/reap.h"

static bool poll_source(struct completion_source *source, uint32_t turns, enum poll_reach reach,
                        struct sink *given)
{
    struct sink sink = *given;
    const bool moved = await_and_poll(source, turns, reach, &sink);

    *given = sink;
    return moved;
}

/* peal_reap() on a poller's own queue, whose lone source this is: a pass without its empty stages. */
static int reap(struct peal_queue *local, struct peal_completion *completions, size_t capacity,
                int64_t timeout_ns, struct completion_source *source)
{
    if (unlikely(!queue_may_hand_out(local, completions, capacity)) || pass_has_work(local->local))
        return reap_by_pass(local, completions, capacity, timeout_ns);

    struct sink sink = {completions, completions + capacity};
    const bool moved = await_and_poll(source, turns_within(timeout_ns), pass_reach(timeout_ns != 0), &sink);
    struct poller *poller = source->poller;
    if ((sink.next == completions && (timeout_ns != 0 || local->holders)) || pass_has_results(poller) ||
        unlikely(!list_is_empty(&poller->local->cache)))
        return reap_after_poll(poller->local, completions, capacity, timeout_ns, sink.next, moved);
    counter_add(likely(moved) ? &poller->counters.busy_passes : &poller->counters.idle_passes, 1);
    return (int)(sink.next - completions);
}

static bool is_ready(struct completion_source *source)
{
    return provider_is_ready(source);
}

#define DEFINE_PATH(name) const struct path name##_path = {CHANNEL_PATH, poll_source, is_ready, reap}
#endif
