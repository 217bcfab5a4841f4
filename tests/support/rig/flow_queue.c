/* Hands a queue's completions to its streams, and plays the targets, on the thread that holds the queue. */
#include "tests/support/rig/flow_queue.h"

#include <stdlib.h>

enum {
    BATCH = 32,
    NAP_NS = 100000,
    STEPS_BEFORE_NAP = 3,
    SEND_DEPTH = 12,
    RECEIVE_DEPTH = 8,
};

struct target {
    struct peal_channel channel;
    struct ledger *ledger;
    struct peal_region region;
    struct peal_grant grant;
    uint64_t sent;
    uint64_t completed;
    bool closed;
    struct target *next;
};

void nap_before(const char *file, int line, const char *text, int64_t deadline_ns)
{
    if (test_now_ns() > deadline_ns)
        check_failed(file, line, "gave up waiting until %s", text);
    test_sleep(NAP_NS);
}

void flow_queue_open(struct flow_queue *flows, struct peal_runtime *runtime, uint32_t longest)
{
    flow_queue_open_on(flows, runtime, longest, 0);
}

void flow_queue_open_on(struct flow_queue *flows, struct peal_runtime *runtime, uint32_t longest,
                        uint32_t poller)
{
    *flows = (struct flow_queue){.end.runtime = runtime, .longest = longest};
    OK(peal_queue_open(runtime, PEAL_QUEUE_OPTIONS(.poller = poller), &flows->end.queue));
    flows->options = *PEAL_CHANNEL_OPTIONS(.queue = flows->end.queue, .send_depth = SEND_DEPTH,
                                           .receive_depth = RECEIVE_DEPTH, .receive_size = MESSAGE_BYTES);
}

struct peal_listener *flow_queue_listen(struct flow_queue *flows, const char *address)
{
    struct peal_listener *listener;

    OK(peal_listen(flows->end.runtime, address, &flows->options, &listener));
    return listener;
}

void flow_queue_adopt(struct flow_queue *flows, struct peal_channel channel, struct stream *stream)
{
    struct end end = flows->end;

    end.channel = channel;
    stream_open(stream, end, flows->longest);
    stream->next = flows->streams;
    flows->streams = stream;
}

int flow_queue_connect(struct flow_queue *flows, const char *address, struct stream *stream)
{
    struct peal_channel channel;
    const int result = peal_connect(flows->end.runtime, address, &flows->options, &channel);

    if (result == 0)
        flow_queue_adopt(flows, channel, stream);
    return result;
}

static void target_send(struct flow_queue *flows, struct target *target, const void *bytes, size_t length)
{
    const int64_t ticket = peal_send_copy(flows->end.queue, target->channel, bytes, length, target->sent, 0);

    if (ticket != -ENOTCONN)
        target->sent += OK(ticket) > 0;
}

/* Gives the length of the descriptor. */
static size_t target_expose(struct flow_queue *flows, struct target *target, uint8_t *descriptor)
{
    struct peal_runtime *runtime = flows->end.runtime;
    const uint32_t flags[] = {
        [PLAIN_REGION] = REMOTE_ALL, [SHARED_REGION] = REMOTE_ALL | PEAL_SHARED, [GRANT] = 0};
    const uint64_t exposure = flows->exposure ? flows->exposure : PLAIN_REGION + flows->accepted % GRANT;
    const uint32_t chosen = flags[flows->ledger ? PLAIN_REGION : exposure];
    void *address = flows->ledger;

    if (address)
        OK(peal_register(runtime, address, sizeof(struct ledger), chosen, &target->region));
    else
        OK(peal_alloc(runtime, sizeof(struct ledger), chosen, &address, &target->region));
    target->ledger = address;
    if (chosen)
        return OK(peal_export(runtime, target->region, descriptor, PEAL_DESCRIPTOR_MAX));
    return OK(peal_grant(runtime, peal_slice_of(target->region, 0, sizeof(struct ledger)), REMOTE_ALL,
                         descriptor, PEAL_DESCRIPTOR_MAX, &target->grant));
}

static void target_open(struct flow_queue *flows, struct peal_channel channel)
{
    struct target *target = malloc(sizeof *target);
    uint8_t descriptor[PEAL_DESCRIPTOR_MAX];

    CHECK(target != NULL && !(flows->ledger && flows->targets));
    *target = (struct target){.channel = channel, .next = flows->targets};
    flows->targets = target;
    const size_t length = target_expose(flows, target, descriptor);
    ledger_reset(target->ledger, flows->longest);
    target->ledger->may_lack_atomics = flows->options.transport.resume_timeout_ns > 0;
    flows->accepted++;
    target_send(flows, target, descriptor, length);
}

static void target_close(struct flow_queue *flows, struct target *target)
{
    if (target->grant.id)
        OK(peal_revoke(flows->end.runtime, target->grant, PATIENCE_NS));
    ledger_check(target->ledger);
    OK(peal_deregister(flows->end.runtime, target->region, PATIENCE_NS));
    if (flows->ledger)
        flows->ledger->closed = true;
    flows->ended++;
    free(target);
}

static void target_take(struct flow_queue *flows, struct target *target,
                        const struct peal_completion *completion)
{
    if (completion->kind == PEAL_SEND) {
        CHECK(target->completed < target->sent);
        CHECK_EQ(completion->tag, target->completed++);
        return;
    }
    CHECK(!target->closed);
    if (completion->kind == PEAL_INTERRUPTED || completion->kind == PEAL_RESUMED)
        return;
    if (completion->kind == PEAL_CLOSED) {
        target->closed = true;
        flows->last_cause = completion->status;
        return;
    }
    CHECK_EQ(completion->kind, PEAL_MESSAGE);
    ledger_hear(target->ledger, completion);
    OK(peal_release(flows->end.queue, completion));

    const uint64_t heard = target->ledger->heard;
    if (heard % ROUND == 0)
        target_send(flows, target, &heard, sizeof heard);
}

static void take(struct flow_queue *flows, const struct peal_completion *completion)
{
    for (struct stream *stream = flows->streams; stream; stream = stream->next) {
        if (stream->end.channel.id == completion->channel.id) {
            stream_take(stream, completion);
            return;
        }
    }
    for (struct target **place = &flows->targets, *target; (target = *place); place = &target->next) {
        if (target->channel.id != completion->channel.id)
            continue;
        target_take(flows, target, completion);
        if (target->closed && target->completed == target->sent) {
            *place = target->next;
            target_close(flows, target);
        }
        return;
    }
    /* Anything else would be a completion too many. */
    CHECK_EQ(completion->kind, PEAL_ACCEPTED);
    target_open(flows, completion->channel);
}

void flow_queue_step(struct flow_queue *flows, int64_t timeout_ns)
{
    struct peal_completion completions[BATCH];

    for (struct stream *stream = flows->streams; stream; stream = stream->next) {
        stream_stage(stream);
        stream_submit(stream);
    }
    const int64_t count = OK(peal_reap(flows->end.queue, completions, BATCH, timeout_ns));
    for (int64_t i = 0; i < count; i++)
        take(flows, &completions[i]);
    peal_flush(flows->end.queue);
}

void flow_queue_play(struct flow_queue *flows, struct stream *stream, uint64_t rounds,
                     struct flow_queue *other)
{
    int64_t deadline_ns = 0;

    stream->limit = (stream->staged + ROUND - 1) / ROUND * ROUND + rounds * ROUND;
    for (uint64_t seen = ENDLESS, idle_steps = 0; !stream_is_done(stream); idle_steps++) {
        if (stream->closed)
            FAIL("the channel ended: %s", peal_status_text(stream->cause));
        if (seen != stream->completed) {
            deadline_ns = test_now_ns() + PATIENCE_NS;
            idle_steps = 0;
        } else if (idle_steps > STEPS_BEFORE_NAP) {
            nap_before(__FILE__, __LINE__, "the stream moves", deadline_ns);
        }
        seen = stream->completed;
        flow_queue_step(flows, other ? 0 : PEAL_MILLISECOND);
        if (other)
            flow_queue_step(other, 0);
    }
}

uint64_t flow_queue_heard(const struct flow_queue *flows)
{
    return flows->targets ? flows->targets->ledger->heard : 0;
}

void flow_queue_drop(struct flow_queue *flows, struct stream *stream)
{
    struct stream **place = &flows->streams;

    peal_disconnect(flows->end.runtime, stream->end.channel, 0);
    UNTIL(stream_has_ended(stream), flow_queue_step(flows, PEAL_MILLISECOND));
    while (*place != stream)
        place = &(*place)->next;
    *place = stream->next;
    stream_close(stream);
}

void flow_queue_close(struct flow_queue *flows)
{
    while (flows->streams)
        flow_queue_drop(flows, flows->streams);
    UNTIL(!flows->targets, {
        peal_disconnect(flows->end.runtime, flows->targets->channel, 0);
        flow_queue_step(flows, PEAL_MILLISECOND);
    });
    peal_queue_close(flows->end.queue);
}

void flow_queue_close_runtime(struct flow_queue *flows)
{
    peal_close(flows->end.runtime);
    for (struct target *target; (target = flows->targets); free(target))
        flows->targets = target->next;
}
