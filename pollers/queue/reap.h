/* What reaping and waiting share. Runs on the queue's thread. */
#pragma once

#include "pollers/poller/pass.h"

/*
 * Spins up to `turns` for any work, brings completions in, and returns whether anything moved. In a handler
 * it starts no pass, since the poller is inside one already.
 */
INLINE bool queue_advance(struct peal_queue *queue, uint32_t turns, struct sink *sink)
{
    struct poller *poller = queue->local;

    if (poller && likely(!queue->handler_mask))
        return poller_pass(poller, turns, sink);
    if (poller)
        poller_flush(poller);
    for (; turns > 1 && !queue_has_entries(queue); turns--)
        cpu_relax();
    return queue_collect(queue, sink);
}

/* What a wait is for: a ticket; or if `record` is NULL any completion, which may go to the sink. */
struct awaited {
    const struct record *record;
    int64_t ticket;
    struct sink sink;
};

/* In wait.c. Waits for the completion, in the cache or the sink. Returns 0, -ETIME, -ENOENT or -EDEADLK. */
int queue_await(struct peal_queue *queue, struct awaited *awaited, int64_t timeout_ns);

/* Whether completions may go straight to peal_reap()'s array. A forked child's cache never looks empty. */
INLINE bool queue_may_hand_out(const struct peal_queue *queue, const struct peal_completion *completions,
                               size_t capacity)
{
    if (!list_is_empty(&queue->cache) || unlikely(capacity - 1 >= INT32_MAX))
        return false;
    if (unlikely(queue->handler_mask || queue->is_tight))
        return false;
    return completions;
}

/* In reap.c. peal_reap() in general; and the rest of a call whose poll has filled the array up to `next`. */
int reap_by_pass(struct peal_queue *queue, struct peal_completion *completions, size_t capacity,
                 int64_t timeout_ns);
int reap_after_poll(struct peal_queue *local, struct peal_completion *completions, size_t capacity,
                    int64_t timeout_ns, struct peal_completion *next, bool moved);
