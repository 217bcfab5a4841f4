/* Sets a run up with its server, watches over the workers and adds up what they found. On the main thread. */
#include "perf/tool/client/run.h"

#include "perf/common/harness/scramble.h"
#include "perf/common/wake.h"
#include "perf/tool/client/worker.h"
#include "perf/tool/setup/configuration.h"

#include <inttypes.h>
#include <sodium.h>
#include <stdlib.h>
#include <sys/param.h>

#define CLEAR_LINE "\r\033[K"

enum {
    DISPLAY_INTERVAL_MS = 250,
    STOP_GRACE_MS = 2000, /* for what is in flight when the user asks to stop */
};

static enum status plan(struct run *run, struct outcome *outcome)
{
    const struct control *control = &run->client.control;
    const bool has_device = !provider_is_nicless(control->info.provider);
    struct settings theirs = {0};

    if (client_call(&run->client, control_request("hello"), &outcome->server))
        return STATUS_FAILED;
    const struct resources here = {.cores = cores_allowed(), .emulated = has_device && !control->hardware};
    struct resources there = {.emulated = has_device && !json_flag(outcome->server, "hardware"),
                              .taken = json_flag(outcome->server, "taken")};
    const bool same_host = strcmp(json_text(outcome->server, "boot_id"), host_boot_id().text) == 0;
    const enum server_place place = !outcome->settings.address ? SERVER_OWN
                                    : same_host                ? SERVER_SAME_HOST
                                                               : SERVER_ELSEWHERE;

    if (!cores_parse(json_text(outcome->server, "cores"), &there.cores))
        return fail("the server did not say which cores it has");
    if (settings_set(&theirs, "idle", json_text(outcome->server, "idle")))
        return fail("the server did not say how it idles");
    there.idle = theirs.idle;
    outcome->hardware = control->hardware && !there.emulated;
    return layout_plan(&outcome->settings, &outcome->workload, &here, &there, place, &outcome->layout);
}

static enum status start_target(struct run *run, struct outcome *outcome)
{
    json_object *request = control_request("start");
    JSON_OWNED json_object *reply = NULL;

    settings_to_json(&outcome->settings, OPTION_SENT, json_add_object(request, "settings"));
    json_add_text(request, "cores", cores_list(&outcome->layout.target.cores).text);
    json_add_flag(request, "fits", outcome->layout.target.fits);
    json_add_flag(request, "spins", outcome->layout.target.spins);
    if (client_call(&run->client, request, &reply))
        return STATUS_FAILED;
    const char *descriptor = json_text(reply, "descriptor");

    /* A malformed descriptor is left empty, for peal_import() to refuse. */
    if (sodium_hex2bin(run->descriptor, sizeof run->descriptor, descriptor, strlen(descriptor), NULL,
                       &run->descriptor_length, NULL) != 0)
        run->descriptor_length = 0;
    json_add_text(outcome->server, "mode", json_text(reply, "mode"));
    json_add(outcome->server, "config",
             json_object_get(outcome->layout.one_process ? outcome->config : json_at(reply, "config")));
    return test_find(reply, run->client.address, &run->test_id, &run->test_address);
}

static enum status set_up(struct run *run, struct outcome *outcome, const char *address)
{
    const struct settings *settings = &outcome->settings;
    struct settings settled = *settings;
    enum status status;

    if ((status = client_open(&run->client, settings, address)) || (status = plan(run, outcome)))
        return status;
    settled.provider = run->client.control.info.provider;
    if ((status = configuration_open(&settled, &outcome->workload, &outcome->layout.initiator,
                                     settings->mode == MODE_DIRECT ? settings->threads : 0, outcome->config,
                                     &run->runtime)))
        return status;
    if (outcome->layout.one_process)
        client_embed_server(&run->client, settings, run->runtime);
    if (pattern_make(run->runtime, &outcome->workload, 0, &run->pattern))
        return STATUS_FAILED;
    return start_target(run, outcome);
}

static void start_workers(struct run *run)
{
    for (; run->worker_count < run->outcome->workload.threads; run->worker_count++) {
        struct worker *worker = &run->workers[run->worker_count];

        worker->run = run;
        worker->index = run->worker_count;
        if (spawn_thread(&worker->thread, worker_main, worker)) {
            run_abort(run);
            return;
        }
    }
}

/* Returns the operations of the present phase so far. With `shows`, it rewrites a line on standard error. */
static uint64_t check_progress(const struct run *run, bool shows)
{
    const uint64_t start_ticks = run->start_ticks;
    const double elapsed_s = (double)clock_ns_between(start_ticks, clock_ticks()) / 1e9;
    uint64_t ops = 0, worst_ns = 0;

    for (uint64_t i = 0; i < run->worker_count; i++) {
        const uint64_t own_worst_ns = run->workers[i].worst_ns;

        ops += run->workers[i].progress_ops;
        worst_ns = MAX(worst_ns, own_worst_ns);
    }
    if (shows && start_ticks && elapsed_s > 0)
        fprintf(stderr, CLEAR_LINE "%.1f s: %s operations, %s/s%s%s", elapsed_s,
                format_count((double)ops).text, format_count((double)ops / elapsed_s).text,
                worst_ns ? ", worst " : "", worst_ns ? format_duration((double)worst_ns).text : "");
    return ops;
}

/* An open loop is silent between its arrivals, and Poisson gaps can be many times their mean. */
static uint64_t stall_limit_ms(const struct settings *settings)
{
    const double gap_s = settings->rate > 0 ? (double)settings->burst / settings->rate : 0;

    return (uint64_t)((settings->timeout_s + 30 * gap_s) * 1e3);
}

static void supervise(struct run *run, bool shows_progress)
{
    uint64_t limit_ms = stall_limit_ms(&run->outcome->settings);
    uint64_t seen_ops = 0, seen_ns = clock_monotonic_ns();

    while (run->finished_workers < run->worker_count) {
        const int sleep_ms = (int)MIN(limit_ms / 2, shows_progress ? DISPLAY_INTERVAL_MS : INT32_MAX);
        const bool connected = run->barriers_passed > 0;

        if (client_sleep(&run->client, sleep_ms))
            run_abort(run);
        const uint64_t ops = check_progress(run, shows_progress);

        if (wake_stop_requested() && !run->outcome->interrupted) {
            run->outcome->interrupted = true;
            run->stopping = true;
            limit_ms = STOP_GRACE_MS;
            seen_ns = clock_monotonic_ns();
        }
        if (!connected || ops != seen_ops) {
            seen_ops = ops;
            seen_ns = clock_monotonic_ns();
        } else if ((clock_monotonic_ns() - seen_ns) / PEAL_MILLISECOND >= limit_ms) {
            set_reason("nothing has completed for %s", format_duration((double)limit_ms * 1e6).text);
            run_abort(run);
        }
    }
    if (shows_progress)
        fputs(CLEAR_LINE, stderr);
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
    outcome->measured = run->start_ticks != 0;
    if (!outcome->measured)
        return;
    run_count_totals(run);
    for (uint64_t i = 0; i < run->worker_count; i++) {
        struct worker *worker = &run->workers[i];

        outcome->warmup_ops += worker->warmup_ops;
        outcome->ops += worker_completed(worker) - worker->warmup_ops;
        outcome->elapsed_ns = MAX(outcome->elapsed_ns, clock_ns_between(run->start_ticks, worker->end_ticks));
        merge_samples(&outcome->samples, &worker->phase_samples[PHASE_MEASURED]);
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

/* Compares the client's totals with the server's reply to "finish". */
static void check_totals(struct run *run, json_object *reply)
{
    const struct workload *workload = &run->outcome->workload;
    const uint64_t total_ops = run->outcome->warmup_ops + run->outcome->ops;
    const bool server_counts =
        workload->op != OP_READ && (workload->op != OP_WRITE || workload->announces_writes);

    if (json_count(reply, "errors") > 0) {
        set_reason("at the server, %s", json_text(reply, "first_error"));
        error_log_add(&run->error_log, json_count(reply, "errors"));
    }
    if (server_counts && json_count(reply, "tally") != total_ops) {
        set_reason("%" PRIu64 " operations completed, but the server saw %" PRIu64, total_ops,
                   json_count(reply, "tally"));
        error_log_add(&run->error_log, 1);
    }
    if (workload->verify && workload->op == OP_FETCH_ADD && check_digests(run, total_ops))
        error_log_add(&run->error_log, 1);
}

static enum status finish(struct run *run)
{
    JSON_OWNED json_object *reply = NULL;

    if ((!run->aborted || run->refused) && client_call(&run->client, control_request("finish"), &reply))
        error_log_add(&run->error_log, 1);
    else if (!run->aborted)
        check_totals(run, reply);
    run->outcome->errors = run->error_log.errors;
    if (run->refused && *json_text(reply, "first_error"))
        set_reason("the server refused a channel: %s", json_text(reply, "first_error"));
    else
        set_reason("%s", error_log_first(&run->error_log));
    return run->outcome->errors ? STATUS_FAILED : STATUS_OK;
}

static enum status execute(struct run *run, struct outcome *outcome, bool shows_progress)
{
    start_workers(run);
    supervise(run, shows_progress);
    for (uint64_t i = 0; i < run->worker_count; i++)
        pthread_join(run->workers[i].thread, NULL);
    add_up(run, outcome);
    if (finish(run))
        return STATUS_FAILED;
    if (outcome->ops > 0)
        return STATUS_OK;
    return fail(outcome->interrupted ? "stopped before anything was measured"
                                     : "no operation was measured in that time; raise --duration");
}

enum status run_test(const struct settings *settings, const char *address, bool shows_progress,
                     struct outcome **result)
{
    struct outcome *outcome = *result = allocate(1, sizeof *outcome);
    struct run run = {.outcome = outcome};

    outcome->settings = *settings;
    outcome->config = json_object_new_object();
    outcome->started = time(NULL);
    if (workload_make(settings, &outcome->workload))
        return STATUS_USAGE;
    run.workers = allocate(outcome->workload.threads, sizeof *run.workers);
    run.connections = allocate(outcome->workload.channels, sizeof *run.connections);
    enum status status = set_up(&run, outcome, address);

    if (!status)
        status = execute(&run, outcome, shows_progress);
    client_close(&run.client, run.runtime);
    for (uint64_t i = 0; i < run.worker_count; i++)
        worker_free(&run.workers[i]);
    free(run.workers);
    free(run.connections);
    return status;
}

void outcome_free(struct outcome *outcome)
{
    json_object_put(outcome->server);
    json_object_put(outcome->config);
    free(outcome);
}
