/* Checks the host for settings that cost latency, and says how to mend each. On the main thread. */
#include <linux/capability.h>
#include <stdlib.h>
#include <string.h>

#include "perf/common/cores.h"

#include "perf/info/report.h"

#define CPU_FOLDER "/sys/devices/system/cpu"

struct host {
    const char *root;
    cpu_set_t allowed;
    cpu_set_t pollers; /* the CPUs named in the configuration, or else all that are allowed */
    bool named;
};

static void add_finding(json_object *check, const char *status, const char *remedy, const char *finding)
{
    json_add_text(check, "status", status);
    json_add_text(check, "finding", finding);
    json_add_text(check, "remedy", remedy);
}

#define fine(check, ...) add_finding(check, "ok", NULL, text_of(__VA_ARGS__).text)
#define unknown(check, ...) add_finding(check, "unknown", NULL, text_of(__VA_ARGS__).text)
#define warn(check, remedy, ...) add_finding(check, "warning", remedy, text_of(__VA_ARGS__).text)

static struct text read_under(const char *root, const char *path, const char *prefix)
{
    return read_line(text_of("%s%s", root, path).text, prefix);
}

static cpu_set_t read_cores(const char *root, const char *path, const char *prefix)
{
    cpu_set_t cores;

    return cores_parse(read_under(root, path, prefix).text, &cores) ? cores : (cpu_set_t){0};
}

/* CAP_IPC_LOCK counts only in the first user namespace, whose map covers every user. */
static bool may_lock_all(const char *root)
{
    const uint64_t held = strtoull(read_under(root, "/proc/self/status", "CapEff:").text, NULL, 16);
    const struct text map = read_under(root, "/proc/self/uid_map", "");

    return (held >> CAP_IPC_LOCK & 1) && (!map.text[0] || strstr(map.text, " 4294967295"));
}

static void check_locked_memory(json_object *check, const struct host *host)
{
    const struct text limit = read_under(host->root, "/proc/self/limits", "Max locked memory");
    const struct text bytes = format_bytes(strtod(limit.text, NULL));

    if (!limit.text[0])
        unknown(check, "/proc/self/limits cannot be read");
    else if (strncmp(limit.text, "unlimited", strlen("unlimited")) == 0)
        fine(check, "unlimited");
    else if (may_lock_all(host->root))
        fine(check, "the limit is %s, which CAP_IPC_LOCK lifts for this process", bytes.text);
    else
        warn(check,
             "`ulimit -l unlimited`; LimitMEMLOCK=infinity in a systemd unit; --ulimit memlock=-1 for a "
             "container",
             "the limit is %s, and every queue and registration on a NIC counts against it", bytes.text);
}

static void check_cores(json_object *check, const struct host *host)
{
    const cpu_set_t online = read_cores(host->root, CPU_FOLDER "/online", "");
    const cpu_set_t missing = cores_without(&host->pollers, &online);

    if (cores_count(&host->allowed) == 0)
        unknown(check, "/proc/self/status cannot be read");
    else if (host->named && cores_count(&online) > 0 && cores_count(&missing) > 0)
        warn(check, "name only CPUs that are online in cpus", "cpus names %s, and those online are %s",
             cores_list(&missing).text, cores_list(&online).text);
    else if (cores_count(&host->allowed) == 1 && !host->named)
        warn(check, "allow more with taskset or the cpuset, or use a direct poller",
             "only CPU %s is allowed, so a ring poller must share it with the application",
             cores_list(&host->allowed).text);
    else
        fine(check, "this process may run on %s", cores_list(&host->allowed).text);
}

static void check_isolation(json_object *check, const struct host *host)
{
    const cpu_set_t isolated = read_cores(host->root, CPU_FOLDER "/isolated", "");
    const cpu_set_t tickless = read_cores(host->root, CPU_FOLDER "/nohz_full", "");
    const cpu_set_t shared = cores_without(&host->pollers, &isolated);
    const cpu_set_t ticking = cores_without(&host->pollers, &tickless);

    if (!read_under(host->root, CPU_FOLDER "/online", "").text[0])
        unknown(check, "sysfs does not list the CPUs");
    else if (cores_count(&isolated) == 0)
        warn(check, "boot with isolcpus=LIST nohz_full=LIST, and set cpus = LIST",
             "none, so the scheduler may run other work on a poller's core");
    else if (cores_count(&shared) > 0)
        warn(check, "name isolated CPUs in cpus", "the isolated CPUs are %s, yet pollers %s run on %s",
             cores_list(&isolated).text, host->named ? "will" : "may", cores_list(&shared).text);
    else if (cores_count(&ticking) > 0)
        warn(check, "boot with those CPUs in nohz_full=LIST too",
             "the timer still interrupts isolated CPUs %s", cores_list(&ticking).text);
    else
        fine(check, "pollers run on %s, isolated and without the timer tick",
             cores_list(&host->pollers).text);
}

static void check_quota(json_object *check, const struct host *host)
{
    const struct quota quota = quota_read(host->root);

    if (!quota.known)
        unknown(check, "this process's control group is not mounted");
    else if (quota.cpus > 0)
        warn(check,
             "drop the limit (CPUQuota=, --cpus, limits.cpu), and confine the process by a cpuset instead",
             "%s allows the time of %g CPUs; a spinning poller uses one, and past the limit every thread "
             "stops for the rest of the %s period",
             quota.file.text, quota.cpus, format_duration(quota.period_us * 1000).text);
    else
        fine(check, "none");
}

static void check_governor(json_object *check, const struct host *host)
{
    struct text example = {""};
    cpu_set_t scaling = {0};
    bool any = false;

    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, &host->pollers))
            continue;
        const struct text governor =
            read_under(host->root, text_of(CPU_FOLDER "/cpu%zu/cpufreq/scaling_governor", cpu).text, "");
        any |= governor.text[0] != '\0';
        if (governor.text[0] && strcmp(governor.text, "performance") != 0) {
            CPU_SET(cpu, &scaling);
            example = governor;
        }
    }
    if (!any)
        unknown(check, "the kernel does not set the CPUs' frequency; the firmware or a hypervisor does");
    else if (cores_count(&scaling) > 0)
        warn(check, "`cpupower frequency-set --governor performance`",
             "CPUs %s may slow down between bursts, under a governor such as %s", cores_list(&scaling).text,
             example.text);
    else
        fine(check, "performance");
}

static void check_clock(json_object *check, const struct host *host)
{
    /* The clock sources that a process reads without a system call or a trip to a device. */
    static const char *const fast[] = {"tsc", "arch_sys_counter", "kvm-clock", "hyperv_clocksource_tsc_page"};
    const struct text source =
        read_under(host->root, "/sys/devices/system/clocksource/clocksource0/current_clocksource", "");
    size_t i = 0;

    while (i < COUNT_OF(fast) && strcmp(source.text, fast[i]) != 0)
        i++;
    if (!source.text[0])
        unknown(check, "sysfs does not name it");
    else if (i < COUNT_OF(fast))
        fine(check, "%s", source.text);
    else
        warn(check, "boot with clocksource=tsc; if the kernel gave that up as unstable, `dmesg` says why",
             "%s, which can take a system call to read", source.text);
}

static void check_huge_pages(json_object *check, const struct host *host)
{
    const struct text free_pages = read_under(host->root, "/proc/meminfo", "HugePages_Free:");
    const double pages = strtod(free_pages.text, NULL);
    const double page_kib = strtod(read_under(host->root, "/proc/meminfo", "Hugepagesize:").text, NULL);
    const struct text transparent = read_under(host->root, "/sys/kernel/mm/transparent_hugepage/enabled", "");

    if (!free_pages.text[0] && !transparent.text[0])
        unknown(check, "the kernel says nothing of them");
    else if (pages > 0)
        fine(check, "%.0f of %s are reserved and free", pages, format_bytes(page_kib * 1024).text);
    else if (strstr(transparent.text, "[always]") || strstr(transparent.text, "[madvise]"))
        fine(check, "no reserved ones are free, but transparent ones are on");
    else
        warn(
            check,
            "`sysctl vm.nr_hugepages=N`, or write madvise to /sys/kernel/mm/transparent_hugepage/enabled",
            "none are free and transparent ones are off, so large regions miss the CPU's and the NIC's TLBs");
}

void add_checks(json_object *report, const char *root, const char *cpus)
{
    static const struct {
        const char *key;
        void (*run)(json_object *check, const struct host *host);
    } checks[] = {
        {"locked_memory", check_locked_memory}, {"allowed_cores", check_cores},
        {"isolated_cores", check_isolation},    {"cpu_quota", check_quota},
        {"governor", check_governor},           {"clock_source", check_clock},
        {"huge_pages", check_huge_pages},
    };
    struct host host = {
        .root = root,
        .allowed = read_cores(root, "/proc/self/status", "Cpus_allowed_list:"),
    };

    host.named = cpus && cores_parse(cpus, &host.pollers);
    if (!host.named)
        host.pollers = host.allowed;

    json_object *all = json_add_object(report, "checks");
    for (size_t i = 0; i < COUNT_OF(checks); i++)
        checks[i].run(json_add_object(all, checks[i].key), &host);
}
