/* The rarer turns of intake. Runs on the poller. */
#include "pollers/intake.h"

#include <string.h>

void intake_no_channel(struct poller *poller, struct request *request)
{
    /* The channel's earlier requests have all completed, so this one is in order. */
    if (request->route == ROUTE_HANDLER)
        request->route = ROUTE_LOCAL;
    counter_add(&poller->counters.errors, 1);
    request_deliver(poller, request, outcome_of_failure(-ECANCELED, request, false));
}

/*
 * A credit update takes the provider's whole path, to the peer and back, and is seen by no application. A
 * plain verbs peer would not understand one.
 */
void intake_warm(struct poller *poller, struct channel *channel, struct request *request)
{
    if (channel->gives_credits && channel->phase == PHASE_RUNNING)
        channel_queue_credit(channel);
    channel_activate(poller, channel);
    request_deliver(poller, request, (struct outcome){0});
}

/* If the channel went on, a later send could tell the peer of a write that was never made. */
void intake_stale(struct channel *channel, struct request *request)
{
    request_doom(request, -ESTALE);
    fifo_push(request->work.kind == WORK_RECEIVE ? &channel->receive_backlog : &channel->backlog,
              &request->node);
    channel_fail(channel, -ESTALE);
}

/* Gives the request real segments if they all fit its list, as those of a send or a receive always do. */
static void resolve(struct poller *poller, const struct channel *channel, struct request *request)
{
    struct work *work = &request->work;
    struct sge sges[SGES_MAX];
    struct work resolved = {.sges = sges};

    split_gather(channel, request, 0, UINT64_MAX, SGES_MAX, &resolved);
    if (resolved.length < work->length) {
        work->flags |= WORK_SPREAD;
        return;
    }
    for (uint32_t i = 0; i < resolved.sge_count; i++)
        region_hold_again(&poller->holds, sges[i].region);
    for (uint32_t i = 0; i < work->sge_count; i++)
        region_drop(&poller->holds, work->sges[i].region);
    memcpy(work->sges, sges, resolved.sge_count * sizeof sges[0]);
    work->sge_count = resolved.sge_count;
    request->duties = DUTY_REGIONS;
}

bool intake_list(struct poller *poller, const struct channel *channel, struct request *request,
                 union gather_entry *list, uint32_t count)
{
    request->duties = DUTY_REGIONS | DUTY_UNRESOLVED;
    request->work.sges = &list->sge;
    request->work.sge_count = 0;
    for (uint32_t i = 0; i < count; i++) {
        const struct peal_slice slice = list[i].slice;
        if (slice.length == 0)
            continue;
        if (!region_hold(&poller->holds, slice.region.id))
            return false;
        list[request->work.sge_count++].sge =
            (struct sge){(uint8_t *)(uintptr_t)slice.offset, slice.length, 0, id_index(slice.region.id)};
    }
    resolve(poller, channel, request);
    return true;
}

void intake_locate(struct request *request)
{
    struct work *work = &request->work;

    split_locate(work);
    if (work->length > work->window->length - work->offset)
        work->flags |= WORK_SPREAD;
}
