/* The commands that move data: `latency` and `rate`, over all the points of a sweep, and `server`. */
#include "perf/tool/commands.h"

#include "perf/common/harness/clock.h"
#include "perf/common/wake.h"
#include "perf/report/budget.h"
#include "perf/report/text.h"
#include "perf/tool/arguments.h"
#include "perf/tool/server/server.h"

#include <errno.h>
#include <math.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

static const double cold_per_second = 2, cold_duration_s = 20, capacity_probe_s = 0.25;
/* Closer together near the top, where the curve bends. */
static const double load_shares[] = {0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 1};

struct campaign {
    struct sweep sweep;
    struct budget budget;
    struct own_server server;
    FILE *hgrm;
    FILE *save;
    bool several;
    json_object *results;
    char overrun[REASON_BYTES]; /* the first missed budget, which fails the command but does not stop it */
};

/* Before the run, so that a wrong path does not cost its results. What the file holds is kept for now. */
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

/* Only once there is a result to take its place. A pipe or a terminal has nothing to empty. */
static void empty_output(FILE *file, const char *path)
{
    if (ftruncate(fileno(file), 0) != 0 && errno != EINVAL)
        fprintf(stderr, "peal-perf: cannot empty %s, so the result is appended: %s\n", path, strerror(errno));
}

/* The conditions go last, on a line that readers of .hgrm take for a comment. */
static void write_hgrm(const struct campaign *campaign, const struct outcome *outcome, json_object *result)
{
    empty_output(campaign->hgrm, outcome->settings.hgrm);
    histogram_write_hgrm(&outcome->samples.round_trip, 1e3, campaign->hgrm);
    json_object *conditions = NULL;

    json_object_deep_copy(result, &conditions, NULL);
    json_object_object_del(conditions, "curve");
    json_object_object_del(conditions, "breakdown_curves");
    json_object_object_del(conditions, "series");
    fprintf(campaign->hgrm, "#%s\n", json_line(conditions));
    json_object_put(conditions);
}

static void publish(struct campaign *campaign, const struct outcome *outcome, const char *point,
                    const char *failure)
{
    const struct settings *settings = &outcome->settings;
    const bool first = json_length(campaign->results) == 0;
    json_object *result = json_add(campaign->results, NULL, result_make(outcome, failure));

    if (settings->budget && !failure) {
        const bool met = budget_check(&campaign->budget, result) == STATUS_OK;

        json_add_flag(result, "budget_met", met);
        if (!met && !campaign->overrun[0])
            memcpy(campaign->overrun, reason(), REASON_BYTES);
    }
    if (campaign->hgrm)
        write_hgrm(campaign, outcome, result);
    if (settings->csv)
        csv_print_row(result, first, stdout);
    else if (!settings->json && campaign->several)
        text_print_row(result, point, first, stdout);
    else if (!settings->json)
        text_print(result, stdout);
    fflush(stdout);
}

static enum status run_once(struct campaign *campaign, const struct settings *settings, const char *point)
{
    progress_display *display = isatty(STDERR_FILENO) ? text_show_progress : NULL;
    struct outcome *outcome;
    enum status status = run_test(settings, campaign->server.address, display, &outcome);

    /* Ctrl-C before a run's first sample ends the sweep at the run before. */
    if (outcome->interrupted && outcome->ops + outcome->errors + outcome->samples.unsent_ops == 0)
        status = STATUS_OK;
    else if (outcome->measured)
        publish(campaign, outcome, point, status ? reason() : NULL);
    outcome_free(outcome);
    return status;
}

/* The highest rate is what an open loop achieves when everything is due at once. */
static enum status find_capacity(const struct campaign *campaign, struct settings settings,
                                 double *per_second)
{
    const struct option_spec *rate = option_named("rate");
    struct outcome *outcome;

    settings_set_number(&settings, rate, rate->max);
    settings.count = 0;
    settings.duration_s = capacity_probe_s;
    const enum status status = run_test(&settings, campaign->server.address, NULL, &outcome);

    *per_second = outcome_ops_per_s(outcome);
    outcome_free(outcome);
    return status;
}

static enum status run_load_curve(struct campaign *campaign, struct settings settings, const char *point)
{
    double capacity;
    enum status status = find_capacity(campaign, settings, &capacity);

    for (size_t i = 0; i < COUNT_OF(load_shares) && !status && !wake_stop_requested(); i++) {
        char name[2 * REASON_BYTES];

        settings_set_number(&settings, option_named("rate"), ceil(capacity * load_shares[i]));
        settings_set_number(&settings, option_named("load-share"), load_shares[i]);
        snprintf(name, sizeof name, "%s%s%.0f%% load", point, *point ? ", " : "", 100 * load_shares[i]);
        status = run_once(campaign, &settings, name);
    }
    return status;
}

/* A repeat is of the whole sweep, so that a slow spell of the machine does not fall on one point alone. */
static enum status run_sweep(struct campaign *campaign)
{
    const size_t size = sweep_size(&campaign->sweep);
    enum status status = STATUS_OK;

    for (size_t i = 0; i < size * campaign->sweep.base.repeat && !status && !wake_stop_requested(); i++) {
        char point[REASON_BYTES];
        struct settings settings = sweep_point(&campaign->sweep, i % size, point, sizeof point);

        if (settings.cold) {
            settings_set_number(&settings, option_named("rate"), cold_per_second);
            if (!settings_given(&settings, "duration"))
                settings.duration_s = cold_duration_s;
        }
        if (!*point && settings.repeat > 1)
            snprintf(point, sizeof point, "run %zu", i + 1);
        status = settings.load_curve ? run_load_curve(campaign, settings, point)
                                     : run_once(campaign, &settings, point);
    }
    return status;
}

static enum status finish_output(struct campaign *campaign, enum status status)
{
    const struct settings *settings = &campaign->sweep.base;

    if (json_length(campaign->results) > 0) {
        json_object *document = result_document(campaign->results, campaign->several);

        if (settings->json)
            puts(json_line(document));
        if (campaign->save) {
            empty_output(campaign->save, settings->save);
            fprintf(campaign->save, "%s\n", json_line(document));
        }
        json_object_put(document);
    }
    if (!settings->json && !settings->csv && campaign->several)
        text_print_footnotes(campaign->results, stdout);
    if (!status && json_length(campaign->results) == 0)
        status = fail("stopped before anything was measured");
    if (campaign->hgrm && !status)
        status = close_output(campaign->hgrm, settings->hgrm);
    if (campaign->save && !status)
        status = close_output(campaign->save, settings->save);
    if (!status && campaign->overrun[0])
        status = fail("%s", campaign->overrun);
    if (!status && settings->budget && wake_stop_requested())
        status = fail("the sweep was interrupted, so it has not met its budget");
    return status;
}

static enum status prepare_process(const struct settings *settings)
{
    struct rlimit descriptors;

    /* A channel may hold a socket, and the usual soft limit is below what --channels allows. */
    if (getrlimit(RLIMIT_NOFILE, &descriptors) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){descriptors.rlim_max, descriptors.rlim_max});
    return settings->cpus && cores_confine(settings->cpus) ? STATUS_USAGE : wake_open();
}

static enum status run_campaign(struct campaign *campaign)
{
    const struct settings *settings = &campaign->sweep.base;

    if (open_output(settings->hgrm, &campaign->hgrm) || open_output(settings->save, &campaign->save))
        return STATUS_USAGE;
    if (are_one_file(campaign->hgrm, campaign->save))
        return refuse("--hgrm and --save name the same file");
    clock_calibrate(settings->clock == CLOCK_CHOICE_AUTO);
    campaign->results = json_object_new_array();
    const enum status status = finish_output(campaign, run_sweep(campaign));

    json_object_put(campaign->results);
    return status;
}

enum status command_test(int argc, char **argv)
{
    struct campaign campaign = {0};
    const struct settings *settings = &campaign.sweep.base;
    enum status status;

    if (arguments_parse(argc, argv, &campaign.sweep) ||
        budget_parse(settings->budget, settings->test == TEST_LATENCY, &campaign.budget))
        return STATUS_USAGE;
    campaign.several = sweep_size(&campaign.sweep) > 1 || settings->repeat > 1 || settings->load_curve;
    if (campaign.several && settings->hgrm)
        return refuse("--hgrm holds one run, and this is a sweep; --json holds each run's curve");
    if ((status = prepare_process(settings)) ||
        (!settings->address && (status = own_server_start(settings, &campaign.server))))
        return status;
    status = run_campaign(&campaign);
    own_server_stop(&campaign.server);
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
