/* Answers the library's fopen() of the files that a test has made up. */
#include "tests/faults/memory/host.h"
#include "tests/support/check.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static struct file {
    const char *path;
    char text[256];
} files[16];

void (*host_on_look)(void);

static struct file *find(const char *path)
{
    struct file *file = files;

    while (file->path && strcmp(file->path, path) != 0)
        CHECK(++file < files + COUNT_OF(files));
    return file;
}

void host_file(const char *path, const char *format, ...)
{
    struct file *file = find(path);
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(file->text, sizeof file->text, format, arguments);
    va_end(arguments);
    file->path = path;
}

void host_memory(size_t available, size_t free_swap)
{
    host_file("/proc/meminfo", "MemTotal:  999999999 kB\nMemAvailable:  %zu kB\nSwapFree:  %zu kB\n",
              available / 1024, free_swap / 1024);
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker chooses the names. */
FILE *__real_fopen(const char *path, const char *mode);
FILE *__wrap_fopen(const char *path, const char *mode);

FILE *__wrap_fopen(const char *path, const char *mode)
{
    struct file *file = find(path);

    if (host_on_look && strcmp(path, "/proc/meminfo") == 0)
        host_on_look();
    if (file->path)
        return fmemopen(file->text, strlen(file->text), "r");
    if (!files->path || strstr(path, "/sys/fs/cgroup") != path)
        return __real_fopen(path, mode);
    errno = ENOENT;
    return NULL;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
