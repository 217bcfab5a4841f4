/* The scheduler. It runs on whichever fiber is giving way. */
#undef _FORTIFY_SOURCE /* its longjmp() refuses to change stacks */
#include "tests/stress/simulation/machine/fibers.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include "tests/stress/simulation/machine/chance.h"

enum {
    STACK_BYTES = 1 << 20,
    LONGEST_TICK_NS = 1000000,
    FAIR_AFTER_TICKS = 200, /* without progress; long ticks must not starve a heartbeat */
};

/*
 * NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): present only under AddressSanitizer.
 */
__attribute__((weak)) void __sanitizer_start_switch_fiber(void **saved, const void *stack, size_t bytes);
__attribute__((weak)) void __sanitizer_finish_switch_fiber(void *saved, const void **stack, size_t *bytes);
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

bool is_tracing;
struct schedule schedule;
struct fiber fibers[FIBERS_MAX], *running = fibers;
uint32_t fiber_count;
int64_t clock_ns = CLOCK_START_NS, progress_ns = CLOCK_START_NS;
uint64_t switches;
static uint32_t slice_left;

static void begin(void)
{
    if (__sanitizer_finish_switch_fiber)
        __sanitizer_finish_switch_fiber(NULL, NULL, NULL);
    running->run(running->argument);
    running->done = true;
    fiber_yield();
}

/* A context is used only to get on to a new stack: switching by one costs a system call. */
static _Noreturn void enter(struct fiber *fiber, void **saved)
{
    static ucontext_t context;

    running = fiber;
    if (__sanitizer_start_switch_fiber)
        __sanitizer_start_switch_fiber(saved, fiber->stack, STACK_BYTES);
    if (fiber->started)
        _longjmp(fiber->context, 1);
    fiber->started = true;
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = running->stack, .ss_size = STACK_BYTES};
    makecontext(&context, begin, 0);
    setcontext(&context);
    fail("simulator: cannot start a fiber");
}

static void switch_to(struct fiber *fiber)
{
    static void *saved[FIBERS_MAX];
    const int saved_errno = errno;

    if (_setjmp(running->context) == 0)
        enter(fiber, &saved[running - fibers]);
    if (__sanitizer_finish_switch_fiber)
        __sanitizer_finish_switch_fiber(saved[running - fibers], NULL, NULL);
    errno = saved_errno;
}

struct fiber *fiber_spawn(const char *name, void *(*run)(void *argument), void *argument)
{
    void *stack =
        mmap(NULL, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    struct fiber *fiber = fibers;

    while (fiber < fibers + fiber_count && !fiber->joined)
        fiber++;
    fiber_count += fiber == fibers + fiber_count;
    REQUIRE(stack != MAP_FAILED && fiber_count <= FIBERS_MAX, "simulator: no room for a fiber");
    *fiber = (struct fiber){.process = running->process,
                            .weight = ONE_OF(1, 4, 4, 16),
                            .run = run,
                            .argument = argument,
                            .stack = stack};
    snprintf(fiber->name, sizeof fiber->name, "%s", name);
    return fiber;
}

void fibers_start(const char *name, void *(*run)(void *argument))
{
    running->process = NO_PROCESS;
    enter(fiber_spawn(name, run, NULL), NULL);
}

static bool can_run(const struct fiber *fiber)
{
    return !fiber->done && !fiber->frozen && fiber->wake_ns <= clock_ns;
}

static struct fiber *next_in_turn(void)
{
    for (uint32_t i = 1; i <= fiber_count; i++) {
        struct fiber *fiber = &fibers[((uint32_t)(running - fibers) + i) % fiber_count];
        if (can_run(fiber))
            return fiber;
    }
    return NULL;
}

static struct fiber *next_by_chance(void)
{
    uint32_t total = 0;

    for (uint32_t i = 0; i < fiber_count; i++)
        total += can_run(&fibers[i]) ? fibers[i].weight : 0;
    for (uint32_t i = 0, lot = below(total); i < fiber_count; i++) {
        const uint32_t weight = can_run(&fibers[i]) ? fibers[i].weight : 0;
        if (lot < weight)
            return &fibers[i];
        lot -= weight;
    }
    return NULL;
}

void fiber_yield(void)
{
    struct fiber *next = NULL;

    if (running->is_progress)
        note_progress();
    while (!next) {
        const int64_t calm_ns = clock_ns - progress_ns;
        clock_ns += MIN(schedule.tick_ns + calm_ns / 64, LONGEST_TICK_NS >> schedule.calm_halvings);
        next = calm_ns > FAIR_AFTER_TICKS * schedule.tick_ns ? next_in_turn() : next_by_chance();
    }
    switches++;
    trace_mix((uint64_t)clock_ns * FIBERS_MAX + (uint64_t)(next - fibers));
    slice_left = below(schedule.slice);
    if (next != running)
        switch_to(next);
}

void fiber_may_preempt(void)
{
    /* The library takes a lock in fork(), before there is a schedule. */
    if (schedule.slice > 0 && slice_left-- == 0)
        fiber_yield();
}

void fiber_sleep(int64_t duration_ns)
{
    running->wake_ns = clock_ns + duration_ns;
    fiber_yield();
}

void note_progress(void)
{
    progress_ns = clock_ns;
}

__attribute__((format(printf, 2, 0))) static void print(const char *prefix, const char *format,
                                                        va_list arguments)
{
    printf("%12" PRId64 " ns  %d/%-14s %s", clock_ns - CLOCK_START_NS, running->process, running->name,
           prefix);
    vprintf(format, arguments);
    putchar('\n');
    fflush(stdout);
}

void trace_line(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    print("", format, arguments);
    va_end(arguments);
}

void fail(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    print("FAILED ", format, arguments);
    va_end(arguments);
    _exit(1);
}
