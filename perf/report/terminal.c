/* Prints results for people, to standard output. On the main thread. */
#include "perf/report/report.h"

#include <inttypes.h>

enum {
    POINT_WIDTH = 24,
};

#define print_field(name, ...) printf("  %-11s %s\n", name, text_plain(text_of(__VA_ARGS__).text, ' ').text)

static void print_conditions(json_object *result)
{
    if (*json_text(result, "label"))
        print_field("label", "%s", json_text(result, "label"));
    print_field("provider", "%s", result_transport(result).text);
    if (json_at(result, "path"))
        print_field("path", "port %" PRIu64 ", GID %" PRIu64 ", MTU %" PRIu64,
                    json_count(result, "path/port"), json_count(result, "path/gid_index"),
                    json_count(result, "path/mtu"));
    if (*json_text(result, "settings/config"))
        print_field("config", "%s", json_text(result, "settings/config"));
    print_field("host", "%s", result_host(result).text);
    if (*json_text(result, "server/address"))
        print_field("server", "%s: %s, %s, %s mode", json_text(result, "server/address"),
                    json_text(result, "server/host/name"), json_text(result, "server/provider"),
                    json_text(result, "server/mode"));
    print_field("layout", "%s", json_text(result, "layout/summary"));
    print_field("clock", "%s", result_clock(result).text);
}

static double requests_per(json_object *result, const char *counter)
{
    return json_real(result, counter) > 0 ? json_real(result, "work_requests") / json_real(result, counter)
                                          : 0;
}

static void print_percentile_names(void)
{
    for (size_t i = 0; i < PERCENTILE_COUNT; i++)
        printf("%9s ", percentiles[i].name);
}

static void print_percentiles(json_object *result, json_object *values)
{
    for (size_t i = 0; i < PERCENTILE_COUNT; i++) {
        const char *name = percentiles[i].name;

        printf("%9s%c", json_count(result, "ops") ? format_duration(json_real(values, name)).text : "-",
               result_is_sparse(result, name) ? '*' : ' ');
    }
}

static void print_sparse_note(void)
{
    printf("  * fewer than %d samples lie beyond it\n", SAMPLES_BEYOND_PERCENTILE);
}

static void print_latency(json_object *result)
{
    const struct timings timings = result_timings(result);

    printf("%12s", "");
    print_percentile_names();
    for (size_t i = 0; i < timings.count; i++) {
        printf("\n  %-10s", timings.rows[i].label);
        print_percentiles(result, timings.rows[i].percentiles);
    }
    putchar('\n');
    if (json_length(json_at(result, "sparse_percentiles")) > 0)
        print_sparse_note();
    if (result_missed_rate(result))
        printf("  The rate was not held: %" PRIu64 " operations went late, by up to %s, and %" PRIu64
               " never went.\n",
               json_count(result, "late_ops"), format_duration(json_real(result, "max_lag_ns")).text,
               json_count(result, "unsent_ops"));
}

void terminal_print(json_object *result)
{
    printf("%s\n", result_title(result).text);
    print_conditions(result);
    print_field("operations", "%" PRIu64 " in %s, after %" PRIu64 " to warm up; %" PRIu64 " errors%s",
                json_count(result, "ops"), format_duration(json_real(result, "elapsed_s") * 1e9).text,
                json_count(result, "warmup_ops"), json_count(result, "errors"),
                json_flag(result, "interrupted") ? "; interrupted" : "");
    print_field("rate", "%s operations/s, %s/s", format_count(json_real(result, "ops_per_s")).text,
                format_bytes(json_real(result, "bytes_per_s")).text);
    if (json_at(result, "subscribers"))
        print_field("lost", "%" PRIu64 " of the %" PRIu64 " messages that its subscribers were due",
                    json_count(result, "lost"),
                    json_count(result, "ops") * json_count(result, "subscribers"));
    else
        print_field("batching", "%.2f requests per doorbell, %.2f per CQE", requests_per(result, "doorbells"),
                    requests_per(result, "cqes"));
    if (json_at(result, "settings/warm"))
        print_field("rehearsals", "%" PRIu64, json_count(result, "rehearsals"));
    print_field("kernel", "%s", result_interference(result).text);
    if (result_is_latency(result))
        print_latency(result);
}

void terminal_print_row(json_object *result, const char *point, bool first)
{
    const struct timings timings = result_timings(result);

    if (first) {
        printf("%s (the first run)\n", result_title(result).text);
        print_conditions(result);
        printf("\n  %-*s %9s ", POINT_WIDTH, "", "ops/s");
        if (result_is_latency(result))
            print_percentile_names();
        else
            printf("%11s %13s %9s", "bytes/s", "per doorbell", "per CQE");
        putchar('\n');
    }
    printf("  %-*s %9s%c", POINT_WIDTH, point, format_count(json_real(result, "ops_per_s")).text,
           result_missed_rate(result) ? '!' : ' ');
    if (timings.count > 0)
        print_percentiles(result, timings.rows[0].percentiles);
    else
        printf("%11s %13.2f %9.2f", format_bytes(json_real(result, "bytes_per_s")).text,
               requests_per(result, "doorbells"), requests_per(result, "cqes"));
    if (json_count(result, "lost") > 0)
        printf(" lost %s", format_count(json_real(result, "lost")).text);
    printf("%s%s\n", json_flag(result, "layout/fits") ? "" : " ~",
           json_flag(result, "interrupted") ? " interrupted" : "");
    for (size_t i = 1; i < timings.count; i++) {
        printf("  %*s ", POINT_WIDTH + 10, timings.rows[i].label);
        print_percentiles(result, timings.rows[i].percentiles);
        putchar('\n');
    }
}

void terminal_print_footnotes(json_object *results)
{
    bool sparse = false, missed = false, crowded = false;

    json_for_each (result, results) {
        sparse |= json_length(json_at(result, "sparse_percentiles")) > 0;
        missed |= result_missed_rate(result);
        crowded |= !json_flag(result, "layout/fits");
    }
    if (sparse)
        print_sparse_note();
    if (missed)
        puts("  ! the rate was not held");
    if (crowded)
        puts("  ~ fewer cores than busy threads");
}
