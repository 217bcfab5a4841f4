/*
 * The sleep flag over several sleeps. The kernel's count of signals is an atomic here, so that the checker
 * also orders each signal against the sleeper's clearing of the last.
 */
#include "ring/wake.h"
#include "tests/stress/ordering/model/model.h"

static _Atomic uint32_t asleep, signals, work[2];
static uint32_t work_found;

static void publish(int index)
{
    store_release(&work[index], 1);
    if (sleep_flag_claim(&asleep))
        atomic_fetch_add(&signals, 1);
}

static void publish_first(void)
{
    publish(0);
}

static void publish_second(void)
{
    publish(1);
}

/* Ends when it sleeps with no signal waiting. */
static void work_and_sleep(void)
{
    for (;; sleep_flag_lower(&asleep)) {
        sleep_flag_raise(&asleep);

        const uint32_t before = work_found;
        for (uint32_t i = 0; i < 2; i++)
            if (!(work_found >> i & 1))
                work_found |= load_acquire(&work[i]) << i;
        if (work_found == 3 || (work_found == before && atomic_exchange(&signals, 0) == 0))
            return;
    }
}

static void check_work_wakes(void)
{
    CHECK(work_found == 3 || load_relaxed(&signals) > 0);
    model_outcome(work_found);
}

SCENARIO(wake_two_wakers_and_several_sleeps, .threads = {publish_first, publish_second, work_and_sleep},
         .finish = check_work_wakes, .outcomes = OUTCOMES(0, 3));
