/* Caches completions and hands them out, on the queue's thread. None of it waits: wait.c does. */
#include "pollers/queue/reap.h"

#include <string.h>

#include "pollers/channel/trace.h"
#include "pollers/stages.h"
#include "verbs/error.h"

void record_fill_extras(const struct peal_queue *queue, struct record *record)
{
    struct peal_completion *completion = &record->completion;

    if (completion->flags & PEAL_HAS_TRACE)
        trace_delivered(queue->set, record);
    if (completion->flags & PEAL_HAS_TIMESTAMP)
        completion->timestamp_ns = record->request->timestamp_ns;
    if (completion->flags & OUTCOME_WIDE)
        memcpy(completion->values, record->payload, completion->length);
    completion->flags &= (uint16_t)~OUTCOME_WIDE;
}

INLINE void collect_notice(struct peal_queue *queue, const struct notice *notice)
{
    if (notice->outcome.flags != OUTCOME_RUN) {
        record_complete(queue, notice->record, notice_unpack(notice));
        return;
    }
    record_complete(queue, notice->record, (struct outcome){0});
    for (uint32_t i = 0; i < notice->outcome.immediate; i++)
        record_complete(queue, &queue->records[notice->followers[i]], (struct outcome){0});
}

bool queue_collect(struct peal_queue *queue)
{
    bool any = false;

    for (uint32_t i = 0; i < queue->port_count; i++) {
        struct port *port = &queue->ports[i];
        const struct notice *notice = port_has_rings(queue, i) ? ring_take(&port->notice_reader) : NULL;
        if (!notice)
            continue;
        /* No more than a ring's worth can come, since no room is returned meanwhile. */
        do
            collect_notice(queue, notice);
        while (ring_expects_more(&port->notice_reader) && (notice = ring_take(&port->notice_reader)));
        port_return_room(port);
        any = true;
    }
    return any;
}

void queue_room_returned(struct peal_queue *queue, struct share *share)
{
    if (!share->refused && !queue->table_refused)
        return;
    /* Other channels may have been refused too, so `wants_room` stays. */
    share->refused = queue->table_refused = false;
    if (queue->room.state != RECORD_CACHED) {
        queue->room.state = RECORD_CACHED;
        list_append(&queue->cache, &queue->room.node);
    }
}

static RARE void take_event(struct peal_queue *queue, struct record *record)
{
    record->state = RECORD_FREE;
    if (record == &queue->room)
        return;
    /* It may be the last thing that its channel waits for, so it goes back now. */
    queue_discard(queue, record);
    queue_publish(queue);
}

INLINE void take(struct peal_queue *queue, struct record *record, struct peal_completion *completion)
{
    list_remove(&record->node);
    *completion = record->completion;
    if (record->completion.kind < PEAL_MESSAGE)
        record_free(queue, record);
    else if (likely(record->completion.kind == PEAL_MESSAGE))
        record_hold(queue, record);
    else
        take_event(queue, record);
}

/* As take() would, for as long as the oldest are sends, writes, reads or atomics. */
INLINE size_t take_sends(struct peal_queue *queue, struct peal_completion *completions, size_t capacity)
{
    struct share *shares = queue->shares;
    struct record *free = queue->free;
    struct list *node = queue->cache.next;
    size_t count = 0;

    for (; count < capacity && node != &queue->cache && record_in(node)->completion.kind < PEAL_RECEIVE;
         count++) {
        struct record *record = record_in(node);
        node = node->next;
        *completions++ = record->completion;
        shares[id_index(record->completion.channel.id)].used[0]--;
        record->state = RECORD_FREE;
        record_push(&free, record);
    }
    queue->free = free;
    queue->cache.next = node;
    node->previous = &queue->cache;
    return count;
}

/* A poller whose cache is never empty would otherwise never be stepped, and would starve its peers. */
INLINE void flush_and_look(struct peal_queue *queue, bool has_result)
{
    if (queue->dirty.first)
        queue_publish(queue);
    if (!has_result || unlikely(++queue->calls_unstepped >= CALLS_PER_STEP)) {
        queue->calls_unstepped = 0;
        if (unlikely(queue->may_step_pollers) && !poller_set_in_handler(queue->set))
            poller_set_step_mine(queue->set, NULL);
        queue_advance(queue);
    } else if (queue->local && (queue->local->active.first || queue->local->in_lane)) {
        poller_flush(queue->local);
    }
}

/* There is room for them all. Returns where the next completion goes. */
static OUT_OF_LINE struct peal_completion *hand_out_run(struct peal_queue *queue, const struct notice *notice,
                                                        struct peal_completion *next)
{
    const uint32_t *follower = notice->followers;
    const uint32_t *end = follower + notice->outcome.immediate;

    for (struct record *record = notice->record;; record = &queue->records[*follower++]) {
        if (likely(record->state == RECORD_PENDING))
            completion_of_success(next++, record);
        record_free(queue, record);
        if (follower == end)
            return next;
    }
}

/* For a queue with one poller and an empty cache. It stops at a notice that must go by way of the cache. */
static OUT_OF_LINE int reap_port(struct peal_queue *queue, struct peal_completion *completions,
                                 size_t capacity, int64_t timeout_ns)
{
    struct port *port = queue->ports;
    struct ring_reader *reader = &port->notice_reader;
    struct peal_completion *next = completions;
    const struct notice *notice;
    while ((notice = ring_peek(reader))) {
        if (notice->record->state == RECORD_QUIET && notice->outcome.status == 0)
            record_free(queue, notice->record);
        else if (notice_hand_out(queue, notice, next))
            next++;
        else if (notice->outcome.flags == OUTCOME_RUN &&
                 notice->outcome.immediate < capacity - (size_t)(next - completions))
            next = hand_out_run(queue, notice, next);
        else
            break;
        ring_skip(reader);
        if (next == completions + capacity || !ring_expects_more(reader))
            break;
    }
    port_return_room(port);
    return next != completions ? (int)(next - completions)
                               : reap_cached(queue, completions, capacity, timeout_ns);
}

static OUT_OF_LINE int flush_and_reap_port(struct peal_queue *queue, struct peal_completion *completions,
                                           size_t capacity, int64_t timeout_ns)
{
    queue->dirty.first = NULL;
    port_publish(queue->ports);
    return reap_port(queue, completions, capacity, timeout_ns);
}

int reap_cached(struct peal_queue *queue, struct peal_completion *completions, size_t capacity,
                int64_t timeout_ns)
{
    size_t count = 0;

    if (unlikely(!queue->set))
        return refuse_in_child();
    if (unlikely(!completions && capacity > 0))
        return refuse(EINVAL, "the array for the completions is NULL");
    flush_and_look(queue, !list_is_empty(&queue->cache) && capacity > 0);
    if (list_is_empty(&queue->cache) && timeout_ns != 0 && capacity > 0) {
        const int result = queue_await(queue, NULL, completions, timeout_ns);
        if (result != 0)
            return result == -ETIME ? 0 : result;
    }
    if (capacity > 0 && likely(!queue->wants_room))
        count = take_sends(queue, completions, capacity);
    for (; count < capacity && !list_is_empty(&queue->cache); count++)
        take(queue, record_in(queue->cache.next), &completions[count]);
    return (int)count;
}

/* Whether nothing waits for a pass that reap_nic() would put off. As with a full cache, some make one. */
INLINE bool may_skip_pass(struct peal_queue *queue)
{
    const struct poller *poller = queue->local;

    return poller && poller->last_nic && !poller->active.first && !poller->in_lane && !poller->in_handler &&
           !queue->dirty.first && !queue->wants_room && ++queue->calls_unstepped < CALLS_PER_STEP;
}

int peal_reap(struct peal_queue *queue, struct peal_completion *completions, size_t capacity,
              int64_t timeout_ns)
{
    if (list_is_empty(&queue->cache) && likely(completions && capacity > 0)) {
        if (queue->has_one_port)
            return (queue->dirty.first ? flush_and_reap_port : reap_port)(queue, completions, capacity,
                                                                          timeout_ns);
        if (may_skip_pass(queue))
            return reap_nic(queue, completions, capacity, timeout_ns);
    }
    return reap_cached(queue, completions, capacity, timeout_ns);
}

int peal_wait(struct peal_queue *queue, int64_t ticket, struct peal_completion *completion,
              int64_t timeout_ns)
{
    struct peal_completion unwanted;

    if (unlikely(!queue->set))
        return refuse_in_child();

    if (unlikely(ticket < 0 && ticket >= -ERRNO_MAX))
        return (int)ticket;

    struct record *record = queue_find(queue, ticket);
    if (unlikely(!record))
        return -ENOENT;
    flush_and_look(queue, record->state == RECORD_CACHED);
    if (record->state != RECORD_CACHED || record->completion.ticket != ticket) {
        const int result = queue_await(queue, &(struct awaited){record, ticket}, NULL, timeout_ns);
        if (unlikely(result < 0))
            return result;
    }

    const int status = record->completion.status;
    take(queue, record, completion ? completion : &unwanted);
    if (unlikely(status < 0))
        error_set(peal_status_text(status));
    return status;
}
