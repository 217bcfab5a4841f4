/* Masked atomics on a CPU. Runs on the poller. */
#include "verbs/soft/masked.h"

#include <pthread.h>
#include <sched.h>
#include <string.h>

#ifdef __x86_64__
#define WITH_PAIR_SWAP __attribute__((target("cx16"), noinline))
#else
#define WITH_PAIR_SWAP
#endif

enum {
    STRIPES = 64,
    SPINS_PER_YIELD = 4096, /* the holder can be gone this long only if it has lost its core */
    SETTLING_SPINS = 4096,  /* far longer than a running thread takes from a flag's check to its atomic */
};

union pair {
    unsigned __int128 whole;
    uint64_t words[2];
};

/* The locks belong to the process, since several runtimes may register the same bytes. */
static struct {
    CACHE_ALIGNED _Atomic uint32_t in_use;
    struct {
        CACHE_ALIGNED _Atomic bool held;
    } stripes[STRIPES];
} locks;

/* A forked child has none of the threads that held the locks. */
static void release_all(void)
{
    for (size_t i = 0; i < STRIPES; i++)
        if (load_relaxed(&locks.stripes[i].held))
            store_relaxed(&locks.stripes[i].held, false);
}

__attribute__((constructor)) static void watch_forks(void)
{
    (void)pthread_atfork(NULL, NULL, release_all);
}

void masked_announce_wide(_Atomic uint32_t *flag)
{
    if (load_relaxed(flag))
        return;
    atomic_store(flag, 1);
    for (int i = 0; i < SETTLING_SPINS; i++)
        cpu_relax();
}

_Atomic bool *masked_lock(const uint8_t *target, uint64_t length)
{
    if (length == WIDE_ATOMIC_BYTES)
        masked_announce_wide(&locks.in_use);
    else if (likely(!load_relaxed(&locks.in_use)))
        return NULL;

    /* By the offset in the page, which is the same in every mapping of the bytes. */
    _Atomic bool *lock = &locks.stripes[(uintptr_t)target / WIDE_ATOMIC_BYTES % STRIPES].held;
    for (uint32_t spins = 1; load_relaxed(lock) || atomic_exchange_explicit(lock, true, memory_order_acquire);
         spins++)
        if (spins % SPINS_PER_YIELD == 0)
            sched_yield();
    return lock;
}

void masked_unlock(_Atomic bool *lock)
{
    /* Pairs with the exchange in masked_lock(). */
    if (lock)
        store_release(lock, false);
}

/* Add with the top bit of each field left out, so that no carry leaves it, and then put those bits back. */
static uint64_t add_fields(uint64_t value, uint64_t addend, uint64_t tops)
{
    return ((value & ~tops) + (addend & ~tops)) ^ ((value ^ addend) & tops);
}

static uint64_t updated(uint64_t value, bool add, const struct masked_operands *operands, uint32_t i)
{
    return add ? add_fields(value, operands->operand[i], operands->mask[i])
               : (value & ~operands->mask[i]) | (operands->operand[i] & operands->mask[i]);
}

/* Whether `count` words, of which values[0] is the target's word `first`, pass the comparison. */
static bool matches(const uint64_t *values, const struct masked_operands *operands, uint32_t first,
                    uint32_t count)
{
    for (uint32_t i = 0; i < count; i++)
        if ((values[i] ^ operands->expected[first + i]) & operands->compare_mask[first + i])
            return false;
    return true;
}

static uint64_t update_word(_Atomic uint64_t *word, bool add, const struct masked_operands *operands)
{
    uint64_t value = atomic_load(word);

    while ((add || matches(&value, operands, 0, 1)) &&
           !atomic_compare_exchange_weak(word, &value, updated(value, add, operands, 0)))
        continue;
    return value;
}

/* Returns what the pair held. C11's form of this is a call into libatomic, which may use a lock instead. */
static WITH_PAIR_SWAP unsigned __int128 swap_pair(union pair *pair, unsigned __int128 expected,
                                                  unsigned __int128 desired)
{
    return __sync_val_compare_and_swap(&pair->whole, expected, desired);
}

static unsigned __int128 read_pair(union pair *pair)
{
    return swap_pair(pair, 0, 0);
}

static unsigned __int128 updated_pair(union pair value, bool add, const struct masked_operands *operands,
                                      uint32_t first)
{
    for (uint32_t i = 0; i < 2; i++)
        value.words[i] = updated(value.words[i], add, operands, first + i);
    return value.whole;
}

/*
 * Updates one 16-byte half of a target, and returns whether it did. `held` comes in as an earlier reading of
 * the half, and goes out as what the half held when it was updated or found not to match.
 */
static bool update_half(union pair *halves, uint32_t half, bool add, const struct masked_operands *operands,
                        union pair *held)
{
    while (add || matches(held->words, operands, 2 * half, 2)) {
        const unsigned __int128 expected = held->whole;
        held->whole = swap_pair(&halves[half], expected, updated_pair(*held, add, operands, 2 * half));
        if (held->whole == expected)
            return true;
    }
    return false;
}

bool masked_apply(uint8_t *target, uint32_t words, bool add, const struct masked_operands *operands,
                  uint64_t *before)
{
    if (words == 1) {
        before[0] = update_word((_Atomic uint64_t *)(void *)target, add, operands);
        return true;
    }

    union pair *halves = (union pair *)(void *)target;
    const bool is_wide = words == MASKED_WORDS_MAX;
    union pair held[2] = {{read_pair(&halves[0])}, {is_wide ? read_pair(&halves[1]) : 0}};
    bool is_whole = true;

    if (!is_wide) {
        (void)update_half(halves, 0, add, operands, &held[0]);
    } else if ((add || matches(held[1].words, operands, 2, 2)) &&
               update_half(halves, 0, add, operands, &held[0]) &&
               !update_half(halves, 1, add, operands, &held[1])) {
        /* A writer without the lock has spoiled the comparison, so the first half is put back. */
        const unsigned __int128 written = updated_pair(held[0], add, operands, 0);
        is_whole = swap_pair(&halves[0], written, held[0].whole) == written;
    }
    memcpy(before, held, words * sizeof *before);
    return is_whole;
}
