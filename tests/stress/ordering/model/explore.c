/*
 * The search: depth first over the choices that weak.c asks for, replaying each execution from its start.
 *
 * It never chooses which thread runs. A store can only add to what others may read, so a thread runs until
 * one of its loads chooses to wait for a store that is yet to come. Each execution is thus met once, and not
 * once for each interleaving.
 */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <ucontext.h>

#include "tests/stress/ordering/model/checker.h"

enum {
    STACK_BYTES = 256 << 10,
    CHOICES_MAX = 4096,
    EXECUTIONS_MAX = 5000000,
};

struct thread {
    ucontext_t context;
    void (*body)(void); /* NULL once it has ended */
    const uint32_t *awaited;
    uint32_t awaited_was;
};

_Thread_local int running = NO_THREAD;

static _Alignas(64) uint8_t stacks[THREAD_SLOTS][STACK_BYTES];
static struct thread threads[THREAD_SLOTS];
static ucontext_t scheduler;
static struct verdict verdict;
static bool is_dropped;
static bool is_incomplete;
static time_t seconds;

static struct {
    uint32_t taken;
    uint32_t count;
} choices[CHOICES_MAX];
static uint32_t choices_made;
static uint32_t choices_known;

void out_of(const char *what)
{
    fprintf(stderr, "the checker has run out of %s: make the scenario smaller\n", what);
    exit(2);
}

bool is_on_a_stack(const void *address)
{
    return (uintptr_t)address - (uintptr_t)stacks < sizeof stacks;
}

uint32_t choose(uint32_t count)
{
    if (count == 1)
        return 0;
    if (choices_made == CHOICES_MAX)
        out_of("room for choices");
    if (choices_made == choices_known) {
        choices[choices_known].taken = 0;
        choices[choices_known++].count = count;
    } else if (choices[choices_made].count != count) {
        fprintf(stderr, "an execution did not replay: something that it changed was not undone\n");
        exit(2);
    }
    return choices[choices_made++].taken;
}

static bool backtrack(void)
{
    while (choices_known > 0 && ++choices[choices_known - 1].taken == choices[choices_known - 1].count)
        choices_known--;
    return choices_known > 0;
}

void search_again(void)
{
    is_incomplete = true;
}

uint32_t others_alive(void)
{
    uint32_t alive = 0;

    for (int i = 0; i < THREADS_MAX; i++)
        alive |= (uint32_t)(i != running && threads[i].body) << i;
    return alive;
}

void await_change(const uint32_t *count)
{
    struct thread *thread = &threads[running];

    thread->awaited = count;
    thread->awaited_was = *count;
    swapcontext(&thread->context, &scheduler);
}

void drop_execution(void)
{
    is_dropped = true;
    setcontext(&scheduler);
    abort();
}

static void fail_execution(const char *text)
{
    if (running == NO_THREAD)
        return;
    snprintf(verdict.failure, sizeof verdict.failure, "%s", text);
    drop_execution();
}

void model_outcome(unsigned number)
{
    verdict.outcomes |= OUTCOME(number);
}

int model_clock_gettime(clockid_t clock, struct timespec *now);

/* Instrumented code has this clock, by which every wait times out at its second look. */
int model_clock_gettime(clockid_t clock, struct timespec *now)
{
    if (running == NO_THREAD)
        return clock_gettime(clock, now);
    *now = (struct timespec){.tv_sec = ++seconds};
    return 0;
}

static void run_body(void)
{
    threads[running].body();
    threads[running].body = NULL;
}

static void start(int index, void (*body)(void))
{
    struct thread *thread = &threads[index];

    thread->body = body;
    thread->awaited = NULL;
    if (!body)
        return;
    if (!thread->context.uc_link)
        getcontext(&thread->context);
    thread->context.uc_stack = (stack_t){.ss_sp = stacks[index], .ss_size = STACK_BYTES};
    thread->context.uc_link = &scheduler;
    makecontext(&thread->context, run_body, 0);
}

static bool can_run(const struct thread *thread)
{
    return thread->body && (!thread->awaited || *thread->awaited != thread->awaited_was);
}

/* Returns whether they all came to their end. */
static bool run_threads(void)
{
    for (int next = 0; next < THREAD_SLOTS && !is_dropped;) {
        if (!can_run(&threads[next])) {
            next++;
            continue;
        }
        running = next;
        swapcontext(&scheduler, &threads[next].context);
        running = NO_THREAD;
        next = 0;
    }
    return !is_dropped && !others_alive();
}

static void execute(const struct scenario *scenario)
{
    choices_made = 0;
    is_dropped = false;
    seconds = 0;
    weak_begin_execution();
    trace_clear();
    for (int i = 0; i < THREAD_SLOTS; i++)
        start(i, i < THREADS_MAX ? scenario->threads[i] : NULL);
    if (run_threads()) {
        weak_join_all();
        start(FINISHER, scenario->finish);
        verdict.executions += run_threads();
    }
    plain_undo();
    if (scenario->tidy)
        scenario->tidy();
}

struct verdict explore(const struct scenario *scenario)
{
    check_reporter = fail_execution;
    plain_find_aliases();
    do {
        uint32_t left = EXECUTIONS_MAX;
        verdict = (struct verdict){0};
        is_incomplete = false;
        choices_known = 0;
        do {
            if (left-- == 0)
                out_of("time");
            execute(scenario);
        } while (!verdict.failure[0] && !is_incomplete && backtrack());
    } while (!verdict.failure[0] && is_incomplete);
    return verdict;
}
