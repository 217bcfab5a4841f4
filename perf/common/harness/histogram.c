/* Reads percentiles and moments out of a histogram, and writes it as .hgrm. */
#include "perf/common/harness/histogram.h"

#include <inttypes.h>
#include <math.h>

enum {
    OCTAVE_BUCKETS = 1 << HISTOGRAM_OCTAVE_BITS,
    STEPS_PER_HALVING = 5, /* of the distance to 100 percent */
};

static size_t shift_of(size_t bucket)
{
    return bucket < OCTAVE_BUCKETS ? 0 : bucket / OCTAVE_BUCKETS - 1;
}

static uint64_t bottom_of(size_t bucket)
{
    return (uint64_t)(bucket - shift_of(bucket) * OCTAVE_BUCKETS) << shift_of(bucket);
}

static uint64_t width_of(size_t bucket)
{
    return UINT64_C(1) << shift_of(bucket);
}

static uint64_t top_of(size_t bucket)
{
    return bottom_of(bucket) + (width_of(bucket) - 1);
}

static double middle_of(size_t bucket)
{
    return (double)(bottom_of(bucket) + (width_of(bucket) >> 1));
}

void histogram_merge(struct histogram *into, const struct histogram *from)
{
    if (from->total == 0)
        return;
    for (size_t bucket = 0; bucket < HISTOGRAM_BUCKETS; bucket++)
        into->counts[bucket] += from->counts[bucket];
    if (into->total == 0 || from->min < into->min)
        into->min = from->min;
    if (from->max > into->max)
        into->max = from->max;
    into->total += from->total;
}

uint64_t histogram_at_rank(const struct histogram *histogram, uint64_t rank)
{
    const size_t last = histogram_bucket_of(histogram->max);
    uint64_t count = 0;

    for (size_t bucket = histogram_bucket_of(histogram->min); bucket < last; bucket++) {
        count += histogram->counts[bucket];
        if (count >= rank)
            return top_of(bucket);
    }
    return histogram->max;
}

uint64_t histogram_percentile(const struct histogram *histogram, double percent)
{
    /* Slightly less, so that rounding cannot push an exact rank up to the next. */
    const double rank = nextafter(percent, 0) * (double)histogram->total / 100;

    return histogram_at_rank(histogram, (uint64_t)ceil(rank));
}

double histogram_mean(const struct histogram *histogram, double from_percent, double to_percent)
{
    const double from = from_percent / 100 * (double)histogram->total;
    const double to = to_percent / 100 * (double)histogram->total;
    double below = 0, sum = 0;

    for (size_t bucket = 0; bucket < HISTOGRAM_BUCKETS && below < to; bucket++) {
        const double above = below + (double)histogram->counts[bucket];

        if (above > from)
            sum += (fmin(above, to) - fmax(below, from)) * middle_of(bucket);
        below = above;
    }
    return to > from ? sum / (to - from) : 0;
}

static double deviation(const struct histogram *histogram, double mean)
{
    double sum = 0;

    for (size_t bucket = 0; bucket < HISTOGRAM_BUCKETS; bucket++)
        sum += (double)histogram->counts[bucket] * (middle_of(bucket) - mean) * (middle_of(bucket) - mean);
    return histogram->total ? sqrt(sum / (double)histogram->total) : 0;
}

static double next_percent(double percent)
{
    const double halvings = floor(log(100 / (100 - percent)) / log(2));

    return percent + 100 / (STEPS_PER_HALVING * exp2(halvings + 1));
}

bool histogram_step(const struct histogram *histogram, struct histogram_walk *walk)
{
    if (walk->count == histogram->total) {
        const bool closing = histogram->total > 0 && walk->percent < 100;

        walk->percent = 100;
        return closing;
    }
    if (walk->count > 0)
        walk->percent = next_percent(walk->percent);
    while (walk->count == 0 || 100 * (double)walk->count / (double)histogram->total < walk->percent)
        walk->count += histogram->counts[walk->next_bucket++];
    walk->value = top_of(walk->next_bucket - 1);
    return true;
}

void histogram_write_hgrm(const struct histogram *histogram, double scale, FILE *file)
{
    const double mean = histogram_mean(histogram, 0, 100);
    struct histogram_walk walk = {0};

    fprintf(file, "%12s %14s %10s %14s\n\n", "Value", "Percentile", "TotalCount", "1/(1-Percentile)");
    while (histogram_step(histogram, &walk)) {
        /* Many steps end in a 5 just past the last digit, which HdrHistogram always rounds up. */
        const double share = walk.percent / 100 + 1e-15;

        fprintf(file, "%12.3f %2.12f %10" PRIu64, (double)walk.value / scale, share, walk.count);
        if (walk.percent < 100)
            fprintf(file, " %14.2f", 1 / (1 - walk.percent / 100));
        fputc('\n', file);
    }
    fprintf(file, "#[Mean    = %12.3f, StdDeviation   = %12.3f]\n", mean / scale,
            deviation(histogram, mean) / scale);
    fprintf(file, "#[Max     = %12.3f, Total count    = %12" PRIu64 "]\n", (double)walk.value / scale,
            histogram->total);
    /* As HdrHistogram counts them, whose values are signed. */
    fprintf(file, "#[Buckets = %12d, SubBuckets     = %12d]\n", 63 - HISTOGRAM_OCTAVE_BITS,
            2 * OCTAVE_BUCKETS);
}
