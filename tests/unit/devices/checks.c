/* peal-info's host checks, on a generated /proc and /sys that start out well tuned. */
#include "perf/info/report.h"
#undef COUNT_OF
#include "tests/support/hosts/hosts.h"

#define CPUS "sys/devices/system/cpu"
#define CLOCK "sys/devices/system/clocksource/clocksource0/current_clocksource"
#define TRANSPARENT "sys/kernel/mm/transparent_hugepage/enabled"

static const char *pollers = "2, 3";

static void make_tuned_host(void)
{
    scratch_write("Max open files  1024  4096  files\nMax locked memory         unlimited  unlimited  bytes",
                  "proc/self/limits");
    scratch_write("CapEff:\t0000000000000000\nCpus_allowed:\t3\nCpus_allowed_list:\t0-1", "proc/self/status");
    scratch_write("         0          0 4294967295", "proc/self/uid_map");
    scratch_write("HugePages_Total:  64\nHugePages_Free:   48\nHugepagesize:   2048 kB", "proc/meminfo");
    scratch_write("0::/trading.slice/engine", "proc/self/cgroup");
    scratch_write("30 20 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw", "proc/self/mountinfo");
    scratch_write("max 100000", "sys/fs/cgroup/trading.slice/engine/cpu.max");
    scratch_write("0-3", CPUS "/online");
    scratch_write("2-3", CPUS "/isolated");
    scratch_write("2-3", CPUS "/nohz_full");
    for (int cpu = 0; cpu < 4; cpu++)
        scratch_write("performance", CPUS "/cpu%d/cpufreq/scaling_governor", cpu);
    scratch_write("tsc", CLOCK);
    scratch_write("always madvise [never]", TRANSPARENT);
}

TestSuite(host_checks, .init = make_tuned_host);

/* With a NULL remedy the check must pass. */
static void expect(const char *name, const char *finding, const char *remedy)
{
    json_object *report = json_object_new_object();

    add_checks(report, scratch_root(), pollers);
    json_object *check = json_at(json_at(report, "checks"), name);
    check_context = name;
    CHECK_HAS(json_text(check, "finding"), finding);
    CHECK_TEXT(json_text(check, "status"), remedy ? "warning" : "ok");
    if (remedy)
        CHECK_HAS(json_text(check, "remedy"), remedy);
    json_object_put(report);
}

Test(host_checks, a_tuned_host_passes_them_all)
{
    expect("locked_memory", "unlimited", NULL);
    expect("allowed_cores", "0-1", NULL);
    expect("isolated_cores", "2-3", NULL);
    expect("cpu_quota", "none", NULL);
    expect("governor", "performance", NULL);
    expect("clock_source", "tsc", NULL);
    expect("huge_pages", "48 of 2 MiB", NULL);
}

Test(host_checks, a_locked_memory_limit_binds_unless_the_capability_is_real)
{
    scratch_write("Max locked memory         65536   unlimited   bytes", "proc/self/limits");
    expect("locked_memory", "64 KiB", "ulimit -l");
    scratch_write("CapEff:\t0000000000004000", "proc/self/status");
    expect("locked_memory", "CAP_IPC_LOCK", NULL);
    scratch_write("         0     100000      65536", "proc/self/uid_map");
    expect("locked_memory", "64 KiB", "memlock=-1");
}

Test(host_checks, pollers_want_cores_that_are_online_isolated_and_tickless)
{
    pollers = "1-2,8";
    expect("allowed_cores", "cpus names 8", "online");
    expect("isolated_cores", "will run on 1,8", "name isolated CPUs");
    pollers = "2-3";
    scratch_write("(null)", CPUS "/nohz_full");
    expect("isolated_cores", "interrupts isolated CPUs 2-3", "nohz_full");
    pollers = NULL;
    expect("isolated_cores", "may run on 0-1", "name isolated CPUs");
    scratch_write("", CPUS "/isolated");
    expect("isolated_cores", "none", "isolcpus");
    scratch_write("Cpus_allowed_list:\t1", "proc/self/status");
    expect("allowed_cores", "only CPU 1", "direct poller");
}

Test(host_checks, the_tightest_quota_of_version_2_counts_wherever_it_is_above_the_process)
{
    scratch_write("400000 100000", "sys/fs/cgroup/trading.slice/engine/cpu.max");
    expect("cpu_quota", "engine/cpu.max allows the time of 4 CPUs", "cpuset");
    scratch_write("75000 50000", "sys/fs/cgroup/trading.slice/cpu.max");
    expect("cpu_quota", "trading.slice/cpu.max allows the time of 1.5 CPUs", "cpuset");
    expect("cpu_quota", "50 ms period", "CPUQuota");

    scratch_write("0::/", "proc/self/cgroup");
    expect("cpu_quota", "none", NULL);
    scratch_write("50000 100000", "sys/fs/cgroup/cpu.max");
    expect("cpu_quota", "/sys/fs/cgroup/cpu.max allows the time of 0.5 CPUs", "--cpus");
}

Test(host_checks, a_quota_of_version_1_is_found_through_a_containers_mount)
{
    scratch_write("5:cpuset:/other\n4:cpu,cpuacct:/docker/abc\n3:cpuacct:/other\n0::/", "proc/self/cgroup");
    scratch_write(
        "31 20 0:27 /other /sys/fs/cgroup/cpuset ro - cgroup cgroup rw,cpuset\n"
        "32 20 0:28 /docker/abc /sys/fs/cgroup/cpu,cpuacct ro master:9 - cgroup cgroup rw,cpu,cpuacct",
        "proc/self/mountinfo");
    scratch_write("100000", "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us");
    scratch_write("-1", "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us");
    expect("cpu_quota", "none", NULL);
    scratch_write("200000", "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us");
    expect("cpu_quota", "cpu,cpuacct/cpu.cfs_quota_us allows the time of 2 CPUs", "cpuset");
}

Test(host_checks, only_the_governors_of_the_pollers_cores_matter)
{
    scratch_write("powersave", CPUS "/cpu0/cpufreq/scaling_governor");
    expect("governor", "performance", NULL);
    scratch_write("schedutil", CPUS "/cpu3/cpufreq/scaling_governor");
    expect("governor", "CPUs 3 may slow down between bursts, under a governor such as schedutil", "cpupower");
}

Test(host_checks, a_slow_clock_and_a_lack_of_huge_pages_are_found)
{
    scratch_write("hpet", CLOCK);
    expect("clock_source", "hpet", "clocksource=tsc");
    scratch_write("HugePages_Total:  64\nHugePages_Free:   0", "proc/meminfo");
    expect("huge_pages", "none are free", "vm.nr_hugepages");
    scratch_write("always [madvise] never", TRANSPARENT);
    expect("huge_pages", "transparent ones are on", NULL);
}

Test(host_checks, what_cannot_be_read_is_unknown_and_not_fine)
{
    json_object *report = json_object_new_object();

    add_checks(report, "/nonexistent", NULL);
    json_object_object_foreach (json_at(report, "checks"), name, check) {
        check_context = name;
        CHECK_TEXT(json_text(check, "status"), "unknown");
    }
    json_object_put(report);
}
