/* peal's plays with 8-byte sends on shm. The handlers run on the poller, and the rest on a turn's threads. */
#include "perf/bench/own/end.h"
#include "perf/bench/own/plays.h"

#include <errno.h>

struct caller {
    struct end end;
    struct peal_completion reply;
};

static void echo(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    struct end *end = context;

    if (event->kind != PEAL_MESSAGE)
        return;
    end_check(end, peal_send_copy(local, event->channel, event->data, sizeof(uint64_t), 0, PEAL_QUIET));
    tally_take_bytes(&end->tally, event->data);
}

/* The last reply's buffer goes back while this message is on its way, as UCP's receive is posted. */
TIGHT void call(void *state)
{
    struct caller *caller = state;
    struct end *end = &caller->end;

    end_check(end, peal_send_copy(end->queue, end->channel, &end->sent, sizeof end->sent, 0, PEAL_QUIET));
    peal_flush(end->queue);
    if (end->sent++ > 0)
        peal_release(end->queue, &caller->reply);
    end_check(end, peal_reap(end->queue, &caller->reply, 1, PEAL_FOREVER));
    if (caller->reply.kind != PEAL_MESSAGE)
        turn_fail(end->turn, "no echo came: %s", peal_status_text(caller->reply.status));
    tally_take_bytes(&end->tally, caller->reply.data);
}

static void time_calls(struct caller *caller)
{
    time_round_trips(caller->end.turn, call, caller);
    tally_check(caller->end.turn, &caller->end.tally);
}

static void call_directly(struct turn *turn)
{
    struct caller caller;

    end_open_direct(&caller.end, turn, NULL, 0);
    time_calls(&caller);
    finish_sending(turn, caller.end.sent, NULL, NULL);
}

static void echo_directly(struct turn *turn)
{
    struct end end;

    end_open_direct(&end, turn, echo, 0);
    take_all(turn, &end.tally, end_serve, &end);
}

static void call_through_rings(struct turn *turn)
{
    static struct end far;
    struct caller caller;

    end_open_ring_mode(&caller.end, &far, turn, echo);
    time_calls(&caller);
}

static void consume(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    struct end *end = context;

    (void)local;
    if (event->kind == PEAL_MESSAGE)
        tally_take_bytes(&end->tally, event->data);
}

/* Sends are quiet, so any completion is a failure. */
static void step_poller(void *state)
{
    const struct end *end = state;
    struct peal_completion failure;

    if (end_check(end, peal_reap(end->queue, &failure, 1, 0)) > 0)
        turn_fail(end->turn, "a send failed: %s", peal_status_text(failure.status));
}

TIGHT uint64_t send_batch(struct end *end, unsigned batch)
{
    for (unsigned i = 0; i < batch; i++, end->sent++) {
        int64_t result;

        while ((result = peal_send_copy(end->queue, end->channel, &end->sent, sizeof end->sent, 0,
                                        PEAL_QUIET)) == -EAGAIN)
            step_poller(end);
        end_check(end, result);
    }
    peal_flush(end->queue);
    return batch;
}

TIGHT uint64_t send_one(void *state)
{
    return send_batch(state, 1);
}

TIGHT uint64_t send_many(void *state)
{
    return send_batch(state, BATCH);
}

static void send_directly(struct turn *turn)
{
    struct end end;

    end_open_direct(&end, turn, NULL, 0);
    if (turn->contender->batch == BATCH)
        time_stream(turn, send_many, &end);
    else
        time_stream(turn, send_one, &end);
    finish_sending(turn, end.sent, step_poller, &end);
}

static void consume_directly(struct turn *turn)
{
    struct end end;

    end_open_direct(&end, turn, consume, RING_ENTRIES);
    take_all(turn, &end.tally, end_serve, &end);
}

const struct play direct_echo = {call_directly, echo_directly};
const struct play direct_sends = {send_directly, consume_directly};
const struct play ring_mode_echo = {call_through_rings, NULL};
