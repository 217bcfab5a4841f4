/* The clock, the meter, the open loop's schedule and the time series. */
#include "perf/common/harness/meter.h"
#include "perf/common/harness/schedule.h"
#include "perf/common/harness/series.h"

#include <criterion/criterion.h>
#include <math.h>
#include <unistd.h>

/* Each reading is bracketed, so that being preempted widens the bounds instead of failing the test. */
static void expect_agreement_with_the_monotonic_clock(void)
{
    const uint64_t outer_start_ns = clock_monotonic_ns(), start_ticks = clock_ticks();
    const uint64_t inner_start_ns = clock_monotonic_ns();

    usleep(200000);
    const uint64_t inner_end_ns = clock_monotonic_ns(), end_ticks = clock_ticks();
    const uint64_t outer_end_ns = clock_monotonic_ns();

    cr_assert_geq(clock_ns_between(start_ticks, end_ticks), 0.999 * (inner_end_ns - inner_start_ns));
    cr_assert_leq(clock_ns_between(start_ticks, end_ticks), 1.001 * (outer_end_ns - outer_start_ns));
    cr_assert_gt(clock_facts.resolution_ns, 0);
    cr_assert_gt(clock_facts.cost_ns, 0);
}

Test(clock, is_within_a_thousandth_of_the_monotonic_clock)
{
    clock_calibrate(true);
    expect_agreement_with_the_monotonic_clock();
}

Test(clock, falls_back_to_the_monotonic_clock)
{
    clock_calibrate(false);
    cr_assert_str_eq(clock_facts.source, "monotonic");
    expect_agreement_with_the_monotonic_clock();
}

static uint64_t counter_hz;

static uint64_t read_slow_counter(void)
{
    return (uint64_t)((__uint128_t)clock_monotonic_ns() * counter_hz / 1000000000);
}

Test(clock, calibrates_counters_far_slower_than_the_processor)
{
    const uint64_t rates_hz[] = {24000000, 1000000, 32768};

    for (size_t i = 0; i < 3; i++) {
        counter_hz = rates_hz[i];
        const double measured_hz = clock_measure_ticks_per_ns(read_slow_counter) * 1e9;

        cr_assert_float_eq(measured_hz / counter_hz, 1, 0.001);
    }
}

Test(clock, never_runs_backwards)
{
    clock_calibrate(true);
    cr_assert_eq(clock_ns_between(1000, 999), 0);
}

Test(meter, keeps_the_warm_up_out_of_the_measured_samples)
{
    static struct histogram warmup, measured;
    struct meter meter = {.limits = {{3, 0}, {5, 0}}, .histograms = {&warmup, &measured}};
    int trips = 0;

    clock_calibrate(true);
    while (meter_next_phase(&meter, clock_ticks()))
        METER_ROUND_TRIPS(&meter, trips++);
    cr_assert(trips == 8 && warmup.total == 3 && measured.total == 5);
    cr_assert(meter.ops == 5 && meter.histogram == &measured);
}

Test(meter, time_ends_a_phase_only_once_something_has_completed)
{
    struct meter meter = {.limits[PHASE_MEASURED] = {UINT64_MAX, 1}};
    int steps = 0;

    clock_calibrate(true);
    /* From an origin of 0, the deadline has long passed. */
    while (meter_next_phase(&meter, 0))
        METER_STREAM(&meter, 4, ++steps > 10);
    cr_assert(steps == 12 && meter.ops == 2);
}

Test(schedule, steady_threads_are_evenly_staggered)
{
    struct schedule schedules[4];

    for (uint64_t thread = 0; thread < 4; thread++)
        schedules[thread] = schedule_make(ARRIVALS_STEADY, 1e6, 1, thread, 4);
    for (int i = 0; i < 10000; i++)
        cr_assert_eq(llround(schedule_next_ns(&schedules[i % 4])), 1000 * (i + 1));
}

Test(schedule, a_burst_falls_due_at_once_and_keeps_the_rate)
{
    struct schedule schedule = schedule_make(ARRIVALS_STEADY, 1e6, 5, 0, 1);

    for (int burst = 1; burst <= 20; burst++) {
        for (int i = 0; i < 5; i++)
            cr_assert_eq(llround(schedule_next_ns(&schedule)), 5000 * burst);
    }
}

Test(schedule, poisson_gaps_are_exponential)
{
    const int count = 200000;
    struct schedule schedule = schedule_make(ARRIVALS_POISSON, 1e6, 1, 0, 1);
    double last_ns = 0, over_mean = 0, over_four_means = 0;

    for (int i = 0; i < count; i++) {
        const double due_ns = schedule_next_ns(&schedule);

        over_mean += due_ns - last_ns > 1000;
        over_four_means += due_ns - last_ns > 4000;
        last_ns = due_ns;
    }
    cr_assert_float_eq(last_ns / count, 1000, 10);
    cr_assert_float_eq(over_mean / count, exp(-1), 0.005);
    cr_assert_float_eq(over_four_means / count, exp(-4), 0.002);
}

Test(series, widening_and_merging_lose_nothing)
{
    const uint64_t hour_ns = UINT64_C(3600000000000);
    struct series early = {0}, whole = {0};

    for (uint64_t i = 0; i < 1000; i++)
        series_record(&early, i * 10000, 1, i);
    series_record(&whole, 0, 1, 5);
    series_record(&whole, hour_ns, 1, 77);
    series_merge(&whole, &early);
    cr_assert_eq(whole.slots[0].ops, 1001);
    cr_assert_eq(whole.slots[0].sum_ns, 5 + 999 * 1000 / 2);
    cr_assert_eq(whole.slots[0].max_ns, 999);
    cr_assert_eq(series_length(&whole), (hour_ns >> series_width_bits(&whole)) + 1);
    cr_assert_gt(series_length(&whole), SERIES_SLOTS / 2);
    cr_assert_eq(whole.slots[series_length(&whole) - 1].max_ns, 77);
}
