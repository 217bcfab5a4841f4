/* Sets a run up with its server, watches over the workers and adds up what they found. On the main thread. */
#include "perf/tool/client/run.h"

#include "perf/common/harness/clock.h"
#include "perf/common/harness/scramble.h"
#include "perf/common/host.h"
#include "perf/common/wake.h"
#include "perf/tool/client/client.h"
#include "perf/tool/client/worker.h"
#include "perf/tool/setup/configuration.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>

enum {
    DISPLAY_INTERVAL_MS = 250,
    STOP_GRACE_MS = 2000, /* for what is in flight when the user asks to stop */
};

struct run {
    struct crew crew;
    struct client client;
    struct settings opened; /* with the provider that the link settled on */
    struct worker *workers;
    uint64_t worker_count;
};

static enum status plan(struct run *run, struct outcome *outcome)
{
    const struct carrier *carrier = &run->client.link.carrier;
    const bool has_device = carrier->provider != PEAL_PROVIDER_SHM;

    if (client_call(&run->client, session_request("hello"), &outcome->server))
        return STATUS_FAILED;
    const struct venue here = {.cores = cores_allowed(), .emulated = has_device && !carrier->hardware};
    struct venue there = {.emulated = has_device && !json_flag(outcome->server, "hardware"),
                          .taken = json_flag(outcome->server, "taken")};
    const bool same_host = strcmp(json_text(outcome->server, "boot_id"), host_boot_id()) == 0;
    const enum server_place place = !outcome->settings.address ? SERVER_OWN
                                    : same_host                ? SERVER_SAME_HOST
                                                               : SERVER_ELSEWHERE;

    if (!cores_parse(json_text(outcome->server, "cores"), &there.cores))
        return fail("the server did not say which cores it has");
    struct settings theirs = {0};

    if (settings_set(&theirs, option_named("idle"), json_text(outcome->server, "idle")))
        return fail("the server did not say how it idles");
    there.idle = theirs.idle;
    outcome->carrier = *carrier;
    outcome->carrier.hardware = carrier->hardware && !there.emulated;
    return layout_plan(&outcome->settings, &outcome->workload, &here, &there, place, &outcome->layout);
}

static enum status start_target(struct run *run, struct outcome *outcome)
{
    json_object *request = session_request("start"), *reply;

    settings_to_json(&outcome->settings, OPTION_SENT, json_add_object(request, "settings"));
    json_add_text(request, "cores", cores_list(&outcome->layout.target.cores).text);
    json_add_flag(request, "fits", outcome->layout.target.fits);
    json_add_flag(request, "spins", outcome->layout.target.spins);
    if (client_call(&run->client, request, &reply))
        return STATUS_FAILED;
    run->crew.descriptor_length = json_bytes(reply, "descriptor", run->crew.descriptor, PEAL_DESCRIPTOR_MAX);
    json_add_text(outcome->server, "mode", json_text(reply, "mode"));
    json_add(outcome->server, "config",
             json_object_get(outcome->layout.one_process ? outcome->config : json_at(reply, "config")));
    const enum status status = invitation_read(reply, run->client.address, &run->crew.invitation);

    json_object_put(reply);
    return status;
}

static enum status set_up(struct run *run, struct outcome *outcome, const char *address)
{
    const struct settings *settings = &outcome->settings;
    enum status status;

    if ((status = client_open(&run->client, settings, address)) || (status = plan(run, outcome)))
        return status;
    run->opened = *settings;
    run->opened.provider = outcome->carrier.provider;
    if ((status = configuration_open(&run->opened, &outcome->workload, &outcome->layout.initiator,
                                     settings->mode == MODE_DIRECT ? settings->threads : 0, outcome->config,
                                     &run->crew.runtime)))
        return status;
    if (outcome->layout.one_process)
        client_fold_server(&run->client, settings, run->crew.runtime);
    if (pattern_make(run->crew.runtime, &outcome->workload, 0, &run->crew.pattern))
        return STATUS_FAILED;
    return start_target(run, outcome);
}

static void start_workers(struct run *run)
{
    for (; run->worker_count < run->crew.outcome->workload.threads; run->worker_count++) {
        struct worker *worker = &run->workers[run->worker_count];

        worker->crew = &run->crew;
        worker->index = run->worker_count;
        const int error = pthread_create(&worker->thread, NULL, worker_main, worker);

        if (error) {
            set_reason("cannot start a thread: %s", strerror(error));
            crew_abandon(&run->crew);
            return;
        }
    }
}

static struct progress read_progress(const struct run *run)
{
    const uint64_t start_ticks = run->crew.start_ticks;
    struct progress progress = {.elapsed_s = (double)clock_ns_between(start_ticks, clock_ticks()) / 1e9};

    for (uint64_t i = 0; i < run->worker_count; i++) {
        const uint64_t worst_ns = run->workers[i].worst_ns;

        progress.ops += run->workers[i].progress_ops;
        progress.worst_ns = MAX(progress.worst_ns, worst_ns);
    }
    return progress;
}

/* An open loop is silent between its arrivals, and Poisson gaps can be many times their mean. */
static uint64_t stall_limit_ms(const struct settings *settings)
{
    const double gap_s = settings->rate > 0 ? (double)settings->burst / settings->rate : 0;

    return (uint64_t)((settings->timeout_s + 30 * gap_s) * 1e3);
}

static void supervise(struct run *run, progress_display *display)
{
    struct crew *crew = &run->crew;
    uint64_t limit_ms = stall_limit_ms(&crew->outcome->settings);
    uint64_t seen_ops = 0, seen_ns = clock_monotonic_ns();

    while (crew->departures < run->worker_count) {
        const int sleep_ms = (int)MIN(limit_ms / 2, display ? DISPLAY_INTERVAL_MS : INT32_MAX);
        const bool connected = crew->connected;

        if (client_sleep(&run->client, sleep_ms))
            crew_abandon(crew);
        const struct progress progress = read_progress(run);

        if (wake_stop_requested() && !crew->outcome->interrupted) {
            crew->outcome->interrupted = true;
            crew->stopping = true;
            limit_ms = STOP_GRACE_MS;
            seen_ns = clock_monotonic_ns();
        }
        if (!connected || progress.ops != seen_ops) {
            seen_ops = progress.ops;
            seen_ns = clock_monotonic_ns();
        } else if ((clock_monotonic_ns() - seen_ns) / PEAL_MILLISECOND >= limit_ms) {
            set_reason("nothing has completed for %s", say_duration((double)limit_ms * 1e6).text);
            crew_abandon(crew);
        }
        if (display && crew->start_ticks)
            display(&progress);
    }
    if (display)
        display(NULL);
}

static void merge_samples(struct samples *into, struct samples *from)
{
    histogram_merge(&into->round_trip, &from->round_trip);
    histogram_merge(&into->from_send, &from->from_send);
    for (size_t i = 0; i < STAGE_COUNT; i++)
        histogram_merge(&into->stages[i], &from->stages[i]);
    series_merge(&into->series, &from->series);
    into->rehearsals += from->rehearsals;
    into->late_ops += from->late_ops;
    into->unsent_ops += from->unsent_ops;
    into->max_lag_ns = MAX(into->max_lag_ns, from->max_lag_ns);
}

static void add_up(struct run *run, struct outcome *outcome)
{
    outcome->measured = run->crew.start_ticks != 0;
    if (!outcome->measured)
        return;
    crew_count(&run->crew);
    for (uint64_t i = 0; i < run->worker_count; i++) {
        struct worker *worker = &run->workers[i];

        outcome->warmup_ops += worker->warmup_ops;
        outcome->ops += worker_completed(worker) - worker->warmup_ops;
        outcome->elapsed_ns =
            MAX(outcome->elapsed_ns, clock_ns_between(run->crew.start_ticks, worker->end_ticks));
        merge_samples(&outcome->samples, worker->samples);
    }
}

/* If the fetch-adds were atomic, then between them they returned each of the word's values once. */
static enum status check_digests(const struct run *run, uint64_t total_ops)
{
    uint64_t difference = 0;

    for (uint64_t i = 0; i < run->worker_count; i++)
        difference += run->workers[i].value_digest;
    for (uint64_t i = 0; i < total_ops; i++)
        difference -= scramble(WORKLOAD_FIRST_VALUE + i);
    return difference ? fail("the fetch-adds returned some value twice, or skipped one") : STATUS_OK;
}

static void audit(struct run *run, const struct outcome *outcome)
{
    const struct workload *workload = &outcome->workload;
    const uint64_t total_ops = outcome->warmup_ops + outcome->ops;
    const bool leaves_trace = workload->op != OP_READ && (workload->op != OP_WRITE || workload->notices);
    struct trouble *trouble = &run->crew.trouble;
    json_object *reply;

    if (client_call(&run->client, session_request("finish"), &reply)) {
        trouble_note(trouble, 1);
        return;
    }
    if (json_count(reply, "errors") > 0) {
        set_reason("at the server, %s", json_text(reply, "first_error"));
        trouble_note(trouble, json_count(reply, "errors"));
    }
    if (leaves_trace && json_count(reply, "tally") != total_ops) {
        set_reason("%" PRIu64 " operations completed, but the server saw %" PRIu64, total_ops,
                   json_count(reply, "tally"));
        trouble_note(trouble, 1);
    }
    if (workload->verify && workload->op == OP_FETCH_ADD && check_digests(run, total_ops))
        trouble_note(trouble, 1);
    json_object_put(reply);
}

static enum status explain_refusal(struct run *run)
{
    json_object *reply;

    if (client_call(&run->client, session_request("finish"), &reply))
        return STATUS_FAILED;
    if (*json_text(reply, "first_error"))
        set_reason("the server refused a channel: %s", json_text(reply, "first_error"));
    else
        set_reason("%s", trouble_reason(&run->crew.trouble));
    json_object_put(reply);
    return STATUS_FAILED;
}

static enum status carry_out(struct run *run, struct outcome *outcome, progress_display *display)
{
    start_workers(run);
    supervise(run, display);
    for (uint64_t i = 0; i < run->worker_count; i++)
        pthread_join(run->workers[i].thread, NULL);
    add_up(run, outcome);
    if (!run->crew.abandoned)
        audit(run, outcome);
    outcome->errors = run->crew.trouble.errors;
    if (run->crew.turned_away)
        return explain_refusal(run);
    if (outcome->errors)
        return fail("%s", trouble_reason(&run->crew.trouble));
    if (outcome->ops > 0)
        return STATUS_OK;
    return fail(outcome->interrupted ? "stopped before anything was measured"
                                     : "no operation was measured in that time; raise --duration");
}

enum status run_test(const struct settings *settings, const char *own_address, progress_display *display,
                     struct outcome **result)
{
    struct outcome *outcome = *result = allocate(1, sizeof *outcome);
    struct run run = {.crew.outcome = outcome};

    outcome->settings = *settings;
    outcome->config = json_object_new_object();
    outcome->started = time(NULL);
    if (workload_make(settings, &outcome->workload))
        return STATUS_USAGE;
    run.workers = allocate(outcome->workload.threads, sizeof *run.workers);
    run.crew.connections = allocate(outcome->workload.channels, sizeof *run.crew.connections);
    enum status status = set_up(&run, outcome, settings->address ? settings->address : own_address);

    if (!status)
        status = carry_out(&run, outcome, display);
    client_close(&run.client, run.crew.runtime);
    for (uint64_t i = 0; i < run.worker_count; i++)
        worker_free(&run.workers[i]);
    free(run.workers);
    free(run.crew.connections);
    return status;
}

void outcome_free(struct outcome *outcome)
{
    json_object_put(outcome->server);
    json_object_put(outcome->config);
    free(outcome);
}
