/* Counts calls by their place, on any thread. */
#include "tests/faults/resources/inject.h"

#include "tests/support/check.h"

#include <errno.h>
#include <pthread.h>

enum {
    PLACES_MAX = 256
};

struct place {
    const void *caller;
    const char *call;
    uint32_t calls;  /* since arming */
    uint32_t failed; /* in this sweep */
};

_Thread_local enum side thread_side;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct place places[PLACES_MAX];
static size_t place_count;
static bool is_armed;
static bool is_lasting;
static int64_t relief_ns;
static pthread_t player;
static struct failure first;

void inject_start_sweep(void)
{
    pthread_mutex_lock(&lock);
    place_count = 0;
    pthread_mutex_unlock(&lock);
}

void inject_arm(bool lasting)
{
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < place_count; i++)
        places[i].calls = 0;
    first = (struct failure){0};
    player = pthread_self();
    is_armed = true;
    is_lasting = lasting;
    pthread_mutex_unlock(&lock);
}

struct failure inject_disarm(void)
{
    pthread_mutex_lock(&lock);
    is_armed = false;
    const struct failure failure = first;
    pthread_mutex_unlock(&lock);
    return failure;
}

uintptr_t inject_place(const void *caller)
{
    extern const char program_start[] __asm__("__executable_start");

    return (uintptr_t)caller - 1 - (uintptr_t)program_start;
}

static struct place *place_of(const char *call, const void *caller)
{
    for (size_t i = 0; i < place_count; i++)
        if (places[i].caller == caller && places[i].call == call)
            return &places[i];
    CHECK(place_count < PLACES_MAX);
    places[place_count] = (struct place){.caller = caller, .call = call};
    return &places[place_count++];
}

static bool decide(const char *call, int error, const void *caller)
{
    /* A shortage has to end by itself, since a listener rightly waits one out. */
    if (first.call)
        return is_lasting && test_now_ns() < relief_ns;

    struct place *place = place_of(call, caller);
    if (++place->calls <= place->failed)
        return false;
    place->failed++;
    first = (struct failure){call,  inject_place(caller), place->calls,
                             error, thread_side,          !pthread_equal(player, pthread_self())};
    relief_ns = test_now_ns() + GLANCE_NS;
    return true;
}

bool inject_strikes(const char *call, int error, const void *caller)
{
    pthread_mutex_lock(&lock);
    const bool strikes = is_armed && thread_side != SPARED && decide(call, error, caller);
    pthread_mutex_unlock(&lock);
    if (strikes)
        errno = error;
    return strikes;
}
