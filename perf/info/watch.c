/* Takes snapshots, once or at intervals, and prints them in the chosen view. On the main thread. */
#include "perf/info/watch.h"

#include <string.h>
#include <time.h>
#include <unistd.h>

static enum status take_snapshots(const char *name, json_object *snapshots)
{
    JSON_OWNED json_object *names = json_object_new_array();
    const enum status status = name ? STATUS_OK : exposed_find(names);

    if (name)
        json_add_text(names, NULL, name);
    json_for_each (each, names) {
        json_object *snapshot = exposed_read(json_text(each, ""));

        if (snapshot)
            json_add(snapshots, NULL, snapshot);
    }
    return status;
}

static enum status fail_to_find(const char *name)
{
    if (name)
        return fail("no runtime is exposed as %.100s; peal-info --list names those that are", name);
    return fail("this user has no exposed runtime; a program opts in with peal_expose()");
}

/* A name may have passed to another runtime since, whose counters began again. */
static json_object *find_earlier(json_object *snapshots, json_object *snapshot)
{
    json_for_each (earlier, snapshots) {
        if (strcmp(json_text(earlier, "name"), json_text(snapshot, "name")) == 0 &&
            json_count(earlier, "since_ns") == json_count(snapshot, "since_ns") &&
            json_count(earlier, "now_ns") < json_count(snapshot, "now_ns"))
            return earlier;
    }
    return NULL;
}

static void print_frame(json_object *snapshots, json_object *earlier)
{
    json_for_each (snapshot, snapshots) {
        if (snapshot_index > 0)
            putchar('\n');
        counters_print(snapshot, find_earlier(earlier, snapshot));
    }
}

static enum status watch_live(const struct watch_options *options)
{
    const time_t seconds = (time_t)options->interval_s;
    const struct timespec interval = {seconds, (long)((options->interval_s - (double)seconds) * 1e9)};
    const bool redraws = isatty(STDOUT_FILENO);
    JSON_OWNED json_object *earlier = NULL;
    enum status status = STATUS_OK;

    for (uint64_t frame = 0; !status && !ferror(stdout) && (!options->frames || frame < options->frames);
         frame++) {
        json_object *snapshots = json_object_new_array();

        if (frame > 0)
            nanosleep(&interval, NULL);
        status = take_snapshots(options->name, snapshots);
        fputs(redraws ? "\033[H\033[J" : frame > 0 ? "\n" : "", stdout);
        if (!status && json_length(snapshots) == 0) {
            (void)fail_to_find(options->name);
            printf("Waiting: %s\n", reason());
        }
        print_frame(snapshots, earlier);
        fflush(stdout);
        json_object_put(earlier);
        earlier = snapshots;
    }
    return status;
}

static void print_once(enum view view, json_object *document, json_object *snapshots)
{
    if (view == VIEW_JSON)
        puts(json_line(document));
    else if (view == VIEW_PROMETHEUS)
        prometheus_print(snapshots);
    else if (view == VIEW_LIST)
        json_for_each (snapshot, snapshots)
            puts(counters_identify(snapshot).text);
    else
        print_frame(snapshots, NULL);
}

/* Only a runtime that was asked for by name fails the command, so that a stuck one does not hide the rest. */
static enum status watch_once(const struct watch_options *options)
{
    JSON_OWNED json_object *document = json_object_new_object();
    json_object *snapshots = json_add_array(document, "runtimes");
    enum status status = take_snapshots(options->name, snapshots);
    const char *error = json_text(json_item(snapshots, 0), "error");

    if (!status && json_length(snapshots) == 0 && (options->name || options->view == VIEW_ONCE))
        status = fail_to_find(options->name);
    if (!status)
        print_once(options->view, document, snapshots);
    if (options->name && *error)
        status = fail("cannot read %s: %s", options->name, error);
    return status;
}

enum status watch_run(const struct watch_options *options)
{
    return options->view == VIEW_LIVE ? watch_live(options) : watch_once(options);
}
