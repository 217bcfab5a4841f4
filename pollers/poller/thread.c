/* Placement: runs on the thread that opens a runtime. */
#include "pollers/poller/thread.h"

#include <ctype.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "verbs/device/placement.h"
#include "verbs/error.h"

static _Atomic int pollers_on[CPU_SETSIZE];

int thread_start(pthread_t *thread, const char *name, const cpu_set_t *cpus, void *(*run)(void *),
                 void *argument)
{
    pthread_attr_t attributes;
    sigset_t all;
    sigset_t before;
    int cause = pthread_attr_init(&attributes);

    if (cause == 0) {
        if (cpus)
            cause = pthread_attr_setaffinity_np(&attributes, sizeof *cpus, cpus);
        /* The thread inherits the mask, so there is no moment at which it could take a signal. */
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &before);
        if (cause == 0)
            cause = pthread_create(thread, &attributes, run, argument);
        pthread_sigmask(SIG_SETMASK, &before, NULL);
        pthread_attr_destroy(&attributes);
    }
    if (cause != 0) {
        errno = cause;
        return refuse_errno("cannot start the thread %s", name);
    }
    pthread_setname_np(*thread, name);
    return 0;
}

static bool read_cpu(const char **text, int32_t *cpu)
{
    char *end;

    while (**text == ' ')
        ++*text;
    if (!isdigit((unsigned char)**text))
        return false;
    const unsigned long number = strtoul(*text, &end, 10);
    *cpu = (int32_t)MIN(number, (unsigned long)INT32_MAX);
    for (*text = end; **text == ' '; ++*text)
        continue;
    return true;
}

int cpus_parse(const char *list, int32_t *cpus, uint32_t capacity)
{
    cpu_set_t seen;
    uint32_t count = 0;

    CPU_ZERO(&seen);
    for (const char *text = list;; text++) {
        int32_t first = 0;
        bool valid = read_cpu(&text, &first);
        int32_t last = first;
        if (valid && *text == '-') {
            text++;
            valid = read_cpu(&text, &last) && last >= first;
        }
        if (!valid || (*text != ',' && *text != '\0'))
            return refuse(EINVAL, "cpus is \"%s\", and must be a list such as \"2-3,8\"", list);
        if (last >= CPU_SETSIZE)
            return refuse(EINVAL, "cpus names CPU %d, and the highest can be %d", last, CPU_SETSIZE - 1);
        for (int32_t cpu = first; cpu <= last; cpu++) {
            if (CPU_ISSET((size_t)cpu, &seen))
                return refuse(EINVAL, "cpus is \"%s\", which names CPU %d twice", list, cpu);
            if (count == capacity)
                return refuse(EINVAL, "cpus is \"%s\", and a runtime has at most %u pollers", list, capacity);
            CPU_SET((size_t)cpu, &seen);
            cpus[count++] = cpu;
        }
        if (*text == '\0')
            return (int)count;
    }
}

void cpus_allowed(cpu_set_t *allowed)
{
    cpu_set_t main_thread;

    if (sched_getaffinity(0, sizeof *allowed, allowed) != 0)
        CPU_ZERO(allowed);
    if (sched_getaffinity(getpid(), sizeof main_thread, &main_thread) == 0)
        CPU_OR(allowed, allowed, &main_thread);
}

int cpus_pick(int32_t numa_node, int32_t *cpus, uint32_t count)
{
    const int here = sched_getcpu();
    int load[CPU_SETSIZE];
    cpu_set_t allowed;

    /* The caller counts as half a poller. */
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        load[cpu] = 2 * load_relaxed(&pollers_on[cpu]) + (cpu == here);
    cpus_allowed(&allowed);
    return count > 0 ? placement_pick(&allowed, numa_node, load, cpus, count) : 0;
}

void cpus_count_poller(int32_t cpu, int change)
{
    atomic_fetch_add(&pollers_on[cpu], change);
}
