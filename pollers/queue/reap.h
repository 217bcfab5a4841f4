/* What reaping and waiting share. Runs on the queue's thread. */
#ifndef PEAL_POLLERS_QUEUE_REAP_H
#define PEAL_POLLERS_QUEUE_REAP_H

#include "pollers/poller/pass.h"

/*
 * Brings completions in, having waited up to `turns` for any work, and says whether anything moved. A handler
 * is inside a pass already.
 */
INLINE bool queue_advance(struct peal_queue *queue, uint32_t turns)
{
    struct poller *poller = queue->local;

    if (poller && likely(!poller->in_handler))
        return poller_pass(poller, turns);
    if (poller)
        poller_flush(poller);
    for (; turns > 1 && !queue_has_entries(queue); turns--)
        cpu_relax();
    return queue_collect(queue);
}

/* A ticket; or if `record` is NULL any completion, which may go to the array that starts at `first`. */
struct awaited {
    const struct record *record;
    int64_t ticket;
    const struct peal_completion *first;
};

/* In wait.c. Waits until that is in the cache or the array. Returns 0, -ETIME, -ENOENT or -EDEADLK. */
int queue_await(struct peal_queue *queue, const struct awaited *awaited, int64_t timeout_ns);

#endif
