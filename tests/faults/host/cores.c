/* The process has one core, or its cores are changed from outside while it runs. */
#include "tests/faults/host/traffic.h"

#include <dirent.h>
#include <sched.h>
#include <stdlib.h>

/* As taskset --all-tasks does. */
static void move_all_threads(int cpu)
{
    DIR *tasks = opendir("/proc/self/task");
    cpu_set_t only;

    CPU_ZERO(&only);
    CPU_SET(cpu, &only);
    CHECK(tasks != NULL);
    for (const struct dirent *entry; (entry = readdir(tasks));)
        CHECK(sched_setaffinity((pid_t)strtol(entry->d_name, NULL, 10), sizeof only, &only) == 0 ||
              errno == ESRCH);
    closedir(tasks);
}

Test(cores, everything_works_on_one)
{
    const int cpu = sched_getcpu();

    move_all_threads(cpu);
    for (enum peal_idle idle = PEAL_IDLE_ADAPTIVE; idle <= PEAL_IDLE_SPIN; idle++) {
        struct traffic traffic;

        TRAFFIC_START(&traffic, .idle = idle);
        check_a_new_runtime_works_on(cpu, &traffic);
        traffic_stop(&traffic);
    }
}

Test(cores, every_thread_is_moved_under_traffic)
{
    struct traffic traffic;
    cpu_set_t allowed;

    CHECK_EQ(sched_getaffinity(0, sizeof allowed, &allowed), 0);
    TRAFFIC_START(&traffic);
    for (int cpu = 0, moves = 0; moves < 4; cpu = (cpu + 1) % CPU_SETSIZE) {
        if (!CPU_ISSET(cpu, &allowed))
            continue;
        move_all_threads(cpu);
        traffic_await_progress(&traffic);
        check_a_new_runtime_works_on(cpu, &traffic);
        moves++;
    }
    traffic_stop(&traffic);
}
