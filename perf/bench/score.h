/*
 * One row's rounds. A hypervisor may move the two cores nearer or farther apart, which changes every figure
 * by up to ten times. So a ratio is taken only within a round, and rounds are grouped by the cores' distance.
 */
#pragma once

#include "perf/bench/floor.h"
#include "perf/common/harness/spread.h"

enum {
    SCORE_MAX_ROUNDS = 2000,
};

/* By the floor's time one way. */
enum distance {
    DISTANCE_NEAR,   /* 50 to 100 ns */
    DISTANCE_CLOSER, /* usually two threads of one physical core */
    DISTANCE_FARTHER,
    DISTANCE_MOVING, /* rounds that are dropped because their probes disagree; on some hosts nearly all */
    DISTANCES,
};

/* Side 0 is the row's contender, and the others are its rivals. */
struct round {
    double probes_ns[ROW_SIDES + 1]; /* before, between and after the trials */
    size_t probe_count;
    struct measurement measurements[ROW_SIDES];
};

/* The rounds at one distance. */
struct group {
    size_t rounds;
    double floors_ns[SCORE_MAX_ROUNDS];
    double figures[SCORE_MAX_ROUNDS][ROW_SIDES][FIGURES];
    struct histogram tails[ROW_SIDES];
};

struct score {
    const struct row *row;
    bool is_timed; /* of round trips, and not of a rate */
    char labels[ROW_SIDES][LABEL_BYTES];
    char absences[ROW_SIDES][REASON_BYTES];
    struct group groups[DISTANCES];
};

enum verdict {
    VERDICT_NO_ROUND,
    VERDICT_NO_RIVAL, /* it has not lost to those that ran, but one that is missing might have won */
    VERDICT_MET,
    VERDICT_MISSED,
};

double measurement_figure(const struct measurement *measurement, enum figure figure);

/* Whether the row has that side, and it is not known to be missing. */
bool score_has_side(const struct score *score, size_t side);

/* Returns false if the round is dropped. */
bool score_add(struct score *score, const struct round *round);

struct spread group_figure(const struct group *group, size_t side, enum figure figure);

/* The rival with the best median, or 0 if none ran. The best of each round would be ahead by luck too. */
size_t group_best_rival(const struct group *group, enum figure figure);

/* Of the ratios to the best rival within each round, which is not the ratio of the medians. */
struct spread group_ratio(const struct group *group, enum figure figure);

enum verdict score_judge(const struct score *score, enum distance distance, enum figure figure, double limit);

/* In report.c. report_all() prints each row at each distance, the host's jitter, and a line for each goal. */
extern const char *const distance_names[DISTANCES];
void report_round(const struct score *score, const struct round *round, bool kept);
void report_all(const struct score *scores, size_t count, const struct jitter *jitter);

/* In by_size.c. Refuses rows that do not make one curve; and draws it as SVG, with the best rival's. */
enum status by_size_check(const struct score *scores, size_t count);
enum status by_size_write(const struct score *scores, size_t count, const char *path);
