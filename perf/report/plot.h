/* Line plots as SVG, inside a page or standing alone. */
#pragma once

#include "perf/common/text.h"

/* For the style sheet of a page. The colours show on white and on near black. */
#define PLOT_STYLE                                                                          \
    "text{font-size:12px;fill:currentColor}.grid{stroke:#8884}circle{fill:currentColor}\n"  \
    "polyline{fill:none;stroke:currentColor;stroke-width:1.8;stroke-linejoin:round}\n"      \
    ".hollow{fill:none;stroke:currentColor;stroke-width:1.4}\n"                             \
    ".unsure{stroke-dasharray:4 3}.c0{color:#2b83d6}.c1{color:#d55e00}.c2{color:#009e73}\n" \
    ".c3{color:#cc79a7}.c4{color:#c48a00}.c5{color:#3bb3c9}.c6{color:#9467e0}.c7{color:#888}\n"

enum {
    PLOT_COLOURS = 8,
    PLOT_MAX_POINTS = 512,
};

enum scale {
    SCALE_TAIL,     /* a percentile, as its number of nines: 99.9 is at 3 */
    SCALE_DURATION, /* nanoseconds, logarithmic */
    SCALE_COUNT,    /* linear from zero */
    SCALE_SIZE,     /* bytes, by powers of two */
    SCALE_DOUBLING, /* a count, by powers of two */
    SCALE_ELAPSED,  /* nanoseconds, linear from zero */
};

struct plot_line {
    struct text name;
    size_t count;
    struct plot_point {
        double x;
        double y;
        bool sure; /* if not, the line is dashed on either side of it, and its dot is hollow */
    } points[PLOT_MAX_POINTS];
};

struct plot {
    struct text title;
    const char *x_name;
    const char *y_name;
    enum scale x_scale;
    enum scale y_scale;
    bool dotted;      /* each point is a run of its own, and is marked */
    struct text note; /* under the title, in a plot that stands alone */
    size_t line_count;
    struct plot_line lines[PLOT_COLOURS];
};

/* A plot holds at most PLOT_COLOURS lines. Points beyond a line's room are left out. */
struct plot_line *plot_add_line(struct plot *plot, const char *name);
void plot_add_point(struct plot_line *line, double x, double y, bool sure);

/* Writes the plot as an HTML <figure>. */
void plot_write(const struct plot *plot, FILE *out);
/* Writes the plot as an SVG document with no background, for a light page or a dark one. */
void plot_write_alone(const struct plot *plot, FILE *out);

/* Writes `text`, escaped, between two pieces of markup. */
void html_write(const char *before, const char *text, const char *after, FILE *out);
