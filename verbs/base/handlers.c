/* Keeps a probe for each poller in the process. In a forked child, the parent's probes point at zeroes. */
#include "verbs/base/handlers.h"

#include <pthread.h>

#include "verbs/base/error.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list probes = {&probes, &probes};

static void lock_probes(void)
{
    pthread_mutex_lock(&lock);
}

static void unlock_probes(void)
{
    pthread_mutex_unlock(&lock);
}

static __attribute__((constructor)) void watch_for_forks(void)
{
    (void)pthread_atfork(lock_probes, unlock_probes, unlock_probes);
}

void handler_probe_add(struct handler_probe *probe)
{
    lock_probes();
    list_append(&probes, &probe->node);
    unlock_probes();
}

void handler_probe_remove(struct handler_probe *probe)
{
    lock_probes();
    list_remove(&probe->node);
    unlock_probes();
}

int check_outside_handler(void)
{
    const uintptr_t self = (uintptr_t)pthread_self();
    bool is_inside = false;

    lock_probes();
    list_for_each (node, &probes) {
        const struct handler_probe *probe = container_of(node, struct handler_probe, node);
        is_inside |= load_relaxed(probe->thread) == self && *probe->is_handling;
    }
    unlock_probes();
    return is_inside ? refuse(EDEADLK, "a handler may not make a slow call: its poller would stand still")
                     : 0;
}
