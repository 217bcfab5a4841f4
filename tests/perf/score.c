/* How the benchmark turns rounds into ratios. */
#include "perf/bench/score.h"

#include <criterion/criterion.h>

static struct score score;

static bool add_round(double before_ns, double between_ns, double after_ns, uint64_t contender_ns,
                      uint64_t baseline_ns)
{
    static struct reading readings[SIDES];

    memset(readings, 0, sizeof readings);
    histogram_record(&readings[SIDE_CONTENDER].round_trip, contender_ns);
    histogram_record(&readings[SIDE_BASELINE].round_trip, baseline_ns);
    return score_add(&score, (const double[]){before_ns, between_ns, after_ns}, readings);
}

Test(score, a_round_in_which_the_cores_moved_is_dropped_and_counted)
{
    cr_assert_not(add_round(75, 75, 300, 200, 600));
    cr_assert_not(add_round(75, 32, 75, 200, 64));
    cr_assert(add_round(72, 75, 78, 200, 150));
    cr_assert_eq(score.dropped, 2);
    cr_assert_eq(score.heats[DISTANCE_NEAR].tails[SIDE_CONTENDER].total, 1);
}

Test(score, near_rounds_are_kept_apart_from_the_others)
{
    add_round(32, 32, 32, 192, 64);
    add_round(75, 75, 75, 300, 150);
    add_round(300, 300, 300, 660, 600);
    cr_assert_float_eq(heat_ratio(&score.heats[DISTANCE_CLOSER], FIGURE_P50).median, 3, 1e-9);
    cr_assert_float_eq(heat_ratio(&score.heats[DISTANCE_NEAR], FIGURE_P50).median, 2, 1e-9);
    cr_assert_float_eq(heat_ratio(&score.heats[DISTANCE_FARTHER], FIGURE_P50).median, 1.1, 1e-9);
}

Test(score, the_ratio_is_taken_within_each_round)
{
    add_round(55, 55, 55, 330, 110);
    add_round(75, 75, 75, 150, 150);
    add_round(95, 95, 95, 380, 190);
    const struct spread ratio = heat_ratio(&score.heats[DISTANCE_NEAR], FIGURE_P50);

    cr_assert_float_eq(ratio.median, 2, 1e-9); /* the medians' ratio is 2.2 */
    cr_assert_float_eq(ratio.lower_quartile, 1.5, 1e-9);
    cr_assert_float_eq(ratio.upper_quartile, 2.5, 1e-9);
}
