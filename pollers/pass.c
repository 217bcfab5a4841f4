/*
 * The pass, on the poller: take submissions in, ring one doorbell for each channel that has work, reap, call
 * the handlers, post what they submitted, and publish the completions. Every stage is bounded.
 */
#include "pollers/intake.h"
#include "pollers/roster.h"
#include "ring/copy.h"

enum {
    SUBMISSIONS_PER_PASS = 256, /* from one port */
    STALLED_PER_PASS = 8,       /* so that many stalled channels cost a busy one no more than a few do */
};

/* Taking in. */

INLINE void take_submission(struct poller *poller, struct port *port, const struct submission *entry)
{
    struct channel *channel = channel_at(poller->crew, entry->channel);

    if (entry->kind == SUBMISSION_RETURN) {
        channel_take_back(poller, channel, entry->returned);
        return;
    }

    struct request *request = &port->table.requests[entry->index];
    request->route = ROUTE_PORT;
    request->port = port;
    if (entry->flags & WORK_COPIED && fits_in_submission(entry->kind, entry->length))
        copy_short(request->payload, entry->kind == WORK_SEND ? entry->send_bytes : entry->write_bytes,
                   entry->length);
    intake(poller, channel, request, &port->table, entry);
}

static OUT_OF_LINE void take_submissions(struct poller *poller, struct port *port,
                                         const struct submission *entry, uint32_t limit)
{
    do
        take_submission(poller, port, entry);
    while (--limit > 0 && (entry = ring_take(&port->submit_reader)));
    store_release(&port->taken,
                  (uint64_t)ring_in_batch(&port->submit_reader) << 32 | port->submit_reader.next);
    ring_return_room(&port->submit_reader);
}

static RARE bool retry_overflow(struct poller *poller, struct port *port)
{
    bool moved = false;

    for (; port->overflow.first && ring_has_room(&port->notice_writer); moved = true) {
        const struct request *request = request_in(fifo_pop(&port->overflow));
        port_notify(poller, port, request->record, request->outcome);
    }
    return moved;
}

INLINE bool serve_ports(struct poller *poller, bool all)
{
    bool moved = false;

    roster_enter();
    /* Pairs with ROSTER in roster.c. */
    const struct roster *roster = load_acquire(&poller->roster);
    for (uint32_t i = 0; roster && i < roster->count; i++) {
        struct port *port = roster->ports[i];
        const struct submission *entry = ring_take(&port->submit_reader);
        if (entry) {
            take_submissions(poller, port, entry, all ? port->submit_reader.mask + 1 : SUBMISSIONS_PER_PASS);
            moved = true;
        }
        if (unlikely(port->overflow.first))
            moved |= retry_overflow(poller, port);
    }
    roster_leave();
    return moved;
}

void poller_drain_rings(struct poller *poller)
{
    serve_ports(poller, true);
}

/* Retiring. */

/* One CQE finishes every send before `end`. */
INLINE void retire_sends(struct poller *poller, struct channel *channel, uint32_t end, uint16_t flags)
{
    struct work_queue *sends = &channel->pair.sends;
    uint32_t counter = sends->retired;

    sends->retired = end;
    do
        request_finish(poller, channel, request_of(work_at(sends, counter)),
                       (struct outcome){.flags = flags});
    while (++counter != end);
    if (unlikely(channel->backlog.first || channel->credit_waits)) {
        channel->credit_waits = false;
        channel_activate(poller, channel);
    }
    if (unlikely(channel->phase > PHASE_RUNNING))
        channel_advance(channel);
}

INLINE void count_cqe(struct poller *poller, struct channel *channel)
{
    counter_add(&channel->counters.cqes, 1);
    counter_add(&poller->counters.cqes, 1);
}

static OUT_OF_LINE void retire_stamped(struct poller *poller, struct channel *channel, uint32_t end,
                                       uint64_t timestamp_ns)
{
    for (uint32_t counter = channel->pair.sends.retired; counter != end; counter++)
        request_of(work_at(&channel->pair.sends, counter))->timestamp_ns = timestamp_ns;
    retire_sends(poller, channel, end, PEAL_HAS_TIMESTAMP);
}

INLINE void take_sent(struct poller *poller, struct channel *channel, const struct event *event)
{
    const struct work_queue *sends = &channel->pair.sends;
    const uint32_t ahead = (uint16_t)(event->counter - sends->retired);

    if (unlikely(ahead >= sends->posted - sends->retired))
        return;
    count_cqe(poller, channel);
    if (likely(event->status == 0 && event->flags == 0))
        retire_sends(poller, channel, sends->retired + ahead + 1, 0);
    else if (event->status == 0)
        retire_stamped(poller, channel, sends->retired + ahead + 1, event->timestamp_ns);
    else
        channel_send_failed(channel, sends->retired + ahead, event->status);
}

static RARE void take_failed_receive(struct channel *channel, struct request *request, int16_t status)
{
    if (load_relaxed(&channel->buffer_count) > 0)
        channel->returned++;
    else
        request_finish(channel->poller, channel, request, (struct outcome){.status = status});
    channel_fail(channel, status);
}

INLINE void take_received(struct poller *poller, struct channel *channel, const struct event *event)
{
    struct work_queue *receives = &channel->pair.receives;

    if (unlikely(receives->retired == receives->queued))
        return;

    struct request *request = request_of(work_at(receives, receives->retired++));
    if (unlikely(channel->receive_backlog.first)) {
        work_queue_push(receives, request_in(fifo_pop(&channel->receive_backlog)));
        channel_activate(poller, channel);
    }
    if (unlikely(event->status < 0)) {
        take_failed_receive(channel, request, event->status);
        return;
    }
    if (unlikely(event->flags & EVENT_STAMPED))
        request->timestamp_ns = event->timestamp_ns;
    if (unlikely(channel->is_unannounced))
        channel_announce(channel);
    request_finish(poller, channel, request,
                   (struct outcome){event->length, event->immediate, 0, event->flags});
    if (unlikely(channel_owes_credit(channel)))
        channel_activate(poller, channel);
    if (unlikely(channel->phase > PHASE_RUNNING))
        channel_advance(channel);
}

static OUT_OF_LINE void take_events(struct poller *poller, const struct event *event, int count)
{
    for (; count > 0; count--, event++) {
        struct channel *channel = channel_at(poller->crew, event->address & UINT16_MAX);
        /* A channel that is not live has the address 0, which no event has. */
        if (unlikely(address_of(load_acquire(&channel->slot.live)) != event->address))
            continue;
        if (event->kind == EVENT_RECEIVED)
            take_received(poller, channel, event);
        else if (likely(event->kind == EVENT_SENT))
            take_sent(poller, channel, event);
        else
            channel_fail(channel, event->status);
    }
}

INLINE bool reap_engine(struct poller *poller, struct engine *engine)
{
    struct event events[EVENTS_MAX];
    const int count = engine->provider->poll(engine, events);

    if (count > 0)
        take_events(poller, events, count);
    return count != POLL_IDLE;
}

void poller_drain_engine(struct poller *poller, struct engine *engine)
{
    for (uint32_t left = engine->drain_polls; left > 0 && reap_engine(poller, engine); left--)
        continue;
}

/* Posting. */

static RARE bool post_failed(struct channel *channel, const struct work_queue *queue)
{
    if (queue->posted != queue->queued)
        request_doom(request_of(work_at(queue, queue->posted)), (int16_t)channel->pair.fault);
    channel_fail(channel, channel->pair.fault);
    return true;
}

INLINE uint32_t ring_doorbell(struct poller *poller, struct channel *channel)
{
    struct pair *pair = &channel->pair;
    const uint32_t first = pair->sends.posted;
    const uint32_t posted = pair->provider->post_sends(pair);
    const uint32_t count = pair->sends.posted - first;

    if (likely(count > 0)) {
        counter_add(&channel->counters.work_requests, count);
        counter_add(&channel->counters.doorbells, 1);
        counter_add(&poller->counters.work_requests, count);
        counter_add(&poller->counters.batches[MIN(31 - __builtin_clz(count), BATCH_BUCKETS - 1)], 1);
    }
    if (posted & POSTED_DONE) {
        count_cqe(poller, channel);
        retire_sends(poller, channel, pair->finished_early, 0);
    }
    return posted;
}

/* Only the peer can help a channel that has room and still cannot post. A full one waits for a CQE. */
static OUT_OF_LINE void note_leftovers(struct poller *poller, struct channel *channel)
{
    const bool stuck = channel->pair.sends.posted != channel->pair.sends.queued ||
                       (channel->backlog.first && channel_has_room(channel) && !channel->piece_in_flight);

    if (stuck && !channel->is_stalled) {
        channel->is_stalled = true;
        fifo_push(&poller->stalled, &channel->stalled_node);
    }
    if (channel->phase == PHASE_DRAINING)
        channel_advance(channel);
}

INLINE bool post_channel(struct poller *poller, struct channel *channel)
{
    struct pair *pair = &channel->pair;
    uint32_t posted = 0;

    if (unlikely(channel->phase >= PHASE_STOPPED)) {
        channel_advance(channel);
        return false;
    }
    /* Receives first: a credit or a request may bring a message at once. */
    if (pair->receives.posted != pair->receives.queued) {
        if (!pair->provider->post_receives)
            pair->receives.posted = pair->receives.queued;
        else if (unlikely(pair->provider->post_receives(pair) & POSTED_FAULT))
            return post_failed(channel, &pair->receives);
    }
    if (unlikely(channel_owes_credit(channel)))
        channel_queue_credit(channel);
    if (unlikely(channel->backlog.first))
        channel_refill(channel);
    if (pair->sends.posted != pair->sends.queued)
        posted = ring_doorbell(poller, channel);
    if (unlikely(posted & POSTED_FAULT))
        return post_failed(channel, &pair->sends);
    if (unlikely(pair->sends.posted != pair->sends.queued || channel->backlog.first ||
                 channel->phase > PHASE_RUNNING))
        note_leftovers(poller, channel);
    return posted != 0;
}

static bool post_active(struct poller *poller)
{
    bool moved = false;

    for (struct fifo_node *node = fifo_take_all(&poller->active), *next; node; node = next) {
        struct channel *channel = container_of(node, struct channel, active_node);
        next = node->next;
        channel->is_active = false;
        moved |= post_channel(poller, channel);
    }
    return moved;
}

void poller_retry_stalled(struct poller *poller, uint32_t limit)
{
    for (; limit > 0 && poller->stalled.first; limit--) {
        struct channel *channel = container_of(fifo_pop(&poller->stalled), struct channel, stalled_node);
        channel->is_stalled = false;
        channel_activate(poller, channel);
    }
}

/* Handing over. */

INLINE void call_handler(struct poller *poller, struct request *request)
{
    struct record *record = request->record;
    struct channel *channel = channel_at(poller->crew, record->completion.channel.id);
    const uint32_t kind = record->completion.kind;

    if (kind < PEAL_MESSAGE) {
        /* Freed first, so that the handler has room to submit the next. */
        const bool wanted =
            record->state == RECORD_PENDING || (record->state == RECORD_QUIET && request->outcome.status < 0);
        record_fill(record, request->outcome);
        const struct peal_completion completion = record->completion;
        record_free(poller->local, record);
        if (wanted)
            channel->handler(poller->local, &completion, channel->context);
        return;
    }

    record_fill(record, request->outcome);
    poller->handling = record;
    channel->handler(poller->local, &record->completion, channel->context);
    if (likely(poller->handling))
        channel_take_back(poller, channel, request);
    poller->handling = NULL;
}

/* Handlers run here and nowhere else, so no channel is ever half-way through a change when one does. */
static OUT_OF_LINE void call_handlers(struct poller *poller)
{
    poller->in_handler = true;
    for (struct fifo_node *node = fifo_take_all(&poller->calls), *next; node; node = next) {
        next = node->next;
        call_handler(poller, request_in(node));
    }
    poller->in_handler = false;
}

static OUT_OF_LINE void publish_notices(struct poller *poller)
{
    /* Its last notice may be all that a closed queue waits for, and its memory must outlast the wake-up. */
    roster_enter();
    for (struct fifo_node *node; (node = fifo_pop(&poller->unpublished));) {
        struct port *port = container_of(node, struct port, unpublished_node);
        ring_publish(&port->notice_writer);
        if (port->queue_sleeper)
            sleeper_wake(port->queue_sleeper);
    }
    roster_leave();
}

void poller_flush(struct poller *poller)
{
    /* A channel that was just connected may be waiting for its start. */
    if (unlikely(mailbox_has_mail(&poller->mailbox)))
        mailbox_run(&poller->mailbox);
    post_active(poller);
    if (unlikely(poller->unpublished.first))
        publish_notices(poller);
}

bool poller_step(struct poller *poller)
{
    bool moved = false;

    if (unlikely(mailbox_has_mail(&poller->mailbox))) {
        mailbox_run(&poller->mailbox);
        moved = true;
    }
    if (load_relaxed(&poller->roster))
        moved |= serve_ports(poller, false);
    if (unlikely(poller->stalled.first))
        poller_retry_stalled(poller, STALLED_PER_PASS);
    if (poller->active.first)
        moved |= post_active(poller);
    /* Pairs with ENGINE in poller.c. */
    for (struct engine *engine = load_acquire(&poller->engines); engine; engine = engine->next)
        moved |= reap_engine(poller, engine);
    if (poller->calls.first) {
        call_handlers(poller);
        moved = true;
    }
    if (poller->active.first && moved)
        post_active(poller);
    if (unlikely(poller->local->port_count > 0)) {
        moved |= queue_collect(poller->local);
        queue_publish(poller->local);
    }
    if (poller->unpublished.first)
        publish_notices(poller);
    return moved;
}
