/* What reaping and waiting share. Runs on the queue's thread. */
#ifndef PEAL_POLLERS_REAP_H
#define PEAL_POLLERS_REAP_H

#include "pollers/queue.h"

enum {
    CALLS_PER_STEP = 16,
};

/* Brings completions into the cache, and says whether anything moved. A handler is inside a pass already. */
INLINE bool queue_advance(struct peal_queue *queue)
{
    if (!queue->local)
        return queue_collect(queue);
    if (likely(!queue->local->in_handler))
        return poller_step(queue->local);
    poller_flush(queue->local);
    return queue_collect(queue);
}

struct awaited {
    const struct record *record;
    int64_t ticket;
};

/*
 * Waits until a ticket is cached, or with NULL until anything is. Returns 0, -ETIME, -ENOENT or -EDEADLK; or
 * 1 if it has reaped a message straight into `first`, which may be NULL.
 */
int queue_await(struct peal_queue *queue, const struct awaited *awaited, struct peal_completion *first,
                int64_t timeout_ns);

#endif
