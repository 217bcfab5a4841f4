/*
 * Pushes the send path out of the caches, as an application's own work would, and rehearses it. On a worker.
 */
#include "perf/tool/client/pastime.h"

#include "perf/common/harness/clock.h"
#include "perf/tool/client/operation.h"

enum {
    SPELL_LINES = 64,
    /*
     * The stand-in for other work stops this early, since the delay that it would add is not the library's.
     */
    MARGIN_NS = 20 * PEAL_MICROSECOND,
};

static void evict(struct pastime *pastime)
{
    for (int i = 0; i < SPELL_LINES; i++) {
        pastime->ballast[pastime->position]++;
        pastime->position += WORKLOAD_LINE_BYTES;
        if (pastime->position >= pastime->ballast_bytes)
            pastime->position = 0;
    }
}

/* A refusal is left for the next real operation to meet and report. */
static void rehearse(struct worker *worker, const struct lane *lane)
{
    const enum call call = operation_plain_call(&worker->workload);
    const struct offsets at = {0, lane->remote_offset, lane->local_offset};

    if (call == CALL_SEND_COPY) {
        worker->samples->rehearsals += peal_warm(worker->queue, lane->channel, worker->workload.size) == 0;
        return;
    }
    worker->samples->rehearsals += operation_issue(worker, call, lane, at, lane->tag, PEAL_WARM) >= 0;
    peal_flush(worker->queue);
}

/* Rehearsals keep their own time: a real application does not know when its next message is due. */
int64_t pastime_step(struct worker *worker, const struct lane *next, uint64_t now_ticks, uint64_t due_ticks)
{
    struct pastime *pastime = &worker->pastime;

    if (pastime->warm_ns > 0 && now_ticks >= pastime->warm_ticks) {
        rehearse(worker, next);
        pastime->warm_ticks = clock_ticks_after(now_ticks, pastime->warm_ns);
    }
    if (pastime->ballast && clock_ns_between(now_ticks, due_ticks) > MARGIN_NS)
        evict(pastime);
    if (pastime->ballast)
        return 0;
    return pastime->warm_ns > 0 ? (int64_t)clock_ns_between(now_ticks, pastime->warm_ticks) : INT64_MAX;
}
