/* A plot's axes, at extremes that no quick run reaches. */
#include "perf/report/report.h"

#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

static char *draw_tail(double nines)
{
    static struct plot plot;
    char *text;
    size_t length;
    FILE *out = open_memstream(&text, &length);

    plot = (struct plot){.x_name = "", .y_name = "", .x_scale = SCALE_TAIL, .y_scale = SCALE_DURATION};
    struct plot_line *line = plot_add_line(&plot, "tail");
    plot_add_point(line, 0, 100, true);
    plot_add_point(line, nines, 1000, true);
    plot_write_alone(&plot, out);
    cr_assert_eq(fclose(out), 0);
    return text;
}

Test(plot, a_name_that_is_too_long_is_cut_between_characters)
{
    static struct plot plot;
    static char name[2 * sizeof(struct text) + 1];

    for (size_t i = 0; i + 1 < sizeof name; i++)
        name[i] = i % 2 ? '\xa9' : '\xc3';
    cr_assert(json_is_utf8(plot_add_line(&plot, name)->name.text));
}

Test(plot, a_long_tail_labels_every_other_nine)
{
    char *fitting = draw_tail(7);
    char *crowded = draw_tail(7.2);

    cr_assert(strstr(fitting, ">99.9999%<") && strstr(fitting, ">99.99999%<"));
    cr_assert(strstr(crowded, ">99.9999%<") && strstr(crowded, ">99.999999%<"));
    cr_assert(!strstr(crowded, ">99.99999%<"));
    free(fitting);
    free(crowded);
}
