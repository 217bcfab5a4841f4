/* Lays the report out: a table of the runs, their plots, and the conditions that they ran under. */
#include "perf/output/report.h"

#include "perf/output/plot.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static const char head[] =
    "<!doctype html>\n<html lang='en'><meta charset='utf-8'>\n"
    "<meta name='viewport' content='width=device-width, initial-scale=1'>\n"
    "<meta http-equiv='Content-Security-Policy' content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
    "<title>peal-perf report</title>\n<style>\n"
    ":root{color-scheme:light dark}\n"
    "body{font:15px/1.45 system-ui,sans-serif;max-width:1280px;margin:2em auto;padding:0 1em}\n"
    "h2{margin:1.6em 0 .2em}p,small{color:#7a7a7a}p{margin:.2em 0 1em}\n"
    ".scroll{overflow-x:auto}table{border-collapse:collapse;width:100%;font-size:14px}\n"
    "th,td{padding:.35em .6em;border-bottom:1px solid #8884;text-align:left;vertical-align:top}\n"
    ".n{text-align:right;white-space:nowrap;font-variant-numeric:tabular-nums}\n"
    "td:not(.n){min-width:10em;overflow-wrap:anywhere}.sparse{color:#8a8a8a}b{color:#d55e00}\n"
    ".plots{display:grid;gap:1.5em;grid-template-columns:repeat(auto-fill,minmax(min(100%,480px),1fr))}\n"
    "figure{margin:0;overflow-wrap:anywhere}figcaption{font-weight:600;font-size:14px}\n"
    "ul{list-style:none;margin:0;padding:0;font-size:13px}li{display:inline-block;margin-right:1.2em}\n"
    "i{display:inline-block;width:1.4em;margin-right:.4em;border-top:3px solid;vertical-align:middle}\n"
    "text{font-size:12px;fill:currentColor}.grid{stroke:#8884}circle{fill:currentColor}\n"
    "polyline{fill:none;stroke:currentColor;stroke-width:1.8;stroke-linejoin:round}\n"
    ".unsure{stroke-dasharray:4 3}g:hover polyline{stroke-width:3.5}\n"
    ".c0{color:#0072b2}.c1{color:#d55e00}.c2{color:#009e73}.c3{color:#cc79a7}\n"
    ".c4{color:#e69f00}.c5{color:#56b4e9}.c6{color:#8a5cd6}.c7{color:#888}\n"
    "</style>\n<h1>peal-perf report</h1>\n";

struct name {
    char text[2 * REASON_BYTES];
};

/* Its number in the table, unless `number` is 0, then its label and its title. */
static struct name name_run(json_object *result, size_t number, bool with_rate)
{
    const char *label = json_text(result, "label");
    char prefix[24] = "";
    struct name name;

    if (number)
        snprintf(prefix, sizeof prefix, "%zu. ", number);
    snprintf(name.text, sizeof name.text, "%s%s%s%s, %s", prefix, label, *label ? " \u2013 " : "",
             result_title(result, with_rate).text, json_text(result, "provider"));
    return name;
}

static void write_run_row(json_object *result, size_t number, FILE *out)
{
    fprintf(out, "<tr><td class='n'>%zu<td>", number);
    if (*json_text(result, "label")) {
        html_escape(json_text(result, "label"), out);
        fputs("<br>", out);
    }
    html_escape(result_title(result, true).text, out);
    fputs("<br><small>", out);
    html_escape(result_carrier(result).text, out);
    fprintf(out, "</small> <b>%s</b><td class='n'>%s<td class='n'>%s", result_caveat(result),
            say_count(json_real(result, "ops")).text, say_count(json_real(result, "ops_per_s")).text);
    for (size_t i = 0; i < PERCENTILE_COUNT; i++) {
        const bool sparse = result_is_sparse(result, percentiles[i].name);

        fprintf(out, "<td class='n%s'>%s%s", sparse ? " sparse" : "",
                result_is_latency(result)
                    ? say_duration(result_round_trip_ns(result, percentiles[i].name)).text
                    : "",
                sparse ? "*" : "");
    }
    fputc('\n', out);
}

static void write_runs(json_object *results, FILE *out)
{
    fprintf(
        out,
        "<h2>Runs</h2><p>Latencies are round trips. * marks one with fewer than %d samples beyond it.</p>\n"
        "<div class='scroll'><table><tr><th><th>Test<th class='n'>ops<th class='n'>ops/s",
        SAMPLES_BEYOND_PERCENTILE);
    for (size_t i = 0; i < PERCENTILE_COUNT; i++)
        fprintf(out, "<th class='n'>%s", percentiles[i].name);
    for (size_t i = 0; i < json_length(results); i++)
        write_run_row(json_item(results, i), i + 1, out);
    fputs("</table></div>\n", out);
}

static void add_curve(struct plot_line *line, json_object *result)
{
    json_object *percents = json_at(result, "curve/percent"), *values = json_at(result, "curve/ns");
    const double total = fmax(1, json_real(result, "ops"));

    for (size_t i = 0; i < json_length(percents); i++) {
        /* The maximum is one sample's worth from the end, not infinitely far out. */
        const double beyond = fmax(1 - json_real_item(percents, i) / 100, 1 / total);

        plot_add_point(line, -log10(beyond), json_real_item(values, i),
                       beyond * total >= SAMPLES_BEYOND_PERCENTILE);
    }
}

static void write_curves(json_object *results, struct plot *plot, FILE *out)
{
    *plot = (struct plot){"", "percentile", "round trip", SCALE_TAIL, SCALE_DURATION, .dotted = false};
    for (size_t i = 0; i < json_length(results); i++) {
        json_object *result = json_item(results, i);

        if (result_is_latency(result))
            add_curve(plot_add_line(plot, name_run(result, i + 1, true).text), result);
        if (plot->line_count == PLOT_COLOURS)
            plot_write(plot, out);
    }
    plot_write(plot, out);
}

static int by_offered_rate(const void *left, const void *right)
{
    const double a = json_real(*(json_object *const *)left, "offered_per_s");
    const double b = json_real(*(json_object *const *)right, "offered_per_s");

    return (a > b) - (a < b);
}

static void write_load_curve(const char *title, json_object *runs, struct plot *plot, FILE *out)
{
    static const char *const shown[] = {"p50", "p90", "p99", "p99.9"};

    *plot = (struct plot){
        title, "operations offered per second", "round trip", SCALE_COUNT, SCALE_DURATION, .dotted = true};
    json_object_array_sort(runs, by_offered_rate);
    for (size_t i = 0; i < COUNT_OF(shown); i++) {
        struct plot_line *line = plot_add_line(plot, shown[i]);

        for (size_t run = 0; run < json_length(runs); run++) {
            json_object *result = json_item(runs, run);

            plot_add_point(line, fmin(json_real(result, "offered_per_s"), option_named("rate")->max),
                           result_round_trip_ns(result, shown[i]), json_flag(result, "rate_held"));
        }
    }
    plot_write(plot, out);
}

static void write_load_curves(json_object *results, struct plot *plot, FILE *out)
{
    json_object *groups = json_object_new_object();

    for (size_t i = 0; i < json_length(results); i++) {
        json_object *result = json_item(results, i);

        if (result_is_open_loop(result))
            json_group(groups, name_run(result, 0, false).text, result);
    }
    json_object_object_foreach(groups, title, runs) write_load_curve(title, runs, plot, out);
    json_object_put(groups);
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

static void write_series(json_object *results, struct plot *plot, FILE *out)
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

static void write_conditions(json_object *results, FILE *out)
{
    static const char *const columns[] = {"file",        "started",        "host/name",     "host/processor",
                                          "host/kernel", "server/address", "layout/summary"};

    fputs("<h2>Conditions</h2><div class='scroll'><table><tr><th><th>File<th>Started<th>Host<th>Processor"
          "<th>Kernel<th>Server<th>Layout<th>Clock\n",
          out);
    for (size_t i = 0; i < json_length(results); i++) {
        json_object *result = json_item(results, i);

        fprintf(out, "<tr><td class='n'>%zu", i + 1);
        for (size_t column = 0; column < COUNT_OF(columns); column++) {
            fputs("<td>", out);
            html_escape(json_text(result, columns[column]), out);
        }
        fputs("<td>", out);
        html_escape(result_clock(result).text, out);
        fputc('\n', out);
    }
    fputs("</table></div>\n", out);
}

static bool any(json_object *results, bool (*holds)(json_object *result))
{
    for (size_t i = 0; i < json_length(results); i++) {
        if (!holds || holds(json_item(results, i)))
            return true;
    }
    return false;
}

void report_write(json_object *results, FILE *out)
{
    static const struct {
        const char *heading;
        const char *note;
        bool (*needs)(json_object *result);
        void (*write)(json_object *results, struct plot *plot, FILE *out);
    } sections[] = {
        {"Percentiles", "Dashed where few samples lie beyond.", result_is_latency, write_curves},
        {"Latency against load",
         "Timed from when each operation was due. Dashed past the highest rate that was held.",
         result_is_open_loop, write_load_curves},
        {"Over time", "By the time of completion.", NULL, write_series},
    };
    struct plot *plot = allocate(1, sizeof *plot);

    fputs(head, out);
    write_runs(results, out);
    for (size_t i = 0; i < COUNT_OF(sections); i++) {
        if (!any(results, sections[i].needs))
            continue;
        fprintf(out, "<h2>%s</h2><p>%s</p><div class='plots'>\n", sections[i].heading, sections[i].note);
        sections[i].write(results, plot, out);
        fputs("</div>\n", out);
    }
    write_conditions(results, out);
    fputs("</html>\n", out);
    free(plot);
}
