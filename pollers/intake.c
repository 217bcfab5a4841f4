/* The rarer turns of intake. Runs on the poller. */
#include "pollers/intake.h"

void intake_no_channel(struct poller *poller, struct request *request)
{
    /* The channel's earlier requests have all completed, so this one is in order. */
    if (request->route == ROUTE_HANDLER)
        request->route = ROUTE_LOCAL;
    request_deliver(poller, request, outcome_of_failure(-ECANCELED, request, false));
}

/* If the channel went on, a later send could tell the peer of a write that was never made. */
void intake_stale(struct channel *channel, struct request *request)
{
    request_doom(request, -ESTALE);
    fifo_push(request->work.kind == WORK_RECEIVE ? &channel->receive_backlog : &channel->backlog,
              &request->node);
    channel_fail(channel, -ESTALE);
}

bool intake_list(struct poller *poller, const struct channel *channel, struct request *request,
                 union gather_entry *list, uint32_t count)
{
    request->work.segments = &list->segment;
    for (uint32_t i = 0; i < count; i++) {
        const struct peal_slice slice = list[i].slice;
        if (slice.length == 0)
            continue;
        if (!intake_slice(poller, channel, slice, &list[request->work.segment_count].segment))
            return false;
        request->work.segment_count++;
    }
    return true;
}
