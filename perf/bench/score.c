/* Sorts rounds by the distance between the cores, and takes their ratios, on the main thread. */
#include "perf/bench/score.h"

#include <string.h>

static const double near_from_ns = 50, near_to_ns = 100;
/* Probes at one distance scatter by less than this, and the distances differ by twice or more. */
static const double probes_agree_within = 1.25;

double measurement_figure(const struct measurement *measurement, enum figure figure)
{
    switch (figure) {
    case FIGURE_P50:
        return (double)histogram_percentile(&measurement->round_trip, 50);
    case FIGURE_MIDDLE_MEAN:
        return histogram_mean(&measurement->round_trip, 25, 75);
    case FIGURE_P99:
        return (double)histogram_percentile(&measurement->round_trip, 99);
    default:
        return measurement->ops_per_s;
    }
}

bool score_has_side(const struct score *score, size_t side)
{
    return score->row->sides[side] && !score->absences[side][0];
}

static void note_sides(struct score *score, const struct round *round)
{
    score->is_timed = round->measurements[0].round_trip.total > 0;
    for (size_t side = 0; side < ROW_SIDES; side++) {
        if (!score_has_side(score, side))
            continue;
        memcpy(score->labels[side], round->measurements[side].label, LABEL_BYTES);
        memcpy(score->absences[side], round->measurements[side].absence, REASON_BYTES);
    }
}

bool score_add(struct score *score, const struct round *round)
{
    double sorted_ns[ROW_SIDES + 1];
    const struct spread floor =
        spread_of(memcpy(sorted_ns, round->probes_ns, sizeof sorted_ns), round->probe_count);
    const bool has_moved = floor.most > probes_agree_within * floor.least;
    struct group *group = &score->groups[has_moved                     ? DISTANCE_MOVING
                                         : floor.median < near_from_ns ? DISTANCE_CLOSER
                                         : floor.median > near_to_ns   ? DISTANCE_FARTHER
                                                                       : DISTANCE_NEAR];

    note_sides(score, round);
    for (size_t side = 0; side < ROW_SIDES; side++) {
        if (!score_has_side(score, side))
            continue;
        for (enum figure figure = 0; figure < FIGURES; figure++)
            group->figures[group->rounds][side][figure] =
                measurement_figure(&round->measurements[side], figure);
        histogram_merge(&group->tails[side], &round->measurements[side].round_trip);
    }
    group->floors_ns[group->rounds++] = floor.median;
    return !has_moved;
}

struct spread group_figure(const struct group *group, size_t side, enum figure figure)
{
    double values[SCORE_MAX_ROUNDS];

    for (size_t i = 0; i < group->rounds; i++)
        values[i] = group->figures[i][side][figure];
    return spread_of(values, group->rounds);
}

static bool is_as_good(enum figure figure, double value, double other)
{
    return figure == FIGURE_OPS_PER_S ? value >= other : value <= other;
}

size_t group_best_rival(const struct group *group, enum figure figure)
{
    size_t best = 0;

    for (size_t side = 1; side < ROW_SIDES; side++) {
        const double median = group_figure(group, side, figure).median;

        if (median > 0 &&
            (best == 0 || !is_as_good(figure, group_figure(group, best, figure).median, median)))
            best = side;
    }
    return best;
}

struct spread group_ratio(const struct group *group, enum figure figure)
{
    const size_t rival = group_best_rival(group, figure);
    double ratios[SCORE_MAX_ROUNDS];

    for (size_t i = 0; i < group->rounds; i++)
        ratios[i] = group->figures[i][0][figure] / group->figures[i][rival][figure];
    return spread_of(ratios, rival ? group->rounds : 0);
}

enum verdict score_judge(const struct score *score, enum distance distance, enum figure figure, double limit)
{
    const struct group *group = &score->groups[distance];

    if (group_best_rival(group, figure) && !is_as_good(figure, group_ratio(group, figure).median, limit))
        return VERDICT_MISSED;
    for (size_t side = 0; side < ROW_SIDES; side++) {
        if (score->absences[side][0])
            return VERDICT_NO_RIVAL;
    }
    return group->rounds > 0 ? VERDICT_MET : VERDICT_NO_ROUND;
}
