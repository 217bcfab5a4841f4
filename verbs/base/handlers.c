/* Keeps a probe for each poller in the process. In a forked child, the parent's probes point at zeroes. */
#include "verbs/base/handlers.h"

#include <pthread.h>
#include <sched.h>

#include "verbs/base/error.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* for changing the list */
static _Atomic(struct handler_probe *) probes;
static _Atomic uint32_t probe_count;
/* Sequentially consistent, as the links are: a remover sees the reader, or the reader misses the probe. */
static _Atomic uint32_t readers;

static void lock_probes(void)
{
    pthread_mutex_lock(&lock);
}

static void unlock_probes(void)
{
    pthread_mutex_unlock(&lock);
}

static void restart_in_child(void)
{
    readers = 0;
    unlock_probes();
}

static __attribute__((constructor)) void watch_for_forks(void)
{
    (void)pthread_atfork(lock_probes, unlock_probes, restart_in_child);
}

void handler_probe_add(struct handler_probe *probe)
{
    lock_probes();
    probe->next = probes;
    probes = probe;
    probe_count++;
    unlock_probes();
}

void handler_probe_remove(struct handler_probe *probe)
{
    _Atomic(struct handler_probe *) *link = &probes;

    lock_probes();
    while (*link != probe)
        link = &(*link)->next;
    *link = probe->next;
    probe_count--;
    unlock_probes();
    while (readers > 0)
        sched_yield();
}

uint32_t handler_probe_count(void)
{
    return load_relaxed(&probe_count);
}

int check_outside_handler(void)
{
    const uintptr_t self = (uintptr_t)pthread_self();
    bool is_inside = false;

    readers++;
    for (const struct handler_probe *probe = probes; probe; probe = probe->next)
        is_inside |= load_relaxed(probe->thread) == self && *probe->is_handling;
    readers--;
    return is_inside
               ? refuse(EDEADLK, "a handler may not wait, or make a slow call: its poller would stand still")
               : 0;
}
