/* Runs seeds one after another, each in a child process, so that none depends on those before it. */
#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "tests/stress/simulation/census.h"
#include "tests/stress/simulation/machine/chance.h"
#include "tests/stress/simulation/machine/fibers.h"

enum {
    RUN_LIMIT_SECONDS = 300, /* for a loop that never lets another fiber run */
    REPLAY_EVERY = 8,
    FAILURES_MAX = 10,
};

static const char usage[] =
    "usage: simulation shm|tcp|verbs|mlx5|efa [--seed N] [--count N | --seconds N | --operations N] "
    "[--cuts | --rails] [--moves] "
    "[--trace] [--thorough]\n"
    "\n"
    "Runs seeds from N (1) on: one, unless a limit is given. verbs and mlx5 need "
    "tests/lab/nic/run,\nand efa its --profile=efa.\n"
    "  --operations  runs until so many have succeeded, and shapes every other seed for speed\n"
    "  --cuts      breaks connections again and again, under channels that resume; not on shm\n"
    "  --dc        on mlx5, gives every channel the qp_type dc\n"
    "  --rails     the same under channels with two rails, which also go down; needs --devices=2\n"
    "  --moves     moves channels between pollers. Except on shm, odd seeds have cuts too\n"
    "  --trace     prints each step, and each run's hash\n"
    "  --thorough  fails unless every eighth seed replays exactly, and every kind of event was reached\n";

struct plan {
    enum peal_provider provider;
    uint64_t seed, count, seconds, operations;
    bool thorough, has_cuts;
};

struct census *census;
bool is_dc;
bool has_rails;
bool has_moves;

static bool read_number(const char *text, uint64_t *number)
{
    char *end;

    *number = strtoull(text, &end, 10);
    return *text >= '0' && *text <= '9' && !*end;
}

static bool read_plan(int argc, char **argv, struct plan *plan)
{
    static const struct option options[] = {{"seed", 1, NULL, 's'},
                                            {"count", 1, NULL, 'c'},
                                            {"seconds", 1, NULL, 'd'},
                                            {"trace", 0, NULL, 't'},
                                            {"operations", 1, NULL, 'o'},
                                            {"cuts", 0, NULL, 'C'},
                                            {"thorough", 0, NULL, 'T'},
                                            {"dc", 0, NULL, 'D'},
                                            {"rails", 0, NULL, 'R'},
                                            {"moves", 0, NULL, 'M'},
                                            {0}};

    for (int letter; (letter = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        uint64_t *number = letter == 's'   ? &plan->seed
                           : letter == 'c' ? &plan->count
                           : letter == 'd' ? &plan->seconds
                           : letter == 'o' ? &plan->operations
                                           : NULL;
        if (letter == '?' || (number && !read_number(optarg, number)))
            return false;
        plan->has_cuts |= letter == 'C' || letter == 'R';
        has_rails |= letter == 'R';
        has_moves |= letter == 'M';
        is_dc |= letter == 'D';
        is_tracing |= letter == 't';
        plan->thorough |= letter == 'T';
    }
    for (plan->provider = PEAL_PROVIDER_SHM; optind + 1 == argc && plan->provider <= PEAL_PROVIDER_EFA;
         plan->provider++)
        if (strcmp(argv[optind], peal_provider_name(plan->provider)) == 0) {
            plan->has_cuts |= has_moves && plan->provider != PEAL_PROVIDER_SHM;
            return !plan->has_cuts || plan->provider != PEAL_PROVIDER_SHM;
        }
    return false;
}

static bool passes(const struct plan *plan, uint64_t seed)
{
    int status = -1;

    fflush(stdout);
    const pid_t child = fork();
    if (child == 0) {
        alarm(RUN_LIMIT_SECONDS);
        simulate(plan->provider, seed, plan->has_cuts, plan->operations > 0 && seed % 2 == 1);
    }
    if (child < 0 || waitpid(child, &status, 0) < 0)
        perror("simulation");
    else if (WIFSIGNALED(status))
        printf("FAILED by a signal: %s\n", strsignal(WTERMSIG(status)));
    else if (status == 0 && is_tracing)
        printf("seed %" PRIu64 " has the hash %016" PRIx64 "\n", seed, census->trace_hash);
    return status == 0;
}

static bool replays(const struct plan *plan, uint64_t seed)
{
    const struct census first = *census;
    const bool same = passes(plan, seed) && census->trace_hash == first.trace_hash;

    *census = first;
    if (!same)
        puts("FAILED replay: a second run of the seed went another way");
    return same;
}

/* Returns whether all were reached. */
static bool report_census(const struct plan *plan)
{
    const int has = (runs_on_nic(plan->provider) ? A_NIC : 0) |
                    (plan->has_cuts ? CUTS
                     : is_dc        ? 0
                                    : NO_CUTS) |
                    (is_dc ? 0 : NO_DC) | (has_rails ? RAILS : NO_RAILS) | (has_moves ? MOVES : 0) |
                    (plan->provider == PEAL_PROVIDER_EFA ? AN_EFA : NO_EFA);
    bool complete = true;

#define REPORT(name, needs)                                \
    if (!((needs) & ~has)) {                               \
        printf("%14" PRIu64 " %s\n", census->name, #name); \
        complete &= census->name > 0;                      \
    }
    SIGHTS(REPORT)
#undef REPORT
    printf("%14" PRIu64 " switches\n", census->switches);
    return complete;
}

int main(int argc, char **argv)
{
    struct plan plan = {.seed = 1, .count = 1};
    uint64_t runs = 0, failures = 0;

    if (!read_plan(argc, argv, &plan)) {
        fputs(usage, stderr);
        return 2;
    }
    census = mmap(NULL, sizeof *census, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (census == MAP_FAILED) {
        perror("simulation");
        return 1;
    }

    for (const time_t start = time(NULL);
         failures < FAILURES_MAX && (plan.seconds      ? (uint64_t)(time(NULL) - start) < plan.seconds
                                     : plan.operations ? census->successes < plan.operations
                                                       : runs < plan.count);
         runs++) {
        const uint64_t seed = plan.seed + runs;
        if (passes(&plan, seed) && (!plan.thorough || seed % REPLAY_EVERY != 0 || replays(&plan, seed)))
            continue;
        failures++;
        printf("to replay: %s%s%s %s --seed %" PRIu64 " --trace%s%s\n",
               runs_on_nic(plan.provider) ? "tests/lab/nic/run " : "",
               has_rails                            ? "--devices=2 "
               : plan.provider == PEAL_PROVIDER_EFA ? "--profile=efa "
                                                    : "",
               argv[0], peal_provider_name(plan.provider), seed,
               has_rails       ? (has_moves ? " --rails --moves" : " --rails")
               : has_moves     ? " --moves"
               : plan.has_cuts ? (is_dc ? " --cuts --dc" : " --cuts")
               : is_dc         ? " --dc"
                               : "",
               plan.operations ? " --operations 1" : "");
    }

    const bool complete = report_census(&plan) || !plan.thorough;
    const bool passed = runs > 0 && failures == 0 && complete;
    printf("%s %s: %" PRIu64 " seeds from %" PRIu64 ", %" PRIu64 " failed%s\n", passed ? "ok:" : "[FAIL]",
           peal_provider_name(plan.provider), runs, plan.seed, failures,
           complete ? "" : ", and some kind of event was never reached");
    return passed ? 0 : 1;
}
