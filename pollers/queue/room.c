/*
 * What a queue does when it has no record for an operation, or no copy space. Runs on the queue's thread.
 *
 * Stalled channels can hold all of a queue's records for as long as they like. So there is a reserve, which
 * stands in for records whose operations wait for a peer. A channel may take as many records from the reserve
 * as it has credits, since those operations will not wait. It may then go beyond its credits, as in an empty
 * queue, but only within a share that shrinks with the reserve, and never into the last quarter.
 *
 * A refused channel that has nothing in the queue may be waiting only for a credit, of which no completion
 * tells. For PEAL_NOTIFY_ROOM, the channel's poller is asked to report the credit.
 */
#include "pollers/state/queue.h"
#include "verbs/base/error.h"

static uint32_t count_waiting(const struct peal_queue *queue)
{
    uint32_t count =
        queue->local ? load_relaxed(&queue->local->waiting) + load_relaxed(&queue->local->waiting_elsewhere)
                     : 0;

    for (const struct ring_pair *pair = load_acquire(&queue->newest_pair); pair; pair = pair->older)
        count += load_relaxed(&pair->waiting);
    return count;
}

/* Operations that a poller has yet to take in may turn out to wait, but are not in count_waiting(). */
static bool has_untaken(const struct peal_queue *queue)
{
    for (const struct ring_pair *pair = load_acquire(&queue->newest_pair); pair; pair = pair->older)
        if (ring_pair_has_untaken(pair))
            return true;
    return false;
}

static bool borrow(struct peal_queue *queue, struct share *share, uint32_t kind, uint32_t credits)
{
    const uint32_t size = queue_reserve_size(queue->depth);
    const uint32_t used = share->used[kind == PEAL_RECEIVE];
    /* A channel that has nothing in the queue gets the benefit of the doubt. */
    const bool may_be_due = used == 0 && credits > 0 && has_untaken(queue);

    if (!queue->reserve || (!may_be_due && queue->borrowed >= count_waiting(queue)))
        return false;
    if (used < credits)
        share->keeps_up = true;
    else if (!share->keeps_up || used / 2 + size / 4 >= size - queue->borrowed)
        return share->keeps_up = false;

    struct record *record = queue->reserve;
    queue->reserve = record_below(record);
    record_push(&queue->free, record);
    queue->borrowed++;
    queue->is_tight = true;
    return true;
}

/* A ring poller's local queue may never be reaped, and PEAL_CLOSED has reported these failures too. */
static void drop_quiet_failures(struct peal_queue *queue)
{
    list_for_each (node, &queue->cache) {
        struct record *record = &request_cached_at(node)->record;
        if (record->was_quiet) {
            list_remove(node);
            record_free(queue, record);
        }
    }
}

/* Only sends take credits. Other operations show that the peer keeps up only by finishing. */
static uint32_t credits_for(const struct channel *channel, uint32_t kind)
{
    return kind == PEAL_SEND ? channel_credits(channel) : 1;
}

static bool find_room(struct peal_queue *queue, struct share *share, uint32_t kind, uint32_t credits)
{
    return share->used[kind == PEAL_RECEIVE] < queue->channel_cap &&
           (queue->free || borrow(queue, share, kind, credits));
}

struct refusal *queue_refusal(const struct peal_queue *queue)
{
    const struct request *handled = queue->local ? queue->local->handling : NULL;

    return handled && handled->record.kind == PEAL_MESSAGE
               ? &channel_at(queue->set, handled->record.channel)->refusal
               : NULL;
}

static bool has_free(const struct peal_queue *queue, uint32_t count)
{
    for (const struct record *record = queue->free; record && count > 0; record = record_below(record))
        count--;
    return count == 0;
}

static bool has_bounce_buffer(const struct peal_queue *queue, uint64_t channel_id)
{
    return bounce_count_held(queue, channel_id) < BOUNCE_BUFFERS_PER_CHANNEL;
}

bool queue_would_accept(struct peal_queue *queue, const struct refusal *refusal)
{
    const struct channel *channel = channel_at(queue->set, refusal->channel);
    struct share *share = &queue->shares[id_index(refusal->channel)];

    if (!slot_is_open(&channel->slot, refusal->channel))
        return true;
    if (!poller_is_direct(queue->local))
        drop_quiet_failures(queue);
    if (share->used[refusal->kind == PEAL_RECEIVE] + refusal->alike > queue->channel_cap)
        return false;
    while (!has_free(queue, refusal->all))
        if (!borrow(queue, share, refusal->kind, credits_for(channel, refusal->kind)))
            return false;
    if (!copy_space_holds(&queue->copy_space, refusal->copy_bytes))
        return has_bounce_buffer(queue, refusal->channel);
    return refusal->copy_bytes == 0 || copy_space_find(&queue->copy_space, id_index(refusal->channel),
                                                       refusal->copy_bytes, channel_credits(channel) > 0);
}

static void tell_of_room(struct peal_queue *queue)
{
    queue->table_refused = false;
    queue->room_round++;
    if (queue->room.record.state == RECORD_CACHED)
        return;
    queue->room.record.state = RECORD_CACHED;
    list_append(&queue->cache, &queue->room.record.node);
}

void queue_credit_came(struct peal_queue *queue)
{
    queue->room_round++;
    if (queue->wants_room && queue->table_refused)
        tell_of_room(queue);
}

/* The poller is asked once for each PEAL_ROOM. If it cannot be asked, the submitter is told to try again. */
static void ask_for_credit(struct peal_queue *queue, uint64_t channel_id, struct share *share)
{
    const uint32_t poller_index = load_acquire(&channel_at(queue->set, channel_id)->poller_index);

    if (share->asked_in_round == queue->room_round + 1)
        return;
    share->asked_in_round = queue->room_round + 1;
    if (poller_index == queue->local_index)
        channel_watch(queue->local, channel_id);
    else if (queue_ring_pair(queue, poller_index) &&
             queue_hand_over(queue, poller_index, SUBMISSION_WATCH, channel_id, &queue->room))
        queue_publish(queue);
    else
        tell_of_room(queue);
}

/* A poller is asked again only after another entry. If its ring is crowded, the next heartbeat asks. */
void queue_ask_for_cqes(struct peal_queue *queue)
{
    const bool has_nic = open_domains(&queue->set->domains) > 1U << DOMAIN_SHM;

    if (has_nic && queue->local)
        poller_ask_for_cqes(queue->local);
    for (uint32_t i = 0; has_nic && i < queue->set->poller_count; i++) {
        struct ring_pair *pair = queue_ring_pair(queue, i);
        if (pair && pair->asked_for_cqes_at != pair->submit_writer.next &&
            queue_hand_over(queue, i, SUBMISSION_SIGNAL, 0, NULL))
            pair->asked_for_cqes_at = pair->submit_writer.next;
    }
}

/* Collects quiet operations that have finished. No handler is called, since the caller may hold a lock. */
static void collect_finished(struct peal_queue *queue, uint64_t channel_id)
{
    struct channel *channel = channel_at(queue->set, channel_id);

    if (queue->local && !poller_is_direct(queue->local))
        drop_quiet_failures(queue);
    if (queue->local && load_acquire(&channel->poller_index) == queue->local_index &&
        slot_is_live(&channel->slot, channel_id))
        channel_activate(queue->local, channel);
    queue_ask_for_cqes(queue);
    peal_flush(queue);
    queue_collect(queue, &(struct sink){0});
}

/* Counts an -EAGAIN, and arranges for PEAL_ROOM, or for a postponed message to come again. */
static void note_refusal(struct peal_queue *queue, struct refusal refused, bool is_capped, bool needs_credit)
{
    const struct channel *channel = channel_at(queue->set, refused.channel);
    struct share *share = &queue->shares[id_index(refused.channel)];
    struct refusal *refusal = queue_refusal(queue);

    if (refusal) {
        *refusal = refused;
        refusal->handed =
            (uint32_t)load_relaxed(&container_of(refusal, struct channel, refusal)->handed.count);
    }
    counter_add(&queue->refusals[load_relaxed(&channel->poller_index)], 1);
    queue->wants_room = queue->notifies_room;
    queue->is_tight |= queue->wants_room;
    share->refused |= is_capped;
    queue->table_refused |= !is_capped;
    if (queue->wants_room && needs_credit)
        ask_for_credit(queue, refused.channel, share);
}

bool queue_make_room(struct peal_queue *queue, uint64_t channel_id, uint32_t kind)
{
    const struct channel *channel = channel_at(queue->set, channel_id);
    struct share *share = &queue->shares[id_index(channel_id)];

    if (find_room(queue, share, kind, credits_for(channel, kind)))
        return true;
    collect_finished(queue, channel_id);

    const uint32_t credits = credits_for(channel, kind);
    if (find_room(queue, share, kind, credits))
        return true;

    const bool is_capped = share->used[kind == PEAL_RECEIVE] >= queue->channel_cap;
    note_refusal(queue, (struct refusal){channel_id, kind, .alike = 1, .all = 1}, is_capped,
                 queue->reserve && credits == 0 && share->used[0] == 0);
    error_set(is_capped ? "the channel has its whole share of the queue: reap, or raise channel_cap"
                        : "the queue is full: reap, or raise its depth");
    return false;
}

/* Until the queue has collected, a bounce buffer whose send is over may look busy, so none is added. */
static int try_to_stage(struct peal_queue *queue, struct record *record, bool has_credit, bool has_collected)
{
    struct copy_space *space = &queue->copy_space;

    if (unlikely(!copy_space_holds(space, record->length)))
        return has_bounce_buffer(queue, record->channel) ? bounce_stage(queue, record, has_collected)
                                                         : -ENOBUFS;

    uint8_t *bytes = copy_space_find(space, id_index(record->channel), record->length, has_credit);
    if (unlikely(!bytes))
        return -ENOBUFS;
    copy_space_take(space, bytes, record);
    return 0;
}

int queue_stage(struct peal_queue *queue, struct record *record)
{
    const struct channel *channel = channel_at(queue->set, record->channel);
    int result = try_to_stage(queue, record, channel_credits(channel) > 0, false);

    if (likely(result != -ENOBUFS))
        return result;
    collect_finished(queue, record->channel);

    const bool has_credit = channel_credits(channel) > 0;
    if ((result = try_to_stage(queue, record, has_credit, true)) != -ENOBUFS)
        return result;
    note_refusal(queue,
                 (struct refusal){record->channel, PEAL_SEND, .alike = 1, .all = 1,
                                  .copy_bytes = (uint32_t)record->length},
                 false, !has_credit);
    error_set(
        copy_space_holds(&queue->copy_space, record->length)
            ? "the channel has its whole share of the queue's copy space: reap, or raise the queue's depth"
            : "the channel has its whole share of the queue's bounce buffers: reap");
    return -ENOBUFS;
}

void queue_take_back(struct peal_queue *queue, struct record *record)
{
    struct share *share = &queue->shares[id_index(record->channel)];

    record_push(queue->borrowed > 0 ? &queue->reserve : &queue->free, record);
    queue->borrowed -= queue->borrowed > 0;
    queue->is_tight = queue->wants_room || queue->borrowed > 0;
    if (!queue->wants_room || (!share->refused && !queue->table_refused))
        return;
    /* Other channels may have been refused too, so `wants_room` stays. */
    share->refused = false;
    tell_of_room(queue);
}
