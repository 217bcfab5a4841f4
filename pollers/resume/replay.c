/*
 * Decides what becomes of the operations that were in flight on a lost connection. Runs on the poller.
 *
 * A connection keeps order, so the peer has taken all that came before the last message, or atomic, in its
 * tally. Those operations are *skipped*: they are not posted again, and complete in their turn. So is an
 * atomic that a NIC may have applied. A read is always repeated, and so is all that follows the tally.
 */
#include "pollers/channel/finish.h"

/* Whether the peer's tally counts an operation among its atomics. */
static bool is_counted_atomic(const struct channel *channel, const struct op *op)
{
    return op_is_atomic(op->kind) && channel->connection.provider->cpu_moves_bytes;
}

/* Should the channel end before the request is over, its failure says PEAL_MAY_ARRIVE. */
static void mark_sent(struct request *request)
{
    request->duties |= DUTY_DOOMED;
    request->outcome = outcome_of_failure(-ECANCELED, true);
}

/* Returns what goes back to the backlog for a request, or NULL. A split operation starts over. */
static struct request *unwrap(struct channel *channel, struct request *request, bool is_sent)
{
    if (request->route == ROUTE_CREDIT) {
        channel->credit_in_flight = false;
        return NULL;
    }
    if (request->duties & DUTY_AWAITS_PEER)
        request_count_waiting(channel->poller, request, -1);
    request->duties &= (uint8_t)~DUTY_AWAITS_PEER;

    struct request *whole = request->route == ROUTE_PIECE ? request->whole : request;
    if (is_sent)
        mark_sent(whole);
    if (whole->op.flags & OP_COPIED)
        point_at_payload(channel, whole);
    return whole == request || request->op.flags & OP_LAST ? whole : NULL;
}

static void take_back(struct channel *channel, struct fifo *backlog, struct request *request)
{
    if (request) {
        channel_count_backlog(channel, request, 1);
        fifo_push(backlog, &request->node);
    }
}

bool replay_gather(struct channel *channel)
{
    struct connection *connection = &channel->connection;
    struct send_queue *sends = &connection->sends;
    struct outage *outage = channel->outage;
    struct fifo backlog = {0};

    outage->messages_confirmed = load_relaxed(&outage->earlier_messages) +
                                 load_relaxed(&channel->credits_used) - COUNTER_ORIGIN - channel->forfeited;
    outage->doubtful = 0;
    while (sends->retired != sends->queued) {
        const bool is_sent = (int32_t)(sends->posted - sends->retired) > 0;
        struct request *request = unwrap(channel, channel_pop_send(channel), is_sent);
        if (request) {
            outage->messages_confirmed -= op_uses_receive(&request->op);
            outage->atomics_sent -= is_counted_atomic(channel, &request->op);
            outage->doubtful += is_sent;
        }
        take_back(channel, &backlog, request);
    }
    if (channel->backlog.first && request_in(channel->backlog.first)->route == ROUTE_PIECE)
        take_back(channel, &backlog, unwrap(channel, channel_pop_backlog(channel), connection->is_midway));
    else if (connection->is_midway)
        mark_sent(request_in(channel->backlog.first));
    for (struct fifo_node *node; (node = fifo_pop(&channel->backlog));)
        fifo_push(&backlog, node);
    channel->backlog = backlog;

    const bool has_sent = outage->doubtful > 0 || connection->is_midway || channel->split_bytes > 0;
    *sends = (struct send_queue){COUNTER_ORIGIN, COUNTER_ORIGIN, COUNTER_ORIGIN};
    channel_update_room(channel);
    connection->is_midway = channel->has_told_length = false;
    channel->split_bytes = 0;
    channel->pieces_over = channel->pieces_made;
    return has_sent;
}

/* It is irregular from now on, so that it waits at the head of the backlog for replay_finish_skipped(). */
static void skip(struct request *request)
{
    request->op.kind = OP_NOP;
    request->op.flags = (uint16_t)((request->op.flags & ~OP_IMMEDIATE) | OP_UNREADY);
}

bool replay_heed_tally(struct channel *channel)
{
    struct outage *outage = channel->outage;
    const struct tally *peers = &outage->peers;
    uint32_t messages = peers->messages - outage->messages_confirmed;
    struct fifo_node *node = channel->backlog.first;

    if (peers->atomics - outage->atomics_sent > RESULTS_KEPT)
        return false;
    for (; outage->doubtful > 0; outage->doubtful--, node = node->next) {
        struct request *request = request_in(node);
        const struct op *op = &request->op;
        const bool is_taken = messages > 0 || outage->atomics_sent != peers->atomics;

        if (op_uses_receive(op) && is_taken && messages-- == 0)
            return false;
        if (is_counted_atomic(channel, op) && is_taken) {
            if (outage->atomics_sent == peers->atomics)
                return false;
            memcpy(op->local.address, peers->results[outage->atomics_sent++ % RESULTS_KEPT], op->length);
        } else if (op_is_atomic(op->kind) && !is_counted_atomic(channel, op)) {
            request->outcome.status = -ENOLINK;
        } else if (!is_taken || op->kind == OP_READ) {
            continue;
        }
        skip(request);
    }
    return messages == 0 && outage->atomics_sent == peers->atomics;
}

void replay_finish_skipped(struct channel *channel)
{
    struct request *request = channel_pop_backlog(channel);

    if (request->outcome.status == -ENOLINK)
        request_fail(channel, request, request->outcome);
    else
        request_finish(channel, request, (struct outcome){0});
}
