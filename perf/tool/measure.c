/* The commands that move data: `latency` and `rate` over a sweep, and `server`. On the main thread. */
#include "perf/tool/commands.h"

#include "perf/common/harness/clock.h"
#include "perf/common/host.h"
#include "perf/common/wake.h"
#include "perf/tool/arguments.h"
#include "perf/tool/server/server.h"

#include <errno.h>
#include <math.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const double cold_per_second = 2, cold_duration_s = 20, capacity_probe_s = 0.25;
/* Closer together near the top, where the curve bends. */
static const double load_shares[] = {0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 1};

struct invocation {
    struct sweep sweep;
    struct budget budget;
    const char *address; /* of the server, which may be this program's child */
    FILE *hgrm;
    FILE *save;
    bool several; /* there may be more than one run */
    json_object *results;
};

/* Opens before the run, so that a wrong path does not lose the results. The file's contents stay for now. */
static enum status open_output(const char *path, FILE **file)
{
    if (path && !(*file = fopen(path, "ae")))
        return refuse("cannot write %s: %s", path, strerror(errno));
    return STATUS_OK;
}

static bool are_one_file(FILE *one, FILE *other)
{
    struct stat a, b;

    return one && other && fstat(fileno(one), &a) == 0 && fstat(fileno(other), &b) == 0 &&
           S_ISREG(a.st_mode) && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

/* Called only once there is a result to write. A pipe or a terminal has nothing to empty. */
static void empty_output(FILE *file, const char *path)
{
    if (ftruncate(fileno(file), 0) != 0 && errno != EINVAL)
        fprintf(stderr, "peal-perf: cannot empty %s, so the result is appended: %s\n", path, strerror(errno));
}

/* The conditions go last, on a line that readers of .hgrm take for a comment. */
static void write_hgrm(const struct invocation *invocation, const struct outcome *outcome,
                       json_object *result)
{
    empty_output(invocation->hgrm, outcome->settings.hgrm);
    histogram_write_hgrm(&outcome->samples.round_trip, 1e3, invocation->hgrm);
    JSON_OWNED json_object *conditions = NULL;

    json_object_deep_copy(result, &conditions, NULL);
    json_object_object_del(conditions, "curve");
    json_object_object_del(conditions, "breakdown_curves");
    json_object_object_del(conditions, "series");
    fprintf(invocation->hgrm, "#%s\n", json_line(conditions));
}

static void publish(struct invocation *invocation, const struct outcome *outcome, const char *point,
                    const char *failure)
{
    const struct settings *settings = &outcome->settings;
    const bool first = json_length(invocation->results) == 0;
    json_object *result = json_add(invocation->results, NULL, result_make(outcome, failure));

    if (settings->budget)
        budget_apply(&invocation->budget, result);
    if (invocation->hgrm)
        write_hgrm(invocation, outcome, result);
    if (settings->csv)
        csv_print_row(result, first);
    else if (!settings->json && invocation->several)
        terminal_print_row(result, point, first);
    else if (!settings->json)
        terminal_print(result);
    fflush(stdout);
}

static enum status run_once(struct invocation *invocation, const struct settings *settings, const char *point)
{
    struct outcome *outcome;
    enum status status = run_test(settings, invocation->address, isatty(STDERR_FILENO), &outcome);

    /* Ctrl-C before a run's first sample ends the sweep at the run before. */
    if (outcome->interrupted && outcome->ops + outcome->errors + outcome->samples.unsent_ops == 0)
        status = STATUS_OK;
    else if (outcome->measured)
        publish(invocation, outcome, point, status ? reason() : NULL);
    outcome_free(outcome);
    return status;
}

/* The highest rate is what an open loop achieves when everything is due at once. */
static enum status find_capacity(const struct invocation *invocation, struct settings settings,
                                 double *per_second)
{
    struct outcome *outcome;

    settings_set_number(&settings, "rate", option_named(option_specs, "rate")->max);
    settings.count = 0;
    settings.duration_s = capacity_probe_s;
    const enum status status = run_test(&settings, invocation->address, false, &outcome);

    *per_second = outcome_ops_per_s(outcome);
    outcome_free(outcome);
    return status;
}

static enum status run_load_curve(struct invocation *invocation, struct settings settings, const char *point)
{
    double capacity;
    enum status status = find_capacity(invocation, settings, &capacity);

    for (size_t i = 0; i < COUNT_OF(load_shares) && !status && !wake_stop_requested(); i++) {
        struct text name = text_of("%s", point);

        settings_set_number(&settings, "rate", ceil(capacity * load_shares[i]));
        settings_set_number(&settings, "load-share", load_shares[i]);
        text_add_item(&name, "%.0f%% load", 100 * load_shares[i]);
        status = run_once(invocation, &settings, name.text);
    }
    return status;
}

/* A repeat is of the whole sweep, so that a slow spell of the machine does not fall on one point alone. */
static enum status run_sweep(struct invocation *invocation)
{
    const size_t size = sweep_size(&invocation->sweep);
    enum status status = STATUS_OK;

    for (size_t i = 0; i < size * invocation->sweep.base.repeat && !status && !wake_stop_requested(); i++) {
        struct text point;
        struct settings settings = sweep_point(&invocation->sweep, i % size, &point);

        if (settings.cold) {
            settings_set_number(&settings, "rate", cold_per_second);
            if (!settings_given(&settings, "duration"))
                settings.duration_s = cold_duration_s;
        }
        if (!*point.text && settings.repeat > 1)
            point = text_of("run %zu", i + 1);
        status = settings.load_curve ? run_load_curve(invocation, settings, point.text)
                                     : run_once(invocation, &settings, point.text);
    }
    return status;
}

static enum status finish_output(struct invocation *invocation, enum status status)
{
    const struct settings *settings = &invocation->sweep.base;

    if (json_length(invocation->results) > 0) {
        JSON_OWNED json_object *document = result_document(invocation->results, invocation->several);

        if (settings->json)
            puts(json_line(document));
        if (invocation->save) {
            empty_output(invocation->save, settings->save);
            fprintf(invocation->save, "%s\n", json_line(document));
        }
    }
    if (!settings->json && !settings->csv && invocation->several)
        terminal_print_footnotes(invocation->results);
    if (!status && json_length(invocation->results) == 0)
        status = fail("stopped before anything was measured");
    if (invocation->hgrm && !status)
        status = close_output(invocation->hgrm, settings->hgrm);
    if (invocation->save && !status)
        status = close_output(invocation->save, settings->save);
    if (!status)
        status = budget_verdict(invocation->results);
    if (!status && settings->budget && wake_stop_requested())
        status = fail("the sweep was interrupted, so it has not met its budget");
    return status;
}

static enum status prepare_process(const struct settings *settings)
{
    allow_all_descriptors();
    return settings->cpus && cores_confine(settings->cpus) ? STATUS_USAGE : wake_open();
}

static enum status run_invocation(struct invocation *invocation)
{
    const struct settings *settings = &invocation->sweep.base;

    if (open_output(settings->hgrm, &invocation->hgrm) || open_output(settings->save, &invocation->save))
        return STATUS_USAGE;
    if (are_one_file(invocation->hgrm, invocation->save))
        return refuse("--hgrm and --save name the same file");
    clock_calibrate(settings->clock == CLOCK_CHOICE_AUTO);
    JSON_OWNED json_object *results = json_object_new_array();
    invocation->results = results;
    return finish_output(invocation, run_sweep(invocation));
}

enum status command_test(int argc, char **argv)
{
    struct invocation invocation = {0};
    const struct settings *settings = &invocation.sweep.base;
    char child_address[REASON_BYTES];
    pid_t child = 0;

    if (arguments_parse(argc, argv, &invocation.sweep) ||
        budget_parse(settings->budget, settings->test == TEST_LATENCY, &invocation.budget))
        return STATUS_USAGE;
    invocation.several = sweep_size(&invocation.sweep) > 1 || settings->repeat > 1 || settings->load_curve;
    if (invocation.several && settings->hgrm)
        return refuse("--hgrm holds one run, and this is a sweep; --json holds each run's curve");
    /* Nothing is multicast unless a NIC has been asked for. */
    if (settings->op == OP_PUBLISH && settings->provider == PEAL_PROVIDER_AUTO && !settings->address &&
        !settings->device)
        invocation.sweep.base.provider = PEAL_PROVIDER_SHM;
    invocation.address = settings->address ? settings->address : child_address;
    enum status status = prepare_process(settings);

    if (!status && !settings->address)
        status = child_server_start(settings, &child, child_address);
    if (!status)
        status = run_invocation(&invocation);
    child_server_stop(child);
    return status;
}

enum status command_server(int argc, char **argv)
{
    struct sweep sweep;
    enum status status;

    if ((status = arguments_parse(argc, argv, &sweep)) || (status = prepare_process(&sweep.base)))
        return status;
    for (const struct option_spec *option = option_specs; option->name; option++) {
        if (!(option->traits & OPTION_SERVER) && settings_given(&sweep.base, option->name))
            fprintf(stderr, "peal-perf: a server learns each test from its client, so --%s has no effect\n",
                    option->name);
    }
    return server_run(&sweep.base);
}
