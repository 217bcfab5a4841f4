/*
 * Chooses the call that fails. A failure point is the nth call from one place in the library, so a sweep
 * reaches every point however the threads interleave.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Whom a thread works for. A new thread takes its creator's side. */
enum side {
    OURS,
    PEERS,
    SPARED, /* its calls never fail */
};

extern _Thread_local enum side thread_side;

struct failure {
    const char *call; /* NULL if there was none */
    uintptr_t place;  /* in the program's file, as addr2line takes it */
    uint32_t nth;
    int error;
    enum side side;
    bool in_background; /* on another thread than the one that armed it */
};

/* Forgets which points have failed. */
void inject_start_sweep(void);
/* Fails the next point that has not had its turn; and if `lasting`, every call for a while after that. */
void inject_arm(bool lasting);
/* Gives the first failure since arming. */
struct failure inject_disarm(void);

/* Says whether a wrapped call is to fail, and then sets errno. */
bool inject_strikes(const char *call, int error, const void *caller);
uintptr_t inject_place(const void *caller);

#define CALLER __builtin_return_address(0)

/* Begins the definition of what the linker puts in the place of `name`. */
#define WRAP(type, name, parameters) \
    type __real_##name parameters;   \
    type __wrap_##name parameters;   \
    type __wrap_##name parameters

/* Wraps a call that gives `failed`, and sets errno, when it fails. */
#define FAILS(type, name, error, failed, parameters, arguments)                           \
    WRAP(type, name, parameters)                                                          \
    {                                                                                     \
        return inject_strikes(#name, error, CALLER) ? (failed) : __real_##name arguments; \
    }
