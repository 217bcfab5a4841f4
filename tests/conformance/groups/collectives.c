/* Barriers, all-gathers and shared regions, among ranks that stay alive. */
#include "tests/conformance/groups/world.h"
#include "tests/support/suite.h"

#include <stdlib.h>

enum {
    BARRIERS = 40,
};

/* Each rank is the straggler in turn. Nobody may be out before it is in, nor two barriers ahead. */
static void straggle_in_turn(struct rank *rank)
{
    atomic_uint *entered = rank->board->marks;

    for (uint32_t epoch = 1; epoch <= BARRIERS; epoch++) {
        if (epoch % rank->ranks == rank->number && epoch <= 2 * rank->ranks)
            test_sleep(GLANCE_NS / 4);
        entered[rank->number] = epoch;
        OK(peal_group_barrier(rank->group, NULL, 0, PATIENCE_NS));
        for (uint32_t other = 0; other < rank->ranks; other++)
            CHECK(entered[other] - epoch <= 1);
    }
}

Test(barrier, no_rank_leaves_before_all_have_entered)
{
    static const uint32_t sizes[] = {1, 2, 3, 5, 8};

    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        world_run((struct world){sizes[i], .body = straggle_in_turn});
}

/* Every subset there is, so that they overlap in every way. Each member lists them from itself on. */
static void meet_in_every_subset(struct rank *rank)
{
    for (uint32_t turn = 1; turn < 2U << rank->ranks; turn++) {
        uint32_t members[WORLD_MAX];
        size_t count = 0;

        if (!(turn & 1U << rank->number))
            continue;
        for (uint32_t step = 0; step < rank->ranks; step++)
            if (turn & 1U << (rank->number + step) % rank->ranks)
                members[count++] = (rank->number + step) % rank->ranks;
        rank->board->marks[rank->number] = turn;
        OK(peal_group_barrier(rank->group, members, count, PATIENCE_NS));
        for (size_t i = 0; i < count; i++)
            CHECK(rank->board->marks[members[i]] >= turn);
    }
    OK(peal_group_barrier(rank->group, rank->number ? NULL : (uint32_t[]){4, 2, 0, 1, 3},
                          rank->number ? 0 : 5, PATIENCE_NS));
}

Test(barrier, subsets_wait_only_for_their_members)
{
    world_run((struct world){5, .body = meet_in_every_subset});
}

static void wait_for_a_late_rank(struct rank *rank)
{
    const uint32_t late = 2;

    if (rank->number == late) {
        board_await(&rank->board->count, 2);
    } else {
        for (int i = 0; i < 3; i++)
            CHECK_REFUSED(peal_group_barrier(rank->group, NULL, 0, i * GLANCE_NS), ETIME, "call again");
        if (rank->number == 0)
            CHECK_EQ(peal_group_culprit(rank->group), late);
        OK(peal_group_barrier(rank->group, (uint32_t[]){0, 1}, 2, PATIENCE_NS));
        CHECK_EQ(peal_group_culprit(rank->group), -ENOENT);
        rank->board->count++;
    }

    /* The calls that timed out and these are one barrier, or the counts would differ from here on. */
    int result = -ETIME;
    AWAIT(result != -ETIME, result = peal_group_barrier(rank->group, NULL, 0, 0));
    CHECK_EQ(result, 0);
    straggle_in_turn(rank);
}

Test(barrier, one_that_timed_out_goes_on_and_holds_up_no_other)
{
    world_run((struct world){3, .body = wait_for_a_late_rank});
}

static void leave_and_stop_stepping(struct rank *rank)
{
    for (uint32_t epoch = 1; epoch <= BARRIERS; epoch++) {
        OK(peal_group_barrier(rank->group, NULL, 0, PATIENCE_NS));
        rank->board->count++;
        board_await(&rank->board->count, epoch * rank->ranks);
    }
}

Test(barrier, a_direct_rank_that_has_left_is_not_needed)
{
    world_run((struct world){3, .mode = MODE_DIRECT, .body = leave_and_stop_stepping});
}

static void jam_the_channels(struct rank *rank)
{
    const struct peal_channel next = peal_group_channel(rank->group, (rank->number + 1) % rank->ranks);
    int64_t ticket;

    while ((ticket = peal_send_copy(rank->queue, next, "x", 1, 0, 0)) > 0)
        continue;
    CHECK_EQ(ticket, -EAGAIN);
    straggle_in_turn(rank);
}

Test(barrier, a_full_queue_and_channels_without_credit_do_not_delay_it)
{
    world_run((struct world){3, .body = jam_the_channels});
}

static void gather_many_lengths(struct rank *rank)
{
    static const size_t lengths[] = {0, 1, 231, 232, 233, 464, 20000, 0, 8, 8, 8};
    uint8_t *all = malloc(rank->ranks * 20000);

    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        /* In place, as MPI allows. */
        uint8_t *mine = all + rank->number * lengths[i];
        pattern_fill(mine, lengths[i], 100 * i + rank->number);
        OK(peal_group_allgather(rank->group, mine, all, lengths[i], PATIENCE_NS));
        for (uint32_t other = 0; other < rank->ranks; other++)
            CHECK_PATTERN(all + other * lengths[i], lengths[i], 100 * i + other);
    }
    free(all);
}

Test(allgather, any_length_arrives_whole)
{
    world_run((struct world){1, .body = gather_many_lengths});
    world_run((struct world){5, .body = gather_many_lengths});
}

static void gather_late_and_unevenly(struct rank *rank)
{
    uint64_t all[3] = {0};

    if (rank->number == 2) {
        board_await(&rank->board->count, 2);
    } else {
        CHECK_REFUSED(peal_group_allgather(rank->group, &(uint64_t){rank->number + 1}, all, 8, GLANCE_NS),
                      ETIME, "waited for rank");
        CHECK_REFUSED(peal_group_allgather(rank->group, &(uint64_t){9}, all, 8, 0), EBUSY, "earlier");
        CHECK_FILLED(all, sizeof all, 0);
        OK(peal_group_barrier(rank->group, (uint32_t[]){0, 1}, 2, PATIENCE_NS));
        rank->board->count++;
    }
    OK(peal_group_allgather(rank->group, &(uint64_t){rank->number + 1}, all, 8, PATIENCE_NS));
    CHECK(all[0] == 1 && all[1] == 2 && all[2] == 3);

    CHECK_REFUSED(peal_group_allgather(rank->group, all, all, rank->number == 1 ? 4 : 8, PATIENCE_NS),
                  EMSGSIZE, rank->number == 1 ? "rank 0 gave" : "rank 1 gave");
    gather_many_lengths(rank);
}

Test(allgather, goes_on_after_a_timeout_and_after_lengths_that_differ)
{
    world_run((struct world){3, .body = gather_late_and_unevenly});
}

static void share_with_one_owner(struct rank *rank)
{
    struct peal_region region = {0};
    struct peal_remote remotes[3];
    void *counter = NULL;

    if (rank->number == 1)
        OK(peal_alloc(rank->runtime, sizeof(uint64_t), PEAL_REMOTE_ATOMIC, &counter, &region));
    OK(peal_group_share(rank->group, region, remotes, PATIENCE_NS));
    CHECK(remotes[0].id == 0 && remotes[2].id == 0 && !remotes[1].id == (rank->number == 1));
    if (!counter)
        OK(peal_wait(rank->queue, OK(peal_fetch_add(rank->queue, remotes[1], 0, rank->number + 5, 0, 0)),
                     NULL, PATIENCE_NS));
    OK(peal_group_barrier(rank->group, NULL, 0, PATIENCE_NS));
    if (counter)
        CHECK_EQ(*(uint64_t *)counter, 5 + 7);
}

Test(share, a_rank_may_offer_nothing)
{
    world_run((struct world){3, .body = share_with_one_owner});
}

static void make_bad_calls(struct rank *rank)
{
    struct peal_group *group = rank->group;
    const uint32_t own = rank->number;
    struct peal_remote remotes[2];
    struct peal_region private;
    void *memory;

    OK(peal_alloc(rank->runtime, 64, 0, &memory, &private));
    CHECK_REFUSED(peal_group_barrier(NULL, NULL, 0, 0), EINVAL, "NULL");
    CHECK_REFUSED(peal_group_barrier(group, NULL, 2, 0), EINVAL, "NULL");
    CHECK_REFUSED(peal_group_barrier(group, &own, 0, 0), EINVAL, "not a member");
    CHECK_REFUSED(peal_group_barrier(group, (uint32_t[]){1 - own}, 1, 0), EINVAL, "not a member");
    CHECK_REFUSED(peal_group_barrier(group, (uint32_t[]){own, own}, 2, 0), EINVAL, "twice");
    CHECK_REFUSED(peal_group_barrier(group, (uint32_t[]){own, 2}, 2, 0), EINVAL, "rank 2");
    CHECK_REFUSED(peal_group_barrier(group, (uint32_t[]){0, 1, 1}, 3, 0), EINVAL, "3 members");
    CHECK_REFUSED(peal_group_allgather(group, NULL, memory, 1, 0), EINVAL, "NULL");
    CHECK_REFUSED(peal_group_allgather(group, memory, memory, PEAL_ALLGATHER_MAX + 1, 0), EINVAL, "at most");
    CHECK_REFUSED(peal_group_share(group, private, NULL, 0), EINVAL, "NULL");
    CHECK_REFUSED(peal_group_share(group, private, remotes, 0), EACCES, "remote");
    CHECK_REFUSED(peal_group_status(group, 2), EINVAL, "rank is 2");
    if (own == 0)
        CHECK_REFUSED(peal_group_share(group, (struct peal_region){0}, remotes, PATIENCE_NS), EBADMSG,
                      "rank 1");
    else
        CHECK_REFUSED(peal_group_allgather(group, memory, memory, 16, PATIENCE_NS), EMSGSIZE, "rank 0");
    gather_many_lengths(rank);
    straggle_in_turn(rank);
}

Test(collectives, a_bad_call_is_refused_and_the_group_goes_on)
{
    world_run((struct world){2, .body = make_bad_calls});
}
