/* The measured loops, which run on the workers. Whatever is spent here is charged to the library. */
#include "perf/tool/client/loops.h"

#include "perf/common/harness/clock.h"
#include "perf/tool/client/idle_work.h"
#include "perf/tool/client/operation.h"

#include <math.h>
#include <sys/param.h>

enum {
    REAP_CAPACITY = 64,
    /* The rate loop aims to look at the clock about this often, whatever an operation costs. */
    CLOCK_CHECK_NS = 100 * PEAL_MICROSECOND,
    /* An open loop's operation is late if it goes this long after it was due. */
    LATE_NS = PEAL_MILLISECOND,
};

static ALWAYS_INLINE struct flow *next_flow(const struct worker *worker, struct flow *flow)
{
    return flow + 1 == worker->flows_end ? worker->flows : flow + 1;
}

static ALWAYS_INLINE void record(struct worker *worker, uint64_t start_ticks, uint64_t end_ticks)
{
    struct samples *samples = worker->samples;
    const uint64_t latency_ns = clock_ns_between(start_ticks, end_ticks);

    histogram_record(&samples->round_trip, latency_ns);
    series_record(&samples->series, clock_ns_between(worker->origin_ticks, end_ticks), 1, latency_ns);
    atomic_store_explicit(&worker->progress_ops, samples->round_trip.total, memory_order_relaxed);
    atomic_store_explicit(&worker->worst_ns, samples->round_trip.max, memory_order_relaxed);
}

static ALWAYS_INLINE void release(const struct worker *worker, const struct peal_completion *completion)
{
    if (completion->kind == PEAL_MESSAGE)
        peal_release(worker->queue, completion);
}

static ALWAYS_INLINE uint32_t timed_flags(const struct workload *workload)
{
    return workload->traced ? PEAL_TRACE : workload->echoes ? PEAL_QUIET : 0;
}

static ALWAYS_INLINE bool run_closed(struct worker *worker, struct limit limit, enum call call)
{
    const uint32_t flags = timed_flags(&worker->workload);
    struct flow *flow = worker->flows;
    struct peal_completion last = {0};

    for (uint64_t end_ticks = 0;
         limit.ops > 0 && end_ticks < limit.deadline_ticks && !run_is_stopping(worker->run);
         flow = next_flow(worker, flow)) {
        const uint64_t count = MIN(worker->workload.batch, limit.ops);
        const uint64_t start_ticks = clock_ticks();

        for (uint64_t i = 0; i < count; i++) {
            if (!operation_submit(worker, call, flow, flow->tag, flags))
                return false;
        }
        peal_flush(worker->queue);
        for (uint64_t left = count; left > 0 || (call == CALL_GENERAL && flow->untraced > 0);) {
            /* Only now, so that the last echo's credit is returned while this message is on its way. */
            release(worker, &last);
            if (!operation_await(worker, &last, 1))
                return false;
            end_ticks = clock_ticks();
            if (call == CALL_GENERAL && operation_take_trace(worker, &last))
                continue;
            if (!operation_complete(worker, call, &last))
                return false;
            record(worker, start_ticks, end_ticks);
            left--;
        }
        limit.ops -= count;
    }
    release(worker, &last);
    return true;
}

bool loop_closed(struct worker *worker, struct limit limit)
{
    const enum call call = operation_call(&worker->workload);

    if (call == CALL_SEND_COPY)
        return run_closed(worker, limit, CALL_SEND_COPY);
    if (call == CALL_WRITE_COPY)
        return run_closed(worker, limit, CALL_WRITE_COPY);
    return run_closed(worker, limit, call);
}

struct open_loop {
    struct limit limit;
    struct schedule schedule;
    enum call call;
    bool has_idle_work;
    struct flow *flow;
    uint64_t start_ticks;
    uint64_t due_ticks;
    uint64_t give_up_ticks; /* 0 until the deadline has passed */
    uint64_t outstanding;   /* completions: a traced send has two */
};

static void draw_next(struct open_loop *loop)
{
    loop->due_ticks = clock_ticks_after(loop->start_ticks, schedule_next_ns(&loop->schedule));
    if (loop->due_ticks > loop->limit.deadline_ticks)
        loop->limit.ops = 0;
}

static bool has_room(const struct worker *worker, const struct flow *flow)
{
    return flow->submitted - flow->completed < worker->workload.window &&
           flow->untraced < worker->workload.window;
}

/* Sends no more, and counts what had fallen due by then. */
static void give_up(struct worker *worker, struct open_loop *loop, uint64_t until_ticks)
{
    const double bursts = (double)clock_ns_between(loop->due_ticks, until_ticks) / loop->schedule.gap_ns;

    worker->samples->unsent_ops = MIN(loop->limit.ops, (uint64_t)ceil(bursts * (double)loop->schedule.burst));
    loop->limit.ops = 0;
}

/*
 * What fell due before the deadline is still sent after it, or a stall near the end would hide its own
 * victims. But a rate far beyond reach would take for ever, so catching up gets as long again as the run.
 */
static void give_up_if_hopeless(struct worker *worker, struct open_loop *loop, uint64_t now_ticks)
{
    const uint64_t deadline_ticks = loop->limit.deadline_ticks;

    if (loop->give_up_ticks == 0)
        loop->give_up_ticks = now_ticks + (deadline_ticks - worker->origin_ticks);
    if (now_ticks >= loop->give_up_ticks)
        give_up(worker, loop, deadline_ticks);
}

/* Ctrl-C during a stall must not hide the operations that were waiting to go. */
static void stop_early(struct worker *worker, struct open_loop *loop, uint64_t now_ticks)
{
    if (loop->limit.ops > 0 && clock_ns_between(loop->due_ticks, now_ticks) > LATE_NS)
        give_up(worker, loop, MIN(now_ticks, loop->limit.deadline_ticks));
    loop->limit.ops = 0;
}

static bool send_due(struct worker *worker, struct open_loop *loop, uint64_t now_ticks)
{
    const uint32_t flags = timed_flags(&worker->workload);
    struct flow *flow = loop->flow;

    for (uint64_t i = 0; i < worker->workload.batch; i++) {
        if (loop->limit.ops == 0 || loop->due_ticks > now_ticks || !has_room(worker, flow))
            break;
        flow->stamps[flow->submitted & worker->stamp_mask] = (struct stamp){loop->due_ticks, now_ticks};
        if (!operation_submit(worker, loop->call, flow, flow->tag, flags))
            return false;
        loop->outstanding += worker->workload.traced && worker->workload.echoes ? 2 : 1;
        loop->limit.ops--;
        if (i + 1 == worker->workload.batch)
            peal_flush(worker->queue); /* before the next draw, which may take a logarithm */
        draw_next(loop);
    }
    loop->flow = next_flow(worker, flow);
    return true;
}

static bool take_timed(struct worker *worker, struct open_loop *loop,
                       const struct peal_completion *completion, uint64_t end_ticks)
{
    loop->outstanding--;
    if (worker->workload.traced && operation_take_trace(worker, completion))
        return true;
    const struct flow *flow = operation_complete(worker, loop->call, completion);
    struct samples *samples = worker->samples;

    if (!flow)
        return false;
    const struct stamp stamp = flow->stamps[(flow->completed - 1) & worker->stamp_mask];
    const uint64_t lag_ns = clock_ns_between(stamp.due_ticks, stamp.sent_ticks);

    record(worker, stamp.due_ticks, end_ticks);
    histogram_record(&samples->from_send, clock_ns_between(stamp.sent_ticks, end_ticks));
    samples->late_ops += lag_ns > LATE_NS;
    samples->max_lag_ns = MAX(samples->max_lag_ns, lag_ns);
    release(worker, completion);
    return true;
}

/* Spends any pause as the options ask, and returns how long the next reap may wait. */
static int64_t use_spare_time(struct worker *worker, const struct open_loop *loop, uint64_t now_ticks)
{
    int64_t most_ns = WORKLOAD_WAIT_NS;

    if (loop->limit.ops == 0 || !has_room(worker, loop->flow))
        return most_ns;
    if (UNLIKELY(loop->has_idle_work) && loop->outstanding == 0) {
        const int64_t until_next_ns = idle_work_step(worker, loop->flow, now_ticks, loop->due_ticks);

        most_ns = MIN(most_ns, until_next_ns);
    }
    return worker->spins ? 0 : MIN(most_ns, (int64_t)clock_ns_between(now_ticks, loop->due_ticks));
}

bool loop_open(struct worker *worker, struct limit limit)
{
    const struct settings *settings = &worker->run->outcome->settings;
    struct peal_completion completions[REAP_CAPACITY];
    struct open_loop loop = {
        .limit = limit,
        .schedule = schedule_make(settings->arrivals, settings->rate, settings->burst, worker->index,
                                  settings->threads),
        .call = operation_call(&worker->workload),
        .has_idle_work = settings->warm_s > 0 || settings->evict_bytes > 0,
        .flow = worker->flows,
        .start_ticks = worker->origin_ticks,
    };

    draw_next(&loop);
    while (loop.limit.ops > 0 || loop.outstanding > 0) {
        const uint64_t now_ticks = clock_ticks();

        if (UNLIKELY(run_is_stopping(worker->run)))
            stop_early(worker, &loop, now_ticks);
        if (loop.limit.ops > 0 && loop.due_ticks <= now_ticks && has_room(worker, loop.flow)) {
            if (UNLIKELY(now_ticks > limit.deadline_ticks))
                give_up_if_hopeless(worker, &loop, now_ticks);
            if (!send_due(worker, &loop, now_ticks))
                return false;
        }
        const int count =
            peal_reap(worker->queue, completions, REAP_CAPACITY, use_spare_time(worker, &loop, now_ticks));
        const uint64_t end_ticks = count > 0 ? clock_ticks() : 0;

        for (int i = 0; i < count; i++) {
            if (!take_timed(worker, &loop, &completions[i], end_ticks))
                return false;
        }
        if (run_is_aborted(worker->run))
            return false;
    }
    return true;
}

static ALWAYS_INLINE bool collect(struct worker *worker, enum call call)
{
    struct peal_completion completions[REAP_CAPACITY];
    const int count = operation_await(worker, completions, REAP_CAPACITY);

    for (int i = 0; i < count; i++) {
        if (!operation_complete(worker, call, &completions[i]))
            return false;
    }
    return count > 0;
}

/*
 * Reaping and a full queue both flush, so a batch is begun only when all of it has room. Quiet sends tell
 * nothing about room; so a few in each window do complete, each standing for the quiet ones before it.
 */
static ALWAYS_INLINE bool submit_batch(struct worker *worker, enum call call, bool sends, struct flow *flow,
                                       uint64_t count)
{
    const uint64_t window = worker->workload.window;

    while (flow->submitted + count - flow->completed > window) {
        if (!collect(worker, call))
            return false;
    }
    const bool reports = sends && (flow->unreported += count) >= window / 4;

    for (uint64_t i = reports; i < count; i++) {
        if (!operation_submit(worker, call, flow, flow->tag, sends ? PEAL_QUIET : 0))
            return false;
    }
    if (reports) {
        if (!operation_submit(worker, call, flow, tag_make(tag_flow_index(flow->tag), flow->unreported), 0))
            return false;
        flow->unreported = 0;
    }
    peal_flush(worker->queue);
    return true;
}

static bool drain(struct worker *worker, enum call call)
{
    for (const struct flow *flow = worker->flows; flow < worker->flows_end; flow++) {
        while (flow->completed + flow->unreported < flow->submitted) {
            if (!collect(worker, call))
                return false;
        }
    }
    return worker->workload.op != OP_SEND || operation_fence(worker);
}

static ALWAYS_INLINE bool run_rate(struct worker *worker, struct limit limit, enum call call, bool sends)
{
    const uint64_t batch = worker->workload.batch;
    struct flow *flow = worker->flows;
    uint64_t done = 0, stretch = batch, then_ticks = clock_ticks();

    while (done < limit.ops && then_ticks < limit.deadline_ticks && !run_is_stopping(worker->run)) {
        const uint64_t ops = MIN(stretch, limit.ops - done);

        for (uint64_t left = ops; left > 0; flow = next_flow(worker, flow)) {
            const uint64_t count = MIN(batch, left);

            if (!submit_batch(worker, call, sends, flow, count))
                return false;
            left -= count;
        }
        const uint64_t now_ticks = clock_ticks();

        stretch =
            clock_ns_between(then_ticks, now_ticks) < CLOCK_CHECK_NS ? 2 * stretch : MAX(batch, stretch / 2);
        then_ticks = now_ticks;
        done += ops;
        series_record(&worker->samples->series, clock_ns_between(worker->origin_ticks, now_ticks), ops, 0);
        atomic_store_explicit(&worker->progress_ops, done, memory_order_relaxed);
    }
    return drain(worker, call);
}

bool loop_rate(struct worker *worker, struct limit limit)
{
    const enum call call = operation_call(&worker->workload);

    if (call == CALL_SEND_COPY)
        return run_rate(worker, limit, CALL_SEND_COPY, true);
    if (call == CALL_WRITE_COPY)
        return run_rate(worker, limit, CALL_WRITE_COPY, false);
    return run_rate(worker, limit, call, worker->workload.op == OP_SEND);
}
