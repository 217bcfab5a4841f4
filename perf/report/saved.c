/* Loads saved results, and checks all that a report or a comparison will rely on. */
#include "perf/report/saved.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_FILE_BYTES = 256 << 20,
};

static const double max_figure = 1e19;
static const char byte_order_mark[] = u8"\ufeff";

/* On success the caller frees the text. */
static enum status read_all(const char *path, char **text, size_t *length)
{
    FILE *file = fopen(path, "re");
    FILE *copy = file ? open_memstream(text, length) : NULL;
    char block[BUFSIZ];
    size_t total = 0, got;

    while (copy && total <= MAX_FILE_BYTES && (got = fread(block, 1, sizeof block, file)) > 0)
        total += fwrite(block, 1, got, copy);
    const int error = !copy || ferror(file) || ferror(copy) ? errno : total > MAX_FILE_BYTES ? EFBIG : 0;

    if (file)
        fclose(file);
    if (copy)
        fclose(copy);
    return error ? refuse("cannot read %s: %s", path, strerror(error)) : STATUS_OK;
}

static bool is_figure(json_object *value)
{
    return json_is_number(value) && json_real(value, "") >= 0 && json_real(value, "") <= max_figure;
}

static enum status check_arrays(json_object *result, const char *const paths[], size_t count)
{
    for (size_t i = 0; i < count; i++) {
        json_object *array = json_at(result, paths[i]);

        if (!json_object_is_type(array, json_type_array) ||
            json_length(array) != json_length(json_at(result, paths[0])))
            return refuse("%s is missing or cut short", paths[i]);
        for (size_t item = 0; item < json_length(array); item++) {
            if (!is_figure(json_item(array, item)))
                return refuse("%s holds something other than a figure", paths[i]);
        }
    }
    return STATUS_OK;
}

static enum status check_percentiles(const struct timing *timing)
{
    for (size_t i = 0; i < PERCENTILE_COUNT; i++) {
        const char *name = percentiles[i].name;

        if (!is_figure(json_at(timing->percentiles, name)))
            return refuse("'%s' has no %s", timing->label, name);
        if (i > 0 &&
            json_real(timing->percentiles, name) < json_real(timing->percentiles, percentiles[i - 1].name))
            return refuse("the %s of '%s' is below its %s", name, timing->label, percentiles[i - 1].name);
    }
    return STATUS_OK;
}

static enum status check_latency(json_object *result)
{
    static const char *const curve[] = {"curve/percent", "curve/ns"}, *const stage_curve[] = {"percent",
                                                                                              "ns"};
    static const char *const series[] = {"series/ops", "series/mean_ns", "series/max_ns"};
    struct timing timings[TIMINGS_MAX];

    for (size_t i = 0, count = result_timings(result, timings); i < count; i++) {
        if (check_percentiles(&timings[i]))
            return STATUS_USAGE;
    }
    for (size_t i = 0; i < STAGE_COUNT && result_has_breakdown(result); i++) {
        if (check_arrays(json_at(json_at(result, "breakdown_curves"), stage_names[i].key), stage_curve,
                         COUNT_OF(stage_curve)))
            return refuse("breakdown_curves/%s/%s", stage_names[i].key, reason());
    }
    if (check_arrays(result, curve, COUNT_OF(curve)))
        return STATUS_USAGE;
    return check_arrays(result, series, COUNT_OF(series));
}

static enum status check_result(json_object *result)
{
    static const char *const texts[] = {"test", "provider", "mode", "op"};
    static const char *const counts[] = {"size", "ops", "errors", "series/interval_ns"};
    static const char *const figures[] = {"ops_per_s", "elapsed_s"};

    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        if (!*json_text(result, texts[i]))
            return refuse("%s is missing", texts[i]);
    }
    if (!result_is_latency(result) && strcmp(json_text(result, "test"), "rate") != 0)
        return refuse("test is '%.40s', and must be latency or rate", json_text(result, "test"));
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        if (!json_is_count(json_at(result, counts[i])))
            return refuse("%s is missing, or is not a whole number", counts[i]);
    }
    for (size_t i = 0; i < COUNT_OF(figures); i++) {
        if (!is_figure(json_at(result, figures[i])))
            return refuse("%s is missing, or is not a figure", figures[i]);
    }
    return result_is_latency(result) ? check_latency(result)
                                     : check_arrays(result, (const char *const[]){"series/ops"}, 1);
}

static enum status take_results(const char *path, json_object *document, json_object *results)
{
    json_object *runs = json_at(document, "runs");

    if (strcmp(json_text(document, "format"), RESULT_FORMAT) != 0)
        return refuse("%s is JSON, but was not saved by peal-perf --json", path);
    if (!json_is_count(json_at(document, "version")))
        return refuse("%s is damaged: version is missing, or is not a whole number", path);
    if (json_count(document, "version") != RESULT_VERSION)
        return refuse("%s is in version %" PRIu64 " of the format, and this peal-perf reads version %d", path,
                      json_count(document, "version"), RESULT_VERSION);
    if (runs && json_length(runs) == 0)
        return refuse("%s holds no run", path);
    for (size_t i = 0; i < (runs ? json_length(runs) : 1); i++) {
        json_object *result = runs ? json_item(runs, i) : document;

        if (check_result(result))
            return refuse("%s is damaged: in run %zu, %s", path, i + 1, reason());
        json_add_text(result, "file", path);
        json_add(results, NULL, json_object_get(result));
    }
    return STATUS_OK;
}

enum status saved_load(const char *path, json_object *results)
{
    char *text = NULL;
    size_t length = 0;
    enum status status = read_all(path, &text, &length);
    const size_t mark =
        text && strncmp(text, byte_order_mark, strlen(byte_order_mark)) == 0 ? strlen(byte_order_mark) : 0;
    json_object *document = status ? NULL : json_parse(text + mark, length - mark);

    if (!status && !document)
        status = refuse("%s is not what peal-perf --json saves: %s", path, length ? reason() : "it is empty");
    if (!status)
        status = take_results(path, document, results);
    json_object_put(document);
    free(text);
    return status;
}
