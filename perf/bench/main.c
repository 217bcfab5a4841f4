/* peal-bench, which `make bench` runs: peal against its baselines, in short alternating rounds. */
#include "perf/base/host.h"
#include "perf/base/wake.h"
#include "perf/bench/floor.h"
#include "perf/bench/score.h"
#include "perf/cli/arguments.h"
#include "perf/measure/clock.h"
#include "perf/run/server.h"

#include <fnmatch.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

static const double busy_share = 0.1;

struct bench {
    struct arena arena;
    double rounds;
    bool verbose;
    bool helped;
    struct score *scores;
    size_t score_count;
    struct jitter jitter;
};

static void print_help(void)
{
    puts("usage: peal-bench [OPTION]... [ROW]...\n\n"
         "  --rounds N      for each row (50)\n"
         "  --turn SECONDS  how long each contender is measured in a round (20ms)\n"
         "  --cpus LIST     the two cores (the first two that are allowed)\n"
         "  --verbose       print each round\n\n"
         "Rows, which may be given as patterns (all):");
    for (const struct row *row = rows; row->name; row++)
        printf("  %-20s %s\n", row->name, row->title);
}

static enum status read_option(struct bench *bench, int found, char **argv)
{
    static const struct option_spec rounds = {"rounds", .type = OPTION_WHOLE, .min = 1,
                                              .max = SCORE_MAX_ROUNDS};
    static const struct option_spec turn = {"turn", .type = OPTION_REAL, .unit = UNIT_SECONDS, .min = 1e-3,
                                            .max = 10};

    switch (found) {
    case 'r':
        return option_parse_number(&rounds, optarg, &bench->rounds);
    case 't':
        return option_parse_number(&turn, optarg, &bench->arena.turn_s);
    case 'c':
        return cores_confine(optarg);
    case 'v':
        bench->verbose = true;
        return STATUS_OK;
    case 'h':
        bench->helped = true;
        print_help();
        return STATUS_OK;
    default:
        return arguments_refuse(found, argv);
    }
}

static bool matches(const struct row *row, char *const *patterns, int count)
{
    for (int i = 0; i < count; i++) {
        if (fnmatch(patterns[i], row->name, 0) == 0)
            return true;
    }
    return count == 0;
}

static enum status choose_rows(struct bench *bench, char *const *patterns, int count)
{
    size_t all = 0;

    for (int i = 0; i < count; i++) {
        const struct row *row = rows;

        while (row->name && !matches(row, &patterns[i], 1))
            row++;
        if (!row->name)
            return refuse("no row is named '%s'; see --help", patterns[i]);
    }
    while (rows[all].name)
        all++;
    bench->scores = allocate(all, sizeof *bench->scores);
    for (const struct row *row = rows; row->name; row++) {
        if (matches(row, patterns, count))
            bench->scores[bench->score_count++].row = row;
    }
    return STATUS_OK;
}

static enum status read_arguments(struct bench *bench, int argc, char **argv)
{
    static const struct option words[] = {
        {"rounds", required_argument, NULL, 'r'}, {"turn", required_argument, NULL, 't'},
        {"cpus", required_argument, NULL, 'c'},   {"verbose", no_argument, NULL, 'v'},
        {"help", no_argument, NULL, 'h'},         {0},
    };

    for (int found; (found = getopt_long(argc, argv, ":", words, NULL)) != -1;) {
        if (read_option(bench, found, argv))
            return STATUS_USAGE;
    }
    return choose_rows(bench, argv + optind, argc - optind);
}

static void print_round(const struct row *row, const double *probes_ns, const struct reading *readings,
                        bool kept)
{
    printf("%-20s probes %4.0f %4.0f %4.0f ns", row->name, probes_ns[0], probes_ns[1], probes_ns[2]);
    for (const struct reading *reading = readings; reading < readings + (row->baseline ? SIDES : 1);
         reading++) {
        if (reading->round_trip.total > 0)
            printf("  %9s", say_duration(reading_figure(reading, FIGURE_MIDDLE_MEAN)).text);
        else
            printf("  %7s/s", say_count(reading->ops_per_s).text);
    }
    puts(kept ? "" : "  dropped");
}

/* The two take turns at going first, so that neither always finds the machine as the other left it. */
static enum status play_round(const struct bench *bench, struct score *score, size_t round,
                              struct reading *readings)
{
    double probes_ns[SCORE_PROBES];
    enum status status = floor_probe(&bench->arena, &probes_ns[0]);

    memset(readings, 0, SIDES * sizeof *readings);
    for (size_t turn = 0; turn < SIDES && !status; turn++) {
        const enum side side = (round + turn) % SIDES == 0 ? SIDE_CONTENDER : SIDE_BASELINE;
        const struct contender *contender =
            side == SIDE_CONTENDER ? score->row->contender : score->row->baseline;

        if (contender)
            status = contender->measure(contender, &bench->arena, &readings[side]);
        if (!status)
            status = floor_probe(&bench->arena, &probes_ns[turn + 1]);
    }
    if (wake_stop_requested())
        return STATUS_OK;
    if (status)
        return fail("%s: %s", score->row->name, reason());
    const bool kept = score_add(score, probes_ns, readings);

    if (bench->verbose)
        print_round(score->row, probes_ns, readings, kept);
    return STATUS_OK;
}

static enum status play(struct bench *bench)
{
    struct reading *readings = allocate(SIDES, sizeof *readings);
    enum status status = STATUS_OK;

    for (size_t round = 0; round < (size_t)bench->rounds && !status && !wake_stop_requested(); round++) {
        status = floor_watch_jitter(&bench->arena, &bench->jitter);
        for (size_t i = 0; i < bench->score_count && !status && !wake_stop_requested(); i++)
            status = play_round(bench, &bench->scores[i], round, readings);
    }
    free(readings);
    return status;
}

static void print_conditions(const struct bench *bench)
{
    json_object *host = json_object_new_object();

    host_describe(host);
    printf("peal %s on shm: cores %s of %s, Linux %s\n", PEAL_VERSION, cores_list(&bench->arena.cores).text,
           json_text(host, "processor"), json_text(host, "kernel"));
    printf("%.0f rounds of %s turns. Ratios are medians over rounds, with their quartiles.\n", bench->rounds,
           say_duration(bench->arena.turn_s * 1e9).text);
    printf("The clock is %s, with a resolution of %s. Every round trip includes its cost of %s.\n",
           clock_facts.source, say_duration(clock_facts.resolution_ns).text,
           say_duration(clock_facts.cost_ns).text);
    fflush(stdout);
    json_object_put(host);
}

static void print_jitter(const struct jitter *jitter)
{
    const double stalled_share = (double)jitter->stalled_ns / 1e9 / jitter->elapsed_s;

    printf("\nhost jitter: a spinning thread stalls for %.1f%% of the time\n"
           "  over 1 us %.0f times a second, over 10 us %.0f times, and at most for %s\n",
           100 * stalled_share, (double)jitter->over_1_us / jitter->elapsed_s,
           (double)jitter->over_10_us / jitter->elapsed_s, say_duration((double)jitter->longest_ns).text);
    if (stalled_share > busy_share)
        puts("  Something else is using these cores. Trust neither the rates nor the tails.");
}

static void print_scores(const struct bench *bench)
{
    for (size_t i = 0; i < bench->score_count; i++)
        score_print(&bench->scores[i], stdout);
    if (bench->jitter.elapsed_s > 0)
        print_jitter(&bench->jitter);
}

/* Two cores on any host, so that peal-perf seats its ends where the floor is probed. */
static enum status run_bench(struct bench *bench)
{
    const cpu_set_t allowed = cores_allowed();
    struct settings settings = settings_default();
    static struct own_server server;
    enum status status;

    bench->arena.cores = cores_lowest(&allowed, 2);
    if (cores_count(&bench->arena.cores) < 2)
        return refuse("the benchmark needs two cores, and only core %s may be used",
                      cores_list(&allowed).text);
    settings.provider = PEAL_PROVIDER_SHM;
    if ((status = cores_confine(cores_list(&bench->arena.cores).text)) || (status = wake_open()) ||
        (status = own_server_start(&settings, &server)))
        return status;
    bench->arena.server_address = server.address;
    clock_calibrate(true);
    print_conditions(bench);
    status = play(bench);
    own_server_stop(&server);
    if (!status)
        print_scores(bench);
    return status;
}

int main(int argc, char **argv)
{
    struct bench bench = {.arena.turn_s = 0.02, .rounds = 50};
    enum status status = read_arguments(&bench, argc, argv);

    if (!status && !bench.helped)
        status = run_bench(&bench);
    free(bench.scores);
    return conclude("peal-bench", status);
}
