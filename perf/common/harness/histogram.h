/*
 * A high-dynamic-range histogram: three significant digits over all 64-bit values, in constant memory. Its
 * buckets, its percentiles and its .hgrm text are those of HdrHistogram. All zero is an empty one.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

enum {
    HISTOGRAM_OCTAVE_BITS = 10, /* each doubling of the value is cut into 1,024 buckets */
    HISTOGRAM_BUCKETS = (65 - HISTOGRAM_OCTAVE_BITS) << HISTOGRAM_OCTAVE_BITS,
};

struct histogram {
    uint64_t total;
    uint64_t min; /* exact, as is max */
    uint64_t max;
    uint64_t counts[HISTOGRAM_BUCKETS];
};

static inline size_t histogram_bucket_of(uint64_t value)
{
    const int shift = 63 - HISTOGRAM_OCTAVE_BITS - __builtin_clzll(value | 1U << HISTOGRAM_OCTAVE_BITS);

    return ((size_t)shift << HISTOGRAM_OCTAVE_BITS) + (value >> shift);
}

static inline void histogram_record(struct histogram *histogram, uint64_t value)
{
    histogram->counts[histogram_bucket_of(value)]++;
    if (histogram->total++ == 0 || value < histogram->min)
        histogram->min = value;
    if (value > histogram->max)
        histogram->max = value;
}

void histogram_merge(struct histogram *into, const struct histogram *from);

/* The top of the bucket that holds the sample of that rank, counted from 1, but no more than `max`. */
uint64_t histogram_at_rank(const struct histogram *histogram, uint64_t rank);
uint64_t histogram_percentile(const struct histogram *histogram, double percent);
/* The mean of the samples between two percentiles: 0 and 100 for all of them. */
double histogram_mean(const struct histogram *histogram, double from_percent, double to_percent);

/* Walks the percentiles in steps that shrink towards the tail. Start from all zero. */
struct histogram_walk {
    double percent;
    uint64_t value;
    uint64_t count; /* of samples up to and including `value` */
    size_t next_bucket;
};

/* Returns false when there is no further step. The last is at 100 percent. */
bool histogram_step(const struct histogram *histogram, struct histogram_walk *walk);

/* Values are divided by `scale`: 1,000 turns nanoseconds into microseconds. */
void histogram_write_hgrm(const struct histogram *histogram, double scale, FILE *file);
