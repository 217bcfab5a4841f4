/* A real cpuset changes while the process runs. */
#include "tests/faults/host/traffic.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#define CGROUPS "/sys/fs/cgroup"
#define CGROUP CGROUPS "/peal-test"

static void put(const char *path, const char *text)
{
    const int fd = open(path, O_WRONLY | O_CLOEXEC);

    CHECK_EQ(write(fd, text, strlen(text)), strlen(text));
    close(fd);
}

/*
 * Unlike an affinity, a cpuset is a wall: the kernel moves pinned threads out, and refuses to pin new ones.
 */
Test(cpuset, the_pollers_core_is_taken_away_and_given_back)
{
    struct peal_runtime *runtime;
    struct traffic traffic;

    if (!getenv("LAB_GUEST"))
        cr_skip_test("it changes cgroups, so it runs only in a guest of the lab");
    CHECK(mount("none", CGROUPS, "cgroup2", 0, NULL) == 0 || errno == EBUSY);
    put(CGROUPS "/cgroup.subtree_control", "+cpuset");
    CHECK(mkdir(CGROUP, 0700) == 0 || errno == EEXIST);
    put(CGROUP "/cpuset.cpus", "0-1");
    put(CGROUP "/cgroup.procs", "0");
    TRAFFIC_START(&traffic, .cpus = "1");

    put(CGROUP "/cpuset.cpus", "0");
    traffic_await_progress(&traffic);
    check_a_new_runtime_works_on(0, &traffic);
    const struct peal_config beyond = test_config((struct peal_config){.cpus = "1"});
    CHECK_REFUSED(peal_open(&beyond, &runtime), EINVAL, "cpuset");

    put(CGROUP "/cpuset.cpus", "1");
    traffic_await_progress(&traffic);
    check_a_new_runtime_works_on(1, &traffic);
    traffic_stop(&traffic);
}
