/* Reads the kernel's one-line files. One that is missing is no error, so nothing here sets the message. */
#include "verbs/device/host/sysfs.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

__attribute__((format(printf, 2, 0))) static int open_path(int flags, const char *format, va_list arguments)
{
    char path[1024]; /* a fibre's stack has no room for PATH_MAX */

    if ((size_t)vsnprintf(path, sizeof path, format, arguments) >= sizeof path)
        return -1;
    return open(path, flags | O_CLOEXEC);
}

static bool read_and_close(int fd, char *text, size_t capacity)
{
    if (fd < 0)
        return false;
    const ssize_t length = read(fd, text, capacity - 1);
    close(fd);
    if (length <= 0)
        return false;
    text[length] = '\0';
    text[strcspn(text, "\n")] = '\0';
    return true;
}

bool sysfs_exists(const char *path, ...)
{
    va_list arguments;

    va_start(arguments, path);
    const int fd = open_path(O_PATH, path, arguments);
    va_end(arguments);
    if (fd >= 0)
        close(fd);
    return fd >= 0;
}

bool sysfs_read(char *text, size_t capacity, const char *path, ...)
{
    va_list arguments;

    va_start(arguments, path);
    const int fd = open_path(O_RDONLY, path, arguments);
    va_end(arguments);
    return read_and_close(fd, text, capacity);
}

int32_t sysfs_number(int32_t fallback, const char *path, ...)
{
    char text[16];
    char *end;
    va_list arguments;

    va_start(arguments, path);
    const int fd = open_path(O_RDONLY, path, arguments);
    va_end(arguments);
    if (!read_and_close(fd, text, sizeof text))
        return fallback;
    const long number = strtol(text, &end, 10);
    return end != text && number >= INT32_MIN && number <= INT32_MAX ? (int32_t)number : fallback;
}
