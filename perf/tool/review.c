/* The commands that read saved runs: `report`, `plot` and `diff`. On the main thread. */
#include "perf/tool/commands.h"

#include <errno.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

struct drawing {
    uint64_t given;
    const char *title;
    const char *path; /* NULL for standard output */
};

/* `report` takes all but the first. */
static const struct option_spec options[] = {
    {"title", 0, OPTION_TEXT, offsetof(struct drawing, title), .help = "of the plot"},
    {"output", 'o', OPTION_TEXT, offsetof(struct drawing, path), .help = "the file to write"},
    {0},
};

/* Without this check, `report -o *.json` would overwrite the first file. */
static bool holds_runs(const char *path)
{
    json_object *results = json_object_new_array();
    struct stat facts;
    const bool holds = stat(path, &facts) == 0 && S_ISREG(facts.st_mode) && !saved_load(path, results);

    json_object_put(results);
    return holds;
}

/* Draws into `plot`, or writes the report if that is NULL. */
static enum status draw(int argc, char **argv, json_object *results, struct plot *plot)
{
    struct drawing drawing = {.title = ""};

    if (options_parse(argc, argv, options + !plot, &drawing, option_set))
        return STATUS_USAGE;
    if (!json_is_utf8(drawing.title))
        return refuse("--title is not UTF-8");
    if (optind == argc)
        return refuse("%s needs one or more files saved by --json", argv[0]);
    if (drawing.path && holds_runs(drawing.path))
        return refuse("%s holds saved runs, which the output would replace; give -o another name",
                      drawing.path);
    for (int i = optind; i < argc; i++) {
        if (saved_load(argv[i], results))
            return STATUS_USAGE;
    }
    if (plot && figure_alone(results, drawing.title, plot))
        return STATUS_USAGE;
    FILE *out = drawing.path ? fopen(drawing.path, "we") : stdout;

    if (!out)
        return refuse("cannot write %s: %s", drawing.path, strerror(errno));
    if (plot)
        plot_write_alone(plot, out);
    else
        page_write(results, out);
    return drawing.path ? close_output(out, drawing.path) : STATUS_OK;
}

enum status command_draw(int argc, char **argv)
{
    json_object *results = json_object_new_array();
    struct plot *plot = strcmp(argv[0], "plot") == 0 ? allocate(1, sizeof *plot) : NULL;
    const enum status status = draw(argc, argv, results, plot);

    json_object_put(results);
    free(plot);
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
