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

struct supervisor {
    struct run run;
    struct client client;
    struct settings opened; /* with the provider that the link settled on */
    struct worker *workers;
    uint64_t worker_count;
};

static enum status plan(struct supervisor *supervisor, struct outcome *outcome)
{
    const struct transport *transport = &supervisor->client.control.transport;
    const bool has_device = transport->provider != PEAL_PROVIDER_SHM;

    if (client_call(&supervisor->client, session_request("hello"), &outcome->server))
        return STATUS_FAILED;
    const struct resources here = {.cores = cores_allowed(), .emulated = has_device && !transport->hardware};
    struct resources there = {.emulated = has_device && !json_flag(outcome->server, "hardware"),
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
    outcome->transport = *transport;
    outcome->transport.hardware = transport->hardware && !there.emulated;
    return layout_plan(&outcome->settings, &outcome->workload, &here, &there, place, &outcome->layout);
}

static enum status start_target(struct supervisor *supervisor, struct outcome *outcome)
{
    json_object *request = session_request("start"), *reply;

    settings_to_json(&outcome->settings, OPTION_SENT, json_add_object(request, "settings"));
    json_add_text(request, "cores", cores_list(&outcome->layout.target.cores).text);
    json_add_flag(request, "fits", outcome->layout.target.fits);
    json_add_flag(request, "spins", outcome->layout.target.spins);
    if (client_call(&supervisor->client, request, &reply))
        return STATUS_FAILED;
    supervisor->run.descriptor_length =
        json_bytes(reply, "descriptor", supervisor->run.descriptor, PEAL_DESCRIPTOR_MAX);
    json_add_text(outcome->server, "mode", json_text(reply, "mode"));
    json_add(outcome->server, "config",
             json_object_get(outcome->layout.one_process ? outcome->config : json_at(reply, "config")));
    const enum status status =
        invitation_read(reply, supervisor->client.address, &supervisor->run.invitation);

    json_object_put(reply);
    return status;
}

static enum status set_up(struct supervisor *supervisor, struct outcome *outcome, const char *address)
{
    const struct settings *settings = &outcome->settings;
    enum status status;

    if ((status = client_open(&supervisor->client, settings, address)) ||
        (status = plan(supervisor, outcome)))
        return status;
    supervisor->opened = *settings;
    supervisor->opened.provider = outcome->transport.provider;
    if ((status = configuration_open(&supervisor->opened, &outcome->workload, &outcome->layout.initiator,
                                     settings->mode == MODE_DIRECT ? settings->threads : 0, outcome->config,
                                     &supervisor->run.runtime)))
        return status;
    if (outcome->layout.one_process)
        client_embed_server(&supervisor->client, settings, supervisor->run.runtime);
    if (pattern_make(supervisor->run.runtime, &outcome->workload, 0, &supervisor->run.pattern))
        return STATUS_FAILED;
    return start_target(supervisor, outcome);
}

static void start_workers(struct supervisor *supervisor)
{
    for (; supervisor->worker_count < supervisor->run.outcome->workload.threads; supervisor->worker_count++) {
        struct worker *worker = &supervisor->workers[supervisor->worker_count];

        worker->run = &supervisor->run;
        worker->index = supervisor->worker_count;
        const int error = pthread_create(&worker->thread, NULL, worker_main, worker);

        if (error) {
            set_reason("cannot start a thread: %s", strerror(error));
            run_abort(&supervisor->run);
            return;
        }
    }
}

static struct progress read_progress(const struct supervisor *supervisor)
{
    const uint64_t start_ticks = supervisor->run.start_ticks;
    struct progress progress = {.elapsed_s = (double)clock_ns_between(start_ticks, clock_ticks()) / 1e9};

    for (uint64_t i = 0; i < supervisor->worker_count; i++) {
        const uint64_t worst_ns = supervisor->workers[i].worst_ns;

        progress.ops += supervisor->workers[i].progress_ops;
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

static void supervise(struct supervisor *supervisor, progress_display *display)
{
    struct run *run = &supervisor->run;
    uint64_t limit_ms = stall_limit_ms(&run->outcome->settings);
    uint64_t seen_ops = 0, seen_ns = clock_monotonic_ns();

    while (run->finished_workers < supervisor->worker_count) {
        const int sleep_ms = (int)MIN(limit_ms / 2, display ? DISPLAY_INTERVAL_MS : INT32_MAX);
        const bool connected = run->connected;

        if (client_sleep(&supervisor->client, sleep_ms))
            run_abort(run);
        const struct progress progress = read_progress(supervisor);

        if (wake_stop_requested() && !run->outcome->interrupted) {
            run->outcome->interrupted = true;
            run->stopping = true;
            limit_ms = STOP_GRACE_MS;
            seen_ns = clock_monotonic_ns();
        }
        if (!connected || progress.ops != seen_ops) {
            seen_ops = progress.ops;
            seen_ns = clock_monotonic_ns();
        } else if ((clock_monotonic_ns() - seen_ns) / PEAL_MILLISECOND >= limit_ms) {
            set_reason("nothing has completed for %s", format_duration((double)limit_ms * 1e6).text);
            run_abort(run);
        }
        if (display && run->start_ticks)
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

static void add_up(struct supervisor *supervisor, struct outcome *outcome)
{
    outcome->measured = supervisor->run.start_ticks != 0;
    if (!outcome->measured)
        return;
    run_count_totals(&supervisor->run);
    for (uint64_t i = 0; i < supervisor->worker_count; i++) {
        struct worker *worker = &supervisor->workers[i];

        outcome->warmup_ops += worker->warmup_ops;
        outcome->ops += worker_completed(worker) - worker->warmup_ops;
        outcome->elapsed_ns =
            MAX(outcome->elapsed_ns, clock_ns_between(supervisor->run.start_ticks, worker->end_ticks));
        merge_samples(&outcome->samples, worker->samples);
    }
}

/* If the fetch-adds were atomic, then between them they returned each of the word's values once. */
static enum status check_digests(const struct supervisor *supervisor, uint64_t total_ops)
{
    uint64_t difference = 0;

    for (uint64_t i = 0; i < supervisor->worker_count; i++)
        difference += supervisor->workers[i].value_digest;
    for (uint64_t i = 0; i < total_ops; i++)
        difference -= scramble(WORKLOAD_FIRST_VALUE + i);
    return difference ? fail("the fetch-adds returned some value twice, or skipped one") : STATUS_OK;
}

static void check_with_server(struct supervisor *supervisor, const struct outcome *outcome)
{
    const struct workload *workload = &outcome->workload;
    const uint64_t total_ops = outcome->warmup_ops + outcome->ops;
    const bool server_counts =
        workload->op != OP_READ && (workload->op != OP_WRITE || workload->announces_writes);
    struct error_log *error_log = &supervisor->run.error_log;
    json_object *reply;

    if (client_call(&supervisor->client, session_request("finish"), &reply)) {
        error_log_add(error_log, 1);
        return;
    }
    if (json_count(reply, "errors") > 0) {
        set_reason("at the server, %s", json_text(reply, "first_error"));
        error_log_add(error_log, json_count(reply, "errors"));
    }
    if (server_counts && json_count(reply, "tally") != total_ops) {
        set_reason("%" PRIu64 " operations completed, but the server saw %" PRIu64, total_ops,
                   json_count(reply, "tally"));
        error_log_add(error_log, 1);
    }
    if (workload->verify && workload->op == OP_FETCH_ADD && check_digests(supervisor, total_ops))
        error_log_add(error_log, 1);
    json_object_put(reply);
}

static enum status explain_refusal(struct supervisor *supervisor)
{
    json_object *reply;

    if (client_call(&supervisor->client, session_request("finish"), &reply))
        return STATUS_FAILED;
    if (*json_text(reply, "first_error"))
        set_reason("the server refused a channel: %s", json_text(reply, "first_error"));
    else
        set_reason("%s", error_log_first(&supervisor->run.error_log));
    json_object_put(reply);
    return STATUS_FAILED;
}

static enum status execute(struct supervisor *supervisor, struct outcome *outcome, progress_display *display)
{
    start_workers(supervisor);
    supervise(supervisor, display);
    for (uint64_t i = 0; i < supervisor->worker_count; i++)
        pthread_join(supervisor->workers[i].thread, NULL);
    add_up(supervisor, outcome);
    if (!supervisor->run.aborted)
        check_with_server(supervisor, outcome);
    outcome->errors = supervisor->run.error_log.errors;
    if (supervisor->run.refused)
        return explain_refusal(supervisor);
    if (outcome->errors)
        return fail("%s", error_log_first(&supervisor->run.error_log));
    if (outcome->ops > 0)
        return STATUS_OK;
    return fail(outcome->interrupted ? "stopped before anything was measured"
                                     : "no operation was measured in that time; raise --duration");
}

enum status run_test(const struct settings *settings, const char *own_address, progress_display *display,
                     struct outcome **result)
{
    struct outcome *outcome = *result = allocate(1, sizeof *outcome);
    struct supervisor supervisor = {.run.outcome = outcome};

    outcome->settings = *settings;
    outcome->config = json_object_new_object();
    outcome->started = time(NULL);
    if (workload_make(settings, &outcome->workload))
        return STATUS_USAGE;
    supervisor.workers = allocate(outcome->workload.threads, sizeof *supervisor.workers);
    supervisor.run.connections = allocate(outcome->workload.channels, sizeof *supervisor.run.connections);
    enum status status = set_up(&supervisor, outcome, settings->address ? settings->address : own_address);

    if (!status)
        status = execute(&supervisor, outcome, display);
    client_close(&supervisor.client, supervisor.run.runtime);
    for (uint64_t i = 0; i < supervisor.worker_count; i++)
        worker_free(&supervisor.workers[i]);
    free(supervisor.workers);
    free(supervisor.run.connections);
    return status;
}

void outcome_free(struct outcome *outcome)
{
    json_object_put(outcome->server);
    json_object_put(outcome->config);
    free(outcome);
}
