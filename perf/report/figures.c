/* Chooses which runs go in which plot, and turns their figures into lines. On the main thread. */
#include "perf/report/report.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const char *const plotted[] = {"p50", "p90", "p99", "p99.9"};
/* No option takes more. A damaged file's larger value would stretch an axis without end. */
static const double most_swept_value = 0x1p30;

/* One part of the page. Its heading is written with its first plot, so a part with no plot has none. */
struct section {
    const char *heading;
    const char *note;
    void (*draw)(struct section *section, json_object *results);
    struct plot *plot;
    FILE *out;
    bool begun;
};

/* Writes the section's plot if that has any line, and empties it. */
static void flush(struct section *section)
{
    if (section->plot->line_count == 0)
        return;
    if (!section->begun)
        fprintf(section->out, "<h2>%s</h2><p>%s</p><div class='plots'>\n", section->heading, section->note);
    section->begun = true;
    plot_write(section->plot, section->out);
    section->plot->line_count = 0;
}

static struct text name_test(json_object *result, struct text title)
{
    const char *label = json_text(result, "label");
    const bool emulated = *json_text(result, "device") && !json_flag(result, "hardware");

    return text_of("%s%s%s, %s%s", label, *label ? " \u2013 " : "", title.text, json_text(result, "provider"),
                   emulated ? " (emulated)" : "");
}

/* Begins with the run's number in the page's table. */
static struct text name_run(json_object *result, size_t index)
{
    return text_of("%zu. %s", index + 1, name_test(result, result_title(result)).text);
}

static struct text place_of(json_object *result)
{
    const char *device = json_text(result, "device");

    return text_of("%.64s%s%.64s to %.64s", device, *device ? " of " : "", json_text(result, "host/name"),
                   json_text(result, "server/host/name"));
}

static struct text hardware_of(json_object *result)
{
    return text_of("%s; %s", result_transport(result).text, json_text(result, "host/processor"));
}

static bool all_agree(json_object *results, struct text (*describe)(json_object *result))
{
    bool agree = true;

    json_for_each (result, results)
        agree = agree && strcmp(describe(result).text, describe(json_item(results, 0)).text) == 0;
    return agree;
}

static void start_curves(struct plot *plot, const char *title, const char *y_name)
{
    *plot = (struct plot){text_of("%s", title), "percentile", y_name, SCALE_TAIL, .y_scale = SCALE_DURATION};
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

enum status figure_alone(json_object *results, const char *title, struct plot *plot)
{
    if (json_length(results) > PLOT_COLOURS)
        return refuse("one plot holds %d runs, and these are %zu; report takes any number", PLOT_COLOURS,
                      json_length(results));
    const bool alike = all_agree(results, hardware_of);

    start_curves(plot, title, "round trip");
    plot->x_name = "percentile (dashed where few samples lie beyond)";
    if (alike)
        plot->note = hardware_of(json_item(results, 0));
    json_for_each (result, results) {
        const char *label = json_text(result, "label"), *caveat = result_caveat(result);
        size_t with_label = 0;

        if (!result_is_latency(result))
            return refuse("%s holds a rate test, which has no percentiles", json_text(result, "file"));
        json_for_each (other, results)
            with_label += strcmp(json_text(other, "label"), label) == 0;
        struct text name =
            *label && with_label == 1 ? text_of("%s", label) : name_test(result, result_title(result));

        text_add(&name, ": p50 %s, p99 %s%s%s%s", format_duration(result_round_trip_ns(result, "p50")).text,
                 format_duration(result_round_trip_ns(result, "p99")).text,
                 result_is_sparse(result, "p99") ? "*" : "", *caveat ? ", " : "", caveat);
        if (!alike)
            text_add(&name, "; %s", result_transport(result).text);
        add_curve(plot, name.text, result, json_at(result, "curve"));
    }
    return STATUS_OK;
}

static bool is_of_load_curve(json_object *result)
{
    return json_real(result, "settings/load-share") > 0;
}

static void draw_percentiles(struct section *section, json_object *results)
{
    start_curves(section->plot, "", "round trip");
    json_for_each (result, results) {
        if (result_is_latency(result))
            add_curve(section->plot, name_run(result, result_index).text, result, json_at(result, "curve"));
        if (section->plot->line_count == PLOT_COLOURS ||
            is_of_load_curve(result) != is_of_load_curve(json_item(results, result_index + 1)))
            flush(section);
    }
    flush(section);
}

static void draw_stages(struct section *section, json_object *results)
{
    json_for_each (result, results) {
        if (!result_has_breakdown(result))
            continue;
        start_curves(section->plot, name_run(result, result_index).text, "time");
        add_curve(section->plot, "round trip", result, json_at(result, "curve"));
        for (const struct stage_name *stage = stage_names; stage < stage_names + STAGE_COUNT; stage++)
            add_curve(section->plot, stage->label, result,
                      json_at(json_at(result, "breakdown_curves"), stage->key));
        flush(section);
    }
}

/* A point of a sweep is an object with its "run", and the "value" that the swept setting had. */
static int by_value(const void *left, const void *right)
{
    const double a = json_real(*(json_object *const *)left, "value");
    const double b = json_real(*(json_object *const *)right, "value");

    return (a > b) - (a < b);
}

static void add_percentile_lines(struct plot *plot, json_object *points, bool over_load)
{
    for (size_t i = 0; i < COUNT_OF(plotted); i++) {
        struct plot_line *line = plot_add_line(plot, plotted[i]);

        json_for_each (point, points) {
            json_object *result = json_at(point, "run");

            plot_add_point(line, json_real(point, "value"), result_round_trip_ns(result, plotted[i]),
                           !result_is_sparse(result, plotted[i]) &&
                               !(over_load && result_missed_rate(result)));
        }
    }
}

static void draw_rate(struct section *section, json_object *points, bool in_bytes)
{
    struct plot_line *line = plot_add_line(section->plot, in_bytes ? "bandwidth" : "rate");

    section->plot->y_name = in_bytes ? "bytes per second" : "operations per second";
    section->plot->y_scale = SCALE_COUNT;
    json_for_each (point, points) {
        const double value = json_real(point, "value");

        plot_add_point(line, value, (in_bytes ? value : 1) * json_real(point, "run/ops_per_s"), true);
    }
    flush(section);
}

static void draw_sweep(struct section *section, const char *title, const char *setting, json_object *points)
{
    const bool over_load = strcmp(setting, "rate") == 0, over_size = strcmp(setting, "size") == 0;
    size_t values = 1;

    json_object_array_sort(points, by_value);
    for (size_t i = 1; i < json_length(points); i++)
        values += json_real(json_item(points, i), "value") > json_real(json_item(points, i - 1), "value");
    /* Fewer say no more than the table does. */
    if (over_load ? json_length(points) < 2 : values < 3)
        return;
    *section->plot =
        (struct plot){text_of("%s", title), over_load ? "operations offered per second" : setting,
                      "round trip",         over_load ? SCALE_COUNT : over_size ? SCALE_SIZE : SCALE_DOUBLING,
                      SCALE_DURATION,       .dotted = true};
    if (over_load || result_is_latency(json_at(json_item(points, 0), "run"))) {
        add_percentile_lines(section->plot, points, over_load);
        flush(section);
        return;
    }
    draw_rate(section, points, false);
    if (over_size)
        draw_rate(section, points, true);
}

/* Runs join one plot if they are the same test, on the same device and hosts, but for one setting. */
static void draw_sweeps_of(struct section *section, json_object *results, const char *setting)
{
    JSON_OWNED json_object *groups = json_object_new_object();
    const bool over_load = strcmp(setting, "rate") == 0, one_place = all_agree(results, place_of);

    json_for_each (result, results) {
        json_object *value =
            json_at(result, over_load ? "offered_per_s" : text_of("settings/%s", setting).text);

        if (over_load ? !result_is_open_loop(result) : !value)
            continue;
        JSON_OWNED json_object *point = json_object_new_object();
        struct text name = name_test(result, result_title_without(result, setting));

        if (!one_place)
            text_add(&name, ", from %s", place_of(result).text);
        json_add_real(point, "value", fmin(json_real(value, ""), most_swept_value));
        json_add(point, "run", json_object_get(result));
        json_group(groups, name.text, point);
    }
    json_object_object_foreach (groups, title, points)
        draw_sweep(section, title, setting, points);
}

static void draw_loads(struct section *section, json_object *results)
{
    draw_sweeps_of(section, results, "rate");
}

static void draw_sweeps(struct section *section, json_object *results)
{
    for (size_t i = 0; i < SWEPT_SETTINGS; i++)
        draw_sweeps_of(section, results, swept_settings[i]);
}

static void add_series(struct plot *plot, const char *name, json_object *result, const char *path)
{
    struct plot_line *line = plot_add_line(plot, name);
    json_object *ops = json_at(result, "series/ops"), *values = json_at(result, path);
    const bool timed = result_is_latency(result);
    const double interval_ns = json_real(result, "series/interval_ns");
    const double factor = timed ? 1 : 1e9 / fmax(1, interval_ns);

    /* An interval with no sample has no latency. The last interval is cut short, so it has no rate. */
    for (size_t i = 0; i < json_length(values); i++) {
        if (timed ? json_real_item(ops, i) > 0 : i + 1 < json_length(values))
            plot_add_point(line, ((double)i + 0.5) * interval_ns, factor * json_real_item(values, i), true);
    }
}

static void draw_over_time(struct section *section, json_object *results)
{
    json_for_each (result, results) {
        const bool timed = result_is_latency(result);

        *section->plot = (struct plot){name_run(result, result_index), "time",
                                       timed ? "round trip" : "operations per second", SCALE_ELAPSED,
                                       .y_scale = timed ? SCALE_DURATION : SCALE_COUNT};
        add_series(section->plot, timed ? "mean" : "rate", result, timed ? "series/mean_ns" : "series/ops");
        if (timed)
            add_series(section->plot, "worst", result, "series/max_ns");
        flush(section);
    }
}

void figures_write(json_object *results, FILE *out)
{
    struct section sections[] = {
        {"Percentiles", "Dashed where few samples lie beyond.", .draw = draw_percentiles},
        {"Latency against load",
         "Timed from when each operation was due. Hollow where the rate was not held, or few samples lie "
         "beyond.",
         .draw = draw_loads},
        {"Sweeps", "Runs that differ in one setting. Hollow where few samples lie beyond.",
         .draw = draw_sweeps},
        {"Breakdown", "Each stage is ranked on its own, so the curves do not add up.", .draw = draw_stages},
        {"Over time", "By the time of completion.", .draw = draw_over_time},
    };
    struct plot *plot = allocate(1, sizeof *plot);

    for (struct section *section = sections; section < sections + COUNT_OF(sections); section++) {
        section->plot = plot;
        section->out = out;
        section->draw(section, results);
        if (section->begun)
            fputs("</div>\n", out);
    }
    free(plot);
}
