/*
 * Submits one operation, and takes one completion, on a worker. The plain cases are inline, since the
 * measured loops are made of them. Functions that return bool give false once the run is aborted.
 */
#pragma once

#include "perf/tool/client/state.h"

/* The library call that submits an operation. A loop compiled for a constant one has no dispatch in it. */
enum call {
    CALL_SEND_COPY,
    CALL_SEND,
    CALL_WRITE_COPY,
    CALL_WRITE,
    CALL_READ,
    CALL_FETCH_ADD,
    CALL_COMPARE_SWAP,
    CALL_PUBLISH,
    CALL_GENERAL, /* any of those, with what --verify, --breakdown, --mix or a shared echo needs besides */
};

/* Where an operation's bytes lie, and how many they are. */
struct offsets {
    uint64_t size;
    uint64_t payload;
    uint64_t remote;
    uint64_t local;
};

enum call operation_call(const struct workload *workload);
/* Never CALL_GENERAL. */
enum call operation_plain_call(const struct workload *workload, uint64_t size);
bool operation_submit_general(struct worker *worker, struct flow *flow, uint64_t tag, uint32_t flags);
void operation_check(struct worker *worker, struct flow *flow, const struct peal_completion *completion);
/* Records any stages. Returns true for a send's own completion, since only its echo ends the operation. */
bool operation_take_trace(struct worker *worker, const struct peal_completion *completion);
/* After a submit was refused: true if it was only for want of room, and worth another try. */
__attribute__((cold)) bool operation_may_retry(struct worker *worker, int64_t refusal);
__attribute__((cold)) bool operation_failed(struct worker *worker, const struct peal_completion *completion);
/* With no completion outstanding: waits until the target has consumed all that this thread has sent. */
bool operation_fence(struct worker *worker);
/* The same for a feed: waits until each subscriber has had or lost every message. */
bool operation_fence_feed(struct worker *worker);
/* Rehearses the next operation for --warm, without sending it. */
void operation_warm(struct worker *worker, const struct flow *flow);

static ALWAYS_INLINE int64_t operation_issue(const struct worker *worker, enum call call,
                                             const struct flow *flow, struct offsets at, uint64_t tag,
                                             uint32_t flags)
{
    struct peal_queue *queue = worker->queue;
    const uint64_t size = at.size;
    const struct peal_slice source = peal_slice_of(worker->pattern.region, at.payload, size);
    const uint64_t expected = WORKLOAD_FIRST_VALUE + flow->submitted;

    switch (call) {
    case CALL_SEND_COPY:
        return peal_send_copy(queue, flow->channel, worker->pattern.bytes + at.payload, size, tag, flags);
    case CALL_SEND:
        return peal_send(queue, flow->channel, source, tag, flags);
    case CALL_WRITE_COPY:
        return peal_write_copy(queue, flow->remote, at.remote, worker->pattern.bytes + at.payload, size, tag,
                               flags);
    case CALL_WRITE:
        return peal_write(queue, flow->remote, at.remote, source, tag, flags);
    case CALL_READ:
        return peal_read(queue, flow->remote, at.payload,
                         peal_slice_of(worker->landing_region, at.local, size), tag, flags);
    case CALL_PUBLISH:
        return peal_publish(worker->feed, worker->pattern.bytes + at.payload, size);
    case CALL_FETCH_ADD:
        return peal_fetch_add(queue, flow->remote, at.remote, 1, tag, flags);
    default:
        return peal_compare_swap(queue, flow->remote, at.remote, expected, expected + 1, tag, flags);
    }
}

static ALWAYS_INLINE bool operation_submit(struct worker *worker, enum call call, struct flow *flow,
                                           uint64_t tag, uint32_t flags)
{
    const struct offsets at = {worker->workload.size, 0, flow->remote_offset, flow->local_offset};
    int64_t ticket;

    if (call == CALL_GENERAL)
        return operation_submit_general(worker, flow, tag, flags);
    while (UNLIKELY((ticket = operation_issue(worker, call, flow, at, tag, flags)) < 0)) {
        if (!operation_may_retry(worker, ticket))
            return false;
    }
    flow->submitted++;
    return true;
}

/* Counts a completion against its flow, and returns that flow; or NULL if it is a failure. */
static ALWAYS_INLINE struct flow *operation_complete(struct worker *worker, enum call call,
                                                     const struct peal_completion *completion)
{
    if (UNLIKELY(completion->status != 0 || completion->kind > PEAL_MESSAGE)) {
        operation_failed(worker, completion);
        return NULL;
    }
    struct flow *flow = &worker->flows[tag_flow_index(completion->tag)];

    if (call == CALL_GENERAL && worker->workload.verify)
        operation_check(worker, flow, completion);
    flow->completed += tag_ops(completion->tag);
    return flow;
}

/* As peal_reap(), without the events of an outage. */
static ALWAYS_INLINE int operation_reap(const struct worker *worker, struct peal_completion *completions,
                                        size_t capacity, int64_t timeout_ns)
{
    const int count = peal_reap(worker->queue, completions, capacity, timeout_ns);

    return UNLIKELY(worker->may_resume) ? control_drop_outages("a measured channel", completions, count)
                                        : count;
}

/* Waits for at least one completion. Returns how many it took, or 0 once the run is aborted. */
static ALWAYS_INLINE int operation_await(struct worker *worker, struct peal_completion *completions,
                                         size_t capacity)
{
    int count;

    while ((count = operation_reap(worker, completions, capacity, WORKLOAD_WAIT_NS)) <= 0) {
        if (UNLIKELY(count < 0 ? !operation_may_retry(worker, count) : run_is_aborted(worker->run)))
            return 0;
    }
    return count;
}
