/*
 * One rank of a launched group. It takes the tour, and prints what carries its channel to each rank.
 *
 *     group-rank [ADDRESS]      under a PMIx launcher; it forms two groups, one after the other
 *     group-rank RANK HOSTS     from a host list
 */
#include "tests/conformance/groups/tour.h"

#include <errno.h>
#include <peal/pmix.h>
#include <stdio.h>
#include <stdlib.h>

static void report(struct peal_runtime *runtime, const struct peal_group *group)
{
    const uint32_t own = peal_group_rank(group);

    printf("rank %u:", own);
    for (uint32_t rank = 0; rank < peal_group_ranks(group); rank++)
        printf(" %s", rank == own ? "-" : peal_provider_name(provider_to(runtime, group, rank)));
    printf("\n");
}

static void take_part(int argc, char **argv)
{
    struct peal_config config = PEAL_CONFIG_INIT;
    struct peal_runtime *runtime;
    struct peal_queue *queue;
    struct peal_group *group;

    OK(peal_config_load_env(&config));
    OK(peal_open(&config, &runtime));
    OK(peal_queue_open(runtime, NULL, &queue));

    struct peal_group_options options = *PEAL_GROUP_OPTIONS(.channel = PEAL_CHANNEL_OPTIONS(.queue = queue));
    if (argc == 3) {
        options.rank = (uint32_t)strtoul(argv[1], NULL, 10);
        options.hosts = argv[2];
        CHECK_REFUSED(peal_pmix_group_open(runtime, &options, &group), EINVAL, "leave them and hosts out");
        OK(peal_group_open(runtime, &options, &group));
    } else {
        options.address = argv[1];
        OK(peal_pmix_group_open(runtime, &options, &group));
    }
    report(runtime, group);
    tour(runtime, queue, group, 0);
    peal_close(runtime);
}

int main(int argc, char **argv)
{
    take_part(argc, argv);
    if (argc != 3)
        take_part(argc, argv);
    return 0;
}
