/* Turns a run's outcome into a result in JSON, as docs/perf.md describes it. On the main thread. */
#include "perf/common/harness/clock.h"
#include "perf/common/host.h"
#include "perf/tool/commands.h"

#include <math.h>

static void add_format(json_object *object)
{
    json_add_text(object, "format", RESULT_FORMAT);
    json_add_count(object, "version", RESULT_VERSION);
}

static void add_identity(json_object *result, const struct outcome *outcome)
{
    const struct settings *settings = &outcome->settings;

    json_add_text(result, "test", settings_choice(settings, "test").text);
    json_add_text(result, "label", settings->label);
    json_add_text(result, "provider", peal_provider_name(outcome->runtime.provider));
    json_add_text(result, "device", outcome->runtime.device[0] ? outcome->runtime.device : NULL);
    json_add_flag(result, "hardware", outcome->hardware);
    json_add_flag(result, "local_copy", outcome->local_copy);
    json_add_text(result, "mode", settings_choice(settings, "mode").text);
    json_add_text(result, "op", settings_choice(settings, "op").text);
    json_add_count(result, "size", outcome->workload.size);
    json_add_count(result, "batch", settings->batch);
    json_add_count(result, "threads", settings->threads);
    json_add_count(result, "channels", outcome->workload.channels);
    json_add_count(result, "window", outcome->workload.window);
    if (settings->op == OP_PUBLISH)
        json_add_count(result, "subscribers", outcome->workload.subscribers);
}

static void add_totals(json_object *result, const struct outcome *outcome, const char *failure)
{
    static const char *const counters[COUNTERS] = {"work_requests", "doorbells", "cqes", "preemptions",
                                                   "page_faults"};

    json_add_count(result, "ops", outcome->ops);
    json_add_count(result, "warmup_ops", outcome->warmup_ops);
    if (outcome->settings.op == OP_PUBLISH)
        json_add_count(result, "lost", outcome->lost);
    json_add_count(result, "errors", outcome->errors);
    json_add_text(result, "failure", failure);
    json_add_flag(result, "interrupted", outcome->interrupted);
    json_add_real(result, "elapsed_s", (double)outcome->elapsed_ns / 1e9);
    json_add_real(result, "ops_per_s", outcome_ops_per_s(outcome));
    json_add_real(result, "bytes_per_s", outcome_ops_per_s(outcome) * mix_mean(&outcome->workload.mix));
    for (enum counter counter = 0; counter < COUNTERS; counter++)
        json_add_count(result, counters[counter], outcome->counters[counter]);
}

static void add_percentiles(json_object *into, const struct histogram *histogram)
{
    json_add_count(into, percentiles[0].name, histogram->min);
    for (size_t i = 1; i < PERCENTILE_COUNT; i++)
        json_add_count(into, percentiles[i].name, histogram_percentile(histogram, percentiles[i].percent));
}

/* The number of samples below a true percentile is binomial, which bounds it with no model of the latency. */
static void add_confidence(json_object *result, const struct histogram *histogram)
{
    json_object *sparse = json_add_array(result, "sparse_percentiles");
    json_object *intervals = json_add_object(result, "round_trip_interval_ns");
    const double total = (double)histogram->total;

    for (size_t i = 1; i < PERCENTILE_COUNT - 1; i++) {
        const double share = percentiles[i].percent / 100;
        const double margin = 1.96 * sqrt(total * share * (1 - share));
        json_object *interval = json_add_array(intervals, percentiles[i].name);

        json_add_count(interval, NULL,
                       histogram_at_rank(histogram, (uint64_t)fmax(1, total * share - margin)));
        json_add_count(interval, NULL, histogram_at_rank(histogram, (uint64_t)ceil(total * share + margin)));
        if (total * (100 - percentiles[i].percent) / 100 < SAMPLES_BEYOND_PERCENTILE - 1e-6)
            json_add_text(sparse, NULL, percentiles[i].name);
    }
}

static void add_curve(json_object *curve, const struct histogram *histogram)
{
    json_object *percents = json_add_array(curve, "percent"), *values = json_add_array(curve, "ns");

    for (struct histogram_walk walk = {0}; histogram_step(histogram, &walk);) {
        json_add_real(percents, NULL, walk.percent);
        json_add_count(values, NULL, walk.value < histogram->max ? walk.value : histogram->max);
    }
}

static void add_open_loop(json_object *result, const struct outcome *outcome)
{
    const struct samples *samples = &outcome->samples;

    add_percentiles(json_add_object(result, "from_send_ns"), &samples->from_send);
    json_add_real(result, "offered_per_s", outcome->settings.rate);
    json_add_flag(result, "rate_held", samples->unsent_ops == 0 && samples->late_ops * 100 <= outcome->ops);
    json_add_count(result, "rehearsals", samples->rehearsals);
    json_add_count(result, "late_ops", samples->late_ops);
    json_add_count(result, "unsent_ops", samples->unsent_ops);
    json_add_count(result, "max_lag_ns", samples->max_lag_ns);
}

static void add_breakdown(json_object *result, const struct histogram stages[STAGE_COUNT])
{
    json_object *figures = json_add_object(result, "breakdown_ns");
    json_object *curves = json_add_object(result, "breakdown_curves");

    json_add_count(result, "traced_ops", stages[0].total);
    for (size_t i = 0; i < STAGE_COUNT; i++) {
        add_percentiles(json_add_object(figures, stage_names[i].key), &stages[i]);
        add_curve(json_add_object(curves, stage_names[i].key), &stages[i]);
    }
}

static void add_series(json_object *into, const struct series *series, bool timed)
{
    json_add_count(into, "interval_ns", UINT64_C(1) << series_width_bits(series));
    json_object *ops = json_add_array(into, "ops");
    json_object *means = timed ? json_add_array(into, "mean_ns") : NULL;
    json_object *maxima = timed ? json_add_array(into, "max_ns") : NULL;

    for (size_t i = 0, length = series_length(series); i < length; i++) {
        const struct series_slot *slot = &series->slots[i];

        json_add_count(ops, NULL, slot->ops);
        if (timed) {
            json_add_count(means, NULL, slot->ops ? slot->sum_ns / slot->ops : 0);
            json_add_count(maxima, NULL, slot->max_ns);
        }
    }
}

static void add_layout(json_object *into, const struct outcome *outcome)
{
    const struct layout *layout = &outcome->layout;

    json_add_text(into, "summary", layout_describe(layout, outcome->settings.mode).text);
    json_add_count(into, "processes", layout->one_process ? 1 : 2);
    json_add_text(into, "thread_cores", cores_list(&layout->thread_cores).text);
    json_add_text(into, "poller_cores", cores_list(&layout->initiator.cores).text);
    json_add_text(into, "server_cores", cores_list(&layout->target.cores).text);
    json_add_flag(into, "fits", layout->initiator.fits && layout->target.fits);
    json_add_flag(into, "spins", layout->initiator.spins && layout->target.spins);
}

static void add_path(json_object *result, const struct outcome *outcome)
{
    json_object *into =
        json_add(result, "path", outcome->first_channel.mtu ? json_object_new_object() : NULL);

    if (!into)
        return;
    json_add_count(into, "port", outcome->runtime.port);
    json_add_count(into, "gid_index", outcome->first_channel.gid_index);
    json_add_count(into, "mtu", outcome->first_channel.mtu);
}

static void add_conditions(json_object *result, const struct outcome *outcome)
{
    static const char *const server_facts[] = {"host", "provider", "device", "hardware", "mode", "config"};
    char started[32];
    struct tm parts;

    strftime(started, sizeof started, "%FT%TZ", gmtime_r(&outcome->started, &parts));
    json_add_text(result, "started", started);
    json_add_text(result, "peal_version", PEAL_VERSION);
    host_describe(json_add_object(result, "host"));
    json_object *server = json_add_object(result, "server");

    json_add_text(server, "address", outcome->settings.address);
    for (size_t i = 0; i < COUNT_OF(server_facts); i++)
        json_add(server, server_facts[i], json_object_get(json_at(outcome->server, server_facts[i])));
    add_layout(json_add_object(result, "layout"), outcome);
    add_path(result, outcome);
    json_add(result, "config", json_object_get(outcome->config));
    json_object *clock = json_add_object(result, "clock");

    json_add_text(clock, "source", clock_facts.source);
    json_add_real(clock, "hz", clock_facts.ticks_per_ns * 1e9);
    json_add_real(clock, "resolution_ns", clock_facts.resolution_ns);
    json_add_real(clock, "cost_ns", clock_facts.cost_ns);
    json_object *settings = json_add_object(result, "settings");

    settings_to_json(&outcome->settings, OPTION_RECORDED, settings);
    if (outcome->settings.count)
        json_object_object_del(settings, "duration");
}

json_object *result_make(const struct outcome *outcome, const char *failure)
{
    const struct histogram *round_trip = &outcome->samples.round_trip;
    const bool timed = outcome->settings.test == TEST_LATENCY;
    json_object *result = json_object_new_object();

    add_format(result);
    add_identity(result, outcome);
    add_totals(result, outcome, failure);
    if (timed) {
        add_percentiles(json_add_object(result, "round_trip_ns"), round_trip);
        json_add_real(result, "mean_ns", histogram_mean(round_trip, 0, 100));
        add_confidence(result, round_trip);
    }
    if (outcome->settings.rate > 0)
        add_open_loop(result, outcome);
    if (outcome->settings.breakdown)
        add_breakdown(result, outcome->samples.stages);
    add_conditions(result, outcome);
    if (timed)
        add_curve(json_add_object(result, "curve"), round_trip);
    add_series(json_add_object(result, "series"), &outcome->samples.series, timed);
    return result;
}

json_object *result_document(json_object *results, bool several)
{
    if (!several)
        return json_object_get(json_item(results, 0));
    json_object *document = json_object_new_object();

    add_format(document);
    json_add(document, "runs", json_object_get(results));
    return document;
}
