/* Counts through /proc, on any thread. */
#include "tests/support/process/census.h"

#include "tests/support/check.h"

#include <dirent.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

const char *const holding_names[HOLDINGS] = {"descriptors",  "threads",        "shared mappings", "mappings",
                                             "mapped bytes", "resident bytes", "heap bytes"};

/* The software NIC has a socket to each process that it has met, where a device has a cable. */
static bool is_not_cable(int fd)
{
    struct sockaddr_un own = {0}, peer = {0};

    (void)getsockname(fd, (struct sockaddr *)&own, &(socklen_t){sizeof own - 1});
    (void)getpeername(fd, (struct sockaddr *)&peer, &(socklen_t){sizeof peer - 1});
    return peer.sun_family != AF_UNIX ||
           !(strstr(own.sun_path, "/peal-nic.") || strstr(peer.sun_path, "/peal-nic."));
}

static int64_t count_entries(const char *path, bool (*counts)(int number))
{
    DIR *folder = opendir(path);
    int64_t count = 0;

    CHECK(folder != NULL);
    for (const struct dirent *entry; (entry = readdir(folder));)
        count += entry->d_name[0] != '.' && (!counts || counts((int)strtol(entry->d_name, NULL, 10)));
    closedir(folder);
    return count;
}

int64_t census_descriptors(void)
{
    return count_entries("/proc/self/fd", is_not_cable) - 1;
}

int64_t census_threads(void)
{
    return count_entries("/proc/self/task", NULL);
}

static void count_mappings(struct census *census)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    char line[1024];

    CHECK(maps != NULL);
    while (fgets(line, sizeof line, maps)) {
        char *rights;
        const uint64_t start = strtoull(line, &rights, 16);
        const uint64_t end = strtoull(rights + 1, &rights, 16);

        census->of[MAPPINGS]++;
        census->of[SHARED_MAPPINGS] += rights[4] == 's';
        census->of[MAPPED_BYTES] += rights[1] == 'r' ? (int64_t)(end - start) : 0;
    }
    fclose(maps);
}

static int64_t resident_bytes(void)
{
    FILE *statm = fopen("/proc/self/statm", "re");
    char line[256];

    CHECK(statm != NULL && fgets(line, sizeof line, statm) != NULL);
    fclose(statm);
    return strtoll(line + strcspn(line, " "), NULL, 10) * sysconf(_SC_PAGESIZE);
}

struct census census_take(void)
{
    const struct mallinfo2 heap = mallinfo2();
    struct census census = {{[DESCRIPTORS] = census_descriptors(),
                             [THREADS] = census_threads(),
                             [RESIDENT_BYTES] = resident_bytes(),
                             [HEAP_BYTES] = (int64_t)(heap.uordblks + heap.hblkhd)}};

    count_mappings(&census);
    return census;
}

int64_t census_peal_mappings(void)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    char line[1024];
    int64_t count = 0;

    CHECK(maps != NULL);
    while (fgets(line, sizeof line, maps))
        count += strstr(line, "/memfd:peal") != NULL;
    fclose(maps);
    return count;
}
