/* Lays the report out: a table of the runs, their plots, and the conditions that they ran under. */
#include "perf/report/page.h"

#include "perf/report/figures.h"

#include <inttypes.h>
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
    "th,td{padding:.35em .6em;border-top:1px solid #8884;text-align:left;vertical-align:top}\n"
    "th,.part td{border:0}.part td{padding-top:0;font-size:13px}.part "
    "td:not(.n){min-width:0;text-align:right}\n"
    ".n{text-align:right;white-space:nowrap;font-variant-numeric:tabular-nums}\n"
    "td:not(.n){min-width:10em;overflow-wrap:anywhere}.sparse{color:#8a8a8a}b{color:#d55e00}\n"
    ".plots{display:grid;gap:1.5em;grid-template-columns:repeat(auto-fill,minmax(min(100%,480px),1fr))}\n"
    "figure{margin:0;overflow-wrap:anywhere}figcaption{font-weight:600;font-size:14px}\n"
    "ul{list-style:none;margin:0;padding:0;font-size:13px}li{display:inline-block;margin-right:1.2em}\n"
    "i{display:inline-block;width:1.4em;margin-right:.4em;border-top:3px "
    "solid;vertical-align:middle}\n" PLOT_STYLE "g:hover polyline{stroke-width:3.5}\n"
    "</style>\n<h1>peal-perf report</h1>\n";

static void write_percentiles(json_object *result, json_object *values, FILE *out)
{
    for (size_t i = 0; i < PERCENTILE_COUNT; i++) {
        const bool sparse = result_is_sparse(result, percentiles[i].name);

        fprintf(out, "<td class='n%s'>%s%s", sparse ? " sparse" : "",
                values ? format_duration(json_real(values, percentiles[i].name)).text : "",
                sparse ? "*" : "");
    }
    fputc('\n', out);
}

static void write_run_row(json_object *result, size_t number, FILE *out)
{
    struct timing timings[TIMINGS_MAX];
    const size_t count = result_timings(result, timings);

    fprintf(out, "<tr><td class='n'>%zu<td>", number);
    if (*json_text(result, "label")) {
        html_escape(json_text(result, "label"), out);
        fputs("<br>", out);
    }
    html_escape(result_title(result, true).text, out);
    fputs("<br><small>", out);
    html_escape(result_transport(result).text, out);
    fprintf(out, "</small> <b>%s</b><td class='n'>%s<td class='n'>%s", result_caveat(result),
            format_count(json_real(result, "ops")).text, format_count(json_real(result, "ops_per_s")).text);
    write_percentiles(result, count ? timings[0].percentiles : NULL, out);
    for (size_t i = 1; i < count; i++) {
        fprintf(out, "<tr class='part'><td><td colspan='3'>%s", timings[i].label);
        write_percentiles(result, timings[i].percentiles, out);
    }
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

static void write_conditions(json_object *results, FILE *out)
{
    static const char *const columns[] = {"file", "started", "server/address", "layout/summary"};

    fputs("<h2>Conditions</h2><div class='scroll'><table><tr><th><th>File<th>Started<th>Server<th>Layout"
          "<th>Host<th>Clock<th>Interference\n",
          out);
    for (size_t i = 0; i < json_length(results); i++) {
        json_object *result = json_item(results, i);
        const struct phrase phrases[] = {result_host(result), result_clock(result),
                                         result_interference(result)};

        fprintf(out, "<tr><td class='n'>%zu", i + 1);
        for (size_t column = 0; column < COUNT_OF(columns); column++) {
            fputs("<td>", out);
            html_escape(json_text(result, columns[column]), out);
        }
        for (size_t column = 0; column < COUNT_OF(phrases); column++) {
            fputs("<td>", out);
            html_escape(phrases[column].text, out);
        }
        fputc('\n', out);
    }
    fputs("</table></div>\n", out);
}

struct section {
    const char *heading;
    const char *note;
    void (*write)(json_object *results, struct plot *plot, FILE *out);
};

static const struct section sections[] = {
    {"Percentiles", "Dashed where few samples lie beyond.", figures_of_percentiles},
    {"Latency against load",
     "Timed from when each operation was due. Hollow where the rate was not held, or few samples lie beyond.",
     figures_of_load},
    {"Sweeps", "Runs that differ in one setting. Hollow where few samples lie beyond.", figures_of_sweeps},
    {"Breakdown", "Each stage is ranked on its own, so the curves do not add up.", figures_of_stages},
    {"Over time", "By the time of completion.", figures_of_time},
};

/* Drafted first, since a section with no figure gets no heading. */
static enum status write_section(const struct section *section, json_object *results, FILE *out)
{
    char *figures = NULL;
    size_t length = 0;
    FILE *draft = open_memstream(&figures, &length);

    if (!draft)
        return fail("no memory for the report");
    struct plot *plot = allocate(1, sizeof *plot);

    section->write(results, plot, draft);
    const enum status status = close_output(draft, "the report");

    if (!status && length > 0)
        fprintf(out, "<h2>%s</h2><p>%s</p><div class='plots'>\n%s</div>\n", section->heading, section->note,
                figures);
    free(figures);
    free(plot);
    return status;
}

enum status report_write(json_object *results, FILE *out)
{
    fputs(head, out);
    write_runs(results, out);
    for (size_t i = 0; i < COUNT_OF(sections); i++) {
        if (write_section(&sections[i], results, out))
            return STATUS_FAILED;
    }
    write_conditions(results, out);
    fputs("</html>\n", out);
    return STATUS_OK;
}
