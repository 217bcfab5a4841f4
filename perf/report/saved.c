/* Loads saved results, and checks all that a report or a comparison will rely on. On the main thread. */
#include "perf/report/report.h"

#include "perf/common/host.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    MAX_FILE_BYTES = 256 << 20,
};

static const double max_figure = 1e19;
static const char byte_order_mark[] = u8"\ufeff";

static bool is_figure(json_object *value)
{
    return json_is_number(value) && json_real(value, "") >= 0 && json_real(value, "") <= max_figure;
}

/* The array at `path` must hold only figures, and as many as the one at `first_path`. */
static enum status check_array(json_object *result, const char *path, const char *first_path)
{
    json_object *array = json_at(result, path);

    if (!json_object_is_type(array, json_type_array) ||
        json_length(array) != json_length(json_at(result, first_path)))
        return refuse("%s is missing or cut short", path);
    for (size_t i = 0; i < json_length(array); i++) {
        if (!is_figure(json_item(array, i)))
            return refuse("%s holds something other than a figure", path);
    }
    return STATUS_OK;
}

static bool is_curve_damaged(json_object *result, const char *path)
{
    const struct text percents = text_of("%s/percent", path);

    return check_array(result, percents.text, percents.text) ||
           check_array(result, text_of("%s/ns", path).text, percents.text);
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
    const struct timings timings = result_timings(result);

    for (size_t i = 0; i < timings.count; i++) {
        if (check_percentiles(&timings.rows[i]))
            return STATUS_USAGE;
    }
    for (size_t i = 0; i < STAGE_COUNT && result_has_breakdown(result); i++) {
        if (is_curve_damaged(result, text_of("breakdown_curves/%s", stage_names[i].key).text))
            return STATUS_USAGE;
    }
    if (is_curve_damaged(result, "curve") || check_array(result, "series/mean_ns", "series/ops"))
        return STATUS_USAGE;
    return check_array(result, "series/max_ns", "series/ops");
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
    if (check_array(result, "series/ops", "series/ops"))
        return STATUS_USAGE;
    return result_is_latency(result) ? check_latency(result) : STATUS_OK;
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
    const int file = open(path, O_RDONLY | O_CLOEXEC);
    const int error = file < 0 ? errno : read_to_end(file, MAX_FILE_BYTES, &text, &length);
    enum status status = error ? refuse("cannot read %s: %s", path, strerror(error)) : STATUS_OK;
    const size_t mark =
        text && strncmp(text, byte_order_mark, strlen(byte_order_mark)) == 0 ? strlen(byte_order_mark) : 0;
    JSON_OWNED json_object *document = status ? NULL : json_parse(text + mark, length - mark);

    if (!status && !document)
        status = refuse("%s is not what peal-perf --json saves: %s", path, length ? reason() : "it is empty");
    if (!status)
        status = take_results(path, document, results);
    free(text);
    if (file >= 0)
        close(file);
    return status;
}
