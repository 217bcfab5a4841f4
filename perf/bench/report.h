/* What the benchmark prints. */
#ifndef PERF_BENCH_REPORT_H
#define PERF_BENCH_REPORT_H

#include "perf/bench/floor.h"
#include "perf/bench/score.h"

void report_round(const struct score *score, const struct round *round, bool kept);

/* Each row at each distance, then the host's jitter, then a line for each goal. */
void report_all(const struct score *scores, size_t count, const struct jitter *jitter);

#endif
