/* Answers questions about a result, fresh or saved, and puts its conditions into words. */
#include "perf/report/result.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <string.h>

bool result_is_latency(json_object *result)
{
    return strcmp(json_text(result, "test"), "latency") == 0;
}

bool result_is_open_loop(json_object *result)
{
    return json_real(result, "offered_per_s") > 0;
}

bool result_has_breakdown(json_object *result)
{
    return result_is_latency(result) && json_at(result, "breakdown_ns");
}

size_t result_timings(json_object *result, struct timing timings[TIMINGS_MAX])
{
    size_t count = 0;

    if (result_is_latency(result))
        timings[count++] = (struct timing){"round trip", json_at(result, "round_trip_ns")};
    if (count && result_is_open_loop(result))
        timings[count++] = (struct timing){"from send", json_at(result, "from_send_ns")};
    for (size_t i = 0; i < STAGE_COUNT && result_has_breakdown(result); i++)
        timings[count++] = (struct timing){stage_names[i].label,
                                           json_at(json_at(result, "breakdown_ns"), stage_names[i].key)};
    return count;
}

bool result_missed_rate(json_object *result)
{
    return result_is_open_loop(result) && !json_flag(result, "rate_held");
}

bool result_is_sparse(json_object *result, const char *percentile)
{
    json_object *sparse = json_at(result, "sparse_percentiles");

    for (size_t i = 0; i < json_length(sparse); i++) {
        if (strcmp(json_text(json_item(sparse, i), ""), percentile) == 0)
            return true;
    }
    return false;
}

double result_round_trip_ns(json_object *result, const char *percentile)
{
    return json_real(json_at(result, "round_trip_ns"), percentile);
}

PRINTF_LIKE(2) static void append(struct phrase *phrase, const char *format, ...)
{
    const size_t length = strlen(phrase->text);
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(phrase->text + length, sizeof phrase->text - length, format, arguments);
    va_end(arguments);
}

static void append_size(struct phrase *phrase, uint64_t size)
{
    if (size % 1024 == 0 && (size < (1 << 20) || size % (1 << 20) == 0))
        append(phrase, ", %s", format_bytes((double)size).text);
    else
        append(phrase, ", %" PRIu64 " B", size);
}

struct phrase result_title(json_object *result, bool with_rate)
{
    return result_title_without(result, with_rate ? "" : "rate");
}

struct phrase result_title_without(json_object *result, const char *option)
{
    static const char *const counts[] = {"batch", "threads", "channels", "pollers", "window", "burst"};
    static const char *const flags[] = {"served", "verify", "breakdown"};
    const bool with_rate = strcmp(option, "rate") != 0;
    json_object *settings = json_at(result, "settings");
    /* Across a sweep of threads, a number of channels that was asked for is the same setting throughout. */
    const uint64_t usual_channels = strcmp(option, "threads") == 0 ? 0 : json_count(settings, "threads");
    struct phrase title = {""};

    append(&title, "%s: %s", json_text(result, "test"), json_text(result, "op"));
    if (strcmp(option, "size") != 0)
        append_size(&title, json_count(result, "size"));
    append(&title, ", %s mode", json_text(result, "mode"));
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        const uint64_t count = json_count(settings, counts[i]);
        const uint64_t usual =
            strcmp(counts[i], "channels") == 0 ? usual_channels : strcmp(counts[i], "window") != 0;

        if (count > 0 && count != usual && strcmp(counts[i], option) != 0)
            append(&title, ", %s %" PRIu64, counts[i], count);
    }
    for (size_t i = 0; i < COUNT_OF(flags); i++) {
        if (json_flag(settings, flags[i]))
            append(&title, ", %s", flags[i]);
    }
    if (json_at(settings, "evict"))
        append(&title, ", evicting %s", format_bytes(json_real(settings, "evict")).text);
    if (json_at(settings, "warm"))
        append(&title, ", warmed every %s", format_duration(round(json_real(settings, "warm") * 1e9)).text);
    if (result_is_open_loop(result)) {
        append(&title, ", %s", json_text(settings, "arrivals"));
        /* The highest rate is found anew for each curve, so two curves have only their shares in common. */
        if (with_rate && json_real(settings, "load-share") > 0)
            append(&title, " at %.0f%% load", 100 * json_real(settings, "load-share"));
        else if (with_rate)
            append(&title, " %.10g/s", json_real(result, "offered_per_s"));
    }
    return title;
}

struct phrase result_transport(json_object *result)
{
    struct phrase transport = {""};

    append(&transport, "%s", json_text(result, "provider"));
    if (*json_text(result, "device"))
        append(&transport, " on %s, %s", json_text(result, "device"),
               json_flag(result, "hardware") ? "hardware" : "emulated: these are not hardware timings");
    else if (json_flag(result, "local_copy"))
        append(&transport,
               ", local copies: the region is mapped, so the server takes no part (see --served)");
    else
        append(&transport, " (shared memory, no NIC)");
    return transport;
}

struct phrase result_host(json_object *result)
{
    struct phrase host = {""};

    append(&host, "%s, %s, %" PRIu64 " cores, Linux %s", json_text(result, "host/name"),
           json_text(result, "host/processor"), json_count(result, "host/cores"),
           json_text(result, "host/kernel"));
    return host;
}

struct phrase result_interference(json_object *result)
{
    struct phrase interference = {""};

    if (json_at(result, "preemptions"))
        append(&interference, "%" PRIu64 " preemptions and %" PRIu64 " page faults in the client",
               json_count(result, "preemptions"), json_count(result, "page_faults"));
    return interference;
}

struct phrase result_clock(json_object *result)
{
    struct phrase clock = {""};

    append(&clock, "%s at %sHz, resolution %s, cost %s", json_text(result, "clock/source"),
           format_count(json_real(result, "clock/hz")).text,
           format_duration(json_real(result, "clock/resolution_ns")).text,
           format_duration(json_real(result, "clock/cost_ns")).text);
    return clock;
}

const char *result_caveat(json_object *result)
{
    if (json_at(result, "failure"))
        return "failed";
    if (result_missed_rate(result))
        return "rate not held";
    if (json_flag(result, "interrupted"))
        return "interrupted";
    return json_at(result, "layout/fits") && !json_flag(result, "layout/fits") ? "too few cores" : "";
}
