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

/* An outcome, given that what came before it has failed, or would fail, with `earlier`. */
static struct outcome outcome_after(struct outcome earlier, struct outcome outcome)
{
    if (outcome.status == -ECANCELED)
        outcome.status = earlier.status;
    if (outcome.status < 0 && earlier.flags & PEAL_MAY_ARRIVE)
        outcome.flags = PEAL_MAY_ARRIVE;
    return outcome;
}

static struct outcome heed_doom(const struct request *request, struct outcome outcome)
{
    return unlikely(request->duties & DUTY_DOOMED) ? outcome_after(request->outcome, outcome) : outcome;
}

/* As heed_doom(), for a request that is over. One that an outage has caught is doomed, so this is progress.
 */
INLINE struct outcome settle_doom(const struct channel *channel, const struct request *request,
                                  struct outcome outcome)
{
    if (likely(!(request->duties & DUTY_DOOMED)))
        return outcome;
    if (channel->outage)
        channel->outage->setbacks = 0;
    return outcome_after(request->outcome, outcome);
}

/* How an operation fails if its channel ends after a piece or a part that had this outcome. */
static struct outcome outcome_if_cut_short(struct outcome outcome)
{
    return outcome.status < 0 ? outcome : outcome_of_failure(-ECANCELED, true);
}

struct outcome outcome_of_part(const struct request *part, struct outcome outcome)
{
    struct outcome *earlier = &part->extras->last_part->earlier_parts;

    if (part->op.flags & OP_LAST)
        return outcome_after(*earlier, outcome);
    *earlier = outcome_after(*earlier, outcome_if_cut_short(outcome));
    return (struct outcome){0};
}

INLINE void drop_regions(const struct poller *poller, const struct request *request)
{
    if (request->duties & DUTY_REGIONS)
        for (uint32_t i = 0; i < request->op.sge_count; i++)
            region_drop(&poller->holds, op_sges(&request->op)[i].region);
}

/* A piece is over. Returns the whole request if that is now over too, with `outcome` made right for it. */
static struct request *finish_piece(struct channel *channel, const struct request *piece,
                                    struct outcome *outcome)
{
    struct request *whole = piece->whole;

    channel->pieces_over++;
    drop_regions(channel->poller, piece);
    whole->timestamp_ns = piece->timestamp_ns;
    if (piece->op.flags & OP_LAST) {
        *outcome = settle_doom(channel, whole, *outcome);
        return whole;
    }
    whole->outcome = heed_doom(whole, outcome_if_cut_short(*outcome));
    whole->duties |= DUTY_DOOMED;
    return NULL;
}

void request_finish(struct channel *channel, struct request *request, struct outcome outcome)
{
    struct poller *poller = channel->poller;

    if (request->route == ROUTE_CREDIT && request != &channel->credit) {
        channel->quiet_credits--;
        channel->pieces_over++;
        return;
    }
    if (request->route == ROUTE_CREDIT) {
        poller->nops -= channel->credit_is_nop;
        channel->credit_in_flight = channel->credit_is_nop = false;
        if (outcome.status == 0)
            channel_take_proof(channel);
        return;
    }
    outcome = settle_doom(channel, request, outcome);
    if (request->route == ROUTE_PIECE && !(request = finish_piece(channel, request, &outcome)))
        return;
    if (unlikely(request->route == ROUTE_RAIL)) {
        rail_take_back(channel, outcome.status);
        return;
    }

    drop_regions(poller, request);
    if (unlikely(request->duties & DUTY_PART))
        outcome = outcome_of_part(request, outcome);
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
    const bool ends_operation =
        request->route == ROUTE_PIECE ? request->op.flags & OP_LAST : request->route != ROUTE_CREDIT;

    if (request->duties & DUTY_CLOSES && channel->phase < PHASE_FINISHED) {
        struct windows *windows = connection_windows(&channel->connection);
        windows->unclosed[windows->unclosed_count++] = request->op.local.region;
        request->duties &= (uint8_t)~DUTY_REGIONS;
    }
    counter_add(&channel->poller->counters.errors, ends_operation && !channel->rail);
    request_finish(channel, request, outcome);
}

void channel_retire_any(struct channel *channel, uint32_t end)
{
    struct send_queue *sends = &channel->connection.sends;
    struct poller *poller = channel->poller;

    while (sends->retired != end) {
        struct request *request = channel_pop_send(channel);
        if (likely(request->route <= ROUTE_RING && request_settle(poller, request)))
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
