/* What the workers do inside the meter's loop. Any time that is spent here is charged to the library. */
#include "perf/tool/client/operation.h"
#include "perf/tool/client/worker.h"

#include <math.h>
#include <sys/param.h>

enum {
    REAP_CAPACITY = 64,
    /* The rate loop aims to look at the clock about this often, whatever an operation costs. */
    CLOCK_CHECK_NS = 100 * PEAL_MICROSECOND,
    /* An open loop's operation is late if it goes this long after it was due. */
    LATE_NS = PEAL_MILLISECOND,
    EVICT_LINES_PER_STEP = 64,
    /* --evict stops this long before an operation is due, so that it delays none. */
    EVICT_MARGIN_NS = 20 * PEAL_MICROSECOND,
};

static ALWAYS_INLINE struct flow *next_flow(const struct worker *worker, struct flow *flow)
{
    return flow + 1 == worker->flows_end ? worker->flows : flow + 1;
}

static ALWAYS_INLINE void record(struct worker *worker, uint64_t start_ticks, uint64_t end_ticks)
{
    struct meter *meter = &worker->meter;
    const uint64_t latency_ns = meter_record(meter, start_ticks, end_ticks);

    series_record(&worker->samples->series, meter_elapsed_ns(meter), 1, latency_ns);
    atomic_store_explicit(&worker->progress_ops, meter->ops, memory_order_relaxed);
    atomic_store_explicit(&worker->worst_ns, meter->histogram->max, memory_order_relaxed);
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

static ALWAYS_INLINE bool run_closed(struct worker *worker, enum call call)
{
    const uint32_t flags = timed_flags(&worker->workload);
    struct flow *flow = worker->flows;
    struct peal_completion last = {0};
    struct meter *meter = &worker->meter;

    for (; !run_is_stopping(worker->run) && meter_begin_trip(meter); flow = next_flow(worker, flow)) {
        const uint64_t count = MIN(worker->workload.batch, meter->most_ops - meter->ops);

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
            const uint64_t end_ticks = clock_ticks();

            if (call == CALL_GENERAL && operation_take_trace(worker, &last))
                continue;
            if (!operation_complete(worker, call, &last))
                return false;
            record(worker, meter->trip_ticks, end_ticks);
            left--;
        }
    }
    release(worker, &last);
    return true;
}

bool loop_closed(struct worker *worker)
{
    const enum call call = operation_call(&worker->workload);

    if (call == CALL_SEND_COPY)
        return run_closed(worker, CALL_SEND_COPY);
    if (call == CALL_WRITE_COPY)
        return run_closed(worker, CALL_WRITE_COPY);
    if (call == CALL_PUBLISH)
        return run_closed(worker, CALL_PUBLISH);
    return run_closed(worker, call);
}

struct open_loop {
    uint64_t unsent; /* operations that may still be sent */
    struct schedule schedule;
    enum call call;
    bool fills_pauses; /* with --warm or --evict */
    struct flow *flow;
    uint64_t due_ticks;
    uint64_t give_up_ticks; /* 0 until the deadline has passed */
    uint64_t outstanding;   /* completions: a traced send has two */
};

static void draw_next(const struct worker *worker, struct open_loop *loop)
{
    loop->due_ticks = clock_ticks_after(worker->meter.origin_ticks, schedule_next_ns(&loop->schedule));
    if (loop->due_ticks > worker->meter.deadline_ticks)
        loop->unsent = 0;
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

    worker->samples->unsent_ops = MIN(loop->unsent, (uint64_t)ceil(bursts * (double)loop->schedule.burst));
    loop->unsent = 0;
}

/*
 * What fell due before the deadline is still sent after it, or a stall near the end would hide the
 * operations that it delayed. But a rate far beyond reach would take for ever, so catching up gets as long
 * again as the run.
 */
static void give_up_if_hopeless(struct worker *worker, struct open_loop *loop, uint64_t now_ticks)
{
    const uint64_t deadline_ticks = worker->meter.deadline_ticks;

    if (loop->give_up_ticks == 0)
        loop->give_up_ticks = now_ticks + (deadline_ticks - worker->meter.origin_ticks);
    if (now_ticks >= loop->give_up_ticks)
        give_up(worker, loop, deadline_ticks);
}

/* Ctrl-C during a stall must not hide the operations that were waiting to go. */
static void stop_early(struct worker *worker, struct open_loop *loop, uint64_t now_ticks)
{
    if (loop->unsent > 0 && clock_ns_between(loop->due_ticks, now_ticks) > LATE_NS)
        give_up(worker, loop, MIN(now_ticks, worker->meter.deadline_ticks));
    loop->unsent = 0;
}

static bool send_due(struct worker *worker, struct open_loop *loop, uint64_t now_ticks)
{
    const uint32_t flags = timed_flags(&worker->workload);
    struct flow *flow = loop->flow;

    for (uint64_t i = 0; i < worker->workload.batch; i++) {
        if (loop->unsent == 0 || loop->due_ticks > now_ticks || !has_room(worker, flow))
            break;
        flow->stamps[flow->submitted & worker->stamp_mask] = (struct stamp){loop->due_ticks, now_ticks};
        if (!operation_submit(worker, loop->call, flow, flow->tag, flags))
            return false;
        loop->outstanding += worker->workload.traced && worker->workload.echoes ? 2 : 1;
        loop->unsent--;
        if (i + 1 == worker->workload.batch)
            peal_flush(worker->queue); /* before the next draw, which may take a logarithm */
        draw_next(worker, loop);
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

/* Does a short step of --warm and of --evict. Returns how long the worker may then sleep. */
static int64_t fill_pause(struct worker *worker, const struct open_loop *loop, uint64_t now_ticks)
{
    const struct settings *settings = &worker->run->outcome->settings;

    /* Rehearsals keep their own schedule: a real application does not know when its next message is due. */
    if (settings->warm_s > 0 && now_ticks >= worker->next_warm_ticks) {
        operation_warm(worker, loop->flow);
        worker->next_warm_ticks = clock_ticks_after(now_ticks, settings->warm_s * 1e9);
    }
    if (!worker->evict_buffer)
        return (int64_t)clock_ns_between(now_ticks, worker->next_warm_ticks);
    if (clock_ns_between(now_ticks, loop->due_ticks) <= EVICT_MARGIN_NS)
        return 0;
    for (int i = 0; i < EVICT_LINES_PER_STEP; i++) {
        worker->evict_buffer[worker->evict_position]++;
        worker->evict_position += WORKLOAD_LINE_BYTES;
        if (worker->evict_position >= settings->evict_bytes)
            worker->evict_position = 0;
    }
    return 0;
}

/* Spends any pause as the options ask, and returns how long the next reap may wait. */
static int64_t use_spare_time(struct worker *worker, const struct open_loop *loop, uint64_t now_ticks)
{
    int64_t most_ns = WORKLOAD_WAIT_NS;

    if (loop->unsent == 0 || !has_room(worker, loop->flow))
        return most_ns;
    if (UNLIKELY(loop->fills_pauses) && loop->outstanding == 0) {
        const int64_t until_next_ns = fill_pause(worker, loop, now_ticks);

        most_ns = MIN(most_ns, until_next_ns);
    }
    return worker->spins ? 0 : MIN(most_ns, (int64_t)clock_ns_between(now_ticks, loop->due_ticks));
}

bool loop_open(struct worker *worker)
{
    const struct settings *settings = &worker->run->outcome->settings;
    struct peal_completion completions[REAP_CAPACITY];
    struct open_loop loop = {
        .unsent = worker->meter.most_ops,
        .schedule = schedule_make(settings->arrivals, settings->rate, settings->burst, worker->index,
                                  settings->threads),
        .call = operation_call(&worker->workload),
        .fills_pauses = settings->warm_s > 0 || settings->evict_bytes > 0,
        .flow = worker->flows,
    };

    draw_next(worker, &loop);
    while (loop.unsent > 0 || loop.outstanding > 0) {
        const uint64_t now_ticks = clock_ticks();

        if (UNLIKELY(run_is_stopping(worker->run)))
            stop_early(worker, &loop, now_ticks);
        if (loop.unsent > 0 && loop.due_ticks <= now_ticks && has_room(worker, loop.flow)) {
            if (UNLIKELY(now_ticks > worker->meter.deadline_ticks))
                give_up_if_hopeless(worker, &loop, now_ticks);
            if (!send_due(worker, &loop, now_ticks))
                return false;
        }
        const int count =
            operation_reap(worker, completions, REAP_CAPACITY, use_spare_time(worker, &loop, now_ticks));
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
 * Reaping and a full queue both flush, so a batch is begun only when all of it has room. A quiet send has no
 * completion to show that its room is free, so a few sends in each window do, for the quiet ones before them.
 */
static ALWAYS_INLINE bool submit_batch(struct worker *worker, enum call call, bool sends, struct flow *flow,
                                       uint64_t count)
{
    const uint64_t window = worker->workload.window;

    /* A publish has no completion, and never waits for room. */
    if (call == CALL_PUBLISH || (call == CALL_GENERAL && worker->workload.op == OP_PUBLISH))
        flow->completed += count;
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

static ALWAYS_INLINE bool run_rate(struct worker *worker, enum call call, bool sends)
{
    const uint64_t batch = worker->workload.batch;
    struct flow *flow = worker->flows;
    struct meter *meter = &worker->meter;

    for (uint64_t stretch = batch; meter_continues(meter) && !run_is_stopping(worker->run);) {
        const uint64_t ops = MIN(stretch, meter->most_ops - meter->ops), then_ticks = meter->now_ticks;

        for (uint64_t left = ops; left > 0; flow = next_flow(worker, flow)) {
            const uint64_t count = MIN(batch, left);

            if (!submit_batch(worker, call, sends, flow, count))
                return false;
            left -= count;
        }
        meter_count(meter, ops);
        stretch = clock_ns_between(then_ticks, meter->now_ticks) < CLOCK_CHECK_NS ? 2 * stretch
                                                                                  : MAX(batch, stretch / 2);
        series_record(&worker->samples->series, meter_elapsed_ns(meter), ops, 0);
        atomic_store_explicit(&worker->progress_ops, meter->ops, memory_order_relaxed);
    }
    return drain(worker, call);
}

bool loop_rate(struct worker *worker)
{
    const enum call call = operation_call(&worker->workload);

    if (call == CALL_SEND_COPY)
        return run_rate(worker, CALL_SEND_COPY, true);
    if (call == CALL_WRITE_COPY)
        return run_rate(worker, CALL_WRITE_COPY, false);
    if (call == CALL_PUBLISH)
        return run_rate(worker, CALL_PUBLISH, false);
    return run_rate(worker, call, worker->workload.op == OP_SEND);
}
