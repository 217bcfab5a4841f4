/* Reads the kernel's one-line files. One that is missing is no error, so nothing here sets the message. */
#include "verbs/device/host/sysfs.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Without `text`, it only looks for the file. */
__attribute__((format(printf, 3, 0))) static bool read_line(char *text, size_t capacity, const char *format,
                                                            va_list arguments)
{
    char path[1024]; /* a fibre's stack has no room for PATH_MAX */
    const bool fits = (size_t)vsnprintf(path, sizeof path, format, arguments) < sizeof path;
    const int fd = fits ? open(path, (text ? O_RDONLY : O_PATH) | O_CLOEXEC) : -1;

    if (fd < 0)
        return false;
    const ssize_t length = text ? read(fd, text, capacity - 1) : 0;
    close(fd);
    if (length > 0) {
        text[length] = '\0';
        text[strcspn(text, "\n")] = '\0';
    }
    return !text || length > 0;
}

bool sysfs_read(char *text, size_t capacity, const char *path, ...)
{
    va_list arguments;

    va_start(arguments, path);
    const bool is_read = read_line(text, capacity, path, arguments);
    va_end(arguments);
    return is_read;
}

int32_t sysfs_number(int32_t fallback, const char *path, ...)
{
    char text[16];
    char *end;
    va_list arguments;

    va_start(arguments, path);
    const bool is_read = read_line(text, sizeof text, path, arguments);
    va_end(arguments);
    if (!is_read)
        return fallback;
    const long number = strtol(text, &end, 10);
    return end != text && number >= INT32_MIN && number <= INT32_MAX ? (int32_t)number : fallback;
}
