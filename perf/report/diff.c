/* Pairs the runs of two files by what they measured, and compares each figure. On the main thread. */
#include "perf/report/report.h"

#include "perf/common/harness/spread.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* A figure, and the range in which another run of the same thing could well land. */
struct estimate {
    double middle;
    double low;
    double high;
    bool sparse;
};

/*
 * The range is between the quartiles of the rate over a few parts of the run. Single intervals can be as
 * short as one preemption, and would hide any change. The last interval is cut short, so it is left out.
 */
static struct estimate estimate_rate(json_object *result)
{
    enum {
        PARTS = 8,
    };
    json_object *ops = json_at(result, "series/ops");
    const size_t intervals = json_length(ops) > 0 ? json_length(ops) - 1 : 0;
    const size_t count = intervals < PARTS ? intervals : PARTS, width = count ? intervals / count : 0;
    const double middle = json_real(result, "ops_per_s");
    double rates[PARTS] = {0};

    for (size_t i = 0; i < count * width; i++)
        rates[i / width] +=
            json_real_item(ops, i) * 1e9 / fmax(1, (double)width * json_real(result, "series/interval_ns"));
    const struct spread spread = count ? spread_of(rates, count) : spread_of((double[]){middle}, 1);

    return (struct estimate){middle, fmin(middle, spread.lower_quartile), fmax(middle, spread.upper_quartile),
                             false};
}

static struct estimate estimate_percentile(json_object *result, const char *name)
{
    json_object *interval = json_at(json_at(result, "round_trip_interval_ns"), name);
    const double middle = result_round_trip_ns(result, name);
    const double step_ns = json_real(result, "clock/resolution_ns");

    if (!interval)
        return (struct estimate){middle, middle, middle, true};
    return (struct estimate){middle, fmax(0, fmin(json_real_item(interval, 0), middle - step_ns)),
                             fmax(json_real_item(interval, 1), middle + step_ns),
                             result_is_sparse(result, name)};
}

/* `percentile` is NULL for the rate. */
static struct estimate estimate_repeats(json_object *repeats, const char *percentile)
{
    const size_t count = json_length(repeats);
    double *middles = allocate(count, sizeof *middles);
    struct estimate all = {.low = INFINITY};

    for (size_t i = 0; i < count; i++) {
        json_object *result = json_item(repeats, i);
        const struct estimate one =
            percentile ? estimate_percentile(result, percentile) : estimate_rate(result);

        middles[i] = one.middle;
        all =
            (struct estimate){0, fmin(all.low, one.low), fmax(all.high, one.high), all.sparse || one.sparse};
    }
    all.middle = spread_of(middles, count).median;
    free(middles);
    return all;
}

static const char worse[] = "WORSE";

static const char *verdict(struct estimate before, struct estimate after, bool more_is_better)
{
    if (before.sparse || after.sparse)
        return "too few samples";
    if (after.low <= before.high && before.low <= after.high)
        return "within the spread";
    return (after.middle > before.middle) == more_is_better ? "better" : worse;
}

static void print_estimate(struct estimate estimate, struct text (*format)(double value), FILE *out)
{
    const struct text range = text_of("(%s to %s)", format(estimate.low).text, format(estimate.high).text);

    fprintf(out, " %9s %-21s", format(estimate.middle).text, estimate.low < estimate.high ? range.text : "");
}

static void note_regression(struct text *regression, json_object *run, const char *what)
{
    if (!*regression->text)
        *regression = text_of("%s (%s)", what, text_plain(result_title(run).text, ' ').text);
}

static void print_figure(json_object *before_runs, json_object *after_runs, const char *percentile, FILE *out,
                         struct text *regression)
{
    const char *name = percentile ? percentile : "ops/s";
    const struct estimate before = estimate_repeats(before_runs, percentile);
    const struct estimate after = estimate_repeats(after_runs, percentile);

    fprintf(out, "  %-8s", name);
    print_estimate(before, percentile ? format_duration : format_count, out);
    print_estimate(after, percentile ? format_duration : format_count, out);
    if (before.middle > 0)
        fprintf(out, " %+8.1f%%  %s", 100 * (after.middle / before.middle - 1),
                verdict(before, after, !percentile));
    fputc('\n', out);
    if (verdict(before, after, !percentile) == worse)
        note_regression(regression, json_item(after_runs, 0), text_of("%s is worse", name).text);
}

static void print_difference(const char *what, const char *before, const char *after, FILE *out)
{
    if (strcmp(before, after) != 0)
        fprintf(out, "  %s differs: '%s' before, '%s' after\n", what, text_plain(before, ' ').text,
                text_plain(after, ' ').text);
}

/* Takes the keys from the library, since a file may hold anything. */
static void print_config_differences(json_object *before, json_object *after, FILE *out)
{
    struct peal_config_entry entry = {.size = sizeof entry};

    for (uint32_t index = 0; before && after && peal_config_entry(NULL, index, &entry) == 0; index++)
        print_difference(entry.key, json_text(before, entry.key), json_text(after, entry.key), out);
}

static void print_caveats(json_object *runs, const char *when, FILE *out)
{
    json_for_each (run, runs) {
        if (*result_caveat(run))
            fprintf(out, "  run %zu %s: %s\n", run_index + 1, when, result_caveat(run));
    }
}

static void compare(json_object *before_runs, json_object *after_runs, FILE *out, struct text *regression)
{
    static const char *const conditions[] = {"label",       "host/name",      "host/processor",
                                             "host/kernel", "layout/summary", "clock/source"};
    json_object *before = json_item(before_runs, 0), *after = json_item(after_runs, 0);

    fprintf(out, "%s\n  runs: %zu before, %zu after\n", text_plain(result_title(before).text, ' ').text,
            json_length(before_runs), json_length(after_runs));
    print_difference("the test", result_title(before).text, result_title(after).text, out);
    print_difference("the provider", result_transport(before).text, result_transport(after).text, out);
    for (size_t i = 0; i < COUNT_OF(conditions); i++)
        print_difference(conditions[i], json_text(before, conditions[i]), json_text(after, conditions[i]),
                         out);
    print_config_differences(json_at(before, "config"), json_at(after, "config"), out);
    print_caveats(before_runs, "before", out);
    print_caveats(after_runs, "after", out);
    fprintf(out, "  %-8s %9s %-21s %9s %-21s %9s\n", "", "before", "", "after", "", "change");
    for (size_t i = 1; result_is_latency(before) && i < PERCENTILE_COUNT; i++)
        print_figure(before_runs, after_runs, percentiles[i].name, out, regression);
    if (!result_is_open_loop(before))
        print_figure(before_runs, after_runs, NULL, out, regression);
    if (json_length(before_runs) == 1 || json_length(after_runs) == 1)
        fputs("  One run shows only its own scatter, and runs differ by more. Save several with --repeat.\n",
              out);
    fputc('\n', out);
}

/* An object with an array of repeats under each title. */
static json_object *group_repeats(json_object *results)
{
    json_object *groups = json_object_new_object();

    json_for_each (result, results)
        json_group(groups, result_title(result).text, result);
    return groups;
}

static void print_unpaired(json_object *groups, json_object *others, const char *when, FILE *out)
{
    json_object_object_foreach (groups, title, runs) {
        if (runs && !json_object_object_get(others, title))
            fprintf(out, "only %s: %s\n", when, text_plain(title, ' ').text);
    }
}

static enum status compare_groups(json_object *before_groups, json_object *after_groups, FILE *out,
                                  struct text *regression)
{
    size_t pairs = 0;

    json_object_object_foreach (before_groups, title, before_runs) {
        json_object *after_runs = json_object_object_get(after_groups, title);

        if (after_runs) {
            compare(before_runs, after_runs, out, regression);
            pairs++;
        } else {
            note_regression(regression, json_item(before_runs, 0), "a test is missing");
        }
    }
    if (pairs == 0)
        return refuse("the two files have no test in common");
    print_unpaired(before_groups, after_groups, "before", out);
    print_unpaired(after_groups, before_groups, "after", out);
    return STATUS_OK;
}

enum status diff_print(json_object *before, json_object *after, FILE *out, struct text *regression)
{
    JSON_OWNED json_object *before_groups = group_repeats(before), *after_groups = group_repeats(after);
    enum status status = STATUS_OK;

    /* With one test in each file, the user wants to see the effect of whatever differs between the two. */
    if (json_object_object_length(before_groups) == 1 && json_object_object_length(after_groups) == 1 &&
        result_is_latency(json_item(before, 0)) == result_is_latency(json_item(after, 0)))
        compare(before, after, out, regression);
    else
        status = compare_groups(before_groups, after_groups, out, regression);
    json_for_each (run, after) {
        if (json_at(run, "failure") || json_flag(run, "interrupted"))
            note_regression(regression, run, "a run did not finish");
    }
    return status;
}
