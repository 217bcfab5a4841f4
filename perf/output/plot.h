/* Line plots as inline SVG. The page's style sheet gives them their colours. */
#ifndef PERF_OUTPUT_PLOT_H
#define PERF_OUTPUT_PLOT_H

#include <stdbool.h>
#include <stdio.h>

enum {
    PLOT_COLOURS = 8,
    PLOT_MAX_POINTS = 512,
};

enum scale {
    SCALE_TAIL,     /* a percentile, as its number of nines: 99.9 is at 3 */
    SCALE_DURATION, /* nanoseconds, logarithmic */
    SCALE_COUNT,    /* linear from zero */
    SCALE_ELAPSED,  /* nanoseconds, linear from zero */
};

struct plot_line {
    char name[384];
    size_t count;
    size_t solid_count; /* the points after these are drawn dashed, as less sure */
    struct plot_point {
        double x;
        double y;
    } points[PLOT_MAX_POINTS];
};

struct plot {
    const char *title;
    const char *x_name;
    const char *y_name;
    enum scale x_scale;
    enum scale y_scale;
    bool dotted; /* each point is a run of its own, and is marked */
    size_t line_count;
    struct plot_line lines[PLOT_COLOURS];
};

/* A plot holds at most PLOT_COLOURS lines. Points beyond a line's room are left out. */
struct plot_line *plot_add_line(struct plot *plot, const char *name);
void plot_add_point(struct plot_line *line, double x, double y, bool solid);

/* Writes it as a <figure>, unless it has no line, and empties it. */
void plot_write(struct plot *plot, FILE *out);

/* Writes text so that it stays text, between tags or in a quoted attribute. */
void html_escape(const char *text, FILE *out);

#endif
