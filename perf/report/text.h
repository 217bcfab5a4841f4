/* Results for people at a terminal, and as CSV. */
#ifndef PERF_REPORT_TEXT_H
#define PERF_REPORT_TEXT_H

#include "perf/report/result.h"
#include "perf/tool/client/run.h"

/* One run in full. */
void text_print(json_object *result, FILE *out);
/* A sweep's run on one line, under a heading if it is the first. `point` says what was swept. */
void text_print_row(json_object *result, const char *point, bool first, FILE *out);
/* What the marks in those rows mean, if there were any. */
void text_print_footnotes(json_object *results, FILE *out);
/* Text from a user, a peer or a file, without the control characters that a terminal would obey. */
void text_print_plain(const char *text, FILE *out);

/* Rewrites one line on standard error. */
progress_display text_show_progress;

void csv_print_row(json_object *result, bool first, FILE *out);

#endif
