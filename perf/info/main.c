/* peal-info: what this host has, what peal would do with it, and what stands between it and low latency. */
#include <getopt.h>
#include <math.h>

#include "perf/common/units.h"
#include "perf/info/report.h"
#include "perf/info/watch.h"

static const char usage[] =
    "usage: peal-info [--json] [--config FILE]\n"
    "       peal-info --watch [NAME] [--interval SECONDS] [--count N]\n"
    "       peal-info --watch [NAME] --once | --json | --prometheus\n"
    "       peal-info --list [--json]\n"
    "\n"
    "Shows the RDMA devices with their ports, GIDs and capabilities, the topology, what peal would\n"
    "choose and why, the configuration in effect, and what to change on this host for low latency.\n"
    "\n"
    "  --json              print one JSON object\n"
    "  --config FILE       start from this configuration; PEAL_* variables override it\n"
    "  --watch [NAME]      show the counters of the runtime exposed as NAME, or of all this user's, live\n"
    "  --interval SECONDS  between frames (1)\n"
    "  --count N           stop after N frames\n"
    "  --once              print the counters' totals, and stop\n"
    "  --prometheus        print them in Prometheus's text format, and stop\n"
    "  --list              name the runtimes that this user has exposed with peal_expose()\n"
    "  --help, --version\n"
    "\n"
    "Exit status: 0, whatever the host checks find; 1 if a device failed or NAME cannot be read; 2 for bad\n"
    "usage, or a configuration that is malformed or does not fit this host.\n";

struct arguments {
    bool json, watch, list, once, prometheus;
    const char *config_path;
    const char *interval;
    const char *count;
    const char *name;
    const char *answer; /* to --help or --version */
};

static enum status take_option(int letter, const char *word, struct arguments *arguments)
{
    arguments->json |= letter == 'j';
    arguments->watch |= letter == 'w';
    arguments->list |= letter == 'l';
    arguments->once |= letter == 'o';
    arguments->prometheus |= letter == 'p';
    switch (letter) {
    case 'c':
        if (arguments->config_path)
            return refuse("--config is given twice");
        arguments->config_path = optarg;
        break;
    case 'i':
        arguments->interval = optarg;
        break;
    case 'n':
        arguments->count = optarg;
        break;
    case 'w':
    case 1:
        if (optarg && arguments->name)
            return refuse("unexpected argument '%s'; see peal-info --help", optarg);
        arguments->name = optarg ? optarg : arguments->name;
        break;
    case 'h':
        arguments->answer = usage;
        break;
    case 'v':
        arguments->answer = "peal-info " PEAL_VERSION "\n";
        break;
    case ':':
        return refuse("%s needs a value", word);
    case '?':
        return refuse("unknown option '%s'; see peal-info --help", word);
    default:
        break;
    }
    return STATUS_OK;
}

static enum status read_arguments(int count, char **words, struct arguments *arguments)
{
    static const struct option options[] = {{"json", no_argument, NULL, 'j'},
                                            {"config", required_argument, NULL, 'c'},
                                            {"watch", optional_argument, NULL, 'w'},
                                            {"interval", required_argument, NULL, 'i'},
                                            {"count", required_argument, NULL, 'n'},
                                            {"once", no_argument, NULL, 'o'},
                                            {"prometheus", no_argument, NULL, 'p'},
                                            {"list", no_argument, NULL, 'l'},
                                            {"help", no_argument, NULL, 'h'},
                                            {"version", no_argument, NULL, 'v'},
                                            {0}};

    for (int at = optind, letter; (letter = getopt_long(count, words, "-:h", options, NULL)) != -1;
         at = optind) {
        if (take_option(letter, words[at], arguments))
            return STATUS_USAGE;
    }
    const char *stray = optind < count ? words[optind] : arguments->watch ? NULL : arguments->name;

    return stray ? refuse("unexpected argument '%s'; see peal-info --help", stray) : STATUS_OK;
}

static enum status check_watching(const struct arguments *arguments)
{
    const bool paced = arguments->interval || arguments->count;

    if (!arguments->watch && (paced || arguments->once || arguments->prometheus))
        return refuse("--interval, --count, --once and --prometheus go with --watch");
    if (arguments->watch + arguments->list + (arguments->config_path != NULL) > 1)
        return refuse("give only one of --watch, --list and --config");
    if (arguments->json && arguments->prometheus)
        return refuse("give --json or --prometheus, not both");
    if (paced && (arguments->once || arguments->json || arguments->prometheus))
        return refuse("--interval and --count are for the live view; the others print once");
    return STATUS_OK;
}

static enum status watch(const struct arguments *arguments)
{
    struct watch_options options = {.name = arguments->name, .interval_s = 1};
    double frames = 0;

    if (arguments->interval && (!unit_parse(arguments->interval, UNIT_SECONDS, &options.interval_s) ||
                                options.interval_s < 0.01 || options.interval_s > 86400))
        return refuse("--interval takes a time from 10ms to 86400s, not '%s'", arguments->interval);
    if (arguments->count && (!unit_parse(arguments->count, UNIT_COUNT, &frames) || frames < 1 ||
                             frames > 1e15 || frames != floor(frames)))
        return refuse("--count takes a whole number from 1, not '%s'%s", arguments->count,
                      unit_advice(arguments->count, UNIT_COUNT));
    options.frames = (uint64_t)frames;
    options.view = arguments->json         ? VIEW_JSON
                   : arguments->prometheus ? VIEW_PROMETHEUS
                   : arguments->list       ? VIEW_LIST
                   : arguments->once       ? VIEW_ONCE
                                           : VIEW_LIVE;
    return watch_run(&options);
}

static enum status run(const struct arguments *arguments)
{
    struct peal_config config = PEAL_CONFIG_INIT;

    if ((arguments->config_path && peal_config_load(&config, arguments->config_path) < 0) ||
        peal_config_load_env(&config) < 0 || peal_config_print(&config, NULL, 0) < 0)
        return refuse("%s", peal_error());

    /* The report is printed whatever fails, since that is when it is needed most. */
    json_object *report = json_object_new_object();
    json_add_text(report, "version", PEAL_VERSION);
    const enum status devices = add_devices(report);
    add_shm(report);
    add_topology(report);
    const enum status choice = add_choice(report, &config);
    add_configuration(report, &config);
    add_checks(report, "", config.cpus);

    if (arguments->json)
        puts(json_line(report));
    else
        print_report(report);
    json_object_put(report);
    return choice != STATUS_OK ? choice : devices;
}

int main(int count, char **words)
{
    struct arguments arguments = {0};
    enum status status = read_arguments(count, words, &arguments);

    if (status == STATUS_OK && arguments.answer)
        fputs(arguments.answer, stdout);
    else if (status == STATUS_OK && (status = check_watching(&arguments)) == STATUS_OK)
        status = arguments.watch || arguments.list ? watch(&arguments) : run(&arguments);
    return conclude("peal-info", status);
}
