/* All that is made from results: budgets, text, CSV, comparisons and pages. On the main thread. */
#pragma once

#include "perf/report/plot.h"
#include "perf/report/result.h"

/* budget.c: limits that a run must meet, so that a user's CI can fail on them. Zero sets no limit. */
struct budget {
    double most_ns[PERCENTILE_COUNT];
    double least_ops_per_s;
};

/* `text` is a list such as "p99.9=20us,ops_per_s=1M", or NULL. Percentiles need a run that is `timed`. */
enum status budget_parse(const char *text, bool timed, struct budget *budget);
/* Sets the result's "budget_met", and its "budget", which has a row for each limit. */
void budget_apply(const struct budget *budget, json_object *result);
/* One such row, in words. */
struct text budget_describe(json_object *result, json_object *row);
/* Fails, naming the first limit that any of an array of results has missed. */
enum status budget_verdict(json_object *results);

/* terminal.c: one run in full, or one row of a sweep, where `point` says what was swept. */
void terminal_print(json_object *result);
void terminal_print_row(json_object *result, const char *point, bool first);
/* Explains the marks in those rows, if there were any. */
void terminal_print_footnotes(json_object *results);

/* csv.c: the first row comes with a header. */
void csv_print_row(json_object *result, bool first);

/* saved.c: appends a file's results to an array, each with its "file". Refuses a damaged or foreign file. */
enum status saved_load(const char *path, json_object *results);

/* The rest take arrays that saved_load() has filled. */

/*
 * diff.c: says whether each change is more than the spread, and sets `regression` to the first for the worse.
 * Refuses arrays that have no test in common.
 */
enum status diff_print(json_object *before, json_object *after, FILE *out, struct text *regression);

/* page.c: one HTML page, which has no script and fetches nothing. */
void page_write(json_object *results, FILE *out);

/* figures.c: the page's plots, under their headings. */
void figures_write(json_object *results, FILE *out);
/* Fills a plot with the percentile curves, to stand alone. Refuses runs that one plot cannot show. */
enum status figure_alone(json_object *results, const char *title, struct plot *plot);
