/* Takes one initiator thread through a run. In direct mode it is also the poller of its channels. */
#include "perf/tool/client/worker.h"

#include "perf/common/harness/clock.h"
#include "perf/common/wake.h"
#include "perf/tool/client/loops.h"
#include "perf/tool/client/operation.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/resource.h>

enum {
    BARRIER_SLEEP_NS = 100 * PEAL_MICROSECOND,
    WARMUP_OPS = 10000,
    WARMUP_NS = 100 * PEAL_MILLISECOND,
};

bool run_abort(struct run *run)
{
    if (!atomic_exchange(&run->aborted, true))
        error_log_add(&run->error_log, 1);
    run->stopping = true;
    return false;
}

static struct counters read_counters(const struct run *run)
{
    struct rusage usage = {0};

    getrusage(RUSAGE_SELF, &usage);
    struct counters sum = {.preemptions = (uint64_t)usage.ru_nivcsw,
                           .page_faults = (uint64_t)(usage.ru_minflt + usage.ru_majflt)};

    for (uint64_t i = 0; i < run->outcome->workload.channels; i++) {
        struct peal_channel_info info = {.size = sizeof info};

        peal_channel_info(run->runtime, run->connections[i].channel, &info);
        sum.work_requests += info.work_requests;
        sum.doorbells += info.doorbells;
        sum.cqes += info.cqes;
    }
    return sum;
}

void run_count_totals(struct run *run)
{
    const struct counters start = run->counters_at_start, end = read_counters(run);

    if (!run->counted && end.work_requests >= start.work_requests)
        run->outcome->counters = (struct counters){
            end.work_requests - start.work_requests, end.doorbells - start.doorbells, end.cqes - start.cqes,
            end.preemptions - start.preemptions, end.page_faults - start.page_faults};
    run->counted = true;
}

static void note_connected(struct run *run)
{
    run->connected = true;
}

static struct path read_path(const struct run *run)
{
    struct peal_runtime_info runtime = {.size = sizeof runtime};
    struct peal_channel_info channel = {.size = sizeof channel};

    peal_runtime_info(run->runtime, &runtime);
    peal_channel_info(run->runtime, run->connections[0].channel, &channel);
    return (struct path){runtime.port, channel.gid_index, channel.mtu};
}

static void start_measuring(struct run *run)
{
    struct peal_remote_info remote = {.size = sizeof remote};

    if (run->outcome->workload.op != OP_SEND &&
        peal_remote_info(run->runtime, run->connections[0].remote, &remote) == 0)
        run->outcome->local_copy = remote.flags & PEAL_SHARED;
    run->outcome->path = read_path(run);
    run->counters_at_start = read_counters(run);
    run->start_ticks = clock_ticks();
}

/*
 * Waits for all threads, of which the last does `action` first. It cannot be a pthread barrier: a direct
 * poller has to go on being stepped, for the others that share its channel.
 */
static bool barrier(struct worker *worker, void (*action)(struct run *run))
{
    struct run *run = worker->run;
    const uint64_t barriers_passed = run->barriers_passed;
    struct peal_completion completion;

    if (++run->arrivals == (barriers_passed + 1) * worker->workload.threads) {
        action(run);
        run->barriers_passed++;
    }
    while (run->barriers_passed == barriers_passed && !run->aborted) {
        /*
         * Nothing is outstanding, so a completion is bad news, unless it is a peer leaving after the meeting.
         */
        if (peal_reap(worker->queue, &completion, 1, worker->spins ? 0 : BARRIER_SLEEP_NS) > 0 &&
            run->barriers_passed == barriers_passed)
            return operation_failed(worker, &completion);
    }
    return !run->aborted;
}

static enum status connect_channel(struct worker *worker, const struct flow *flow)
{
    struct run *run = worker->run;
    const struct settings *settings = &run->outcome->settings;
    const struct workload *workload = &worker->workload;
    struct connection *connection = &run->connections[flow->number];
    const uint64_t poller = settings->mode == MODE_DIRECT ? worker->index : flow->number % settings->pollers;
    const struct token token = invitation_token(&run->invitation, flow->number);
    /* The runtime delivers a channel's messages to one queue, so threads that share one post their own. */
    const struct peal_channel_options *options =
        PEAL_CHANNEL_OPTIONS(.queue = workload_is_shared(workload) ? NULL : worker->queue, .tag = flow->tag,
                             .poller = (uint32_t)poller + 1,
                             .receive_size = workload->echoes ? 0 : WORKLOAD_LINE_BYTES,
                             .private_data = token.text, .private_length = strlen(token.text));
    const int error = peal_connect(run->runtime, run->invitation.address, options, &connection->channel);

    if (error == -ECONNREFUSED)
        run->refused = true;
    if (error < 0)
        return fail("%s%s", peal_error(),
                    error == -ETIMEDOUT && !address_is_shm(run->invitation.address)
                        ? "; behind a firewall, give the server --data-port"
                        : "");
    if (workload->op != OP_SEND && peal_import(run->runtime, connection->channel, run->descriptor,
                                               run->descriptor_length, &connection->remote) < 0)
        return fail("%s", peal_error());
    return STATUS_OK;
}

static void make_flows(struct worker *worker)
{
    const struct workload *workload = &worker->workload;
    const uint64_t count = howmany(workload->flows - worker->index, workload->threads);

    while (worker->stamp_mask + 1 < workload->window)
        worker->stamp_mask = 2 * worker->stamp_mask + 1;
    worker->flows = allocate(count, sizeof *worker->flows);
    worker->flows_end = worker->flows + count;
    for (uint32_t i = 0; i < count; i++) {
        const uint64_t number = worker->index + i * workload->threads;

        worker->flows[i] = (struct flow){
            .number = number,
            .tag = tag_make(i, 1),
            .remote_offset = workload_remote_offset(workload, number, 0),
            .local_offset = i * workload->local_slots * workload->stride,
            .least_value = WORKLOAD_FIRST_VALUE,
            .stamps = allocate(worker->stamp_mask + 1, sizeof(struct stamp)),
        };
    }
}

/* Pins first, so that its memory comes from its own node. */
static enum status set_up(struct worker *worker)
{
    struct run *run = worker->run;
    const struct outcome *outcome = run->outcome;
    const uint32_t poller = outcome->settings.mode == MODE_DIRECT ? (uint32_t)worker->index + 1 : 0;
    void *landing = NULL;

    if (outcome->layout.initiator.fits && cores_pin(&outcome->layout.thread_cores, worker->index))
        return STATUS_FAILED;
    /* The default slack would make an open loop that sleeps 50 microseconds late. */
    prctl(PR_SET_TIMERSLACK, 1UL);
    worker->workload = outcome->workload;
    worker->pattern = run->pattern;
    worker->spins = outcome->layout.initiator.spins;
    worker->idle_work = (struct idle_work){
        .evict_buffer = outcome->settings.evict_bytes ? allocate(outcome->settings.evict_bytes, 1) : NULL,
        .evict_bytes = outcome->settings.evict_bytes,
        .warm_ns = outcome->settings.warm_s * 1e9};
    make_flows(worker);
    const uint64_t landing_bytes = (uint64_t)(worker->flows_end - worker->flows) *
                                   worker->workload.local_slots * worker->workload.stride;

    if (peal_queue_open(run->runtime, PEAL_QUEUE_OPTIONS(.poller = poller), &worker->queue) < 0 ||
        (landing_bytes && peal_alloc(run->runtime, landing_bytes, 0, &landing, &worker->landing_region) < 0))
        return fail("%s", peal_error());
    worker->landing = landing;
    for (const struct flow *flow = worker->flows; flow < worker->flows_end; flow++) {
        if (flow->number < worker->workload.channels && !run->stopping && connect_channel(worker, flow))
            return STATUS_FAILED;
    }
    return run->stopping ? fail("stopped while connecting") : STATUS_OK;
}

static void join_connections(struct worker *worker)
{
    for (struct flow *flow = worker->flows; flow < worker->flows_end; flow++) {
        const struct connection *connection =
            &worker->run->connections[flow->number % worker->workload.channels];

        flow->channel = connection->channel;
        flow->remote = connection->remote;
    }
}

static struct limit limit_by_count(const struct worker *worker, uint64_t total)
{
    const uint64_t threads = worker->workload.threads;

    return (struct limit){total / threads + (worker->index < total % threads), UINT64_MAX};
}

static bool drive(struct worker *worker, struct limit limit, bool paced)
{
    const struct settings *settings = &worker->run->outcome->settings;

    if (settings->test == TEST_RATE)
        return loop_rate(worker, limit);
    return paced ? loop_open(worker, limit) : loop_closed(worker, limit);
}

/* Its samples go elsewhere, since wiping them afterwards would empty the cache that it has just warmed. */
static bool warm_up(struct worker *worker, struct samples *scratch)
{
    const struct settings *settings = &worker->run->outcome->settings;
    struct samples *kept = worker->samples;
    struct limit limit = limit_by_count(worker, settings->warmup);

    worker->origin_ticks = clock_ticks();
    if (!settings_given(settings, "warmup")) {
        limit = limit_by_count(worker, settings->count ? MIN(settings->count, WARMUP_OPS) : WARMUP_OPS);
        limit.deadline_ticks = clock_ticks_after(worker->origin_ticks, WARMUP_NS);
    }
    worker->samples = scratch;
    const bool warmed = drive(worker, limit, false);

    worker->samples = kept;
    worker->warmup_ops = worker_completed(worker);
    /* So that a profiler, or a script, can tell the measured part from the warm-up. */
    pthread_setname_np(pthread_self(), "peal-perf-run");
    return warmed;
}

static bool measure(struct worker *worker)
{
    const struct settings *settings = &worker->run->outcome->settings;
    struct limit limit = limit_by_count(worker, settings->count);

    worker->progress_ops = worker->worst_ns = 0;
    worker->origin_ticks = worker->run->start_ticks;
    if (!settings->count)
        limit =
            (struct limit){UINT64_MAX, clock_ticks_after(worker->origin_ticks, settings->duration_s * 1e9)};
    const bool measured = drive(worker, limit, settings->rate > 0);

    worker->end_ticks = clock_ticks();
    return measured;
}

static bool run_worker(struct worker *worker, struct samples *scratch)
{
    if (set_up(worker))
        return run_abort(worker->run);
    if (!barrier(worker, note_connected))
        return false;
    join_connections(worker);
    return warm_up(worker, scratch) && barrier(worker, start_measuring) && measure(worker) &&
           (!worker->workload.announces_writes || operation_fence(worker)) &&
           barrier(worker, run_count_totals);
}

void *worker_main(void *argument)
{
    struct worker *worker = argument;
    struct samples *scratch = allocate(1, sizeof *scratch);

    worker->samples = allocate(1, sizeof *worker->samples);
    run_worker(worker, scratch);
    free(scratch);
    if (worker->queue)
        peal_queue_close(worker->queue);
    worker->run->finished_workers++;
    wake_main_thread();
    return NULL;
}

uint64_t worker_completed(const struct worker *worker)
{
    uint64_t completed = 0;

    for (const struct flow *flow = worker->flows; flow < worker->flows_end; flow++)
        completed += flow->completed;
    return completed;
}

void worker_free(struct worker *worker)
{
    for (const struct flow *flow = worker->flows; flow < worker->flows_end; flow++)
        free(flow->stamps);
    free(worker->flows);
    free(worker->samples);
    free((void *)worker->idle_work.evict_buffer);
}
