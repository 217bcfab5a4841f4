/* Runs calls on the smallest stack that the library allows. On the calling thread. */
#pragma once

#include "tests/support/check.h"

#include <sys/mman.h>
#include <ucontext.h>

enum {
    STACK_BYTES = 16 << 10,
    CALLER_BYTES = 1 << 10, /* of those, left for the application's own frames */
    GUARD_BYTES = 1 << 20,  /* more than any frame could jump */
};

static inline void on_a_fibre(void (*calls)(void))
{
    uint8_t *guard = mmap(NULL, GUARD_BYTES + STACK_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ucontext_t fibre, thread;

    CHECK(guard != MAP_FAILED && mprotect(guard + GUARD_BYTES, STACK_BYTES, PROT_READ | PROT_WRITE) == 0);
    CHECK_EQ(getcontext(&fibre), 0);
    fibre.uc_stack = (stack_t){.ss_sp = guard + GUARD_BYTES, .ss_size = STACK_BYTES - CALLER_BYTES};
    fibre.uc_link = &thread;
    makecontext(&fibre, calls, 0);
    CHECK_EQ(swapcontext(&thread, &fibre), 0);
    munmap(guard, GUARD_BYTES + STACK_BYTES);
}
