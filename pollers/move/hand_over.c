/*
 * Hands a channel whose connection is at rest from one poller to another. The control thread sends each step,
 * repeats one that cannot be taken yet, and holds the channel's commands and events back meanwhile:
 *
 *     old poller     move_leave()     lets go of all but its submit rings; submitters now go to the new one
 *     control thread                  waits for the submits that had chosen the old poller by then
 *     old poller     move_collect()   has taken in the last of those
 *     new poller     move_arrive()    takes the backlog, then what the old poller has parked, then its own
 */
#include "pollers/channel/finish.h"
#include "pollers/poller/pass.h"
#include "pollers/poller/queue_table.h"

/* Makes no direct call, so a queue that has cached its calls posts nothing by itself. */
static const struct path path_between_pollers = {
    .calls = {submit_send_copy, submit_send, submit_write_copy, submit_write, submit_read}};

/* These two read what a queue's thread writes with plain stores. A value that is out of date does no harm. */
static OUT_OF_LINE __attribute__((no_sanitize("thread"))) bool peek_used(const volatile struct share *share)
{
    return share->used[0] > 0 || share->used[1] > 0;
}

static OUT_OF_LINE __attribute__((no_sanitize("thread"))) uint8_t
peek_state(const volatile struct record *record)
{
    return record->state;
}

bool move_concerns(const struct move *move, const struct peal_queue *queue)
{
    if (queue == move->queue)
        return true;
    if (queue == move->from->local)
        return move->has_local_routes;
    return queue_ring_pair(queue, move->from->index) && peek_used(&queue->shares[id_index(move->id)]);
}

static void answer(struct move *move, enum move_result result)
{
    move->result = result;
    move->message.run = move->when_answered;
    mailbox_post(move->from->set->control, &move->message);
}

/* Visits the operations that a channel at rest has taken in. `waits` is true for those in its backlog. */
static void visit_requests(struct move *move,
                           void (*visit)(struct move *move, struct request *request, bool waits))
{
    const struct channel *channel = move->channel;
    const struct receive_queue *receives = &channel->connection.receives;

    for (struct fifo_node *node = channel->backlog.first; node; node = node->next) {
        struct request *request = request_in(node);
        if (request->route == ROUTE_PIECE && request->op.flags & OP_LAST)
            visit(move, request->whole, false);
        if (request->route != ROUTE_MARKER)
            visit(move, request, true);
    }
    if (load_relaxed(&channel->buffer_count) > 0)
        return;
    for (uint32_t counter = receives->retired; counter != receives->queued; counter++)
        visit(move, request_of(*receive_at(receives, counter)), false);
    for (struct fifo_node *node = channel->receive_backlog.first; node; node = node->next)
        visit(move, request_in(node), false);
    for (struct fifo_node *node = channel->pool_share.idle.first; node; node = node->next)
        visit(move, request_in(node), false);
}

/* REGION BITS: set before the hold is dropped, or the entry is taken. Pairs with deregister.c. */
static void name_region(struct move *move, uint32_t slot)
{
    if (slot != 0)
        atomic_fetch_or_explicit(&move->region_bits, region_bit(slot), memory_order_relaxed);
}

static void drop_region(struct move *move, uint32_t slot)
{
    name_region(move, slot);
    region_drop(&move->from->holds, slot);
}

static void hold_region(struct move *move, uint32_t slot)
{
    region_hold_again(&move->to->holds, slot);
}

static void visit_regions(struct move *move, const struct request *request,
                          void (*visit)(struct move *move, uint32_t slot))
{
    for (uint32_t i = 0; request->duties & DUTY_REGIONS && i < request->op.sge_count; i++)
        visit(move, op_sges(&request->op)[i].region);
}

static void visit_windows(struct move *move, void (*visit)(struct move *move, uint32_t slot))
{
    const struct windows *windows = connection_windows(&move->channel->connection);

    for (uint32_t i = 0; windows && i < windows->count; i++)
        if (windows->all[i].rights)
            visit(move, windows->all[i].bytes.region);
}

static void note_region_awaits_reap(struct move *move, uint32_t slot)
{
    if (slot != 0)
        atomic_fetch_or_explicit(&move->bits_awaiting_reap, region_bit(slot), memory_order_relaxed);
}

static void note_request_awaits_reap(struct move *move, struct request *request, bool waits)
{
    (void)waits;
    visit_regions(move, request, note_region_awaits_reap);
}

static void give_route_up(struct move *move, struct request *request)
{
    move->has_local_routes |= request->route == ROUTE_LOCAL;
    if (request->route == ROUTE_HANDLER) {
        request->route = ROUTE_INHERITED;
        request->origin = move->from;
    }
}

static void give_request_up(struct move *move, struct request *request, bool waits)
{
    if (waits)
        request_count_waiting(move->from, request, -1);
    visit_regions(move, request, drop_region);
    give_route_up(move, request);
}

static void take_route_over(const struct move *move, struct request *request)
{
    if (request->route <= ROUTE_RING)
        request_route_to_queue(request, move->to,
                               request->route == ROUTE_RING ? request->ring_pair->queue : move->from->local);
}

static void take_request_over(struct move *move, struct request *request, bool waits)
{
    take_route_over(move, request);
    visit_regions(move, request, hold_region);
    if (waits)
        request_count_waiting(move->to, request, 1);
}

static bool names_channel(const struct fifo *requests, uint64_t id)
{
    for (struct fifo_node *node = requests->first; node; node = node->next)
        if (request_in(node)->record.channel == id)
            return true;
    return false;
}

/* Returns false while a completion of the channel waits for room in its ring. */
static bool note_published(const struct move *move)
{
    struct poller *poller = move->from;
    bool has_published_all = true;

    queue_table_enter(poller);
    poller_publish(poller);

    const struct queue_table *table = load_acquire(&poller->queue_table);
    for (uint32_t i = 0; table && i < table->count; i++) {
        struct ring_pair *pair = table->pairs[i];
        has_published_all &= !names_channel(&pair->finished, move->id);
        /* Pairs with the load in barrier_for(), which may be for another move. */
        store_release(&pair->published_at_move, pair->completion_writer.published);
    }
    queue_table_leave(poller);
    return has_published_all || move->is_hurried;
}

static void mark_posted_buffers(const struct receive_queue *receives, enum op_kind kind)
{
    for (uint32_t i = 0; i < receives->queued - receives->retired; i++)
        (receives->is_stack ? receives->ops[i] : *receive_at(receives, receives->retired + i))->kind =
            (uint8_t)kind;
}

static void mark_buffers_out(const struct channel *channel)
{
    if (load_relaxed(&channel->buffer_count) == 0)
        return;
    mark_posted_buffers(&channel->connection.receives, OP_SEND);
    move_mark_buffers_out(channel);
    mark_posted_buffers(&channel->connection.receives, OP_RECEIVE);
}

static void let_go(struct move *move)
{
    struct channel *channel = move->channel;
    struct connection *connection = &channel->connection;

    if (connection->provider->leave)
        connection->provider->leave(connection);
    if (channel->pool)
        pool_depart(channel);
    else
        mark_buffers_out(channel);
    if (channel->activity != ACTIVE_NOT)
        fifo_remove(&move->from->active, &channel->active_node);
    if (channel->stalls)
        fifo_remove(&move->from->stalled, &channel->stalled_node);
    channel->activity = ACTIVE_NOT;
    channel->stalls = 0;
    channel->pause = PAUSE_NONE;
    channel->destination = NULL;
    visit_requests(move, give_request_up);
    visit_windows(move, drop_region);
    if (channel->handler) {
        move->kept = channel->local_share->held;
        handed_reach(&channel->handed, channel->handed.released + move->kept);
        channel->local_share->held = 0;
    }

    move->path = channel->path;
    move->place = load_relaxed(&channel->place) & PLACE_BESIDE_POLLER;
    channel->path = &path_between_pollers;
    channel->move = move;
    store_relaxed(&channel->place, move->place | ~PLACE_BESIDE_POLLER);
    store_release(&channel->slot.live, move->id ^ LIVE_IS_MOVING);
    /* LEFT: whoever goes to the new poller finds the channel moving. Pairs with each load of the index. */
    store_release(&channel->poller_index, move->to->index);
}

void move_leave(struct mailbox_message *message)
{
    struct move *move = container_of(message, struct move, message);
    struct channel *channel = move->channel;
    struct poller *poller = move->from;

    flush_channels(poller);
    if (channel->phase >= PHASE_STOPPED) {
        answer(move, MOVE_ENDED);
    } else if (channel->connection.sends.retired != channel->connection.sends.queued ||
               names_channel(&poller->calls, move->id)) {
        answer(move, MOVE_NOT_YET);
    } else if ((channel->stalls & STALL_WATCHED && !poller_tell_of_credit(poller)) || !note_published(move)) {
        visit_requests(move, note_request_awaits_reap);
        answer(move, MOVE_NOT_YET);
    } else {
        store_relaxed(&move->bits_awaiting_reap, 0);
        let_go(move);
        answer(move, MOVE_DONE);
    }
}

void move_park(struct poller *poller, struct channel *channel, struct request *request)
{
    struct move *move = channel->move;
    const struct op *op = &request->op;

    for (uint32_t i = 0; i < op->sge_count; i++)
        name_region(move, id_index(op->sge_count == 1 ? op->slice.region.id
                                                      : request->extras->list[i].slice.region.id));
    if (request->route == ROUTE_LOCAL && poller->local->handler_mask)
        request->route = (uint8_t)channel->handlers_route;
    if (poller == move->from)
        give_route_up(move, request);
    fifo_push(poller == move->from ? &move->late : &move->early, &request->node);
}

void move_collect(struct mailbox_message *message)
{
    struct move *move = container_of(message, struct move, message);

    poller_drain_rings(move->from);
    queue_table_enter(move->from);

    const bool has_unflushed = untaken_find(move->from, HANDLE_CHANNEL_WITH_RECEIVES, move->id);
    queue_table_leave(move->from);
    answer(move, has_unflushed ? MOVE_NOT_YET : MOVE_DONE);
}

static struct outcome barrier_for(const struct move *move, const struct ring_pair *old)
{
    return (struct outcome){load_acquire(&old->published_at_move),
                            .immediate = move->from->index << 16 | move->to->index};
}

/* Has each queue take the old poller's completions before this one's. False if a ring is full. */
static bool write_barriers(const struct move *move)
{
    struct poller *poller = move->to;
    bool has_written_all = true;

    queue_table_enter(poller);

    const struct queue_table *table = load_acquire(&poller->queue_table);
    for (uint32_t i = 0; table && i < table->count; i++) {
        struct ring_pair *pair = table->pairs[i];
        const struct ring_pair *old = queue_ring_pair(pair->queue, move->from->index);
        if (!old || !move_concerns(move, pair->queue))
            continue;
        has_written_all &=
            write_completion(&pair->completion_writer, &pair->queue->barrier, barrier_for(move, old), NULL);
        poller_will_publish(poller, pair);
    }
    poller_publish(poller);
    queue_table_leave(poller);

    const struct ring_pair *own = queue_ring_pair(poller->local, move->from->index);
    if (own)
        queue_take_barrier(poller->local, barrier_for(move, own));
    return has_written_all || move->is_hurried;
}

static void take_events_over(const struct move *move)
{
    struct channel *channel = move->channel;

    for (uint32_t i = 0; move->queue && i < load_relaxed(&channel->buffer_count) + EVENT_SLOTS; i++)
        request_route_to_queue(&channel->requests[i], move->to, move->queue);
    if (move->queue && move->queue->local == move->to)
        channel->is_muted = channel_event(channel, EVENT_CLOSED_SLOT)->record.state == RECORD_ABANDONED;
    channel_choose_straight_route(channel);
    channel->local_share = &move->to->local->shares[id_index(move->id)];
    if (move->kept > 0)
        queue_hold(move->to->local, channel->local_share, move->kept);
    channel->refusal.channel = 0;
    channel_add_stalls(channel, channel->postponed.first ? STALL_ROOM : 0);
}

void move_arrive(struct mailbox_message *message)
{
    struct move *move = container_of(message, struct move, message);
    struct channel *channel = move->channel;
    struct poller *poller = move->to;

    if (!write_barriers(move)) {
        store_relaxed(&move->bits_awaiting_reap, load_relaxed(&move->region_bits));
        answer(move, MOVE_NOT_YET);
        return;
    }
    store_relaxed(&move->bits_awaiting_reap, 0);
    take_events_over(move);
    if (channel->pool)
        pool_arrive(channel);
    visit_requests(move, take_request_over);
    visit_windows(move, hold_region);
    channel->move = NULL;
    channel->path = move->path;
    store_release(&channel->place, poller->index << PLACE_POLLER_SHIFT | move->place);
    store_release(&channel->slot.live, move->id);
    if (channel->connection.provider->arrive)
        channel->connection.provider->arrive(&channel->connection);
    channel_activate(poller, channel);

    for (struct fifo_node *node; (node = fifo_pop(&move->late));) {
        take_route_over(move, request_in(node));
        channel_take(poller, move->id, request_in(node));
    }
    for (struct fifo_node *node; (node = fifo_pop(&move->early));)
        channel_take(poller, move->id, request_in(node));
    for (struct fifo_node *node; (node = fifo_pop(&move->returned));)
        move_take_back(poller, channel, request_in(node));
    channel_add_stalls(channel, pause_advance(channel) ? 0 : STALL_PAUSE);
    answer(move, MOVE_DONE);
}

static void take_back_by_mail(struct mailbox_message *message)
{
    struct request *request = container_of(message, struct request, message);

    channel_take_back(request->addressee, channel_at(request->addressee->set, request->record.channel),
                      request);
}

void request_return_by_mail(struct poller *poller, struct request *request)
{
    request->message.run = take_back_by_mail;
    request->addressee = poller;
    mailbox_post(&poller->mailbox, &request->message);
}

void move_take_back(struct poller *poller, struct channel *channel, struct request *request)
{
    /* Pairs with LEFT. */
    struct poller *owner = &poller->set->pollers[load_acquire(&channel->poller_index)];

    if (owner != poller) {
        request_return_by_mail(owner, request);
    } else if (channel_is_moving(channel, request->record.channel)) {
        fifo_push(&channel->move->returned, &request->node);
    } else if (request->op.kind == OP_NOP && channel->pool) {
        pool_take_stray_back(channel, request);
    } else if (request->op.kind == OP_NOP && channel_takes_plainly(channel)) {
        request->op.kind = OP_RECEIVE;
        channel_post_buffer(poller, channel, request);
    } else {
        channel_count_returned(channel, request);
    }
}

static void free_inherited(struct mailbox_message *message)
{
    struct request *request = container_of(message, struct request, message);

    record_free(request->origin->local, &request->record);
}

void move_call_handler(struct poller *poller, struct request *request)
{
    struct channel *channel = channel_at(poller->set, request->record.channel);
    const uint8_t state = peek_state(&request->record);
    struct peal_completion completion;

    if (state == RECORD_PENDING || (state == RECORD_QUIET && request->outcome.status < 0)) {
        completion_fill(poller->local, &completion, request, request->outcome);
        poller->handling = NULL;
        channel->handler(poller->local, &completion, channel->context);
        if (completion.kind == PEAL_RECEIVE && completion.status == 0 &&
            slot_is_live(&channel->slot, completion.channel.id))
            handed_add(&channel->handed, 1);
    }
    request->message.run = free_inherited;
    mailbox_post(&request->origin->mailbox, &request->message);
}
