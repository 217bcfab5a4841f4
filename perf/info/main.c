/* peal-info: what this host has, what peal would do with it, and what stands between it and low latency. */
#include <getopt.h>

#include "perf/info/report.h"

static const char usage[] =
    "usage: peal-info [--json] [--config FILE]\n"
    "\n"
    "Shows the RDMA devices with their ports, GIDs and capabilities, the topology, what peal would\n"
    "choose and why, the configuration in effect, and what to change on this host for low latency.\n"
    "\n"
    "  --json          print one JSON object\n"
    "  --config FILE   start from this configuration; PEAL_* variables override it\n"
    "  --help, --version\n"
    "\n"
    "Exit status: 0, whatever the host checks find; 1 if a device failed; 2 for bad usage, or a\n"
    "configuration that is malformed or does not fit this host.\n";

struct arguments {
    bool json;
    const char *config_path;
    const char *answer; /* to --help or --version */
};

static enum status read_arguments(int count, char **words, struct arguments *arguments)
{
    static const struct option options[] = {{"json", no_argument, NULL, 'j'},
                                            {"config", required_argument, NULL, 'c'},
                                            {"help", no_argument, NULL, 'h'},
                                            {"version", no_argument, NULL, 'v'},
                                            {0}};

    for (int at = optind, letter; (letter = getopt_long(count, words, "+:h", options, NULL)) != -1;
         at = optind) {
        switch (letter) {
        case 'j':
            arguments->json = true;
            break;
        case 'c':
            if (arguments->config_path)
                return refuse("--config is given twice");
            arguments->config_path = optarg;
            break;
        case 'h':
            arguments->answer = usage;
            break;
        case 'v':
            arguments->answer = "peal-info " PEAL_VERSION "\n";
            break;
        case ':':
            return refuse("--config needs a file");
        default:
            return refuse("unknown option '%s'; see peal-info --help", words[at]);
        }
    }
    return optind < count ? refuse("unexpected argument '%s'; see peal-info --help", words[optind])
                          : STATUS_OK;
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
    else if (status == STATUS_OK)
        status = run(&arguments);
    return conclude("peal-info", status);
}
