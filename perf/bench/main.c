/* peal-bench, which `make bench` runs: peal against its peers and baselines, in short alternating rounds. */
#include "perf/bench/floor.h"
#include "perf/bench/report.h"
#include "perf/bench/trial/trial.h"
#include "perf/common/harness/clock.h"
#include "perf/common/host.h"
#include "perf/common/units.h"
#include "perf/common/wake.h"

#include <fnmatch.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

struct bench {
    struct setup setup;
    double rounds;
    double seconds;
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
         "  --device NAME   for the rows that need a NIC (the best)\n"
         "  --seconds N     start no round after this long: 2 gives a quick look at one row\n"
         "  --verbose       print each round\n\n"
         "Rows, which may be given as patterns (all but check-*):");
    for (const struct row *row = rows; row->name; row++)
        printf("  %-22s %s\n", row->name, row->title);
}

static enum status read_number(const char *name, enum unit unit, double least, double most, double *value)
{
    if (!unit_parse(optarg, unit, value) || *value < least || *value > most)
        return refuse("--%s takes a number from %g to %g, not '%s'", name, least, most, optarg);
    return STATUS_OK;
}

static enum status read_option(struct bench *bench, int found, char **argv)
{
    switch (found) {
    case 'r':
        return read_number("rounds", UNIT_COUNT, 1, SCORE_MAX_ROUNDS, &bench->rounds);
    case 't':
        return read_number("turn", UNIT_SECONDS, 1e-3, 10, &bench->setup.trial_s);
    case 's':
        return read_number("seconds", UNIT_SECONDS, 0.01, 86400, &bench->seconds);
    case 'd':
        bench->setup.device = optarg;
        return STATUS_OK;
    case 'c':
        return cores_confine(optarg);
    case 'v':
        bench->verbose = true;
        return STATUS_OK;
    case 'h':
        bench->helped = true;
        print_help();
        return STATUS_OK;
    case ':':
        return refuse("%s needs a value", argv[optind - 1]);
    default:
        return refuse("cannot make sense of %s; see --help", argv[optind - 1]);
    }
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
    /* They are large, and would slow every turn's fork. */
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

static enum status read_arguments(struct bench *bench, int argc, char **argv)
{
    static const struct option words[] = {
        {"rounds", required_argument, NULL, 'r'},  {"turn", required_argument, NULL, 't'},
        {"cpus", required_argument, NULL, 'c'},    {"verbose", no_argument, NULL, 'v'},
        {"seconds", required_argument, NULL, 's'}, {"device", required_argument, NULL, 'd'},
        {"help", no_argument, NULL, 'h'},          {0},
    };

    for (int found; (found = getopt_long(argc, argv, ":", words, NULL)) != -1;) {
        if (read_option(bench, found, argv))
            return STATUS_USAGE;
    }
    return choose_rows(bench, argv + optind, argc - optind);
}

/* The sides take turns at going first, so that none always finds the machine as another left it. */
static enum status run_round(const struct bench *bench, struct score *score, size_t number,
                             struct round *round)
{
    size_t sides = 1;

    while (sides < ROW_SIDES && score->row->sides[sides])
        sides++;
    round->probe_count = 1;
    if (floor_probe(&bench->setup, &round->probes_ns[0]))
        return STATUS_FAILED;
    for (size_t trial = 0; trial < sides; trial++) {
        const size_t side = (number + trial) % sides;
        const struct contender *contender = score->row->sides[side];

        if (score_has_side(score, side) &&
            (trial_run(contender, &bench->setup, &round->measurements[side]) ||
             floor_probe(&bench->setup, &round->probes_ns[round->probe_count++])))
            return wake_stop_requested() ? STATUS_OK
                                         : fail("%s: %s: %s", score->row->name, contender->name, reason());
    }
    const bool kept = score_add(score, round);

    if (bench->verbose)
        report_round(score, round, kept);
    return STATUS_OK;
}

static enum status driver(struct bench *bench)
{
    const uint64_t deadline_ticks = clock_ticks_after(clock_ticks(), bench->seconds * 1e9);
    struct round *round = allocate(1, sizeof *round);
    enum status status = STATUS_OK;

    for (size_t number = 0; number < (size_t)bench->rounds && !status && !wake_stop_requested(); number++) {
        status = floor_watch_jitter(&bench->setup, &bench->jitter);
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
    status = driver(bench);
    if (!status)
        report_all(bench->scores, bench->score_count, &bench->jitter);
    return status;
}

int main(int argc, char **argv)
{
    struct bench bench = {.setup.trial_s = 0.02, .rounds = 50};
    enum status status = read_arguments(&bench, argc, argv);

    if (!status && !bench.helped)
        status = run_bench(&bench);
    return conclude("peal-bench", status);
}
