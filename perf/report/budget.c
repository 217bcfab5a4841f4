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

enum status budget_check(const struct budget *budget, json_object *result)
{
    /* A CI job that is timed out gets a signal too, and must not pass on part of its run. */
    if (json_flag(result, "interrupted"))
        return fail("the run was interrupted, so it has not met its budget");
    for (size_t i = 0; i < PERCENTILE_COUNT; i++) {
        const char *name = percentiles[i].name;

        if (budget->most_ns[i] == 0)
            continue;
        if (json_count(result, "ops") == 0)
            return fail("over budget: there is no sample to take %s from", name);
        if (json_count(result, "unsent_ops") > 0)
            return fail("over budget: the rate was so far out of reach that %s leaves operations out", name);
        if (result_round_trip_ns(result, name) > budget->most_ns[i])
            return fail("over budget: %s is %s, above %s (%s)", name,
                        format_duration(result_round_trip_ns(result, name)).text,
                        format_duration(budget->most_ns[i]).text, result_title(result).text);
        if (result_is_sparse(result, name))
            fprintf(stderr, "peal-perf: %s is within budget, but fewer than %d samples lie beyond it\n", name,
                    SAMPLES_BEYOND_PERCENTILE);
    }
    if (json_real(result, "ops_per_s") < budget->least_ops_per_s)
        return fail("over budget: ops_per_s is %s, below %s (%s)",
                    format_count(json_real(result, "ops_per_s")).text,
                    format_count(budget->least_ops_per_s).text, result_title(result).text);
    return STATUS_OK;
}
