/*
 * Pushes the send path out of the caches, as an application's own work would, and rehearses it. On a worker.
 */
#include "perf/tool/client/idle_work.h"

#include "perf/common/harness/clock.h"
#include "perf/tool/client/operation.h"

enum {
    LINES_PER_STEP = 64,
    /*
     * The stand-in for other work stops this early, since the delay that it would add is not the library's.
     */
    MARGIN_NS = 20 * PEAL_MICROSECOND,
};

static void evict(struct idle_work *idle_work)
{
    for (int i = 0; i < LINES_PER_STEP; i++) {
        idle_work->evict_buffer[idle_work->position]++;
        idle_work->position += WORKLOAD_LINE_BYTES;
        if (idle_work->position >= idle_work->evict_bytes)
            idle_work->position = 0;
    }
}

/* A refusal is left for the next real operation to meet and report. */
static void rehearse(struct worker *worker, const struct flow *flow)
{
    const enum call call = operation_plain_call(&worker->workload);
    const struct offsets at = {0, flow->remote_offset, flow->local_offset};

    if (call == CALL_SEND_COPY) {
        worker->samples->rehearsals += peal_warm(worker->queue, flow->channel, worker->workload.size) == 0;
        return;
    }
    worker->samples->rehearsals += operation_issue(worker, call, flow, at, flow->tag, PEAL_WARM) >= 0;
    peal_flush(worker->queue);
}

/* Rehearsals keep their own time: a real application does not know when its next message is due. */
int64_t idle_work_step(struct worker *worker, const struct flow *next, uint64_t now_ticks, uint64_t due_ticks)
{
    struct idle_work *idle_work = &worker->idle_work;

    if (idle_work->warm_ns > 0 && now_ticks >= idle_work->warm_ticks) {
        rehearse(worker, next);
        idle_work->warm_ticks = clock_ticks_after(now_ticks, idle_work->warm_ns);
    }
    if (idle_work->evict_buffer && clock_ns_between(now_ticks, due_ticks) > MARGIN_NS)
        evict(idle_work);
    if (idle_work->evict_buffer)
        return 0;
    return idle_work->warm_ns > 0 ? (int64_t)clock_ns_between(now_ticks, idle_work->warm_ticks) : INT64_MAX;
}
