/* The contenders and the rows. peal's contenders are peal-perf command lines, run through the same code. */
#include "perf/bench/contender.h"

#include "perf/bench/floor.h"
#include "perf/cli/arguments.h"
#include "perf/run/run.h"

#include <string.h>

static enum status measure_peal(const struct contender *contender, const struct arena *arena,
                                struct reading *reading)
{
    enum {
        MAX_WORDS = 32,
    };
    char line[REASON_BYTES], *words[MAX_WORDS + 1] = {0};
    int count = 0;
    struct sweep sweep;
    struct outcome *outcome;

    snprintf(line, sizeof line, "%s --provider shm --duration %f", contender->arguments, arena->turn_s);
    for (char *rest = line; rest && count < MAX_WORDS;)
        words[count++] = strsep(&rest, " ");
    if (arguments_parse(count, words, &sweep))
        return STATUS_USAGE;
    const enum status status = run_test(&sweep.base, arena->server_address, NULL, &outcome);

    reading->ops_per_s = outcome_ops_per_s(outcome);
    reading->round_trip = outcome->samples.round_trip;
    outcome_free(outcome);
    return status;
}

#define PEAL(command_line) (&(const struct contender){"peal", measure_peal, command_line})

static const struct contender the_floor = {"floor", floor_measure, NULL};

/* clang-format off */
const struct row rows[] = {
    {"direct-send", "8-byte send round trip, direct mode",
     PEAL("latency --mode direct"), &the_floor, 1.5},
    {"ring-send", "8-byte send round trip, ring mode, one poller serving both ends",
     PEAL("latency --mode ring"), &the_floor, 2.5},
    {"ring-write", "8-byte write to a mapped region, submit to completion, ring mode",
     PEAL("latency --mode ring --op write"), &the_floor, 1.5},
    {"direct-rate", "8-byte sends per second, direct mode",
     PEAL("rate --mode direct"), NULL, 0},
    {"direct-rate-16", "8-byte sends per second, direct mode, batch 16",
     PEAL("rate --mode direct --batch 16"), NULL, 0},
    {"ring-write-rate-16", "8-byte writes per second to a mapped region, ring mode, batch 16",
     PEAL("rate --mode ring --op write --batch 16"), NULL, 0},
    {0},
};
/* clang-format on */
