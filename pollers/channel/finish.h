/* Sends a finished request on its way to the application. Runs on the poller, and calls no handler. */
#ifndef PEAL_POLLERS_CHANNEL_FINISH_H
#define PEAL_POLLERS_CHANNEL_FINISH_H

#include <errno.h>

#include "pollers/queue/queue.h"

INLINE void port_touch(struct poller *poller, struct port *port)
{
    if (!port->is_unpublished) {
        port->is_unpublished = true;
        fifo_push(&poller->unpublished, &port->unpublished_node);
    }
}

INLINE bool port_has_room(struct port *port)
{
    return likely(!port->overflow.first) && ring_has_room(&port->notice_writer);
}

INLINE struct notice *port_notify(struct poller *poller, struct port *port, struct record *record,
                                  struct outcome outcome)
{
    struct notice *notice = ring_claim_early(&port->notice_writer);

    port_touch(poller, port);
    port->run = NULL;
    notice->record = record;
    notice->outcome = outcome;
    return notice;
}

INLINE void request_deliver(struct poller *poller, struct request *request, struct outcome outcome)
{
    if (request->route == ROUTE_LOCAL) {
        record_complete(poller->local, request->record, outcome);
    } else if (request->route == ROUTE_HANDLER) {
        request->outcome = outcome;
        fifo_push(&poller->calls, &request->node);
    } else if (likely(port_has_room(request->port))) {
        port_notify(poller, request->port, request->record, outcome);
    } else {
        /* A thread that has stopped reaping holds up nobody else. */
        request->outcome = outcome;
        fifo_push(&request->port->overflow, &request->node);
    }
}

/* For requests with duties, and the channel's own. */
void request_finish_slowly(struct poller *poller, struct channel *channel, struct request *request,
                           struct outcome outcome);

INLINE void request_finish(struct poller *poller, struct channel *channel, struct request *request,
                           struct outcome outcome)
{
    if (likely(request->duties == 0 && request->route <= ROUTE_HANDLER))
        request_deliver(poller, request, outcome);
    else
        request_finish_slowly(poller, channel, request, outcome);
}

RARE void request_fail(struct channel *channel, struct request *request, struct outcome outcome);

/* What follows from there being room in the send queue, or nothing in it. */
INLINE void after_retiring(struct poller *poller, struct channel *channel)
{
    if (unlikely(channel->backlog.first || channel->credit_waits)) {
        channel->credit_waits = false;
        channel_activate(poller, channel);
    }
    if (unlikely(channel->phase > PHASE_RUNNING))
        channel_advance(channel);
}

/* In finish.c. One CQE finishes every send before `end`. */
void retire_sends(struct poller *poller, struct channel *channel, uint32_t end);

INLINE struct outcome outcome_of_failure(int16_t status, const struct request *request, bool posted)
{
    const uint16_t fate = posted ? PEAL_MAY_ARRIVE : PEAL_NEVER_SENT;

    return (struct outcome){.status = status, .flags = request->work.kind == WORK_RECEIVE ? 0 : fate};
}

/* Marks a request that is not posted to fail with `status`, and not with -ECANCELED. */
INLINE void request_doom(struct request *request, int16_t status)
{
    request->duties |= DUTY_DOOMED;
    request->outcome = outcome_of_failure(status, request, false);
}

#endif
