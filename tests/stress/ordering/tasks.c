/* Tasks: another thread starts and stops them, while their poller makes passes. */
#include "tests/stress/ordering/parties.h"

static struct peal_task first;
static int calls[2];
static int stop_result = 1;

static int count_call(struct peal_queue *local, void *context)
{
    (void)local;
    return ++*(int *)context;
}

static int start(uint32_t flags, int *context, struct peal_task *task)
{
    return peal_task_start(
        a.end.runtime, PEAL_TASK_OPTIONS(.flags = flags, .function = count_call, .context = context), task);
}

static void open_with_slots(uint32_t count)
{
    parties_open(false, PAIR_OPTIONS(.config.max_tasks = count));
    parties_hold_still();
}

static void step(void)
{
    OK(peal_reap(a.end.queue, NULL, 0, 0));
}

/* Once the task is done with its context, this thread uses that. */
static void stop_first(void)
{
    stop_result = peal_task_stop(a.end.runtime, first, 0);
    if (stop_result != -ETIME)
        calls[0] += 10;
}

static void open_with_two_in_every_pass(void)
{
    open_with_slots(2);
    OK(start(PEAL_EVERY_PASS, &calls[0], &first));
    OK(start(PEAL_EVERY_PASS, &calls[1], NULL));
    peal_flush(a.end.queue);
}

static void check_stopped(void)
{
    const int before = calls[0];

    step();
    CHECK_EQ(calls[0], before);
    CHECK_EQ(calls[1], 2);
    model_outcome(stop_result == -ETIME ? 2 : (unsigned)calls[0] - 10);
}

SCENARIO(task_is_stopped_only_between_its_calls, .set_up = open_with_two_in_every_pass,
         .threads = {step, stop_first}, .finish = check_stopped, .outcomes = OUTCOMES(0, 2));

static void open_with_one_call(void)
{
    open_with_slots(1);
    OK(start(0, &calls[0], &first));
}

static void check_called_or_cancelled(void)
{
    step();
    CHECK_EQ(calls[0], stop_result == 0 ? 10 : stop_result == -ETIME ? 1 : 11);
    model_outcome(stop_result == -ETIME ? 2 : stop_result == -ESTALE);
}

SCENARIO(task_is_either_called_or_cancelled, .set_up = open_with_one_call, .threads = {step, stop_first},
         .finish = check_called_or_cancelled, .outcomes = OUTCOMES(0, 2));

static int started;

static void start_second(void)
{
    started += start(0, &calls[1], NULL) == 0;
}

static void check_both_called(void)
{
    step();
    CHECK(calls[0] == 1 && calls[1] == started);
    model_outcome((unsigned)started);
}

SCENARIO(task_slots_are_reused, .set_up = open_with_one_call, .threads = {step, start_second},
         .finish = check_both_called, .outcomes = OUTCOMES(0, 1));

static void open_with_no_table(void)
{
    open_with_slots(1);
}

static void stop_a_stranger(void)
{
    CHECK_EQ(peal_task_stop(a.end.runtime, (struct peal_task){2}, 0), -ESTALE);
}

static void check_second_called(void)
{
    step();
    CHECK_EQ(calls[1], 1);
}

SCENARIO(task_table_is_made_while_others_look, .set_up = open_with_no_table,
         .threads = {start_second, stop_a_stranger}, .finish = check_second_called);
