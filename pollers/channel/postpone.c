/*
 * Lets a handler leave a message for later. The channel's further events wait behind it in the buffers that
 * they came in, so its peer runs out of credits. Runs on the poller.
 */
#include "pollers/channel/finish.h"
#include "pollers/channel/handler.h"
#include "pollers/state/subscription.h"
#include "verbs/base/error.h"

int peal_postpone(struct peal_queue *local, const struct peal_completion *message)
{
    struct record *record = queue_handled(local, message);

    if (unlikely(!record) && subscription_postpone(local, message))
        return 0;
    if (unlikely(!record))
        return refuse(EINVAL, "only the message that a handler is being called with can be postponed, and "
                              "not once it is kept or released");
    if (unlikely(local->local->stopping))
        return refuse(ENOTCONN, "the runtime is closing, so there is no later for this message");

    struct request *request = request_with(record);
    struct channel *channel = channel_at(local->set, record->channel);
    local->local->handling = NULL;
    if (channel->refusal.handed != (uint32_t)load_relaxed(&channel->handed.count))
        channel->refusal.channel = 0; /* that refusal was for an earlier message */
    request->outcome = (struct outcome){message->length, message->immediate, 0, message->flags};
    fifo_push(&channel->postponed, &request->node);
    channel->straight_route = ROUTE_RING;
    channel_add_stalls(channel, STALL_ROOM);
    return 0;
}

bool channel_end_postponing(struct channel *channel)
{
    struct poller *poller = channel->poller;
    struct fifo *postponed = &channel->postponed;

    if (channel->refusal.channel && !queue_would_accept(poller->local, &channel->refusal))
        return false;
    channel->refusal.channel = 0;
    /* They go first in `calls`, which may hold later events of this channel. */
    postponed->last->next = poller->calls.first;
    if (!poller->calls.first)
        poller->calls.last = postponed->last;
    poller->calls.first = fifo_take_all(postponed);
    if (channel->phase != PHASE_PREPARED)
        channel->straight_route = ROUTE_HANDLER;
    return true;
}
