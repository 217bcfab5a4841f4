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

void station_open(struct station *station, struct peal_runtime *runtime, uint32_t longest)
{
    station_open_on(station, runtime, longest, 0);
}

void station_open_on(struct station *station, struct peal_runtime *runtime, uint32_t longest, uint32_t poller)
{
    *station = (struct station){.end.runtime = runtime, .longest = longest};
    OK(peal_queue_open(runtime, PEAL_QUEUE_OPTIONS(.poller = poller), &station->end.queue));
    station->options = *PEAL_CHANNEL_OPTIONS(.queue = station->end.queue, .send_depth = SEND_DEPTH,
                                             .receive_depth = RECEIVE_DEPTH, .receive_size = MESSAGE_BYTES);
}

struct peal_listener *station_listen(struct station *station, const char *address)
{
    struct peal_listener *listener;

    OK(peal_listen(station->end.runtime, address, &station->options, &listener));
    return listener;
}

void station_adopt(struct station *station, struct peal_channel channel, struct stream *stream)
{
    struct end end = station->end;

    end.channel = channel;
    stream_open(stream, end, station->longest);
    stream->next = station->streams;
    station->streams = stream;
}

int station_connect(struct station *station, const char *address, struct stream *stream)
{
    struct peal_channel channel;
    const int result = peal_connect(station->end.runtime, address, &station->options, &channel);

    if (result == 0)
        station_adopt(station, channel, stream);
    return result;
}

static void target_send(struct station *station, struct target *target, const void *bytes, size_t length)
{
    const int64_t ticket =
        peal_send_copy(station->end.queue, target->channel, bytes, length, target->sent, 0);

    if (ticket != -ENOTCONN)
        target->sent += OK(ticket) > 0;
}

/* Gives the length of the descriptor. */
static size_t target_expose(struct station *station, struct target *target, uint8_t *descriptor)
{
    struct peal_runtime *runtime = station->end.runtime;
    const uint32_t flags[] = {
        [PLAIN_REGION] = REMOTE_ALL, [SHARED_REGION] = REMOTE_ALL | PEAL_SHARED, [GRANT] = 0};
    const uint64_t exposure =
        station->exposure ? station->exposure : PLAIN_REGION + station->accepted % GRANT;
    const uint32_t chosen = flags[station->ledger ? PLAIN_REGION : exposure];
    void *address = station->ledger;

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

static void target_open(struct station *station, struct peal_channel channel)
{
    struct target *target = malloc(sizeof *target);
    uint8_t descriptor[PEAL_DESCRIPTOR_MAX];

    CHECK(target != NULL && !(station->ledger && station->targets));
    *target = (struct target){.channel = channel, .next = station->targets};
    station->targets = target;
    const size_t length = target_expose(station, target, descriptor);
    ledger_reset(target->ledger, station->longest);
    station->accepted++;
    target_send(station, target, descriptor, length);
}

static void target_close(struct station *station, struct target *target)
{
    if (target->grant.id)
        OK(peal_revoke(station->end.runtime, target->grant, PATIENCE_NS));
    ledger_check(target->ledger);
    OK(peal_deregister(station->end.runtime, target->region, PATIENCE_NS));
    if (station->ledger)
        station->ledger->closed = true;
    station->ended++;
    free(target);
}

static void target_take(struct station *station, struct target *target,
                        const struct peal_completion *completion)
{
    if (completion->kind == PEAL_SEND) {
        CHECK(target->completed < target->sent);
        CHECK_EQ(completion->tag, target->completed++);
        return;
    }
    CHECK(!target->closed);
    if (completion->kind == PEAL_CLOSED) {
        target->closed = true;
        station->last_cause = completion->status;
        return;
    }
    CHECK_EQ(completion->kind, PEAL_MESSAGE);
    ledger_hear(target->ledger, completion);
    OK(peal_release(station->end.queue, completion));

    const uint64_t heard = target->ledger->heard;
    if (heard % ROUND == 0)
        target_send(station, target, &heard, sizeof heard);
}

static void take(struct station *station, const struct peal_completion *completion)
{
    for (struct stream *stream = station->streams; stream; stream = stream->next) {
        if (stream->end.channel.id == completion->channel.id) {
            stream_take(stream, completion);
            return;
        }
    }
    for (struct target **place = &station->targets, *target; (target = *place); place = &target->next) {
        if (target->channel.id != completion->channel.id)
            continue;
        target_take(station, target, completion);
        if (target->closed && target->completed == target->sent) {
            *place = target->next;
            target_close(station, target);
        }
        return;
    }
    /* Anything else would be a completion too many. */
    CHECK_EQ(completion->kind, PEAL_ACCEPTED);
    target_open(station, completion->channel);
}

void station_step(struct station *station, int64_t timeout_ns)
{
    struct peal_completion completions[BATCH];

    for (struct stream *stream = station->streams; stream; stream = stream->next) {
        stream_stage(stream);
        stream_submit(stream);
    }
    const int64_t count = OK(peal_reap(station->end.queue, completions, BATCH, timeout_ns));
    for (int64_t i = 0; i < count; i++)
        take(station, &completions[i]);
    peal_flush(station->end.queue);
}

void station_play(struct station *station, struct stream *stream, uint64_t rounds, struct station *other)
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
        station_step(station, other ? 0 : PEAL_MILLISECOND);
        if (other)
            station_step(other, 0);
    }
}

uint64_t station_heard(const struct station *station)
{
    return station->targets ? station->targets->ledger->heard : 0;
}

void station_drop(struct station *station, struct stream *stream)
{
    struct stream **place = &station->streams;

    peal_disconnect(station->end.runtime, stream->end.channel, 0);
    UNTIL(stream_has_ended(stream), station_step(station, PEAL_MILLISECOND));
    while (*place != stream)
        place = &(*place)->next;
    *place = stream->next;
    stream_close(stream);
}

void station_close(struct station *station)
{
    while (station->streams)
        station_drop(station, station->streams);
    UNTIL(!station->targets, {
        peal_disconnect(station->end.runtime, station->targets->channel, 0);
        station_step(station, PEAL_MILLISECOND);
    });
    peal_queue_close(station->end.queue);
}

void station_close_runtime(struct station *station)
{
    peal_close(station->end.runtime);
    for (struct target *target; (target = station->targets); free(target))
        station->targets = target->next;
}
