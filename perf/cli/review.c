/* The commands that read saved runs: `report` and `diff`. */
#include "perf/cli/commands.h"

#include "perf/cli/arguments.h"
#include "perf/output/diff.h"
#include "perf/output/report.h"
#include "perf/output/saved.h"

#include <errno.h>
#include <getopt.h>
#include <string.h>

static enum status write_report(json_object *results, const char *path)
{
    FILE *out = path ? fopen(path, "we") : stdout;

    if (!out)
        return refuse("cannot write %s: %s", path, strerror(errno));
    report_write(results, out);
    return path ? close_output(out, path) : STATUS_OK;
}

enum status command_report(int argc, char **argv)
{
    static const struct option words[] = {{"output", required_argument, NULL, 'o'}, {0}};
    const char *path = NULL;
    enum status status = STATUS_OK;

    for (int found; (found = getopt_long(argc, argv, ":o:", words, NULL)) != -1; path = optarg) {
        if (found != 'o')
            return arguments_refuse(found, argv);
    }
    if (optind == argc)
        return refuse("report needs one or more files saved by --json");
    json_object *results = json_object_new_array();

    for (int i = optind; i < argc && !status; i++)
        status = saved_load(argv[i], results);
    if (!status)
        status = write_report(results, path);
    json_object_put(results);
    return status;
}

enum status command_diff(int argc, char **argv)
{
    if (argc != 3)
        return refuse("diff needs two files saved by --json");
    json_object *before = json_object_new_array(), *after = json_object_new_array();
    const enum status status = saved_load(argv[1], before) || saved_load(argv[2], after)
                                   ? STATUS_USAGE
                                   : diff_print(before, after, stdout);

    json_object_put(before);
    json_object_put(after);
    return status;
}
