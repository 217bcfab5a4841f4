/*
 * The dissemination barrier, on the calling thread. In round k a member signals the one 2^k places after it,
 * and waits for the one 2^k places before. After ceil(log2 n) rounds it has heard, through others, from all.
 */
#include <stdlib.h>

#include "ring/base/cancel.h"
#include "runtime/group/collective.h"
#include "runtime/group/digest.h"
#include "verbs/base/error.h"

static int compare_ranks(const void *one, const void *other)
{
    const uint32_t left = *(const uint32_t *)one, right = *(const uint32_t *)other;

    return (left > right) - (left < right);
}

static const uint32_t *own_place(const struct collective *barrier)
{
    return bsearch(&barrier->group->rank, barrier->members, barrier->count, sizeof *barrier->members,
                   compare_ranks);
}

static uint32_t advance(const struct collective *barrier)
{
    struct series *series = barrier->series;
    const uint32_t count = barrier->count;
    const uint32_t place = (uint32_t)(own_place(barrier) - barrier->members);

    for (uint32_t round = 0, distance = 1; distance < count; round++, distance *= 2) {
        if (series->rounds_sent == round) {
            const uint32_t next = barrier->members[(place + distance) % count];
            const struct signal signal = {.kind = SIGNAL_ROUND, .index = (uint16_t)round};
            if (!signal_send(barrier->group, series, next, signal, NULL, 0))
                return next;
            series->rounds_sent++;
        }
        if (series->heard[round] < series->epoch)
            return barrier->members[(place + count - distance) % count];
    }
    return NO_RANK;
}

static int choose_members(struct collective *barrier, const uint32_t *members, size_t count)
{
    const struct peal_group *group = barrier->group;
    uint32_t *sorted = group->subset;

    if (count > group->ranks)
        return refuse(EINVAL, "the barrier has %zu members, and its group only %u", count, group->ranks);
    memcpy(sorted, members, count * sizeof *sorted);
    qsort(sorted, count, sizeof *sorted, compare_ranks);
    for (size_t i = 0; i < count; i++) {
        if (sorted[i] >= group->ranks)
            return refuse(EINVAL, "the barrier names rank %u, and the group's last is %u", sorted[i],
                          group->ranks - 1);
        if (i > 0 && sorted[i] == sorted[i - 1])
            return refuse(EINVAL, "the barrier names rank %u twice", sorted[i]);
    }
    barrier->members = sorted;
    barrier->count = (uint32_t)count;
    return own_place(barrier) ? 0 : refuse(EINVAL, "rank %u is not a member of its own barrier", group->rank);
}

/* Odd, and so never the all-gathers' key. */
static uint64_t key_of(const struct collective *barrier)
{
    uint64_t digest = DIGEST_START;

    for (uint32_t i = 0; barrier->count < barrier->group->ranks && i < barrier->count; i++)
        digest = digest_number(digest, barrier->members[i]);
    return digest | 1;
}

int peal_group_barrier(struct peal_group *group, const uint32_t *members, size_t count, int64_t timeout_ns)
{
    PUT_OFF_CANCELLATION();
    int result = group_enter(group);

    if (result < 0)
        return result;

    struct collective barrier = {"barrier", group, NULL, group->everyone, group->ranks, advance};
    if (!members && count > 0)
        return refuse(EINVAL, "the barrier's %zu members are NULL; for all ranks, give a count of 0", count);
    if (members && (result = choose_members(&barrier, members, count)) < 0)
        return result;
    barrier.series = series_find(group, key_of(&barrier));
    return barrier.series ? collective_run(&barrier, timeout_ns) : -ENOMEM;
}
