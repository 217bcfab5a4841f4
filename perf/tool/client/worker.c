/* Takes one worker through a run, on its own thread. In direct mode it is also the poller of its channels. */
#include "perf/tool/client/worker.h"

#include "perf/common/wake.h"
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

static void read_counters(const struct run *run, uint64_t counters[static COUNTERS])
{
    struct rusage usage = {0};

    getrusage(RUSAGE_SELF, &usage);
    counters[COUNTER_PREEMPTIONS] += (uint64_t)usage.ru_nivcsw;
    counters[COUNTER_PAGE_FAULTS] += (uint64_t)(usage.ru_minflt + usage.ru_majflt);
    for (uint64_t i = 0; i < run->outcome->workload.channels; i++) {
        struct peal_channel_info info = {.size = sizeof info};

        peal_channel_info(run->runtime, run->connections[i].channel, &info);
        counters[COUNTER_WORK_REQUESTS] += info.work_requests;
        counters[COUNTER_DOORBELLS] += info.doorbells;
        counters[COUNTER_CQES] += info.cqes;
    }
}

void run_count_totals(struct run *run)
{
    const uint64_t *start = run->counters_at_start;
    uint64_t end[COUNTERS] = {0};

    read_counters(run, end);
    /* A channel that has gone reads as zero. */
    if (!run->counted && end[COUNTER_WORK_REQUESTS] >= start[COUNTER_WORK_REQUESTS]) {
        for (enum counter counter = 0; counter < COUNTERS; counter++)
            run->outcome->counters[counter] = end[counter] - start[counter];
    }
    run->counted = true;
}

static void start_measuring(struct run *run)
{
    struct outcome *outcome = run->outcome;
    struct peal_remote_info remote = {.size = sizeof remote};

    if (op_is_one_sided(outcome->workload.op) &&
        peal_remote_info(run->runtime, run->connections[0].remote, &remote) == 0)
        outcome->local_copy = remote.flags & PEAL_SHARED;
    outcome->runtime.size = sizeof outcome->runtime;
    outcome->first_channel.size = sizeof outcome->first_channel;
    peal_runtime_info(run->runtime, &outcome->runtime);
    peal_channel_info(run->runtime, run->connections[0].channel, &outcome->first_channel);
    read_counters(run, run->counters_at_start);
    run->start_ticks = clock_ticks();
}

/*
 * Waits for all workers, of which the last to arrive first does any `action`. A pthread barrier would not do:
 * a direct poller has to go on being stepped, for the other workers that share its channel.
 */
static bool barrier(struct worker *worker, void (*action)(struct run *run))
{
    struct run *run = worker->run;
    const uint64_t passed = run->barriers_passed;
    struct peal_completion completion;

    if (++run->arrivals == (passed + 1) * worker->workload.threads) {
        if (action)
            action(run);
        run->barriers_passed++;
    }
    while (run->barriers_passed == passed && !run->aborted) {
        /* Nothing is outstanding, so an event is a failure, unless a worker has left after the barrier. */
        if (operation_reap(worker, &completion, 1, worker->spins ? 0 : BARRIER_SLEEP_NS) > 0 &&
            run->barriers_passed == passed)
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
    const struct text token = test_token(run->test_id, flow->number);
    /* The runtime delivers a channel's messages to one queue, so workers that share it post receives. */
    const struct peal_channel_options *options =
        PEAL_CHANNEL_OPTIONS(.queue = workload_is_shared(workload) ? NULL : worker->queue, .tag = flow->tag,
                             .poller = (uint32_t)poller + 1,
                             .receive_size = workload->echoes ? 0 : WORKLOAD_LINE_BYTES,
                             .private_data = token.text, .private_length = strlen(token.text));
    const int error = peal_connect(run->runtime, run->test_address.text, options, &connection->channel);

    if (error == -ECONNREFUSED)
        run->refused = true;
    if (error < 0)
        return fail("%s%s", peal_error(),
                    error == -ETIMEDOUT && !address_is_shm(run->test_address.text)
                        ? "; behind a firewall, give the server --data-port"
                        : "");
    if (op_is_one_sided(workload->op) && peal_import(run->runtime, connection->channel, run->descriptor,
                                                     run->descriptor_length, &connection->remote) < 0)
        return fail_as_peal_did();
    if (workload->op == OP_PUBLISH &&
        peal_subscribe(run->runtime, workload_feed_address(run->runtime, run->test_id, true).text,
                       PEAL_SUBSCRIPTION_OPTIONS(.queue = worker->queue, .tag = flow->tag),
                       &(struct peal_channel){0}) < 0)
        return fail_as_peal_did();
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

/* Pins the thread first, so that its memory comes from its own NUMA node. */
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
    worker->may_resume =
        outcome->settings.file.transport.resume_timeout_ns > 0 || outcome->settings.file.transport.rails > 1;
    worker->evict_buffer = outcome->settings.evict_bytes ? allocate(outcome->settings.evict_bytes, 1) : NULL;
    worker->phase_samples = allocate(PHASES, sizeof *worker->phase_samples);
    make_flows(worker);
    const uint64_t landing_bytes = (uint64_t)(worker->flows_end - worker->flows) *
                                   worker->workload.local_slots * worker->workload.stride;

    if (peal_queue_open(run->runtime, PEAL_QUEUE_OPTIONS(.poller = poller), &worker->queue) < 0 ||
        (landing_bytes && peal_alloc(run->runtime, landing_bytes, 0, &landing, &worker->landing_region) < 0))
        return fail_as_peal_did();
    worker->landing = landing;
    /* The server subscribes, and opens its own feed, before it accepts the channel. */
    if (worker->workload.op == OP_PUBLISH &&
        workload_open_feed(&worker->workload, run->runtime, run->test_id, false, &worker->feed))
        return STATUS_FAILED;
    for (const struct flow *flow = worker->flows; flow < worker->flows_end; flow++) {
        if (flow->number < worker->workload.channels && !run->stopping && connect_channel(worker, flow))
            return STATUS_FAILED;
    }
    return run->stopping ? fail("stopped while connecting") : STATUS_OK;
}

static uint64_t share_of(const struct worker *worker, uint64_t total)
{
    return total / worker->workload.threads + (worker->index < total % worker->workload.threads);
}

static struct meter plan_phases(const struct worker *worker, const struct settings *settings)
{
    const uint64_t usual_warmup = settings->count ? MIN(settings->count, WARMUP_OPS) : WARMUP_OPS;
    const struct limit warmup = settings_given(settings, "warmup")
                                    ? (struct limit){share_of(worker, settings->warmup), 0}
                                    : (struct limit){share_of(worker, usual_warmup), WARMUP_NS};
    const struct limit measured = settings->count ? (struct limit){share_of(worker, settings->count), 0}
                                                  : (struct limit){UINT64_MAX, settings->duration_s * 1e9};

    return (struct meter){.limits = {warmup, measured},
                          .histograms = {&worker->phase_samples[PHASE_WARMUP].round_trip,
                                         &worker->phase_samples[PHASE_MEASURED].round_trip}};
}

/* An open loop warms up as a closed one. */
static bool run_phase(struct worker *worker, enum phase phase, uint64_t origin_ticks)
{
    const struct settings *settings = &worker->run->outcome->settings;

    worker->progress_ops = worker->worst_ns = 0;
    worker->samples = &worker->phase_samples[phase];
    meter_next_phase(&worker->meter, origin_ticks);
    const bool completed = settings->test == TEST_RATE                     ? loop_rate(worker)
                           : settings->rate > 0 && phase == PHASE_MEASURED ? loop_open(worker)
                                                                           : loop_closed(worker);

    worker->end_ticks = clock_ticks();
    return completed && (!worker->feed || operation_fence_feed(worker));
}

static bool run_worker(struct worker *worker)
{
    struct run *run = worker->run;

    if (set_up(worker))
        return run_abort(run);
    if (!barrier(worker, NULL))
        return false;
    for (struct flow *flow = worker->flows; flow < worker->flows_end; flow++) {
        flow->channel = run->connections[flow->number % worker->workload.channels].channel;
        flow->remote = run->connections[flow->number % worker->workload.channels].remote;
    }
    worker->meter = plan_phases(worker, &run->outcome->settings);
    const bool warmed = run_phase(worker, PHASE_WARMUP, clock_ticks());

    worker->warmup_ops = worker_completed(worker);
    /* So that a profiler, or a script, can tell the measured phase from the warm-up. */
    pthread_setname_np(pthread_self(), "peal-perf-run");
    return warmed && barrier(worker, start_measuring) &&
           run_phase(worker, PHASE_MEASURED, run->start_ticks) &&
           (!worker->workload.announces_writes || operation_fence(worker)) &&
           barrier(worker, run_count_totals);
}

void *worker_main(void *argument)
{
    struct worker *worker = argument;

    run_worker(worker);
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
    free(worker->phase_samples);
    free((void *)worker->evict_buffer);
}
