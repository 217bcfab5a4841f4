/*
 * Keeps count of the pollers on each CPU of the host.
 *
 * The count is a set of byte locks. Linux gives all eventfds one inode, so locks on it are seen by every user
 * and container, need no file, and end with their process. Each CPU has a range of bytes, and a poller locks
 * some of them. The locks only advise: where they are refused, every core looks free.
 */
#include "runtime/cpus.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "ring/base/clock.h"
#include "verbs/base/error.h"
#include "verbs/device/host/placement.h"

enum {
    BYTES_PER_CPU = 256,
    CLAIM_BYTES = CPU_SETSIZE * BYTES_PER_CPU,
    PICKING_BYTE = CLAIM_BYTES, /* locked from the count to the claim */
    SPINNER_BYTES = 4,          /* a poller that may sleep locks one, so its core is the first to be shared */
    PICKING_PAUSE_NS = 200000,
    PICKING_WAIT_NS = 250000000,
};

void cpus_allowed(cpu_set_t *allowed)
{
    cpu_set_t main_thread;

    if (sched_getaffinity(0, sizeof *allowed, allowed) != 0)
        CPU_ZERO(allowed);
    if (sched_getaffinity(getpid(), sizeof main_thread, &main_thread) == 0)
        CPU_OR(allowed, allowed, &main_thread);
}

/* Returns 0, or an errno: EAGAIN if another runtime holds any of the bytes. */
static int set_lock(int fd, short type, int start, int length)
{
    struct flock lock = {.l_type = type, .l_start = start, .l_len = length};

    return fcntl(fd, F_OFD_SETLK, &lock) == 0 ? 0 : errno;
}

static bool is_any_locked(int fd, int start, int end)
{
    struct flock lock = {.l_type = F_WRLCK, .l_start = start, .l_len = end - start};

    return start < end && fcntl(fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

static void count_claims(int fd, int load[CPU_SETSIZE])
{
    for (int cpu = 0; is_any_locked(fd, cpu * BYTES_PER_CPU, CLAIM_BYTES); cpu++)
        for (int byte = cpu * BYTES_PER_CPU; is_any_locked(fd, byte, (cpu + 1) * BYTES_PER_CPU); byte++)
            load[cpu] += is_any_locked(fd, byte, byte + 1) ? LOAD_OF_A_POLLER : 0;
}

void cpus_claim(int eventfd, bool spins, const int32_t *cpus, uint32_t count)
{
    const int length = spins ? SPINNER_BYTES : 1;

    for (uint32_t i = 0; i < count; i++)
        for (int offset = 0; offset + length <= BYTES_PER_CPU; offset++)
            if (set_lock(eventfd, F_WRLCK, cpus[i] * BYTES_PER_CPU + offset, length) != EAGAIN)
                break;
}

/* Runtimes that open together take turns. A process that is stopped amid its turn is not waited for long. */
static void await_turn(int fd)
{
    const int64_t deadline_ns = deadline_after(PICKING_WAIT_NS);

    while (set_lock(fd, F_WRLCK, PICKING_BYTE, 1) == EAGAIN && clock_now_ns() < deadline_ns)
        nanosleep(&(struct timespec){.tv_nsec = PICKING_PAUSE_NS}, NULL);
}

int cpus_pick(int eventfd, bool spins, int32_t numa_node, int32_t *cpus, uint32_t count)
{
    if (count == 0)
        return 0;

    int *load = calloc(CPU_SETSIZE, sizeof *load);
    if (!load)
        return refuse(ENOMEM, "no memory to place the pollers");

    const int here = sched_getcpu();
    cpu_set_t allowed;
    /* The calling thread counts as half a poller. */
    if (here >= 0 && here < CPU_SETSIZE)
        load[here] = LOAD_OF_A_POLLER / 2;
    cpus_allowed(&allowed);
    await_turn(eventfd);
    count_claims(eventfd, load);

    const int result = placement_pick(&allowed, numa_node, load, cpus, count);
    if (result == 0)
        cpus_claim(eventfd, spins, cpus, count);
    (void)set_lock(eventfd, F_UNLCK, PICKING_BYTE, 1);
    free(load);
    return result;
}

/* Closing is not enough: a forked child may hold the descriptor too. */
void cpus_release(int eventfd)
{
    (void)set_lock(eventfd, F_UNLCK, 0, CLAIM_BYTES);
}
