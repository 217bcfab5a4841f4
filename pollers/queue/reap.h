/* What reaping and waiting share. Runs on the queue's thread. */
#ifndef PEAL_POLLERS_QUEUE_REAP_H
#define PEAL_POLLERS_QUEUE_REAP_H

#include "pollers/queue/queue.h"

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

/* For an operation that is not a receive. Its record has all that is not zero, but for an atomic's value. */
INLINE void completion_of_success(struct peal_completion *completion, const struct record *record)
{
    const size_t kept = offsetof(struct peal_completion, immediate);

    memcpy(completion, &record->completion, kept);
    memset((uint8_t *)completion + kept, 0, sizeof *completion - kept);
    completion->kind = record->completion.kind;
}

/* peal_reap() for any queue; and in reap_nic.c, for a local one that may put off its pass. */
int reap_cached(struct peal_queue *queue, struct peal_completion *completions, size_t capacity,
                int64_t timeout_ns);
int reap_nic(struct peal_queue *queue, struct peal_completion *completions, size_t capacity,
             int64_t timeout_ns);

/*
 * Gives a plain completion straight to the caller, if the cache is empty. By way of the cache, its copy would
 * have to wait for the stores that had just filled it in. Returns false, having done nothing, for any other.
 */
INLINE bool notice_hand_out(struct peal_queue *queue, const struct notice *notice,
                            struct peal_completion *completion)
{
    struct record *record = notice->record;
    const uint32_t kind = record->completion.kind;

    if (unlikely(record->state != RECORD_PENDING || notice->outcome.flags & ~OUTCOME_CARRIED ||
                 notice->outcome.status != 0))
        return false;
    if (kind < PEAL_RECEIVE) {
        completion_of_success(completion, record);
        completion->value = notice->outcome.value;
        record_free(queue, record);
        return true;
    }
    if (kind != PEAL_MESSAGE)
        return false;
    *completion = record->completion;
    completion_fill(completion, notice_unpack(notice));
    record_hold(queue, record);
    return true;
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
