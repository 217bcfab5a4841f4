/* The commands that read saved runs: `report`, `plot` and `diff`. */
#include "perf/tool/commands.h"

#include "perf/report/diff.h"
#include "perf/report/figures.h"
#include "perf/report/page.h"
#include "perf/report/saved.h"
#include "perf/tool/arguments.h"

#include <errno.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

struct drawing {
    const char *path; /* NULL for standard output */
    const char *title;
    json_object *results;
};

/* `report -o *.json` would otherwise cost the first of them. */
static bool holds_runs(const char *path)
{
    json_object *results = json_object_new_array();
    struct stat facts;
    const bool holds = stat(path, &facts) == 0 && S_ISREG(facts.st_mode) && !saved_load(path, results);

    json_object_put(results);
    return holds;
}

static enum status read_drawing(int argc, char **argv, bool titled, struct drawing *drawing)
{
    static const struct option words[] = {
        {"title", required_argument, NULL, 't'}, {"output", required_argument, NULL, 'o'}, {0}};

    *drawing = (struct drawing){.title = "", .results = json_object_new_array()};
    for (int found; (found = getopt_long(argc, argv, ":o:", words + !titled, NULL)) != -1;) {
        if (found != 'o' && found != 't')
            return arguments_refuse(found, argv);
        *(found == 'o' ? &drawing->path : &drawing->title) = optarg;
    }
    if (!json_is_utf8(drawing->title))
        return refuse("--title is not UTF-8");
    if (optind == argc)
        return refuse("%s needs one or more files saved by --json", argv[0]);
    if (drawing->path && holds_runs(drawing->path))
        return refuse("%s holds saved runs, which the output would replace; give -o another name",
                      drawing->path);
    for (int i = optind; i < argc; i++) {
        if (saved_load(argv[i], drawing->results))
            return STATUS_USAGE;
    }
    return STATUS_OK;
}

/* Writes the plot, or with NULL the report. */
static enum status draw(const struct drawing *drawing, const struct plot *plot)
{
    FILE *out = drawing->path ? fopen(drawing->path, "we") : stdout;
    enum status status = STATUS_OK;

    if (!out)
        return refuse("cannot write %s: %s", drawing->path, strerror(errno));
    if (plot)
        plot_write_alone(plot, out);
    else
        status = report_write(drawing->results, out);
    return drawing->path && close_output(out, drawing->path) ? STATUS_FAILED : status;
}

enum status command_report(int argc, char **argv)
{
    struct drawing drawing;
    const enum status status =
        read_drawing(argc, argv, false, &drawing) ? STATUS_USAGE : draw(&drawing, NULL);

    json_object_put(drawing.results);
    return status;
}

enum status command_plot(int argc, char **argv)
{
    struct plot *plot = allocate(1, sizeof *plot);
    struct drawing drawing;
    enum status status = STATUS_USAGE;

    if (!read_drawing(argc, argv, true, &drawing) && !figure_alone(drawing.results, plot)) {
        plot->title = drawing.title;
        status = draw(&drawing, plot);
    }
    json_object_put(drawing.results);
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
