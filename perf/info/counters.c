/* Prints a runtime's counters for people: a row for each counter, and a column for each poller. */
#include "perf/info/watch.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>

#include "perf/common/units.h"

enum {
    COLUMNS = 5,
};

/*
 * A poller now and at the last frame. With no last frame, `seconds` is 1 and all that changed is the total.
 */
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

static struct words format_ratio(double part, double whole, const char *suffix)
{
    struct words words = {"-"};

    if (whole > 0)
        snprintf(words.text, sizeof words.text, "%.1f%s", part / whole, suffix);
    return words;
}

static struct words show_core(const struct span *span, const char *key)
{
    return json_real(span->now, key) < 0 ? (struct words){"direct"} : format_count(json_real(span->now, key));
}

static struct words show_level(const struct span *span, const char *key)
{
    return format_count(json_real(span->now, key));
}

static struct words show_count(const struct span *span, const char *key)
{
    return format_count(change(span, key) / span->seconds);
}

static struct words show_bytes(const struct span *span, const char *key)
{
    return format_bytes(change(span, key) / span->seconds);
}

static struct words show_duration(const struct span *span, const char *key)
{
    return format_duration(json_real(span->now, key));
}

static struct words show_batch(const struct span *span, const char *key)
{
    return format_ratio(change(span, key), change(span, "doorbells"), "");
}

static struct words show_busy(const struct span *span, const char *key)
{
    return format_ratio(100 * change(span, key), change(span, key) + change(span, "idle_passes"), "%");
}

static const struct row {
    const char *label;
    const char *key;
    struct words (*show)(const struct span *span, const char *key);
} rows[] = {
    {"poller", "poller", show_level},
    {"core", "cpu", show_core},
    {"channels", "channels", show_level},
    {"operations", "operations", show_count},
    {"bytes", "bytes", show_bytes},
    {"messages in", "messages", show_count},
    {"bytes in", "message_bytes", show_bytes},
    {"doorbells", "doorbells", show_count},
    {"CQEs", "cqes", show_count},
    {"sleeps", "sleeps", show_count},
    {"requests per doorbell", "work_requests", show_batch},
    {"busy passes", "busy_passes", show_busy},
    /* Rare events would flash by as rates. */
    {"longest pass so far", "longest_pass_ns", show_duration},
    {"full queues so far", "full_queues", show_level},
    {"errors so far", "errors", show_level},
    {"stale events so far", "stale_events", show_level},
};

/* The text is another program's UTF-8, and must not steer the terminal: 0xc2 begins U+0080 to U+009F. */
static void print_plain(const char *text)
{
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        const bool is_wide_control = at[0] == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0;

        putchar(is_wide_control || iscntrl(*at) ? '?' : *at);
        at += is_wide_control;
    }
}

static bool print_identity(json_object *snapshot)
{
    printf("%s: ", json_text(snapshot, "name"));
    if (json_at(snapshot, "error")) {
        print_plain(json_text(snapshot, "error"));
        return false;
    }
    print_plain(json_text(snapshot, "program"));
    printf(", process %" PRIu64 ", ", json_count(snapshot, "pid"));
    print_plain(json_text(snapshot, "provider"));
    fputs(*json_text(snapshot, "device") ? " on " : "", stdout);
    print_plain(json_text(snapshot, "device"));
    return true;
}

static void print_columns(json_object *pollers, json_object *earlier, size_t first, double seconds)
{
    for (const struct row *row = rows; row < rows + COUNT_OF(rows); row++) {
        const bool is_rate = earlier && (row->show == show_count || row->show == show_bytes);
        const int width = printf("  %s%s", row->label, is_rate ? "/s" : "");

        printf("%*s", 23 - width, "");
        for (size_t i = first; i < first + COLUMNS && i < json_length(pollers); i++) {
            const struct span span = {json_item(pollers, i), json_item(earlier, i), seconds};

            printf(" %9s", json_at(span.now, row->key) ? row->show(&span, row->key).text : "-");
        }
        putchar('\n');
    }
}

void counters_print(json_object *snapshot, json_object *earlier)
{
    const double span_ns = json_real(snapshot, "now_ns") - json_real(earlier, "now_ns");
    json_object *pollers = json_at(snapshot, "pollers");

    if (print_identity(snapshot))
        printf("; %s%s", earlier ? "the last " : "totals", earlier ? format_duration(span_ns).text : "");
    putchar('\n');
    for (size_t first = 0; first < json_length(pollers); first += COLUMNS) {
        fputs(first ? "\n" : "", stdout);
        print_columns(pollers, json_at(earlier, "pollers"), first, earlier ? fmax(span_ns, 1) / 1e9 : 1);
    }
}

void counters_print_list(json_object *snapshots)
{
    for (size_t i = 0; i < json_length(snapshots); i++) {
        print_identity(json_item(snapshots, i));
        putchar('\n');
    }
}
