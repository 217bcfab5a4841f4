/* Asks the pollers, and looks at the read sections of those that do not answer. */
#include "runtime/control/grace.h"

#include "pollers/poller/queue_table.h"
#include "verbs/base/thread.h"

enum {
    /* For the pollers to answer, before every core of the process is interrupted. */
    ANSWER_NS = 2000000,
};

void grace_begin(struct grace *grace, struct poller_set *set)
{
    grace->began_ns = clock_now_ns();
    /* Every poller is asked every time, so the number is the same for all. */
    for (uint32_t i = 0; i < set->poller_count; i++)
        grace->sync = poller_ask_sync(&set->pollers[i]);
}

static bool have_all_left(const struct grace *grace, const struct poller_set *set, bool has_interrupted)
{
    for (uint32_t i = 0; i < set->poller_count; i++) {
        const struct poller *poller = &set->pollers[i];
        /* A direct poller changes hands under the lock. */
        const bool is_vacant = i >= set->first_direct && !load_relaxed(&poller->owner);
        /* Pairs with SYNC in poller.c. */
        const bool has_answered = is_vacant || load_acquire(&poller->syncs_done) >= grace->sync;
        if (!has_answered && (!has_interrupted || queue_table_is_entered(poller)))
            return false;
    }
    return true;
}

/* The first interruption shows who has entered. The second completes the accesses of those who have left. */
bool grace_is_over(const struct grace *grace, const struct poller_set *set)
{
    return have_all_left(grace, set, false) ||
           (clock_now_ns() - grace->began_ns >= ANSWER_NS && interrupt_everyone() &&
            have_all_left(grace, set, true) && interrupt_everyone());
}
