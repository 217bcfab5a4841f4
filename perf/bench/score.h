/*
 * One row's rounds. Under a hypervisor the cores move, and with them every figure, by up to ten times. So
 * a ratio is taken only within a round whose floor probes agree, and rounds are kept apart by distance.
 */
#ifndef PERF_BENCH_SCORE_H
#define PERF_BENCH_SCORE_H

#include "perf/bench/contender.h"
#include "perf/measure/spread.h"

enum {
    SCORE_MAX_ROUNDS = 2000,
    SCORE_PROBES = 3, /* before, between and after the two turns */
};

/* By the floor, one way. */
enum distance {
    DISTANCE_NEAR,   /* 50 to 100 ns */
    DISTANCE_CLOSER, /* usually two threads of one physical core */
    DISTANCE_FARTHER,
    DISTANCES,
};

enum side {
    SIDE_CONTENDER,
    SIDE_BASELINE,
    SIDES,
};

enum figure {
    FIGURE_P50,
    FIGURE_MIDDLE_MEAN, /* from p25 to p75: as robust as p50, but finer than the clock's steps */
    FIGURE_P99,
    FIGURE_OPS_PER_S,
    FIGURES,
};

struct heat {
    size_t rounds;
    double floors_ns[SCORE_MAX_ROUNDS];
    double figures[SCORE_MAX_ROUNDS][SIDES][FIGURES];
    struct histogram tails[SIDES];
};

struct score {
    const struct row *row;
    size_t dropped;
    struct heat heats[DISTANCES];
};

double reading_figure(const struct reading *reading, enum figure figure);

/* Returns false if it dropped the round. */
bool score_add(struct score *score, const double probes_ns[static SCORE_PROBES],
               const struct reading readings[static SIDES]);

/* Of the ratios within each round, which is not the ratio of the medians. */
struct spread heat_ratio(const struct heat *heat, enum figure figure);

void score_print(struct score *score, FILE *out);

#endif
