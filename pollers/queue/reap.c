/* Hands completions out, and caches those that nobody has asked for yet. Runs on the queue's thread. */
#include "pollers/queue/reap.h"

#include "pollers/channel/trace.h"
#include "pollers/state/subscription.h"
#include "verbs/base/error.h"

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
    if (completion->flags & PEAL_HAS_SOURCE)
        memcpy(&completion->source, datagram_source(completion->data), sizeof completion->source);
    if (completion->flags & PEAL_WRITTEN)
        completion->data = NULL;
    if (completion->flags & OUTCOME_POSITION) {
        completion->position = completion->length;
        completion->length = 0;
    }
    completion->flags &= (uint16_t) ~(OUTCOME_POSITION | OUTCOME_WIDE);
}

/* For a record that is abandoned, or a subscription's. */
INLINE void cache_apart(struct peal_queue *queue, struct request *request, struct outcome outcome)
{
    if (request->record.state == RECORD_OF_FEED)
        subscription_cache(queue, request, outcome);
    else
        queue_discard(queue, request);
}

INLINE void cache(struct peal_queue *queue, struct request *request, struct outcome outcome)
{
    struct record *record = &request->record;

    if (unlikely(request == &queue->room)) {
        queue_credit_came(queue);
        return;
    }
    if (unlikely(outcome.flags & PEAL_HAS_TRACE))
        record->extras->cached_ticks = ticks_now();
    record->outcome = outcome;
    record->was_quiet = record->state == RECORD_QUIET;
    record->state = RECORD_CACHED;
    list_append(&queue->cache, &record->node);
}

/* Moves past an entry that is not a plain success. */
INLINE struct outcome read_outcome(struct ring_reader *reader, const struct completion_entry *entry)
{
    struct outcome outcome = entry->outcome;
    size_t carried = 0;

    if (outcome.flags == OUTCOME_CARRIED) {
        copy_short(entry->request->record.data, entry->bytes, carried = outcome.value);
        outcome.flags = 0;
    }
    ring_skip(reader, ring_entry_bytes(sizeof *entry + carried));
    return outcome;
}

/* A poller that found the ring full may have gone to sleep on it. */
INLINE void return_room(struct ring_pair *pair)
{
    if (unlikely(ring_return_room(&pair->completion_reader)) && pair->poller_sleeper)
        sleeper_wake(pair->poller_sleeper);
}

/* Returns the ring to read next. One that waits at a later barrier, as that of poller `first` does, is past
 * the position already. */
static struct ring_pair *follow_barrier(const struct peal_queue *queue, struct ring_pair *at,
                                        struct outcome barrier, uint32_t first)
{
    struct ring_pair *from = queue_ring_pair(queue, barrier.immediate >> 16);

    if (from->barrier_below || barrier.immediate >> 16 == first)
        return at;
    from->barrier_below = at ? at : from;
    from->barrier_end = (uint32_t)barrier.value;
    return from;
}

void queue_take_barrier(struct peal_queue *queue, struct outcome barrier)
{
    const uint32_t first = (uint16_t)barrier.immediate;

    for (struct ring_pair *pair = follow_barrier(queue, NULL, barrier, first); pair;) {
        struct ring_reader *reader = &pair->completion_reader;
        const struct completion_entry *entry =
            (int32_t)(pair->barrier_end - reader->next) > 0 ? ring_peek(reader) : NULL;
        if (!entry) {
            struct ring_pair *below = pair->barrier_below;
            return_room(pair);
            pair->barrier_below = NULL;
            pair = below == pair ? NULL : below;
            continue;
        }

        struct request *request = entry->index > 0 ? &queue->requests[entry->index] : entry->request;
        struct outcome outcome = {0};
        if (entry->index > 0)
            ring_skip(reader, SUCCESS_ENTRY_BYTES);
        else
            outcome = read_outcome(reader, entry);
        if (request == &queue->barrier)
            pair = follow_barrier(queue, pair, outcome, first);
        else if (request->record.state >= RECORD_ABANDONED)
            cache_apart(queue, request, outcome);
        else if (request->record.state == RECORD_QUIET && outcome.status == 0)
            record_free(queue, &request->record);
        else
            cache(queue, request, outcome);
    }
}

void queue_cache(struct peal_queue *queue, struct request *request, struct outcome outcome)
{
    if (likely(request->record.state < RECORD_ABANDONED))
        cache(queue, request, outcome);
    else if (request == &queue->barrier)
        queue_take_barrier(queue, outcome);
    else
        cache_apart(queue, request, outcome);
}

/* Frees the record of an operation whose completion the application has been handed. */
INLINE void retire_operation(struct peal_queue *queue, struct record *record, int16_t status)
{
    if (record->kind == PEAL_RECEIVE && status == 0) {
        struct receipt *receipt = queue_receipt(queue, record->channel);
        receipt->reaped++;
        if ((int16_t)(record->extras->receive_number - receipt->reaped_end) > 0)
            receipt->reaped_end = record->extras->receive_number;
    }
    record_free(queue, record);
}

/* These two return false once the sink is full. */
INLINE bool hand_out(struct peal_queue *queue, struct request *request, struct outcome outcome,
                     struct sink *sink)
{
    struct record *record = &request->record;

    if (record->state != RECORD_PENDING || sink->next == sink->end || unlikely(record->kind > PEAL_MESSAGE)) {
        queue_complete(queue, request, outcome);
        sink_keep_order(queue, sink);
        return true;
    }
    completion_fill(queue, sink->next++, request, outcome);
    if (record->kind == PEAL_MESSAGE)
        record_hold(queue, record);
    else
        retire_operation(queue, record, outcome.status);
    return sink->next != sink->end;
}

INLINE bool take_entry(struct peal_queue *queue, struct ring_reader *reader,
                       const struct completion_entry *entry, struct sink *sink)
{
    if (entry->index > 0) {
        struct record *record = &queue->requests[entry->index].record;
        ring_skip(reader, SUCCESS_ENTRY_BYTES);
        if (record->state != RECORD_PENDING || sink->next == sink->end || unlikely(record->kind > PEAL_READ))
            return hand_out(queue, request_with(record), (struct outcome){0}, sink);
        queue->shares[id_index(record->channel)].used[0]--;
        memcpy(sink->next++, record, RECORD_COMPLETION_BYTES);
        record->state = RECORD_FREE;
        record_push(&queue->free, record);
        return sink->next != sink->end;
    }

    const struct outcome outcome = read_outcome(reader, entry);
    return hand_out(queue, entry->request, outcome, sink);
}

/* Once the sink is full, the other rings go to the cache, so that no poller waits for another. */
bool queue_collect(struct peal_queue *queue, struct sink *given)
{
    struct sink sink = *given;
    bool any = false;

    for (struct ring_pair *pair = load_acquire(&queue->newest_pair); pair; pair = pair->older) {
        const struct completion_entry *entry = ring_peek(&pair->completion_reader);
        if (!entry)
            continue;

        struct ring_reader reader = pair->completion_reader;
        /* No more than a ring's worth can come, since no room is returned meanwhile. */
        while (take_entry(queue, &reader, entry, &sink) && (entry = ring_peek_more(&reader)))
            continue;
        pair->completion_reader = reader;
        return_room(pair);
        any = true;
    }
    *given = sink;
    return any;
}

static RARE void retire_event(struct peal_queue *queue, struct request *request)
{
    /* A channel may use its event again. */
    request->record.state = request == &queue->room ? RECORD_FREE : RECORD_PENDING;
    if (request == &queue->room)
        return;
    /*
     * The event's request may be the last that its channel waits for, so return it without waiting for a
     * flush.
     */
    queue_discard(queue, request);
    queue_publish(queue);
}

INLINE void take_cached(struct peal_queue *queue, struct request *request, struct peal_completion *completion)
{
    struct record *record = &request->record;

    list_remove(&record->node);
    completion_fill(queue, completion, request, record->outcome);
    if (record->kind < PEAL_MESSAGE)
        retire_operation(queue, record, record->outcome.status);
    else if (likely(record->kind == PEAL_MESSAGE))
        record_hold(queue, record);
    else if (record->kind == KIND_OF_FEED)
        subscription_hand_out(queue, request, completion);
    else
        retire_event(queue, request);
}

/* A call that will not wait polls every source. A call that will wait leaves the unlikely ones till then. */
INLINE void flush_and_step(struct peal_queue *queue, int64_t timeout_ns, struct sink *sink)
{
    queue_publish(queue);
    if (unlikely(queue->may_step_pollers) && !poller_set_in_handler(queue->set)) {
        poller_set_step_mine(queue->set, NULL);
        sink_keep_order(queue, sink);
    }
    queue_advance(queue, timeout_ns != 0, sink);
}

static void flush_and_look(struct peal_queue *queue, bool has_result, int64_t timeout_ns)
{
    /* A poller whose cache is never empty would otherwise never be stepped, and would starve its peers. */
    if (!has_result || unlikely(++queue->calls_unstepped % CALLS_PER_STEP == 0))
        flush_and_step(queue, has_result ? 0 : timeout_ns, &(struct sink){0});
    else if (queue->unflushed.first || (queue->local && queue->local->active.first))
        peal_flush(queue);
}

INLINE int reap_rest(struct peal_queue *queue, struct peal_completion *completions, size_t capacity,
                     int64_t timeout_ns, struct peal_completion *next)
{
    if (next == completions && queue->holders)
        queue_count_held(queue);
    if (next == completions && timeout_ns != 0 && list_is_empty(&queue->cache)) {
        struct awaited awaited = {.sink = {next, next + capacity}};
        if (unlikely(queue_await(queue, &awaited, timeout_ns) == -EDEADLK))
            return -EDEADLK;
        next = awaited.sink.next;
    }
    while (!list_is_empty(&queue->cache) && next != completions + capacity)
        take_cached(queue, request_cached_at(queue->cache.next), next++);
    if (next != completions)
        sanitizer_order();
    return (int)(next - completions);
}

static int reap_cached(struct peal_queue *queue, struct peal_completion *completions, size_t capacity,
                       int64_t timeout_ns)
{
    if (unlikely(!queue->set))
        return refuse_in_child();
    if (unlikely(!completions && capacity > 0))
        return refuse(EINVAL, "the array for the completions is NULL");
    flush_and_look(queue, !list_is_empty(&queue->cache) && capacity > 0, capacity > 0 ? timeout_ns : 0);
    return capacity > 0 ? reap_rest(queue, completions, MIN(capacity, INT32_MAX), timeout_ns, completions)
                        : 0;
}

int reap_by_pass(struct peal_queue *queue, struct peal_completion *completions, size_t capacity,
                 int64_t timeout_ns)
{
    if (!queue_may_hand_out(queue, completions, capacity))
        return reap_cached(queue, completions, capacity, timeout_ns);

    struct sink sink = {completions, completions + capacity};
    flush_and_step(queue, timeout_ns, &sink);
    return reap_rest(queue, completions, capacity, timeout_ns, sink.next);
}

int reap_after_poll(struct peal_queue *local, struct peal_completion *completions, size_t capacity,
                    int64_t timeout_ns, struct peal_completion *next, bool moved)
{
    struct sink sink = {next, completions + capacity};

    sink_keep_order(local, &sink);
    poller_end_pass(local->local, moved, &sink);
    return reap_rest(local, completions, capacity, timeout_ns, sink.next);
}

int peal_reap(struct peal_queue *queue, struct peal_completion *completions, size_t capacity,
              int64_t timeout_ns)
{
    struct completion_source *source = load_acquire(&queue->lone_source);

    if (!source)
        return reap_by_pass(queue, completions, capacity, timeout_ns);
    return source->path->reap(queue, completions, capacity, timeout_ns, source);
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
    if (queue->holders)
        queue_count_held(queue);
    flush_and_look(queue, record->state == RECORD_CACHED, timeout_ns);
    if (record->state != RECORD_CACHED || record->ticket != ticket) {
        const int result =
            queue_await(queue, &(struct awaited){.record = record, .ticket = ticket}, timeout_ns);
        if (unlikely(result < 0))
            return result;
    }

    const int status = record->outcome.status;
    sanitizer_order();
    take_cached(queue, request, completion ? completion : &unwanted);
    if (unlikely(status < 0))
        error_set(peal_status_text(status));
    return status;
}
