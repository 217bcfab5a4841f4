/*
 * Runs a collective to its end, on the calling thread.
 *
 * A member that is gone may have done its part first, so its loss alone fails nothing. The collective fails
 * on a rank that still needs the lost member, and that rank tells all the others.
 */
#include "runtime/group/collective.h"

#include "ring/base/clock.h"
#include "runtime/control/state.h"
#include "verbs/base/error.h"

/* Ranks that need a dead member may never enter, and so never tell. The others wait this long for them. */
#define LOSS_WAIT_NS PEAL_SECOND

int group_enter(struct peal_group *group)
{
    const int result = group ? runtime_check_may_wait(group->runtime) : refuse(EINVAL, "the group is NULL");

    if (result == 0)
        group->culprit = NO_RANK;
    return result;
}

/* A rank that died says more than one that left, perhaps because of that death. */
static bool is_worse(const struct member *one, const struct member *other)
{
    const bool died = one->status != -ESHUTDOWN;

    return died == (other->status != -ESHUTDOWN) ? one->lost_ns < other->lost_ns : died;
}

static uint32_t worst_loss(const struct collective *collective)
{
    const struct member *members = collective->group->members;
    uint32_t worst = NO_RANK;

    for (uint32_t i = 0; collective->group->lost > 0 && i < collective->count; i++) {
        const uint32_t rank = collective->members[i];
        if (members[rank].status != 0 && (worst == NO_RANK || is_worse(&members[rank], &members[worst])))
            worst = rank;
    }
    return worst;
}

/* Breaks the series if a loss calls for that now. Returns when to look again. */
static int64_t judge_losses(const struct collective *collective, uint32_t awaited, int64_t deadline_ns)
{
    const struct member *members = collective->group->members;
    const uint32_t worst = worst_loss(collective);

    if (worst == NO_RANK)
        return deadline_ns;

    const bool died = members[worst].status != -ESHUTDOWN;
    if (died)
        deadline_ns = MIN(deadline_ns, members[worst].lost_ns + LOSS_WAIT_NS);
    if (members[awaited].status != 0 || (died && clock_now_ns() >= deadline_ns))
        series_break(collective->series, collective->series->epoch, worst, members[worst].status);
    return deadline_ns;
}

static int fail(const struct collective *collective)
{
    struct peal_group *group = collective->group;
    struct series *series = collective->series;
    const struct signal broken = {SIGNAL_BROKEN, (uint16_t)series->culprit,
                                  .value = (uint32_t)-series->cause};

    for (uint32_t i = 0; !series->has_told && i < collective->count; i++)
        if (collective->members[i] != group->rank)
            (void)signal_send(group, series, collective->members[i], broken, NULL, 0);
    series->has_told = true;
    signals_take_all(group, 0);
    group->culprit = series->culprit;
    return refuse(-series->cause, "the %s has lost rank %u: %s", collective->name, series->culprit,
                  peal_status_text(series->cause));
}

static int time_out(const struct collective *collective, uint32_t awaited)
{
    collective->group->culprit = awaited;
    if (awaited == NO_RANK)
        return refuse(ETIME, "the time ran out while the %s was sending; call again to go on",
                      collective->name);
    return refuse(ETIME, "the time ran out while the %s waited for rank %u; call again to go on",
                  collective->name, awaited);
}

static void enter(const struct collective *collective)
{
    struct series *series = collective->series;
    const uint32_t lost = worst_loss(collective);

    series->epoch++;
    series->inside = true;
    series->rounds_sent = 0;
    /* The member was lost before this rank entered, so it cannot have finished this epoch. */
    if (lost != NO_RANK)
        series_break(series, series->epoch, lost, collective->group->members[lost].status);
}

int collective_run(const struct collective *collective, int64_t timeout_ns)
{
    struct series *series = collective->series;
    const int64_t deadline_ns = deadline_after(timeout_ns);

    signals_take_all(collective->group, 0);
    if (!series->inside)
        enter(collective);
    for (bool is_late = false; !series_is_broken(series);) {
        const uint32_t awaited = collective->advance(collective);

        /* Once the caller has gone, nobody may be stepping the poller that has this rank's last signals. */
        if (awaited == NO_RANK && series->unfinished_sends == 0) {
            series->inside = false;
            return 0;
        }

        const int64_t until_ns =
            awaited == NO_RANK ? deadline_ns : judge_losses(collective, awaited, deadline_ns);
        const int64_t now_ns = clock_now_ns();
        if (series_is_broken(series))
            break;
        if (is_late) {
            (void)peal_reap(collective->group->queue, NULL, 0, 0);
            return time_out(collective, awaited);
        }
        is_late = now_ns >= deadline_ns;
        signals_take_all(collective->group, until_ns == NEVER ? PEAL_FOREVER : MAX(until_ns - now_ns, 0));
    }
    return fail(collective);
}
