/* Parses, prints and picks cores, and pins threads to them. */
#include "perf/base/cores.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool parse_core(const char **cursor, size_t *core)
{
    char *end;

    if (!isdigit((unsigned char)**cursor))
        return false;
    *core = strtoul(*cursor, &end, 10);
    *cursor = end;
    return *core < CPU_SETSIZE;
}

bool cores_parse(const char *list, cpu_set_t *cores)
{
    CPU_ZERO(cores);
    do {
        size_t first;

        if (!parse_core(&list, &first))
            return false;
        size_t last = first;

        if (*list == '-') {
            list++;
            if (!parse_core(&list, &last) || last < first)
                return false;
        }
        for (size_t core = first; core <= last; core++)
            CPU_SET(core, cores);
    } while (*list++ == ',');
    return list[-1] == '\0';
}

struct core_list cores_list(const cpu_set_t *cores)
{
    struct core_list list = {""};
    char *cursor = list.text;

    for (size_t core = 0; core < CPU_SETSIZE; core++) {
        const size_t first = core;

        if (!CPU_ISSET(core, cores))
            continue;
        while (core + 1 < CPU_SETSIZE && CPU_ISSET(core + 1, cores))
            core++;
        cursor += sprintf(cursor, "%s%zu", cursor == list.text ? "" : ",", first);
        if (core > first)
            cursor += sprintf(cursor, "-%zu", core);
    }
    return list;
}

size_t cores_count(const cpu_set_t *cores)
{
    return (size_t)CPU_COUNT(cores);
}

cpu_set_t cores_allowed(void)
{
    cpu_set_t cores = {0};

    sched_getaffinity(0, sizeof cores, &cores);
    return cores;
}

cpu_set_t cores_without(const cpu_set_t *cores, const cpu_set_t *unwanted)
{
    cpu_set_t rest;

    CPU_AND(&rest, cores, unwanted);
    CPU_XOR(&rest, &rest, cores);
    return rest;
}

cpu_set_t cores_lowest(const cpu_set_t *cores, size_t count)
{
    cpu_set_t chosen = {0};

    for (size_t core = 0; core < CPU_SETSIZE && count > 0; core++) {
        if (CPU_ISSET(core, cores)) {
            CPU_SET(core, &chosen);
            count--;
        }
    }
    return chosen;
}

cpu_set_t cores_highest(const cpu_set_t *cores, size_t count)
{
    const size_t all = cores_count(cores);
    const cpu_set_t others = cores_lowest(cores, all > count ? all - count : 0);

    return cores_without(cores, &others);
}

enum status cores_confine(const char *list)
{
    cpu_set_t wanted;

    if (!cores_parse(list, &wanted))
        return refuse("--cpus takes a list such as 2-3,8, not '%s'", list);
    /* The kernel drops the cores that it will not give, and fails only if that leaves none. */
    sched_setaffinity(0, sizeof wanted, &wanted);
    const cpu_set_t given = cores_allowed();
    const cpu_set_t denied = cores_without(&wanted, &given);

    if (cores_count(&denied) > 0)
        return refuse("--cpus names %s: offline, absent or outside this process's cpuset",
                      cores_list(&denied).text);
    return STATUS_OK;
}

enum status cores_pin(const cpu_set_t *cores, size_t index)
{
    const cpu_set_t lowest = cores_lowest(cores, index + 1);
    const cpu_set_t core = cores_highest(&lowest, 1);

    if (sched_setaffinity(0, sizeof core, &core) != 0)
        return fail("cannot pin a thread to core %s: %s", cores_list(&core).text, strerror(errno));
    return STATUS_OK;
}
