/* Prints rounds, scores and verdicts to standard output, on the main thread. */
#include "perf/bench/score.h"

#include <string.h>

static const double busy_share = 0.1;
static const char *const figure_names[FIGURES] = {"p50", "mid", "p99", "rate"};
const char *const distance_names[DISTANCES] = {"near", "closer", "farther", "moving"};

void report_round(const struct score *score, const struct round *round, bool kept)
{
    printf("%-22s probes", score->row->name);
    for (size_t i = 0; i < round->probe_count; i++)
        printf(" %4.0f", round->probes_ns[i]);
    fputs(" ns", stdout);
    for (size_t side = 0; side < ROW_SIDES; side++) {
        const struct measurement *measurement = &round->measurements[side];

        if (score_has_side(score, side) && score->is_timed)
            printf("  %9s", format_duration(measurement_figure(measurement, FIGURE_MIDDLE_MEAN)).text);
        else if (score_has_side(score, side))
            printf("  %7s/s", format_count(measurement->ops_per_s).text);
    }
    puts(kept ? "" : "  dropped");
}

static struct text format_ratio(const struct group *group, enum figure figure)
{
    const struct spread ratio = group_ratio(group, figure);

    return ratio.median > 0
               ? text_of("%.2fx (%.2f to %.2f)", ratio.median, ratio.lower_quartile, ratio.upper_quartile)
               : text_of("-");
}

/* Of round trips, a foreign benchmark gives only the median. */
static bool has_figure(const struct score *score, enum figure figure)
{
    if (!score->is_timed || figure == FIGURE_OPS_PER_S)
        return !score->is_timed && figure == FIGURE_OPS_PER_S;
    return figure == FIGURE_P50 || !score->row->sides[1]->test;
}

/* The figures that ratios are made of are medians over rounds. The far tail needs all the rounds' samples. */
static void print_times(const struct score *score, const struct group *group, size_t side)
{
    static const double far_percents[] = {99.9, 99.99};
    const struct histogram *tail = &group->tails[side];

    for (enum figure figure = 0; figure < FIGURES && has_figure(score, figure); figure++)
        printf("  %s %-7s", figure_names[figure],
               format_duration(group_figure(group, side, figure).median).text);
    for (size_t i = 0; i < COUNT_OF(far_percents); i++) {
        if ((double)tail->total * (1 - far_percents[i] / 100) >= 10)
            printf("  p%g %-7s", far_percents[i],
                   format_duration((double)histogram_percentile(tail, far_percents[i])).text);
    }
}

static void print_side(const struct score *score, const struct group *group, size_t side)
{
    const struct spread rate = group_figure(group, side, FIGURE_OPS_PER_S);

    printf("    %-22s", score->row->sides[side]->name);
    if (score->is_timed)
        print_times(score, group, side);
    else
        printf("  %s/s (%s to %s)", format_count(rate.median).text, format_count(rate.lower_quartile).text,
               format_count(rate.upper_quartile).text);
    putchar('\n');
}

static double median_floor_ns(const struct group *group)
{
    double floors_ns[SCORE_MAX_ROUNDS];

    return spread_of(memcpy(floors_ns, group->floors_ns, sizeof floors_ns), group->rounds).median;
}

static void print_group(const struct score *score, enum distance distance)
{
    const struct group *group = &score->groups[distance];

    printf("  %s cores: %zu round%s, floor %.0f ns one way\n", distance_names[distance], group->rounds,
           group->rounds == 1 ? "" : "s", median_floor_ns(group));
    for (size_t side = 0; side < ROW_SIDES; side++) {
        if (score_has_side(score, side))
            print_side(score, group, side);
    }
    printf("    %-22s", "ratio");
    for (enum figure figure = 0; figure < FIGURES; figure++) {
        if (has_figure(score, figure))
            printf("  %s %s", figure_names[figure], format_ratio(group, figure).text);
    }
    putchar('\n');
}

static void print_score(const struct score *score)
{
    const struct row *row = score->row;
    const size_t dropped = score->groups[DISTANCE_MOVING].rounds;

    printf("\n%s: %s\n", row->name, row->title);
    for (size_t side = 0; side < ROW_SIDES; side++) {
        if (score->absences[side][0])
            printf("  %s is missing: %s\n", row->sides[side]->name, score->absences[side]);
        else if (score->labels[side][0] &&
                 (side == 0 || strcmp(score->labels[side], score->labels[side - 1]) != 0))
            printf("  with %s\n", score->labels[side]);
    }
    if (!score_has_side(score, 0))
        return;
    for (enum distance distance = 0; distance < DISTANCES; distance++) {
        if (score->groups[distance].rounds > 0)
            print_group(score, distance);
    }
    printf("  dropped: %zu round%s whose floor probes disagreed\n", dropped, dropped == 1 ? "" : "s");
}

static void print_jitter(const struct jitter *jitter)
{
    const double stalled_share = (double)jitter->stalled_ns / 1e9 / jitter->elapsed_s;

    printf("\nhost jitter: a spinning thread stalls for %.1f%% of the time\n"
           "  over 1 us %.0f times a second, over 10 us %.0f times, and at most for %s\n",
           100 * stalled_share, (double)jitter->over_1_us / jitter->elapsed_s,
           (double)jitter->over_10_us / jitter->elapsed_s, format_duration((double)jitter->longest_ns).text);
    if (stalled_share > busy_share)
        puts("  Something else is using these cores. Trust neither the rates nor the tails.");
}

static struct text format_verdict(const struct score *score, enum distance distance, enum figure figure,
                                  double limit)
{
    static const char *const verdicts[] = {
        [VERDICT_NO_ROUND] = "no round",
        [VERDICT_NO_RIVAL] = "no peer",
        [VERDICT_MET] = "met",
        [VERDICT_MISSED] = "MISSED",
    };

    if (limit == 0)
        return text_of("-");
    return text_of("%s %gx %s", figure == FIGURE_OPS_PER_S ? ">=" : "<=", limit,
                   verdicts[score_judge(score, distance, figure, limit)]);
}

static void print_goals_at(const struct score *score, enum distance distance)
{
    const struct group *group = &score->groups[distance];
    const struct text cores = group->rounds
                                  ? text_of("%s, %.0f ns", distance_names[distance], median_floor_ns(group))
                                  : text_of("-");

    for (enum figure figure = 0; figure < FIGURES; figure++) {
        const struct goal *goal = &score->row->goals[figure];
        const size_t rival = group_best_rival(group, figure);

        if (goal->must > 0 || goal->aim > 0)
            printf("%-22s %-15s %6zu  %-4s %-21s %-18s %-18s %s\n", score->row->name, cores.text,
                   group->rounds, figure_names[figure], format_ratio(group, figure).text,
                   format_verdict(score, distance, figure, goal->must).text,
                   format_verdict(score, distance, figure, goal->aim).text,
                   rival ? score->row->sides[rival]->name : "-");
    }
}

/* Some hosts' cores are seldom near, so a distance is shown too if it has more rounds than each before it. */
static void print_goals(const struct score *score)
{
    size_t most = 0;

    for (enum distance distance = 0; distance < DISTANCES; distance++) {
        if (score->groups[distance].rounds > most) {
            most = score->groups[distance].rounds;
            print_goals_at(score, distance);
        }
    }
    if (most == 0)
        print_goals_at(score, DISTANCE_NEAR);
}

void report_all(const struct score *scores, size_t count, const struct jitter *jitter)
{
    for (size_t i = 0; i < count; i++)
        print_score(&scores[i]);
    if (jitter->elapsed_s > 0)
        print_jitter(jitter);
    puts("\nGoals are set for near cores. Any other verdict is only a guide; \"moving\" is of the dropped "
         "rounds.");
    printf("%-22s %-15s %6s  %-26s %-18s %-18s %s\n", "row", "cores, floor", "rounds", "ratio", "must reach",
           "aim", "against");
    for (size_t i = 0; i < count; i++)
        print_goals(&scores[i]);
}
