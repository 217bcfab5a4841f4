/* Looks at this process through /proc. */
#include "tests/unit/runtime/common.h"

#include <dirent.h>
#include <stdlib.h>

static struct ids list_numbers(const char *path, bool are_descriptors)
{
    DIR *folder = opendir(path);
    struct ids ids = {0};

    CHECK(folder != NULL);
    for (const struct dirent *entry; (entry = readdir(folder));) {
        const int id = (int)strtol(entry->d_name, NULL, 10);
        if (entry->d_name[0] == '.' || (are_descriptors && id == dirfd(folder)))
            continue;
        CHECK(ids.count < IDS_MAX);
        ids.all[ids.count++] = id;
    }
    closedir(folder);
    return ids;
}

struct ids open_descriptors(void)
{
    return list_numbers("/proc/self/fd", true);
}

struct ids running_threads(void)
{
    return list_numbers("/proc/self/task", false);
}

struct ids ids_added(struct ids before, struct ids after)
{
    struct ids added = {0};

    for (size_t i = 0; i < after.count; i++) {
        size_t match = 0;
        while (match < before.count && before.all[match] != after.all[i])
            match++;
        if (match == before.count)
            added.all[added.count++] = after.all[i];
    }
    return added;
}

const char *thread_status(int thread, const char *name)
{
    static char line[4096];

    snprintf(line, sizeof line, "/proc/self/task/%d/status", thread);
    FILE *file = fopen(line, "re");
    CHECK(file != NULL);
    do
        CHECK(fgets(line, sizeof line, file) != NULL);
    while (strncmp(line, name, strlen(name)) != 0);
    fclose(file);
    line[strcspn(line, "\n")] = '\0';
    return line + strlen(name) + strspn(line + strlen(name), ":\t ");
}
