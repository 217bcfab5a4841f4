/* The target's handlers, which echo, count and check messages. They run on its pollers. */
#include "perf/tool/server/target.h"

#include <inttypes.h>

static inline void count_message(struct target_channel *channel)
{
    const uint64_t consumed = atomic_load_explicit(&channel->consumed, memory_order_relaxed);

    atomic_store_explicit(&channel->consumed, consumed + 1, memory_order_relaxed);
}

/* Ending the channel spares the initiator a wait for an answer that will not come. */
__attribute__((cold)) static void fail_to_answer(struct target_channel *channel,
                                                 const struct peal_completion *event)
{
    set_reason("cannot answer on channel %" PRIu64 ": %s", channel->index, peal_error());
    error_log_add(&channel->target->error_log, 1);
    peal_disconnect(channel->target->runtime, event->channel, 0);
}

/* A receive buffer cannot be sent from, and copying would be timed, so a long answer is the pattern. */
static void echo(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    struct target_channel *channel = context;

    if (event->kind != PEAL_MESSAGE)
        return;
    const struct peal_slice payload = peal_slice_of(channel->target->pattern.region, 0, event->length);

    count_message(channel);
    if ((event->length <= PEAL_COPY_MAX
             ? peal_send_copy(local, event->channel, event->data, event->length, 0, PEAL_QUIET)
             : peal_send(local, event->channel, payload, 0, PEAL_QUIET)) < 0)
        fail_to_answer(channel, event);
}

static inline bool is_fence(const struct peal_completion *message)
{
    return (message->flags & PEAL_HAS_IMMEDIATE) && message->immediate == WORKLOAD_FENCE;
}

static void consume(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    if (event->kind != PEAL_MESSAGE)
        return;
    if (!is_fence(event))
        count_message(context);
    else if (peal_send_copy(local, event->channel, "", 0, 0, PEAL_QUIET) < 0)
        fail_to_answer(context, event);
}

/* On a shared channel any thread may get the echo, so its immediate data gives the payload's offset. */
static void echo_checked(struct peal_queue *local, struct target_channel *channel,
                         const struct peal_completion *event, uint32_t offset)
{
    const struct target *target = channel->target;
    const struct peal_slice payload =
        peal_slice_of(target->pattern.region, offset, mix_size(&target->workload.mix, offset));
    struct peal_op answer = {.kind = PEAL_SEND, .flags = PEAL_QUIET, .channel = event->channel};

    if (workload_is_shared(&target->workload)) {
        answer.flags |= PEAL_IMMEDIATE;
        answer.immediate = offset;
    }
    pattern_attach(&target->pattern, &payload, &answer);
    if (peal_submit(local, &answer, 1, NULL) < 0)
        fail_to_answer(channel, event);
}

static enum status check_arrival(struct target *target, uint64_t flow, const struct peal_completion *message,
                                 uint32_t *offset)
{
    const struct workload *workload = &target->workload;

    if (flow >= workload->flows)
        return fail("a message names flow %" PRIu64 ", of %" PRIu64, flow, workload->flows);
    const uint64_t sequence = target->sequences[flow]++;
    const bool written = workload->announces_writes;
    const void *data =
        written ? target->landing + workload_remote_offset(workload, flow, sequence) : message->data;

    *offset = workload_draw(flow, sequence);
    if (pattern_check(&target->pattern, workload, *offset, data,
                      written ? mix_size(&workload->mix, *offset) : message->length))
        return fail("operation %" PRIu64 " of flow %" PRIu64 " arrived wrong: %s", sequence, flow, reason());
    return STATUS_OK;
}

/* On a shared channel, the immediate data says which of its flows a message is from. */
static void check(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    struct target_channel *channel = context;
    struct target *target = channel->target;
    const uint64_t sharer = event->flags & PEAL_HAS_IMMEDIATE ? event->immediate : 0;
    uint32_t offset = 0;

    if (event->kind == PEAL_MESSAGE && !is_fence(event) &&
        check_arrival(target, channel->index + sharer * target->workload.channels, event, &offset))
        error_log_add(&target->error_log, 1);
    consume(local, event, context);
    if (event->kind == PEAL_MESSAGE && target->workload.echoes)
        echo_checked(local, channel, event, offset);
}

/* The last subscriber to reach a fence answers it. The one that echoes has nothing left to publish by then.
 */
static void take_feed_fence(struct target *target)
{
    if (++target->fences % target->workload.subscribers != 0)
        return;
    const uint64_t lost = atomic_exchange(&target->lost, 0);

    peal_publish(target->replies, &lost, sizeof lost);
}

void target_follow_feed(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    struct target_channel *subscriber = context;
    struct target *target = subscriber->target;
    const struct workload *workload = &target->workload;
    const uint64_t sequence = atomic_load_explicit(&subscriber->consumed, memory_order_relaxed);

    (void)local;
    if (event->kind == PEAL_MISSED) {
        atomic_store_explicit(&subscriber->consumed, sequence + event->length, memory_order_relaxed);
        target->lost += event->length;
    } else if (event->kind == PEAL_MESSAGE && event->length > workload->size) {
        take_feed_fence(target);
    } else if (event->kind == PEAL_MESSAGE) {
        if (workload->echoes && subscriber->index == 0)
            peal_publish(target->replies, event->data, event->length);
        count_message(subscriber);
        if (workload->verify && pattern_check(&target->pattern, workload, workload_draw(0, sequence),
                                              event->data, event->length)) {
            set_reason("message %" PRIu64 " arrived wrong: %s", event->number, reason());
            error_log_add(&target->error_log, 1);
        }
    }
}

peal_handler *target_handler_for(const struct workload *workload)
{
    if (workload->verify)
        return check;
    return workload->echoes ? echo : consume;
}
