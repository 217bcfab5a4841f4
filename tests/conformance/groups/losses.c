/* Ranks that die, freeze or leave. */
#include "tests/conformance/groups/world.h"
#include "tests/support/suite.h"

#include <signal.h>

enum {
    VICTIM = 2,
};

/* Whoever goes does so when all have their group, and the others have had time to be inside a barrier. */
static void await_the_others(struct rank *rank)
{
    rank->board->count++;
    if (rank->number != VICTIM)
        return;
    board_await(&rank->board->count, rank->ranks);
    test_sleep(GLANCE_NS);
}

/* A NIC may give up on a signal to a dead rank before its socket's end is noticed. */
static int as_noticed(int result)
{
    return result == -ETIMEDOUT && test_on_nic() ? -ECONNRESET : result;
}

static void check_blames_victim(struct rank *rank, int result, int error)
{
    CHECK_REFUSED(as_noticed(result), error, "lost rank 2");
    CHECK_EQ(peal_group_culprit(rank->group), VICTIM);
}

static void meet_the_survivors(struct rank *rank)
{
    uint32_t survivors[WORLD_MAX];
    size_t count = 0;

    for (uint32_t other = 0; other < rank->ranks; other++)
        if (other != VICTIM)
            survivors[count++] = other;
    for (int i = 0; i < 3; i++)
        OK(peal_group_barrier(rank->group, survivors, count, PATIENCE_NS));
}

static void survive(struct rank *rank, int error)
{
    uint8_t all[WORLD_MAX];

    check_blames_victim(rank, peal_group_barrier(rank->group, NULL, 0, PATIENCE_NS), error);
    check_blames_victim(rank, peal_group_barrier(rank->group, NULL, 0, PATIENCE_NS), error);
    check_blames_victim(rank, peal_group_allgather(rank->group, "x", all, 1, PATIENCE_NS), error);

    const struct peal_completion closed = rank_next(rank);
    CHECK(closed.kind == PEAL_CLOSED && closed.tag == TAG_BASE + VICTIM);
    AWAIT(peal_group_status(rank->group, VICTIM) < 0, test_sleep(PEAL_MILLISECOND));
    for (uint32_t other = 0; other < rank->ranks; other++)
        CHECK_EQ(as_noticed(peal_group_status(rank->group, other)), other == VICTIM ? -error : 0);
    meet_the_survivors(rank);
}

static void lose_to_a_kill(struct rank *rank)
{
    await_the_others(rank);
    if (rank->number == VICTIM)
        raise(SIGKILL);
    survive(rank, ECONNRESET);
}

Test(losses, every_survivor_names_a_killed_rank_and_goes_on_without_it)
{
    world_run((struct world){3, .victims = 1 << VICTIM, .body = lose_to_a_kill});
    world_run((struct world){8, .victims = 1 << VICTIM, .body = lose_to_a_kill});
}

static void lose_to_a_freeze(struct rank *rank)
{
    await_the_others(rank);
    if (rank->number == VICTIM)
        raise(SIGSTOP);
    survive(rank, EHOSTDOWN);
}

Test(losses, every_survivor_names_a_frozen_rank)
{
    world_run((struct world){5, .peer_timeout_ns = 3 * PEAL_SECOND, .victims = 1 << VICTIM,
                             .body = lose_to_a_freeze});
}

static void lose_to_a_close(struct rank *rank)
{
    await_the_others(rank);
    if (rank->number != VICTIM) {
        survive(rank, ESHUTDOWN);
        rank->board->step++;
        return;
    }
    peal_group_close(rank->group);
    AWAIT(rank->board->step == rank->ranks - 1,
          peal_reap(rank->queue, &(struct peal_completion){0}, 1, GLANCE_NS));
}

Test(losses, every_survivor_names_a_rank_that_closed_the_group)
{
    world_run((struct world){5, .body = lose_to_a_close});
}

/* Of three, rank 1 waits first for rank 0, which hears of the death on its channel and never enters. */
static void lose_behind_an_absentee(struct rank *rank)
{
    await_the_others(rank);
    if (rank->number == VICTIM)
        raise(SIGKILL);
    if (rank->number == 0)
        CHECK_EQ(rank_next(rank).kind, PEAL_CLOSED);
    else
        check_blames_victim(rank, peal_group_barrier(rank->group, NULL, 0, PEAL_FOREVER), ECONNRESET);
    meet_the_survivors(rank);
}

Test(losses, a_barrier_fails_even_if_those_who_need_the_dead_rank_stay_out)
{
    world_run((struct world){3, .victims = 1 << VICTIM, .body = lose_behind_an_absentee});
}

static void lose_in_an_allgather(struct rank *rank)
{
    uint8_t all[WORLD_MAX];

    await_the_others(rank);
    if (rank->number == VICTIM)
        raise(SIGKILL);
    check_blames_victim(rank, peal_group_allgather(rank->group, "x", all, 1, PATIENCE_NS), ECONNRESET);
}

/* The survivors close as soon as they fail, and must not be blamed for that. */
Test(losses, an_allgather_names_the_dead_rank_and_not_those_who_left_after)
{
    world_run((struct world){5, .victims = 1 << VICTIM, .body = lose_in_an_allgather});
}

/* Rank 0 enters, and looks again only when rank 1 has finished and is gone. */
static void finish_and_die(struct rank *rank)
{
    if (rank->number == 1) {
        board_await(&rank->board->step, 1);
        OK(peal_group_barrier(rank->group, NULL, 0, PATIENCE_NS));
        raise(SIGKILL);
    }
    CHECK_EQ(peal_group_barrier(rank->group, NULL, 0, GLANCE_NS), -ETIME);
    rank->board->step++;
    CHECK_EQ(rank_next(rank).kind, PEAL_CLOSED);
    OK(peal_group_barrier(rank->group, NULL, 0, PATIENCE_NS));
    CHECK_REFUSED(as_noticed(peal_group_barrier(rank->group, NULL, 0, PATIENCE_NS)), ECONNRESET, "rank 1");
}

Test(losses, a_rank_that_did_its_part_fails_only_the_next_barrier)
{
    world_run((struct world){2, .victims = 1 << 1, .body = finish_and_die});
}
