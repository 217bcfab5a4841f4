/* The histogram, against arithmetic and against HdrHistogram's own output. Run from the top of the tree. */
#include "perf/common/harness/histogram.h"
#include "perf/common/harness/scramble.h"

#include <criterion/criterion.h>
#include <inttypes.h>
#include <stdlib.h>

static struct histogram one, other;

/* A long tail, as latencies have: each further factor of four is half as likely. */
static uint64_t draw(uint64_t i)
{
    const int bits = 9 + 2 * __builtin_ctzll(scramble(2 * i) | 1 << 15);

    return scramble(2 * i + 1) >> (64 - bits);
}

static void expect_reference(uint64_t count)
{
    static const double percents[] = {1, 50, 90, 99, 99.9, 99.99, 99.999, 100};
    char path[64], expected[128], found[128];
    FILE *ours = tmpfile();

    snprintf(path, sizeof path, "tests/unit/perf/reference/%" PRIu64 ".hgrm", count);
    FILE *reference = fopen(path, "r");

    cr_assert(reference && ours, "cannot open %s", path);
    for (uint64_t i = 0; i < count; i++)
        histogram_record(&one, draw(i));
    histogram_write_hgrm(&one, 1000, ours);
    /* The reference knows its maximum only to three digits, so it reports the top of that bucket. */
    while (histogram_bucket_of(one.max + 1) == histogram_bucket_of(one.max))
        one.max++;
    for (size_t i = 0; i < sizeof percents / sizeof *percents; i++)
        fprintf(ours, "#[p%.3f = %" PRIu64 "]\n", percents[i], histogram_percentile(&one, percents[i]));
    rewind(ours);
    while (fgets(expected, sizeof expected, reference)) {
        cr_assert(fgets(found, sizeof found, ours), "no line for %s", expected);
        cr_assert_str_eq(found, expected);
    }
    cr_assert_null(fgets(found, sizeof found, ours));
    fclose(ours);
    fclose(reference);
}

Test(histogram, matches_the_reference_on_one_sample)
{
    expect_reference(1);
}

Test(histogram, matches_the_reference_where_ranks_are_exact)
{
    expect_reference(1000);
}

Test(histogram, matches_the_reference_on_a_long_tail)
{
    expect_reference(300000);
}

Test(histogram, keeps_three_digits_at_every_magnitude)
{
    for (int bits = 1; bits < 64; bits++) {
        const uint64_t value = scramble(bits) >> (64 - bits);

        one = (struct histogram){0};
        histogram_record(&one, value);
        histogram_record(&one, UINT64_MAX);
        cr_assert_geq(histogram_percentile(&one, 50), value);
        cr_assert_leq(histogram_percentile(&one, 50) - value, value / 1000);
        cr_assert_eq(one.min, value);
        cr_assert_eq(histogram_percentile(&one, 100), UINT64_MAX);
    }
}

Test(histogram, merging_equals_recording_in_one)
{
    static struct histogram whole, empty;

    for (uint64_t i = 0; i < 5000; i++) {
        histogram_record(i % 3 ? &one : &other, 7 + draw(i));
        histogram_record(&whole, 7 + draw(i));
    }
    histogram_merge(&one, &empty);
    histogram_merge(&empty, &one);
    histogram_merge(&empty, &other);
    cr_assert_arr_eq(&empty, &whole, sizeof whole);
}

Test(histogram, the_middle_mean_ignores_both_ends)
{
    const uint64_t values[] = {1, 100, 200, 1000000};

    for (size_t i = 0; i < 4; i++)
        histogram_record(&one, values[i]);
    cr_assert_float_eq(histogram_mean(&one, 25, 75), 150, 1e-9);
}

Test(histogram, an_empty_one_has_no_steps)
{
    cr_assert_not(histogram_step(&one, &(struct histogram_walk){0}));
    cr_assert_eq(histogram_percentile(&one, 99), 0);
}
