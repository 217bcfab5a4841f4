/* Reads a list of CPUs with hwloc, one range at a time, since a bitmap keeps no order. Any thread. */
#include "runtime/text/cpu_list.h"

#include <errno.h>
#include <hwloc.h>
#include <sched.h>
#include <string.h>

#include "runtime/text/text.h"

enum {
    DIGITS_MAX = 4,
};

/* hwloc would take 010 for octal, pass over stray characters, and allocate for a number of any size. */
static bool add_bound(struct writer *range, struct span text, const char *after)
{
    for (text = span_trim(text); span_length(text) > 1 && span_skip(&text, "0");)
        continue;
    writer_add(range, "%.*s%s", SPAN_SHOWN(text), after);
    return span_length(text) > 0 && span_length(text) <= DIGITS_MAX &&
           strspn(text.begin, "0123456789") == span_length(text);
}

static int read_range(struct span item, hwloc_bitmap_t cpus)
{
    const char *dash = span_find(item, "-");
    char text[2 * DIGITS_MAX + sizeof "-"];
    struct writer range = writer_of(text, sizeof text);

    if (!add_bound(&range, (struct span){item.begin, dash}, "-") ||
        !add_bound(&range, dash < item.end ? (struct span){dash + 1, item.end} : item, ""))
        return -EINVAL;
    if (!cpus || hwloc_bitmap_list_sscanf(cpus, text) < 0)
        return -ENOMEM;
    return hwloc_bitmap_iszero(cpus) || hwloc_bitmap_last(cpus) >= CPU_SETSIZE ? -EINVAL : 0;
}

int cpu_list_read(const char *list, int32_t *cpus, uint32_t capacity)
{
    hwloc_bitmap_t range = hwloc_bitmap_alloc();
    uint32_t count = 0;
    int result;

    do {
        const struct span item = {list, strchrnul(list, ',')};

        result = read_range(item, range);
        for (int cpu = -1; result == 0 && (cpu = hwloc_bitmap_next(range, cpu)) >= 0; count++)
            if (count < capacity)
                cpus[count] = cpu;
        list = item.end;
    } while (result == 0 && *list++);
    hwloc_bitmap_free(range);
    return result < 0 ? result : (int)count;
}
