/*
 * What a runtime costs as time passes: processor time while idle, and memory while busy. On the main thread.
 */
#include "perf/bench/cost/cost.h"
#include "perf/common/units.h"

#include <inttypes.h>
#include <peal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum {
    STRETCHES = 10,
    IN_FLIGHT = 48,
    OPS_PER_CALL = 4,       /* a send, its echo, a write and a fetch-add */
    SLACK_BYTES = 64 << 10, /* for pages of stack and code that are first touched late */
};

static const double most_idle_percent = 1;

/* A default runtime, connected to itself through a listener, so that heartbeats run too. */
struct scene {
    struct peal_runtime *runtime;
    struct peal_queue *queue;
    struct peal_channel channel;
    struct peal_remote remote;
};

static void echo(struct peal_queue *local, const struct peal_completion *event, void *context)
{
    (void)context;
    if (event->kind == PEAL_MESSAGE)
        peal_send_copy(local, event->channel, event->data, event->length, 0, PEAL_QUIET);
}

static enum status open_scene(struct scene *scene)
{
    char address[64], descriptor[PEAL_DESCRIPTOR_MAX];
    struct peal_region region;
    void *landing;
    int length;

    snprintf(address, sizeof address, "shm://peal-cost-%d", getpid());
    if (peal_open(PEAL_CONFIG(.provider = PEAL_PROVIDER_SHM), &scene->runtime) < 0)
        return fail("%s", peal_error());
    struct peal_runtime *runtime = scene->runtime;

    if (peal_listen(runtime, address, PEAL_CHANNEL_OPTIONS(.handler = echo), NULL) < 0 ||
        peal_queue_open(runtime, NULL, &scene->queue) < 0 ||
        peal_connect(runtime, address, PEAL_CHANNEL_OPTIONS(.queue = scene->queue), &scene->channel) < 0 ||
        peal_alloc(runtime, 64, PEAL_REMOTE_WRITE | PEAL_REMOTE_ATOMIC, &landing, &region) < 0 ||
        (length = peal_export(runtime, region, descriptor, sizeof descriptor)) < 0 ||
        peal_import(runtime, scene->channel, descriptor, (size_t)length, &scene->remote) < 0)
        return fail("%s", peal_error());
    return STATUS_OK;
}

static double seconds_on(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

enum status cost_of_idling(double seconds)
{
    struct peal_completion unexpected;
    struct scene scene;

    if (open_scene(&scene))
        return STATUS_FAILED;
    const double start_s = seconds_on(CLOCK_MONOTONIC), used_s = seconds_on(CLOCK_PROCESS_CPUTIME_ID);
    const int events = peal_reap(scene.queue, &unexpected, 1, (int64_t)(seconds * 1e9));
    const double percent =
        100 * (seconds_on(CLOCK_PROCESS_CPUTIME_ID) - used_s) / (seconds_on(CLOCK_MONOTONIC) - start_s);

    peal_close(scene.runtime);
    if (events != 0)
        return fail("the runtime did not stay idle");
    printf("an idle adaptive runtime, with a connection and a waiting thread: %.3f%% of a core  < %g%% %s\n",
           percent, most_idle_percent, percent < most_idle_percent ? "met" : "MISSED");
    return STATUS_OK;
}

static enum status work_once(const struct scene *scene)
{
    struct peal_completion completions[3 * IN_FLIGHT];

    for (uint64_t i = 0; i < IN_FLIGHT; i++) {
        if (peal_send_copy(scene->queue, scene->channel, &i, sizeof i, 0, PEAL_QUIET) < 0 ||
            peal_write_copy(scene->queue, scene->remote, 8, &i, sizeof i, 0, 0) < 0 ||
            peal_fetch_add(scene->queue, scene->remote, 0, 1, 0, 0) < 0)
            return fail("%s", peal_error());
    }
    for (int left = COUNT_OF(completions), count; left > 0; left -= count) {
        if ((count = peal_reap(scene->queue, completions, (size_t)left, 60 * PEAL_SECOND)) <= 0)
            return fail("nothing completed for a minute");
        for (int i = 0; i < count; i++) {
            if (completions[i].status != 0)
                return fail("%s", peal_status_text(completions[i].status));
            if (completions[i].kind == PEAL_MESSAGE)
                peal_release(scene->queue, &completions[i]);
        }
    }
    return STATUS_OK;
}

/* The other files of /proc give only an estimate. */
static enum status read_resident_bytes(double *bytes)
{
    FILE *file = fopen("/proc/self/smaps_rollup", "re");
    char line[256];

    *bytes = 0;
    while (file && fgets(line, sizeof line, file)) {
        if (strncmp(line, "Rss:", 4) == 0)
            *bytes = 1024 * strtod(line + 4, NULL);
    }
    if (file)
        fclose(file);
    return *bytes > 0 ? STATUS_OK : fail("cannot read /proc/self/smaps_rollup");
}

enum status cost_over_time(double ops)
{
    double bytes[STRETCHES], most_growth = 0;
    struct scene scene;
    uint64_t done = 0;

    if (open_scene(&scene))
        return STATUS_FAILED;
    for (int stretch = 0; stretch < STRETCHES; stretch++) {
        for (; (double)done < ops * (stretch + 1) / STRETCHES; done += IN_FLIGHT * OPS_PER_CALL) {
            if (work_once(&scene))
                return STATUS_FAILED;
        }
        if (read_resident_bytes(&bytes[stretch]))
            return STATUS_FAILED;
        if (bytes[stretch] - bytes[0] > most_growth)
            most_growth = bytes[stretch] - bytes[0];
    }
    peal_close(scene.runtime);
    printf(
        "resident memory over %s sends, writes and atomics: %s after the first tenth, and %.0f KiB more at "
        "most  <= %s %s\n",
        format_count((double)done).text, format_bytes(bytes[0]).text, most_growth / 1024,
        format_bytes(SLACK_BYTES).text, most_growth <= SLACK_BYTES ? "met" : "MISSED");
    return STATUS_OK;
}
