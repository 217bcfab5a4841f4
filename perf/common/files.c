/* Reads the kernel's text files. One that is missing reads as empty. */
#include "perf/common/files.h"

#include <stdarg.h>
#include <string.h>

__attribute__((format(printf, 1, 0))) static FILE *open_path(const char *format, va_list arguments)
{
    char path[PATH_MAX];

    vsnprintf(path, sizeof path, format, arguments);
    return fopen(path, "re");
}

FILE *open_file(const char *path, ...)
{
    va_list arguments;

    va_start(arguments, path);
    FILE *file = open_path(path, arguments);
    va_end(arguments);
    return file;
}

struct line read_line(const char *prefix, const char *path, ...)
{
    struct line found = {""};
    char text[sizeof found.text];
    va_list arguments;

    va_start(arguments, path);
    FILE *file = open_path(path, arguments);
    va_end(arguments);
    if (!file)
        return found;
    while (fgets(text, sizeof text, file)) {
        if (strncmp(text, prefix, strlen(prefix)) != 0)
            continue;
        const char *rest = text + strlen(prefix);
        rest += strspn(rest, " \t");
        memcpy(found.text, rest, strcspn(rest, "\n"));
        break;
    }
    fclose(file);
    return found;
}
