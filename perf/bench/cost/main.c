/* peal-cost: what a runtime takes of its host, on shm. These need no rival, and so no rounds. */
#include "perf/bench/cost/cost.h"
#include "perf/common/units.h"

#include <string.h>

static const struct command {
    const char *name;
    enum status (*run)(double amount);
    enum unit unit;
    double amount;
} commands[] = {
    {"idle", cost_of_idling, UNIT_SECONDS, 3},
    {"flat", cost_over_time, UNIT_COUNT, 1e9},
    {"pollers", cost_of_pollers, UNIT_SECONDS, 0.5},
};

static enum status run(int argc, char **argv)
{
    for (size_t i = 0; i < COUNT_OF(commands) && (argc == 2 || argc == 3); i++) {
        double amount = commands[i].amount;

        if (strcmp(argv[1], commands[i].name) == 0 &&
            (argc == 2 || (unit_parse(argv[2], commands[i].unit, &amount) && amount > 0 && amount <= 1e12)))
            return commands[i].run(amount);
    }
    return refuse("give one of\n"
                  "  idle [SECONDS]     the share of a core that an idle adaptive runtime uses (3)\n"
                  "  flat [OPERATIONS]  whether memory grows (1G)\n"
                  "  pollers [SECONDS]  the rate with 1, 2, 4 and more pollers, for this long each (0.5)");
}

int main(int argc, char **argv)
{
    return conclude("peal-cost", run(argc, argv));
}
