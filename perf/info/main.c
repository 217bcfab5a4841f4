/* peal-info: what this host has, what peal would do with it, and what stands between it and low latency. */
#include <getopt.h>

#include "perf/common/options.h"
#include "perf/info/report.h"
#include "perf/info/watch.h"

struct arguments {
    uint64_t given;
    bool json, list, once, prometheus, help, version;
    const char *config_path;
    struct watch_options watch;
};

#define AT(field) offsetof(struct arguments, field)

/* clang-format off */
static const struct option_spec options[] = {
    {"json", 0, OPTION_FLAG, AT(json), .help = "print one JSON object"},
    {"config", 0, OPTION_TEXT, AT(config_path), OPTION_ONCE, "FILE",
     .help = "start from this configuration; PEAL_* variables override it"},
    {"watch", 0, OPTION_TEXT, AT(watch.name), OPTION_ONCE, "[NAME]",
     .help = "show the counters of the runtime exposed as NAME, or of all this user's, live"},
    {"interval", 0, OPTION_REAL, AT(watch.interval_s), 0, "SECONDS", "between frames", "1", UNIT_SECONDS, 0.01, 86400},
    {"count", 0, OPTION_WHOLE, AT(watch.frames), 0, "N", "stop after N frames", NULL, UNIT_COUNT, 1, 1e15},
    {"once", 0, OPTION_FLAG, AT(once), .help = "print the counters' totals, and stop"},
    {"prometheus", 0, OPTION_FLAG, AT(prometheus), .help = "print them in Prometheus's text format, and stop"},
    {"list", 0, OPTION_FLAG, AT(list), .help = "name the runtimes that this user has exposed with peal_expose()"},
    {"help", 'h', OPTION_FLAG, AT(help), .help = "print this"},
    {"version", 0, OPTION_FLAG, AT(version), .help = "print peal's version"},
    {0},
};
/* clang-format on */

static void print_help(void)
{
    puts("usage: peal-info [--json] [--config FILE]\n"
         "       peal-info --watch [NAME] [--interval SECONDS] [--count N]\n"
         "       peal-info --watch [NAME] --once | --json | --prometheus\n"
         "       peal-info --list [--json]\n\n"
         "Shows the RDMA devices with their ports, GIDs and capabilities, the topology, what peal would\n"
         "choose and why, the configuration in effect, and what to change on this host for low latency.\n");
    options_print_help(options);
    puts("\nExit status: 0, whatever the host checks find; 1 if a device failed or NAME cannot be read; 2 "
         "for bad\n"
         "usage, or a configuration that is malformed or does not fit this host.");
}

static enum status check_watching(const struct arguments *arguments, bool watches)
{
    const bool paced = option_given(options, arguments, "interval") || arguments->watch.frames;

    if (!watches && (paced || arguments->once || arguments->prometheus))
        return refuse("--interval, --count, --once and --prometheus go with --watch");
    if (watches + arguments->list + (arguments->config_path != NULL) > 1)
        return refuse("give only one of --watch, --list and --config");
    if (arguments->json && arguments->prometheus)
        return refuse("give --json or --prometheus, not both");
    if (paced && (arguments->once || arguments->json || arguments->prometheus))
        return refuse("--interval and --count are for the live view; the others print once");
    return STATUS_OK;
}

static enum status describe_host(const struct arguments *arguments)
{
    struct peal_config config = PEAL_CONFIG_INIT;

    if ((arguments->config_path && peal_config_load(&config, arguments->config_path) < 0) ||
        peal_config_load_env(&config) < 0 || peal_config_print(&config, NULL, 0) < 0)
        return refuse("%s", peal_error());

    /* The report is printed whatever fails, since that is when it is needed most. */
    JSON_OWNED json_object *report = json_object_new_object();
    json_add_text(report, "version", PEAL_VERSION);
    const enum status devices = add_devices(report);
    add_deviceless(report, &config);
    add_topology(report);
    const enum status choice = add_choice(report, &config);
    add_configuration(report, &config);
    add_checks(report, "", config.cpus);

    if (arguments->json)
        puts(json_line(report));
    else
        print_report(report);
    return choice != STATUS_OK ? choice : devices;
}

static enum status run(int argc, char **argv)
{
    struct arguments arguments = {0};

    options_set_initial(options, &arguments);
    if (options_parse(argc, argv, options, &arguments, option_set))
        return STATUS_USAGE;
    const bool watches = option_given(options, &arguments, "watch");

    if (watches && !arguments.watch.name && optind < argc)
        arguments.watch.name = argv[optind++];
    if (optind < argc)
        return refuse("unexpected argument '%s'; see peal-info --help", argv[optind]);
    if (arguments.help)
        print_help();
    else if (arguments.version)
        puts("peal-info " PEAL_VERSION);
    if (arguments.help || arguments.version)
        return STATUS_OK;
    if (check_watching(&arguments, watches))
        return STATUS_USAGE;
    arguments.watch.view = arguments.json         ? VIEW_JSON
                           : arguments.prometheus ? VIEW_PROMETHEUS
                           : arguments.list       ? VIEW_LIST
                           : arguments.once       ? VIEW_ONCE
                                                  : VIEW_LIVE;
    return watches || arguments.list ? watch_run(&arguments.watch) : describe_host(&arguments);
}

int main(int argc, char **argv)
{
    return conclude("peal-info", run(argc, argv));
}
