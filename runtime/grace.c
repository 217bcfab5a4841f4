/* Asks the pollers, and starts the thread that waits for liburcu. */
#include "runtime/grace.h"

#include <stdlib.h>

#include "pollers/poller/queue_table.h"
#include "pollers/poller/thread.h"

enum {
    /* For the pollers to answer, before liburcu is asked, which interrupts every core of the process. */
    ANSWER_NS = 2000000,
};

/* The thread may outlive its runtime, so whichever is done with this last frees it. */
struct errand {
    _Atomic uint32_t holders;
};

static void let_go(struct errand *errand)
{
    if (atomic_fetch_sub(&errand->holders, 1) == 1)
        free(errand);
}

static void *wait_for_readers(void *errand)
{
    queue_table_synchronize();
    let_go(errand);
    return NULL;
}

void grace_begin(struct grace *grace, struct poller_set *set)
{
    grace->began_ns = clock_now_ns();
    /* Every poller is asked every time, so the number is the same for all. */
    for (uint32_t i = 0; i < set->poller_count; i++)
        grace->sync = poller_ask_sync(&set->pollers[i]);
}

bool grace_is_over(const struct grace *grace, const struct poller_set *set)
{
    if (grace->errand && load_acquire(&grace->errand->holders) == 1)
        return true;
    for (uint32_t i = 0; i < set->poller_count; i++) {
        const struct poller *poller = &set->pollers[i];
        /* A direct poller changes hands under the lock. */
        const bool is_vacant = i >= set->first_direct && !load_relaxed(&poller->owner);
        /* Pairs with SYNC in poller.c. */
        if (!is_vacant && load_acquire(&poller->syncs_done) < grace->sync)
            return false;
    }
    return true;
}

void grace_hasten(struct grace *grace)
{
    const bool is_due = !grace->errand && clock_now_ns() - grace->began_ns >= ANSWER_NS;
    struct errand *errand = is_due && queue_table_can_synchronize() ? malloc(sizeof *errand) : NULL;
    pthread_t thread;

    if (!errand)
        return;
    atomic_init(&errand->holders, 2);
    if (thread_start(&thread, "peal-grace", NULL, wait_for_readers, errand) < 0) {
        free(errand);
        return;
    }
    pthread_detach(thread);
    grace->errand = errand;
}

void grace_end(struct grace *grace)
{
    if (grace->errand)
        let_go(grace->errand);
    *grace = (struct grace){0};
}
