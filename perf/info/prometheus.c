/* Prints snapshots in Prometheus's text format, with each metric's samples together. On the main thread. */
#include "perf/info/watch.h"

#include <inttypes.h>
#include <string.h>

struct metric {
    const char *name;
    const char *type;
    const char *key;
    void (*print)(const struct metric *metric, json_object *snapshot, json_object *poller);
    const char *help;
};

static void print_label(const char *before, const char *label, const char *value)
{
    printf("%s%s=\"", before, label);
    for (; *value; value++) {
        if (strchr("\\\"\n", *value))
            putchar('\\');
        putchar(*value == '\n' ? 'n' : *value);
    }
    putchar('"');
}

/* Leaves the braces open, for more labels. */
static void start_sample(const char *name, const char *suffix, json_object *snapshot, json_object *poller)
{
    printf("peal_%s%s", name, suffix);
    print_label("{", "runtime", json_text(snapshot, "name"));
    if (poller)
        printf(",poller=\"%" PRIu64 "\"", json_count(poller, "poller"));
}

static void print_count(const struct metric *metric, json_object *snapshot, json_object *poller)
{
    start_sample(metric->name, "", snapshot, poller);
    printf("} %" PRIu64 "\n", json_count(poller, metric->key));
}

static void print_seconds(const struct metric *metric, json_object *snapshot, json_object *poller)
{
    start_sample(metric->name, "", snapshot, poller);
    printf("} %.9f\n", json_real(poller, metric->key) / 1e9);
}

static void print_of_channel(const struct metric *metric, json_object *snapshot, json_object *channel)
{
    start_sample(metric->name, "", snapshot, channel);
    print_label(",", "channel", json_text(channel, "channel"));
    print_label(",", "tag", json_text(channel, "tag"));
    printf("} %" PRIu64 "\n", json_count(channel, metric->key));
}

static void print_histogram(const struct metric *metric, json_object *snapshot, json_object *poller)
{
    json_object *buckets = json_at(poller, metric->key);
    uint64_t total = 0;

    for (size_t i = 0; i < PEAL_BATCH_BUCKETS; i++) {
        total += json_count(json_item(buckets, i), "");
        start_sample(metric->name, "_bucket", snapshot, poller);
        if (i + 1 < PEAL_BATCH_BUCKETS)
            printf(",le=\"%u\"} %" PRIu64 "\n", (2U << i) - 1, total);
        else
            printf(",le=\"+Inf\"} %" PRIu64 "\n", total);
    }
    start_sample(metric->name, "_sum", snapshot, poller);
    printf("} %" PRIu64 "\n", json_count(poller, "work_requests"));
    start_sample(metric->name, "_count", snapshot, poller);
    printf("} %" PRIu64 "\n", total);
}

/* clang-format off */
#define COUNTER(key, help) {key "_total", "counter", key, print_count, help}

static const struct metric metrics[] = {
    {"channels", "gauge", "channels", print_count, "Channels that the poller has."},
    COUNTER("operations", "Sends, writes, reads and atomics."),
    COUNTER("bytes", "Bytes in those operations."),
    COUNTER("messages", "Messages received."),
    COUNTER("message_bytes", "Bytes in those messages."),
    COUNTER("work_requests", "Work requests posted to send queues."),
    COUNTER("doorbells", "Doorbells rung."),
    {"batch_requests", "histogram", "batches", print_histogram, "Work requests behind each doorbell."},
    COUNTER("cqes", "Completion-queue entries of send queues."),
    COUNTER("full_queues", "Operations refused for want of room."),
    COUNTER("errors", "Operations and receives that failed."),
    COUNTER("stale_events", "Completion-queue entries dropped because their work was gone."),
    COUNTER("busy_passes", "Passes that found work."),
    COUNTER("idle_passes", "Passes that found none."),
    COUNTER("sleeps", "Times that the poller went to sleep."),
    {"longest_pass_seconds", "gauge", "longest_pass_ns", print_seconds, "The longest pass so far."},
    {"channel_lag", "gauge", "lag", print_of_channel, "Messages sent that the peer has yet to be handed."},
    {"channel_backlog", "gauge", "backlog", print_of_channel, "Operations that wait for a credit or room."},
    {"channel_credits", "gauge", "credits", print_of_channel, "Messages that the peer has buffers for."},
};
/* clang-format on */

static void print_heading(const char *name, const char *type, const char *help)
{
    printf("# HELP peal_%s %s\n# TYPE peal_%s %s\n", name, help, name, type);
}

static void print_runtimes(json_object *snapshots)
{
    static const char *const facts[] = {"program", "provider", "device", "peal_version"};

    print_heading("up", "gauge", "Whether the runtime answered.");
    json_for_each (snapshot, snapshots) {
        start_sample("up", "", snapshot, NULL);
        printf("} %d\n", !json_at(snapshot, "error"));
    }
    print_heading("runtime_info", "gauge", "What the runtime is, in its labels.");
    json_for_each (snapshot, snapshots) {
        if (json_at(snapshot, "error"))
            continue;
        start_sample("runtime_info", "", snapshot, NULL);
        for (size_t fact = 0; fact < COUNT_OF(facts); fact++)
            print_label(",", facts[fact], json_text(snapshot, facts[fact]));
        puts("} 1");
    }
}

void prometheus_print(json_object *snapshots)
{
    print_runtimes(snapshots);
    for (const struct metric *metric = metrics; metric < metrics + COUNT_OF(metrics); metric++) {
        const char *list = metric->print == print_of_channel ? "channels" : "pollers";

        print_heading(metric->name, metric->type, metric->help);
        json_for_each (snapshot, snapshots) {
            json_for_each (item, json_at(snapshot, list)) {
                if (json_at(item, metric->key))
                    metric->print(metric, snapshot, item);
            }
        }
    }
}
