/* Asks the pollers, and interrupts those that do not answer. Any thread but a poller's. */
#include "runtime/control/grace.h"

#include "pollers/poller/queue_table.h"
#include "verbs/os/thread.h"

struct grace grace_begin(struct poller_set *set)
{
    struct grace grace = {.began_ns = clock_now_ns()};

    /* Every poller is asked every time, so the number is the same for all. */
    for (uint32_t i = 0; i < set->poller_count; i++)
        grace.sync = poller_ask_sync(&set->pollers[i]);
    return grace;
}

/* With `outside_will_do`, a poller that is outside its queue table need not have answered. */
static bool have_all_passed(const struct poller_set *set, pthread_mutex_t *lock, uint64_t sync,
                            bool outside_will_do)
{
    bool passed = true;

    pthread_mutex_lock(lock);
    for (uint32_t i = 0; passed && i < set->poller_count; i++) {
        const struct poller *poller = &set->pollers[i];
        /* A direct poller changes hands under the lock, so its next thread will see the change. */
        const bool is_vacant = poller_is_direct(poller) && !load_relaxed(&poller->owner);
        /* Pairs with SYNC in poller.c. */
        passed = is_vacant || poller_is_mine(poller) || load_acquire(&poller->syncs_done) >= sync ||
                 (outside_will_do && !queue_table_is_entered(poller));
    }
    pthread_mutex_unlock(lock);
    return passed;
}

bool grace_is_over(const struct poller_set *set, pthread_mutex_t *lock, struct grace grace,
                   enum grace_goal goal)
{
    if (have_all_passed(set, lock, grace.sync, false))
        return true;
    if (clock_now_ns() - grace.began_ns < GRACE_ANSWER_NS || !membarrier_all_threads())
        return false;
    /* That interruption shows who is inside a table. The second completes the reads of those who have left.
     */
    return goal == GRACE_SEEN || (have_all_passed(set, lock, grace.sync, true) && membarrier_all_threads());
}
