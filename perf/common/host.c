/* Wraps the system calls and kernel files that the tools use. Any thread may call these. */
#include "perf/common/host.h"

#include <errno.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <unistd.h>

struct text read_line(const char *path, const char *prefix)
{
    FILE *file = fopen(path, "re");
    struct text line;
    bool found = false;

    while (file && !found && fgets(line.text, sizeof line.text, file))
        found = strncmp(line.text, prefix, strlen(prefix)) == 0;
    if (file)
        fclose(file);
    const char *rest = found ? line.text + strlen(prefix) : "";

    rest += strspn(rest, " \t");
    return text_of("%.*s", (int)strcspn(rest, "\n"), rest);
}

int read_to_end(int descriptor, size_t most_bytes, char **bytes, size_t *length)
{
    FILE *copy = open_memstream(bytes, length);
    char block[BUFSIZ];
    int error = copy ? 0 : errno;

    for (ssize_t count; !error && (count = TEMP_FAILURE_RETRY(read(descriptor, block, sizeof block))) != 0;) {
        if (count < 0 || fwrite(block, (size_t)count, 1, copy) != 1)
            error = errno;
        else if ((size_t)ftell(copy) > most_bytes)
            error = EFBIG;
    }
    return copy && fclose(copy) != 0 ? errno : error;
}

enum status spawn_thread(pthread_t *thread, void *(*body)(void *argument), void *argument)
{
    const int error = pthread_create(thread, NULL, body, argument);

    return error ? fail("cannot start a thread: %s", strerror(error)) : STATUS_OK;
}

void allow_all_descriptors(void)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
}

void host_describe(json_object *into)
{
    const struct text line = read_line("/proc/cpuinfo", "model name");
    const char *model = strstr(line.text, ": ");
    struct utsname system = {0};

    uname(&system);
    json_add_text(into, "name", system.nodename);
    json_add_text(into, "kernel", system.release);
    json_add_text(into, "architecture", system.machine);
    json_add_text(into, "processor", model ? model + 2 : system.machine);
    json_add_count(into, "cores", (uint64_t)sysconf(_SC_NPROCESSORS_ONLN));
}

struct text host_boot_id(void)
{
    return read_line("/proc/sys/kernel/random/boot_id", "");
}
