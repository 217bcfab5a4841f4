/* peal's plays with sends on shm. The handlers run on the poller, and the rest on a turn's threads. */
#include "perf/bench/shm/drivers.h"
#include "perf/bench/shm/end.h"

#include <errno.h>

struct caller {
    struct end end;
    struct peal_completion reply;
};

/* `message` lies in the end's mail. */
static ALWAYS_INLINE int64_t submit(const struct end *end, struct peal_queue *queue,
                                    struct peal_channel channel, const char *message, uint32_t flags)
{
    if (!end->sends_slices)
        return peal_send_copy(queue, channel, message, end->buffers.bytes, 0, flags);
    const struct peal_slice slice = {end->region, (uint64_t)(message - end->buffers.inbox),
                                     end->buffers.bytes};

    return peal_send(queue, channel, slice, 0, flags);
}

/* Copies a message out, and says whether the event was one. */
static ALWAYS_INLINE bool copy_out(const struct end *end, const struct peal_completion *event)
{
    if (event->kind == PEAL_MESSAGE)
        buffers_copy_out(&end->buffers, event->data, event->length);
    else if (event->kind != PEAL_SEND || event->status != 0)
        trial_fail(end->trial, "no message came: %s", peal_status_text(event->status));
    return event->kind == PEAL_MESSAGE;
}

static ALWAYS_INLINE void consume(struct peal_queue *queue, const struct peal_completion *event,
                                  void *context)
{
    struct end *end = context;

    (void)queue;
    if (copy_out(end, event))
        sequence_take_inbox(&end->sequence, &end->buffers);
}

/* The inbox can be sent as a slice: the next message comes only once the echo has arrived. */
static ALWAYS_INLINE void echo(struct peal_queue *queue, const struct peal_completion *event, void *context)
{
    struct end *end = context;

    if (!copy_out(end, event))
        return;
    end_check(end, submit(end, queue, event->channel, end->buffers.inbox, end->send_flags));
    sequence_take_inbox(&end->sequence, &end->buffers);
}

/* An echo leaves before its message's buffer goes back, as from a handler. */
static ALWAYS_INLINE void echo_from_queue(void *state)
{
    struct end *end = state;
    struct peal_completion event;

    if (end_check(end, peal_reap(end->queue, &event, 1, end->timeout_ns)) == 0)
        return;
    echo(end->queue, &event, end);
    peal_flush(end->queue);
    peal_release(end->queue, &event);
}

static ALWAYS_INLINE void consume_from_queue(void *state)
{
    struct end *end = state;
    struct peal_completion events[REAP_CAPACITY];
    const int64_t count = end_check(end, peal_reap(end->queue, events, REAP_CAPACITY, end->timeout_ns));

    for (int64_t i = 0; i < count; i++) {
        consume(end->queue, &events[i], end);
        peal_release(end->queue, &events[i]);
    }
}

static ALWAYS_INLINE void respond(struct trial *trial, peal_handler *handler, void (*from_queue)(void *state))
{
    const bool has_queue = trial->contender->receivers == BOTH_QUEUES;
    struct end end;

    end_open_direct(&end, trial, has_queue ? NULL : handler);
    if (has_queue)
        receive_all(trial, &end.sequence, from_queue, &end);
    else
        receive_all(trial, &end.sequence, end_serve, &end);
}

static void echo_directly(struct trial *trial)
{
    respond(trial, echo, echo_from_queue);
}

static void consume_directly(struct trial *trial)
{
    respond(trial, consume, consume_from_queue);
}

static ALWAYS_INLINE void send_call(struct end *end)
{
    end_check(end, submit(end, end->queue, end->channel, buffers_write(&end->buffers, 0, end->sent++),
                          end->send_flags));
    peal_flush(end->queue);
}

/* The last reply's buffer goes back while this message is on its way, as UCP's receive is posted. */
static ALWAYS_INLINE void call(void *state)
{
    struct caller *caller = state;
    struct end *end = &caller->end;

    send_call(end);
    if (end->sent > 1)
        peal_release(end->queue, &caller->reply);
    while (end->sequence.count < end->sent) {
        if (end_check(end, peal_reap(end->queue, &caller->reply, 1, end->timeout_ns)) > 0)
            consume(end->queue, &caller->reply, end);
    }
}

/* A handler's work does not end a wait, so this caller has to poll. */
static ALWAYS_INLINE void call_into_handler(void *state)
{
    struct end *end = state;

    send_call(end);
    while (end->sequence.count < end->sent)
        end_check(end, peal_reap(end->queue, NULL, 0, 0));
}

static void call_directly(struct trial *trial)
{
    const bool has_handler = trial->contender->receivers == BOTH_HANDLERS;
    struct caller caller;

    end_open_direct(&caller.end, trial, has_handler ? consume : NULL);
    if (has_handler)
        time_round_trips(trial, call_into_handler, &caller.end);
    else
        time_round_trips(trial, call, &caller);
    sequence_check(trial, &caller.end.sequence);
    finish_sending(trial, caller.end.sent, NULL, NULL);
}

static void call_through_rings(struct trial *trial)
{
    static struct end far;
    struct caller caller;

    end_open_ring_mode(&caller.end, &far, trial, echo);
    time_round_trips(trial, call, &caller);
    sequence_check(trial, &caller.end.sequence);
}

/* In a stream only every BATCH-th slice has a completion, which stands for those before it. */
static void step_poller(void *state)
{
    struct end *end = state;
    struct peal_completion completion;

    if (end_check(end, peal_reap(end->queue, &completion, 1, 0)) == 0)
        return;
    if (completion.status != 0)
        trial_fail(end->trial, "a send failed: %s", peal_status_text(completion.status));
    end->completed += BATCH;
}

/* A slice must not change until it has been sent, so slices take turns in the outbox. */
static ALWAYS_INLINE int64_t submit_next(struct end *end)
{
    if (!end->sends_slices)
        return submit(end, end->queue, end->channel, buffers_write(&end->buffers, 0, end->sent), PEAL_QUIET);
    if (end->sent - end->completed == OUTBOX_SLOTS)
        return -EAGAIN;
    return submit(end, end->queue, end->channel,
                  buffers_write(&end->buffers, end->sent % OUTBOX_SLOTS, end->sent),
                  (end->sent + 1) % BATCH ? PEAL_QUIET : 0);
}

static ALWAYS_INLINE uint64_t send_batch(struct end *end, unsigned batch)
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

static ALWAYS_INLINE uint64_t send_one(void *state)
{
    return send_batch(state, 1);
}

static ALWAYS_INLINE uint64_t send_many(void *state)
{
    return send_batch(state, BATCH);
}

static void send_directly(struct trial *trial)
{
    struct end end;

    end_open_direct(&end, trial, NULL);
    if (trial->contender->batch == BATCH)
        time_stream(trial, send_many, &end);
    else
        time_stream(trial, send_one, &end);
    finish_sending(trial, end.sent, step_poller, &end);
}

const struct driver direct_echo = {call_directly, echo_directly};
const struct driver direct_sends = {send_directly, consume_directly};
const struct driver ring_mode_echo = {call_through_rings, NULL};
