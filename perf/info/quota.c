/* Finds this process's CPU control group through its mounts, and reads the quotas on the way up. */
#include "perf/info/quota.h"

#include <stdlib.h>
#include <string.h>

enum version {
    VERSION_1,
    VERSION_2,
};

static bool lists_cpu(const char *controllers)
{
    for (const char *at = controllers; (at = strstr(at, "cpu")) != NULL; at++)
        if ((at == controllers || at[-1] == ',') && (at[3] == ',' || at[3] == '\0'))
            return true;
    return false;
}

/* Each line is ID:CONTROLLERS:GROUP, and version 2 names no controllers. */
static struct line own_group(const char *root, enum version version)
{
    struct line group = {""};
    char line[PATH_MAX];
    FILE *file = open_file("%s/proc/self/cgroup", root);

    while (file && fgets(line, sizeof line, file)) {
        char *rest = line;
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":");
        if (rest && (version == VERSION_2 ? !*controllers : lists_cpu(controllers)))
            snprintf(group.text, sizeof group.text, "%s", strsep(&rest, "\n"));
    }
    if (file)
        fclose(file);
    return group;
}

static void consider_folder(const char *root, const char *folder, enum version version,
                            struct quota *tightest)
{
    const char *name = version == VERSION_2 ? "cpu.max" : "cpu.cfs_quota_us";
    const struct line limit = read_line("", "%s%s/%s", root, folder, name);
    char *rest;
    /* No limit is written as "max" or -1. */
    const double quota_us = strtod(limit.text, &rest);
    const double period_us = version == VERSION_2
                                 ? strtod(rest, NULL)
                                 : strtod(read_line("", "%s%s/cpu.cfs_period_us", root, folder).text, NULL);

    if (quota_us <= 0 || period_us <= 0 || (tightest->cpus > 0 && quota_us / period_us >= tightest->cpus))
        return;
    tightest->cpus = quota_us / period_us;
    tightest->period_us = period_us;
    snprintf(tightest->file, sizeof tightest->file, "%s/%s", folder, name);
}

/* A container's mount shows only the part of the hierarchy from `top` down. */
static void consider_mount(const char *root, const char *top, const char *mount_point, enum version version,
                           struct quota *tightest)
{
    const struct line group = own_group(root, version);
    const size_t hidden = strcmp(top, "/") == 0 ? 0 : strlen(top);
    const char *below = group.text + hidden;
    char folder[PATH_MAX];

    if (!group.text[0] || strncmp(group.text, top, hidden) != 0 || (*below != '/' && *below != '\0') ||
        snprintf(folder, sizeof folder, "%s%s", mount_point, strcmp(below, "/") == 0 ? "" : below) >=
            PATH_MAX)
        return;
    tightest->known = true;
    for (;;) {
        consider_folder(root, folder, version, tightest);
        char *last = strrchr(folder + strlen(mount_point), '/');
        if (!last)
            return;
        *last = '\0';
    }
}

struct quota quota_read(const char *root)
{
    struct quota tightest = {0};
    char line[PATH_MAX];
    FILE *file = open_file("%s/proc/self/mountinfo", root);

    while (file && fgets(line, sizeof line, file)) {
        char top[PATH_MAX];
        char mount_point[PATH_MAX];
        char type[PATH_MAX];
        char options[PATH_MAX];
        const char *tail = strstr(line, " - ");

        if (!tail || sscanf(line, "%*s %*s %*s %s %s", top, mount_point) != 2 ||
            sscanf(tail, " - %s %*s %s", type, options) != 2)
            continue;
        if (strcmp(type, "cgroup2") == 0)
            consider_mount(root, top, mount_point, VERSION_2, &tightest);
        else if (strcmp(type, "cgroup") == 0 && lists_cpu(options))
            consider_mount(root, top, mount_point, VERSION_1, &tightest);
    }
    if (file)
        fclose(file);
    return tightest;
}
