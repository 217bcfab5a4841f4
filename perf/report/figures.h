/* The plots that are made of results. Each takes an array of them, and a plot to draw in. */
#ifndef PERF_REPORT_FIGURES_H
#define PERF_REPORT_FIGURES_H

#include "perf/report/plot.h"
#include "perf/report/result.h"

/* Each writes any number of figures for the report, and none if no run suits it. */
void figures_of_percentiles(json_object *results, struct plot *plot, FILE *out);
void figures_of_load(json_object *results, struct plot *plot, FILE *out);
void figures_of_sweeps(json_object *results, struct plot *plot, FILE *out);
void figures_of_stages(json_object *results, struct plot *plot, FILE *out);
void figures_of_time(json_object *results, struct plot *plot, FILE *out);

/* Fills the plot with the percentile curves, to stand alone. Refuses runs that one plot cannot show. */
enum status figure_alone(json_object *results, struct plot *plot);

#endif
