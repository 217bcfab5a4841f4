/* Groups of runtimes with a secret_file. */
#include "tests/conformance/groups/tour.h"
#include "tests/conformance/groups/world.h"
#include "tests/support/secret.h"
#include "tests/support/suite.h"

static void reopen_with(struct rank *rank, const char *secret)
{
    const struct end end = end_with_secret(secret);

    peal_close(rank->runtime);
    rank->runtime = end.runtime;
    rank->queue = rank->channel.queue = end.queue;
}

/* Rank 0 waits, while rank 1 calls with another secret and with none. Then the group forms all the same. */
static void call_with_each_secret(struct rank *rank)
{
    static const char *const wrong[] = {OTHER_SECRET, NULL};

    for (size_t i = 0; rank->number == 1 && i < COUNT_OF(wrong); i++) {
        reopen_with(rank, wrong[i]);
        CHECK_REFUSED(peal_group_open(rank->runtime, &rank->options, &rank->group), EACCES, "secret_file");
    }
    reopen_with(rank, SECRET);
    rank_join(rank);
    tour(rank->runtime, rank->queue, rank->group, TAG_BASE);
}

Test(secrets, only_holders_of_the_secret_become_ranks)
{
    world_run((struct world){2, .mode = MODE_RING, .instead = call_with_each_secret});
}
