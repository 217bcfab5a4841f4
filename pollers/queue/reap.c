/* Hands completions out, and caches those that nobody has asked for yet. Runs on the queue's thread. */
#include "pollers/queue/reap.h"

#include "pollers/channel/trace.h"
#include "verbs/error.h"

enum {
    CALLS_PER_STEP = 16,
};

void completion_fill_extras(const struct peal_queue *queue, struct peal_completion *completion,
                            const struct request *request)
{
    if (completion->flags & PEAL_HAS_TRACE)
        completion->trace = trace_of(queue->set, &request->record);
    if (completion->flags & PEAL_HAS_TIMESTAMP)
        completion->timestamp_ns = request->timestamp_ns;
    if (completion->flags & OUTCOME_WIDE)
        memcpy(completion->values, request->record.payload, completion->length);
    completion->flags &= (uint16_t)~OUTCOME_WIDE;
}

void queue_cache(struct peal_queue *queue, struct request *request, struct outcome outcome)
{
    struct record *record = &request->record;

    if (unlikely(record->state == RECORD_ABANDONED)) {
        queue_discard(queue, request);
        return;
    }
    if (unlikely(outcome.flags & PEAL_HAS_TRACE))
        record->extras->cached_ticks = ticks_now();
    record->outcome = outcome;
    record->was_quiet = record->state == RECORD_QUIET;
    record->state = RECORD_CACHED;
    list_append(&queue->cache, &record->node);
    /* Nothing later may overtake it. */
    queue->out_end = queue->out;
}

INLINE void take_entry(struct peal_queue *queue, struct ring_reader *reader,
                       const struct completion_entry *entry)
{
    if (entry->index > 0) {
        ring_skip(reader, SUCCESS_ENTRY_BYTES);
        queue_complete(queue, &queue->requests[entry->index], (struct outcome){0});
        return;
    }

    struct outcome outcome = entry->outcome;
    size_t carried = 0;
    if (outcome.flags == OUTCOME_CARRIED) {
        copy_short(entry->request->record.data, entry->bytes, carried = outcome.value);
        outcome.flags = 0;
    }
    ring_skip(reader, ring_entry_bytes(sizeof *entry + carried));
    queue_complete(queue, entry->request, outcome);
}

/* Once the caller's array is full, each ring gives one more, so that no poller waits for another. */
bool queue_collect(struct peal_queue *queue)
{
    bool any = false;

    for (struct ring_pair *pair = load_acquire(&queue->newest_pair); pair; pair = pair->older) {
        struct ring_reader *reader = &pair->completion_reader;
        const struct completion_entry *entry = ring_peek(reader);
        if (!entry)
            continue;
        /* No more than a ring's worth can come, since no room is returned meanwhile. */
        do
            take_entry(queue, reader, entry);
        while ((queue->out != queue->out_end || !queue->out) && (entry = ring_peek_more(reader)));
        /* A poller that found the ring full may have gone to sleep on it. */
        if (unlikely(ring_return_room(reader)) && pair->poller_sleeper)
            sleeper_wake(pair->poller_sleeper);
        any = true;
    }
    return any;
}

static RARE void take_event(struct peal_queue *queue, struct request *request)
{
    request->record.state = RECORD_FREE;
    if (request == &queue->room)
        return;
    /* It may be the last thing that its channel waits for, so it goes back now. */
    queue_discard(queue, request);
    queue_publish(queue);
}

INLINE void take_cached(struct peal_queue *queue, struct request *request, struct peal_completion *completion)
{
    struct record *record = &request->record;

    list_remove(&record->node);
    completion_fill(queue, completion, request, record->outcome);
    if (record->kind < PEAL_MESSAGE)
        record_free(queue, record);
    else if (likely(record->kind == PEAL_MESSAGE))
        record_hold(queue, record);
    else
        take_event(queue, request);
}

/* A call that will not wait looks everywhere. One that will has its wait for that. */
INLINE void flush_and_step(struct peal_queue *queue, int64_t timeout_ns)
{
    if (queue->unflushed.first)
        queue_publish(queue);
    if (unlikely(queue->may_step_pollers) && !poller_set_in_handler(queue->set))
        poller_set_step_mine(queue->set, NULL);
    queue_advance(queue, timeout_ns != 0);
}

static OUT_OF_LINE void flush_and_look(struct peal_queue *queue, bool has_result, int64_t timeout_ns)
{
    /* A poller whose cache is never empty would otherwise never be stepped, and would starve its peers. */
    if (!has_result || unlikely(++queue->calls_unstepped % CALLS_PER_STEP == 0))
        flush_and_step(queue, has_result ? 0 : timeout_ns);
    else if (queue->unflushed.first || (queue->local && queue->local->active.first))
        peal_flush(queue);
}

/* Fills the rest of an array, of which `count` are taken, and returns how many then are. */
static OUT_OF_LINE int take_from_cache(struct peal_queue *queue, struct peal_completion *completions,
                                       size_t count, size_t capacity)
{
    for (; count < capacity && !list_is_empty(&queue->cache); count++)
        take_cached(queue, request_cached_at(queue->cache.next), &completions[count]);
    return (int)count;
}

/* For a call that may not have completions handed to it: some are cached, or it is inside a pass. */
static OUT_OF_LINE int reap_cached(struct peal_queue *queue, struct peal_completion *completions,
                                   size_t capacity, int64_t timeout_ns)
{
    if (unlikely(!queue->set))
        return refuse_in_child();
    if (unlikely(!completions && capacity > 0))
        return refuse(EINVAL, "the array for the completions is NULL");
    flush_and_look(queue, !list_is_empty(&queue->cache) && capacity > 0, 0);

    const int result = capacity > 0 && timeout_ns != 0 && list_is_empty(&queue->cache)
                           ? queue_await(queue, &(struct awaited){.first = queue->out}, timeout_ns)
                           : 0;
    return result < 0 && result != -ETIME ? result : take_from_cache(queue, completions, 0, capacity);
}

int peal_reap(struct peal_queue *queue, struct peal_completion *completions, size_t capacity,
              int64_t timeout_ns)
{
    int result = 0;

    /* A forked child's cache does not look empty. */
    if (!list_is_empty(&queue->cache) || unlikely(!completions || capacity == 0 || queue->out) ||
        unlikely(queue->local && queue->local->in_handler))
        return reap_cached(queue, completions, capacity, timeout_ns);
    queue->out = completions;
    queue->out_end = completions + MIN(capacity, INT32_MAX);
    flush_and_step(queue, timeout_ns);
    if (queue->out == completions && timeout_ns != 0)
        result = queue_await(queue, &(struct awaited){.first = completions}, timeout_ns);

    const size_t count = (size_t)(queue->out - completions);
    queue->out = queue->out_end = NULL;
    if (unlikely(!list_is_empty(&queue->cache)))
        return take_from_cache(queue, completions, count, capacity);
    return unlikely(result == -EDEADLK) ? result : (int)count;
}

int peal_wait(struct peal_queue *queue, int64_t ticket, struct peal_completion *completion,
              int64_t timeout_ns)
{
    struct peal_completion unwanted;

    if (unlikely(!queue->set))
        return refuse_in_child();
    if (unlikely(ticket < 0 && ticket >= -ERRNO_MAX))
        return (int)ticket;

    struct request *request = queue_find(queue, ticket);
    if (unlikely(!request))
        return -ENOENT;

    const struct record *record = &request->record;
    flush_and_look(queue, record->state == RECORD_CACHED, timeout_ns);
    if (record->state != RECORD_CACHED || record->ticket != ticket) {
        const int result = queue_await(queue, &(struct awaited){record, ticket, NULL}, timeout_ns);
        if (unlikely(result < 0))
            return result;
    }

    const int status = record->outcome.status;
    take_cached(queue, request, completion ? completion : &unwanted);
    if (unlikely(status < 0))
        error_set(peal_status_text(status));
    return status;
}
