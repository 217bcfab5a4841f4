/* The commands of peal-cost. Each prints its own lines, and takes one amount. */
#ifndef PERF_BENCH_COST_COST_H
#define PERF_BENCH_COST_COST_H

#include "perf/common/status.h"

enum status cost_of_idling(double seconds);
enum status cost_over_time(double ops);
enum status cost_of_pollers(double seconds);

#endif
