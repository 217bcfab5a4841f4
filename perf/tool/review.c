/* The commands that read saved runs: `report`, `plot`, `check` and `diff`. On the main thread. */
#include "perf/tool/commands.h"

#include <errno.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

struct review {
    uint64_t given;
    const char *budget;
    bool fails_on_regression;
    const char *title;
    const char *path; /* NULL for standard output */
};

#define AT(field) offsetof(struct review, field)
#define BUDGET_OPTION "budget", 0, OPTION_TEXT, AT(budget), .help = "limits for each run"
#define OUTPUT_OPTION "output", 'o', OPTION_TEXT, AT(path), .help = "the file to write"

static const struct option_spec report_options[] = {{OUTPUT_OPTION}, {BUDGET_OPTION}, {0}};
static const struct option_spec plot_options[] = {
    {OUTPUT_OPTION}, {"title", 0, OPTION_TEXT, AT(title), .help = "of the plot"}, {0}};
static const struct option_spec check_options[] = {{BUDGET_OPTION}, {0}};
static const struct option_spec diff_options[] = {
    {"fail-on-regression", 0, OPTION_FLAG, AT(fails_on_regression), .help = "exit 1 if AFTER is worse"}, {0}};

/* Loads the files that are the command's operands. A `budget` replaces any that their runs were saved with.
 */
static enum status load_operands(int argc, char **argv, const char *budget, json_object *results)
{
    if (optind == argc)
        return refuse("%s needs one or more files saved by --json", argv[0]);
    for (int i = optind; i < argc; i++) {
        if (saved_load(argv[i], results))
            return STATUS_USAGE;
    }
    json_for_each (result, budget ? results : NULL) {
        struct budget limits;

        if (budget_parse(budget, result_is_latency(result), &limits))
            return STATUS_USAGE;
        budget_apply(&limits, result);
    }
    return STATUS_OK;
}

/* Without this check, `report -o *.json` would overwrite the first file. */
static bool holds_runs(const char *path)
{
    JSON_OWNED json_object *results = json_object_new_array();
    struct stat facts;

    return stat(path, &facts) == 0 && S_ISREG(facts.st_mode) && !saved_load(path, results);
}

/* Draws into `plot`, or writes the report if that is NULL. */
static enum status draw(int argc, char **argv, struct plot *plot)
{
    JSON_OWNED json_object *results = json_object_new_array();
    struct review drawing = {.title = ""};

    if (options_parse(argc, argv, plot ? plot_options : report_options, &drawing, option_set))
        return STATUS_USAGE;
    if (!json_is_utf8(drawing.title))
        return refuse("--title is not UTF-8");
    if (drawing.path && holds_runs(drawing.path))
        return refuse("%s holds saved runs, which the output would replace; give -o another name",
                      drawing.path);
    if (load_operands(argc, argv, drawing.budget, results))
        return STATUS_USAGE;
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
    struct plot *plot = strcmp(argv[0], "plot") == 0 ? allocate(1, sizeof *plot) : NULL;
    const enum status status = draw(argc, argv, plot);
    free(plot);
    return status;
}

enum status command_check(int argc, char **argv)
{
    JSON_OWNED json_object *results = json_object_new_array();
    struct review review = {0};

    if (options_parse(argc, argv, check_options, &review, option_set))
        return STATUS_USAGE;
    if (!review.budget)
        return refuse("check needs --budget, with limits such as p99.9=20us");
    if (load_operands(argc, argv, review.budget, results))
        return STATUS_USAGE;
    json_for_each (result, results) {
        puts(text_plain(text_of("%s: %s", json_text(result, "file"), result_title(result).text).text, ' ')
                 .text);
        json_for_each (row, json_at(result, "budget"))
            printf("  %s\n", budget_describe(result, row).text);
    }
    return budget_verdict(results);
}

enum status command_diff(int argc, char **argv)
{
    struct review review = {0};
    struct text regression = {""};

    if (options_parse(argc, argv, diff_options, &review, option_set))
        return STATUS_USAGE;
    if (argc - optind != 2)
        return refuse("diff needs two files saved by --json");
    JSON_OWNED json_object *before = json_object_new_array(), *after = json_object_new_array();
    if (saved_load(argv[optind], before) || saved_load(argv[optind + 1], after))
        return STATUS_USAGE;
    const enum status status = diff_print(before, after, stdout, &regression);
    if (!status && review.fails_on_regression && *regression.text)
        return fail("%s", regression.text);
    return status;
}
