/* Runs each race in ring and direct mode. */
#include "tests/stress/race/race.h"

#include <stdio.h>
#include <stdlib.h>

static const struct {
    const char *name;
    void (*run)(struct variant variant, uint64_t count);
    bool needs_nic;
} races[] = {
    {"four threads share one channel", .run = race_threads_on_one_channel},
    {"one queue feeds two pollers", .run = race_one_queue_on_two_pollers},
    {"a channel moves while threads submit", .run = race_moves_against_submits},
    {"channels close while threads submit", .run = race_close_against_submit},
    {"regions come and go under traffic", .run = race_registration_against_traffic},
    {"domains and grants are made under traffic", .run = race_domains_and_grants_against_traffic},
    {"a domain closes while another thread uses it", .run = race_domain_close_against_users,
     .needs_nic = true},
    {"threads start and stop tasks", .run = race_tasks_against_their_poller},
    {"subscribers come and go under a publisher", .run = race_subscribers_against_their_publisher},
};

/* Adaptive, since there are more threads than most test hosts have cores; that races the wake-ups too. */
static const struct variant variants[] = {
    {.name = "ring"},
    {.name = "direct", .direct = true, .one_runtime = true},
};

size_t reap_batch(struct end *end, struct peal_completion batch[BATCH])
{
    size_t count = OK(peal_reap(end->queue, batch, BATCH, 0));

    if (count == 0)
        batch[count++] = NEXT(end);
    return count;
}

int main(int argc, char **argv)
{
    char *rest = "";
    const long long count = argc == 2 ? strtoll(argv[1], &rest, 10) : 0;

    if (count < THREADS || *rest) {
        fprintf(stderr, "usage: %s OPERATIONS\n", argv[0]);
        return 2;
    }
    for (size_t i = 0; i < COUNT_OF(races); i++) {
        if (races[i].needs_nic && !test_on_nic())
            continue;
        for (size_t j = 0; j < COUNT_OF(variants); j++) {
            char context[100];

            snprintf(context, sizeof context, "%s, %s", races[i].name, variants[j].name);
            check_context = context;
            races[i].run(variants[j], count);
            check_context = NULL;
            printf("ok: %s\n", context);
            fflush(stdout);
        }
    }
    return 0;
}
