/* Sorts rounds by the distance between the cores, and prints their ratios and tails. */
#include "perf/bench/score.h"

#include "perf/base/units.h"
#include "perf/output/result.h"

#include <string.h>

static const double near_from_ns = 50, near_to_ns = 100;
/* Probes at one distance scatter by less than this, and the distances differ by twice or more. */
static const double probes_agree_within = 1.25;

double reading_figure(const struct reading *reading, enum figure figure)
{
    switch (figure) {
    case FIGURE_P50:
        return (double)histogram_percentile(&reading->round_trip, 50);
    case FIGURE_MIDDLE_MEAN:
        return histogram_mean(&reading->round_trip, 25, 75);
    case FIGURE_P99:
        return (double)histogram_percentile(&reading->round_trip, 99);
    default:
        return reading->ops_per_s;
    }
}

bool score_add(struct score *score, const double probes_ns[static SCORE_PROBES],
               const struct reading readings[static SIDES])
{
    double sorted_ns[SCORE_PROBES];
    const struct spread floor = spread_of(memcpy(sorted_ns, probes_ns, sizeof sorted_ns), SCORE_PROBES);

    if (floor.most > probes_agree_within * floor.least) {
        score->dropped++;
        return false;
    }
    struct heat *heat = &score->heats[floor.median < near_from_ns ? DISTANCE_CLOSER
                                      : floor.median > near_to_ns ? DISTANCE_FARTHER
                                                                  : DISTANCE_NEAR];

    for (enum side side = 0; side < SIDES; side++) {
        for (enum figure figure = 0; figure < FIGURES; figure++)
            heat->figures[heat->rounds][side][figure] = reading_figure(&readings[side], figure);
        histogram_merge(&heat->tails[side], &readings[side].round_trip);
    }
    heat->floors_ns[heat->rounds++] = floor.median;
    return true;
}

struct spread heat_ratio(const struct heat *heat, enum figure figure)
{
    double ratios[SCORE_MAX_ROUNDS];

    for (size_t i = 0; i < heat->rounds; i++)
        ratios[i] = heat->figures[i][SIDE_CONTENDER][figure] / heat->figures[i][SIDE_BASELINE][figure];
    return spread_of(ratios, heat->rounds);
}

static void print_ratio(const struct heat *heat, enum figure figure, FILE *out)
{
    static const char *const names[FIGURES] = {"p50", "p25-p75 mean", "p99", "rate"};
    const struct spread ratio = heat_ratio(heat, figure);

    fprintf(out, "%s%s %.2fx (%.2f to %.2f)",
            figure == FIGURE_P50 || figure == FIGURE_OPS_PER_S ? "    " : ",  ", names[figure], ratio.median,
            ratio.lower_quartile, ratio.upper_quartile);
}

static void print_side(const struct heat *heat, enum side side, const char *name, FILE *out)
{
    const struct histogram *tail = &heat->tails[side];
    double rates[SCORE_MAX_ROUNDS];

    fprintf(out, "    %-6s", name);
    for (size_t i = 1; tail->total > 0 && i < PERCENTILE_COUNT; i++) {
        if (!percentile_is_sparse(&percentiles[i], tail->total))
            fprintf(out, "  %s %-7s", percentiles[i].name,
                    say_duration((double)histogram_percentile(tail, percentiles[i].percent)).text);
    }
    for (size_t i = 0; i < heat->rounds; i++)
        rates[i] = heat->figures[i][side][FIGURE_OPS_PER_S];
    const struct spread rate = spread_of(rates, heat->rounds);

    if (tail->total == 0)
        fprintf(out, "  %s/s (%s to %s)", say_count(rate.median).text, say_count(rate.lower_quartile).text,
                say_count(rate.upper_quartile).text);
    fputc('\n', out);
}

static void print_heat(const struct row *row, const struct heat *heat, FILE *out)
{
    const bool timed = heat->tails[SIDE_CONTENDER].total > 0;

    if (row->baseline) {
        for (enum figure figure = 0; figure < FIGURES; figure++) {
            if (timed == (figure != FIGURE_OPS_PER_S))
                print_ratio(heat, figure, out);
        }
        fputc('\n', out);
    }
    print_side(heat, SIDE_CONTENDER, row->contender->name, out);
    if (row->baseline)
        print_side(heat, SIDE_BASELINE, row->baseline->name, out);
}

void score_print(struct score *score, FILE *out)
{
    static const char *const names[DISTANCES] = {"near cores", "closer cores", "farther cores"};
    const struct row *row = score->row;
    const struct heat *near = &score->heats[DISTANCE_NEAR];

    fprintf(out, "\n%s: %s%s%s\n", row->name, row->title, row->baseline ? ", against " : "",
            row->baseline ? row->baseline->name : "");
    for (enum distance distance = 0; distance < DISTANCES; distance++) {
        struct heat *heat = &score->heats[distance];

        if (heat->rounds == 0)
            continue;
        fprintf(out, "  %s: %zu round%s, floor %.0f ns one way\n", names[distance], heat->rounds,
                heat->rounds == 1 ? "" : "s", spread_of(heat->floors_ns, heat->rounds).median);
        print_heat(row, heat, out);
    }
    fprintf(out, "  dropped: %zu round%s whose floor probes disagreed\n", score->dropped,
            score->dropped == 1 ? "" : "s");
    if (row->most_at_p50 > 0)
        fprintf(out, "  goal: at most %.2gx at p50 on near cores: %s\n", row->most_at_p50,
                near->rounds == 0                                         ? "no round to judge by"
                : heat_ratio(near, FIGURE_P50).median <= row->most_at_p50 ? "met"
                                                                          : "MISSED");
}
