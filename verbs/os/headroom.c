/* Reads the host's free memory and the limits of the process's cgroups, on the calling thread. */
#include "verbs/os/headroom.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "verbs/base/error.h"

/* More than any host has, and little enough to add to. */
#define UNLIMITED (INT64_C(1) << 60)

enum {
    CHECKED_BYTES = 1 << 20, /* reading the files would cost about as much as faulting in less */
    LINE_BYTES = 512,
    PAGES_PER_QUERY = 1024,
};

/* The memory controller's files, in one version of cgroups. */
struct controller {
    const char *listed_as; /* in /proc/self/cgroup, behind the hierarchy's number */
    const char *mount;
    const char *limit, *usage;
    const char *swap_limit, *swap_usage;
    bool swap_includes_memory;
    const char *active_cache, *inactive_cache; /* in memory.stat */
};

static const struct controller controllers[] = {
    {"::", "/sys/fs/cgroup", "memory.max", "memory.current", "memory.swap.max", "memory.swap.current", false,
     "active_file ", "inactive_file "},
    {":memory:", "/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes",
     "memory.memsw.limit_in_bytes", "memory.memsw.usage_in_bytes", true, "total_active_file ",
     "total_inactive_file "},
};

/* The number behind `key` on the first line that begins with it, or else `fallback`. */
static int64_t read_number(const char *directory, const char *name, const char *key, int64_t fallback)
{
    char text[LINE_BYTES + 64];

    snprintf(text, sizeof text, "%s/%s", directory, name);
    FILE *file = fopen(text, "re");
    if (!file)
        return fallback;

    bool found = false;
    while (!found && fgets(text, sizeof text, file))
        found = strncmp(text, key, strlen(key)) == 0;
    fclose(file);
    if (!found)
        return fallback;

    char *end;
    const long long number = strtoll(text + strlen(key), &end, 10);
    return end == text + strlen(key) ? fallback : MIN(number, UNLIMITED);
}

static int64_t room_in_cgroup(const struct controller *files, const char *directory, int64_t free_swap)
{
    const int64_t limit = read_number(directory, files->limit, "", UNLIMITED);

    if (limit == UNLIMITED)
        return UNLIMITED;

    const int64_t unused = limit - read_number(directory, files->usage, "", 0);
    const int64_t swap = read_number(directory, files->swap_limit, "", UNLIMITED) -
                         read_number(directory, files->swap_usage, "", 0) -
                         (files->swap_includes_memory ? unused : 0);
    const int64_t cache = read_number(directory, "memory.stat", files->active_cache, 0) +
                          read_number(directory, "memory.stat", files->inactive_cache, 0);
    return MAX(unused + cache + MIN(MAX(swap, 0), free_swap), 0);
}

/* Every ancestor's limit binds too. A container may show only a root cgroup, which is then its own. */
static int check_cgroup(const struct controller *files, const char *path, int64_t bytes, int64_t free_swap,
                        const char *purpose)
{
    char directory[LINE_BYTES];

    snprintf(directory, sizeof directory, "%s%s", files->mount, strcmp(path, "/") == 0 ? "" : path);
    for (;;) {
        const int64_t room = room_in_cgroup(files, directory, free_swap);
        if (bytes > room)
            return refuse(ENOMEM, "%s needs %" PRId64 " bytes, and the cgroup limit %s/%s leaves %" PRId64,
                          purpose, bytes, directory, files->limit, room);

        char *last = strrchr(directory + strlen(files->mount), '/');
        if (!last)
            return 0;
        *last = '\0';
    }
}

int headroom_check(uint64_t bytes, const char *purpose)
{
    if (bytes < CHECKED_BYTES)
        return 0;

    const int64_t needed = (int64_t)MIN(bytes, (uint64_t)UNLIMITED);
    const int64_t free_swap = read_number("/proc", "meminfo", "SwapFree:", 0) * 1024;
    const int64_t room =
        read_number("/proc", "meminfo", "MemAvailable:", UNLIMITED / 1024) * 1024 + free_swap;
    if (needed > room)
        return refuse(ENOMEM, "%s needs %" PRIu64 " bytes, and the host has %" PRId64 " available", purpose,
                      bytes, room);

    FILE *cgroups = fopen("/proc/self/cgroup", "re");
    char line[LINE_BYTES - 32];
    int result = 0;
    while (cgroups && result == 0 && fgets(line, sizeof line, cgroups)) {
        const char *rest = line + strspn(line, "0123456789");
        line[strcspn(line, "\n")] = '\0';
        for (const struct controller *files = controllers; files < controllers + ARRAY_LENGTH(controllers);
             files++)
            if (strncmp(rest, files->listed_as, strlen(files->listed_as)) == 0)
                result = check_cgroup(files, rest + strlen(files->listed_as), needed, free_swap, purpose);
    }
    if (cgroups)
        fclose(cgroups);
    return result;
}

static uint64_t count_absent_bytes(uintptr_t start, uintptr_t end)
{
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    unsigned char is_resident[PAGES_PER_QUERY];
    uint64_t bytes = 0;

    for (; start < end; start += PAGES_PER_QUERY * page) {
        const size_t length = MIN(end - start, PAGES_PER_QUERY * page);
        if (mincore((void *)start, length, is_resident) != 0)
            break;
        for (size_t i = 0; i * page < length; i++)
            bytes += is_resident[i] & 1 ? 0 : page;
    }
    return bytes;
}

/* A file's pages can be written back and huge pages are set aside, so only mappings with no inode count. */
int headroom_check_range(const void *start, size_t length, const char *purpose)
{
    if (headroom_check(length, purpose) == 0)
        return 0;

    FILE *maps = fopen("/proc/self/maps", "re");
    char line[LINE_BYTES];
    uint64_t absent = 0;
    while (maps && fgets(line, sizeof line, maps)) {
        char *rest;
        const uintptr_t from = strtoull(line, &rest, 16);
        if (*rest == '-' && strstr(rest, " 00:00 0 "))
            absent += count_absent_bytes(MAX(from, (uintptr_t)start),
                                         MIN(strtoull(rest + 1, NULL, 16), (uintptr_t)start + length));
    }
    if (maps)
        fclose(maps);
    return headroom_check(absent, purpose);
}
