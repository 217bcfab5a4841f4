/* Reads a result, fresh or saved, and puts its conditions into words. On the main thread. */
#include "perf/report/result.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

const struct percentile percentiles[PERCENTILE_COUNT] = {
    {"min", 0},      {"p50", 50},       {"p90", 90},         {"p99", 99},
    {"p99.9", 99.9}, {"p99.99", 99.99}, {"p99.999", 99.999}, {"max", 100},
};

const struct stage_name stage_names[STAGE_COUNT] = {
    {"ring", "ring wait"}, {"post", "post"}, {"device", "device"}, {"delivery", "delivery"}};

const char *const swept_settings[SWEPT_SETTINGS] = {"size",    "batch",  "threads", "channels",
                                                    "pollers", "window", "burst",   "subscribers"};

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

struct timings result_timings(json_object *result)
{
    struct timings timings = {0};

    if (result_is_latency(result))
        timings.rows[timings.count++] = (struct timing){"round trip", json_at(result, "round_trip_ns")};
    if (timings.count && result_is_open_loop(result))
        timings.rows[timings.count++] = (struct timing){"from send", json_at(result, "from_send_ns")};
    for (size_t i = 0; i < STAGE_COUNT && result_has_breakdown(result); i++)
        timings.rows[timings.count++] = (struct timing){
            stage_names[i].label, json_at(json_at(result, "breakdown_ns"), stage_names[i].key)};
    return timings;
}

bool result_missed_rate(json_object *result)
{
    return result_is_open_loop(result) && !json_flag(result, "rate_held");
}

bool result_is_sparse(json_object *result, const char *percentile)
{
    json_for_each (name, json_at(result, "sparse_percentiles")) {
        if (strcmp(json_text(name, ""), percentile) == 0)
            return true;
    }
    return false;
}

double result_round_trip_ns(json_object *result, const char *percentile)
{
    return json_real(json_at(result, "round_trip_ns"), percentile);
}

/* Exact, so that two sizes never share a title. */
static struct text format_size(uint64_t size)
{
    const bool round = size % 1024 == 0 && (size < (1 << 20) || size % (1 << 20) == 0);

    return round ? format_bytes((double)size) : text_of("%" PRIu64 " B", size);
}

struct text result_title(json_object *result)
{
    return result_title_without(result, "");
}

struct text result_title_without(json_object *result, const char *setting)
{
    static const char *const flags[] = {"served", "verify", "breakdown"};
    const bool with_rate = strcmp(setting, "rate") != 0;
    json_object *settings = json_at(result, "settings");
    /* Across a sweep of threads, a number of channels that was asked for is the same setting throughout. */
    const uint64_t usual_channels = strcmp(setting, "threads") == 0 ? 0 : json_count(settings, "threads");
    struct text title = text_of("%s: %s", json_text(result, "test"), json_text(result, "op"));

    if (json_at(settings, "mix"))
        text_add_item(&title, "sizes %s", json_text(settings, "mix"));
    else if (strcmp(setting, "size") != 0)
        text_add_item(&title, "%s", format_size(json_count(result, "size")).text);
    text_add_item(&title, "%s mode", json_text(result, "mode"));
    for (const char *const *name = swept_settings + 1; name < swept_settings + SWEPT_SETTINGS; name++) {
        const uint64_t count = json_count(settings, *name);
        const uint64_t usual = strcmp(*name, "channels") == 0 ? usual_channels : strcmp(*name, "window") != 0;

        if (count > 0 && count != usual && strcmp(*name, setting) != 0)
            text_add_item(&title, "%s %" PRIu64, *name, count);
    }
    for (size_t i = 0; i < COUNT_OF(flags); i++) {
        if (json_flag(settings, flags[i]))
            text_add_item(&title, "%s", flags[i]);
    }
    if (json_at(settings, "evict"))
        text_add_item(&title, "evicting %s", format_bytes(json_real(settings, "evict")).text);
    if (json_at(settings, "warm"))
        text_add_item(&title, "warmed every %s",
                      format_duration(round(json_real(settings, "warm") * 1e9)).text);
    if (result_is_open_loop(result)) {
        text_add_item(&title, "%s", json_text(settings, "arrivals"));
        /* The highest rate is found anew for each curve, so two curves have only their shares in common. */
        if (with_rate && json_real(settings, "load-share") > 0)
            text_add(&title, " at %.0f%% load", 100 * json_real(settings, "load-share"));
        else if (with_rate)
            text_add(&title, " %.10g/s", json_real(result, "offered_per_s"));
    }
    return title;
}

struct text result_transport(json_object *result)
{
    const char *provider = json_text(result, "provider");

    if (*json_text(result, "device"))
        return text_of("%s on %s, %s", provider, json_text(result, "device"),
                       json_flag(result, "hardware") ? "hardware"
                                                     : "emulated: these are not hardware timings");
    if (json_flag(result, "local_copy"))
        return text_of("%s, local copies: the region is mapped, so the server takes no part (see --served)",
                       provider);
    return text_of("%s (%s)", provider,
                   strcmp(provider, "tcp") == 0 ? "the kernel's sockets, no RDMA" : "shared memory, no NIC");
}

struct text result_host(json_object *result)
{
    return text_of("%s, %s, %" PRIu64 " cores, Linux %s", json_text(result, "host/name"),
                   json_text(result, "host/processor"), json_count(result, "host/cores"),
                   json_text(result, "host/kernel"));
}

struct text result_interference(json_object *result)
{
    if (!json_at(result, "preemptions"))
        return (struct text){""};
    return text_of("%" PRIu64 " preemptions and %" PRIu64 " page faults in the client",
                   json_count(result, "preemptions"), json_count(result, "page_faults"));
}

struct text result_clock(json_object *result)
{
    return text_of("%s at %sHz, resolution %s, cost %s", json_text(result, "clock/source"),
                   format_count(json_real(result, "clock/hz")).text,
                   format_duration(json_real(result, "clock/resolution_ns")).text,
                   format_duration(json_real(result, "clock/cost_ns")).text);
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
