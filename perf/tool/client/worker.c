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
    MEETING_NAP_NS = 100 * PEAL_MICROSECOND,
    WARMUP_OPS = 10000,
    WARMUP_NS = 100 * PEAL_MILLISECOND,
};

bool crew_abandon(struct crew *crew)
{
    if (!atomic_exchange(&crew->abandoned, true))
        trouble_note(&crew->trouble, 1);
    crew->stopping = true;
    return false;
}

static struct counters read_counters(const struct crew *crew)
{
    struct rusage usage = {0};

    getrusage(RUSAGE_SELF, &usage);
    struct counters sum = {.preemptions = (uint64_t)usage.ru_nivcsw,
                           .page_faults = (uint64_t)(usage.ru_minflt + usage.ru_majflt)};

    for (uint64_t i = 0; i < crew->outcome->workload.channels; i++) {
        struct peal_channel_info info = {.size = sizeof info};

        peal_channel_info(crew->runtime, crew->connections[i].channel, &info);
        sum.work_requests += info.work_requests;
        sum.doorbells += info.doorbells;
        sum.cqes += info.cqes;
    }
    return sum;
}

void crew_count(struct crew *crew)
{
    const struct counters start = crew->counters_at_start, end = read_counters(crew);

    if (!crew->counted && end.work_requests >= start.work_requests)
        crew->outcome->counters = (struct counters){
            end.work_requests - start.work_requests, end.doorbells - start.doorbells, end.cqes - start.cqes,
            end.preemptions - start.preemptions, end.page_faults - start.page_faults};
    crew->counted = true;
}

static void note_connected(struct crew *crew)
{
    crew->connected = true;
}

static struct path read_path(const struct crew *crew)
{
    struct peal_runtime_info runtime = {.size = sizeof runtime};
    struct peal_channel_info channel = {.size = sizeof channel};

    peal_runtime_info(crew->runtime, &runtime);
    peal_channel_info(crew->runtime, crew->connections[0].channel, &channel);
    return (struct path){runtime.port, channel.gid_index, channel.mtu};
}

static void start_measuring(struct crew *crew)
{
    struct peal_remote_info remote = {.size = sizeof remote};

    if (crew->outcome->workload.op != OP_SEND &&
        peal_remote_info(crew->runtime, crew->connections[0].remote, &remote) == 0)
        crew->outcome->local_copy = remote.flags & PEAL_SHARED;
    crew->outcome->path = read_path(crew);
    crew->counters_at_start = read_counters(crew);
    crew->start_ticks = clock_ticks();
}

/*
 * Waits for all threads, of which the last does `action` first. It cannot be a pthread barrier: a direct
 * poller has to go on being stepped, for the others that share its channel.
 */
static bool meet(struct worker *worker, void (*action)(struct crew *crew))
{
    struct crew *crew = worker->crew;
    const uint64_t meetings = crew->meetings;
    struct peal_completion completion;

    if (++crew->arrivals == (meetings + 1) * worker->workload.threads) {
        action(crew);
        crew->meetings++;
    }
    while (crew->meetings == meetings && !crew->abandoned) {
        /*
         * Nothing is outstanding, so a completion is bad news, unless it is a peer leaving after the meeting.
         */
        if (peal_reap(worker->queue, &completion, 1, worker->spins ? 0 : MEETING_NAP_NS) > 0 &&
            crew->meetings == meetings)
            return operation_failed(worker, &completion);
    }
    return !crew->abandoned;
}

static enum status connect_channel(struct worker *worker, const struct lane *lane)
{
    struct crew *crew = worker->crew;
    const struct settings *settings = &crew->outcome->settings;
    const struct workload *workload = &worker->workload;
    struct connection *connection = &crew->connections[lane->number];
    const uint64_t poller = settings->mode == MODE_DIRECT ? worker->index : lane->number % settings->pollers;
    const struct ticket ticket = invitation_ticket(&crew->invitation, lane->number);
    /* The runtime delivers a channel's messages to one queue, so threads that share one post their own. */
    const struct peal_channel_options *options =
        PEAL_CHANNEL_OPTIONS(.queue = workload_is_shared(workload) ? NULL : worker->queue, .tag = lane->tag,
                             .poller = (uint32_t)poller + 1,
                             .receive_size = workload->echoes ? 0 : WORKLOAD_LINE_BYTES,
                             .private_data = ticket.text, .private_length = strlen(ticket.text));
    const int error = peal_connect(crew->runtime, crew->invitation.address, options, &connection->channel);

    if (error == -ECONNREFUSED)
        crew->turned_away = true;
    if (error < 0)
        return fail("%s%s", peal_error(),
                    error == -ETIMEDOUT && !address_is_shm(crew->invitation.address)
                        ? "; behind a firewall, give the server --data-port"
                        : "");
    if (workload->op != OP_SEND && peal_import(crew->runtime, connection->channel, crew->descriptor,
                                               crew->descriptor_length, &connection->remote) < 0)
        return fail("%s", peal_error());
    return STATUS_OK;
}

static void make_lanes(struct worker *worker)
{
    const struct workload *workload = &worker->workload;
    const uint64_t count = howmany(workload->lanes - worker->index, workload->threads);

    while (worker->stamp_mask + 1 < workload->window)
        worker->stamp_mask = 2 * worker->stamp_mask + 1;
    worker->lanes = allocate(count, sizeof *worker->lanes);
    worker->lanes_end = worker->lanes + count;
    for (uint32_t i = 0; i < count; i++) {
        const uint64_t number = worker->index + i * workload->threads;

        worker->lanes[i] = (struct lane){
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
    struct crew *crew = worker->crew;
    const struct outcome *outcome = crew->outcome;
    const uint32_t poller = outcome->settings.mode == MODE_DIRECT ? (uint32_t)worker->index + 1 : 0;
    void *landing = NULL;

    if (outcome->layout.initiator.fits && cores_pin(&outcome->layout.thread_cores, worker->index))
        return STATUS_FAILED;
    /* The default slack would make an open loop that sleeps 50 microseconds late. */
    prctl(PR_SET_TIMERSLACK, 1UL);
    worker->workload = outcome->workload;
    worker->pattern = crew->pattern;
    worker->spins = outcome->layout.initiator.spins;
    worker->pastime = (struct pastime){
        .ballast = outcome->settings.evict_bytes ? allocate(outcome->settings.evict_bytes, 1) : NULL,
        .ballast_bytes = outcome->settings.evict_bytes,
        .warm_ns = outcome->settings.warm_s * 1e9};
    make_lanes(worker);
    const uint64_t landing_bytes = (uint64_t)(worker->lanes_end - worker->lanes) *
                                   worker->workload.local_slots * worker->workload.stride;

    if (peal_queue_open(crew->runtime, PEAL_QUEUE_OPTIONS(.poller = poller), &worker->queue) < 0 ||
        (landing_bytes && peal_alloc(crew->runtime, landing_bytes, 0, &landing, &worker->landing_region) < 0))
        return fail("%s", peal_error());
    worker->landing = landing;
    for (const struct lane *lane = worker->lanes; lane < worker->lanes_end; lane++) {
        if (lane->number < worker->workload.channels && !crew->stopping && connect_channel(worker, lane))
            return STATUS_FAILED;
    }
    return crew->stopping ? fail("stopped while connecting") : STATUS_OK;
}

static void join_connections(struct worker *worker)
{
    for (struct lane *lane = worker->lanes; lane < worker->lanes_end; lane++) {
        const struct connection *connection =
            &worker->crew->connections[lane->number % worker->workload.channels];

        lane->channel = connection->channel;
        lane->remote = connection->remote;
    }
}

static struct limit limit_by_count(const struct worker *worker, uint64_t total)
{
    const uint64_t threads = worker->workload.threads;

    return (struct limit){total / threads + (worker->index < total % threads), UINT64_MAX};
}

static bool drive(struct worker *worker, struct limit limit, bool paced)
{
    const struct settings *settings = &worker->crew->outcome->settings;

    if (settings->test == TEST_RATE)
        return loop_rate(worker, limit);
    return paced ? loop_open(worker, limit) : loop_closed(worker, limit);
}

/* Its samples go elsewhere, since wiping them afterwards would empty the cache that it has just warmed. */
static bool warm_up(struct worker *worker, struct samples *scratch)
{
    const struct settings *settings = &worker->crew->outcome->settings;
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
    const struct settings *settings = &worker->crew->outcome->settings;
    struct limit limit = limit_by_count(worker, settings->count);

    worker->progress_ops = worker->worst_ns = 0;
    worker->origin_ticks = worker->crew->start_ticks;
    if (!settings->count)
        limit =
            (struct limit){UINT64_MAX, clock_ticks_after(worker->origin_ticks, settings->duration_s * 1e9)};
    const bool measured = drive(worker, limit, settings->rate > 0);

    worker->end_ticks = clock_ticks();
    return measured;
}

static bool take_part(struct worker *worker, struct samples *scratch)
{
    if (set_up(worker))
        return crew_abandon(worker->crew);
    if (!meet(worker, note_connected))
        return false;
    join_connections(worker);
    return warm_up(worker, scratch) && meet(worker, start_measuring) && measure(worker) &&
           (!worker->workload.notices || operation_confirm(worker)) && meet(worker, crew_count);
}

void *worker_main(void *argument)
{
    struct worker *worker = argument;
    struct samples *scratch = allocate(1, sizeof *scratch);

    worker->samples = allocate(1, sizeof *worker->samples);
    take_part(worker, scratch);
    free(scratch);
    if (worker->queue)
        peal_queue_close(worker->queue);
    worker->crew->departures++;
    wake_main_thread();
    return NULL;
}

uint64_t worker_completed(const struct worker *worker)
{
    uint64_t completed = 0;

    for (const struct lane *lane = worker->lanes; lane < worker->lanes_end; lane++)
        completed += lane->completed;
    return completed;
}

void worker_free(struct worker *worker)
{
    for (const struct lane *lane = worker->lanes; lane < worker->lanes_end; lane++)
        free(lane->stamps);
    free(worker->lanes);
    free(worker->samples);
    free((void *)worker->pastime.ballast);
}
