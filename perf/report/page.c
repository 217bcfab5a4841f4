/* Lays out the HTML report: a table of the runs, their plots and their conditions. On the main thread. */
#include "perf/report/report.h"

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
    const struct timings timings = result_timings(result);
    const char *label = json_text(result, "label");

    fprintf(out, "<tr><td class='n'>%zu<td>", number);
    html_write("", label, *label ? "<br>" : "", out);
    html_write("", result_title(result).text, "<br>", out);
    html_write("<small>", result_transport(result).text, "</small>", out);
    if (json_at(result, "budget_met") && !json_flag(result, "budget_met"))
        fputs(" <b>over budget</b>", out);
    fprintf(out, " <b>%s</b><td class='n'>%s<td class='n'>%s", result_caveat(result),
            format_count(json_real(result, "ops")).text, format_count(json_real(result, "ops_per_s")).text);
    write_percentiles(result, timings.rows[0].percentiles, out);
    for (size_t i = 1; i < timings.count; i++) {
        fprintf(out, "<tr class='part'><td><td colspan='3'>%s", timings.rows[i].label);
        write_percentiles(result, timings.rows[i].percentiles, out);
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
    json_for_each (result, results)
        write_run_row(result, result_index + 1, out);
    fputs("</table></div>\n", out);
}

static void write_budgets(json_object *results, FILE *out)
{
    bool is_begun = false;

    json_for_each (result, results) {
        json_for_each (row, json_at(result, "budget")) {
            const bool is_missed = json_at(row, "miss");

            if (!is_begun)
                fputs("<h2>Budgets</h2><div class='scroll'><table>\n", out);
            is_begun = true;
            fprintf(out, "<tr><td class='n'>%zu<td>%s", result_index + 1,
                    is_missed ? "<b>missed</b>" : "met");
            html_write("<td>", budget_describe(result, row).text, "\n", out);
        }
    }
    if (is_begun)
        fputs("</table></div>\n", out);
}

static void write_conditions(json_object *results, FILE *out)
{
    static const char *const columns[] = {"file", "started", "server/address", "layout/summary"};

    fputs("<h2>Conditions</h2><div class='scroll'><table><tr><th><th>File<th>Started<th>Server<th>Layout"
          "<th>Host<th>Clock<th>Interference\n",
          out);
    json_for_each (result, results) {
        fprintf(out, "<tr><td class='n'>%zu", result_index + 1);
        for (size_t column = 0; column < COUNT_OF(columns); column++)
            html_write("<td>", json_text(result, columns[column]), "", out);
        html_write("<td>", result_host(result).text, "", out);
        html_write("<td>", result_clock(result).text, "", out);
        html_write("<td>", result_interference(result).text, "\n", out);
    }
    fputs("</table></div>\n", out);
}

void page_write(json_object *results, FILE *out)
{
    fputs(head, out);
    write_runs(results, out);
    write_budgets(results, out);
    figures_write(results, out);
    write_conditions(results, out);
    fputs("</html>\n", out);
}
