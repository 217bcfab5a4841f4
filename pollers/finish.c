/* What a request must do before the application may hear that it is over. Runs on the poller. */
#include "pollers/finish.h"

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
    if (request->route == ROUTE_PIECE && !(request = channel_piece_done(channel, &outcome)))
        return;

    if (request->duties & DUTY_REGIONS)
        for (uint32_t i = 0; i < request->work.segment_count; i++)
            region_drop(&poller->holds, request->work.segments[i].region);
    if (request->duties & DUTY_RESULT && outcome.status == 0)
        memcpy(&outcome.value, request->payload, sizeof outcome.value);
    request_deliver(poller, request, outcome);
}
