/* Prints results for people. */
#include "perf/report/text.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdarg.h>
#include <string.h>

enum {
    POINT_WIDTH = 24,
};

void text_print_plain(const char *text, FILE *out)
{
    for (; *text; text++)
        fputc(iscntrl((unsigned char)*text) ? ' ' : *text, out);
}

PRINTF_LIKE(3) static void print_field(FILE *out, const char *name, const char *format, ...)
{
    char text[2 * REASON_BYTES];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(out, "  %-11s ", name);
    text_print_plain(text, out);
    fputc('\n', out);
}

static void print_conditions(json_object *result, FILE *out)
{
    if (*json_text(result, "label"))
        print_field(out, "label", "%s", json_text(result, "label"));
    print_field(out, "provider", "%s", result_transport(result).text);
    if (json_at(result, "path"))
        print_field(out, "path", "port %" PRIu64 ", GID %" PRIu64 ", MTU %" PRIu64,
                    json_count(result, "path/port"), json_count(result, "path/gid_index"),
                    json_count(result, "path/mtu"));
    if (*json_text(result, "settings/config"))
        print_field(out, "config", "%s", json_text(result, "settings/config"));
    print_field(out, "host", "%s", result_host(result).text);
    if (*json_text(result, "server/address"))
        print_field(out, "server", "%s: %s, %s, %s mode", json_text(result, "server/address"),
                    json_text(result, "server/host/name"), json_text(result, "server/provider"),
                    json_text(result, "server/mode"));
    print_field(out, "layout", "%s", json_text(result, "layout/summary"));
    print_field(out, "clock", "%s", result_clock(result).text);
}

static double requests_per(json_object *result, const char *counter)
{
    return json_real(result, counter) > 0 ? json_real(result, "work_requests") / json_real(result, counter)
                                          : 0;
}

static void print_percentile_names(FILE *out)
{
    for (size_t i = 0; i < PERCENTILE_COUNT; i++)
        fprintf(out, "%9s ", percentiles[i].name);
}

static void print_percentiles(json_object *result, json_object *values, FILE *out)
{
    for (size_t i = 0; i < PERCENTILE_COUNT; i++) {
        const char *name = percentiles[i].name;

        fprintf(out, "%9s%c", json_count(result, "ops") ? format_duration(json_real(values, name)).text : "-",
                result_is_sparse(result, name) ? '*' : ' ');
    }
}

static void print_sparse_note(FILE *out)
{
    fprintf(out, "  * fewer than %d samples lie beyond it\n", SAMPLES_BEYOND_PERCENTILE);
}

static void print_latency(json_object *result, FILE *out)
{
    struct timing timings[TIMINGS_MAX];

    fprintf(out, "%12s", "");
    print_percentile_names(out);
    for (size_t i = 0, count = result_timings(result, timings); i < count; i++) {
        fprintf(out, "\n  %-10s", timings[i].label);
        print_percentiles(result, timings[i].percentiles, out);
    }
    fputc('\n', out);
    if (json_length(json_at(result, "sparse_percentiles")) > 0)
        print_sparse_note(out);
    if (result_missed_rate(result))
        fprintf(out,
                "  The rate was not held: %" PRIu64 " operations went late, by up to %s, and %" PRIu64
                " never went.\n",
                json_count(result, "late_ops"), format_duration(json_real(result, "max_lag_ns")).text,
                json_count(result, "unsent_ops"));
}

void text_print(json_object *result, FILE *out)
{
    fprintf(out, "%s\n", result_title(result, true).text);
    print_conditions(result, out);
    print_field(out, "operations", "%" PRIu64 " in %s, after %" PRIu64 " to warm up; %" PRIu64 " errors%s",
                json_count(result, "ops"), format_duration(json_real(result, "elapsed_s") * 1e9).text,
                json_count(result, "warmup_ops"), json_count(result, "errors"),
                json_flag(result, "interrupted") ? "; interrupted" : "");
    print_field(out, "rate", "%s operations/s, %s/s", format_count(json_real(result, "ops_per_s")).text,
                format_bytes(json_real(result, "bytes_per_s")).text);
    print_field(out, "batching", "%.2f requests per doorbell, %.2f per CQE",
                requests_per(result, "doorbells"), requests_per(result, "cqes"));
    if (json_at(result, "settings/warm"))
        print_field(out, "rehearsals", "%" PRIu64, json_count(result, "rehearsals"));
    print_field(out, "kernel", "%s", result_interference(result).text);
    if (result_is_latency(result))
        print_latency(result, out);
}

void text_print_row(json_object *result, const char *point, bool first, FILE *out)
{
    struct timing timings[TIMINGS_MAX];
    const size_t count = result_timings(result, timings);

    if (first) {
        fprintf(out, "%s (the first run)\n", result_title(result, true).text);
        print_conditions(result, out);
        fprintf(out, "\n  %-*s %9s ", POINT_WIDTH, "", "ops/s");
        if (result_is_latency(result))
            print_percentile_names(out);
        else
            fprintf(out, "%11s %13s %9s", "bytes/s", "per doorbell", "per CQE");
        fputc('\n', out);
    }
    fprintf(out, "  %-*s %9s%c", POINT_WIDTH, point, format_count(json_real(result, "ops_per_s")).text,
            result_missed_rate(result) ? '!' : ' ');
    if (count > 0)
        print_percentiles(result, timings[0].percentiles, out);
    else
        fprintf(out, "%11s %13.2f %9.2f", format_bytes(json_real(result, "bytes_per_s")).text,
                requests_per(result, "doorbells"), requests_per(result, "cqes"));
    fprintf(out, "%s%s\n", json_flag(result, "layout/fits") ? "" : " ~",
            json_flag(result, "interrupted") ? " interrupted" : "");
    for (size_t i = 1; i < count; i++) {
        fprintf(out, "  %*s ", POINT_WIDTH + 10, timings[i].label);
        print_percentiles(result, timings[i].percentiles, out);
        fputc('\n', out);
    }
}

void text_print_footnotes(json_object *results, FILE *out)
{
    bool sparse = false, missed = false, crowded = false;

    for (size_t i = 0; i < json_length(results); i++) {
        json_object *result = json_item(results, i);

        sparse |= json_length(json_at(result, "sparse_percentiles")) > 0;
        missed |= result_missed_rate(result);
        crowded |= !json_flag(result, "layout/fits");
    }
    if (sparse)
        print_sparse_note(out);
    if (missed)
        fputs("  ! the rate was not held\n", out);
    if (crowded)
        fputs("  ~ fewer cores than busy threads\n", out);
}

void text_show_progress(const struct progress *progress)
{
    fputs("\r\033[K", stderr);
    if (!progress || progress->elapsed_s <= 0)
        return;
    fprintf(stderr, "%.1f s: %s operations, %s/s", progress->elapsed_s,
            format_count((double)progress->ops).text,
            format_count((double)progress->ops / progress->elapsed_s).text);
    if (progress->worst_ns)
        fprintf(stderr, ", worst %s", format_duration((double)progress->worst_ns).text);
}
