/* peal's plays with sends on shm. The handlers run on the poller, and the rest on a turn's threads. */
#include "perf/bench/shm/end.h"
#include "perf/bench/shm/plays.h"

#include <errno.h>

struct caller {
    struct end end;
    struct peal_completion reply;
};

/* `message` lies in the end's mail. */
TIGHT int64_t submit(const struct end *end, struct peal_queue *queue, struct peal_channel channel,
                     const char *message, uint32_t flags)
{
    if (!end->sends_slices)
        return peal_send_copy(queue, channel, message, end->mail.bytes, 0, flags);
    const struct peal_slice slice = {end->region, (uint64_t)(message - end->mail.inbox), end->mail.bytes};

    return peal_send(queue, channel, slice, 0, flags);
}

/* Copies a message out, and says whether the event was one. */
TIGHT bool copy_out(const struct end *end, const struct peal_completion *event)
{
    if (event->kind == PEAL_MESSAGE)
        mail_copy_out(&end->mail, event->data, event->length);
    else if (event->kind != PEAL_SEND || event->status != 0)
        turn_fail(end->turn, "no message came: %s", peal_status_text(event->status));
    return event->kind == PEAL_MESSAGE;
}

TIGHT void consume(struct peal_queue *queue, const struct peal_completion *event, void *context)
{
    struct end *end = context;

    (void)queue;
    if (copy_out(end, event))
        tally_take_inbox(&end->tally, &end->mail);
}

/* The inbox can be sent as a slice: the next message comes only once the echo has arrived. */
TIGHT void echo(struct peal_queue *queue, const struct peal_completion *event, void *context)
{
    struct end *end = context;

    if (!copy_out(end, event))
        return;
    end_check(end, submit(end, queue, event->channel, end->mail.inbox, end->send_flags));
    tally_take_inbox(&end->tally, &end->mail);
}

/* An echo leaves before its message's buffer goes back, as from a handler. */
TIGHT void echo_from_queue(void *state)
{
    struct end *end = state;
    struct peal_completion event;

    if (end_check(end, peal_reap(end->queue, &event, 1, end->timeout_ns)) == 0)
        return;
    echo(end->queue, &event, end);
    peal_flush(end->queue);
    peal_release(end->queue, &event);
}

TIGHT void consume_from_queue(void *state)
{
    struct end *end = state;
    struct peal_completion events[REAP_CAPACITY];
    const int64_t count = end_check(end, peal_reap(end->queue, events, REAP_CAPACITY, end->timeout_ns));

    for (int64_t i = 0; i < count; i++) {
        consume(end->queue, &events[i], end);
        peal_release(end->queue, &events[i]);
    }
}

TIGHT void respond(struct turn *turn, peal_handler *handler, void (*from_queue)(void *state))
{
    const bool has_queue = turn->contender->receivers == BOTH_QUEUES;
    struct end end;

    end_open_direct(&end, turn, has_queue ? NULL : handler);
    if (has_queue)
        take_all(turn, &end.tally, from_queue, &end);
    else
        take_all(turn, &end.tally, end_serve, &end);
}

static void echo_directly(struct turn *turn)
{
    respond(turn, echo, echo_from_queue);
}

static void consume_directly(struct turn *turn)
{
    respond(turn, consume, consume_from_queue);
}

TIGHT void send_call(struct end *end)
{
    end_check(end,
              submit(end, end->queue, end->channel, mail_write(&end->mail, 0, end->sent++), end->send_flags));
    peal_flush(end->queue);
}

/* The last reply's buffer goes back while this message is on its way, as UCP's receive is posted. */
TIGHT void call(void *state)
{
    struct caller *caller = state;
    struct end *end = &caller->end;

    send_call(end);
    if (end->sent > 1)
        peal_release(end->queue, &caller->reply);
    while (end->tally.count < end->sent) {
        if (end_check(end, peal_reap(end->queue, &caller->reply, 1, end->timeout_ns)) > 0)
            consume(end->queue, &caller->reply, end);
    }
}

/* A handler's work does not end a wait, so this caller has to poll. */
TIGHT void call_into_handler(void *state)
{
    struct end *end = state;

    send_call(end);
    while (end->tally.count < end->sent)
        end_check(end, peal_reap(end->queue, NULL, 0, 0));
}

static void call_directly(struct turn *turn)
{
    const bool has_handler = turn->contender->receivers == BOTH_HANDLERS;
    struct caller caller;

    end_open_direct(&caller.end, turn, has_handler ? consume : NULL);
    if (has_handler)
        time_round_trips(turn, call_into_handler, &caller.end);
    else
        time_round_trips(turn, call, &caller);
    tally_check(turn, &caller.end.tally);
    finish_sending(turn, caller.end.sent, NULL, NULL);
}

static void call_through_rings(struct turn *turn)
{
    static struct end far;
    struct caller caller;

    end_open_ring_mode(&caller.end, &far, turn, echo);
    time_round_trips(turn, call, &caller);
    tally_check(turn, &caller.end.tally);
}

/* In a stream only every BATCH-th slice has a completion, which stands for those before it. */
static void step_poller(void *state)
{
    struct end *end = state;
    struct peal_completion completion;

    if (end_check(end, peal_reap(end->queue, &completion, 1, 0)) == 0)
        return;
    if (completion.status != 0)
        turn_fail(end->turn, "a send failed: %s", peal_status_text(completion.status));
    end->completed += BATCH;
}

/* A slice must not change until it has been sent, so slices take turns in the outbox. */
TIGHT int64_t submit_next(struct end *end)
{
    if (!end->sends_slices)
        return submit(end, end->queue, end->channel, mail_write(&end->mail, 0, end->sent), PEAL_QUIET);
    if (end->sent - end->completed == OUTBOX_SLOTS)
        return -EAGAIN;
    return submit(end, end->queue, end->channel, mail_write(&end->mail, end->sent % OUTBOX_SLOTS, end->sent),
                  (end->sent + 1) % BATCH ? PEAL_QUIET : 0);
}

TIGHT uint64_t send_batch(struct end *end, unsigned batch)
{
    for (unsigned i = 0; i < batch; i++, end->sent++) {
        int64_t result;

        while ((result = submit_next(end)) == -EAGAIN)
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

    end_open_direct(&end, turn, NULL);
    if (turn->contender->batch == BATCH)
        time_stream(turn, send_many, &end);
    else
        time_stream(turn, send_one, &end);
    finish_sending(turn, end.sent, step_poller, &end);
}

const struct play direct_echo = {call_directly, echo_directly};
const struct play direct_sends = {send_directly, consume_directly};
const struct play ring_mode_echo = {call_through_rings, NULL};
