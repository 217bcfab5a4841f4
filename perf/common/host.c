/* Reads facts about this machine from the kernel. */
#include "perf/common/host.h"

#include <stdio.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

enum {
    LINE_BYTES = 256,
};

/* Finds a file's first line that starts with `prefix`. Gives "" if there is none. */
static const char *find_line(const char *path, const char *prefix, char line[static LINE_BYTES])
{
    FILE *file = fopen(path, "re");
    bool found = false;

    while (file && !found && fgets(line, LINE_BYTES, file))
        found = strncmp(line, prefix, strlen(prefix)) == 0;
    if (file)
        fclose(file);
    line[found ? strcspn(line, "\n") : 0] = '\0';
    return line;
}

void host_describe(json_object *into)
{
    struct utsname system = {0};
    char line[LINE_BYTES];
    const char *model = strstr(find_line("/proc/cpuinfo", "model name", line), ": ");

    uname(&system);
    json_add_text(into, "name", system.nodename);
    json_add_text(into, "kernel", system.release);
    json_add_text(into, "architecture", system.machine);
    json_add_text(into, "processor", model ? model + 2 : system.machine);
    json_add_count(into, "cores", (uint64_t)sysconf(_SC_NPROCESSORS_ONLN));
}

const char *host_boot_id(void)
{
    static char line[LINE_BYTES];

    return find_line("/proc/sys/kernel/random/boot_id", "", line);
}
