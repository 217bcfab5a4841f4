/* The out-of-line parts of an operation: verifying, tracing, sharing a channel, and failing. On a worker. */
#include "perf/tool/client/operation.h"

#include "perf/common/harness/scramble.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

enum call operation_plain_call(const struct workload *workload, uint64_t size)
{
    /* For a payload that is too long to be copied, and for one that is not. */
    static const enum call calls[][2] = {
        [OP_SEND] = {CALL_SEND, CALL_SEND_COPY},
        [OP_WRITE] = {CALL_WRITE, CALL_WRITE_COPY},
        [OP_READ] = {CALL_READ, CALL_READ},
        [OP_FETCH_ADD] = {CALL_FETCH_ADD, CALL_FETCH_ADD},
        [OP_COMPARE_SWAP] = {CALL_COMPARE_SWAP, CALL_COMPARE_SWAP},
        [OP_PUBLISH] = {CALL_PUBLISH, CALL_PUBLISH},
    };

    return calls[workload->op][size <= PEAL_COPY_MAX];
}

enum call operation_call(const struct workload *workload)
{
    return workload->verify || workload->traced || workload->mix.count > 1 ||
                   (workload->echoes && workload_is_shared(workload))
               ? CALL_GENERAL
               : operation_plain_call(workload, workload->size);
}

/* Queues hold a whole window, so only quiet sends can fill one. Polling frees their room without reaping. */
bool operation_may_retry(struct worker *worker, int64_t refusal)
{
    if (refusal != -EAGAIN) {
        set_reason("%s", peal_error());
        return run_abort(worker->run);
    }
    peal_reap(worker->queue, NULL, 0, 0);
    if (!worker->spins)
        sched_yield();
    return !run_is_aborted(worker->run);
}

bool operation_failed(struct worker *worker, const struct peal_completion *completion)
{
    struct peal_channel_info channel = {.size = sizeof channel};

    peal_channel_info(worker->run->runtime, completion->channel, &channel);
    const int cause = channel.status ? channel.status : completion->status;

    if (cause)
        set_reason("a channel failed: %s", peal_status_text(cause));
    else
        set_reason("an unexpected completion of kind %u arrived", completion->kind);
    return run_abort(worker->run);
}

static uint64_t local_offset(const struct workload *workload, const struct flow *flow, uint64_t sequence)
{
    return flow->local_offset +
           (workload->local_slots > 1 ? sequence % workload->local_slots * workload->stride : 0);
}

static bool submit_described(struct worker *worker, const struct peal_op *op)
{
    int64_t ticket;

    while ((ticket = peal_submit(worker->queue, op, 1, NULL)) < 0) {
        if (!operation_may_retry(worker, ticket))
            return false;
    }
    return true;
}

static bool post_receive(struct worker *worker, const struct flow *flow, uint64_t offset, uint64_t length)
{
    const struct peal_slice buffer = peal_slice_of(worker->landing_region, offset, length);

    return submit_described(worker, &(struct peal_op){.kind = PEAL_RECEIVE,
                                                      .tag = flow->tag,
                                                      .channel = flow->channel,
                                                      .slices = &buffer,
                                                      .slice_count = 1});
}

static bool send_with_immediate(struct worker *worker, const struct flow *flow, struct peal_slice payload,
                                uint32_t immediate, uint64_t tag, uint32_t flags)
{
    struct peal_op send = {.kind = PEAL_SEND,
                           .flags = flags | PEAL_IMMEDIATE,
                           .tag = tag,
                           .channel = flow->channel,
                           .immediate = immediate};

    pattern_attach(&worker->pattern, &payload, &send);
    return submit_described(worker, &send);
}

bool operation_submit_general(struct worker *worker, struct flow *flow, uint64_t tag, uint32_t flags)
{
    const struct workload *workload = &worker->workload;
    const bool shared = workload_is_shared(workload);
    const uint32_t sharer = (uint32_t)(flow->number / workload->channels);
    const uint32_t draw = workload_draw(flow->number, flow->submitted);
    const struct offsets at = {
        .size = mix_size(&workload->mix, draw),
        .payload = workload->verify ? draw : 0,
        .remote = workload_remote_offset(workload, flow->number, flow->submitted),
        .local = local_offset(workload, flow, flow->submitted),
    };
    int64_t ticket;

    if (workload->echoes && shared && !post_receive(worker, flow, at.local, workload->size))
        return false;
    if (workload->op == OP_SEND && shared && workload->verify) {
        const struct peal_slice payload = peal_slice_of(worker->pattern.region, at.payload, at.size);

        if (!send_with_immediate(worker, flow, payload, sharer, tag, flags))
            return false;
    } else {
        while ((ticket = operation_issue(worker, operation_plain_call(workload, at.size), flow, at, tag,
                                         flags)) < 0) {
            if (!operation_may_retry(worker, ticket))
                return false;
        }
    }
    flow->submitted++;
    flow->untraced += workload->traced && workload->echoes;
    return !workload->announces_writes ||
           send_with_immediate(worker, flow, (struct peal_slice){0}, sharer, tag, PEAL_QUIET);
}

static enum status check_value(struct worker *worker, struct flow *flow, uint64_t value)
{
    const uint64_t expected = WORKLOAD_FIRST_VALUE + flow->completed;

    /* Other threads add too. That no value came twice or never is checked at the end, from the digests. */
    if (worker->workload.op == OP_FETCH_ADD) {
        const uint64_t least = flow->least_value;

        worker->value_digest += scramble(value);
        flow->least_value = value + 1;
        return value >= least ? STATUS_OK
                              : fail("it returned %#" PRIx64 ", after %#" PRIx64, value, least - 1);
    }
    return value == expected ? STATUS_OK : fail("it returned %#" PRIx64 ", not %#" PRIx64, value, expected);
}

static enum status check_result(struct worker *worker, struct flow *flow,
                                const struct peal_completion *completion)
{
    const struct workload *workload = &worker->workload;
    const uint64_t payload = workload_draw(flow->number, flow->completed);
    const uint64_t local = local_offset(workload, flow, flow->completed);

    switch (completion->kind) {
    case PEAL_MESSAGE:
        return pattern_check(&worker->pattern, workload, payload, completion->data, completion->length);
    case PEAL_RECEIVE:
        return pattern_check(&worker->pattern, workload, completion->immediate, worker->landing + local,
                             completion->length);
    case PEAL_READ:
        return pattern_check(&worker->pattern, workload, payload, worker->landing + local,
                             completion->length);
    case PEAL_FETCH_ADD:
    case PEAL_COMPARE_SWAP:
        return check_value(worker, flow, completion->value);
    default:
        return STATUS_OK; /* the target checks sends and writes */
    }
}

bool operation_take_trace(struct worker *worker, const struct peal_completion *completion)
{
    const uint64_t stages_ns[STAGE_COUNT] = {completion->trace.ring_ns, completion->trace.post_ns,
                                             completion->trace.device_ns, completion->trace.delivery_ns};

    if (!(completion->flags & PEAL_HAS_TRACE))
        return false;
    for (size_t i = 0; i < STAGE_COUNT; i++)
        histogram_record(&worker->samples->stages[i], stages_ns[i]);
    if (completion->kind != PEAL_SEND)
        return false;
    worker->flows[tag_flow_index(completion->tag)].untraced--;
    return true;
}

void operation_check(struct worker *worker, struct flow *flow, const struct peal_completion *completion)
{
    if (check_result(worker, flow, completion)) {
        set_reason("operation %" PRIu64 " of flow %" PRIu64 " came back wrong: %s", flow->completed,
                   flow->number, reason());
        error_log_add(&worker->run->error_log, 1);
    }
}

/* A refusal is left for the next real operation to meet and report. */
void operation_warm(struct worker *worker, const struct flow *flow)
{
    const uint64_t size = mix_size(&worker->workload.mix, workload_draw(flow->number, flow->submitted));
    const enum call call = operation_plain_call(&worker->workload, size);
    const struct offsets at = {size, 0, flow->remote_offset, flow->local_offset};

    if (call == CALL_SEND_COPY) {
        worker->samples->rehearsals += peal_warm(worker->queue, flow->channel, size) == 0;
        return;
    }
    worker->samples->rehearsals += operation_issue(worker, call, flow, at, flow->tag, PEAL_WARM) >= 0;
    peal_flush(worker->queue);
}

bool operation_fence(struct worker *worker)
{
    for (const struct flow *flow = worker->flows; flow < worker->flows_end; flow++) {
        if (workload_is_shared(&worker->workload) && !post_receive(worker, flow, 0, 0))
            return false;
        if (!send_with_immediate(worker, flow, (struct peal_slice){0}, WORKLOAD_FENCE, flow->tag, 0))
            return false;
    }
    /* A reply can overtake the CQEs of earlier sends, so each fence's own completion is awaited too. */
    for (ptrdiff_t left = 2 * (worker->flows_end - worker->flows); left > 0; left--) {
        struct peal_completion reply;

        if (!operation_await(worker, &reply, 1))
            return false;
        if (reply.status == 0 && reply.kind == PEAL_SEND)
            continue;
        if (reply.status != 0 || (reply.kind != PEAL_MESSAGE && reply.kind != PEAL_RECEIVE))
            return operation_failed(worker, &reply);
        if (reply.kind == PEAL_MESSAGE)
            peal_release(worker->queue, &reply);
        struct flow *flow = &worker->flows[tag_flow_index(reply.tag)];

        flow->completed = flow->submitted;
        flow->unreported = 0;
    }
    return true;
}

bool operation_fence_feed(struct worker *worker)
{
    const int64_t number = peal_publish(worker->feed, worker->pattern.bytes, worker->workload.size + 1);
    struct peal_completion reply;

    if (number < 0)
        return operation_may_retry(worker, number);
    if (!operation_await(worker, &reply, 1))
        return false;
    if (reply.kind != PEAL_MESSAGE || reply.length != sizeof(uint64_t))
        return operation_failed(worker, &reply);
    memcpy(&worker->run->outcome->lost, reply.data, reply.length);
    peal_release(worker->queue, &reply);
    return true;
}
