/* Reads /proc and /sys, or a copy of them. Each path is a format and its arguments. */
#ifndef PERF_COMMON_FILES_H
#define PERF_COMMON_FILES_H

#include <limits.h>

#include "perf/common/status.h"

/* Returned by value, so that it needs no freeing. */
struct line {
    char text[PATH_MAX];
};

PRINTF_LIKE(1) FILE *open_file(const char *path, ...);
/* The rest of the first line that begins with `prefix`, without the blanks before it; "" if there is none. */
PRINTF_LIKE(2) struct line read_line(const char *prefix, const char *path, ...);

#endif
