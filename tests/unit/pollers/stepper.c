/* With the trap flag set, the CPU raises SIGTRAP after each instruction, except inside signal handlers. */
#include "tests/unit/pollers/stepper.h"

#include <signal.h>
#include <ucontext.h>

#include "tests/support/suite.h"

static volatile uint64_t executed, limit;
static volatile bool stepping;
static void (*volatile pending)(void);

#ifdef __x86_64__
enum {
    TRAP_FLAG = 1 << 8,
};

static void on_trap(int number, siginfo_t *info, void *context)
{
    greg_t *flags = &((ucontext_t *)context)->uc_mcontext.gregs[REG_EFL];

    (void)number, (void)info;
    if (stepping && executed++ == limit) {
        const int saved_errno = errno;
        pending();
        pending = NULL;
        stepping = false;
        errno = saved_errno;
    }
    *flags = stepping ? *flags | TRAP_FLAG : *flags & ~TRAP_FLAG;
}

static void step_through(void (*run)(void))
{
    CHECK_EQ(sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_trap, .sa_flags = SA_SIGINFO}, NULL),
             0);
    executed = 0;
    stepping = true;
    __asm__ volatile("int3" ::: "memory");
    run();
    stepping = false;
}
#else
static void step_through(void (*run)(void))
{
    (void)run;
    cr_skip_test("a thread can single-step itself only on x86-64");
}
#endif

uint64_t count_instructions(void (*run)(void))
{
    limit = UINT64_MAX;
    step_through(run);
    return executed;
}

bool interrupt_after(uint64_t instructions, void (*run)(void), void (*interruption)(void))
{
    limit = instructions;
    pending = interruption;
    step_through(run);
    if (!pending)
        return true;
    interruption();
    return false;
}
