/* Plots the round trips of some rows against their sizes, on the main thread. */
#include "perf/bench/score.h"
#include "perf/report/plot.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum {
    SURE_ROUNDS = 5,
};

static uint32_t bytes_of(const struct score *score)
{
    return score->row->sides[0]->bytes ? score->row->sides[0]->bytes : 8;
}

enum status by_size_check(const struct score *scores, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (scores[i].row->goals[FIGURE_P50].must + scores[i].row->goals[FIGURE_P50].aim == 0 ||
            (i > 0 && bytes_of(&scores[i]) <= bytes_of(&scores[i - 1])))
            return refuse("--plot takes round trips of growing sizes, such as 'direct-send-ucp*', and not %s",
                          scores[i].row->name);
    }
    return STATUS_OK;
}

/* Times at different distances cannot share a line. This is the one at which most rounds were made. */
static enum distance usual_distance(const struct score *scores, size_t count)
{
    size_t rounds[DISTANCES] = {0};
    enum distance usual = DISTANCE_NEAR;

    for (enum distance distance = 0; distance < DISTANCES; distance++) {
        for (size_t i = 0; i < count; i++)
            rounds[distance] += scores[i].groups[distance].rounds;
        if (rounds[distance] > rounds[usual])
            usual = distance;
    }
    return usual;
}

static void add_point(struct plot_line *line, const struct score *score, enum distance distance, size_t side)
{
    const struct group *group = &score->groups[distance];

    plot_add_point(line, bytes_of(score), group_figure(group, side, FIGURE_P50).median,
                   group->rounds >= SURE_ROUNDS);
}

enum status by_size_write(const struct score *scores, size_t count, const char *path)
{
    FILE *out = fopen(path, "we");

    if (!out)
        return fail("cannot write %s: %s", path, strerror(errno));

    const enum distance distance = usual_distance(scores, count);
    struct plot *plot = allocate(1, sizeof *plot);
    plot->title = text_of("Round trip by message size");
    plot->note = text_of("%s cores", distance_names[distance]);
    plot->x_name = "message size";
    plot->y_name = "p50";
    plot->x_scale = SCALE_SIZE;
    plot->y_scale = SCALE_DURATION;
    plot->dotted = true;

    struct plot_line *own = plot_add_line(plot, scores->row->sides[0]->name), *rivals = NULL;
    for (const struct score *score = scores; score != scores + count; score++) {
        if (score->groups[distance].rounds == 0)
            continue;
        add_point(own, score, distance, 0);

        const size_t rival = group_best_rival(&score->groups[distance], FIGURE_P50);
        if (rival && !rivals)
            rivals = plot_add_line(plot, score->labels[rival][0] ? score->labels[rival] : "the best rival");
        if (rival)
            add_point(rivals, score, distance, rival);
    }
    plot_write_alone(plot, out);
    free(plot);
    return close_output(out, path);
}
