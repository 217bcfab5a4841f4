/* Chooses which runs go in which plot, and turns their figures into lines. */
#include "perf/report/figures.h"

#include <math.h>
#include <string.h>

static const char *const plotted[] = {"p50", "p90", "p99", "p99.9"};

struct name {
    char text[2 * REASON_BYTES];
};

/* Its number in the table, unless `number` is 0, then its label and its title. */
static struct name name_test(json_object *result, size_t number, struct phrase title)
{
    const char *label = json_text(result, "label");
    const bool emulated = *json_text(result, "device") && !json_flag(result, "hardware");
    char prefix[24] = "";
    struct name name;

    if (number)
        snprintf(prefix, sizeof prefix, "%zu. ", number);
    snprintf(name.text, sizeof name.text, "%s%s%s%s, %s%s", prefix, label, *label ? " \u2013 " : "",
             title.text, json_text(result, "provider"), emulated ? " (emulated)" : "");
    return name;
}

static struct name name_run(json_object *result, size_t number, bool with_rate)
{
    return name_test(result, number, result_title(result, with_rate));
}

static struct phrase place_of(json_object *result)
{
    const char *device = json_text(result, "device");
    struct phrase place;

    snprintf(place.text, sizeof place.text, "%.64s%s%.64s to %.64s", device, *device ? " of " : "",
             json_text(result, "host/name"), json_text(result, "server/host/name"));
    return place;
}

static bool places_differ(json_object *results)
{
    const struct phrase first = place_of(json_item(results, 0));

    for (size_t i = 1; i < json_length(results); i++) {
        if (strcmp(place_of(json_item(results, i)).text, first.text) != 0)
            return true;
    }
    return false;
}

/* Runs of one name join one curve, so the name needs their device and hosts where those differ. */
static struct name name_curve(json_object *result, struct phrase title, bool with_place)
{
    struct name name = name_test(result, 0, title);
    const size_t length = strlen(name.text);

    if (with_place)
        snprintf(name.text + length, sizeof name.text - length, ", from %s", place_of(result).text);
    return name;
}

static void start_curves(struct plot *plot, const char *title, const char *y_name)
{
    *plot = (struct plot){title, "percentile", y_name, SCALE_TAIL, SCALE_DURATION, .dotted = false};
}

static void add_curve(struct plot *plot, const char *name, json_object *result, json_object *curve)
{
    struct plot_line *line = plot_add_line(plot, name);
    json_object *percents = json_at(curve, "percent"), *values = json_at(curve, "ns");
    const double total = fmax(1, json_real(result, "ops"));

    for (size_t i = 0; i < json_length(percents); i++) {
        /* The maximum is one sample's worth from the end, not infinitely far out. */
        const double beyond = fmax(1 - json_real_item(percents, i) / 100, 1 / total);

        plot_add_point(line, -log10(beyond), json_real_item(values, i),
                       beyond * total >= SAMPLES_BEYOND_PERCENTILE);
    }
}

static bool is_of_load_curve(json_object *result)
{
    return json_real(result, "settings/load-share") > 0;
}

void figures_of_percentiles(json_object *results, struct plot *plot, FILE *out)
{
    start_curves(plot, "", "round trip");
    for (size_t i = 0; i < json_length(results); i++) {
        json_object *result = json_item(results, i);

        if (result_is_latency(result))
            add_curve(plot, name_run(result, i + 1, true).text, result, json_at(result, "curve"));
        if (plot->line_count == PLOT_COLOURS ||
            is_of_load_curve(result) != is_of_load_curve(json_item(results, i + 1)))
            plot_write(plot, out);
    }
    plot_write(plot, out);
}

/* Returns whether the runs had one carrier and one processor, which the note then names. */
static bool describe_alone(json_object *results, struct plot *plot)
{
    json_object *first = json_item(results, 0);
    bool alike = true;

    for (size_t i = 1; i < json_length(results); i++) {
        json_object *result = json_item(results, i);

        alike &= strcmp(result_transport(result).text, result_transport(first).text) == 0 &&
                 strcmp(json_text(result, "host/processor"), json_text(first, "host/processor")) == 0;
    }
    if (alike)
        snprintf(plot->note, sizeof plot->note, "%s; %s", result_transport(first).text,
                 json_text(first, "host/processor"));
    return alike;
}

enum status figure_alone(json_object *results, struct plot *plot)
{
    if (json_length(results) > PLOT_COLOURS)
        return refuse("one plot holds %d runs, and these are %zu; report takes any number", PLOT_COLOURS,
                      json_length(results));
    start_curves(plot, "", "round trip");
    plot->x_name = "percentile (dashed where few samples lie beyond)";
    const bool alike = describe_alone(results, plot);

    for (size_t i = 0; i < json_length(results); i++) {
        json_object *result = json_item(results, i);
        const char *label = json_text(result, "label"), *caveat = result_caveat(result);
        size_t namesakes = 0;
        char name[sizeof(struct name) + sizeof(struct phrase) + 128];

        if (!result_is_latency(result))
            return refuse("%s holds a rate test, which has no percentiles", json_text(result, "file"));
        for (size_t other = 0; other < json_length(results); other++)
            namesakes += strcmp(json_text(json_item(results, other), "label"), label) == 0;
        snprintf(name, sizeof name, "%s: p50 %s, p99 %s%s%s%s%s%s",
                 *label && namesakes == 1 ? label : name_run(result, 0, true).text,
                 format_duration(result_round_trip_ns(result, "p50")).text,
                 format_duration(result_round_trip_ns(result, "p99")).text,
                 result_is_sparse(result, "p99") ? "*" : "", *caveat ? ", " : "", caveat, alike ? "" : "; ",
                 alike ? "" : result_transport(result).text);
        add_curve(plot, name, result, json_at(result, "curve"));
    }
    return STATUS_OK;
}

void figures_of_stages(json_object *results, struct plot *plot, FILE *out)
{
    for (size_t i = 0; i < json_length(results); i++) {
        json_object *result = json_item(results, i);
        const struct name name = name_run(result, i + 1, true);

        if (!result_has_breakdown(result))
            continue;
        start_curves(plot, name.text, "time");
        add_curve(plot, "round trip", result, json_at(result, "curve"));
        for (const struct stage_name *stage = stage_names; stage < stage_names + STAGE_COUNT; stage++)
            add_curve(plot, stage->label, result, json_at(json_at(result, "breakdown_curves"), stage->key));
        plot_write(plot, out);
    }
    plot->title = "";
}

static int by_offered_rate(const void *left, const void *right)
{
    const double a = json_real(*(json_object *const *)left, "offered_per_s");
    const double b = json_real(*(json_object *const *)right, "offered_per_s");

    return (a > b) - (a < b);
}

static void write_load_curve(const char *title, json_object *runs, struct plot *plot, FILE *out)
{
    if (json_length(runs) < 2)
        return;
    *plot = (struct plot){
        title, "operations offered per second", "round trip", SCALE_COUNT, SCALE_DURATION, .dotted = true};
    json_object_array_sort(runs, by_offered_rate);
    for (size_t i = 0; i < COUNT_OF(plotted); i++) {
        struct plot_line *line = plot_add_line(plot, plotted[i]);

        for (size_t run = 0; run < json_length(runs); run++) {
            json_object *result = json_item(runs, run);

            plot_add_point(line, fmin(json_real(result, "offered_per_s"), option_named("rate")->max),
                           result_round_trip_ns(result, plotted[i]),
                           json_flag(result, "rate_held") && !result_is_sparse(result, plotted[i]));
        }
    }
    plot_write(plot, out);
}

void figures_of_load(json_object *results, struct plot *plot, FILE *out)
{
    json_object *groups = json_object_new_object();
    const bool with_place = places_differ(results);

    for (size_t i = 0; i < json_length(results); i++) {
        json_object *result = json_item(results, i);

        if (result_is_open_loop(result))
            json_group(groups, name_curve(result, result_title(result, false), with_place).text, result);
    }
    json_object_object_foreach(groups, title, runs) write_load_curve(title, runs, plot, out);
    json_object_put(groups);
}

static int by_swept_value(const void *left, const void *right)
{
    const double a = json_real(*(json_object *const *)left, "value");
    const double b = json_real(*(json_object *const *)right, "value");

    return (a > b) - (a < b);
}

static void write_bandwidth(json_object *points, struct plot *plot, FILE *out)
{
    struct plot_line *line = plot_add_line(plot, "bandwidth");

    plot->y_name = "bytes per second";
    for (size_t i = 0; i < json_length(points); i++) {
        const double size = json_real(json_item(points, i), "value");

        plot_add_point(line, size, size * json_real(json_item(points, i), "run/ops_per_s"), true);
    }
    plot_write(plot, out);
}

static void write_sweep(const char *title, const char *axis, json_object *points, struct plot *plot,
                        FILE *out)
{
    const bool timed = result_is_latency(json_at(json_item(points, 0), "run"));
    const size_t count = json_length(points);
    size_t values = 1;

    json_object_array_sort(points, by_swept_value);
    for (size_t i = 1; i < count; i++)
        values += json_real(json_item(points, i), "value") > json_real(json_item(points, i - 1), "value");
    /* Two points say no more than the table. */
    if (values < 3)
        return;
    *plot = (struct plot){title,
                          axis,
                          timed ? "round trip" : "operations per second",
                          strcmp(axis, "size") == 0 ? SCALE_SIZE : SCALE_DOUBLING,
                          timed ? SCALE_DURATION : SCALE_COUNT,
                          .dotted = true};
    for (size_t i = 0; i < (timed ? COUNT_OF(plotted) : 1); i++) {
        struct plot_line *line = plot_add_line(plot, timed ? plotted[i] : "rate");

        for (size_t point = 0; point < count; point++) {
            json_object *result = json_at(json_item(points, point), "run");

            plot_add_point(line, json_real(json_item(points, point), "value"),
                           timed ? result_round_trip_ns(result, plotted[i]) : json_real(result, "ops_per_s"),
                           !timed || !result_is_sparse(result, plotted[i]));
        }
    }
    plot_write(plot, out);
    if (!timed && plot->x_scale == SCALE_SIZE)
        write_bandwidth(points, plot, out);
}

/* Runs belong together if they are the same test but for `axis`. */
static void write_sweeps_of(const char *axis, json_object *results, struct plot *plot, FILE *out)
{
    json_object *groups = json_object_new_object();
    const bool with_place = places_differ(results);

    for (size_t i = 0; i < json_length(results); i++) {
        json_object *result = json_item(results, i), *point = json_object_new_object();
        json_object *value = json_at(json_at(result, "settings"), axis);

        json_add_real(point, "value", fmin(json_real(value, ""), option_named(axis)->max));
        json_add(point, "run", json_object_get(result));
        if (value)
            json_group(groups, name_curve(result, result_title_without(result, axis), with_place).text,
                       point);
        json_object_put(point);
    }
    json_object_object_foreach(groups, title, points) write_sweep(title, axis, points, plot, out);
    json_object_put(groups);
}

void figures_of_sweeps(json_object *results, struct plot *plot, FILE *out)
{
    for (const struct option_spec *option = option_specs; option->name; option++) {
        if ((option->traits & OPTION_SWEPT) && option->type == OPTION_WHOLE)
            write_sweeps_of(option->name, results, plot, out);
    }
}

static void add_series(struct plot *plot, const char *name, json_object *result, const char *path,
                       double factor)
{
    struct plot_line *line = plot_add_line(plot, name);
    json_object *ops = json_at(result, "series/ops"), *values = json_at(result, path);
    const bool timed = result_is_latency(result);

    /* An interval with no sample has no latency. The last is cut short, so it has no rate. */
    for (size_t i = 0; i < json_length(values); i++) {
        if (timed ? json_real_item(ops, i) > 0 : i + 1 < json_length(values))
            plot_add_point(line, ((double)i + 0.5) * json_real(result, "series/interval_ns"),
                           factor * json_real_item(values, i), true);
    }
}

void figures_of_time(json_object *results, struct plot *plot, FILE *out)
{
    for (size_t i = 0; i < json_length(results); i++) {
        json_object *result = json_item(results, i);
        const struct name name = name_run(result, i + 1, true);

        if (result_is_latency(result)) {
            *plot = (struct plot){name.text,     "time",         "round trip",
                                  SCALE_ELAPSED, SCALE_DURATION, .dotted = false};
            add_series(plot, "mean", result, "series/mean_ns", 1);
            add_series(plot, "worst", result, "series/max_ns", 1);
        } else {
            *plot = (struct plot){name.text,     "time",      "operations per second",
                                  SCALE_ELAPSED, SCALE_COUNT, .dotted = false};
            add_series(plot, "rate", result, "series/ops",
                       1e9 / fmax(1, json_real(result, "series/interval_ns")));
        }
        plot_write(plot, out);
    }
    plot->title = "";
}
