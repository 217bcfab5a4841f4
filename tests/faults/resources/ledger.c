/* Keeps the entries, for any thread. */
#include "tests/faults/resources/ledger.h"

#include "tests/support/check.h"
#include "tests/support/process/census.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>

enum {
    ENTRIES_MAX = 1024
};

struct entry {
    uintptr_t thing; /* inverted, so that the leak sanitizer does not take it for a reference */
    enum account account;
    const char *call;
    const void *caller;
};

const char *const account_names[ACCOUNTS] = {"heap blocks", "RDMA objects", "mapped bytes", "descriptors",
                                             "threads"};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct entry entries[ENTRIES_MAX];
static size_t entry_count;
static _Atomic int64_t mapped_bytes;

void *ledger_enter(enum account account, void *thing, const char *call, const void *caller)
{
    if (!thing)
        return NULL;
    pthread_mutex_lock(&lock);
    CHECK(entry_count < ENTRIES_MAX);
    entries[entry_count++] = (struct entry){~(uintptr_t)thing, account, call, caller};
    pthread_mutex_unlock(&lock);
    return thing;
}

void ledger_strike(const void *thing)
{
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < entry_count; i++) {
        if (entries[i].thing == ~(uintptr_t)thing) {
            entries[i] = entries[--entry_count];
            break;
        }
    }
    pthread_mutex_unlock(&lock);
}

void ledger_count_mapped(int64_t bytes)
{
    mapped_bytes += bytes;
}

struct balance ledger_balance(void)
{
    struct balance balance = {{[HELD_MAPPED_BYTES] = mapped_bytes,
                               [HELD_DESCRIPTORS] = census_descriptors(),
                               [HELD_THREADS] = census_threads()}};

    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < entry_count; i++)
        balance.of[entries[i].account]++;
    pthread_mutex_unlock(&lock);
    return balance;
}

void ledger_print(void)
{
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < entry_count; i++)
        fprintf(stderr, "held: %s at %#" PRIxPTR "\n", entries[i].call, inject_place(entries[i].caller));
    pthread_mutex_unlock(&lock);
}
