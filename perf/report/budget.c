/* Parses --budget, and checks results against it. On the main thread. */
#include "perf/report/report.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

static enum status parse_limit(char *limit, bool timed, struct budget *budget)
{
    char *value = limit;
    const char *name = strsep(&value, "=");
    double seconds;

    if (!value || !*value)
        return refuse("--budget takes limits such as p99.9=20us, not '%s'", name);
    if (strcmp(name, "ops_per_s") == 0) {
        if (!unit_parse(value, UNIT_COUNT, &budget->least_ops_per_s) || budget->least_ops_per_s == 0)
            return refuse("--budget: '%s' is not a rate such as 1.5M%s", value,
                          unit_advice(value, UNIT_COUNT));
        return STATUS_OK;
    }
    for (size_t i = 0; i < PERCENTILE_COUNT; i++) {
        if (strcmp(name, percentiles[i].name) != 0)
            continue;
        if (!timed)
            return refuse("--budget: `rate` times nothing, so it has no %s; limit ops_per_s", name);
        /* A bare number could be taken for any unit. */
        if (!isalpha((unsigned char)value[strlen(value) - 1]) || !unit_parse(value, UNIT_SECONDS, &seconds) ||
            seconds < 1e-9)
            return refuse("--budget: '%s' is not a time in ns, us, ms or s", value);
        budget->most_ns[i] = round(seconds * 1e9);
        return STATUS_OK;
    }
    return refuse("--budget limits min, p50, p90, p99, p99.9, p99.99, p99.999, max or ops_per_s, not '%s'",
                  name);
}

enum status budget_parse(const char *text, bool timed, struct budget *budget)
{
    struct text copy = text_of("%s", text ? text : "");

    *budget = (struct budget){0};
    if (strlen(copy.text) >= REASON_BYTES)
        return refuse("--budget is too long");
    for (char *rest = text ? copy.text : NULL; rest;) {
        if (parse_limit(strsep(&rest, ","), timed, budget))
            return STATUS_USAGE;
    }
    return STATUS_OK;
}

/* Why no limit on the run can count as met, or NULL. A CI job that is timed out is interrupted too. */
static const char *disqualification(json_object *result)
{
    if (json_at(result, "failure"))
        return "the run failed";
    return json_flag(result, "interrupted") ? "the run was interrupted" : NULL;
}

static const char *miss_of_percentile(json_object *result, const char *name, double most_ns)
{
    if (json_count(result, "unsent_ops") > 0)
        return "the rate was so far out of reach that operations were left out";
    if (result_round_trip_ns(result, name) > most_ns)
        return "too slow";
    if (json_count(result, "ops") == 0 || result_is_sparse(result, name))
        return "too few samples support it; run for longer";
    return NULL;
}

static void add_limit(json_object *result, const char *figure, double limit, const char *miss)
{
    json_object *row = json_add_object(json_at(result, "budget"), NULL);

    if (disqualification(result))
        miss = disqualification(result);
    json_add_text(row, "figure", figure);
    json_add_real(row, "limit", limit);
    json_add_text(row, "miss", miss);
    if (miss)
        json_add_flag(result, "budget_met", false);
}

void budget_apply(const struct budget *budget, json_object *result)
{
    json_add_array(result, "budget");
    json_add_flag(result, "budget_met", true);
    for (size_t i = 0; i < PERCENTILE_COUNT; i++) {
        if (budget->most_ns[i] > 0)
            add_limit(result, percentiles[i].name, budget->most_ns[i],
                      miss_of_percentile(result, percentiles[i].name, budget->most_ns[i]));
    }
    if (budget->least_ops_per_s > 0)
        add_limit(result, "ops_per_s", budget->least_ops_per_s,
                  json_real(result, "ops_per_s") < budget->least_ops_per_s ? "too slow" : NULL);
}

struct text budget_describe(json_object *result, json_object *row)
{
    const char *figure = json_text(row, "figure");
    const bool is_rate = strcmp(figure, "ops_per_s") == 0;
    struct text (*format)(double value) = is_rate ? format_count : format_duration;

    return text_of("%s is %s, and must be at %s %s: %s", figure,
                   format(is_rate ? json_real(result, figure) : result_round_trip_ns(result, figure)).text,
                   is_rate ? "least" : "most", format(json_real(row, "limit")).text,
                   json_at(row, "miss") ? json_text(row, "miss") : "met");
}

enum status budget_verdict(json_object *results)
{
    json_for_each (result, results) {
        json_for_each (row, json_at(result, "budget")) {
            if (json_at(row, "miss"))
                return fail("over budget: %s (%s)", budget_describe(result, row).text,
                            text_plain(result_title(result).text, ' ').text);
        }
    }
    return STATUS_OK;
}
