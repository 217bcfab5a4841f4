/* How the benchmark turns rounds into ratios and verdicts. */
#include "perf/bench/score.h"

#include <criterion/criterion.h>

static const struct contender anyone = {.name = "anyone"};
static const struct row row = {"row", .sides = {&anyone, &anyone, &anyone}};
static struct score score = {.row = &row};
static struct round latest;
static const struct group *const near = &score.groups[DISTANCE_NEAR];

/* Each side's figure is both its time and its rate. */
static bool add_round(double before_ns, double after_ns, uint64_t contender, uint64_t rival, uint64_t other)
{
    const uint64_t figures[] = {contender, rival, other};

    memset(&latest, 0, sizeof latest);
    latest.probes_ns[latest.probe_count++] = before_ns;
    latest.probes_ns[latest.probe_count++] = after_ns;
    latest.probes_ns[latest.probe_count++] = before_ns;
    for (size_t side = 0; side < COUNT_OF(figures); side++) {
        histogram_record(&latest.measurements[side].round_trip, figures[side]);
        latest.measurements[side].ops_per_s = (double)figures[side];
        snprintf(latest.measurements[side].absence, REASON_BYTES, "%s", figures[side] ? "" : "not installed");
    }
    return score_add(&score, &latest);
}

Test(score, a_round_in_which_the_cores_moved_is_dropped_and_counted)
{
    cr_assert_not(add_round(75, 300, 200, 600, 0));
    cr_assert_not(add_round(75, 32, 200, 64, 0));
    cr_assert(add_round(72, 78, 200, 150, 0));
    cr_assert_eq(score.groups[DISTANCE_MOVING].rounds, 2);
    cr_assert_eq(near->tails[0].total, 1);
}

Test(score, near_rounds_are_kept_apart_from_the_others)
{
    add_round(32, 32, 192, 64, 0);
    add_round(75, 75, 300, 150, 0);
    add_round(300, 300, 660, 600, 0);
    cr_assert_float_eq(group_ratio(&score.groups[DISTANCE_CLOSER], FIGURE_P50).median, 3, 1e-9);
    cr_assert_float_eq(group_ratio(near, FIGURE_P50).median, 2, 1e-9);
    cr_assert_float_eq(group_ratio(&score.groups[DISTANCE_FARTHER], FIGURE_P50).median, 1.1, 1e-9);
}

Test(score, the_ratio_is_taken_within_each_round)
{
    add_round(55, 55, 330, 110, 0);
    add_round(75, 75, 150, 150, 0);
    add_round(95, 95, 380, 190, 0);
    const struct spread ratio = group_ratio(near, FIGURE_P50);

    cr_assert_float_eq(ratio.median, 2, 1e-9); /* the medians' ratio is 2.2 */
    cr_assert_float_eq(ratio.lower_quartile, 1.5, 1e-9);
    cr_assert_float_eq(ratio.upper_quartile, 2.5, 1e-9);
}

Test(score, the_rival_with_the_best_median_is_the_one_to_beat)
{
    add_round(75, 75, 150, 100, 300);
    add_round(75, 75, 150, 100, 300);
    add_round(75, 75, 150, 400, 50);
    cr_assert_float_eq(group_ratio(near, FIGURE_P50).median, 1.5, 1e-9);
    cr_assert_float_eq(group_ratio(near, FIGURE_OPS_PER_S).median, 0.5, 1e-9);
}

Test(score, a_goal_caps_a_time_and_floors_a_rate_on_near_cores_only)
{
    add_round(300, 300, 100, 900, 900);
    cr_assert_eq(score_judge(&score, DISTANCE_NEAR, FIGURE_P50, 2), VERDICT_NO_ROUND);
    add_round(75, 75, 200, 100, 100);
    cr_assert_eq(score_judge(&score, DISTANCE_NEAR, FIGURE_P50, 2), VERDICT_MET);
    cr_assert_eq(score_judge(&score, DISTANCE_NEAR, FIGURE_P50, 1.9), VERDICT_MISSED);
    cr_assert_eq(score_judge(&score, DISTANCE_NEAR, FIGURE_OPS_PER_S, 1.9), VERDICT_MET);
    cr_assert_eq(score_judge(&score, DISTANCE_NEAR, FIGURE_OPS_PER_S, 2.1), VERDICT_MISSED);
}

Test(score, no_goal_is_met_while_a_rival_is_missing)
{
    add_round(75, 75, 200, 100, 0);
    cr_assert_not(score_has_side(&score, 2));
    cr_assert_eq(score_judge(&score, DISTANCE_NEAR, FIGURE_P50, 3), VERDICT_NO_RIVAL);
    cr_assert_eq(score_judge(&score, DISTANCE_NEAR, FIGURE_P50, 1), VERDICT_MISSED);
}
