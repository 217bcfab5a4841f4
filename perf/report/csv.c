/* Prints results as CSV, with the same columns for every kind of run. On the main thread. */
#include "perf/report/report.h"

#include <string.h>

/* Paths in a result. A column's name is its path, with underscores. */
/* clang-format off */
#define PERCENTILES(path) \
    path "/min", path "/p50", path "/p90", path "/p99", path "/p99.9", path "/p99.99", path "/p99.999", path "/max"

static const char *const columns[] = {
    "label", "test", "provider", "device", "hardware", "local_copy", "mode", "op", "size", "batch", "threads",
    "channels", "window", "ops", "warmup_ops", "errors", "interrupted", "elapsed_s", "ops_per_s", "bytes_per_s",
    "work_requests", "doorbells", "cqes", "preemptions", "page_faults", "failure", "budget_met",
    PERCENTILES("round_trip_ns"), "mean_ns", "sparse_percentiles",
    "offered_per_s", "rate_held", "late_ops", "unsent_ops", "max_lag_ns", "rehearsals", PERCENTILES("from_send_ns"),
    PERCENTILES("breakdown_ns/ring"), PERCENTILES("breakdown_ns/post"), PERCENTILES("breakdown_ns/device"),
    PERCENTILES("breakdown_ns/delivery"),
    "started", "host/name", "host/processor", "host/cores", "host/kernel", "server/address", "layout/summary",
    "clock/source", "clock/resolution_ns", "clock/cost_ns", "settings",
    "path/port", "path/gid_index", "path/mtu", "config", "server/config", "subscribers", "lost",
};
/* clang-format on */

static void print_cell(json_object *value)
{
    const bool is_text = json_object_is_type(value, json_type_string);
    const char *text = !value ? "" : is_text ? json_object_get_string(value) : json_line(value);
    /* A spreadsheet runs a cell that starts like a formula, quoted or not. An apostrophe keeps it text. */
    const bool formula = is_text && *text && strchr("=+-@\t\r", *text);

    if (!formula && !strpbrk(text, "\",\r\n")) {
        fputs(text, stdout);
        return;
    }
    fputs(formula ? "\"'" : "\"", stdout);
    for (; *text; text++) {
        if (*text == '"')
            putchar('"');
        putchar(*text);
    }
    putchar('"');
}

void csv_print_row(json_object *result, bool first)
{
    for (size_t i = 0; first && i < COUNT_OF(columns); i++) {
        for (const char *letter = columns[i]; *letter; letter++)
            putchar(*letter == '/' ? '_' : *letter);
        putchar(i + 1 < COUNT_OF(columns) ? ',' : '\n');
    }
    for (size_t i = 0; i < COUNT_OF(columns); i++) {
        print_cell(json_at(result, columns[i]));
        putchar(i + 1 < COUNT_OF(columns) ? ',' : '\n');
    }
}
