/* Parses, prints and picks cores, and pins the calling thread to them. */
#include "perf/common/cores.h"

#include "runtime/text/cpu_list.h"

#include <errno.h>
#include <hwloc.h>
#include <string.h>

bool cores_parse(const char *list, cpu_set_t *cores)
{
    int32_t listed[CPU_SETSIZE];
    const int count = cpu_list_read(list, listed, CPU_SETSIZE);

    CPU_ZERO(cores);
    for (int i = 0; i < count && i < CPU_SETSIZE; i++)
        CPU_SET((size_t)listed[i], cores);
    return count > 0 && count <= CPU_SETSIZE;
}

struct text cores_list(const cpu_set_t *cores)
{
    hwloc_bitmap_t bitmap = hwloc_bitmap_alloc();
    struct text list = {""};

    for (unsigned core = 0; bitmap && core < CPU_SETSIZE; core++) {
        if (CPU_ISSET(core, cores))
            hwloc_bitmap_set(bitmap, core);
    }
    if (bitmap)
        hwloc_bitmap_list_snprintf(list.text, sizeof list.text, bitmap);
    hwloc_bitmap_free(bitmap);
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
