/* What the library has taken and not given back. */
#pragma once

#include "tests/faults/resources/inject.h"

enum account {
    HELD_BLOCKS,  /* of the heap */
    HELD_OBJECTS, /* of libibverbs and librdmacm */
    HELD_MAPPED_BYTES,
    HELD_DESCRIPTORS,
    HELD_THREADS,
    ACCOUNTS
};

struct balance {
    int64_t of[ACCOUNTS];
};

extern const char *const account_names[ACCOUNTS];

/* Returns `thing`, which may be NULL. */
void *ledger_enter(enum account account, void *thing, const char *call, const void *caller);
/* What was never entered, such as a block that the C library allocated, is ignored. */
void ledger_strike(const void *thing);
void ledger_count_mapped(int64_t bytes);

/* Descriptors and threads are those of the whole process. */
struct balance ledger_balance(void);
/* Says on standard error where each block and object came from. */
void ledger_print(void);

/* Wraps a call that gives a pointer to something new, or NULL. */
#define MAKES(type, name, account, error, parameters, arguments)              \
    WRAP(type, name, parameters)                                              \
    {                                                                         \
        if (inject_strikes(#name, error, CALLER))                             \
            return NULL;                                                      \
        return ledger_enter(account, __real_##name arguments, #name, CALLER); \
    }
