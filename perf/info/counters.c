/* Prints a runtime's counters, a row for each and a column for each poller. On the main thread. */
#include "perf/info/watch.h"

#include <inttypes.h>
#include <math.h>

enum {
    COLUMNS = 5,
    CHANNEL_ROWS = 8,
};

/* A poller's counters now and at the last frame. With no last frame, `then` is NULL and `seconds` is 1. */
struct span {
    json_object *now;
    json_object *then;
    double seconds;
};

static double change(const struct span *span, const char *key)
{
    const uint64_t now = json_count(span->now, key), then = json_count(span->then, key);

    return now > then ? (double)(now - then) : 0;
}

enum style {
    LEVEL, /* the present value */
    CORE,
    DURATION,
    COUNT_RATE, /* per second, or with no last frame the total */
    BYTE_RATE,
    PER_DOORBELL,
    SHARE_OF_PASSES,
};

static const struct row {
    const char *label;
    const char *key;
    enum style style;
} rows[] = {
    {"poller", "poller", LEVEL},
    {"core", "cpu", CORE},
    {"channels", "channels", LEVEL},
    {"operations", "operations", COUNT_RATE},
    {"bytes", "bytes", BYTE_RATE},
    {"messages in", "messages", COUNT_RATE},
    {"bytes in", "message_bytes", BYTE_RATE},
    {"doorbells", "doorbells", COUNT_RATE},
    {"CQEs", "cqes", COUNT_RATE},
    {"sleeps", "sleeps", COUNT_RATE},
    {"requests per doorbell", "work_requests", PER_DOORBELL},
    {"busy passes", "busy_passes", SHARE_OF_PASSES},
    /* Rare events would flash by as rates. */
    {"longest pass so far", "longest_pass_ns", DURATION},
    {"full queues so far", "full_queues", LEVEL},
    {"errors so far", "errors", LEVEL},
    {"stale events so far", "stale_events", LEVEL},
};

static struct text format_cell(const struct row *row, const struct span *span)
{
    const double level = json_real(span->now, row->key), growth = change(span, row->key);
    const double doorbells = change(span, "doorbells"), passes = growth + change(span, "idle_passes");

    switch (row->style) {
    case DURATION:
        return format_duration(level);
    case COUNT_RATE:
        return format_count(growth / span->seconds);
    case BYTE_RATE:
        return format_bytes(growth / span->seconds);
    case PER_DOORBELL:
        return doorbells > 0 ? text_of("%.1f", growth / doorbells) : text_of("-");
    case SHARE_OF_PASSES:
        return passes > 0 ? text_of("%.1f%%", 100 * growth / passes) : text_of("-");
    default:
        return row->style == CORE && level < 0 ? text_of("direct") : format_count(level);
    }
}

struct text counters_identify(json_object *snapshot)
{
    const char *device = json_text(snapshot, "device");
    struct text identity = text_of("%s: %s", json_text(snapshot, "name"), json_text(snapshot, "error"));

    if (!json_at(snapshot, "error"))
        text_add(&identity, "%s, process %" PRIu64 ", %s%s%s", json_text(snapshot, "program"),
                 json_count(snapshot, "pid"), json_text(snapshot, "provider"), *device ? " on " : "", device);
    return text_plain(identity.text, '?');
}

static void print_columns(json_object *pollers, json_object *earlier, size_t first, double seconds)
{
    for (const struct row *row = rows; row < rows + COUNT_OF(rows); row++) {
        const bool is_rate = earlier && (row->style == COUNT_RATE || row->style == BYTE_RATE);

        printf("  %-21s", text_of("%s%s", row->label, is_rate ? "/s" : "").text);
        for (size_t i = first; i < first + COLUMNS && i < json_length(pollers); i++) {
            const struct span span = {json_item(pollers, i), json_item(earlier, i), seconds};

            printf(" %9s", json_at(span.now, row->key) ? format_cell(row, &span).text : "-");
        }
        putchar('\n');
    }
}

/* The snapshot has the worst first. */
static void print_channels(json_object *channels)
{
    static const char *const keys[] = {"poller", "lag", "backlog", "credits"};

    for (size_t row = 0; row < CHANNEL_ROWS && row < json_length(channels); row++) {
        json_object *channel = json_item(channels, row);

        if (row == 0)
            printf("\n  %-21s %9s %9s %9s %9s  tag\n", "slowest channels", keys[0], keys[1], keys[2],
                   keys[3]);
        printf("  %-21s", text_plain(json_text(channel, "channel"), '?').text);
        for (size_t i = 0; i < COUNT_OF(keys); i++)
            printf(" %9s", format_count(json_real(channel, keys[i])).text);
        printf("  %s\n", text_plain(json_text(channel, "tag"), '?').text);
    }
}

void counters_print(json_object *snapshot, json_object *earlier)
{
    const double span_ns = json_real(snapshot, "now_ns") - json_real(earlier, "now_ns");
    json_object *pollers = json_at(snapshot, "pollers");

    fputs(counters_identify(snapshot).text, stdout);
    if (!json_at(snapshot, "error"))
        printf("; %s%s", earlier ? "the last " : "totals", earlier ? format_duration(span_ns).text : "");
    putchar('\n');
    for (size_t first = 0; first < json_length(pollers); first += COLUMNS) {
        fputs(first ? "\n" : "", stdout);
        print_columns(pollers, json_at(earlier, "pollers"), first, earlier ? fmax(span_ns, 1) / 1e9 : 1);
    }
    print_channels(json_at(snapshot, "channels"));
}
