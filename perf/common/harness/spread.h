/* The median of a few figures, and how far they scatter. */
#pragma once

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
