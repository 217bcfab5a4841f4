/* Finds this process's control group, and reads the CPU quotas from there upwards. On the main thread. */
#include "perf/info/report.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

enum version {
    VERSION_1,
    VERSION_2,
};

static bool lists_cpu(const char *controllers)
{
    return strstr(text_of(",%s,", controllers).text, ",cpu,") != NULL;
}

/* Each line is ID:CONTROLLERS:GROUP, and version 2 names no controllers. */
static struct text own_group(const char *root, enum version version)
{
    struct text group = {""};
    char line[PATH_MAX];
    FILE *file = fopen(text_of("%s/proc/self/cgroup", root).text, "re");

    while (file && fgets(line, sizeof line, file)) {
        char *rest = line;
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":");
        if (rest && (version == VERSION_2 ? !*controllers : lists_cpu(controllers)))
            group = text_of("%s", strsep(&rest, "\n"));
    }
    if (file)
        fclose(file);
    return group;
}

static void consider_folder(const char *root, const char *folder, enum version version,
                            struct quota *tightest)
{
    const char *name = version == VERSION_2 ? "cpu.max" : "cpu.cfs_quota_us";
    const struct text limit = read_line(text_of("%s%s/%s", root, folder, name).text, "");
    char *rest;
    /* No limit is written as "max" or -1. */
    const double quota_us = strtod(limit.text, &rest);
    const double period_us =
        version == VERSION_2
            ? strtod(rest, NULL)
            : strtod(read_line(text_of("%s%s/cpu.cfs_period_us", root, folder).text, "").text, NULL);

    if (quota_us <= 0 || period_us <= 0 || (tightest->cpus > 0 && quota_us / period_us >= tightest->cpus))
        return;
    tightest->cpus = quota_us / period_us;
    tightest->period_us = period_us;
    tightest->file = text_of("%s/%s", folder, name);
}

/* A container's mount shows only the part of the hierarchy from `top` down. */
static void consider_mount(const char *root, const char *top, const char *mount_point, enum version version,
                           struct quota *tightest)
{
    const struct text group = own_group(root, version);
    const size_t hidden = strcmp(top, "/") == 0 ? 0 : strlen(top);
    const char *below = group.text + hidden;
    char folder[PATH_MAX];

    if (!group.text[0] || strncmp(group.text, top, hidden) != 0 || (*below != '/' && *below != '\0') ||
        snprintf(folder, sizeof folder, "%s%s", mount_point, strcmp(below, "/") == 0 ? "" : below) >=
            PATH_MAX)
        return;
    tightest->known = true;
    for (char *end = strchr(folder, '\0'); end; end = strrchr(folder + strlen(mount_point), '/')) {
        *end = '\0';
        consider_folder(root, folder, version, tightest);
    }
}

struct quota quota_read(const char *root)
{
    struct quota tightest = {0};
    char line[PATH_MAX];
    FILE *file = fopen(text_of("%s/proc/self/mountinfo", root).text, "re");

    while (file && fgets(line, sizeof line, file)) {
        char top[PATH_MAX], mount_point[PATH_MAX], type[PATH_MAX], options[PATH_MAX];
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
