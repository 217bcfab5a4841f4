/* peal's drivers with sends. The handlers run on the poller, and the rest on a trial's threads. */
#include "perf/bench/peal/end.h"

#include <errno.h>

/* `message` lies in the end's buffers. */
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
        die("no message came: %s", peal_status_text(event->status));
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
    must(submit(end, queue, event->channel, end->buffers.inbox, end->send_flags));
    sequence_take_inbox(&end->sequence, &end->buffers);
}

/* An echo leaves before its message's buffer goes back, as from a handler. */
static ALWAYS_INLINE void echo_from_queue(struct end *end)
{
    struct peal_completion event;

    if (must(peal_reap(end->queue, &event, 1, end->timeout_ns)) == 0)
        return;
    echo(end->queue, &event, end);
    peal_flush(end->queue);
    peal_release(end->queue, &event);
}

static ALWAYS_INLINE void consume_from_queue(struct end *end)
{
    struct peal_completion events[REAP_CAPACITY];
    const int64_t count = must(peal_reap(end->queue, events, REAP_CAPACITY, end->timeout_ns));

    for (int64_t i = 0; i < count; i++) {
        consume(end->queue, &events[i], end);
        peal_release(end->queue, &events[i]);
    }
}

static void respond_directly(void)
{
    const bool streams = trial.contender->batch, has_queue = trial.contender->receivers == BOTH_QUEUES;
    struct end end;

    end_open_direct(&end, has_queue ? NULL : streams ? consume : echo);
    if (!has_queue)
        RECEIVE_ALL(&end.sequence, end_serve(&end));
    else if (streams)
        RECEIVE_ALL(&end.sequence, consume_from_queue(&end));
    else
        RECEIVE_ALL(&end.sequence, echo_from_queue(&end));
}

static ALWAYS_INLINE void send_call(struct end *end)
{
    must(
        submit(end, end->queue, end->channel, buffers_write(&end->buffers, 0, end->sent++), end->send_flags));
    peal_flush(end->queue);
}

/* The last reply's buffer is released while this message is in flight, when UCP posts its receive. */
static ALWAYS_INLINE void call(struct end *end, struct peal_completion *reply)
{
    send_call(end);
    if (end->sent > 1)
        peal_release(end->queue, reply);
    while (end->sequence.count < end->sent) {
        if (must(peal_reap(end->queue, reply, 1, end->timeout_ns)) > 0)
            consume(end->queue, reply, end);
    }
}

/* A handler's work does not end a wait, so this caller has to poll. */
static ALWAYS_INLINE void call_into_handler(struct end *end)
{
    send_call(end);
    while (end->sequence.count < end->sent)
        must(peal_reap(end->queue, NULL, 0, 0));
}

static void call_directly(void)
{
    const bool has_handler = trial.contender->receivers == BOTH_HANDLERS;
    struct peal_completion reply;
    struct end end;

    end_open_direct(&end, has_handler ? consume : NULL);
    if (has_handler)
        TIME_ROUND_TRIPS(call_into_handler(&end));
    else
        TIME_ROUND_TRIPS(call(&end, &reply));
    sequence_check(&end.sequence);
    finish_sending(end.sent);
}

static void call_through_rings(void)
{
    struct peal_completion reply;
    struct end end;

    end_open_ring_mode(&end, echo);
    TIME_ROUND_TRIPS(call(&end, &reply));
    sequence_check(&end.sequence);
}

/* In a stream only every BATCH-th slice has a completion, which stands for those before it. */
static void step_poller(struct end *end)
{
    struct peal_completion completion;

    if (must(peal_reap(end->queue, &completion, 1, 0)) == 0)
        return;
    if (completion.status != 0)
        die("a send failed: %s", peal_status_text(completion.status));
    end->completed += BATCH;
}

/* A slice must not change until it has been sent, so slices cycle through the outbox. */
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
        must(result);
    }
    peal_flush(end->queue);
    return batch;
}

static void send_directly(void)
{
    struct end end;

    end_open_direct(&end, NULL);
    if (trial.contender->batch == BATCH)
        TIME_STREAM(send_batch(&end, BATCH));
    else
        TIME_STREAM(send_batch(&end, 1));
    while (!all_received(end.sent))
        step_poller(&end);
}

const struct driver direct_echo = {call_directly, respond_directly};
const struct driver direct_sends = {send_directly, respond_directly};
const struct driver ring_mode_echo = {call_through_rings, NULL};
