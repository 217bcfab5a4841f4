/* The median of a few figures, and how far they scatter. */
#ifndef PERF_COMMON_HARNESS_SPREAD_H
#define PERF_COMMON_HARNESS_SPREAD_H

#include <stddef.h>

struct spread {
    double least;
    double lower_quartile;
    double median;
    double upper_quartile;
    double most;
};

/* Sorts the values. With none, all is zero. */
struct spread spread_of(double *values, size_t count);

#endif
