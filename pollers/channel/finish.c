/* What a request must do before the application may hear that it is over. Runs on the poller. */
#include "pollers/channel/finish.h"

#include "pollers/channel/trace.h"

static void take_result(const struct channel *channel, const struct op *op, struct outcome *outcome)
{
    uint64_t *words = (uint64_t *)(void *)op->local.address;
    const size_t count = op->length / sizeof *words;

    if (count > 1) {
        outcome->flags |= OUTCOME_WIDE;
        for (size_t i = 0; i < count && channel->connection.provider->wide_results_big_endian; i++)
            words[i] = be64toh(words[i]);
    }
    outcome->value = words[0];
}

/* A piece of a split operation is over. Returns the whole request if that is now over too, with `outcome`
 * made right for it. */
static struct request *finish_piece(struct channel *channel, struct outcome *outcome)
{
    struct request *whole = channel->splitting;

    channel->has_piece = false;
    whole->timestamp_ns = channel->piece.timestamp_ns;
    if (outcome->status < 0 && channel->split_bytes > channel->piece.op.length)
        outcome->flags = PEAL_MAY_ARRIVE;
    if (channel->split_bytes == whole->op.length) {
        channel->split_bytes = 0;
        return whole;
    }
    /* Should the channel end before the next piece, this is how the whole request fails. */
    whole->duties |= DUTY_DOOMED;
    whole->outcome = outcome->status < 0 ? *outcome : outcome_of_failure(-ECANCELED, true);
    return NULL;
}

void request_finish(struct channel *channel, struct request *request, struct outcome outcome)
{
    struct poller *poller = channel->poller;

    if (request->route == ROUTE_CREDIT) {
        poller->nops -= channel->credit_is_nop;
        channel->credit_in_flight = channel->credit_is_nop = false;
        return;
    }
    if (unlikely(request->duties & DUTY_DOOMED) && outcome.status == -ECANCELED) {
        outcome.status = request->outcome.status;
        if (request->outcome.flags & PEAL_MAY_ARRIVE)
            outcome.flags = PEAL_MAY_ARRIVE;
    }
    if (request->route == ROUTE_PIECE && !(request = finish_piece(channel, &outcome)))
        return;

    if (request->duties & DUTY_REGIONS)
        for (uint32_t i = 0; i < request->op.sge_count; i++)
            region_drop(&poller->holds, op_sges(&request->op)[i].region);
    if (request->duties & DUTY_RESULT && outcome.status == 0)
        take_result(channel, &request->op, &outcome);
    if (request->duties & DUTY_AWAITS_PEER)
        request_count_waiting(poller, request, -1);
    if (unlikely(request->duties & DUTY_TRACE))
        outcome.flags |= trace_finished(channel, request, outcome.status);
    request_deliver(poller, request, outcome);
}

void request_fail(struct channel *channel, struct request *request, struct outcome outcome)
{
    const bool ends_operation = request->route == ROUTE_PIECE
                                    ? channel->split_bytes == channel->splitting->op.length
                                    : request->route != ROUTE_CREDIT;

    counter_add(&channel->poller->counters.errors, ends_operation);
    request_finish(channel, request, outcome);
}

void channel_retire_any(struct channel *channel, uint32_t end)
{
    struct send_queue *sends = &channel->connection.sends;
    struct poller *poller = channel->poller;

    while (sends->retired != end) {
        struct request *request = channel_pop_send(channel);
        if (likely(request->duties == 0 && request->route <= ROUTE_RING))
            request_deliver(poller, request, (struct outcome){0});
        else
            request_finish(channel, request, (struct outcome){0});
    }
    channel_update_room(channel);
    if (unlikely(channel->backlog.first || channel->credit_is_due))
        channel_activate(poller, channel);
    if (unlikely(channel->phase > PHASE_RUNNING))
        channel_advance(channel);
}
