/* peal-bench, which `make bench` runs: peal against its peers and baselines, in short alternating rounds. */
#include "perf/bench/score.h"
#include "perf/bench/trial/trial.h"
#include "perf/common/harness/clock.h"
#include "perf/common/host.h"
#include "perf/common/options.h"
#include "perf/common/wake.h"

#include <fnmatch.h>
#include <getopt.h>
#include <stdlib.h>
#include <sys/mman.h>

struct bench {
    uint64_t given;
    struct setup setup;
    const char *cpus;
    const char *plot;
    double rounds;
    double seconds;
    bool verbose;
    bool help;
    struct score *scores;
    size_t score_count;
    struct jitter jitter;
};

#define AT(field) offsetof(struct bench, field)

/* clang-format off */
static const struct option_spec options[] = {
    {"rounds", 0, OPTION_REAL, AT(rounds), 0, "N", "for each row", "50", UNIT_COUNT, 1, SCORE_MAX_ROUNDS},
    {"turn", 0, OPTION_REAL, AT(setup.trial_s), 0, "SECONDS",
     "how long each contender is measured in a round", "20ms", UNIT_SECONDS, 1e-3, 10},
    {"cpus", 0, OPTION_TEXT, AT(cpus), 0, "LIST", .help = "the two cores (the first two that are allowed)"},
    {"device", 0, OPTION_TEXT, AT(setup.device), 0, "NAME", .help = "for the rows that need a NIC (the best)"},
    {"seconds", 0, OPTION_REAL, AT(seconds), 0, "N",
     "start no round after this long: 2 gives a quick look at one row", NULL, UNIT_SECONDS, 0.01, 86400},
    {"plot", 0, OPTION_TEXT, AT(plot), 0, "FILE", .help = "draw the rows' round trips by size, as SVG"},
    {"verbose", 0, OPTION_FLAG, AT(verbose), .help = "print each round"},
    {"help", 'h', OPTION_FLAG, AT(help), .help = "print this"},
    {0},
};
/* clang-format on */

static enum status print_help(void)
{
    puts("usage: peal-bench [OPTION]... [ROW]...\n");
    options_print_help(options);
    puts("\nRows, which may be given as patterns (all but check-*):");
    for (const struct row *row = rows; row->name; row++)
        printf("  %-22s %s\n", row->name, row->title);
    return STATUS_OK;
}

static bool matches(const struct row *row, char *const *patterns, int count)
{
    for (int i = 0; i < count; i++) {
        if (fnmatch(patterns[i], row->name, 0) == 0)
            return true;
    }
    return count == 0 && !row->on_request;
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
    /* The scores are large, and would slow every trial's fork. */
    bench->scores =
        mmap(NULL, all * sizeof *bench->scores, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (bench->scores == MAP_FAILED)
        return fail("no memory for the scores");
    madvise(bench->scores, all * sizeof *bench->scores, MADV_DONTFORK);
    for (const struct row *row = rows; row->name; row++) {
        if (matches(row, patterns, count))
            bench->scores[bench->score_count++].row = row;
    }
    return STATUS_OK;
}

/* The side that goes first rotates, so that none always finds the machine as another left it. */
static enum status run_round(const struct bench *bench, struct score *score, size_t number,
                             struct round *round)
{
    size_t sides = 1;

    while (sides < ROW_SIDES && score->row->sides[sides])
        sides++;
    round->probes_ns[0] = floor_probe_ns(&bench->setup);
    round->probe_count = 1;
    for (size_t i = 0; i < sides; i++) {
        const size_t side = (number + i) % sides;
        const struct contender *contender = score->row->sides[side];

        if (!score_has_side(score, side))
            continue;
        if (trial_run(contender, &bench->setup, &round->measurements[side]))
            return wake_stop_requested() ? STATUS_OK
                                         : fail("%s: %s: %s", score->row->name, contender->name, reason());
        round->probes_ns[round->probe_count++] = floor_probe_ns(&bench->setup);
    }
    const bool kept = score_add(score, round);

    if (bench->verbose)
        report_round(score, round, kept);
    return STATUS_OK;
}

static enum status run_rounds(struct bench *bench)
{
    const uint64_t deadline_ticks = clock_ticks_after(clock_ticks(), bench->seconds * 1e9);
    struct round *round = allocate(1, sizeof *round);
    enum status status = STATUS_OK;

    for (size_t number = 0; number < (size_t)bench->rounds && !status && !wake_stop_requested(); number++) {
        floor_watch_jitter(&bench->setup, &bench->jitter);
        for (size_t i = 0; i < bench->score_count && !status && !wake_stop_requested(); i++) {
            if (score_has_side(&bench->scores[i], 0))
                status = run_round(bench, &bench->scores[i], number, round);
        }
        if (bench->seconds > 0 && clock_ticks() > deadline_ticks)
            break;
    }
    free(round);
    return status;
}

static void print_conditions(const struct bench *bench)
{
    json_object *host = json_object_new_object();

    host_describe(host);
    printf("peal %s: cores %s of %s, Linux %s\n", PEAL_VERSION, cores_list(&bench->setup.cores).text,
           json_text(host, "processor"), json_text(host, "kernel"));
    printf("Turns of %s. A ratio is to the best rival: the median over rounds, with its quartiles.\n",
           format_duration(bench->setup.trial_s * 1e9).text);
    printf("The clock is %s, with a resolution of %s. Every round trip includes its cost of %s.\n",
           clock_facts.source, format_duration(clock_facts.resolution_ns).text,
           format_duration(clock_facts.cost_ns).text);
    fflush(stdout);
    json_object_put(host);
}

static enum status run_bench(struct bench *bench)
{
    if ((bench->plot && by_size_check(bench->scores, bench->score_count)) ||
        (bench->cpus && cores_confine(bench->cpus)))
        return STATUS_USAGE;
    const cpu_set_t allowed = cores_allowed();
    enum status status;

    bench->setup.cores = cores_lowest(&allowed, 2);
    if (cores_count(&bench->setup.cores) < 2)
        return refuse("the benchmark needs two cores, and only core %s may be used",
                      cores_list(&allowed).text);
    if ((status = cores_confine(cores_list(&bench->setup.cores).text)) || (status = wake_open()))
        return status;
    clock_calibrate(true);
    print_conditions(bench);
    status = run_rounds(bench);
    if (status)
        return status;
    report_all(bench->scores, bench->score_count, &bench->jitter);
    return bench->plot ? by_size_write(bench->scores, bench->score_count, bench->plot) : STATUS_OK;
}

int main(int argc, char **argv)
{
    struct bench bench = {0};

    options_set_initial(options, &bench);
    enum status status = options_parse(argc, argv, options, &bench, option_set);

    if (!status && !(status = choose_rows(&bench, argv + optind, argc - optind)))
        status = bench.help ? print_help() : run_bench(&bench);
    return conclude("peal-bench", status);
}
