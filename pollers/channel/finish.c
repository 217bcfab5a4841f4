/* What a request must do before the application may hear that it is over. Runs on the poller. */
#include "pollers/channel/finish.h"

#include <endian.h>

#include "pollers/channel/split.h"
#include "pollers/channel/trace.h"

static void take_result(const struct channel *channel, const struct request *request, struct outcome *outcome)
{
    uint64_t *words = (uint64_t *)(void *)request->payload;
    const size_t count = request->work.length / sizeof *words;

    if (count > 1) {
        outcome->flags |= OUTCOME_WIDE;
        for (size_t i = 0; i < count && channel->qp.provider->wide_results_big_endian; i++)
            words[i] = be64toh(words[i]);
    }
    outcome->value = words[0];
}

void request_finish_slowly(struct poller *poller, struct channel *channel, struct request *request,
                           struct outcome outcome)
{
    if (request->route == ROUTE_CREDIT) {
        channel->credit_in_flight = false;
        return;
    }
    if (unlikely(request->duties & DUTY_DOOMED) && outcome.status == -ECANCELED) {
        outcome.status = request->outcome.status;
        if (request->outcome.flags & PEAL_MAY_ARRIVE)
            outcome.flags = PEAL_MAY_ARRIVE;
    }
    if (request->route == ROUTE_PIECE && !(request = split_piece_done(channel, &outcome)))
        return;

    if (request->duties & DUTY_REGIONS)
        for (uint32_t i = 0; i < request->work.sge_count; i++)
            region_drop(&poller->holds, request->work.sges[i].region);
    if (request->duties & DUTY_RESULT && outcome.status == 0)
        take_result(channel, request, &outcome);
    if (unlikely(request->duties & DUTY_TRACE))
        outcome.flags |= trace_finished(channel, request, outcome.status);
    request_deliver(poller, request, outcome);
}

void request_fail(struct channel *channel, struct request *request, struct outcome outcome)
{
    const bool ends_operation = request->route == ROUTE_PIECE
                                    ? channel->split_bytes == channel->splitting->work.length
                                    : request->route != ROUTE_CREDIT;

    counter_add(&channel->poller->counters.errors, ends_operation);
    request_finish(channel->poller, channel, request, outcome);
}

/* Caches the plain requests of the poller's own queue from `counter` on. Returns where it stopped. */
INLINE uint32_t cache_successes(struct peal_queue *local, const struct work_queue *sends, uint32_t counter,
                                uint32_t end)
{
    const struct work_queue ring = *sends;
    struct list *last = local->cache.previous;

    do {
        const struct request *request = request_of(work_at(&ring, counter));
        struct record *record = request->record;
        if (request->route != ROUTE_LOCAL || request->duties != 0 || record->state != RECORD_PENDING)
            break;
        record->completion.immediate = 0;
        record->completion.status = 0;
        record->completion.flags = 0;
        record->completion.value = 0;
        record->state = RECORD_CACHED;
        record->node.previous = last;
        last = last->next = &record->node;
    } while (++counter != end);
    last->next = &local->cache;
    local->cache.previous = last;
    return counter;
}

void retire_sends(struct poller *poller, struct channel *channel, uint32_t end)
{
    struct work_queue *sends = &channel->qp.sends;
    uint32_t counter = cache_successes(poller->local, sends, sends->retired, end);

    for (sends->retired = end; counter != end; counter++)
        request_finish(poller, channel, request_of(work_at(sends, counter)), (struct outcome){0});
    after_retiring(poller, channel);
}
