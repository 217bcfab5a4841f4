/* Runtimes of several processes choose their cores. Other tests' runtimes may be choosing too. */
#include "tests/faults/host/traffic.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/cpus.h"

enum {
    CROWD = 48, /* more pollers than other tests put on a core */
    RACERS = 8,
};

static int32_t two_cpus[2];

/* Of two physical cores. It is decided in a file of its own, which no other process has claims in. */
static void keep_to_two_cores(void)
{
    const int fd = memfd_create("claims", MFD_CLOEXEC);
    cpu_set_t only;

    if (cpus_pick(fd, false, -1, two_cpus, 2) < 0)
        cr_skip_test("it needs two cores");
    close(fd);
    CPU_ZERO(&only);
    CPU_SET(two_cpus[0], &only);
    CPU_SET(two_cpus[1], &only);
    CHECK_EQ(sched_setaffinity(0, sizeof only, &only), 0);
}

TestSuite(sharing, .init = keep_to_two_cores);

static int32_t default_cpu(void)
{
    struct peal_runtime *runtime = RUNTIME(.idle = PEAL_IDLE_SPIN);
    struct peal_poller_info info = {.size = sizeof info};

    OK(peal_poller_info(runtime, 1, &info));
    peal_close(runtime);
    return info.cpu;
}

static void crowd_a_core(void *cpu)
{
    char list[16];

    snprintf(list, sizeof list, "%d", *(const int32_t *)cpu);
    for (int i = 0; i < CROWD; i++)
        RUNTIME(.cpus = list, .queue_depth = 16, .max_channels = 16);
    CHECK_EQ(raise(SIGSTOP), 0);
}

/* The second round also shows that a killed process has no claim. */
Test(sharing, a_default_poller_keeps_off_the_core_of_another_processs_pollers)
{
    for (size_t i = 0; i < 2; i++) {
        const pid_t child = child_start(crowd_a_core, &two_cpus[i]);
        int status;

        CHECK(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
        for (int round = 0; round < 4; round++)
            CHECK_EQ(default_cpu(), two_cpus[1 - i]);
        kill(child, SIGKILL);
        CHECK_EQ(child_join(child), -SIGKILL);
    }
}

/* Each stands for a runtime. They share a file as eventfds do, but with no other process. */
static int open_claims(void)
{
    static int shared = -1;
    char path[32];

    if (shared < 0)
        shared = memfd_create("claims", MFD_CLOEXEC);
    snprintf(path, sizeof path, "/proc/self/fd/%d", shared);
    return open(path, O_RDWR | O_CLOEXEC);
}

static int32_t pick(int fd, bool spins)
{
    int32_t cpu;

    OK(cpus_pick(fd, spins, -1, &cpu, 1));
    return cpu;
}

struct racer {
    struct worker worker;
    pthread_barrier_t *start;
    int fd;
    int32_t cpu;
};

static void race(void *argument)
{
    struct racer *racer = argument;

    pthread_barrier_wait(racer->start);
    racer->cpu = pick(racer->fd, true);
}

Test(sharing, runtimes_that_open_at_once_spread_evenly)
{
    struct racer racers[RACERS];
    pthread_barrier_t start;
    int on_first = 0;

    pthread_barrier_init(&start, NULL, RACERS);
    for (size_t i = 0; i < RACERS; i++) {
        racers[i] = (struct racer){.start = &start, .fd = open_claims()};
        worker_start(&racers[i].worker, race, &racers[i]);
    }
    for (size_t i = 0; i < RACERS; i++) {
        worker_join(&racers[i].worker, NULL);
        on_first += racers[i].cpu == two_cpus[0];
    }
    CHECK_EQ(on_first, RACERS / 2);
}

Test(sharing, with_none_free_a_core_is_shared_with_pollers_that_sleep_and_a_released_one_is_free)
{
    const int spinner = open_claims();
    const int32_t spun = pick(spinner, true);

    for (int i = 0; i < 2; i++)
        CHECK(pick(open_claims(), false) != spun);
    CHECK(pick(open_claims(), true) != spun);
    cpus_release(spinner);
    CHECK_EQ(pick(open_claims(), true), spun);
}
