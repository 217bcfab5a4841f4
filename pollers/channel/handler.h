/* Calls a channel's handler, on its poller. That happens only between events, so no channel is half-way
 * through a change. */
#ifndef PEAL_POLLERS_CHANNEL_HANDLER_H
#define PEAL_POLLERS_CHANNEL_HANDLER_H

#include "pollers/queue/queue.h"

INLINE void call_handler(struct poller *poller, const struct channel *channel,
                         const struct peal_completion *completion)
{
    if (poller->pass_ticks == 0)
        poller->pass_ticks = ticks_now();
    poller->in_handler = poller->has_called = true;
    channel->handler(poller->local, completion, channel->context);
    poller->in_handler = false;
}

/* A message, or another event. It goes back to its channel unless the handler keeps it. */
INLINE void handle_event(struct poller *poller, struct channel *channel, struct request *request,
                         struct outcome outcome)
{
    struct peal_completion completion;

    completion_fill(poller->local, &completion, request, outcome);
    poller->handling = request;
    call_handler(poller, channel, &completion);
    if (likely(poller->handling))
        channel_take_back(poller, channel, request);
    poller->handling = NULL;
}

/* Its record is freed first, so that the handler has room to submit the next. */
INLINE void handle_completion(struct poller *poller, const struct channel *channel, struct request *request,
                              struct outcome outcome)
{
    const uint8_t state = request->record.state;
    struct peal_completion completion;

    completion_fill(poller->local, &completion, request, outcome);
    record_free(poller->local, &request->record);
    if (state == RECORD_PENDING || (state == RECORD_QUIET && outcome.status < 0))
        call_handler(poller, channel, &completion);
}

#endif
