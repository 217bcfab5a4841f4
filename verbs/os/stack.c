/* Lends a stack to the calling thread. */
#include "verbs/os/stack.h"

#include <sys/mman.h>
#include <ucontext.h>

#include "verbs/base/error.h"
#include "verbs/os/pages.h"

enum {
    GUARD_BYTES = 64 << 10, /* a whole number of pages on every host */
    STACK_BYTES = 256 << 10,
};

/* At the top of the lent stack, since the caller's has little room. */
struct call {
    int (*function)(void *argument);
    void *argument;
    int result;
    int saved_errno;
    volatile bool has_run;
    ucontext_t caller, callee;
};

static void run(struct call *call)
{
    call->result = call->function(call->argument);
    call->saved_errno = errno;
    call->has_run = true;
}

/* As swapcontext(), at which an application's AddressSanitizer would print a warning. */
static OUT_OF_LINE void switch_and_return(struct call *call)
{
    getcontext(&call->caller);
    if (!call->has_run)
        setcontext(&call->callee);
}

int on_large_stack(int (*function)(void *argument), void *argument)
{
    const size_t length = GUARD_BYTES + STACK_BYTES + sizeof(struct call);
    uint8_t *mapping = pages_reserve(length, "a stack");

    if (!mapping) {
        errno = ENOMEM;
        return -ENOMEM;
    }
    (void)mprotect(mapping, GUARD_BYTES, PROT_NONE);
    /* A name service may fork a helper, which then starts on this stack. */
    (void)madvise(mapping, length, MADV_KEEPONFORK);

    struct call *call = (void *)(mapping + GUARD_BYTES + STACK_BYTES);
    call->function = function;
    call->argument = argument;
    getcontext(&call->callee);
    call->callee.uc_stack = (stack_t){.ss_sp = mapping + GUARD_BYTES, .ss_size = STACK_BYTES};
    call->callee.uc_link = &call->caller;
    /* glibc passes whole pointers on 64-bit hosts. */
    makecontext(&call->callee, (void (*)(void))run, 1, call);
    switch_and_return(call);

    const int result = call->result;
    const int saved_errno = call->saved_errno;
    pages_free(mapping, length);
    errno = saved_errno;
    return result;
}
